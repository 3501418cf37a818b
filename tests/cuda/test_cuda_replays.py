"""Races and barriers of CUDA kernels on a GPU, against their marks and against Compute Sanitizer's verdicts."""

import re
import subprocess

import pytest
from marks import check_marks, lines_of, marked
from nvcc import PROGRAMS, built, short
from support import DATA, measure, read_csv

from laneprobe.engines.replay.replayer import SAMPLE

SOURCE = PROGRAMS / "synchronisation.cu"


def faults_of(done):
    return [(short(record["kernel"]), fault) for record in done.records["Sanitize"] for fault in record["faults"]]


@pytest.fixture(scope="module")
def done(card, tmp_path_factory):
    command = card.command(SOURCE)
    return measure(tmp_path_factory.mktemp("replays"), ["Sanitize"], "--", *command, status=1, env=card.variables)


def test_each_marked_fault_is_found_and_no_other(done):
    check_marks(done.records["Sanitize"], SOURCE)
    assert done.stdout == "327667200 136 19900 492\n"


def test_a_first_launch_says_that_it_is_a_sample_and_a_later_one_that_it_was_not_checked(done):
    *firsts, later = done.records["Sanitize"]
    checks = ["shared-races", "global-races", "async-waits", "barriers"]
    for first in firsts:
        assert [first["checks"]["in_part"][name] for name in checks] == [f"only {SAMPLE}"] * 4
    assert set(checks) <= set(later["checks"]["not_made"])


def test_what_compute_sanitizer_finds_in_the_sample_is_found_at_the_same_lines(done):
    unsampled = {line for line, _ in marked(SOURCE, "unsampled")}
    rows = read_csv(DATA / "compute-sanitizer.h200.csv")
    assert {row["kernel"] for row in rows} == set(re.findall(r"\bRUN\((?!kernel)(\w+),", SOURCE.read_text()))
    for row in rows:
        theirs = {int(line) for tool in ("racecheck", "synccheck") for line in row[tool].split()}
        ours = {line for kernel, fault in faults_of(done) if kernel == row["kernel"] for line in lines_of(fault)}
        assert theirs <= ours or theirs & unsampled, row


@pytest.mark.gpu
def test_a_replay_gets_each_kind_of_memory_and_changes_no_output(tmp_path):
    program = built(source := PROGRAMS / "replayed.cu")
    done = measure(tmp_path, ["Sanitize"], "--", program, status=1)
    assert done.stdout == subprocess.check_output([program], text=True)
    assert {kernel for kernel, _ in faults_of(done)} == {"loads_box<false>"}
    assert all("global-races" in record["checks"]["in_part"] for record in done.records["Sanitize"])
    check_marks(done.records["Sanitize"], source)
