"""Makes `device="cuda"` work on the CPU, so that a script runs unchanged under the emulator.

Every tensor really lives on the CPU, and PyTorch's own code is told so. To the program, a tensor is on `cuda:0` unless
its storage is marked as the host's. Moving between the two copies, as on a GPU, because kernels write in place.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from functools import wraps
from types import FrameType
from typing import Any

import torch
import torch.utils._device
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

from laneprobe.frontends.patches import on_leaving, patch
from laneprobe.frontends.torch import autocast, compilation, distributed, operators, precision
from laneprobe.frontends.torch.cuda import install_stubs
from laneprobe.frontends.torch.memory import HOST_MARK, memory_use
from laneprobe.frontends.torch.operation_log import OperationLog
from laneprobe.frontends.torch.random_state import DEFAULT_GENERATOR
from laneprobe.frontends.torch.stubs import called_by_torch, names_gpu
from laneprobe.frontends.torch.values.link import Link
from laneprobe.session.settings import Settings
from laneprobe.targets.names import find_target

_GPU = torch.device("cuda", 0)

# What a tensor on the GPU answers, by the attribute or method that asks.
_ANSWERS = {
    torch.Tensor.device.__get__: _GPU,
    torch.Tensor.is_cuda.__get__: True,
    torch.Tensor.is_cpu.__get__: False,
    torch.Tensor.get_device: 0,
}
_PLAIN = (torch.Tensor, torch.nn.Parameter)
"""Other kinds of tensor may wrap these, or have no memory."""
_TO_PYTHON = (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__)
_MOVES = (torch.Tensor.to, torch.tensor, torch.as_tensor, torch.asarray)
_NAME_DEVICES = (torch.device, torch._C._nn._parse_to)


def _tensors(values: Any) -> Iterator[Any]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple) and value and isinstance(value[0], torch.Tensor):
            yield from _tensors(value)


def _storage(tensor: Any) -> Any:
    try:
        return tensor.untyped_storage()
    except (RuntimeError, NotImplementedError):
        return None


def _on_host(tensor: Any) -> bool:
    return tensor.is_meta or hasattr(_storage(tensor), HOST_MARK)


def _mark_host(result: Any) -> Any:
    for tensor in _tensors((result,)):
        if not tensor.is_meta and (storage := _storage(tensor)) is not None:
            setattr(storage, HOST_MARK, True)
    return result


def _placed(result: Any, on_host: bool) -> Any:
    """Mark a call's tensors as the host's, or count them in the GPU's memory."""
    if on_host:
        return _mark_host(result)
    for tensor in _tensors((result,)):
        if type(tensor) in _PLAIN and not _on_host(tensor) and (storage := _storage(tensor)) is not None:
            memory_use.count(storage)
    return result


def _caller() -> FrameType:
    """The code whose call reached the mode."""
    frame = sys._getframe(2)
    return frame.f_back or frame if frame.f_code is _with_default_device.__code__ else frame


class _GpuOnCpu(TorchFunctionMode):  # type: ignore[misc]
    is_on = False
    """Threads and operators keep the mode when the GPU is taken away."""
    log: OperationLog | None = None

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not self.is_on:
            return function(*args, **(kwargs or {}))
        if torch.compiler.is_dynamo_compiling():
            return _traced_call(function, args, dict(kwargs or {}))
        if function in _ANSWERS and not called_by_torch(_caller()) and not _on_host(args[0]):
            return _ANSWERS[function]
        return _call(function, args, dict(kwargs or {}))


