"""Which argument each address was derived from.

For most registers the text settles it. One that may hold pointers of several arguments gets a companion, which holds
the slot plus 1, or 0 for none. A pointer that went through shared memory or a call is known by the storage nearest to
it, among those whose pointers took that way.
"""

from collections.abc import Iterable, Sequence

from laneprobe.engines.nvidia.checks.floats import literal
from laneprobe.engines.nvidia.checks.writer import Writer
from laneprobe.engines.nvidia.ptx import Function, Statement, parts
from laneprobe.errors import LaneprobeError

NUMBER, LOADED, OWN = -1, -2, -3
"""Beside slots: no pointer, what global memory held, and the compiler's own tables and scratch memory."""
_SCRATCH_POINTERS = 2
_REACH = 1 << 40
"""An index is no pointer, and lies farther than this from every storage."""

Origins = frozenset[int]
_NONE, _NO_POINTER = Origins(), Origins({NUMBER, LOADED})


def slots_in(origins: Origins) -> list[int]:
    return sorted(origin for origin in origins if origin >= 0)


def follow_pointers(functions: Sequence[Function], slots: int) -> dict[str, "Provenance"]:
    passed: set[int] = set()
    found = {function.name: Provenance(function, slots, passed) for function in functions}
    while any([one.widen() for one in found.values()]):  # noqa: C419
        pass
    return found


