"""The shared and local arrays of a HIP kernel, and the one that each of its accesses means.

DWARF has their names and types, and the addresses of the local ones. Those of the shared ones are worked out as LLVM
does. Machine code does not say which array an address comes from, so that is read from the access's source text.
"""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import combinations, groupby
from math import prod
from typing import Any, NamedTuple

from laneprobe.frontends.hip.dwarf_types import (
    POINTERS,
    alignment_of,
    element_of,
    holds_pointers,
    linkage_name_of,
    name_of,
    origin_of,
    shape_of,
    size_of,
    type_of,
)
from laneprobe.isa.amd.code_object import CodeObject, KernelEntry, optional
from laneprobe.isa.amd.dwarf import Stack, lines_of
from laneprobe.isa.amd.instruction import Instruction
from laneprobe.isa.amd.program import Program
from laneprobe.isa.attribution import cpp_variables as source
from laneprobe.isa.attribution.cpp import code_of
from laneprobe.measurements.arrays import ArrayAccess, DeclaredArray, KernelArrays
from laneprobe.measurements.checks import Check
from laneprobe.measurements.sites import Location, is_library
from laneprobe.targets.operations import Operation, amd_operation

_VARIABLES = ("DW_TAG_variable", "DW_TAG_formal_parameter")
_INNER_SCOPES = ("DW_TAG_lexical_block", "DW_TAG_inlined_subroutine")
_ADDRESS_SPACE = {"DW_OP_lit1", "DW_OP_swap", "DW_OP_xderef"}
"""The steps of a location that only say that it is in private memory."""
_MOST_UNNAMED = 10
_DEEPEST = 8
_WIDEST_ALIGNMENT = 16
_NO_SOURCE = "it needs a build with -g, and the source file in its place"
_NO_LAYOUT = "their addresses in the kernel's shared memory could not be worked out"
_IN_MEMORY = "of those that the compiler did not keep in registers"
_NAMED = "where the source text leads to one array"


class _SharedVariable(NamedTuple):
    symbol: str
    size: int
    alignment: int
    entry: Any


class _Level(NamedTuple):
    """One function of an inline stack."""

    function: Any
    scopes: list[Any]
    """Innermost first."""


def kernel_arrays(code: CodeObject, kernel: KernelEntry, program: Program) -> KernelArrays:
    shared_bytes = kernel.descriptor["group_segment_fixed_size"]
    # pyelftools raises whatever bad bytes lead to, and the other checks can still be made.
    with suppress(Exception):
        return _Reader(code, kernel, program).arrays(shared_bytes)
    shared = Check("shared-arrays", obstacle=_NO_SOURCE if shared_bytes else None)
    return KernelArrays(checks=[shared, Check("local-arrays", obstacle=_NO_SOURCE)])


