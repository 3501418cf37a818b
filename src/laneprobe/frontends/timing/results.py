"""Adds the times that the processes' tracers left to the profile. It runs in the parent, once the shards are merged."""

import json
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from laneprobe.frontends.ranges.watch import RangeFilter
from laneprobe.frontends.timing import table
from laneprobe.frontends.timing.operations import OperationNames
from laneprobe.frontends.timing.table import KernelSum, Table
from laneprobe.isa.demangler import demangled
from laneprobe.profiles import stored_records
from laneprobe.profiles.builder import ProfileBuilder
from laneprobe.profiles.names import TIMING_NOTES
from laneprobe.profiles.performance import LibraryKernel

_NO_LIBRARIES = "library kernels have no time, and shares are of the other kernels alone, as {}"
_LEFT_OUT = "its launches were left out of the analysis"
_COPY = "it is a copy or a fill by the driver"


def add_to_profile(folder: Path, builder: ProfileBuilder, vendor: str) -> None:
    notes = [_NO_LIBRARIES.format(path.read_text()) for path in folder.glob(f"*{table.FAILURE}")]
    names_for = cache(OperationNames)
    for path in (tables := sorted(folder.glob(f"*{table.SUMS}"))):
        if found := table.read_table(path):
            builder.add_times(table.read_times(path.with_suffix(table.TIMES)))
            about = json.loads(path.with_suffix(table.ABOUT).read_text())
            ranges, names = RangeFilter(*about["ranges"]), names_for(about["library"], tuple(about["operations"]))
            _add_process(builder, int(path.stem), found, ranges, names)
            notes += _notes(found)
    if not (notes or tables or builder.has_rows("library_kernels")):
        cause = "only a PyTorch program's are timed" if vendor == "nvidia" else "they are timed only on NVIDIA GPUs"
        notes.append(_NO_LIBRARIES.format(cause))
    if vendor == "amd" and builder.has_rows("dispatches WHERE end_ns NOT NULL"):
        notes.append("a time includes what the host took to start an idle GPU, which can exceed a short kernel's own")
    if (choice := builder.fact("filters", {}).get("--dispatches")) and builder.has_rows("library_kernels"):
        notes.append(f"--dispatches {choice} left out launches of the analysed kernels, so their shares are too low")
    builder.set_run({TIMING_NOTES: sorted(set(notes))})


def _notes(found: Table) -> Iterator[str]:
    if found.state == table.GAVE_WAY:
        yield (
            "the program started a profiler of its own, which needs CUPTI too, so launches count only until then,"
            " but for those of a launch shape that had not been timed yet"
        )
    elif found.state == table.RUNNING:
        yield "a process ended abruptly, so up to a few hundred of its last launches have no time"
    if found.lost:
        yield "some launches are missing from the times, as there was no room for their records"
    if found.lacks_ranges:
        yield "the program had too many different ranges, so its later library kernels count as in none"


def _add_process(
    builder: ProfileBuilder, process: int, found: Table, ranges: RangeFilter, names: OperationNames
) -> None:
    measured, left_out = builder.kernel_names(process)
    replays, nanoseconds, launches = Counter[int](), Counter[int](), Counter[str]()
    kernels, name_of = [], cache(demangled)
    for summed in found.sums:
        position, name = ranges.position_of(summed.ranges), name_of(summed.name)
        if position.left_out or name.startswith("laneprobe_"):
            continue
        if summed.dispatch and summed.nanoseconds is not None:
            replays[summed.dispatch] += summed.launches
            nanoseconds[summed.dispatch] += round(summed.nanoseconds)
        elif name not in measured:
            kernels.append(_library_kernel(summed, name, position.ranges, names, name in left_out))
            launches[name] += summed.launches * (not _is_copy(name))
    builder.add_replays((dispatch, count, nanoseconds[dispatch]) for dispatch, count in replays.items())
    if found.state == table.GAVE_WAY:
        # Otherwise the analysed kernels would outgrow the libraries', which are no longer seen.
        builder.stop_counting(process, found.ended_ns)
    builder.add_rows("library_kernels", [(process, stored_records.encode(kernel)) for kernel in kernels])
    is_whole = found.state == table.ENDED and not found.lost
    builder.add_other_kernels(process, [(name, count, is_whole) for name, count in launches.items() if count])


def _library_kernel(
    summed: KernelSum, name: str, ranges: tuple[str, ...], names: OperationNames, is_left_out: bool
) -> LibraryKernel:
    operation, within = names.caller(summed.frames)
    return LibraryKernel(
        name,
        operation,
        summed.launches,
        None if summed.nanoseconds is None else summed.nanoseconds / 1000,
        None if summed.nanoseconds is None else "measured",
        _LEFT_OUT if is_left_out else _COPY if _is_copy(name) else LibraryKernel.reason,
        ranges,
        callers=(f"{operation} in {within}" if within else operation,) if operation else (),
    )


def _is_copy(name: str) -> bool:
    return name.partition(" ")[0] in ("Memcpy", "Memset")
