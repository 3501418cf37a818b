"""Sanitize from an engine's records onward: findings, messages, profiles, reports and stopping."""

import csv
import io
import json
import shutil
import sqlite3
import subprocess
from contextlib import closing
from dataclasses import replace
from math import inf, nan

import numpy as np
import pytest
from support import PYTHON, ROOT, SAMPLE

import laneprobe
from laneprobe.analyzers.sanitize import findings
from laneprobe.cli.main import main
from laneprobe.cli.options import parse
from laneprobe.cli.run import config_of
from laneprobe.measurements.counters import Counts
from laneprobe.measurements.faults import Argument, BadAccess, BadValue, Cause, EarlierLaunch, Lane
from laneprobe.measurements.results import Results
from laneprobe.measurements.sites import Frame, Location, Site
from laneprobe.profiles.builder import ProfileBuilder
from laneprobe.profiles.fault_messages import message
from laneprobe.profiles.schema import FORMAT_VERSION
from laneprobe.recording.recorder import KernelInfo
from laneprobe.run.results import finish
from laneprobe.session.session import Session
from laneprobe.session.settings import Settings
from laneprobe.targets.names import find_target
from laneprobe.targets.operations import Operation

SOURCE = str(ROOT / "workloads" / "faults.py")
START, FIRST = 1 << 44, Lane((0, 0, 0), 0)
X = Argument("x_ptr", "float32", (10, 100), 4, START, START, START + 4000)
OUT = X._replace(name="out_ptr")


def at(line, *inside):
    return Location((*inside, Frame(SOURCE, line, 5)))


def access(lowest, highest, argument=X, kind="out-of-bounds", line=17, space="global", direction="read", **more):
    site = Site(at(line) if line else Location(), "load", Operation(space, direction, 16))
    return BadAccess(kind, site, more.pop("count", 1), more.pop("first", FIRST), lowest, highest, argument, **more)


def value(kind, operation, *operands, dtype="", line=63, source=None):
    return BadValue(kind, Cause(at(line), operation, operands, dtype, source), at(64), 1, FIRST, OUT)


def said(*faults):
    (finding,) = findings(faults)
    return message(finding, 64)


def test_unrolled_instructions_are_one_fault():
    late, early = Lane((0, 1, 0), 3), Lane((2, 0, 0), 70)
    assert said(access(4016, 4095, count=20, first=late), access(4000, 4015, count=np.int64(4), first=early)) == (
        "out-of-bounds read of x_ptr (float32, shape [10, 100]) at elements 1000 to 1023; "
        "24 accesses, the first in block (2, 0, 0), wave 1, lane 6"
    )
    apart = access(-4, -1), access(-4, -1, OUT), access(-4, -1, line=23), access(4, 19, kind="misaligned")
    assert len(findings(apart)) == 4


