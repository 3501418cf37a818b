"""A trace in Parquet, as other tools read it."""

import json
import shutil
import sqlite3
from contextlib import closing

import pyarrow.parquet as pq
import pytest
from support import SAMPLE, laneprobe

# The machines that run the tests marked `gpu` collect this file too, and may lack these.
duckdb, pandas, polars = map(pytest.importorskip, ("duckdb", "pandas", "polars"))


@pytest.fixture(scope="module")
def profile(tmp_path_factory):
    """The sample with its trace twice, since joining chunks is where a file could go wrong."""
    path = shutil.copyfile(SAMPLE, tmp_path_factory.mktemp("parquet") / "twice")
    with closing(sqlite3.connect(path)) as database:
        columns = "first_dispatch, last_dispatch, accesses, entries, addresses, parquet"
        database.executescript(f"INSERT INTO trace SELECT NULL, {columns} FROM trace")
    return path


def test_pandas_polars_and_duckdb_read_what_the_json_report_holds(profile, tmp_path):
    path, loggers = tmp_path / "trace.parquet", ("-a", "AddressLogger", "BasicBlockLogger")
    assert laneprobe("report", profile, *loggers, "-l", path).returncode == 0
    assert pq.read_metadata(path).num_row_groups > 1
    rows = polars.read_parquet(path).to_dicts()
    relation = duckdb.read_parquet(str(path))
    assert [dict(zip(relation.columns, row, strict=True)) for row in relation.fetchall()] == rows
    assert pandas.read_parquet(path, dtype_backend="pyarrow").to_dict("records") == rows
    assert pandas.read_parquet(path)["exec"].tolist() == [row["exec"] for row in rows]

    lines = map(json.loads, laneprobe("report", profile, *loggers, "-t", "json").stdout.splitlines())
    expected = [
        {column: (line | {"addresses": line.get("addresses", [])}).get(column) for column in rows[0]} for line in lines
    ]
    assert sorted(rows, key=lambda row: row["analyzer"]) == sorted(expected, key=lambda row: row["analyzer"])


def test_the_file_takes_the_chosen_logger_and_the_console_the_other_analyzers(profile, tmp_path):
    path = tmp_path / "trace.parquet"
    done = laneprobe("report", profile, "-a", "BasicBlockLogger", "Heatmap", "-l", path)
    assert "Memory heatmap report" in done.stdout
    assert set(pq.read_table(path)["analyzer"].to_pylist()) == {"BasicBlockLogger"}
    assert pq.read_metadata(path).metadata[b"architecture"] == b"gfx950"
