"""Screened launches under Sanitize, against the whole checks in every launch."""

from collections import Counter

import pytest
from nvcc import USUAL, built, short, simulated_program
from support import COUNTS, PROGRAMS, PYTHON, measure

from laneprobe.engines.nvidia import fault_log


def both_ways(folder, command, variables, analyzers=("Sanitize",)):
    """The run with screens, once its output and its records are seen to equal those of the run without."""
    whole, screened = (
        measure(folder, analyzers, "--", *command, status=1, env=variables | {"LANEPROBE_PROBE_ALL": probes_all})
        for probes_all in "10"
    )
    assert screened.stdout == whole.stdout
    assert comparable(screened) == comparable(whole)
    return screened


def comparable(done):
    fields = "kernel", "dispatch_id", "incomplete", "faults", "checks"
    counted = done.records.get("MemoryAnalysis", ())
    counts = [[list(map(access.get, ("line", *COUNTS))) for access in record["accesses"]] for record in counted]
    return [list(map(record.get, fields)) for record in done.records["Sanitize"]], counts


@pytest.mark.parametrize("is_real", [False, pytest.param(True, marks=pytest.mark.gpu)], ids=["simulated", "real"])
def test_late_faults_of_triton_kernels(is_real, request, tmp_path):
    start, variables = ((), {}) if is_real else (("-m", "simulated_gpu"), request.getfixturevalue("simulating"))
    done = both_ways(tmp_path, [PYTHON, *start, PROGRAMS / "late_faults.py", "warm"], variables)
    builds = Counter(line for line in done.stderr.splitlines() if line.startswith("built"))
    assert builds == {"built screened 1": 6, "built screened 0": 2, "built screen_alone 0": 1}
    found = Counter(
        (record["kernel"], fault["kind"]) for record in done.records["Sanitize"] for fault in record["faults"]
    )
    # Each faulty launch is made twice.
    assert {place: count // 2 for place, count in found.items()} == {
        ("root", "nan"): 3, ("root", "inf"): 1, ("root", "out-of-bounds"): 4, ("root", "outside-view"): 1,
        ("normalize", "nan"): 2, ("normalize", "inf"): 1, ("repeated_log", "nan"): 2,
        ("scatter", "out-of-bounds"): 4, ("scatter", "inf"): 1, ("scatter", "nan"): 1,
        ("long_gather", "nan"): 1, ("long_gather", "inf"): 1, ("long_gather", "out-of-bounds"): 1,
    }  # fmt: skip


@pytest.mark.parametrize("is_real", [False, pytest.param(True, marks=pytest.mark.gpu)], ids=["simulated", "real"])
def test_kernels_with_known_counts_are_screened_beside_memory_analysis(is_real, request, tmp_path):
    start, variables = ((), {}) if is_real else (("-m", "simulated_gpu"), request.getfixturevalue("simulating"))
    program = PROGRAMS / "late_faults.py", "warm", "by_data_size_and_scalar", "indices_and_atomics"
    done = both_ways(tmp_path, [PYTHON, *start, *program], variables, ["MemoryAnalysis", "Sanitize"])
    assert done.stderr.count("built screened") == 1
    assert len(done.records["MemoryAnalysis"]) == len(done.records["Sanitize"])


@pytest.mark.parametrize("is_real", [False, pytest.param(True, marks=pytest.mark.gpu)], ids=["simulated", "real"])
def test_late_faults_of_cuda_kernels(is_real, request, tmp_path):
    if is_real:
        done = both_ways(
            tmp_path, [built("late_faults.cu", options=(*USUAL, "-DWITH_GRAPH", "-DCLEAN_LAUNCHES=300"))], {}
        )
    else:
        command = simulated_program(request.getfixturevalue("mock"), "late_faults.cu")
        done = both_ways(tmp_path, command, request.getfixturevalue("simulating"))
    records = done.records["Sanitize"]
    found = Counter(
        (short(record["kernel"]).partition("<")[0], fault["kind"]) for record in records for fault in record["faults"]
    )
    assert found == {
        ("exchange", "inf"): 1, ("exchange", "out-of-bounds"): 1, ("leaves_early", "nan"): 2,
        ("root", "nan"): 4 + 2 * is_real, ("root", "out-of-bounds"): 2,
    }  # fmt: skip


@pytest.mark.gpu
def test_late_faults_in_the_replays_of_a_graph(tmp_path):
    done = both_ways(tmp_path, [PYTHON, PROGRAMS / "late_faults.py", "in_graphs"], {})
    assert "built screened 1" in done.stderr and "built screen_alone" in done.stderr
    replayed = done.records["Sanitize"][2:]
    assert [(record["dispatch_count"], record["faults"][0]["count"]) for record in replayed] == [(5, 2), (5, 1024)]


def test_a_nan_that_does_not_come_again_leaves_its_launch_incomplete(mock, simulating, tmp_path):
    command, variables = simulated_program(mock, "late_faults.cu"), simulating | {"UNREPEATABLE": "1"}
    records = measure(tmp_path, ["Sanitize"], "--", *command, status=1, env=variables).records["Sanitize"]
    assert [at for at, record in enumerate(records) if "was not traced" in (record["incomplete"] or "")] == [6, 10]


def test_a_log_that_was_overwritten_says_so(monkeypatch):
    memory = []
    monkeypatch.setattr(fault_log, "LOG_RECORDS", 4)
    monkeypatch.setattr(fault_log.cuda, "pin", memory.append)
    monkeypatch.setattr(fault_log.cuda, "device_address", id)
    log, launches = fault_log.FaultLog(), {}
    for number in range(6):
        memory[0].reshape(4, -1)[number % 4, :6] = number + 1, number // 2, 0, 10, number, 1
    assert list(log.read_into(launches)) == [1, 1, 2, 2]
    assert [(rows.has_lost, rows.table(1)[0][:2]) for rows in launches.values()] == [(True, [20, 3]), (False, [20, 5])]