def test_the_steps_of_a_library_function_are_one_fault_at_the_calling_line():
    steps = [at(74, Frame("/site/triton/language/standard.py", line, 1)) for line in (261, 291)]
    (finding,) = findings(BadValue("inf", Cause(step, "add"), at(74), 2, FIRST) for step in steps)
    assert (finding.place.frame.line, finding.count) == (74, 4)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (access(-1, -1, direction="write"), "write to x_ptr (float32, shape [10, 100]) at element -1; 1 access, in"),
        (access(-44, -41, X._replace(start=START - 40)), "element -11, where its storage allows elements -10 to 999;"),
        (access(0, 3, X._replace(shape=(0,), end=START)), "at element 0, where its storage is empty;"),
        (access(2**64 - 4, 2**64 - 1, None), "global memory at bytes 0xfffffffffffffffc to 0xffffffffffffffff"),
        (access(512, 515, None, space="lds", shared_bytes=512), "memory at bytes 512 to 515, where the block has 512"),
        (access(4, 19, kind="misaligned", direction="read/write"), "misaligned 16-byte atomic on x_ptr"),
        (access(0, 7, kind="uninitialized"), "at elements 0 to 1, which nothing wrote;"),
        (value("nan", "div", 0, 0), "NaN from 0 / 0, stored to out_ptr (float32, shape [10, 100]) at line 64; 1 elem"),
        (value("nan", "sub", inf, inf), "NaN from inf - inf, stored"),
        (value("nan", "sub", -inf, -inf), "NaN from inf - inf (here -inf - -inf), stored"),
        (value("nan", "fma", 0, inf, 1), "NaN from 0 * inf + 1, stored"),
        (value("nan", "log", -1), "NaN from log(-1), stored"),
        (value("nan", "add"), "NaN from an addition, stored"),
        (value("nan", "dot"), "NaN from 0 * inf or inf - inf in a dot, stored"),
        (value("nan", "constant"), "NaN from a scalar argument or a constant, stored"),
        (value("nan", "unknown", nan), "NaN from an operation that is not known, stored"),
        (value("nan", "cast", inf, dtype="float8_e4m3fn"), "NaN from a cast of inf to float8_e4m3fn (fp8), stored"),
        (value("inf", "cast", 9e4, dtype="float16"), "infinity from overflow in a cast of 90000 to float16 (fp16),"),
        (value("inf", "cast"), "infinity from overflow in a cast, stored"),
        (value("inf", "dot"), "infinity from overflow in a dot, stored"),
        (value("inf", "mul", 1e30, 1e30, dtype="float32"), "from overflow in 1e+30 * 1e+30 in float32 (fp32),"),
        (value("inf", "exp", 100), "infinity from overflow in exp(100),"),
        (value("inf", "div", 3, 0), "infinity from 3 / 0,"),
        (value("inf", "log", 0), "infinity from log(0),"),
        (value("nan", "load"), "NaN loaded from memory, stored"),
        (
            value("nan", "load", source=X._replace(writer=EarlierLaunch("k", 7))),
            "x_ptr, which k last wrote in dispatch 7,",
        ),
        (BadValue("nan", Cause(Location(), "sqrt"), Location(), 1, FIRST), "from sqrt, stored to global memory; 1 "),
    ],
)
def test_messages(fault, words):
    assert words in said(fault)


@pytest.mark.parametrize(
    ("size", "elements", "index", "wrapped"),
    [
        (1, 2**31 + 1, -(2**31), True),
        (1, 2**31, -(2**31), False),
        (2, 2**32, -(2**30), True),
        (4, 2**29 + 1, -(2**29), True),
        (4, 1000, -(2**31), False),
        (4, 2**33, -1, False),
        (2, 2**33, -3 * 2**17, False),
    ],
)
def test_only_a_far_index_that_belongs_in_the_storage_has_wrapped(size, elements, index, wrapped):
    huge = X._replace(element_size=size, shape=(elements,), end=START + size * elements)
    assert ("a 32-bit offset wrapped, so" in said(access(index * size, index * size + size - 1, huge))) == wrapped


EXPANDED = X._replace(strides=(0, 1), end=START + 400)


@pytest.mark.parametrize(
    ("argument", "index", "cause"),
    [
        (X, -(2**31), "a 32-bit offset probably wrapped from element 2147483648, which is outside too"),
        (X._replace(may_wrap=False), -(2**31), ""),
        (X, -(2**31) - 1, ""),
        (X, -100 * 4096, ""),
        (X, 2**32 - 1, "an unsigned 32-bit index probably wrapped from -1"),
        (X._replace(end=START + 4 * (2**32 - 1)), 2**32 - 1, ""),
        (X, 2**32, ""),
        (EXPANDED, 100, "x_ptr is an expanded view, with strides [0, 1], so call .contiguous()"),
        (EXPANDED._replace(strides=(1, 1)), 999, "x_ptr is a view whose elements overlap, with strides [1, 1]"),
        (EXPANDED, 1000, ""),
        (EXPANDED, -1, ""),
        (EXPANDED._replace(end=START), 0, ""),
    ],
)
def test_a_stray_access_names_its_cause_only_where_that_fits(argument, index, cause):
    named = said(access(4 * index, 4 * index + 3, argument)).partition("lane 0")[2].removeprefix("; ")
    assert named.startswith(cause) and bool(named) == bool(cause)


