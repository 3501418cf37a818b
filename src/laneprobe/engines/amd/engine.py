"""The engine for AMD GPUs. Each measured launch has a workspace. Only a busy program's counts are not waited for."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import count

from laneprobe.drivers.hip import LocalRuntime, Runtime
from laneprobe.engines.amd import recipes
from laneprobe.engines.amd.checks.anchors import unanchored
from laneprobe.engines.amd.checks.kernel import NO_VALUES, TritonFacts, add_checks
from laneprobe.engines.amd.checks.memory import ROWS, KernelChecks
from laneprobe.engines.amd.checks.rounding import ROUNDS_APART, Compiled, round_alike
from laneprobe.engines.amd.device import HipDevice
from laneprobe.engines.amd.rewrite import InstrumentedIr, KernelProbes, instrument
from laneprobe.engines.amd.workspace import AmdWorkspace
from laneprobe.engines.base import INSTRUMENTING, InstrumentedKernel, Launch
from laneprobe.engines.gpu.analysed import OF_PERFORMANCE, AnalysedLaunch, SampledAtomics, TraceReader
from laneprobe.engines.gpu.engine import GpuContext, GpuEngine
from laneprobe.engines.gpu.kernel import GpuKernel
from laneprobe.engines.gpu.sanitizer.fault_table import Launched, add_faults
from laneprobe.engines.gpu.workspace import Read
from laneprobe.engines.kernel_code import CheckedLlvm, LlvmCode, PrebuiltCode
from laneprobe.engines.known import KnownLaunch, may_know
from laneprobe.engines.recipe import Recipe
from laneprobe.engines.replay.first_launches import add_replayed, replay_if_first
from laneprobe.engines.sink import EngineSession, EngineSettings, KernelKey, Plan
from laneprobe.errors import DriverError, LaneprobeError, saying_if_slow
from laneprobe.measurements.cache_model import TracedLaunch
from laneprobe.measurements.checks import made
from laneprobe.measurements.contention import SampledGrids
from laneprobe.measurements.faults import POISON, Argument
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.pages import Tensor
from laneprobe.measurements.results import KnownCounts, Results
from laneprobe.notes import IN_HIP_GRAPH, OTHER_CODE, OUT_OF_SCOPE
from laneprobe.targets.amd import TARGETS
from laneprobe.targets.model import Target

_AWAITED_LAUNCHES = 256
"""A short program gains nothing by running ahead, and would risk its last results in a crash."""
_MOST_PENDING = 16


def build(code: LlvmCode, target: Target, session: EngineSession) -> PrebuiltCode:
    """Builds the instrumented kernel, and loads it unless the scope matches nothing in it."""
    if target not in TARGETS:
        raise LaneprobeError(f"probes need one of {', '.join(target.name for target in TARGETS)}, not {target.name}")
    metrics, shared_bytes, note = session.metrics, code.shared_bytes, None
    if Metrics.FAULTS in metrics:
        checked, instrumented = _with_checks(code, target, session)
        shared_bytes = checked.shared_bytes
        note = OTHER_CODE if checked.drops_buffers and metrics != Metrics.FAULTS else None
    else:
        instrumented = _instrumenter(code, target, session)(code.text, assembly=code.assembly)
    kernel = instrumented.kernels[code.name]
    function = 0 if plan_of(kernel, session).obstacle else code.load(instrumented.text, shared_bytes)
    return PrebuiltCode(kernel, function, shared_bytes, note)


def _instrumenter(code: LlvmCode, target: Target, session: EngineSession) -> "partial[InstrumentedIr]":
    metrics, selection = session.metrics, session.settings.selection
    return partial(
        instrument,
        target=target,
        backend=code.compile,
        in_place=True,
        metrics=metrics,
        selection=selection,
        find_file=code.find_file,
    )


def _with_checks(code: LlvmCode, target: Target, session: EngineSession) -> tuple[CheckedLlvm, InstrumentedIr]:
    """The first version that rounds as the original does: without buffer operations, with them, or with bounds only."""
    original, checked, checks_values = Compiled(code.text, code.assembly or ""), code.checked(unanchored), True
    while True:
        known = checked.pointers, checked.calls, checked.operations, checked.shared_bytes
        checks = partial(
            add_checks, facts=TritonFacts(*known, session.settings.uninitialized), checks_values=checks_values
        )
        instrumented = _instrumenter(code, target, session)(checked.text, add_checks=checks)
        if round_alike(original, Compiled(checked.text, code.compile(instrumented.text))):
            return checked, instrumented
        if not checks_values:
            raise LaneprobeError(ROUNDS_APART)
        checks_values, checked = checked.drops_buffers, code.checked(None)


def plan_of(kernel: KernelProbes, session: EngineSession) -> Plan:
    """What the session measures of a copy, whatever else is built into it."""
    selection, metrics = session.settings.selection, session.metrics
    sites, blocks = kernel.within(selection)
    sites, blocks = sites if metrics & Metrics.SITES else {}, blocks if metrics & Metrics.BLOCKS else {}
    checks = kernel.checks if Metrics.FAULTS in metrics else None
    listed = [*(kernel.unmeasured if metrics & Metrics.SITES else ()), *(checks.unmeasured if checks else ())]
    unmeasured = [missed for missed in listed if selection.covers(missed.location)]
    checked = [place for place in checks.places if selection.covers(place)] if checks else []
    is_outside = selection.scope is not None and not (sites or blocks or unmeasured or checked)
    return Plan(sites, blocks, unmeasured, OUT_OF_SCOPE if is_outside else None, checked)


def analysed_launch(code: PrebuiltCode, plan: Plan, launch: Launch, tensors: Sequence[Tensor]) -> AnalysedLaunch:
    """The frontend knows the LDS that every launch has, which for Triton is not in the code."""
    kernel, summary = code.description, code.description.summary
    resources = summary.resources and replace(summary.resources, shared_bytes=code.shared_bytes)
    traced = TracedLaunch(launch.kernel.target, plan.sites, {}, tensors)
    return AnalysedLaunch(traced, range(kernel.counted_blocks), replace(summary, resources=resources))


class FaultTables:
    """The device memory of Sanitize's checks on one GPU. Each launch under way has its own.

    It has its own pool: a small table that took an idle workspace could double the memory of a heatmap.
    """

    def __init__(self, settings: EngineSettings, device: HipDevice) -> None:
        self._settings, self._device, self._spare = settings, device, list[tuple[int, int]]()

    def prepare(self, checks: KernelChecks, launched: Launched) -> tuple[int, Callable[[Results], None]]:
        """Gives the address for a launch's checks, and what adds its faults to its results once it has ended."""
        if fitting := [memory for memory in self._spare if memory[0] >= checks.size]:
            self._spare.remove(memory := min(fitting))
        else:
            memory = 2 * checks.size, self._device.allocate(2 * checks.size)
        self._device.clear(memory[1], checks.size)
        self._device.copy_in(memory[1], checks.opening(launched, self._settings.uninitialized))
        return memory[1], partial(self._add_faults, checks, launched, memory)

    def _add_faults(self, checks: KernelChecks, launched: Launched, memory: tuple[int, int], results: Results) -> None:
        rows = self._device.copy_out(memory[1] + ROWS, checks.rows_size) if checks.rows_size else b""
        self._spare.append(memory)
        self.add_rows(checks, launched, rows, results)

    def add_rows(self, checks: KernelChecks, launched: Launched, rows: bytes, results: Results) -> None:
        results.checks = checks.fault_table.checks + made("uninitialized-global") * self._settings.uninitialized
        add_faults(results, checks.faults(rows, launched), launched, self._settings.selection)


