"""The facts of a copy or a fill that does not fit its allocation."""

from laneprobe.analyzers.faults import describe
from laneprobe.analyzers.places import place_of
from laneprobe.measurements.host_copies import HostOverrun
from laneprobe.profiles.faults import FaultFacts


@describe.register
def _describe(fault: HostOverrun) -> FaultFacts:
    access = f"{fault.direction} of {fault.size:,} bytes {'from' if fault.direction == 'read' else 'to'}"
    allocation = f"{'a freed' if fault.is_freed else 'an'} allocation of {fault.allocation_size:,} bytes"
    start = f", starting at its byte {fault.offset:,}" * bool(fault.offset)
    outcome = (
        "the call returned an error and did nothing"
        if fault.was_refused
        else "only Sanitize's spare bytes let the call succeed"
    )
    fix = "make it before the memory is freed" if fault.is_freed else "check its size and that of the allocation"
    caller = f"; it was called from {fault.caller}, and a build with -g gives the line" * bool(fault.caller)
    return FaultFacts(
        kind="out-of-bounds",
        place=place_of(fault.location),
        count=1,
        memory_space="global",
        access_type=fault.direction,
        byte_range=(fault.offset, fault.offset + fault.size - 1),
        what=f"out-of-bounds {access} {allocation}{start}",
        advice=f"{outcome}, so {fix}{caller}",
        details={"allocation_bytes": fault.allocation_size, "refused": fault.was_refused},
    )
