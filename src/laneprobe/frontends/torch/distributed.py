"""Collectives between processes that each have an emulated GPU. Gloo does the work of NCCL."""

import inspect
from collections.abc import Callable
from functools import wraps
from types import SimpleNamespace
from typing import Any

import torch

from laneprobe.frontends.patches import patch
from laneprobe.frontends.torch.capture import captured
from laneprobe.frontends.torch.placement import on_cpu
from laneprobe.frontends.torch.stubs import Constant

_CHANGES: dict[str, Callable[[Any], object]] = {
    "backend": lambda backend: "gloo" if "nccl" in str(backend).lower() else backend,
    "device_type": on_cpu,
    **dict.fromkeys(("device_id", "device_ids", "output_device", "pg_options"), lambda value: None),
}
_COLLECTIVES = """
    allreduce broadcast reduce allgather _allgather_base all_gather_single reduce_scatter _reduce_scatter_base
    reduce_scatter_single alltoall alltoall_base all_to_all_single gather scatter
"""
_CAPTURED_WORK = SimpleNamespace(wait=Constant(True))


def _without_gpus(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        bound = inspect.signature(function).bind(*args, **kwargs)
        for name in _CHANGES.keys() & bound.arguments.keys():
            bound.arguments[name] = _CHANGES[name](bound.arguments[name])
        return function(*bound.args, **bound.kwargs)

    return call


def _capturable(collective: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        def replay() -> None:
            collective(*args, **kwargs).wait()

        return _CAPTURED_WORK if captured(replay) else collective(*args, **kwargs)

    return call


def install() -> None:
    distributed = torch.distributed
    if not distributed.is_available():
        return
    for name in ("init_process_group", "new_group", "barrier"):
        patch(distributed, name, _without_gpus(getattr(distributed, name)))
    patch(distributed, "init_device_mesh", _without_gpus(distributed.init_device_mesh))
    patch(distributed.device_mesh, "init_device_mesh", distributed.init_device_mesh)
    for name in _COLLECTIVES.split():
        if collective := getattr(distributed.ProcessGroup, name, None):
            patch(distributed.ProcessGroup, name, _capturable(collective))
    parallel = torch.nn.parallel.DistributedDataParallel
    patch(parallel, "__init__", _without_gpus(parallel.__init__))
