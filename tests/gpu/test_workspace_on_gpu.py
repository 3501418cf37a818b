"""The probes of pages, visits and logs against their numpy references, on random addresses and divergent warps."""

import ctypes
import threading
from collections import Counter

import numpy as np
import pytest
from lane_patterns import ACCESSES, REPEAT_DISTANCES, SPAN, expected_counts, random_table, table_kernel
from ptxas import assemble

from laneprobe.drivers import cuda
from laneprobe.engines.gpu import workspace as gpu_workspace
from laneprobe.engines.gpu.launches import WorkspaceLaunches
from laneprobe.engines.nvidia.device import CudaDevice, helpers_ptx
from laneprobe.engines.nvidia.pages import BITMAP_THREADS
from laneprobe.engines.nvidia.rewrite import instrument
from laneprobe.engines.nvidia.workspace import NvidiaWorkspace
from laneprobe.measurements.access_batch import AccessBatch
from laneprobe.measurements.events import Ring, unpack
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.pages import PageCounters, Tensor
from laneprobe.measurements.selection import ScopeEntry, Selection
from laneprobe.measurements.visits import bucket_of
from laneprobe.targets.nvidia import H100

pytestmark = pytest.mark.gpu

WARPS, ROWS_PER_WARP, PAGE, FIRST_BLOCK = 16, 2, 256, 1000
SMALL_RING, LARGE_RING = 64, 1 << 14
EVERYTHING = Metrics.SITES & ~Metrics.TRAFFIC | Metrics.BLOCKS


class Run:
    """The table kernel with every kind of probe."""

    def __init__(self, divergent, ring_records):
        import torch

        memory = torch.zeros(SPAN, dtype=torch.uint8, device="cuda")
        self.base, self.table = memory.data_ptr(), random_table(seed=divergent, rows=WARPS * ROWS_PER_WARP)
        self.tensors = [Tensor("a", self.base + 48, 1008), Tensor("b", self.base + 1056, 4000)]
        selection = Selection((ScopeEntry("table.cu", ((1, len(ACCESSES) + 1),)),))
        self.probed = instrument(table_kernel(ROWS_PER_WARP, divergent), H100, selection, None, EVERYTHING)
        offsets, modules = torch.from_numpy(self.table).cuda(), (helpers_ptx(), self.probed.ptx)
        helpers, module = (cuda.create("cuModuleLoadData", assemble(ptx)) for ptx in modules)
        kernel, awaited = cuda.SmallKernel(module, "table", 32), WorkspaceLaunches(CudaDevice(0))
        count_marks = cuda.SmallKernel(helpers, "laneprobe_count_marks", BITMAP_THREADS)
        space = NvidiaWorkspace(
            EVERYTHING, self.probed.counters, list(self.probed.blocks), self.tensors, PAGE, count_marks
        )
        ring, taken, ended = Ring(None, 32, ring_records), [], threading.Event()

        def read():
            while not ended.is_set():
                if (records := ring.view(len(taken), 16)) is not None:
                    taken.extend(records.copy())
                    ring.release(len(taken) - 16, 16)
            taken.extend(ring.whole_ones(len(taken), ring_records))

        log = {**awaited.ring_fields(None, ring), "FIRST_BLOCK": FIRST_BLOCK}
        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        launch = lambda counters: kernel(WARPS, 0, offsets.data_ptr(), self.base, counters)  # noqa: E731
        awaited.run(7, space, log, 0, launch)
        torch.cuda.synchronize()
        ended.set()
        reader.join()
        cuda.call("cuMemHostUnregister", ctypes.c_void_p(ring.words.ctypes.data))
        ((_, self.results),) = awaited.arrived()
        self.headers, self.addresses = unpack(np.array(taken))

    def batches(self):
        """What each site was told to access."""
        for at, (number, site) in enumerate(self.probed.sites.items()):
            which, distance = divmod(at, len(REPEAT_DISTANCES))
            offsets = self.table[:, which].astype(np.int64)
            active = offsets >= 0
            if "matrix" in site.instruction:
                active &= np.arange(32) < 8 * int(site.instruction.partition(".x")[2][0])
            yield AccessBatch(number, site.operation, offsets + REPEAT_DISTANCES[distance], active, self.base, 1)


@pytest.fixture(scope="module", params=[(False, SMALL_RING), (True, LARGE_RING)], ids=["predicated", "divergent"])
def run(request):
    return Run(*request.param)


def test_counts_beside_other_probes(run):
    assert [counts[:4] for counts in run.results.counts.values()] == expected_counts(run.table, run.base)


def test_pages_and_touched_bytes(run):
    reference = PageCounters(run.tensors, PAGE)
    for batch in run.batches():
        if batch.operation.space == "global":
            reference.add(batch.operation.direction, batch.operation.width, batch.offsets[batch.active] + batch.base)
    assert run.results.pages == reference.totals() and run.results.partial is None


def test_a_full_table_of_pages_is_reported(monkeypatch):
    monkeypatch.setattr(gpu_workspace, "_MOST_CELLS", 8)
    assert "--page-size" in Run(False, LARGE_RING).results.partial


def test_a_divergent_warp_that_waits_for_the_ring_loses_no_address_and_is_reported():
    run = Run(True, SMALL_RING)
    assert len(run.addresses) == sum(batch.active.sum() for batch in run.batches())
    assert "divergent warp" in run.results.partial


def test_the_log_holds_every_address_in_each_warps_order(run):
    points = np.repeat(run.headers["point"], run.headers["addresses"])
    warps = np.repeat(run.headers["x"], run.headers["addresses"])
    shared_starts = set()
    for batch in run.batches():
        own = points == batch.site
        logged = run.addresses[own][np.argsort(warps[own], kind="stable")].astype(np.int64)
        (start,) = set(logged - batch.offsets[batch.active])
        shared_starts |= {start} - {run.base}
        assert (start == run.base) == (batch.operation.space == "global")
    assert len(shared_starts) == 1 and set(run.headers["dispatch"]) == {7}


def test_visits_equal_the_logged_entries(run):
    entries = run.headers[run.headers["point"] >= FIRST_BLOCK]
    visits, lanes = Counter(), Counter()
    for point, mask in zip(entries["point"].tolist(), entries["exec_low"].tolist(), strict=True):
        visits[point - FIRST_BLOCK] += 1
        lanes[point - FIRST_BLOCK] += mask.bit_count()
    blocks, units = run.results.visits
    assert {number: (one.visits, one.lanes) for number, one in blocks.items()} == {
        number: (visits[number], lanes[number]) for number in visits
    }
    assert {unit: count for unit, (count, _) in units.items()} == Counter(entries["unit"].tolist())
    for one in blocks.values():
        assert sum(one.histogram.values()) == one.visits
        assert (min(one.histogram), max(one.histogram)) == (bucket_of(one.shortest), bucket_of(one.longest))
        assert 0 < one.shortest * one.visits <= one.total <= one.longest * one.visits
