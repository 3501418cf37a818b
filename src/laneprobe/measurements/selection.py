"""Which sites and which blocks of a launch are measured."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from laneprobe.measurements.sites import Frame, Location

Span = tuple[int, int]
"""A half-open range."""


@dataclass(frozen=True)
class ScopeEntry:
    path: str
    """Absolute to match exactly, relative to match whole trailing components, empty to match any file."""
    lines: tuple[Span, ...] = ()
    """Empty for the whole file."""

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "ScopeEntry":
        return cls(fields["path"], tuple(map(tuple, fields["lines"])))

    def covers(self, frame: Frame) -> bool:
        is_suffix = not self.path.startswith("/") and frame.file.endswith("/" + self.path)
        in_file = self.path in ("", frame.file) or is_suffix
        return in_file and (not self.lines or any(start <= frame.line < stop for start, stop in self.lines))


@dataclass(frozen=True)
class Selection:
    scope: tuple[ScopeEntry, ...] | None = None
    """None for every site."""
    blocks: tuple[Span | None, ...] = (None, None, None)
    """The block indices to measure along x, y and z."""

    def covers(self, location: Location) -> bool:
        """Whether the scope holds any frame of the inline stack."""
        return self.scope is None or any(entry.covers(frame) for entry in self.scope for frame in location.stack)

    def covers_any(self, locations: Iterable[Location]) -> bool:
        return any(map(self.covers, locations))

    def meets(self, grid: tuple[int, int, int]) -> bool:
        """Whether any block of the grid is measured."""
        return all(span is None or span[0] < min(span[1], size) for span, size in zip(self.blocks, grid, strict=True))


@dataclass(frozen=True)
class BuildScope:
    """The scope that `laneprobe cc` was given when it built a kernel. By default it had none."""

    selection: Selection = field(default_factory=Selection)
    spelled: str = ""
    """As the user wrote it."""

    @property
    def note(self) -> str | None:
        """What a reader must know of the kernel's counts."""
        return f"`laneprobe cc` put probes only within the scope {self.spelled}" if self.spelled else None
