"""A warm launch's tensors under Sanitize. Its key holds their layouts, and only a fault has them described.

The observer of PyTorch's operations reads the tensors, in `c/launches.h`. Without it, no checked launch is warm.
"""

import struct
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import partial, reduce
from operator import getitem
from types import MethodType
from typing import Any

from laneprobe.engines.base import FindArguments
from laneprobe.frontends.torch.values.histories import NAME_BITS, name_number, unpacked
from laneprobe.frontends.torch.values.link import LaunchListener
from laneprobe.frontends.triton.tensor_arguments import Pointers
from laneprobe.measurements.faults import Argument

Tensors = tuple[Any, ...]


class LayoutReader:
    """Launches with equal layouts have equal `Argument`s, but for the storages' addresses and histories."""

    def __init__(self, pointers: Pointers, observer: LaunchListener) -> None:
        self._name, self._observer = name_number(pointers.kernel_name), observer
        self._strides = pointers.strides if pointers.has_views else ()
        self._paths = [pointer.path for pointer in pointers.parameters]

    def read(self, values: Sequence[Any], key: list[Hashable]) -> Tensors:
        """Adds the layouts to a key. Raises `TypeError` if a pointer is no plain tensor of PyTorch's."""
        tensors: Tensors = tuple([reduce(getitem, path, values) for path in self._paths])
        key.append(self._observer.read_layouts(tensors))
        if self._strides:
            # With such arguments, a view may stand for the tensor that it was taken from.
            bases = tuple([tensor if tensor._base is None else tensor._base for tensor in tensors])
            key += (
                self._observer.read_layouts(bases),
                *(values[at] for at in self._strides if isinstance(values[at], int)),
            )
        return tensors

    def noter(self, first: Sequence[Argument], written: Collection[int]) -> Callable[[int, Tensors], FindArguments]:
        """For launches with the layouts of these arguments: what adds one to its storages' histories.

        That gives what describes the launch's arguments as they were before, and holds no tensor.
        """
        name, note_tensors, describe = self._name, self._observer.note_tensors, partial(_described, first)
        is_written = bytes(slot in written for slot in range(len(first)))
        # Thousands are kept, and a `partial` would give the garbage collector three times the objects.
        return lambda dispatch, tensors: MethodType(
            describe, note_tensors(tensors, is_written, dispatch << NAME_BITS | name)
        )


def _described(first: Sequence[Argument], before: bytes) -> list[Argument]:
    return [_moved(argument, *words) for argument, words in zip(first, struct.iter_unpack("3Q", before), strict=True)]


def _moved(argument: Argument, start: int, writer: int, previous: int) -> Argument:
    distance, view = start - argument.start, argument.view
    return argument._replace(
        address=argument.address + distance,
        start=start,
        end=argument.end + distance,
        writer=unpacked(writer),
        previous=unpacked(previous),
        view=view and view._replace(start=view.start + distance),
        siblings=tuple((name, own._replace(start=own.start + distance)) for name, own in argument.siblings),
    )