class AmdGpu(GpuContext):
    def __init__(self, session: EngineSession, device: HipDevice, number: int) -> None:
        super().__init__(session, device, number)
        self.device, self._fault_tables, self._count = device, FaultTables(session.settings, device), 0
        self._was_replayed = False
        """The latest launch, so that its kernel's next may be too."""

    def measure(
        self, dispatch: int, code: PrebuiltCode, plan: Plan, launch: Launch, known: KnownLaunch | None = None
    ) -> None:
        """Runs an instrumented launch. It may raise after `launch.start`, as it also records what has arrived."""
        metrics = self._metrics_of(launch)
        info, kernel, checks, add_own_faults = launch.kernel, code.description, 0, None
        replayed = None
        if Metrics.FAULTS in metrics:
            arguments = launch.bounds(dispatch, kernel.checks.fault_table.written)
            replayed = replay_if_first(self.session, self.device, dispatch, launch, arguments)
            checks, add_own_faults = self._fault_tables.prepare(kernel.checks, _launched(code, launch, arguments))
            self._was_replayed = replayed is not None
        fields = {"CHECKS": checks, **self.log_fields(info, plan)}
        tensors = list(launch.tensors()) if metrics & (Metrics.COUNTS | Metrics.PAGES) else []
        analysed: TraceReader | None = None
        if metrics & OF_PERFORMANCE:
            analysed = analysed_launch(code, plan, launch, tensors)
        elif self._samples_atomics(code, plan, launch):
            metrics, analysed = metrics | Metrics.CONTENTION, SampledAtomics(tensors)
        workspace = self._workspace(code, launch, metrics, known, tensors, analysed)

        def complete(results: Results) -> None:
            self._complete(dispatch, info, code, plan, known, results)
            if add_own_faults:
                add_own_faults(results)
                add_replayed(results, replayed)

        self._count += 1
        ahead = _MOST_PENDING if metrics == Metrics.COUNTS and self._count > _AWAITED_LAUNCHES else 0
        self.run(dispatch, workspace, fields, launch.stream, partial(launch.start, code.function), complete, ahead)

    def recipe(self, code: PrebuiltCode, plan: Plan, launch: Launch, known: KnownLaunch | None) -> Recipe | None:
        """For later launches like the latest, if they only count and check."""
        metrics, checks, settings = self._metrics_of(launch), code.description.checks, self.session.settings
        if metrics not in Metrics.COUNTS | Metrics.FAULTS or self._was_replayed:
            return None

        def record(dispatch: int, first: int, later: Launch, read: Read, rows: bytes) -> None:
            results = self._workspace(code, later, metrics, known, list(later.tensors())).decode(read)
            self._complete(dispatch, later.kernel, code, plan, known and known._replace(first=first), results)
            if Metrics.FAULTS in metrics:
                self._fault_tables.add_rows(checks, _launched(code, later, later.bounds(dispatch, ())), rows, results)
            self.session.recorder.results(dispatch, settings.analyzers, results)

        checked = None
        if Metrics.FAULTS in metrics:
            checked = recipes.CheckedPart(
                checks, checks.late_opening(_launched(code, launch, ()), settings.uninitialized)
            )
        workspace = self._workspace(code, launch, metrics, known)
        return recipes.recipe_for(code.function, self.device, launch.stream, workspace, checked, record)

    def _metrics_of(self, launch: Launch) -> Metrics:
        return self.session.metrics & ~OF_PERFORMANCE if launch.is_repeat else self.session.metrics

    def _workspace(
        self,
        code: PrebuiltCode,
        launch: Launch,
        metrics: Metrics,
        known: KnownLaunch | None,
        tensors: Sequence[Tensor] = (),
        analysed: TraceReader | None = None,
    ) -> AmdWorkspace:
        settings, recorder, info = self.session.settings, self.session.recorder, launch.kernel
        ranks, known_sites = recorder.sample_ranks(recorder.number_of(info)), known.layout if known else ()
        about = launch.block, tensors, settings.page_size, launch.grid, ranks, analysed, known_sites
        return AmdWorkspace(code.description, info.target, metrics, settings.selection, *about)

    def _complete(
        self,
        dispatch: int,
        kernel: KernelKey,
        code: PrebuiltCode,
        plan: Plan,
        known: KnownLaunch | None,
        results: Results,
    ) -> None:
        """Gives decoded results their notes, and records their samples."""
        notes = [code.note, *[NO_VALUES] * any(missed.reason == NO_VALUES for missed in plan.unmeasured)]
        results.partial = "; ".join(filter(None, (results.partial, *notes))) or None
        if known:
            results.known = KnownCounts(known.first, tuple(site for site in plan.sites if site not in known.layout))
        if results.samples:
            self.session.recorder.samples(self.session.recorder.number_of(kernel), results.samples, dispatch)

    def _samples_atomics(self, code: PrebuiltCode, plan: Plan, launch: Launch) -> bool:
        is_wanted = self.session.metrics & (Metrics.COUNTS | Metrics.TRAFFIC) == Metrics.COUNTS
        if not (is_wanted and code.built(SampledGrids, SampledGrids).takes(launch.grid)):
            return False
        return any(site.operation.is_global_atomic for site in plan.sites.values())


