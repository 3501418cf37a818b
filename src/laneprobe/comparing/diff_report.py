"""The changes between two profiles as text, JSON Lines and rows."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TextIO, TypeVar

from laneprobe.comparing import launch_times
from laneprobe.comparing.changes import Changes, KernelChange, LineChange
from laneprobe.comparing.summaries import AverageCost, KernelSummary, LineSummary
from laneprobe.errors import printable
from laneprobe.reports.wording import INDENT, counted, csv_line, location, title

_OF_KERNEL = ("kernel", "specialization", "engine", "architecture", "cache_line_size", "dispatches", "mean_ns")
_OF_LINE = ("source_file", "line", "source_line", "faults")
_OF_PERFORMANCE = ("speedup", *launch_times.FIELDS)
_OF_COST = (
    "execution_count", "cache_lines_used", "cache_lines_needed", "bytes_fetched", "excess_bytes", "line_use",
    "bank_passes", "bank_conflicts", "may_differ",
)  # fmt: skip
_MOST_NAMES = 8
_SIDES = ("old", "new")
_PAIRED = (*_OF_KERNEL, *_OF_LINE, *_OF_COST, *_OF_PERFORMANCE)
COLUMNS = ("kind", "change", *(f"{side}_{name}" for name in _PAIRED for side in _SIDES), "causes")

Fields = dict[str, object]
_Side = TypeVar("_Side")


def write_json(changes: Changes, out: TextIO) -> None:
    for kernel in changes.kernels:
        record = {side: summary and _of_kernel(summary) | _totals(summary) for side, summary in _sides(kernel)}
        lines = [
            {
                "kind": change.line.kind,
                "change": change.change,
                "old": _of_line(change.old),
                "new": _of_line(change.new),
                "causes": change.causes,
            }
            for change in kernel.lines
        ]
        shapes = [
            {side: shape and launch_times.fields_of(shape) for side, shape in vars(own).items()}
            for own in kernel.shapes
        ]
        print(json.dumps({**record, "lines": lines, "shapes": shapes}), file=out)


def write_csv(changes: Changes, out: TextIO) -> None:
    out.write(csv_line(COLUMNS))
    for row in rows(changes):
        out.write(csv_line(printable(cell) if isinstance(cell, str) else cell for cell in row.values()))


def rows(changes: Changes) -> Iterator[Fields]:
    """The CSV's rows: one for each launch shape and each line, or for a kernel that has neither."""
    for kernel in changes.kernels:
        about = dict.fromkeys(COLUMNS)
        for side, summary in _sides(kernel):
            if summary:
                settings = "; ".join(f"{name}={value}" for name, value in summary.kernel.specialization)
                about |= _prefixed(side, _of_kernel(summary) | {"specialization": settings})
        if not (kernel.lines or kernel.shapes):
            yield about
        for shapes in kernel.shapes:
            old, new = map(launch_times.fields_of, (shapes.old, shapes.new))
            yield about | {"kind": "launch"} | _prefixed("old", old) | _prefixed("new", new)
        for change in kernel.lines:
            sides = _prefixed("old", _of_line(change.old)) | _prefixed("new", _of_line(change.new))
            yield (
                about
                | {"kind": change.line.kind, "change": change.change, "causes": " ".join(change.causes) or None}
                | sides
            )


def _sides(kernel: KernelChange) -> Iterator[tuple[str, KernelSummary | None]]:
    return zip(_SIDES, (kernel.old, kernel.new), strict=True)


def _prefixed(side: str, fields: Fields | None) -> Fields:
    return {f"{side}_{name}": value for name, value in (fields or {}).items()}


def _of_kernel(summary: KernelSummary) -> Fields:
    kernel = summary.kernel
    own = kernel.name, dict(kernel.specialization), kernel.engine, kernel.architecture, kernel.cache_line_size
    return dict(zip(_OF_KERNEL, (*own, summary.dispatches, summary.mean_ns), strict=True))


def _totals(summary: KernelSummary) -> Fields:
    in_global, in_lds = _of_cost(summary.cost("global")), _of_cost(summary.cost("lds"))
    totals = {name: in_lds[name] if name.startswith("bank") else in_global[name] for name in _OF_COST[1:]}
    return totals | {"may_differ": "; ".join(_reasons(summary.cost("global"), summary.cost("lds"))) or None}


def _reasons(*costs: AverageCost | None) -> list[str]:
    """Why the GPU's own counts may differ from these."""
    return sorted({reason for cost in costs if cost and cost.may_differ for reason in cost.may_differ.split("; ")})


def _of_line(line: LineSummary | None) -> Fields | None:
    if line is None:
        return None
    faults = sum(fault.total for fault in line.faults) or None
    own = dict(zip(_OF_LINE, (*line.place.frame[:2], line.text, faults), strict=True))
    return own | _of_cost(line.cost) | {"speedup": line.finding and line.speedup}


def _of_cost(cost: AverageCost | None) -> Fields:
    fields: Fields = dict.fromkeys(_OF_COST)
    if cost and cost.line_size:
        values = cost.executions, cost.used, cost.needed, cost.amount, cost.waste * cost.line_size, cost.use
        fields |= zip(_OF_COST, values, strict=False)
    elif cost:
        fields |= {"execution_count": cost.executions, "bank_passes": cost.used, "bank_conflicts": cost.waste}
    return fields | {"may_differ": cost and cost.may_differ}


