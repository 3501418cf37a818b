"""The ranges of a run: their times, and the sums of the dispatches inside them."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from laneprobe.notes import is_still_whole
from laneprobe.profiles import json_shapes
from laneprobe.profiles.database import Database
from laneprobe.profiles.records import Kernel

Labels = tuple[str, ...]
"""Those of the ranges that were open around a launch, the outermost first."""
_PATH = "(SELECT path FROM dispatch_ranges WHERE dispatch = id)"
LABELS = "(SELECT labels FROM dispatch_ranges JOIN range_paths ON range_paths.id = path WHERE dispatch = dispatches.id)"
"""A column for a query of `dispatches`. `labels_of` reads it."""
SAMPLED = ("samples", "trails", "other_trails", "diagnoses")
_COSTS = {"global": ("cache_lines_used", "excess_cache_lines"), "lds": ("bank_passes", "bank_conflicts")}
_NOT_IGNORED = "CASE WHEN json_valid(facts) THEN json_extract(facts, '$.ignored') END IS NULL"


@dataclass(frozen=True)
class Range:
    """A range of the program, or a moment that it noted. Times are those of the host's clock, as a dispatch's are."""

    process: int
    rank: int | None
    thread: int
    kind: Literal["range", "mark", "pause", "resume", "name"]
    """With `name`, the label names the thread."""
    label: str
    start_ns: int
    end_ns: int | None
    """None for a range that was still open at the end, and for every other kind."""


@dataclass(frozen=True)
class RangeUse:
    """The launches of a kernel whose open ranges were exactly these."""

    ranges: Labels
    kernel: Kernel
    dispatches: int
    """All of them. The sums are of those that were measured."""
    measured: int
    duration_ns: int | None
    """None unless they were timed."""
    cache_lines_used: int
    excess_cache_lines: int
    bank_passes: int
    bank_conflicts: int
    faulty_dispatches: int
    in_part: int = 0
    """How many of the measured launches may have made accesses that MemoryAnalysis's sums lack."""
    uncounted: frozenset[str] = frozenset()
    """The names of the sums that are 0 only because no such access was counted."""
    may_differ: frozenset[str] = frozenset()
    """The names of the sums that may differ from the GPU's own counts."""
    gpu_time_us: float | None = None
    """Performance's time of these launches, measured or modelled."""

    def known(self, name: str) -> int | None:
        """One of the sums, or None if nothing was measured for it."""
        return getattr(self, name) if self.measured and name not in self.uncounted else None


def labels_of(database: Database, column: str | None) -> Labels:
    try:
        return json_shapes.texts(column) if column else ()
    except ValueError:
        raise database.damaged("its ranges cannot be read") from None


def paths(database: Database) -> dict[int, Labels]:
    rows = database.rows("SELECT id, labels FROM range_paths ORDER BY id")
    return {number: labels_of(database, labels) for number, labels in rows}


def mixed_kernels(dispatches: str, is_kept: str) -> str:
    """A query for the kernels whose launches cost something else outside a part, and may have given their samples."""
    tallies = f"SELECT kernel, tally FROM {dispatches} WHERE tally NOT NULL"
    return f"SELECT kernel FROM ({tallies} EXCEPT {tallies} AND {is_kept})"


def is_inside(labels: Labels, wanted: str | Sequence[str] | re.Pattern[str]) -> bool:
    if isinstance(wanted, re.Pattern):
        return any(map(wanted.search, labels))
    if isinstance(wanted, str):
        return wanted in labels
    return labels[: len(wanted)] == tuple(wanted) if wanted else not labels


