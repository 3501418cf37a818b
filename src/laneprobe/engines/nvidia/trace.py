"""The probes that write the sampled trace of `measurements.trace`.

After a stretch of global accesses, each lane hashes its lines and sets a bit for each access that passes. Only a warp
with such a bit leaves the fast path. It gathers the records of the whole stretch, one in each lane, and takes their
slots with one atomic, so that no other warp's records come between them.

Limits come from *hints*: each SM's copies of the cursors, which its warps update with what their atomics find. They are
plain loads, as `ptxas` takes a loop that depends on an atomic for one that waits, and may never reconverge its warp.

Warps queue for the cursor. If only those with records did, the sampled lines would seem to be reused later than they
are. So while the level is low, and the queue long, every warp takes its turn after every stretch.
"""

from collections.abc import Sequence
from functools import partial, reduce
from typing import NamedTuple

from laneprobe.engines.gpu.analysed import ATOMICS, LINES, TraceBuffer
from laneprobe.engines.nvidia import header
from laneprobe.engines.nvidia.costs import log2
from laneprobe.engines.nvidia.header import PtxField
from laneprobe.engines.nvidia.probes import Probe
from laneprobe.engines.ptx.accesses import AccessGroup
from laneprobe.engines.ptx.registers import COUNTERS
from laneprobe.isa.nvidia.ptx_writer import Code
from laneprobe.measurements import trace
from laneprobe.measurements.trace import LINE_BYTES, LINE_FACTOR, LINE_SHIFT, RECORD, UNIT_FACTOR

_WORD = 1 << 32
_UNITS, _SECTOR = 256, 32
HINT_WORDS = _UNITS * _SECTOR // 8
"""The hints lie just before the header."""
_QUEUED_LEVELS = 11
"""From here on, even L1s that serve a line in every cycle leave some nanoseconds between records, so none wait."""


class _Member(NamedTuple):
    """One access of a stretch."""

    pattern: AccessGroup
    distance: int
    """From its pattern's address."""
    site: int


class _Chosen(NamedTuple):
    """Registers with the operands of the access that the slow path has come to."""

    address: str
    active: str
    site: str
    words: str
    """A bit for each 4 bytes of its width."""


