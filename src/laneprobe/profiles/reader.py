"""Opening a profile. Dispatches stay on disk until they are asked for, so a long run takes little memory."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from laneprobe.errors import UsageError
from laneprobe.profiles.records import Access, Dispatch, Gap, Kernel, Omission, Place, Site, SourceFrame
from laneprobe.profiles.schema import APPLICATION_ID, FORMAT_VERSION

_HEADER_BYTES = 100
_MEASURED = "(tally IS NOT NULL OR end_ns IS NOT NULL)"


def load(path: str | os.PathLike[str]) -> "Profile":
    """Open a saved profile. Raises `LaneprobeError` for any other file."""
    return Profile(Path(path))


class Profile:
    """The results of one run. It keeps its file open until `close`, or the end of a `with` block."""

    def __init__(self, path: Path) -> None:
        self.path = path
        _check_header(path)
        self._database = sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True, check_same_thread=False)
        try:
            self._read_tables()
        except (ValueError, TypeError, KeyError) as error:
            self.close()
            raise error if isinstance(error, UsageError) else self._damaged(error) from None
        self._tallied = lru_cache(maxsize=256)(self._read_tally)

    def _read_tables(self) -> None:
        run = {key: json.loads(value) for key, value in self._rows("SELECT key, value FROM run")}
        self.command: tuple[str, ...] = tuple(run["command"])
        self.exit_status: int = run["exit_status"]
        """Negative when a signal ended the program."""
        self.analyzers: tuple[str, ...] = tuple(run["analyzers"])
        """Empty when dispatches were only timed."""
        self.engine: str = run["engine"]
        self.architecture: str = run["architecture"]
        self.filters: dict[str, str] = dict(run["filters"])
        """The flags that narrowed what was measured, with their values."""
        self._kernels = {
            number: Kernel(name, tuple(json.loads(specialization).items()), *rest)
            for number, name, specialization, *rest in self._rows("SELECT * FROM kernels")
        }
        self._sites = {(row[0], row[1]): Site(_place(*row[2:5]), *row[5:]) for row in self._rows("SELECT * FROM sites")}
        gaps = (Gap(self._kernels[row[0]], _place(*row[1:4]), *row[4:]) for row in self._rows("SELECT * FROM gaps"))
        self.gaps: tuple[Gap, ...] = tuple(dict.fromkeys(gaps))
        """The instructions of measured kernels that touch memory and were not counted."""

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> "Profile":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def dispatches(self) -> Iterator[Dispatch]:
        """Every launch that was seen, measured or not."""
        columns = (
            f"id, process, kernel, count, grid_x, grid_y, grid_z, submitted_ns, start_ns, end_ns, {_MEASURED}, note"
        )
        for row in self._rows(f"SELECT {columns} FROM dispatches ORDER BY id"):
            number, process, kernel, count, x, y, z, submitted, start, end, measured, note = row
            yield Dispatch(
                number, process, self._kernel(kernel), count, (x, y, z), submitted, start, end, bool(measured), note
            )

    def measured_dispatches(self) -> dict[Kernel, int]:
        """How many launches of each kernel were measured."""
        totals: dict[Kernel, int] = {}
        for kernel, count in self._rows(f"SELECT kernel, sum(count) FROM dispatches WHERE {_MEASURED} GROUP BY kernel"):
            totals[self._kernel(kernel)] = totals.get(self._kernel(kernel), 0) + count
        return totals

    def omissions(self) -> list[Omission]:
        """The launches that were not measured, or only in part."""
        rows = self._rows(
            f"SELECT name, sum(count), {_MEASURED}, note FROM dispatches JOIN kernels ON kernels.id = kernel"
            " WHERE note IS NOT NULL GROUP BY 1, 3, 4 ORDER BY min(dispatches.id)"
        )
        return [Omission(name, count, bool(partial), note) for name, count, partial, note in rows]

    def accesses(self, dispatch: Dispatch | None = None) -> tuple[Access, ...]:
        """The cost of each site that ran, in one dispatch or summed over all. The most waste comes first."""
        if dispatch is not None:
            rows = self._rows("SELECT kernel, tally FROM dispatches WHERE id = ?", dispatch.id)
            return tuple(access for kernel, tally in rows for access in self._tallied(kernel, tally))
        return self._summed(
            self._rows(
                "SELECT kernel, site, sum(executions * n), sum(used * n), sum(ideal * n), sum(bytes_used * n),"
                " sum(misaligned * n) FROM (SELECT kernel, tally, count(*) AS n FROM dispatches GROUP BY 1, 2)"
                " JOIN memory_counts USING (tally) GROUP BY 1, 2"
            )
        )

    def source_line(self, frame: SourceFrame) -> str | None:
        """The text of a line as it was during the run, or None if the file could not be read."""
        file = frame.source_file.encode(errors="backslashreplace").decode()
        return next(
            (text for (text,) in self._rows("SELECT text FROM sources WHERE file = ? AND line = ?", file, frame.line)),
            None,
        )

    def _read_tally(self, kernel: int, tally: int | None) -> tuple[Access, ...]:
        columns = "site, executions, used, ideal, bytes_used, misaligned"
        return self._summed(self._rows(f"SELECT ?, {columns} FROM memory_counts WHERE tally = ?", kernel, tally))

    def _summed(self, rows: Iterable[Any]) -> tuple[Access, ...]:
        sums: dict[tuple[Kernel, Site], list[int]] = {}
        numbers: dict[tuple[Kernel, Site], set[int]] = {}
        for kernel, number, *counts in rows:
            if (kernel, number) not in self._sites:
                raise self._damaged("it counts a site that it does not describe")
            key = self._kernel(kernel), self._sites[kernel, number]
            sums[key] = [a + b for a, b in zip(sums.get(key, [0] * len(counts)), counts, strict=True)]
            numbers.setdefault(key, set()).add(number)
        accesses = (Access(*key, len(numbers[key]), *counts) for key, counts in sums.items())
        return tuple(sorted(accesses, key=lambda access: (-access.waste, access.site.place.frame)))

    def _kernel(self, number: int) -> Kernel:
        if number not in self._kernels:
            raise self._damaged("it names a kernel that it does not describe")
        return self._kernels[number]

    def _rows(self, query: str, *parameters: object) -> Iterator[Any]:
        try:
            # Not `yield from`, which would close the cursor when it is dropped, perhaps after the database.
            for row in self._database.execute(query, parameters):  # noqa: UP028
                yield row
        except sqlite3.ProgrammingError:
            raise
        except sqlite3.DatabaseError as error:
            raise self._damaged(error) from None

    def _damaged(self, cause: object) -> UsageError:
        return UsageError(f"the profile {self.path} is damaged: {cause}")


def _place(stack: str, shown: int, approximate: int) -> Place:
    frames = tuple(SourceFrame(*frame) for frame in json.loads(stack))
    if frames and not 0 <= shown < len(frames):
        raise ValueError("a site shows a frame that it does not have")
    return Place(frames, shown, bool(approximate))


def _check_header(path: Path) -> None:
    try:
        if path.exists() and not path.is_file():
            raise UsageError(f"cannot read the profile {path}: it is not a file")
        with path.open("rb") as file:
            header = file.read(_HEADER_BYTES)
    except OSError as error:
        raise UsageError(f"cannot read the profile {path}: {error.strerror}") from None
    page_size, pages, version, application = (
        int.from_bytes(header[a:b], "big") for a, b in ((16, 18), (28, 32), (60, 64), (68, 72))
    )
    if not header.startswith(b"SQLite format 3\0") or application != APPLICATION_ID:
        raise UsageError(f"{path} is not a laneprobe profile; save one with -o")
    if version > FORMAT_VERSION:
        raise UsageError(
            f"the profile {path} has format {version}, and this laneprobe reads up to {FORMAT_VERSION}; upgrade it"
        )
    if path.stat().st_size < page_size * pages:
        raise UsageError(f"the profile {path} is truncated")
