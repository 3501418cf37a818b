"""The memory that a native program has from its runtime, and the bounds that Sanitize gives its kernels' pointers."""

from bisect import bisect_right, insort
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, Protocol

from laneprobe.measurements.faults import Argument, EarlierLaunch

_FREED_KEPT = 4096


class Allocation(NamedTuple):
    start: int
    end: int
    identity: Hashable = None
    """What tells it from an earlier one at the same address. With None, no history is kept of it."""


History = Sequence[tuple[Allocation, EarlierLaunch] | None]
"""For some allocations, the latest that had the same start, and the launch that had it last."""


class PointerPlace(Protocol):
    """Where a pointer lies in a kernel's arguments."""

    @property
    def position(self) -> int: ...

    @property
    def offset(self) -> int: ...

    def within(self, address: int, start: int, end: int) -> Argument: ...


class Allocations:
    """The bounds of a native kernel's pointers, and the launch that had each allocation last."""

    def __init__(self, find: Callable[[int], Allocation | None], history: History = ()) -> None:
        """`find` gives the allocation that holds an address."""
        self._find, self._latest = find, {held[0].start: held for held in history if held}

    def extent_of(self, pointer: PointerPlace, values: Sequence[bytes]) -> Allocation | None:
        address = _address(pointer, values)
        # One past the end is a pointer too.
        return (self._find(address) or self._find(address - 1)) if address else Allocation(0, 0)

    def hand_over(self, allocations: Sequence[Allocation], launch: EarlierLaunch) -> History:
        """Notes that a launch has the allocations, and gives their history before it."""
        latest = self._latest
        before = [latest.get(allocation.start) for allocation in allocations]
        for allocation in allocations:
            latest[allocation.start] = allocation, launch
        return before

    def arguments(
        self, pointers: Sequence[PointerPlace], values: Sequence[bytes], launch: EarlierLaunch
    ) -> list[Argument | None]:
        """The bounds of each pointer. `values` are those of all the kernel's own arguments."""
        extents = [self.extent_of(pointer, values) for pointer in pointers]
        before = dict(filter(None, self.hand_over([*filter(None, extents)], launch)))

        def argument(pointer: PointerPlace, extent: Allocation) -> Argument:
            own = pointer.within(_address(pointer, values), extent.start, extent.end)
            return own._replace(previous=None if extent.identity is None else before.get(extent))

        return [extent and argument(pointer, extent) for pointer, extent in zip(pointers, extents, strict=True)]


def _address(pointer: PointerPlace, values: Sequence[bytes]) -> int:
    return int.from_bytes(values[pointer.position][pointer.offset : pointer.offset + 8], "little")


class ProgramMemory:
    """The program's live allocations, the latest that it freed, and its variables. `c/extents.h` has them too."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._allocations: dict[int, Allocation] = {}
        self._freed: deque[Allocation] = deque(maxlen=_FREED_KEPT)
        self.variables: dict[Allocation, object] = {}
        """Those of the kernels that have been launched, each with its binary."""

    def add(self, start: int, size: int, identity: int) -> None:
        if start not in self._allocations:
            insort(self._starts, start)
        self._allocations[start] = Allocation(start, start + size, identity)

    def remove(self, start: int) -> None:
        if allocation := self._allocations.pop(start, None):
            self._freed.append(allocation)
            del self._starts[bisect_right(self._starts, start) - 1]

    def around(self, address: int) -> Allocation | None:
        if (at := bisect_right(self._starts, address)) and address < self._allocations[self._starts[at - 1]].end:
            return self._allocations[self._starts[at - 1]]
        return next((span for span in self.variables if span.start <= address < span.end), None)

    def was_freed(self, address: int) -> bool:
        return any(allocation.start <= address < allocation.end for allocation in self._freed)
