"""What the reports make of faults: what was checked, what was ignored, and one fault for each line."""

import csv
import io
import json
import re
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

import pytest
from support import ROOT

import laneprobe
from laneprobe.analyzers.faults import common_facts, describe
from laneprobe.analyzers.ignore_comments import comments_for
from laneprobe.analyzers.places import place_of
from laneprobe.analyzers.sources import read_passage
from laneprobe.cli.main import main
from laneprobe.errors import StoppedAtFault
from laneprobe.measurements.checks import Check, CheckName, made
from laneprobe.measurements.faults import Argument, BadAccess, BadValue, Cause, EarlierLaunch, Lane
from laneprobe.measurements.races import Party, Race
from laneprobe.measurements.results import Results
from laneprobe.measurements.sites import Frame, Location, Site
from laneprobe.profiles.builder import ProfileBuilder
from laneprobe.profiles.checks import CHECKS
from laneprobe.profiles.fault_kinds import KINDS, Kind
from laneprobe.profiles.faults import FaultFacts, RelatedPlace
from laneprobe.recording.recorder import KernelInfo
from laneprobe.run.results import finish
from laneprobe.session.session import Session
from laneprobe.session.settings import Settings
from laneprobe.targets.names import find_target
from laneprobe.targets.operations import Operation

SOURCE = """def kernel():
    first = plain
    second = plain
    third = meant  # laneprobe: ignore[nan, race]
    fourth = misspelt  # laneprobe: ignore[infinity]
    fifth = unwritten  # laneprobe: ignore[uninitialized]
"""
FIRST, SECOND, MEANT, MISSPELT, UNWRITTEN = range(2, 7)
LANE = Lane((0, 0, 0), 0)
X, Y, Z = (
    Argument(name, "float32", (10,), 4, start, start, start + 40)
    for name, start in (("x", 4096), ("y", 8192), ("z", 12288))
)


@dataclass(frozen=True)
class Worded:
    """A record that brings its own words."""

    kind: str
    locations: tuple
    first: Lane | None = LANE


@describe.register
def _describe(fault: Worded):
    place, *others = map(place_of, fault.locations)
    words = {"what": "it happened", "advice": "mend it", "unit": "thread", "details": {"sizes": [1, 2]}}
    related = tuple(RelatedPlace("the other one", other) for other in others)
    return FaultFacts(kind=fault.kind, place=place, related=related, **words, **common_facts(2, fault.first))


def at(*lines):
    return Location(tuple(Frame(str(Path("kernel.py").resolve()), line, 5) for line in lines))


def access(location, kind="out-of-bounds", direction="read"):
    return BadAccess(kind, Site(location, "load", Operation("global", direction, 4)), 1, LANE, 40, 43, X)


def race(*locations):
    own, rival = (Party(Site(where, "store", Operation("global", "write", 4)), (0, 0, 0), 0, 0) for where in locations)
    return Race(own, rival, "barrier", 1, 0, 3, X, 64, is_triton=True)


def nan(line, goal, source=None, writer=None):
    source = source and source._replace(writer=writer and EarlierLaunch("kernel", writer))
    return BadValue("nan", Cause(at(line), "load" if source else "div", argument=source), at(FIRST), 1, LANE, goal)


class Run:
    def __init__(self, name="run", **settings):
        self.path, self._folder = Path(name), Path(f"{name}.shards")
        self._folder.mkdir()
        self.session = Session(Settings("emulator", "gfx942", str(self._folder), ("Sanitize",), **settings))

    def launch(self, *faults, checks=(), block=64, partial=None):
        kernel = KernelInfo("kernel", {"BLOCK": str(block)}, "emulator", find_target("gfx942"))
        results, recorder = Results(faults=faults, checks=checks, partial=partial), self.session.recorder
        recorder.results(recorder.dispatch(kernel, (1, 1, 1)), ["Sanitize"], results)
        self.session.stop_if_faulty(results)
        return self

    def operation(self, *faults, ranges=()):
        self.session.recorder.host_checks(made("operation-values"))
        self.session.host_faults("aten.div", faults, time.time_ns(), ranges)
        return self

    def save(self):
        run = {"command": [], "exit_status": 0, "engine": "emulator", "architecture": "gfx942", "filters": {}}
        finish(ProfileBuilder(self.path), self._folder, run, {"Sanitize": None})
        return self.path


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("kernel.py").write_text(SOURCE)


