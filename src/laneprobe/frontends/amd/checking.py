"""Launches under Sanitize on an AMD card, for Triton kernels and for those of HIP programs."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, Protocol

from laneprobe.engines.amd.checks.memory import ROWS, KernelChecks
from laneprobe.engines.amd.hip import Hip
from laneprobe.engines.sanitizing.ledger import Launched
from laneprobe.frontends.settings import Settings
from laneprobe.measurements.faults import Argument, Writer, places_of
from laneprobe.measurements.results import Results

_NO_BOUNDS = "a pointer that lies in no tensor or allocation has no bounds to check"


class Allocation(NamedTuple):
    start: int
    end: int
    identity: Hashable = None
    """What tells it from an earlier one at the same address. With None, no history is kept of it."""


class PointerPlace(Protocol):
    """Where a pointer lies in a kernel's arguments."""

    @property
    def position(self) -> int: ...

    @property
    def offset(self) -> int: ...

    def within(self, address: int, start: int, end: int) -> Argument: ...


class Allocations:
    """The bounds of a native kernel's pointers, and the launch that had each allocation last."""

    def __init__(self, find: Callable[[int], Allocation | None]) -> None:
        """`find` gives the allocation that holds an address."""
        self._find, self._previous = find, dict[int, tuple[Hashable, Writer]]()

    def arguments(
        self, pointers: Sequence[PointerPlace], values: Sequence[bytes], launch: Writer
    ) -> list[Argument | None]:
        """`values` are those of all the kernel's own arguments."""
        found: list[Argument | None] = []
        given: dict[int, tuple[Hashable, Writer]] = {}
        for parameter in pointers:
            address = int.from_bytes(values[parameter.position][parameter.offset : parameter.offset + 8], "little")
            allocation = self._find(address) if address else Allocation(0, 0)
            # One past the end is a pointer too.
            if not (allocation := allocation or self._find(address - 1)):
                found.append(None)
                continue
            start, end, identity = allocation
            then, previous = self._previous.get(start, (None, None))
            found.append(
                parameter.within(address, start, end)._replace(previous=previous if then == identity else None)
            )
            given |= {} if identity is None else {start: (identity, launch)}
        self._previous |= given
        return found


class Check(NamedTuple):
    """A launch whose memory is ready."""

    checks: KernelChecks
    launched: Launched
    memory: tuple[int, int]
    """Its size and its address."""


class Checking:
    """For one card, and one thread at a time."""

    def __init__(self, settings: Settings, hip: Hip) -> None:
        self._settings, self._hip, self._spare = settings, hip, list[tuple[int, int]]()

    def prepare(self, checks: KernelChecks, launched: Launched) -> Check:
        if fitting := [memory for memory in self._spare if memory[0] >= checks.size]:
            self._spare.remove(memory := min(fitting))
        else:
            memory = 2 * checks.size, self._hip.allocate(2 * checks.size)
        self._hip.clear(memory[1], checks.size)
        self._hip.copy_in(memory[1], checks.opening(launched, self._settings.uninitialized))
        return Check(checks, launched, memory)

    def add_faults(self, check: Check, results: Results) -> None:
        """Once the launch has ended."""
        checks, launched, memory = check
        rows = self._hip.copy_out(memory[1] + ROWS, checks.rows_size) if checks.rows_size else b""
        self._spare.append(memory)
        faults = checks.faults(rows, launched)
        results.faults = [one for one in faults if self._settings.selection.covers_any(places_of(one))]
        if not all(launched.arguments):
            results.partial = "; ".join(filter(None, (results.partial, _NO_BOUNDS)))
