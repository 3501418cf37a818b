"""Analyzers that users write. They read the stored trace, so the engine makes no difference to them."""

import csv
import io
import json
import os
import resource

import pytest
from support import PYTHON, ROOT, SAMPLE, complaints, laneprobe, line_of, measure, write_program

from laneprobe import load

WALK = '''
@triton.jit
def walk(x_ptr, out_ptr, path, lanes):
    """Each digit of `path`, from the lowest, names a cache line."""
    at = tl.arange(0, 64)
    total = tl.zeros([64], tl.float32)
    for step in tl.static_range(8):
        total += tl.load(x_ptr + (path >> 4 * step & 15) * 32 + at % 32, mask=at < lanes)  # the load
    tl.store(out_ptr + at, total)  # the store

for grid, lanes in (((1, 2), 64), ((2000,), 64), ((1,), 5)):
    walk[grid](torch.zeros(128), torch.zeros(64), 0x13200210, lanes, num_warps=1)
'''

LANES = """
import numpy as np
import laneprobe

class Lanes(laneprobe.Analyzer):
    def __init__(self, dispatch):
        super().__init__(dispatch)
        self.batches = []

    def add(self, accesses):
        print("chatter")
        self.batches.append(accesses)

    def results(self):
        def joined(name):
            return np.concatenate([getattr(batch, name) for batch in self.batches])

        reads = np.array([self.batches[0].sites[number].access_type == "read" for number in joined("site")])
        first = joined("addresses")[0]
        yield {
            "lanes_read": joined("active")[reads].sum(),
            "last_block": joined("block").max(axis=0),
            "batches": len(self.batches),
            "first_row": np.where(first > 0, first - first[0], -1)[:7],
        }
"""

FAILING = """
import laneprobe

class Failing(laneprobe.Analyzer):
    def add(self, accesses):
        assert self.dispatch.id < 3, "the third"  # fails
"""


def analyzer_file(folder, body, name="mine.py"):
    (folder / name).write_text(body)
    return folder / name


def giving(results):
    return f"import laneprobe\nclass Mine(laneprobe.Analyzer):\n    add = id\n    def results(self): return {results}\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("custom")


@pytest.fixture(scope="module")
def walked(folder):
    """One analyzer is installed, one is the example, and one fails."""
    analyzer_file(folder, LANES, "lane_tools.py")
    (installed := folder / "lane_tools-1.0.dist-info").mkdir()
    (installed / "METADATA").write_text("Metadata-Version: 2.1\nName: lane-tools\nVersion: 1.0\n")
    (installed / "entry_points.txt").write_text("[laneprobe.analyzers]\nLaneCount = lane_tools:Lanes\n")
    path = os.pathsep.join(filter(None, (str(folder), os.environ.get("PYTHONPATH"))))
    failing = analyzer_file(folder, FAILING, "will fail, sadly.py")
    analyzers = "lanecount", failing, ROOT / "examples" / "reuse_distance.py", "BasicBlockLogger"
    command = "--engine", "emulator", "--", PYTHON, write_program(folder, WALK)
    return measure(folder, analyzers, *command, status=1, env={"PYTHONPATH": path})


def test_an_entry_point_gets_every_access_of_each_dispatch(walked):
    small, large, masked = (record["results"][0] for record in walked.records["LaneCount"])
    assert small == {"lanes_read": 2 * 8 * 64, "last_block": [0, 1, 0], "batches": 1, "first_row": [*range(0, 28, 4)]}
    assert (large["lanes_read"], large["last_block"]) == (2000 * 8 * 64, [1999, 0, 0]) and large["batches"] > 1
    assert (masked["lanes_read"], masked["first_row"]) == (8 * 5, [0, 4, 8, 12, 16, -1, -1])
    assert walked.stdout == "" and "chatter" in walked.stderr


