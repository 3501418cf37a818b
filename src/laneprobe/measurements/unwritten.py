"""A kernel's output with elements that nothing wrote, and the PyTorch operation that read them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from laneprobe.measurements.faults import Argument, Writer
from laneprobe.measurements.sites import Location

Runs = tuple[tuple[int, int], ...]
"""Runs of consecutive indices, each as its first and its last."""


class Elements(NamedTuple):
    """Some elements of a tensor."""

    total: int
    first: int
    last: int
    """With `first`, as offsets from the tensor's first element."""
    runs: Runs = ()
    """The first few, in the order of a contiguous tensor. There are none if the elements lie outside the tensor."""
    boxes: tuple[tuple[Runs | None, ...], ...] = ()
    """The same elements as a few products of indices, if they are such. None stands for a whole dimension."""


@dataclass(frozen=True)
class UnwrittenOutput:
    writer: Writer
    argument: Argument
    elements: Elements
    operation: str
    """The one that read them, such as `aten.sum`."""
    reader: Location

    @property
    def locations(self) -> Sequence[Location]:
        return self.writer.store, self.reader
