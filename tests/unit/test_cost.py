"""The cost model against counts from real GPUs, and against its definitions in plain Python."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import DATA, WORKLOADS, offsets, read_csv

import laneprobe
from laneprobe.measurements.access_batch import AccessBatch
from laneprobe.measurements.counters import SiteCounters
from laneprobe.targets.names import find_target
from laneprobe.targets.operations import amd_operation

VECTORS = {"1": "u8", "2": "u16", "4": "b32", "8": "v2.b32", "16": "v4.b32"}
OPCODES = {
    "global_load": "ld.global.{}",
    "shared_load": "ld.shared.{}",
    "shared_store": "st.shared.{}",
    "ldmatrix_x2": "ldmatrix.sync.aligned.m8n8.x2.shared.b16",
    "ldmatrix_x4": "ldmatrix.sync.aligned.m8n8.x4.shared.b16",
}


def priced(target, instruction, addresses):
    cost = laneprobe.cost(target, instruction, addresses)
    return cost.used, cost.ideal


def test_every_published_amd_count():
    rows = read_csv(WORKLOADS / "lanes.amd.csv")
    costs = [laneprobe.cost(row["target"], row["op"], offsets(row["offsets"])) for row in rows]
    assert [cost.used - cost.ideal for cost in costs] == [int(row["conflicts"]) for row in rows]


def test_nsight_counts_of_500_accesses():
    rows = read_csv(WORKLOADS / "lanes.h100.csv")
    right = sum(
        priced("h100", OPCODES[row["op"]].format(VECTORS[row["bytes"]]), offsets(row["offsets"]))
        == (int(row["used"]), int(row["ideal"]))
        for row in rows
    )
    assert (right, len(rows)) == (499, 500)


def test_nsight_counts_of_paired_loads_atomics_and_matrix_moves():
    rows = read_csv(DATA / "banks.h100.csv")
    got = [priced("sm_90", row["opcode"], offsets(row["offsets"])) for row in rows]
    assert got == [(int(row["used"]), int(row["ideal"])) for row in rows]


def test_the_published_transpose_through_an_unpadded_tile():
    """1024 x 1024 floats in 16 x 16 blocks on an MI200: 229,376 conflicts, and 65,536 lines for 32,768 needed."""
    waves = 1024 * 1024 // 64
    x, y = np.arange(64) % 16, np.arange(64) // 16
    used, ideal = priced("mi210", "ds_read_b32", 4 * (16 * x + y))
    assert (used - ideal) * waves == 229_376
    assert [lines * waves for lines in priced("mi210", "global_load_dword", 4 * (1024 * y + x))] == [65_536, 32_768]


@pytest.mark.parametrize(
    ("target", "instruction", "stride", "expected"),
    [
        ("gfx942", "ds_read_b64", 8, (4, 4)),
        ("gfx950", "ds_read_b64", 8, (2, 2)),
        ("gfx950", "ds_write_b64", 8, (4, 4)),
        ("gfx950", "ds_read_b32", 128, (64, 2)),
        ("gfx950", "ds_read_b96_tr_b6", 16, (4, 4)),
        ("gfx90a", "ds_read_u8", 1, (2, 2)),
        ("gfx90a", "ds_read2st64_b32", 8, (8, 4)),
        ("gfx90a", "ds_write_b32", 0, (2, 2)),
        ("gfx90a", "ds_add_rtn_u32", 0, (64, 2)),
        ("gfx90a", "ds_cmpst_b32", 8, (8, 4)),
        ("gfx90a", "ds_add_f32", 128, (192, 192)),
        ("MI300X", "buffer_load_dwordx4", 16, (8, 8)),
        ("gfx942:xnack-", "global_atomic_add_f64", 128, (64, 4)),
        ("h100", "cp.async.ca.shared.global 8", 32, (32, 8)),
        ("sm_80", "ld.global.nc.L1::evict_last.v2.f64", 16, (16, 16)),
        ("sm_90a", "st.shared::cta.v2.f16x2", 16, (4, 2)),
    ],
)
def test_rules_by_instruction(target, instruction, stride, expected):
    assert priced(target, instruction, [stride * lane for lane in range(find_target(target).wave_size)]) == expected


def test_a_misaligned_lds_access_is_flagged_and_counts_no_conflict():
    assert laneprobe.cost("gfx90a", "ds_read_b64", [128 * lane + 4 for lane in range(64)]) == laneprobe.Cost(4, 4, True)


def test_idle_lanes():
    assert priced("gfx942", "ds_read_b32", [None] * 64) == (0, 0)
    assert priced("gfx942", "s_load_dwordx16", [96]) == (2, 1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("gfx1250", "ds_read_b32", [0]), "unknown target 'gfx1250'"),
        (("gfx1100:xnack-", "ds_read_b32", [0]), "gfx1100. is not covered yet, and counts for waves of 64 do not"),
        (("RX 7900 XTX", "ds_read_b32", [0]), "rx 7900 xtx. is not covered yet"),
        (("gfx942", "v_add_f32", [0]), "not a global or shared memory access"),
        (("gfx942", "ld.shared.b32", [0]), "not a global or shared memory access"),
        (("gfx942", "ds_read_b64_tr_b16", [0]), "not a global or shared memory access of gfx942"),
        (("h100", "ld.shared.b32", [0] * 33), "33 addresses"),
        (("h100", "ld.shared.b32", [-4]), "-4 is not an address"),
        (("h100", "ld.shared.b32", [0.5]), "0.5 is not an address"),
        (("h100", "ld.shared.v4.b32", [4]), "multiples of 16"),
    ],
)
def test_bad_input(arguments, cause):
    with pytest.raises(laneprobe.LaneprobeError, match=cause):
        laneprobe.cost(*arguments)


LANES = st.lists(st.one_of(st.none(), st.integers(0, 2000)), min_size=64, max_size=64)


@given(
    st.lists(LANES, min_size=1, max_size=3),
    st.sampled_from(["ubyte", "dword", "dwordx3"]),
    st.sampled_from([0, 4, 128]),
)
def test_counters_equal_the_definition_whether_or_not_blocks_repeat(block, size, step):
    operation = amd_operation(f"global_load_{size}")
    waves = [[lane and lane + step * at for lane in wave] for at in range(4) for wave in block]
    expected = Counter()
    for wave in waves:
        active = [lane for lane in wave if lane is not None]
        touched = {lane + byte for lane in active for byte in range(operation.width)}
        used = len({byte // 128 for byte in touched})
        expected += Counter(
            executions=bool(active),
            used=used,
            bytes_used=len(touched),
            ideal=min(used, -(-len(active) * operation.width // 128)),
        )
    counters = SiteCounters(find_target("gfx942"))
    addresses = np.array([[-7 if lane is None else lane for lane in wave] for wave in waves], np.int32)
    counters.add(AccessBatch(0, operation, addresses, addresses >= 0, 0, len(block)))
    assert +Counter(counters.totals()[0]._asdict() if counters.totals() else {}) == expected
