"""A Triton driver for a GPU that is not there: Triton compiles for it as usual, and launches go to the emulator."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from importlib import import_module
from typing import Any, ClassVar

import triton
from triton.backends.driver import DriverBase

from laneprobe.engines.host_launch import HostLaunch
from laneprobe.engines.kernel_code import HostPtx, KernelCode
from laneprobe.engines.kernel_faults import KernelFault
from laneprobe.engines.sink import Grid
from laneprobe.errors import LaneprobeError
from laneprobe.frontends.patches import patch, replacing, until_leaving
from laneprobe.frontends.torch.capture import captured
from laneprobe.frontends.torch.origins import origin_of
from laneprobe.frontends.triton.arguments import TritonArguments
from laneprobe.frontends.triton.compile_cache import CheckedCache, remember_in
from laneprobe.frontends.triton.launch_inputs import InputReader
from laneprobe.frontends.triton.site_operations import SiteOperations
from laneprobe.frontends.triton.source_files import SourceFiles
from laneprobe.frontends.triton.stores import Stores
from laneprobe.frontends.triton.tensor_arguments import Pointers, tensor_arguments
from laneprobe.frontends.triton.undefined_values import undefined_sources
from laneprobe.frontends.triton.variants.recipe_writer import RecipeWriter
from laneprobe.measurements.metrics import Metrics
from laneprobe.recording.recorder import KernelInfo
from laneprobe.session.modes import mode
from laneprobe.session.session import Session
from laneprobe.session.settings import Settings
from laneprobe.targets.model import Target
from laneprobe.targets.names import find_target, roomier_targets

MODULE = _FUNCTION = 1


def compile_apart(settings: Settings) -> None:
    """A plain run would not compile for this GPU, so nothing of it may reach the user's cache."""
    until_leaving(triton.knobs.cache.scope)
    until_leaving(triton.knobs.compilation.scope)
    triton.knobs.cache.dir = str(settings.cache_folder("triton"))
    triton.knobs.cache.manager_class = CheckedCache
    remember_in(settings.cache_folder("triton"))
    triton.knobs.compilation.store_binary_only = False
    triton.knobs.compilation.disable_line_info = False


class EmulatorLauncher:
    """Takes the place of Triton's launcher for one kernel. A subclass describes the code for its vendor."""

    def __init__(self, session: Session, kernel: Any, original: Any, specialization: Mapping[str, str]) -> None:
        self._session, self._signature, self._metadata = session, kernel.src.signature, kernel.metadata
        target, arch = session.engine.target, kernel.metadata.target.arch
        if (compiled_for := f"sm_{arch}" if isinstance(arch, int) else arch) != target.name:
            raise LaneprobeError(f"{kernel.name} was compiled for {compiled_for}, and the emulator runs {target.name}")
        self._pointers, files = Pointers(kernel), SourceFiles(kernel)
        self._code, self._read_inputs = (
            self._describe_code(kernel, files),
            InputReader(self._signature, is_on_host=True),
        )
        self._code.find_undefined = partial(undefined_sources, kernel)
        self._kernel, self._specialization, self._files = kernel, specialization, files
        self._write_recipe, self._stores = RecipeWriter(kernel, target, session.settings), Stores(kernel, session)

    @cached_property
    def _info(self) -> KernelInfo:
        """Made at the first launch: when PyTorch makes a launcher, the model's lines are not known yet."""
        kernel, source = self._kernel, getattr(getattr(self._kernel.src, "fn", None), "src", "")
        about = self._session.engine.target, origin_of(source), SiteOperations(kernel.asm), self._files.passage
        return KernelInfo(kernel.name, self._specialization, self._session.settings.engine, *about)

    def _describe_code(self, kernel: Any, files: SourceFiles) -> KernelCode:
        raise NotImplementedError

    def _arguments(self, values: Sequence[Any], grid: Grid, stream: int) -> TritonArguments:
        """The kernel's own arguments, for a launch of `grid` blocks."""
        return TritonArguments(self._signature, values)

    def _replay(self, *launch: Any) -> None:
        """Through Triton again, as a graph may be replayed in another block than it was captured in."""
        self._kernel.run(*launch)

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
        if mode.uninstrumented:
            # A trial is only timed, and the emulator has no timings.
            return
        if captured(self._replay, x, y, z, stream, function, packed, about, None, None, *values):
            return
        metadata = self._metadata
        grid = max(int(x), 0) * metadata.num_ctas, max(int(y), 0), max(int(z), 0)
        arguments = self._arguments(values, grid, stream)
        for name in ("global_scratch_size", "profile_scratch_size"):
            arguments.add_scratch((getattr(metadata, name, 0) or 0) * grid[0] * grid[1] * grid[2])
        types = self._pointers.types
        held = self._pointers.hold(values) if Metrics.FAULTS in self._session.metrics else []
        if self._pointers.types is not types and isinstance(self._code, HostPtx):
            # A copy has no builds, and so gets checks for the new views.
            self._code = replace(self._code)
        launch = HostLaunch(
            self._info,
            grid,
            (metadata.num_warps * metadata.target.warp_size, 1, 1),
            metadata.shared,
            kernel_code=self._code,
            cluster=(metadata.num_ctas, 1, 1),
            is_cooperative=metadata.launch_cooperative_grid,
            arguments=arguments.encoded,
            regions=arguments.regions,
            find_regions=arguments.other_tensors,
            find_tensors=partial(tensor_arguments, self._signature, values),
            find_inputs=partial(self._read_inputs, values),
            find_records=partial(self._write_recipe, values, is_generated=bool(self._info.origin)),
            watch_outputs=partial(self._stores.note, values),
            check_arguments=partial(arguments.checked, held),
        )
        if enter is not None:
            enter(about)
        try:
            self._session.launch(launch)
        except KernelFault as fault:
            # The emulator's own frames would only bury the program's.
            raise fault.with_traceback(None) from None
        if leave is not None:
            leave(about)


