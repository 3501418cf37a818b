"""The launcher of a Triton kernel on an NVIDIA GPU."""

import copy
from collections.abc import Callable, Mapping, Sequence
from ctypes import c_void_p
from functools import cached_property, partial
from typing import Any

from laneprobe.drivers import cuda
from laneprobe.engines.kernel_code import HostPtx, LoadedFunction, PtxCode
from laneprobe.errors import LaneprobeError
from laneprobe.frontends.triton.launcher import GpuLauncher
from laneprobe.frontends.triton.ptx_code import ptx_fields
from laneprobe.frontends.triton.source_files import SourceFiles
from laneprobe.frontends.triton.tensor_maps import map_encoders
from laneprobe.frontends.triton.warm_launches import Start, Where
from laneprobe.session.modes import mode
from laneprobe.session.session import Session
from laneprobe.targets import nvidia


class CountersLauncher:
    """Starts an instrumented kernel through Triton's own launcher, or past its Python. Not thread-safe."""

    def __init__(self, original: Any) -> None:
        self._launcher, self._start = copy.copy(original), original.launch
        self._launcher.launch = self._with_counters
        # From 3.7 on, the kernel's values come as one tuple, after the scratch and two descriptions of them.
        self._is_bundled = hasattr(original, "arg_annotations")
        self._counters = 0

    def __call__(self, where: tuple[int, ...], function: int, rest: tuple[Any, ...], counters: int) -> None:
        self._counters = counters
        self._launcher(*where, function, *rest)

    def _with_counters(self, *arguments: Any) -> None:
        at = -4 if self._is_bundled else 8
        self._start(*arguments[:at], self._counters, *arguments[at + 1 :])

    def direct(self, where: Where, function: int, packed: Any) -> Start | None:
        """A launch with no hooks that skips the launcher's Python, if that has nothing to do."""
        launcher, start = self._launcher, self._start
        if launcher.global_scratch_size or getattr(launcher, "gsan_enabled", False):
            return None
        first = *where, function, launcher.launch_cooperative_grid, launcher.launch_pdl
        if not self._is_bundled:
            return lambda counters, values: start(*first, None, counters, packed, None, None, None, *values)
        about = launcher.arg_annotations, launcher.kernel_signature
        return lambda counters, values: start(*first, packed, None, None, None, None, counters, *about, values)


class NvidiaLauncher(GpuLauncher):
    def __init__(self, session: Session, kernel: Any, original: Any, specialization: Mapping[str, str]) -> None:
        super().__init__(session, kernel, original, specialization, nvidia.target_for(kernel.metadata.target.arch))
        self._cluster_size = kernel.metadata.num_ctas
        self._fields = ptx_fields(kernel, self._pointers, self._files, session.settings)
        # `torch.compile` loads a graph's kernels long before it runs them. Any other is about to be launched.
        if not (self._pointers.has_views or mode.trial) and session.may_measure(kernel.name):
            own = ptx_fields(kernel, self._pointers, SourceFiles(kernel), session.settings)
            session.engine.expect(partial(self._code_with, own), self._target, self._block)

    def _starter(self, where: Where, own: int, packed: Any, function: int) -> Start:
        direct = self._with_counters.direct(where, function or own, packed)
        return direct or super()._starter(where, own, packed, function)

    def _describe_code(self) -> PtxCode:
        return self._code_with(self._fields)

    def _code_with(self, fields: Mapping[str, Any]) -> PtxCode:
        metadata, to_cubin = self._metadata, fields["assemble"]
        if metadata.target.arch < cuda.OLDEST_CAPABILITY:
            raise LaneprobeError("probes need compute capability 8.0 or later")
        return PtxCode(
            text=self._require("ptx", "PTX"),
            to_image=to_cubin,
            load=lambda ptx: self._load(to_cubin(ptx)),
            name_tensors=self._name_tensors,
            shared_bytes=metadata.shared,
            is_cooperative=metadata.launch_cooperative_grid,
            **fields,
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
