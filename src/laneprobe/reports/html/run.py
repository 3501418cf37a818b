"""The run as a whole: its verdict, what made it, and what it left out."""

import shlex
from collections.abc import Iterable, Iterator, Sequence

from laneprobe.profiles import names
from laneprobe.profiles.findings import Finding
from laneprobe.profiles.reader import Profile
from laneprobe.reports import dispatch_times, other_kernels, sanitize, text
from laneprobe.reports.html.performance import headline
from laneprobe.reports.section import Fields
from laneprobe.reports.wording import counted, counted_kernels, not_measured


def has_times(profile: Profile, analyzers: Sequence[str]) -> bool:
    """Whether the page has Performance's list of kernels."""
    return names.PERFORMANCE in analyzers and bool(profile.performance() or profile.library_kernels())


def facts(profile: Profile, analyzers: Sequence[str], findings: Sequence[Finding]) -> Fields:
    is_checked = names.SANITIZE in analyzers and profile.has_results
    is_emulators_time = names.DISPATCH_TIMING in analyzers and profile.is_on_emulator
    return {
        "command": shlex.join(profile.command),
        "engines": [f"Engine {engine}, target {target}" for engine, target in text.engines(profile)],
        "measured": f"{text.measured(profile)} with {', '.join(analyzers) or 'no analyzer'}",
        "verdict": " ".join(_verdict(profile, analyzers, findings)),
        "notices": [*text.caveats(profile), *[dispatch_times.EMULATED] * is_emulators_time],
        "hasMemory": names.MEMORY_ANALYSIS in analyzers,
        "isOnlyPerformance": list(analyzers) == [names.PERFORMANCE],
        "hasFaults": is_checked,
        "faultsOpening": _nested(sanitize.opening(profile) if is_checked else ()),
        "coverage": sanitize.coverage(profile) if is_checked else [],
    }


def _verdict(profile: Profile, analyzers: Sequence[str], findings: Sequence[Finding]) -> Iterator[str]:
    if not profile.measured_dispatches() and names.SANITIZE in analyzers and profile.has_results:
        yield sanitize.verdict(profile)
        return
    if not profile.measured_dispatches():
        yield headline(profile) if has_times(profile, analyzers) else "Nothing was measured."
        return
    if names.SANITIZE in analyzers:
        yield sanitize.verdict(profile)
    if has_times(profile, analyzers):
        yield headline(profile)
    elif names.MEMORY_ANALYSIS in analyzers:
        if serious := [finding for finding in findings if not finding.is_minor]:
            kernels = counted_kernels(finding.kernel for finding in serious)
            yield f"{counted(len(serious), 'wasteful access', 'wasteful accesses')}, in {kernels}."
        elif findings:
            yield "Only minor waste found."
        else:
            yield "No excess cache lines or bank conflicts found." if profile.accesses() else "No access was counted."
        if causes := profile.causes():
            yield f"{counted(len(causes), 'other cause')} of lost time."
        if not serious and any(access.site.may_differ for access in profile.accesses()):
            yield "Some counts may differ from the GPU's own."
    elif names.SANITIZE not in analyzers:
        is_by_kernel = names.HEATMAP in analyzers or names.BLOCK_ANALYSIS in analyzers
        whole = "Dispatch times" if names.DISPATCH_TIMING in analyzers else ", ".join(analyzers) or "No results"
        yield "Choose a kernel to see its results." if is_by_kernel else whole


def left_out(profile: Profile, analyzers: Sequence[str]) -> list[list[str]]:
    if has_times(profile, analyzers):
        lines = text.missing(profile, has_times=True, verbose=False)
    else:
        lines = [*not_measured(profile), *other_kernels.lines(profile, verbose=False, most=None)]
    if set(analyzers) & set(names.LOGGERS):
        size = profile.trace_size()
        events = f"{counted(size.accesses, 'access', 'accesses')} and {counted(size.entries, 'block visit')}"
        lines.append(f"The trace of {events} was recorded, but is not on this page: use -t parquet or -t csv")
    return _nested(lines)


def _nested(lines: Iterable[str]) -> list[list[str]]:
    """Each line of a text report, with the indented ones that follow it."""
    items: list[list[str]] = []
    for line in filter(None, lines):
        if items and line.startswith(" "):
            items[-1].append(line.strip())
        else:
            items.append([line])
    return items
