"""What `ptxas` makes of a kernel's memory accesses, so that the probes count what the GPU runs.

Probes go into PTX, but `ptxas` drops, merges, splits and moves the accesses that PTX has. So the original kernel is
assembled once more with a line number for each statement, which leaves its machine code (SASS) as it was.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from laneprobe.engines.ptx.accesses import AccessPart, Assembled, LoadPlace, PtxAccess, SiteFinder, is_straight
from laneprobe.errors import LaneprobeError
from laneprobe.isa.control_flow import ControlFlow
from laneprobe.isa.graphs import reachable
from laneprobe.isa.nvidia import sass
from laneprobe.isa.nvidia.numbering import numbered
from laneprobe.isa.nvidia.ptx import PtxFunction, Statement, jumps, parse
from laneprobe.isa.nvidia.sass import NEWEST_CAPABILITY, SassInstruction, machine_code
from laneprobe.measurements.selection import Selection
from laneprobe.targets.model import Target

_WIDEST = 32
_TYPES = {1: "b8", 2: "b16", 4: "b32", 8: "v2.b32", 16: "v4.b32", 32: "v8.b32"}
_TYPE = re.compile(r"(\.v\d)?\.(?:[bsuf]|bf)\d+(x2)?\b")
_ACROSS_TRIPS = "ptxas shares it between the trips of its loop"
_ACROSS_BRANCHES = "ptxas merged it with an access in another branch"
_UNMATCHED = "its machine code could not be matched to it"
_RETRIES = "the GPU retries this atomic in a loop of compare-and-swap"
_FEWER_LANES = "ptxas leaves out lanes that do not use its result"
_MORE_LANES = "ptxas moved it out of its branch"
_REGROUPED = "ptxas unrolled its loop, whose trips may differ from lane to lane"
_SPLIT = "the kernel may wait in a loop, so probes can leave its warps split"
_IN_FUNCTION = "it is in a function that was not inlined, where it is counted as written"
_HAS_EFFECTS = re.compile(r"(atom|bar|barrier|call|shfl|vote|match|redux|mma|wmma|wgmma|ldmatrix|movmatrix|bra|brx)\b")
_BY_LANE = re.compile(r"%(tid|laneid|lanemask)")

_Condition = tuple[frozenset[int], str | None]
"""The branches around a statement, and a predicate."""


class SassListing:
    """PTX statements beside the machine instructions that each became. A statement's index is its line less one."""

    def __init__(self, ptx: str, entry: PtxFunction, capability: int, assemble: Callable[[str], bytes]) -> None:
        self.function, self.statements = entry, entry.statements
        self.capability, self.cubin = capability, assemble(numbered(ptx, entry))
        self.code = sass.instructions(self.cubin, entry.name)
        self.written = ControlFlow(len(self.statements), jumps(entry))
        self.machine = sass.control_flow(self.code, capability)
        self._indexes = {statement.start: at for at, statement in enumerate(self.statements)}
        self._made: dict[int, list[SassInstruction]] = {}
        for instruction in self.code:
            if self.machine.is_reachable(instruction.at):
                self._made.setdefault(instruction.line - 1, []).append(instruction)

    def index(self, statement: Statement) -> int:
        return self._indexes[statement.start]

    def made_of(self, at: int) -> Sequence[SassInstruction]:
        return self._made.get(at, ())

    def strays(self) -> set[str]:
        """The verbs of the accesses that have the line of a statement which makes none."""
        return {
            instruction.verb
            for at, made in self._made.items()
            for instruction in made
            if instruction.verb and not (at >= 0 and _may_reach_memory(self.statements[at]))
        }


def _may_reach_memory(statement: Statement) -> bool:
    return statement.verb == "call" or any(operand.startswith("[") for operand in statement.operands)


