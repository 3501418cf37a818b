"""Reports for scripts, dispatch by dispatch: JSON Lines, CSV, and the CSV's rows as values for data frames."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

from laneprobe.errors import UsageError
from laneprobe.profiles import names
from laneprobe.profiles.performance import LibraryKernel, ShapePerformance
from laneprobe.profiles.reader import Profile
from laneprobe.profiles.records import Dispatch, Kernel, SourceFrame
from laneprobe.reports import performance_rows, sanitize_rows
from laneprobe.reports.section import Fields
from laneprobe.reports.sections import section
from laneprobe.reports.wording import csv_line

_DISPATCH_COLUMNS = (
    "kernel",
    "dispatch_id",
    "dispatch_count",
    "engine",
    "architecture",
    "cache_line_size",
    "rank",
    "specialization",
)


def write_json(profile: Profile, analyzers: Sequence[str], out: TextIO) -> None:
    for kernel in performance_rows.kernels(profile) if names.PERFORMANCE in analyzers else ():
        about = {"analyzer": names.PERFORMANCE, **_about_shape(profile, kernel)}
        print(json.dumps({**about, **performance_rows.json_fields(profile, kernel)}), file=out)
    by_dispatch = [name for name in analyzers if name not in (*names.LOGGERS, names.PERFORMANCE)]
    for dispatch in profile.dispatches() if by_dispatch else ():
        out.writelines(f"{json.dumps(record)}\n" for record in dispatch_records(profile, dispatch, by_dispatch))
    for record in _host_records(profile) if names.SANITIZE in analyzers else ():
        print(json.dumps(_with_named_frames(record)), file=out)
    if loggers := [analyzer for analyzer in analyzers if analyzer in names.LOGGERS]:
        from laneprobe.reports import traces

        traces.write_json(profile, loggers, out)


def dispatch_records(profile: Profile, dispatch: Dispatch, analyzers: Sequence[str]) -> Iterator[dict[str, Any]]:
    """A dispatch's JSON object for each of these analyzers that measured it."""
    for analyzer in analyzers:
        if _measured(dispatch, analyzer):
            record = {"analyzer": analyzer, **_about(profile, dispatch), **section(analyzer).fields(profile, dispatch)}
            yield {name: _with_named_frames(value) for name, value in record.items()}


def _host_records(profile: Profile) -> Iterator[dict[str, object]]:
    """Sanitize's objects that belong to no dispatch. A run with no other has one that says what was checked."""
    found: list[tuple[str | None, int | None, int, Fields]] = [
        (kernel.name, rank, calls, fields) for kernel, rank, calls, fields in sanitize_rows.on_host(profile)
    ]
    if not (found or profile.measured_dispatches()) and profile.has_results:
        found = [(None, None, 0, sanitize_rows.host_fields(profile, ()))]
    for name, rank, calls, fields in found:
        about = {"analyzer": names.SANITIZE, "kernel": name, "dispatch_id": None, "dispatch_count": calls, "ranges": ()}
        yield {**about, "metadata": _metadata(profile, None, None) | {"rank": rank}, "incomplete": None, **fields}


def write_csv(profile: Profile, analyzers: Sequence[str], out: TextIO) -> None:
    """Writes a table for each analyzer, with an empty line between them."""
    for at, analyzer in enumerate(analyzers):
        out.write("\n" * bool(at))
        if analyzer in names.LOGGERS:
            from laneprobe.reports import traces

            traces.write_csv(profile, analyzer, out)
        else:
            out.writelines(csv_line(map(_plain, row)) for row in table_of(profile, analyzer))


def table_of(profile: Profile, analyzer: str) -> Iterator[Sequence[object]]:
    if analyzer == names.PERFORMANCE:
        yield from _performance_table(profile)
        return
    own, shared = section(analyzer), 0 if analyzer == names.DISPATCH_TIMING else len(_DISPATCH_COLUMNS)

    def rows() -> Iterator[tuple[Dispatch, dict[str, object]]]:
        measured = (dispatch for dispatch in profile.dispatches() if _measured(dispatch, analyzer))
        return ((dispatch, dict(row)) for dispatch in measured for row in own.rows(profile, dispatch))

    columns = own.columns or tuple({column: None for _, row in rows() for column in row})
    has_ranges = bool(shared) and profile.has_ranges
    yield (*_DISPATCH_COLUMNS[:shared], *columns, *["ranges"] * has_ranges)
    for dispatch, row in rows():
        about = _first_cells(dispatch.kernel, dispatch.id, dispatch.count, dispatch.rank)
        yield (*about[:shared], *map(row.get, columns), *[list(dispatch.ranges)] * has_ranges)
    for fault in profile.faults() if analyzer == names.SANITIZE else ():
        if fault.first_dispatch is None:
            about = fault.kernel.name, None, fault.dispatches, profile.engine, profile.architecture, None, fault.rank
            yield (*about, None, *sanitize_rows.row(profile, fault).values(), *[None] * has_ranges)


def _first_cells(kernel: Kernel, dispatch: int, count: int, rank: int | None) -> Sequence[object]:
    settings = [f"{name}={value}" for name, value in kernel.specialization]
    return kernel.name, dispatch, count, kernel.engine, kernel.architecture, kernel.cache_line_size, rank, settings


