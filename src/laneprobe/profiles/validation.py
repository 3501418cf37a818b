"""Validates a profile once, as it is opened: its tables against its format, and its rows against their columns.

A profile is data, so it may bring no SQL of its own that reading would run. SQLite stores any value in any column, and
its sums would take a text for 0. The checks of rows run inside SQLite, where they are quick.
"""

import re
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from functools import cache
from typing import NamedTuple

from laneprobe.profiles.fault_kinds import KINDS
from laneprobe.profiles.schema import ADDED_IN, COLUMNS_ADDED_IN, TABLES

_CHECKED = """FROM main.dispatches WHERE instr(analyzers, '"Sanitize"')"""
_EARLIER_CHECKS = {
    "dispatch_checks": f"SELECT id AS dispatch, kernel AS check_set {_CHECKED}",
    "check_sets": f"""
        SELECT id, '[["bounds",null,null],["shared-bounds",null,null],["values",null,null],' || CASE engine
            WHEN 'emulator' THEN '["shared-races",null,null],["uninitialized-shared",null,null],'
                || '["alignment","of atomics and scalar loads",null]'
            WHEN 'nvidia' THEN '["alignment",null,null]' ELSE '["alignment","of atomics",null]' END
        || CASE (SELECT value FROM main.run WHERE key = 'uninitialized')
            WHEN 'true' THEN ',["uninitialized-global",null,null]]' ELSE ']' END AS checks
        FROM main.kernels WHERE id IN (SELECT kernel {_CHECKED})""",
}
"""Formats 2 and 3 do not state their checks. Each engine made a fixed set, and only AMD's GPUs were emulated."""


class TableColumn(NamedTuple):
    """A column of the schema."""

    name: str
    kind: str
    is_required: bool


@cache
def _schema() -> tuple[dict[str, str], dict[str, list[TableColumn]]]:
    """The definition of each table and index, and each table's columns."""
    with closing(sqlite3.connect(":memory:")) as blank:
        blank.executescript(TABLES)
        definitions = dict(blank.execute("SELECT name, sql FROM sqlite_master WHERE sql NOT NULL"))
        described = {name: blank.execute(f"PRAGMA table_info({name})").fetchall() for name in definitions}
    columns = {
        name: [TableColumn(row[1], row[2], bool(row[3] or row[5])) for row in rows] for name, rows in described.items()
    }
    tables = {name: own for name, own in columns.items() if own}
    return {name: _without_spaces(sql) for name, sql in definitions.items()}, tables


def columns() -> Mapping[str, list[TableColumn]]:
    return _schema()[1]


def migrations(connection: sqlite3.Connection, version: int) -> tuple[set[str], dict[str, str]]:
    """The tables that the file has, and for each that its format lacks in whole or in part, a query that reads as it.

    Raises `ValueError` for any other difference. Users' own tables and views are never read, and so may stay.
    """
    present, expected = set(), _schema()[0]
    later = {table: [name for name, since in own.items() if since > version] for table, own in COLUMNS_ADDED_IN.items()}
    for name, sql in connection.execute("SELECT lower(name), sql FROM sqlite_master WHERE sql NOT NULL"):
        if name not in expected:
            if not re.match(r"CREATE (TABLE|VIEW) ", str(sql)):
                raise ValueError(f"it has a trigger, an index or a virtual table of its own, {name}")
        elif _without_spaces(sql) == _without_columns(expected[name], later.get(name, ())):
            present.add(name)
        else:
            raise ValueError(f"its {name} is not the table that laneprobe makes")
    queries = {}
    for table, own in columns().items():
        if table not in present and ADDED_IN.get(table, 1) <= version:
            raise ValueError(f"it has no table {table}")
        if table not in present and table in _EARLIER_CHECKS:
            queries[table] = _EARLIER_CHECKS[table]
        elif table not in present:
            queries[table] = f"SELECT {', '.join(f'NULL AS {column.name}' for column in own)} WHERE 0"
        elif lacking := later.get(table):
            cells = ("NULL AS " * (column.name in lacking) + column.name for column in own)
            queries[table] = f"SELECT {', '.join(cells)} FROM main.{table}"
    return present & columns().keys(), queries


