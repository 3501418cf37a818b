"""What changed between two profiles, kernel by kernel and line by line."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from laneprobe.comparing.causes import why_worse
from laneprobe.comparing.launch_times import ShapeChange, pair_shapes
from laneprobe.comparing.pairs import Pair, pair_kernels, pair_lines
from laneprobe.comparing.summaries import AverageCost, KernelSummary, LineSummary, host_summary, summarise
from laneprobe.errors import UsageError
from laneprobe.profiles import names
from laneprobe.profiles.performance import LEAST_SPEEDUP
from laneprobe.profiles.reader import Profile
from laneprobe.reports import sanitize
from laneprobe.reports.completeness import unanalysed
from laneprobe.reports.other_kernels import all_not_measured

DEFAULT_TOLERANCE = 0.02
"""Addresses that come from random data move a count by about a percent."""

Change = Literal["worse", "added", "better", "removed", "same"]
_ORDER = ("worse", "added", "better", "removed", "same")


@dataclass(frozen=True)
class LineChange:
    """One source line in the old and the new profile."""

    old: LineSummary | None
    new: LineSummary | None
    change: Change
    """`better` and `worse` go by use, which neither the number of launches nor the size of the problem moves."""
    causes: tuple[str, ...] = ()
    """Why an access is worse, as far as the profiles show it."""

    @property
    def is_notable(self) -> bool:
        """Whether it changed in its use, or in the amount that it moves. A finding must matter on one side."""
        old, new = self.costs
        if self.line.finding and all(line.speedup < LEAST_SPEEDUP for line in (self.old, self.new) if line):
            return False
        return self.change != "same" or bool(old and new and abs(new.amount - old.amount) > old.amount / 50)

    @property
    def line(self) -> LineSummary:
        """The new one, if there is one."""
        line = self.new or self.old
        assert line is not None
        return line

    @property
    def costs(self) -> tuple[AverageCost | None, AverageCost | None]:
        return self.old.cost if self.old else None, self.new.cost if self.new else None


@dataclass(frozen=True)
class KernelChange:
    """One kernel in the old and the new profile."""

    old: KernelSummary | None
    new: KernelSummary | None
    lines: tuple[LineChange, ...]
    """What got worse comes first."""
    shapes: tuple[ShapeChange, ...] = ()
    """Performance's launch shapes."""

    @property
    def summary(self) -> KernelSummary:
        """The new one, if there is one."""
        summary = self.new or self.old
        assert summary is not None
        return summary


@dataclass(frozen=True)
class Changes:
    """The comparison of two profiles."""

    kernels: tuple[KernelChange, ...]
    analyzers: tuple[str, ...]
    """Those whose results were compared."""
    notes: tuple[str, ...]
    """What a reader must know to trust the comparison, such as what was not measured."""


def is_worse(old: AverageCost, new: AverageCost, tolerance: float) -> bool:
    return old.use > new.use * (1 + tolerance) * (1 + 1e-12)


def compare(
    old: Profile,
    new: Profile,
    kernels: Sequence[str] = (),
    renamed: Mapping[str, str] | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
    pairs_sole_kernels: bool = True,
) -> Changes:
    """Compares two profiles. `kernels` are regular expressions, of which the old or the new name must match one."""
    shared = _shared_analyzers(old, new)
    before, after = summarise(old, shared), summarise(new, shared)
    old_names, new_names = ({summary.kernel.name for summary in side} for side in (before, after))
    renamed = {_named(a, old_names, old): _named(b, new_names, new) for a, b in (renamed or {}).items()}
    if pairs_sole_kernels and len(old_names) == len(new_names) == 1 and old_names != new_names:
        renamed = {min(old_names): min(new_names)}
    pairs = [pair for pair in pair_kernels(before, after, renamed) if _is_chosen(pair, kernels)]
    if names.SANITIZE in shared:
        on_host = host_summary(old, kernels), host_summary(new, kernels)
        is_all = not (pairs or kernels) and old.has_checked_operations and new.has_checked_operations
        pairs += [on_host] if is_all or on_host[0].lines or on_host[1].lines else []
    changes = [_kernel_change(new, *pair, tolerance) for pair in pairs]
    changes.sort(key=lambda change: min((_ORDER.index(line.change) for line in change.lines), default=len(_ORDER)))
    return Changes(tuple(changes), shared, tuple(_notes(old, new, changes)))


def diff_profiles(
    old: Profile, new: Profile, kernels: Sequence[str], renamed: Mapping[str, str], tolerance: float
) -> Changes:
    """`compare`, but refuses a comparison of no kernels, which would read as no change."""
    changes = compare(old, new, kernels, renamed, tolerance)
    if not changes.kernels:
        raise UsageError("neither profile measured a kernel" + f" that matches {' or '.join(kernels)}" * bool(kernels))
    return changes


