"""What the launches of CUDA and HIP programs on a GPU have in common."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from laneprobe.engines.base import Launch
from laneprobe.engines.recipe import Call, Late
from laneprobe.frontends.native.allocations import Allocation, PointerPlace
from laneprobe.measurements.pages import Tensor

FindAllocation = Callable[[int], Allocation | None]


class Signature(NamedTuple):
    """The layout of a kernel's arguments, and one launch's values."""

    parameters: Sequence[tuple[int, int]] = ()
    """The offset and the size of each."""
    words: Sequence[tuple[int, int]] = ()
    """Those that may be pointers, each as its argument's position and its offset in that."""
    slots: Sequence[PointerPlace] = ()
    """The pointers that have bounds under Sanitize."""
    values: Sequence[bytes] = ()
    """Any beyond the parameters are the same in every launch."""


class NativeLaunch(Launch):
    is_remote = True

    @abstractmethod
    def signature(self) -> Signature:
        """It is empty if the kernel's code cannot be had. Raises `LaneprobeError` if the arguments cannot."""

    @abstractmethod
    def tensors_in(self, values: Sequence[bytes], find: FindAllocation) -> Iterator[Tensor]:
        """The tensors of a launch of this kernel with other arguments."""

    @abstractmethod
    def planned_call(self, function: int, values: Late) -> Call:
        """The call that starts an instrumented function in place of a later launch like this one."""

    def preparations(self, function: int) -> Sequence[Call]:
        """The calls that `prepare` makes before every launch."""
        return ()
