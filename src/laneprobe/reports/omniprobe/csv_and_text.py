"""What Omniprobe writes without `-t json`: text for two analyzers and CSV for the others, dispatch by dispatch."""

from collections.abc import Iterator, Sequence
from typing import TextIO

from laneprobe.errors import printable
from laneprobe.profiles import names
from laneprobe.profiles.reader import Profile
from laneprobe.profiles.records import Access, Dispatch, SourceFrame
from laneprobe.reports import rows
from laneprobe.reports.omniprobe import json_records
from laneprobe.reports.wording import csv_line

_SECTIONS = {
    "global": ("L2 cache line use", "L2 cache line use", "No excess cache lines used for global memory accesses"),
    "lds": ("Bank conflicts", "bank conflicts", "No bank conflicts found"),
}
"""For each memory space: its name in the opening line, its name in the closing line, and the line for no finding."""
_RULE_WIDTH = 51
_TAB = " " * 8
_BLOCK_COLUMNS = "basic_block_id", "source_file", "line", "column", "wave_visits", "active_lanes"


def write(profile: Profile, analyzers: Sequence[str], out: TextIO, verbose: bool, logs_as_json: bool) -> None:
    counters = [name for name in analyzers if name in names.COUNTERS]
    for dispatch in profile.dispatches() if counters else ():
        for analyzer in (name for name in counters if name in dispatch.analyzers):
            if analyzer == names.MEMORY_ANALYSIS:
                lines = _memory(profile, dispatch, verbose)
            else:
                lines = (_heatmap if analyzer == names.HEATMAP else _blocks)(profile, dispatch)
            out.writelines(f"{line}\n" for line in lines)
    loggers = [name for name in analyzers if name in names.LOGGERS and logs_as_json]
    rows.write_csv(profile, [name for name in analyzers if name not in (*counters, *loggers)], out)
    json_records.write_logs(profile, loggers, out)


def _memory(profile: Profile, dispatch: Dispatch, verbose: bool) -> Iterator[str]:
    accesses = sorted(profile.accesses(dispatch), key=lambda access: access.site.place.frame)
    yield from ("", f"Memory analysis for {printable(dispatch.kernel.name)} dispatch_id[{dispatch.id}]")
    for space, (opening, closing, all_clean) in _SECTIONS.items():
        shown = [access for access in accesses if access.site.memory_space == space and (verbose or access.waste)]
        yield from ("", f"=== {opening} report ".ljust(_RULE_WIDTH, "="))
        for access in shown:
            yield from _entry(profile, access)
        if profile.may_lack(dispatch.kernel, space, dispatch):
            yield "Some accesses were not counted" + ", and the others are clean" * (not shown)
        elif not shown:
            yield all_clean
        yield f"=== End of {closing} report ".ljust(_RULE_WIDTH, "=")


def _entry(profile: Profile, access: Access) -> Iterator[str]:
    site = access.site
    yield printable(":".join(map(str, site.place.frame)))
    yield from _source(profile, site.place.frame)
    width = f"\t{site.access_type} of {site.bytes} bytes at IR level"
    if site.memory_space == "global":
        yield f'{width} ({site.bytes} bytes at ISA level: "{printable(site.instruction)}")'
        yield f"\texecuted {access.executions} times, {access.ideal} cache lines needed, {access.used} cache lines used"
    else:
        yield width
        yield f"\texecuted {access.executions} times, {access.waste} bank conflicts in total"


def _source(profile: Profile, frame: SourceFrame) -> Iterator[str]:
    """The source line, and a caret under the column. Columns count bytes from 1, and 0 stands for none."""
    if (text := profile.source_line(frame)) is not None:
        yield printable(text.replace("\t", _TAB))
        if frame.column:
            yield " " * len(text.encode()[: frame.column - 1].decode(errors="ignore").replace("\t", _TAB)) + "^"


def _heatmap(profile: Profile, dispatch: Dispatch) -> Iterator[str]:
    if pages := profile.pages(dispatch):
        yield f"memory heatmap report({printable(dispatch.kernel.name)}[{dispatch.id}])"
        yield f"\tpage size = {pages[0].size}"
    for page in sorted(pages, key=lambda page: page.start_address):
        yield f"\tpage[{page.start_address:#x}:{page.start_address + page.size - 1:x}] {page.accesses} accesses"


def _blocks(profile: Profile, dispatch: Dispatch) -> Iterator[str]:
    yield from (f"Kernel: {printable(dispatch.kernel.name)}", f"Dispatch: {dispatch.id}", ",".join(_BLOCK_COLUMNS))
    for use in profile.blocks(dispatch):
        start = use.block.lines[0] if use.block.lines else SourceFrame("", 0, 0)
        yield csv_line((use.block.number, *start, use.visits, use.active_lanes)).removesuffix("\n")
