"""Checks each kernel against the fixed limits of a check."""

from collections.abc import Iterable, Iterator, Sequence

from laneprobe.comparing.diff_report import number, percent
from laneprobe.comparing.rules import Failure, Rules
from laneprobe.comparing.summaries import KernelSummary, cost_of
from laneprobe.profiles.fault_lines import by_line
from laneprobe.profiles.faults import Fault
from laneprobe.profiles.groups import grouped
from laneprobe.profiles.reader import Profile
from laneprobe.profiles.records import Access
from laneprobe.reports.sanitize import circumstances
from laneprobe.reports.verdicts import in_units
from laneprobe.reports.wording import title

_MOST_LINES = 5


def exceeded(profile: Profile, summary: KernelSummary, rules: Rules) -> Iterator[Failure]:
    if rules.min_line_use is not None:
        yield from _line_use(profile, summary, rules.min_line_use, rules.ignore_absorbed)
    if rules.max_conflicts is not None:
        yield from _conflicts(profile, summary, rules.max_conflicts)


def fault_failures(profile: Profile, faults: Iterable[Fault], rules: Rules, prefix: str = "") -> Iterator[Failure]:
    """One for each line with faults that the rules refuse."""
    for line in by_line(filter(rules.refuses, faults)):
        first = line.faults[0]
        details = (profile.source_line(first.place.frame) or "").strip(), first.message, *circumstances(profile, line)
        yield Failure(f"{prefix}{first.kind} in {title(first.kernel)}", first.place.frame, details)


def explained(profile: Profile, accesses: Sequence[Access]) -> Iterator[str]:
    """The pattern and the advice, for the one that wastes most."""
    for finding in profile.findings(accesses)[:1]:
        if finding.pattern:
            yield finding.pattern.text + f" in {finding.tensor}" * bool(finding.tensor)
        if finding.absorbed:
            yield "the cache will likely absorb this"
        yield from (advice.text for advice in finding.advice[:1])


def _line_use(profile: Profile, summary: KernelSummary, least: float, ignore_absorbed: bool) -> Iterator[Failure]:
    """Fails each uncoalesced access of a line by itself, so that a good one hides no bad one."""
    for line in summary.lines:
        for accesses in grouped(line.accesses, lambda access: access.site.place.own_frames).values():
            cost = cost_of(accesses)
            if not (cost and cost.line_size and cost.use < least - 1e-12):
                continue
            if ignore_absorbed and all(finding.absorbed for finding in profile.findings(accesses)):
                continue
            message = f"cache-line use is {percent(cost.use)}, below {100 * least:g}%, in {title(summary.kernel)}"
            counts = f"{line.kind}: {in_units(accesses[0], int(cost.used))} used, {cost.needed:,.0f} needed"
            yield Failure(message, accesses[0].site.place.frame, (line.text, counts, *explained(profile, accesses)))


def _conflicts(profile: Profile, summary: KernelSummary, most: float) -> Iterator[Failure]:
    if (total := summary.cost("lds")) is None or total.waste <= most + 1e-9:
        return
    wasted = {line: line.cost.waste for line in summary.lines if line.cost and not line.cost.line_size}
    worst, *others = sorted((line for line in wasted if wasted[line] > 0), key=lambda line: -wasted[line])
    details = [worst.text, f"{worst.kind}: {number(wasted[worst])} of them", *explained(profile, worst.accesses)]
    for line in others[:_MOST_LINES]:
        details.append(f"{line.kind} at {line.place.frame.spelled(with_column=False)}: {number(wasted[line])} of them")
    message = f"{number(total.waste)} bank conflicts in a dispatch, above {most:g}, in {title(summary.kernel)}"
    yield Failure(message, worst.place.frame, tuple(details))