@dataclass
class Matched:
    """An access with its machine instructions. An unrolled loop has a copy of them for each trip."""

    access: PtxAccess
    at: int
    """The index of its statement."""
    made: list[SassInstruction]

    @property
    def verb(self) -> str:
        return _verb(self.access)

    @property
    def is_move(self) -> bool:
        return self.verb in ("ld", "st")

    @property
    def is_load(self) -> bool:
        return self.verb in ("ld", "ldmatrix")

    @property
    def width(self) -> int:
        return self.access.operation.width

    @cached_property
    def pieces(self) -> list[tuple[int, int]]:
        """The offset and the width of each instruction of one copy."""
        if not self.is_move:
            return [(0, self.width)] * bool(self.made)
        return sorted({(made.offset % self.width * (made.width < self.width), made.width) for made in self.made})

    @property
    def widest(self) -> int:
        return max(width for _, width in self.pieces)

    @property
    def copies(self) -> int:
        return len(self.made) // len(self.pieces) if self.made else 0

    def is_like(self, other: "Matched") -> bool:
        """Whether one instruction could serve for both."""
        own, others = self.access.operation, other.access.operation
        return own.space == others.space and own.direction in ("read", others.direction)


def matched(listing: SassListing, blocks: Iterable[Iterable[PtxAccess]]) -> Iterator[list[Matched]]:
    """For each block of straight code, its accesses."""
    for block in blocks:
        found = []
        for access in {access.statement.start: access for access in block}.values():
            at = listing.index(access.statement)
            made = [instruction for instruction in listing.made_of(at) if instruction.verb == _verb(access)]
            found.append(Matched(access, at, made))
        for gone in (access for access in found if access.is_move and not access.made):
            _take_back(listing, gone, found)
        yield found


def _verb(access: PtxAccess) -> str:
    """Its kind of access, in the words of `SassInstruction.verb`."""
    return {"ldu": "ld", "red": "atom"}.get(access.statement.verb, access.statement.verb)


def _take_back(listing: SassListing, gone: Matched, block: Sequence[Matched]) -> None:
    """Returns an access's instructions to it from a neighbour. Two that are merged and split again share one line."""
    for holder in _neighbours(gone, block, _WIDEST):
        distance = gone.access.distance - holder.access.distance
        places = {
            (listing.machine.block(instruction.at), instruction.base, instruction.offset + distance)
            for instruction in holder.made
        }
        own = [
            instruction
            for instruction in holder.made
            if (listing.machine.block(instruction.at), instruction.base, instruction.offset) in places
        ]
        if own and abs(distance) >= holder.width:
            gone.made, holder.made = own, [instruction for instruction in holder.made if instruction not in own]
            return


def _neighbours(centre: Matched, block: Sequence[Matched], reach: int) -> Iterator[Matched]:
    """The accesses of its kind, itself included, that are known to be less than `reach` bytes away."""

    def family(access: PtxAccess) -> object:
        return access.address_class[:2], access.lanes_class, access.statement.verb, access.statement.space

    own = family(centre.access)
    near = (other for other in block if abs(other.access.distance - centre.access.distance) < reach)
    return (other for other in near if family(other.access) == own)


