"""The kind `unwritten`, through the real command."""

import json
import re

import pytest
from support import PROGRAMS, PYTHON, laneprobe, line_of

PROGRAM = PROGRAMS / "unwritten_outputs.py"
LINES = PROGRAM.read_text().splitlines()


@pytest.mark.parametrize("engine", ["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_exactly_the_marked_reads_are_reported_at_the_store(engine, tmp_path):
    report = tmp_path / "report.jsonl"
    done = laneprobe("--engine", engine, "--uninitialized", "-l", report, "--", PYTHON, PROGRAM)
    outcomes = re.findall(r"^\w+ (ok$|failed.*)", done.stdout, re.MULTILINE)
    assert outcomes == ["ok"] * LINES.count("@story") and done.returncode == 1, done.stderr[-3000:]
    faults = [fault for line in report.read_text().splitlines() for fault in json.loads(line)["faults"]]
    assert {(fault["kind"], fault["line"]) for fault in faults} == {("unwritten", line_of(PROGRAM, "# the store"))}
    messages = sorted((int(re.search(r"at line (\d+);", fault["message"])[1]), fault["message"]) for fault in faults)
    marks = [(number, text) for number, line in enumerate(LINES, 1) for text in re.findall(r"  # reads: (.*)", line)]
    assert [line for line, _ in messages] == [line for line, _ in marks]
    assert [message for (_, message), (_, text) in zip(messages, marks, strict=True) if text not in message] == []