class _Reader:
    def __init__(self, code: CodeObject, kernel: KernelEntry, program: Program) -> None:
        self._lines, self._program, self._base = lines_of(code), program, program.image[0]
        self._starts = sorted({symbol.address for symbol in code.symbols})
        self._kernel = self._lines.function(kernel.address)
        self._functions = {self._kernel.offset: self._kernel}
        """Those that have code in the kernel."""

    def arrays(self, shared_bytes: int) -> KernelArrays:
        if not code_of(self._lines.declaration(origin_of(self._kernel)).file, True):
            raise LookupError(_NO_SOURCE)
        meant = {index: found for index in range(len(self._program.instructions)) if (found := self._meant(index))}
        local = {entry.offset: _declared(entry, "local", start) for entry, start in _in_frame(self._kernel)}
        starts = _layout(self._shared(), {entry.offset for entry, _, _ in meant.values()}, shared_bytes)
        arrays = local | {own.entry.offset: _declared(own.entry, "lds", start) for own, start in starts}
        accesses = {
            index: ArrayAccess(array, replace(operation, space=array.space), has_own_place)
            for index, (entry, operation, has_own_place) in meant.items()
            if (array := arrays.get(entry.offset))
        }
        for index, instruction in enumerate(self._program.instructions if starts else ()):
            if (pair := _operation(instruction)) and pair.addresses == 2:
                accesses.setdefault(index, ArrayAccess(None, pair, has_own_place=False))
        obstacle = _NO_LAYOUT if shared_bytes and not starts else None
        checks = [
            Check("shared-arrays", _NAMED if starts else None, obstacle),
            Check("local-arrays", _IN_MEMORY if self._has_local_array(self._kernel) else None),
        ]
        return KernelArrays(list(arrays.values()), accesses, checks)

    def _has_local_array(self, scope: Any) -> bool:
        """Whether the user's code declares one in a function, or in those that it has inlined."""
        for child in scope.iter_children():
            kind = type_of(declared := origin_of(child)) if child.tag == "DW_TAG_variable" else None
            if kind is not None and kind.tag == "DW_TAG_array_type":
                file, line, _ = self._lines.declaration(declared)
                if not (is_library(file) or source.is_declared_shared(file, line, name_of(declared))) and size_of(kind):
                    return True
            elif child.tag in _INNER_SCOPES and self._has_local_array(child):
                return True
        return False

    @cached_property
    def _stacks(self) -> dict[int, Stack]:
        """As the line table has them, by the address of the instruction."""
        addresses = sorted(own.address - self._base for own in self._program.instructions)
        functions = [list(own) for _, own in groupby(addresses, partial(bisect_right, self._starts))]
        found = (pair for own in functions for pair in zip(own, self._lines.sources(own), strict=True))
        return {self._base + address: inlined.stack for address, inlined in found}

    def _meant(self, index: int) -> tuple[Any, Operation, bool] | None:
        """The entry of the variable that an instruction accesses, its operation, and whether its place is its own."""
        instructions = self._program.instructions
        instruction = instructions[index]
        if not (operation := _operation(instruction)) or not (stack := self._stacks.get(instruction.address)):
            return None
        levels, depth = _levels(self._lines.scopes(instruction.address - self._base)), Location(stack).user_depth
        self._functions |= {level.function.offset: level.function for level in levels}
        if instruction.location.approximate or len(levels) != len(stack):
            return None
        if depth and operation.direction == "read/write":
            name = source.atomic_subject(stack[depth])
        elif subject := source.subject_at(stack[depth]):
            # A library's operator also reads its other operand.
            name = subject.name if operation.direction != "read" or (subject.reads and not depth) else None
        else:
            return None
        if not (entry := self._resolved(name, stack[depth:], levels[depth:], _DEEPEST)):
            return None
        before = (instructions[at] for at in range(index - 1, -1, -1))
        previous = next((own for own in before if own.mnemonic not in ("s_waitcnt", "s_nop")), instruction)
        return entry, operation, self._stacks.get(previous.address) != stack

    def _resolved(self, name: str | None, stack: Stack, levels: Sequence[_Level], steps: int) -> Any:
        """The variable that a name stands for, or that it points into."""
        if not (name and steps and (entry := self._visible(name, levels[0]))):
            return None
        declared, kind = origin_of(entry), type_of(origin_of(entry))
        if kind.tag not in POINTERS:
            # A pointer may be made from a number, which is then no memory that it points into.
            is_number = steps < _DEEPEST and kind.tag == "DW_TAG_base_type"
            return None if is_number or holds_pointers(kind) else entry
        file, line, _ = self._lines.declaration(declared)
        is_variable = entry.tag == "DW_TAG_variable"
        is_reference = kind.tag == "DW_TAG_reference_type"
        if not (goal := type_of(kind)) or holds_pointers(goal):
            return None
        if not is_reference and source.may_be_redirected(file, line, name, is_initialized=is_variable):
            return None
        if is_variable:
            return self._resolved(source.initial_root(file, line, name), stack, levels, steps - 1)
        if len(stack) == 1:
            return None
        position = _written_parameters(declared.get_parent()).index(declared.offset)
        return self._resolved(source.argument_root(stack[1], position), stack[1:], levels[1:], steps - 1)

    def _visible(self, name: str, level: _Level) -> Any:
        """None if the name is that of two variables in one scope, as for `__shared__` ones in separate braces."""
        scopes = [own for scope in level.scopes for own in (scope, origin_of(scope))]
        # A method's members, and a lambda's captures, would hide a variable of the file.
        is_plain = not any(name_of(origin_of(own)) == "this" for own in origin_of(level.function).iter_children())
        for scope in (*scopes, *[level.function.cu.get_top_DIE()] * is_plain):
            found = [own for own in _variables(scope) if name_of(origin_of(own)) == name]
            if found:
                return found[0] if len(found) == 1 else None
        return None

    def _shared(self) -> list[_SharedVariable]:
        """Those that the kernel may have."""
        found, functions = {}, list(map(origin_of, self._functions.values()))
        mentioned = set().union(*(source.names_in_function(*self._lines.declaration(own)[:2]) for own in functions))
        for scope in (*functions, self._kernel.cu.get_top_DIE()):
            for entry in _variables(scope):
                name = name_of(entry)
                is_used = name in mentioned or scope.tag != "DW_TAG_compile_unit"
                if name and is_used and source.is_declared_shared(*self._lines.declaration(entry)[:2], name):
                    size, asked = size_of(type_of(entry)), alignment_of(entry)
                    alignment = max(asked, min(1 << (size - 1).bit_length(), _WIDEST_ALIGNMENT))
                    found[entry.offset] = _SharedVariable(_symbol(entry, scope), size, alignment, entry)
        return sorted(found.values(), key=lambda own: own.symbol)


