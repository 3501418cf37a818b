"""What a detector is, and what it knows of a launch beside its events."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import ClassVar

from laneprobe.engines.events import DIRECTION_NAMES, HEADERS, C, EventBatch, ListedInstruction
from laneprobe.engines.sink import Grid
from laneprobe.measurements.arrays import NO_ARRAYS, KernelArrays
from laneprobe.measurements.checks import Check, CheckName, made
from laneprobe.measurements.faults import Argument, Fault
from laneprobe.measurements.selection import Span
from laneprobe.measurements.sites import Site, Uses
from laneprobe.targets.model import Target
from laneprobe.targets.operations import Operation
from laneprobe.toolchain.compiler import load_c

SOURCES = Path(__file__).with_name("c")


@dataclass(frozen=True)
class WatchedLaunch:
    target: Target
    instructions: Sequence[ListedInstruction]
    """Each event names one by its index."""
    grid: Grid
    threads: int
    """In each block."""
    cluster: Grid
    shared: range
    """The addresses that events give to a block's shared memory."""
    arguments: Sequence[Argument]
    """The tensors and the program's variables, at the addresses that events give them."""
    cache: Path
    """The folder for compiled C."""
    arrays: KernelArrays = NO_ARRAYS
    uses: Uses | None = None
    """Only a Triton kernel has it."""
    may_guess: bool = False
    """The launch can run again, so a detector may save work on a guess that it will notice to be wrong."""
    blocks: Sequence[Span | None] = (None, None, None)
    """As in `Selection`. All blocks are followed, and a fault counts if one of these has a part in it."""

    @property
    def spans(self) -> tuple[int, ...]:
        """Those blocks, for `is_selected` in C."""
        pairs = zip(self.blocks, self.grid, strict=True)
        return tuple(min(edge, size) for span, size in pairs for edge in span or (0, size))

    @cached_property
    def opcodes(self) -> set[str]:
        return {listed.opcode for listed in self.instructions}

    @property
    def waves_per_block(self) -> int:
        return -(-self.threads // self.target.wave_size)

    def site(self, instruction: int, space: int, direction: int, width: int) -> Site:
        """The access of an event that has these fields."""
        listed, memory = self.instructions[instruction], space == C.SHARED_SPACE
        operation = Operation("lds" if memory else "global", DIRECTION_NAMES[direction], width)
        return Site(listed.location, listed.opcode, operation)

    def argument_at(self, address: int) -> Argument | None:
        """Of the arguments whose storage holds a global address, the one that starts nearest before it."""
        holders = (argument for argument in self.arguments if argument.start <= address < argument.end)
        return min(holders, key=lambda argument: (address - argument.address) % (1 << 64), default=None)


class Detector(ABC):
    """Reads the events of one run of a launch. The run may stop early, so some blocks may never end."""

    kinds: ClassVar[frozenset[int]]
    """The kinds of events that it needs. It gets those of other detectors too."""
    wants_values: ClassVar[bool] = False
    checks: ClassVar[Sequence[CheckName]] = ()
    """Those that it makes."""
    obstacle: str | None = None
    """Why it had to stop early, as a clause."""
    has_guessed_wrong = False

    def __init__(self, launch: WatchedLaunch) -> None:
        """Raises `BuildError` if it cannot have its C."""
        self.launch = launch

    @classmethod
    def statements(cls, launch: WatchedLaunch) -> Sequence[Check]:
        return made(*cls.checks)

    @classmethod
    def can_fire(cls, launch: WatchedLaunch) -> bool:
        """False if the kernel's code or the launch's shape rules its faults out. It then reads nothing."""
        return True

    @abstractmethod
    def read(self, batch: EventBatch) -> None: ...

    @abstractmethod
    def finish(self) -> Iterable[Fault]:
        """Gives its faults, and frees its memory. It is called once, however the run ended."""


@cache
def load_library(source: str, lanes: int, folder: Path) -> ctypes.CDLL:
    """A file of `c/`, built for waves of so many lanes. It can include `basics.h`. Raises `BuildError`."""
    options = "-ftree-vectorize", "-fno-strict-aliasing", f"-DLANES={lanes}", f"-I{HEADERS}"
    return load_c(SOURCES / source, folder, options)
