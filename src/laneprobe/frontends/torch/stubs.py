"""How PyTorch's attributes are replaced. The program is shown a GPU, and PyTorch's own code the CPU that is there."""

import sys
from collections.abc import Mapping
from contextlib import nullcontext
from inspect import CO_OPTIMIZED
from types import FrameType, ModuleType

from laneprobe.frontends.patches import is_temporary, on_leaving, patch

_SHOWN_THE_GPU = "torch._inductor", "torch.utils._triton", "torch._dynamo.device_interface", "torch.cuda.graphs"
"""The parts of PyTorch that see the stubs as a program does."""
_NEEDS_CUDA_BUILD = "torch._inductor.cudagraph_trees"


def is_torchs(names: Mapping[str, object]) -> bool:
    """Whether these are the globals of one of PyTorch's modules."""
    return str(names.get("__name__")).partition(".")[0] == "torch"


def called_by_torch(caller: FrameType) -> bool:
    return is_torchs(caller.f_globals)


def _sees_stubs(caller: FrameType) -> bool:
    if not called_by_torch(caller):
        return True
    # What a module keeps as it is imported would outlast a block.
    may_keep = is_temporary() and not caller.f_code.co_flags & CO_OPTIMIZED
    name = caller.f_globals["__name__"]
    return not may_keep and name.startswith(_SHOWN_THE_GPU) and name != _NEEDS_CUDA_BUILD


class Constant:
    """A function with one answer, whatever its arguments."""

    def __init__(self, answer: object) -> None:
        self.answer = answer

    def __call__(self, *args: object, **kwargs: object) -> object:
        return self.answer


class Scope(nullcontext[None]):
    """Selects a device or a stream, of which there is only one."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()


def is_replaced(module: ModuleType, name: str) -> bool:
    return isinstance(vars(type(module)).get(name), property)


def replace(module: ModuleType, name: str, stub: object) -> None:
    """Show the program a stub, while PyTorch's own modules go on seeing the real attribute."""
    if name not in vars(module):
        # This version of PyTorch has no such thing on a GPU either.
        return
    if not vars(type(module)).get("_has_stubs"):
        on_leaving(setattr, module, "__class__", type(module))
        module.__class__ = type("module", (type(module),), {"_has_stubs": True})

    def get(module: ModuleType) -> object:
        return stub if _sees_stubs(sys._getframe(1)) else vars(module)[name]

    def put(module: ModuleType, value: object) -> None:
        nonlocal stub
        if called_by_torch(sys._getframe(1)):
            vars(module)[name] = value
        else:
            stub = value

    patch(type(module), name, property(get, put, lambda module: None))


def replace_in_torch(stubs: Mapping[str, object]) -> None:
    """As `replace`, for `torch` itself. Its class must stay, or Triton refuses a kernel with `x: torch.Tensor`."""
    torch = sys.modules["torch"]
    # Within another emulated GPU they are gone already, and its stubs serve.
    real, find_other = {name: vars(torch).pop(name) for name in stubs if name in vars(torch)}, torch.__getattr__
    on_leaving(vars(torch).update, real)

    def find(name: str) -> object:
        if name in torch._deprecated_attrs and called_by_torch(sys._getframe(1)):
            # PyTorch silences the warning by the name of the caller's module, which would be this one.
            return torch._deprecated_attrs[name]()
        if name not in real:
            return find_other(name)
        return (real if called_by_torch(sys._getframe(1)) else stubs)[name]

    if real:
        patch(torch, "__getattr__", find)
