"""Hands PyTorch's operations on the emulated GPU to a function, below autograd and autocast.

It sees them under a dispatch key of its own. A `TorchDispatchMode` would make PyTorch choose other formulas, which
round differently.
"""

import threading
from collections.abc import Callable, Iterator
from functools import cache, partial
from numbers import Number
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from laneprobe.frontends.patches import on_leaving, patch
from laneprobe.frontends.torch import operation_costs, overrides
from laneprobe.frontends.torch.placement import PLAIN, is_on_host

Handler = Callable[[Any, Any, dict[str, Any], Callable[[], Any]], Any]
"""Gives an operation's result, from its operator, its arguments, and a function that runs it."""

_TRACERS = torch._C._TorchDispatchModeKey.FAKE, torch._C._TorchDispatchModeKey.PROXY
_KEY_NAME = "Fake"
"""It lies below autograd and autocast, and PyTorch keeps it for other libraries."""
_KEY = torch._C._parse_dispatch_key(_KEY_NAME)
_BELOW = torch._C._dispatch_keyset_full_after(_KEY)
_FROM_KEY_UP = torch._C._dispatch_keyset_full() - _BELOW


class _Thread(threading.local):
    handler: Handler | None = None


_thread = _Thread()
_libraries: list[Any] = []


def install() -> None:
    if _libraries:
        return
    everything, aten = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    for library in (everything, aten):
        _libraries.append(library)
        on_leaving(lambda: _libraries.pop()._destroy())
    # A fallback in Python would be shorter, but in PyTorch 2.11 it fails beside a mode or a subclass of tensors.
    everything.fallback(torch.library.fallthrough_kernel, _KEY_NAME)
    for name in _overloads_with_kernels():
        aten.impl(name, partial(_intercept, name), _KEY_NAME, with_keyset=True)
    # Operators such as `torch.cond` are dispatched in Python, which fails on a key that it does not know.
    keys_of, own = torch._ops._compute_keyset, torch._C.DispatchKeySet(_KEY)
    patch(torch._ops, "_compute_keyset", lambda *args, **kwargs: keys_of(*args, **kwargs) - own)


def call(handler: Handler | None, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Calls a function of PyTorch's. With no handler its operations just run, also within a call that has one."""
    outer = _thread.handler
    if not (handler or outer):
        return function(*args, **kwargs)
    _set_handler(None if torch.jit.is_tracing() or _is_traced() else handler)
    try:
        return function(*args, **kwargs)
    finally:
        _set_handler(outer)


def _set_handler(handler: Handler | None) -> None:
    _thread.handler = handler
    torch._C._dispatch_tls_set_dispatch_key_included(_KEY, handler is not None)


def _intercept(name: str, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    operator, tensor_places = _overload(name)
    with torch._C.DisableTorchFunction():
        is_handled = _is_gpus([value for value in tree_leaves((args, kwargs)) if isinstance(value, torch.Tensor)])
    if is_handled and (override := overrides.find(operator)):
        # Its own launches and operations are what the GPU would run.
        return override(keys & _BELOW, *args, **kwargs)
    # A scalar in the place of a tensor arrives as a Python number, which only a whole call turns back.
    numbers = [at for at in tensor_places if at < len(args) and isinstance(args[at], Number)]
    if numbers and not torch._C._should_allow_numbers_as_tensors(operator._opname):
        with torch._C.DisableTorchFunction(), torch._C._ExcludeDispatchKeyGuard(_FROM_KEY_UP):
            args = tuple(_as_tensor(value) if at in numbers else value for at, value in enumerate(args))
        numbers.clear()

    def run() -> Any:
        if numbers:
            with torch._C.DisableTorchFunction(), torch._C._ExcludeDispatchKeyGuard(_FROM_KEY_UP):
                return operator(*args, **kwargs)
        with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(_KEY)):
            return operator.redispatch(keys & _BELOW, *args, **kwargs)

    return _thread.handler(operator, args, kwargs, run) if _thread.handler and is_handled else run()


def unintercepted() -> Any:
    """A context for a handler's own operations."""
    return torch._C._ExcludeDispatchKeyGuard(_FROM_KEY_UP)


def _is_gpus(given: list[Any]) -> bool:
    is_real = all(type(tensor) in PLAIN for tensor in given) and not _is_traced()
    return is_real and not (given and all(map(is_on_host, given)))


def _is_traced() -> bool:
    """A compiler also runs real operations, to fold constants."""
    return any(map(torch._C._get_dispatch_mode, _TRACERS)) or torch._guards.CompileContext.try_get() is not None


def _as_tensor(number: Any) -> Any:
    return torch.tensor(number, dtype=type(number))


def _overloads_with_kernels() -> Iterator[str]:
    """All but the views, the empty tensors and those that only call others.

    PyTorch makes a subclass's tensor from a view, which Python must not have seen.
    """
    known, has_kernel = set(torch._C._dispatch_get_all_op_names()), torch._C._dispatch_has_kernel_for_dispatch_key
    for schema in torch._C._jit_get_all_schemas():
        name = ".".join(filter(None, (schema.name, schema.overload_name)))
        if name in known and name.startswith("aten::"):
            known.remove(name)
            is_view = any(result.alias_info and not result.alias_info.is_write for result in schema.returns)
            is_composite = has_kernel(name, "CompositeImplicitAutograd") and not has_kernel(name, "CPU")
            if not (is_view or is_composite or schema.name.removeprefix("aten::") in operation_costs.NO_KERNEL):
                yield name.removeprefix("aten::")


@cache
def _overload(name: str) -> tuple[Any, list[int]]:
    """The operator of a name such as `add.Tensor`, and which of its parameters are tensors."""
    operator = overrides.operator_named(name)
    types = (str(parameter.type) for parameter in operator._schema.arguments)
    return operator, [at for at, kind in enumerate(types) if kind in ("Tensor", "Optional[Tensor]")]