class Provenance:
    def __init__(self, function: Function, slots: int, passed: set[int]) -> None:
        """`passed` gathers what any function hands to a call or returns."""
        self._function, self._passed = function, passed
        self._parameters: dict[str, int] = {}
        if function.kind == "entry":
            if len(function.pointers) != slots + _SCRATCH_POINTERS:
                raise LaneprobeError("its pointers could not be matched with its arguments")
            self._parameters = {name: at if at < slots else OWN for at, name in enumerate(function.pointers)}
        self._copies = any(statement.verb == "cp" for statement in function.statements)
        """Then shared memory may also hold what no register did."""
        self._origins: dict[str, Origins] = {}
        self._companions: dict[str, str] = {}
        self._apart = _NONE
        """Of the pointers that were split into halves, or kept in local memory."""

    def of(self, operand: str) -> Origins:
        if not (kind := self._function.register_type(operand)):
            return Origins({NUMBER if literal(operand) is not None or operand[0] == "%" else OWN})
        return self._origins.get(operand, _NONE) if kind.endswith("64") else Origins({NUMBER})

    def widen(self) -> bool:
        """One pass over the code. Gives whether it learnt anything."""
        before = sum(map(len, (*self._origins.values(), self._passed, self._apart)))
        exchanged, is_read = _NONE, False
        for statement in self._function.statements:
            opcode, operands = statement.opcode, statement.operands
            if statement.verb in ("st", "stmatrix") and "global" not in opcode:
                stored = self._union(parts(operands[1]))
                if "shared" in opcode:
                    # A change of layout stores, waits at a barrier and loads.
                    exchanged, is_read = stored | (_NONE if is_read else exchanged), False
                elif "param" in opcode:
                    self._passed |= stored
                else:
                    self._apart |= stored
            elif opcode == "mov.b64" and operands[0].startswith("{"):
                self._apart |= self.of(operands[1])
            is_read |= statement.verb.startswith("ld") and "shared" in opcode
            for name in self._wide_results(statement):
                self._origins[name] = self.of(name) | self._result(statement, exchanged)
        return sum(map(len, (*self._origins.values(), self._passed, self._apart))) > before

    def _wide_results(self, statement: Statement) -> list[str]:
        return [name for name in statement.writes if (self._function.register_type(name) or "").endswith("64")]

    def _union(self, operands: Iterable[str]) -> Origins:
        return _NONE.union(*map(self.of, operands))

    def _kernel_parameters(self, address: str) -> list[str]:
        """Those that a load may read. LLVM may choose between two parameters by their addresses."""
        function = self._function
        names = function.parameters if function.kind == "entry" else []
        if not function.register_type(address):
            return [address] * (address in names)
        return [name for name in names if any(one.verb == "mov" for one in function.readers.get(name, ()))]

    def _result(self, statement: Statement, exchanged: Origins) -> Origins:
        verb, opcode, sources = statement.verb, statement.opcode, statement.operands[1:]
        if verb in ("ld", "ldu", "atom"):
            if "param" in opcode and (names := self._kernel_parameters(statement.reads[0])):
                return Origins(self._parameters.get(name, NUMBER) for name in names)
            if "shared" in opcode:
                return exchanged if exchanged and not self._copies else exchanged | {NUMBER}
            kept = self._apart if "local" in opcode else {LOADED}
            return Origins({NUMBER, *(self._passed if "param" in opcode else kept)})
        if verb == "mov" and sources[0].startswith("{"):
            return self._apart | {NUMBER}
        if verb in ("mov", "cvta", "selp", "min", "max"):
            return self._union(sources[:2])
        if verb == "sub":
            is_distance = slots_in(self.of(sources[1])) and not self.of(sources[1]) & _NO_POINTER
            return Origins({NUMBER}) if is_distance else self.of(sources[0])
        if verb in ("add", "and", "or", "xor"):
            first, second = map(self.of, sources[:2])
            # A pointer plus anything is that pointer.
            certain = [side for side in (first, second) if not side & _NO_POINTER]
            return _NONE.union(*certain or (first, second)) if first and second else _NONE
        return self.of(sources[2]) if verb == "mad" else Origins({NUMBER})

    def number(self, writer: Writer, operand: str) -> str | int:
        """The slot plus 1, as an operand. `add_companions` must follow."""
        origins = self.of(operand)
        if len(origins) == 1 or not slots_in(origins):
            return max([-1, *origins]) + 1
        if operand not in self._companions:
            self._companions[operand] = writer.code.register("b32")
        return self._companions[operand]

    def add_companions(self, writer: Writer) -> None:
        done: set[str] = set()
        while waiting := [name for name in self._companions if name not in done]:
            done.update(waiting)
            for name in waiting:
                for statement in self._function.writers[name]:
                    value = self._number_after(writer, statement, name)
                    writer.code.line("mov.b32", self._companions[name], value, when=statement.guard)
                    writer.insert(statement.end)

    def _number_after(self, writer: Writer, statement: Statement, name: str) -> str | int:
        code, verb, sources = writer.code, statement.verb, statement.operands[1:]
        made = self._result(statement, self.of(name))
        if len(made) == 1 or not slots_in(made):
            return max([-1, *made]) + 1
        if verb in ("ld", "ldu", "atom", "min", "max") or sources[0].startswith("{"):
            return self._nearest(writer, name, made)
        numbers = [self.number(writer, source) for source in (sources[2:] if verb == "mad" else sources[:2])]
        if verb == "selp":
            return code.word("selp.b32", *numbers, sources[2])
        if verb == "sub":
            return code.word("selp.b32", numbers[0], 0, code.flag("setp.eq.u32", numbers[1], 0))
        return code.word("max.u32", numbers[0], numbers[-1])

    def _nearest(self, writer: Writer, name: str, origins: Origins) -> str:
        """If it may also be from a table of pointers, it counts only inside a storage."""
        code = writer.code
        reach = 1 if LOADED in origins else _REACH if NUMBER in origins else (1 << 63) - 1
        best, number = code.wide("mov.u64", reach), code.word("mov.u32", 0)
        for slot in slots_in(origins):
            start, end = writer.bounds(slot)
            beyond = code.wide("add.s64", code.wide("sub.s64", name, end), 1)
            distance = code.wide("max.s64", code.wide("sub.s64", start, name), beyond)
            number = code.word("selp.b32", slot + 1, number, code.flag("setp.lt.s64", distance, best))
            best = code.wide("min.s64", distance, best)
        return number
