"""The gate for CI. It passes only on evidence: what should have been measured and was not is a failure."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from laneprobe.comparing import performance_rules
from laneprobe.comparing.regressions import regressions
from laneprobe.comparing.rules import Failure, Rules
from laneprobe.comparing.summaries import KernelSummary, summarise, words_of
from laneprobe.comparing.thresholds import exceeded, fault_failures
from laneprobe.errors import UsageError
from laneprobe.profiles import names
from laneprobe.profiles.fault_lines import by_line
from laneprobe.profiles.faults import Fault
from laneprobe.profiles.reader import Profile
from laneprobe.reports import checks, sanitize
from laneprobe.reports.completeness import NOTHING_MEASURED, has_only_operations, omission_reason, why_incomplete
from laneprobe.reports.other_kernels import all_not_measured
from laneprobe.reports.wording import counted_dispatches, location, title


class CheckResult(NamedTuple):
    """The outcome of checking one profile."""

    failures: list[Failure]
    notes: list[str]
    """What a pass does not cover."""
    checked: str


def check_profile(profile: Profile, rules: Rules) -> CheckResult:
    """Checks a profile against the rules. Raises `UsageError` if the profile cannot answer."""
    for analyzer in rules.analyzers:
        if analyzer not in profile.analyzers:
            raise UsageError(f"this check needs a profile that was made with -a {analyzer}, and {profile.path} was not")
    summaries = [summary for summary in summarise(profile, rules.analyzers) if rules.covers(summary.kernel.name)]
    notes = [f"made with {flag} {value}" for flag, value in profile.filters.items()]
    failures = [failure for summary in summaries for failure in exceeded(profile, summary, rules)]
    for summary in summaries if rules.no_findings else ():
        failures += performance_rules.findings_that_matter(summary)
    covered = [fault for fault in profile.faults() if rules.covers(fault.kernel.name)]
    failures += fault_failures(profile, covered, rules) if rules.no_faults else ()
    if rules.baseline:
        worse, new = regressions(profile, rules.baseline, rules, notes)
        if names.SANITIZE in rules.analyzers and not rules.no_faults:
            failures += fault_failures(
                profile, [*new, *_new_in_trials(profile, covered, rules.baseline)], rules, "new "
            )
        failures += worse
    notes += _sanitize_notes(profile, covered, rules) if names.SANITIZE in rules.analyzers else ()
    failures += _without_evidence(profile, summaries, rules)
    notes += [f"not measured: {line}" for line in all_not_measured(profile)]
    checked = counted_dispatches({summary.kernel: summary.dispatches for summary in summaries})
    checked += " and PyTorch's own operations" * (names.SANITIZE in rules.analyzers and profile.has_checked_operations)
    return CheckResult(failures, notes, f"{checked} on {profile.architecture} ({profile.engine})")


def _new_in_trials(profile: Profile, faults: Sequence[Fault], baseline: Profile) -> list[Fault]:
    """The new faults of an autotuner's other configurations, which another GPU or another run may pick."""
    known = {_identity(baseline, fault) for fault in baseline.faults()}
    return [fault for fault in faults if fault.kernel.is_trial and _identity(profile, fault) not in known]


def _sanitize_notes(profile: Profile, faults: Sequence[Fault], rules: Rules) -> Iterator[str]:
    for line in by_line(fault for fault in faults if not (fault.is_error or fault.kind in rules.ignore)):
        yield f"{location(line.place, with_column=False)}: {line.kind}, which fails no check: {line.faults[0].message}"
    ignored = [fault for fault in profile.ignored_faults() if rules.covers(fault.kernel.name)]
    ignored += [replace(fault, ignored="option") for fault in faults if fault.kind in rules.ignore]
    yield from (line[0].lower() + line[1:] for line in (*sanitize.ignored(ignored), *checks.lacks(profile)))


def _identity(profile: Profile, fault: Fault) -> tuple[object, ...]:
    frame, settings = fault.place.frame, dict(fault.kernel.specialization) | {names.TRIAL: ""}
    words = words_of(profile.source_line(frame) or "", frame.source_file)
    return fault.kernel.name, fault.kind, words, tuple(settings.items())


def _without_evidence(profile: Profile, summaries: Sequence[KernelSummary], rules: Rules) -> Iterator[Failure]:
    if profile.exit_status:
        yield Failure(f"the program failed, with status {profile.exit_status}, so its profile is not whole")
    measured = {summary.kernel.name for summary in summaries}
    for pattern in rules.kernels:
        if not any(re.search(pattern, name) for name in measured):
            known = ", ".join(sorted({kernel.name for kernel in profile.measured_dispatches()})[:20]) or "none"
            yield Failure(f"no measured kernel matches {pattern!r}", details=(f"measured: {known}",))
    if not (summaries or rules.kernels or has_only_operations(profile, rules.analyzers)):
        yield Failure(NOTHING_MEASURED)
    if summaries and rules.min_line_use is not None and not any(summary.cost("global") for summary in summaries):
        yield Failure("no access to global memory was measured, so cache-line use was not checked")
    elif summaries and rules.analyzers == [names.MEMORY_ANALYSIS] and not any(summary.lines for summary in summaries):
        yield Failure("no memory access was measured, so nothing was checked")
    if names.PERFORMANCE in rules.analyzers:
        yield from performance_rules.without_evidence(profile, summaries, rules)
    if not rules.allow_unmeasured:
        yield from dict.fromkeys(_unmeasured(profile, summaries, rules))


def _unmeasured(profile: Profile, summaries: Sequence[KernelSummary], rules: Rules) -> Iterator[Failure]:
    measured = {summary.kernel.name for summary in summaries}
    yield from (
        Failure(why) for why in why_incomplete(profile, rules.analyzers, rules.covers) if why != NOTHING_MEASURED
    )
    for omission in profile.omissions() if rules.kernels else ():
        # The run's filters are no excuse for a kernel that the check names.
        if rules.covers(omission.kernel_name) and omission.kernel_name not in measured and not omission.partial:
            yield Failure(omission_reason(omission))
    for other in profile.other_kernels() if rules.kernels else ():
        if rules.covers(other.name):
            yield Failure(f"{other.name} ran, and could not be measured")
    for summary in summaries if names.MEMORY_ANALYSIS in rules.analyzers else ():
        if (gaps := profile.gaps_of(summary.kernel)) and not summary.cost("global"):
            message = f"no access of {title(summary.kernel)} to global memory was measured: {gaps[0].reason}"
            yield Failure(message, gaps[0].place.frame)
