"""Runs one launch on the emulator, and records what the session asks for."""

import math
import os
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from weakref import WeakSet

from laneprobe.engines.compiler import BuildError
from laneprobe.engines.emulator.faults import KernelFault
from laneprobe.engines.emulator.kernel import Kernel
from laneprobe.engines.emulator.memory import AddressSpace
from laneprobe.engines.emulator.native.library import Library, load
from laneprobe.engines.emulator.program import Program
from laneprobe.engines.emulator.sampling import Sample, draw
from laneprobe.engines.emulator.sanitize.checker import Checker, Outcome, Request
from laneprobe.engines.emulator.startup import Launch
from laneprobe.engines.emulator.waves import LANES, Surroundings
from laneprobe.errors import LaneprobeError, say
from laneprobe.frontends import estimates
from laneprobe.frontends.checking import CheckedArguments, CheckedCode
from laneprobe.frontends.session import OUT_OF_SCOPE, Plan, Session
from laneprobe.measurements.counters import SiteCounters
from laneprobe.measurements.events import EventLog, Ring
from laneprobe.measurements.faults import Writer
from laneprobe.measurements.kinds import Wanted
from laneprobe.measurements.pages import PageCounters, Tensor
from laneprobe.measurements.results import Results
from laneprobe.measurements.samples import Sampler
from laneprobe.measurements.selection import ScopeEntry, Selection
from laneprobe.measurements.sites import Block, Gap, Location, Site
from laneprobe.measurements.visits import VisitCounters
from laneprobe.recording.recorder import KernelInfo
from laneprobe.targets.names import find_target

_SWITCH = "LANEPROBE_COMPILED"
_RING_RECORDS = 1 << 14
_warned_of_sampling: WeakSet[Session] = WeakSet()


def compiled_path(folder: Path) -> Library | None:
    return None if os.environ.get(_SWITCH) == "0" else _library(folder)


@cache
def _library(folder: Path) -> Library | None:
    try:
        return load(folder)
    except BuildError as error:
        say(f"emulating with numpy alone, which is slower, as {error}. {_SWITCH}=0 chooses that without this message")
        return None


def _failure_of(run: Callable[[], None]) -> KernelFault | None:
    try:
        run()
    except KernelFault as fault:
        return fault
    return None


def _placed(tensors: Callable[[], Iterable[Tensor]], memory: AddressSpace) -> list[Tensor]:
    return [tensor._replace(start=memory.device_address(tensor.start)) for tensor in tensors()]


def _why_stopped(error: BaseException) -> str:
    return str(error) or f"stopped by {type(error).__name__}"


