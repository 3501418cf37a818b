"""Inductor, the code generator of `torch.compile`, with an emulated GPU.

It is given each graph as if that had been traced on the GPU. It chooses among kernels by timing them, and the emulator
has no timings, so here it takes the first that fits.
"""

import ctypes
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
from torch._dynamo.utils import get_torch_function_mode_stack, set_torch_function_mode_stack
from torch._inductor import compile_fx, graph, select_algorithm
from torch._subclasses import FakeTensor
from torch.utils._pytree import tree_leaves

from laneprobe.frontends.patches import patch, replacing
from laneprobe.frontends.torch.compilation.caches import force
from laneprobe.frontends.torch.placement import GPU, call_in_progress

_CPU = torch.device("cpu")
_CUDA, _META = 1, 14
"""Values of `c10::DeviceType`."""
_TILE, _USUAL_TILE = re.compile(r"BLOCK_[MN]=(\d+)"), 128 * 64
_LIFT = torch.ops.aten.lift_fresh_copy.default


def install() -> None:
    force(torch._functorch.config, enable_remote_autograd_cache=False)
    # A constant stays where it is, as kernels can read it there.
    patch(graph.GraphLowering, "constant_name", lambda lowering, name, device_override: name)
    _compile_for_gpu()
    _convolve_on_cpu()
    _choose_without_timings()


def _compile_for_gpu() -> None:
    original = compile_fx._compile_fx_inner

    @replacing(compile_fx, "_compile_fx_inner")
    def compile_graph(module: Any, inputs: Any, *more: Any, **options: Any) -> Any:
        parts = [part for part in module.modules() if isinstance(part, torch.fx.GraphModule)]
        values = [node.meta.get("val") for part in parts for node in part.graph.nodes]
        modes = get_torch_function_mode_stack()
        # A backward graph is compiled within the program's call, whose mode would turn the GPU back into the CPU.
        set_torch_function_mode_stack([])
        was_generating, call_in_progress.is_generating = call_in_progress.is_generating, True
        try:
            with _moved(tree_leaves([list(inputs), values]), _CPU, GPU), _device_guard():
                for part in parts:
                    _move_graph(part)
                return original(module, inputs, *more, **options)
        finally:
            call_in_progress.is_generating = was_generating
            set_torch_function_mode_stack(modes)


@contextmanager
def _moved(values: Iterable[Any], source: Any, destination: Any) -> Iterator[None]:
    """Changes the device of fake tensors for a while. PyTorch's other stages go on using them."""
    tensors = [value for value in values if isinstance(value, FakeTensor) and value.fake_device == source]
    for tensor in tensors:
        tensor.fake_device = destination
    try:
        yield
    finally:
        for tensor in tensors:
            tensor.fake_device = source


@contextmanager
def _device_guard() -> Iterator[None]:
    """Indexing a tensor selects its device, even a fake one's. PyTorch's CPU build borrows meta's idle guard."""
    library = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libc10.so"))
    guards = (ctypes.c_void_p * (_META + 1)).in_dll(library, "_ZN3c104impl26device_guard_impl_registryE")
    own, guards[_CUDA] = guards[_CUDA], guards[_CUDA] or guards[_META]
    try:
        yield
    finally:
        guards[_CUDA] = guards[_CUDA] if own else None


def _move_graph(module: Any) -> None:
    def move(value: Any) -> Any:
        return GPU if isinstance(value, torch.device) and value.type == "cpu" else value

    for node in list(module.graph.nodes):
        node.args, node.kwargs = torch.fx.node.map_aggregate((node.args, node.kwargs), move)
        if _is_constant(module, node):
            with module.graph.inserting_after(node):
                copy = module.graph.call_function(torch.ops.prims.device_put.default, (node, GPU))
            node.replace_all_uses_with(copy, lambda user, copy=copy: user is not copy, propagate_meta=True)
    module.recompile()


def _is_constant(module: Any, node: Any) -> bool:
    """A constant is a real tensor, which cannot be on the GPU. Most are first lifted into the graph."""
    if node.op != "get_attr":
        return node.target is _LIFT
    is_tensor = isinstance(attrgetter(node.target)(module), torch.Tensor)
    return is_tensor and not any(user.target is _LIFT for user in node.users)


def _convolve_on_cpu() -> None:
    """The CPU runs a convolution, so the generated code must expect the layout that the CPU gives."""

    def on_cpu(function: Any, *args: Any, **kwargs: Any) -> Any:
        with _moved((*args, *kwargs.values()), GPU, _CPU):
            return function(*args, **kwargs)

    for name in ("_select_conv_backend", "_conv_determine_backend_memory_format"):
        patch(torch._C, name, partial(on_cpu, getattr(torch._C, name)))


def _choose_without_timings() -> None:
    original = select_algorithm.AlgorithmSelectorCache.__call__

    @replacing(select_algorithm.AlgorithmSelectorCache, "__call__")
    def choose(cache: Any, name: str, choices: list[Any], *args: Any, **kwargs: Any) -> Any:
        return original(cache, name, _first_that_fits(choices), *args, **kwargs)


def _distance_from_usual(template: Any) -> float:
    """The list of a product's templates starts with the smallest tiles, which seldom win."""
    return abs(math.log2(math.prod(map(int, _TILE.findall(template.description))) / _USUAL_TILE))


def _first_that_fits(choices: list[Any]) -> list[Any]:
    """A Triton template if the program asked for any, as a library's kernel cannot be measured."""
    templates = [choice for choice in choices if isinstance(choice, select_algorithm.TritonTemplateCaller)]
    if len(choices) > 1:
        for template in sorted(templates, key=_distance_from_usual):
            with suppress(Exception):
                template.precompile()
                return [template]
    return [choice for choice in choices if choice not in templates][:1] or choices[:1]
