"""MemoryAnalysis. Scripts written for Omniprobe find its two sections by their headings, so those stay."""

from collections.abc import Callable, Iterator, Sequence

from laneprobe.profiles.reader import Profile
from laneprobe.profiles.records import Access, Dispatch
from laneprobe.reports.places import context, gaps
from laneprobe.reports.section import Fields, Section
from laneprobe.reports.trials import side_by_side
from laneprobe.reports.wording import INDENT, counted, heading, location, title

_COLUMNS = (
    "source_file", "line", "column", "memory_space", "access_type", "isa_instruction", "isa_bytes", "execution_count",
    "cache_lines_used", "cache_lines_needed", "excess_cache_lines", "bank_conflicts", "bank_passes", "bytes_used",
    "misaligned_executions", "instruction_count", "approximate_line", "rule_evidence", "inlined_from", "called_from",
    "source_line",
)  # fmt: skip


def _text(profile: Profile, verbose: bool) -> Iterator[str]:
    accesses = profile.accesses()
    sections = (
        ("L2 cache line use report", "global", _lines, "No excess cache lines used for global memory accesses"),
        ("Bank conflicts report", "lds", _passes, "No bank conflicts found"),
    )
    for name, space, figures, all_clean in sections:
        in_space = [access for access in accesses if access.site.memory_space == space]
        yield from heading(name)
        if not any(access.waste for access in in_space):
            yield all_clean
        shown = [access for access in in_space if verbose or access.waste or access.misaligned]
        yield from _entries(profile, shown, figures)
    yield from side_by_side(profile)


def _entries(profile: Profile, accesses: Sequence[Access], figures: Callable[[Access], Iterator[str]]) -> Iterator[str]:
    for access in accesses:
        site, place = access.site, access.site.place
        yield ""
        yield f"{location(place)}{' (approximate line)' * (place.approximate)} in {title(access.kernel)}"
        details = list(context(profile, place, access.kernel))
        instructions = f" ({access.instructions} instructions)" * (access.instructions > 1)
        moved = f"{site.access_type} of {counted(site.bytes, 'byte')}"
        details.append(f"{site.instruction}{instructions}: {moved}, {counted(access.executions, 'execution')}")
        yield from (INDENT + line for line in (*details, *figures(access)))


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


def _rows(profile: Profile, dispatch: Dispatch) -> Iterator[Fields]:
    for access in profile.accesses(dispatch):
        site, place = access.site, access.site.place
        what = site.memory_space, site.access_type, site.instruction, site.bytes, access.executions
        in_global = access.used, access.ideal, access.waste, 0, 0
        costs = in_global if site.memory_space == "global" else (0, 0, 0, access.waste, access.used)
        more = access.bytes_used, access.misaligned, access.instructions, place.approximate, site.evidence
        source = list(place.inlined_from), list(place.called_from), (profile.source_line(place.frame) or "").strip()
        yield dict(zip(_COLUMNS, (*place.frame, *what, *costs, *more, *source), strict=True))


def _fields(profile: Profile, dispatch: Dispatch) -> Fields:
    return {"accesses": list(_rows(profile, dispatch)), "not_measured": gaps(profile, dispatch.kernel)}


SECTION = Section(_text, _fields, _rows, _COLUMNS)
