"""What Sanitize's detectors are shown of a launch."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from detected import detect_amdgcn, detect_ptx

import laneprobe
from laneprobe.engines.detectors import detection
from laneprobe.engines.detectors.base import Detector
from laneprobe.engines.events import MEMORY_KINDS, C


@pytest.fixture
def runs(monkeypatch):
    """For each run, the line, the direction, the argument and the first stored word of each access."""
    runs = []

    class Listener(Detector):
        kinds, wants_values = MEMORY_KINDS, True

        def __init__(self, launch):
            super().__init__(launch)
            runs.append([])

        def read(self, batch):
            for row, addresses, values in zip(batch.rows, batch.addresses, batch.values, strict=True):
                site = self.launch.site(*row[["instruction", "space", "direction", "width"]].item())
                argument = self.launch.argument_at(int(addresses[0]))
                stored = int(values[0, 0]) if row["has_values"] else None
                runs[-1].append((site.location.stack[0].line, row["direction"], argument and argument.name, stored))

        def finish(self):
            return ()

    monkeypatch.setattr(detection, "DETECTORS", [Listener])
    return runs


@triton.jit
def invert(x_ptr, out_ptr):
    at = tl.arange(0, 64)
    x = tl.load(x_ptr + at)
    tl.store(out_ptr + at, x / x)


@pytest.mark.parametrize("target", ["gfx942", "h100"])
def test_the_last_run_shows_the_kernels_own_accesses_once(runs, target):
    line = invert.fn.__code__.co_firstlineno + 3
    with laneprobe.profile(analyzers=["Sanitize"], target=target, uninitialized=True) as run:
        x = torch.ones(64, device="cuda")
        x[-1] = 0
        invert[(1,)](x, torch.zeros_like(x), num_warps=1)
    assert [fault.kind for fault in run.faults()] == ["nan"]
    accesses = [(line, C.READS, "x_ptr", None), (line + 1, C.WRITES, "out_ptr", 0x3F800000)]
    assert len(runs) == 2
    assert runs[-1] == accesses


def test_events_have_the_lines_of_their_statements(runs):
    detect_ptx("mov.u32 %r3, 7;\nst.shared.u32 [%r2], %r3;", threads=32)
    detect_amdgcn("v_mov_b32 v2, 7\nglobal_store_dword v1, v2, s[4:5]", np.zeros(64, np.int32), threads=64)
    assert runs == [[(2, C.WRITES, None, 7)]] * 2


# Thread 0 of block 0 writes a word and then a flag, and that of block 1 waits for the flag and reads the word.
HANDOVER = """s_mov_b64 exec, 1; v_mov_b32 v2, 1; s_cmp_eq_u32 s2, 0; s_cbranch_scc0 poll
    global_store_dword v1, v2, s[4:5]
    {release}
    global_store_dword v1, v2, s[6:7] {store}; s_endpgm
    poll: ; global_load_dword v3, v1, s[6:7] {load}; s_waitcnt vmcnt(0); v_cmp_eq_u32 vcc, 0, v3; s_cbranch_vccnz poll
    {acquire}
    global_load_dword v3, v1, s[4:5]"""


@pytest.mark.parametrize(
    ("target", "release", "store", "load", "acquire"),
    [
        ("gfx942", "buffer_wbl2 sc1; s_waitcnt vmcnt(0)", "sc1", "sc1", "buffer_inv sc1"),
        ("gfx90a", "s_waitcnt vmcnt(0)", "", "glc", "buffer_wbinvl1_vol"),
    ],
)
def test_llvms_code_for_a_release_and_an_acquire_orders_two_blocks(target, release, store, load, acquire):
    def raced_lines(release):
        body = HANDOVER.format(release=release, store=store, load=load, acquire=acquire)
        faults = detect_amdgcn(body, *np.zeros((2, 1), np.int32), blocks=2, threads=64, target=target)
        return [sorted(location.stack[0].line for location in fault.locations) for fault in faults]

    assert (raced_lines(release), raced_lines("s_nop 0")) == ([], [[2, 7]])


# As cooperative groups make it: the first block's addend flips the counter's top bit once both have added theirs.
GRID_SYNC = """{ bar.sync 0; @!%p0 bra over; atom.add.release.gpu.u32 %r5, [%d2+4], %r4; \
    again: ld.acquire.gpu.u32 %r6, [%d2+4]; xor.b32 %r6, %r6, %r5; setp.ge.s32 %p1, %r6, 0; @%p1 bra again; \
    over: bar.sync 0; }"""


def test_a_block_that_lags_at_the_grids_barrier_does_not_follow_the_next():
    body = f"""mov.b64 %d2, {{%envreg2, %envreg1}}; mad.lo.u32 %r4, %r1, -0x7FFFFFFE, 0x7FFFFFFF;
        setp.eq.u32 %p0, %r0, 0; mad.wide.u32 %d3, %r1, 4, %d0; xor.b32 %r7, %r1, 1; mad.wide.u32 %d4, %r7, 4, %d0;
        @%p0 st.global.u32 [%d3], 1; {GRID_SYNC}
        ld.global.u32 %r8, [%d4]; SECOND
        @%p0 st.global.u32 [%d3], 2; {GRID_SYNC}"""
    wrong, right = (
        detect_ptx(body.replace("SECOND", second), np.zeros(2, np.int32), blocks=2, cooperative=True)
        for second in ("", GRID_SYNC)
    )
    assert {location.stack[0].line for fault in wrong for location in fault.locations} == {4, 5} and right == []


@pytest.mark.parametrize(
    "body",
    [
        "@%p0 st.shared.u32 [%r2], %r0;",
        "@%p0 cp.async.ca.shared.global [%r2], [%d0], 4; ld.shared.u32 %r5, [%r2];",
        "setp.lt.and.u32 %p1, %r0, 32, %p0; @%p1 bra other; bar.sync 0; ret;\nother: bar.sync 0;",
    ],
    ids=["race", "wait", "barrier"],
)
def test_a_block_filter_leaves_out_the_faults_of_other_blocks(body):
    body, data = f"setp.eq.u32 %p0, %r1, 2; {body}", np.zeros(4, np.int32)
    assert [bool(detect_ptx(body, data, blocks=4, chosen=span)) for span in ((0, 2), (2, 3), (3, 9))] == [0, 1, 0]


@triton.jit
def row_maximum(x_ptr, out_ptr):
    row, at = tl.program_id(0), tl.arange(0, 64)
    tl.store(out_ptr + row, tl.max(tl.load(x_ptr + at, mask=at < 64 - row % 2)))


def test_a_block_filter_narrows_what_reruns_compare():
    def counts(blocks):
        with laneprobe.profile(analyzers=["Sanitize"], target="gfx942", filter_x=blocks) as run:
            row_maximum[(4,)](-torch.ones(64, device="cuda"), torch.zeros(4, device="cuda"), num_warps=1)
        return [(fault.kind, fault.block) for fault in run.faults()]

    assert (counts(2), counts("2:4")) == ([], [("uninitialized", (3, 0, 0))])
