"""What takes the place of Triton's launcher for a kernel on a GPU, and describes each launch to the session.

Every Triton kernel ends with a pointer to "profile scratch" that only Triton's own profiler uses. The probes take the
address of their workspace from it, so an instrumented copy has the signature of the original, and the same launcher.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import triton
from triton.compiler.compiler import CompiledKernel

from laneprobe.engines.base import Launch, LaunchInputs
from laneprobe.engines.host_launch import HostLaunch
from laneprobe.engines.kernel_code import KernelCode
from laneprobe.errors import LaneprobeError
from laneprobe.frontends.patches import patch
from laneprobe.frontends.torch.origins import origin_of
from laneprobe.frontends.triton.arguments import DeviceArguments
from laneprobe.frontends.triton.launch_inputs import InputReader
from laneprobe.frontends.triton.site_operations import SiteOperations
from laneprobe.frontends.triton.source_files import SourceFiles
from laneprobe.frontends.triton.stores import Stores
from laneprobe.frontends.triton.tensor_arguments import HeldTensor, Pointers, tensor_arguments
from laneprobe.frontends.triton.variants.recipe_writer import RecipeWriter
from laneprobe.frontends.triton.warm_launches import Start, Values, WarmLaunches, Where
from laneprobe.measurements.faults import Argument
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.pages import Tensor
from laneprobe.recording.recorder import KernelInfo
from laneprobe.session.modes import mode
from laneprobe.session.session import Repeater, Session
from laneprobe.targets.model import Target

VALUES = 4
"""The kernel's values follow its metadata, the launch's, and two hooks."""


def skip_idle_hooks() -> None:
    """Triton describes every launch for its hooks, even with none set. Saving that pays for part of our own work."""
    describe, hooks = CompiledKernel.launch_metadata, triton.knobs.runtime

    def describe_if_wanted(kernel: Any, *launch: Any) -> Any:
        enter, leave = hooks.launch_enter_hook, hooks.launch_exit_hook
        # A hook is anything but an empty chain.
        if getattr(enter, "calls", enter) or getattr(leave, "calls", leave):
            return describe(kernel, *launch)
        if kernel.module is None:
            kernel._init_handles()
        return None

    patch(CompiledKernel, "launch_metadata", describe_if_wanted)


def _parameter_bytes(signature: Mapping[str, Any], metadata: Any, values: Values) -> Sequence[bytes]:
    """No count depends on the bytes of a tensor map."""
    maps = [lambda descriptor: b"" for _ in getattr(metadata, "tensordesc_meta", None) or ()]
    return DeviceArguments(signature, values, maps).encoded


class GpuLauncher:
    """A subclass describes the code for its vendor, and starts an instrumented copy."""

    _repeat: Repeater | None = None

    def __init__(
        self, session: Session, kernel: Any, original: Any, specialization: Mapping[str, str], target: Target
    ) -> None:
        self._session, self._original = session, original
        self._metadata, self._asm, self._files = kernel.metadata, kernel.asm, SourceFiles(kernel)
        self._signature, self._device = kernel.src.signature, triton.runtime.driver.active.get_current_device()
        self._read_inputs = InputReader(self._signature)
        self._block, self._cluster_size = (kernel.metadata.num_warps * target.wave_size, 1, 1), 1
        self._source = getattr(getattr(kernel.src, "fn", None), "src", "")
        self._name, self._specialization, self._target = kernel.name, specialization, target
        self._write_recipe, self._stores = RecipeWriter(kernel, target, session.settings), Stores(kernel, session)
        self._is_checked, self._pointers = Metrics.FAULTS in session.metrics, Pointers(kernel)
        self._encode = partial(_parameter_bytes, self._signature, kernel.metadata)
        self._warm = WarmLaunches(session, self._signature, self._encode, self._pointers)

    @cached_property
    def _info(self) -> KernelInfo:
        """Made at the first launch: when PyTorch makes a launcher, the model's lines are not known yet."""
        about = self._target, origin_of(self._source), SiteOperations(self._asm), self._files.passage
        return KernelInfo(self._name, self._specialization, self._session.settings.engine, *about)

    def __getattr__(self, name: str) -> Any:
        """Libraries that launch kernels themselves read the launcher's fields."""
        return getattr(object.__getattribute__(self, "_original"), name)

    def __call__(
        self,
        x: int,
        y: int,
        z: int,
        stream: int,
        function: int,
        packed: Any,
        about: Any,
        enter: Any,
        leave: Any,
        *values: Any,
    ) -> None:
        # PyTorch keeps this launcher, so its trials come here too.
        if mode.uninstrumented or (self._repeat and self._is_counted(x, y, z, stream, values)):
            self._original(x, y, z, stream, function, packed, about, enter, leave, *values)
        elif (
            getattr(enter, "calls", enter)
            or getattr(leave, "calls", leave)
            or not self._warm.run((x, y, z, stream), values)
        ):
            self._launch((x, y, z, stream), function, (packed, about, enter, leave, *values))

    def _is_counted(self, x: int, y: int, z: int, stream: int, values: Values) -> bool:
        """Whether Performance's fast path has counted the launch, which then needs only to be started."""
        if stream or not (self._repeat and x > 0 and y > 0 and z > 0):
            return False
        try:
            return self._repeat((int(x) * self._cluster_size, int(y), int(z)), self._read_inputs(values))
        except (TypeError, ValueError, IndexError):
            return False

    def _launch(self, where: Where, function: int, rest: tuple[Any, ...]) -> None:
        x, y, z, stream = where
        grid = (int(x) * self._cluster_size, int(y), int(z)) if x > 0 and y > 0 and z > 0 else (0, 0, 0)
        self._repeat = self._repeat or self._session.repeater(self._info, self._block)
        shape = self._info, grid, self._block, 0, stream or 0, self._device
        launch = _TritonLaunch(*shape, launcher=self, where=where, own=function, rest=rest)
        if kernel := self._session.launch(launch):
            self._warm.learn(launch, kernel, where, rest[VALUES:], partial(self._starter, where, function, rest[0]))

    def _starter(self, where: Where, own: int, packed: Any, function: int) -> Start:
        """What starts an instrumented function, or with 0 the original, without hooks."""
        idle = packed, None, None, None
        if function:
            return lambda workspace, values: self._start_instrumented(where, function, (*idle, *values), workspace)
        return lambda _, values: self._original(*where, own, *idle, *values)

    @cached_property
    def _code(self) -> KernelCode:
        return self._describe_code()

    def _hold(self, values: Sequence[Any]) -> list[HeldTensor | None]:
        """A launch's tensors, for Sanitize."""
        types, held = self._pointers.types, self._pointers.hold(values)
        if self._pointers.types is not types:
            # A copy has no builds, and so gets checks for the new views.
            self._code = replace(self._code)
        return held

    def _require(self, stage: str, name: str) -> str:
        """The kernel's text at a stage of its compilation, if probes can go into that."""
        if stage not in self._asm:
            raise LaneprobeError(f"Triton kept no {name} for it (TRITON_STORE_BINARY_ONLY)")
        if self._metadata.profile_scratch_size:
            raise LaneprobeError("Triton's own instrumentation is in it")
        return str(self._asm[stage])

    def _load_binary(self, binary: bytes, shared_bytes: int) -> tuple[int, int, int]:
        """Gives the module, the function and the largest block."""
        try:
            loaded = triton.runtime.driver.active.utils.load_binary(
                self._metadata.name, binary, shared_bytes, self._device
            )
        except triton.OutOfResources as error:
            raise LaneprobeError(str(error)) from None
        return loaded[0], loaded[1], loaded[4]

    def _check_fit(self, most_threads: int) -> None:
        if most_threads < self._block[0]:
            raise LaneprobeError("with probes it needs too many registers")

    def _describe_code(self) -> KernelCode:
        raise NotImplementedError

    def _emulated(self) -> tuple[KernelCode, list[Callable[[Any], bytes]]]:
        """The kernel's own code for the emulator, and what encodes each of its tensor maps there."""
        raise NotImplementedError

    def _start_instrumented(self, where: tuple[int, ...], function: int, rest: tuple[Any, ...], workspace: int) -> None:
        raise NotImplementedError


