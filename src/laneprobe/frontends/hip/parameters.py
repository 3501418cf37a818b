"""The names and types of a HIP kernel's parameters, for reports about the memory that they point to.

Both come from DWARF. Without it, or with line tables alone, the kernel's mangled name still has the types.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from laneprobe.frontends.hip.dwarf_types import POINTERS, element_of, leaves_of, name_of, origin_of, type_of
from laneprobe.frontends.native.spelled_types import VOID, Parameter, parameter_types, spelled_element
from laneprobe.isa.amd.code_object import CodeObject, KernelEntry
from laneprobe.isa.amd.dwarf import lines_of


def parameters(code: CodeObject, kernel: KernelEntry) -> list[Parameter]:
    """A kernel's explicit parameters. One that has no name is called `argument N`, counting from 0."""
    arguments, types = kernel.explicit_arguments, parameter_types(kernel.name)
    elements = map(spelled_element, types) if len(types) == len(arguments) else [VOID] * len(arguments)
    plain = [
        Parameter(kernarg.name or f"argument {at}", kernarg.kind == "global_buffer", *element)
        for at, (kernarg, element) in enumerate(zip(arguments, elements, strict=True))
    ]
    # pyelftools raises whatever bad bytes lead to, and names are no reason to give a launch up.
    with suppress(Exception):
        declared = _declared(lines_of(code).function(kernel.address))
        return [_described(entry, parameter) for entry, parameter in zip(declared, plain, strict=True)]
    return plain


def _declared(function: Any) -> Iterator[Any]:
    for child in function.iter_children():
        if child.tag == "DW_TAG_GNU_formal_parameter_pack":
            yield from _declared(child)
        elif child.tag == "DW_TAG_formal_parameter":
            yield origin_of(child)


def _described(entry: Any, plain: Parameter) -> Parameter:
    name, kind = name_of(entry) or plain.name, type_of(entry)
    if plain.is_pointer and kind.tag not in POINTERS:
        # A structure that holds just a pointer is passed as that.
        ((_, path, kind),) = leaves_of(kind)
        name += path
    if plain.is_pointer:
        return Parameter(name, True, *element_of(type_of(kind)))
    pointers = [(offset, path, type_of(leaf)) for offset, path, leaf in leaves_of(kind) if leaf.tag in POINTERS]
    members = {offset: Parameter(name + path, True, *element_of(goal)) for offset, path, goal in pointers}
    return Parameter(name, False, members=members)