def _performance_table(profile: Profile) -> Iterator[Sequence[object]]:
    yield (*_DISPATCH_COLUMNS, *performance_rows.COLUMNS)
    for own in performance_rows.kernels(profile):
        if isinstance(own, LibraryKernel):
            about: Sequence[object] = (
                own.name,
                None,
                own.dispatch_count,
                profile.engine,
                profile.architecture,
                *[None] * 3,
            )
        else:
            first = profile.dispatch(own.dispatch_id)
            about = _first_cells(own.kernel, own.dispatch_id, own.dispatch_count, first.rank if first else None)
        yield (*about, *performance_rows.csv_cells(profile, own))


def _measured(dispatch: Dispatch, analyzer: str) -> bool:
    if analyzer in (*names.BUILT_IN, *dispatch.analyzers):
        return analyzer in dispatch.analyzers
    # A custom analyzer that was added later saw what the logger did.
    return dispatch.measured if analyzer == names.DISPATCH_TIMING else names.ADDRESS_LOGGER in dispatch.analyzers


def _about(profile: Profile, dispatch: Dispatch) -> dict[str, object]:
    kernel = dispatch.kernel
    return {
        "kernel": kernel.name,
        "dispatch_id": dispatch.id,
        "dispatch_count": dispatch.count,
        "ranges": dispatch.ranges,
        "metadata": _metadata(profile, kernel, dispatch),
        "incomplete": dispatch.note,
    }


def _about_shape(profile: Profile, own: ShapePerformance | LibraryKernel) -> dict[str, object]:
    """The same fields for a launch shape, from its first launch. A library's kernel has no dispatches."""
    shape = own if isinstance(own, ShapePerformance) else None
    first = profile.dispatch(shape.dispatch_id) if shape else None
    metadata = _metadata(profile, shape.kernel if shape else None, first) | {"block": None, "tensor_bytes": None}
    if shape:
        metadata |= {"grid": shape.shape.grid, "block": shape.shape.block, "tensor_bytes": dict(shape.shape.tensors)}
    return {
        "kernel": own.name if isinstance(own, LibraryKernel) else own.kernel.name,
        "dispatch_id": shape and shape.dispatch_id,
        "dispatch_count": own.dispatch_count,
        "ranges": first.ranges if first else (),
        "metadata": metadata,
        "incomplete": own.reason if isinstance(own, LibraryKernel) else "; ".join(own.unmeasured + own.notes) or None,
    }


def _metadata(profile: Profile, kernel: Kernel | None, dispatch: Dispatch | None) -> dict[str, object]:
    run = kernel or profile
    return {
        "engine": run.engine,
        "gpu_info": {"architecture": run.architecture, "cache_line_size": kernel and kernel.cache_line_size},
        "specialization": dict(kernel.specialization) if kernel else {},
        "grid": dispatch and dispatch.grid,
        "process": dispatch and dispatch.process,
        "rank": dispatch and dispatch.rank,
        "origin": kernel.origin._asdict() | {"lines": [line.spelled(False) for line in kernel.origin.lines]}
        if kernel and kernel.origin
        else None,
        "filters": profile.filters,
    }


def _with_named_frames(value: object) -> object:
    if isinstance(value, SourceFrame):
        return value._asdict()
    if isinstance(value, dict):
        return {key: _with_named_frames(item) for key, item in value.items()}
    return list(map(_with_named_frames, value)) if isinstance(value, list) else value


def flattened(value: object) -> object:
    """A place, or a list of names or places, as one text. A data frame cannot group by a list."""
    value = [value] if isinstance(value, SourceFrame) else value
    if isinstance(value, list) and all(isinstance(item, str | SourceFrame) for item in value):
        return "; ".join(item if isinstance(item, str) else ":".join(map(str, item)) for item in value)
    return value


def _plain(value: object) -> object:
    value = flattened(value)
    if isinstance(value, list):
        return "; ".join(map(str, value))
    return int(value) if isinstance(value, bool) else value


def rows_of(profile: Profile, wanted: str | None) -> tuple[Sequence[str], Iterator[Sequence[object]]]:
    """The names of the columns, and the rows."""
    held = {name.lower(): name for name in profile.analyzers or [names.DISPATCH_TIMING]}
    analyzer = next(iter(held.values())) if wanted is None else held.get(wanted.lower())
    if analyzer is None:
        raise UsageError(f"the profile has no results of {wanted}, only of {', '.join(held.values())}")
    if analyzer in names.LOGGERS:
        return _events(profile, analyzer)
    rows = table_of(profile, analyzer)
    return list(map(str, next(rows))), (list(map(flattened, row)) for row in rows)


def _events(profile: Profile, analyzer: str) -> tuple[Sequence[str], Iterator[Sequence[object]]]:
    from laneprobe.profiles.traces import SCHEMA

    events = (event for table in profile.trace() for event in table.to_pylist() if event["analyzer"] == analyzer)
    return SCHEMA.names, (list(event.values()) for event in events)
