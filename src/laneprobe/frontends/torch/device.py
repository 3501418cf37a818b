"""Makes `device="cuda"` work on the CPU, so that a script runs unchanged under the emulator.

Every tensor really lives on the CPU, and PyTorch's own code is told so. To the program, a tensor is on `cuda:0` unless
its storage is marked as the host's. Moving between the two copies, as on a GPU, because kernels write in place.
"""

import sys
import threading
from collections.abc import Callable
from functools import wraps
from types import FrameType
from typing import Any

import torch
import torch.utils._device
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

from laneprobe.frontends.patches import on_leaving, patch
from laneprobe.frontends.torch import autocast, distributed, gpu_operators, graphs, interception, operators, precision
from laneprobe.frontends.torch.cuda import install_stubs
from laneprobe.frontends.torch.memory import memory_use
from laneprobe.frontends.torch.operation_log import OperationLog
from laneprobe.frontends.torch.placement import (
    ANSWERS,
    GPU_AS_CPU,
    PLAIN,
    call_in_progress,
    is_on_host,
    is_pinned,
    mark_host,
    mark_pinned,
    names_gpu,
    storage_of,
    tensors_in,
)
from laneprobe.frontends.torch.random_state import DEFAULT_GENERATOR
from laneprobe.frontends.torch.stubs import called_by_torch
from laneprobe.frontends.torch.values.link import Link
from laneprobe.session.settings import Settings
from laneprobe.targets.names import find_target

_DEVICE = torch.Tensor.device.__get__
_ANSWERS = {getattr(torch.Tensor, name).__get__: answer for name, answer in ANSWERS.items()}
"""What a tensor on the GPU answers, by the attribute or method that asks."""
_ANSWERS[torch.Tensor.get_device] = 0
_NAME_DEVICES = (torch.device, torch._C._nn._parse_to)
_TO_PYTHON = (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__)
_WAITING = (*_TO_PYTHON, torch.Tensor.item, torch.Tensor.__repr__)
_MOVES = (torch.Tensor.to, torch.tensor, torch.as_tensor, torch.asarray)


def _placed(result: Any, on_host: bool) -> Any:
    """Mark a call's tensors as the host's, or count them in the GPU's memory."""
    if on_host:
        return mark_host(result)
    for tensor in tensors_in((result,)):
        if type(tensor) in PLAIN and not is_on_host(tensor) and (storage := storage_of(tensor)) is not None:
            memory_use.count(storage)
    return result


def _caller() -> FrameType:
    """The code whose call reached the mode."""
    frame = sys._getframe(2)
    return frame.f_back or frame if frame.f_code is _with_default_device.__code__ else frame


class GpuOnCpu(TorchFunctionMode):  # type: ignore[misc]
    """The mode that sees each call of PyTorch's functions, and stands for the GPU."""

    is_on = False
    """Threads and operators keep the mode when the GPU is taken away."""
    log: OperationLog | None = None

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # What Dynamo traces is moved to the CPU as its graph is made.
        if not self.is_on or torch.compiler.is_dynamo_compiling():
            return function(*args, **(kwargs or {}))
        if function in _ANSWERS and not is_on_host(args[0]):
            if not called_by_torch(_caller()):
                return _ANSWERS[function]
            if function == _DEVICE and function(*args) == GPU_AS_CPU:
                return GPU_AS_CPU
        return _call(function, args, dict(kwargs or {}))


