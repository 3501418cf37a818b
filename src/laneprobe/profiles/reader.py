"""Opening a profile. Dispatches stay on disk until they are asked for, so a long run takes little memory."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from laneprobe.errors import UsageError
from laneprobe.notes import OF_THE_STACK, is_still_whole
from laneprobe.profiles import (
    causes,
    findings,
    json_shapes,
    launch_shapes,
    names,
    ranges,
    samples,
    stored_records,
    sums,
)
from laneprobe.profiles.causes import KernelCause
from laneprobe.profiles.checks import OPERATION_VALUES, CheckReader, CheckUse
from laneprobe.profiles.database import Database
from laneprobe.profiles.definitions import with_definitions
from laneprobe.profiles.fault_lines import FaultLine, by_line
from laneprobe.profiles.fault_reader import FaultReader
from laneprobe.profiles.faults import Fault
from laneprobe.profiles.findings import Diagnosis, Finding
from laneprobe.profiles.groups import by_kernel
from laneprobe.profiles.json_shapes import parsed_place
from laneprobe.profiles.launch_shapes import RunPerformance, ShapeLaunches
from laneprobe.profiles.performance import LibraryKernel, RunFinding, ShapePerformance, ranked_findings
from laneprobe.profiles.ranges import Labels, Range, RangeUse
from laneprobe.profiles.records import (
    Access,
    Block,
    BlockUse,
    Dispatch,
    Gap,
    Job,
    Kernel,
    Omission,
    Origin,
    OtherKernel,
    Page,
    Site,
    SourceFrame,
    TensorUse,
    TraceSize,
    UnitLoad,
)  # fmt: skip
from laneprobe.profiles.samples import Sample
from laneprobe.profiles.shards import storable
from laneprobe.profiles.sums import TensorPage

if TYPE_CHECKING:
    import pyarrow

_MEASURED = "(analyzers IS NOT NULL)"
_DISPATCH_ROWS = f"SELECT *, {ranges.LABELS} FROM dispatches"
_FACTS = {"command": [str], "exit_status": int, "analyzers": [str], "engine": str, "architecture": str, "runs": [str]}
_FACTS |= {"losses": [str], "timing_notes": [str], "job_size": int, "job_ranks": [int]}
_FACTS |= {
    "filters": {str: str},
    "failures": {str: str},
    "uninitialized": bool,
    "untimed_ranges": int,
    names.AUTOTUNED: [str],
    names.CHANGED_SOURCES: [str],
    names.TARGETS: {str: (str, int)},
}
_Record = TypeVar("_Record")
_Self = TypeVar("_Self", bound="Profile")


def load(path: str | os.PathLike[str]) -> "Profile":
    """Open a saved profile. Raises `LaneprobeError` for any other file."""
    return Profile(Path(path))


class Profile:
    """The results of one run. It keeps its file open until `close`, or the end of a `with` block."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._database = Database(path)
        self._rows, self.damaged = self._database.rows, self._database.damaged
        try:
            self._read_tables()
        except (ValueError, TypeError, KeyError) as error:
            self.close()
            raise error if isinstance(error, UsageError) else self.damaged(error) from None
        self._conditions: list[Callable[[Labels], bool]] = []
        self._tallied = lru_cache(maxsize=256)(self._read_tally)
        self._aggregated = lru_cache(maxsize=16)(lambda *query: list(self._rows(*query)))
        """For short results that take a pass over all dispatches, and that reports ask for again and again."""
        self._found = lru_cache(maxsize=256)(self._find_in_tally)

    def _read_tables(self) -> None:
        run = {
            key: json_shapes.parsed(value, _FACTS.get(key, object))
            for key, value in self._rows("SELECT key, value FROM run")
        }
        self.command: tuple[str, ...] = tuple(run["command"])
        self.exit_status: int = run["exit_status"]
        """Negative when a signal ended the program."""
        self.analyzers: tuple[str, ...] = tuple(run["analyzers"])
        """Empty when dispatches were only timed."""
        self.engine: str = run["engine"]
        self.architecture: str = run["architecture"]
        self.filters: dict[str, str] = dict(run["filters"])
        """The flags that narrowed what was measured, with their values."""
        self.failures: dict[str, str] = dict(run.get("failures", {}))
        """The custom analyzers that gave no results, each with the cause."""
        self.runs: tuple[str, ...] = tuple(run["runs"])
        """A random name for each run that it holds. A merged profile has several."""
        self.uninitialized: bool = run.get("uninitialized", False)
        """Whether Sanitize looked for reads of tensors that nothing wrote."""
        self.losses: tuple[str, ...] = tuple(run.get("losses", ()))
        """The parts of the run that it lacks and that no dispatch stands for, each with the cause."""
        self.timing_notes: tuple[str, ...] = tuple(run.get("timing_notes", ()))
        """What the times of `Performance` lack, as clauses."""
        self.job = Job(run.get("job_size", 0), frozenset(run.get("job_ranks", ())))
        self.untimed_ranges = int(run.get("untimed_ranges", 0))
        """How many ranges and marks came after their process had filled its timeline. Dispatches still carry them."""
        self.changed_sources = frozenset[str](run.get(names.CHANGED_SOURCES, ()))
        """The files that had changed since their kernels were built, or that were newer than their binaries."""
        self.autotuned = frozenset[str](run.get(names.AUTOTUNED, ()))
        """The names of the kernels whose autotuners have configurations that it does not compare."""
        self.targets: dict[str, list[Any]] = run.get(names.TARGETS, {})
        """The vendor and the wave size of each architecture."""
        self._kernels = {
            number: Kernel(
                name,
                tuple(json_shapes.parsed(settings, {str: str}).items()),
                engine,
                architecture,
                line_size,
                *_target(self.targets, engine, architecture),
                _origin(origin),
                is_autotuned=name in self.autotuned,
            )
            for number, name, settings, engine, architecture, line_size, origin in self._rows("SELECT * FROM kernels")
        }
        self._sites = {
            (row[0], row[1]): replace(Site(parsed_place(*row[2:5]), *row[5:]), may_differ=may_differ)
            for *row, may_differ in self._rows("SELECT * FROM sites")
        }
        for kernel, number, made_by in self._rows("SELECT * FROM makers"):
            self._sites[kernel, number] = replace(self._sites[kernel, number], made_by=str(made_by))
        self._blocks = {
            (kernel, number): Block(number, parsed_place(lines).stack, instructions)
            for kernel, number, lines, instructions in self._rows("SELECT * FROM blocks")
        }
        frames = [(key[0], site.place.stack[-1]) for key, site in self._sites.items() if site.place.stack]
        frames += [(key[0], block.lines[0]) for key, block in self._blocks.items() if block.lines]
        self._kernels = with_definitions(self._database, self._kernels, frames)
        gaps = (
            Gap(self._kernels[row[0]], parsed_place(*row[1:4]), *row[4:]) for row in self._rows("SELECT * FROM gaps")
        )
        if self.analyzers == (names.PERFORMANCE,):
            gaps = (gap for gap in gaps if not OF_THE_STACK.match(gap.reason))
        self.gaps: tuple[Gap, ...] = tuple(dict.fromkeys(gaps))
        """The instructions of measured kernels that touch memory and were not counted."""
        self._gaps = by_kernel(self.gaps)

    def close(self) -> None:
        self._database.close()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def dispatches(self) -> Iterator[Dispatch]:
        """Every launch that was seen, measured or not."""
        return map(self._dispatch, self._rows(f"{_DISPATCH_ROWS} ORDER BY id"))

    def dispatch(self, number: int) -> Dispatch | None:
        return next(map(self._dispatch, self._rows(f"{_DISPATCH_ROWS} WHERE id = ?", number)), None)

    def _dispatch(self, row: Any) -> Dispatch:
        number, process, kernel, count, x, y, z, submitted, start, end, analyzers, _, note, rank, labels = row
        launch = number, process, self._kernel(kernel), count, (x, y, z)
        try:
            outcome = analyzers is not None, note, () if analyzers is None else json_shapes.texts(analyzers)
        except ValueError as error:
            raise self.damaged(error) from None
        return Dispatch(*launch, submitted, start, end, *outcome, rank, ranges.labels_of(self._database, labels))

    @property
    def has_ranges(self) -> bool:
        """Whether any launch of the run was in one."""
        return any(self._rows("SELECT 1 FROM range_paths LIMIT 1"))

    def ranges(self) -> Iterator[Range]:
        """The program's ranges, marks and pauses with their times, the earliest first."""
        return (Range(*row) for row in self._rows("SELECT * FROM ranges ORDER BY start_ns, rowid"))

    def range_uses(self) -> list[RangeUse]:
        """The sums for each kernel in each nest of ranges."""
        times = launch_shapes.times_by_range(self._database, self._kernel)
        uses = ranges.uses(self._database, self._kernel, self._leaves_out)
        return [replace(use, gpu_time_us=times.get((use.ranges, use.kernel))) for use in uses]

    def within(self: _Self, wanted: str | Sequence[str] | re.Pattern[str]) -> _Self:
        """The same profile with only the dispatches of a range, so that each sum is for those. Close it too.

        `wanted` is a label at any depth, a pattern to search labels for, or a sequence of labels from the outermost
        range on. An empty sequence gives the dispatches outside every range.
        """
        part = type(self)(self.path)
        part._conditions = [*self._conditions, lambda labels: ranges.is_inside(labels, wanted)]
        ranges.narrow(part._database, lambda labels: all(keeps(labels) for keeps in part._conditions))
        return part

    def measured_dispatches(self, analyzer: str | None = None) -> dict[Kernel, int]:
        """How many launches of each kernel were measured, by any analyzer or by this one."""
        totals: dict[Kernel, int] = {}
        query = "SELECT kernel, sum(count) FROM dispatches WHERE instr(analyzers, ?) GROUP BY kernel"
        for kernel, count in self._aggregated(query, f'"{analyzer}"' if analyzer else "["):
            totals[self._kernel(kernel)] = totals.get(self._kernel(kernel), 0) + count
        return totals

    def measured_grids(self) -> Iterator[tuple[Kernel, tuple[int, int, int], int, int]]:
        """Those launches by kernel and grid: their number, and their summed nanoseconds if they were timed."""
        sums = "sum(count), coalesce(sum(end_ns - start_ns), 0)"
        query = f"SELECT kernel, grid_x, grid_y, grid_z, {sums} FROM dispatches WHERE {_MEASURED} GROUP BY 1, 2, 3, 4"
        return ((self._kernel(kernel), (x, y, z), count, time) for kernel, x, y, z, count, time in self._rows(query))

    @property
    def is_on_emulator(self) -> bool:
        """The emulator was the run's engine."""
        return self.engine == names.EMULATOR

    @property
    def is_emulated(self) -> bool:
        """The emulator ran the kernels, as the engine or as the emulated GPU of another."""
        return self.is_on_emulator or names.EMULATED_CARD in self.filters

    @property
    def is_cpp(self) -> bool:
        """Whether it has kernels, and all are HIP or CUDA C++."""
        return bool(self._kernels) and all(kernel.is_cpp for kernel in self._kernels.values())

    def ranks(self) -> dict[int, int]:
        """How many launches were measured on each rank. Empty unless the program ran as a parallel job."""
        return dict(self._rows(f"SELECT rank, sum(count * {_MEASURED}) FROM dispatches WHERE rank NOT NULL GROUP BY 1"))

    def other_kernels(self) -> list[OtherKernel]:
        """The kernels that Triton did not launch, the most launched first. Only PyTorch on a GPU has any."""
        query = "SELECT name, sum(launches), min(is_complete) FROM other_kernels GROUP BY 1 ORDER BY 2 DESC"
        return [OtherKernel(name, launches, bool(is_complete)) for name, launches, is_complete in self._rows(query)]

    def omissions(self) -> list[Omission]:
        """The launches that were not measured, or only in part."""
        rows = self._rows(
            f"SELECT name, sum(count), {_MEASURED}, note FROM dispatches JOIN kernels ON kernels.id = kernel"
            " WHERE note IS NOT NULL GROUP BY 1, 3, 4 ORDER BY min(dispatches.id)"
        )
        return [Omission(name, count, bool(partial), note) for name, count, partial, note in rows]

    def performance(self) -> tuple[ShapePerformance, ...]:
        """What Performance found for each kernel specialization and launch shape, by falling share of the time."""
        return self._performance.shapes

    def performance_findings(self) -> list[RunFinding]:
        """Their findings, one for each line and cause: first those that matter, and by the time that a fix saves."""
        return ranked_findings(self.performance())

    def library_kernels(self, by_range: bool = False) -> tuple[LibraryKernel, ...]:
        """The kernels that Performance only timed or counted: the longest first, or apart for each range."""
        return self._performance.libraries_by_range if by_range else self._performance.libraries

    def transfers(self) -> tuple[LibraryKernel, ...]:
        """The copies between the host and a GPU, for each direction. They are no part of `gpu_time_us`."""
        return self._performance.transfers

    @property
    def gpu_time_us(self) -> float:
        """The time of all kernels, of which each `time_share` is a part."""
        return self._performance.total_time_us

    @cached_property
    def _performance(self) -> RunPerformance:
        conditions = self._conditions
        return launch_shapes.read(
            self._database, self._kernel, lambda labels: all(keeps(labels) for keeps in conditions)
        )

    def shape_launches(self) -> list[ShapeLaunches]:
        """The launches of each shape as they were recorded, before those that are alike are added up."""
        return launch_shapes.launches(self._database, self._kernel)

    def measurement(self, dispatch: Dispatch, kind: type[_Record]) -> _Record | None:
        """The record of this class that was measured in a launch, as an input of Performance's models."""
        rows = self._rows("SELECT facts FROM measurements WHERE dispatch = ? AND kind = ?", dispatch.id, kind.__name__)
        return next(self._decoded(kind, rows), None)

    def dispatches_with(self, kind: type[_Record], like: Dispatch) -> list[Dispatch]:
        """The launches of a dispatch's compiled kernel in which a record of this class was measured."""
        query = "SELECT id FROM measurements CROSS JOIN dispatches ON id = dispatch WHERE kind = ? AND kernel = ?"
        rows = sorted(self._rows(query, kind.__name__, self.kernel_id(like.id)))
        return list(filter(None, (self.dispatch(number) for (number,) in rows)))

    def kernel_id(self, dispatch: int) -> int:
        """That of the dispatch's compiled kernel. Equal `Kernel`s may be several, as each process compiles its own."""
        return int(next(self._rows("SELECT kernel FROM dispatches WHERE id = ?", dispatch))[0])

    def busiest_dispatches(self) -> list[Dispatch]:
        """For each compiled kernel, the counted launch with the most executions. The busiest come first."""
        executions = "(SELECT sum(executions) FROM memory_counts WHERE memory_counts.tally = own.tally) / max(count, 1)"
        firsts = "SELECT min(id) AS id, kernel, count, tally FROM dispatches WHERE tally GROUP BY kernel, tally"
        query = f"SELECT id, max({executions}) FROM ({firsts}) AS own GROUP BY kernel ORDER BY 2 DESC, 1"
        return list(filter(None, (self.dispatch(number) for number, _ in list(self._rows(query)))))

    def causes(self) -> tuple[KernelCause, ...]:
        """What MemoryAnalysis found beside excess cache lines and bank conflicts: one for each line and cause."""
        return causes.merged(cause for own in self._causes.values() for cause in own)

    def causes_of(self, dispatch: Dispatch) -> tuple[KernelCause, ...]:
        """Those of the dispatch's compiled kernel."""
        return self._causes.get(self.kernel_id(dispatch.id), ()) if self._causes else ()

    @cached_property
    def _causes(self) -> dict[int, tuple[KernelCause, ...]]:
        measured = f"SELECT kernel FROM dispatches WHERE {_MEASURED}"
        rows = list(
            self._rows(f"SELECT facts, kernel FROM kernel_records WHERE kind = 'Causes' AND kernel IN ({measured})")
        )
        return {
            number: tuple(KernelCause(**vars(cause), kernel=self._kernel(number)) for cause in stored.causes)
            for (_, number), stored in zip(rows, self._decoded(causes.Causes, rows), strict=True)
        }

    def kernel_record(self, dispatch: Dispatch, kind: type[_Record]) -> _Record | None:
        """The record of this class that holds for all launches of the dispatch's compiled kernel."""
        query = "SELECT facts FROM kernel_records JOIN dispatches USING (kernel) WHERE id = ? AND kind = ?"
        return next(self._decoded(kind, self._rows(query, dispatch.id, kind.__name__)), None)

    def _decoded(self, kind: type[_Record], rows: Iterable[Any]) -> Iterator[_Record]:
        try:
            yield from (stored_records.decode(kind, row[0]) for row in rows)
        except ValueError as error:
            raise error if isinstance(error, UsageError) else self.damaged(error) from None

    def site_counts(self, dispatch: Dispatch) -> dict[int, list[int]]:
        """The executions, used, ideal, bytes used and misaligned of each site that ran, by its number."""
        columns = "site, executions, used, ideal, bytes_used, misaligned"
        rows = self._rows(
            f"SELECT {columns} FROM memory_counts JOIN dispatches USING (tally) WHERE id = ?", dispatch.id
        )
        return {site: sums for site, *sums in rows}

    def accesses(self, dispatch: Dispatch | None = None) -> tuple[Access, ...]:
        """The cost of each site that ran, in one dispatch or summed over all. The most waste comes first."""
        if dispatch is not None:
            rows = self._rows("SELECT kernel, tally FROM dispatches WHERE id = ?", dispatch.id)
            return tuple(access for kernel, tally in rows for access in self._tallied(kernel, tally))
        return self._summed(
            self._aggregated(
                "SELECT kernel, site, sum(executions * n), sum(used * n), sum(ideal * n), sum(bytes_used * n),"
                " sum(misaligned * n) FROM (SELECT kernel, tally, count(*) AS n FROM dispatches GROUP BY 1, 2)"
                " JOIN memory_counts USING (tally) GROUP BY 1, 2"
            )
        )

    def samples(self, dispatch: Dispatch | None = None) -> Iterator[Sample]:
        """The worst execution of each instruction that MemoryAnalysis counted, by kernel and in the code's order.

        With a dispatch, they are those of its compiled kernel.
        """
        return samples.read(
            self._database, self._kernels, self._sites, self.kernel_id(dispatch.id) if dispatch else None
        )

    def sample_of(self, access: Access) -> Sample | None:
        """The worst sample among an access's instructions. None in a profile of format 1 or 2."""
        return self._worst_samples.get((access.kernel, access.site))

    @cached_property
    def _worst_samples(self) -> dict[tuple[Kernel, Site], Sample]:
        return samples.worst_of_each(self.samples())

    def findings(self, accesses: Iterable[Access] | None = None, clean: bool = False) -> tuple[Finding, ...]:
        """The accesses that waste, ranked: the most waste first, and last what the cache will likely absorb.

        `accesses` is what the method of that name gave, by default for the whole run. `clean` adds the others too.
        """
        sampled = ((access, self.sample_of(access)) for access in (self.accesses() if accesses is None else accesses))
        return findings.ranked(sampled, self._diagnoses, self._is_all_counted, clean, self.performance())

    def _is_all_counted(self, kernel: Kernel) -> bool:
        return names.SCOPE_FLAG not in self.filters and kernel not in self._gaps

    def findings_of(self, dispatch: Dispatch) -> tuple[Finding, ...]:
        """One for each of its `accesses`, in their order. None has the diagnosis of a far worse dispatch."""
        rows = self._rows("SELECT kernel, tally FROM dispatches WHERE id = ?", dispatch.id)
        return tuple(finding for kernel, tally in rows for finding in self._found(kernel, tally))

    def _find_in_tally(self, kernel: int, tally: int | None) -> tuple[Finding, ...]:
        accesses = self._tallied(kernel, tally)
        by_site = {finding.access.site: finding for finding in self.findings(accesses, clean=True)}
        found = (by_site[access.site] for access in accesses)
        return tuple(
            findings.unless_milder(finding, self._worst_rates) if finding.pattern else finding for finding in found
        )

    @cached_property
    def _worst_rates(self) -> dict[tuple[Kernel, Site], float]:
        tallies = self._rows("SELECT DISTINCT kernel, tally FROM dispatches WHERE tally NOT NULL")
        return findings.worst_rates(access for kernel, tally in tallies for access in self._tallied(kernel, tally))

    @cached_property
    def _diagnoses(self) -> dict[tuple[int, int], Diagnosis]:
        return findings.read(self._database)

    def may_lack(self, kernel: Kernel, memory_space: str, dispatch: Dispatch | None = None) -> bool:
        """Whether the kernel may have made accesses to `global` or `lds` memory that no count holds.

        A count of 0 then says nothing. The cause is a scope, a gap, or a launch that was measured in part.
        """
        is_cut = kernel in self._cut_short if dispatch is None else not is_still_whole(dispatch.note or "")
        return is_cut or self._leaves_out(kernel, memory_space)

    def _leaves_out(self, kernel: Kernel, memory_space: str) -> bool:
        return names.SCOPE_FLAG in self.filters or any(gap.may_hide(memory_space) for gap in self.gaps_of(kernel))

    @cached_property
    def _cut_short(self) -> set[Kernel]:
        rows = self._rows(f"SELECT DISTINCT kernel, note FROM dispatches WHERE {_MEASURED} AND note NOT NULL")
        return {self._kernel(kernel) for kernel, note in rows if not is_still_whole(note)}

    def gaps_of(self, kernel: Kernel) -> tuple[Gap, ...]:
        return tuple(self._gaps.get(kernel, ()))

    def sites(self, dispatch: Dispatch) -> dict[int, Site]:
        """The sites of the dispatch's kernel, by the numbers that the trace gives them."""
        rows = self._rows("SELECT kernel, number FROM sites JOIN dispatches USING (kernel) WHERE id = ?", dispatch.id)
        return {number: self._sites[kernel, number] for kernel, number in rows}

    def pages(self, dispatch: Dispatch | None = None) -> tuple[Page, ...]:
        """Heatmap's pages, in one dispatch or summed for each kernel."""
        name = "(SELECT name FROM tensors WHERE tensors.dispatch = pages.dispatch AND number = tensor)"
        counts = "reads, writes, atomics, bytes_read, bytes_written"
        return sums.pages(self._of_kernels(f"start, size, {name}, {counts}", "pages", dispatch))

    def tensor_pages(self) -> Iterator[TensorPage]:
        """The same pages for each tensor, by where they lie within it, summed over all dispatches."""
        return (TensorPage(self._kernel(kernel), *rest) for kernel, *rest in self._rows(sums.TENSOR_PAGES))

    def tensors(self, dispatch: Dispatch | None = None) -> tuple[TensorUse, ...]:
        columns = "name, start, size, bytes_read, bytes_written, distinct_read, distinct_written, touched"
        return sums.tensors(self._of_kernels(columns, "tensors", dispatch))

    def blocks(self, dispatch: Dispatch | None = None) -> tuple[BlockUse, ...]:
        """BasicBlockAnalysis of each block that ran, in one dispatch or summed for each kernel."""
        columns = "kernel, block, visits, lanes, duration, shortest, longest, histogram"
        rows = self._of_kernels(columns, "block_visits", dispatch)
        try:
            return sums.blocks((kernel, self._blocks[row[0], row[1]], row[2:]) for kernel, row in rows)
        except (KeyError, ValueError):
            raise self.damaged("its blocks are not described") from None

    def unit_loads(self, dispatch: Dispatch | None = None) -> tuple[UnitLoad, ...]:
        """What ran on each SM. The emulator has none."""
        return sums.unit_loads(self._of_kernels("unit, visits, duration", "unit_loads", dispatch))

    def faults(self, dispatch: Dispatch | None = None) -> tuple[Fault, ...]:
        """Sanitize's records, in one dispatch or summed for each kernel's site over all. The earliest comes first."""
        return tuple(fault for fault in self._fault_reader.faults(dispatch) if not fault.ignored)

    def ignored_faults(self, dispatch: Dispatch | None = None) -> tuple[Fault, ...]:
        """Those that the user accepted, which `faults` leaves out."""
        return tuple(fault for fault in self._fault_reader.faults(dispatch) if fault.ignored)

    def fault_lines(self) -> list[FaultLine]:
        """The faults as reports count them: one for each kind and source line."""
        return by_line(self.faults())

    def checks(self, dispatch: Dispatch | None = None) -> tuple[CheckUse, ...]:
        """Each of Sanitize's checks that applies to the run or to one dispatch, with how far it was made."""
        return self._check_reader.uses(dispatch)

    @property
    def has_results(self) -> bool:
        """Whether a launch was measured, PyTorch's operations were checked, or a host call had a fault."""
        has_host_faults = any(self._rows("SELECT 1 FROM host_faults LIMIT 1"))
        return bool(self.measured_dispatches()) or self.has_checked_operations or has_host_faults

    @property
    def has_checked_operations(self) -> bool:
        """Whether Sanitize looked for NaNs in PyTorch's own operations."""
        return any(use.name == OPERATION_VALUES and use.is_made for use in self._check_reader.on_host)

    @cached_property
    def _check_reader(self) -> CheckReader:
        has_cpp = any(kernel.is_cpp for kernel in self._kernels.values())
        return CheckReader(self._database, has_cpp, self.is_cpp and not self.other_kernels(), self.uninitialized)

    @cached_property
    def _fault_reader(self) -> FaultReader:
        is_narrowed = bool(self.filters.keys() & names.NARROWING_FLAGS)
        return FaultReader(self._database, self._kernel, self.host_kernel, self.dispatch, is_narrowed)

    def host_kernel(self, name: str) -> Kernel:
        """What stands for the kernel in a fault of a PyTorch operation or a host call."""
        architecture = self.architecture.partition(", ")[0]
        return Kernel(name, (), self.engine, architecture, 0, *_target(self.targets, self.engine, architecture))

    def results(self, analyzer: str, dispatch: Dispatch) -> list[dict[str, Any]]:
        """The rows that a custom analyzer gave."""
        found = self._rows("SELECT rows FROM results WHERE dispatch = ? AND analyzer = ?", dispatch.id, analyzer)
        return [row for (rows,) in found for row in self._database.parsed(rows, [dict])]

    def trace(self) -> "Iterator[pyarrow.Table]":
        """The logged events, a bounded table at a time. The events of each wave keep their order."""
        from laneprobe.profiles.traces import decode

        return self._read_chunks(decode)

    def trace_chunks(self) -> Iterator[bytes]:
        """The same tables, each as a Parquet file."""
        from laneprobe.profiles.traces import opened

        return self._read_chunks(lambda chunk: opened(chunk) and chunk)

    def _read_chunks(self, read: Callable[[bytes], Any]) -> Iterator[Any]:
        for (chunk,) in self._rows("SELECT parquet FROM trace ORDER BY id"):
            try:
                yield read(chunk)
            except ValueError as error:
                raise self.damaged(error) from None

    def trace_spans(self) -> list[tuple[int, int]]:
        """The lowest and highest dispatch id in each of those tables."""
        return list(self._rows("SELECT first_dispatch, last_dispatch FROM trace ORDER BY id"))

    def trace_size(self) -> TraceSize:
        totals = next(self._rows("SELECT sum(accesses), sum(entries), sum(addresses) FROM trace"))
        return TraceSize(*(total or 0 for total in totals))

    def _of_kernels(self, columns: str, table: str, dispatch: Dispatch | None) -> Iterator[tuple[Kernel, Any]]:
        query = f"SELECT kernel, {columns} FROM {table} JOIN dispatches ON id = dispatch WHERE {_MEASURED}"
        rows = self._rows(query) if dispatch is None else self._rows(f"{query} AND id = ?", dispatch.id)
        return ((self._kernel(row[0]), row[1:]) for row in rows)

    def source_line(self, frame: SourceFrame) -> str | None:
        """The text of a line as it was during the run, or None if the file could not be read."""
        file = storable(frame.source_file)
        return next(
            (text for (text,) in self._rows("SELECT text FROM sources WHERE file = ? AND line = ?", file, frame.line)),
            None,
        )

    def source(self, file: str) -> dict[int, str]:
        """The lines that were kept of a file, by rising number: each function that has a site, whole."""
        return dict(self._rows("SELECT line, text FROM sources WHERE file = ? ORDER BY line", storable(file)))

    def _read_tally(self, kernel: int, tally: int | None) -> tuple[Access, ...]:
        columns = "site, executions, used, ideal, bytes_used, misaligned"
        return self._summed(self._rows(f"SELECT ?, {columns} FROM memory_counts WHERE tally = ?", kernel, tally))

    def _summed(self, rows: Iterable[Any]) -> tuple[Access, ...]:
        sums: dict[tuple[Kernel, Site], list[int]] = {}
        numbers: dict[tuple[Kernel, Site], set[int]] = {}
        reasons: dict[tuple[Kernel, Site], set[str]] = {}
        for kernel, number, *counts in rows:
            if (kernel, number) not in self._sites:
                raise self.damaged("it counts a site that it does not describe")
            key = self._kernel(kernel), self._sites[kernel, number]
            sums[key] = [a + b for a, b in zip(sums.get(key, [0] * len(counts)), counts, strict=True)]
            numbers.setdefault(key, set()).add(number)
            if reason := key[1].may_differ:
                reasons.setdefault(key, set()).add(reason)
        marked = {key: replace(key[1], may_differ="; ".join(sorted(own))) for key, own in reasons.items()}
        accesses = (Access(key[0], marked.get(key, key[1]), len(numbers[key]), *counts) for key, counts in sums.items())
        return tuple(sorted(accesses, key=lambda access: (-access.waste, access.site.place.frame)))

    def _kernel(self, number: int) -> Kernel:
        if number not in self._kernels:
            raise self.damaged("it names a kernel that it does not describe")
        return self._kernels[number]


def _target(targets: dict[str, list[Any]], engine: str, architecture: str) -> tuple[str, int]:
    """The vendor and the wave size. Formats 1 to 3 lack them, and had only one of each for an engine."""
    vendor, wave_size = targets.get(architecture) or (("nvidia", 32) if engine == "nvidia" else ("amd", 64))
    if not 1 <= wave_size <= samples.MOST_LANES:
        raise ValueError(f"its waves have {wave_size} lanes")
    return vendor, wave_size


def _origin(text: str | None) -> Origin | None:
    if not text:
        return None
    facts = json_shapes.parsed(text, {str: list})
    operations, nodes = (tuple(json_shapes.shaped(facts[name], [str])) for name in ("operations", "source_nodes"))
    lines = json_shapes.place(json_shapes.shaped(facts.get("lines", []), json_shapes.FRAMES), 0, False).stack
    return Origin(operations, nodes, lines)