class EmulatedKernel:
    def __init__(
        self,
        session: Session,
        program: Program,
        specialization: Mapping[str, str],
        checked_code: Callable[[], CheckedCode] | None = None,
        left_out: str | None = None,
        find_maker: Callable[[Site], str | None] | None = None,
    ) -> None:
        """`checked_code` is asked once Sanitize has a launch to check. Without it, that checks `program`.

        `left_out` is a reason to measure none of its launches.
        """
        self._left_out = left_out
        self._checked_code = checked_code or (lambda: CheckedCode(program, {}))
        self._session, self._selection = session, session.settings.selection
        target, wanted = find_target(session.settings.target), session.wanted
        self._library = compiled_path(session.settings.cache_folder("emulator"))
        self._kernel = Kernel(program, target, self._covers if wanted & Wanted.BLOCKS else None, self._library)
        self._info = KernelInfo(program.name, specialization, "emulator", target, find_maker=find_maker)
        every_site = enumerate(self._kernel.sites if wanted & Wanted.SITES else ())
        sites = {number: site for number, site in every_site if self._selection.covers(site.location)}
        checked = self._checked_places(program) if Wanted.FAULTS in wanted else []
        is_empty = not (sites or self._kernel.blocks or checked) and self._selection.scope is not None
        self._plan = Plan(sites, self._kernel.blocks, (), OUT_OF_SCOPE if is_empty and wanted else None, checked)

    def _checked_places(self, program: Program) -> list[Location]:
        """Those in the scope. The stock code may have lost a line that the checked code still has."""
        places, scope = {one.location for one in program.instructions}, self._selection.scope
        if scope and Selection(tuple(ScopeEntry(entry.path) for entry in scope)).covers_any(places):
            places |= {one.location for one in self._code.program.instructions}
            places |= {one.location for made in self._code.operations.values() for one in made.inputs if one.location}
        return list(filter(self._selection.covers, places))

    def _covers(self, block: Block) -> bool:
        return self._selection.covers_any(block.locations)

    def launch(
        self,
        launch: Launch,
        memory: AddressSpace,
        tensors: Callable[[], Iterable[Tensor]] = tuple,
        arguments: Callable[[], CheckedArguments] = lambda: CheckedArguments({}),
    ) -> int:
        """`tensors` gives the tensor arguments, at their host addresses. Returns the wave-instructions that ran."""
        session, around = self._session, Surroundings(memory)
        skipped = self._left_out or session.filtered_out(self._info.name, launch.grid) or self._obstacle()
        sample = self._sample(launch, is_measured=bool(session.wanted) and not skipped)
        if skipped:
            note = f"{skipped}; {estimates.unmeasured_note(sample, launch.blocks)}" if sample else skipped
            session.skip(self._info, launch.grid, note)
            if Wanted.FAULTS in session.wanted:
                # It may write any of them.
                pointers, note_writes = arguments()
                note_writes(set(pointers), None)
            self._run(launch, around, sample)
        elif Wanted.FAULTS in session.wanted:
            return self._check(launch, memory, sample, tensors, arguments())
        elif session.wanted:
            self._measure(launch, around, sample, tensors)
        else:
            self._time(launch, around, sample)
        return around.instructions

    def _sample(self, launch: Launch, is_measured: bool) -> Sample | None:
        session = self._session
        selection = self._selection if is_measured else Selection()
        sample = draw(launch.grid, session.settings.sample_blocks, selection.blocks)
        if sample and session not in _warned_of_sampling:
            _warned_of_sampling.add(session)
            say(estimates.warning(self._info.name, sample, launch.blocks))
        return sample

    def _obstacle(self) -> str | None:
        try:
            if self._session.wanted & Wanted.LOGS and not self._plan.obstacle:
                self._log_ends()
        except LaneprobeError as error:
            return str(error)
        return self._plan.obstacle

    def _log_ends(self) -> tuple[Ring, int, int]:
        """The ring, and the points of site 0 and block 0. Only the first call can fail."""
        outlet = self._session.outlet(0, Path(self._session.settings.folder), LANES, _RING_RECORDS)
        return outlet.ring, *outlet.first_points(self._info, self._plan.sites, self._plan.blocks)

    def _run(self, launch: Launch, around: Surroundings, sample: Sample | None) -> None:
        self._kernel.run(launch, around, self._session.settings.step_limit, self._selection.blocks, sample)

    def _time(self, launch: Launch, around: Surroundings, sample: Sample | None) -> None:
        dispatch, start = self._session.begin(self._info, launch.grid), time.time_ns()
        try:
            self._run(launch, around, sample)
        except KernelFault as fault:
            self._session.recorder.withdraw(dispatch, str(fault))
            raise
        self._session.recorder.times(dispatch, start, time.time_ns())
        if sample:
            self._session.recorder.results(dispatch, (), Results(partial=estimates.timed_note(sample, launch.blocks)))

    def _measure(
        self, launch: Launch, around: Surroundings, sample: Sample | None, tensors: Callable[[], Iterable[Tensor]]
    ) -> None:
        session, stopped = self._session, None
        dispatch = session.begin(self._info, launch.grid, self._plan)
        collect = self._watch(around, dispatch, tensors)
        try:
            self._run(launch, around, sample)
        except BaseException as error:
            stopped = _why_stopped(error)
            raise
        finally:
            self._record_gaps(around.gaps if session.wanted & Wanted.SITES else ())
            results = self._qualified(collect(), launch, sample, stopped)
            session.recorder.results(dispatch, session.settings.analyzers, results)
        if self._selection.scope is not None and not around.observed:
            # Loads of the kernel's own arguments carry lines too, and prove to be no sites only as they run.
            session.recorder.withdraw(dispatch, OUT_OF_SCOPE)

    @cached_property
    def _code(self) -> CheckedCode:
        return self._checked_code()

    @cached_property
    def _checker(self) -> Checker:
        code = self._code
        self._session.recorder.gaps(self._info, code.gaps)
        checker = Checker(code.program, self._kernel.target, code.operations, self._library)
        self._record_gaps(checker.gaps)
        return checker

    def _check(
        self,
        launch: Launch,
        memory: AddressSpace,
        sample: Sample | None,
        tensors: Callable[[], Iterable[Tensor]],
        arguments: CheckedArguments,
    ) -> int:
        """The stock code then runs too, from the same memory, for the other analyzers and for the program's results."""
        session, settings, code, checker = self._session, self._session.settings, self._code, self._checker
        dispatch, outcome = session.begin(self._info, launch.grid, self._plan), Outcome()
        (stock_memory, journal), has_others = memory.undoable(), session.wanted != Wanted.FAULTS
        around, stopped = Surroundings(stock_memory, muted_messages=math.inf), None
        collect = self._watch(around, dispatch, tensors)
        checked = launch if code.dynamic_lds is None else replace(launch, dynamic_lds=code.dynamic_lds)
        request = Request(
            checked, arguments.pointers, settings.step_limit, settings.uninitialized, self._selection, sample
        )
        try:
            failure = _failure_of(lambda: checker.run(request, memory, outcome))
            # The two forms of the code may round apart, so the stock code's results stand unless it would stray.
            keeps_checked = bool(failure) or outcome.has_suppressed or code.program is self._kernel.program
            if has_others or not keeps_checked:
                outcome.journal.undo(for_now=True)
                stock_failure = _failure_of(lambda: self._run(launch, around, sample))
                stopped = str(stock_failure) if stock_failure and has_others else None
                if keeps_checked or stock_failure:
                    journal.undo()
                    outcome.journal.redo()
            if failure:
                raise failure
        except BaseException as error:
            stopped = _why_stopped(error)
            raise
        finally:
            self._record_gaps(around.gaps if session.wanted & Wanted.SITES else ())
            results = self._qualified(replace(collect(), faults=outcome.faults), launch, sample, stopped)
            session.recorder.results(dispatch, settings.analyzers, results)
            arguments.note_writes(outcome.written, Writer(self._info.name, dispatch))
        session.stop_if_faulty(results)
        return outcome.instructions

    def _record_gaps(self, gaps: Iterable[Gap]) -> None:
        covered = (gap for gap in gaps if self._selection.covers(gap.location))
        self._session.recorder.gaps(self._info, sorted(covered, key=lambda gap: gap.location.stack))

    def _qualified(self, results: Results, launch: Launch, sample: Sample | None, stopped: str | None) -> Results:
        """The results with the note that says why they do not cover the whole launch, if they do not."""
        if sample is None:
            return replace(results, partial=stopped)
        if stopped:
            return replace(results, partial=f"{stopped}; {estimates.stopped_note(sample, launch.blocks)}")
        note = estimates.measured_note(sample, launch.blocks, self._session.wanted)
        return replace(estimates.scaled(results, sample), partial=note)

    def _watch(
        self, around: Surroundings, dispatch: int, tensors: Callable[[], Iterable[Tensor]]
    ) -> Callable[[], Results]:
        """Attach each wanted measurement. Gives what records the samples, and collects the rest."""
        session, wanted, plan = self._session, self._session.wanted, self._plan
        around.measured_sites = frozenset(plan.sites)
        pages, placed = None, partial(_placed, tensors, around.memory)
        if Wanted.COUNTS in wanted:
            around.counts = SiteCounters(self._kernel.target, Sampler(len(self._kernel.sites), LANES))
        if Wanted.PAGES in wanted:
            pages = PageCounters(placed(), session.settings.page_size)
            around.observers.append(pages.add)
        if Wanted.VISITS in wanted:
            around.visits = VisitCounters(plan.blocks, LANES)
        if wanted & Wanted.LOGS:
            ring, first_site, first_block = self._log_ends()
            log = EventLog(ring, dispatch, first_site, first_block)
            around.observers += [log.add_access] * (Wanted.ACCESS_LOG in wanted)
            around.visitors += [log.add_visit] * (Wanted.VISIT_LOG in wanted)

        def collect() -> Results:
            if around.counts and around.counts.sampler:
                recorder, kernel = session.recorder, session.recorder.number_of(self._info)
                recorder.samples(kernel, around.counts.sampler.news(recorder.sample_ranks(kernel), plan.sites, placed))
            return Results(
                around.counts.totals() if around.counts else None,
                pages.totals() if pages else None,
                around.visits.totals() if around.visits else None,
            )

        return collect
