"""A function's local arrays. PTX has one frame for all of them, and takes each one's address as an offset in that."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod

from laneprobe.engines.gpu.sanitizer.fault_table import CheckedArray
from laneprobe.engines.ptx.accesses import PtxAccess, SymbolicValue
from laneprobe.engines.ptx.checks.pointers import ArrayOrigins
from laneprobe.isa.attribution.cpp_variables import assigned_on_line, declaration_of
from laneprobe.isa.nvidia.fusion import safe_places
from laneprobe.isa.nvidia.ptx import PtxFunction, Statement, address_of, declared_size, integer, straight_blocks
from laneprobe.targets.operations import ptx_operation

LOCAL_FRAME, GENERIC_FRAME = "%SPL", "%SP"
_FRAME = re.compile(r"\.local\s[^;]*__local_depot\d+\[\d+\]")
_WIDEST_PADDING = 15


def local_accesses(body: str, function: PtxFunction) -> dict[int, tuple[PtxAccess, CheckedArray]]:
    """By the start of the statement, those that lead to one array. `body` is the function's text."""
    if not (frame := _FRAME.search(body)):
        return {}
    origins = ArrayOrigins(function, _arrays(function, declared_size(frame[0])[0]))
    found = [(access, array) for access in _accesses(function) if (array := origins.traced(access.base))]
    named = {
        array: _as_declared(array, [access.statement for access, own in found if own == array])
        for array in {array for _, array in found}
    }
    return {access.statement.start: (access, named[array]) for access, array in found}


def _arrays(function: PtxFunction, frame_size: int) -> dict[str, CheckedArray]:
    """By the registers that hold their addresses. Each is taken to reach up to the next."""
    starts = {
        own.operands[0]: start
        for frame in (LOCAL_FRAME, GENERIC_FRAME)
        for own in function.readers.get(frame, ())
        if own.verb == "add" and (start := integer(own.operands[2])) is not None
    }
    ends = dict(zip(edges := sorted({*starts.values(), frame_size}), edges[1:], strict=False))
    return {
        register: CheckedArray(f"{function.name}+{start}", ends[start] - start, start, "a local array")
        for register, start in starts.items()
        if len(function.writers[register]) == 1 and start in ends
    }


def _accesses(function: PtxFunction) -> Iterator[PtxAccess]:
    for block in straight_blocks(function):
        for statement, after in zip(block, safe_places(block), strict=True):
            if statement.verb not in ("ld", "st") or statement.space not in ("local", "generic"):
                continue
            operation = ptx_operation(f"{statement.opcode}.global")
            if operation and (address := address_of(statement.operands[statement.verb == "ld"])):
                local, value = replace(operation, space="local"), SymbolicValue(address[0], 0)
                guards = (statement.guard,) if statement.guard else ()
                yield PtxAccess(0, 0, statement, local, *address, None, value, (), block[after], guards=guards)


def _as_declared(array: CheckedArray, accesses: Sequence[Statement]) -> CheckedArray:
    """With its name and its exact size, if the source shows them. The lines of its stores name it."""
    frames = {own.location.stack[0] for own in accesses if own.verb == "st" and own.location.stack}
    lines = [{declaration_of(frame, name) for name in assigned_on_line(frame)} - {None} for frame in frames]
    declared = {found for on_line in lines if len(on_line) == 1 for found in on_line if found}
    if len(declared) != 1:
        return array
    name, shape, element_size = declared.pop()
    size = prod(shape) * element_size
    is_exact = shape and element_size and 0 <= (array.size or 0) - size <= _WIDEST_PADDING
    return array._replace(name=name, size=size, shape=shape) if is_exact else array._replace(name=name)
