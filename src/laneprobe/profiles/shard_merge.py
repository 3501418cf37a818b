"""Puts the records of a run's shards into the tables of its profile."""

import sqlite3
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from laneprobe.notes import MAY_NOT_HAVE_RUN
from laneprobe.profiles import known_counts, shards
from laneprobe.profiles.schema import BY_DISPATCH, BY_SITE

_BATCH_RECORDS = 4096
_DISPATCH = "INSERT INTO dispatches VALUES (?, ?, ?, 1, ?, ?, ?, ?, NULL, NULL, NULL, NULL, ?, ?)"
_REPEAT = "INSERT INTO dispatches VALUES (?, ?, ?, 1, ?, ?, ?, ?, NULL, NULL, '[]', NULL, NULL, ?)"
_TIMED = "UPDATE dispatches SET analyzers = '[]', start_ns = ?, end_ns = ?, note = NULL WHERE id = ?"
_MEASURED = "UPDATE dispatches SET (analyzers, tally, note, count) = (?, ?, ?, ?) WHERE id = ?"
_REVISED = "REPLACE INTO revised SELECT ?, ?, ?, ?, ? AS number WHERE number NOT IN (SELECT id FROM dispatches)"
_DOUBTED = "UPDATE dispatches SET note = ? WHERE process = ? AND id > ? AND tally NOT NULL"
_TEMPORARY = (
    "same (dispatch INTEGER PRIMARY KEY, earlier INTEGER)",
    "known (time_ns INTEGER, dispatch INTEGER PRIMARY KEY, earlier INTEGER)",
    "revised (analyzers TEXT, tally INTEGER, note TEXT, count INTEGER, dispatch INTEGER PRIMARY KEY)",
)
_COPYING = (
    # An earlier dispatch may itself have turned out the same as a third.
    """UPDATE same SET earlier = (SELECT earlier FROM same AS other WHERE other.dispatch = same.earlier)
    WHERE earlier IN (SELECT dispatch FROM same)""",
    """UPDATE dispatches SET note = (SELECT note FROM withdrawn WHERE dispatch = id)
    WHERE id IN (SELECT dispatch FROM withdrawn) AND analyzers IS NULL""",
    # A launch has results of its own after all if its checks found a fault. It then takes only the counts.
    """UPDATE dispatches SET (analyzers, tally, note) = (
        SELECT coalesce(dispatches.analyzers, other.analyzers), coalesce(dispatches.tally, other.tally),
            CASE WHEN dispatches.analyzers IS NULL THEN other.note ELSE dispatches.note END
        FROM same JOIN dispatches AS other ON other.id = earlier WHERE dispatch = dispatches.id
    ) WHERE id IN (SELECT dispatch FROM same)""",
    """INSERT INTO dispatches
    SELECT dispatch, process, kernel, 1, grid_x, grid_y, grid_z, time_ns, NULL, NULL, analyzers, tally, note, rank
    FROM known CROSS JOIN dispatches ON id = earlier""",
    *(
        f"""INSERT OR IGNORE INTO dispatch_checks SELECT {table}.dispatch, check_set
        FROM {table} CROSS JOIN dispatch_checks ON dispatch_checks.dispatch = earlier"""
        for table in ("same", "known")
    ),
    """UPDATE dispatches SET (analyzers, tally, note, count) = (
        SELECT analyzers, coalesce(tally, dispatches.tally), note, count FROM revised WHERE dispatch = id
    ) WHERE id IN (SELECT dispatch FROM revised)""",
)
"""Gives dispatches the results of earlier ones. It comes last, as those may have arrived after them."""


