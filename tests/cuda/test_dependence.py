"""The proof that a site's counts depend on no loaded value, against the emulator's counts with other data."""

import numpy as np
import pytest
from proofs import counter, prove
from ptx_emulation import aligned

ALIGNMENT, INT, POINTER = 31, (1 << 32) - 1, (1 << 64) - 1
KERNEL = """
.version 8.0
.target sm_90
.address_size 64
.const .u32 setting;
.func (.param .b32 result) twice(.param .b32 given) {{
    .reg .b32 %r<3>;
    ld.param.b32 %r0, [given]; add.s32 %r1, %r0, %r0; st.param.b32 [result], %r1;
    ret;
}}
.func leave_if(.param .b32 given) {{
    .reg .b32 %r<2>; .reg .pred %p<2>;
    ld.param.b32 %r0, [given]; setp.ne.u32 %p0, %r0, 0; @%p0 exit;
    ret;
}}
.visible .entry k(.param .u64 data, .param .u64 out, .param .u32 n, .param .u32 seed) .reqntid 64 {{
    .reg .b32 %r<9>; .reg .b64 %d<9>; .reg .pred %p<4>; .reg .b32 %thread, %loaded, %n, %index; .reg .b64 %data, %out;
    .shared .align 16 .b8 tile[1024]; .local .align 4 .b8 stack[8];
    ld.param.u64 %data, [data]; ld.param.u64 %out, [out]; ld.param.u32 %n, [n]; ld.param.u32 %r0, [seed];
    mov.u32 %thread, %tid.x; mov.u32 %index, %thread;
    mad.wide.u32 %d0, %thread, 4, %data; ld.global.u32 %loaded, [%d0]; setp.gt.u32 %p0, %loaded, 3;
    mov.u32 %r7, tile; shl.b32 %r6, %thread, 2; add.s32 %r8, %r7, %r6; xor.b32 %r5, %r6, 132; add.s32 %r4, %r7, %r5;
    {}
    mad.wide.u32 %d1, %index, 4, %out;
    st.global.u32 [%d1], %r0;
    ret;
}}
"""
"""%r8 is the thread's word of `tile`, and %r4 another thread's. The last store is the site in question."""
TWICE = "{{ .param .b32 a; .param .b32 b; st.param.b32 [a], {}; call (b), twice, (a); ld.param.b32 %index, [b]; }}"
COUNTED = "mov.u32 %r1, 0; again: add.s32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, {}; @%p1 bra again;"

