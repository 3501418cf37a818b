"""Each process appends its results to a shard of its own, and the parent merges the shards into a profile.

A shard is JSON Lines, `[kind, *fields]`. Kernels count from 1 in each shard, and dispatches across the run. A record
goes into a mapped window of the file as soon as it is known, so a process that dies loses nothing that it had measured,
and a launch needs no system call. What a window has left over stays 0.

A *known launch* has the kernel, the grid and the results of an earlier dispatch. Most launches of a long program
are known, so they go into a second file as records of 16 bytes.
"""

import json
import mmap
import os
import struct
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from laneprobe.errors import say
from laneprobe.profiles.records import Block, Kernel, Place, Site

SUFFIX, _CUT_SUFFIX, _KNOWN_SUFFIX = ".shard", ".lost", ".known"
UNFINISHED = "the program ended before the launch's results arrived"
_COUNTER = "dispatches"
"""A file that grows by a byte for each launch of any process."""
_OPEN = os.O_RDWR | os.O_CREAT | os.O_CLOEXEC
_WINDOW_BYTES = 1 << 16
_NUMBERED_SINGLY, _NUMBERS_AT_ONCE = 256, 64
_REMEMBERED_TALLIES = 1024
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_KNOWN = struct.Struct("QII")
"""The time of a known launch, its dispatch and the earlier one."""

Rows = Sequence[Sequence[object]]
Tally = tuple[tuple[int, ...], ...]
"""The rows of `memory_counts` for one dispatch, without their first column."""