def test_the_nan_that_marks_unwritten_memory_is_not_the_programs():
    faults = access(0, 3, kind="uninitialized", line=16), *(value("nan", "load", line=n, source=X) for n in (16, 23))
    assert [(one.kind, one.place.frame.line) for one in findings(faults)] == [("uninitialized", 16), ("nan", 23)]


def save(path, launches, afterwards=lambda recorder: None):
    """Each launch is a kernel's name and its faults."""
    (folder := path.with_suffix(".shards")).mkdir()
    recorder = Session(Settings("emulator", "gfx942", str(folder), ("Sanitize",))).recorder
    for name, *faults in launches:
        dispatch = recorder.dispatch(KernelInfo(name, {}, "emulator", find_target("gfx942")), (1, 1, 1))
        recorder.results(dispatch, ["Sanitize"], Results(faults=faults))
    afterwards(recorder)
    run = {"command": [], "exit_status": 0, "engine": "emulator", "architecture": "gfx942", "filters": {}}
    finish(ProfileBuilder(path), folder, run, {"Sanitize": None})
    return path


LOADED = value("nan", "load", line=61, source=X._replace(writer=EarlierLaunch("maker", 3)))
STORY = [
    ("clean",),
    ("stray", access(4000, 4003, count=2)),
    ("maker", value("nan", "sub", inf, inf)),
    ("carrier", LOADED),
    ("stray", access(4000, 4007, count=5), access(2**64 - 1, 2**64 - 1, None, line=0)),
    ("carrier", LOADED),
]


@pytest.fixture
def report(capsys):
    return lambda *words: (main(["report", *map(str, words)]), *capsys.readouterr())


def test_repeats_are_grouped_by_site(tmp_path):
    with laneprobe.load(save(tmp_path / "run", STORY)) as profile:
        assert [(f.kernel.name, f.first_dispatch, f.dispatches, f.count, f.total) for f in profile.faults()] == [
            ("stray", 2, 2, 2, 7), ("maker", 3, 1, 1, 1), ("carrier", 4, 2, 1, 2), ("stray", 5, 1, 1, 1),
        ]  # fmt: skip
        assert [len(profile.faults(dispatch)) for dispatch in profile.dispatches()] == [0, 1, 1, 1, 2, 1]
        assert profile.faults()[1].operands == (inf, inf)


def test_a_stray_update_is_a_read_and_a_write(tmp_path):
    update = "update", access(4000, 4003, direction="write"), access(4000, 4003)
    with laneprobe.load(save(tmp_path / "run", [update, update])) as profile:
        assert [(f.access_type, f.dispatches, f.total) for f in profile.faults()] == [("read", 2, 2), ("write", 2, 2)]


def test_later_results_replace_earlier_ones_and_a_withdrawn_dispatch_has_none(tmp_path):
    def afterwards(recorder):
        recorder.results(2, ["Sanitize"], Results(faults=[access(4000, 4003, count=20)]), 10)
        recorder.withdraw(3, "left out")

    with laneprobe.load(save(tmp_path / "run", STORY[:3], afterwards)) as profile:
        assert [(fault.first_dispatch, fault.total) for fault in profile.faults()] == [(2, 20)]


def test_a_graphs_later_counts_replace_its_earlier_ones(tmp_path, report):
    def afterwards(recorder):
        kernel = KernelInfo("k", {}, "emulator", find_target("gfx942"))
        recorder.describe(kernel, {0: access(0, 0).site}, {})
        graph, eager = (recorder.dispatch(kernel, (1, 1, 1)) for _ in range(2))
        for dispatch, launches in ((graph, 1), (eager, 1), (graph, 5), (graph, 9)):
            recorder.results(dispatch, ["MemoryAnalysis"], Results({0: Counts(launches, 1, 1, 1, 0)}), launches)

    report(*(save(tmp_path / name, [], afterwards) for name in "ab"), "-o", tmp_path / "both")
    with laneprobe.load(tmp_path / "both") as profile:
        assert [profile.accesses(dispatch)[0].executions for dispatch in profile.dispatches()] == [9, 1, 9, 1]


