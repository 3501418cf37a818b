"""The PTX core on small kernels: faults, deadlocks, names, and the sharing of registers."""

import re

import numpy as np
import pytest
from differential.case import kernel
from ptx_emulation import load_ptx, run_ptx

from laneprobe.engines.emulator.launch import GridLaunch, LaunchContext
from laneprobe.engines.emulator.memory import AddressSpace
from laneprobe.engines.host_launch import Region
from laneprobe.engines.kernel_faults import IllegalAddress, KernelFault, Unsupported

START = """.reg .b32 a, b, c; .reg .b64 wide, to; .reg .pred p, q;
.shared .align 16 .b32 cells[32];
mad.wide.u32 to, %id, 4, %out;
.loc 1 7 0
"""
HEAP = ".extern .func (.param .b64 address) malloc(.param .b64 size); .extern .func free(.param .b64 address);"


def module(body, declarations=""):
    return kernel(START + body, f'.file 1 "k.cu"\n{declarations}')


def results(body, declarations="", block=32, **launch):
    out = np.zeros(64, np.uint32)
    run_ptx(module(body, declarations), np.arange(8, dtype=np.uint32), out, block=block, **launch)
    return out[:block].tolist()


def fault(body, declarations="", **launch):
    with pytest.raises(KernelFault) as caught:
        results(body, declarations, **launch)
    assert str(caught.value).startswith("k.cu:7") and "\n" not in str(caught.value)
    return caught.value


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "mad.wide.u32 wide, %id, 4, %in; ld.global.u32 a, [wide];",
            "reads 4 bytes at byte 32 of argument 0.*thread 8",
        ),
        ("st.global.v2.u32 [to], {a, b};", "misaligned address, 4 bytes past a multiple of 8.*thread 1"),
        ("atom.global.add.u32 a, [%in+2], 1;", "misaligned"),
        ("mov.u64 wide, 0; st.u32 [wide], a;", "at 0x0, outside every live tensor"),
        ("ld.shared.u32 a, [cells+128];", "byte 128 of the block's shared memory, which holds 128 bytes"),
        ("st.shared.u32 [cells+-2048], a;", "byte -2048 of the block's shared memory"),
        (".local .b32 own[4]; st.local.u32 [own+16], a;", "byte 16 of the thread's local memory"),
        ("ld.param.u32 a, [output+8];", "byte 16 of the kernel's parameter space"),
        ("cvta.shared.u64 wide, cells; ld.global.u32 a, [wide];", "outside every live tensor"),
        ("mov.u64 wide, 64; SHAPE: .callprototype _ (); call wide, SHAPE;", "0x40, where there is no function"),
    ],
)
def test_a_bad_address_stops_the_launch(body, message):
    stopped = fault(body)
    assert issubclass(stopped.trap, IllegalAddress) and re.search(message, str(stopped))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("bar.sync 1, 96;", "deadlock: barrier 1 has 64 of its 96 threads"),
        ("shr.u32 a, %id, 5; bar.sync a;", "deadlock: barrier 0 has 32 of its 64 threads"),
        ("setp.eq.u32 p, %id, 0; @p barrier.sync 1; @!p barrier.sync 2;", "wait at different barriers"),
        ("setp.eq.u32 p, %id, 0; @p barrier.sync 0; bar.warp.sync -1; barrier.sync 0;", "lanes of its warp that wait"),
        ("TOP: ld.volatile.shared.u32 a, [cells]; bar.sync 0; setp.eq.u32 p, a, 0; @p bra TOP;", "no progress"),
        ("TOP: st.global.u32 [to], 1; ld.volatile.u32 a, [%in]; setp.eq.u32 p, a, 0; @p bra TOP;", "no progress"),
        ("TOP: add.u32 a, a, 1; bra TOP;", "a warp passed the limit of 100,000 instructions"),
        ("bar.sync 16;", "names barrier 16"),
        ("setp.eq.u32 p, %id, 33; @p trap;", "trap stopped the kernel.*thread 33"),
    ],
)
def test_a_kernel_that_cannot_end_is_named(body, message):
    assert re.search(message, str(fault(body, block=64, step_limit=100_000)))


