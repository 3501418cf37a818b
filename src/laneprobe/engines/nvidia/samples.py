"""Samples: the lane addresses of each site's worst execution. A launch with nothing worse to show pays almost nothing.

An instrumented module has a variable that outlives launches. It holds each group's *level*: 1 more than the most
waste so far. The one warp that raises a level writes its lanes into that level's *slot* in pinned host memory, so no
two executions share a slot. Warps compare with a *hint*, which is a copy of the level that may be out of date.
A batch whose cost is known has a bit instead, which is set once no hint asks for an execution of that cost.
No store is volatile: in a loop that has one, `ptxas` may never reconverge a divergent warp.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from laneprobe.arrays import Array
from laneprobe.engines.nvidia.batches import COUNTERS_PER_BANK, Batch
from laneprobe.engines.nvidia.costs import WARP, PtxCost, lanes_if_all, log2
from laneprobe.engines.nvidia.counters import FIELDS, KnownCost
from laneprobe.engines.ptx.accesses import AccessGroup
from laneprobe.engines.ptx.registers import COUNTERS
from laneprobe.isa.graphs import reachable
from laneprobe.isa.nvidia.ptx import PtxFunction, Statement, parts
from laneprobe.isa.nvidia.ptx_writer import Code
from laneprobe.measurements.pages import Tensor
from laneprobe.measurements.samples import (
    FOLLOWED,
    MIDDLE,
    TRAIL_LENGTH,
    Lanes,
    Sample,
    Samples,
    fullest_first,
    rank_of,
)
from laneprobe.measurements.selection import Span

_FIXED = re.compile(r"\[\s*([\w$]+)\s*(?:\+\s*(\d+))?\s*\]")
_SUMS, _CHOICES = ("add", "and", "or", "xor"), ("mov", "cvta", "selp", "min", "max")
VARIABLE = "laneprobe_samples"
TOP = 64
"""A hint is this less the level. So a hint of 0, as in a module that has no slots, asks for nothing."""
UNMEASURED, PLAIN, FIRST_FOLLOWED = 0, 1, 2
"""The kinds of warp. Each has a table in the variable: hints and trail lengths by counter, launches, and the bits."""
LEVELS, MOST_ORIGINS = 32, 4
SLOT_WORDS = WARP + MOST_ORIGINS
USED_SHIFT, LANES_SHIFT = 50, 57
"""Each active lane's word also says what the access used, and how many lanes it had, which shows a slot whole."""
_SLOT_BYTES = 8 * SLOT_WORDS
_EARLY_HINTS = 3


class BasePointer(NamedTuple):
    """A 64-bit word that is the same throughout a launch."""

    space: str
    """`param` or `const`."""
    symbol: str
    offset: int


class BasePointers:
    """Finds the parameters that an address may derive from, so that a sample can name its tensor."""

    def __init__(self, function: PtxFunction) -> None:
        self._function = function
        stores = (
            statement for statement in function.statements if statement.verb == "st" and ".shared" in statement.opcode
        )
        self._shared = [name for statement in stores for name in parts(statement.operands[1]) if self._is_wide(name)]
        self._derived = set(filter(self._is_wide, function.writers))
        """The registers that always hold such a word, plus or minus something."""
        waiting = list(self._derived)
        while waiting:
            name = waiting.pop()
            if name in self._derived and not all(
                self._derives(statement, name) for statement in function.writers[name]
            ):
                self._derived.remove(name)
                for reader in function.readers.get(name, ()):
                    waiting += reader.writes

    def of(self, register: str, most: int) -> list[BasePointer]:
        """A register's base pointers. None if it may also be from elsewhere, or if there are too many."""
        writers, derived = self._function.writers, self._derived
        names = reachable({register} & derived, lambda name: derived & set().union(*map(self._sources, writers[name])))
        found = {origin for name in names for statement in writers[name] for origin in self._loaded(statement, name)}
        if len(found) > most:
            found = {origin for origin in found if origin.symbol in self._function.pointers}
        return sorted(found) if len(found) <= most else []

    def _is_wide(self, name: str) -> bool:
        return self._function.register_bits(name) == 64

    def _derives(self, statement: Statement, name: str) -> bool:
        derived = [source in self._derived for source in self._sources(statement)]
        if statement.verb in _CHOICES:
            return bool(derived) and all(derived)
        return any(derived) or any(self._loaded(statement, name))

    def _sources(self, statement: Statement) -> list[str]:
        verb, operands = statement.verb, statement.operands[1:]
        if verb == "ld" and ".shared" in statement.opcode:
            # A change of layout may move pointers between lanes.
            return self._shared
        chosen = operands if verb in (*_SUMS, *_CHOICES) else {"sub": operands[:1], "mad": operands[2:]}.get(verb, ())
        return list(filter(self._is_wide, chosen))

    def _loaded(self, statement: Statement, name: str) -> Iterator[BasePointer]:
        space = re.match(r"ld\.(param|const)\b.*64$", statement.opcode)
        place = space and _FIXED.fullmatch(statement.operands[1])
        if space and place and not self._function.register_type(place[1]):
            is_kernels = self._function.kind == "entry" and place[1] in self._function.parameters
            if is_kernels or space[1] == "const":
                yield BasePointer(space[1], place[1], int(place[2] or 0) + 8 * statement.writes.index(name))