def _shared_analyzers(old: Profile, new: Profile) -> tuple[str, ...]:
    if not (old.analyzers or new.analyzers):
        return (names.DISPATCH_TIMING,)
    both = (name for name in names.WITH_FINDINGS if name in old.analyzers and name in new.analyzers)
    if not (shared := tuple(both)):
        made = [f"{profile.path} has {', '.join(profile.analyzers) or 'only times'}" for profile in (old, new)]
        raise UsageError(f"both profiles need {names.ANY_WITH_FINDINGS}, but {' and '.join(made)}")
    return shared


def _named(given: str, known: set[str], profile: Profile) -> str:
    """The full name of the kernel that the user named. A C++ kernel's parameters and result may be left out."""
    found = [given] if given in known else [name for name in known if f" {given}(" in f" {name}"]
    if len(found) != 1:
        raise UsageError(f"{profile.path} measured {'several kernels' if found else 'no kernel'} named {given}")
    return found[0]


def _is_chosen(pair: Pair[KernelSummary], patterns: Sequence[str]) -> bool:
    return not patterns or any(
        re.search(pattern, summary.kernel.name) for pattern in patterns for summary in pair if summary
    )


def _kernel_change(
    profile: Profile, old: KernelSummary | None, new: KernelSummary | None, tolerance: float
) -> KernelChange:
    lines = _line_changes(old, new, tolerance)
    kept = [(change.old, change.new) for change in lines if change.old and change.new]
    explained = (
        replace(change, causes=tuple(why_worse(profile, change.old, change.new, kept)))
        if change.old and change.new and change.change == "worse"
        else change
        for change in lines
    )
    return KernelChange(
        old, new, tuple(explained), tuple(pair_shapes(*(side.shapes if side else () for side in (old, new))))
    )


def _line_changes(old: KernelSummary | None, new: KernelSummary | None, tolerance: float) -> list[LineChange]:
    def rank(change: LineChange) -> tuple[int, bool, float]:
        wasted = [
            line.cost.amount * (1 - line.cost.use) if line and line.cost else 0 for line in (change.old, change.new)
        ]
        return _ORDER.index(change.change), not (change.line.faults or change.line.finding), -abs(wasted[1] - wasted[0])

    return sorted((LineChange(*pair, _change(*pair, tolerance)) for pair in pair_lines(old, new)), key=rank)


def _change(old: LineSummary | None, new: LineSummary | None, tolerance: float) -> Change:
    if old is None or new is None:
        return "added" if new else "removed"
    if max(old.speedup, new.speedup) >= max(1 + tolerance, LEAST_SPEEDUP) * min(old.speedup, new.speedup):
        return "worse" if new.speedup > old.speedup else "better"
    if old.cost is None or new.cost is None:
        return "same"
    if is_worse(old.cost, new.cost, tolerance):
        return "worse"
    return "better" if is_worse(new.cost, old.cost, tolerance) else "same"


def _notes(old: Profile, new: Profile, changes: Sequence[KernelChange]) -> Iterator[str]:
    sizes = {
        (change.old.kernel.cache_line_size, change.new.kernel.cache_line_size)
        for change in changes
        if change.old and change.new
    }
    for before, after in sorted(sizes):
        if before != after:
            yield f"OLD fetches {before} bytes at a time and NEW {after}, so compare bytes, and not lines or sectors"
    for side, profile, other in (("OLD", old, new), ("NEW", new, old)):
        if profile.exit_status:
            yield f"{side}: the program failed, with status {profile.exit_status}"
        for name in names.WITH_FINDINGS:
            if name in profile.analyzers and name not in other.analyzers:
                yield f"{side} alone has {name}, so that is not compared"
        if names.SANITIZE in profile.analyzers and names.SANITIZE in other.analyzers:
            unmade = {use.name for use in other.checks() if not use.is_made}
            if alone := [use.description for use in profile.checks() if use.is_made and use.name in unmade]:
                yield f"{side} alone was checked for {', '.join(alone)}"
            yield from (f"{side}, i{line[1:]}" for line in sanitize.ignored(profile.ignored_faults()))
        if not profile.analyzers and profile.is_emulated:
            yield f"{side}: the emulator's times say nothing of a GPU, so they are left out"
        yield from (f"{side} was made with {flag} {value}" for flag, value in profile.filters.items())
        yield from (f"{side}, not measured: {line}" for line in [*all_not_measured(profile), *unanalysed(profile)])
    if old.gpu_time_us and new.gpu_time_us:
        yield f"GPU time of the whole run: {' -> '.join(map(_whole_time, (old, new)))}"


def _whole_time(profile: Profile) -> str:
    sources = {shape.time_source for shape in profile.performance()} | {
        own.time_source for own in profile.library_kernels()
    }
    return f"{profile.gpu_time_us:,.1f} us ({' and '.join(sorted(filter(None, sources)))})"
