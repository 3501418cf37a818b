"""Sanitize on assembly written by hand. Each case runs behind the compiled path's quick look, and on numpy alone."""

import numpy as np
import pytest
from machine import Sanitized

from laneprobe.measurements.faults import POISON


@pytest.fixture(params=["compiled", "numpy"])
def run(request):
    return lambda *arguments, **options: Sanitized(*arguments, compiled=request.param == "compiled", **options)


def floats(count, value=1):
    return np.full(count, value, np.float32)


# Each leaves the first pointer in v[2:3]. The second is in s[6:7].
JOURNEYS = {
    "as it is": "",
    "scalar halves": "s_add_u32 s8, s4, 8; s_addc_u32 s9, s5, 0; s_sub_u32 s8, s8, 8; s_subb_u32 s9, s9, 0;"
    "v_mov_b32 v2, s8; v_mov_b32 v3, s9",
    "wide product": "v_mad_u64_u32 v[2:3], s[8:9], v0, 0, s[4:5]",
    "select": "v_mov_b32 v4, s6; v_mov_b32 v5, s7; v_cmp_ge_u32 vcc, v0, 0;"
    "v_cndmask_b32 v2, v4, v2, vcc; v_cndmask_b32 v3, v5, v3, vcc",
    "scalar select": "s_cmp_eq_u32 0, 0; s_cselect_b64 s[8:9], s[4:5], s[6:7]; v_mov_b64 v[2:3], s[8:9]",
    "spill to lanes": "v_writelane_b32 v9, s5, 3; v_writelane_b32 v9, s7, 4; v_writelane_b32 v9, 7, 5;"
    "v_readlane_b32 s9, v9, 3; v_mov_b32 v3, s9",
    "first lane": "v_readfirstlane_b32 s9, v3; v_mov_b32 v3, s9",
    "accumulators": "v_accvgpr_write_b32 a0, v3; v_mov_b32 v3, s7; v_accvgpr_read_b32 v3, a0",
    "scratch": "scratch_store_dwordx2 off, v[2:3], off offset:8; v_mov_b32 v3, s7;"
    "scratch_load_dwordx2 v[2:3], off, off offset:8",
    "LDS": "v_lshlrev_b32 v4, 3, v0; ds_write_b64 v4, v[2:3]; v_mov_b32 v3, s7; v_xor_b32 v4, 8, v4;"
    "ds_read2_b32 v[2:3], v4 offset1:1",
    "permute": "v_xor_b32 v4, 4, v1; ds_bpermute_b32 v4, v4, v3; v_mov_b32 v3, v4",
    "DPP": "v_mov_b32 v4, s7; v_mov_b32_dpp v4, v3 row_mirror row_mask:0xf bank_mask:0xf; v_mov_b32 v3, v4",
    "swap": "v_mov_b32 v4, s7; v_swap_b32 v3, v4; v_pk_mov_b32 v[2:3], v[2:3], v[4:5] op_sel:[0,0]",
    "call": "v_mov_b32 v3, s7; s_call_b64 s[30:31], callee; s_branch back;"
    "callee:; v_mov_b32 v3, s5; s_setpc_b64 s[30:31]; back:",
    "indexed": "v_mov_b32 v10, s7; v_mov_b32 v11, v3; s_set_gpr_idx_on 1, gpr_idx(SRC0); v_mov_b32 v3, v10;"
    "s_set_gpr_idx_off",
}
# The distance from the first pointer to the second is added, which is no pointer.
INTO_THE_OTHER = """
    s_sub_u32 s8, s6, s4; s_subb_u32 s9, s7, s5
    v_lshl_add_u64 v[2:3], s[8:9], 0, v[2:3]; v_mov_b32 v4, 7; global_store_dword v[2:3], v4, off
"""


@pytest.mark.parametrize("journey", JOURNEYS.values(), ids=JOURNEYS)
def test_a_pointer_is_known_wherever_it_has_been(run, journey):
    x, other = floats(4), floats(4)
    (fault,) = run(f"v_mov_b64 v[2:3], s[4:5]; {journey}; {INTO_THE_OTHER}", x, other).faults
    assert (fault.kind, fault.argument.name, fault.count) == ("out-of-bounds", "0", 64)
    assert fault.lowest == other.ctypes.data - x.ctypes.data and other.tolist() == [1] * 4


def test_each_lane_has_its_own_pointer(run):
    long, short = floats(64), floats(10)
    code = """
        v_mov_b64 v[2:3], s[4:5]; s_mov_b64 exec, 0xF00; v_mov_b64 v[2:3], s[6:7]; s_mov_b64 exec, -1
        v_add_co_u32 v2, vcc, v2, v1; v_addc_co_u32 v3, vcc, 0, v3, vcc; v_mov_b32 v4, 0
        global_store_dword v[2:3], v4, off
    """
    done = run(code, long, short)
    assert done.accesses == [("out-of-bounds", "1", 2, 10, 40, 47)] and done.outcome.written == {0, 1}
    assert np.flatnonzero(long).tolist() == [8, 9, 10, 11] and np.flatnonzero(short == 0).tolist() == [8, 9]


