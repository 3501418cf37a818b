"""Sanitize's text: one entry for each faulty line, in the order in which they first happened."""

from collections import Counter
from collections.abc import Iterator, Sequence

from laneprobe.profiles.fault_kinds import WARNINGS
from laneprobe.profiles.fault_lines import FaultLine, by_line
from laneprobe.profiles.fault_messages import appearance, loading
from laneprobe.profiles.faults import Fault
from laneprobe.profiles.groups import grouped
from laneprobe.profiles.names import SANITIZE
from laneprobe.profiles.reader import Profile
from laneprobe.reports import checks, sanitize_rows
from laneprobe.reports.completeness import why_incomplete
from laneprobe.reports.places import context
from laneprobe.reports.screen import styled
from laneprobe.reports.section import Section
from laneprobe.reports.wording import INDENT, counted, heading, location, title

_MOST_LISTED = 3
_IGNORED = {"comment": "by a comment", "option": "by --ignore", "passed on": "that only passed on an ignored NaN"}
INCOMPLETE = "INCOMPLETE: faults cannot be ruled out, because not all of the run was checked."


def summary(lines: Sequence[FaultLine]) -> str:
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in Counter(line.kind for line in lines).items())
    return f"{counted(len(lines), 'fault')} ({kinds})"


def verdict(profile: Profile) -> str:
    if lines := profile.fault_lines():
        return f"Found {summary(lines)}."
    return INCOMPLETE if why_incomplete(profile, [SANITIZE]) else "No faults found."


def ignored(faults: Sequence[Fault]) -> list[str]:
    """A line that counts ignored faults, if there are any."""
    lines = by_line(faults)
    groups = grouped(lines, lambda line: line.faults[0].ignored or "option")
    parts = [f"{summary(own)} {_IGNORED[reason]}" for reason, own in groups.items()]
    return [f"Ignored: {'; '.join(parts)}"] if parts else []


def coverage(profile: Profile) -> list[str]:
    """The lines that say what the verdict covers."""
    return [*ignored(profile.ignored_faults()), *checks.lines(profile)]


def _text(profile: Profile, verbose: bool) -> Iterator[str]:
    yield from heading("Sanitize")
    if lines := profile.fault_lines():
        yield f"Found {summary(lines)}"
    yield from opening(profile)
    brief = set(() if verbose else _passed_on(profile.faults()))
    for line in lines:
        if not brief.issuperset(line.faults):
            yield from _entry(profile, line, verbose)
    for line in by_line(profile.ignored_faults()) if verbose else ():
        yield from _entry(profile, line, verbose)
    yield from [""] * bool(lines or (verbose and profile.ignored_faults()))
    yield from coverage(profile)


def opening(profile: Profile) -> Iterator[str]:
    """Where the first bad value began. If no fault fails the run, it says whether the run is complete."""
    faults = profile.faults()
    if not any(fault.is_error for fault in faults) and (reasons := why_incomplete(profile, [SANITIZE])):
        yield INCOMPLETE
        yield from (INDENT + reason for reason in reasons[:_MOST_LISTED])
        yield from [f"{INDENT}and {len(reasons) - _MOST_LISTED:,} more"] * (len(reasons) > _MOST_LISTED)
    elif not faults:
        yield "No faults found."
    if first := next((fault for fault in faults if fault.is_value), None):
        yield from _first_value(profile, first, _passed_on(faults))


def _passed_on(faults: Sequence[Fault]) -> list[Fault]:
    """The loads of a NaN after the first launch or call that had one."""
    values = [fault for fault in faults if fault.is_value]
    launches = [(fault.first_dispatch, fault.kernel) for fault in values]
    later = [fault for fault, launch in zip(values, launches, strict=True) if launch != launches[0]]
    return [fault for fault in later if fault.is_loaded and fault.clean_dispatch is None]


