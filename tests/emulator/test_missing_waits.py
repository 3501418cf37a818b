"""Accesses to shared memory before the wait for an asynchronous operation. Each case also runs corrected."""

import numpy as np
import pytest
import torch
from detected import detect_amdgcn, detect_ptx
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.amd.cdna4 import async_copy as amd_copy
from triton.experimental.gluon.language.nvidia.ampere import async_copy as nvidia_copy

import laneprobe
from laneprobe.measurements.synchronization import MissingWait

# %r3 is the thread's 16 bytes of the tile, %r4 those of a thread in the other warp, and %p0 picks thread 0.
START = (
    ".shared .align 8 .b64 full; mad.lo.u32 %r3, %r0, 16, %r2; xor.b32 %r4, %r3, 512; setp.eq.u32 %p0, %r0, 0;"
    "mad.wide.u32 %d2, %r0, 16, %d0;"
)
COPY, COMMIT = "cp.async.cg.shared.global [%r3], [%d2], 16;", "cp.async.commit_group;"
READ_OWN, READ_OTHER = "ld.shared.u32 %r5, [%r3+8];", "ld.shared.u32 %r5, [%r4];"
FULL = "@%p0 mbarrier.init.shared.b64 [full], {}; bar.sync 0;"
LOAD = (
    "@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [full], 1024;"
    "@%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [tile], [%d0], 1024, [full];"
)
STORE = "@%p0 cp.async.bulk.global.shared::cta.bulk_group [%d0], [tile], 1024; cp.async.bulk.commit_group;"
PRODUCT = (
    "cvt.u64.u32 %d3, %r2; shr.u64 %d3, %d3, 4; or.b64 %d3, %d3, 0x1000080000;"
    "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r6, %r7, %r8, %r9}, %d3, %d3, 1, 1, 1, 0, 0;"
    "wgmma.commit_group.sync.aligned;"
)


def await_phase(parity):
    return f"{{ again: mbarrier.try_wait.parity.shared.b64 %p1, [full], {parity}; @!%p1 bra again; }}"


def summary(faults):
    waits = [fault for fault in faults if isinstance(fault, MissingWait)]
    lines = [[place and place.stack[0].line for place in (*fault.locations, fault.wait)] for fault in waits]
    return [(*places, fault.lack) for places, fault in zip(lines, waits, strict=True)]


# The lines before the fix, the fix and the last line; then the lines of the operation and its wait, and the lack.
PTX_CASES = {
    "no commit": ([COPY, "cp.async.wait_group 0;"], "cp.async.wait_all;", READ_OWN, (1, None, "commit")),
    "no wait": ([COPY + COMMIT, "bar.sync 0;"], "cp.async.wait_group 0; bar.sync 0;", READ_OTHER, (1, None, "wait")),
    "a count too high": (
        [COPY + COMMIT, "cp.async.wait_group 1;"],
        "cp.async.wait_group 0;",
        READ_OWN,
        (1, 2, "longer wait"),
    ),
    "one thread waits": (
        [COPY + COMMIT, "@%p0 cp.async.wait_group 0;"],
        "cp.async.wait_group 0;",
        READ_OWN,
        (1, None, "wait"),
    ),
    "a barrier before the wait": (
        [COPY + COMMIT + "bar.sync 0;", "cp.async.wait_group 0;"],
        "bar.sync 0;",
        READ_OTHER,
        (1, 2, "barrier"),
    ),
    "a narrow copy beside a wide one": (
        [COPY + COMMIT, "cp.async.ca.shared.global [%r3+1024], [%d2], 4;" + COMMIT, "ld.shared.u32 %r5, [%r3+1028];"],
        "cp.async.wait_group 1;",
        READ_OWN,
        (1, None, "wait"),
    ),
    "cp.async at an mbarrier": (
        [FULL.format(64), COPY, "cp.async.mbarrier.arrive.noinc.shared.b64 [full]; bar.sync 0;"],
        await_phase(0),
        READ_OTHER,
        (2, None, "wait"),
    ),
    "a bulk load": ([FULL.format(1), LOAD, "bar.sync 0;"], await_phase(0), READ_OTHER, (2, None, "wait")),
    "its second phase": (
        [FULL.format(1), LOAD + await_phase(0) + READ_OWN + "bar.sync 0;", LOAD + "bar.sync 0;"],
        await_phase(1),
        READ_OWN,
        (3, None, "wait"),
    ),
    "one warp waits at the mbarrier": (
        [FULL.format(1), LOAD + "bar.sync 0;", "setp.ge.u32 %p2, %r0, 32; @%p2 bra over;" + await_phase(0) + "over:"],
        "bar.sync 0;",
        READ_OWN,
        (2, None, "wait"),
    ),
    "a bulk store's source": (
        [STORE, "bar.sync 0;"],
        "cp.async.bulk.wait_group.read 0; bar.sync 0;",
        "st.shared.u32 [%r3], 1;",
        (1, None, "wait"),
    ),
    "a product's operand": (
        [PRODUCT, "wgmma.wait_group.sync.aligned 1; bar.sync 0;"],
        "wgmma.wait_group.sync.aligned 0; bar.sync 0;",
        COPY,
        (1, 2, "longer wait"),
    ),
    "a product of a copy": (
        [COPY + COMMIT, "bar.sync 0;"],
        "cp.async.wait_all; bar.sync 0;",
        PRODUCT,
        (1, None, "wait"),
    ),
}