def text(changes: Changes, verbose: bool = False) -> Iterator[str]:
    return map(printable, _text(changes, verbose))


def _text(changes: Changes, verbose: bool) -> Iterator[str]:
    yield "Figures are those of one average dispatch, as OLD -> NEW."
    yield from changes.notes
    quiet = []
    for kernel in changes.kernels:
        is_paired = kernel.old and kernel.new
        shown = [
            change for change in kernel.lines if verbose or (change.is_notable and (is_paired or not change.line.cost))
        ]
        if not (verbose or shown or _differs(kernel)):
            is_unsure = any(_reasons(*change.costs) for change in kernel.lines)
            quiet.append("~" * is_unsure + kernel.summary.kernel.short_name)
            continue
        yield ""
        yield from _heading(kernel)
        for change in shown:
            yield ""
            yield from (INDENT + line for line in _entry(change))
    if quiet:
        names = list(dict.fromkeys(quiet))
        listed = ", ".join(names[:_MOST_NAMES]) + ", ..." * (len(names) > _MOST_NAMES)
        yield from ("", f"No change in {counted(len(quiet), 'kernel')}: {listed}")
    if any(_reasons(*change.costs) for kernel in changes.kernels for change in kernel.lines):
        yield from ("", "~ marks counts that may differ from the GPU's own")


def _differs(kernel: KernelChange) -> bool:
    old, new = kernel.old, kernel.new
    if not (old and new) or any(shapes.is_notable for shapes in kernel.shapes):
        return True
    return old.kernel != replace(new.kernel, defined_at=old.kernel.defined_at) or old.mean_ns != new.mean_ns


def _heading(kernel: KernelChange) -> Iterator[str]:
    old, new = kernel.old, kernel.new
    if not (old and new):
        yield f"{title(kernel.summary.kernel)}: measured only in {'NEW' if new else 'OLD'}"
    else:
        yield title(old.kernel)
        if title(new.kernel) != title(old.kernel):
            yield f"-> {title(new.kernel)}"
    targets = _arrow((old, new), lambda summary: f"{summary.kernel.architecture} ({summary.kernel.engine})")
    yield f"{INDENT}target {targets}, dispatches {_arrow((old, new), lambda summary: f'{summary.dispatches:,}')}"
    if any(times := [summary.mean_ns if summary else None for summary in (old, new)]):
        yield f"{INDENT}time {_arrow(times, lambda time: f'{time / 1000:,.1f} us')}"
    yield from (INDENT + line for shapes in kernel.shapes for line in launch_times.lines(shapes))
    for space in ("global", "lds"):
        if any(costs := [summary.cost(space) if summary else None for summary in (old, new)]):
            yield f"{INDENT}{space}: {figures(*costs)}"


def _entry(change: LineChange) -> Iterator[str]:
    old, new = change.old, change.new
    places = [location(line.place, with_column=False) for line in (old, new) if line]
    if old and new and old.place.frame.source_file.rpartition("/")[2] == new.place.frame.source_file.rpartition("/")[2]:
        places = [places[1] + f" (was line {old.place.frame.line})" * (old.place.frame.line != new.place.frame.line)]
    yield f"{change.change}: {change.line.kind} at {' -> '.join(places)}"
    if old and new and old.words != new.words:
        yield from (f"  - {old.text}", f"  + {new.text}")
    elif change.line.text:
        yield INDENT + change.line.text
    yield from (INDENT + line for line in (outcome(change), *change.causes))
    for label, place in change.line.faults[0].other_places if change.line.faults else ():
        if place.stack and place.frame[:2] != change.line.place.frame[:2]:
            yield f"{INDENT}{label} at {location(place, with_column=False)}"
    yield from (f"{INDENT}The GPU's own count may differ: {reason}." for reason in _reasons(*change.costs))


def outcome(change: LineChange) -> str:
    if finding := change.line.finding:
        gains = _arrow((change.old, change.new), lambda line: f"{line.speedup:.1f}x")
        return f"{finding.message.rstrip('.')}; a fix gains {gains}, by the model"
    faults = change.line.faults
    return faults[0].message if faults else figures(*change.costs)


def figures(old: AverageCost | None, new: AverageCost | None) -> str:
    def both(spell: Callable[[AverageCost], str]) -> str:
        return _arrow((old, new), lambda cost: "~" * bool(cost.may_differ) + spell(cost))

    if any(cost and cost.line_size for cost in (old, new)):
        amounts = both(lambda cost: number(cost.amount))
        return f"cache-line use {both(lambda cost: percent(cost.use))}, bytes fetched {amounts}"
    return f"bank conflicts {both(lambda cost: number(cost.waste))}, passes {both(lambda cost: number(cost.used))}"


def _arrow(sides: Sequence[_Side | None], spell: Callable[[_Side], str]) -> str:
    """`OLD -> NEW`, or one of them if they read alike."""
    old, new = (spell(side) if side else None for side in sides)
    return old if old and old == new else f"{old or 'none'} -> {new or 'none'}"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def percent(share: float) -> str:
    """Spells a share. Only what is whole reads as 100%."""
    return f"{min(share, 0.999):.1%}" if share < 1 else "100%"
