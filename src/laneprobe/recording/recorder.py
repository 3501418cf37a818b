"""A process's measurements go through the analyzers into its shard of the profile."""

import json
import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from laneprobe.analyzers import metrics_for, places, sources, tables
from laneprobe.analyzers.ignoring import FaultFilter
from laneprobe.errors import say
from laneprobe.measurements.checks import Check
from laneprobe.measurements.faults import Fault
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.results import Results
from laneprobe.measurements.samples import Samples
from laneprobe.measurements.sites import Block, Site, Unmeasured, is_library
from laneprobe.notes import changed_source
from laneprobe.profiles import names, records, stored_records
from laneprobe.profiles.faults import FaultFacts, row_of
from laneprobe.profiles.performance import LaunchShape, LibraryKernel
from laneprobe.profiles.samples import Tile
from laneprobe.profiles.shards import ShardWriter
from laneprobe.targets.model import Target

_AWAITED_DISPATCHES = 1 << 14

OwnFaults = Callable[[int, Sequence[Fault]], Sequence[Fault]]
"""Gives those of a dispatch's faults that are not reported elsewhere. It may record host faults."""


class Maker(NamedTuple):
    """What the compiler's IR says of the operation that a site comes from."""

    purpose: str | None = None
    """What an access to shared memory was made for."""
    tile: Tile | None = None
    """What an access to global memory is a part of."""


@dataclass(eq=False)
class KernelInfo:
    """A compiled kernel, as a frontend describes it."""

    name: str
    specialization: Mapping[str, str]
    engine: str
    target: Target
    origin: records.Origin | None = None
    find_maker: Callable[[Site], Maker] | None = None
    find_passage: sources.FindPassage = sources.read_passage

    @cached_property
    def finders(self) -> tuple[sources.FindPassage, records.Origin | None]:
        """What a fault needs of it. One tuple serves all dispatches."""
        return self.find_passage, self.origin


