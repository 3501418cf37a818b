"""A *screened* kernel, for the launches of a key that the whole checks have found clean.

Its first body does the work. That checks only the addresses that depend on data, and the floats that it stores, and so
finds out whether a thread is *suspect*. If one is, its block goes on into a second body, which does the work again with
the whole checks and with no effect on the program's memory. A kernel that cannot run twice has only the second body,
with its effects.

The last parameter has the address of a *header*, and the launch's *ticket* in its low bits. The header holds the
addresses below, and from `BOUNDS` on the bounds, as distances from their pointers. Faults go from the fault table to a
*log* in the host's memory, so nothing has to run before or after the kernel. `REPORTERS` counts the threads that have
added to the table and not yet ended.

For a long kernel, see `follower.py`.
"""

from collections.abc import Collection, Iterator, Mapping
from enum import IntEnum
from functools import reduce

from laneprobe.engines.gpu.sanitizer.fault_table import COUNT, ROW_BYTES, ROW_WORDS, STORE, UNTRACED, FaultTable
from laneprobe.engines.kernel_code import PtxCode
from laneprobe.engines.ptx.checks.follower import SuspectWriter, Turn, ends_of
from laneprobe.engines.ptx.checks.module import FunctionChecks, ModuleChecks
from laneprobe.engines.ptx.checks.screen_proof import ScreenProof
from laneprobe.engines.ptx.checks.writer import DUMPS, REPORTERS, ROWS, TURN
from laneprobe.engines.ptx.registers import CHECKS, COUNTERS
from laneprobe.errors import LaneprobeError
from laneprobe.isa.nvidia.excerpt import ADDRESSES
from laneprobe.isa.nvidia.ptx import PtxFunction, Statement, parse
from laneprobe.isa.nvidia.ptx_writer import Code, Edit, edited
from laneprobe.targets.model import Target

TICKET_BITS, HEADER_ALIGNMENT, ADDRESS_SHIFT = 24, 256, 16
LOG_RECORDS, RECORD_WORDS = 1 << 15, 3 + ROW_WORDS
"""A record has its own number plus 1, a ticket, the number of a row, and what has been added to that row."""
SUMMARY_WORDS = 4
"""Those of a row that accumulate."""
_SUSPECT, _SECOND_BODY = "%lp_suspect", "$lp_second_body"


class HeaderField(IntEnum):
    MEMORY = 0
    """The checks' memory of the stream."""
    LOG = 1
    CURSOR = 2
    """The number of records that the log has been given."""


class _BodyWriter(SuspectWriter):
    """Writes the checks of one body of a screened kernel."""

    marks_not_finite = False

    def __init__(self, function: PtxFunction, proof: ScreenProof) -> None:
        super().__init__()
        self.proved, self._places, self._parameter = proof.proved, proof.places, function.parameters[-1]
        self.end = self.code.new_label()
        self.opening.line(".reg .b64", CHECKS)
        self.opening.line("mov.b64", CHECKS, self.field(self.opening, HeaderField.MEMORY))

    def word(self, code: Code) -> str:
        return code.wide("ld.param.u64", f"[{self._parameter}]")

    def field(self, code: Code, field: HeaderField) -> str:
        return code.wide("ld.global.nc.u64", f"[{self._header(code)}+{8 * field}]")

    def _header(self, code: Code) -> str:
        return code.wide("and.b64", code.wide("shr.u64", self.word(code), ADDRESS_SHIFT), -HEADER_ALIGNMENT)

    def _read_bounds(self, slot: int, first: int, count: int, addresses: int) -> list[str]:
        code, (name, offset) = self.opening, self._places[slot]
        pointer = code.wide(f"ld.{'const' if name == ADDRESSES else 'param'}.u64", f"[{name}+{offset}]")
        words = self._read_pairs(self._header(code), first, count)
        return [code.wide("add.s64", pointer, word) for word in words[:addresses]] + words[addresses:]


class _Screen(_BodyWriter):
    reports = False


