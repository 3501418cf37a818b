"""The NVIDIA engine's Triton frontend, on the simulated GPU. tests/gpu has the same checks on a real one."""

import re
from collections import Counter
from functools import cache

import pytest
import triton
from same_measurements import SCATTERS, check_contention, check_same_measurements
from support import (
    COUNTS,
    PROGRAMS,
    PYTHON,
    SUITE,
    SUITE_KERNELS,
    WORKLOADS,
    laneprobe,
    measure,
    nsight_counts,
    read_csv,
    write_program,
)

from laneprobe import load


@pytest.fixture(scope="module")
def run(simulating, tmp_path_factory):
    @cache
    def run(analyzer, *program, status=0, has_probes=True):
        """Without probes, the emulator is the engine."""
        start = ("--", PYTHON, "-m", "simulated_gpu") if has_probes else ("--target", "h100", "--", PYTHON)
        variables = simulating | {"PYTHONPATH": f"{PROGRAMS}:{simulating['PYTHONPATH']}"} if has_probes else {}
        done = measure(tmp_path_factory.mktemp("run"), [analyzer], *start, *program, status=status, env=variables)
        return done.records[analyzer]

    return run


@pytest.mark.triton
@pytest.mark.skipif(not triton.__version__.startswith("3.6"), reason="Nsight Compute counted the code of Triton 3.6")
@pytest.mark.parametrize(
    ("program", "counts", "kernels"),
    [
        ([SUITE], "triton_suite.h100.csv", SUITE_KERNELS),
        ([WORKLOADS / "repeated_loads.py"], "repeated_loads.h200.csv", ["scale_rows", "scale_tile", "short_sum"]),
    ],
)
@pytest.mark.parametrize("has_probes", [True, False], ids=["probes", "emulator"])
def test_sectors_equal_nsight_on_every_line_and_passes_for_every_kernel(run, program, counts, kernels, has_probes):
    got, expected = Counter(), Counter()

    def add(sums, kernel, line, sectors, ideal, passes, conflicts):
        sums.update({(kernel, line, "sectors"): sectors, (kernel, line, "ideal"): ideal})
        sums.update({(kernel, "passes"): passes, (kernel, "conflicts"): conflicts})

    for record in run("MemoryAnalysis", *program, **{} if has_probes else {"has_probes": False}):
        for access in record["accesses"]:
            is_lower_bound = access["isa_instruction"].startswith("cp.async") and access["memory_space"] == "lds"
            assert bool(access["may_differ"]) == is_lower_bound
            add(got, record["kernel"], access["line"], *map(access.get, COUNTS))
    for row in read_csv(WORKLOADS / counts):
        # No probe sees the shared side of these.
        sees_passes = not has_probes or not row.get("sass", "").startswith(("HGMMA", "LDGSTS"))
        sectors, ideal, passes, conflicts = nsight_counts(row)
        add(expected, row["kernel"], int(row["line"]), sectors, ideal, passes * sees_passes, conflicts * sees_passes)
    if not has_probes and "matmul" in kernels:
        # The one known difference, on the copy of the A tile. docs/validation.md describes it.
        add(got, "matmul", 94, 0, 0, 4864 - 2560, 4864 - 2560)
    assert +got == +expected and {key[0] for key in got} == set(kernels)


@pytest.mark.triton
def test_the_probes_count_what_the_emulator_counts(run):
    def by_instruction(records):
        fields = "execution_count", "bytes_used", "misaligned_executions", *COUNTS
        place = "line", "column", "memory_space", "access_type", "isa_instruction"
        accesses = ((record["kernel"], access) for record in records for access in record["accesses"])
        return sorted((name, *map(access.get, (*place, *fields))) for name, access in accesses)

    probed, own = (by_instruction(run("MemoryAnalysis", SUITE, **how)) for how in ({}, {"has_probes": False}))
    assert probed == [row for row in own if not (row[3] == "lds" and row[5].startswith(("cp.async", "wgmma")))]
    assert {row[0] for row in probed} == set(SUITE_KERNELS)


def test_the_probes_give_performance_the_emulators_traffic_and_work(simulating, tmp_path):
    own, probed = tmp_path / "own.laneprobe", tmp_path / "probed.laneprobe"
    # The suite's own column_sum is sampled, so the few lines of its output would count by where they happen to lie.
    (script := tmp_path / "program.py").write_text(
        f"import runpy, torch\nsuite = runpy.run_path({str(SUITE)!r}, run_name='__main__')\n"
        "x = torch.ones(128, 64, device='cuda')\n"
        "suite['column_sum'][(64,)](x, torch.empty(64, device='cuda'), 128, 64, BLOCK=128)\n"
    )
    program = script, "gather", "histogram", "matmul"
    laneprobe("-a", "Performance", "-o", own, "--target", "h100", "--", PYTHON, *program)
    done = laneprobe("-a", "Performance", "-o", probed, "--", PYTHON, "-m", "simulated_gpu", *program, env=simulating)
    assert done.returncode == 0, done.stderr
    assert len(list(load(probed).dispatches())) == 4
    check_same_measurements(load(own), load(probed))


def test_memory_analysis_finds_contention_within_a_warp_and_across_blocks(run, tmp_path):
    check_contention(run("MemoryAnalysis", write_program(tmp_path, SCATTERS)))


