"""NVIDIA's probes of counts on random kernels, against the emulator's own counts: on the emulator, and on a GPU."""

import ctypes
import os
import tempfile

import numpy as np
import pytest
from ptx_emulation import aligned, run_ptx
from ptxas import assemble
from random_addresses import BYTES, random_kernel

from laneprobe.drivers import cuda
from laneprobe.engines.emulator.measurer import Observations
from laneprobe.engines.emulator.ptx.executable import PtxExecutable
from laneprobe.engines.emulator.ptx.instruction_set import Ptx
from laneprobe.engines.kernel_code import HostPtx
from laneprobe.engines.nvidia import probes, samples
from laneprobe.engines.nvidia.batches import BatchPlan
from laneprobe.engines.nvidia.counters import ROWS
from laneprobe.engines.nvidia.rewrite import instrument
from laneprobe.engines.ptx.accesses import SiteFinder
from laneprobe.isa.nvidia.ptx import parse
from laneprobe.measurements.counters import SiteCounters
from laneprobe.measurements.samples import USED_BITS, Sampler
from laneprobe.measurements.selection import Selection
from laneprobe.targets.nvidia import H100
from laneprobe.toolchain.cache import usable_cache

FIRST, _, LAST = os.environ.get("LANEPROBE_SEEDS", "0-5").partition("-")
GRID = 4
SOURCE = np.random.default_rng(0).integers(256, size=BYTES, dtype=np.uint8)
LAUNCHES = (0, 4), (0, 5), (16, 3)
"""The offset of the memory, and the number."""


def on_emulator(probed, block, rows):
    """Fills the `rows` of each launch, and gives the slots of the samples."""
    goal, slots = aligned(np.zeros(BYTES + 16, np.uint8)), np.zeros(probed.samples.words, np.uint64)
    variable = aligned(np.frombuffer(probed.samples.opening(slots.ctypes.data), np.uint8))
    placed = {samples.VARIABLE: variable.ctypes.data}
    kernel = PtxExecutable(probed.ptx, parse(probed.ptx, None), "k", H100, usable_cache(tempfile.gettempdir()), placed)
    for (offset, number), own in zip(LAUNCHES, rows, strict=True):
        arguments = SOURCE, goal.ctypes.data + offset, number, own
        run_ptx(kernel, *arguments, grid=GRID, block=block, regions=[goal, slots, variable])
    return slots


def on_gpu(probed, block, rows):
    import torch

    source, counted = torch.from_numpy(SOURCE).cuda(), torch.from_numpy(rows).cuda()
    goal, slots = (torch.zeros(words, dtype=torch.int64, device="cuda") for words in (BYTES, probed.samples.words))
    module, variable = cuda.create("cuModuleLoadData", assemble(probed.ptx)), ctypes.c_void_p()
    cuda.call("cuModuleGetGlobal_v2", ctypes.byref(variable), None, module, samples.VARIABLE.encode())
    cuda.copy_in(variable.value, probed.samples.opening(slots.data_ptr()))
    for (offset, number), own in zip(LAUNCHES, counted, strict=True):
        values = (ctypes.c_uint64 * 4)(source.data_ptr(), goal.data_ptr() + offset, number, own.data_ptr())
        parameters = (ctypes.c_void_p * 4)(*(ctypes.addressof(values) + 8 * at for at in range(4)))
        function = cuda.create("cuModuleGetFunction", module, b"k")
        cuda.call("cuLaunchKernel", function, GRID, 1, 1, *block, 0, None, parameters, None)
    rows[:] = counted.cpu().numpy()
    return slots.cpu().numpy().view(np.uint64)


def by_emulator(ptx, block):
    """The counts of each launch, and the most waste of one execution, both in the order of the sites."""
    code, goal = HostPtx(name="k", text=ptx, assemble=None, facts=None), aligned(np.zeros(BYTES + 16, np.uint8))
    kernel = Ptx(code, H100, usable_cache(tempfile.gettempdir())).load(Observations(sites=True))
    sampler, counts = Sampler(len(kernel.sites), 32), []

    def attach(context):
        context.measured_sites, context.counts = frozenset(range(len(kernel.sites))), SiteCounters(H100, sampler)

    for offset, number in LAUNCHES:
        arguments = SOURCE, goal.ctypes.data + offset, number, 0
        context = run_ptx(kernel, *arguments, grid=GRID, block=block, regions=[goal], attach=attach)
        counts.append(in_order(context.counts.totals()))
    return counts, [rank >> USED_BITS + 1 for rank in sampler.ranks.tolist() if rank]


