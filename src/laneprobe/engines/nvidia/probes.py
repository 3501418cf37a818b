"""The probe of a batch of accesses. It tries three ways to count, each slower and more general than the one before.

1. If the batch's cost is known or guessed, it checks what that cost rests on, and counts one execution.
2. `joint_costs` works out the costs of several patterns at once, where its cheap tests can.
3. Other accesses, those that may make a sample, and those of only a few lanes go to `costs` one by one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

from laneprobe.engines.nvidia import costs
from laneprobe.engines.nvidia.batches import Batch, BatchPlan, Pattern
from laneprobe.engines.nvidia.costs import ALL_LANES, WARP
from laneprobe.engines.nvidia.counters import FIELDS, ROWS, packed_fields
from laneprobe.engines.nvidia.joint_costs import Captured, JointCosts
from laneprobe.engines.nvidia.samples import SampleLayout, SampleWriter
from laneprobe.engines.ptx.accesses import AccessGroup
from laneprobe.engines.ptx.registers import COUNTERS
from laneprobe.isa.nvidia.ptx import PtxFunction
from laneprobe.isa.nvidia.ptx_writer import Code
from laneprobe.measurements.selection import Span
from laneprobe.targets.model import Target

_MOST_IN_REGISTERS = 1 << 31
"""Once a 32-bit sum has come this far, the warp adds straight to memory."""
_PATTERNS_IN_A_PART = 3
"""That takes 12 lanes, which the inside of a row of 16 still has."""


@dataclass
class Probe:
    hot: str
    cold: str
    """Reached only by a branch from `hot`, to which it returns."""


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
            Captured(own, group, own.counter - first) for own, group in zip(batch.patterns, groups, strict=True)
        ]
        slow, done, hot = code.new_label(), code.new_label(), ""
        if batch.known is not None:
            holds = self._count_known(batch, captured, general := code.new_label())
            code.place(done)
            hot = code.take()
            code.place(general)
        unsettled, is_global = code.word("mov.b32", ALL_LANES), batch.patterns[0].operation.space == "global"
        parted = code.new_label() if batch.may_diverge and (len(captured) > 1 or not is_global) else None
        if not batch.is_single:
            code.line("bra.uni", parted or slow, when=code.flag("setp.ne.u32", code.word("activemask.b32"), ALL_LANES))
        if batch.known is not None:
            self._note_if_sampled(batch, holds)
        if not batch.is_single:
            self._count_whole_warp(batch, captured, unsettled)
            code.line("bra.uni", slow, when=code.flag("setp.ne.u32", unsettled, 0))
            if hot:
                code.line("bra.uni", done)
            else:
                code.place(done)
                hot = code.take()
            if parted:
                code.place(parted)
                self._count_part_of_warp(captured, unsettled, slow)
                code.line("bra.uni", done, when=code.flag("setp.eq.u32", unsettled, 0))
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

    def _count_known(self, batch: Batch, captured: Sequence[Captured], general: str) -> list[str]:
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
        (may_count,) = self._all([is_sampled, *holds, *has_room])
        lanes = costs.lanes_if_all(code, may_count, batch.may_diverge)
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

    def _whole_sectors(self, captured: Sequence[Captured], members: str) -> list[str]:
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

    def _alignments(self, captured: Sequence[Captured]) -> list[str]:
        """The condition, if there is any, that the first lane's addresses are aligned as the known costs need."""
        code, period = self._code, max(own.pattern.shape.alignment for own in captured)
        lows = [self._low_half(own.group) for own in captured if own.pattern.shape.alignment > 1]
        if not lows:
            return []
        within = code.word("and.b32", reduce(partial(code.word, "or.b32"), lows), period - 1)
        return [code.flag("setp.eq.or.u32", within, 0, code.flag("setp.ne.u32", self._special("laneid"), 0))]

    def _count_whole_warp(self, batch: Batch, captured: Sequence[Captured], unsettled: str) -> None:
        """Leaves in `unsettled` the owners of the patterns that it has not counted."""
        code, word = self._code, FIELDS * batch.first_counter
        together = JointCosts(code, self._function, self._target)
        amount, doubtful = self._amounts(together, captured, self._sampler.hints(batch) if self._sampler else "")
        if batch.has_bank:
            doubtful = code.flag("setp.ge.or.u32", self._bank(word), _MOST_IN_REGISTERS, doubtful)
        code.line("vote.sync.ballot.b32", unsettled, doubtful, ALL_LANES)
        # The lanes of one counter may differ in their hints and their sums, and must all add or all leave it.
        owners = code.word("shl.b32", (1 << FIELDS) - 1, code.word("and.b32", together.place, WARP - FIELDS))
        is_settled = code.flag("setp.eq.u32", code.word("and.b32", unsettled, owners), 0)
        if batch.has_bank:
            code.line("add.u32", self._bank(word), self._bank(word), amount, when=is_settled)
        else:
            self._add_to_memory(word, together.place, code.word("selp.b32", amount, 0, is_settled))

    def _count_part_of_warp(self, captured: Sequence[Captured], unsettled: str, slow: str) -> None:
        """As `_count_whole_warp`, but a few patterns at a time, and only if there are lanes enough for those."""
        code, members = self._code, self._code.word("activemask.b32")
        needed = FIELDS * min(len(captured), _PATTERNS_IN_A_PART)
        code.line("bra.uni", slow, when=code.flag("setp.lt.u32", code.word("popc.b32", members), needed))
        together, owners = JointCosts(code, self._function, self._target, members), code.word("mov.b32", 0)
        for start in range(0, len(captured), _PATTERNS_IN_A_PART):
            few, first = captured[start : start + _PATTERNS_IN_A_PART], captured[start]
            few = [own._replace(place=own.place - first.place) for own in few]
            hints = self._sampler.load_hints(first.pattern.counter, together.place) if self._sampler else ""
            amount, doubtful = self._amounts(together, few, hints)
            self._add_to_memory(
                FIELDS * first.pattern.counter, together.place, code.word("selp.b32", 0, amount, doubtful)
            )
            code.line("or.b32", owners, owners, code.word("shl.b32", together.bit, FIELDS * first.place), when=doubtful)
        code.line("redux.sync.or.b32", unsettled, owners, members)

    def _amounts(self, together: JointCosts, captured: Sequence[Captured], hints: str) -> tuple[str, str]:
        """What this lane is to add to its field, and whether its pattern must be settled alone instead."""
        code, (cost, doubtful) = self._code, together.of(captured)
        if self._sampler:
            doubtful = code.flag("or.pred", doubtful, self._sampler.wants(cost, hints))
        selector = code.word("or.b32", code.word("and.b32", together.place, FIELDS - 1), 0x4440)
        return code.word("prmt.b32", packed_fields(code, cost), 0, selector), doubtful

    def _settle(self, batch: Batch, own: Captured, unsettled: str) -> None:
        code, (pattern, group, _), done = self._code, own, self._code.new_label()
        code.line("bra.uni", done, when=code.flag("setp.eq.u32", code.word("and.b32", unsettled, own.owners), 0))
        members, rounds = code.word("activemask.b32"), 1
        operands = code, group.address, group.active, members, group.width
        if pattern.shape.is_single:
            cost = costs.single(code, group.active, members)
        elif pattern.operation.space == "lds":
            rule = self._target.bank_rules[pattern.operation.bank_class]
            cost, rounds = costs.passes(*operands, rule), rule.rounds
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
        code, done = self._code, self._code.new_label()
        field = code.word("popc.b32", code.word("and.b32", members, self._special("lanemask_lt")))
        if pattern.shape.is_single:
            self._add_to_memory(
                FIELDS * pattern.counter, 0, code.word("selp.b32", packed, 0, code.flag("setp.eq.u32", field, 0))
            )
            return
        count = code.word("popc.b32", members)
        # A loop can leave `ptxas` short of predicates.
        for turn in range(FIELDS):
            if turn == 1:
                rest = code.word("shr.u32", packed, code.word("shl.b32", count, 3))
                code.line("bra.uni", done, when=code.flag("setp.eq.u32", rest, 0))
            own = code.word("mad.lo.u32", count, turn, field)
            amount = code.word("and.b32", code.word("shr.u32", packed, code.word("shl.b32", own, 3)), 0xFF)
            self._add_to_memory(FIELDS * pattern.counter, own, amount)
        code.place(done)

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
