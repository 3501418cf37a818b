"""A profile as a table, a report and a copy."""

import csv
import io

import pytest
from support import DATA, laneprobe

import laneprobe as api

SAMPLE = DATA / "format-2.laneprobe"


def test_every_analyzer_has_the_table_of_its_csv(capsys):
    with api.load(SAMPLE) as profile:
        for analyzer in profile.analyzers:
            frame = profile.to_pandas(analyzer.lower())
            assert len(frame) == len(profile.table(analyzer)) > 0
        printed = list(
            csv.DictReader(io.StringIO(laneprobe("report", SAMPLE, "-a", "MemoryAnalysis", "-t", "csv").stdout))
        )
        frame = profile.to_pandas()
        assert frame.fillna("").replace({False: 0, True: 1}).astype(str).to_dict("records") == printed
        assert frame.groupby(["kernel", "specialization"]).excess_cache_lines.sum().sum() == sum(
            int(row["excess_cache_lines"]) for row in printed
        )
        with pytest.raises(api.LaneprobeError, match="no results of Other"):
            profile.table("Other")
    assert repr(profile) == "<closed laneprobe profile>"


def test_it_reports_and_saves_as_the_command_does(tmp_path, capsys):
    with api.load(SAMPLE) as profile:
        profile.report(tmp_path / "report.jsonl")
        profile.report(format="json")
        profile.save(tmp_path / "copy")
    assert (tmp_path / "report.jsonl").read_text() == capsys.readouterr().out
    assert (tmp_path / "report.jsonl").read_text() == laneprobe("report", SAMPLE, "-t", "json").stdout
    assert (tmp_path / "copy").read_bytes() == SAMPLE.read_bytes()