def in_order(by_site):
    return [value for _, value in sorted(by_site.items())]


def check_against_emulator(execute, ptx, block):
    probed = instrument(ptx, H100, Selection(), diverges=True, block=block)
    rows = np.zeros((len(LAUNCHES), ROWS, probed.counters.words), np.int64)
    worst = samples.decode(execute(probed, block, rows), probed.samples.buffers).worst
    counts = [in_order(probed.counters.decode(sums)) for sums in rows.sum(axis=1).tolist()]
    assert (counts, [sample.used - sample.ideal for sample in in_order(worst)]) == by_emulator(ptx, block)


EXECUTORS = on_emulator, pytest.param(on_gpu, marks=pytest.mark.gpu)


@pytest.mark.parametrize("seed", range(int(FIRST), int(LAST or FIRST) + 1))
@pytest.mark.parametrize("execute", EXECUTORS, ids=["emulator", "gpu"])
def test_probes_count_what_the_emulator_counts_and_keep_the_worst(execute, seed, monkeypatch):
    if seed % 4 == 3:
        monkeypatch.setattr(probes, "_MOST_IN_REGISTERS", 2)
    check_against_emulator(execute, *random_kernel(seed))


ROWS_OF_VECTORS = """
.version 8.0\n.target sm_90\n.address_size 64
.visible .entry k(.param .u64 source, .param .u64 goal, .param .u64 number, .param .u64 counters) {{
.reg .b32 %r<8>; .reg .b64 %d<2>;
ld.param.u64 %d0, [goal]; ld.param.u32 %r0, [number]; mov.u32 %r1, %tid.x; mov.u32 %r2, %tid.y; mov.u32 %r3, %ctaid.x;
{}
mad.wide.u32 %d1, %r4, 16, %d0; st.global.v4.b32 [%d1], {{%r0, %r0, %r0, %r0}};
ret; }}"""


@pytest.mark.parametrize(
    "index",
    [
        "mad.lo.u32 %r4, %r2, %r0, %r1;",
        "mul.lo.u32 %r5, %r3, 2; mad.lo.u32 %r4, %r2, %r5, %r1;",
        "mul.lo.u32 %r5, %r2, 16; mad.lo.u32 %r4, %r1, %r3, %r5;",
    ],
    ids=["rows of any length", "rows that overlap", "lanes with gaps"],
)
@pytest.mark.parametrize("execute", EXECUTORS, ids=["emulator", "gpu"])
def test_a_guess_of_whole_sectors_is_counted_only_where_it_holds(execute, index):
    check_against_emulator(execute, ROWS_OF_VECTORS.format(index), (4, 32, 1))


def test_a_guess_does_not_count_a_generic_access_to_shared_memory_as_global():
    to_shared = ".shared .align 32 .b8 tile[512]; cvta.shared.u64 %d0, tile; mov.u32 %r4, %r1;"
    check_against_emulator(on_emulator, ROWS_OF_VECTORS.format(to_shared).replace("st.global", "st"), (32, 1, 1))


def test_a_whole_warp_counts_once_after_part_of_it_took_a_sample():
    """Only two lanes run the first trip, so the others do not learn of its sample. Block 1 has no followed warp."""
    loop = """.reg .pred %p<2>; setp.ne.u32 %p0, %r3, 1; @%p0 ret;
        mov.u32 %r5, 2; mul.lo.u32 %r4, %r1, %r3; mad.wide.u32 %d1, %r4, 4, %d0;
        AGAIN: setp.ge.u32 %p0, %r1, %r5; @%p0 bra PAST; st.global.u32 [%d1], %r0;
        PAST: add.u32 %r5, %r5, 30; setp.lt.u32 %p1, %r5, 500; @%p1 bra AGAIN;"""
    check_against_emulator(on_emulator, ROWS_OF_VECTORS.format(loop), (64, 1, 1))


