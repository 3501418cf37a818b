"""Runs launches under Sanitize on an NVIDIA GPU, each with the whole checks or screened."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cached_property, partial

from laneprobe.drivers import cuda
from laneprobe.engines.base import TICKET_MASK, Launch, ScreenedLaunch
from laneprobe.engines.gpu.launches import drain
from laneprobe.engines.gpu.sanitizer.fault_table import FaultTable, Launched
from laneprobe.engines.nvidia import recipes
from laneprobe.engines.nvidia.checked_launches import CheckedLaunches
from laneprobe.engines.nvidia.count_collector import ResultLayout
from laneprobe.engines.nvidia.device import CudaDevice
from laneprobe.engines.nvidia.fault_collector import Check, FaultCollector
from laneprobe.engines.nvidia.recipes import CheckedLaunch
from laneprobe.engines.nvidia.screened_launches import Headers, Screen, ScreenedKernel, may_screen
from laneprobe.engines.recipe import Recipe, Screened
from laneprobe.engines.replay.first_launches import replay_if_first
from laneprobe.engines.sink import EngineSession
from laneprobe.errors import DriverError, LaneprobeError
from laneprobe.measurements.faults import Argument
from laneprobe.measurements.metrics import Metrics

Start = Callable[[int], None]
"""Starts a kernel, given the address of its counters."""


class GpuChecker:
    """The checked launches of one GPU. `lock` is the engine's, and `faults` serves all its GPUs."""

    def __init__(
        self,
        number: int,
        device: CudaDevice,
        launches: CheckedLaunches,
        faults: FaultCollector,
        lock: AbstractContextManager[object],
    ) -> None:
        self.number, self.device, self.launches, self.faults, self._lock = number, device, launches, faults, lock

    def check(self, dispatch: int, check: Check, stream: int, capture: int, start: Start, counters: int = 0) -> None:
        """Runs a launch with the whole checks. With other analyzers, this is their `start`, and gets their counters."""
        with self._lock:
            cuda.enter_context(self.number)
            entry, table = self.faults.expect(dispatch, check, capture > 0, is_alone=not counters), check.fault_table
            queue = cuda.queue_of(stream, capture)
            self.launches.run(queue, len(table.rows), table.bounds(check.launched), entry, start, counters)
            if not (counters or capture):
                self.faults.keep_up()

    @cached_property
    def _headers(self) -> Headers:
        self.faults.logs.append((headers := Headers(self.device)).log)
        return headers

    def header_word(self, launch: Launch, rows: int, bounds: tuple[int, ...], is_alone: bool) -> int:
        """The extra argument of a screened launch, but for its ticket."""
        with self._lock:
            queue = cuda.queue_of(launch.stream, launch.capture or 0)
            # A warm launch takes no lock, so it may come between another thread's kernel and the posting of its rows.
            memory = self.launches.memory(queue if is_alone or launch.capture else (*queue, 1), rows)
            return self._headers.word(memory, bounds)

    def capture_screened(self, dispatch: int, check: Check, launch: Launch, screened: ScreenedLaunch) -> None:
        with self._lock:
            entry, ticket = self.faults.expect_in_graph(dispatch, check)
            launch.start(screened.function, screened.word + ticket)
            self.launches.count(cuda.queue_of(launch.stream, launch.capture or 0), entry)

    def run_screened(self, session: EngineSession, dispatch: int, launch: Launch, screened: ScreenedLaunch) -> None:
        with self._lock:
            launch.start(screened.function, screened.word + (ticket := dispatch & TICKET_MASK))
            session.recorder.same_results([(dispatch, screened.like)], have_run=False)
            screened.expect(ticket, dispatch, lambda: screened.arguments)
            if self.faults.awaits:
                with suppress(DriverError), cuda.beside_captures():
                    drain(self.device, launch.stream)
            self.faults.keep_up()