@pytest.mark.triton
def test_sanitize_finds_each_planted_fault_and_no_other(run, tmp_path):
    body = f"import runpy\nfor launch in runpy.run_path({str(WORKLOADS / 'faults.py')!r})['CASES'].values(): launch()"
    records = run("Sanitize", program := write_program(tmp_path, body), status=1)
    lines = enumerate((WORKLOADS / "faults.py").read_text().splitlines(), 1)
    planted = [(at, found[1]) for at, text in lines if (found := re.search(r"\S  # fault: (\S+)$", text))]
    assert sorted((fault["line"], fault["kind"]) for record in records for fault in record["faults"]) == planted
    assert comparable(records) == comparable(run("Sanitize", program, status=1, has_probes=False))


def comparable(records):
    """The faults, but for the distance between two tensors."""
    faults = ((record["kernel"], fault) for record in records for fault in record["faults"])
    return [fault["count"] if kernel == "into_other_argument" else fault for kernel, fault in faults]


FIRST_ORIGINS = {
    "loaded_into_a_running_maximum": ["NaN loaded from query_ptr"],
    "made_and_dropped_by_a_maximum": ["NaN from sqrt(-1)"],
    "only_the_maximum_is_stored": [],
    "loaded_before_one_is_made": ["NaN loaded from x_ptr"],
    "made_before_another_is": ["NaN from sqrt(-1)"],
    "attention_with_a_nan_in_a_query": ["NaN loaded from query_ptr"],
    "made_before_a_dot": ["NaN from sqrt(-1)"],
}


def test_the_first_origin_of_a_nan_wins(run):
    records = run("Sanitize", PROGRAMS / "bad_values.py", *FIRST_ORIGINS, status=1)
    found = {record["kernel"]: [fault["message"].split(",")[0] for fault in record["faults"]] for record in records}
    assert found == FIRST_ORIGINS


TROUBLES = """
from laneprobe.engines.nvidia.device import DeviceCounters
from laneprobe.errors import LaneprobeError

@triton.jit
def double(x_ptr):
    at = x_ptr + tl.arange(0, 128)
    tl.store(at, 2 * tl.load(at))

def fail(*_, **__):
    raise LaneprobeError("no memory")

x = torch.ones(128, device="cuda")
for step in ("rows", "collect"):
    usual = getattr(DeviceCounters, step)
    setattr(DeviceCounters, step, fail)
    double[(1,)](x)
    setattr(DeviceCounters, step, usual)
print(x.unique().tolist())

def refuse(*_):
    raise RuntimeError("too many resources")

from laneprobe.engines.nvidia import builds
DeviceCounters.rows = builds.instrument = fail
for warps in (4, 2):
    kernel = double.warmup(x, grid=(1,), num_warps=warps)
    kernel.run._original = refuse
    try:
        kernel[(1, 1, 1)](x)
    except RuntimeError as error:
        print(error, error.__context__)
"""


@pytest.mark.triton
def test_a_kernel_runs_once_whether_measuring_fails_before_or_after_its_start(simulating, tmp_path):
    command = PYTHON, "-m", "simulated_gpu", write_program(tmp_path, TROUBLES)
    done = laneprobe("-a", "MemoryAnalysis", "-o", tmp_path / "run.laneprobe", "--", *command, env=simulating)
    assert done.stdout.splitlines()[:3] == ["[4.0]", *["too many resources None"] * 2], done.stderr
    notes = [dispatch.note for dispatch in load(tmp_path / "run.laneprobe").dispatches()]
    assert notes[:2] == ["it ran uninstrumented, because with probes: no memory", "its results were lost: no memory"]
    assert notes[2:] == ["it did not run: too many resources"] * 2


AHEAD = """
import threading, time
from laneprobe.frontends.triton import ptx_code
from laneprobe.toolchain import background

background.usable_cores, usual, ahead = lambda: 2, ptx_code.assemble, set()

def assemble(ptx, **options):
    if threading.current_thread().daemon:
        ahead.add(ptx)
    elif "triton_poi_gather" in ptx:
        print("ready" if ptx in ahead else "late")
    return usual(ptx, **options)

@triton.jit
def triton_poi_gather(x_ptr, index_ptr, out_ptr):
    at = tl.arange(0, 128)
    tl.store(out_ptr + at, tl.load(x_ptr + tl.load(index_ptr + at)))

ptx_code.assemble = assemble
given = [torch.ones(128, dtype=dtype, device="cuda") for dtype in (torch.float32, torch.int32, torch.float32)]
triton_poi_gather.warmup(*given, grid=(1,)).run
for _ in range(6):
    while background._workers._threads:
        time.sleep(0.01)
    triton_poi_gather[(1,)](*given)
"""


@pytest.mark.triton
@pytest.mark.parametrize(("analyzer", "builds"), [("MemoryAnalysis", 3), ("Sanitize", 2)])
def test_a_kernel_that_was_loaded_early_finds_its_builds_ready(simulating, tmp_path, analyzer, builds):
    command = PYTHON, "-m", "simulated_gpu", write_program(tmp_path, AHEAD)
    done = laneprobe("-a", analyzer, "-l", tmp_path / "report", "--", *command, env=simulating)
    assert done.stdout.split() == ["ready"] * builds, done.stderr
