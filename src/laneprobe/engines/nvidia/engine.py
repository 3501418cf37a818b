"""The engine for NVIDIA GPUs. Counts and faults arrive with no waiting, and all else through a workspace."""

import math
import os
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from ctypes import c_void_p
from functools import cached_property, partial
from itertools import count
from pathlib import Path

from laneprobe.drivers import cuda
from laneprobe.engines.base import (
    INSTRUMENTING,
    FastPath,
    InstrumentedKernel,
    Launch,
)
from laneprobe.engines.gpu.analysed import OF_PERFORMANCE
from laneprobe.engines.gpu.engine import GpuContext, GpuEngine
from laneprobe.engines.gpu.kernel import GpuKernel
from laneprobe.engines.kernel_code import PtxCode
from laneprobe.engines.known import KnownLaunch, may_know
from laneprobe.engines.nvidia import analysis, pages, recipes
from laneprobe.engines.nvidia.builds import KernelBuild, assemble_ahead, build, matched
from laneprobe.engines.nvidia.checked_launches import CheckedLaunches
from laneprobe.engines.nvidia.checker import GpuChecker, KernelChecker
from laneprobe.engines.nvidia.count_collector import (
    IN_GRAPHS,
    Backlog,
    CountCollector,
    ResultLayout,
    collect_leftovers,
    shared_path,
)
from laneprobe.engines.nvidia.device import CudaDevice, DeviceCounters, helpers_ptx
from laneprobe.engines.nvidia.fault_collector import FaultCollector
from laneprobe.engines.nvidia.rewrite import (
    register_limit,
)
from laneprobe.engines.nvidia.sample_collector import Names, SampleCollector
from laneprobe.engines.nvidia.samples import SampleLayout
from laneprobe.engines.nvidia.stream_delay import StreamDelay
from laneprobe.engines.nvidia.workspace import NvidiaWorkspace
from laneprobe.engines.recipe import Recipe
from laneprobe.engines.sink import EngineSession, Grid, KernelKey, Plan, ResultSink
from laneprobe.errors import LaneprobeError, StoppedAtFault, say, saying_if_slow
from laneprobe.measurements.faults import POISON
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.results import Results
from laneprobe.notes import NOT_IN_GRAPHS
from laneprobe.targets.model import Target
from laneprobe.toolchain.background import in_background

_TICK_SECONDS = 0.02
_NOTHING_TO_REPLAY = "it was captured into a CUDA graph, and has no access by lane to count in replays"


class NvidiaGpu(GpuContext):
    """One context. It has the engine's own kernels once it `is_prepared` for probes."""

    is_prepared = False
    backlog: Backlog | None = None
    checker: GpuChecker | None = None

    def __init__(self, session: EngineSession, number: int) -> None:
        self.device = CudaDevice(number)
        super().__init__(session, self.device, number)

    def prepare(self, assemble: Callable[[str], bytes]) -> None:
        module = cuda.create("cuModuleLoadData", assemble(helpers_ptx()))
        self.counters = DeviceCounters(module, self.device)
        self.count_bits = cuda.SmallKernel(module, "laneprobe_count_marks", pages.BITMAP_THREADS)
        self.checked = CheckedLaunches(module, self.device.allocate_cleared)
        self.is_prepared = True

    @cached_property
    def _stream_delay(self) -> StreamDelay | None:
        """None where the driver cannot compile PTX."""
        with suppress(LaneprobeError):
            return StreamDelay()
        return None

    def _delay(self, stream: int) -> AbstractContextManager[None]:
        return self._stream_delay.ahead_in(stream) if self._stream_delay else nullcontext()