class Widths:
    """Finds what each access became: nothing, the same, a wider instruction shared with others, or narrower ones."""

    def __init__(self, listing: SassListing, blocks: Sequence[Sequence[Matched]]) -> None:
        self._listing, self._blocks, self._strays = listing, blocks, listing.strays()

    def changes(self) -> dict[int, Assembled]:
        """By the index of the statement."""
        changes: dict[int, Assembled] = {}
        for block in self._blocks:
            copies = max((access.copies for access in block if access.verb != "atom"), default=1)
            changes |= {access.at: self._gone(access, block) for access in block if not access.made}
            for access in (access for access in block if access.made):
                changes[access.at] = change = self._kept(access, block, copies)
                if change.may_differ and access.widest > access.width:
                    # It is counted as written, so those that it may serve must be too.
                    changes |= {
                        other.at: change for other in _neighbours(access, block, access.widest) if not other.made
                    }
        return changes

    def _gone(self, gone: Matched, block: Sequence[Matched]) -> Assembled:
        """How to count an access that has no machine instruction: not at all, unless another branch may run it."""
        statement, flow, readers = gone.access.statement, self._listing.written, self._listing.function.readers
        if gone.verb in self._strays or (gone.verb == "atom" and not statement.guard):
            return Assembled(may_differ=_UNMATCHED)
        is_dead = bool(statement.writes) and not any(name in readers for name in statement.writes)
        if is_dead or not flow.deciders(gone.at) or any(access.made and gone.is_like(access) for access in block):
            return Assembled([])
        earlier = (
            access for other in self._blocks for access in other if access.made and flow.dominates(access.at, gone.at)
        )
        if any(gone.is_like(kept) and kept.access.base == gone.access.base for kept in earlier):
            return Assembled([])
        return Assembled(may_differ=_ACROSS_BRANCHES)

    def _kept(self, kept: Matched, block: Sequence[Matched], copies: int) -> Assembled:
        opcode, listing = kept.access.statement.opcode, self._listing
        if kept.verb == "atom":
            return self._atomic(kept)
        depth = len(listing.written.loops(kept.at))
        is_hoisted = kept.copies == 1 and len(listing.machine.loops(kept.made[0].at)) < depth
        if depth and (is_hoisted or kept.copies < copies):
            return Assembled(may_differ=_ACROSS_TRIPS)
        if not depth and len({listing.machine.block(instruction.at) for instruction in kept.made}) < kept.copies:
            return Assembled(may_differ=_UNMATCHED)
        if kept.pieces == [(0, kept.width)]:
            return Assembled()
        if kept.widest >= kept.width and depth:
            members = [access for access in _neighbours(kept, block, kept.widest) if access is kept or not access.made]
            covered = sum({member.access.distance: member.width for member in members}.values())
            if len(kept.pieces) > 1 or 2 * covered <= kept.widest:
                return Assembled(may_differ=_ACROSS_TRIPS)
        elif kept.widest >= kept.width and len(kept.pieces) > 1:
            return Assembled(may_differ=_UNMATCHED)
        return Assembled([AccessPart(_TYPE.sub(f".{_TYPES[width]}", opcode), offset) for offset, width in kept.pieces])

    def _atomic(self, atomic: Matched) -> Assembled:
        opcode, made = atomic.access.statement.opcode, self._listing.made_of(atomic.at)
        if ".cas" not in opcode and any(instruction.is_swap for instruction in made):
            return Assembled(may_differ=_RETRIES)
        is_joined = atomic.access.statement.space == "shared" and any(instruction.joins_lanes for instruction in made)
        return Assembled([AccessPart(f"{opcode}.joined")] if is_joined and ".cas" not in opcode else None)