class TraceWriter:
    """Writes the probes of one function."""

    def __init__(self, code: Code, has_lines: bool) -> None:
        """Without lines, they trace atomics alone."""
        self._code, self._has_lines = code, has_lines
        self.has_probes = False

    def probes(self, patterns: Sequence[AccessGroup]) -> list[Probe]:
        """Those of one stretch of global accesses."""
        members = [
            _Member(pattern, access.distance - pattern.accesses[0].distance, access.site)
            for pattern in patterns
            for access in pattern.accesses
        ]
        members.sort(key=lambda member: member.site)
        atomics = [member for member in members if member.pattern.accesses[0].operation.is_global_atomic]
        probes = [self._lines(members)] if self._has_lines else []
        probes += [self._atomics(atomics)] if atomics else []
        self.has_probes |= bool(probes)
        return probes

    def _lines(self, members: Sequence[_Member]) -> Probe:
        code, limit, unit = self._code, self._limit(LINES), self._unit_term()
        hashes: dict[tuple[str, int], str] = {}
        passing = code.word("mov.b32", 0)
        for index, (pattern, distance, _) in enumerate(members):
            lines, rest = divmod(distance, LINE_BYTES)
            if (key := (pattern.address, rest)) not in hashes:
                hashes[key] = self._hash(code.wide("add.s64", pattern.address, rest))
            own = code.word("add.u32", hashes[key], lines * LINE_FACTOR % _WORD)
            passes = self._passes(own, unit, limit, pattern.active)
            code.line("or.b32", passing, passing, 1 << index, when=passes)
        slow, done, lanes = code.new_label(), code.new_label(), code.word("activemask.b32")
        is_queued = code.flag("setp.gt.u32", limit, trace.limit(_QUEUED_LEVELS))
        hot = self._leave_if(code.flag("setp.ne.or.u32", passing, 0, is_queued), lanes, slow, done)
        self._write_lines(members, code.word("redux.sync.or.b32", passing, lanes), lanes)
        code.line("bra.uni", done)
        return Probe(hot, code.take())

    def _write_lines(self, members: Sequence[_Member], accesses: str, lanes: str) -> None:
        """`accesses` has a bit for each member to look at. Each trip of the loop takes one line of one of them."""
        code = self._code
        again, has_access, taken, kept = (code.new_label() for _ in range(4))
        # The lanes whose line passes and has no record yet, and the lanes that hold no record yet.
        waiting, free = code.word("mov.b32", 0), code.word("mov.b32", lanes)
        low, high, words, *record = (code.word("mov.b32", 0) for _ in range(6))
        code.place(again)
        code.line('.pragma "nounroll"')
        has_none = code.flag("setp.eq.u32", accesses, 0)
        code.line("bra.uni", has_access, when=code.flag("setp.ne.or.u32", waiting, 0, has_none))
        chosen = self._choose(members, self._pop(accesses))
        for register, half in zip((low, high), self._place(chosen), strict=True):
            code.line("mov.b32", register, half)
        first_word = code.word("bfe.u32", code.word("cvt.u32.u64", chosen.address), 2, LINE_SHIFT - 2)
        code.line("shl.b32", words, chosen.words, first_word)
        passes = self._passes(self._hash(chosen.address), self._unit_term(), self._limit(LINES), chosen.active)
        code.line("vote.sync.ballot.b32", waiting, passes, lanes)

        code.place(has_access)
        code.line("bra.uni", taken, when=code.flag("setp.eq.u32", waiting, 0))
        leader = code.word("bfind.u32", waiting)
        place = [code.word("shfl.sync.idx.b32", half, leader, 31, lanes) for half in (low, high)]
        same = code.flag("setp.eq.and.u32", low, place[0], self._is_among(waiting))
        union = code.word("redux.sync.or.b32", code.word("selp.b32", words, 0, same), lanes)
        code.line("xor.b32", waiting, waiting, code.word("vote.sync.ballot.b32", same, lanes))
        holds = code.flag("setp.eq.u32", self._special("laneid"), self._pop(free))
        for register, value in zip(record, (*place, union), strict=True):
            code.line("selp.b32", register, value, register, holds)

        code.place(taken)
        goes_on = code.flag("setp.ne.u32", code.word("or.b32", accesses, waiting), 0)
        code.line("bra.uni", kept, when=code.flag("setp.ne.and.u32", free, 0, goes_on))
        self._append(LINES, record, code.word("xor.b32", lanes, free), lanes)
        code.line("mov.b32", free, lanes)
        code.place(kept)
        code.line("bra.uni", again, when=goes_on)

    def _atomics(self, members: Sequence[_Member]) -> Probe:
        code, limit, seed = self._code, self._limit(ATOMICS), self._seed(members[0].site)
        least = reduce(partial(code.word, "min.u32"), [self._draw(seed, index) for index in range(len(members))])
        slow, done, lanes = code.new_label(), code.new_label(), code.word("activemask.b32")
        hot = self._leave_if(code.flag("setp.le.u32", least, limit), lanes, slow, done)
        # With a loop here, and a call anywhere, `ptxas` would let a divergent warp run on in parts.
        first = code.word("mov.b32", 0)
        for index, member in enumerate(members):
            chosen, draw, skip = self._choose([member], first), self._draw(seed, index), code.new_label()
            passes = code.flag("setp.le.and.u32", draw, self._limit(ATOMICS), chosen.active)
            writers = code.word("vote.sync.ballot.b32", passes, lanes)
            code.line("bra.uni", skip, when=code.flag("setp.eq.u32", writers, 0))
            offset = code.word("and.b32", code.word("cvt.u32.u64", chosen.address), LINE_BYTES - 1)
            self._append(ATOMICS, [*self._place(chosen), code.word("or.b32", draw, offset)], writers, lanes)
            code.place(skip)
        code.line("bra.uni", done)
        return Probe(hot, code.take())

    def _seed(self, site: int) -> str:
        """A random number that the converged lanes share."""
        code = self._code
        mixed = code.word("add.u32", self._special("clock"), site * UNIT_FACTOR % _WORD)
        for value in (self._origin(), self._special("tid.x"), self._special("tid.y"), self._special("tid.z")):
            mixed = code.word("mad.lo.u32", mixed, LINE_FACTOR, value)
        mixed = code.word("redux.sync.max.u32", mixed, code.word("activemask.b32"))
        for _ in range(2):
            mixed = code.word("mul.lo.u32", code.word("xor.b32", mixed, code.word("shr.u32", mixed, 15)), UNIT_FACTOR)
        return mixed

    def _draw(self, seed: str, index: int) -> str:
        code = self._code
        return code.word("and.b32", code.word("mad.lo.u32", index, LINE_FACTOR, seed), _WORD - LINE_BYTES)

    def _leave_if(self, condition: str, lanes: str, slow: str, done: str) -> str:
        """Gives the fast path, which a warp leaves if any lane meets the condition. The slow one begins."""
        code = self._code
        code.line("bra.uni", slow, when=code.flag("vote.sync.any.pred", condition, lanes))
        code.place(done)
        hot = code.take()
        code.place(slow)
        code.line("bra.uni", done, when=code.flag("setp.eq.u64", COUNTERS, 0))
        return hot

    def _pop(self, bits: str) -> str:
        """Clears a register's lowest bit, and gives its place."""
        code = self._code
        lowest = code.word("and.b32", bits, code.word("neg.s32", bits))
        code.line("xor.b32", bits, bits, lowest)
        return code.word("bfind.u32", lowest)

    def _choose(self, members: Sequence[_Member], index: str) -> _Chosen:
        code, bit = self._code, self._code.word("shl.b32", 1, index)

        def pick(bits: int, values: Sequence[str | int]) -> str:
            masks: dict[str | int, int] = {}
            for at, value in enumerate(values):
                masks[value] = masks.get(value, 0) | 1 << at
            picked = code.sized(bits, f"mov.b{bits}", masks.popitem()[0])
            for value, mask in masks.items():
                if mask.bit_count() == 1:
                    # `ptxas` gathers tests of single bits into one instruction, and can then run out of predicates.
                    is_it = code.flag("setp.eq.u32", index, log2(mask))
                else:
                    is_it = code.flag("setp.ne.u32", code.word("and.b32", bit, mask), 0)
                code.line(f"selp.b{bits}", picked, value, picked, is_it)
            return picked

        def pick_number(bits: int, values: Sequence[int]) -> str:
            """Most rise evenly, and then need no choice."""
            step = values[1] - values[0] if len(values) > 1 else 0
            rest = pick(bits, [value - step * at for at, value in enumerate(values)])
            own = code.wide("cvt.u64.u32", index) if bits == 64 else index
            return code.sized(bits, f"mad.lo.s{bits}", own, step, rest)

        patterns = [member.pattern for member in members]
        flags = {flag: code.word("selp.b32", 1, 0, flag) for pattern in patterns if (flag := pattern.active)}
        active = pick(32, [flags[pattern.active] if pattern.active else 1 for pattern in patterns])
        base = pick(64, [pattern.address for pattern in patterns])
        return _Chosen(
            code.wide("add.s64", base, pick_number(64, [member.distance for member in members])),
            code.flag("setp.ne.u32", active, 0),
            pick_number(32, [member.site for member in members]),
            pick(32, [(1 << -(-pattern.width // 4)) - 1 for pattern in patterns]),
        )

    def _place(self, chosen: _Chosen) -> list[str]:
        """The halves of a record's first field."""
        code = self._code
        low, high = code.halves(code.wide("shr.u64", chosen.address, LINE_SHIFT))
        return [low, code.word("mad.lo.u32", chosen.site, 1 << trace.SITE_SHIFT - 32, high)]

    def _append(self, buffer: TraceBuffer, record: Sequence[str], writers: str, lanes: str) -> None:
        """Takes consecutive slots for the lanes in `writers`, and fills them. `record` lacks its origin."""
        code, below = self._code, self._special("lanemask_lt")
        first, leads = code.word("mov.b32", 0), code.flag("setp.eq.u32", code.word("and.b32", lanes, below), 0)
        cursor = header.place_of(PtxField[buffer.cursor])
        code.line("atom.global.add.u32", first, cursor, code.word("popc.b32", writers), when=leads)
        first = code.word("redux.sync.max.u32", first, lanes)
        code.line("st.global.u32", self._hint(buffer), first, when=leads)
        slot = code.word("add.u32", first, code.word("popc.b32", code.word("and.b32", writers, below)))
        place = code.wide("mad.wide.u32", slot, RECORD.itemsize, header.read(code, PtxField[buffer.records]))
        fits = code.flag("setp.lt.and.u32", slot, buffer.capacity, self._is_among(writers))
        code.line("st.global.v4.b32", f"[{place}]", f"{{{', '.join(record)}, {self._origin()}}}", when=fits)

    def _is_among(self, lanes: str) -> str:
        return self._code.flag("setp.ne.u32", self._code.word("and.b32", lanes, self._special("lanemask_eq")), 0)

    def _limit(self, buffer: TraceBuffer) -> str:
        """The latest that this SM knows. In a block that is not measured it is 0."""
        code = self._code
        cursor, is_measured = code.word("mov.b32", _WORD - 1), code.flag("setp.ne.u64", COUNTERS, 0)
        code.line("ld.global.u32", cursor, self._hint(buffer), when=is_measured)
        return code.word("shr.u32", _WORD - 1, code.word("shr.u32", cursor, log2(buffer.segment)))

    def _hint(self, buffer: TraceBuffer) -> str:
        code = self._code
        own = code.wide("mad.wide.u32", code.word("and.b32", self._special("smid"), _UNITS - 1), _SECTOR, COUNTERS)
        return f"[{own}+{-8 * (len(PtxField) + HINT_WORDS) + 4 * (buffer is ATOMICS)}]"

    def _hash(self, address: str) -> str:
        code = self._code
        return code.word("mul.lo.u32", code.word("cvt.u32.u64", code.wide("shr.u64", address, LINE_SHIFT)), LINE_FACTOR)

    def _unit_term(self) -> str:
        return self._code.word("mad.lo.u32", self._special("smid"), UNIT_FACTOR, UNIT_FACTOR)

    def _passes(self, line_hash: str, unit_term: str, limit: str, active: str | None) -> str:
        code = self._code
        least = code.word("min.u32", line_hash, code.word("add.u32", line_hash, unit_term))
        return code.flag("setp.le.and.u32", least, limit, active) if active else code.flag("setp.le.u32", least, limit)

    def _origin(self) -> str:
        code, special = self._code, self._special
        row = code.word("mad.lo.u32", special("ctaid.z"), special("nctaid.y"), special("ctaid.y"))
        block = code.word("mad.lo.u32", row, special("nctaid.x"), special("ctaid.x"))
        return code.word("mad.lo.u32", block, 1 << trace.UNIT_BITS, special("smid"))

    def _special(self, name: str) -> str:
        return self._code.word("mov.u32", f"%{name}")