@pytest.fixture
def command(capsys):
    def run(*words):
        capsys.readouterr()
        return main(list(map(str, words))), *capsys.readouterr()

    return run


def sarif(command, path):
    return json.loads(command("report", path, "-t", "sarif")[1])["runs"][0]


def objects(command, path):
    return list(map(json.loads, command("report", path, "-t", "json")[1].splitlines()))


def page(path):
    with laneprobe.load(path) as profile:
        return json.loads(re.search(r'id="report"[^>]*>(.*?)</script>', profile.to_html(), re.S)[1])


def test_every_kind_and_check_has_its_words_and_its_row_in_the_manual():
    assert (tuple(KINDS), tuple(CHECKS)) == (get_args(Kind), get_args(CheckName))
    for names, name in ((KINDS, "sanitize.md"), (CHECKS, "sanitize-engines.md")):
        manual = (ROOT / "docs" / name).read_text()
        assert [name for name in names if f"| `{name}` |" not in manual] == []


@pytest.mark.parametrize("kind", KINDS)
def test_each_report_carries_a_kind_and_both_of_its_places(command, kind):
    clean, path = Run("clean").launch().save(), Run().launch(Worded(kind, (at(FIRST), at(SECOND)))).save()
    fails, message = kind != "overflow", "it happened; 2 threads, the first in block (0, 0, 0), wave 0, lane 0; mend it"
    status, text, _ = command("report", path)
    assert status == fails and f"Found 1 fault (1 {kind})" in text and message in text
    assert re.search(r"the other one at \S+kernel.py:3:5: second = plain", text)
    (fault,) = objects(command, path)[0]["faults"]
    assert (fault["kind"], fault["related"][0]["line"], fault["details"]) == (kind, SECOND, {"sizes": [1, 2]})
    (row,) = csv.DictReader(io.StringIO(command("report", path, "-t", "csv")[1]))
    assert (row["message"], row["related"][-4:], json.loads(row["details"])) == (message, ":3:5", {"sizes": [1, 2]})
    (result,) = sarif(command, path)["results"]
    assert result["level"] == fault["severity"] == ("error" if fails else "warning")
    assert result["relatedLocations"][0]["physicalLocation"]["region"]["startLine"] == SECOND
    (card,) = page(path)["faults"]
    assert (card["isError"], card["others"][0]["place"]["text"]) == (fails, "second = plain")
    for rule in (["--no-faults"], ["--baseline", clean]):
        status, text, _ = command("check", path, *rule)
        assert status == fails and message in text
        status, text, _ = command("check", path, *rule, "--ignore", kind)
        assert status == 0 and f"ignored: 1 fault (1 {kind}) by --ignore" in text
    assert f"added: {kind} at " in (text := command("diff", clean, path)[1]) and "the other one at " in text


def test_an_overflow_neither_stops_a_run_nor_excuses_an_incomplete_one(command):
    path = Run(stop_at_fault=True).launch(Worded("overflow", (at(FIRST),)), partial="it was cut short").save()
    status, text, _ = command("report", path)
    assert status == 1 and "INCOMPLETE" in text


