"""The launcher of a Triton kernel on an AMD GPU."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any

import triton

from laneprobe.drivers.hip import LocalRuntime
from laneprobe.engines.kernel_code import AmdgcnCode, LlvmCode
from laneprobe.errors import UsageError
from laneprobe.frontends.torch.capture import captured
from laneprobe.frontends.triton.amd_backend import Backend
from laneprobe.frontends.triton.checked_code import checked_llvm
from laneprobe.frontends.triton.launcher import GpuLauncher
from laneprobe.session.modes import mode
from laneprobe.session.session import Session
from laneprobe.session.settings import Settings
from laneprobe.targets.model import Target
from laneprobe.targets.names import find_target


def use_emulated_gpu(settings: Settings) -> None:
    from laneprobe.frontends.hip.runtime.server import serve_in_process
    from laneprobe.frontends.triton.emulator_driver import compile_apart

    compile_apart(settings)
    triton.knobs.amd.libhip_path = str(serve_in_process(settings.cache_folder("hip"), settings.target))


def tritons_runtime() -> LocalRuntime:
    return LocalRuntime(str(import_module("triton.backends.amd.driver")._get_path_to_hip_runtime_dylib()))


class AmdLauncher(GpuLauncher):
    def __init__(self, session: Session, kernel: Any, original: Any, specialization: Mapping[str, str]) -> None:
        super().__init__(session, kernel, original, specialization, _target(kernel.metadata.target))
        self._kernel, self._shared_bytes = kernel, kernel.metadata.shared

    def __call__(self, *launch: Any) -> None:
        if mode.uninstrumented or not captured(self, *launch):
            super().__call__(*launch)

    def _describe_code(self) -> LlvmCode:
        cache = self._session.settings.cache_folder("probed")
        backend = Backend(self._metadata, cache)
        return LlvmCode(
            name=self._metadata.name,
            text=self._require("llir", "LLVM IR"),
            assembly=self._asm.get("amdgcn"),
            shared_bytes=self._metadata.shared,
            find_file=self._files,
            compile=backend.assembly,
            load=partial(self._load, backend),
            checked=lambda unanchor: checked_llvm(self._kernel, self._pointers.types, cache, unanchor),
        )

    def _emulated(self) -> tuple[AmdgcnCode, list[Callable[[Any], bytes]]]:
        from laneprobe.frontends.triton.emulated_amd import amdgcn_code

        return amdgcn_code(self._kernel, self._files), []

    def _load(self, backend: Backend, text: str, shared_bytes: int) -> int:
        _, function, most_threads = self._load_binary(backend.code_object(text), shared_bytes)
        self._check_fit(most_threads)
        self._shared_bytes = shared_bytes
        return function

    def _start_instrumented(self, where: tuple[int, ...], function: int, rest: tuple[Any, ...], workspace: int) -> None:
        packed = (*rest[0][:2], self._shared_bytes, *rest[0][3:])

        def with_workspace(*given: Any) -> None:
            # In every version of the launcher, the profile scratch comes just before the kernel's metadata.
            at = next(at for at, argument in enumerate(given) if argument is packed) - 1
            self._original.launch(*given[:at], workspace, *given[at + 1 :])

        launcher = copy.copy(self._original)
        launcher.launch = with_workspace
        launcher(*map(int, where[:3]), where[3] or 0, function, packed, *rest[1:])


def _target(compiled_for: Any) -> Target:
    """Dispatches are timed on any GPU, even one that the cost model does not know."""
    try:
        return find_target(compiled_for.arch)
    except UsageError:
        return Target(compiled_for.arch, "amd", (), compiled_for.warp_size, 128, 0, 0, {})
