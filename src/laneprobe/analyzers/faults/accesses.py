"""The facts of a bad access, with its cause where the addresses show one."""

from math import prod
from typing import Any

import numpy as np

from laneprobe.analyzers.faults import common_facts, describe
from laneprobe.analyzers.places import place_of
from laneprobe.measurements.faults import Argument, BadAccess
from laneprobe.profiles.faults import FaultFacts, RelatedPlace

_WRAP = 1 << 32
_FAR_BELOW = -(1 << 28)
"""In a storage of 4 GiB, an index of -1 could pass for a wrapped one too."""
_JUST_BELOW = -(1 << 24)
"""An unsigned index that ends up this close to 2**32 has gone below 0."""


@describe.register
def _describe(fault: BadAccess) -> FaultFacts:
    operation, lowest, highest = fault.site.operation, int(fault.lowest), int(fault.highest)
    facts = common_facts(fault.count, fault.first, fault.argument)
    if argument := fault.argument:
        size, before, after = argument.element_size, argument.address - argument.start, argument.end - argument.address
        facts["element_range"] = lowest // size, highest // size
        facts["storage_range"] = -(before // size), after // size - 1
        facts |= _stray_cause(lowest, highest, argument) if fault.kind == "out-of-bounds" else {}
        facts |= _view_facts(lowest, argument) if fault.kind == "outside-view" else {}
        if fault.kind == "uninitialized" and (writer := argument.left_by):
            facts |= {"writer_kernel": writer.kernel, "writer_dispatch": writer.dispatch}
            facts["related"] = (RelatedPlace("left unwritten by the store", place_of(writer.store)),)
    return FaultFacts(
        kind=fault.kind,
        place=place_of(fault.site.location),
        memory_space=operation.space,
        access_type=operation.direction,
        instruction=fault.site.instruction,
        bytes=operation.width,
        byte_range=(lowest, highest),
        shared_bytes=int(fault.shared_bytes) if operation.space == "lds" else None,
        **facts,
    )


def _view_facts(lowest: int, argument: Argument) -> dict[str, Any]:
    shape, first = argument.shape, np.array(argument.address + lowest)
    strides = argument.strides or tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))
    owner = next((name for name, view in argument.siblings if not view.excludes(first, 1)), None)
    return {"strides": strides, "details": {"reaches": owner} if owner else {}}


def _stray_cause(lowest: int, highest: int, argument: Argument) -> dict[str, Any]:
    """The facts that say why an access reached these bytes, as far as they show it."""
    size, elements = argument.element_size, prod(argument.shape)
    first, last, room = lowest // size, highest // size, (argument.end - argument.start) // size
    if _has_wrapped(lowest, argument):
        return {"wrapped": True}
    if argument.strides and room and (0 <= first < elements or 0 <= last < elements):
        return {"strides": argument.strides}
    if argument.may_wrap and -_WRAP // 2 <= first <= _FAR_BELOW:
        return {"wrapped": True, "unwrapped": first + _WRAP}
    if room < _WRAP // 2 and _JUST_BELOW <= last - _WRAP < 0:
        return {"wrapped": True, "unwrapped": last - _WRAP}
    return {}


def _has_wrapped(offset: int, argument: Argument) -> bool:
    """Whether an offset, in elements or in bytes, would be inside the argument but for a 32-bit overflow."""
    return any(
        -_WRAP // 2 <= offset // unit <= _FAR_BELOW
        and argument.start <= argument.address + offset + _WRAP * unit < argument.end
        for unit in (argument.element_size, 1)
    )
