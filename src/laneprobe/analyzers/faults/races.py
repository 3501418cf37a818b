"""The facts of a race, and what is missing."""

from dataclasses import replace

from laneprobe.analyzers.faults import common_facts, describe
from laneprobe.analyzers.places import place_of
from laneprobe.measurements.races import Need, Party, Race
from laneprobe.profiles.fault_messages import at_line, reached
from laneprobe.profiles.faults import FaultFacts

_ACCESSES = {"read": ("a read", "of"), "write": ("a write", "to"), "read/write": ("an atomic", "on")}
_ADVICE: dict[Need, str] = {
    "distinct addresses": "any one of the values may land, so give each lane its own element, or use an atomic",
    "atomic": "each adds to the same old value, so all updates but one are lost; use {atomic}",
    "wave barrier": "no __syncwarp() lies between them, and without one the compiler or the GPU may reorder the lanes",
    "barrier": "no barrier lies between them, so put {barrier} there",
    "barrier after wait": "a wait covers only its own wave's asynchronous operations, so put {barrier} after it",
    "cluster barrier": "no barrier of the cluster lies between them",
    "wider scope": "an atomic's scope leaves out the other block, so give both {scope}",
    "release": (
        "the blocks use atomics or flags, but none orders these two: the first access needs {release} after it,"
        " and {barrier} must lie between each access and an atomic that another wave makes"
    ),
    "acquire": "the read follows the write, but may find an old value in its cache, so {acquire}",
    "block order": "nothing orders the two blocks, so {separate}",
}
_IN_TRITON = {
    "atomic": "tl.atomic_add",
    "barrier": "tl.debug_barrier()",
    "scope": 'scope="gpu"',
    "release": 'an atomic with sem="release" or "acq_rel"',
    "acquire": 'give the atomic before it sem="acquire" or "acq_rel"',
}
_IN_CPP = {
    "atomic": "atomicAdd",
    "barrier": "__syncthreads()",
    "scope": "the scope of the device",
    "release": "__threadfence() and then an atomic",
    "acquire": "put __threadfence() between the flag or atomic and the read",
}


@describe.register
def _describe(race: Race) -> FaultFacts:
    own, rival, operation = race.own, race.rival, race.own.site.operation
    size = race.argument.element_size if race.argument else 0
    facts = FaultFacts(
        kind="race",
        place=place_of(own.site.location),
        block=own.block,
        thread=None if own.lane is None else own.wave * race.wave_size + own.lane,
        memory_space=operation.space,
        access_type=operation.direction,
        instruction=own.site.instruction,
        bytes=operation.width,
        byte_range=(race.lowest, race.highest),
        element_range=(race.lowest // size, race.highest // size) if size else None,
        rival=place_of(rival.site.location),
        rival_access_type=rival.site.operation.direction,
        advice=_advice(race),
        details={"missing": race.need, "other_block": list(rival.block), "other_wave": rival.wave},
        **common_facts(race.count, argument=race.argument),
    )
    return replace(facts, what=_what(race, facts))


def _what(race: Race, facts: FaultFacts) -> str:
    own, rival = race.own, race.rival
    if race.need == "distinct addresses":
        return f"race between lanes {rival.lane} and {own.lane}, which write different values to {reached(facts)}"
    if race.need == "atomic":
        lower, higher = sorted(party.lane or 0 for party in (own, rival))
        return f"race between lanes {lower} and {higher}, which both read and then write {reached(facts)}"
    (noun, preposition), (other, _) = (_ACCESSES[party.site.operation.direction] for party in (own, rival))
    if noun == other == "a write":
        other += " of another value"
    first = f"{noun} {preposition} {reached(facts)} by {_name(own, rival)}"
    return f"race between {first} and {other}{at_line(facts.rival, facts.place)} by {_name(rival, own)}"


def _name(party: Party, other: Party) -> str:
    """As much as tells it from the other."""
    if party.block != other.block:
        return f"block {party.block}, wave {party.wave}"
    return f"wave {party.wave}" if party.wave != other.wave else f"lane {party.lane}"


def _advice(race: Race) -> str:
    directions = {party.site.operation.direction for party in (race.own, race.rival)}
    if "read/write" in directions:
        separate = "move the plain access to another launch, or make it atomic too"
    else:
        separate = "give each its own elements, use atomics, or move one access to another launch"
    advice = _ADVICE[race.need].format(separate=separate, **_IN_TRITON if race.is_triton else _IN_CPP)
    if race.need != "barrier":
        return advice
    if directions == {"write"} and race.own.site.location == race.rival.site.location:
        return "either value may land, so give each thread its own element, or use an atomic"
    if len({place_of(location).frame[:2] for location in race.locations}) == 1:
        return "nothing orders the two waves, so use an atomic, or finish all reads before a barrier and write after it"
    if race.is_triton and race.own.site.operation.space == "global":
        return f"{advice}: a program's threads do not keep the same elements from one operation to the next"
    return advice
