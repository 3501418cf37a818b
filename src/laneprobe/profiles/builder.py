"""Builds a profile: its trace while the program runs, and the rest from the shards once it has ended."""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path
from typing import Any

from laneprobe.errors import LaneprobeError
from laneprobe.profiles import json_shapes, stored_records
from laneprobe.profiles.database import damage, trust
from laneprobe.profiles.names import ADDRESS_LOGGER, TARGETS
from laneprobe.profiles.performance import LibraryKernel
from laneprobe.profiles.ranges import SAMPLED, Labels, mixed_kernels
from laneprobe.profiles.records import TraceChunk
from laneprobe.profiles.schema import APPLICATION_ID, BY_DISPATCH, FORMAT_VERSION, TABLES
from laneprobe.profiles.shard_merge import ShardMerge

_WITHDRAWN = "CREATE TEMP TABLE withdrawn (dispatch INTEGER PRIMARY KEY, note TEXT)"


class ProfileBuilder:
    """Writes a profile's file. Not thread-safe. Each method raises `LaneprobeError` if the disk is full."""

    def __init__(self, path: Path) -> None:
        """Starts a profile, or goes on with one that exists."""
        self.path, is_new = path, not path.exists()
        with self.writing():
            self._database = sqlite3.connect(path, check_same_thread=False, isolation_level=None)
            self._database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;")
            if is_new:
                self._database.executescript(
                    f"PRAGMA page_size = 16384; PRAGMA application_id = {APPLICATION_ID};"
                    f"PRAGMA user_version = {FORMAT_VERSION}; {TABLES}"
                )

    def close(self) -> None:
        self._database.close()
        with suppress(OSError):
            trust(self.path)

    def add_chunk(self, chunk: TraceChunk) -> None:
        with self.writing():
            self._insert("trace", [(None, *chunk)])

    def drop_accesses(self) -> None:
        """Remove the logged accesses, which only custom analyzers wanted."""
        with self.writing():
            self._database.execute("DELETE FROM trace WHERE entries = 0")
            for (number,) in self._database.execute("SELECT id FROM trace WHERE accesses > 0").fetchall():
                self._filter_chunk(number, "analyzer", [ADDRESS_LOGGER])
            self._database.execute("VACUUM")

    def columns(self, table: str) -> list[str]:
        """The names of a table's columns. The copy of a saved profile has none for a table that its format lacks."""
        return [row[1] for row in self._database.execute(f"PRAGMA table_info({table})")]

    def files_that_differ(self, lines: Iterable[tuple[str, int, str]]) -> list[str]:
        """The files that have another text in the table `sources`, at any of these lines."""
        query = "SELECT 1 FROM sources WHERE file = ? AND line = ? AND text != ?"
        return sorted({line[0] for line in lines if self._database.execute(query, line).fetchone()})

    def add_rows(self, table: str, rows: Iterable[Sequence[object]], clash: str = "IGNORE") -> None:
        places = ", ".join("?" * len(self.columns(table)))
        with self.writing(), self._transaction():
            self._database.executemany(f"INSERT OR {clash} INTO {table} VALUES ({places})", rows)

    def add_other_kernels(self, process: int, counts: Iterable[tuple[str, int, bool]]) -> None:
        """Takes the counts of all a process's kernels, and keeps those of which it has no dispatch."""
        # Those of CUDA C++ have no specialization, and a helper process records them.
        launched = "id IN (SELECT kernel FROM dispatches WHERE process = ?)"
        query = f"SELECT name FROM kernels WHERE {launched} OR specialization = '{{}}'"
        own = {name for (name,) in self._database.execute(query, (process,))}
        self.add_rows("other_kernels", [(process, *row) for row in counts if row[0] not in own])

    def kernel_names(self, process: int) -> tuple[set[str], set[str]]:
        """Those of the kernels that have results or a launch shape, and of the others that a process launched."""
        query = (
            "SELECT DISTINCT name, analyzers NOT NULL OR dispatches.id IN (SELECT dispatch FROM dispatch_shapes)"
            " FROM dispatches JOIN kernels ON kernels.id = kernel WHERE process = ? OR specialization = '{}'"
        )
        rows = self._database.execute(query, (process,)).fetchall()
        measured = {name for name, is_measured in rows if is_measured}
        return measured, {name for name, _ in rows} - measured

    def add_times(self, rows: Iterable[Sequence[int]]) -> None:
        """Takes the id, the start and the end of dispatches."""
        with self.writing(), self._transaction():
            change = "UPDATE dispatches SET start_ns = ?, end_ns = ? WHERE id = ? AND analyzers NOT NULL"
            self._database.executemany(change, ((*times, dispatch) for dispatch, *times in rows))

    def add_replays(self, rows: Iterable[Sequence[int]]) -> None:
        """Takes the id of each dispatch that a graph captured, the number of its replays, and their nanoseconds."""
        with self.writing(), self._transaction():
            change = "UPDATE dispatches SET count = ?, start_ns = submitted_ns, end_ns = submitted_ns + ? WHERE id = ?"
            self._database.executemany(change, ((*sums, dispatch) for dispatch, *sums in rows))

    def stop_counting(self, process: int, since_ns: int) -> None:
        """Takes a process's later uninstrumented launches from the launch shapes that had been timed by then."""
        launches = "FROM dispatch_shapes JOIN dispatches ON id = dispatch WHERE process = ?1"
        timed = f"SELECT shape {launches} AND submitted_ns < ?2 AND end_ns NOT NULL"
        later = f"SELECT id {launches} AND submitted_ns >= ?2 AND analyzers = '[]' AND shape IN ({timed})"
        with self.writing():
            self._database.execute(f"DELETE FROM dispatch_shapes WHERE dispatch IN ({later})", (process, since_ns))

    def has_rows(self, table: str) -> bool:
        """`table` may be followed by a condition."""
        return bool(self._database.execute(f"SELECT 1 FROM {table} LIMIT 1").fetchone())

    def add_ranges(self, rows: Iterable[Sequence[object]]) -> None:
        """Adds rows to `ranges`. They lack the rank, which is that of their process's dispatches."""
        ranks = dict(self._database.execute("SELECT DISTINCT process, rank FROM dispatches WHERE rank NOT NULL"))
        self.add_rows("ranges", ((row[0], ranks.get(row[0]), *row[1:]) for row in rows))

    def set_run(self, facts: Mapping[str, object]) -> None:
        with self.writing():
            self._insert("run", [(key, json.dumps(value)) for key, value in facts.items()], "REPLACE")

    def merge(self, folder: Path) -> None:
        with self.writing(), self._transaction():
            self._database.execute(_WITHDRAWN)
            (merge := ShardMerge(self._database)).run(folder)
            self.set_run({key: sorted({*self.fact(key, []), *items}) for key, items in merge.lists.items()})
            if merge.targets:
                self.set_run({TARGETS: self.fact(TARGETS, {}) | merge.targets})
            self._withdraw()
            # A program that the command started may have chosen its own target.
            if (used := self.fact(TARGETS, {})) and self.fact("architecture", "") not in used:
                self.set_run({"architecture": ", ".join(sorted(used))})

    def leave_out(self, dispatches: Iterable[int], note: str) -> None:
        with self.writing(), self._transaction():
            self._database.execute(_WITHDRAWN)
            self._insert("withdrawn", [(number, note) for number in dispatches])
            mixed = mixed_kernels("dispatches", "id NOT IN (SELECT dispatch FROM withdrawn)")
            for table in filter(self.columns, SAMPLED):
                self._database.execute(f"DELETE FROM {table} WHERE kernel IN ({mixed})")
            self._withdraw()
            # A program that the command started may have chosen its own target.
            if (used := self.fact(TARGETS, {})) and self.fact("architecture", "") not in used:
                self.set_run({"architecture": ", ".join(sorted(used))})

    def leave_out_library_kernels(self, is_outside: Callable[[Labels], bool]) -> None:
        """Drops the launches of library kernels by their ranges."""
        with self.writing(), self._transaction():
            for number, facts in self._database.execute("SELECT rowid, facts FROM library_kernels").fetchall():
                if is_outside(stored_records.decode(LibraryKernel, facts).ranges):
                    self._database.execute("DELETE FROM library_kernels WHERE rowid = ?", (number,))

    def leave_out_host_faults(self, is_outside: Callable[[Labels], bool]) -> None:
        """Drops the faults of PyTorch's operations and of host calls by their ranges."""
        query = "SELECT DISTINCT ranges FROM host_faults"
        with self.writing():
            for (labels,) in self._database.execute(query).fetchall() if self.columns("host_faults") else ():
                if is_outside(json_shapes.texts(labels)):
                    self._database.execute("DELETE FROM host_faults WHERE ranges = ?", (labels,))

    def ignore(self, kinds: Iterable[str]) -> None:
        """Marks the faults of these kinds as `--ignore` does in a run."""
        change = "facts = json_insert(facts, '$.ignored', 'option') WHERE kind = ? AND json_valid(facts)"
        with self.writing():
            for table, kind in product(filter(self.columns, ("faults", "host_faults")), kinds):
                self._database.execute(f"UPDATE {table} SET {change}", (kind,))

    def fact(self, key: str, default: object) -> Any:
        row = self._database.execute("SELECT value FROM run WHERE key = ?", (key,)).fetchone()
        return json.loads(row[0]) if row else default

    def _withdraw(self) -> None:
        execute, gone = self._database.execute, "(SELECT dispatch FROM withdrawn)"
        execute(
            "UPDATE dispatches SET analyzers = NULL, tally = NULL, start_ns = NULL, end_ns = NULL,"
            f" note = (SELECT note FROM withdrawn WHERE dispatch = id) WHERE id IN {gone}"
        )
        for table in filter(self.columns, BY_DISPATCH):
            execute(f"DELETE FROM {table} WHERE dispatch IN {gone}")
        measured = "(SELECT kernel FROM dispatches WHERE analyzers IS NOT NULL)"
        for table in filter(self.columns, SAMPLED):
            execute(f"DELETE FROM {table} WHERE kernel NOT IN {measured}")
        for number, *span in execute("SELECT id, first_dispatch, last_dispatch FROM trace").fetchall():
            if within := [row[0] for row in execute("SELECT * FROM withdrawn WHERE dispatch BETWEEN ? AND ?", span)]:
                self._filter_chunk(number, "dispatch_id", within)

    def _filter_chunk(self, number: int, column: str, unwanted: Sequence[object]) -> None:
        from laneprobe.profiles import traces

        (parquet,) = self._database.execute("SELECT parquet FROM trace WHERE id = ?", (number,)).fetchone()
        self._database.execute("DELETE FROM trace WHERE id = ?", (number,))
        try:
            table = traces.decode(parquet)
        except ValueError as error:
            raise damage(self.path, error) from None
        if len(kept := traces.without(table, column, unwanted)):
            self._insert("trace", [(number, *traces.chunk_of(kept))])

    def _insert(self, table: str, rows: list[tuple[Any, ...]], clash: str = "IGNORE") -> None:
        if rows:
            self._database.executemany(f"INSERT OR {clash} INTO {table} VALUES (?{', ?' * (len(rows[0]) - 1)})", rows)

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self._database.execute("BEGIN")
        yield
        self._database.execute("COMMIT")

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Turns a failure to write the profile, or a file beside it, into a `LaneprobeError`."""
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            cause = "the disk is full, or a limit on file size was reached" if "disk" in str(error) else error
            cause = getattr(error, "strerror", None) or cause
            raise LaneprobeError(f"cannot write the results in {self.path.parent.parent}: {cause}") from None
