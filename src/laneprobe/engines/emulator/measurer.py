"""Attaches the measurements that a session wants to an emulated launch, and records what they gather."""

import ctypes
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from laneprobe.engines.emulator import sampling
from laneprobe.engines.emulator.c_layout import C
from laneprobe.engines.emulator.compiled_readers import CompiledPages, readers_library
from laneprobe.engines.emulator.event_readers import kinds_for, log_reader, page_reader
from laneprobe.engines.emulator.executable import Executable
from laneprobe.engines.emulator.launch import GridLaunch, LaunchContext
from laneprobe.engines.emulator.memory import AddressSpace
from laneprobe.engines.emulator.tracer import TRACED_KINDS, Tracer
from laneprobe.engines.events import EventReader, EventStream
from laneprobe.engines.host_launch import HostLaunch
from laneprobe.engines.sink import EngineSession, KernelKey, Plan
from laneprobe.errors import LaneprobeError
from laneprobe.measurements.checks import Check
from laneprobe.measurements.contention import SampledGrids
from laneprobe.measurements.counters import SiteCounters
from laneprobe.measurements.events import EventLog, Ring
from laneprobe.measurements.faults import Fault
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.pages import PageCounters, Tensor
from laneprobe.measurements.results import Results
from laneprobe.measurements.samples import Sampler
from laneprobe.measurements.selection import BuildScope, Selection
from laneprobe.measurements.sites import OUTSIDE_LDS, Block, Location, Unmeasured
from laneprobe.measurements.visits import VisitCounters
from laneprobe.notes import OUT_OF_SCOPE

_RING_RECORDS = 1 << 14


class Observations(NamedTuple):
    """What a kernel is loaded to report. A launch reports as much of it as its context asks for."""

    sites: bool = False
    blocks: Callable[[Block], bool] | None = None
    """Picks the basic blocks whose visits are observed."""
    events: frozenset[int] = frozenset()
    """Their kinds."""
    instructions: bool = False
    """How often each is executed."""

    @classmethod
    def of(cls, metrics: Metrics, *selections: Selection) -> "Observations":
        def covers(block: Block) -> bool:
            return all(selection.covers_any(block.locations) for selection in selections)

        blocks = covers if metrics & Metrics.BLOCKS else None
        return cls(bool(metrics & Metrics.SITES), blocks, kinds_for(metrics), Metrics.WORK in metrics)


class EmulatedLaunch(NamedTuple):
    """A launch as the emulator runs it."""

    launch: HostLaunch
    shape: GridLaunch
    memory: AddressSpace


@dataclass
class DispatchRecord:
    """What is recorded of a launch, however that ends."""

    stopped: str | None = None
    """Why the measured run did not finish."""
    faults: Sequence[Fault] = ()
    checks: Sequence[Check] = ()
    results: Results = field(default_factory=Results)
    """They are there once it has been recorded."""


