"""The costs of several patterns at once, in PTX.

Each pattern is reduced to a few lane masks, which go to the four lanes of its counter, so that the arithmetic serves
all. That settles a global access whose addresses do not fall from lane to lane, and a shared one in which no two lanes
of a group meet in a bank. Any other is *doubtful*.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from laneprobe.engines.nvidia import costs
from laneprobe.engines.nvidia.batches import Pattern
from laneprobe.engines.nvidia.costs import ALL_LANES, WARP, PtxCost
from laneprobe.engines.nvidia.counters import FIELDS
from laneprobe.engines.ptx.accesses import AccessGroup
from laneprobe.isa.nvidia.ptx import PtxFunction
from laneprobe.isa.nvidia.ptx_writer import Code
from laneprobe.targets.cost import PASS_BYTES
from laneprobe.targets.model import BankRule, Target

_HALF_ENDS = 0x80008000


class Captured(NamedTuple):
    """A pattern with the copies of its operands."""

    pattern: Pattern
    group: AccessGroup
    place: int
    """That of its counter among those of the warp's lanes."""

    @property
    def owners(self) -> int:
        return (1 << FIELDS) - 1 << FIELDS * self.place


class JointCosts:
    """Writes straight code for a whole warp, or for the part of one that `members` holds."""

    def __init__(self, code: Code, function: PtxFunction, target: Target, members: str | None = None) -> None:
        self._code, self._function, self._target = code, function, target
        self._is_whole, self._members = members is None, members or str(ALL_LANES)
        self.place, self.bit = self._special("laneid"), self._special("lanemask_eq")
        """This lane's place among those that are here, as a number and as a mask."""
        if members:
            self.place = code.word("popc.b32", code.word("and.b32", members, self._special("lanemask_lt")))
            self.bit = code.word("shl.b32", 1, self.place)

    def of(self, captured: Sequence[Captured]) -> tuple[PtxCost, str]:
        """In each lane, the cost of the pattern that it counts, and whether that is doubtful."""
        is_global = captured[0].pattern.operation.space == "global"
        return self._ordered_sectors(captured) if is_global else self._free_passes(captured)

    @cached_property
    def _gap(self) -> str | int:
        """From this lane to the next that is here. The last one's is 0."""
        if self._is_whole:
            return 1
        code = self._code
        above = code.word(
            "shr.u32", code.word("and.b32", self._members, self._special("lanemask_gt")), self._special("laneid")
        )
        return code.word("max.s32", code.word("bfind.u32", code.word("and.b32", above, code.word("neg.s32", above))), 0)

    def _ballot(self, condition: str | None) -> str:
        return costs.lanes_with(self._code, condition, self._members)

    def _rule(self, own: Captured) -> BankRule:
        return self._target.bank_rules[own.pattern.operation.bank_class]

    def _owns(self, owners: int) -> str:
        code = self._code
        return code.flag("setp.ne.u32", code.word("and.b32", self.bit, owners), 0)

    def _deal(
        self, captured: Iterable[Captured], value_of: Callable[[Captured], str | int], rest: int | None = None
    ) -> str:
        """A register in which each lane has the value of the pattern that it counts, and others `rest` if given."""
        owners: dict[str | int, int] = {}
        for own in captured:
            value = value_of(own)
            owners[value] = owners.get(value, 0) | own.owners
        dealt = self._code.word("mov.b32", owners.popitem()[0] if rest is None else rest)
        for value, lanes in owners.items():
            dealt = self._code.word("selp.b32", value, dealt, self._owns(lanes))
        return dealt

    def _active_lanes(self, captured: Sequence[Captured]) -> str:
        flags = {own.group.accesses[0].lanes_class: own.group.active for own in captured}
        masks = {key: self._ballot(flag) for key, flag in flags.items()}
        return self._deal(captured, lambda own: masks[own.group.accesses[0].lanes_class], rest=0)

    def _busy_runs(self, lanes: str, ends: str) -> str:
        """How many runs of lanes hold an active one, given a bit at each run's last lane. A carry does the search."""
        code = self._code
        inner = code.word("not.b32", ends)
        carried = code.word("add.u32", code.word("and.b32", lanes, inner), inner)
        return code.word("popc.b32", code.word("and.b32", code.word("or.b32", carried, lanes), ends))

    def _ordered_sectors(self, captured: Sequence[Captured]) -> tuple[PtxCost, str]:
        code = self._code
        classes = {own.group.accesses[0].address_class: own for own in captured}
        steps = {key: self._steps(own) for key, own in classes.items()}
        lanes, width = self._active_lanes(captured), self._deal(captured, lambda own: own.group.width)
        sector_ends = self._deal(captured, lambda own: steps[own.group.accesses[0].address_class][0])
        address_ends = self._deal(captured, lambda own: steps[own.group.accesses[0].address_class][1])
        falls = code.word("and.b32", sector_ends, code.word("not.b32", address_ends))
        used, distinct = (
            self._busy_runs(lanes, code.word("or.b32", ends, 1 << 31)) for ends in (sector_ends, address_ends)
        )
        cost = costs.cost_of(code, lanes, used, width, self._target.line_size, distinct)
        return cost, code.flag("setp.ne.u32", code.word("min.u32", falls, lanes), 0)

    def _steps(self, own: Captured) -> tuple[str | int, str | int]:
        """The lanes after which the sector changes, and those after which the address rises.

        Where the address falls or its upper half changes, only the first mask has the bit, as it otherwise never does.
        """
        code, size, shape = self._code, self._target.line_size, own.pattern.shape
        if shape.is_single or shape.step == size:
            return (0, 0) if shape.is_single else (ALL_LANES, ALL_LANES)
        low, high = code.halves(own.group.address)
        if shape.step:
            last = size - shape.step
            if not self._is_whole:
                reached = code.word("mad.lo.u32", self._gap, shape.step, code.word("and.b32", low, size - 1))
                ends = code.flag("setp.ge.u32", reached, size)
            elif shape.step.bit_count() == 1:
                ends = code.flag("setp.eq.u32", code.word("and.b32", code.word("not.b32", low), last), 0)
            else:
                ends = code.flag("setp.ge.u32", code.word("and.b32", low, size - 1), last)
            return self._ballot(ends), ALL_LANES
        next_low, next_high = (
            code.word("shfl.sync.down.b32", half, self._gap, WARP - 1, self._members) for half in (low, high)
        )
        far = code.flag("setp.ne.u32", high, next_high)
        falls = code.flag("setp.lt.or.u32", next_low, low, far)
        leaves = code.flag("setp.ge.or.u32", code.word("xor.b32", low, next_low), size, falls)
        rises = code.flag("setp.gt.and.u32", next_low, low, f"!{far}")
        return self._ballot(leaves), self._ballot(rises)

    def _free_passes(self, captured: Sequence[Captured]) -> tuple[PtxCost, str]:
        code = self._code
        lanes, width = self._active_lanes(captured), self._deal(captured, lambda own: own.group.width)
        used = self._busy_runs(lanes, self._deal(captured, self._group_ends))
        banks = self._deal(captured, self._banks_met)
        doubtful = code.flag("setp.lt.u32", code.word("popc.b32", banks), code.word("popc.b32", lanes))
        if pairing := sum(own.owners for own in captured if self._rule(own).pairs):
            doubtful = code.flag("or.pred", doubtful, code.flag("and.pred", self._may_pair(lanes), self._owns(pairing)))
        return costs.cost_of(code, lanes, used, width, PASS_BYTES), doubtful

    def _may_pair(self, lanes: str) -> str:
        """Idle lanes pair with any address. Three of four neighbours that have different ones rule that out."""
        code = self._code
        threes = code.word("and.b32", lanes, 0x33333333)
        for distance in (1, 2):
            threes = code.word("and.b32", threes, code.word("shr.u32", lanes, distance))
        return code.flag("setp.ne.u32", *(self._busy_runs(own, str(_HALF_ENDS)) for own in (threes, lanes)))

    def _group_ends(self, own: Captured) -> int:
        groups = self._rule(own).groups
        return sum(1 << group[-1] for group in (groups[-1:] if own.pattern.shape.is_single else groups))

    def _banks_met(self, own: Captured) -> str | int:
        """A bit for each bank that each group uses: as many bits as active lanes if there is no conflict."""
        code, (pattern, group, _) = self._code, own
        rule, size = self._rule(own), costs.group_size(self._rule(own))
        if rule.rounds > 1:
            return 0
        is_fixed = self._function.register_type(group.accesses[0].address_class.name) is None
        if pattern.shape.is_single or (size == WARP and rule.broadcasts and is_fixed):
            return ALL_LANES
        bank = code.word("bfe.u32", group.address, costs.slot_shift(group.width), costs.log2(size))
        first_lane = code.word("and.b32", self._special("laneid"), WARP - size)
        bit = code.word("shl.b32", 1, code.word("or.b32", bank, first_lane))
        return code.word(
            "redux.sync.or.b32", code.word("selp.b32", bit, 0, group.active) if group.active else bit, self._members
        )

    def _special(self, name: str) -> str:
        return self._code.word("mov.u32", f"%{name}")