def test_the_text_names_the_first_nan_and_is_brief_about_those_that_pass_it_on(tmp_path, report):
    status, text, errors = report(save(tmp_path / "run", STORY))
    assert (status, errors) == (1, "")
    assert "Found 4 faults (2 out-of-bounds, 2 nan)\n" in text
    assert "The first kernel whose output held a NaN is maker, in dispatch 3\n" in text
    assert "    carrier, from dispatch 4: loaded from x_ptr, which maker last wrote in dispatch 3, at " in text
    assert f"{SOURCE}:63:5: nan in maker\n" in text and "\n    63 | ratio = root / x" in text
    assert f"stored at {SOURCE}:64:5: tl.store(out_ptr" in text
    assert "in dispatch 2, and again in 1 more: 7 times in all\n" in text
    assert "(no line information): out-of-bounds in stray\n" in text
    assert "nan in carrier" not in text and "nan in carrier" in report(tmp_path / "run", "-v")[1]


def test_json_is_strict_and_csv_is_inert(tmp_path, report):
    hostile = replace(value("nan", "sub", -inf, -inf), argument=OUT._replace(name="=cmd()\x1b\n"))
    path = save(tmp_path / "run", [("clean",), ("k", hostile, access(-4, -1))])
    status, _, errors = report(path, "-l", tmp_path / "report.json")
    assert (status, errors.count("\n")) == (1, 1) and "Sanitize found 2 faults" in errors
    lines = (tmp_path / "report.json").read_text().splitlines()
    clean, faulty = (json.loads(line, parse_constant=pytest.fail) for line in lines)
    assert (clean["faults"], clean["not_measured"]) == ([], [])
    stray, made = faulty["faults"]
    assert (stray["first_element"], stray["storage_last_element"], stray["shape"]) == (-1, 999, [10, 100])
    assert (made["line"], made["stored_at"]["line"], made["operands"]) == (63, 64, ["-inf", "-inf"])
    row = list(csv.DictReader(io.StringIO(report(path, "-t", "csv")[1])))[1]
    assert (row["argument"][:3], row["operands"], row["stored_at"]) == ("'=c", "'-inf; -inf", f"{SOURCE}:64:5")
    assert "\x1b" not in report(path)[1]


def test_merging_numbers_the_writers_on_too(tmp_path, report):
    assert report(save(tmp_path / "a", STORY), save(tmp_path / "b", STORY), "-o", tmp_path / "both")[0] == 1
    with laneprobe.load(tmp_path / "both") as profile:
        assert [(one.first_dispatch, one.dispatches) for one in profile.faults()] == [(2, 4), (3, 2), (4, 4), (5, 2)]
        assert "which maker last wrote in dispatch 9," in profile.faults(profile.dispatch(10))[0].message


APPEARED = value("nan", "load", line=61, source=X._replace(previous=EarlierLaunch("before", 1)))


def test_a_nan_appeared_after_the_last_launch_that_had_its_tensor_and_none(tmp_path, report):
    story = [("before",), ("other",), ("after", APPEARED)]
    text = report(save(tmp_path / "a", story), save(tmp_path / "b", story), "-o", tmp_path / "both")[1]
    assert "It appeared between dispatch 1 (before) and dispatch 3, in work that was not measured, unless" in text
    with laneprobe.load(tmp_path / "both") as profile:
        (fault,) = profile.faults(profile.dispatch(6))
    assert (fault.clean_kernel, fault.clean_dispatch) == ("before", 4) and "4 (before) and dispatch 6" in fault.message