class Measurer:
    """Runs one kernel's own code, with or without measurements."""

    def __init__(
        self, session: EngineSession, kernel: Executable, info: KernelKey, checked: list[Location], built: BuildScope
    ) -> None:
        """`checked` has the places in the scope that Sanitize looks at. `built` narrows the sites further."""
        self._note = built.note
        self.session, self.kernel, self.info = session, kernel, info
        self._selection, metrics = session.settings.selection, session.metrics
        every_site = enumerate(kernel.sites if metrics & Metrics.SITES else ())
        sites = {number: site for number, site in every_site if self._selection.covers(site.location)}
        sites = {number: site for number, site in sites.items() if built.selection.covers(site.location)}
        unmeasured = [missed for missed in kernel.unmeasured if self._selection.covers(missed.location)]
        is_empty = not (sites or kernel.blocks or checked or unmeasured) and (self._selection.scope or built.note)
        self.plan = Plan(sites, kernel.blocks, unmeasured, OUT_OF_SCOPE if is_empty and metrics else None, checked)
        self._has_atomics = Metrics.COUNTS in metrics and any(
            site.operation.is_global_atomic for site in sites.values()
        )
        self._traced_grids = SampledGrids()

    def obstacle(self) -> str | None:
        try:
            if self.session.metrics & Metrics.LOGS and not self.plan.obstacle:
                self._log_ends()
        except LaneprobeError as error:
            return str(error)
        return self.plan.obstacle

    def run(self, job: EmulatedLaunch, context: LaunchContext) -> None:
        self.kernel.run(job.shape, context, self.session.settings.step_limit, self._selection.blocks)
        job.launch.instructions = context.instructions

    @contextmanager
    def measuring(self, dispatch: int, job: EmulatedLaunch, context: LaunchContext) -> Iterator[DispatchRecord]:
        """Records whatever runs in `context` meanwhile as the dispatch's results."""
        session, entry = self.session, DispatchRecord()
        collect = self._watch(context, dispatch, job)
        try:
            yield entry
        except BaseException as error:
            entry.stopped = str(error) or f"stopped by {type(error).__name__}"
            raise
        finally:
            self.record_unmeasured(missed for missed in context.unmeasured if _is_wanted(missed, session.metrics))
            results = replace(collect(), faults=entry.faults, checks=entry.checks)
            entry.results = self._qualified(results, job.shape, entry.stopped)
            if self._note:
                entry.results.partial = "; ".join(filter(None, (entry.results.partial, self._note)))
            session.recorder.results(dispatch, session.settings.analyzers, entry.results)

    def record_unmeasured(self, unmeasured: Iterable[Unmeasured]) -> None:
        covered = (missed for missed in unmeasured if self._selection.covers(missed.location))
        self.session.recorder.unmeasured(self.info, sorted(covered, key=lambda missed: missed.location.stack))

    def _qualified(self, results: Results, launch: GridLaunch, stopped: str | None) -> Results:
        """The results with the note that says why they do not cover the whole launch, if they do not."""
        if (sample := launch.sample) is None:
            return replace(results, partial=stopped)
        if stopped:
            return replace(results, partial=f"{stopped}; {sampling.stopped_note(sample, launch.blocks)}")
        note = sampling.measured_note(sample, launch.blocks, self.session.metrics)
        return replace(sampling.scaled(results, sample), partial=note)

    def _watch(self, context: LaunchContext, dispatch: int, job: EmulatedLaunch) -> Callable[[], Results]:
        """Attach each wanted measurement. Gives what records the samples, and collects the rest."""
        session, metrics, plan = self.session, self.session.metrics, self.plan
        context.measured_sites = frozenset(plan.sites)
        pages, placed, lanes = None, partial(_placed, job.launch.tensors, context.memory), self.kernel.target.wave_size
        readers: list[EventReader] = []
        if Metrics.COUNTS in metrics:
            context.counts = SiteCounters(self.kernel.target, Sampler(len(self.kernel.sites), lanes))
        if Metrics.PAGES in metrics:
            shape = placed(), session.settings.page_size
            pages = CompiledPages(library, lanes, *shape) if (library := self._readers()) else PageCounters(*shape)
            readers.append(page_reader(pages))
        if Metrics.VISITS in metrics:
            context.visits = VisitCounters(plan.blocks)
        if summary := self.kernel.summary:
            context.executed = np.zeros(len(self.kernel.instructions), np.int64)
        tracer = None
        if not job.launch.is_repeat and (kinds := self._traced_kinds(job)):
            regions = [(context.memory.device_address(region.start), len(region.data)) for region in job.launch.regions]
            tracer = Tracer(self.kernel.target, job.shape, regions, self._readers())
            readers.append(EventReader(tracer.read, kinds))
        if metrics & Metrics.LOGS:
            ring, first_site, first_block = self._log_ends()
            # Beside other analyzers, they would add to those counts.
            context.logs_hidden_arguments = session.settings.logs_hidden_arguments and metrics in Metrics.LOGS
            readers.append(log_reader(EventLog(ring, dispatch, first_site, first_block), metrics))
        if readers:
            context.events = EventStream(lanes, readers)

        def collect() -> Results:
            if context.counts and context.counts.sampler:
                recorder, kernel = session.recorder, session.recorder.number_of(self.info)
                recorder.samples(kernel, context.counts.sampler.news(recorder.sample_ranks(kernel), plan.sites, placed))
            results = Results(
                context.counts.totals() if context.counts else None,
                pages.totals() if pages else None,
                context.visits.totals() if context.visits else None,
            )
            if summary and context.executed is not None:
                results.work = summary.work(summary.visits(context.executed.tolist()))
                results.resources = summary.resources
            if tracer:
                results.traffic = tracer.traffic(plan.sites, results.counts or {}, placed(), results.resources)
            return results

        return collect

    def _readers(self) -> ctypes.CDLL | None:
        return readers_library(self.session.settings.cache_folder("emulator"), self.kernel.target.wave_size)

    def _traced_kinds(self, job: EmulatedLaunch) -> frozenset[int]:
        """With counts alone, only atomics are traced, in the first launch on each of the kernel's first grids."""
        if Metrics.TRAFFIC in self.session.metrics:
            return TRACED_KINDS
        return frozenset([C.ATOMIC_EVENT] if self._has_atomics and self._traced_grids.takes(job.launch.grid) else [])

    def _log_ends(self) -> tuple[Ring, int, int]:
        """The ring, and the points of site 0 and block 0. Only the first call can fail."""
        folder, lanes = Path(self.session.settings.folder), self.kernel.target.wave_size
        trace = self.session.trace_sink(0, folder, lanes, _RING_RECORDS)
        return trace.ring, *trace.first_points(self.info, self.plan.sites, self.plan.blocks)


def _is_wanted(missed: Unmeasured, metrics: Metrics) -> bool:
    """Whether these metrics report the instruction. An LDS overrun always is, and by Sanitize as a fault."""
    return Metrics.FAULTS not in metrics if missed.reason == OUTSIDE_LDS else bool(metrics & Metrics.SITES)


def _placed(tensors: Callable[[], Iterable[Tensor]], memory: AddressSpace) -> list[Tensor]:
    return [tensor._replace(start=memory.device_address(tensor.start)) for tensor in tensors()]
