"""What is read from machine code for the time model: resources, occupancy, instructions, waits and spills."""

import re

import pytest
from ptxas import assemble, disassemble
from support import WORKLOADS, read_csv

from laneprobe.engines import amd_summary
from laneprobe.engines.kernel_code import HostPtx
from laneprobe.engines.ptx.summary import summarize
from laneprobe.isa.amd.assembly import read_assembly
from laneprobe.isa.nvidia import sass
from laneprobe.targets.names import find_target
from laneprobe.targets.occupancy import occupancy

H100, MI300X = find_target("h100"), find_target("gfx942")


def module(body, directives=""):
    return f""".version 8.0\n.target sm_90a\n.address_size 64
        .visible .entry k(.param .u64 data, .param .u32 trips) {directives} {{
            .reg .b32 %r<200>; .reg .f32 %f<9>; .reg .b64 %d<9>; .reg .pred %p;
            mov.u32 %r0, %tid.x; ld.param.u32 %r1, [trips]; ld.param.u64 %d0, [data]; mad.wide.u32 %d0, %r0, 4, %d0;
            {body}
            ret;
        }}"""


def summary(body, directives="", assemble=assemble):
    return summarize(HostPtx(name="k", text=module(body, directives), assemble=assemble, facts=None), "k", H100)


def round_trips(work):
    return sum(wait.round_trips for wait in work.waits)


def test_occupancy_is_that_of_an_h100():
    rows = read_csv(WORKLOADS / "pairs.h100.csv")
    warps = {("columns", "after"): 8, ("registers", "before"): 1, ("registers", "after"): 16}
    found = [occupancy(H100, 32 * warps.get((row["pair"], row["side"]), 4), int(row["registers"]), 0) for row in rows]
    assert [100 * fit.share for fit in found] == [float(row["occupancy_percent"]) for row in rows]


@pytest.mark.parametrize(
    ("target", "threads", "registers", "shared_bytes", "blocks", "limiter"),
    [
        (H100, 256, 32, 0, 8, "waves"),
        (H100, 32, 16, 0, 32, "blocks"),
        (H100, 128, 111, 0, 4, "registers"),
        (H100, 64, 16, 56 << 10, 4, "shared memory"),
        (H100, 64, 16, (56 << 10) + 1, 3, "shared memory"),
        (MI300X, 64, 16, 64 << 10, 1, "shared memory"),
        (MI300X, 256, 129, 0, 3, "registers"),
    ],
)
def test_occupancy_names_its_limiter(target, threads, registers, shared_bytes, blocks, limiter):
    fit = occupancy(target, threads, registers, shared_bytes)
    assert (fit.blocks, fit.limited_by) == (blocks, limiter)


TOGETHER = "ld.global.u32 %r2, [%d0]; ld.global.u32 %r3, [%d0+512]; add.u32 %r3, %r3, %r2; st.global.u32 [%d0], %r3;"
CHAINED = "ld.global.u32 %r2, [%d0]; mad.wide.u32 %d1, %r2, 4, %d0; ld.global.u32 %r3, [%d1]; st.global.u32 [%d0], %r3;"


@pytest.mark.parametrize("tool", [assemble, None], ids=["assembled", "as written"])
@pytest.mark.parametrize(("body", "expected"), [(TOGETHER, 1), (CHAINED, 2)], ids=["together", "chained"])
def test_loads_that_depend_on_each_other_wait_in_turn(body, expected, tool):
    work = summary(body, assemble=tool).blocks[0]
    assert round_trips(work) == pytest.approx(expected, abs=0.1) and work.instructions["memory"] == 3


def test_a_trip_of_a_loop_that_ptxas_unrolls_counts_once():
    loop = """mov.u32 %r2, 0; mov.f32 %f0, 0f00000000;
        again: ld.global.f32 %f1, [%d0]; fma.rn.f32 %f0, %f1, %f1, %f0; add.u64 %d0, %d0, 512;
        add.s32 %r2, %r2, 1; setp.lt.s32 %p, %r2, %r1; @%p bra again;
        st.global.f32 [%d0], %f0;"""
    assert disassemble(assemble(module(loop))).count("LDG") > 4
    trip = summary(loop).blocks[1]
    assert (trip.instructions["memory"], trip.flops["float"]) == pytest.approx((1, 64))
    assert 0 < round_trips(trip) <= 0.3