def _operation(instruction: Instruction) -> Operation | None:
    """That of an instruction which may access LDS or scratch."""
    if instruction.family not in ("ds", "flat", "scratch", "buffer"):
        return None
    return amd_operation(instruction.mnemonic.replace("scratch_", "flat_"))


def _levels(scopes: Sequence[Any]) -> list[_Level]:
    """Innermost first, from the nested scopes around an instruction."""
    levels: list[_Level] = []
    for scope in scopes:
        if scope.tag != "DW_TAG_lexical_block":
            levels.insert(0, _Level(scope, []))
        levels[0].scopes.insert(0, scope)
    return levels


def _variables(scope: Any) -> Iterator[Any]:
    for child in scope.iter_children():
        if child.tag in _VARIABLES:
            yield child
        elif child.tag == "DW_TAG_namespace":
            yield from _variables(child)


def _written_parameters(function: Any) -> list[int]:
    parameters = (own for own in function.iter_children() if own.tag == "DW_TAG_formal_parameter")
    return [own.offset for own in parameters if "DW_AT_artificial" not in own.attributes]


def _in_frame(scope: Any) -> Iterator[tuple[Any, int]]:
    """The variables that lie whole in a kernel's stack frame, with their addresses."""
    for child in scope.iter_children():
        location = child.attributes.get("DW_AT_location")
        if child.tag in _INNER_SCOPES:
            yield from _in_frame(child)
        elif child.tag == "DW_TAG_variable" and location and location.form == "DW_FORM_exprloc":
            parser = optional("elftools.dwarf.dwarf_expr").DWARFExprParser(child.cu.structs)
            with suppress(KeyError):
                first, *rest = parser.parse_expr(location.value)
                if first.op_name == "DW_OP_fbreg" and {step.op_name for step in rest} <= _ADDRESS_SPACE:
                    yield child, first.args[0]


def _declared(entry: Any, space: Any, start: int) -> DeclaredArray:
    kind = type_of(origin_of(entry))
    shape, element = shape_of(kind)
    dtype, element_size = element_of(element)
    name, size = name_of(origin_of(entry)), size_of(kind)
    if (parts := size // (prod(shape) * element_size or 1)) > 1 or not shape:
        shape = (*shape, parts)
    return DeclaredArray(name, space, start, dtype, element_size, shape, size)


def _symbol(entry: Any, scope: Any) -> str:
    """Its mangled name, as far as the order of variables depends on it."""
    name, function = name_of(entry), linkage_name_of(scope)
    if scope.tag == "DW_TAG_compile_unit":
        return linkage_name_of(entry) or name
    return f"_ZZ{function[2:] or f'{len(name_of(scope))}{name_of(scope)}'}E{len(name)}{name}"


def _layout(
    variables: Sequence[_SharedVariable], accessed: Collection[int], total: int
) -> list[tuple[_SharedVariable, int]]:
    """The variables whose addresses are certain. LLVM drops unused ones, so it tries each set that gives the total."""
    unnamed = [own.entry.offset for own in variables if own.entry.offset not in accessed]
    fitting: dict[int, list[dict[int, int]]] = {}
    for count in range(len(unnamed) + 1 if len(unnamed) <= _MOST_UNNAMED else 1):
        for dropped in combinations(unnamed, count):
            starts, size = _packed([own for own in variables if own.entry.offset not in dropped])
            # Dynamic shared memory adds the padding for its own alignment.
            if total in (size + -size % alignment for alignment in (1, 2, 4, 8, _WIDEST_ALIGNMENT)):
                fitting.setdefault(size, []).append(starts)
    layouts = [starts for same_size in fitting.values() for starts in same_size]
    places = ((own, {starts.get(own.entry.offset) for starts in layouts}) for own in variables)
    return [(own, start) for own, starts in places if len(starts) == 1 and (start := starts.pop()) is not None]


def _packed(variables: Sequence[_SharedVariable]) -> tuple[dict[int, int], int]:
    """LLVM's layout: of those that need the least padding, the most aligned goes next, and of those the largest."""
    waiting, starts, end = list(variables), {}, 0
    while waiting:
        best = min(waiting, key=lambda own: (-end % own.alignment, -own.alignment, -own.size))
        waiting = [own for own in waiting if own is not best]
        starts[best.entry.offset] = end = end + -end % best.alignment
        end += best.size
    return starts, end