def _call(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if function in _NAME_DEVICES:
        return function(*args, **kwargs)
    if function is torch.Tensor.record_stream:
        return None
    if function is torch.Tensor.pin_memory:
        return args[0] if is_pinned(args[0]) else mark_pinned(args[0].clone())
    if function is torch.Tensor.is_pinned:
        return is_pinned(args[0])
    if function is torch.Tensor.type and len(args) == 1 and not (kwargs or is_on_host(args[0])):
        return function(*args).replace("torch.", "torch.cuda.")
    if function in _WAITING and not is_on_host(args[0]):
        graphs.refuse(f"{function.__name__}()")
    if kwargs.pop("pin_memory", None) and not names_gpu(kwargs.get("device")):
        return mark_pinned(_call(function, args, kwargs))
    function = gpu_operators.AS_ON_GPU.get(function, function)
    args = autocast.widened(getattr(function, "__name__", None), args, kwargs)
    if function is torch.Tensor.type_as:
        function, args, kwargs = torch.Tensor.to, (*args, *kwargs.values()), {}
    elif function is torch.Tensor.type and len(args) > 1 and (dtype := _gpu_dtype(args[1])):
        function, args, kwargs = torch.Tensor.to, args[:1], {"device": "cuda", "dtype": dtype}
    elif function in (torch.Tensor.cuda, torch.Tensor.cpu):
        layout = kwargs.get("memory_format", torch.preserve_format)
        function, args, kwargs = torch.Tensor.to, args[:1], {"device": function.__name__, "memory_format": layout}
    elif function is torch.Tensor.to and len(args) > 1 and isinstance(args[1], str | int | torch.device):
        kwargs |= dict(zip(("device", "dtype", "non_blocking", "copy"), args[1:], strict=False))
        args = args[:1]
    if kwargs.get("generator") is DEFAULT_GENERATOR:
        kwargs["generator"] = DEFAULT_GENERATOR.source
    given = list(tensors_in((*args, *kwargs.values())))
    if kwargs.get("device") is not None:
        to_host = not names_gpu(kwargs["device"])
        kwargs["device"] = kwargs["device"] if to_host else "cpu"
    elif function is torch.Tensor.to and len(given) == 2:
        to_host = is_on_host(given[1])
    else:
        is_new = not given and function in torch.utils._device._device_constructors()
        on_host = not names_gpu(torch.utils._device.CURRENT_DEVICE) if is_new else all(map(is_on_host, given))
        if function in _TO_PYTHON:
            _note_host_read(given)
        return _placed(_run(function, args, kwargs, on_host), on_host)
    if to_host and function in _MOVES:
        _note_host_read(given)
    # A graph repeats a copy in either direction.
    is_captured = graphs.is_capturing() and not (to_host and all(map(is_on_host, given)))
    if is_captured and to_host and function is torch.Tensor.to and not kwargs.get("non_blocking"):
        graphs.refuse("a copy to the host")
    result = _run(function, args, kwargs, to_host and not is_captured)
    if isinstance(result, torch.Tensor) and _is_borrowed(result, given, to_host):
        result = _run(_copy, (result,), {}, False) if is_captured else result.clone()
    return _placed(result, to_host)


def _note_host_read(given: list[Any]) -> None:
    """On a GPU it would be a copy, which the observer sees by itself."""
    if Link.observer and given and not (is_on_host(given[0]) or graphs.is_capturing()):
        Link.observer.read_by_host(given[0])


def _copy(tensor: Any) -> Any:
    return torch.empty_like(tensor).copy_(tensor)


def _run(function: Any, args: Any, kwargs: dict[str, Any], on_host: bool) -> Any:
    log, observer, is_captured = GpuOnCpu.log, Link.observer, graphs.is_capturing()
    handler = None if on_host else graphs.add_operation if is_captured else log.run if log else None
    was_paused = observer and observer.pause_on_host(on_host or is_captured)
    was_on_gpu, call_in_progress.is_on_gpu = call_in_progress.is_on_gpu, not on_host
    try:
        return interception.call(handler, function, args, kwargs)
    finally:
        call_in_progress.is_on_gpu = was_on_gpu
        if observer:
            observer.pause_on_host(bool(was_paused))


def _gpu_dtype(kind: Any) -> Any:
    """The dtype of a class such as `torch.cuda.HalfTensor`, given as itself or by name."""
    if isinstance(kind, str) and kind.startswith("torch.cuda."):
        kind = getattr(torch.cuda, kind.removeprefix("torch.cuda."), None)
    return kind.dtype if getattr(kind, "is_cuda", False) else None


def _is_borrowed(result: Any, given: list[Any], to_host: bool) -> bool:
    """Whether the result shares memory with something on the other side: a tensor, or a numpy array."""
    storage = storage_of(result)
    if storage is None or any(storage is storage_of(tensor) for tensor in given):
        return storage is not None and is_on_host(result) != to_host
    return not to_host and not storage.resizable()


def _within_mode(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def within(*args: Any, **kwargs: Any) -> Any:
        with GpuOnCpu():
            return function(*args, **kwargs)

    return within


def _any_on_gpu(args: Any, kwargs: dict[str, Any]) -> bool:
    given = list(tensors_in((*args, *kwargs.values())))
    return not given or not all(map(is_on_host, given))


def _giving_host_tensors(function: Callable[..., Any]) -> Callable[..., Any]:
    return wraps(function)(lambda *args, **kwargs: mark_host(function(*args, **kwargs)))


def _with_default_device(context: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """`with torch.device` adds the device before the mode above sees a call, and `set_default_device` after."""
    kwargs = dict(kwargs or {})
    if function not in torch.utils._device._device_constructors() or kwargs.get("device") is not None:
        return function(*args, **kwargs)
    kwargs["device"] = context.device
    if torch.compiler.is_dynamo_compiling() or GpuOnCpu in map(type, _get_current_function_mode_stack()):
        return function(*args, **kwargs)
    return _call(function, args, kwargs)


def _group_by_place() -> None:
    """Optimizers and gradient clipping move their scalars to the device of each group."""
    group = torch._C._group_tensors_by_device_and_dtype

    def group_on_gpu(*args: Any, **kwargs: Any) -> Any:
        return {
            (device if is_on_host(members[0][0][0]) else GPU_AS_CPU, dtype): members
            for (device, dtype), members in group(*args, **kwargs).items()
        }

    patch(torch._C, "_group_tensors_by_device_and_dtype", group_on_gpu)


def log_operations(settings: Settings) -> None:
    patch(GpuOnCpu, "log", OperationLog(settings))


def present_cpu_as_cuda(target: str) -> None:
    install_stubs(find_target(target))
    if GpuOnCpu.is_on:
        return
    patch(GpuOnCpu, "is_on", True)
    autocast.install()
    distributed.install()
    operators.install(_within_mode, _any_on_gpu)
    precision.install(is_on_host)
    on_leaving(GpuOnCpu().__enter__().__exit__, None, None, None)
    # A mode holds for one thread, and not inside the calls that it handles, of which `backward` is one.
    patch(torch.autograd, "_engine_run_backward", _within_mode(torch.autograd._engine_run_backward))
    start = threading.Thread.start

    def start_within_mode(thread: threading.Thread) -> None:
        thread.run = _within_mode(thread.run)  # type: ignore[method-assign]
        start(thread)

    patch(threading.Thread, "start", start_within_mode)
    patch(torch.utils._device.DeviceContext, "__torch_function__", _with_default_device)
    _group_by_place()
    patch(torch, "from_numpy", _giving_host_tensors(torch.from_numpy))
