"""Sanitize's faults as the fields of JSON and CSV."""

import json
from collections.abc import Iterator, Sequence

from laneprobe.profiles.fault_kinds import WARNINGS
from laneprobe.profiles.faults import Fault, strict
from laneprobe.profiles.groups import grouped
from laneprobe.profiles.reader import Profile
from laneprobe.profiles.records import Dispatch, Kernel, Place, SourceFrame
from laneprobe.reports import checks
from laneprobe.reports.places import gaps
from laneprobe.reports.section import Fields

COLUMNS = (
    "kind", "source_file", "line", "column", "message", "count", "block", "wave", "lane", "argument", "dtype", "shape",
    "memory_space", "access_type", "isa_instruction", "isa_bytes", "first_byte", "last_byte", "first_element",
    "last_element", "storage_first_element", "storage_last_element", "wrapped", "shared_bytes", "races_with",
    "operation", "operands", "result_dtype", "stored_at", "loaded_from", "writer_kernel", "writer_dispatch",
    "approximate_line", "inlined_from", "called_from", "source_line", "clean_kernel", "clean_dispatch",
    "unwrapped_element", "strides", "severity", "races_with_access_type", "related", "details",
)  # fmt: skip
_UNKNOWN = None, None


def fields(profile: Profile, dispatch: Dispatch) -> Fields:
    found = _lists(profile, (*profile.faults(dispatch), *profile.ignored_faults(dispatch)))
    return {**found, "not_measured": gaps(profile, dispatch.kernel), "checks": checks.fields(profile, dispatch)}


def rows(profile: Profile, dispatch: Dispatch) -> Iterator[Fields]:
    return (row(profile, fault) for fault in profile.faults(dispatch))


def row(profile: Profile, fault: Fault) -> Fields:
    details = json.dumps(dict(fault.details)) if fault.details else None
    return {**_cells(profile, fault), "details": details}


def on_host(profile: Profile) -> Iterator[tuple[Kernel, int | None, int, Fields]]:
    """Each PyTorch operation or host call with a fault, with its rank, its faulty calls and its fields."""
    faults = (fault for fault in (*profile.faults(), *profile.ignored_faults()) if fault.first_dispatch is None)
    for (kernel, rank), own in grouped(faults, lambda fault: (fault.kernel, fault.rank)).items():
        by_place = grouped(own, lambda fault: fault.place).values()
        calls = sum(max(fault.dispatches for fault in alike) for alike in by_place)
        yield kernel, rank, calls, host_fields(profile, own)


def host_fields(profile: Profile, faults: Sequence[Fault]) -> Fields:
    return {**_lists(profile, faults), "not_measured": [], "checks": checks.fields(profile)}


def _lists(profile: Profile, faults: Sequence[Fault]) -> Fields:
    return {
        "faults": [_cells(profile, fault) for fault in faults if not fault.ignored],
        "ignored": [{**_cells(profile, fault), "ignored_by": fault.ignored} for fault in faults if fault.ignored],
    }


def _frame(place: Place | None) -> SourceFrame | None:
    return place.frame if place and place.stack else None


def _cells(profile: Profile, fault: Fault) -> Fields:
    place, shape = fault.place, None if fault.shape is None else list(fault.shape)
    cells = (
        fault.kind, *place.frame, fault.message, fault.count, fault.block and list(fault.block),
        fault.wave, fault.lane,
        fault.argument, fault.dtype, shape, fault.memory_space, fault.access_type, fault.instruction, fault.bytes,
        *(fault.byte_range or _UNKNOWN), *(fault.element_range or _UNKNOWN), *(fault.storage_range or _UNKNOWN),
        fault.wrapped, fault.shared_bytes, _frame(fault.rival), fault.operation, strict(fault.operands),
        fault.result_dtype, _frame(fault.store), fault.loaded_from, fault.writer_kernel, fault.writer_dispatch,
        place.approximate, list(place.inlined_from), list(place.called_from),
        (profile.source_line(place.frame) or "").strip(), fault.clean_kernel, fault.clean_dispatch,
        fault.unwrapped, fault.strides and list(fault.strides), "warning" if fault.kind in WARNINGS else "error",
        fault.rival_access_type, [other.place.frame for other in fault.related if other.place.stack],
        dict(fault.details),
    )  # fmt: skip
    return dict(zip(COLUMNS, cells, strict=True))
