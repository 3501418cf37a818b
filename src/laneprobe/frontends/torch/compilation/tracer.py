"""Dynamo, the tracer of `torch.compile`, with an emulated GPU.

The code that it traces is shown the GPU. The graph's nodes name only the CPU, and each notes where the program takes
its result to be.
"""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from types import CodeType, SimpleNamespace
from typing import Any

import torch
from torch._dynamo import guards, output_graph, trace_rules, variables
from torch._dynamo.device_interface import CudaInterface
from torch._dynamo.variables.torch_function import SymbolicTorchFunctionState
from torch.fx.node import map_aggregate

from laneprobe.frontends.patches import patch, replacing
from laneprobe.frontends.torch import autocast, device, precision, stubs
from laneprobe.frontends.torch.compilation.caches import force
from laneprobe.frontends.torch.placement import (
    ANSWERS,
    is_on_host,
    mark_gpu,
    mark_host,
    names_gpu,
    storage_of,
    tensors_in,
)

_OWN_FOLDER = f"{Path(__file__).parents[3]}/"
_ON_HOST = "laneprobe_on_host"
"""A key of a node's `meta`."""
_INTERFACE = "device current_device set_device device_count stream current_stream set_stream synchronize"
_INTERFACE += " get_device_properties memory_allocated is_bf16_supported"


def install() -> None:
    force(torch._dynamo.config, automatic_dynamic_remote_pgo=False, caching_precompile=False)
    for name in _INTERFACE.split():
        patch(CudaInterface, name, staticmethod(getattr(torch.cuda, name)))
    for name in ("get_raw_stream", "exchange_device", "maybe_exchange_device"):
        patch(CudaInterface, name, staticmethod(stubs.Constant(0)))
    _skip_own_code()
    _hide_mode()
    _show_gpu()
    _show_stubs()
    _place_nodes()
    _guard_placement()
    _place_results()


def _is_on_host(node: Any) -> bool:
    if argument := node.meta.get("grapharg"):
        return isinstance(argument.example, torch.Tensor) and is_on_host(argument.example)
    return bool(node.meta.get(_ON_HOST))


def _has_tensors(node: Any) -> bool:
    value = node.meta.get("example_value")
    return any(isinstance(part, torch.Tensor) for part in (value if isinstance(value, list | tuple) else [value]))


def _skip_own_code() -> None:
    """Between two graphs, Dynamo compiles each function that is called. On a GPU there would be none of laneprobe's."""
    original = trace_rules.check

    @replacing(trace_rules, "check")
    def is_skipped(code: Any, *args: Any, **kwargs: Any) -> bool:
        return (isinstance(code, CodeType) and code.co_filename.startswith(_OWN_FOLDER)) or original(
            code, *args, **kwargs
        )

    frames = torch._C._dynamo.eval_frame
    with_callees = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    frames.set_code_exec_strategy(device.GpuOnCpu.__torch_function__.__code__, with_callees)


def _hide_mode() -> None:
    """Dynamo would trace each call through the GPU's mode, and take that one's lines for the model's."""
    guards.uninteresting_files().add(device.__file__)

    @replacing(SymbolicTorchFunctionState, "in_torch_function_mode")
    def in_other_mode(state: Any) -> bool:
        return any(not isinstance(mode.value, device.GpuOnCpu) for mode in state.mode_stack)


def _show_gpu() -> None:
    tensor_type = variables.TensorVariable

    def answer(value: object, original: Any, tensor: Any, tx: Any) -> Any:
        if tensor.device is not None and tensor.device.type == "cpu" and not _is_on_host(tensor.proxy.node):
            return variables.ConstantVariable.create(value)
        return original and original(tensor, tx)

    for name, value in {f"attr_{name}": value for name, value in ANSWERS.items()}.items() | {("get_device", 0)}:
        respond = partial(answer, value, getattr(tensor_type, f"method_{name}", None))
        patch(tensor_type, f"method_{name}", lambda tensor, tx, respond=respond: respond(tensor, tx))


def _show_stubs() -> None:
    """`torch.cuda.is_available()` and the like are constants. A guard would find PyTorch's own, so they get none."""
    original = variables.PythonModuleVariable.var_getattr

    @replacing(variables.PythonModuleVariable, "var_getattr")
    def attribute(module: Any, tx: Any, name: str) -> Any:
        if not stubs.is_replaced(module.value, name) or stubs.is_torchs(tx.f_globals):
            return original(module, tx, name)
        stub = getattr(module.value, name)
        if isinstance(stub, stubs.Constant):
            return variables.LambdaVariable(lambda *args, **kwargs: _constant(tx, stub.answer))
        if inspect.isclass(stub) and issubclass(stub, stubs.Scope):
            return variables.LambdaVariable(lambda *args, **kwargs: variables.ctx_manager.NullContextVariable())
        return _constant(tx, stub)


