"""Reports for scripts: JSON Lines and CSV, dispatch by dispatch, with clean sites too."""

import csv
import json
from collections.abc import Iterator
from typing import TextIO

from laneprobe.profiles.reader import Profile
from laneprobe.profiles.records import Access, Dispatch, Gap, Kernel

_TIMING_COLUMNS = ("kernel", "dispatch", "startNs", "endNs")
_ACCESS_COLUMNS = (
    "source_file", "line", "column", "memory_space", "access_type", "isa_instruction", "isa_bytes", "execution_count",
    "cache_lines_used", "cache_lines_needed", "excess_cache_lines", "bank_conflicts", "bank_passes", "bytes_used",
    "misaligned_executions", "instruction_count", "approximate_line", "rule_evidence", "inlined_from", "called_from",
    "source_line",
)  # fmt: skip
_DISPATCH_COLUMNS = ("kernel", "dispatch_id", "dispatch_count", "engine", "architecture", "cache_line_size")


def write_json(profile: Profile, out: TextIO) -> None:
    gaps: dict[Kernel, list[Gap]] = {}
    for gap in profile.gaps:
        gaps.setdefault(gap.kernel, []).append(gap)
    for dispatch in _measured(profile):
        kernel = dispatch.kernel
        record: dict[str, object] = {
            "analyzer": profile.analyzers[0] if profile.analyzers else "DispatchTiming",
            "kernel": kernel.name,
            "dispatch_id": dispatch.id,
            "dispatch_count": dispatch.count,
            "metadata": {
                "engine": kernel.engine,
                "gpu_info": {"architecture": kernel.architecture, "cache_line_size": kernel.cache_line_size},
                "specialization": dict(kernel.specialization),
                "grid": dispatch.grid,
                "process": dispatch.process,
                "filters": profile.filters,
            },
        }
        if profile.analyzers:
            record["accesses"] = [_fields(profile, access) for access in profile.accesses(dispatch)]
            record["not_measured"] = [
                gap.place.frame._asdict() | {"isa_instruction": gap.instruction, "reason": gap.reason}
                for gap in gaps.get(kernel, ())
            ]
            record["incomplete"] = dispatch.note
        else:
            record |= dict(zip(_TIMING_COLUMNS, _times(dispatch), strict=True))
        print(json.dumps(record), file=out)


def write_csv(profile: Profile, out: TextIO) -> None:
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow((*_DISPATCH_COLUMNS, *_ACCESS_COLUMNS) if profile.analyzers else _TIMING_COLUMNS)
    for dispatch in _measured(profile):
        kernel = dispatch.kernel
        if not profile.analyzers:
            writer.writerow(map(_cell, _times(dispatch)))
        shared = kernel.name, dispatch.id, dispatch.count, kernel.engine, kernel.architecture, kernel.cache_line_size
        for access in profile.accesses(dispatch):
            writer.writerow(map(_cell, (*shared, *_fields(profile, access).values())))


def _measured(profile: Profile) -> Iterator[Dispatch]:
    return (dispatch for dispatch in profile.dispatches() if dispatch.measured)


def _times(dispatch: Dispatch) -> tuple[object, ...]:
    return dispatch.kernel.name, dispatch.submitted_ns, dispatch.start_ns, dispatch.end_ns


def _fields(profile: Profile, access: Access) -> dict[str, object]:
    site, place = access.site, access.site.place
    costs = access.used, access.ideal, access.waste
    lines, banks = (costs, (0, 0)) if site.memory_space == "global" else ((0, 0, 0), (access.waste, access.used))
    values = (
        *place.frame,
        site.memory_space,
        site.access_type,
        site.instruction,
        site.bytes,
        access.executions,
        *lines,
        *banks,
        access.bytes_used,
        access.misaligned,
        access.instructions,
        place.approximate,
        site.evidence,
        [frame._asdict() for frame in place.inlined_from],
        [frame._asdict() for frame in place.called_from],
        (profile.source_line(place.frame) or "").strip(),
    )
    return dict(zip(_ACCESS_COLUMNS, values, strict=True))


def _cell(value: object) -> object:
    if isinstance(value, list):
        value = "; ".join("{source_file}:{line}:{column}".format(**frame) for frame in value)
    if isinstance(value, bool):
        return int(value)
    # A spreadsheet would run text that starts like a formula.
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