@pytest.mark.parametrize(
    ("statement", "lack"),
    [
        ("suld.b.1d.b32.trap {a}, [wide, {b}]", "this instruction"),
        ("tex.cube.v4.s32.f32 {a, a, a, a}, [wide, {b, b, b, b}]", "cubemaps or multisampling"),
        ("tex.1d.v4.s32.s32 {a, a, a, a}, [wide, {b}], {b}", "an offset or a depth to compare"),
        ("ld.global.odd.u32 a, [%in]", "the modifier .odd"),
        ("atom.global.inc.u64 wide, [%in], 1", "this form of the instruction"),
        ("mov.u64 a, wide", "the result a"),
        ("mov.u32 a, q", "q as .u32"),
        ("mov.u32 a, %pm0", "%pm0"),
        ("call elsewhere", "the function elsewhere"),
    ],
)
def test_what_is_left_out_fails_only_when_it_is_reached(statement, lack):
    declarations = ".extern .func elsewhere();"
    stopped = fault(statement + ";", declarations)
    assert stopped.trap is Unsupported and f"{statement.split()[0]} needs {lack}, which" in str(stopped)
    assert results(f"setp.eq.u32 p, %id, 99; @p {statement}; st.u32 [to], 1;", declarations) == [1] * 32


def test_memory_is_freed_only_once():
    body = "call (wide), malloc, (24); st.u32 [wide+20], %id; ld.u32 a, [wide+20]; st.u32 [to], a; call free, (wide);"
    assert results(body, HEAP) == list(range(32))
    assert "already free" in str(fault(body + "call free, (wide);", HEAP))


def test_a_launch_that_is_undone_gives_its_allocations_back():
    body = "call (wide), malloc, (100); st.u64 [%out], wide;"
    loaded, out = load_ptx(module(body, HEAP)), np.zeros(1, np.uint64)
    launch, addresses = GridLaunch((1, 1, 1), (1, 1, 1), [bytes(8), np.uint64(out.ctypes.data).tobytes()]), []
    for is_undone in True, False, False:
        memory, journal = AddressSpace([Region.of_host("out", out.ctypes.data, 8)]).undoable()
        loaded.run(launch, LaunchContext(memory), 1000)
        addresses.append(int(out[0]))
        if is_undone:
            journal.undo()
    assert 0 < addresses[0] == addresses[1] != addresses[2]


def test_threads_that_have_left_are_not_waited_for():
    body = "setp.gt.u32 p, %id, 4; @p ret; bar.red.popc.u32 a, 0, !p; st.u32 [to], a;"
    assert results(body, block=64) == [5] * 5 + [0] * 59


def test_inner_scopes_have_their_own_registers_and_labels():
    inner = "{ .reg .b32 a; mov.u32 a, 0; TOP: add.u32 a, a, 1; add.u32 b, b, a; setp.lt.u32 p, a, 3; @p bra TOP; }"
    assert results(f"mov.u32 a, 100; mov.u32 b, 0; {inner} {inner} add.u32 a, a, b; st.u32 [to], a;") == [112] * 32


def test_a_guarded_write_keeps_its_value_around_a_loop():
    body = """mov.u32 c, 0;
    TOP: { .reg .b32 x; add.u32 x, c, 50; st.u32 [to], x; }
    setp.eq.u32 p, c, 0; @p mov.u32 a, %id; st.u32 [to], a;
    { .reg .b32 x; add.u32 x, c, 1; mov.u32 c, x; } setp.lt.u32 q, c, 3; @q bra TOP;"""
    assert results(body) == list(range(32))


def test_registers_share_slots():
    chain = "".join(f"add.u32 %r{at + 1}, %r{at}, 1;" for at in range(2000))
    body = f".reg .b32 %r<2001>; mov.u32 %r0, %id; {chain} st.u32 [to], %r2000;"
    assert load_ptx(module(body)).program.register_bytes < 4096
    assert results(body) == list(range(2000, 2032))


def test_instructions_are_counted_once_for_each_group_of_lanes():
    def count(condition):
        text = module(
            f"setp.lt.u32 p, %id, {condition}; @p bra END; mov.u32 a, %tid.x; mov.u32 b, a; END: mov.u32 c, 1;"
        )
        return run_ptx(text, 0, 0).instructions

    assert (count(32), count(16), count(0)) == (13, 15, 15)


def test_an_address_in_an_allocation_that_is_no_argument_is_found():
    table = np.array([41], np.uint32)
    out = np.zeros(32, np.uint32)
    run_ptx(module("atom.add.u32 a, [%in], 1; st.u32 [to], a;"), table.ctypes.data, out, regions=[table])
    assert table == 73 and out.tolist() == list(range(41, 73))


def test_too_much_shared_memory_is_refused():
    with pytest.raises(KernelFault, match="needs 300,128 bytes of shared memory, more than sm_90 has"):
        results("", shared=300_000)