def test_spills_and_shared_memory_are_those_of_the_machine_code():
    loads = "".join(f"ld.volatile.global.u32 %r{2 + at}, [%d0+{512 * at}];" for at in range(64))
    stores = "".join(f"st.volatile.global.u32 [%d0+{512 * at}], %r{65 - at};" for at in range(64))
    body = f".shared .b32 tile[1000]; st.volatile.shared.u32 [tile], %r0; {loads} {stores}"
    found, listing = summary(body, ".maxnreg 32"), disassemble(assemble(module(body, ".maxnreg 32")))
    stored = sum(int(bits or 32) // 8 for bits in re.findall(r"STL(?:\.(\d+))? ", listing))
    assert stored > 100 and sum(access.stored_bytes for access in found.blocks[0].stack) == stored
    assert not any(access.is_array for access in found.blocks[0].stack)
    assert (found.resources.registers, found.resources.shared_bytes) == (32, 4000)
    assert stored <= found.resources.spill_bytes <= stored + 16


def test_pipes_and_flops_are_those_of_the_disassembly():
    body = """ld.global.f32 %f0, [%d0]; ex2.approx.ftz.f32 %f0, %f0; mul.rn.f32 %f0, %f0, %f0; mov.b32 %r2, %f0;
        shfl.sync.bfly.b32 %r2, %r2, 1, 31, -1; bar.sync 0; xor.b32 %r2, %r2, %r1;
        mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32
            {%f1,%f2,%f3,%f4}, {%r2,%r2,%r2,%r2}, {%r2,%r2}, {%f0,%f0,%f0,%f0};
        cvt.f64.f32 %d1, %f1; fma.rn.f64 %d1, %d1, %d1, %d1; st.global.f64 [%d0], %d1;"""
    cubin = assemble(module(body))
    names = re.findall(r"/\*[\da-f]{4}\*/\s+(?:@\S+\s+)?([A-Z]\w*)", disassemble(cubin))
    pipes = {name: made.pipe for name, made in zip(names, sass.machine_code(cubin, "k"), strict=True)}
    expected = {"LDG": "memory", "MUFU": "special", "FMUL": "float", "SHFL": "shuffle", "BAR": "barrier"}
    expected |= {"LOP3": "integer", "HMMA": "matrix", "F2F": "special", "DFMA": "double", "EXIT": "other"}
    assert expected.items() <= pipes.items()
    assert summary(body).blocks[0].flops == {"float": 32, "double": 64, "mma16": 2 * 16 * 8 * 16}


def amd_work(code, descriptor=""):
    program = read_assembly("k:\n" + code.replace(";", "\n") + "\ns_endpgm\n.amdhsa_kernel k\n" + descriptor, "k")
    return amd_summary.summarize(program, MI300X, [0] * len(program.instructions)).blocks[0]


LOAD = "global_load_dword v1, v[2:3], off"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (f"{LOAD}; {LOAD}; s_waitcnt vmcnt(1); s_waitcnt vmcnt(0)", 1),
        (f"{LOAD}; s_waitcnt vmcnt(0); {LOAD}; s_waitcnt vmcnt(0)", 2),
        (f"{LOAD}; s_waitcnt lgkmcnt(0)", 0),
        (f"{LOAD}; {'v_add_f32 v4, v4, v4;' * 75} s_waitcnt vmcnt(0)", 0.5),
        (f".L1:; {LOAD}; s_waitcnt vmcnt(1); s_cbranch_scc1 .L1", 0.5),
    ],
    ids=["together", "in turn", "not awaited", "half hidden", "prefetched"],
)
def test_amd_waits_follow_the_counters(code, expected):
    assert round_trips(amd_work(code)) == pytest.approx(expected, abs=0.05)


def test_amd_products_and_spills_are_counted():
    work = amd_work("v_mfma_f32_32x32x8_f16 a[0:15], v[0:1], v[2:3], a[0:15]; scratch_store_dwordx4 off, v[4:7], off")
    assert work.flops == {"mma16": 2 * 32 * 32 * 8} and [access[1:] for access in work.stack] == [(False, 1, 0, 16)]


@pytest.mark.parametrize(
    ("spills", "call", "is_array"), [(0, "", True), (4, "", False), (0, "s_swappc_b64 s[30:31], s[4:5]", False)]
)
def test_an_amd_stack_holds_arrays_if_the_compiler_spilled_nothing(spills, call, is_array):
    metadata = f".amdgpu_metadata\n.symbol: other.kd\n.vgpr_spill_count: 9\n.symbol: k.kd\n.vgpr_spill_count: {spills}"
    work = amd_work(f"scratch_store_dwordx4 off, v[4:7], off; {call}", metadata)
    assert [access.is_array for access in work.stack] == [is_array]


def test_the_stack_of_gfx90a_is_the_buffer_to_which_the_kernel_adds_the_waves_offset():
    descriptor = ".amdhsa_private_segment_fixed_size 16\n.amdhsa_user_sgpr_private_segment_buffer 1"
    code = "s_add_u32 s20, s20, s17; buffer_store_dword v1, off, s[20:23], 0; buffer_load_dword v1, v2, s[0:3], 0 offen"
    assert [access[1:] for access in amd_work(code, descriptor).stack] == [(False, 1, 0, 4)]
