"""Sanitize: from a launch's faults, instruction by instruction, to one record for each place in the source."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib import import_module
from pkgutil import iter_modules

from laneprobe.analyzers import faults as describers
from laneprobe.measurements.faults import Fault
from laneprobe.profiles.faults import Extent, FaultFacts
from laneprobe.profiles.groups import grouped

for _module in iter_modules(describers.__path__, f"{describers.__name__}."):
    import_module(_module.name)


def findings(faults: Iterable[Fault]) -> list[FaultFacts]:
    """A launch's faults, one for each place, in source order. Accesses come before values, which they may cause."""
    each = map(describers.describe, faults)
    found = [_joined(group) for group in grouped(each, lambda facts: facts.site).values()]
    # Unwritten memory is filled with NaNs, which are laneprobe's and not the program's.
    unwritten = {facts.place.own_frames for facts in found if facts.is_read_of_fill}
    kept = [facts for facts in found if not (facts.is_loaded and facts.place.own_frames in unwritten)]
    # An index that runs out of its storage may pass through the rest of it first.
    overruns = [facts for facts in kept if facts.kind == "out-of-bounds" and facts.argument]
    strays = {replace(facts, kind="outside-view").site for facts in overruns}
    # Likewise one that runs out of its array may leave the block's shared memory too.
    strays |= {replace(facts, argument=None).site for facts in overruns if facts.memory_space == "lds"}
    kept = [facts for facts in kept if facts.site not in strays]
    return sorted(kept, key=lambda facts: (facts.is_value, facts.place.own_frames[::-1], facts.access_type or ""))


def _joined(group: Sequence[FaultFacts]) -> FaultFacts:
    if len(group) == 1:
        return group[0]
    return replace(
        min(group, key=lambda facts: ((facts.block or ())[::-1], facts.thread or 0)),
        count=sum(facts.count for facts in group),
        byte_range=_widest([facts.byte_range for facts in group if facts.byte_range]),
        element_range=_widest([facts.element_range for facts in group if facts.element_range]),
        wrapped=any(facts.wrapped for facts in group),
        unwrapped=next((facts.unwrapped for facts in group if facts.unwrapped), None),
        strides=next((facts.strides for facts in group if facts.strides), None),
    )


def _widest(ranges: Sequence[Extent]) -> Extent | None:
    return (min(first for first, _ in ranges), max(last for _, last in ranges)) if ranges else None
