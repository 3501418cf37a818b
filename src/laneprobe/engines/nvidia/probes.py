"""The probe of a batch of accesses. It tries three ways to count, each slower and more general than the one before.

1. If the batch's cost is known or guessed, it checks what that cost rests on, and counts one execution.
2. A whole warp reduces each pattern to a few lane masks, hands those to the four lanes of its counter, and works out
   all costs at once. That settles a global access whose addresses do not fall from lane to lane, and a shared one in
   which no two lanes of a group meet in a bank.
3. Other accesses, those that may make a sample, and those of a warp that has diverged go to `costs` one by one.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

from laneprobe.engines.nvidia import costs
from laneprobe.engines.nvidia.batches import Batch, BatchPlan, Pattern
from laneprobe.engines.nvidia.costs import ALL_LANES, WARP, PtxCost
from laneprobe.engines.nvidia.counters import FIELDS, ROWS, packed_fields
from laneprobe.engines.nvidia.samples import SampleLayout, SampleWriter
from laneprobe.engines.ptx.accesses import AccessGroup
from laneprobe.engines.ptx.registers import COUNTERS
from laneprobe.isa.nvidia.ptx import PtxFunction
from laneprobe.isa.nvidia.ptx_writer import Code
from laneprobe.measurements.selection import Span
from laneprobe.targets.cost import PASS_BYTES
from laneprobe.targets.model import BankRule, Target

_MOST_IN_REGISTERS = 1 << 31
"""Once a 32-bit sum has come this far, the warp adds straight to memory."""


@dataclass
class Probe:
    hot: str
    cold: str
    """Reached only by a branch from `hot`, to which it returns."""


class _Captured(NamedTuple):
    """A pattern with the copies of its operands."""

    pattern: Pattern
    group: AccessGroup
    place: int
    """That of its counter among those of the warp's lanes."""

    @property
    def owners(self) -> int:
        return (1 << FIELDS) - 1 << FIELDS * self.place


