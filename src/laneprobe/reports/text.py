"""The report for people. Scripts written for Omniprobe find its two sections by their headings, so those stay."""

from collections.abc import Callable, Iterator, Sequence
from typing import TextIO

from laneprobe.errors import printable
from laneprobe.profiles.reader import Profile
from laneprobe.profiles.records import Access, Kernel
from laneprobe.reports.omissions import counted, location, not_measured

_INDENT = "    "


def write_text(profile: Profile, out: TextIO, verbose: bool) -> None:
    for line in _report(profile, verbose):
        print(printable(line), file=out)


def _report(profile: Profile, verbose: bool) -> Iterator[str]:
    kernels = profile.measured_dispatches()
    sources = sorted({(kernel.engine, kernel.architecture) for kernel in kernels}) or [
        (profile.engine, profile.architecture)
    ]
    dispatches = counted(sum(kernels.values()), "dispatch", "dispatches")
    yield ""
    yield f"laneprobe measured {dispatches} of {counted(len({kernel.name for kernel in kernels}), 'kernel')}"
    yield from (f"Engine: {engine}, target {architecture}" for engine, architecture in sources)
    if profile.filters:
        yield "Only what passes " + " ".join(f"{flag} {value}" for flag, value in profile.filters.items())
    if profile.analyzers:
        yield from _memory(profile, verbose) if kernels else ()
    else:
        yield from _times(profile)
    yield from _heading("Not measured")
    yield from not_measured(profile)
    yield "Work that Triton did not launch, such as PyTorch's own operations and vendor libraries"


def _heading(title: str) -> Iterator[str]:
    yield from ("", f"=== {title} ===")


def _memory(profile: Profile, verbose: bool) -> Iterator[str]:
    accesses = profile.accesses()
    sections = (
        ("L2 cache line use report", "global", _lines, "No excess cache lines used for global memory accesses"),
        ("Bank conflicts report", "lds", _passes, "No bank conflicts found"),
    )
    for title, space, figures, all_clean in sections:
        in_space = [access for access in accesses if access.site.memory_space == space]
        yield from _heading(title)
        if not any(access.waste for access in in_space):
            yield all_clean
        shown = [access for access in in_space if verbose or access.waste or access.misaligned]
        yield from _entries(profile, shown, figures)


def _entries(profile: Profile, accesses: Sequence[Access], figures: Callable[[Access], Iterator[str]]) -> Iterator[str]:
    for access in accesses:
        site, place = access.site, access.site.place
        yield ""
        yield f"{location(place)}{' (approximate line)' * (place.approximate)} in {_title(access.kernel)}"
        details = list(_source(profile, access))
        details += [f"inside {frame.source_file}:{frame.line}" for frame in place.inlined_from[-1:]]
        details += [f"called from {frame.source_file}:{frame.line}" for frame in place.called_from]
        instructions = f" ({access.instructions} instructions)" * (access.instructions > 1)
        moved = f"{site.access_type} of {counted(site.bytes, 'byte')}"
        details.append(f"{site.instruction}{instructions}: {moved}, {counted(access.executions, 'execution')}")
        yield from (_INDENT + line for line in (*details, *figures(access)))


def _title(kernel: Kernel) -> str:
    settings = ", ".join(f"{name}={value}" for name, value in kernel.specialization)
    return f"{kernel.name} [{settings}]" if settings else kernel.name


def _source(profile: Profile, access: Access) -> Iterator[str]:
    frame = access.site.place.frame
    text = profile.source_line(frame)
    if text is not None:
        yield text.strip().replace("\t", " ")
        # Columns count bytes from 1.
        before = text.encode()[: max(frame.column - 1, 0)].decode(errors="ignore")
        yield " " * len(printable(before.lstrip().replace("\t", " "))) + "^"


def _lines(access: Access) -> Iterator[str]:
    unit = "sector" if access.kernel.engine == "nvidia" else "cache line"
    used = f"{counted(access.used, unit)} used, {access.ideal:,} needed, {access.waste:,} in excess"
    yield f"{used}; {access.share_used or 0:.1%} of the fetched bytes used"


def _passes(access: Access) -> Iterator[str]:
    yield f"{counted(access.waste, 'bank conflict')}: {counted(access.used, 'pass', 'passes')}, {access.ideal:,} needed"
    if access.misaligned:
        yield f"misaligned in {counted(access.misaligned, 'execution')}, which stall and count no conflict"
    if access.site.evidence == "inferred":
        yield f"the bank rule for this instruction on {access.kernel.architecture} is inferred, not measured"


def _times(profile: Profile) -> Iterator[str]:
    totals: dict[Kernel, tuple[int, int]] = {}
    for dispatch in profile.dispatches():
        if dispatch.start_ns is not None and dispatch.end_ns is not None:
            count, total = totals.get(dispatch.kernel, (0, 0))
            totals[dispatch.kernel] = count + dispatch.count, total + dispatch.end_ns - dispatch.start_ns
    yield from _heading("Dispatch times")
    if profile.engine == "emulator":
        yield "These are the emulator's times on this CPU, not a card's"
    for kernel, (count, total) in sorted(totals.items(), key=lambda item: -item[1][1]):
        yield f"{total / 1e6:12,.3f} ms  {counted(count, 'dispatch', 'dispatches')} of {_title(kernel)}"
