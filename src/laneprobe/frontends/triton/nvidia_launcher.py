"""The launcher of a Triton kernel on an NVIDIA GPU."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from ctypes import c_void_p
from functools import cached_property, partial
from typing import Any

import triton
from triton.compiler.compiler import CompiledKernel

from laneprobe.drivers import cuda
from laneprobe.engines.base import InstrumentedKernel, Start
from laneprobe.engines.kernel_code import HostPtx, LoadedFunction, PtxCode
from laneprobe.engines.sink import Grid
from laneprobe.errors import LaneprobeError
from laneprobe.frontends.patches import patch
from laneprobe.frontends.triton.launcher import VALUES, GpuLauncher
from laneprobe.frontends.triton.ptx_code import ptx_fields
from laneprobe.frontends.triton.tensor_arguments import Pointers
from laneprobe.frontends.triton.tensor_maps import map_encoders
from laneprobe.session.modes import mode
from laneprobe.session.session import Session
from laneprobe.targets import nvidia


def has_hooks(enter: Any, leave: Any) -> bool:
    """Anything but an empty chain counts as one."""
    return bool(getattr(enter, "calls", enter) or getattr(leave, "calls", leave))


class CountersLauncher:
    """Starts an instrumented kernel through Triton's own launcher, or past its Python. Not thread-safe."""

    def __init__(self, original: Any) -> None:
        self._launcher, self._start = copy.copy(original), original.launch
        self._launcher.launch = self._with_counters
        # From 3.7 on, the kernel's values come as one tuple, after the scratch and two descriptions of them.
        self._is_bundled = hasattr(original, "arg_annotations")
        self._counters = 0

    def __call__(self, where: tuple[int, ...], function: int, rest: tuple[Any, ...], counters: int) -> None:
        self._counters, (packed, about, enter, leave) = counters, rest[:VALUES]
        hooks = (enter, leave) if has_hooks(enter, leave) else (None, None)
        self._launcher(*where, function, packed, about, *hooks, *rest[VALUES:])

    def _with_counters(self, *arguments: Any) -> None:
        at = -4 if self._is_bundled else 8
        self._start(*arguments[:at], self._counters, *arguments[at + 1 :])

    def shortcut(self, function: int, packed: Any) -> Start | None:
        """A faster launch for the default stream, with no hooks.

        It skips the launcher's Python, if that has nothing to do.
        """
        launcher, start = self._launcher, self._start
        if launcher.global_scratch_size or getattr(launcher, "gsan_enabled", False):
            return None
        fixed = 0, function, launcher.launch_cooperative_grid, launcher.launch_pdl
        if not self._is_bundled:
            return lambda grid, counters, values: start(
                *grid, *fixed, None, counters, packed, None, None, None, *values
            )
        about = launcher.arg_annotations, launcher.kernel_signature
        return lambda grid, counters, values: start(
            *grid, *fixed, packed, None, None, None, None, counters, *about, values
        )


def skip_idle_hooks() -> None:
    """Triton describes every launch for its hooks, even with none set. Saving that pays for part of our own work."""
    describe, hooks = CompiledKernel.launch_metadata, triton.knobs.runtime

    def describe_if_wanted(kernel: Any, *launch: Any) -> Any:
        if has_hooks(hooks.launch_enter_hook, hooks.launch_exit_hook):
            return describe(kernel, *launch)
        if kernel.module is None:
            kernel._init_handles()
        return None

    patch(CompiledKernel, "launch_metadata", describe_if_wanted)


class NvidiaLauncher(GpuLauncher):
    def __init__(self, session: Session, kernel: Any, original: Any, specialization: Mapping[str, str]) -> None:
        super().__init__(session, kernel, original, specialization, nvidia.target_for(kernel.metadata.target.arch))
        self._pointers, self._cluster_size = Pointers(kernel), kernel.metadata.num_ctas
        self._fields = ptx_fields(kernel, self._pointers, self._files, session.settings)
        self._shortcut: Callable[[Grid, tuple[Any, ...]], int] | None = None
        self._ranges_matter = session.watch.matters

    def __call__(self, x: int, y: int, z: int, stream: int, function: int, *rest: Any) -> None:
        """Launches the kernel. It runs for every launch of a training step, where each microsecond shows."""
        # PyTorch keeps this launcher, so its trials come here too.
        if not (mode.uninstrumented or (self._repeat and self._is_counted(x, y, z, stream, rest))):
            if self._shortcut and not stream and x > 0 and y > 0 and z > 0 and not has_hooks(rest[2], rest[3]):
                if not self._ranges_matter.value:
                    self._shortcut((int(x), int(y), int(z)), rest[VALUES:])
                    return None
                ranges, left_out = self._session.watch.position()
                if not left_out:
                    dispatch = self._shortcut((int(x), int(y), int(z)), rest[VALUES:])
                    return self._session.recorder.ranges(dispatch, ranges) if ranges else None
            kernel = self._launch(x, y, z, stream, function, rest)
            if kernel and not (stream or self._shortcut) and self._cluster_size == 1:
                self._shortcut = self._find_shortcut(kernel, rest[0])
            return None
        self._original(x, y, z, stream, function, *rest)
        return None

    def _find_shortcut(self, kernel: InstrumentedKernel, packed: Any) -> Callable[..., int] | None:
        # It needs device memory of its own. Without that, launches go on taking the usual way.
        with suppress(LaneprobeError):
            if (path := kernel.fast_path()) and (start := self._with_counters.shortcut(path.function, packed)):
                return partial(path.run, start, self._session.recorder.dispatcher(self._info))
        return None

    def _describe_code(self) -> PtxCode:
        metadata, to_cubin = self._metadata, self._fields["assemble"]
        if metadata.target.arch < cuda.OLDEST_CAPABILITY:
            raise LaneprobeError("probes need compute capability 8.0 or later")
        return PtxCode(
            text=self._require("ptx", "PTX"),
            to_image=to_cubin,
            load=lambda ptx: self._load(to_cubin(ptx)),
            name_tensors=self._name_tensors,
            shared_bytes=metadata.shared,
            is_cooperative=metadata.launch_cooperative_grid,
            **self._fields,
        )

    def _emulated(self) -> tuple[HostPtx, list[Callable[[Any], bytes]]]:
        return HostPtx(name=self._name, text=self._asm["ptx"], **self._fields), map_encoders(self._metadata)

    def _load(self, cubin: bytes) -> LoadedFunction:
        function = LoadedFunction(*self._load_binary(cubin, self._metadata.shared))
        cuda.hold("cuModuleUnload", c_void_p(function.module))
        self._check_fit(function.most_threads)
        return function

    def _name_tensors(self, parameters: Sequence[str]) -> dict[tuple[str, int], str]:
        """The PTX's pointer parameters end with Triton's own two."""
        own = parameters[:-2] if len(parameters) == len(self._pointers.names) + 2 else ()
        return {(symbol, 0): name for symbol, name in zip(own, self._pointers.names, strict=False)}

    def _start_instrumented(self, where: tuple[int, ...], function: int, rest: tuple[Any, ...], workspace: int) -> None:
        self._with_counters(where, function, rest, workspace)

    @cached_property
    def _with_counters(self) -> CountersLauncher:
        return CountersLauncher(self._original)