@dataclass(eq=False, kw_only=True)
class _TritonLaunch(Launch):
    launcher: GpuLauncher
    where: Where
    own: int
    """The original's function."""
    rest: tuple[Any, ...]
    held: Sequence[HeldTensor | None] | None = None

    def code(self) -> KernelCode:
        if self.held is None and self.launcher._is_checked:
            self.held = self.launcher._hold(self.rest[VALUES:])
        return self.launcher._code

    def tensors(self) -> Iterable[Tensor]:
        return tensor_arguments(self.launcher._signature, self.rest[VALUES:])

    def parameters(self) -> Sequence[bytes]:
        return self.launcher._encode(self.rest[VALUES:])

    def inputs(self) -> LaunchInputs:
        return self.launcher._read_inputs(self.rest[VALUES:])

    def kernel_records(self) -> Iterable[object]:
        return self.launcher._write_recipe(self.rest[VALUES:], is_generated=bool(self.kernel.origin))

    def bounds(self, dispatch: int, written: Iterable[int]) -> Sequence[Argument | None]:
        return self.launcher._pointers.note_launch(dispatch, self.held or (), written)

    def on_host(self) -> HostLaunch:
        metadata, (code, encoders) = self.launcher._metadata, self.launcher._emulated()
        arguments = DeviceArguments(self.launcher._signature, self.rest[VALUES:], encoders)
        for size in (getattr(metadata, "global_scratch_size", 0) or 0, 0):
            arguments.add_scratch(size * math.prod(self.grid))
        return HostLaunch(
            self.kernel,
            self.grid,
            self.block,
            metadata.shared,
            kernel_code=code,
            arguments=arguments.encoded,
            regions=arguments.regions,
            cluster=(self.launcher._cluster_size, 1, 1),
            is_cooperative=metadata.launch_cooperative_grid,
        )

    def note_outputs(self, dispatch: int) -> None:
        self.launcher._stores.note(self.rest[VALUES:], dispatch)

    def _start(self, function: int, workspace: int) -> None:
        if function:
            self.launcher._start_instrumented(self.where, function, self.rest, workspace)
        else:
            self.launcher._original(*self.where, self.own, *self.rest)
