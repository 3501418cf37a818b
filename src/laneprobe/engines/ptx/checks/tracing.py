"""Adds taint tracking to a PTX function.

Each statement that a stored float depends on gets a counterpart, which does to taints what it does to values. That
work is gathered into *runs*, each of which a warp skips while its values are finite.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

from laneprobe.engines.gpu.sanitizer.fault_table import COUNT, NOT_FINITE, FaultTable, Origin
from laneprobe.engines.gpu.sanitizer.flow import TRACED, Rule, StaticTaint
from laneprobe.engines.gpu.sanitizer.formats import Format
from laneprobe.engines.ptx.checks.bounds import Checked
from laneprobe.engines.ptx.checks.floats import elements, magnitude, types_of
from laneprobe.engines.ptx.checks.flows import Flows
from laneprobe.engines.ptx.checks.taints import Taints
from laneprobe.engines.ptx.checks.writer import Writer
from laneprobe.isa.nvidia.fusion import fusable_registers, is_product, safe_places
from laneprobe.isa.nvidia.ptx import NAME, PtxFunction, Statement, literal, parts, straight_blocks

_ACTIONS_PER_RUN = 48
"""The values of all of them stay in registers until its end."""
_BOTH_HALVES = 0x10001
_HANDS_OVER = re.compile(r"(bar|barrier|mbarrier|wgmma|tcgen05)\b")


class ProductCopies:
    """Copies for the checks to read. `ptxas` would not fuse a product with its sum if it had another use."""

    def __init__(self, writer: Writer, function: PtxFunction) -> None:
        self._writer, self._function = writer, function
        self._copies = {name: self._like(name) for name in sorted(fusable_registers(function))}

    def of(self, operand: str) -> str:
        return self._copies.get(operand, operand)

    def write(self, statement: Statement) -> None:
        if not any(name in self._copies for name in statement.writes):
            return
        code, function = self._writer.code, self._function
        result = NAME.sub(lambda name: self._copies.get(name[0]) or self._like(name[0]), statement.operands[0])
        sources = [NAME.sub(lambda name: self.of(name[0]), operand) for operand in statement.operands[1:]]
        for at, operand in enumerate(statement.operands[1:]):
            if is_product(statement) and (bits := function.register_bits(operand)):
                # Else it would be found to be the same product.
                zero = self._writer.zero if bits == 32 else code.sized(bits, f"cvt.u{bits}.u32", self._writer.zero)
                sources[at] = code.sized(bits, f"xor.b{bits}", sources[at], zero)
                break
        code.line(statement.opcode, result, *sources, when=statement.guard)
        self._writer.insert(statement.start)

    def _like(self, name: str) -> str:
        bits = self._function.register_bits(name)
        return self._writer.code.register(f"b{bits}") if bits else name


class Watched(NamedTuple):
    register: str
    bits: int
    format: Format


@dataclass
class Action:
    """The work on taints for one statement."""

    write: Callable[[], None]
    reads: Sequence[str] = ()
    """The registers whose taints it reads."""
    results: Sequence[tuple[str, Watched | None]] = ()
    """Those whose taints it sets, each with its value unless that is always finite."""
    watched: Sequence[Watched] = ()
    """It has an effect if one of these is not finite."""
    may_wait: bool = False


class Run(NamedTuple):
    actions: Sequence[Action]
    place: int
    may_branch: bool


def runs_of(block: Sequence[Statement], follow: Callable[[Statement], Iterable[Action]]) -> Iterable[Run]:
    """The cells must be filled before a barrier, even where no branch may stand."""
    waiting: list[Action] = []
    places = safe_places(block)
    for at, statement in enumerate(block):
        if waiting and _HANDS_OVER.match(statement.opcode):
            if places[at - 1] == at - 1:
                yield Run(waiting, statement.start, True)
                waiting = []
            elif any(action.watched and not action.may_wait for action in waiting):
                yield Run([action for action in waiting if not action.may_wait], statement.start, False)
                waiting = [action for action in waiting if action.may_wait]
        waiting += follow(statement)
        if waiting and places[at] == at and (len(waiting) >= _ACTIONS_PER_RUN or at == len(block) - 1):
            yield Run(waiting, statement.end, True)
            waiting = []


def lasting_taints(runs: Iterable[Run]) -> set[str]:
    """Those that a run reads without having set them."""
    lasting: set[str] = set()
    for run in runs:
        own: set[str] = set()
        for action in run.actions:
            lasting.update(name for name in action.reads if name not in own)
            own.update(name for name, _ in action.results)
    return lasting


def write_run(writer: Writer, run: Run, lasting: Collection[str], clear: Callable[[str], None]) -> None:
    """The whole warp takes one way, since taints move between its lanes."""
    code, writer.may_predicate = writer.code, run.may_branch
    results = {name: value for action in run.actions for name, value in action.results if name in lasting}
    watched = [*filter(None, results.values()), *(value for action in run.actions for value in action.watched)]
    work, done = code.new_label(), code.new_label()
    if run.may_branch:
        if watched:
            is_any = code.flag("vote.sync.any.pred", _any_bad(writer, watched), code.word("activemask.b32"))
            code.line("bra.uni", work, when=is_any)
        for name in results:
            clear(name)
        if watched:
            code.line("bra.uni", done)
            code.place(work)
    for action in run.actions if watched or not run.may_branch else ():
        action.write()
    if run.may_branch and watched:
        code.place(done)
    writer.insert(run.place)


def _any_bad(writer: Writer, watched: Iterable[Watched]) -> str:
    code, sizes, carries = writer.code, dict[Format, list[str]](), list[str]()
    for register, bits, format in dict.fromkeys(watched):
        if (bits, format.bits) == (32, 16):
            # Only an exponent of all ones carries into its sign, so both halves are tested at once.
            exponents = code.word("and.b32", register, _BOTH_HALVES * format.least_bad)
            carries.append(code.word("add.u32", exponents, _BOTH_HALVES * (format.sign - format.least_bad)))
        else:
            own = (magnitude(code, element, format) for element in elements(code, register, bits, format))
            sizes.setdefault(format, []).extend(own)
    flags = [
        code.flag("setp.ge.u32", reduce(lambda a, b: code.word("max.u32", a, b), own), format.least_bad)
        for format, own in sizes.items()
    ]
    if carries:
        signs = code.word("and.b32", reduce(lambda a, b: code.word("or.b32", a, b), carries), _BOTH_HALVES << 15)
        flags.append(code.flag("setp.ne.b32", signs, 0))
    return reduce(lambda a, b: code.flag("or.pred", a, b), flags)


class _Value(NamedTuple):
    register: str
    """It still holds the value at the end of the run."""
    bits: int
    static: StaticTaint | None = None
    name: str = ""

    @property
    def taint_names(self) -> list[str]:
        return [self.name] * (self.static == TRACED)


def _data(statement: Statement) -> list[str]:
    """What a store or an atomic writes."""
    after = statement.operands[1 + (statement.verb == "atom") :]
    return parts(after[1 if ".cas" in statement.opcode else 0])


def _stored_format(flows: Flows, checked: Checked) -> Format | None:
    """The tensor's type decides, since an integer may have the bits of a NaN."""
    statement = checked.access.statement
    return flows.format_at(statement) if flows.is_typed(checked.slots) else flows.formats.get(_data(statement)[0])


