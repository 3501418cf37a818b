"""`--uninitialized`: fills PyTorch's empty tensors on the GPU with a word that the engines know when it is read."""

from collections.abc import Callable
from functools import cache, update_wrapper
from types import MethodType
from typing import Any

import torch
import torch.utils._device

from laneprobe.frontends.patches import on_leaving, patch
from laneprobe.frontends.torch.outputs import filled, watched
from laneprobe.measurements.faults import POISON
from laneprobe.session.modes import uninstrumented_launches

_FUNCTIONS = ("empty", "empty_like", "empty_strided")
_METHODS = ("new_empty", "new_empty_strided")
_empty = torch.empty


class _Poisoning:
    """An allocator that poisons its result. It equals the original, which subclasses and modes look up in tables.

    A mode would need no replacing, but it misses other threads and the bodies of custom operators.
    """

    is_on = False
    """A module that was imported meanwhile keeps its copy when the functions are put back."""

    def __init__(self, original: Callable[..., Any]) -> None:
        update_wrapper(self, original)
        self._original, self._name = original, original.__name__
        self._held = (original,)
        """torch.compile in PyTorch 2.11 cannot call a tensor's method that is an attribute."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        tensor = self._held[0](*args, **kwargs)
        is_wanted = not torch.compiler.is_dynamo_compiling() and self.is_on and kwargs.get("out") is None
        if is_wanted and _is_on_gpu(tensor):
            _poison(tensor)
        return tensor

    def __get__(self, tensor: object, owner: object = None) -> Any:
        return self if tensor is None or self._name not in _METHODS else MethodType(self, tensor)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._original

    def __hash__(self) -> int:
        return hash(self._original)

    def __reduce__(self) -> Any:
        return self._original.__reduce__()


_poisoning = cache(_Poisoning)
"""TorchScript knows each by its `id`, so none may be freed."""


def _is_on_gpu(tensor: Any) -> bool:
    """Whether it is a real GPU tensor. Those of tracers and transforms have no memory of their own."""
    if type(tensor) is not torch.Tensor or not tensor.is_cuda or tensor.layout != torch.strided:
        return False
    is_wrapper = torch._C._functorch.is_functorch_wrapped_tensor(tensor) or torch._is_functional_tensor(tensor)
    return not (is_wrapper or torch.jit.is_tracing())


def _poison(tensor: Any) -> None:
    """Fills a tensor through an alias, so that autograd sees no write. Nothing waits, so a graph can capture it."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch():
        storage = tensor.untyped_storage()
        filled.add(storage)
        cells = _empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
        whole = len(cells) - len(cells) % 4
        # These are not among the program's kernels.
        with uninstrumented_launches():
            if whole:
                cells[:whole].view(torch.int32).fill_(POISON)
            for at, byte in zip(range(whole, len(cells)), POISON.to_bytes(4, "little"), strict=False):
                cells[at].fill_(byte)


def install() -> None:
    patch(_Poisoning, "is_on", True)
    on_leaving(watched.clear)
    # torch.compile follows our call into PyTorch's function, and must still find that one among those that take a
    # default device, or among the attributes of a tensor.
    constructors = tuple(torch.utils._device._device_constructors())
    patch(torch.utils._device, "_device_constructors", lambda: set(constructors))
    for name in _FUNCTIONS:
        patch(torch, name, _poisoning(getattr(torch, name)))
        torch.jit._builtins._register_builtin(getattr(torch, name), f"aten::{name}")
    for name in _METHODS:
        patch(torch.Tensor, f"_original_{name}", original := getattr(torch.Tensor, name))
        patch(torch.Tensor, name, _poisoning(original))
    # The programs that torch.compile generates take their allocator from here.
    guards = torch._C._dynamo.guards
    if hasattr(guards, "_empty_strided_cuda"):
        patch(guards, "_empty_strided_cuda", _poisoning(guards._empty_strided_cuda))
