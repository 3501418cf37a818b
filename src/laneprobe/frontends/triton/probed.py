"""Launches a probed copy of a Triton kernel on an NVIDIA card, through Triton's own launcher.

Every Triton kernel ends with a pointer to "profile scratch" that only Triton's own profiler uses. The probes take the
address of their counters from it, so the copy has the signature of the original.
"""

import copy
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

import triton
from triton.compiler.compiler import CompiledKernel

from laneprobe.engines.nvidia import driver
from laneprobe.engines.nvidia.counters import tags_of
from laneprobe.engines.nvidia.mailbox import Form
from laneprobe.engines.nvidia.rewrite import instrument, keep_occupancy
from laneprobe.errors import LaneprobeError
from laneprobe.frontends.counting import COUNTS_ALONE
from laneprobe.frontends.modes import mode
from laneprobe.frontends.probing import Cards
from laneprobe.frontends.python.inductor import origin_of
from laneprobe.frontends.session import OUT_OF_SCOPE, Grid, Plan
from laneprobe.frontends.triton.assembler import assemble
from laneprobe.frontends.triton.source_files import SourceFiles
from laneprobe.frontends.triton.tensors import tensor_arguments
from laneprobe.measurements.kinds import Wanted
from laneprobe.measurements.results import Results
from laneprobe.recording.recorder import KernelInfo
from laneprobe.targets import nvidia

_OLDEST_CAPABILITY = 80
_VALUES = 4
"""The kernel's values follow its metadata, the launch's, and two hooks."""


def _has_hooks(enter: Any, leave: Any) -> bool:
    """Anything but an empty chain counts as one."""
    return bool(getattr(enter, "calls", True) or getattr(leave, "calls", True))


def skip_idle_hooks() -> None:
    """Triton describes every launch for its hooks, even with none set. Saving that pays for part of our own work."""
    describe, hooks = CompiledKernel.launch_metadata, triton.knobs.runtime

    def describe_if_wanted(kernel: Any, *launch: Any) -> Any:
        if _has_hooks(hooks.launch_enter_hook, hooks.launch_exit_hook):
            return describe(kernel, *launch)
        if kernel.module is None:
            kernel._init_handles()
        return None

    CompiledKernel.launch_metadata = describe_if_wanted


class _Variant(NamedTuple):
    """The kernel with probes."""

    plan: Plan
    function: int = 0
    """0 if it has none."""
    form: Form | None = None
    """None if they do more than count."""