def _gives_a_term(statement: Statement, format: Format) -> bool:
    """Whether it is an atomic that adds such floats and gives the old value, so that its sum can be known."""
    return statement.verb == "atom" and ".add" in statement.opcode and types_of(statement.opcode)[-1].format == format


def screen_store(writer: Writer, function: PtxFunction, flows: Flows, checked: Checked) -> None:
    """Suspects an access that writes a float that is not finite. Without one, tracing would find nothing."""
    code, statement = writer.code, checked.access.statement
    if checked.access.operation.direction == "read" or not (format := _stored_format(flows, checked)):
        return

    def suspect_if_bad(values: Iterable[Watched], place: int) -> None:
        writer.suspect(code.flag("and.pred", _any_bad(writer, values), checked.happens))
        writer.insert(place)

    kind, values = types_of(statement.opcode)[-1], []
    if kind.bits >= format.bits:
        for operand in _data(statement):
            bits = function.register_bits(operand) or max(kind.bits, 16)
            source = operand if (pattern := literal(operand)) is None else pattern % (1 << bits)
            values.append(Watched(code.sized(bits, f"mov.b{bits}", source), bits, format))
        suspect_if_bad(values, statement.start)
    if _gives_a_term(statement, format):
        sums = [
            value._replace(register=code.sized(value.bits, f"add.rn.{kind.name}", old, value.register))
            for old, value in zip(parts(statement.operands[0]), values, strict=True)
        ]
        suspect_if_bad(sums, statement.end)


