"""What a profile holds, as typed records."""

from dataclasses import dataclass
from typing import Literal, NamedTuple


class SourceFrame(NamedTuple):
    source_file: str
    line: int
    column: int


@dataclass(frozen=True)
class Place:
    stack: tuple[SourceFrame, ...]
    """The inline stack, innermost first. Empty when the code has no line information."""
    shown: int
    """The index of the frame that reports show: the innermost one outside a library."""
    approximate: bool
    """The compiler gave the instruction no line, so it borrows a neighbour's."""

    @property
    def frame(self) -> SourceFrame:
        return self.stack[self.shown] if self.stack else SourceFrame("", 0, 0)

    @property
    def inlined_from(self) -> tuple[SourceFrame, ...]:
        """The library frames under the one shown, innermost first."""
        return self.stack[: self.shown]

    @property
    def called_from(self) -> tuple[SourceFrame, ...]:
        return self.stack[self.shown + 1 :]


@dataclass(frozen=True)
class Kernel:
    name: str
    specialization: tuple[tuple[str, str], ...]
    """Its constexprs and compile options, by name."""
    engine: str
    architecture: str
    cache_line_size: int


@dataclass(frozen=True)
class Site:
    place: Place
    instruction: str
    memory_space: Literal["global", "lds"]
    access_type: Literal["read", "write", "read/write"]
    bytes: int
    """What one lane moves."""
    evidence: str | None
    """How well the bank rule is known: `counter`, `document` or `inferred`. None for global memory."""


@dataclass(frozen=True)
class Access:
    """The summed cost of the instructions that are alike in kernel, place and opcode, as unrolling makes them."""

    kernel: Kernel
    site: Site
    instructions: int
    executions: int
    used: int
    """Cache lines for global memory, bank passes for LDS."""
    ideal: int
    bytes_used: int
    misaligned: int

    @property
    def waste(self) -> int:
        """Excess cache lines, or bank conflicts."""
        return self.used - self.ideal

    @property
    def share_used(self) -> float | None:
        """The part of the fetched bytes that some lane wanted. None for LDS."""
        fetched = self.used * self.kernel.cache_line_size
        return self.bytes_used / fetched if self.site.memory_space == "global" and fetched else None


@dataclass(frozen=True)
class Gap:
    """An instruction that touches memory and was not measured."""

    kernel: Kernel
    place: Place
    instruction: str
    reason: str


@dataclass(frozen=True)
class Dispatch:
    id: int
    process: int
    kernel: Kernel
    count: int
    grid: tuple[int, int, int]
    submitted_ns: int
    start_ns: int | None
    end_ns: int | None
    measured: bool
    note: str | None
    """Why it was not measured or, if it was, why the counts are partial."""


@dataclass(frozen=True)
class Omission:
    """Dispatches of one kernel that have the same note."""

    kernel_name: str
    dispatches: int
    partial: bool
    note: str
