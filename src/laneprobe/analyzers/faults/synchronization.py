"""The facts of a missing wait and of a divergent barrier."""

from typing import NamedTuple

from laneprobe.analyzers.faults import common_facts, describe
from laneprobe.analyzers.places import place_of
from laneprobe.measurements.sites import Location
from laneprobe.measurements.synchronization import DivergentBarrier, Mechanism, MissingWait
from laneprobe.profiles.fault_messages import at_line
from laneprobe.profiles.faults import FaultFacts, RelatedPlace
from laneprobe.profiles.records import Place

_ACCESSES = {"read": "read of", "write": "write to", "read/write": "atomic on"}


class _Words(NamedTuple):
    """What an asynchronous operation is called, and the calls that commit it and wait for it."""

    noun: str
    commit: str
    wait: str


_IN_CPP: dict[Mechanism, _Words] = {
    "mbarrier": _Words("copy", "", "a wait on its mbarrier"),
    "copy group": _Words(
        "copy", "cp.async.commit_group (__pipeline_commit)", "cp.async.wait_group (__pipeline_wait_prior)"
    ),
    "bulk group": _Words("copy", "cp.async.bulk.commit_group", "cp.async.bulk.wait_group"),
    "matrix group": _Words("wgmma", "wgmma.commit_group", "wgmma.wait_group"),
    "vector counter": _Words("copy", "", "s_waitcnt vmcnt"),
}
_IN_GLUON: dict[Mechanism, _Words] = {
    "mbarrier": _Words("copy", "", "mbarrier.wait"),
    "copy group": _Words("copy", "commit_group", "wait_group"),
    "bulk group": _Words("copy", "", "tma.store_wait"),
    "matrix group": _Words("wgmma", "", "warpgroup_mma_wait"),
    "vector counter": _Words("copy", "", "wait_group"),
}


@describe.register
def _describe_wait(fault: MissingWait) -> FaultFacts:
    place, rival, access = place_of(fault.site.location), place_of(fault.operation.location), fault.site.operation
    words = (_IN_GLUON if rival.frame.source_file.endswith(".py") else _IN_CPP)[fault.mechanism]
    doing = "reading" if fault.operation.operation.direction == "read" else "writing"
    span, wait = (int(fault.lowest), int(fault.highest)), place_of(fault.wait) if fault.wait else None
    memory = f"shared memory at bytes {span[0]} to {span[1]}"
    if fault.lack == "proxy fence":
        what = f"the asynchronous {words.noun} reads {memory}, and may not see the write{at_line(rival, place)}"
    else:
        what = f"{_ACCESSES[access.direction]} {memory}, which the asynchronous {words.noun}{at_line(rival, place)}"
        what += f" may still be {doing}"
    return FaultFacts(
        kind="race",
        place=place,
        what=what,
        advice=_wait_advice(fault, words, at_line(wait, place)),
        memory_space="lds",
        access_type=access.direction,
        instruction=fault.site.instruction,
        bytes=access.width,
        byte_range=span,
        rival=rival,
        rival_access_type=fault.operation.operation.direction,
        related=(RelatedPlace("the wait", wait),) if wait else (),
        **common_facts(fault.count, fault.first),
    )


def _wait_advice(fault: MissingWait, words: _Words, at_wait: str) -> str:
    if fault.lack == "proxy fence":
        fence = "fence_async_shared()" if words in _IN_GLUON.values() else "fence.proxy.async"
        return f"{fence} is missing after the write, and a barrier does not replace it"
    if fault.lack == "barrier":
        return f"the wait{at_wait} covers only a thread's own work, so a barrier is missing after it"
    if fault.lack == "longer wait":
        return f"the wait{at_wait} leaves it in flight, so its count is too high, or the buffer is used again too soon"
    if fault.lack == "commit" and words.commit:
        return f"it is in no group yet, so it needs {words.commit} and then {words.wait} before this"
    return f"{words.wait} is missing between them"


@describe.register
def _describe_barrier(fault: DivergentBarrier) -> FaultFacts:
    place, related = place_of(fault.barrier), list[RelatedPlace]()
    advice = "every thread must reach the same barrier, so move it out of the branch"
    if fault.other:
        what = _two_barriers(fault.barrier, fault.other, related)
        advice += ", or give its loop the same trip count in every thread"
    elif fault.cause == "trip count":
        what = "divergent barrier: some threads of the block leave its loop while others still wait here"
        advice = "give the loop the same trip count in every thread, and put the condition around the work inside it"
    else:
        what = "divergent barrier: some threads of the block skip it and go on while others wait here"
    facts = common_facts(fault.count, fault.first)
    return FaultFacts(
        kind="barrier", place=place, what=what, advice=advice, unit="time", related=tuple(related), **facts
    )


def _two_barriers(first: Location, second: Location, related: list[RelatedPlace]) -> str:
    """Adds the places that tell them apart. One barrier in a function counts once for each call."""
    place, other = place_of(first), place_of(second)
    calls = _differing_calls(first, second) if place.frame == other.frame else None
    if not calls:
        related.append(RelatedPlace("the other barrier", other))
        where = at_line(other, place) or " elsewhere"
        return f"divergent barrier: some threads of the block wait here, and others at the barrier{where}"
    related += RelatedPlace("one call", calls[0]), RelatedPlace("the other call", calls[1])
    one, another = (at_line(call, place) for call in calls)
    return f"divergent barrier: some threads of the block come here from the call{one}, and others from that{another}"


def _differing_calls(first: Location, second: Location) -> tuple[Place, Place] | None:
    """The outermost frames in which two stacks differ."""
    for depth in range(1, min(len(first.stack), len(second.stack)) + 1):
        if first.stack[-depth] != second.stack[-depth]:
            return place_of(Location(first.stack[-depth:])), place_of(Location(second.stack[-depth:]))
    return None
