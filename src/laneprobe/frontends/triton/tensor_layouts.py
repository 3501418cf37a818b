"""A warm launch's tensors under Sanitize. Its key holds their layouts, and only a fault has them described."""

from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from operator import getitem
from types import MethodType
from typing import Any

from laneprobe.frontends.torch.values.link import Link
from laneprobe.frontends.triton.tensor_arguments import Pointers, history_of
from laneprobe.measurements.faults import Argument, EarlierLaunch

Storages = list[tuple[Any, int, int]]
"""For each pointer: its tensor's storage, the start of that, and PyTorch's count of writes to the tensor."""
Describe = Callable[[Sequence[Any]], list[Argument]]


class LayoutReader:
    """Launches with equal layouts have equal `Argument`s, but for the storages' addresses and histories."""

    def __init__(self, pointers: Pointers) -> None:
        self._name, self._strides = pointers.kernel_name, pointers.strides if pointers.has_views else ()
        self._paths = [(pointer.path[0], pointer.path[1:]) for pointer in pointers.parameters]

    def read(self, values: Sequence[Any], key: list[Hashable]) -> Storages:
        """Adds the layouts to a key. Raises `AttributeError` if a pointer is no tensor of PyTorch's."""
        storages, starts = [], []
        for at, within in self._paths:
            tensor = reduce(getitem, within, values[at]) if within else values[at]
            storage = tensor.untyped_storage()
            starts.append(start := storage.data_ptr())
            storages.append((storage, start, 0 if tensor.is_inference() else tensor._version))
            key += starts.index(start), tensor.data_ptr() - start, storage.nbytes()
            key += tensor.dtype, tensor.shape, tensor.stride()
            if self._strides:
                # With such arguments, a view may stand for the tensor that it was taken from.
                base = tensor._base
                key.append(None if base is None else (base.data_ptr() - start, base.dtype, base.shape, base.stride()))
        for at in self._strides:
            key.append(values[at] if isinstance(values[at], int) else None)
        return storages

    def note_launch(
        self, dispatch: int, storages: Storages, written: Sequence[int], describe: Describe
    ) -> Callable[[], list[Argument]]:
        """Adds the launch to its storages' histories, and gives what describes its arguments as they were before.

        `describe` is `described` for a launch with the same layouts. The result holds no tensor.
        """
        launch, histories, before = EarlierLaunch(self._name, dispatch), [], list[Any]()
        for storage, start, version in storages:
            histories.append(history := history_of(storage))
            before += start, history.writer if history.version == version else None, history.previous
        for history in histories:
            history.previous = launch
        for slot in written:
            histories[slot].writer, histories[slot].version = launch, storages[slot][2]
        if Link.observer:
            Link.observer.note_launch(dispatch, [own[0] for own in storages], [storages[slot][0] for slot in written])
        # Thousands are kept, and a `partial` would give the garbage collector three times the objects.
        return MethodType(describe, tuple(before))


def described(first: Sequence[Argument], before: Sequence[Any]) -> list[Argument]:
    """One launch's arguments, with another's start, writer and previous launch for each."""
    return list(map(_moved, first, before[::3], before[1::3], before[2::3]))


def _moved(argument: Argument, start: int, writer: EarlierLaunch | None, previous: EarlierLaunch | None) -> Argument:
    distance, view = start - argument.start, argument.view
    return argument._replace(
        address=argument.address + distance,
        start=start,
        end=argument.end + distance,
        writer=writer,
        previous=previous,
        view=view and view._replace(start=view.start + distance),
        siblings=tuple((name, own._replace(start=own.start + distance)) for name, own in argument.siblings),
    )
