"""One process's part in a run: which of its launches are measured, and where their results go."""

import os
import random
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from ctypes import c_int, c_uint64
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakSet

from laneprobe import notes
from laneprobe.analyzers import metrics_for
from laneprobe.engines.base import Engine, InstrumentedKernel, Launch, LaunchInputs
from laneprobe.engines.kernel_faults import KernelFault
from laneprobe.engines.registry import ENGINES
from laneprobe.engines.sink import Grid, Plan
from laneprobe.errors import LaneprobeError, StoppedAtFault, cause_of, printable, say
from laneprobe.measurements.faults import Fault
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.results import Results
from laneprobe.profiles import names
from laneprobe.profiles.fault_messages import message
from laneprobe.profiles.shards import ShardWriter
from laneprobe.recording.recorder import KernelInfo, OwnFaults, Recorder
from laneprobe.recording.trace_writer import TraceWriter
from laneprobe.session.fault_stop import hide_own_frames, let_pools_pass_it_on
from laneprobe.session.launch_numbers import launch_numbers
from laneprobe.session.modes import mode
from laneprobe.session.ranks import own_rank, sign_in
from laneprobe.session.settings import Settings
from laneprobe.session.shapes import LaunchShapes, StandIn, shape_of
from laneprobe.session.timing import RepeatTimer, Tracer
from laneprobe.targets.names import find_target

Repeater = Callable[[Grid, LaunchInputs], bool]
"""Counts a launch that needs neither probes nor events, and says whether it did. The frontend then starts it."""


class Position(NamedTuple):
    """Where a thread is in its program."""

    ranges: tuple[str, ...] = ()
    """The outermost first."""
    left_out: str | None = None
    """Why a launch from here is not captured."""


OUTSIDE = Position()


class RangeWatch:
    """Tells which ranges a launch is in. This base class serves a program that has none."""

    matters = c_int(0)
    """While its value is 0, every launch is outside all ranges and captured."""

    def position(self) -> Position:
        """The position of the thread that is launching."""
        return OUTSIDE

    def position_in(self, answer: bytes) -> Position:
        """The position that a tracker of ranges once gave."""
        return OUTSIDE


