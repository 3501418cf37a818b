"""Replays of a GPU's first launches: which blocks run, on what memory, and what is said of the checks."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from detected import CACHE
from emulated_amd_gpu import FakeHip

from laneprobe.engines.base import Launch
from laneprobe.engines.emulator.memory import WildAddress
from laneprobe.engines.gpu import launches
from laneprobe.engines.host_launch import HostLaunch
from laneprobe.engines.kernel_code import HostPtx
from laneprobe.engines.replay import replayer, snapshot
from laneprobe.engines.replay.blocks import chosen_blocks
from laneprobe.engines.replay.first_launches import replay_if_first
from laneprobe.engines.replay.snapshot import FIRST_PAGE_BYTES, BudgetSpent, Snapshot
from laneprobe.measurements.selection import Selection
from laneprobe.targets.nvidia import H100

ALL = (None, None, None)
SAME_CELL = "st.global.u32 [%d0], %r1;"
OWN_CELL = "mad.wide.u32 %d1, %r1, 4, %d0; st.global.u32 [%d1], %r1;"
CHECKS = {"shared-races", "global-races", "async-waits", "barriers"}


class Gpu(FakeHip):
    is_busy = False

    def allocation_around(self, address):
        return next((range(own.start, own.end) for own in self.regions if own.start <= address < own.end), None)

    def has_happened(self, event):
        return not self.is_busy


@dataclass(eq=False, kw_only=True)
class DeviceLaunch(Launch):
    ptx: HostPtx
    cells: int

    def code(self):
        return self.ptx

    def on_host(self):
        arguments = [self.cells.to_bytes(8, "little")]
        return HostLaunch(self.kernel, self.grid, self.block, kernel_code=self.ptx, arguments=arguments)


class Replays:
    """Of a kernel with one thread in each block. %r1 is the block, and %d0 has a cleared word for each."""

    def __init__(self, body, blocks=1000):
        text = f"""
            .version 8.1\n.target sm_90\n.address_size 64
            .visible .entry k(.param .u64 cells) {{
                .reg .b32 %r<9>; .reg .b64 %d<9>; .reg .pred %p<4>;
                mov.u32 %r1, %ctaid.x; ld.param.u64 %d0, [cells]; {body} ret;
            }}"""
        self.gpu, self.recorded = Gpu(), []
        self.gpu.clear(cells := self.gpu.allocate(4 * blocks), 4 * blocks)
        code = HostPtx(name="k", text=text, assemble=None, facts=None)
        self.launch = DeviceLaunch(SimpleNamespace(target=H100), (blocks, 1, 1), (1, 1, 1), ptx=code, cells=cells)
        settings = SimpleNamespace(cache_folder=lambda name: CACHE, selection=Selection(), step_limit=10**9)
        settings.analyzers = ["Sanitize"]
        recorder = SimpleNamespace(results=lambda _, __, results, only: self.recorded.append(results))
        self._session = SimpleNamespace(settings=settings, recorder=recorder)

    def __call__(self):
        return replay_if_first(self._session, self.gpu, 1, self.launch, ())


def said(results):
    """The limit and the obstacle, which all the checks share."""
    assert {check.name for check in results.checks} == CHECKS
    (statement,) = {(check.only, check.obstacle) for check in results.checks}
    return statement


def places(grid, sample):
    return [tuple(map(int, np.unravel_index(number, grid, order="F"))) for number in sample.numbers]


def test_neighbours_along_each_axis_come_first_and_then_the_last_block():
    chosen = places(grid := (50, 40, 30), chosen_blocks(grid, (1, 1, 1), ALL))
    assert chosen[:6] == [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1), (49, 39, 29), (48, 39, 29)]
    assert {(25, 20, 15), (26, 20, 15), (49, 0, 0), (0, 39, 0), (0, 0, 29), (2, 0, 0)} < set(chosen)
    assert len(set(chosen)) == len(chosen) == 64


@pytest.mark.parametrize("grid", [(1, 1, 1), (2, 1, 1), (64, 1, 1), (3, 7, 3), (1, 1, 9)])
def test_a_small_grid_runs_whole(grid):
    assert sorted(chosen_blocks(grid, (1, 1, 1), ALL).numbers) == list(range(np.prod(grid)))


def test_blocks_keep_to_the_filters_and_to_whole_clusters():
    chosen = places(grid := (2**31 - 1, 9, 1), chosen_blocks(grid, (1, 1, 1), ((5, 8), (8, 99), None)))
    assert sorted(chosen) == [(5, 8, 0), (6, 8, 0), (7, 8, 0)]
    assert list(chosen_blocks((400, 1, 1), (4, 1, 1), ALL).numbers[:12]) == [*range(8), *range(396, 400)]


def test_a_snapshot_fetches_what_is_reached_and_joins_pages_for_an_access_across_them(monkeypatch):
    gpu = Gpu()
    start = gpu.allocate(size := 4 * FIRST_PAGE_BYTES + 100)
    gpu.view(start, size)[:] = data = np.arange(size).astype(np.uint8) // 3
    memory, edge = Snapshot(gpu, []), FIRST_PAGE_BYTES - start % FIRST_PAGE_BYTES

    def read(offset):
        ((region, (inside,), _),) = memory.locate(start, np.array([offset]), None, 16)
        return list(region.data[inside:][:16])

    assert read(size - 16) == list(data[-16:]) and len(memory.regions) == 1
    assert read(edge - 8) == list(data[edge - 8 :][:16]) and len(memory.regions) == 2
    for offset in (-16, size - 8, -start):
        with pytest.raises(WildAddress):
            read(offset)
    monkeypatch.setattr(snapshot, "_MOST_BYTES", 0)
    with pytest.raises(BudgetSpent):
        read(edge + FIRST_PAGE_BYTES)


def test_scattered_writes_need_few_pages_and_outlast_their_joining():
    gpu = Gpu()
    gpu.clear(start := gpu.allocate(size := 400 * FIRST_PAGE_BYTES), size)
    memory, offsets = Snapshot(gpu, []), np.random.default_rng(0).permutation(400) * FIRST_PAGE_BYTES
    for added in (1, 0):
        for offset in offsets:
            ((region, (inside,), _),) = memory.locate(start, np.array([offset]), None, 1)
            region.data[inside] += added
            assert region.data[inside] == 1
    assert len(memory.regions) < 100 and not gpu.view(start, size).any()


def test_only_the_first_launch_is_replayed_and_the_gpus_memory_stays_as_it_was():
    replays = Replays(SAME_CELL)
    results = replays()
    assert (len(results.faults), said(results)) == (1, (replayer.SAMPLE, None))
    assert replays.recorded == [results], "a kernel that hangs the GPU keeps its faults"
    assert not replays.gpu.regions[0].data.any()
    assert replays() is None


def test_blocks_that_wait_for_others_outside_the_sample_raise_no_alarm():
    wait = "$again: ld.acquire.gpu.u32 %r2, [%d0+4]; setp.ne.u32 %p1, %r2, %r1; @%p1 bra $again;"
    results = Replays(f"{wait} {SAME_CELL} red.release.gpu.add.u32 [%d0+4], 1;")()
    assert (results.faults, said(results)) == ([], (replayer.SAMPLE, None))


def test_a_long_block_is_cut_short_and_the_races_before_that_count(monkeypatch):
    monkeypatch.setattr(replayer, "_LEADING_WORK", 1000)
    loop = "$again: add.u32 %r2, %r2, 1; setp.ne.u32 %p1, %r2, 0; @%p1 bra $again;"
    assert said(Replays(OWN_CELL + loop)()) == (replayer.FRAGMENT, None)
    assert Replays(f"{SAME_CELL} setp.eq.u32 %p1, %r1, 0; @%p1 ret; {loop}")().faults


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("tcgen05.fence::before_thread_sync;", "the emulator does not implement"),
        ("st.global.u32 [8], 0;", "at 0x8"),
        ("$again: ld.volatile.u32 %r2, [%d0]; setp.eq.u32 %p1, %r2, 0; @%p1 bra $again;", "outside the sample"),
    ],
)
def test_a_kernel_that_the_emulator_cannot_run_is_not_called_checked(body, words):
    results = Replays(body)()
    assert results.faults == [] and words in said(results)[1]


def test_a_failure_of_the_replay_does_not_reach_the_launch():
    replays = Replays(OWN_CELL)
    replays.launch.on_host = lambda: 1 / 0
    assert "could not be emulated" in said(replays())[1]
    assert replays() is None


def test_a_captured_launch_or_one_behind_a_busy_stream_leaves_the_replay_to_the_next(monkeypatch):
    monkeypatch.setattr(launches, "_PATIENCE_SECONDS", 0)
    replays, stuck = Replays(SAME_CELL), Replays(SAME_CELL)
    replays.launch.capture = 1
    assert "a graph captures" in said(replays())[1]
    replays.launch.capture, replays.gpu.is_busy, stuck.gpu.is_busy = 0, True, True
    assert "took too long" in said(replays())[1]
    replays.gpu.is_busy = False
    assert replays().faults
    assert [stuck() is None for _ in range(4)] == [False, False, False, True]