class SampleBuffer(NamedTuple):
    """The slots of one pattern: one for each level, and for global memory then the trails."""

    sites: Sequence[tuple[int, int]]
    """Each with the distance from the first one's addresses to its own."""
    is_global: bool
    rounds: int
    """Its waste is a multiple of this."""
    names: Sequence[str | None] = ()
    """Of the origins whose values follow the lanes in a level's slot. None for one that is no tensor."""

    @property
    def words(self) -> int:
        return SLOT_WORDS * (LEVELS + FOLLOWED * TRAIL_LENGTH * self.is_global)


@dataclass
class SampleLayout:
    """A module's sample variable, in bytes: the address of the slots, the levels by counter, and then the tables."""

    counters: int
    buffers: list[SampleBuffer] = field(default_factory=list)
    origins: list[Sequence[BasePointer]] = field(default_factory=list)
    owners: list[int] = field(default_factory=list)
    """Those two are by buffer. A buffer uses the level and the hint of the counter that owns it."""
    words: int = 0
    """Of all the slots."""
    pointers: Sequence[str] = ()
    """The kernel's parameters that are declared as such."""
    has_trails: bool = True

    def add(self, buffer: SampleBuffer, origins: Sequence[BasePointer], counter: int) -> int:
        """Gives its place among the slots."""
        self.buffers.append(buffer)
        self.origins.append(origins)
        self.owners.append(counter)
        self.words += buffer.words
        return 8 * (self.words - buffer.words)

    @property
    def row(self) -> int:
        """The size of a word for each counter that a warp may ask for, in whole lines."""
        return 4 * WARP * -(-(self.counters + COUNTERS_PER_BANK) // WARP)

    @property
    def table_size(self) -> int:
        return 3 * self.row

    def level(self, counter: int) -> int:
        return 4 * (WARP + counter)

    def table(self, kind: int) -> int:
        return self.level(0) + self.row + kind * self.table_size

    def declaration(self) -> str:
        return f"\n.visible .global .align 128 .b8 {VARIABLE}[{self.table(FIRST_FOLLOWED + FOLLOWED)}];\n"

    def opening(self, slots: int) -> bytes:
        """The variable before the first launch, given the GPU's address of cleared slots."""
        words = np.zeros(self.table(FIRST_FOLLOWED + FOLLOWED) // 4, np.uint32)
        words[:2].view(np.uint64)[0] = slots
        for kind in range(PLAIN, FIRST_FOLLOWED + FOLLOWED):
            words[self.table(kind) // 4 :][self.owners] = TOP
            # Only a module's first launch leaves trails.
            words[(self.table(kind) + 2 * self.row) // 4] = not self.has_trails
        return words.tobytes()


def decode(words: Array, buffers: Sequence[SampleBuffer]) -> Samples:
    """A slot that a dying kernel left unfinished is passed over."""
    worst: dict[int, Sample] = {}
    trails: list[dict[int, list[Lanes]]] = [{} for _ in range(FOLLOWED)]
    for buffer in buffers:
        slots, words = words[: buffer.words].reshape(-1, SLOT_WORDS), words[buffer.words :]
        filled = np.flatnonzero(slots[:LEVELS].any(axis=1)).tolist()
        if top := next(((at, found) for at in reversed(filled) if (found := _execution(slots[at]))), None):
            level, (lanes, used) = top
            rank = int(rank_of(used, used - level * buffer.rounds))
            for site, moved in _of_each_site(buffer, lanes):
                worst[site] = Sample(moved, rank, _tensor(buffer, slots[level, WARP:].tolist(), moved))
        for at, slot in enumerate(slots[LEVELS:]):
            for site, moved in _of_each_site(buffer, found[0]) if (found := _execution(slot)) else ():
                trails[at // TRAIL_LENGTH].setdefault(site, []).append(moved)
    return Samples(worst, *fullest_first(trails)) if any(trails) else Samples(worst)


def _execution(slot: Array) -> tuple[Lanes, int] | None:
    """The lanes, and what they used."""
    words = slot[:WARP].tolist()
    heads = [word >> USED_SHIFT for word in words if word]
    if not heads or heads != heads[:1] * (heads[0] >> LANES_SHIFT - USED_SHIFT):
        return None
    lanes = tuple(word % (1 << USED_SHIFT) if word else None for word in words)
    return lanes, heads[0] % (1 << LANES_SHIFT - USED_SHIFT)


def _of_each_site(buffer: SampleBuffer, lanes: Lanes) -> Iterator[tuple[int, Lanes]]:
    period = 1 << (USED_SHIFT if buffer.is_global else 32)
    for site, distance in buffer.sites:
        yield site, tuple(None if address is None else (address + distance) % period for address in lanes)


def _tensor(buffer: SampleBuffer, starts: Sequence[int], lanes: Lanes) -> Tensor | None:
    """Tensors do not overlap, so of several it is the last that starts before the address. Its size is not known."""
    address = next(address for address in lanes if address is not None)
    given = [Tensor(name, start, 0) for name, start in zip(buffer.names, starts, strict=False) if name and start]
    possible = given if len(given) == 1 else [tensor for tensor in given if tensor.start <= address]
    return max(possible, key=lambda tensor: tensor.start, default=None)


class SampleWriter:
    """Writes the probes that take samples. All but a load and a comparison is off the fast path."""

    def __init__(self, code: Code, function: PtxFunction, module: SampleLayout) -> None:
        self._code, self._function, self._layout = code, function, module
        self._hints: dict[int, str] = {}
        """By the first counter of some batches, a register in which each lane has the hint of its counter."""
        self._bits: dict[int, str] = {}
        """By their number, the words of bits that a warp keeps in registers."""

    @cached_property
    def _table(self) -> str:
        """The place of this warp's table in the variable."""
        return self._code.register("b32")

    @cached_property
    def _origins(self) -> BasePointers:
        return BasePointers(self._function)

    def prologue(self, spans: Sequence[Span | None]) -> None:
        """To be written last."""
        if "_table" not in vars(self):
            return
        code, places = self._code, self._layout
        code.line("mov.b32", self._table, places.table(PLAIN))
        (start, middle), plain = self._followed_places("x", spans[0]), code.new_label()
        block = self._special("ctaid.x")
        code.line(
            "bra.uni", plain, when=code.flag("setp.ne.and.u32", block, start, code.flag("setp.ne.u32", block, middle))
        )
        followed = self._followed(spans)
        for at, is_followed in enumerate(followed):
            code.line("mov.b32", self._table, places.table(FIRST_FOLLOWED + at), when=is_followed)
        if self._function.kind == "entry":
            counts = code.flag("setp.eq.and.u32", self._special("laneid"), 0, code.flag("or.pred", *followed))
            code.line("red.global.inc.u32", f"[{self._in_table()}+{2 * places.row}]", -1, when=counts)
        code.place(plain)
        if any(spans):
            code.line("mov.b32", self._table, places.table(UNMEASURED), when=code.flag("setp.eq.u64", COUNTERS, 0))
        for first, register in self._hints.items():
            code.line("mov.b32", register, self.load_hints(first, self._special("laneid")))
        for word, register in self._bits.items():
            code.line("ld.global.u32", register, self._place_of_bits(word))

    def hints(self, batch: Batch) -> str:
        """A load here queues behind the kernel's own, so loops and the first few batches make it at the start."""
        first, is_usual = batch.first_counter, batch.known is None
        if first not in self._hints and is_usual and (batch.in_loop or len(self._hints) < _EARLY_HINTS):
            self._hints[first] = self._code.register("b32")
        return self._hints.get(first) or self.load_hints(first, self._special("laneid"))

    def load_hints(self, first_counter: int, place: str) -> str:
        """Those of the counters from this one on, each in the lanes that have its fields by their `place`."""
        own = self._in_table(self._code.word("shl.b32", self._code.word("shr.u32", place, log2(FIELDS)), 2))
        return self._code.word("ld.global.u32", f"[{own}+{4 * first_counter}]")

    def wants(self, cost: PtxCost, hint: str) -> str:
        """Whether an execution with this cost may belong in a slot."""
        return self._code.flag("setp.gt.u32", self._code.word("add.u32", self._level(cost), hint), TOP)

    def is_sampled(self, batch: Batch) -> str:
        """Whether no slot needs an execution of the batch's known cost. Lanes may differ in that."""
        bits, bit = self._bit_of(batch)
        return self._code.flag("setp.ne.u32", self._code.word("and.b32", bits, bit), 0)

    def note_if_sampled(self, batch: Batch) -> None:
        """Sets the batch's bit if its hints allow. A store may undo another warp's bit, which is then set again."""
        code, (bits, bit) = self._code, self._bit_of(batch)
        is_sampled = code.flag("setp.eq.u32", 0, 0)
        for pattern in batch.patterns:
            used, ideal, _ = pattern.shape.cost or KnownCost()
            hint = code.word("ld.global.u32", f"[{self._in_table()}+{4 * pattern.counter}]")
            is_sampled = code.flag("setp.lt.and.u32", hint, TOP - (used - ideal), is_sampled)
        code.line("or.b32", bits, bits, bit, when=is_sampled)
        code.line("st.global.u32", self._place_of_bits((batch.known or 0) // WARP), bits, when=is_sampled)

    def _bit_of(self, batch: Batch) -> tuple[str, int]:
        word, place = divmod(batch.known or 0, WARP)
        if word not in self._bits and (batch.in_loop or not word):
            self._bits[word] = self._code.register("b32")
        return self._bits.get(word) or self._code.word("ld.global.u32", self._place_of_bits(word)), 1 << place

    def _place_of_bits(self, word: int) -> str:
        return f"[{self._in_table()}+{2 * self._layout.row + 4 * (1 + word)}]"

    def take(self, batch: Batch, counter: int, pattern: AccessGroup, cost: PtxCost, rounds: int) -> None:
        """Samples any converged lanes that know their cost. Branches keep the registers that it needs few."""
        code, places, first = self._code, self._layout, pattern.accesses[0]
        is_global, lost, done = first.operation.space == "global", code.new_label(), code.new_label()
        origins = self._origins.of(first.base, MOST_ORIGINS) if is_global else []
        sites = [(access.site, access.distance - first.distance) for access in pattern.accesses]
        start = places.add(SampleBuffer(sites, is_global, rounds), origins, counter)
        hint = code.word("ld.global.u32", f"[{self._in_table()}+{4 * counter}]")
        # Nothing promises that all lanes load the same, and they must stay together.
        wanting = lanes_if_all(code, self.wants(cost, hint), batch.may_diverge)
        code.line("bra.uni", done, when=code.flag("setp.ne.u32", wanting, members := code.word("activemask.b32")))

        level, lanes = self._level(cost), code.word("popc.b32", cost.lanes)
        head = code.word("mad.lo.u32", lanes, 1 << LANES_SHIFT - USED_SHIFT, cost.used)
        before = self._once("max", f"{VARIABLE}+{places.level(counter)}", level, members)
        code.line("sub.u32", hint, TOP, code.word("max.u32", before, level))
        code.line("bra.uni", lost, when=code.flag("setp.ge.u32", before, level))
        slot = self._slot(code.word("shr.u32", code.word("sub.u32", level, 1), log2(rounds)))
        for at, (space, symbol, offset) in enumerate(origins):
            value = code.wide(f"ld.{space}.u64", f"[{symbol}+{offset}]")
            code.line("st.global.wt.u64", f"[{slot}+{start + 8 * (WARP + at)}]", value)
        self._store(pattern, slot, start, head)
        code.place(lost)
        if is_global:
            self._follow(pattern, counter, start, head, hint, members)
        code.line("st.global.u32", f"[{self._in_table()}+{4 * counter}]", hint)
        code.place(done)
        if register := self._hints.get(batch.first_counter):
            owns = code.flag(
                "setp.eq.u32",
                code.word("shr.u32", self._special("laneid"), log2(FIELDS)),
                counter - batch.first_counter,
            )
            code.line("mov.b32", register, hint, when=owns)

    def _follow(self, pattern: AccessGroup, counter: int, start: int, head: str, hint: str, members: str) -> None:
        """Add to a followed warp's trail, in the module's first launch. While that has room, the hint asks for more."""
        code, places, done = self._code, self._layout, self._code.new_label()
        code.line("bra.uni", done, when=code.flag("setp.lt.u32", self._table, places.table(FIRST_FOLLOWED)))
        launches = code.word("ld.global.cg.u32", f"[{self._in_table()}+{2 * places.row}]")
        code.line("bra.uni", done, when=code.flag("vote.sync.any.pred", code.flag("setp.gt.u32", launches, 1), members))
        length = self._once("inc", f"{self._in_table()}+{places.row + 4 * counter}", -1, members)
        code.line("bra.uni", done, when=code.flag("setp.ge.u32", length, TRAIL_LENGTH))
        is_second = code.flag("setp.gt.u32", self._table, places.table(FIRST_FOLLOWED))
        first_slot = code.word("selp.b32", LEVELS + TRAIL_LENGTH, LEVELS, is_second)
        self._store(pattern, self._slot(code.word("add.u32", first_slot, length)), start, head)
        code.line("mov.b32", hint, TOP)
        code.place(done)

    def _once(self, operation: str, place: str, operand: str | int, members: str) -> str:
        """An atomic by one lane. All get what it found."""
        code = self._code
        leads = code.flag("setp.eq.u32", code.word("and.b32", members, self._special("lanemask_lt")), 0)
        found = code.word("mov.b32", 0)
        code.line(f"atom.global.{operation}.u32", found, f"[{place}]", operand, when=leads)
        return code.word("redux.sync.max.u32", found, members)

    def _slot(self, number: str) -> str:
        return self._code.wide("mad.wide.u32", number, _SLOT_BYTES, self._code.wide("ld.global.u64", f"[{VARIABLE}]"))

    def _store(self, pattern: AccessGroup, slot: str, start: int, head: str) -> None:
        code, is_global = self._code, pattern.accesses[0].operation.space == "global"
        low, high = code.halves(pattern.address) if is_global else (pattern.address, "0")
        high = code.word("mad.lo.u32", head, 1 << USED_SHIFT - 32, high)
        own = code.wide("add.u64", slot, code.wide("cvt.u64.u32", code.word("shl.b32", self._special("laneid"), 3)))
        word = code.wide("mov.b64", f"{{{low}, {high}}}")
        code.line("st.global.wt.u64", f"[{own}+{start}]", word, when=pattern.active)

    def _level(self, cost: PtxCost) -> str:
        return self._code.word("add.u32", cost.ran, self._code.word("sub.u32", cost.used, cost.ideal))

    def _in_table(self, more: str | int = 0) -> str:
        code = self._code
        return code.wide("mad.wide.u32", code.word("add.u32", self._table, more), 1, code.wide("mov.u64", VARIABLE))

    def _followed(self, spans: Sequence[Span | None]) -> tuple[str, str]:
        """Whether this is the first warp of the first measured block, and the middle one of the middle block."""
        code, special = self._code, self._special
        row = code.word("mad.lo.u32", special("tid.z"), special("ntid.y"), special("tid.y"))
        warp = code.word("shr.u32", code.word("mad.lo.u32", row, special("ntid.x"), special("tid.x")), log2(WARP))
        rows = code.word("mul.lo.u32", special("ntid.y"), special("ntid.z"))
        half = code.word("shr.u32", code.word("mad.lo.u32", rows, special("ntid.x"), WARP - 1), log2(2 * WARP))
        first, middle = code.flag("setp.eq.u32", warp, 0), code.flag("setp.eq.u32", warp, half)
        for axis, span in zip("xyz", spans, strict=True):
            block, (start, chosen) = special(f"ctaid.{axis}"), self._followed_places(axis, span)
            first = code.flag("setp.eq.and.u32", block, start, first)
            middle = code.flag("setp.eq.and.u32", block, chosen, middle)
        return first, middle

    def _followed_places(self, axis: str, span: Span | None) -> tuple[int, str]:
        """Where the first and the middle block lie along an axis."""
        code, ends = self._code, self._special(f"nctaid.{axis}")
        start, stop = (min(edge, 1 << 31) for edge in span or (0, 0))
        if span:
            ends = code.word("sub.u32", code.word("min.u32", ends, stop), start)
        return start, code.word("add.u32", code.word("mul.hi.u32", ends, hex(MIDDLE)), start)

    def _special(self, name: str) -> str:
        return self._code.word("mov.u32", f"%{name}")
