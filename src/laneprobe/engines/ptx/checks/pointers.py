"""Pointer provenance in PTX: the argument, or the array in shared memory, that each address was derived from."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from laneprobe.engines.gpu.sanitizer.fault_table import CheckedArray
from laneprobe.engines.gpu.sanitizer.pointers import (
    APART,
    LOADED,
    NO_ORIGINS,
    NUMBER,
    OWN,
    TRITON_SCRATCH_POINTERS,
    Origins,
    combined,
    constant_companion,
    is_pointer,
    reach,
    slots_in,
)
from laneprobe.engines.ptx.checks.writer import Writer
from laneprobe.errors import LaneprobeError
from laneprobe.isa.graphs import reachable
from laneprobe.isa.nvidia.ptx import PtxFunction, Statement, constant_place, declared_size, literal, parts

Places = Mapping[tuple[str, int], int]
"""Slots, by the parameter or constant that holds each and the offset in that."""
VARIABLE = -1
"""In the place of an offset: the symbol is a variable, and its own address has the slot."""
_DECLARATION = re.compile(
    r"(?:^|[{;])\s*((\.extern\s+)?(?:\.visible\s+|\.weak\s+)?\.shared\s[^;\[]*?([\w$]+)\s*(?:\[[^;]*)?)(?=;)",
    re.MULTILINE,
)
_COPIES, _OFFSETS = ("mov", "cvt", "cvta", "selp"), ("add", "sub", "mad", "and", "or", "xor")


def follow_pointers(functions: Sequence[PtxFunction], slots: int, places: Places | None) -> dict[str, "Provenance"]:
    passed, defined = set[int](), {function.name for function in functions}
    if places is None:
        found = {function.name: Provenance(function, slots, passed) for function in functions}
    else:
        found = {function.name: NativeProvenance(function, places, passed, defined) for function in functions}
    while any([provenance.widen() for provenance in found.values()]):  # noqa: C419
        pass
    return found


class Provenance:
    """For Triton's code."""

    _ELSEWHERE = Origins({LOADED})
    """What may point near a storage, but not from it."""

    def __init__(self, function: PtxFunction, slots: int, passed: set[int]) -> None:
        """`passed` gathers what any function hands to a call or returns."""
        self._function, self._passed = function, passed
        self._parameters = self._find_parameters(slots) if function.kind == "entry" else {}
        self._copies = any(statement.verb == "cp" for statement in function.statements)
        """Then shared memory may also hold what no register did."""
        self._origins: dict[str, Origins] = {}
        self._companions: dict[str, str] = {}
        self._apart = NO_ORIGINS
        """Of the pointers that were split into halves, or kept in local memory."""

    def _find_parameters(self, slots: int) -> dict[str, int]:
        if len(pointers := self._function.pointers) != slots + TRITON_SCRATCH_POINTERS:
            raise LaneprobeError("its pointers could not be matched with its arguments")
        return {name: at if at < slots else OWN for at, name in enumerate(pointers)}

    def of(self, operand: str) -> Origins:
        if not (kind := self._function.register_type(operand)):
            return Origins({NUMBER if literal(operand) is not None or operand[0] == "%" else OWN})
        return self._origins.get(operand, NO_ORIGINS) if kind.endswith("64") else Origins({NUMBER})

    def widen(self) -> bool:
        """One pass over the code. Gives whether it learnt anything."""
        before = sum(map(len, (*self._origins.values(), self._passed, self._apart)))
        exchanged, is_read = NO_ORIGINS, False
        for statement in self._function.statements:
            opcode, operands = statement.opcode, statement.operands
            if statement.verb in ("st", "stmatrix") and statement.space != "global":
                stored = self._union(parts(operands[1]))
                if "shared" in opcode:
                    # A change of layout stores, waits at a barrier and loads.
                    exchanged, is_read = stored | (NO_ORIGINS if is_read else exchanged), False
                elif "param" in opcode:
                    self._passed |= stored if self._is_passed_on(statement) else NO_ORIGINS
                else:
                    self._apart |= stored
            elif opcode == "mov.b64" and operands[0].startswith("{"):
                self._apart |= self.of(operands[1])
            is_read |= statement.verb.startswith("ld") and "shared" in opcode
            for name in self._wide_results(statement):
                self._origins[name] = self.of(name) | self._result(statement, name, exchanged)
        return sum(map(len, (*self._origins.values(), self._passed, self._apart))) > before

    def _is_passed_on(self, store: Statement) -> bool:
        return True

    def _wide_results(self, statement: Statement) -> list[str]:
        return [name for name in statement.writes if (self._function.register_type(name) or "").endswith("64")]

    def _union(self, operands: Iterable[str]) -> Origins:
        return NO_ORIGINS.union(*map(self.of, operands))

    def _kernel_parameters(self, address: str) -> list[str]:
        """Those that a load may read. LLVM may choose between two parameters by their addresses."""
        function = self._function
        names = function.parameters if function.kind == "entry" else []
        if not function.register_type(address):
            return [address] * (address in names)
        return [name for name in names if any(user.verb == "mov" for user in function.readers.get(name, ()))]

    def _result(self, statement: Statement, result: str, exchanged: Origins) -> Origins:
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
        if verb in ("add", "sub") and APART in self._union(sources):
            # It may lead from one storage into another.
            return Origins({LOADED})
        if verb == "sub":
            first, second = map(self.of, sources)
            if not is_pointer(second):
                return first
            return Origins({APART if set(slots_in(first)) - second else NUMBER})
        if verb in ("add", "and", "or", "xor"):
            first, second = map(self.of, sources[:2])
            return combined((first, second)) if first and second else NO_ORIGINS
        return self.of(sources[2]) if verb == "mad" else Origins({NUMBER})

    def number(self, writer: Writer, operand: str) -> str | int:
        """The slot plus 1, as an operand. `add_companions` must follow."""
        if (constant := constant_companion(self.of(operand))) is not None:
            return constant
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
        made = self._result(statement, name, self.of(name))
        if (constant := constant_companion(made)) is not None:
            return constant
        if verb in ("ld", "ldu", "atom", "min", "max") or sources[0].startswith("{"):
            return self._nearest(writer, name, made)
        numbers = [self.number(writer, source) for source in (sources[2:] if verb == "mad" else sources[:2])]
        if verb == "selp":
            return code.word("selp.b32", *numbers, sources[2])
        if verb == "sub":
            return code.word("selp.b32", numbers[0], 0, code.flag("setp.eq.u32", numbers[1], 0))
        return code.word("max.u32", numbers[0], numbers[-1])

    def _nearest(self, writer: Writer, name: str, origins: Origins) -> str:
        code = writer.code
        best, number = code.wide("mov.u64", reach(origins, self._ELSEWHERE)), code.word("mov.u32", 0)
        for slot in slots_in(origins):
            start, end = writer.bounds(slot)
            beyond = code.wide("add.s64", code.wide("sub.s64", name, end), 1)
            distance = code.wide("max.s64", code.wide("sub.s64", start, name), beyond)
            number = code.word("selp.b32", slot + 1, number, code.flag("setp.lt.s64", distance, best))
            best = code.wide("min.s64", distance, best)
        return number


