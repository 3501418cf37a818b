"""NVIDIA's probes of the sampled trace and of block counts, on random addresses: on the emulator, and on a GPU."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest
from lane_patterns import ACCESSES, REPEAT_DISTANCES, SPAN, expected_counts, random_table, table_kernel
from ptx_emulation import aligned, run_ptx
from ptxas import assemble, disassemble

from laneprobe.drivers import cuda
from laneprobe.engines.gpu.launches import WorkspaceLaunches
from laneprobe.engines.nvidia import trace as probes
from laneprobe.engines.nvidia.device import CudaDevice
from laneprobe.engines.nvidia.rewrite import instrument
from laneprobe.engines.nvidia.workspace import NvidiaWorkspace
from laneprobe.measurements import trace
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.selection import ScopeEntry, Selection
from laneprobe.targets.nvidia import H100

WARPS, ROWS = 24, 4
METRICS = Metrics.COUNTS | Metrics.TRAFFIC | Metrics.WORK
SCOPE = (ScopeEntry("table.cu", ((1, len(ACCESSES) + 1),)),)


class Kept(NamedTuple):
    """Takes the place of the models, and keeps what they would read."""

    blocks: range
    found: list

    @property
    def buffers(self):
        return probes.LINES, probes.ATOMICS

    def complete(self, results, *measured):
        self.found.extend(measured)


def on_emulator(ptx, table, space):
    memory, words = aligned(np.zeros(SPAN, np.uint8)), aligned(np.zeros(space.size, np.uint64))
    opening = np.frombuffer(space.opening(words.ctypes.data, {}), np.uint64)
    words[: len(opening)] = opening
    base = memory.ctypes.data
    run_ptx(ptx, table, base, words.ctypes.data + 8 * space.header, grid=WARPS, regions=[memory, words])
    return base, space.decode(lambda start, stop: words[start:stop])


def on_gpu(ptx, table, space):
    import torch

    memory, offsets = torch.zeros(SPAN, dtype=torch.uint8, device="cuda"), torch.from_numpy(table).cuda()
    kernel = cuda.SmallKernel(cuda.create("cuModuleLoadData", assemble(ptx)), "table", 32)
    launches = WorkspaceLaunches(CudaDevice(0))
    launches.run(1, space, {}, 0, lambda counters: kernel(WARPS, 0, offsets.data_ptr(), memory.data_ptr(), counters))
    torch.cuda.synchronize()
    ((_, results),) = launches.arrived()
    return memory.data_ptr(), results


class Run:
    def __init__(self, execute, divergent=False, blocks=(None, None, None)):
        self.table, self.warps = random_table(seed=divergent, rows=WARPS * ROWS), range(*blocks[0] or [WARPS])
        self.probed = instrument(table_kernel(ROWS, divergent), H100, Selection(SCOPE, blocks), None, METRICS)
        kept = Kept(range(self.probed.counted_blocks), [])
        space = NvidiaWorkspace(METRICS, self.probed.counters, [], [], 4096, None, kept)
        self.base, self.results = execute(self.probed.ptx, self.table, space)
        (self.lines, self.atomics), self.visits = kept.found

    def executions(self):
        """Each execution of a global site: its block, the site, and the addresses of its active lanes."""
        for at, (number, site) in enumerate(self.probed.sites.items()):
            which, repeat = divmod(at, len(REPEAT_DISTANCES))
            for row, offsets in enumerate(self.table[:, which].tolist()):
                if site.operation.space == "global" and row // ROWS in self.warps:
                    start = self.base + REPEAT_DISTANCES[repeat]
                    yield row // ROWS, number, [start + offset for offset in offsets if offset >= 0]

    def all_lines(self):
        records = Counter()
        for block, site, addresses in self.executions():
            width, words = self.probed.sites[site].operation.width, {}
            for byte in (address + offset for address in addresses for offset in range(width)):
                words[byte // 128] = words.get(byte // 128, 0) | 1 << byte % 128 // 4
            records.update((block, site, line, touched) for line, touched in words.items())
        return records

    def all_atomics(self):
        return Counter(
            (block, site, tuple(addresses))
            for block, site, addresses in self.executions()
            if addresses and self.probed.sites[site].instruction.startswith("red")
        )


def lines_of(sample):
    fields = sample.blocks, sample.sites, sample.lines, sample.records["detail"]
    return Counter(zip(*(field.tolist() for field in fields), strict=True))


def atomics_of(sample):
    details, executions = sample.records["detail"].astype(np.int64), {}
    fields = sample.blocks, sample.sites, details >> 7, sample.lines * 128 + details % 128
    for block, site, draw, address in zip(*(field.tolist() for field in fields), strict=True):
        executions.setdefault((block, site, draw), []).append(address)
    return Counter((block, site, tuple(addresses)) for (block, site, _), addresses in executions.items())


@pytest.fixture(params=[on_emulator, pytest.param(on_gpu, marks=pytest.mark.gpu)], ids=["emulator", "gpu"])
def execute(request):
    return request.param


def shrink(monkeypatch, segment):
    for name in ("LINES", "ATOMICS"):
        monkeypatch.setattr(probes, name, getattr(probes, name)._replace(segment=segment))


@pytest.mark.parametrize("divergent", [False, True], ids=["predicated", "divergent"])
def test_a_small_launch_is_traced_whole_and_each_block_is_counted(execute, divergent):
    run = Run(execute, divergent)
    assert lines_of(run.lines) == run.all_lines() and atomics_of(run.atomics) == run.all_atomics()
    assert [counts[:4] for counts in run.results.counts.values()] == expected_counts(run.table, run.base)
    # A branch around an access makes a block of it, and the code after it another.
    skipped = [at for at, opcode in enumerate(ACCESSES) if divergent and not ("matrix" in opcode or "cp." in opcode)]
    taken = [int((run.table[:, at] >= 0).any(axis=1).sum()) for at in skipped]
    in_loop = [count for entered in taken for count in (entered, WARPS * ROWS)]
    assert list(run.visits.values()) == [WARPS, WARPS * ROWS, *in_loop, WARPS]


def test_a_large_launch_keeps_every_access_that_its_last_level_passes(execute, monkeypatch):
    shrink(monkeypatch, 1024)
    run = Run(execute)
    lines, limit = run.lines, trace.limit(run.lines.level)
    assert lines.level >= 2 and run.atomics.level >= 2 and not lines.is_cut
    unit_of = dict(zip(lines.blocks.tolist(), lines.units.tolist(), strict=True))
    every = list(run.all_lines().elements())
    numbers, units = np.array([record[2] for record in every]), np.array([unit_of[record[0]] for record in every])
    passes = np.minimum(trace.line_hash(numbers), trace.unit_hash(numbers, units)) <= limit
    needed = Counter(record for record, is_needed in zip(every, passes, strict=True) if is_needed)
    assert needed and needed <= lines_of(lines) < run.all_lines()
    drawn = run.atomics.passing(run.atomics.records["detail"])
    assert atomics_of(drawn) < run.all_atomics()
    assert 0.3 < (atomics_of(drawn).total() << drawn.level) / run.all_atomics().total() < 2


def test_blocks_that_are_not_measured_leave_nothing(execute):
    run = Run(execute, blocks=((3, 5), None, None))
    assert lines_of(run.lines) == run.all_lines() and atomics_of(run.atomics) == run.all_atomics()
    assert list(run.visits.values()) == [2, 2 * ROWS, 2]


def test_the_probes_never_let_a_divergent_warp_run_apart():
    scope = (ScopeEntry("table.cu", ((5, 6),)),)
    probed = instrument(table_kernel(ROWS, divergent=True), H100, Selection(scope), None, METRICS)
    assert probed.sites and "YIELD" not in disassemble(assemble(probed.ptx))