def _without_columns(definition: str, names: Iterable[str]) -> str:
    for name in names:
        definition = re.sub(f",{name}[A-Z]+", "", definition)
    return definition


def _without_spaces(sql: object) -> str:
    return "".join(str(sql).split())


MOST_ROWS = {"run": 1000, "kernels": 1_000_000, "sites": 10_000_000, "blocks": 10_000_000, "gaps": 10_000_000}
"""Of the tables that are held in memory."""
_LEAST_ROW_BYTES = 8

_CONDITIONS = {
    "kernels": "cache_line_size BETWEEN 1 AND 4096",
    "sites": "memory_space IN ('global', 'lds') AND access_type IN ('read', 'write', 'read/write')"
    " AND bytes BETWEEN 0 AND 4096",
    "dispatches": "min(id, count, grid_x, grid_y, grid_z) >= 0 AND (start_ns IS NULL) = (end_ns IS NULL)"
    " AND min(submitted_ns, coalesce(start_ns, 0), coalesce(end_ns, 0)) >= 0",
    "memory_counts": "min(executions, used, ideal, misaligned) >= 0",
    "pages": "min(size - 1, reads, writes, atomics, coalesce(bytes_read, 0), coalesce(bytes_written, 0)) >= 0"
    " AND (bytes_read IS NULL) = (bytes_written IS NULL)",
    "tiles": "element_bytes > 0",
    "tensors": "min(size, bytes_read, bytes_written, distinct_read, distinct_written, touched) >= 0",
    "block_visits": "visits > 0",
    "unit_loads": "visits >= 0",
    **dict.fromkeys(("faults", "host_faults"), f"kind IN {tuple(KINDS)} AND count > 0"),
    "trace": "min(accesses, entries, addresses) >= 0",
    "ranges": "kind IN ('range', 'mark', 'pause', 'resume', 'name') AND min(start_ns, coalesce(end_ns, 0)) >= 0",
}
"""What holds for every row, beyond the types of its columns."""


class TooLarge(ValueError):
    """A profile exceeds one of the documented limits."""


def validate_rows(connection: sqlite3.Connection, tables: Iterable[str], size: int) -> None:
    """Checks every row of a file of this `size`. Raises `ValueError` or an error of SQLite's."""
    for table in sorted(tables):
        _check_pages(connection, table, size)
        if (most := MOST_ROWS.get(table)) and _first(connection, f"SELECT count(*) FROM {table}") > most:
            raise TooLarge(f"more than {most:,} rows in its table {table}")
        if _first(connection, f"SELECT 1 FROM {table} WHERE NOT ({' AND '.join(_conditions(table))}) LIMIT 1"):
            raise ValueError(f"its table {table} holds a value that laneprobe never writes")


def _check_pages(connection: sqlite3.Connection, table: str, size: int) -> None:
    """Checks a table's b-tree. Pages that are linked many times over would give rows without end."""
    if table == "trace" or sqlite3.sqlite_version_info < (3, 33):
        # SQLite's own check would read all the trace, which may be most of the file and is seldom wanted.
        most = size // _LEAST_ROW_BYTES
        is_whole = _first(connection, f"SELECT count(*) FROM (SELECT 1 FROM {table} LIMIT {most})") < most
    else:
        is_whole = connection.execute(f"PRAGMA main.quick_check({table})").fetchone()[0] == "ok"
    if not is_whole:
        raise ValueError(f"the pages of its table {table} are corrupt")


def _conditions(table: str) -> Iterator[str]:
    for name, kind, is_required in columns()[table]:
        yield f"({'' if is_required else f'{name} IS NULL OR '}typeof({name}) = '{kind.lower()}')"
    yield _CONDITIONS.get(table, "1")


def _first(connection: sqlite3.Connection, query: str) -> int:
    return int((connection.execute(query).fetchone() or [0])[0])
