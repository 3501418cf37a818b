"""Collects the PTX that the checks add to one function, and writes their accesses to the fault table."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

from laneprobe.engines.gpu.sanitizer import fault_table
from laneprobe.engines.gpu.sanitizer.fault_table import FaultTable
from laneprobe.engines.ptx.registers import CHECKS, COUNTERS
from laneprobe.isa.nvidia.ptx import PtxFunction
from laneprobe.isa.nvidia.ptx_writer import Code, Edit
from laneprobe.measurements import views

ZEROS, BOUNDS, DUMPS, CELLS = 0, 64, 4096, 12288
"""The checks of one stream share a block of device memory, whose parts start at these byte offsets.

Suppressed loads read `ZEROS`, and suppressed stores go to their SM's dump.
"""
REPORTERS = BOUNDS + 16 * fault_table.MOST_POINTERS
TURN = REPORTERS + 4
"""Two words after the bounds, which `screened.py` explains. Each launch leaves them 0."""
HEADER_END = DUMPS
DUMP_COUNT = 128
CELL_COUNT, CELL_BYTES = 8192, 16
ROWS = CELLS + CELL_COUNT * CELL_BYTES


class Writer:
    """Writes the whole checks. A subclass may leave parts of them out."""

    screens = False
    """The checks call `suspect` at anything that may be a fault."""
    suppresses = True
    """They keep a stray access from doing harm."""
    reports = True
    """They trace NaNs, and fill the fault table."""
    is_muted: str | None = None
    """A predicate under which no store reaches the program's memory."""
    marks_not_finite = True
    """They set the row `NOT_FINITE`."""
    proved: Collection[int] = ()
    """The accesses that are known to stay in bounds, by the starts of their statements."""
    replaced: Collection[int] = ()
    """Those that will not reach their memory, as the caller puts other statements in their place."""

    def __init__(self) -> None:
        self.code, self.opening = Code("lpc"), Code("lpo")
        """`opening` runs once, as the function starts."""
        self.edits: list[Edit] = []
        self.may_predicate = True
        """To `ptxas` a guarded access is a branch. Where none may stand, an unwanted one goes to the dump."""
        self._first: str | None = None
        self._bounds: dict[int, list[str]] = {}
        self._views: dict[int, list[str]] = {}

    def insert(self, place: int) -> None:
        """Put what was written since the last call there."""
        self._first = None
        if (text := self.code.take()).strip():
            self.edits.append(Edit(place, place, text))

    def begin(self) -> None:
        """Adds to the opening, once that has set `CHECKS`."""

    def finish(self, function: PtxFunction, table: FaultTable) -> None:
        """Adds what follows all other checks."""

    def suspect(self, condition: str) -> None:
        """It must not branch, since that would undo fused products."""
        raise NotImplementedError

    def bounds(self, slot: int) -> tuple[str, str]:
        """The start and the end of a pointer's storage. Compare them as signed."""
        if slot not in self._bounds:
            self._bounds[slot] = self._read_bounds(slot, 2 * slot, 2, 2)
        start, end = self._bounds[slot]
        return start, end

    def view(self, slot: int, place: int) -> list[str]:
        """The words of a slot's view, which lie at a place among the bounds."""
        if slot not in self._views:
            self._views[slot] = self._read_bounds(slot, place, views.WORDS, 1)
        return self._views[slot]

    def _read_bounds(self, slot: int, first: int, count: int, addresses: int) -> list[str]:
        """Some of the words of `FaultTable.bounds`, of which so many at the start are addresses."""
        return self._read_pairs(CHECKS, first, count)

    def _read_pairs(self, memory: str, first: int, count: int) -> list[str]:
        words = [self.opening.register("b64") for _ in range(count)]
        for at in range(0, count, 2):
            pair = f"{{{words[at]}, {words[at + 1]}}}"
            self.opening.line("ld.global.v2.u64", pair, f"[{memory}+{BOUNDS + 8 * (first + at)}]")
        return words

    def declared_opening(self) -> str:
        """The text that goes before the function's first statement."""
        return self.code.declarations() + self.opening.declarations() + self.opening.take()

    @cached_property
    def zero(self) -> str:
        """A 0 that `ptxas` cannot know."""
        return self.opening.word("ld.global.u32", f"[{CHECKS}+{ZEROS}]")

    def block(self, code: Code) -> str:
        x, y, z, width, height = (
            code.word("mov.u32", name) for name in ("%ctaid.x", "%ctaid.y", "%ctaid.z", "%nctaid.x", "%nctaid.y")
        )
        return code.wide("mad.wide.u32", code.word("mad.lo.u32", z, height, y), width, code.wide("cvt.u64.u32", x))

    def _lane(self) -> str:
        """What this thread puts into a row's `FIRST`."""
        code = self.code
        x, y, z, width, height = (
            code.word("mov.u32", name) for name in ("%tid.x", "%tid.y", "%tid.z", "%ntid.x", "%ntid.y")
        )
        thread = code.wide("cvt.u64.u32", code.word("mad.lo.u32", code.word("mad.lo.u32", z, height, y), width, x))
        block = code.wide("shl.b64", self.block(code), fault_table.THREAD_BITS)
        self._first = code.wide("not.b64", code.wide("or.b64", block, thread))
        return self._first

    def row(self, number: str | int) -> str:
        return self.code.wide("add.u64", self.code.wide("mad.wide.u32", number, fault_table.ROW_BYTES, CHECKS), ROWS)

    def dump(self) -> str:
        code = self.code
        number = code.word("and.b32", code.word("mov.u32", "%smid"), DUMP_COUNT - 1)
        return code.wide("add.u64", code.wide("mad.wide.u32", number, fault_table.ROW_BYTES, CHECKS), DUMPS)

    def when(self, condition: str, address: str, accesses: Sequence[tuple[str, int, object]]) -> None:
        """Each access is an opcode, an offset from the address and a value."""
        if not self.may_predicate:
            address = self.code.wide("selp.b64", address, self.dump(), condition)
        for opcode, offset, value in accesses:
            self.code.line(opcode, f"[{address}+{offset}]", value, when=condition if self.may_predicate else None)

    def report(self, condition: str, row: str | int, count: object, maxima: Mapping[int, object]) -> None:
        """In the blocks that pass the filters."""
        raised = [
            ("red.global.max.u64", offset, value)
            for offset, value in {fault_table.FIRST: self._first or self._lane(), **maxima}.items()
        ]
        is_wanted = self.code.flag("setp.ne.and.u64", COUNTERS, 0, condition)
        self.when(is_wanted, self.row(row), [("red.global.add.u64", fault_table.COUNT, count), *raised])


class StoppingWriter(Writer):
    """Writes checks that only stop the launch at anything that may be a fault, for the emulator."""

    screens, suppresses, reports = True, False, False

    def suspect(self, condition: str) -> None:
        """A misaligned store stops it. A `trap` would end straight code."""
        self.code.line("st.global.u32", f"[{CHECKS}+1]", 0, when=condition)