class NativeProvenance(Provenance):
    """For nvcc's code, whose pointers lie anywhere in its parameters, and may be kept anywhere."""

    _ELSEWHERE = Origins({LOADED, OWN})

    def __init__(self, function: PtxFunction, places: Places, passed: set[int], defined: set[str]) -> None:
        super().__init__(function, 0, passed)
        self._places, self._defined = places, defined

    def _find_parameters(self, slots: int) -> dict[str, int]:
        return {}

    def of(self, operand: str) -> Origins:
        slot = self._places.get((operand, VARIABLE))
        return super().of(operand) if slot is None else Origins({slot})

    def _is_passed_on(self, store: Statement) -> bool:
        """The driver's functions, such as `printf`, hand nothing back."""
        call = next((later for later in self._function.statements if later.callee and later.start > store.start), None)
        return "retval" in store.operands[0] or call is None or call.callee in self._defined or self._is_indirect(call)

    def _is_indirect(self, call: Statement) -> bool:
        return bool(self._function.register_type(call.callee or "_"))

    def _result(self, statement: Statement, result: str, exchanged: Origins) -> Origins:
        if statement.opcode.startswith(("cvta.local", "cvta.shared")):
            return Origins({NUMBER})
        if place := constant_place(self._function, statement, result):
            return Origins({self._places.get(place, NUMBER if statement.space == "param" else LOADED)})
        is_unknown = statement.space == "shared" or statement.operands[-1].startswith("{")
        if is_unknown or (statement.space == "param" and self._function.register_type(statement.reads[0])):
            return Origins({NUMBER, LOADED})
        return super()._result(statement, result, exchanged)


def shared_arrays(ptx: str) -> dict[str, CheckedArray]:
    found = _DECLARATION.findall(ptx)
    return {
        name: CheckedArray(name, None if is_dynamic else declared_size(text)[0]) for text, is_dynamic, name in found
    }


class ArrayOrigins:
    def __init__(self, function: PtxFunction, arrays: Mapping[str, CheckedArray]) -> None:
        """`arrays` goes by the symbols or the registers that hold their addresses."""
        self._function, self._arrays = function, arrays
        self.is_all_dynamic = all(array.size is None for array in arrays.values())

    def of(self, operand: str) -> CheckedArray | None:
        """For an address in shared memory. Every dynamic array is the same memory."""
        return next(iter(self._arrays.values()), None) if self.is_all_dynamic else self.traced(operand)

    def traced(self, operand: str) -> CheckedArray | None:
        """None if the text does not settle it."""
        waiting, seen, found = [operand], {operand}, {}
        while waiting:
            if (name := waiting.pop()) not in self._derived:
                return None
            if array := self._arrays.get(name):
                found[array.size and array.symbol] = array
            for writer in () if array else self._function.writers.get(name, ()):
                sources = writer.operands[1:3] if writer.verb in _COPIES else writer.operands[1:]
                if writer.verb in _OFFSETS:
                    sources = tuple(source for source in sources if source in self._derived)
                    if len(sources) != 1:
                        return None
                elif writer.verb not in _COPIES:
                    return None
                waiting += set(sources) - seen
                seen.update(sources)
        return found.popitem()[1] if len(found) == 1 else None

    @cached_property
    def _derived(self) -> set[str]:
        """The arrays, and the registers that may hold an address in one."""

        def results(name: str) -> Iterable[str]:
            readers = self._function.readers.get(name, ())
            return (result for reader in readers if reader.verb in _COPIES + _OFFSETS for result in reader.writes)

        return set(reachable(self._arrays, results))