def test_one_line_is_one_fault_in_all_specializations_and_calls(command):
    run = Run()
    for block in (16, 32, 64):
        run.launch(access(at(FIRST, SECOND)), access(at(FIRST, MISSPELT), direction="write"), block=block)
    text = command("report", path := run.save())[1]
    assert "Found 1 fault (1 out-of-bounds)" in text and text.count("out-of-bounds in kernel") == 1
    assert "out-of-bounds read of x" in text and "also: out-of-bounds write to x" in text
    assert "also in kernel [BLOCK=32], kernel [BLOCK=64]" in text and re.search(r"also called from \S+:5\n", text)
    assert len(sarif(command, path)["results"]) == 1 and "with 1 failure" in command("check", path, "--no-faults")[1]
    assert [card["kernels"] for card in page(path)["faults"]] == [[0, 1, 2]]
    assert [len(launch["faults"]) for launch in objects(command, path)] == [2, 2, 2]


def test_faults_with_no_line_are_not_taken_for_one():
    addresses = (Location((Frame(address, 0, 0),)) for address in ("0x10", "0x20"))
    with laneprobe.load(Run().launch(*map(access, addresses)).save()) as profile:
        assert len(profile.fault_lines()) == 2


def test_the_report_claims_only_the_checks_that_were_stated(command):
    usual = [*made("bounds", "barriers"), Check("barriers", obstacle="there is no C compiler")]
    run = Run().launch(checks=[*usual, Check("global-races", only="in a sample of 8 blocks")]).launch(checks=usual)
    text = command("report", path := run.save())[1]
    expected = [
        "Checked: global bounds",
        "Checked in part: global races (in 1 of 2 launches; only in a sample of 8 blocks)",
        "Not checked: barriers (there is no C compiler)",
        "Not checked: uninitialized global memory, unwritten outputs (--uninitialized adds this)",
    ]
    assert set(expected) < set(text.splitlines()) and "No faults found.\nChecked" in text
    assert re.search("Not checked: bounds of views, .*NaN and infinity in kernels, ", text)
    first, second = (launch["checks"] for launch in objects(command, path))
    assert first["in_part"] == {"global-races": "only in a sample of 8 blocks"} and "global-races" in second["not_made"]
    assert first["made"] == second["made"] == sarif(command, path)["properties"]["checks"]["made"] == ["bounds"]
    assert set(expected) < set(page(path)["run"]["coverage"])
    assert "note: not checked: barriers (there is no" in command("check", path, "--no-faults")[1]
    other = Run("other").launch(checks=made("bounds", "values")).save()
    assert "NEW alone was checked for NaN and infinity in kernels\n" in command("diff", path, other)[1]
    assert "Checked in part: NaN and infinity in kernels (in 1 of 3 launches)" in command("report", path, other)[1]


def test_a_launch_with_the_same_results_has_the_same_checks():
    run = Run().launch(checks=made("bounds"))
    recorder = run.session.recorder
    later = recorder.dispatch(KernelInfo("k", {}, "emulator", find_target("gfx942")), (1, 1, 1))
    recorder.same_results([(later, 1)])
    with laneprobe.load(run.save()) as profile:
        assert [use.name for use in profile.checks(profile.dispatch(later)) if use.is_whole] == ["bounds"]


@pytest.mark.parametrize("version", [2, 3])
def test_an_earlier_format_claims_only_the_checks_of_its_time(command, version):
    earlier = {"bounds", "shared-bounds", "alignment", "values", "shared-races", "uninitialized-shared"}
    sample = ROOT / "tests" / "data" / f"format-{version}.laneprobe"
    with laneprobe.load(sample) as profile:
        assert {use.name for use in profile.checks() if use.is_made} == earlier
    assert command("report", sample, "-a", "Sanitize", "--ignore", "nan,out-of-bounds", "--allow-unmeasured")[0] == 0