def _traced_call(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """What PyTorch's tracer can follow, within `torch.cond` and the like. Its tensors have no storage to mark."""
    if kwargs.get("device") is not None:
        kwargs["device"] = "cpu"
    return function(*args, **kwargs)


def _call(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if function in _NAME_DEVICES:
        return function(*args, **kwargs)
    if function is torch.Tensor.record_stream:
        return None
    if function is torch.Tensor.pin_memory:
        return _mark_host(args[0].clone())
    function = operators.AS_ON_GPU.get(function, function)
    args = autocast.widened(function, args, kwargs)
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
    kwargs.pop("pin_memory", None)
    if kwargs.get("generator") is DEFAULT_GENERATOR:
        kwargs["generator"] = DEFAULT_GENERATOR.source
    given = list(_tensors((*args, *kwargs.values())))
    if kwargs.get("device") is not None:
        to_host = not names_gpu(kwargs["device"])
        kwargs["device"] = kwargs["device"] if to_host else "cpu"
    elif function is torch.Tensor.to and len(given) == 2:
        to_host = _on_host(given[1])
    else:
        is_new = not given and function in torch.utils._device._device_constructors()
        on_host = not names_gpu(torch.utils._device.CURRENT_DEVICE) if is_new else all(map(_on_host, given))
        if function in _TO_PYTHON:
            _note_host_read(given)
        return _placed(_run(function, args, kwargs, on_host), on_host)
    if to_host and function in _MOVES:
        _note_host_read(given)
    result = _run(function, args, kwargs, to_host)
    if isinstance(result, torch.Tensor) and _is_borrowed(result, given, to_host):
        result = result.clone()
    return _placed(result, to_host)


def _note_host_read(given: list[Any]) -> None:
    """On a GPU it would be a copy, which the observer sees by itself."""
    if Link.observer and given and not _on_host(given[0]):
        Link.observer.read_by_host(given[0])


def _run(function: Any, args: Any, kwargs: dict[str, Any], on_host: bool) -> Any:
    log, observer = _GpuOnCpu.log, Link.observer
    was_paused = observer and observer.pause_on_host(on_host)
    try:
        return log.call(function, args, kwargs, on_host) if log else function(*args, **kwargs)
    finally:
        if observer:
            observer.pause_on_host(bool(was_paused))


def _gpu_dtype(kind: Any) -> Any:
    """The dtype of a class such as `torch.cuda.HalfTensor`, given as itself or by name."""
    if isinstance(kind, str) and kind.startswith("torch.cuda."):
        kind = getattr(torch.cuda, kind.removeprefix("torch.cuda."), None)
    return kind.dtype if getattr(kind, "is_cuda", False) else None


def _is_borrowed(result: Any, given: list[Any], to_host: bool) -> bool:
    """Whether the result shares memory with something on the other side: a tensor, or a numpy array."""
    storage = _storage(result)
    if storage is None or any(storage is _storage(tensor) for tensor in given):
        return storage is not None and _on_host(result) != to_host
    return not to_host and not storage.resizable()


def _within_mode(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def within(*args: Any, **kwargs: Any) -> Any:
        with _GpuOnCpu():
            return function(*args, **kwargs)

    return within


def _any_on_gpu(args: Any, kwargs: dict[str, Any]) -> bool:
    given = list(_tensors((*args, *kwargs.values())))
    return not given or not all(map(_on_host, given))


def _giving_host_tensors(function: Callable[..., Any]) -> Callable[..., Any]:
    return wraps(function)(lambda *args, **kwargs: _mark_host(function(*args, **kwargs)))


def _with_default_device(context: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    """`with torch.device` adds the device before the mode above sees a call, and `set_default_device` after."""
    kwargs = dict(kwargs or {})
    if function not in torch.utils._device._device_constructors() or kwargs.get("device") is not None:
        return function(*args, **kwargs)
    kwargs["device"] = context.device
    if any(isinstance(mode, _GpuOnCpu) for mode in _get_current_function_mode_stack()):
        return function(*args, **kwargs)
    return _call(function, args, kwargs)


def log_operations(settings: Settings) -> None:
    patch(_GpuOnCpu, "log", OperationLog(settings, _on_host))


def present_cpu_as_cuda(target: str) -> None:
    install_stubs(find_target(target))
    if _GpuOnCpu.is_on:
        return
    patch(_GpuOnCpu, "is_on", True)
    autocast.install()
    compilation.install()
    distributed.install()
    operators.install(_within_mode, _any_on_gpu)
    precision.install(_on_host)
    on_leaving(_GpuOnCpu().__enter__().__exit__, None, None, None)
    # A mode holds for one thread, and not inside the calls that it handles, of which `backward` is one.
    patch(torch.autograd, "_engine_run_backward", _within_mode(torch.autograd._engine_run_backward))
    start = threading.Thread.start

    def start_within_mode(thread: threading.Thread) -> None:
        thread.run = _within_mode(thread.run)  # type: ignore[method-assign]
        start(thread)

    patch(threading.Thread, "start", start_within_mode)
    patch(torch.utils._device.DeviceContext, "__torch_function__", _with_default_device)
    patch(torch, "from_numpy", _giving_host_tensors(torch.from_numpy))
