"""Sanitize's records, and their rows in the table `faults`."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from laneprobe.profiles import json_shapes
from laneprobe.profiles.fault_kinds import WARNINGS, Kind
from laneprobe.profiles.records import Kernel, Place

Extent = tuple[int, int]
"""The first and the last."""
Ignored = Literal["comment", "option", "passed on"]


class RelatedPlace(NamedTuple):
    """Another line that has a part in a fault."""

    label: str
    """It reads well before "at FILE:LINE", as `the other barrier` and `stored` do."""
    place: Place


@dataclass(frozen=True, kw_only=True)
class FaultFacts:
    """What went wrong at one place in one launch. A fact that does not apply, or is not known, is None."""

    kind: Kind
    place: Place
    """Of the access, or of the operation that made or loaded the value."""
    count: int
    block: tuple[int, int, int] | None = None
    thread: int | None = None
    """With `block`, the first lane that it happened to."""
    argument: str | None = None
    """The one that was accessed, or that the value was stored to."""
    dtype: str | None = None
    shape: tuple[int, ...] | None = None

    ignored: Ignored | None = None
    """Why the user accepts it: by a comment, by `--ignore`, or as the NaN of an ignored fault that was passed on."""
    what: str | None = None
    """What happened, as a clause with no dispatch's number. Without it, the message is made from the other facts."""
    advice: str | None = None
    """What is missing or what to change, as a clause."""
    unit: str | None = None
    """What `count` counts, in the singular, if not accesses or a value's elements."""
    related: tuple[RelatedPlace, ...] = ()
    """Places other than `rival` and `store`."""
    details: Mapping[str, object] = field(default_factory=dict, hash=False)
    """Facts that only this kind has, as JSON's values."""

    memory_space: Literal["global", "lds", "local"] | None = None
    access_type: Literal["read", "write", "read/write"] | None = None
    instruction: str | None = None
    bytes: int | None = None
    """What one lane moves at one address."""
    byte_range: Extent | None = None
    """From the argument's first element, from the start of shared memory, or else from 0."""
    element_range: Extent | None = None
    storage_range: Extent | None = None
    """The elements that the argument's storage holds, counted from its own first one."""
    wrapped: bool = False
    """A 32-bit offset overflowed."""
    unwrapped: int | None = None
    """The element that it was meant to reach, if that is outside too. Then the overflow is only the likely cause."""
    strides: tuple[int, ...] | None = None
    """Those of an argument whose elements overlap, and which was indexed as if they did not."""
    shared_bytes: int | None = None
    rival: Place | None = None
    """For a race: the other access."""
    rival_access_type: Literal["read", "write", "read/write"] | None = None

    operation: str | None = None
    operands: tuple[float, ...] = ()
    result_dtype: str | None = None
    store: Place | None = None
    loaded_from: str | None = None
    writer_kernel: str | None = None
    writer_dispatch: int | None = None
    """With `writer_kernel`, the launch that last wrote to `loaded_from`."""
    previous_dispatch: int | None = None
    """The checked launch before this one that was given `loaded_from`."""

    @property
    def is_value(self) -> bool:
        return self.kind in ("nan", "inf")

    @property
    def is_error(self) -> bool:
        """Whether it fails the run."""
        return not self.ignored and self.kind not in WARNINGS

    @property
    def other_places(self) -> tuple[RelatedPlace, ...]:
        known = ("stored", self.store), ("the other access", self.rival)
        return *(RelatedPlace(label, place) for label, place in known if place), *self.related

    @property
    def places(self) -> tuple[Place, ...]:
        return self.place, *(other.place for other in self.other_places)

    @property
    def is_read_of_fill(self) -> bool:
        """Whether it read the NaN with which `--uninitialized` fills memory. A masked lane reads none."""
        return self.kind == "uninitialized" and self.memory_space == "global" and self.byte_range is not None

    @property
    def is_loaded(self) -> bool:
        return self.operation == "load"

    @property
    def site(self) -> tuple[object, ...]:
        """A key that is equal for the same record in a kernel. A stray `+=` has two: a read and a write."""
        access = self.memory_space, None if self.kind == "race" else self.access_type
        return self.kind, self.place.own_frames, *access, self.argument, self.is_loaded, self.loaded_from, self.ignored