def test_a_loaded_address_may_lie_in_any_live_storage(run):
    elsewhere, out = floats(64, 5), floats(64)
    table = np.array([elsewhere.ctypes.data + 8], np.int64)
    code = "s_load_dwordx2 s[8:9], s[4:5], 0; global_load_dword v2, v1, s[8:9]; global_store_dword v1, v2, s[6:7]"
    end = elsewhere.ctypes.data + 256
    assert run(code, table, out, others=[elsewhere]).accesses == [("out-of-bounds", None, 2, 62, end, end + 7)]
    assert out.tolist() == [5] * 62 + [0] * 2


def test_the_part_of_a_vector_that_is_in_bounds_moves(run):
    memory = np.arange(16, dtype=np.int16)
    x, out = memory[:5], memory[8:15]
    code = "s_mov_b64 exec, 1; global_load_dwordx4 v[4:7], v1, s[4:5]; global_store_dwordx4 v1, v[4:7], s[6:7]"
    assert run(code, x, out).accesses == [("out-of-bounds", "0", 3, 0, 10, 15), ("out-of-bounds", "1", 1, 0, 14, 15)]
    assert memory[8:].tolist() == [0, 1, 2, 3, 4, 0, 0, 15]


@pytest.mark.parametrize(("kept", "count"), [("s_and_b32 s8, s8, 0xFF", 0), ("s_bfe_u32 s8, s8, 0x80008", 1)])
def test_a_widened_scalar_load_strays_only_by_what_is_used(run, kept, count):
    code = f"s_load_dword s8, s[4:5], 4; {kept}; v_mov_b32 v2, s8; global_store_dword v1, v2, s[6:7]"
    done = run(code, np.ones(8, np.uint8)[:5], np.zeros(64, np.int32))
    assert done.accesses == [("out-of-bounds", "0", 1, 0, 5, 5)] * count


@pytest.mark.parametrize(("addend", "count"), [(0x00003C00, 0), (0x3C003C00, 1)])
def test_an_atomic_on_halves_may_share_a_word_with_what_follows_its_tensor(run, addend, count):
    memory = np.zeros(4, np.float16)
    code = f"s_mov_b64 exec, 1; v_mov_b32 v2, {addend:#x}; global_atomic_pk_add_f16 v1, v2, s[4:5] offset:4"
    assert run(code, memory[:3]).accesses == [("out-of-bounds", "0", 1, 0, 6, 7)] * count
    assert memory.tolist() == [0, 0, 1, 0]


@pytest.mark.parametrize(
    ("code", "count"),
    [
        ("global_load_dwordx2 v[2:3], v1, s[4:5] offset:2; ds_write_b64 v1, v[2:3] offset:2", 0),
        ("global_atomic_add v1, v0, s[4:5] offset:2", 64),
        ("ds_add_u32 v1, v0 offset:2", 64),
        ("s_load_dword s8, s[4:5], 2", 1),
    ],
)
def test_alignment_counts_only_where_the_instruction_needs_it(run, code, count):
    x = np.zeros(128, np.int32)
    assert [(fault.kind, fault.count) for fault in run(code, x).faults] == [("misaligned", count)] * bool(count)
    assert not x.any()


def test_lds_ends_where_the_kernel_says(run):
    out = np.ones(64, np.int32)
    done = run("ds_write_b32 v1, v0; ds_read_b32 v2, v1; global_store_dword v1, v2, s[4:5]", out, lds=248)
    assert done.accesses == [("out-of-bounds", None, 2, 62, 248, 255)] * 2 and done.faults[0].shared_bytes == 248
    assert out.tolist() == [*range(62), 0, 0]


USES = {
    "stored": ("v_add_f32 v2, 1.0, v2", 4),
    "discarded": ("v_cmp_gt_u32 vcc, 60, v0; v_add_f32 v2, 1.0, v2; v_cndmask_b32 v2, 0, v2, vcc", 0),
    "compared": ("v_cmp_gt_f32 vcc, 1.0, v2; v_cndmask_b32 v2, 0, 1, vcc", 4),
    "masking": ("v_cmp_gt_f32 vcc, 1.0, v2; v_mov_b32 v2, 0; s_and_saveexec_b64 s[8:9], vcc", 4),
    "an address": ("v_and_or_b32 v1, v2, 4, v1; v_mov_b32 v2, 0", 2),
}


@pytest.mark.parametrize(("use", "lanes"), USES.values(), ids=USES)
def test_unwritten_lds_is_a_fault_if_its_value_matters(run, use, lanes):
    code = f"""
        v_cmpx_gt_u32 vcc, 60, v0; ds_write_b32 v1, v0; s_mov_b64 exec, -1; ds_read_b32 v2, v1
        {use}; global_store_dword v1, v2, s[4:5]
    """
    found = run(code, np.zeros(128, np.int32), blocks=3).accesses
    assert [one[:5] for one in found] == [("uninitialized", None, 3 * lanes, 60, 240)] * bool(lanes)


