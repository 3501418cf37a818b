"""The record of a race."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from laneprobe.measurements.faults import Argument
from laneprobe.measurements.sites import Location, Site

Need = Literal[
    "distinct addresses",
    "atomic",
    "wave barrier",
    "barrier",
    "barrier after wait",
    "cluster barrier",
    "wider scope",
    "release",
    "acquire",
    "block order",
]
"""What would have ordered the two accesses. `engines/detectors/c/races/layout.h` explains each, in this order."""


class Party(NamedTuple):
    """One side of a race."""

    site: Site
    block: tuple[int, int, int]
    wave: int
    lane: int | None
    """It is seldom known for the access that happened to run first."""


@dataclass(frozen=True)
class Race:
    """All the races between two instructions that lack the same thing. The parties are those of the first."""

    own: Party
    """The access that comes later in the source, whichever ran first."""
    rival: Party
    need: Need
    count: int
    lowest: int
    highest: int
    """The first and last byte: from the argument's `address`, from the start of shared memory, or else from 0."""
    argument: Argument | None
    wave_size: int
    is_triton: bool

    kind = "race"

    @property
    def locations(self) -> Sequence[Location]:
        return self.own.site.location, self.rival.site.location
