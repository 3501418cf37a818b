"""Checks each kernel against a baseline."""

import re
from collections.abc import Iterator

from laneprobe.comparing import performance_rules
from laneprobe.comparing.changes import KernelChange, LineChange, compare, is_worse
from laneprobe.comparing.diff_report import figures
from laneprobe.comparing.rules import Failure, Rules
from laneprobe.comparing.summaries import ON_HOST, AverageCost, KernelSummary, LineSummary, cost_of
from laneprobe.comparing.thresholds import explained
from laneprobe.errors import UsageError
from laneprobe.profiles.faults import Fault
from laneprobe.profiles.names import MEMORY_ANALYSIS, NARROWING_FLAGS, PERFORMANCE
from laneprobe.profiles.reader import Profile
from laneprobe.profiles.records import Definition
from laneprobe.reports.wording import title

_CLEAN = AverageCost(1, 1, 1, None)


def regressions(
    profile: Profile, baseline: Profile, rules: Rules, notes: list[str]
) -> tuple[list[Failure], list[Fault]]:
    """The failures against the baseline other than faults, and the faults that are new."""
    _check_comparable(profile, baseline)
    changes = compare(
        baseline, profile, rules.kernels, rules.renamed, rules.tolerance, pairs_sole_kernels=False
    ).kernels
    compared = {change.old.kernel.definition for change in changes if change.old and change.new}
    # The pair that stands for PyTorch's operations does not show that the baseline's kernels ran.
    if any(change.old and change.old.kernel.name != ON_HOST for change in changes):
        compared.discard(Definition(ON_HOST, None))
    failures = [] if compared else [Failure("no kernel of the baseline was measured, so nothing was compared")]
    if compared and PERFORMANCE in baseline.analyzers:
        failures += performance_rules.nothing_compared(changes)
    for change in changes:
        old, new = change.old, change.new
        if old and new:
            failures += _of_lines(profile, change, rules, MEMORY_ANALYSIS in baseline.analyzers)
            failures += _of_traffic(change, old, new, rules.tolerance) if MEMORY_ANALYSIS in baseline.analyzers else ()
            failures += performance_rules.slowdowns(change, rules, notes) if PERFORMANCE in baseline.analyzers else ()
            if not rules.allow_unmeasured:
                failures += [*_of_gaps(profile, baseline, old, new), *_of_missing_text(old, new)]
            if title(old.kernel) != title(new.kernel):
                notes.append(f"{title(new.kernel)} was compared with the baseline's {title(old.kernel)}")
        elif new:
            notes.append(f"{title(new.kernel)} is not in the baseline")
        elif old and old.kernel.definition not in compared:
            name = " of ".join(filter(None, old.kernel.definition))
            failures.append(Failure(f"{name} is in the baseline, and was not measured now"))
        elif old:
            notes.append(f"the baseline's {title(old.kernel)} did not run now")
    added = (own.line for change in changes for own in change.lines if own.change == "added")
    return list(dict.fromkeys(failures)), [fault for line in added for fault in line.faults]


def _check_comparable(profile: Profile, baseline: Profile) -> None:
    if baseline.exit_status:
        raise UsageError(
            f"the baseline {baseline.path} is of a program that failed, with status {baseline.exit_status}"
        )
    if set(baseline.architecture.split(", ")) != set(profile.architecture.split(", ")):
        raise UsageError(
            f"the baseline {baseline.path} is for {baseline.architecture} and this profile for {profile.architecture}; "
            "keep a baseline for each target, or use laneprobe diff"
        )
    for flag in NARROWING_FLAGS:
        # A scope holds line numbers, which move.
        if (flag in baseline.filters) != (flag in profile.filters):
            raise UsageError(f"only one of this profile and the baseline {baseline.path} was made with {flag}")


def _of_lines(profile: Profile, change: KernelChange, rules: Rules, judges_costs: bool) -> Iterator[Failure]:
    for line_change in change.lines:
        if (line := line_change.new) is None:
            continue
        if not (judges_costs and line.cost and _has_regressed(line_change, change, rules.tolerance)):
            continue
        if rules.ignore_absorbed and all(finding.absorbed for finding in profile.findings(line.accesses)):
            continue
        was = f"was: {line_change.old.text}" if line_change.old and line_change.old.words != line.words else ""
        details = line.text, was, figures(*line_change.costs), *explained(profile, line.accesses)
        what = "is worse than in the baseline" if line_change.old else "is new, and wastes"
        yield Failure(f"the {line.kind} {what}, in {title(change.summary.kernel)}", line.place.frame, details)


