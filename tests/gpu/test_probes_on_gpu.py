"""The probes' cost logic against the numpy model, on random addresses."""

import ctypes
from types import SimpleNamespace

import pytest
from lane_patterns import ACCESSES, REPEAT_DISTANCES, SPAN, expected_counts, random_table, table_kernel
from ptxas import assemble

from laneprobe import cost
from laneprobe.drivers import cuda
from laneprobe.engines.nvidia import counters, probes
from laneprobe.engines.nvidia.rewrite import instrument
from laneprobe.engines.nvidia.sample_collector import SampleCollector
from laneprobe.measurements.samples import MIDDLE
from laneprobe.measurements.selection import ScopeEntry, Selection
from laneprobe.targets.nvidia import H100

pytestmark = pytest.mark.gpu

WARPS, ROWS_PER_WARP = 256, 8


@pytest.mark.parametrize("case", ["predicated", "divergent", "across 4 GiB", "registers full"])
def test_probes_count_what_the_model_counts_and_keep_the_worst(case, monkeypatch, tmp_path):
    import torch

    if case == "registers full":
        monkeypatch.setattr(probes, "_MOST_IN_REGISTERS", 3)
    memory = torch.zeros(SPAN + (1 << 32) * (case == "across 4 GiB"), dtype=torch.uint8, device="cuda")
    base = memory.data_ptr()
    if case == "across 4 GiB":
        base += (-base - 1024) % (1 << 32)
    table = random_table(seed=len(case), rows=WARPS * ROWS_PER_WARP)
    selection = Selection((ScopeEntry("table.cu", ((1, len(ACCESSES) + 1),)),))
    probed = instrument(table_kernel(ROWS_PER_WARP, case == "divergent"), H100, selection)
    offsets = torch.from_numpy(table).cuda()
    rows = torch.zeros(counters.ROWS, probed.counters.words, dtype=torch.int64, device="cuda")
    module = cuda.create("cuModuleLoadData", assemble(probed.ptx))
    function = cuda.create("cuModuleGetFunction", module, b"table")
    found = {}
    recorder = SimpleNamespace(samples=lambda kernel, samples: found.update(samples._asdict()))
    sampling = SampleCollector(recorder, lambda name: tmp_path / name)
    sampling.attach(1, module.value, probed.samples, {("memory", 0): "memory"}, cuda.new_stream())
    values = (ctypes.c_uint64 * 3)(offsets.data_ptr(), base, rows.data_ptr())
    parameters = (ctypes.c_void_p * 3)(*(ctypes.addressof(values) + 8 * at for at in range(3)))
    cuda.call("cuLaunchKernel", function, WARPS, 1, 1, 32, 1, 1, 0, None, parameters, None)

    counted = probed.counters.decode(rows.sum(0).tolist())
    got = [(site.instruction, *counted[at][:4]) for at, site in probed.sites.items()]
    assert got == [
        (site.instruction, *want)
        for site, want in zip(probed.sites.values(), expected_counts(table, base), strict=True)
    ]

    sampling.finish()
    for at, (number, site) in enumerate(probed.sites.items()):
        sample, is_global = found["worst"][number], site.operation.space == "global"
        access, distance = at // len(REPEAT_DISTANCES), REPEAT_DISTANCES[at % len(REPEAT_DISTANCES)]
        # Shared memory starts after what the driver keeps for itself.
        start = distance + (base if is_global else 1024)
        offsets = table[:, access].copy()
        if "matrix" in site.instruction:
            offsets[:, 8 * int(site.instruction.partition(".x")[2][0]) :] = -1
        rows = [tuple(start + offset if offset >= 0 else None for offset in row) for row in offsets.tolist()]
        prices = {row: cost("h100", site.instruction, row) for row in set(rows)}
        assert (sample.used, sample.ideal) == (prices[sample.addresses].used, prices[sample.addresses].ideal)
        assert sample.used - sample.ideal == max(price.used - price.ideal for price in prices.values())
        if is_global:
            assert sample.tensor[:2] == ("memory", base)
            followed = (rows[warp * ROWS_PER_WARP :][:ROWS_PER_WARP] for warp in (0, WARPS * MIDDLE >> 32))
            assert found["trails"][number] in [list(filter(any, own)) for own in followed]