def _constant(tx: Any, value: object) -> Any:
    """Dynamo breaks the graph at a value that it cannot hold, and the program's own code then gets it."""
    if isinstance(value, SimpleNamespace):
        return variables.UserDefinedObjectVariable(value)
    return variables.VariableTracker.build(tx, value)


def _place_nodes() -> None:
    original = output_graph.SubgraphTracer.create_proxy

    @replacing(output_graph.SubgraphTracer, "create_proxy")
    def create(tracer: Any, kind: str, target: Any, args: Any, kwargs: Any, *more: Any, **named: Any) -> Any:
        if kind not in ("call_function", "call_method"):
            return original(tracer, kind, target, args, kwargs, *more, **named)

        def widen(value: Any) -> Any:
            example = value.node.meta.get("example_value") if isinstance(value, torch.fx.Proxy) else None
            if (wide := precision.widen(example)) is not example:
                value = tracer.create_proxy("call_method", "float", (value,), {})
                value.node.meta["example_value"] = wide
            return value

        kwargs = dict(kwargs)
        args = autocast.widened(getattr(target, "__name__", target), args, kwargs, widen)
        target, args, on_host = _for_cpu(target, args, kwargs)
        proxy = original(tracer, kind, target, args, kwargs, *more, **named)
        proxy.node.meta[_ON_HOST] = on_host
        return proxy


def _for_cpu(target: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any, bool]:
    """A call's target and arguments for the CPU, and whether its result is the host's. Changes `kwargs`."""
    given: list[Any] = []
    map_aggregate((args, kwargs), lambda value: given.append(value.node) if isinstance(value, torch.fx.Proxy) else None)
    places = [_is_on_host(node) for node in given if _has_tensors(node)]
    kwargs.pop("pin_memory", None)
    if target == "pin_memory":
        return "clone", args[:1], True
    if target in ("cuda", "cpu"):
        kwargs["device"], target, args = target, "to", args[:1]
    elif target == "to" and len(args) > 1 and isinstance(args[1], str | int | torch.device):
        kwargs |= dict(zip(("device", "dtype", "non_blocking", "copy"), args[1:], strict=False))
        args = args[:1]
    elif target in ("to", "type_as") and len(places) == 2:
        return target, args, places[1]
    if kwargs.get("device") is None:
        return target, args, all(places)
    on_host = not names_gpu(kwargs["device"])
    if not on_host:
        kwargs["device"] = "cpu"
    if target == "to" and places and places[0] != on_host:
        kwargs["copy"] = True
    return target, args, on_host


def _guard_placement() -> None:
    """What was compiled for the host's tensors is not for the GPU's, though PyTorch sees no difference."""
    original = guards.GuardBuilder.TENSOR_MATCH

    @replacing(guards.GuardBuilder, "TENSOR_MATCH")
    def match(builder: Any, guard: Any, value: Any = None) -> None:
        original(builder, guard, value)
        tensor = value() if isinstance(value, torch.utils.weak.TensorWeakRef) else value
        was_on_host = is_on_host(builder.get(guard) if tensor is None else tensor)

        def is_in_place(tensor: Any) -> bool:
            with torch._C.DisableTorchFunction():
                return isinstance(tensor, torch.Tensor) and is_on_host(tensor) == was_on_host

        reason = f"{guard.name} is on {'the host' if was_on_host else 'the GPU'}"
        builder.get_guard_manager(guard).add_lambda_guard(is_in_place, [reason], guard.user_stack)


def _place_results() -> None:
    original = output_graph.OutputGraph.call_user_compiler

    @replacing(output_graph.OutputGraph, "call_user_compiler")
    def compile_graph(output: Any, graph: Any, inputs: Any) -> Any:
        is_of_host = all(_is_on_host(node) for node in graph.graph.nodes if _has_tensors(node))
        (results,) = graph.graph.output_node().args
        places = [isinstance(node, torch.fx.Node) and _is_on_host(node) for node in results]
        if is_of_host and getattr(output.compiler_fn, "_compiler_name", None) == "inductor":
            # Inductor would build C++ for it, in which there is nothing to measure.
            return graph.forward
        return _placing(original(output, graph, inputs), places)


def _placing(compiled: Callable[..., Any], places: list[bool]) -> Callable[..., Any]:
    """A back end that runs the graph as it is makes the GPU's tensors with the CPU's name."""

    @wraps(compiled)
    def run(*inputs: Any) -> Any:
        results = compiled(*inputs)
        with torch._C.DisableTorchFunction():
            given = {id(storage_of(tensor)) for tensor in tensors_in(inputs)}
            for result, on_host in zip(results, places, strict=False):
                if isinstance(result, torch.Tensor) and id(storage_of(result)) not in given:
                    (mark_host if on_host else mark_gpu)(result)
        return results

    return run