def test_reuse_distance_by_hand(walked, folder):
    """Each of two blocks reads the lines 0 1 2 0 0 2 3 1, and so comes back after 2, 0, 1 and 3 others."""
    load, store = (line_of(folder / "program.py", marker) for marker in ("# the load", "# the store"))
    fields = "line", "first_uses", "reuses", "median_distance", "longest_distance"
    rows = walked.records["ReuseDistance"][0]["results"]
    assert [[row[field] for field in fields] for row in rows] == [[load, 8, 8, 1, 3], [store, 4, 0, None, None]]


def test_one_that_fails_is_named_with_its_line_and_gives_no_results(walked, folder):
    path = folder / "will fail, sadly.py"
    cause = f"the analyzer Failing failed at {path}:{line_of(path, '# fails')}: AssertionError: the third"
    assert f"laneprobe: {cause}" in complaints(walked) and "Traceback" not in walked.stderr
    assert "Failing" not in walked.records
    assert cause in laneprobe("report", walked.profile, "-a", "ReuseDistance").stdout.split("Not measured")[1]


def test_the_profile_keeps_results_and_no_accesses_that_nobody_asked_for(walked, folder):
    with load(walked.profile) as profile:
        assert profile.trace_size() == (0, len(walked.records["BasicBlockLogger"]), 0)
        assert profile.results("LaneCount", profile.dispatch(3))[0]["lanes_read"] == 40
    done = laneprobe("report", walked.profile, "-a", folder / "lane_tools.py")
    assert done.returncode == 2 and "Lanes needs a profile that was made with -a AddressLogger" in done.stderr


def test_report_runs_an_analyzer_on_a_saved_trace_and_leaves_the_profile_alone(tmp_path):
    before, path = SAMPLE.read_bytes(), analyzer_file(tmp_path, LANES)
    done = laneprobe("report", SAMPLE, "-a", path, "mine.py", "-t", "csv", cwd=tmp_path)
    rows = [row for row in csv.DictReader(io.StringIO(done.stdout)) if row["kernel"] == "gather"]
    # Of two blocks, 256 lanes each make one wide load of indices and four loads of values.
    assert [(row["dispatch_id"], int(row["lanes_read"])) for row in rows] == [("3", 2 * 256 * 5), ("4", 2 * 256 * 5)]
    assert done.returncode == 0 and SAMPLE.read_bytes() == before


def test_the_analyzer_in_the_guide_works(tmp_path):
    code = (ROOT / "docs" / "custom-analyzers.md").read_text().split("```python\n")[1].split("```")[0]
    done = laneprobe("report", SAMPLE, "-a", analyzer_file(tmp_path, code), "-t", "json")
    softmax = next(record for record in map(json.loads, done.stdout.splitlines()) if record["kernel"] == "softmax")
    # Each of two rows has 781 columns, which is 13 waves less 51 lanes.
    assert {"line": 51, "idle_lanes": 2 * 51} in softmax["results"]


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (giving("[{'a': {1}}]"), 1, "results() gave a set, which JSON cannot hold"),
        (giving("[1, 2]"), 1, "results() must give dictionaries"),
        (giving("exit(0)"), 1, "mine.py:4: SystemExit"),
        (giving("()").replace("Mine", "Heatmap"), 2, "Heatmap, which is the name of another analyzer"),
        ("import no_such_module", 2, "mine.py:1: ModuleNotFoundError"),
    ],
)
def test_a_faulty_analyzer_is_explained(tmp_path, body, status, cause):
    done = laneprobe("report", SAMPLE, "-a", analyzer_file(tmp_path, body), "-t", "json")
    assert (done.returncode, done.stdout) == (status, "")
    assert cause in done.stderr.splitlines()[0] and "Traceback" not in done.stderr


def test_results_that_fill_the_disk_end_in_one_line(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    done = laneprobe("report", SAMPLE, "-a", analyzer_file(tmp_path, giving("{'a': 'a' * 999_999}")), preexec_fn=limit)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "cannot write the results" in done.stderr and "File too large" in done.stderr