@pytest.mark.parametrize(
    ("story", "afterwards"),
    [
        ([("before", value("nan", "sub", inf, inf)), ("after", APPEARED)], lambda recorder: None),
        ([("before",), ("after", APPEARED, replace(value("nan", "div", 0, 0), argument=X))], lambda recorder: None),
        ([("before",), ("after", APPEARED)], lambda recorder: recorder.withdraw(1, "it ran uninstrumented")),
        ([("before",), ("after", APPEARED)], lambda recorder: recorder.results(1, ["Sanitize"], Results(partial="x"))),
    ],
)
def test_no_launch_vouches_for_a_tensor_unless_it_is_known_to_be_clean(tmp_path, report, story, afterwards):
    text = report(save(tmp_path / "run", story, afterwards), "-v")[1]
    assert "NaN loaded from x_ptr" in text and "appeared" not in text


@pytest.mark.parametrize("change", ["facts = '[1]'", "facts = '{}'", "shown = 9", "stack = 'x'"])
def test_damaged_faults_are_refused_in_one_line(tmp_path, report, change):
    with closing(sqlite3.connect(path := save(tmp_path / "run", STORY), isolation_level=None)) as database:
        database.execute(f"UPDATE faults SET {change}")
    status, _, errors = report(path)
    assert (status, errors.count("\n")) == (2, 1) and "is damaged" in errors


def test_format_1_has_no_faults_merges_with_format_2_and_takes_custom_analyzers(tmp_path, report):
    def copy(name):
        with closing(sqlite3.connect(shutil.copyfile(SAMPLE, tmp_path / name), isolation_level=None)) as database:
            database.execute("UPDATE run SET value = ? WHERE key = 'runs'", (json.dumps([name]),))
        return tmp_path / name

    assert report(copy("a"), copy("b"), "-a", "Heatmap", "-o", tmp_path / "new")[0] == 0
    assert report(SAMPLE, tmp_path / "new", copy("c"), "-a", "Heatmap", "-o", tmp_path / "all")[0] == 0
    assert [path.read_bytes()[63] for path in (SAMPLE, tmp_path / "new")] == [1, FORMAT_VERSION]
    with laneprobe.load(SAMPLE) as old, laneprobe.load(tmp_path / "all") as merged:
        assert old.faults() == merged.faults() == ()
        assert [access.used for access in merged.accesses()] == [4 * access.used for access in old.accesses()]
    (tmp_path / "mine.py").write_text(
        "import laneprobe\nclass Mine(laneprobe.Analyzer):\n"
        "    def add(self, accesses): ...\n    def results(self): return [{'answer': 42}]\n"
    )
    status, text, _ = report(SAMPLE, "-a", tmp_path / "mine.py")
    assert status == 0 and "answer" in text
    assert report(SAMPLE, "-a", "sanitize")[0] == 2


@pytest.mark.parametrize(
    ("flags", "analyzers"),
    [("--stop-at-fault", ["Sanitize"]), ("-i --uninitialized", ["MemoryAnalysis", "Sanitize"])],
)
def test_the_flags_imply_the_analyzer(flags, analyzers):
    assert list(config_of(parse("run", [*flags.split(), "--", "python"])).chosen) == analyzers


STOPPING = """
import sys, threading
from laneprobe.session.session import Session, Settings, Results
from laneprobe.measurements.faults import *

session = Session(Settings("nvidia", "sm_90", sys.argv[1], ("Sanitize",), stop_at_fault=True))
session.stop_if_faulty(Results())
fault = BadValue("nan", Cause(Location(), "div", (0, 0)), Location(), 1, Lane((0, 0, 0), 33))

def launch():
    try:
        session.host_faults("k", [fault], 0)
    except Exception:
        print("swallowed")

thread = threading.Thread(target=launch)
thread.start(), thread.join()
session._filtered_out("later", (1, 1, 1))
"""


def test_stopping_shows_only_the_programs_frames_and_lasts(tmp_path):
    done = subprocess.run([PYTHON, "-c", STOPPING, tmp_path], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert "in launch\n" in done.stderr and "session.py" not in done.stderr
    assert done.stderr.count("laneprobe.StoppedAtFault: ") == done.stderr.count("wave 1, lane 1\n") == 2