FIXED = {
    "as it is": ("", {}),
    "a scalar in the address": ("mul.lo.u32 %index, %thread, %n;", {2: INT}),
    "a scalar in the path": ("setp.ge.u32 %p1, %thread, %n; @%p1 ret;", {2: INT}),
    "a scalar as a loop's bound": (COUNTED.format("%n") + "mul.lo.u32 %index, %thread, %r1;", {2: INT}),
    "after a branch on data": ("@%p0 bra met; add.s32 %r0, %r0, 1; met:", {}),
    "after a loop on data": (COUNTED.format("%loaded"), {}),
    "after an assertion": ("setp.eq.u32 %p1, %loaded, 99; @!%p1 bra fine; trap; fine:", {}),
    "a shuffle": ("shfl.sync.bfly.b32 %index, %thread, 5, 31, -1;", {}),
    "a call": (TWICE.format("%thread"), {}),
    "a name that another scope uses": ("{ .reg .b32 %index; mov.u32 %index, %loaded; }", {}),
    "shared memory that held data before": (
        "st.shared.b32 [%r8], %loaded; bar.sync 0; st.shared.b32 [%r8], %thread; bar.sync 0;"
        "ld.shared.b32 %index, [%r4];",
        {},
    ),
    "a pointer through shared memory": (
        "add.s32 %r1, %r8, %r6; add.s32 %r2, %r4, %r5; st.shared.b64 [%r1], %out; bar.sync 0;"
        "ld.shared.b64 %out, [%r2];",
        {},
    ),
    "a test of alignment": ("and.b64 %d2, %out, 127; setp.ne.u64 %p1, %d2, 0; @%p1 ret;", {1: 127}),
    "compared pointers": ("setp.lt.u64 %p1, %data, %out; @%p1 ret;", {0: POINTER, 1: POINTER}),
    "a choice of pointers by lane": (
        "setp.lt.u32 %p1, %thread, 3; selp.b64 %out, %out, %data, %p1;",
        {0: POINTER, 1: POINTER},
    ),
}
VARYING = {
    "an index": "mov.u32 %index, %loaded;",
    "an early exit": "@%p0 ret;",
    "a guarded write": "@%p0 mov.u32 %index, 0;",
    "a write in a branch": "@%p0 bra met; mov.u32 %index, 0; met:",
    "a write in a branch within a branch": "@%p0 bra met; setp.eq.u32 %p1, %thread, 0; @%p1 bra met;"
    "mov.u32 %index, 0; met:",
    "the count of a loop": COUNTED.format("%loaded") + "mov.u32 %index, %r1;",
    "a later trip of a loop": "mov.u32 %r2, 0; mov.u32 %r1, 0; again: mov.u32 %index, %r2; mov.u32 %r2, %loaded;"
    "add.s32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 2; @%p1 bra again;",
    "a table of branches": "and.b32 %r1, %loaded, 1; ways: .branchtargets zero, met; brx.idx %r1, ways;"
    "zero: mov.u32 %index, 0; met:",
    "the lane of a shuffle": "shfl.sync.idx.b32 %index, %thread, %loaded, 31, -1;",
    "a vote": "vote.sync.any.pred %p1, %p0, -1; selp.b32 %index, 0, %thread, %p1;",
    "a carry": "add.cc.u32 %r1, %loaded, -4; addc.u32 %index, 0, 0;",
    "an argument of a call": TWICE.format("%loaded"),
    "an exit in a call": "{ .param .b32 in; st.param.b32 [in], %loaded; call leave_if, (in); }",
    "local memory": "st.local.b32 [stack], %loaded; ld.local.b32 %index, [stack];",
    "shared memory": "st.shared.b32 [%r8], %loaded; bar.sync 0; ld.shared.b32 %index, [%r4];",
    "shared memory that is overwritten in part": "st.shared.b32 [%r8], %loaded; bar.sync 0;"
    "setp.lt.u32 %p1, %thread, 40; @%p1 st.shared.b32 [%r8], %thread; bar.sync 0; ld.shared.b32 %index, [%r4];",
    "shared memory with an atomic": "st.shared.b32 [%r8], %thread; red.shared.add.u32 [%r8], %loaded; bar.sync 0;"
    "ld.shared.b32 %index, [%r4];",
}
UNKNOWN = {
    "a clock": "mov.u32 %index, %clock;",
    "the SM": "mov.u32 %index, %smid;",
    "the active lanes": "activemask.b32 %index;",
    "a constant that the host can set": "ld.const.u32 %index, [setting];",
    "a register that may be unwritten": "setp.eq.u32 %p1, %thread, 0; @%p1 mov.u32 %r1, 0; mov.u32 %index, %r1;",
    "shared memory that nothing wrote": "bar.sync 0; ld.shared.b32 %index, [%r4];",
    "a loop that waits": "again: ld.volatile.global.u32 %r1, [%data]; setp.eq.u32 %p1, %r1, 0; @%p1 bra again;",
}


def counts_with_other_data(text, masks):
    """The last site's, with each argument changed in the bits that the masks leave out."""
    count, random, found = counter(text, "k"), np.random.default_rng(0), set()
    data, out = aligned(np.zeros(1024, np.uint32)), aligned(np.zeros(8192, np.uint32))
    for most in 1, 4, 9, 30:
        data[:] = random.integers(most, size=len(data))
        usual = data.ctypes.data, out.ctypes.data, 5, 0
        given = [
            value + (32 * most & ~masks.get(at, 0)) * (at < 2 or at not in masks) for at, value in enumerate(usual)
        ]
        values = [np.uint64(given[0]), np.uint64(given[1]), np.uint32(given[2]), np.uint32(given[3])]
        found.add(count(*values, block=64, regions=[data, out])[-1])
    return found


@pytest.mark.parametrize("name", FIXED)
def test_a_fixed_site_has_the_same_counts_whatever_its_key_leaves_out(name):
    body, masks = FIXED[name]
    proof = prove(text := KERNEL.format(body))
    assert not proof.varying and proof.masks == {0: ALIGNMENT, 1: ALIGNMENT} | masks
    assert len(counts_with_other_data(text, proof.masks)) == 1


@pytest.mark.parametrize("name", VARYING | UNKNOWN)
def test_a_site_that_data_can_change_is_not_fixed(name):
    proof = prove(text := KERNEL.format((VARYING | UNKNOWN)[name]), diverges="waits" in name)
    assert proof.fixed and max(proof.fixed | proof.varying) in proof.varying
    assert name in UNKNOWN or len(counts_with_other_data(text, {0: POINTER, 1: POINTER, 2: INT})) > 1