def known_sectors(statements, block=(64, 1, 1)):
    """Those of a load of the element %r9, if they are known. %r0 to %r2 are `tid.x`, `tid.y` and `ctaid.x`."""
    functions = parse(
        f""".visible .entry k(.param .u64 data, .param .u32 number) {{
        .reg .b32 %r<10>; .reg .b64 %d<2>; .reg .pred %p<2>;
        mov.u32 %r0, %tid.x; mov.u32 %r1, %tid.y; mov.u32 %r2, %ctaid.x; ld.param.u32 %r3, [number];
        ld.param.u64 %d0, [data]; setp.lt.u32 %p0, %r0, %r3; setp.lt.u32 %p1, %r2, %r3;
        {statements}
        mad.wide.s32 %d1, %r9, 4, %d0; ld.global.u32 %r8, [%d1]; ret; }}""",
        None,
    )
    plan = BatchPlan(functions, {"k": SiteFinder(H100, Selection()).stretches(functions[0])}, H100, block)
    cost = [pattern for batches in plan.batches.values() for batch in batches for pattern in batch.patterns][
        -1
    ].shape.cost
    return cost and cost.used


LOOP = "mov.u32 %r4, 0; AGAIN: add.u32 %r9, %r4, %r0; add.u32 %r4, %r4, 8; setp.lt.u32 %p1, %r4, {}; @%p1 bra AGAIN;"


@pytest.mark.parametrize(
    ("statements", "block", "sectors"),
    [
        ("mad.lo.s32 %r9, %r2, %r3, %r0;", (64, 1, 1), 4),
        ("mad.lo.s32 %r9, %r0, %r3, %r2;", (64, 1, 1), None),
        ("mad.lo.s32 %r9, %r1, %r3, %r0;", (32, 2, 1), 4),
        ("mad.lo.s32 %r9, %r1, %r3, %r0;", (16, 4, 1), None),
        ("mad.lo.s32 %r9, %r0, 64, %r1;", (16, 4, 1), 16),
        ("mad.lo.s32 %r4, %r2, 64, %r0; shr.u32 %r9, %r4, 5;", (64, 1, 1), 1),
        ("mad.lo.s32 %r4, %r2, 48, %r0; shr.u32 %r9, %r4, 5;", (48, 1, 1), None),
        ("shl.b32 %r4, %r2, 6; or.b32 %r9, %r4, %r0;", (64, 1, 1), 4),
        ("shl.b32 %r4, %r2, 4; or.b32 %r9, %r4, %r0;", (64, 1, 1), None),
        ("add.s32 %r4, %r0, %r3; and.b32 %r9, %r4, 255;", (64, 1, 1), None),
        ("add.s32 %r4, %r0, %r3; mul.lo.s32 %r9, %r4, 0x7FFFFFFF;", (64, 1, 1), None),
        ("ld.global.u32 %r4, [%d0]; add.s32 %r9, %r4, %r0;", (64, 1, 1), 4),
        ("ld.volatile.global.u32 %r4, [%d0]; add.s32 %r9, %r4, %r0;", (64, 1, 1), None),
        ("mov.u32 %r9, %r0; @%p1 bra PAST; add.s32 %r9, %r0, 99; PAST:", (64, 1, 1), 4),
        ("mov.u32 %r9, %r0; @%p0 bra PAST; add.s32 %r9, %r0, 99; PAST:", (64, 1, 1), None),
        ("mov.u32 %r9, %r0; @%p0 add.s32 %r9, %r0, 99;", (64, 1, 1), None),
        (f"@%p0 ret; {LOOP.format('%r3')}", (64, 1, 1), 4),
        (LOOP.format("%r0"), (64, 1, 1), None),
    ],
)
def test_a_cost_is_known_just_where_the_lanes_keep_their_distances(statements, block, sectors):
    assert known_sectors(statements, block) == sectors
