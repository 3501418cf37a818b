"""Values that a kernel uses although nothing defines them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from laneprobe.measurements.effects import Effect
from laneprobe.measurements.sites import Location

Origin = Literal["masked-load", "block-pointer", "poison", "shuffle", "shared-memory"]
Use = Literal["max", "min", "sum", "product", "dot", "reduction", "store", "address", "branch"]


class UndefinedSource(NamedTuple):
    """A place that may give a lane an undefined value."""

    origin: Origin
    location: Location
    use: Use | None = None
    """For a load: what first takes its masked lanes."""
    neutral: str | None = None
    """For a load: the `other` that leaves that use's result alone, as Python's text, if there is one."""
    is_stale: bool = False
    """For a load: its masked lanes keep what shared memory held. Otherwise Triton gives them 0."""
    lanes: tuple[int, ...] = ()
    """For a shuffle: the first lane that read an inactive one, and that one."""
    byte_range: tuple[int, int] | None = None
    """For shared memory: the first and the last byte that were read unwritten."""


@dataclass(frozen=True)
class UndefinedValue:
    """One that matters: with another value in its place, the launch has other results."""

    source: UndefinedSource
    effect: Effect
    error: Effect | None = None
    """How the results differ from those with the neutral value, if they do."""

    @property
    def locations(self) -> Sequence[Location]:
        return self.source.location, self.effect.location
