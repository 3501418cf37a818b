"""What `ptxas` makes of a kernel's accesses to shared memory, found by giving each a line of its own.

nvcc leaves it to `ptxas` to merge neighbouring accesses into wide ones. Counted one by one, they would show conflicts
that the card never has.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from laneprobe.engines.nvidia.accesses import Access, Assembled, Survey, loop_spans, straight_blocks
from laneprobe.engines.nvidia.code import Edit, edited
from laneprobe.engines.nvidia.native.loading import NoPtxas, without_lines
from laneprobe.engines.nvidia.native.machine import Instruction, instructions_by_line
from laneprobe.engines.nvidia.ptx import Function, parse
from laneprobe.measurements.selection import Selection
from laneprobe.targets.model import Target

_OTHER_LINE, _FIRST_LINE = 1, 2
_TYPES = {2: "b16", 4: "b32", 8: "v2.b32", 16: "v4.b32"}
_ACROSS_TRIPS = "how ptxas merges this access with other trips of its loop, so it is counted unmerged"
_RETRIES = "the retries of this atomic, which the card makes as a loop of compare-and-swap"


class _Seen(NamedTuple):
    access: Access
    instructions: Sequence[Instruction]

    @property
    def widths(self) -> set[int]:
        """Several if it was copied, and none if it was merged into another."""
        return {one.moved_bytes for one in self.instructions} - {0}


def as_assembled(ptx: str, target: Target, assemble: Callable[[str], bytes]) -> dict[int, Assembled]:
    """By the start of each statement that changed. `assemble` must keep line information."""
    entry = next(one for one in parse(ptx, None) if one.kind == "entry")
    stretches = Survey(target, Selection(), sinks_loads=False).stretches(entry)
    accesses = [one for stretch in stretches for one in stretch.accesses if one.statement.space == "shared"]
    accesses = [one for one in accesses if one.statement.verb in ("ld", "st", "atom", "red")]
    if not accesses:
        return {}
    try:
        by_line = instructions_by_line(assemble(_numbered(ptx, entry, accesses)), entry.name)
    except NoPtxas as error:
        reason = f"whether ptxas merges this access with others, as {error}; it is counted as written"
        return {one.statement.start: Assembled(one.statement.opcode, reason) for one in accesses}
    seen = {one.statement.start: _Seen(one, by_line.get(at, ())) for at, one in enumerate(accesses, _FIRST_LINE)}
    changes = {start: change for start, one in seen.items() if (change := _atomic(one))}
    loops = loop_spans(entry)
    for block in straight_blocks(entry):
        families: dict[object, list[_Seen]] = {}
        for one in (seen[statement.start] for statement in block if statement.start in seen):
            key = one.access.statement.verb, one.access.address_class[:2], one.access.lanes_class
            families.setdefault(key, []).append(one)
        for family in families.values():
            changes |= _merged(family, any(start <= block[0].start <= end for start, end in loops))
    return changes


def _numbered(ptx: str, entry: Function, accesses: Sequence[Access]) -> str:
    """Marks stand in for the new lines until the old ones are gone."""
    edits = [Edit(entry.body_start, entry.body_start, f"\n@@{_OTHER_LINE}\n")]
    for line, (_, _, statement, *_) in enumerate(accesses, _FIRST_LINE):
        edits += [Edit(statement.start, statement.start, f"\n@@{line}\n")]
        edits += [Edit(statement.end, statement.end, f"\n@@{_OTHER_LINE}\n")]
    return re.sub(r"@@(\d+)", r".loc 1 \1 1", without_lines(edited(ptx, edits))) + '\n.file 1 "accesses"\n'


def _atomic(seen: _Seen) -> Assembled | None:
    statement = seen.access.statement
    if statement.verb not in ("atom", "red") or ".cas" in statement.opcode:
        return None
    if any(one.is_swap for one in seen.instructions):
        return Assembled(statement.opcode, _RETRIES)
    return Assembled(f"{statement.opcode}.joined") if any(one.joins_lanes for one in seen.instructions) else None


def _merged(family: Sequence[_Seen], is_in_loop: bool) -> Mapping[int, Assembled]:
    """A family differs only by constant offsets."""
    gone = [one.access for one in family if not one.widths and one.access.statement.verb in ("ld", "st")]
    kept = {(one.access.distance, one.access.operation.width) for one in family if one.widths}
    # Of two accesses to the same bytes, one may serve for both.
    changes = {one.statement.start: Assembled("") for one in gone if (one.distance, one.operation.width) in kept}
    for wide in (one for one in family if max(one.widths, default=0) > one.access.operation.width):
        statement, width = wide.access.statement, max(wide.widths)
        members = [one for one in gone if abs(one.distance - wide.access.distance) < width]
        covered = sum({one.distance: one.operation.width for one in (wide.access, *members)}.values())
        if len(wide.widths) > 1 or (is_in_loop and 2 * covered <= width):
            changes[statement.start] = Assembled(statement.opcode, _ACROSS_TRIPS)
        else:
            changes |= {one.statement.start: Assembled("") for one in members}
            changes[statement.start] = Assembled(f"{statement.verb}.shared.{_TYPES[width]}")
    return changes
