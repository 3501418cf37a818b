"""The static taints of a PTX function's registers, and so which of them need code. See `gpu.sanitizer.flow`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial

from laneprobe.engines.gpu.sanitizer import flow
from laneprobe.engines.gpu.sanitizer.fault_table import Origin
from laneprobe.engines.gpu.sanitizer.flow import TRACED, Rule, StaticTaint
from laneprobe.engines.gpu.sanitizer.formats import BY_DTYPE, Format
from laneprobe.engines.kernel_code import PtxFacts
from laneprobe.engines.ptx.checks.floats import types_of
from laneprobe.engines.ptx.checks.steps import DOT, Step, find_formats, plain_step, sets_constant
from laneprobe.isa.attribution.arithmetic import OF_TWO
from laneprobe.isa.nvidia.ptx import PtxFunction, Statement, literal, parts
from laneprobe.measurements.faults import Pointer

_STORE = re.compile(r"(st|stmatrix|atom|red|tcgen05\.st)\b")
_LOADS, _BYTES = ("ld", "cp"), ("i8", "u8")


def _stores_apart(statement: Statement) -> bool:
    return bool(_STORE.match(statement.opcode)) and statement.space != "global"


def _packed_format(function: PtxFunction, loaded: Iterable[Pointer]) -> Format | None:
    """The fp8 format that a kernel widens though it loads no such tensor, and so takes from a tensor of bytes."""
    widened = {types_of(statement.opcode)[-1].format for statement in function.statements if statement.verb == "cvt"}
    found = {own for own in widened if own and own.bits == 8} - {BY_DTYPE.get(pointer.dtype) for pointer in loaded}
    return found.pop() if len(found) == 1 else None


class Flows:
    def __init__(self, function: PtxFunction, slots: Mapping[int, Sequence[int]], facts: PtxFacts) -> None:
        """`slots` has those that each access to global memory may reach, by the start of its statement."""
        self._function, self._slots, self._pointers = function, slots, facts.pointers
        self._name_call, self._name_maker = cache(facts.name_call), facts.name_maker
        self._has_tma = any(statement.opcode.startswith("cp.async.bulk.tensor") for statement in function.statements)
        self._steps: dict[int, Step] = {}
        loads = (statement for statement in function.statements if statement.verb in _LOADS)
        loaded = (facts.pointers[slot] for load in loads for slot in slots.get(load.start, ()))
        self._packed = _packed_format(function, loaded)
        self.formats = find_formats(function, self.format_at)
        self._accumulators = self._find_accumulators()
        self._products = set(self._accumulators.values())
        self._statics = self._find_statics()
        self.traced: set[str] = set()
        """The registers whose statements need code. Those that are not `TRACED` need it only to fill the cells."""
        self.sunk: set[str] = set()
        """The registers that leave their taints in the cells."""
        self.fills_cells = False
        self._wanted: set[tuple[str, bool]] = set()

    def format_at(self, statement: Statement) -> Format | None:
        """Of the tensors that an access may reach."""
        of_bytes = self._packed if statement.verb in _LOADS else None
        pointers = (self._pointers[slot] for slot in self._slots.get(statement.start, ()))
        formats = {of_bytes if pointer.dtype in _BYTES else BY_DTYPE.get(pointer.dtype) for pointer in pointers}
        return formats.pop() if len(formats) == 1 else None

    def is_typed(self, slots: Sequence[int]) -> bool:
        return bool(slots) and not any(self._pointers[slot].is_untyped for slot in slots)

    def load_at(self, statement: Statement) -> StaticTaint:
        slots = self._slots.get(statement.start, ())
        if "param" not in statement.opcode:
            return flow.of_load(statement.location, slots)
        # The load of a parameter has the line of whatever stands before it.
        users = (user for name in statement.writes for user in self._function.readers.get(name, ()))
        return flow.of_load(next(users, statement).location, slots, "constant")

    def static_taint(self, operand: str, user: Statement, format: Format | None, bits: int) -> StaticTaint | None:
        if (pattern := literal(operand)) is None:
            return self._statics.get(operand)
        static = format and flow.of_constant(user.location, pattern, bits, format)
        if format and static and user.verb == "selp" and (maker := self._name_maker(user.location)):
            return StaticTaint(Origin(user.location, maker, format.dtype))
        return static

    def static_of_result(self, statement: Statement, name: str) -> StaticTaint | None:
        rule, inputs, _, _ = self.step(statement)
        if rule is Rule.LOADS:
            return self.load_at(statement)
        if rule is Rule.HIDES:
            return self._in_cells(statement)
        format, bits = self.formats.get(name), self._function.register_bits(name)
        return flow.of_result(rule, (self.static_taint(read, statement, format, bits) for read in inputs))

    def step(self, statement: Statement) -> Step:
        if statement.start not in self._steps:
            step = plain_step(statement, self._function.parameters if self._function.kind == "entry" else ())
            format = self.formats.get(statement.writes[0])
            if format and format.bits == 8 and step.rule is not Rule.LOADS and not sets_constant(statement):
                # A byte has no room for a taint.
                step = Step(Rule.HIDES, tuple(statement.reads))
            self._steps[statement.start] = (format and self._library_step(statement, step)) or step
        return self._steps[statement.start]

    def is_traced(self, name: str) -> bool:
        return self._statics.get(name) == TRACED

    def want(self, names: Iterable[str], is_hidden: bool = False) -> None:
        """Trace all that these registers depend on. If they are hidden, their taints must reach the cells."""
        waiting = [(name, is_hidden) for name in names]
        while waiting:
            name, is_hidden = item = waiting.pop()
            if item in self._wanted or name not in self._statics:
                continue
            self._wanted.add(item)
            is_hidden |= name in self._accumulators
            if is_hidden and name in self.formats:
                self.sunk.add(name)
            if self.is_traced(name) or name in self.sunk:
                self.traced.add(name)
            for step in map(self.step, self._function.writers.get(name, ())):
                hides = step.rule is Rule.HIDES
                waiting += [(read, hides or (is_hidden and name not in self.formats)) for read in step.inputs]
                if hides:
                    self.fill_cells()

    def fill_cells(self) -> None:
        if not self.fills_cells:
            self.fills_cells = True
            stores = (statement for statement in self._function.statements if _stores_apart(statement))
            self.want((name for store in stores for name in parts(store.operands[-1])), is_hidden=True)

    def products_stored_by(self, statement: Statement) -> list[str]:
        """A matrix product can be looked at only where the program reads it, so it fills the cells that late."""
        stored = parts(statement.operands[-1]) if _stores_apart(statement) and self.fills_cells else ()
        return [name for name in stored if name in self.formats and self._statics.get(name) in self._products]

    def _in_cells(self, statement: Statement) -> StaticTaint:
        """A product may have made the value, unless TMA brought it in unseen."""
        is_made = DOT.match(statement.opcode) and not self._has_tma
        return StaticTaint(Origin(statement.location, "dot" if is_made else "unknown"), is_in_cells=True)

    def _library_step(self, statement: Statement, plain: Step) -> Step | None:
        """All the code of an inlined function counts as one operation on its arguments."""
        if plain.operation == "cast" or plain.rule is Rule.KEEPS or not (name := self._name_call(statement.location)):
            return None
        writers, stack, inputs = self._function.writers, statement.location.stack, []
        waiting, seen = list(writers[statement.writes[0]]), {statement.writes[0]}
        if any(writer.location.stack != stack and not sets_constant(writer) for writer in waiting):
            return None
        while waiting:
            inner = waiting.pop()
            for read in inner.reads:
                if read in writers and read not in seen:
                    seen.add(read)
                    others = [writer for writer in writers[read] if not sets_constant(writer)]
                    if all(writer.location.stack == stack for writer in others):
                        waiting += others
                    elif read in self.formats or self._function.register_type(read) == "pred":
                        inputs.append(read)
        formats = {self.formats.get(read) for read in inputs}
        if len(inputs) > 1 + (name in OF_TWO) or len(formats) != 1 or None in formats:
            return None
        if name in OF_TWO and plain.operation == name:
            return None
        # The order of two arguments is lost, so they are followed but not shown.
        return Step(Rule.COMPUTES, tuple(inputs), name, None if name in OF_TWO else formats.pop())

    def _find_accumulators(self) -> dict[str, StaticTaint]:
        """They get no taints, since they may not be read while a product is under way."""
        found: dict[str, StaticTaint] = {}
        dots = (statement for statement in self._function.statements if DOT.match(statement.opcode))
        waiting = [(name, self._in_cells(dot)) for dot in dots for name in dot.writes]
        while waiting:
            name, static = waiting.pop()
            if name not in found:
                found[name] = static
                copies = (reader for reader in self._function.readers.get(name, ()) if reader.verb == "mov")
                waiting += [(copy.writes[0], static) for copy in copies if len(copy.writes) == len(copy.reads) == 1]
        return found

    def _find_statics(self) -> dict[str, StaticTaint]:
        self._statics = statics = dict(self._accumulators)
        results = [
            (name, partial(self.static_of_result, statement, name))
            for statement in self._function.statements
            for name in statement.writes
            if name not in statics and self._function.register_bits(name)
        ]
        flow.solve(statics, results)
        return statics