class KernelChecker:
    """The checked launches of one build."""

    def __init__(
        self, session: EngineSession, first: Launch, table: FaultTable, function: int, counted: Mapping[int, int] | None
    ) -> None:
        """`function` has the whole checks. If all the kernel's counts are known, `counted` has their masks."""
        self._session, self._table, self._function = session, table, function
        self._shared_bytes = first.code().shared_bytes
        self._only_checks = session.metrics == Metrics.FAULTS
        # Beside MemoryAnalysis, a screened launch takes all its counts from the clean one.
        is_counted = session.metrics == Metrics.COUNTS | Metrics.FAULTS and counted is not None
        screens = (self._only_checks or is_counted) and may_screen(session)
        self._screened = ScreenedKernel(first, table, counted if is_counted else None) if screens else None
        self._latest: CheckedLaunch | None = None

    def launch(self, gpu: GpuChecker, dispatch: int, launch: Launch) -> Start | None:
        """Runs the launch screened if it can. Otherwise it gives what runs it with the whole checks."""
        arguments, capture = launch.bounds(dispatch, self._table.written), launch.capture or 0
        launched = Launched(arguments, launch.grid, self._shared_bytes + launch.shared_bytes, launch.shared_bytes)
        check = Check(self._table, launched, replay_if_first(self._session, gpu.device, dispatch, launch, arguments))
        self._latest = CheckedLaunch(check)
        if (kernel := self._screened) and all(arguments) and (self._only_checks or not capture):
            described, word = kernel.describe(launch, launched), 0
            like = kernel.find_clean(described, bool(capture))
            kernel.assemble_ahead(launch, launched)
            if not check.replayed and (like or (capture and like is not None)):
                cuda.enter_context(gpu.number)
                with suppress(LaneprobeError, RuntimeError), cuda.beside_captures():
                    screen = kernel.build(launch, launched)
                    word = gpu.header_word(launch, len(self._table.rows), described.bounds, screen.is_alone)
            if word:
                self._latest = CheckedLaunch(check, screen, word, like or 0)
                about = kernel.masks, arguments, self._table.written, partial(gpu.faults.expect_screened, check)
                self._screen(
                    gpu, dispatch, check, launch, screen, ScreenedLaunch(screen.function, word, like or 0, *about)
                )
                return None
            check = check._replace(when_clean=partial(kernel.note_clean, described, check.replayed is not None))
        return partial(gpu.check, dispatch, check, launch.stream, capture, partial(launch.start, self._function))

    def _screen(
        self, gpu: GpuChecker, dispatch: int, check: Check, launch: Launch, screen: Screen, screened: ScreenedLaunch
    ) -> None:
        """Once the first launches are over, it lets the frontend run later ones by itself."""
        stream, capture = launch.stream, launch.capture or 0
        launch.prepare(screen.function)

        def start_both(counters: int) -> None:
            launch.start(screen.function, screened.word)
            launch.start(self._function, counters)

        def check_again(later: int, arguments: Sequence[Argument | None], start: Start) -> None:
            gpu.check(later, check._replace(launched=check.launched._replace(arguments=arguments)), stream, 0, start)

        if screen.is_alone:
            gpu.check(dispatch, check, stream, capture, start_both)
            screened = screened._replace(follower=self._function, check=check_again)
        elif capture:
            gpu.capture_screened(dispatch, check, launch, screened)
        else:
            gpu.run_screened(self._session, dispatch, launch, screened)
        if not (capture or gpu.faults.awaits):
            launch.screened = screened

    def recipe(self, gpu: GpuChecker, launch: Launch, others: Recipe, layout: ResultLayout | None) -> Recipe | None:
        """As `recipes.checked`, or None while the engine has to see the kernel's launches, to replay or screen them."""
        if not (latest := self._latest):
            return None
        screened = self._screened if all(latest.check.launched.arguments) else None
        if latest.check.replayed or (screened and not (latest.screen or screened.has_settled)):
            return None
        whole = recipes.checked(self._session, gpu.device, gpu.launches, launch.stream, latest.check, others, layout)
        if not (screened and screened.proof):
            return whole
        for_key = recipes.screened(partial(gpu.faults.expect_screened, latest.check), whole, latest)
        return whole._replace(known=Screened(screened.masks, for_key))
