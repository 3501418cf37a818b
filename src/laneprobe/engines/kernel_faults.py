"""The ways in which an emulated launch ends early."""

from typing import NamedTuple

from laneprobe.errors import LaneprobeError
from laneprobe.measurements.faults import Lane
from laneprobe.measurements.sites import Location


class WildAccess(NamedTuple):
    """An access outside every allocation, or outside the block's shared memory."""

    location: Location
    opcode: str
    lane: Lane
    address: int
    is_shared: bool


class KernelFault(LaneprobeError, RuntimeError):
    """The launch was stopped. The message names the kernel, the source line and the cause."""

    trap: "type[Trap] | None" = None
    """Its kind, if one instruction caused it."""
    access: WildAccess | None = None
    location = Location()
    lane = Lane((0, 0, 0), 0)
    """Those two say where it was stopped, if that was in the kernel."""


class Suspicion(Exception):
    """Sanitize's quick look has met what may be a fault."""


class Trap(Exception):
    """Raised by the instruction at fault. The scheduler adds the place and raises a `KernelFault`."""

    def __init__(self, reason: str, wave: int = 0, lane: int | None = None) -> None:
        super().__init__(reason)
        self.wave = wave
        """The wave's position in the running cohort."""
        self.lane = lane


class IllegalAddress(Trap):
    """An access to memory that is not there."""


class MisalignedAddress(IllegalAddress):
    """An access at an address that is no multiple of its size, which an NVIDIA GPU refuses."""


class FailedAssertion(Trap):
    """`assert` or `abort` in a kernel."""


class Unsupported(Trap):
    def __init__(self, what: str) -> None:
        super().__init__(f"needs {what}, which the emulator does not implement")