def _launched(code: PrebuiltCode, launch: Launch, arguments: Sequence[Argument | None]) -> Launched:
    return Launched(arguments, launch.grid, code.shared_bytes + launch.shared_bytes)


class AmdEngine(GpuEngine[AmdGpu]):
    """Runs kernels with probes in their LLVM IR. A ring stays mapped after `close`, since the GPU has it pinned."""

    def __init__(self, session: EngineSession, runtime: Callable[[], Runtime]) -> None:
        """`runtime` gives the program's HIP runtime. It is asked at the first launch."""
        super().__init__(session)
        self._find_runtime, self._numbers = runtime, count()

    @cached_property
    def runtime(self) -> Runtime:
        return self._find_runtime()

    @contextmanager
    def on(self, device: int) -> Iterator[AmdGpu]:
        with self._lock, self.runtime.on(device):
            yield self.gpu(device)

    def using(self, launch: Launch) -> AbstractContextManager[AmdGpu]:
        if launch.device is None:
            launch.device = self.runtime.device_of(launch.stream)
        return self.on(launch.device)

    def obstacle(self, launch: Launch) -> str | None:
        return IN_HIP_GRAPH if launch.capture is None and self.is_capturing(launch.stream) else None

    def is_capturing(self, stream: int) -> bool:
        return self.runtime.is_capturing(stream)

    def instrument(self, launch: Launch) -> InstrumentedKernel:
        code: LlvmCode | PrebuiltCode = launch.code()
        if isinstance(code, LlvmCode):
            return code.built(self, partial(self._build, launch))
        return code.built(self, lambda: AmdKernel(self, code))

    def _build(self, launch: Launch) -> "AmdKernel":
        with saying_if_slow(INSTRUMENTING.format(launch.kernel.name)):
            return AmdKernel(self, build(launch.code(), launch.kernel.target, self.session))

    def time(self, dispatch: int, launch: Launch) -> None:
        assert launch.device is not None
        self.gpu(launch.device).time(dispatch, launch.stream, launch.start)

    def fill(self, address: int, size: int, stream: int | None) -> None:
        if stream is None:
            with self.on(self.runtime.get("hipGetDevice")) as gpu:
                gpu.device.fill(address, size, POISON)
        else:
            self.runtime.call("hipMemsetD32Async", address, POISON, size // 4, stream)

    def poll(self, wait: bool = False) -> None:
        for device in list(self._gpus):
            with suppress(DriverError), self.on(device) as gpu:
                if wait:
                    # A GPU that has faulted gives what it had before.
                    self.runtime.status("hipDeviceSynchronize")
                gpu.record()

    def reset(self) -> None:
        """A reset takes the engine's streams, events and memory too."""
        self.poll(wait=True)
        with suppress(DriverError):
            self._gpus.pop(self.runtime.get("hipGetDevice"), None)

    def _open(self, device: int) -> AmdGpu:
        """A GPU that has been reset gets a new number, and so a new trace."""
        return AmdGpu(self.session, HipDevice(self.runtime, device), next(self._numbers))

    def _finish(self) -> None:
        """A native program polls as it ends, since it is gone by the time that its helper exits."""
        if self._gpus and isinstance(self.runtime, LocalRuntime):
            self.poll(wait=True)


class AmdKernel(GpuKernel):
    """One copy serves all launches, as the header switches off the probes of fixed sites."""

    def __init__(self, engine: AmdEngine, code: PrebuiltCode) -> None:
        self._engine, self._code, self.plan = engine, code, plan_of(code.description, engine.session)
        proof = code.description.proof if may_know(engine.session, engine.session.metrics) else None
        super().__init__(proof and proof._replace(varying=proof.varying.intersection(self.plan.sites)))

    def _probe_all(self, dispatch: int, launch: Launch) -> None:
        self._engine.gpu(launch.device or 0).measure(dispatch, self._code, self.plan, launch)

    def _recipe(self, launch: Launch, known: KnownLaunch | None) -> Recipe | None:
        with self._engine.using(launch) as gpu:
            return gpu.recipe(self._code, self.plan, launch, known)

    def _for_varying_sites(self, first: int, launch: Launch) -> KnownLaunch:
        return KnownLaunch(first, self._code.function, self._proof.fixed)

    def _run_known(self, dispatch: int, known: KnownLaunch, launch: Launch) -> None:
        gpu = self._engine.gpu(launch.device or 0)
        if known.function:
            gpu.measure(dispatch, self._code, self.plan, launch, known)
        else:
            launch.start()
            gpu.session.recorder.same_results([(dispatch, known.first)], have_run=False)
            gpu.record()