class _Reporter(_BodyWriter):
    def __init__(self, function: PtxFunction, proof: ScreenProof) -> None:
        super().__init__(function, proof)
        self.opening.line(".reg .b64", COUNTERS)
        self.opening.line("mov.b64", COUNTERS, 1)
        self._has_reported = self.opening.flag("setp.ne.u32", 0, 0)

    def report(self, condition: str, row: str | int, count: object, maxima: Mapping[int, object]) -> None:
        is_first = self.code.flag("and.pred", condition, f"!{self._has_reported}")
        self.when(is_first, self.code.wide("add.u64", CHECKS, REPORTERS), [("red.global.add.u32", 0, 1)])
        self.code.line("or.pred", self._has_reported, self._has_reported, condition)
        super().report(condition, row, count, maxima)

    def post(self, rows: int) -> None:
        """The last of the threads that have reported moves the rows to the log. Later threads may do so again."""
        code = self.code
        again, following = code.new_label(), code.new_label()
        code.line("ret", when=f"!{self._has_reported}")
        code.line("membar.gl")
        left = code.word("atom.global.add.u32", f"[{CHECKS}+{REPORTERS}]", -1)
        code.line("ret", when=code.flag("setp.ne.u32", left, 1))
        code.line("membar.gl")
        row = code.wide("mov.u64", 0)
        code.place(again)
        code.line('.pragma "nounroll"')
        start = code.wide("mad.lo.u64", row, ROW_BYTES, CHECKS)
        places = [f"[{start}+{ROWS + 8 * at}]" for at in range(ROW_WORDS)]
        summary = (code.wide("ld.volatile.global.u64", place) for place in places[:SUMMARY_WORDS])
        any_bits = reduce(lambda first, second: code.wide("or.b64", first, second), summary)
        code.line("bra", following, when=code.flag("setp.eq.u64", any_bits, 0))
        number = code.wide("atom.global.add.u64", f"[{self.field(code, HeaderField.CURSOR)}]", 1)
        index, log = code.wide("and.b64", number, LOG_RECORDS - 1), self.field(code, HeaderField.LOG)
        record, ticket = code.wide("mad.lo.u64", index, 8 * RECORD_WORDS, log), self.word(code)
        code.line("st.volatile.global.u64", f"[{record}+8]", code.wide("and.b64", ticket, (1 << TICKET_BITS) - 1))
        code.line("st.volatile.global.u64", f"[{record}+16]", row)
        for at, place in enumerate(places):
            taken = ("atom.global.exch.b64", place, 0) if at < SUMMARY_WORDS else ("ld.volatile.global.u64", place)
            code.line("st.volatile.global.u64", f"[{record}+{24 + 8 * at}]", code.wide(*taken))
        code.line("membar.sys")
        code.line("st.volatile.global.u64", f"[{record}]", code.wide("add.u64", number, 1))
        code.place(following)
        code.line("add.u64", row, row, 1)
        code.line("bra", again, when=code.flag("setp.lt.u64", row, rows))
        code.line("ret")


def screened(code: PtxCode, target: Target, table: FaultTable, proof: ScreenProof, kept: Collection[int] | None) -> str:
    """The module. `table` is that of the whole checks, and `kept` comes from `ScreenProof.kept_loads`."""
    function, checks = _parsed(code, target, table)
    reporter = _Reporter(function, proof)
    reporter.screens = kept is not None
    effects = [statement for statement in function.statements if _has_effect(statement)] if kept is not None else []
    loads = [statement for statement in function.statements if statement.start in (kept or ())]
    reporter.replaced = {statement.start for statement in (*effects, *loads)}
    written = checks.check(function, reporter)
    if not written.checked.keys() >= set(reporter.replaced):
        raise LaneprobeError("one of its accesses has no check")
    replacements = written.redirections | {store.start: _sent_to_dump(store) for store in effects}
    replacements |= {load.start: _taken_from_first(function, load) for load in loads}
    reporter.may_predicate = True
    reporter.code.place(reporter.end)
    if kept is not None:
        is_untraced = reporter.code.flag("and.pred", _SUSPECT, f"!{reporter.is_suspect}")
        reporter.report(is_untraced, table.row(UNTRACED), 1, {STORE: 1})
    reporter.post(len(table.rows))
    edits = list(replacements.values())
    if kept is None:
        body = _body(code.text, function, reporter, edits)
    else:
        edits += [Edit(own.start, own.end, "") for own in function.statements if own.opcode in (".shared", ".local")]
        second = _body(code.text, function, reporter, edits)
        body = f"{_first_body(code, target, table, proof, loads, written)}\n{{{second}}}\n"
    return _with_body(code.text, function, body)