def test_a_comment_accepts_its_kinds_on_its_line_and_nothing_else(command):
    run = Run(stop_at_fault=True).launch(nan(MEANT, Y), race(at(FIRST), at(MEANT)))
    run.launch(race(at(SECOND, MEANT), at(FIRST)))
    with pytest.raises(StoppedAtFault, match="out-of-bounds"):
        run.launch(nan(MEANT, Y), access(at(MEANT)))
    status, text, _ = command("report", path := run.save())
    assert status == 1 and "Found 1 fault (1 out-of-bounds)" in text and "held a NaN" not in text
    assert "Ignored: 3 faults (2 race, 1 nan) by a comment\n" in text
    assert "ignored nan in kernel" in command("report", path, "-v")[1]
    first = objects(command, path)[0]
    assert (first["faults"], [fault["ignored_by"] for fault in first["ignored"]]) == ([], ["comment"] * 2)
    assert [result["ruleId"] for result in sarif(command, path)["results"]] == ["out-of-bounds"]
    assert command("report", path, "--ignore", "Out_of_bounds")[0] == 0
    laneprobe.check(path, no_faults=True, ignore="out-of-bounds")
    with laneprobe.load(path) as profile:
        assert [use.faulty_dispatches for use in profile.range_uses()] == [1]


def test_an_ignored_race_does_not_hide_another_of_the_same_access():
    races = (race(at(FIRST), at(line)) for line in (MEANT, SECOND))
    with laneprobe.load(Run().launch(*races).save()) as profile:
        assert [fault.rival.frame.line for fault in profile.faults()] == [SECOND]


def test_the_option_accepts_a_kind_on_every_line(command):
    path = Run(stop_at_fault=True, ignore=("nan",)).launch(nan(FIRST, Y)).operation(nan(SECOND, Y)).save()
    status, text, _ = command("report", path)
    assert status == 0 and "No faults found.\nIgnored: 2 faults (2 nan) by --ignore\n" in text


def test_an_ignored_nan_stays_ignored_as_kernels_pass_it_on_and_hides_no_other():
    run = Run().launch(nan(MEANT, Y), nan(SECOND, X))
    run.launch(nan(FIRST, Z, Y, writer=1)).launch(nan(FIRST, Y, Z, writer=2))
    run.launch(nan(FIRST, Z, X, writer=1)).launch(nan(FIRST, X, Y, writer=None))
    run.launch(nan(MEANT, Y), nan(SECOND, Y)).launch(nan(FIRST, Z, Y, writer=6))
    with laneprobe.load(run.save()) as profile:
        assert [len(profile.faults(dispatch)) for dispatch in profile.dispatches()] == [1, 0, 0, 1, 1, 1, 1]


def test_a_comment_at_a_store_hides_no_nan_from_an_earlier_line():
    with laneprobe.load(Run().launch(replace(nan(FIRST, Y), store=at(MEANT))).save()) as profile:
        assert len(profile.faults()) == 1


def test_an_ignored_read_of_unwritten_memory_does_not_come_back_as_a_nan():
    with laneprobe.load(Run().launch(access(at(UNWRITTEN), "uninitialized"), nan(UNWRITTEN, Y, X)).save()) as profile:
        assert ([fault.kind for fault in profile.ignored_faults()], profile.faults()) == (["uninitialized"], ())


def test_an_ignored_masked_lane_hides_no_nan_that_the_same_load_brought():
    with laneprobe.load(
        Run().launch(Worded("uninitialized", (at(UNWRITTEN),)), nan(UNWRITTEN, Y, X)).save()
    ) as profile:
        assert [fault.kind for fault in profile.faults()] == ["nan"]


def test_a_misspelt_kind_gets_one_line_and_accepts_nothing(command, capsys):
    infinity = replace(nan(MISSPELT, Y), kind="inf")
    path = Run().launch(infinity).launch(infinity).save()
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith(
        "kernel.py:5: in the comment `laneprobe: ignore`, 'infinity' is no kind of fault; did you mean inf?"
    )
    assert command("report", path)[0] == 1
    for words in (["report", path], ["check", path, "--no-faults"], []):
        status, _, errors = command(*words, "--ignore", "races", *([] if words else ["--", "true"]))
        assert (status, errors) == (2, "laneprobe: --ignore: 'races' is no kind of fault; did you mean race?\n")


