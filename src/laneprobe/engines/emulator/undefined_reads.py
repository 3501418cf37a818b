"""What a run does with the values that its instructions leave undefined: inactive lanes and unwritten shared memory."""

from collections.abc import Callable
from dataclasses import dataclass, field

from laneprobe.measurements.sites import Location
from laneprobe.measurements.undefined import UndefinedSource

FILLS = 0x5641_5641, 0xD5A3_D5A3
"""What a perturbed read gives, by turns: a large number of either sign, as an integer and as any float."""


@dataclass
class UndefinedReads:
    tracks_shared: bool = False
    """Whether to keep track of the shared memory that has been written. Only PTX's runs do."""
    perturbs: Callable[[Location], bool] | None = None
    """Picks the reads that get a fill. With it, the run lists `sources`."""
    is_suspect: bool = False
    """The run may have made such a read."""
    sources: dict[Location, UndefinedSource] = field(default_factory=dict)

    def note(self, source: UndefinedSource) -> None:
        """A place keeps its first source, with the bytes of all."""
        first = self.sources.setdefault(source.location, source)
        if first.byte_range and source.byte_range:
            ends = *first.byte_range, *source.byte_range
            self.sources[source.location] = first._replace(byte_range=(min(ends), max(ends)))