def screen_alone(source: PtxCode, target: Target, table: FaultTable, proof: ScreenProof) -> str:
    """The module with only the first body, for a launch that overwrites nothing that it reads."""
    function, checks = _parsed(source, target, table)
    screen = _Screen(function, proof)
    redirections, code = checks.check(function, screen).redirections, screen.code
    code.place(screen.end)
    turn = code.word("selp.b32", Turn.AGAIN.value, Turn.NONE.value, screen.is_suspect)
    is_first = code.flag("setp.eq.or.u32", code.word("mov.u32", "%tid.x"), 0, screen.is_suspect)
    code.line("red.global.max.u32", f"[{CHECKS}+{TURN}]", turn, when=is_first)
    screen.when(screen.is_suspect, screen.row(table.row(UNTRACED)), [("st.global.u64", COUNT, 1)])
    code.line("ret")
    return _with_body(source.text, function, _body(source.text, function, screen, list(redirections.values())))


def _first_body(
    source: PtxCode,
    target: Target,
    table: FaultTable,
    proof: ScreenProof,
    loads: list[Statement],
    second: FunctionChecks,
) -> str:
    function, checks = _parsed(source, target, table)
    screen = _Screen(function, proof)
    written, code, opening = checks.check(function, screen), screen.code, screen.opening
    opening.line(".reg .pred", _SUSPECT)
    opening.line("mov.pred", _SUSPECT, screen.is_suspect)
    for load in loads:
        for copy, name, bits in _copies(function, load):
            opening.line(f".reg .b{bits}", copy)
            opening.line(f"mov.b{bits}", copy, 0)
            code.line(f"mov.b{bits}", copy, name)
        screen.insert(load.end)
    # It is never taken. Without it, `ptxas` would keep the first body's values in registers for the second.
    opening.line("bra.uni", _SECOND_BODY, when=opening.flag("setp.eq.u64", screen.word(opening), 0))
    code.place(screen.end)
    code.line("mov.pred", _SUSPECT, screen.is_suspect)
    if is_alone := proof.is_by_thread and not second.uses_cells:
        code.line("ret", when=f"!{_SUSPECT}")
    else:
        barrier = "barrier" if source.diverges else "bar"
        code.line("bra.uni", _SECOND_BODY, when=code.flag(f"{barrier}.red.or.pred", 0, _SUSPECT))
        code.line("ret")
    code.place(_SECOND_BODY)
    if source.diverges and not is_alone:
        code.line("bar.warp.sync", -1)
    if any(statement.verb == "cp" for statement in function.statements):
        code.line("cp.async.wait_all")
        code.line("bar.sync", 0)
    return _body(source.text, function, screen, list(written.redirections.values()))


def _parsed(code: PtxCode, target: Target, table: FaultTable) -> tuple[PtxFunction, ModuleChecks]:
    """Each body needs a parse of its own, since the checks change the statements' lines."""
    functions = parse(code.text, code.find_file)
    checks = ModuleChecks(code.text, functions, code.facts(), target)
    checks.table = table
    return next(function for function in functions if function.body_end), checks


def _body(ptx: str, function: PtxFunction, writer: _BodyWriter, replacements: list[Edit]) -> str:
    """The function's statements with their checks, and then what was written last, where every thread ends."""
    leaves = [Edit(own.start, own.end, f"{_guard(own)}bra {writer.end};") for own in ends_of(function)]
    ending, start, end = writer.code.take(), function.body_start, function.body_end
    text = edited(ptx[:end], [*writer.edits, *replacements, *leaves])
    return writer.declared_opening() + text[start:] + ending


def _with_body(ptx: str, function: PtxFunction, body: str) -> str:
    return edited(ptx, [Edit(function.body_start, function.body_end, body)])


def _has_effect(statement: Statement) -> bool:
    return statement.verb in ("st", "atom", "red") and statement.space == "global"


def _guard(statement: Statement) -> str:
    return f"@{statement.guard} " if statement.guard else ""


def _sent_to_dump(store: Statement) -> Edit:
    """It stays, so that `ptxas` fuses the same products."""
    operands = (f"[{CHECKS}+{DUMPS}]" if operand.startswith("[") else operand for operand in store.operands)
    return Edit(store.start, store.end, f"{_guard(store)}{store.opcode} {', '.join(operands)};")


def _taken_from_first(function: PtxFunction, load: Statement) -> Edit:
    moves = (f"mov.b{bits} {name}, {copy};" for copy, name, bits in _copies(function, load))
    return Edit(load.start, load.end, " ".join(moves))


def _copies(function: PtxFunction, load: Statement) -> Iterator[tuple[str, str, int]]:
    """For each result of a load: the register that takes it to the second body, its own, and their bits."""
    return ((f"%lp_kept{load.start}_{at}_", name, function.register_bits(name)) for at, name in enumerate(load.writes))