class Recorder:
    """The engines' `ResultSink`. Safe to call from several threads. A forked process needs one of its own."""

    def __init__(
        self,
        shard: ShardWriter,
        find_rank: Callable[[], int | None] = lambda: None,
        counts_trials: bool = True,
        ignored: Collection[str] = (),
        own_faults: OwnFaults = lambda dispatch, faults: faults,
    ) -> None:
        """Without `counts_trials`, an autotuner's trials are recorded for their faults, and not for their counts."""
        self._own_faults = own_faults
        self._shard, self._find_rank, self._counts_trials = shard, find_rank, counts_trials
        self._filter = FaultFilter(ignored)
        self.first_error: FaultFacts | None = None
        """The first fault that fails the run."""
        self._uncounted: set[int] = set()
        self._unanalysed: set[int] = set()
        self._lack: str | None = None
        self._lock = threading.Lock()
        self._numbers: WeakKeyDictionary[KernelInfo, int] = WeakKeyDictionary()
        self._ranks: dict[int, dict[int, int]] = {}
        self._sampled_since: dict[int, int] = {}
        self._unmeasured: set[tuple[int, Unmeasured]] = set()
        self._finders: OrderedDict[int, tuple[sources.FindPassage, records.Origin | None]] = OrderedDict()
        """Those of the latest dispatches, for their faults."""
        self._changed: set[str] = set()
        self._places: set[tuple[str, int]] = set()
        self._lines: set[tuple[str, int]] = set()

    @property
    def path(self) -> Path:
        return self._shard.path

    def close(self) -> None:
        with self._lock:
            self._shard.close()

    def dispatch(
        self, kernel: KernelInfo, grid: tuple[int, int, int], skipped: str | None = None, time_ns: int = 0
    ) -> int:
        """Note a launch, and give its number. Unless it is `skipped` for a reason, its results are to follow."""
        with self._lock:
            dispatch = self._shard.add_dispatch(
                self._numbers.get(kernel) or self._number(kernel), grid, skipped, time_ns
            )
            if not self._counts_trials and names.TRIAL in kernel.specialization:
                self._uncounted.add(dispatch)
            self._await_faults(dispatch, kernel)
            return dispatch

    def _await_faults(self, dispatch: int, kernel: KernelInfo) -> None:
        self._finders[dispatch] = kernel.finders
        if len(self._finders) > _AWAITED_DISPATCHES:
            self._finders.popitem(last=False)

    def dispatcher(self, kernel: KernelInfo, grid: tuple[int, int, int]) -> Callable[[], int]:
        """A quicker `dispatch`, for launches of one kernel and grid that can have no faults."""
        number, add = self.number_of(kernel), self._shard.add_dispatch

        def dispatch() -> int:
            with self._lock:
                return add(number, grid)

        return dispatch

    def again(self, earlier: int, time_ns: int = 0, checked: KernelInfo | None = None) -> int:
        """Notes a launch with the kernel, the grid and the results of an earlier dispatch, and gives its number.

        Those results may be yet to arrive, and hold only counts and checks. The launch was made now, or at `time_ns`.
        If it is of a `checked` kernel, results with faults may still replace them.
        """
        with self._lock:
            dispatch = self._shard.add_known(earlier, time_ns)
            if checked:
                self._await_faults(dispatch, checked)
            return dispatch

    def takes_turns(self) -> bool:
        """Whether dispatches are numbered one by one, in turns with those of another process."""
        with self._lock:
            return self._shard.takes_turns()

    def follower(self, earlier: int) -> Callable[[], int]:
        """A quicker `again`, for launches that can have no faults."""
        return partial(self._shard.add_known, earlier)

    def shape(self, dispatch: int, kernel: KernelInfo, shape: LaunchShape) -> None:
        """Makes a launch the one that is analysed for its shape."""
        with self._lock:
            self._shard.add_shape(dispatch, self._number(kernel), stored_records.encode(shape))

    def same_shape(self, dispatch: int, analysed: int, is_similar: bool = False) -> None:
        """The analysis of an earlier launch stands for one that is recorded already."""
        with self._lock:
            self._shard.set_shape(dispatch, analysed, is_similar)
            self._unanalysed.add(dispatch)

    def repeat(
        self, kernel: KernelInfo, grid: tuple[int, int, int], analysed: int, is_similar: bool = False, time_ns: int = 0
    ) -> int:
        """Notes an uninstrumented launch for which an earlier one's analysis stands. Its time may follow."""
        with self._lock:
            return self._shard.add_repeat(
                self._numbers.get(kernel) or self._number(kernel), grid, analysed, is_similar, time_ns
            )

    def repeater(self, kernel: KernelInfo) -> Callable[[tuple[int, int, int], int, bool], int]:
        """A quicker `repeat`, for one kernel."""
        number, add = self.number_of(kernel), self._shard.add_repeat

        def repeat(grid: tuple[int, int, int], analysed: int, is_similar: bool) -> int:
            with self._lock:
                return add(number, grid, analysed, is_similar)

        return repeat

    def measurements(self, dispatch: int, measured: Iterable[object]) -> None:
        """Stores dataclasses for Performance's models, one of each class for a launch."""
        rows = _measurement_rows(measured)
        with self._lock:
            self._shard.add_rows("measurements", dispatch, rows)

    def kernel_records(self, kernel: KernelInfo, known: Iterable[object]) -> None:
        """Stores dataclasses that hold for all launches of a compiled kernel, one of each class."""
        rows = _measurement_rows(known)
        with self._lock:
            self._shard.add_rows("kernel_records", self._number(kernel), rows)

    def library_kernels(self, kernels: Iterable[LibraryKernel]) -> None:
        """Adds launches of library kernels. Those of one name and operation are summed when they are read."""
        with self._lock:
            for kernel in kernels:
                self._shard.add_library_kernel(stored_records.encode(kernel))

    def ranges(self, dispatch: int, labels: tuple[str, ...]) -> None:
        with self._lock:
            self._shard.set_ranges(dispatch, labels)

    def add_to_list(self, key: str, item: str) -> None:
        with self._lock:
            self._shard.add_to_list(key, item)

    def describe(self, kernel: KernelInfo, sites: Mapping[int, Site], blocks: Mapping[int, Block]) -> None:
        """Describe the sites and blocks that the kernel's results refer to."""
        with self._lock:
            number = self._number(kernel)
            self._keep_source((frame for site in sites.values() for frame in site.location.stack), kernel.find_passage)
            for index, site in sites.items():
                made_by, tile = kernel.find_maker(site) if kernel.find_maker else Maker()
                self._shard.add_site(number, index, places.describe_site(site, kernel.target, made_by))
                if tile:
                    self._shard.add_rows("tiles", number, [(index, json.dumps(tile.shape), *tile[1:])])
            for index, block in blocks.items():
                described = places.describe_block(index, block)
                self._keep_source(described.lines, kernel.find_passage)
                self._shard.add_block(number, described)

    def unmeasured(self, kernel: KernelInfo, unmeasured: Iterable[Unmeasured]) -> None:
        with self._lock:
            number = self._number(kernel)
            for missed in unmeasured:
                if (number, missed) not in self._unmeasured:
                    self._unmeasured.add((number, missed))
                    self._keep_source(missed.location.stack, kernel.find_passage)
                    self._shard.add_gap(number, places.place_of(missed.location), missed.instruction, missed.reason)

    def note_from_now(self, lack: str) -> None:
        """Marks all later results as partial. The first reason stays."""
        self._lack = self._lack or lack

    def results(
        self, dispatch: int, analyzers: Sequence[str], results: Results, launches: int = 1, only: Metrics | None = None
    ) -> None:
        if only is not None:
            analyzers = [name for name in analyzers if metrics_for([name]) in only]
        if results.faults:
            results = replace(results, faults=self._own_faults(dispatch, results.faults))
        with self._lock:
            if dispatch in self._uncounted:
                analyzers = [name for name in analyzers if name not in (*names.COUNTERS, names.PERFORMANCE)]
                results = Results(partial=results.partial, faults=results.faults, checks=results.checks)
            for table, rows in tables.tables(results):
                self._shard.add_rows(table, dispatch, rows)
            if dispatch in self._unanalysed:
                self._unanalysed.remove(dispatch)
            elif measured := _measurement_rows((results.traffic, results.work, results.resources, results.hardware)):
                self._shard.add_rows("measurements", dispatch, measured)
            if results.faults:
                self._add_faults(dispatch, results.faults)
            if results.checks:
                self._shard.set_checks(dispatch, tuple(results.checks))
            tally = None if results.counts is None else tables.tally(results.counts)
            note = "; ".join(filter(None, (results.partial, self._lack))) or None
            self._shard.set_measured(dispatch, analyzers, tally, note, launches, results.known)

    def host_checks(self, checks: Sequence[Check]) -> None:
        """States checks that the process made outside launches. Call it once, when the first has been made."""
        with self._lock:
            self._shard.add_host_checks(checks)

    def host_faults(self, name: str, faults: Iterable[Fault], time_ns: int, ranges: Sequence[str] = ()) -> None:
        """Records the faults of one call of a PyTorch operation or of the runtime, which was made at that time."""
        with self._lock:
            if (rank := self._find_rank()) is not None:
                self._shard.set_rank(rank)
            for facts in self._noted(self._filter.findings(faults, sources.read_passage), sources.read_host_line):
                self._shard.add_host_fault(time_ns, name, ranges, row_of(facts))

    def late_fault(self, dispatch: int, fault: Fault) -> None:
        """Adds a fault to those that come with a dispatch's results, whether or not these have arrived."""
        with self._lock:
            find_passage, origin = self._finders.get(dispatch, (sources.read_passage, None))
            findings = self._filter.findings([fault], find_passage, None, origin.lines if origin else ())
            self._shard.add_rows("late_faults", dispatch, list(map(row_of, self._noted(findings, find_passage))))

    def number_of(self, kernel: KernelInfo) -> int:
        """A kernel's number in the shard."""
        with self._lock:
            return self._number(kernel)

    def sample_ranks(self, kernel: int) -> Mapping[int, int]:
        """The ranks of the samples that are recorded so far, by site."""
        return self._ranks.get(kernel, {})

    def samples(self, kernel: int, samples: Samples, dispatch: int | None = None) -> None:
        """Records samples. Each replaces its site's sample if it is worse."""
        with self._lock:
            if dispatch is not None and dispatch < self._sampled_since.get(kernel, 0):
                return
            ranks = self._ranks.setdefault(kernel, {})
            if worst := {site: sample for site, sample in samples.worst.items() if sample.rank > ranks.get(site, 0)}:
                ranks |= {site: sample.rank for site, sample in worst.items()}
                self._shard.add_rows("samples", kernel, tables.samples(worst))
                for table, trails in (("trails", samples.trails), ("other_trails", samples.other_trails)):
                    if trails is not None:
                        self._shard.forget(table, kernel)
                        self._shard.add_rows(table, kernel, tables.trails(trails))

    def forget_samples(self, kernel: int, dispatch: int) -> None:
        """Drops the samples of the kernel's launches before this one."""
        with self._lock:
            self._sampled_since[kernel] = dispatch
            if self._ranks.pop(kernel, None):
                for table in ("samples", "trails", "other_trails"):
                    self._shard.forget(table, kernel)

    def sampled_anew_in(self, dispatch: int) -> int | None:
        """The kernel whose samples were forgotten for this launch, if any were."""
        with self._lock:
            return next((kernel for kernel, first in self._sampled_since.items() if first == dispatch), None)

    def same_results(self, pairs: Sequence[tuple[int, int]], have_run: bool = True) -> None:
        """Launches that only counted, each with an earlier one that gives exactly the same, now or later."""
        if pairs:
            with self._lock:
                self._shard.set_same(pairs, have_run)

    def gpu_fault(self) -> None:
        """Casts doubt on the launches that were only queued after the last that is known to have run."""
        with self._lock:
            self._shard.set_gpu_fault()

    def times(self, dispatch: int, start_ns: int, end_ns: int) -> None:
        with self._lock:
            self._shard.set_times(dispatch, start_ns, end_ns)

    def withdraw(self, dispatch: int, reason: str) -> None:
        with self._lock:
            self._shard.withdraw(dispatch, reason)

    def _add_faults(self, dispatch: int, faults: Iterable[Fault]) -> None:
        """Records a dispatch's faults, in place of any that it had."""
        find_passage, origin = self._finders.get(dispatch, (sources.read_passage, None))
        findings = self._filter.findings(faults, find_passage, dispatch, origin.lines if origin else ())
        self._noted(findings, find_passage)
        self._shard.add_rows("faults", dispatch, [(number, *row_of(facts)) for number, facts in enumerate(findings)])

    def _noted(self, findings: list[FaultFacts], find_passage: sources.FindPassage) -> list[FaultFacts]:
        """Keeps the faults' source text, and the first that fails the run."""
        stacks = (place.stack for facts in findings for place in facts.places)
        self._keep_source(chain.from_iterable(stacks), find_passage)
        self.first_error = self.first_error or next((facts for facts in findings if facts.is_error), None)
        return findings

    def _number(self, kernel: KernelInfo) -> int:
        if kernel not in self._numbers:
            specialization, target = tuple(kernel.specialization.items()), kernel.target
            hardware = kernel.engine, target.name, target.line_size, target.vendor, target.wave_size
            record = records.Kernel(kernel.name, specialization, *hardware, kernel.origin)
            if (rank := self._find_rank()) is not None:
                self._shard.set_rank(rank)
            self._numbers[kernel] = self._shard.add_kernel(record)
            self._keep_source(kernel.origin.lines if kernel.origin else (), sources.read_host_line)
        return self._numbers[kernel]

    def _keep_source(self, frames: Iterable[tuple[str, int, int]], find_passage: sources.FindPassage) -> None:
        new = (frame for frame in frames if frame[1] and frame[:2] not in self._places)
        for (file, line), (lines, is_changed) in sources.passages(new, find_passage).items():
            self._places.add((file, line))
            if is_changed and not is_library(file) and file not in self._changed:
                self._changed.add(file)
                self._shard.add_to_list(names.CHANGED_SOURCES, file)
                say(changed_source(file, is_kept=bool(lines)))
            reach = 0 if is_library(file) else sources.REACH
            for number, text in lines.items():
                if abs(number - line) <= reach and (file, number) not in self._lines:
                    self._lines.add((file, number))
                    self._shard.add_source(file, number, text)


def _measurement_rows(measured: Iterable[object]) -> list[tuple[str, str]]:
    return [(type(record).__name__, stored_records.encode(record)) for record in measured if record is not None]
