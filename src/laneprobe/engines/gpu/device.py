"""The interface to one GPU's memory and events, whichever vendor made it and whichever process holds it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from laneprobe.arrays import Array
from laneprobe.errors import DriverError


class DeviceBusy(DriverError):
    """The call would have had to wait for a kernel of the program. It can be made again later."""


class Device(ABC):
    """One GPU, which must be current during each call. Addresses, streams and events are plain numbers.

    Copies have ended when they return. They use a stream of the device's own, and never wait for a kernel of the
    program, which may itself be waiting for the host. Every method may raise `DriverError`.
    """

    @abstractmethod
    def allocate(self, size: int) -> int:
        """The address of new memory."""

    @abstractmethod
    def copy_in(self, address: int, data: bytes) -> None: ...

    @abstractmethod
    def copy_out(self, address: int, size: int) -> bytes | memoryview: ...

    @abstractmethod
    def allocation_around(self, address: int) -> range | None:
        """The addresses of the runtime's allocation that holds an address, if one does."""

    @abstractmethod
    def pin(self, path: Path, words: Array) -> int:
        """The device's address of a file that is mapped here as `words`."""

    @abstractmethod
    def lend(self, size: int, opening: Callable[[int], bytes], stream: int) -> AbstractContextManager[int]:
        """Gives the address of memory for the stream's next kernel: `opening(address)`, and then zeros.

        If the block raises, the memory is taken back. Otherwise that is left to `take_back`.
        """

    @abstractmethod
    def take_back(self, address: int) -> None:
        """Lent memory, once its kernel has ended."""

    @abstractmethod
    def record(self, stream: int, is_timed: bool = True) -> int:
        """A new event behind all that is in a stream."""

    @abstractmethod
    def record_now(self) -> int:
        """A timed event that has just happened, on an idle stream. It ties the device's clock to the host's."""

    @abstractmethod
    def has_happened(self, event: int) -> bool: ...

    @abstractmethod
    def milliseconds(self, first: int, second: int) -> float:
        """The time between two timed events that have happened, in single precision."""

    @abstractmethod
    def release(self, event: int, is_timed: bool = True) -> None: ...

    def beside_captures(self) -> AbstractContextManager[object]:
        """Lets this thread copy and wait meanwhile, without spoiling a graph that another stream is captured into."""
        return nullcontext()

    def clock_fields(self) -> Mapping[str, int]:
        """The header's fields that probes need to turn the device's clock into nanoseconds."""
        return {}
