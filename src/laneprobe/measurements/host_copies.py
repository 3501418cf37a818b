"""A copy or a fill of the host's that does not fit the allocation that it starts in."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from laneprobe.measurements.sites import Location


@dataclass(frozen=True)
class HostOverrun:
    direction: Literal["read", "write"]
    offset: int
    """Of its first byte in the allocation."""
    size: int
    """From its first byte to its last."""
    allocation_size: int
    is_freed: bool = False
    was_refused: bool = True
    """If not, it fitted only into the spare bytes that Sanitize adds to an allocation."""
    location: Location = field(default_factory=Location)
    """Of the call."""
    caller: str = ""
    """The function that made the call, if its line is not known."""

    @property
    def locations(self) -> Sequence[Location]:
        return [self.location]