class NvidiaEngine(GpuEngine[NvidiaGpu]):
    """Runs kernels with probes in their PTX. Each `start` function takes the address of the kernel's counters."""

    def __init__(self, session: EngineSession, runtime: cuda.Link | None = None) -> None:
        """Another process's driver can be reached only while that process asks, so its frontend must `poll`."""
        super().__init__(session)
        self._ticks, self._numbers = runtime is None, count()
        if runtime:
            cuda.use(runtime)

    def _start(self) -> None:
        super()._start()
        self._counts: CountCollector | None = None
        self._faults: FaultCollector | None = None
        self._samples: SampleCollector | None = None
        self._ticker: threading.Thread | None = None
        self._contexts: dict[int, int] = {}
        """A native program's, each with the number that serves as its device. No number is used twice."""

    def _open(self, device: int) -> NvidiaGpu:
        return NvidiaGpu(self.session, device)

    def using(self, launch: Launch) -> AbstractContextManager[object]:
        return self._in_context_of(launch) if launch.device is None else nullcontext()

    @contextmanager
    def _in_context_of(self, launch: Launch) -> Iterator[None]:
        with cuda.within_stream(launch.stream) as context:
            if context not in self._contexts:
                self._contexts[context] = next(self._numbers)
            launch.device = self._contexts[context]
            yield

    def obstacle(self, launch: Launch) -> str | None:
        if launch.capture is None:
            launch.capture = launch.stream and cuda.capture_of(launch.stream)
        return NOT_IN_GRAPHS if launch.capture and not self.session.metrics & IN_GRAPHS else None

    def is_capturing(self, stream: int) -> bool:
        """The default stream cannot be captured."""
        return bool(stream and cuda.capture_of(stream))

    def instrument(self, launch: Launch) -> InstrumentedKernel:
        metrics = self.session.metrics
        if launch.is_repeat:
            metrics &= ~OF_PERFORMANCE
        if not launch.capture:
            if Metrics.TRAFFIC in metrics:
                return self._in_true_order(launch, metrics)
            if Metrics.COUNTS in metrics and not launch.is_repeat and analysis.samples_atomics(launch):
                with suppress(LaneprobeError, RuntimeError):
                    return self._kernel(launch, metrics | Metrics.CONTENTION)
            return self._kernel(launch, metrics)
        kernel = self._kernel(launch, metrics & IN_GRAPHS)
        if not (kernel.plan.obstacle or kernel.build.function):
            kernel = NvidiaKernel(self, launch, kernel.build._replace(plan=Plan({}, {}, obstacle=_NOTHING_TO_REPLAY)))
        elif metrics not in IN_GRAPHS and not kernel.plan.obstacle:
            # A kernel is described once, and may be launched outside the graph too.
            with suppress(LaneprobeError, RuntimeError):
                whole = self._kernel(launch, metrics).plan
                kernel.plan = kernel.plan if whole.obstacle else whole
        return kernel

    def expect(self, describe: Callable[[], PtxCode], target: Target, block: Grid) -> None:
        metrics, selection = self.session.metrics, self.session.settings.selection

        def assemble() -> None:
            code = describe()
            if Metrics.TRAFFIC in metrics:
                # The rest depends on the launch.
                matched(code, target)
                return
            if Metrics.COUNTS in metrics and analysis.has_atomics(code):
                assemble_ahead(code, target, selection, metrics | Metrics.CONTENTION, (), None)
            assemble_ahead(code, target, selection, metrics, (), block if metrics == Metrics.COUNTS else None)

        if metrics:
            in_background(assemble)

    def _in_true_order(self, launch: Launch, metrics: Metrics) -> "NvidiaKernel":
        """A build that an SM holds as many blocks of as of the original, so that they reach the caches as its do."""
        threads = math.prod(launch.block)
        # Some instructions need more registers at once than that leaves them.
        with suppress(LaneprobeError, RuntimeError):
            return self._kernel(launch, metrics, register_limit(threads, analysis.resident_blocks(launch)))
        return self._kernel(launch, metrics)

    def without_sites(self, launch: Launch, sites: frozenset[int]) -> KernelBuild:
        """A copy that counts at all other sites."""
        return self._kernel(launch, Metrics.COUNTS, left_out=sites).build

    def _kernel(
        self, launch: Launch, metrics: Metrics, limit: int = 0, left_out: Collection[int] = ()
    ) -> "NvidiaKernel":
        key = metrics, limit, left_out, analysis.block_to_build_for(launch) if metrics == Metrics.COUNTS else None
        kernel: NvidiaKernel = launch.code().built(key, lambda: self._build(launch, *key))
        function, threads = kernel.build.function, math.prod(launch.block)
        if function and function.most_threads < threads and not limit:
            return self._kernel(launch, metrics, register_limit(threads), left_out)
        return kernel

    def _build(
        self, launch: Launch, metrics: Metrics, limit: int, left_out: Collection[int], block: Grid | None
    ) -> "NvidiaKernel":
        code, info, device = launch.code(), launch.kernel, launch.device or 0
        cuda.enter_context(device)
        selection = self.session.settings.selection
        with cuda.beside_captures(), saying_if_slow(INSTRUMENTING.format(info.name)):
            prepare = partial(self._prepare, device, code.to_image)
            made = build(code, info.target, selection, metrics, limit, prepare, left_out, block)
            if made.function:
                samples = made.copy.samples
                self._take_samples(info, device, made.function.module, samples, code.name_tensors(samples.pointers))
        kernel, proof = NvidiaKernel(self, launch, made), made.copy.proof
        # The driver assembles the copies of another process.
        if kernel.known is not None and proof and proof.varying and not (limit or launch.is_remote):
            in_background(partial(assemble_ahead, code, info.target, selection, metrics, proof.fixed, block))
        return kernel

    def time(self, dispatch: int, launch: Launch) -> None:
        assert launch.device is not None
        cuda.enter_context(launch.device)
        with self._lock, cuda.beside_captures():
            self.gpu(launch.device).time(dispatch, launch.stream, launch.start, launch.is_remote)

    def fill(self, address: int, size: int, stream: int | None) -> None:
        if stream is None:
            cuda.fill(address, size // 4, POISON)
        else:
            cuda.call("cuMemsetD32Async", *map(c_void_p, (address, POISON, size // 4, stream)))

    def poll(self, wait: bool = False) -> None:
        with self._lock:
            if wait:
                self._collect_backlogs()
                self._wait()
            for gpu in self._gpus.values():
                with cuda.within(gpu.device.context) as is_there, cuda.beside_captures():
                    if is_there:
                        gpu.record(may_stop=True)
            self.record_posted()

    def record_posted(self) -> None:
        if self._faults:
            self._faults.record()

    def reset(self) -> None:
        """The contexts that stay are set up afresh."""
        self.close()

    def close(self) -> None:
        with self._lock:
            super().close()
            cuda.release_held()
            self._start()

    @staticmethod
    def builds_for_sanitize(cache: Path) -> Iterable[Callable[[], object]]:
        from laneprobe.engines.replay.replayer import usual_ptx_builds

        return usual_ptx_builds(cache)

    @staticmethod
    def recover(sink: ResultSink, analyzers: Sequence[str], metrics: Metrics) -> None:
        collect_leftovers(sink, analyzers, metrics)

    def _prepare(self, device: int, assemble: Callable[[str], bytes]) -> None:
        """Sets a GPU up for probes. `assemble` turns PTX into its machine code."""
        with self._lock:
            if not (gpu := self.gpu(device)).is_prepared:
                gpu.prepare(assemble)

    def _take_samples(self, kernel: KernelKey, device: int, module: int, layout: SampleLayout, names: Names) -> None:
        """Gives sample slots to a module that is loaded on a prepared GPU, and not yet launched."""
        if layout.buffers:
            with self._lock, cuda.beside_captures():
                recorder, stream = self.session.recorder, self._gpus[device].device.own_stream
                self._samples = self._samples or SampleCollector(recorder, partial(shared_path, recorder.path))
                self._samples.attach(recorder.number_of(kernel), module, layout, names, stream)

    def _restart_samples(self, dispatch: int, stream: c_void_p) -> None:
        """Drops a kernel's samples under `--dispatches random`, where a launch takes the place of the one before."""
        if self._samples and (kernel := self.session.recorder.sampled_anew_in(dispatch)):
            with cuda.beside_captures():
                self._samples.restart(kernel, stream)

    def count(self, dispatch: int, layout: ResultLayout, launch: Launch, start: Callable[[int], None]) -> None:
        """Runs a launch whose counts come back through a mailbox."""
        device, stream, capture = launch.device or 0, launch.stream, launch.capture or 0
        with self._lock:
            self._counts = self._counts or self._start_counts(device)
            gpu = self._gpus[device]
            if not self.session.takes_all:
                self._restart_samples(dispatch, gpu.device.own_stream if capture else c_void_p(stream))
            self._counts.run(dispatch, layout, gpu.counters, stream, capture, start)

    def repeat(self, dispatch: int, first: int, launch: Launch) -> None:
        """Runs the original for a launch that has all the counts of the dispatch `first`."""
        with self._lock:
            launch.start()
            if launch.capture and self._counts:
                counters = self._gpus[launch.device or 0].counters
                self._counts.add_to_graph(dispatch, first, counters, launch.stream, launch.capture)
            else:
                self.session.recorder.same_results([(dispatch, first)], have_run=False)

    def checker(self, device: int) -> GpuChecker:
        """What runs a prepared GPU's launches under Sanitize."""
        with self._lock:
            if not (gpu := self._gpus[device]).checker:
                self._faults = self._faults or FaultCollector(self.session)
                gpu.checker = GpuChecker(device, gpu.device, gpu.checked, self._faults, self._lock)
                self._keep_up()
            return gpu.checker

    def count_again(
        self, layout: ResultLayout, device: int, stream: int, dispatch: int, start: Callable[[int], None]
    ) -> None:
        """A quicker `count`, for a layout that it has had on this stream."""
        with self._lock:
            gpu, counts = self._gpus[device], self._counts
            assert counts is not None
            if not (stream or gpu.backlog) and Backlog.pays_at(dispatch):
                # It needs device memory of its own.
                with suppress(LaneprobeError):
                    gpu.backlog = Backlog(counts, gpu.counters)
                    self._keep_up()
            if gpu.backlog and not stream and Backlog.takes(layout):
                gpu.backlog.run(dispatch, layout, start)
            else:
                counts.run(dispatch, layout, gpu.counters, stream, 0, start)

    def _keep_up(self) -> None:
        """Starts a thread that collects results, as the program's next launch may never come."""

        def tick() -> None:
            while self._ticker:
                time.sleep(_TICK_SECONDS)
                with self._lock:
                    self._collect_backlogs()
                    self._record_checks()

        if self._ticks and not self._ticker:
            self._ticker = threading.Thread(target=tick, daemon=True)
            self._ticker.start()

    def _record_checks(self) -> None:
        try:
            self.record_posted()
        except StoppedAtFault as stop:
            # A program that only replays graphs makes no launch at which to raise it.
            say(f"stopped at a fault: {stop}")
            with suppress(OSError, ValueError):
                sys.stdout.flush()
            self._finish()
            os._exit(1)

    def _collect_backlogs(self) -> None:
        for gpu in self._gpus.values():
            if gpu.backlog and gpu.backlog.launches:
                with cuda.within(gpu.device.context) as is_there:
                    if is_there and cuda.default_stream_is_free():
                        gpu.backlog.collect()

    def _start_counts(self, device: int) -> CountCollector:
        cuda.enter_context(device)
        return CountCollector(self.session, self._wait)

    def measure(self, dispatch: int, build: KernelBuild, launch: Launch, start: Callable[[int], None]) -> None:
        """Runs a launch that needs a workspace, and waits for it."""
        kernel, device, stream, tensors = launch.kernel, launch.device or 0, launch.stream, list(launch.tensors())
        metrics, page_size, gpu = self.session.metrics, self.session.settings.page_size, self._gpus[device]
        plan, analysed = build.plan, analysis.analysed(launch, build.copy, tensors)
        workspace = NvidiaWorkspace(
            metrics, build.copy.counters, list(plan.blocks), tensors, page_size, gpu.count_bits, analysed
        )
        cuda.enter_context(device)
        with self._lock, cuda.beside_captures():
            fields = gpu.log_fields(kernel, plan)
            self._restart_samples(dispatch, c_void_p(stream))
            gpu.run(dispatch, workspace, fields, stream, start, partial(self._add_faults, dispatch))

    def _add_faults(self, dispatch: int, results: Results) -> None:
        if self._faults:
            self._faults.add_to(dispatch, results)

    def _wait(self) -> None:
        """Waits for all GPUs, and records their results. One that has faulted gives what it had before."""
        for gpu in self._gpus.values():
            with cuda.within(gpu.device.context) as is_there:
                status = cuda.status_of("cuCtxSynchronize") if is_there else None
                if status == 0:
                    gpu.record()
                elif status in cuda.KERNEL_FAULTS:
                    self.session.recorder.gpu_fault()

    def _finish(self) -> None:
        with self._lock:
            self._collect_backlogs()
            self._wait()
            if self._faults:
                with suppress(StoppedAtFault):
                    self._faults.finish()
            if self._counts:
                self._counts.finish()
            if self._samples:
                self._samples.finish()


class NvidiaKernel(GpuKernel):
    """A build on one GPU. It chooses how the results of each launch come back."""

    def __init__(self, engine: NvidiaEngine, first: Launch, build: KernelBuild) -> None:
        self._engine, self._device, self.build, self.plan = engine, first.device or 0, build, build.plan
        self._has_listed_unmeasured, self._checker = False, None
        if build.function and (table := build.copy.fault_table):
            counted = proof.masks if (proof := build.copy.proof) and not proof.varying else None
            self._checker = KernelChecker(engine.session, first, table, build.function.handle, counted)
        super().__init__(build.copy.proof if may_know(engine.session, build.copy.metrics) else None)

    def _for_varying_sites(self, first: int, launch: Launch) -> KnownLaunch:
        _, copy, function, _ = self._engine.without_sites(launch, self._proof.fixed)
        assert function is not None
        layout = ResultLayout(copy.counters, first)
        return KnownLaunch(first, function.handle, layout)

    def _run_known(self, dispatch: int, known: KnownLaunch, launch: Launch) -> None:
        if known.function:
            launch.prepare(known.function)
            self._engine.count(dispatch, known.layout, launch, partial(launch.start, known.function))
        else:
            self._engine.repeat(dispatch, known.first, launch)

    def _probe_all(self, dispatch: int, launch: Launch) -> None:
        engine, session, (plan, _, function, layout) = self._engine, self._engine.session, self.build
        if function is None:
            launch.start()
            session.recorder.results(dispatch, session.settings.analyzers, Results())
            return
        launch.prepare(function.handle)
        start: Callable[[int], None] = partial(launch.start, function.handle)
        if self._checker:
            if launch.is_remote and not self._has_listed_unmeasured:
                # A CUDA C++ kernel has a build for each set of pointer arguments, each with its own list.
                session.recorder.unmeasured(launch.kernel, plan.unmeasured)
                self._has_listed_unmeasured = True
            if not (checked := self._checker.launch(engine.checker(self._device), dispatch, launch)):
                return
            start = checked
            if session.metrics == Metrics.FAULTS or (launch.capture and not layout):
                start(0)
                return
        if layout and (launch.capture or not self._checker):
            engine.count(dispatch, layout, launch, start)
        else:
            engine.measure(dispatch, self.build, launch, start)

    def _recipe(self, launch: Launch, known: KnownLaunch | None) -> Recipe | None:
        (_, copy, function, layout), session = self.build, self._engine.session
        if not function:
            return recipes.unprobed(session)
        if not (layout or copy.metrics == Metrics.FAULTS):
            return None
        recipe, gpu = Recipe(function.handle), self._engine.gpu(self._device)
        if layout:
            handle, layout = (known.function, known.layout) if known else (function.handle, layout)
            launch.prepare(handle)
            recipe = recipes.counted(session, gpu.device, gpu.counters, launch.stream, handle, layout)
            recipe = recipe._replace(is_for_any_grid=not analysis.may_sample_atomics(launch))
        if self._checker:
            return self._checker.recipe(self._engine.checker(self._device), launch, recipe, layout)
        return recipe

    def fast_path(self, launch: Launch) -> FastPath | None:
        _, copy, function, layout = self.build
        if launch.known:
            _, handle, layout = launch.known
        elif function and layout and not copy.fault_table and self.known is None:
            handle = function.handle
        else:
            return None
        return FastPath(handle, partial(self._engine.count_again, layout, self._device, launch.stream))
