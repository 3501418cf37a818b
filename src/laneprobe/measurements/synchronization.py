"""Sanitize's records of a missing wait and of a divergent barrier."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from laneprobe.measurements.faults import Lane
from laneprobe.measurements.sites import Location, Site

Mechanism: TypeAlias = Literal["mbarrier", "copy group", "bulk group", "matrix group", "vector counter"]
"""What completes an asynchronous operation: an mbarrier, the groups of cp.async, TMA and wgmma, or AMD's vmcnt."""
Lack: TypeAlias = Literal["barrier", "longer wait", "wait", "commit", "proxy fence"]


@dataclass(frozen=True)
class MissingWait:
    """An access to shared memory that an asynchronous operation may still have been writing or reading.

    If it lacks a proxy fence, `site` is the asynchronous read, and `operation` the plain store that it may not see.
    """

    site: Site
    operation: Site
    mechanism: Mechanism
    lack: Lack
    wait: Location | None
    """The wait that needs a barrier after it, or that does not cover the operation."""
    count: int
    first: Lane
    lowest: int
    highest: int
    """The first and last byte, from the start of shared memory."""

    @property
    def locations(self) -> Sequence[Location]:
        return self.site.location, self.operation.location


@dataclass(frozen=True)
class DivergentBarrier:
    """Some threads of a block were not at the barrier where its others waited."""

    cause: Literal["other barrier", "trip count", "branch"]
    barrier: Location
    other: Location | None
    """The barrier that they came to instead."""
    count: int
    """Of blocks."""
    first: Lane

    @property
    def locations(self) -> Sequence[Location]:
        return [location for location in (self.barrier, self.other) if location]
