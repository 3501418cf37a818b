"""How reports show a place in the source."""

from collections.abc import Iterator

from laneprobe.errors import printable
from laneprobe.profiles.reader import Profile
from laneprobe.profiles.records import Kernel, Place
from laneprobe.reports.section import Fields


def context(profile: Profile, place: Place, kernel: Kernel) -> Iterator[str]:
    """The line with a mark under the column, its callee and callers, and what the kernel was made from."""
    if (text := profile.source_line(place.frame)) is not None:
        yield text.strip().replace("\t", " ")
        # Columns count bytes from 1.
        before = text.encode()[: max(place.frame.column - 1, 0)].decode(errors="ignore")
        yield " " * len(printable(before.lstrip().replace("\t", " "))) + "^"
    yield from (f"inside {frame.source_file}:{frame.line}" for frame in place.inlined_from[-1:])
    yield from (f"called from {frame.source_file}:{frame.line}" for frame in place.called_from)
    if kernel.origin and kernel.origin.operations:
        nodes = f" (source nodes: {', '.join(kernel.origin.source_nodes)})" * bool(kernel.origin.source_nodes)
        yield f"made by torch.compile from {', '.join(kernel.origin.operations)}{nodes}"


def gaps(profile: Profile, kernel: Kernel) -> list[Fields]:
    """The instructions that were not measured, for JSON."""
    return [
        gap.place.frame._asdict() | {"isa_instruction": gap.instruction, "reason": gap.reason}
        for gap in profile.gaps_of(kernel)
    ]
