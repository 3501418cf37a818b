"""Sums by range: a tree for people, and with `--by-range` a row for each kernel in each nest of ranges."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TextIO

from laneprobe.profiles import names
from laneprobe.profiles.ranges import Labels, RangeUse
from laneprobe.profiles.reader import Profile
from laneprobe.reports.wording import counted, csv_line, heading, table

_MOST_RANGES, _MOST_KERNELS = 12, 4
_NO_RANGE = "(in no range)"
_FIELDS = {
    names.DISPATCH_TIMING: ("duration_ns",),
    names.MEMORY_ANALYSIS: ("cache_lines_used", "excess_cache_lines", "bank_passes", "bank_conflicts"),
    names.SANITIZE: ("faulty_dispatches",),
}
_ABOUT = (
    "ranges", "kernel", "specialization", "engine", "architecture", "cache_line_size", "dispatch_count",
    "dispatches_not_measured",
)  # fmt: skip


def _fields(analyzers: Sequence[str]) -> list[str]:
    return [field for analyzer in analyzers for field in _FIELDS.get(analyzer, ())]


def _rows(profile: Profile, analyzers: Sequence[str]) -> Iterator[dict[str, object]]:
    """A kernel that was never measured in a range has no sums there, which is not the same as 0."""
    for use in profile.range_uses():
        kernel = use.kernel
        about = list(use.ranges), kernel.name, dict(kernel.specialization), kernel.engine, kernel.architecture
        row = dict(
            zip(_ABOUT, (*about, kernel.cache_line_size, use.measured, use.dispatches - use.measured), strict=True)
        )
        yield row | {field: getattr(use, field) if use.measured else None for field in _fields(analyzers)}


def write_json(profile: Profile, analyzers: Sequence[str], out: TextIO) -> None:
    out.writelines(json.dumps(row) + "\n" for row in _rows(profile, analyzers))


def write_csv(profile: Profile, analyzers: Sequence[str], out: TextIO) -> None:
    out.write(csv_line([*_ABOUT, *_fields(analyzers)]))
    out.writelines(csv_line(map(_cell, row.values())) for row in _rows(profile, analyzers))


def _cell(value: object) -> object:
    value = [f"{name}={item}" for name, item in value.items()] if isinstance(value, dict) else value
    return "; ".join(value) if isinstance(value, list) else value


class _Node:
    """A range, with all that was launched in it or in those within it."""

    def __init__(self) -> None:
        self.sums: Counter[str] = Counter()
        self.ranges: dict[str, _Node] = {}
        self.kernels: dict[str, _Node] = {}

    def add(self, use: RangeUse, labels: Labels, sums: dict[str, int]) -> None:
        node = self
        for label in labels:
            (node := node.ranges.setdefault(label, _Node())).sums.update(sums)
        node.kernels.setdefault(use.kernel.name, _Node()).sums.update(sums)

    def descendants(self) -> Iterator["_Node"]:
        for node in self.ranges.values():
            yield node
            yield from node.descendants()

    def weight(self) -> tuple[int, ...]:
        """No range weighs less than one within it."""
        sums = self.sums
        waste = sums["excess_cache_lines"] + sums["bank_conflicts"]
        return sums["faulty_dispatches"], waste, sums["duration_ns"], sums["measured"]


def text(profile: Profile, analyzers: Sequence[str], everything: bool) -> Iterator[str]:
    if not profile.has_ranges:
        return
    root, fields = _Node(), ["measured", "dispatches", *_fields(analyzers)]
    for use in profile.range_uses():
        root.add(use, use.ranges or (_NO_RANGE,), {field: getattr(use, field) or 0 for field in fields})
    ranked = sorted(root.descendants(), key=_Node.weight, reverse=True)
    shown, unit = (
        set(ranked if everything else ranked[:_MOST_RANGES]),
        "sectors" if profile.engine == "nvidia" else "lines",
    )
    columns = {"duration_ns": "ms", "excess_cache_lines": f"excess {unit}", "bank_conflicts": "conflicts"}
    columns = {field: name for field, name in (columns | {"faulty_dispatches": "faulty"}).items() if field in fields}
    has_left_out = any(node.sums["dispatches"] > node.sums["measured"] for node in root.ranges.values())

    def row(name: str, sums: Counter[str]) -> list[object]:
        figures = [sums[field] / 1e6 if field == "duration_ns" else sums[field] for field in columns]
        left_out = [sums["dispatches"] - sums["measured"]] * has_left_out
        return [name, sums["measured"], *left_out, *(figure if sums["measured"] else None for figure in figures)]

    def rows(node: _Node, indent: str) -> Iterator[list[object]]:
        kernels = sorted(node.kernels.items(), key=lambda item: item[1].weight(), reverse=True)
        if not everything and len(rest := kernels[_MOST_KERNELS - 1 :]) > 1:
            kernels[_MOST_KERNELS - 1 :] = [(counted(len(rest), "more kernel"), others := _Node())]
            others.sums = sum((one.sums for _, one in rest), Counter[str]())
        yield from (row(f"{indent}- {name}", kernel.sums) for name, kernel in kernels)
        for label, inner in node.ranges.items():
            if inner in shown:
                yield row(indent + (label or '""'), inner.sums)
                yield from rows(inner, indent + "  ")

    yield from heading("Ranges")
    headings = ["range, and - kernel", "launches", *["left out"] * has_left_out, *columns.values()]
    yield from table(headings, list(rows(root, "")))
    if hidden := len(ranked) - len(shown):
        yield f"{counted(hidden, 'smaller range')} not shown; add --all"
