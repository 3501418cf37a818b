"""Block and dispatch times, against kernels whose work is known."""

import csv

import pytest
from support import PROGRAMS, PYTHON, analyse, laneprobe, line_of

import laneprobe as package

pytestmark = pytest.mark.gpu

TIMED = PROGRAMS / "timed.py"


def test_block_times_have_the_ratio_of_the_loops_work(tmp_path):
    done = laneprobe("-a", "BasicBlockAnalysis", "-o", tmp_path / "saved", "--", PYTHON, TIMED, "loops")
    assert done.returncode == 0, done.stderr
    ratios = []
    with package.load(tmp_path / "saved") as profile:
        for dispatch in profile.dispatches():
            uses = profile.blocks(dispatch)
            first, second = (
                sum(use.duration for use in uses if line in [frame.line for frame in use.block.lines])
                for line in (line_of(TIMED, "# first loop"), line_of(TIMED, "# second loop"))
            )
            ratios.append(second / first)
            assert sum(load.duration for load in profile.unit_loads(dispatch)) == sum(use.duration for use in uses)
    print(ratios, done.stdout)
    assert ratios == pytest.approx([3, 3, 3], rel=0.1)


def test_timing_waits_for_no_launch_and_agrees_with_the_hosts_clock():
    queued, window, *report = laneprobe("--", PYTHON, TIMED, "gate").stdout.splitlines()
    rows = list(csv.DictReader(report))
    assert (queued, len(rows)) == ("queued", 22)
    before, after = map(int, window.split())
    assert int(rows[-1]["endNs"]) - int(rows[-1]["startNs"]) == pytest.approx(after - before, rel=0.1)


def test_counting_waits_for_no_launch(tmp_path):
    done = analyse(tmp_path, "--", PYTHON, TIMED, "gate")
    assert (done.stdout.split()[0], len(done.records)) == ("queued", 22)
