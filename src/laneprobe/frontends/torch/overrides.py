"""A program's own CUDA kernels for PyTorch's operators, such as FlagGems registers.

They are registered for the CPU, behind a function that leaves the host's calls to PyTorch's kernel.
"""

from collections.abc import Callable
from numbers import Number
from typing import Any
from weakref import WeakKeyDictionary

import torch

from laneprobe.frontends.torch.placement import GPU, call_in_progress, is_on_host, tensors_in
from laneprobe.session.modes import mode

Function = Callable[..., Any]

KEYS = {"CUDA": "CPU", "AutogradCUDA": "AutogradCPU"}
"""The dispatch key that stands for each of the GPU's."""
_kernels: WeakKeyDictionary[Any, dict[Any, Function]] = WeakKeyDictionary()
"""By library and operator."""


def operator_named(name: str) -> Any:
    """The overload of a name such as `add.Tensor`, or None."""
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet, None), overload or "default", None)


def find(operator: Any) -> Function | None:
    """The program's kernel for an operator, if the call in progress is to use it. It takes the dispatch keys first."""
    alive = (kernels for library, kernels in reversed(list(_kernels.items())) if library.m is not None)
    return (
        next((kernels[operator] for kernels in alive if operator in kernels), None) if _kernels and _applies() else None
    )


def _applies() -> bool:
    # laneprobe's own copies must be made, and the emulator does not run an uninstrumented launch.
    return call_in_progress.is_on_gpu and not mode.uninstrumented


def add(library: Any, register: Function, name: str, key: str, function: Function, takes_keys: bool) -> None:
    """`register` takes a kernel and its key, and gives the kernel the dispatch keys."""
    if (operator := operator_named(name)) is None:
        # PyTorch accepts a kernel for an operator that it lacks.
        return
    has_kernel = operator.has_kernel_for_dispatch_key

    def on_gpu(keys: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(kwargs.get("device"), torch.device):
            kwargs["device"] = GPU
        return function(*[keys] * takes_keys, *args, **kwargs)

    # Autograd goes through a composite operator only as long as that has no kernel for the device.
    is_composite = key == "CUDA" and has_kernel("CompositeImplicitAutograd") and not has_kernel("CPU")
    kernels = {own: _choosing(operator, own, on_gpu) for own in (KEYS[key], *["AutogradCPU"] * is_composite)}
    for own, kernel in kernels.items():
        register(kernel, own)
    if key == "CUDA":
        _kernels.setdefault(library, {})[operator] = on_gpu


def _choosing(operator: Any, key: str, on_gpu: Function) -> Function:
    try:
        own = torch.library.get_kernel(operator, key)
    except RuntimeError:
        # The operator exists only for GPUs.
        return on_gpu
    tensor_places = [at for at, parameter in enumerate(operator._schema.arguments) if str(parameter.type) == "Tensor"]

    def choose(keys: Any, *args: Any, **kwargs: Any) -> Any:
        with torch._C.DisableTorchFunction():
            given = list(tensors_in((*args, *kwargs.values())))
            numbers = {at for at in tensor_places if at < len(args) and isinstance(args[at], Number)}
            # A number in the place of a tensor is the host's.
            if not _applies() or ((given or numbers) and all(map(is_on_host, given))):
                whole = (_wrapped(value, given) if at in numbers else value for at, value in enumerate(args))
                return own.call_boxed(keys, *whole, **kwargs)
        return on_gpu(keys, *args, **kwargs)

    return choose


def _wrapped(number: Any, beside: list[Any]) -> Any:
    """A Python kernel gets a number where PyTorch's own would get a tensor, which promotes types as a number does."""
    place, call_in_progress.is_on_gpu = call_in_progress.is_on_gpu, False
    try:
        dtype = torch.result_type(beside[0], number) if beside else type(number)
        # Beside a tensor of its own kind, one with no dimensions keeps all its digits and does not widen the result.
        is_alike = beside and beside[0].dim() and dtype == beside[0].dtype
        return torch.tensor(number, dtype=type(number) if is_alike else dtype)
    finally:
        call_in_progress.is_on_gpu = place