class ActiveLanes:
    """Finds which lanes run each access.

    `ptxas` may move a load behind a branch, or give it a predicate, so that only the lanes which use its result run it.
    It never does that to a write. So a load that stands beside a write in the machine code, under the same predicate,
    is counted under that write's condition. With no such write, the condition is the one that all its uses share.
    """

    def __init__(self, listing: SassListing, blocks: Sequence[Sequence[Matched]]) -> None:
        self._listing, self._function = listing, listing.function
        self._written, self._machine = listing.written, listing.machine
        self._guards = {statement.guard.lstrip("!") for statement in listing.statements if statement.guard}
        self._writes: dict[int, list[Matched]] = {}
        """By the block of their first machine instruction."""
        for access in (access for block in blocks for access in block if access.made and not access.is_load):
            self._writes.setdefault(self._machine.block(access.made[0].at), []).append(access)

    def change(self, access: Matched) -> Assembled:
        """For an access that has machine instructions."""
        if self._may_stay_split:
            return Assembled(may_differ=_SPLIT)
        if self._is_regrouped(access):
            return Assembled(may_differ=_REGROUPED)
        writes = self._writes.get(self._machine.block(access.made[0].at), ())
        beside = [write for write in writes if write is not access and self._runs_with(access, write)]
        if self._left_its_branch(access, beside):
            return Assembled(may_differ=_MORE_LANES)
        return self._narrowed(access, beside) if access.is_load else Assembled()

    def _narrowed(self, load: Matched, beside: Sequence[Matched]) -> Assembled:
        """Where to count a load that `ptxas` may have given a predicate, or moved behind a branch."""
        own = self._condition(LoadPlace(load.access.statement, load.access.statement.guard))
        passed = {self._branches_passed(load, instruction) for instruction in load.made}
        has_guard, is_sunk = any(instruction.guard is not None for instruction in load.made), any(passed)
        gained_guard = has_guard and own[1] is None
        if not (is_sunk or has_guard):
            return Assembled()
        # A write that lacks the load's predicate tells only of the branches around both.
        alike = [write for write in beside if (write.made[0].guard is not None) == has_guard]
        writes = [write.access.statement for write in alike or (beside if is_sunk and not gained_guard else ())]
        places = [LoadPlace(write, self._guard(write.guard)) for write in writes]
        if own in map(self._condition, places):
            return Assembled()
        places = [place for place in places if self._written.dominates(load.at, self._listing.index(place.before))]
        uses = self._common_use(load, own) if gained_guard else []
        in_every_copy = all(made.guard is not None for made in load.made)
        if gained_guard and not (is_sunk or places) and (self._has_predicated_branch(load) or not in_every_copy):
            # Its own branch explains the predicate, or an unrolled loop's odd trip does. A select may be in it too.
            places = [use for use in uses if in_every_copy and self._is_vanished_select(use.before)]
            if not places:
                return Assembled(may_differ=_FEWER_LANES if uses else None)
        elif gained_guard and in_every_copy:
            places += uses
        elif is_sunk and not gained_guard and len(passed) == 1:
            places += self._behind(load, *passed)
        place = next((place for place in places if self._may_move(load, place)), None)
        return Assembled(place=place, may_differ=_FEWER_LANES if not place and (is_sunk or gained_guard) else None)

    def _common_use(self, load: Matched, own: _Condition) -> list[LoadPlace]:
        """The first use of its result, if all are under one condition that is narrower than the load's."""
        uses = sorted(self._uses(load), key=lambda use: use.before.start)
        conditions = set(map(self._condition, uses))
        is_narrower = all(condition != own and condition[0] >= own[0] for condition in conditions)
        return uses[:1] if len(conditions) == 1 and is_narrower else []

    def _behind(self, load: Matched, branches: frozenset[int]) -> Iterator[LoadPlace]:
        """Where the lanes that pass these branches, or meet these guards, go on to use its result."""
        flow, statements, uses = self._written, self._listing.statements, list(self._uses(load))
        for branch in branches:
            guarded = LoadPlace(statements[branch], statements[branch].guard)
            if flow.deciders(branch) | {branch} != flow.deciders(load.at) | branches:
                continue
            if not flow.targets(branch) and {use.guard for use in uses} == {guarded.guard}:
                yield guarded
            for start in flow.targets(branch):
                first = next((at for at in range(start, len(statements)) if statements[at].opcode != ":"), start)
                leads_to_uses = all(flow.dominates(first, self._listing.index(use.before)) for use in uses)
                if leads_to_uses and flow.deciders(first) == flow.deciders(load.at) | branches:
                    yield LoadPlace(statements[first], None)

    def _runs_with(self, access: Matched, write: Matched) -> bool:
        """Whether in each copy the write is in the same block, with the same predicate or none."""
        copies = access.made[:: len(access.pieces)]
        return len(copies) == len(write.made) and all(
            self._machine.block(own.at) == self._machine.block(other.at)
            and (other.guard is None) == (write.made[0].guard is None)
            and (other.guard is None or self._share_guard(own, other))
            for own, other in zip(copies, write.made, strict=True)
        )

    def _share_guard(self, first: SassInstruction, second: SassInstruction) -> bool:
        between = self._listing.code[min(first.at, second.at) : max(first.at, second.at)]
        return first.guard == second.guard and not any(
            instruction.sets((first.guard or 0) % 8) for instruction in between
        )

    def _branches_passed(self, load: Matched, instruction: SassInstruction) -> frozenset[int]:
        """The statements after it whose branches it now depends on. Unrolling puts a loop's own exits there."""
        statements = self._listing.statements
        origins = {self._listing.code[branch].line - 1 for branch in self._machine.deciders(instruction.at)}
        later = (at for at in origins - {-1, load.at} if statements[at].guard and self._written.dominates(load.at, at))
        return frozenset(at for at in later if load.copies == 1 or not self._written.targets(at))

    def _has_predicated_branch(self, load: Matched) -> bool:
        """Whether a branch around it in the PTX is none in the machine code, which would explain a predicate."""
        kept = {self._listing.code[branch].line - 1 for branch in self._machine.deciders(load.made[0].at)}
        return not self._written.deciders(load.at) <= kept

    def _is_vanished_select(self, statement: Statement) -> bool:
        made = self._listing.made_of(self._listing.index(statement))
        return statement.verb == "selp" and not any(instruction.is_select for instruction in made)

    def _left_its_branch(self, access: Matched, beside: Sequence[Matched]) -> bool:
        own = self._written.deciders(access.at)
        if not own or any(instruction.guard is not None for instruction in access.made):
            return False
        others = [self._written.deciders(write.at) for write in beside if not write.access.statement.guard]
        is_unconditional = not any(self._machine.deciders(instruction.at) for instruction in access.made)
        return own not in others and (is_unconditional or any(other < own for other in others))

    def _is_regrouped(self, access: Matched) -> bool:
        """Whether unrolling may put other lanes together in a trip, as it does when their trip counts differ."""
        if len({self._machine.loops(instruction.at) for instruction in access.made}) < 2:
            return False
        return self._has_uneven_trips(self._written.loops(access.at))

    @cached_property
    def _may_stay_split(self) -> bool:
        """Whether probes may leave a warp split. `converged_cubin` cannot prevent it in a kernel that has a `YIELD`."""
        code = self._listing.code
        if not (any(instruction.is_yield for instruction in code) and any(instruction.is_call for instruction in code)):
            return False
        return self._has_uneven_trips(
            {loop for at in range(len(self._listing.statements)) for loop in self._written.loops(at)}
        )

    def _has_uneven_trips(self, loops: Iterable[int]) -> bool:
        exits = (branch for loop in loops for branch in self._written.exits(loop))
        return any((self._listing.statements[at].guard or "").lstrip("!") in self._by_lane for at in exits)

    @cached_property
    def _by_lane(self) -> set[str]:
        """The registers whose values may differ within a warp."""
        starts = (
            name
            for statement in self._listing.statements
            if statement.verb == "atom" or any(map(_BY_LANE.match, statement.reads))
            for name in statement.writes
        )
        readers = self._function.readers
        return set(reachable(starts, lambda name: (result for user in readers.get(name, ()) for result in user.writes)))

    def _uses(self, load: Matched) -> Iterator[LoadPlace]:
        """Where its result ends up, past the arithmetic that can move with it, and under which predicate."""
        home, seen = self._written.deciders(load.at), set(load.access.statement.writes)
        waiting = list(seen)
        while waiting:
            name = waiting.pop()
            for reader in self._function.readers.get(name, ()):
                operands, guard = reader.operands, reader.guard
                if reader.verb == "selp" and not guard and operands[1:].count(name) == 1 and name != operands[3]:
                    yield LoadPlace(reader, "!" * (operands[2] == name) + operands[3])
                elif guard or not self._is_pure(reader) or self._written.deciders(self._listing.index(reader)) != home:
                    yield LoadPlace(reader, self._guard(guard))
                else:
                    waiting += set(reader.writes) - seen
                    seen.update(reader.writes)

    def _is_pure(self, statement: Statement) -> bool:
        writers = self._function.writers
        is_data = all(len(writers.get(name, ())) == 1 and name not in self._guards for name in statement.writes)
        return bool(statement.writes) and is_data and not _HAS_EFFECTS.match(statement.opcode)

    def _may_move(self, load: Matched, place: LoadPlace) -> bool:
        """Whether each lane that gets there ran the load once, and still has its address and its predicate."""
        flow, at, statement = self._written, self._listing.index(place.before), load.access.statement
        if statement.depth or not is_straight(place.before):
            return False
        names = load.access.base, (statement.guard or "").lstrip("!")
        writers = (self._listing.index(writer) for name in names for writer in self._function.writers.get(name, ()))
        is_lost = any(flow.dominates(load.at, writer) and not flow.dominates(at, writer) for writer in writers)
        return flow.dominates(load.at, at) and flow.loops(at) == flow.loops(load.at) and not is_lost

    def _condition(self, place: LoadPlace) -> _Condition:
        return self._written.deciders(self._listing.index(place.before)), self._guard(place.guard)

    def _guard(self, guard: str | None) -> str | None:
        """None for one that is always true, which Triton gives to an access with no mask."""
        writers = self._function.writers.get(guard or "", ())
        is_true = bool(writers) and all(
            statement.verb == "mov" and statement.operands[1] in ("-1", "1") for statement in writers
        )
        return None if is_true else guard


