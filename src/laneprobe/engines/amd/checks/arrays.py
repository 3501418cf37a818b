"""The shared or local array that an address in LLVM IR was derived from, and its distance from that array's start."""

from collections.abc import Iterator, Mapping

from laneprobe.engines.amd.builder import Builder, Value
from laneprobe.engines.amd.checks import signature
from laneprobe.engines.amd.checks.operands import operands_of
from laneprobe.engines.gpu.sanitizer.fault_table import CheckedArray
from laneprobe.isa.graphs import reachable
from laneprobe.isa.llvm.accesses import AffineForms, IrAccess
from laneprobe.isa.llvm.ir import IrFunction, IrInstruction, IrModule
from laneprobe.isa.llvm.syntax import IrOperand
from laneprobe.measurements.faults import Pointer

_SAME_ARRAY = ("getelementptr", "addrspacecast", "freeze")


def described(module: IrModule, symbol: str, size: int, node: str) -> CheckedArray:
    """`node` is the variable's debug node, if it has one."""
    type_ = module.field(int(node), "type") if node else ""
    dtype, element_size = signature.dtype_of(module, type_)
    name = module.field(int(node), "name") if node else "a local array" * (symbol[0] == "%")
    element = Pointer(dtype or "bytes", element_size)
    return CheckedArray(symbol[1:].strip('"'), size, 0, name, element, signature.shape_of(module, type_))


class ArrayOrigins:
    def __init__(self, module: IrModule, function: IrFunction, shared: Mapping[str, CheckedArray]) -> None:
        """`shared` has the variables in LDS that have a size, by their global names."""
        self._function, self._forms, self._arrays = function, AffineForms(module, function), dict(shared)
        for made in function.instructions:
            if made.opcode == "alloca" and made.result and not any(part[0] == "i" for part in made.parts[1:]):
                node = function.variable_nodes.get(made.result, "")
                self._arrays[made.result] = described(module, made.result, module.layout.size(made.parts[0]), node)

    def of(self, access: IrAccess) -> tuple[IrOperand, CheckedArray] | None:
        """The array with its address. None if there may be several, or if the access cannot leave it."""
        sources = reachable([access.pointer], self._sources)
        roots = {own.name: own for own in sources if not any(self._sources(own))}
        if len(roots) != 1 or (root := roots.popitem()[1]).name not in self._arrays:
            return None
        array, (terms, offset) = self._arrays[root.name], self._forms.of(access)
        is_fixed = terms == {(root.name, 1)} and access.size is not None
        return None if is_fixed and 0 <= offset <= (array.size or 0) - (access.size or 0) else (root, array)

    def offset(self, code: Builder, pointer: IrOperand, root: IrOperand) -> Value:
        """It repeats the indexing where it can, as LLVM keeps an array in memory once its address is taken."""
        steps: list[IrInstruction] = []
        base = pointer
        while (made := self._maker(base)) and made.opcode in _SAME_ARRAY:
            steps, base = [made] * (made.opcode == "getelementptr") + steps, operands_of(made)[0]
        if base.name != root.name:
            return (code.of(pointer).to("i32") - code.of(root).to("i32")).to("i64", signed=True)
        place = Value(code, "ptr", "null")
        for step in steps:
            place = code.value("ptr", ", ".join([f"getelementptr {step.parts[0]}", str(place), *step.parts[2:]]))
        return place.to("i32").to("i64", signed=True)

    def _maker(self, value: IrOperand) -> IrInstruction | None:
        if value.name.startswith(_SAME_ARRAY):
            head, _, inner = value.name.partition(" (")
            return IrInstruction(f"{head} {inner[:-1]}")
        return self._function.definitions.get(value.name)

    def _sources(self, value: IrOperand) -> Iterator[IrOperand]:
        if made := self._maker(value):
            choices = {"phi": slice(None), "select": slice(1, None)}
            yield from operands_of(made)[choices.get(made.opcode, slice(made.opcode in _SAME_ARRAY))]