def _first_value(profile: Profile, first: Fault, passed_on: Sequence[Fault]) -> Iterator[str]:
    held = "a NaN" if first.kind == "nan" else "an infinity made from finite values"
    yield ""
    if first.first_dispatch is None:
        yield f"The first output that held {held} is that of {first.kernel.name}{_on_rank(first)}"
    else:
        yield f"The first kernel whose output held {held} is {first.kernel.short_name}, in {_dispatch(profile, first)}"
    yield f"{INDENT}It was {loading(first) + ',' if first.is_loaded else 'made'} at {location(first.place)}"
    if first.clean_dispatch is not None:
        yield f"{INDENT}It {appearance(first)}"
    elif first.is_loaded and first.writer_kernel is None:
        operations = "" if profile.has_checked_operations else ", in PyTorch's own operations"
        earlier = ", at an ignored fault" * any(fault.kind == "nan" for fault in profile.ignored_faults())
        yield f"{INDENT}So it began in the input{operations}{earlier} or in code that was not measured"
    by_name: dict[str, Fault] = {}
    for fault in passed_on:
        by_name.setdefault(fault.kernel.short_name, fault)
    if by_name:
        yield f"{INDENT}Later, these passed on a NaN that they loaded:"
    for name, fault in by_name.items():
        yield f"{INDENT * 2}{name}, from {_dispatch(profile, fault)}: {loading(fault)}, at {location(fault.place)}"


def _entry(profile: Profile, line: FaultLine, verbose: bool) -> Iterator[str]:
    first = line.faults[0]
    where = location(first.place) + " (approximate line)" * first.place.approximate
    yield from (
        "",
        styled(f"{where}: {'ignored ' * bool(first.ignored)}{first.kind} in {title(first.kernel)}", "strong"),
    )
    details = *context(profile, first.place, first.kernel), styled(first.message, "bad")
    yield from (INDENT + text for text in (*details, *circumstances(profile, line, verbose)))


def circumstances(profile: Profile, line: FaultLine, verbose: bool = False, other_places: bool = True) -> Iterator[str]:
    """What follows the first message: the other places, the dispatches, and the line's other records."""
    first, *others = line.faults if verbose else line.variants[:_MOST_LISTED]
    yield from _other_places(profile, first) if other_places else ()
    again = f", and again in {first.dispatches - 1:,} more: {first.total:,} times in all" * (first.dispatches > 1)
    yield f"in {_dispatch(profile, first)}{again}"
    for fault in others:
        yield f"also{f' in {title(fault.kernel)}' * (fault.kernel != first.kernel)}: {fault.message}"
        yield from _other_places(profile, fault) if other_places and fault.other_places != first.other_places else ()
    if (more := len(line.variants) - _MOST_LISTED) > 0 and not verbose:
        yield f"and {more:,} more at this line"
    shown = {fault.kernel for fault in (first, *others)}
    if kernels := [title(kernel) for kernel in line.kernels if kernel not in shown]:
        yield f"also in {_listed(kernels, verbose)}"
    known = {frame[:2] for frame in first.place.called_from}
    if callers := [frame.spelled(with_column=False) for frame in line.callers if frame[:2] not in known]:
        yield f"also called from {_listed(callers, verbose)}"
    if first.kind in WARNINGS and not first.ignored:
        yield "this is sometimes meant, so it does not fail the run"


def _other_places(profile: Profile, fault: Fault) -> Iterator[str]:
    for label, other in fault.other_places:
        if other.stack and other.frame[:2] != fault.place.frame[:2]:
            text = " ".join((profile.source_line(other.frame) or "").split())
            yield f"{label} at {location(other)}" + f": {text}" * bool(text)


def _listed(items: Sequence[str], verbose: bool) -> str:
    more = 0 if verbose else max(len(items) - _MOST_LISTED, 0)
    return ", ".join(items[: len(items) - more]) + f" and {more:,} more" * bool(more)


def _on_rank(fault: Fault) -> str:
    return f" on rank {fault.rank}" * (fault.rank is not None)


def _dispatch(profile: Profile, fault: Fault) -> str:
    if fault.first_dispatch is None:
        return f"1 call{_on_rank(fault)}"
    dispatch = profile.dispatch(fault.first_dispatch)
    assert dispatch
    replays = f" (summed over {dispatch.count:,} replays)" * (dispatch.count > 1)
    return f"dispatch {dispatch.id}{_on_rank(fault)}{replays}"


SECTION = Section(_text, sanitize_rows.fields, sanitize_rows.rows, sanitize_rows.COLUMNS)
