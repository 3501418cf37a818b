"""A launch whose memory lies in this process, for an engine that emulates its target."""

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from laneprobe.arrays import Array
from laneprobe.engines.base import Launch, LaunchInputs
from laneprobe.engines.kernel_code import KernelCode
from laneprobe.engines.sink import Grid
from laneprobe.measurements.faults import Argument, EarlierLaunch
from laneprobe.measurements.pages import Tensor

ALIGNMENT = 256
"""GPUs align allocations to this or more, and hosts often to 64."""
_SAMPLED_BYTES = 1 << 14


@dataclass(frozen=True, eq=False)
class Region:
    """A stretch of this process's memory that a kernel may reach."""

    name: str
    start: int
    """The address that the kernel uses. For a tensor it is the host's, so that tables of pointers work."""
    data: Array
    counted: bool = True
    """False for memory that belongs to the launch and not to the program, such as the kernel's arguments."""
    placed_at: int | None = None

    @classmethod
    def of_host(cls, name: str, start: int, size: int) -> "Region":
        """A window on host memory, which the caller keeps alive."""
        interface = {"data": (start, False), "shape": (size,), "typestr": "|u1", "version": 3}
        return cls(name, start, np.asarray(SimpleNamespace(__array_interface__=interface)))

    @property
    def end(self) -> int:
        return self.start + len(self.data)

    @property
    def device_address(self) -> int:
        """Where the region lies for counting. One that was not placed is spread out above all host addresses."""
        return (1 << 52 | self.start << 5) & -ALIGNMENT if self.placed_at is None else self.placed_at

    def checksum(self) -> int:
        """Of an even sample of its bytes, so that a large region costs no more than a small one."""
        return zlib.crc32(self.data[:: len(self.data) // _SAMPLED_BYTES | 1].tobytes())

    def to_word_end(self) -> "Region":
        whole = Region.of_host(self.name, self.data.ctypes.data, len(self.data) + -self.end % 4)
        return replace(self, data=whole.data)


class CheckedArguments(NamedTuple):
    """A launch's pointers, for Sanitize."""

    pointers: Mapping[int, Argument | None]
    """By position among the arguments. None is memory of the compiler's own, which is not judged."""
    note_writes: Callable[[set[int], EarlierLaunch | None], None] = lambda positions, writer: None


@dataclass(eq=False, kw_only=True)
class HostLaunch(Launch):
    kernel_code: KernelCode
    arguments: Sequence[bytes] = ()
    regions: Sequence[Region] = ()
    """Those that the arguments point to."""
    find_regions: Callable[[], Iterable[Region]] = tuple
    """Lists every other live allocation. It is slow, so it is called only once an address misses."""
    find_tensors: Callable[[], Iterable[Tensor]] = tuple
    find_inputs: Callable[[], LaunchInputs] | None = None
    """None for a native program, whose arguments have no types."""
    find_records: Callable[[], Iterable[object]] = tuple
    check_arguments: Callable[[], CheckedArguments] = lambda: CheckedArguments({})
    watch_outputs: Callable[[int], None] = lambda dispatch: None
    is_cooperative: bool = False
    cluster: Grid = (1, 1, 1)
    """In blocks. It must divide the grid."""
    stack: int = 1024
    """The bytes that a thread gets beside its kernel's own, if that recurses or calls through a pointer."""
    left_out: str | None = None
    instructions: int = 0
    """The wave-instructions that it took. The engine sets this."""

    def obstacle(self) -> str | None:
        return self.left_out

    def code(self) -> KernelCode:
        return self.kernel_code

    def tensors(self) -> Iterable[Tensor]:
        return self.find_tensors()

    def note_outputs(self, dispatch: int) -> None:
        self.watch_outputs(dispatch)

    def kernel_records(self) -> Iterable[object]:
        return self.find_records()

    def inputs(self) -> LaunchInputs:
        if self.find_inputs:
            return self.find_inputs()
        contents = tuple(region.checksum() for region in self.regions if region.counted)
        return LaunchInputs.of_native(self.tensors(), self.arguments, contents)