class ProbeWriter:
    """Writes the probes of one function."""

    def __init__(
        self,
        code: Code,
        function: PtxFunction,
        target: Target,
        plan: BatchPlan,
        samples: SampleLayout | None,
        skips_blocks: bool,
    ) -> None:
        self._code, self._function, self._target, self._plan = code, function, target, plan
        self._skips_blocks = skips_blocks
        self._sampler = SampleWriter(code, function, samples) if samples else None
        self._row = code.register("b32")
        """The place of this SM's row, in words."""
        self.banks: dict[int, str] = {}
        """The registers that hold a word of the row in each lane, by the first lane's word."""

    def probe(self, batch: Batch, groups: Sequence[AccessGroup]) -> Probe:
        """`groups` have the operands of the batch's patterns."""
        code, first = self._code, batch.first_counter
        captured = [
            _Captured(own, group, own.counter - first) for own, group in zip(batch.patterns, groups, strict=True)
        ]
        slow, done, hot = code.new_label(), code.new_label(), ""
        if batch.known is not None:
            holds = self._count_known(batch, captured, general := code.new_label())
            code.place(done)
            hot = code.take()
            code.place(general)
        unsettled = code.word("mov.b32", ALL_LANES)
        if not batch.is_single:
            code.line("bra.uni", slow, when=code.flag("setp.ne.u32", code.word("activemask.b32"), ALL_LANES))
        if batch.known is not None:
            self._note_if_sampled(batch, holds)
        if not batch.is_single:
            self._count_together(batch, captured, unsettled, slow)
            if hot:
                code.line("bra.uni", done)
            else:
                code.place(done)
                hot = code.take()
        code.place(slow)
        for own in captured:
            self._settle(batch, own, unsettled)
        code.line("bra.uni", done)
        return Probe(hot, code.take())

    def prologue(self, spans: Sequence[Span | None]) -> None:
        """To be written last."""
        code = self._code
        code.line(
            "mul.lo.u32", self._row, code.word("and.b32", self._special("smid"), ROWS - 1), self._plan.layout.words
        )
        for word in self.banks:
            self.clear(word)
        if self._sampler:
            self._sampler.prologue(spans)

    def clear(self, word: int) -> None:
        self._code.line("mov.b32", self.banks[word], 0)

    def flush(self, word: int) -> None:
        """Adds a bank to memory. Each lane acts alone, so this is right wherever it stands."""
        self._add_to_memory(word, self._special("laneid"), self.banks[word])

    def words_of(self, batch: Batch) -> list[int]:
        """The keys of the batch's banks."""
        known = [] if batch.known is None else [self._plan.known_words + batch.known // WARP * WARP]
        return known + [FIELDS * batch.first_counter] * batch.has_bank

    def _bank(self, word: int) -> str:
        if word not in self.banks:
            self.banks[word] = self._code.register("b32")
        return self.banks[word]

    def _count_known(self, batch: Batch, captured: Sequence[_Captured], general: str) -> list[str]:
        """Each lane of a bank counts one batch. Where a divergent warp lacks that lane, its lowest adds to memory.

        It gives the conditions that every lane must meet for the known cost to hold.
        """
        assert batch.known is not None and self._sampler
        code, word, owner = self._code, self.words_of(batch)[0], batch.known % WARP
        bank, members, is_sampled = self._bank(word), code.word("activemask.b32"), self._sampler.is_sampled(batch)
        guards = [own.group.active for own in captured if own.pattern.is_conditional and own.group.active]
        ran: str | int = 1
        if batch.is_single and guards:
            ran = code.word("min.u32", code.word("vote.sync.ballot.b32", guards[0], members), 1)
            is_sampled, guards = code.flag("setp.eq.or.u32", ran, 0, is_sampled), []
        holds = self._all([*guards, *self._alignments(captured), *self._whole_sectors(captured, members)])
        has_room = [code.flag("setp.lt.u32", bank, _MOST_IN_REGISTERS)] if batch.in_loop else []
        takes_parts = batch.is_single and batch.may_diverge
        lanes = costs.lanes_if_all(code, *self._all([is_sampled, *holds, *has_room]), batch.may_diverge)
        code.line("bra.uni", general, when=code.flag("setp.ne.u32", lanes, members if takes_parts else ALL_LANES))
        code.line("add.u32", bank, bank, ran, when=code.flag("setp.eq.u32", self._special("laneid"), owner))
        if takes_parts:
            ahead = code.word("and.b32", members, code.word("or.b32", self._special("lanemask_lt"), 1 << owner))
            self._add_to_memory(word + owner, 0, code.word("selp.b32", ran, 0, code.flag("setp.eq.u32", ahead, 0)))
        return holds

    def _note_if_sampled(self, batch: Batch, holds: Sequence[str]) -> None:
        """Only a warp that had the known cost looks, as the others may be all that there ever are."""
        assert self._sampler
        code, past = self._code, self._code.new_label()
        for condition in holds:
            code.line("bra.uni", past, when="!" + code.flag("vote.sync.all.pred", condition, ALL_LANES))
        self._sampler.note_if_sampled(batch)
        code.place(past)

    def _all(self, conditions: Sequence[str]) -> list[str]:
        """The conditions as one, if there are any."""
        return [reduce(partial(self._code.flag, "and.pred"), conditions)] if conditions else []

    def _whole_sectors(self, captured: Sequence[_Captured], members: str) -> list[str]:
        """The conditions under which a guessed cost holds: each two lanes fill a sector, which no others share."""
        code, size = self._code, self._target.line_size
        if not captured[0].pattern.shape.is_guess:
            return []
        lane, rises = self._special("laneid"), []
        starts, lows, highs = (code.word("mov.b32", 0) for _ in range(3))
        for own in captured:
            low, high = code.halves(own.group.address)
            last_low, last_high = (code.word("shfl.sync.up.b32", half, 1, 0, members) for half in (low, high))
            rises.append(code.flag("setp.gt.u32", low, last_low))
            starts = code.word("or.b32", starts, low)
            lows = code.word("or.b32", lows, code.word("xor.b32", low, last_low))
            highs = code.word("or.b32", highs, code.word("xor.b32", high, last_high))
        is_second = code.flag("setp.ne.u32", code.word("and.b32", lane, 1), 0)
        astray = code.word("or.b32", code.word("xor.b32", lows, size // 2), highs)
        astray = code.word("selp.b32", astray, code.word("and.b32", starts, size - 1), is_second)
        return [code.flag("setp.eq.u32", astray, 0), code.flag("setp.eq.or.u32", lane, 0, *self._all(rises))]

    def _alignments(self, captured: Sequence[_Captured]) -> list[str]:
        """The condition, if there is any, that the first lane's addresses are aligned as the known costs need."""
        code, period = self._code, max(own.pattern.shape.alignment for own in captured)
        lows = [self._low_half(own.group) for own in captured if own.pattern.shape.alignment > 1]
        if not lows:
            return []
        within = code.word("and.b32", reduce(partial(code.word, "or.b32"), lows), period - 1)
        return [code.flag("setp.eq.or.u32", within, 0, code.flag("setp.ne.u32", self._special("laneid"), 0))]

    def _count_together(self, batch: Batch, captured: Sequence[_Captured], unsettled: str, slow: str) -> None:
        """For a whole warp. It leaves in `unsettled` the owners of the patterns that it has not counted."""
        code, word = self._code, FIELDS * batch.first_counter
        bank = self._bank(word) if batch.has_bank else None
        hints = self._sampler.hints(batch) if self._sampler else ""
        is_global = batch.patterns[0].operation.space == "global"
        cost, doubtful = (self._ordered_sectors if is_global else self._free_passes)(captured)
        if self._sampler:
            doubtful = code.flag("or.pred", doubtful, self._sampler.wants(cost, hints))
        if bank:
            is_full = code.flag("vote.sync.any.pred", code.flag("setp.ge.u32", bank, _MOST_IN_REGISTERS), ALL_LANES)
            doubtful = code.flag("or.pred", doubtful, is_full)
        selector = code.word("or.b32", code.word("and.b32", self._special("laneid"), FIELDS - 1), 0x4440)
        amount = code.word("selp.b32", 0, code.word("prmt.b32", packed_fields(code, cost), 0, selector), doubtful)
        if bank:
            code.line("add.u32", bank, bank, amount)
        else:
            self._add_to_memory(word, self._special("laneid"), amount)
        code.line("vote.sync.ballot.b32", unsettled, doubtful, ALL_LANES)
        code.line("bra.uni", slow, when=code.flag("setp.ne.u32", unsettled, 0))

    def _rule(self, own: _Captured) -> BankRule:
        return self._target.bank_rules[own.pattern.operation.bank_class]

    def _owns(self, owners: int) -> str:
        code = self._code
        return code.flag("setp.ne.u32", code.word("and.b32", self._special("lanemask_eq"), owners), 0)

    def _deal(
        self, captured: Iterable[_Captured], value_of: Callable[[_Captured], str | int], rest: int | None = None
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

    def _active_lanes(self, captured: Sequence[_Captured]) -> str:
        flags = {own.group.accesses[0].lanes_class: own.group.active for own in captured}
        masks = {
            key: self._code.word("vote.sync.ballot.b32", flag, ALL_LANES) if flag else ALL_LANES
            for key, flag in flags.items()
        }
        return self._deal(captured, lambda own: masks[own.group.accesses[0].lanes_class], rest=0)

    def _busy_runs(self, lanes: str, ends: str) -> str:
        """How many runs of lanes hold an active one, given a bit at each run's last lane. A carry does the search."""
        code = self._code
        inner = code.word("not.b32", ends)
        carried = code.word("add.u32", code.word("and.b32", lanes, inner), inner)
        return code.word("popc.b32", code.word("and.b32", code.word("or.b32", carried, lanes), ends))

    def _ordered_sectors(self, captured: Sequence[_Captured]) -> tuple[PtxCost, str]:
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

    def _steps(self, own: _Captured) -> tuple[str | int, str | int]:
        """The lanes after which the sector changes, and those after which the address rises.

        Where the address falls or its upper half changes, only the first mask has the bit, as it otherwise never does.
        """
        code, size, shape = self._code, self._target.line_size, own.pattern.shape
        if shape.is_single or shape.step == size:
            return (0, 0) if shape.is_single else (ALL_LANES, ALL_LANES)
        low, high = code.halves(own.group.address)
        if shape.step:
            last = size - shape.step
            if shape.step.bit_count() == 1:
                ends = code.flag("setp.eq.u32", code.word("and.b32", code.word("not.b32", low), last), 0)
            else:
                ends = code.flag("setp.ge.u32", code.word("and.b32", low, size - 1), last)
            return code.word("vote.sync.ballot.b32", ends, ALL_LANES), ALL_LANES
        next_low, next_high = (code.word("shfl.sync.down.b32", half, 1, WARP - 1, ALL_LANES) for half in (low, high))
        far = code.flag("setp.ne.u32", high, next_high)
        falls = code.flag("setp.lt.or.u32", next_low, low, far)
        leaves = code.flag("setp.ge.or.u32", code.word("xor.b32", low, next_low), size, falls)
        rises = code.flag("setp.gt.and.u32", next_low, low, f"!{far}")
        return code.word("vote.sync.ballot.b32", leaves, ALL_LANES), code.word("vote.sync.ballot.b32", rises, ALL_LANES)

    def _free_passes(self, captured: Sequence[_Captured]) -> tuple[PtxCost, str]:
        code = self._code
        lanes, width = self._active_lanes(captured), self._deal(captured, lambda own: own.group.width)
        used = self._busy_runs(lanes, self._deal(captured, self._group_ends))
        banks = self._deal(captured, self._banks_met)
        doubtful = code.flag("setp.lt.u32", code.word("popc.b32", banks), code.word("popc.b32", lanes))
        if pairing := sum(own.owners for own in captured if self._rule(own).pairs):
            # Idle lanes pair with any address.
            doubtful = code.flag(
                "or.pred", doubtful, code.flag("setp.ne.and.u32", lanes, ALL_LANES, self._owns(pairing))
            )
        return costs.cost_of(code, lanes, used, width, PASS_BYTES), doubtful

    def _group_ends(self, own: _Captured) -> int:
        groups = self._rule(own).groups
        return sum(1 << group[-1] for group in (groups[-1:] if own.pattern.shape.is_single else groups))

    def _banks_met(self, own: _Captured) -> str | int:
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
            "redux.sync.or.b32", code.word("selp.b32", bit, 0, group.active) if group.active else bit, ALL_LANES
        )

    def _settle(self, batch: Batch, own: _Captured, unsettled: str) -> None:
        code, (pattern, group, _), done = self._code, own, self._code.new_label()
        if len(batch.patterns) > 1:
            code.line("bra.uni", done, when=code.flag("setp.eq.u32", code.word("and.b32", unsettled, own.owners), 0))
        members, rounds = code.word("activemask.b32"), 1
        operands = code, group.address, group.active, members, group.width
        if pattern.shape.is_single:
            cost = costs.single(code, group.active, members)
        elif pattern.operation.space == "lds":
            cost, rounds = costs.passes(*operands, self._rule(own)), self._rule(own).rounds
        elif pattern.shape.step:
            cost = costs.stepped_sectors(*operands, self._target.line_size, pattern.shape.step)
        else:
            cost = costs.sectors(*operands, self._target.line_size)
        self._add_fields(pattern, packed_fields(code, cost), members)
        if self._sampler:
            self._sampler.take(batch, pattern.counter, group, cost, rounds)
        code.place(done)

    def _add_fields(self, pattern: Pattern, packed: str, members: str) -> None:
        """Each of the first lanes adds one field to memory. Fewer than four lanes may take several turns."""
        code, again = self._code, self._code.new_label()
        field = code.word("popc.b32", code.word("and.b32", members, self._special("lanemask_lt")))
        if pattern.shape.is_single:
            self._add_to_memory(
                FIELDS * pattern.counter, 0, code.word("selp.b32", packed, 0, code.flag("setp.eq.u32", field, 0))
            )
            return
        count, rest = code.word("popc.b32", members), code.word("mov.b32", packed)
        code.place(again)
        code.line('.pragma "nounroll"')
        amount = code.word("and.b32", code.word("shr.u32", packed, code.word("shl.b32", field, 3)), 0xFF)
        self._add_to_memory(FIELDS * pattern.counter, field, amount)
        code.line("add.u32", field, field, count)
        code.line("shr.u32", rest, rest, code.word("shl.b32", count, 3))
        code.line("bra.uni", again, when=code.flag("setp.ne.u32", rest, 0))

    def _add_to_memory(self, word: int, further: str | int, amount: str) -> None:
        """Adds to the word of this SM's row that lies `further` words after `word`."""
        code = self._code
        own = code.wide("mad.wide.u32", code.word("add.u32", self._row, further), 8, COUNTERS)
        adds = code.flag("setp.ne.u32", amount, 0)
        adds = code.flag("setp.ne.and.u64", COUNTERS, 0, adds) if self._skips_blocks else adds
        code.line("red.global.add.u64", f"[{own}+{8 * word}]", code.wide("cvt.u64.u32", amount), when=adds)

    def _low_half(self, group: AccessGroup) -> str:
        is_wide = group.accesses[0].operation.space == "global"
        return self._code.word("cvt.u32.u64", group.address) if is_wide else group.address

    def _special(self, name: str) -> str:
        return self._code.word("mov.u32", f"%{name}")