def narrow(database: Database, keeps: Callable[[Labels], bool]) -> None:
    """Hides the other ranges' dispatches from this connection. SQLite looks among its own views first."""
    kept = [int(number) for number, labels in paths(database).items() if keeps(labels)] + [0] * keeps(())
    condition = f"coalesce({_PATH}, 0) IN ({', '.join(map(str, kept))})"
    whole = f"({database.whole('dispatches')})"
    database.define_view("dispatches", f"SELECT * FROM {whole} WHERE {condition}")
    host_faults = f"({database.whole('host_faults')})"
    texts = [text for (text,) in database.rows(f"SELECT DISTINCT ranges FROM {host_faults}")]
    inside = ", ".join(f"'{text.encode().hex().upper()}'" for text in texts if keeps(labels_of(database, text)))
    database.define_view("host_faults", f"SELECT * FROM {host_faults} WHERE hex(ranges) IN ({inside})")
    for table in SAMPLED:
        mixed = mixed_kernels(whole, condition)
        database.define_view(table, f"SELECT * FROM ({database.whole(table)}) WHERE kernel NOT IN ({mixed})")


def uses(
    database: Database, kernel_of: Callable[[int], Kernel], leaves_out: Callable[[Kernel, str], bool]
) -> list[RangeUse]:
    """The sums by range and kernel, in launch order. `leaves_out` says if a kernel's counts may lack accesses."""
    known = paths(database)
    space = "(SELECT memory_space FROM sites WHERE sites.kernel = launches.kernel AND number = site)"
    costs = ", ".join(
        f"(SELECT coalesce(sum({cost}), 0) FROM memory_counts WHERE tally = launches.tally AND {space} = '{name}')"
        for name in _COSTS
        for cost in ("used", "used - ideal")
    )
    marked = "(SELECT may_differ FROM sites WHERE sites.kernel = launches.kernel AND number = site) IS NOT NULL"
    unsure = f"(SELECT group_concat(DISTINCT {space}) FROM memory_counts WHERE tally = launches.tally AND {marked})"
    is_measured = "(analyzers IS NOT NULL)"
    rows = database.rows(
        f"SELECT path, kernel, total, measured, duration, faulty, n, tally, note, {unsure}, {costs} FROM ("
        f"SELECT {_PATH} AS path, kernel, tally, note, min(submitted_ns) AS first, count(*) AS n,"
        f" sum(count) AS total, sum(count * {is_measured}) AS measured, sum(end_ns - start_ns) AS duration,"
        f" sum({is_measured} AND id IN (SELECT dispatch FROM faults WHERE {_NOT_IGNORED})) AS faulty"
        " FROM dispatches GROUP BY path, kernel, tally, note"
        ") AS launches ORDER BY first"
    )
    sums: dict[tuple[Labels, Kernel], list[int]] = {}
    durations: dict[tuple[Labels, Kernel], int] = {}
    doubtful: dict[tuple[Labels, Kernel], set[str]] = {}
    may_differ: dict[tuple[Labels, Kernel], set[str]] = {}
    for path, kernel, total, measured, duration, faulty, times, tally, note, spaces, *each in rows:
        key = known.get(path, ()), kernel_of(kernel)
        may_differ.setdefault(key, set()).update(*(_COSTS[space] for space in _COSTS if space in (spaces or "")))
        is_whole = tally is not None and is_still_whole(note or "")
        lacking = {space for space in _COSTS if measured and (not is_whole or leaves_out(key[1], space))}
        doubtful.setdefault(key, set()).update(lacking)
        in_part = measured * bool(lacking and (tally is not None or note))
        more = total, measured, *(times * cost for cost in each), faulty, in_part
        sums[key] = [a + b for a, b in zip(sums.get(key, [0] * len(more)), more, strict=True)]
        if duration is not None:
            durations[key] = durations.get(key, 0) + duration
    found = [
        RangeUse(*key, total, measured, durations.get(key), lines, excess, passes, conflicts, faulty, in_part)
        for key, (total, measured, lines, excess, passes, conflicts, faulty, in_part) in sums.items()
    ]
    return [_with_doubts(use, doubtful[key], may_differ[key]) for key, use in zip(sums, found, strict=True)]


def _with_doubts(use: RangeUse, spaces: Iterable[str], may_differ: Iterable[str]) -> RangeUse:
    empty = (_COSTS[space] for space in spaces if not getattr(use, _COSTS[space][0]))
    return replace(use, uncounted=frozenset().union(*empty), may_differ=frozenset(may_differ))