class ShardMerge:
    """One merge, within a transaction. The database has a table `withdrawn`, which this fills and does not apply."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self._partial = database, list[known_counts.PartialTally]()
        self._batch: dict[str, list[Sequence[Any]]] = {_DISPATCH: [], _REPEAT: [], _TIMED: [], _MEASURED: []}
        """Rows by statement. The statements run in this order, so that a dispatch is there before its results."""
        self._faulted: dict[int, int] = {}
        """The processes whose GPU had a fault, each with its last dispatch that is known to have run."""
        self.lists: dict[str, set[str]] = {}
        """The items for the lists in the table `run`."""
        self.targets: dict[str, list[Any]] = {}

    def run(self, folder: Path) -> None:
        for table in _TEMPORARY:
            self._database.execute(f"CREATE TEMP TABLE {table}")
        for process, records in shards.read_all(folder):
            self._merge_shard(process, records)
        self._database.executemany("INSERT OR IGNORE INTO known VALUES (?, ?, ?)", shards.known_launches(folder))
        for statement in _COPYING:
            self._database.execute(statement)
        known_counts.complete(self._database, self._partial)
        self._database.executemany(_DOUBTED, [(MAY_NOT_HAVE_RUN, *row) for row in self._faulted.items()])

    def _merge_shard(self, process: int, records: Iterable[list[Any]]) -> None:
        kernels = self._database.execute("SELECT coalesce(max(id), 0) FROM kernels").fetchone()[0]
        rank, late_faults, batch = None, [], self._batch
        last_run, has_faulted = 0, False
        for number, (kind, first, *rest) in enumerate(records, 1):
            match kind:
                case "dispatch":
                    note = rest[5] or shards.UNFINISHED
                    batch[_DISPATCH].append((first, process, kernels + rest[0], *rest[1:5], note, rank))
                case "measured":
                    batch[_MEASURED].append((*rest, first))
                    last_run = max(last_run, first)
                case "memory_counts":
                    self._add(kind, [(first, *row) for row in rest[0]])
                case "dispatch_checks":
                    self._add(kind, [(first, *rest)], "REPLACE")
                case "dispatch_ranges" | "range_paths" | "check_sets" | "sources" | "withdrawn":
                    self._add(kind, [(first, *rest)])
                case "repeat":
                    batch[_REPEAT].append((first, process, kernels + rest[0], *rest[1:5], rank))
                    self._add("dispatch_shapes", [(first, *rest[5:])])
                case "timed":
                    batch[_TIMED].append((*rest, first))
                case "same":
                    self._add(kind, first, "REPLACE")
                    last_run = max(last_run, max(first)[0] * all(rest))
                case "gpu_fault":
                    has_faulted = True
                case "partial":
                    self._partial.append(known_counts.PartialTally(first, *rest))
                case "shape":
                    self._add("shapes", [(first, kernels + rest[0], rest[1])])
                case "library_kernel":
                    self._add("library_kernels", [(process, first)])
                case "host_checks":
                    self._add(kind, [(process, first)])
                case "host_fault":
                    self._add("host_faults", [(process, rank, first, *rest)])
                case "kernel" | "site" | "gap" | "block":
                    self._add(f"{kind}s", [(kernels + first, *rest)])
                case "listed":
                    self.lists.setdefault(first, set()).update(rest)
                case "target":
                    self.targets[first] = rest
                case "rank" if first != rank:
                    rank = first
                    self._execute("UPDATE dispatches SET rank = ? WHERE kernel > ?", rank, kernels)
                case "faults":
                    # A graph's faults come again as its replays add to them.
                    self._execute("DELETE FROM faults WHERE dispatch = ?", first)
                    self._add(kind, [(first, *row) for row in rest[0]])
                case "late_faults":
                    late_faults += [(first, row) for row in rest[0]]
                case "forgotten" if rest[0] in BY_SITE:
                    self._execute(f"DELETE FROM {rest[0]} WHERE kernel = ?", kernels + first)
                case table if table in BY_SITE:
                    self._add(table, [(kernels + first, *map(shards.storable, row)) for row in rest[0]], "REPLACE")
                case table if table in BY_DISPATCH:
                    self._add(table, [(first, *row) for row in rest[0]])
            if not number % _BATCH_RECORDS:
                self._flush()
        if has_faulted:
            self._faulted[process] = last_run
        for dispatch, row in late_faults:
            self._add_unwritten(dispatch, row)
        self._flush()

    def _add_unwritten(self, dispatch: int, row: list[Any]) -> None:
        """A launch that read unwritten memory may have stored what it read, so its outputs prove nothing."""
        own = self._execute("SELECT kind, memory_space FROM faults WHERE dispatch = ?", dispatch).fetchall()
        if ("uninitialized", "global") not in map(tuple, own):
            self._add("faults", [(dispatch, len(own), *row)])

    def _add(self, table: str, rows: Sequence[Sequence[Any]], clash: str = "IGNORE") -> None:
        if rows:
            statement = f"INSERT OR {clash} INTO {table} VALUES (?{', ?' * (len(rows[0]) - 1)})"
            self._batch.setdefault(statement, []).extend(rows)
            # The rows of one record may be many, as Heatmap's are.
            if len(self._batch[statement]) > 8 * _BATCH_RECORDS:
                self._flush()

    def _execute(self, statement: str, *parameters: object) -> sqlite3.Cursor:
        self._flush()
        return self._database.execute(statement, parameters)

    def _flush(self) -> None:
        for statement, rows in self._batch.items():
            if rows and self._database.executemany(statement, rows).rowcount < len(rows) and statement == _MEASURED:
                self._database.executemany(_REVISED, rows)
            rows.clear()
