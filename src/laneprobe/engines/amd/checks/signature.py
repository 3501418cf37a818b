"""A kernel's pointers and the variables that it reaches, with what the debug information says of them."""

import re
from collections.abc import Iterator

from laneprobe.engines.amd.checks.memory import Parameter
from laneprobe.engines.amd.checks.operands import operands_of
from laneprobe.engines.gpu.sanitizer.formats import BY_DTYPE
from laneprobe.isa.llvm.accesses import CONSTANT, FLAT, GLOBAL, LDS, AffineForms, accesses_of
from laneprobe.isa.llvm.ir import IrFunction, IrModule
from laneprobe.isa.llvm.syntax import NAME, IrOperand, address_space, closing, operand, split

_VARIABLE = re.compile(rf"(@{NAME}) = (?:\S+ )*?addrspace\((\d)\) (?:externally_initialized )?(?:global|constant) (.*)")
_FLOATS = {"float": "float32", "double": "float64", "_Float16": "float16", "__half": "float16", "__bf16": "bfloat16"}
_FLOATS |= {"__hip_bfloat16": "bfloat16", "hip_bfloat16": "bfloat16"}
_SAME_TYPE = re.compile(r"tag: DW_TAG_(?:typedef|const_type|volatile_type|restrict_type)")


def pointer_parameters(module: IrModule, kernel: IrFunction) -> dict[str, Parameter]:
    """By the values that hold them. A structure's pointer may be read more than once."""
    described = _described_parameters(module, kernel)
    positions = {operand(text).name: at for at, text in enumerate(kernel.parameters)}
    places = {name: (at, 0) for name, at in positions.items() if _is_global(operand(kernel.parameters[at]).type)}
    places |= {
        name: (positions[whole], offset) for name, whole, offset in _members(module, kernel) if whole in positions
    }
    found = {}
    for value, (position, offset) in places.items():
        name, node = described.get(position, (f"argument {position}", ""))
        path, node = _within(module, node, offset) if value not in positions else ("", node)
        pointee = _plain(module, module.field(int(node), "baseType")) if (node := _plain(module, node)) else ""
        found[value] = Parameter(position, offset, name + path, *dtype_of(module, pointee))
    return found


def variables(module: IrModule) -> Iterator[tuple[IrOperand, int, str]]:
    """Each with its size, and its debug node if it has one. Those of the device libraries are left out."""
    for line in module.lines:
        if (found := _VARIABLE.fullmatch(line)) and int(found[2]) in (GLOBAL, CONSTANT, LDS):
            size = module.layout.size(operand(split(found[3])[0] + " _").type)
            expression = re.search(r"!dbg !(\d+)", found[3])
            node = module.field(int(expression[1]), "var") if expression else ""
            if (size or int(found[2]) == LDS) and not found[1].startswith(("@__o", "@llvm.")):
                yield IrOperand(f"ptr addrspace({found[2]})", found[1]), size, node


def dtype_of(module: IrModule, node: str) -> tuple[str, int]:
    """With the size of an element. A character may stand for anything, so it counts as not known."""
    while (node := _plain(module, node)) and "DW_TAG_array_type" in module.metadata[int(node)]:
        node = module.field(int(node), "baseType")
    if not node:
        return "", 1
    name, encoding, bits = (module.field(int(node), field) for field in ("name", "encoding", "size"))
    size = max(int(bits or 0) // 8, 1)
    if encoding in ("DW_ATE_signed", "DW_ATE_unsigned"):
        return f"{'u' * ('un' in encoding)}int{bits}", size
    name = name.removeprefix("HIP_vector_type<").partition(",")[0]
    return (_FLOATS[name], BY_DTYPE[_FLOATS[name]].bits // 8) if name in _FLOATS else ("", 1)


def shape_of(module: IrModule, node: str) -> tuple[int, ...]:
    """An array type's lengths. Any other type has none."""
    if not ((node := _plain(module, node)) and "DW_TAG_array_type" in module.metadata[int(node)]):
        return ()
    counts = (module.field(int(axis), "count") for axis in _listed(module, module.field(int(node), "elements")))
    return *(int(count) for count in counts if count.isdecimal()), *shape_of(
        module, module.field(int(node), "baseType")
    )


def _is_global(type_: str) -> bool:
    return address_space(type_) in (FLAT, GLOBAL)


def _members(module: IrModule, kernel: IrFunction) -> Iterator[tuple[str, str, int]]:
    """The pointers that are taken out of other values, each with that value and its offset in it."""
    forms = AffineForms(module, kernel)
    by_reference = {operand(text).name for text in kernel.parameters if "byref(" in text}
    for made in kernel.instructions:
        if made.result and made.opcode == "load" and _is_global(made.parts[0]):
            terms, offset = forms.of(accesses_of(module, made)[0])
            if len(terms) == 1 and (term := next(iter(terms)))[0] in by_reference:
                yield made.result, term[0], offset
        elif made.result and made.opcode == "extractvalue":
            (type_, whole), offset = operands_of(made)[0], 0
            for index in made.parts[1:]:
                offset, type_ = module.layout.member(type_, int(index), offset)
            if _is_global(type_):
                yield made.result, whole, offset


def _described_parameters(module: IrModule, kernel: IrFunction) -> dict[int, tuple[str, str]]:
    """The name and the type's node, by position. None if the compiler has dropped or split any."""
    own = re.search(r"!dbg !(\d+)", kernel.suffix)
    scope = f"scope: !{own[1]}," if own else "?"
    nodes = [node for node, text in module.metadata.items() if scope in text and ", arg: " in text]
    found = {
        int(module.field(node, "arg")) - 1: (module.field(node, "name"), module.field(node, "type")) for node in nodes
    }
    return {at: pair for at, pair in found.items() if pair[0]} if len(found) == len(kernel.parameters) else {}


def _listed(module: IrModule, node: str) -> list[str]:
    text = module.metadata[int(node)] if node.isdecimal() else "{}"
    return re.findall(r"!(\d+)", text[: closing(text, text.index("{"))])


def _plain(module: IrModule, node: str) -> str:
    while node.isdecimal() and _SAME_TYPE.search(module.metadata[int(node)]):
        node = module.field(int(node), "baseType")
    return node if node.isdecimal() else ""


def _within(module: IrModule, node: str, offset: int) -> tuple[str, str]:
    """The path to the pointer at an offset in a structure, and its type."""
    if (node := _plain(module, node)) and "DW_TAG_pointer_type" in module.metadata[int(node)]:
        return "", node
    for member in map(int, _listed(module, module.field(int(node), "elements") if node else "")):
        start, size = (int(module.field(member, field) or 0) // 8 for field in ("offset", "size"))
        if "DW_TAG_member" in module.metadata[member] and start <= offset < start + size:
            path, inner = _within(module, module.field(member, "baseType"), offset - start)
            return f".{module.field(member, 'name')}{path}", inner
    return f" (byte {offset})", ""