def as_assembled(
    ptx: str,
    target: Target,
    assemble: Callable[[str], bytes],
    original: bytes | None = None,
    may_differ: str | None = None,
) -> dict[int, Assembled]:
    """What each access became, by its start. `assemble` must keep line information, and give the `original`'s code.

    If it may not, `may_differ` says why, and marks every access that has no reason of its own.
    """
    changes: dict[int, Assembled] = {}
    for function in parse(ptx, None):
        stretches = SiteFinder(target, Selection()).stretches(function)
        accesses = sorted(
            (access for own in stretches for access in own.accesses), key=lambda access: access.statement.start
        )
        doubt = _IN_FUNCTION
        if accesses and function.kind == "entry":
            try:
                changes |= _of_kernel(listing_of(ptx, function, target, assemble, original), accesses, may_differ)
                continue
            except LaneprobeError as error:
                doubt = f"it is counted as written, because {error}"
        changes |= {access.statement.start: Assembled(may_differ=doubt) for access in accesses}
    return changes


def listing_of(
    ptx: str, entry: PtxFunction, target: Target, assemble: Callable[[str], bytes], original: bytes | None
) -> SassListing:
    if (capability := int(target.name.removeprefix("sm_"))) > NEWEST_CAPABILITY:
        raise LaneprobeError(f"laneprobe cannot read the machine code of {target.name}")
    listing = SassListing(ptx, entry, capability, assemble)
    if not any(instruction.line for instruction in listing.code):
        raise LaneprobeError("ptxas gave no line information")
    if original and machine_code(original, entry.name) != [
        instruction._replace(line=0) for instruction in listing.code
    ]:
        raise LaneprobeError("ptxas does not make the same machine code again")
    return listing


def _of_kernel(listing: SassListing, accesses: list[PtxAccess], may_differ: str | None) -> dict[int, Assembled]:
    by_block: dict[int, list[PtxAccess]] = {}
    for access in accesses:
        by_block.setdefault(listing.written.block(listing.index(access.statement)), []).append(access)
    blocks = list(matched(listing, by_block.values()))
    changes, lanes = Widths(listing, blocks).changes(), ActiveLanes(listing, blocks)
    for kept in (access for block in blocks for access in block if access.made):
        change, own = changes[kept.at], lanes.change(kept)
        changes[kept.at] = Assembled(change.parts, own.place, change.may_differ or own.may_differ or may_differ)
    return {listing.statements[at].start: change for at, change in changes.items() if change != Assembled()}
