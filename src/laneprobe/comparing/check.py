"""The gate for CI. It passes only on evidence: what should have been measured and was not is a failure."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from laneprobe.comparing import performance_rules
from laneprobe.comparing.regressions import regressions
from laneprobe.comparing.rules import Failure, Rules
from laneprobe.comparing.summaries import KernelSummary, summarise, words_of
from laneprobe.comparing.thresholds import exceeded
from laneprobe.errors import UsageError
from laneprobe.profiles import names
from laneprobe.profiles.faults import Fault
from laneprobe.profiles.reader import Profile
from laneprobe.reports.completeness import NOTHING_MEASURED, omission_reason, why_incomplete
from laneprobe.reports.other_kernels import all_not_measured
from laneprobe.reports.wording import counted_dispatches, title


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
    failures += _faults_of_trials(profile, rules) if names.SANITIZE in rules.analyzers else ()
    if rules.baseline:
        failures += regressions(profile, rules.baseline, rules, notes)
    failures += _without_evidence(profile, summaries, rules)
    notes += [f"not measured: {line}" for line in all_not_measured(profile)]
    checked = counted_dispatches({summary.kernel: summary.dispatches for summary in summaries})
    return CheckResult(failures, notes, f"{checked} on {profile.architecture} ({profile.engine})")


def _faults_of_trials(profile: Profile, rules: Rules) -> Iterator[Failure]:
    """The faults of an autotuner's other configurations, which another GPU or another run may pick."""
    baseline = None if rules.no_faults else rules.baseline
    known = {_identity(baseline, fault) for fault in baseline.faults()} if baseline else set()
    for fault in profile.faults():
        is_unlisted = fault.is_error and (fault.kernel.is_trial or fault.first_dispatch is None)
        if is_unlisted and rules.covers(fault.kernel.name) and _identity(profile, fault) not in known:
            details = (profile.source_line(fault.place.frame) or "").strip(), fault.message
            yield Failure(f"{'new ' * bool(baseline)}{fault.kind} in {title(fault.kernel)}", fault.place.frame, details)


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
    if not (summaries or rules.kernels):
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