@pytest.mark.parametrize("case", PTX_CASES)
def test_ptx(case):
    before, fix, last, expected = PTX_CASES[case]
    threads, data = 128 if "product" in case else 64, np.zeros(4096, np.uint8)
    wrong, right = (detect_ptx(START + "\n".join([*before, line, last]), data, threads=threads) for line in ("", fix))
    assert summary(wrong) == [(len(before) + 2, *expected)]
    assert (len(wrong), right) == (1, [])


@pytest.mark.parametrize("read", [STORE + "cp.async.bulk.wait_group 0;", PRODUCT + "wgmma.wait_group.sync.aligned 0;"])
def test_an_asynchronous_read_needs_a_proxy_fence_after_a_store(read):
    def lacks(between):
        body = f"{START} st.shared.u32 [%r3], %r0;\n{between}\n{read}"
        return summary(detect_ptx(body, np.zeros(4096, np.uint8), threads=128))

    assert lacks("bar.sync 0;") == lacks("fence.proxy.async.global; bar.sync 0;") == [(3, 1, None, "proxy fence")]
    assert lacks("fence.proxy.async.shared::cta; bar.sync 0;") == lacks("bar.sync 0; fence.proxy.async;") == []
    assert lacks(f"bar.sync 0; {COPY} cp.async.wait_all; bar.sync 0;") == []


def test_a_store_to_another_block_completes_at_that_blocks_mbarrier():
    body = f"""{START} {FULL.format(1)} barrier.cluster.arrive; barrier.cluster.wait;
        xor.b32 %r6, %cluster_ctarank, 1; mapa.shared::cluster.u32 %r7, %r3, %r6;
        mapa.shared::cluster.u32 %r8, full, %r6;
        st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [%r7+8], %r0, [%r8];
        @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [full], 256; barrier.cluster.arrive; barrier.cluster.wait; WAIT
        {READ_OWN}"""
    assert summary(detect_ptx(body.replace("WAIT", ""), blocks=4, cluster=2)) == [(6, 4, None, "wait")]
    assert detect_ptx(body.replace("WAIT", await_phase(0)), blocks=4, cluster=2) == []


@pytest.mark.parametrize("compiled", [True, False])
def test_vmcnt_counts_every_vector_access(compiled):
    body = """v_readfirstlane_b32 s8, v1; s_mov_b32 m0, s8; global_load_lds_dword v1, s[4:5]
        global_load_dword v3, v1, s[4:5]; s_mov_b64 exec, 0; global_load_dword v4, v1, s[4:5]; s_mov_b64 exec, -1
        s_waitcnt {}
        ds_read_b32 v2, v1"""

    def found(wait):
        return detect_amdgcn(body.format(wait), np.zeros(128, np.int32), compiled=compiled)

    assert summary(found("vmcnt(3)")) == [(4, 1, 3, "longer wait")]
    assert summary(found("lgkmcnt(0)")) == [(4, 1, None, "wait")]
    assert found("vmcnt(2) lgkmcnt(0)") == found("0") == []


NVIDIA_LOAD = getattr(nvidia_copy, "async_load", None) or nvidia_copy.async_copy_global_to_shared


@gluon.jit
def relay(x_ptr, out_ptr, SIZE: gl.constexpr, IS_AMD: gl.constexpr, WAITS: gl.constexpr):
    layout: gl.constexpr = gl.BlockedLayout([4], [64 if IS_AMD else 32], [4], [0])
    at = gl.arange(0, SIZE, layout)
    stage = gl.allocate_shared_memory(gl.float32, [SIZE], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    if IS_AMD:
        amd_copy.global_load_to_shared(stage, x_ptr + at)
        amd_copy.commit_group()
        if WAITS:
            amd_copy.wait_group(0)
        x = amd_copy.load_shared_relaxed(stage, layout)
    else:
        NVIDIA_LOAD(stage, x_ptr + at)
        nvidia_copy.commit_group()
        if WAITS:
            nvidia_copy.wait_group(0)
        x = stage.load(layout)
    gl.store(out_ptr + at, x)


@pytest.mark.parametrize(("target", "size", "copy_line"), [("gfx950", 1024, 6), ("h100", 512, 12)])
def test_a_gluon_kernel_names_the_read_the_copy_and_the_wait(target, size, copy_line):
    """In the PTX, a thread's only read has the line of the store."""
    with laneprobe.profile("Sanitize", target=target) as profile:
        x = torch.ones(1024, device="cuda")
        for waits in True, False:
            relay[(1,)](x, torch.zeros_like(x), size, target == "gfx950", waits)
    (fault,), copy_line = profile.faults(), copy_line + relay.fn.__code__.co_firstlineno
    assert (fault.kind, fault.dispatches, fault.place.frame.line, fault.rival.frame.line) == (
        "race",
        1,
        copy_line + 4,
        copy_line,
    )
    assert (
        f"bytes 0 to {4 * size - 1}, which the asynchronous copy at line {copy_line} may still be writing"
        in fault.message
    )
    assert fault.message.endswith("wait_group is missing between them")
    reasons = {gap.reason for dispatch in profile.dispatches() for gap in profile.gaps_of(dispatch.kernel)}
    assert target != "h100" or reasons == {
        "Sanitize checks the shared side of cp.async only for missing waits and barriers"
    }
