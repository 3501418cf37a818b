"""The probes' cost logic against the numpy model, on random addresses."""

import ctypes

import pytest
from lane_patterns import ACCESSES, SPAN, expected_counts, random_table, table_kernel
from ptxas import assemble

from laneprobe.engines.nvidia import counters, driver, probes
from laneprobe.engines.nvidia.rewrite import instrument
from laneprobe.measurements.selection import ScopeEntry, Selection
from laneprobe.targets.nvidia import H100

pytestmark = pytest.mark.gpu

WARPS, ROWS_PER_WARP = 256, 8


@pytest.mark.parametrize("case", ["predicated", "divergent", "across 4 GiB", "registers full"])
def test_probes_count_what_the_model_counts(case, monkeypatch):
    import torch

    if case == "registers full":
        monkeypatch.setattr(probes, "_EXECUTIONS_IN_REGISTERS", 3)
    memory = torch.zeros(SPAN + (1 << 32) * (case == "across 4 GiB"), dtype=torch.uint8, device="cuda")
    base = memory.data_ptr()
    if case == "across 4 GiB":
        base += (-base - 1024) % (1 << 32)
    table = random_table(seed=len(case), rows=WARPS * ROWS_PER_WARP)
    selection = Selection((ScopeEntry("table.cu", ((1, len(ACCESSES) + 1),)),))
    probed = instrument(table_kernel(ROWS_PER_WARP, case == "divergent"), H100, selection)
    offsets = torch.from_numpy(table).cuda()
    rows = torch.zeros(counters.ROWS, counters.FIELDS * len(probed.sites), dtype=torch.int64, device="cuda")
    function = driver.create("cuModuleGetFunction", driver.create("cuModuleLoadData", assemble(probed.ptx)), b"table")
    values = (ctypes.c_uint64 * 3)(offsets.data_ptr(), base, rows.data_ptr())
    parameters = (ctypes.c_void_p * 3)(*(ctypes.addressof(values) + 8 * at for at in range(3)))
    driver.call("cuLaunchKernel", function, WARPS, 1, 1, 32, 1, 1, 0, None, parameters, None)

    counted = counters.decode(rows.sum(0).tolist(), counters.tags_of(probed.sites), 32)
    got = [(site.instruction, *counted[at][:4]) for at, site in probed.sites.items()]
    assert got == [
        (site.instruction, *want)
        for site, want in zip(probed.sites.values(), expected_counts(table, base), strict=True)
    ]