def _same_time(
    launch: Callable[[], object], quantiles: Sequence[float] | None = None, **_: object
) -> float | list[float]:
    """The emulator has no timings. Whatever is compared by time ties."""
    launch()
    return [1.0] * len(quantiles) if quantiles else 1.0


class EmulatorDriver(DriverBase):  # type: ignore[misc]
    """What all vendors' drivers have in common. It is its own `utils`."""

    backend: ClassVar[str]
    """The vendor's folder among Triton's back ends."""
    launcher: ClassVar[type[EmulatorLauncher]]

    def __init__(self, target: Target) -> None:
        self._target, self.utils = target, self

    @classmethod
    def install(cls, settings: Settings) -> None:
        compile_apart(settings)
        driver = cls(find_target(settings.target))
        patch(triton.runtime.driver, "_default", driver)
        patch(triton.runtime.driver, "_active", driver)
        describe = triton.OutOfResources.__str__

        @replacing(triton.OutOfResources, "__str__")
        def with_other_targets(error: Any) -> str:
            others = roomier_targets(error.required, driver._target) if error.name == "shared memory" else ""
            return str(describe(error)) + f" laneprobe emulates {settings.target}{others}." * bool(others)

    @abstractmethod
    def _resources(self, name: str, binary: bytes) -> tuple[int, ...]:
        """A kernel's registers, a lane's bytes of stack, and the threads of its largest block."""

    def load_binary(self, name: str, binary: bytes, shared: int, device: int) -> tuple[int, int, int, int, int]:
        """The handles, then `n_regs`, `n_spills` and `n_max_threads`. Triton's spills are a lane's words of stack."""
        registers, stack_bytes, threads = self._resources(name, binary)
        return MODULE, _FUNCTION, registers, stack_bytes // 4, threads

    def unload_module(self, module: int) -> None: ...

    def launcher_cls(self, source: Any, metadata: Any) -> Callable[..., None]:
        """Triton makes one, but every launch goes to ours."""

        def refuse(*arguments: object) -> None:
            raise LaneprobeError(f"{metadata.name} was compiled for the emulator, and its block has ended")

        return refuse

    @classmethod
    def is_active(cls) -> bool:
        return True

    def map_python_to_cpp_type(self, kind: str) -> Any:
        return import_module(f"triton.backends.{self.backend}.driver").ty_to_cpp(kind)

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: int) -> None: ...

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        return import_module("torch").device("cuda", 0)

    def get_device_interface(self) -> Any:
        return import_module("torch").cuda

    def get_benchmarker(self) -> Callable[..., Any]:
        return _same_time

    def get_empty_cache_for_benchmark(self) -> None: ...

    def clear_cache(self, cache: None) -> None: ...
