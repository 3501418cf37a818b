"""Where a tensor is, as the program sees it. All are on the CPU, and the host's have a mark on their storage."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch

GPU = torch.device("cuda", 0)
GPU_AS_CPU = torch.device("cpu")
"""What PyTorch's own code is told of a tensor on the GPU. A tensor that it makes with this very object is there too."""
ANSWERS = {"device": GPU, "is_cuda": True, "is_cpu": False}
"""The attributes of a tensor on the GPU."""
PLAIN = (torch.Tensor, torch.nn.Parameter)
"""Other kinds of tensor may wrap these, or have no memory."""
HOST_MARK, _PINNED_MARK = "_laneprobe_on_host", "_laneprobe_pinned"
"""Attributes of a storage."""


class _Call(threading.local):
    is_on_gpu = False
    """The thread is within the program's call of a function of PyTorch's, and that is not the host's."""
    is_generating = False
    """Inductor has a graph, whose fake tensors are really said to be on the GPU."""


call_in_progress = _Call()


def names_gpu(device: object) -> bool:
    return device is GPU_AS_CPU or isinstance(device, int) or str(device).partition(":")[0] == "cuda"


def on_cpu(device: object) -> object:
    return "cpu" if names_gpu(device) else device


def tensors_in(values: Any) -> Iterator[Any]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple) and value and isinstance(value[0], torch.Tensor):
            yield from tensors_in(value)


def storage_of(tensor: Any) -> Any:
    try:
        return tensor.untyped_storage()
    except (RuntimeError, NotImplementedError):
        return None


def is_on_host(tensor: Any) -> bool:
    return tensor.is_meta or hasattr(storage_of(tensor), HOST_MARK)


def is_pinned(tensor: Any) -> bool:
    return hasattr(storage_of(tensor), _PINNED_MARK)


def mark_pinned(tensor: Any) -> Any:
    setattr(storage_of(tensor), _PINNED_MARK, True)
    return mark_host(tensor)


def mark_gpu(tensor: Any) -> None:
    with suppress(AttributeError):
        delattr(storage_of(tensor), HOST_MARK)


def mark_host(result: Any) -> Any:
    for tensor in tensors_in((result,)):
        if not tensor.is_meta and (storage := storage_of(tensor)) is not None:
            setattr(storage, HOST_MARK, True)
    return result
