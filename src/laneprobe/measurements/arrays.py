"""The arrays that a kernel declares in shared and local memory, for machine code that does not say which it reaches."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from laneprobe.measurements.checks import Check, made
from laneprobe.measurements.faults import Argument
from laneprobe.targets.operations import Operation


class DeclaredArray(NamedTuple):
    """A variable. One that is no array has the shape (1,)."""

    name: str
    space: Literal["lds", "local"]
    start: int
    """From the start of the block's or the lane's memory."""
    dtype: str
    element_size: int
    shape: tuple[int, ...]
    size: int

    @property
    def end(self) -> int:
        return self.start + self.size

    @property
    def argument(self) -> Argument:
        return Argument(self.name, self.dtype, self.shape, self.element_size, 0, 0, self.size)


class ArrayAccess(NamedTuple):
    array: DeclaredArray | None
    """The one that its place in the source names. Only an access to LDS with two addresses may have none."""
    operation: Operation
    has_own_place: bool
    """If not, it has the place of the instruction before it, which an access that lost its own has too."""


class KernelArrays(NamedTuple):
    arrays: Sequence[DeclaredArray] = ()
    accesses: Mapping[int, ArrayAccess] = {}
    """By the index of the instruction."""
    checks: Sequence[Check] = tuple(made("shared-arrays", "local-arrays", "views"))
    """What can be said of the kernel. The default is for Triton's, which has no arrays."""


NO_ARRAYS = KernelArrays(checks=())
"""For code that has checks of its own for them."""
