"""The facts of a NaN or an infinity that a kernel stored."""

from laneprobe.analyzers.faults import common_facts, describe
from laneprobe.analyzers.places import place_of
from laneprobe.measurements.faults import BadValue
from laneprobe.profiles.faults import FaultFacts


@describe.register
def _describe(fault: BadValue) -> FaultFacts:
    cause, facts = fault.cause, common_facts(fault.count, fault.first, fault.argument)
    if cause.operation == "load" and cause.argument:
        facts["loaded_from"] = cause.argument.name
        if writer := cause.argument.writer:
            facts |= {"writer_kernel": writer.kernel, "writer_dispatch": writer.dispatch}
        if previous := cause.argument.previous:
            facts["previous_dispatch"] = previous.dispatch
    return FaultFacts(
        kind=fault.kind,
        place=place_of(cause.location),
        operation=cause.operation,
        operands=tuple(map(float, cause.operands)),
        result_dtype=cause.dtype or None,
        store=place_of(fault.store),
        **facts,
    )
