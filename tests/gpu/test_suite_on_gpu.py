"""The suite on an H100, against Nsight Compute's counts."""

import subprocess
from collections import Counter

import pytest
from same_measurements import SCATTERS, check_contention
from support import PROGRAMS, PYTHON, SUITE, SUITE_KERNELS, WORKLOADS, analyse, read_csv, total, write_program

pytestmark = pytest.mark.gpu

NSIGHT = read_csv(WORKLOADS / "triton_suite.h100.csv")


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    return analyse(tmp_path_factory.mktemp("suite"), "--", PYTHON, SUITE)


def test_the_gpu_is_chosen_and_results_stay_right(suite):
    assert suite.stdout.split() == [word for name in SUITE_KERNELS for word in (name, "ok")]
    assert "engine nvidia, target sm_90" in suite.stderr
    assert {record["metadata"]["engine"] for record in suite.records} == {"nvidia"}


@pytest.mark.parametrize(("ours", "theirs"), [("cache_lines_used", "sectors"), ("cache_lines_needed", "sectors_ideal")])
def test_sectors_equal_nsight_on_every_line(suite, ours, theirs):
    got, expected = Counter(), Counter()
    for record in suite.records:
        for access in record["accesses"]:
            got[record["kernel"], access["line"]] += access[ours]
    for row in NSIGHT:
        expected[row["kernel"], int(row["line"])] += int(row[theirs])
    assert +got == +expected


def test_bank_passes_equal_nsight_for_every_kernel(suite):
    by_lane = [row for row in NSIGHT if not row["sass"].startswith(("HGMMA", "LDGSTS"))]
    for name in SUITE_KERNELS:
        passes = sum(int(row["wavefronts"]) for row in by_lane if row["kernel"] == name)
        ideal = sum(int(row["wavefronts_ideal"]) for row in by_lane if row["kernel"] == name)
        got = total(suite.records, "bank_passes", kernel=name), total(suite.records, "bank_conflicts", kernel=name)
        assert got == (passes, passes - ideal), name


def test_memory_analysis_finds_contention_within_a_warp_and_across_blocks(tmp_path):
    check_contention(analyse(tmp_path, "--", PYTHON, write_program(tmp_path, SCATTERS)).records)


def test_what_is_not_addressed_by_lane_is_listed(suite):
    (matmul,) = [record for record in suite.records if record["kernel"] == "matmul"]
    assert {gap["isa_instruction"].split(".")[0] for gap in matmul["not_measured"]} == {"wgmma", "cp"}


@pytest.mark.parametrize(
    "more", [(), ("-a", "Heatmap", "BasicBlockAnalysis", "AddressLogger", "BasicBlockLogger"), ("-a", "Sanitize")]
)
def test_outputs_are_bit_identical_to_an_uninstrumented_run(tmp_path, more):
    command = [PYTHON, PROGRAMS / "digests.py"]
    bare = subprocess.run(command, capture_output=True, text=True, check=True)
    probed = analyse(tmp_path, *more, "--", *command)
    assert probed.stdout == bare.stdout
    assert (
        len({record["dispatch_id"] for record in probed.records}) == len(bare.stdout.splitlines()) > len(SUITE_KERNELS)
    )