PYTHON = """def kernel(x):
    a = f(x,  # yes laneprobe: ignore[nan]
          1)  # yes
    b = "# laneprobe: ignore[nan]"
    # laneprobe: ignore[nan]
    # It is meant.
    c = 1  # yes
    if x:  # yes; noqa #laneprobe:ignore [ 'Race',NaN ]
        d = 1
    e = 1 + \\
        2  # laneprobe: ignore[race] laneprobe: ignore[nan] (the line above is yes)
    g = 1  # laneprobe: ignore[inf]
    # laneprobe: ignore[nan]

    h = 1
"""
CPP = """__global__ void kernel(float *x) {
    x[0] = f(x,  // laneprobe: ignore[nan]
             1);
    printf("// laneprobe: ignore[nan]");
    /* It is meant,
       laneprobe: ignore[nan] */
    x[1] = 1;
    for (int i = 0; i < 2; i++) {  // laneprobe: ignore[race nan]
        x[i] = ';';
    }
    x[2] = 1 +
#if 1
        2; /* laneprobe: ignore[nan] */
#endif
    x[3] = 1;
}
"""


@pytest.mark.parametrize(
    "saved",
    [str.encode, lambda text: text.replace("\n", "\r\n").replace("    ", "\t").encode("utf-8-sig")],
    ids=["plain", "windows"],
)
@pytest.mark.parametrize(
    ("name", "text", "lines"), [("k.py", PYTHON, [2, 3, 7, 8, 10, 11]), ("k.hip", CPP, [2, 3, 7, 8, 11, 12, 13])]
)
def test_a_comment_covers_its_whole_statement_and_no_other(name, text, lines, saved):
    (file := Path(name).resolve()).write_bytes(saved(text))
    comments = {line: list(comments_for((str(file), line, 0), read_passage)) for line in range(1, text.count("\n") + 1)}
    assert [line for line, own in comments.items() if any("nan" in comment.words for comment in own)] == lines


def test_a_run_of_pytorch_alone_is_complete_and_has_every_report(command):
    clean, path = Run("clean").operation().save(), Run().operation(Worded("nan", (at(FIRST),), None)).save()
    status, text, _ = command("report", clean)
    assert status == 0 and "No faults found.\nChecked: NaN and infinity in PyTorch's operations\n" in text
    assert objects(command, clean)[0]["checks"]["made"] == ["operation-values"]
    assert command("check", clean, "--no-faults")[0] == command("check", clean, "--baseline", path)[0] == 0
    status, text, _ = command("report", path)
    assert status == 1 and "kernel.py:2:5: nan in aten.div\n" in text and "it happened; mend it\n" in text
    (operation,) = objects(command, path)
    assert (operation["kernel"], operation["dispatch_id"], operation["faults"][0]["line"]) == ("aten.div", None, FIRST)
    (row,) = csv.DictReader(io.StringIO(command("report", path, "-t", "csv")[1]))
    assert (row["kernel"], row["kind"], row["severity"], row["details"][:2]) == ("aten.div", "nan", "error", '{"')
    assert (len(sarif(command, path)["results"]), page(path)["faults"][0]["name"]) == (1, "aten.div")
    assert command("check", path, "--no-faults")[0] == command("check", path, "--baseline", clean)[0] == 1
    assert command("check", path, "--baseline", path)[0] == 0 and "removed: nan" in command("diff", path, clean)[1]


def test_the_fault_of_an_operation_keeps_its_place_in_time_and_its_range():
    run = Run().launch(access(at(SECOND))).operation(Worded("nan", (at(FIRST),), None), ranges=("step",))
    with laneprobe.load(run.launch(nan(SECOND, Y, X)).save()) as profile:
        assert [fault.first_dispatch for fault in profile.faults()] == [1, None, 2]
        with profile.within("step") as inside, profile.within([]) as outside:
            assert (len(inside.faults()), len(outside.faults())) == (1, 2)