class Session:
    def __init__(self, settings: Settings, watch: RangeWatch | None = None, pid: int | None = None) -> None:
        """`pid` is the program's, if this process is its helper."""
        self.watch, self._pid = watch or RangeWatch(), pid
        self.runtime: Any = None
        """The link to the GPU's runtime, which a frontend sets before it first uses the engine."""
        self.own_faults: OwnFaults = lambda dispatch, faults: faults
        """A frontend may set it before the first launch."""
        self.settings, self.metrics = settings, metrics_for(settings.analyzers)
        self._pattern = None if settings.kernels is None else re.compile(settings.kernels)
        self.listed = launch_numbers(settings.dispatches)
        self.takes_all = not (self._pattern or any(settings.selection.blocks)) and settings.dispatches == "all"
        """No filter has to see a launch, but for those of `watch`."""
        self.other_metrics = metrics_for(name for name in settings.analyzers if name != names.PERFORMANCE)
        self._is_emulated = settings.is_emulated
        self._stopped: str | None = None
        if settings.folder:
            sign_in(settings.folder)
        self._start()
        os.register_at_fork(after_in_child=self._start)

    def _start(self) -> None:
        self._recorder: Recorder | None = None
        self._lock = threading.RLock()
        self.launch_counts: defaultdict[str, c_uint64] = defaultdict(c_uint64)
        """By kernel name, for `--dispatches`."""
        self._drawn: dict[str, int] = {}
        self._autotuned: set[str] = set()
        self._announced: WeakSet[KernelInfo] = WeakSet()
        self.shapes, self.timer = LaunchShapes(self.settings), RepeatTimer()
        self._trace_writers: dict[int, TraceWriter] = {}
        # A generator of our own, since drawing from the program's would change its results.
        self._random = random.Random()

    def count_with(self, new_counter: Callable[[], c_uint64]) -> None:
        """Has the session count launches in counters that a frontend can add to. Call it before the first."""
        self.launch_counts.default_factory = self.timer.repeats.default_factory = new_counter

    @cached_property
    def engine(self) -> Engine:
        return ENGINES[self.settings.engine].load()(self, self.runtime)

    def launch(self, launch: Launch) -> InstrumentedKernel | None:
        """Runs a launch exactly once: measured, timed, or else uninstrumented with a note that says why.

        It gives the kernel that measured it, if one did, and raises what the program's own launch raises.
        A remote launch may instead be left to its program.
        """
        engine, dispatch, is_filtered, place = self.engine, None, False, None
        try:
            note = launch.obstacle() or self._filtered_out(launch.kernel.name, launch.grid)
            is_filtered, note = bool(note), note or self._obstacle(launch)
            if note == notes.NOT_IN_GRAPHS and Tracer.tag and not (launch.is_remote or self.other_metrics):
                stand_in = self.shapes.stand_in_for_captured(launch)
                dispatch = self._begin_captured(launch, stand_in)
                self.timer.start(engine, dispatch, launch, stand_in or StandIn(dispatch))
                return None
            if not note:
                with engine.using(launch):
                    if not self.settings.analyzers:
                        engine.time(dispatch := self.begin(launch.kernel, launch.grid), launch)
                        return None
                    place = self.shapes.place(launch)
                    if isinstance(place, StandIn) and not self.other_metrics:
                        self._repeat(dispatch := self._begin_repeat(launch.kernel, launch.grid, place), launch, place)
                        return None
                    kernel = engine.instrument(launch)
                    if not (note := kernel.plan.obstacle):
                        if launch.kernel not in self._announced:
                            self._record_facts(launch)
                        dispatch = self.begin(launch.kernel, launch.grid, kernel.plan)
                        self.shapes.record(self.recorder, dispatch, launch, place)
                        kernel.launch(dispatch, launch)
                        if self.settings.uninitialized and not mode.trial:
                            launch.note_outputs(dispatch)
                        return kernel
        except Exception as error:
            if not engine.can_fall_back:
                raise
            note, is_programs = _failure_note(launch, error, is_numbered=dispatch is not None)
            if is_programs:
                self._leave_out(launch, dispatch, note)
                raise
        assert note is not None
        is_numbered = dispatch is not None
        launch.note = None if is_numbered else note
        if is_filtered or not engine.can_fall_back or (launch.is_remote and dispatch is None):
            dispatch = self._leave_out(launch, None, "; ".join(filter(None, (note, engine.remark(launch)))))
            if not launch.is_remote:
                engine.run(launch)
        else:
            dispatch = self._fall_back(launch, dispatch, note)
        if not (is_numbered or note in notes.BY_CHOICE):
            # It could not be instrumented, but the later launches of its shape can still be timed.
            self.shapes.record(self.recorder, dispatch, launch, place, is_instrumented=False)
        return None

    def _obstacle(self, launch: Launch) -> str | None:
        note = self.engine.obstacle(launch)
        # For Performance alone, a graph captures the original kernel.
        is_alone = self.shapes.is_wanted and not self.other_metrics & (Metrics.COUNTS | Metrics.FAULTS)
        return note or (notes.NOT_IN_GRAPHS if launch.capture and is_alone else None)

    def _begin_captured(self, launch: Launch, stand_in: StandIn | None) -> int:
        """Records a launch that a graph captures, and gives its number. Its replays' times follow."""
        if stand_in:
            return self._begin_repeat(launch.kernel, launch.grid, stand_in)
        dispatch = self._dispatch(launch.kernel, launch.grid, notes.ONLY_IN_GRAPHS)
        self.recorder.shape(dispatch, launch.kernel, shape_of(launch))
        return dispatch

    def _begin_repeat(self, kernel: KernelInfo, grid: Grid, stand_in: StandIn) -> int:
        """Records an uninstrumented launch for which an analysed one stands, and gives its number."""
        return self._with_ranges(self.recorder.repeat(kernel, grid, *stand_in))

    def repeater(self, kernel: KernelInfo, block: Grid) -> Repeater | None:
        """The fast path of an analysed kernel's later launches, for the default stream, which no graph captures."""
        if not (shapes := self.shapes.of(kernel)) or self.other_metrics or self.settings.dispatches != "all":
            return None
        recorder, watch, ranges_matter = self.recorder, self.watch, self.watch.matters
        find, count, timer = shapes.stand_in, recorder.repeater(kernel), self.timer

        def repeat(grid: Grid, inputs: LaunchInputs) -> bool:
            ranges, left_out = watch.position() if ranges_matter.value else OUTSIDE
            if left_out or not (stand_in := find((grid, block, 0), inputs)) or timer.needs_events(stand_in):
                return False
            dispatch = count(grid, *stand_in)
            if ranges:
                recorder.ranges(dispatch, ranges)
            timer.announce(dispatch, stand_in.dispatch)
            return True

        return repeat

    def _repeat(self, dispatch: int, launch: Launch, stand_in: StandIn) -> None:
        """Runs a later launch of a shape uninstrumented. The emulator's own times would say nothing of a GPU's."""
        if not self._is_emulated:
            self.timer.start(self.engine, dispatch, launch, stand_in)
            return
        try:
            self.engine.run(launch)
        except KernelFault as fault:
            self.recorder.withdraw(dispatch, str(fault))
            raise

    def _fall_back(self, launch: Launch, dispatch: int | None, note: str) -> int:
        """Starts the program's own kernel if none has started. The note then says whether that ran."""
        try:
            if not (launch.has_started or launch.was_refused):
                self.engine.run(launch)
        except Exception as refusal:
            note = notes.NOT_RUN.format(refusal)
            # A remote program makes its call again, and so gets the runtime's own error.
            if not launch.is_remote:
                raise
        finally:
            dispatch = self._leave_out(launch, dispatch, note)
        return dispatch

    def _leave_out(self, launch: Launch, dispatch: int | None, note: str) -> int:
        if dispatch is None:
            return self._dispatch(launch.kernel, launch.grid, note)
        self.recorder.withdraw(dispatch, note)
        return dispatch

    def close(self) -> None:
        """Closes the writers of a session that ends before its process does."""
        with self._lock:
            for part in filter(None, (self._recorder, *self._trace_writers.values())):
                part.close()
            self._trace_writers.clear()

    @property
    def recorder(self) -> Recorder:
        if self._recorder is not None:
            return self._recorder
        with self._lock:
            if self._recorder is None:
                shard = ShardWriter.of_this_process(Path(self.settings.folder), self._pid)
                counts_trials = self.settings.autotune != "checked"
                self._recorder = Recorder(shard, own_rank, counts_trials, self.settings.ignore, self.own_faults)
            return self._recorder

    def trace_sink(self, device: int, ring_folder: Path, lanes: int, capacity: int) -> TraceWriter:
        """Where the events of a device go."""
        with self._lock:
            if device not in self._trace_writers:
                shard = self.recorder.path
                name = f"{shard.stem}-{device}"
                ring = ring_folder / f"{shard.parent.name}-{name}.ring"
                self._trace_writers[device] = TraceWriter(shard.with_name(name), ring, lanes, capacity)
            return self._trace_writers[device]

    def note_autotuner(self, name: str) -> None:
        """The kernel has configurations that the run does not compare."""
        if name not in self._autotuned and self.settings.analyzers:
            self._autotuned.add(name)
            self.recorder.add_to_list(names.AUTOTUNED, name)

    def may_measure(self, name: str | None) -> bool:
        """Whether a launch from here would pass the filters of ranges and names. None stands for any name."""
        return not (self.watch.position().left_out or (name and self._pattern and not self._pattern.search(name)))

    def _filtered_out(self, name: str, grid: Grid) -> str | None:
        """Why the filters leave this launch out, if they do. Ask once for each launch."""
        if self._stopped:
            raise StoppedAtFault(f"an earlier launch had a fault: {self._stopped}")
        settings = self.settings
        if left_out := self.watch.position().left_out:
            return left_out
        if self._pattern and not self._pattern.search(name):
            return notes.OTHER_NAME
        if 0 in grid:
            return notes.EMPTY_GRID
        if self.takes_all:
            return None
        if settings.analyzers and not settings.selection.meets(grid):
            return notes.OTHER_BLOCKS
        if settings.dispatches == "all" or mode.trial:
            return None
        with self._lock:
            (count := self.launch_counts[name]).value += 1
            if self.listed and count.value not in self.listed:
                return notes.NOT_FIRST if settings.dispatches == "1" else notes.NOT_LISTED
            # The nth launch replaces the one drawn before with chance 1/n, which gives all the same chance.
            if settings.dispatches == "random" and self._random.randrange(count.value):
                return notes.NOT_DRAWN
        return None

    def skip(self, kernel: KernelInfo, grid: Grid, reason: str) -> None:
        """Records a launch that is not measured."""
        self._dispatch(kernel, grid, reason)

    def _dispatch(self, kernel: KernelInfo, grid: Grid, skipped: str | None = None) -> int:
        return self._with_ranges(self.recorder.dispatch(kernel, grid, skipped))

    def _with_ranges(self, dispatch: int) -> int:
        if ranges := self.watch.position().ranges:
            self.recorder.ranges(dispatch, ranges)
        return dispatch

    def begin(self, kernel: KernelInfo, grid: Grid, plan: Plan | None = None) -> int:
        """Record a launch that passed the filters, and give its number. With no plan, it is only timed."""
        recorder = self.recorder
        with self._lock:
            if plan is not None and kernel not in self._announced:
                self._announce(kernel, plan)
            dispatch = self._dispatch(kernel, grid)
            if self.settings.dispatches == "random" and not mode.trial:
                if kernel.name in self._drawn:
                    recorder.withdraw(self._drawn[kernel.name], notes.NOT_DRAWN)
                    recorder.forget_samples(recorder.number_of(kernel), dispatch)
                self._drawn[kernel.name] = dispatch
        return dispatch

    def host_faults(self, name: str, faults: Sequence[Fault], time_ns: int, ranges: Sequence[str] = ()) -> None:
        """Records the faults of a PyTorch operation or a call of the runtime. May raise `StoppedAtFault`."""
        self.recorder.host_faults(name, faults, time_ns, ranges)
        self.stop_if_faulty(Results(faults=faults))

    def late_fault(self, dispatch: int, fault: Fault) -> None:
        """Adds a fault that showed only after its launch. May raise `StoppedAtFault`."""
        if self.settings.selection.covers_any(fault.locations):
            self.recorder.late_fault(dispatch, fault)
            self.stop_if_faulty(Results(faults=[fault]))

    def stop_if_faulty(self, results: Results) -> None:
        """Call it once the results are recorded. After it has raised, so does every launch."""
        if results.faults and self.settings.stop_at_fault and (first := self.recorder.first_error):
            where = f"{first.place.frame.spelled()}: " * bool(first.place.stack)
            text = message(first, find_target(self.settings.target).wave_size)
            self._stopped = self._stopped or printable(where + text)
            hide_own_frames()
            let_pools_pass_it_on()
            raise StoppedAtFault(self._stopped)

    def _record_facts(self, launch: Launch) -> None:
        """Records what the causes and their advice need to know of a kernel."""
        if Metrics.COUNTS not in self.metrics or mode.trial:
            return
        from laneprobe.engines.kernel_facts import facts_of

        for read in (lambda: [facts_of(launch, launch.kernel.target)], launch.kernel_records):
            try:
                self.recorder.kernel_records(launch.kernel, read())
            except Exception as error:
                # The launch can still run, and be counted.
                say(f"some causes of {launch.kernel.name} will be missing, as reading its code failed: {error!r}")

    def _announce(self, kernel: KernelInfo, plan: Plan) -> None:
        self.recorder.describe(kernel, plan.sites, plan.blocks)
        self.recorder.unmeasured(kernel, plan.unmeasured)
        self._announced.add(kernel)
        if self.settings.verbose:
            say(
                f"Found instrumented alternative for {kernel.name} ({len(plan.sites)} sites, {len(plan.blocks)} blocks)"
            )
        locations = [site.location for site in plan.sites.values()] + [missed.location for missed in plan.unmeasured]
        locations += [location for block in plan.blocks.values() for location in block.locations]
        locations += plan.checked
        for at, entry in enumerate(self.settings.selection.scope or ()):
            if any(entry.covers(frame) for location in locations for frame in location.stack):
                with suppress(OSError):
                    self.settings.scope_mark(at).touch()


class UnrecordedSession(Session):
    """Runs every launch uninstrumented, and records none."""

    def launch(self, launch: Launch) -> None:
        self.engine.run(launch)

    def skip(self, kernel: KernelInfo, grid: Grid, reason: str) -> None: ...


def _failure_note(launch: Launch, error: Exception, is_numbered: bool) -> tuple[str, bool]:
    """The note on a launch whose measuring raised, and whether the error is to reach the program."""
    cause = cause_of(error) if launch.is_remote else str(error)
    if not (launch.is_remote or isinstance(error, LaneprobeError | RuntimeError)):
        # Such as Triton's complaint about an argument's type.
        return f"the launch failed: {cause}", True
    if launch.was_refused:
        return notes.NOT_RUN.format(cause), not launch.is_remote
    if launch.has_started:
        return notes.RESULTS_LOST.format(cause), False
    if is_numbered:
        return f"it ran uninstrumented, because with probes: {cause}", False
    return cause if launch.is_remote else f"it ran uninstrumented, because {cause}", False
