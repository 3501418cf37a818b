"""CUDA graphs on the emulator.

A capture runs nothing. It keeps each Triton launch and each of PyTorch's operations with the memory that it was given,
and an operation's results are only allocated. A replay runs them in order, in that memory.
"""

import sys
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from laneprobe.frontends.patches import patch
from laneprobe.frontends.torch import interception
from laneprobe.frontends.torch.capture import capture
from laneprobe.frontends.torch.placement import GPU_AS_CPU, is_on_host, is_pinned, mark_host
from laneprobe.frontends.torch.stubs import Constant

_NEED_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_CAPTURABLE = "_get_capturable_supported_devices"
_pools = count(1)


def refuse(action: str) -> None:
    """Raises a GPU's error if a graph is being captured. The action is one that waits for the GPU."""
    if capture.steps is not None:
        raise RuntimeError(f"operation not permitted when stream is capturing: {action} waits for the GPU")


def is_capturing() -> bool:
    return capture.steps is not None


def pool_handle() -> tuple[int, int]:
    return 0, next(_pools)


class Graph:
    """`torch.cuda.CUDAGraph`. It holds on to all memory that it uses, so graphs that share a pool reuse none."""

    def __init__(self, keep_graph: bool = False, **options: object) -> None:
        self._steps: list[Callable[[], object]] | None = None
        self._pool = pool_handle()

    def capture_begin(self, pool: tuple[int, int] | None = None, *args: object, **options: object) -> None:
        if self._steps is not None or is_capturing():
            raise RuntimeError("This graph has been captured already, or another is being captured.")
        interception.install()
        self._pool, capture.steps = pool or self._pool, []

    def capture_end(self) -> None:
        if not is_capturing():
            raise RuntimeError("capture_end() was called before capture_begin().")
        self._steps, capture.steps = capture.steps, None

    def replay(self) -> None:
        if self._steps is None:
            raise RuntimeError("Called CUDAGraph::replay without a preceding successful capture.")
        refuse("a replay")
        for step in self._steps:
            step()

    def reset(self) -> None:
        self._steps = None

    def pool(self) -> tuple[int, int]:
        return self._pool

    instantiate = enable_debug_mode = debug_dump = register_generator_state = Constant(None)


class Capturing:
    """`torch.cuda.graph`."""

    def __init__(
        self, cuda_graph: Graph, pool: tuple[int, int] | None = None, *args: object, **options: object
    ) -> None:
        self.cuda_graph, self._pool = cuda_graph, pool

    def __enter__(self) -> None:
        self.cuda_graph.capture_begin(self._pool)

    def __exit__(self, *error: object) -> None:
        self.cuda_graph.capture_end()


def add_operation(operator: Any, args: Any, kwargs: dict[str, Any], run: Callable[[], Any]) -> Any:
    """Captures one of PyTorch's operations, and gives its results, which hold zeros until a replay."""
    if capture.steps is None or torch.Tag.inplace_view in operator.tags:
        return run()
    with torch._C.DisableTorchFunction(), interception.unintercepted():
        results, new = _allocate(operator, args, kwargs)
        places = [at for at, result in enumerate(tree_leaves(results)) if any(result is tensor for tensor in new)]
        capture.steps.append(
            partial(_replay, operator, *tree_map(_frozen, (args, kwargs, dict(zip(places, new, strict=True)))))
        )
    return results


def _allocate(operator: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, list[Any]]:
    """An operation's results, and those of them that are new tensors."""
    names = [parameter.name for parameter in operator._schema.arguments]
    given = dict(zip(names, args, strict=False)) | kwargs
    changed = [
        given[parameter.name]
        for parameter in operator._schema.arguments
        if parameter.is_write and not parameter.kwarg_only
    ]
    if operator._opname.endswith("_") and changed:
        return (changed[0] if operator._schema.returns else None), []
    originals: dict[int, Any] = {}

    def stand_in(make: Callable[[Any], Any], tensor: Any) -> Any:
        originals[id(copy := make(tensor))] = tensor
        return copy

    try:
        copies = tree_map_only(torch.Tensor, partial(stand_in, partial(_like, device="meta")), given)
        shaped = operator(
            **copies | {name: value for name, value in (("device", "meta"), ("generator", None)) if name in names}
        )
    except RuntimeError:
        if _NEED_VALUES & set(operator.tags):
            refuse(operator.name())
        # PyTorch cannot tell its shapes without running it, or the arguments are wrong. It runs on copies.
        originals.clear()
        copies = tree_map_only(torch.Tensor, partial(stand_in, torch.clone), given)
        with torch.random.fork_rng([]):
            shaped = operator(**copies)
    new = []

    def allocate(result: Any) -> Any:
        if (original := originals.get(id(result))) is not None:
            return original if original.shape == result.shape else original.resize_(result.shape)
        new.append(tensor := _like(result, "cpu"))
        tensor.untyped_storage().fill_(0)
        return tensor

    return tree_map_only(torch.Tensor, allocate, shaped), new


def _like(tensor: Any, device: str) -> Any:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)


def _frozen(value: Any) -> Any:
    """An argument as the graph keeps it: a tensor's memory and shape, but the value of a scalar of the host's."""
    if isinstance(value, torch.Tensor):
        return mark_host(value.clone()) if is_on_host(value) and not (value.dim() or is_pinned(value)) else value.data
    return GPU_AS_CPU if isinstance(value, torch.device) else value


def _replay(operator: Any, args: Any, kwargs: dict[str, Any], outputs: dict[int, Any]) -> None:
    with torch.inference_mode(), torch._C._DisableAutocast():
        results = tree_leaves(operator(*args, **kwargs))
        for at, output in outputs.items():
            # A GPU would have written there at once, so the copy is not the program's work.
            with torch._C.DisableTorchFunction():
                output.copy_(results[at])


def install() -> None:
    # PyTorch's own `make_graphed_callables` serves, with the stubs.
    patch(torch.cuda.graphs, "_graph_pool_handle", pool_handle)
    # Each optimizer's module has its own reference, and sees the CPU's tensors.
    for name, module in list(sys.modules.items()):
        if name.startswith("torch.optim.") and (devices := vars(module).get(_CAPTURABLE)):
            patch(module, _CAPTURABLE, lambda *args, devices=devices, **kwargs: [*devices(*args, **kwargs), "cpu"])