def _has_regressed(line_change: LineChange, change: KernelChange, tolerance: float) -> bool:
    """Whether a line got worse. Splitting, joining or rewriting lines leaves the use of their kind as it was."""
    alike = [other for other in change.lines if other.line.kind == line_change.line.kind]
    if line_change.change == "added":
        removed = _together([other.old for other in alike if not other.new])
        if not is_worse(removed, line_change.line.cost or _CLEAN, tolerance):
            return False
    elif line_change.change != "worse":
        return False
    if all(other.old and other.new for other in alike):
        return True
    moved = [other for other in alike if other.change != "same"]
    before, after = _together([other.old for other in moved]), _together([other.new for other in moved])
    return is_worse(before, after, tolerance) or is_worse(after, before, tolerance)


def _together(lines: list[LineSummary | None]) -> AverageCost:
    return cost_of([access for line in lines if line for access in line.accesses]) or _CLEAN


def _of_traffic(change: KernelChange, old: KernelSummary, new: KernelSummary, tolerance: float) -> Iterator[Failure]:
    """Fails an edit that needs more bytes for the same grids. Without an edit, the cause is the input."""
    before, after = old.cost("global"), new.cost("global")
    edits = [
        line_change
        for line_change in change.lines
        if line_change.new and line_change.new.cost and line_change.new.cost.line_size and _is_edited(line_change)
    ]
    shares = [{grid: count / summary.dispatches for grid, count in summary.grids.items()} for summary in (old, new)]
    is_alike = shares[0] == shares[1] and old.kernel.specialization == new.kernel.specialization
    if before and after and edits and is_alike and min(_growth(before, after)) > 1 + tolerance:
        line = max(edits, key=lambda change: _amount(change.new) - _amount(change.old)).line
        message = f"{title(new.kernel)} fetches more than in the baseline, for the same grid"
        yield Failure(message, line.place.frame, (line.text, figures(before, after)))


def _is_edited(change: LineChange) -> bool:
    """Whether a line is new or edited. One with no text may be."""
    return change.old is None or not change.line.words or change.old.words != change.line.words


def _growth(before: AverageCost, after: AverageCost) -> tuple[float, float]:
    return after.used / (before.used or 1), after.needed / (before.needed or 1)


def _amount(line: LineSummary | None) -> float:
    return line.cost.amount if line and line.cost else 0


def _of_missing_text(old: KernelSummary, new: KernelSummary) -> Iterator[Failure]:
    """Fails a bad line that has no text to be paired by. It could pass for another that was as bad."""
    for line in new.lines:
        before, after = ([other for other in side.lines if other.kind == line.kind] for side in (old, new))
        is_bad = line.faults or (line.cost and line.cost.waste > 0)
        if is_bad and before and _spacing(before) != _spacing(after) and not all(line.text for line in before + after):
            message = f"the {line.kind} in {title(new.kernel)} cannot be paired with a line of the baseline"
            yield Failure(message, line.place.frame, ("the code has changed, and a profile lacks its source text",))


def _spacing(lines: list[LineSummary]) -> list[int]:
    """Each line's distance from the first, in lines or else in bytes of code."""
    frames = (line.place.frame for line in lines)
    places = [line or (int(file, 16) if re.fullmatch("0x[0-9a-f]+", file) else 0) for file, line, _ in frames]
    return [place - places[0] for place in places]


def _of_gaps(profile: Profile, baseline: Profile, old: KernelSummary, new: KernelSummary) -> Iterator[Failure]:
    """Fails an access that can no longer be counted, which must not pass for one that is gone."""
    known = {gap.reason for gap in baseline.gaps_of(old.kernel)}
    for gap in {gap.reason: gap for gap in profile.gaps_of(new.kernel) if gap.reason not in known}.values():
        message = f"{title(new.kernel)} has an access that is not measured, unlike the baseline: {gap.reason}"
        yield Failure(message, gap.place.frame, ((profile.source_line(gap.place.frame) or "").strip(),))