class _MappedFile:
    """A file that grows by mapped windows. It is opened at the first record."""

    def __init__(self, path: Path, on_error: Callable[[OSError], None]) -> None:
        self._path, self._on_error = path, on_error
        self._file: int | None = None
        self.window, self._is_closed = mmap.mmap(-1, 1), False

    def open(self) -> int:
        if self._file is None:
            self._file = os.open(self._path, _OPEN, 0o600)
        return self._file

    def close(self) -> None:
        file, self._file, self._is_closed = self._file, None, True
        self.window.close()
        if file is not None:
            os.close(file)

    def append(self, record: bytes) -> None:
        try:
            self.window.write(record)
        except ValueError:
            if not self._is_closed:
                self._append_in_new_window(record)

    def _append_in_new_window(self, record: bytes) -> None:
        try:
            file, size = self.open(), -(-len(record) // _WINDOW_BYTES) * _WINDOW_BYTES
            start = -(-os.fstat(file).st_size // _WINDOW_BYTES) * _WINDOW_BYTES
            # Taking the space now turns a full disk into an error, where a later write would get SIGBUS.
            os.posix_fallocate(file, start, size)
            self.window = mmap.mmap(file, size, offset=start)
        except OSError as error:
            self._on_error(error)
        else:
            self.window.write(record)


class ShardWriter:
    """Appends one process's records to its shard. A full disk raises nothing; `was_cut_short` tells the parent."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._kernels = self._dispatches = self._first_number = 0
        self._tallies: dict[object, int] = {}
        self._paths: dict[tuple[str, ...], int] = {}
        self._check_sets: dict[Rows, int] = {}
        self._numbers: Iterator[int] = iter(())
        self._counter: int | None = None
        self._growing = threading.RLock()
        self._lines, self._known = (_MappedFile(own, self.give_up) for own in (path, path.with_suffix(_KNOWN_SUFFIX)))
        self._append = self._lines.append
        try:
            self._counter = os.open(path.with_name(_COUNTER), _OPEN | os.O_APPEND, 0o600)
            self._lines.open()
        except OSError as error:
            self.give_up(error)

    @classmethod
    def of_this_process(cls, folder: Path, program: int | None = None) -> "ShardWriter":
        """A new shard in the folder. A helper process writes under the number of its `program`."""
        return cls(folder / f"{time.time_ns():020d}-{program or os.getpid()}{SUFFIX}")

    def close(self) -> None:
        counter, self._counter = self._counter, None
        self._lines.close()
        self._known.close()
        if counter is not None:
            os.close(counter)

    def give_up(self, error: OSError) -> None:
        say(f"cannot record results in {self.path.parent}: {error.strerror}; the program goes on unmeasured")
        self.close()
        with suppress(OSError):
            # Neither takes any space.
            if self.path.exists():
                self.path.rename(self.path.with_suffix(_CUT_SUFFIX))
            else:
                os.link(self.path.with_name(_COUNTER), self.path.with_suffix(_CUT_SUFFIX))

    def add_kernel(self, kernel: Kernel) -> int:
        self._kernels += 1
        target = kernel.engine, kernel.architecture, kernel.cache_line_size
        origin = kernel.origin and json.dumps(kernel.origin._asdict())
        self._write("target", kernel.architecture, kernel.vendor, kernel.wave_size)
        self._write("kernel", self._kernels, kernel.name, json.dumps(dict(kernel.specialization)), *target, origin)
        return self._kernels

    def set_rank(self, rank: int) -> None:
        """Sets the rank of all the shard's dispatches."""
        self._write("rank", rank)

    def add_to_list(self, key: str, item: str) -> None:
        """Adds an item to a list in the table `run`, which holds each item once."""
        self._write("listed", key, item)

    def add_site(self, kernel: int, number: int, site: Site) -> None:
        access = site.instruction, site.memory_space, site.access_type, site.bytes, site.evidence
        self._write("site", kernel, number, *_place(site.place), *access, site.second_offset, site.may_differ)
        if site.made_by:
            self._write("makers", kernel, [(number, site.made_by)])

    def forget(self, table: str, kernel: int) -> None:
        """Drop the kernel's rows in a table of `BY_SITE`."""
        self._write("forgotten", kernel, table)

    def add_block(self, kernel: int, block: Block) -> None:
        self._write("block", kernel, block.number, json.dumps(block.lines), block.instructions)

    def add_gap(self, kernel: int, place: Place, instruction: str, reason: str) -> None:
        self._write("gap", kernel, *_place(place), instruction, reason)

    def add_source(self, file: str, line: int, text: str) -> None:
        self._write("sources", file, line, text)

    def add_dispatch(self, kernel: int, grid: Sequence[int], note: str | None = None, time_ns: int = 0) -> int:
        """Records a launch of now or of that time, and gives its id. With no note, its results are to follow."""
        dispatch = next(self._numbers, 0) or self._take_numbers()
        # This runs for every launch, so it does without the JSON encoder.
        (x, y, z), reason = grid, json.dumps(note) if note else "null"
        self._append(f'\n["dispatch",{dispatch},{kernel},{x},{y},{z},{time_ns or time.time_ns()},{reason}]'.encode())
        return dispatch

    def add_known(self, earlier: int, time_ns: int = 0) -> int:
        """Records a known launch, and gives its id. Unlike the other methods, it needs no lock of the caller's."""
        dispatch = next(self._numbers, 0) or self._take_numbers()
        record = _KNOWN.pack(time_ns or time.time_ns(), dispatch, earlier)
        try:
            self._known.window.write(record)
        except ValueError:
            with self._growing:
                self._known.append(record)
        return dispatch

    def set_ranges(self, dispatch: int, labels: tuple[str, ...]) -> None:
        """Records a dispatch's ranges. Dispatches in the same ones share a path, with the id of the first."""
        if labels not in self._paths:
            if len(self._paths) == _REMEMBERED_TALLIES:
                self._paths.clear()
            self._paths[labels] = dispatch
            self._write("range_paths", dispatch, json.dumps(labels))
        self._append(b'\n["dispatch_ranges",%d,%d]' % (dispatch, self._paths[labels]))

    def set_checks(self, dispatch: int, checks: tuple[tuple[object, ...], ...]) -> None:
        """Records a dispatch's checks. Dispatches with the same ones share a set, with an id of its own."""
        if checks not in self._check_sets:
            # A dispatch whose checks are replaced may have given its id to a set already.
            is_taken = dispatch in self._check_sets.values()
            self._check_sets[checks] = (next(self._numbers, 0) or self._take_numbers()) if is_taken else dispatch
            self._write("check_sets", self._check_sets[checks], json.dumps(checks))
        self._append(b'\n["dispatch_checks",%d,%d]' % (dispatch, self._check_sets[checks]))

    def add_host_checks(self, checks: Rows) -> None:
        self._write("host_checks", json.dumps(checks))

    def add_host_fault(self, time_ns: int, name: str, ranges: Sequence[str], row: Sequence[object]) -> None:
        self._write("host_fault", time_ns, name, json.dumps(ranges), *row)

    def add_shape(self, dispatch: int, kernel: int, facts: str) -> None:
        """Records a launch shape, under the id of the launch that is analysed for it."""
        self._write("shape", dispatch, kernel, facts)
        self.set_shape(dispatch, dispatch, False)

    def set_shape(self, dispatch: int, shape: int, is_similar: bool) -> None:
        self._append(b'\n["dispatch_shapes",%d,[[%d,%d]]]' % (dispatch, shape, is_similar))

    def add_repeat(self, kernel: int, grid: Sequence[int], shape: int, is_similar: bool, time_ns: int = 0) -> int:
        """Records an uninstrumented launch for which a shape's analysis stands, and gives its id."""
        dispatch = next(self._numbers, 0) or self._take_numbers()
        fields = dispatch, kernel, *grid, time_ns or time.time_ns(), shape, is_similar
        self._append(b'\n["repeat",%d,%d,%d,%d,%d,%d,%d,%d]' % fields)
        return dispatch

    def add_library_kernel(self, facts: str) -> None:
        self._write("library_kernel", facts)

    def add_rows(self, table: str, dispatch: int, rows: Rows) -> None:
        """Adds a dispatch's rows to a table, or for a table of `BY_SITE` a kernel's."""
        self._write(table, dispatch, rows)

    def set_measured(
        self,
        dispatch: int,
        analyzers: Sequence[str],
        tally: Tally | None,
        note: str | None,
        count: int = 1,
        known: tuple[int, tuple[int, ...]] | None = None,
    ) -> None:
        """Records a dispatch's counts. Dispatches with equal ones share a tally, with the id of the first.

        `known` is an earlier dispatch, whose counts the merge adds, and the sites at which it does not.
        """
        key = (tally, known, count) if known else tally
        if tally is not None and key not in self._tallies:
            if len(self._tallies) == _REMEMBERED_TALLIES:
                self._tallies.clear()
            # A graph's dispatch may have given its id to a tally of fewer replays, so it takes one that is unused.
            self._tallies[key] = dispatch if count == 1 else next(self._numbers, 0) or self._take_numbers()
            self.add_rows("memory_counts", self._tallies[key], tally)
            if known:
                self._write("partial", self._tallies[key], *known, count)
        shared = "null" if tally is None else self._tallies[key]
        names, reason = _analyzers_field(*analyzers), _encode(note) if note else "null"
        self._append(f'\n["measured",{dispatch},{names},{shared},{reason},{count}]'.encode())

    def set_same(self, pairs: Rows, have_run: bool) -> None:
        self._write("same", pairs, have_run)

    def set_gpu_fault(self) -> None:
        self._write("gpu_fault", True)

    def set_times(self, dispatch: int, start_ns: int, end_ns: int) -> None:
        self._write("timed", dispatch, start_ns, end_ns)

    def withdraw(self, dispatch: int, note: str) -> None:
        """Leave a dispatch out after all, whether or not its results have arrived."""
        self._write("withdrawn", dispatch, note)

    def _write(self, *record: object) -> None:
        # A line starts with its newline, so that one appended after a torn record still stands alone.
        self._append(b"\n" + _encode(record).encode())

    def takes_turns(self) -> bool:
        """Whether ids are still taken singly, and another shard has taken one since the first."""
        if self._counter is None or not 0 < self._dispatches < _NUMBERED_SINGLY:
            return False
        return os.fstat(self._counter).st_size >= self._first_number + self._dispatches

    def _take_numbers(self) -> int:
        """Reserves dispatch ids, and gives the first. A busy process takes many, so some may stay unused."""
        count = 1 if self._dispatches < _NUMBERED_SINGLY else _NUMBERS_AT_ONCE
        self._dispatches += count
        try:
            with self._growing:
                if self._counter is not None:
                    count = os.write(self._counter, bytes(count))
                    last = os.lseek(self._counter, 0, os.SEEK_CUR)
                    self._numbers = iter(range(last - count + 2, last + 1))
                    self._first_number = self._first_number or last
                    return last - count + 1
        except OSError as error:
            self.give_up(error)
        return 0


@cache
def _analyzers_field(*analyzers: str) -> str:
    return _encode(json.dumps(analyzers))


def _place(place: Place) -> tuple[str, int, bool]:
    return json.dumps(place.stack), place.shown, place.approximate


def files_in(folder: Path) -> list[Path]:
    return sorted([*folder.glob(f"*{SUFFIX}"), *folder.glob(f"*{_CUT_SUFFIX}")])


def was_cut_short(folder: Path) -> bool:
    """Whether a process could not write all of its results. Its shard still has the earlier ones."""
    return any(folder.glob(f"*{_CUT_SUFFIX}"))


def known_launches(folder: Path) -> Iterator[tuple[int, ...]]:
    """The time, the dispatch and the earlier dispatch of each."""
    for path in folder.glob(f"*{_KNOWN_SUFFIX}"):
        with path.open("rb") as file:
            while len(window := file.read(_WINDOW_BYTES)) == _WINDOW_BYTES:
                yield from filter(all, _KNOWN.iter_unpack(window))


def read_all(folder: Path) -> Iterator[tuple[int, Iterator[list[Any]]]]:
    """The process and the records of each shard."""
    for shard in files_in(folder):
        yield int(shard.stem.partition("-")[2]), _records(shard)


def _records(shard: Path) -> Iterator[list[Any]]:
    with shard.open("rb") as file:
        while lines := file.readlines(_WINDOW_BYTES):
            yield from _parsed([record for line in lines if (record := line.rstrip(b"\0\n"))])


def _parsed(lines: Sequence[bytes]) -> list[list[Any]]:
    """Many lines at once take a fraction of the time."""
    with suppress(ValueError):
        if len(records := json.loads(text := b"[%b]" % b",".join(lines))) == len(lines):
            return [list(map(storable, record)) for record in records] if b"\\ud" in text else records
    # A line was torn by a kill. Its dispatch keeps the note that says its results did not arrive.
    return [record for line in lines for record in _parsed([line])] if len(lines) > 1 else []


def storable(field: Any) -> Any:
    """A field as SQLite and Parquet take it: without the surrogates of a file name that is not UTF-8."""
    return field.encode(errors="backslashreplace").decode() if isinstance(field, str) and not field.isascii() else field
