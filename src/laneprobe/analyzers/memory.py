"""MemoryAnalysis: cache lines used against needed, and bank conflicts, for each site."""

from collections.abc import Mapping

from laneprobe.measurements.counters import Counts
from laneprobe.measurements.sites import Location, Site
from laneprobe.profiles import records
from laneprobe.profiles.shards import Tally
from laneprobe.targets.model import Target


def place_of(location: Location) -> records.Place:
    stack = tuple(records.SourceFrame(*frame) for frame in location.stack)
    return records.Place(stack, location.user_depth, location.approximate)


def describe(site: Site, target: Target) -> records.Site:
    operation = site.operation
    evidence = target.bank_rules[operation.bank_class].evidence.value if operation.space == "lds" else None
    moved = operation.width * operation.addresses
    return records.Site(
        place_of(site.location), site.instruction, operation.space, operation.direction, moved, evidence
    )


def tally(counts: Mapping[int, Counts]) -> Tally:
    return tuple((site, *one) for site, one in sorted(counts.items()))
