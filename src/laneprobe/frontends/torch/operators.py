"""The kernels that a program registers for CUDA, which are registered for the CPU instead."""

import sys
from collections.abc import Callable
from functools import partial, wraps
from types import FrameType
from typing import Any

import torch

from laneprobe.frontends.patches import on_leaving, replacing
from laneprobe.frontends.torch import gpu_operators, overrides
from laneprobe.frontends.torch.placement import call_in_progress
from laneprobe.frontends.torch.stubs import called_by_torch

Function = Callable[..., Any]

_DEVICE_KEYS = ("CPU", "CUDA")
_ANY_DEVICE_KEYS = ("", "CompositeExplicitAutograd", "CompositeImplicitAutograd")
# A registration lasts as long as its library.
_libraries: list[Any] = []


def aten_library() -> Any:
    """A library for kernels of PyTorch's own operators, which lasts as long as the emulated GPU."""
    _libraries.append(torch.library.Library("aten", "IMPL"))
    on_leaving(lambda: _libraries.pop()._destroy())
    return _libraries[-1]


def _registered_by_torch(frame: FrameType) -> bool:
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(
        ("torch.library", "torch._library", "functools")
    ):
        frame = frame.f_back
    return called_by_torch(frame)


def _adopt_registrations(showing_gpu: Callable[[Function], Function], on_gpu: Function) -> None:
    register = torch.library.Library.impl
    by_operator: dict[tuple[str, str], dict[str, Function]] = {}

    def choose(versions: dict[str, Function], *args: Any, **kwargs: Any) -> Any:
        wanted, other = ("CUDA", "CPU") if on_gpu(args, kwargs) else ("CPU", "CUDA")
        return (versions.get(wanted) or versions[other])(*args, **kwargs)

    @replacing(torch.library.Library, "impl")
    def register_on_cpu(library: Any, op_name: Any, fn: Function, dispatch_key: str = "", **options: Any) -> Any:
        key = dispatch_key or library.dispatch_key
        name = (op_name if isinstance(op_name, str) else op_name.name()).rpartition("::")[2]
        if library.ns == "aten" and key in overrides.KEYS and not _registered_by_torch(sys._getframe(1)):
            takes_keys, with_keys = (
                options.get("with_keyset", False),
                options | {"with_keyset": True, "allow_override": True},
            )
            return overrides.add(
                library, partial(register, library, op_name, **with_keys), name, key, showing_gpu(fn), takes_keys
            )
        if library.ns in ("aten", "prims") or fn is torch.library.fallthrough_kernel:
            return register(library, op_name, fn, dispatch_key, **options)
        if key not in _DEVICE_KEYS:
            return register(library, op_name, showing_gpu(fn) if key in _ANY_DEVICE_KEYS else fn, key, **options)
        # Both devices' versions share one registration, for as long as its library keeps it.
        if f"{library.ns}/{name}/CPU" not in torch.library._impls:
            by_operator[library.ns, name] = {}
        versions = by_operator.setdefault((library.ns, name), {})
        is_second = bool(versions)
        versions[key] = showing_gpu(fn)
        if is_second:
            return None
        return register(library, op_name, partial(choose, versions), "CPU", **options)


def _show_gpu_when_traced(showing_gpu: Callable[[Function], Function]) -> None:
    """PyTorch's tracers call a program's operator with fake tensors, and outside the mode that stands for the GPU."""
    library_type = torch.library.Library
    register_fake, register_rule = library_type._register_fake, library_type._register_torch_dispatch_rule

    def traced(function: Function) -> Function:
        if _registered_by_torch(sys._getframe(2)):
            return function
        shown = showing_gpu(function)
        return wraps(function)(
            lambda *args, **kwargs: (function if call_in_progress.is_generating else shown)(*args, **kwargs)
        )

    @replacing(library_type, "_register_fake")
    def add_fake(library: Any, op_name: str, fn: Function, _stacklevel: int = 1, **options: Any) -> Any:
        return register_fake(library, op_name, traced(fn), _stacklevel + 1, **options)

    @replacing(library_type, "_register_torch_dispatch_rule")
    def add_rule(library: Any, op_name: str, torch_dispatch_class: type, fn: Function) -> Any:
        return register_rule(library, op_name, torch_dispatch_class, traced(fn))


def install(showing_gpu: Callable[[Function], Function], on_gpu: Callable[[Any, dict[str, Any]], bool]) -> None:
    """`showing_gpu` makes a function see tensors as the program does, and `on_gpu` says where arguments are."""
    gpu_operators.register(aten_library())
    _adopt_registrations(showing_gpu, on_gpu)
    _show_gpu_when_traced(showing_gpu)
