"""Each process appends its results to a shard of its own, and the parent merges the shards into a profile.

A shard is JSON Lines, `[kind, *fields]`, with ids that count from 1 in each shard. A record is written with one system
call as soon as it is known, so a process that dies loses nothing that it had measured.
"""

import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from laneprobe.errors import LaneprobeError
from laneprobe.profiles.records import Kernel, Place, Site
from laneprobe.profiles.schema import APPLICATION_ID, FORMAT_VERSION, TABLES

SUFFIX = ".shard"
UNFINISHED = "the program ended before the launch's results arrived"
_REMEMBERED_TALLIES = 1024

Tally = tuple[tuple[int, ...], ...]
"""The rows of `memory_counts` for one dispatch, without their first column."""


class ShardWriter:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_CLOEXEC, 0o600)
        self._kernels = self._dispatches = 0
        self._tallies: dict[Tally, int] = {}

    @classmethod
    def of_this_process(cls, folder: Path) -> "ShardWriter":
        return cls(folder / f"{time.time_ns():020d}-{os.getpid()}{SUFFIX}")

    def close(self) -> None:
        os.close(self._file)

    def add_kernel(self, kernel: Kernel) -> int:
        self._kernels += 1
        specialization = json.dumps(dict(kernel.specialization))
        self._write(
            "kernel",
            self._kernels,
            kernel.name,
            specialization,
            kernel.engine,
            kernel.architecture,
            kernel.cache_line_size,
        )
        return self._kernels

    def add_site(self, kernel: int, number: int, site: Site) -> None:
        self._write(
            "site",
            kernel,
            number,
            *_place(site.place),
            site.instruction,
            site.memory_space,
            site.access_type,
            site.bytes,
            site.evidence,
        )

    def add_gap(self, kernel: int, place: Place, instruction: str, reason: str) -> None:
        self._write("gap", kernel, *_place(place), instruction, reason)

    def add_source(self, file: str, line: int, text: str) -> None:
        self._write("source", file, line, text)

    def add_dispatch(self, kernel: int, grid: Sequence[int], note: str = UNFINISHED) -> int:
        self._dispatches += 1
        self._write("dispatch", self._dispatches, kernel, *grid, time.time_ns(), note)
        return self._dispatches

    def set_tally(self, dispatch: int, tally: Tally, note: str | None = None) -> None:
        """Dispatches with equal counts share a tally, which takes the id of the first of them."""
        if tally not in self._tallies:
            if len(self._tallies) == _REMEMBERED_TALLIES:
                self._tallies.clear()
            self._tallies[tally] = dispatch
            self._write("tally", dispatch, tally)
        self._write("counted", dispatch, self._tallies[tally], note)

    def set_times(self, dispatch: int, start_ns: int, end_ns: int, note: str | None = None) -> None:
        self._write("timed", dispatch, start_ns, end_ns, note)

    def withdraw(self, dispatch: int, note: str) -> None:
        """Leave a dispatch out after all, whether or not its results have arrived."""
        self._write("withdrawn", dispatch, note)

    def _write(self, *record: object) -> None:
        # A line starts with its newline, so that one appended after a torn record still stands alone.
        data = b"\n" + json.dumps(record, separators=(",", ":")).encode()
        try:
            while data:
                data = data[os.write(self._file, data) :]
        except OSError as error:
            raise LaneprobeError(f"cannot record results in {self.path.parent}: {error.strerror}") from None


def _place(place: Place) -> tuple[str, int, bool]:
    return json.dumps(place.stack), place.shown, place.approximate


def merge(folder: Path, path: Path, run: Mapping[str, object]) -> None:
    """Write a new profile at `path` from the shards in `folder`. Dispatch ids go on from one process to the next."""
    with closing(sqlite3.connect(path)) as database:
        database.executescript(
            f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA application_id = {APPLICATION_ID};"
            f"PRAGMA user_version = {FORMAT_VERSION}; {TABLES}"
        )
        database.executemany("INSERT INTO run VALUES (?, ?)", [(key, json.dumps(value)) for key, value in run.items()])
        for shard in sorted(folder.glob(f"*{SUFFIX}")):
            _merge_shard(database, int(shard.stem.partition("-")[2]), _records(shard))
        database.commit()


def _records(shard: Path) -> Iterator[list[Any]]:
    with shard.open("rb") as lines:
        for line in lines:
            try:
                yield [_storable(field) for field in json.loads(line)]
            except ValueError:
                # Torn by a kill or a full disk. Its dispatch keeps the note that says its results did not arrive.
                continue


def _storable(field: object) -> object:
    return field.encode(errors="backslashreplace").decode() if isinstance(field, str) and not field.isascii() else field


def _merge_shard(database: sqlite3.Connection, process: int, records: Iterable[list[Any]]) -> None:
    kernels, dispatches = (
        database.execute(f"SELECT coalesce(max(id), 0) FROM {table}").fetchone()[0]
        for table in ("kernels", "dispatches")
    )
    withdrawn = []
    for kind, first, *rest in filter(None, records):
        match kind:
            case "kernel" | "site" | "gap":
                database.execute(f"INSERT INTO {kind}s VALUES (?{', ?' * len(rest)})", (kernels + first, *rest))
            case "source":
                database.execute("INSERT OR IGNORE INTO sources VALUES (?, ?, ?)", (first, *rest))
            case "dispatch":
                row = (dispatches + first, process, kernels + rest[0], *rest[1:])
                database.execute("INSERT INTO dispatches VALUES (?, ?, ?, 1, ?, ?, ?, ?, NULL, NULL, NULL, ?)", row)
            case "tally":
                rows = [(dispatches + first, *counts) for counts in rest[0]]
                database.executemany("INSERT OR IGNORE INTO memory_counts VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
            case "counted":
                database.execute(
                    "UPDATE dispatches SET tally = ?, note = ? WHERE id = ?",
                    (dispatches + rest[0], rest[1], dispatches + first),
                )
            case "timed":
                database.execute(
                    "UPDATE dispatches SET start_ns = ?, end_ns = ?, note = ? WHERE id = ?", (*rest, dispatches + first)
                )
            case "withdrawn":
                withdrawn.append((*rest, dispatches + first))
    database.executemany(
        "UPDATE dispatches SET tally = NULL, start_ns = NULL, end_ns = NULL, note = ? WHERE id = ?", withdrawn
    )
