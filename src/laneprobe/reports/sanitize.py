"""Sanitize: the faults in the order in which they first happened."""

from collections import Counter
from collections.abc import Iterator, Sequence

from laneprobe.profiles.fault_messages import appearance, loading
from laneprobe.profiles.faults import Fault, strict
from laneprobe.profiles.names import SANITIZE
from laneprobe.profiles.reader import Profile
from laneprobe.profiles.records import Dispatch, Place, SourceFrame
from laneprobe.reports.completeness import why_incomplete
from laneprobe.reports.places import context, gaps
from laneprobe.reports.screen import styled
from laneprobe.reports.section import Fields, Section
from laneprobe.reports.wording import INDENT, counted, heading, location, title

_COLUMNS = (
    "kind", "source_file", "line", "column", "message", "count", "block", "wave", "lane", "argument", "dtype", "shape",
    "memory_space", "access_type", "isa_instruction", "isa_bytes", "first_byte", "last_byte", "first_element",
    "last_element", "storage_first_element", "storage_last_element", "wrapped", "shared_bytes", "races_with",
    "operation", "operands", "result_dtype", "stored_at", "loaded_from", "writer_kernel", "writer_dispatch",
    "approximate_line", "inlined_from", "called_from", "source_line", "clean_kernel", "clean_dispatch",
    "unwrapped_element", "strides",
)  # fmt: skip
_UNKNOWN = None, None
_MOST_REASONS = 3
INCOMPLETE = "INCOMPLETE: faults cannot be ruled out, because not all of the run was checked."


def summary(faults: Sequence[Fault]) -> str:
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in Counter(fault.kind for fault in faults).items())
    return f"{counted(len(faults), 'fault')} ({kinds})"


def verdict(profile: Profile, faults: Sequence[Fault]) -> str:
    if faults:
        return f"Found {summary(faults)}."
    return INCOMPLETE if why_incomplete(profile, [SANITIZE]) else "No faults found."


def _text(profile: Profile, verbose: bool) -> Iterator[str]:
    yield from heading("Sanitize")
    if faults := profile.faults():
        yield f"Found {summary(faults)}"
    yield from opening(profile, faults)
    brief = set(() if verbose else _passed_on(faults))
    for fault in faults:
        if fault not in brief:
            yield from _entry(profile, fault)


def opening(profile: Profile, faults: Sequence[Fault]) -> Iterator[str]:
    """Where the first bad value began, or with no faults what was checked."""
    if not faults:
        yield from _all_clean(profile)
    elif first := next((fault for fault in faults if fault.is_value), None):
        yield from _first_value(profile, first, _passed_on(faults))


def _passed_on(faults: Sequence[Fault]) -> list[Fault]:
    values = [fault for fault in faults if fault.is_value]
    later = [fault for fault in values if fault.is_loaded and fault.first_dispatch != values[0].first_dispatch]
    return [fault for fault in later if fault.clean_dispatch is None]


def _all_clean(profile: Profile) -> Iterator[str]:
    checks = ["accesses that are out of bounds or misaligned", "NaNs and new infinities that reach memory"]
    sees_lds = all(kernel.is_on_emulator and kernel.vendor == "amd" for kernel in profile.measured_dispatches())
    checks += ["races in LDS, and reads of LDS that nothing wrote"] * (profile.is_on_emulator and sees_lds)
    checks += ["reads of tensors that nothing wrote"] * profile.uninitialized
    if reasons := why_incomplete(profile, [SANITIZE]):
        yield INCOMPLETE
        yield from (INDENT + reason for reason in reasons[:_MOST_REASONS])
        yield from [f"{INDENT}and {len(reasons) - _MOST_REASONS:,} more"] * (len(reasons) > _MOST_REASONS)
    yield ("" if reasons else "No faults found. ") + "What was measured was checked for:"
    yield from (INDENT + check for check in checks)
    if not profile.uninitialized:
        yield "--uninitialized also looks for reads of tensors that nothing wrote"


def _first_value(profile: Profile, first: Fault, passed_on: Sequence[Fault]) -> Iterator[str]:
    held = "a NaN" if first.kind == "nan" else "an infinity made from finite values"
    yield ""
    yield f"The first kernel whose output held {held} is {first.kernel.short_name}, in {_dispatch(profile, first)}"
    yield f"{INDENT}It was {loading(first) + ',' if first.is_loaded else 'made'} at {location(first.place)}"
    if first.clean_dispatch is not None:
        yield f"{INDENT}It {appearance(first)}"
    elif first.is_loaded and first.writer_kernel is None:
        yield f"{INDENT}So it began in the input, in PyTorch's own operations or in code that was not measured"
    by_name: dict[str, Fault] = {}
    for fault in passed_on:
        by_name.setdefault(fault.kernel.short_name, fault)
    if by_name:
        yield f"{INDENT}Later, these passed on a NaN that they loaded:"
    for name, fault in by_name.items():
        yield f"{INDENT * 2}{name}, from {_dispatch(profile, fault)}: {loading(fault)}, at {location(fault.place)}"


def _entry(profile: Profile, fault: Fault) -> Iterator[str]:
    where = location(fault.place) + " (approximate line)" * fault.place.approximate
    yield from ("", styled(f"{where}: {fault.kind} in {title(fault.kernel)}", "strong"))
    details = *context(profile, fault.place, fault.kernel), styled(fault.message, "bad"), *circumstances(profile, fault)
    yield from (INDENT + line for line in details)


def circumstances(profile: Profile, fault: Fault) -> Iterator[str]:
    """The other lines that have a part in it, and its dispatches."""
    for label, other in fault.other_places:
        if other.frame[:2] != fault.place.frame[:2] and (text := profile.source_line(other.frame)):
            yield f"{label} at {location(other)}: {' '.join(text.split())}"
    again = f", and again in {fault.dispatches - 1:,} more: {fault.total:,} times in all" * (fault.dispatches > 1)
    yield f"in {_dispatch(profile, fault)}{again}"


def _dispatch(profile: Profile, fault: Fault) -> str:
    if fault.first_dispatch is None:
        return f"a call of {fault.kernel.name}"
    dispatch = profile.dispatch(fault.first_dispatch)
    assert dispatch
    rank = f" on rank {dispatch.rank}" * (dispatch.rank is not None)
    return f"dispatch {dispatch.id}{rank}" + f" (summed over {dispatch.count:,} replays)" * (dispatch.count > 1)


def _frame(place: Place | None) -> SourceFrame | None:
    return place.frame if place and place.stack else None


def _rows(profile: Profile, dispatch: Dispatch) -> Iterator[Fields]:
    for fault in profile.faults(dispatch):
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
            fault.unwrapped, fault.strides and list(fault.strides),
        )  # fmt: skip
        yield dict(zip(_COLUMNS, cells, strict=True))


def _fields(profile: Profile, dispatch: Dispatch) -> Fields:
    return {"faults": list(_rows(profile, dispatch)), "not_measured": gaps(profile, dispatch.kernel)}


SECTION = Section(_text, _fields, _rows, _COLUMNS)