class Launcher:
    def __init__(self, cards: Cards, kernel: Any, stock: Any, specialization: Mapping[str, str]) -> None:
        self._cards, self._session, self._stock = cards, cards.session, stock
        self._metadata, self._asm, self._files = kernel.metadata, kernel.asm, SourceFiles(kernel)
        self._signature, self._registers = kernel.src.signature, kernel.n_regs
        self._device = triton.runtime.driver.active.get_current_device()
        target = nvidia.target_for(kernel.metadata.target.arch)
        source = getattr(getattr(kernel.src, "fn", None), "src", "")
        self._info = KernelInfo(kernel.name, specialization, "nvidia", target, origin_of(source))
        self._cluster_size, self._counters = kernel.metadata.num_ctas, 0

    def __getattr__(self, name: str) -> Any:
        """Libraries that launch kernels themselves read the launcher's fields."""
        return getattr(object.__getattribute__(self, "_stock"), name)

    def __call__(self, x: int, y: int, z: int, stream: int, function: int, *rest: Any) -> None:
        """It runs for every launch of a training step, where each microsecond shows."""
        # PyTorch keeps this launcher, so its trials come here too.
        if not mode.bare:
            grid = (int(x) * self._cluster_size, int(y), int(z)) if x > 0 and y > 0 and z > 0 else (0, 0, 0)
            skipped = self._session.filtered_out(self._info.name, grid)
            if skipped := skipped or self._measure(grid, (x, y, z, stream), function, rest):
                self._session.skip(self._info, grid, skipped)
            else:
                return
        self._stock(x, y, z, stream, function, *rest)

    def _measure(self, grid: Grid, where: tuple[int, ...], bare: int, rest: tuple[Any, ...]) -> str | None:
        """Launches the kernel, or gives the reason why that is left to the caller."""
        session, stream = self._session, where[-1]
        # The default stream cannot be captured.
        capture = stream and driver.capture_of(stream)
        if capture and Wanted.COUNTS not in session.wanted:
            return COUNTS_ALONE
        if not session.settings.analyzers:
            timed = partial(self._stock, *where, bare, *rest)
            self._cards.time(session.begin(self._info, grid), self._device, stream, timed)
            return None
        plan, function, form = self._counting_variant if capture else self._variant
        if plan.obstacle or (capture and not function):
            return plan.obstacle or "it was captured into a CUDA graph, and has no access by lane to count in replays"

        def launch(counters: int) -> None:
            self._counters, (packed, about, enter, leave) = counters, rest[:_VALUES]
            if _has_hooks(enter, leave):
                self._with_counters(*where, function, *rest)
            else:
                self._with_counters(*where, function, packed, about, None, None, *rest[_VALUES:])

        dispatch = session.begin(self._info, grid, plan if self._variant.plan.obstacle else self._variant.plan)
        try:
            if form:
                self._cards.count(dispatch, form, self._device, stream, capture, launch)
                return None
            if function:
                tensors = tensor_arguments(self._signature, rest[_VALUES:])
                self._cards.measure(dispatch, self._info, plan, tensors, self._device, stream, launch)
                return None
            session.recorder.results(dispatch, session.settings.analyzers, Results())
        except (LaneprobeError, RuntimeError) as error:
            # If the fault is the program's, the bare launch raises it again.
            session.recorder.withdraw(dispatch, f"it ran bare, because with probes: {error}")
        except Exception as error:
            session.recorder.withdraw(dispatch, f"the launch failed: {error}")
            raise
        self._stock(*where, bare, *rest)
        return None

    @cached_property
    def _variant(self) -> _Variant:
        return self._build(self._session.wanted)

    @cached_property
    def _counting_variant(self) -> _Variant:
        return self._variant if self._session.wanted == Wanted.COUNTS else self._build(Wanted.COUNTS)

    def _build(self, wanted: Wanted) -> _Variant:
        try:
            driver.enter_context(self._device)
            with driver.beside_captures():
                return self._load_probed(wanted)
        except (LaneprobeError, RuntimeError, triton.OutOfResources) as error:
            return _Variant(Plan({}, {}, obstacle=f"it ran bare, because {error}"))

    def _load_probed(self, wanted: Wanted) -> _Variant:
        metadata, settings, target = self._metadata, self._session.settings, self._info.target
        if metadata.target.arch < _OLDEST_CAPABILITY:
            raise LaneprobeError("probes need compute capability 8.0 or later")
        if "ptx" not in self._asm:
            raise LaneprobeError("Triton kept no PTX for it (TRITON_STORE_BINARY_ONLY)")
        if metadata.profile_scratch_size:
            raise LaneprobeError("Triton's own instrumentation is in it")
        probed = instrument(self._asm["ptx"], target, settings.selection, self._files, wanted)
        if not (probed.sites or probed.blocks):
            is_outside = settings.selection.scope and not probed.gaps
            return _Variant(Plan({}, {}, probed.gaps, OUT_OF_SCOPE if is_outside else None))
        build = partial(assemble, metadata=metadata, cache=settings.cache_folder("probed"))
        self._cards.prepare(self._device, build)
        ptx = keep_occupancy(probed, self._registers, metadata.launch_cooperative_grid)
        load = triton.runtime.driver.active.utils.load_binary
        _, function, _, _, most_threads = load(metadata.name, build(ptx), metadata.shared, self._device)
        if most_threads < metadata.num_warps * target.wave_size:
            raise LaneprobeError("with probes it needs too many registers")
        form = Form(tags_of(probed.sites), target.line_size) if wanted == Wanted.COUNTS else None
        return _Variant(Plan(probed.sites, probed.blocks, probed.gaps), function, form)

    @cached_property
    def _with_counters(self) -> Any:
        """A copy of Triton's launcher that passes our counters as the profile scratch."""
        launcher, start = copy.copy(self._stock), self._stock.launch
        # From 3.7 on, the kernel's arguments come as one tuple, after it and two descriptions of them.
        at = -4 if hasattr(launcher, "arg_annotations") else 8
        launcher.launch = lambda *arguments: start(*arguments[:at], self._counters, *arguments[at + 1 :])
        return launcher