class Tracer:
    def __init__(
        self, writer: Writer, table: FaultTable, function: PtxFunction, flows: Flows, checked: Mapping[int, Checked]
    ) -> None:
        """`checked` is by the start of the statement."""
        self._writer, self._code, self._table, self._function, self._flows = writer, writer.code, table, function, flows
        self._checked, self.taints, self._copies = checked, Taints(writer, table), ProductCopies(writer, function)
        self._taint_registers: dict[str, str] = {}
        self._known: dict[tuple[str, Format], list[str]] = {}
        for check in checked.values():
            if check.access.operation.direction != "read" and _stored_format(flows, check):
                flows.want(_data(check.access.statement))

    def write(self) -> None:
        runs = [run for block in straight_blocks(self._function) for run in runs_of(block, self._follow)]
        lasting = lasting_taints(runs)
        for run in runs:
            self._known.clear()
            self.taints.forget_cells()
            write_run(self._writer, run, lasting, self._clear)

    def _follow(self, statement: Statement) -> Iterator[Action]:
        self._copies.write(statement)
        if checked := self._checked.get(statement.start):
            if statement.verb == "cp":
                yield from self._follow_copy(checked)
            elif checked.access.operation.direction != "read":
                yield from self._follow_store(checked)
        flows = self._flows
        if products := flows.products_stored_by(statement):
            values = [(self._value(name, statement, None, 0), flows.formats[name]) for name in products]
            self._writer.insert(statement.start)
            yield from (self._sinking(*pair) for pair in values)
        if names := [name for name in statement.writes if name in flows.traced and name in flows.formats]:
            yield from self._follow_results(statement, names)

    def _value(self, operand: str, user: Statement, format: Format | None, bits: int) -> _Value:
        """`bits` is for an operand that is no register."""
        bits = self._function.register_bits(operand) or max(bits, 16)
        return _Value(self._kept(operand, bits), bits, self._flows.static_taint(operand, user, format, bits), operand)

    def _kept(self, operand: str, bits: int) -> str:
        """With 0 bits, it is a predicate."""
        if operand[0] == "!":
            return self._code.flag("not.pred", operand[1:])
        register, writers = self._copies.of(operand), self._function.writers.get(operand, ())
        if len(writers) == 1 and operand[0] == "%" and not writers[0].depth:
            return register
        if not bits:
            return self._code.flag("mov.pred", register)
        if not writers:
            pattern = literal(operand)
            return self._code.sized(bits, f"mov.b{bits}", 0 if pattern is None else pattern % (1 << bits))
        return self._code.sized(bits, f"mov.b{bits}", register)

    def _follow_results(self, statement: Statement, names: Sequence[str]) -> Iterator[Action]:
        flows, step = self._flows, self._flows.step(statement)
        statics = {name: flows.static_of_result(statement, name) for name in names}
        traced = [name for name in names if flows.is_traced(name)]
        sunk = [name for name, static in statics.items() if name in flows.sunk and static and static.needs_cells]
        if not (names := [name for name in names if name in traced or name in sunk]):
            return
        inputs: list[_Value] = []
        extras: list[str] = []
        if statics[names[0]] == TRACED:
            format, types = step.format or flows.formats[names[0]], types_of(statement.opcode)
            bits = types[-1].bits // (len(step.inputs) if statement.verb == "mov" else 1) if types else 32
            inputs = [self._value(operand, statement, format, bits) for operand in step.inputs]
            if step.rule is Rule.MOVES and statement.verb in ("selp", "prmt", "shfl", "shl", "shr"):
                extras = [self._extra(operand) for operand in statement.operands[1 + len(inputs) :]]
        guard = statement.guard and self._kept(statement.guard, 0)
        self._writer.insert(statement.start)
        results = {name: self._value(name, statement, None, 0)._replace(static=statics[name]) for name in names}
        self._writer.insert(statement.end)
        watched = {name: Watched(*value[:2], flows.formats[name]) for name, value in results.items()}

        def write() -> None:
            for name, whole in self._taints_after(statement, inputs, extras, results).items():
                value, format = results[name], flows.formats[name]
                if name in traced:
                    self._code.line(f"mov.b{value.bits}", self._taint_register(name), whole, when=guard)
                if name in sunk:
                    self._sink(value, format, self.taints.split(whole, value.bits, format), guard)

        reads = [name for value in inputs for name in value.taint_names] + traced * bool(guard)
        made = [(name, watched[name] if statics[name] or guard else None) for name in traced]
        yield Action(write, reads, made, [watched[name] for name in sunk])

    def _extra(self, operand: str) -> str:
        is_constant = operand.lstrip("!") not in self._function.writers
        return operand if is_constant else self._kept(operand, self._function.register_bits(operand))

    def _taints_after(
        self, statement: Statement, inputs: Sequence[_Value], extras: Sequence[str], results: Mapping[str, _Value]
    ) -> dict[str, str]:
        formats, step = self._flows.formats, self._flows.step(statement)
        name, result = next(iter(results.items()))
        if result.static != TRACED:
            return {name: self._whole(value, formats[name]) for name, value in results.items()}
        if step.rule is Rule.MOVES:
            moved = self._move(statement, [self._whole(value, formats[name]) for value in inputs], extras)
            return {name: moved[name] for name in results}
        return {name: self.taints.join(self._compute(statement, inputs, result), result.bits, formats[name])}

    def _move(self, statement: Statement, taints: Sequence[str], extras: Sequence[str]) -> dict[str, str]:
        code, verb, sizes = self._code, statement.verb, self._function.register_bits
        moved = {name: code.register(f"b{sizes(name)}") for name in statement.writes if sizes(name)}
        if verb == "cvt":
            opcode = re.sub(r"\.s(\d)", r".u\1", statement.opcode)
        elif verb in ("shfl", "prmt"):
            opcode = statement.opcode
        else:
            opcode = f"{verb if extras else 'mov'}.b{types_of(statement.opcode)[-1].bits}"
        results = [moved.get(name, "_") for name in parts(statement.operands[0].partition("|")[0])]
        sources = taints if extras or len(taints) == 1 else [f"{{{', '.join(taints)}}}"]
        code.line(opcode, results[0] if len(results) == 1 else f"{{{', '.join(results)}}}", *sources, *extras)
        return moved

    def _compute(self, statement: Statement, inputs: Sequence[_Value], result: _Value) -> list[str]:
        code, step, format = self._code, self._flows.step(statement), self._flows.formats[result.name]
        own = elements(code, result.register, result.bits, format)
        columns = [self._operand(value, step.format or self._flows.formats[value.name]) for value in inputs]
        if statement.verb == "cvt" and len(columns) == 2 and step.operation == "cast":
            # Its first operand goes into the upper half.
            columns = [columns[1] + columns[0]]
        rows = [(element, [column[min(at, len(column) - 1)] for column in columns]) for at, element in enumerate(own)]
        if step.rule is Rule.PICKS:
            return [self.taints.of_pick(element, format, [cell[:2] for cell in row]) for element, row in rows]
        shown = (step.format,) * len(columns) if step.format and step.format.bits > 8 else ()
        origin = Origin(statement.location, step.operation, format.dtype, shown) if step.operation else None
        return [
            self.taints.of_result(element, format, [cell[1] for cell in row], origin, [cell[2] for cell in row])
            for element, row in rows
        ]

    def _operand(self, value: _Value, format: Format) -> list[tuple[str, str, str]]:
        """Each element, its taint, and all its bits."""
        own = elements(self._code, value.register, value.bits, format)
        whole = [value.register] if format.bits == 64 else own
        return list(zip(own, self._split(value, format), whole, strict=False))

    def _split(self, value: _Value, format: Format) -> list[str]:
        if value.static == TRACED:
            return self.taints.split(self._taint_register(value.name), value.bits, format)
        if (key := (value.register, format)) not in self._known:
            static, own = value.static, elements(self._code, value.register, value.bits, format)
            self._known[key] = [
                self.taints.of_static(static, element, format) if static else self._code.word("mov.b32", 0)
                for element in own
            ]
        return self._known[key]

    def _whole(self, value: _Value, format: Format) -> str:
        if value.static == TRACED:
            return self._taint_register(value.name)
        if value.static is None or value.bits < format.bits < 64:
            return self._code.sized(value.bits, f"mov.b{value.bits}", 0)
        format = format._replace(bits=min(format.bits, value.bits))
        return self.taints.join(self._split(value, format), value.bits, format)

    def _taint_register(self, name: str) -> str:
        if name not in self._taint_registers:
            self._taint_registers[name] = self._code.register(f"b{self._function.register_bits(name)}")
        return self._taint_registers[name]

    def _clear(self, name: str) -> None:
        self._code.line(f"mov.b{self._function.register_bits(name)}", self._taint_register(name), 0)

    def _sink(self, value: _Value, format: Format, taints: Sequence[str], guard: str | None = None) -> None:
        code = self._code
        taints = self._split(value, format) if format.bits == 8 else taints
        for element, taint in zip(elements(code, value.register, value.bits, format), taints, strict=True):
            self.taints.leave_in_cells(code.word("selp.b32", element, 0, guard) if guard else element, format, taint)

    def _follow_copy(self, checked: Checked) -> Iterator[Action]:
        """`cp.async` passes no register, so its data is loaded once more."""
        statement, code = checked.access.statement, self._code
        if self._flows.fills_cells and (format := self._flows.format_at(statement)):
            bits = max(format.bits, 32)
            registers = [code.register(f"b{bits}") for _ in range(8 * checked.access.operation.width // bits)]
            vector = f".v{len(registers)}" * (len(registers) > 1)
            code.line(f"ld.global{vector}.b{bits}", f"{{{', '.join(registers)}}}", f"[{checked.readable}]")
            self._writer.insert(statement.end)
            yield from (self._sinking(_Value(part, bits, self._flows.load_at(statement)), format) for part in registers)

    def _sinking(self, value: _Value, format: Format) -> Action:
        return Action(
            lambda: self._sink(value, format, self._split(value, format)), watched=[Watched(*value[:2], format)]
        )

    def _follow_store(self, checked: Checked) -> Iterator[Action]:
        statement, format = checked.access.statement, _stored_format(self._flows, checked)
        kind = types_of(statement.opcode)[-1]
        if format is None or kind.bits < format.bits:
            return
        values = [self._value(operand, statement, format, kind.bits) for operand in _data(statement)]
        self._writer.insert(statement.start)
        store = self._table.store(statement.location, checked.slots)
        report = partial(self._report, checked, store, format, kind.bits // format.bits)
        for value in (value for value in values if value.static):
            taints = partial(self._split, value, format)
            yield Action(
                partial(report, value, taints), value.taint_names, (), [Watched(*value[:2], format)], may_wait=True
            )
        if _gives_a_term(statement, format):
            for name, value in zip(parts(statement.operands[0]), values, strict=True):
                before = _Value(self._kept(name, value.bits), value.bits, StaticTaint())
                total = _Value(self._code.sized(value.bits, f"add.rn.{kind.name}", name, value.register), value.bits)
                taints = partial(self._of_sum, statement, format, total, before, value._replace(static=StaticTaint()))
                yield Action(partial(report, total, taints), watched=[Watched(*total[:2], format)], may_wait=True)
            self._writer.insert(statement.end)

    def _of_sum(self, statement: Statement, format: Format, total: _Value, *terms: _Value) -> list[str]:
        """Only what the addition itself makes: the data has its own report, and memory's old value needs none."""
        self._known.clear()
        origin = Origin(statement.location, "add", format.dtype, (format, format))
        rows = zip(
            elements(self._code, *total[:2], format), *(self._operand(term, format) for term in terms), strict=True
        )
        taints = [self.taints.of_result(element, format, [a[1], b[1]], origin, [a[2], b[2]]) for element, a, b in rows]
        self._known.clear()
        return taints

    def _report(
        self, checked: Checked, store: int, format: Format, count: int, value: _Value, taints: Callable[[], list[str]]
    ) -> None:
        own = elements(self._code, value.register, value.bits, format)[:count]
        for element, taint in zip(own, taints(), strict=False):
            self.taints.report(element, format, taint, checked.happens, store, checked.access.statement.location)
        if (writer := self._writer).marks_not_finite:
            is_bad = self._code.flag("and.pred", _any_bad(writer, [Watched(*value[:2], format)]), checked.happens)
            writer.when(is_bad, writer.row(self._table.row(NOT_FINITE)), [("st.global.u64", COUNT, 1)])