# v2 holds 1, but for a NaN that a square root made in lane 5. Each leaves in v2 what is stored.
NAN_IN_LANE_5 = "v_cmp_eq_u32 vcc, 5, v0; v_cndmask_b32 v2, 1.0, -1.0, vcc; v_sqrt_f32 v2, v2;"
CARRIERS = {
    "DPP": ("v_add_f32_dpp v2, v2, v2 row_shr:1 row_mask:0xf bank_mask:0xf", np.float32, 5, 2),
    "permute": ("v_xor_b32 v3, 128, v1; ds_bpermute_b32 v2, v3, v2", np.float32, 37, 1),
    "permlane": ("v_mov_b32 v3, 0; v_permlane32_swap_b32 v3, v2; v_mov_b32 v2, v3", np.float32, 37, 1),
    "scalar": ("v_readlane_b32 s8, v2, 5; s_xor_b32 s8, s8, 0x80000000; v_mov_b32 v2, s8", np.float32, 0, 64),
    "scratch": ("scratch_store_dword off, v2, off; v_mov_b32 v2, 0; scratch_load_dword v2, off, off", np.float32, 5, 1),
    "sign": ("v_mov_b32 v3, 0xFF800000; s_brev_b32 s8, -2; v_bfi_b32 v2, s8, v3, v2", np.float32, 0, 0),
    "halves": ("v_cvt_pk_f16_f32 v2, 1.0, v2; v_pk_mul_f16 v2, v2, v2 op_sel:[1,0] op_sel_hi:[0,0]", np.float16, 5, 1),
    "other half": ("v_cvt_pk_f16_f32 v2, 1.0, v2; v_and_b32 v2, 0xFFFF, v2", np.float16, 0, 0),
    "transposed": (
        "v_cvt_f16_f32 v2, v2; v_mov_b32 v3, 0; v_lshlrev_b32 v4, 3, v0; ds_write_b64 v4, v[2:3];"
        "ds_read_b64_tr_b16 v[2:3], v4",
        *(np.float16, 4, 1),
    ),
    "through fp8": ("v_cvt_pk_bf8_f32 v3, 1.0, v2; v_cvt_f32_bf8_sdwa v2, v3 src0_sel:BYTE_1", np.float32, 5, 1),
    "integers": ("", np.int32, 0, 0),
}


@pytest.mark.parametrize(("code", "dtype", "thread", "count"), CARRIERS.values(), ids=CARRIERS)
def test_a_nan_keeps_its_cause(run, code, dtype, thread, count):
    out = np.zeros(256, np.uint8).view(dtype)
    faults = run(f"{NAN_IN_LANE_5} {code}; global_store_dword v1, v2, s[4:5]", out).faults
    found = [
        (fault.kind, fault.cause.operation, fault.cause.operands, fault.first.thread, fault.count) for fault in faults
    ]
    assert found == [("nan", "sqrt", (-1,), thread, count)] * bool(count) and np.isnan(out).sum() == count


@pytest.mark.parametrize(("code", "count"), [("", 1), ("v_mov_b32 v2, -1", 0)], ids=["made", "integer"])
def test_memory_of_no_argument_is_judged_by_what_made_the_value(run, code, count):
    elsewhere = floats(64)
    code = f"{NAN_IN_LANE_5} {code}; s_load_dwordx2 s[8:9], s[4:5], 0; global_store_dword v1, v2, s[8:9]"
    faults = run(code, np.array([elsewhere.ctypes.data]), others=[elsewhere]).faults
    assert [(fault.cause.operation, fault.argument, fault.count) for fault in faults] == [("sqrt", None, 1)] * count


@pytest.mark.parametrize(
    ("dtype", "count"), [(np.int8, 4), (np.int16, 2), (np.float16, 3), (np.int32, 1), (np.int64, 0)]
)
def test_poison_is_judged_by_whole_elements_or_words(run, dtype, count):
    words = np.zeros(64, np.uint32)
    words[9], words[20] = POISON, POISON & 0xFFFF
    assert run("global_load_dword v2, v1, s[4:5]", words.view(dtype)).faults == []
    faults = run("global_load_dword v2, v1, s[4:5]", words.view(dtype), uninitialized=True).faults
    assert [(fault.kind, fault.count, fault.lowest) for fault in faults] == [("uninitialized", count, 36)] * bool(count)


def test_a_launch_that_is_run_again_takes_effect_once():
    counts = np.zeros(1 << 14, np.int32)
    code = "v_lshlrev_b32 v2, 10, v0; global_atomic_add v2, v0, s[4:5]; global_load_dword v2, v2, s[4:5] offset:1024"
    assert len(Sanitized(code, counts, compiled=True, blocks=3).faults) == 1
    assert counts[::256].tolist() == list(range(0, 192, 3))


@pytest.mark.parametrize("journey", ["scalar halves", "wide product", "spill to lanes", "scratch", "LDS", "permute"])
def test_the_compiled_path_passes_a_clean_launch_by_itself(journey):
    code = f"v_mov_b64 v[2:3], s[4:5]; {JOURNEYS[journey]}; global_store_dword v[2:3], v1, off"
    outcome = Sanitized(code, floats(1), floats(1), compiled=True).outcome
    assert (outcome.is_tracked, outcome.written) == (False, {0})
