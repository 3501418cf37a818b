"""`@triton.autotune` on the emulator, which has no timings."""

import pytest
from support import PROGRAMS, PYTHON, analyse, laneprobe, total

pytestmark = pytest.mark.triton

PROGRAM = "--engine", "emulator", "--", PYTHON, PROGRAMS / "tuned.py"


def loads(done):
    """The stride, the round and the lines used of each launch."""
    settings = [record["metadata"]["specialization"] for record in done.records]
    used = [total([record], "cache_lines_used", access_type="read") for record in done.records]
    return [(int(own["STRIDE"]), own.get("autotune_round"), lines) for own, lines in zip(settings, used, strict=True)]


def test_the_first_configuration_that_compiles_wins(tmp_path):
    done = analyse(tmp_path, *PROGRAM)
    assert (done.stdout, loads(done)) == ("32\n", [(32, None, 512), (32, None, 512), (32, None, 1024)])


def test_all_configurations_side_by_side(tmp_path):
    done = analyse(tmp_path, "--autotune", "all", "-d", "1", "-o", tmp_path / "saved", *PROGRAM)
    first, second = [(32, "1", 512), (1, "1", 16), (1, "1", 16)], [(32, "2", 1024), (1, "2", 32), (1, "2", 32)]
    assert (done.stdout, loads(done)) == ("32\n", [*first, (32, None, 512), *second])
    text = laneprobe("report", tmp_path / "saved").stdout.partition("total, autotune_round 1\n")[2]
    assert [line.split() for line in text.splitlines()[1:4]] == [
        ["32", "3", "528", "496", "0", "0", "launched"],
        ["1", "3", "32", "0", "0", "0"],
        ["1", "7", "32", "0", "0", "0"],
    ]