@dataclass(frozen=True, kw_only=True)
class Fault(FaultFacts):
    """A fault and its repeats. The facts and the message are those of the first dispatch."""

    kernel: Kernel
    """For a fault of a PyTorch operation or a host call, it only has that one's name and the target."""
    message: str
    first_dispatch: int | None
    """None for a fault of a PyTorch operation or a host call."""
    dispatches: int
    """Or for those, the calls."""
    total: int
    """`count`, summed over them."""
    clean_kernel: str | None = None
    clean_dispatch: int | None = None
    """With `clean_kernel`, `previous_dispatch` if it is known to have stored no NaN: this one appeared after it."""
    rank: int | None = None
    """That of its first dispatch or call."""

    @property
    def wave(self) -> int | None:
        return None if self.thread is None else self.thread // self.kernel.wave_size

    @property
    def lane(self) -> int | None:
        return None if self.thread is None else self.thread % self.kernel.wave_size


COLUMNS = ("kind", "count", "memory_space", "argument", "operation", "loaded_from", "writer_dispatch")
"""The fields with a column of their own. They follow the place, and the rest follow them as JSON."""
_PLACES = ("rival", "store")
_SHAPES = {
    **dict.fromkeys(_PLACES, (json_shapes.FRAMES, int, int | bool)),
    **dict.fromkeys(("byte_range", "element_range", "storage_range"), (int, int)),
    **dict.fromkeys(("thread", "bytes", "shared_bytes", "previous_dispatch", "unwrapped"), int),
    "related": [(str, (json_shapes.FRAMES, int, int | bool))],
    "details": {str: object},
    "block": (int, int, int),
    "shape": [int],
    "strides": [int],
    "wrapped": int | bool,
    "operands": [float | int | str],
}
"""Of the facts that are not texts."""


def strict(operands: Sequence[float]) -> list[float | str]:
    """Operands for JSON, which has no number for a NaN or an infinity."""
    return [operand if math.isfinite(operand) else str(operand) for operand in operands]


def row_of(finding: FaultFacts) -> tuple[object, ...]:
    facts = dict(vars(finding))
    place, own = facts.pop("place"), [facts.pop(name) for name in COLUMNS]
    facts |= {name: list(vars(facts[name]).values()) for name in _PLACES if facts[name]}
    facts["operands"] = strict(finding.operands)
    facts["related"] = [(label, list(vars(other).values())) for label, other in finding.related] or None
    facts["details"] = dict(finding.details) or None
    known = {name: value for name, value in facts.items() if value is not None}
    return json.dumps(place.stack), place.shown, place.approximate, *own, json.dumps(known, separators=(",", ":"))


def facts_of(row: Sequence[Any]) -> FaultFacts:
    """Reads a row of `faults`. Raises `ValueError`, `TypeError` or `KeyError` for one that `row_of` does not give."""
    stack, shown, approximate, *own, rest = row
    facts: dict[str, Any] = {}
    for name, value in json_shapes.parsed(rest, dict).items():
        json_shapes.shaped(value, _SHAPES.get(name, str))
        facts[name] = (
            json_shapes.place(*value) if name in _PLACES else tuple(value) if isinstance(value, list) else value
        )
    facts["related"] = tuple(RelatedPlace(label, json_shapes.place(*at)) for label, at in facts.get("related", ()))
    facts |= dict(zip(COLUMNS, own, strict=True), operands=tuple(map(float, facts["operands"])))
    return FaultFacts(place=json_shapes.parsed_place(stack, shown, approximate), **facts)
