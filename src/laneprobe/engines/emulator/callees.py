"""Puts a kernel's functions together, with a copy of a library's function for each call of it.

Without optimization, and for large functions such as `pow`, the compiler inlines nothing. A copy's instructions can
name the line that called them, as those of an inlined function do.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from laneprobe.engines.emulator.instruction import Instruction, Operand, constant
from laneprobe.engines.emulator.program import CODE_BASE
from laneprobe.measurements.sites import Frame, Location

_MOST_COPIED = 60_000
"""Instructions. Calls past that go to the function itself, and are shown inside it."""


class Body(NamedTuple):
    """A function, at its address in memory."""

    instructions: Sequence[Instruction]
    references: dict[int, int]
    """The addresses that it forms, by the index of the instruction that completes each."""


def link(bodies: Sequence[Body]) -> tuple[tuple[Instruction, ...], dict[int, tuple[int, int]]]:
    """All instructions, and `Program.copies`."""
    by_start = {body.instructions[0].address: body for body in bodies}
    libraries = {at for at, body in by_start.items() if not any(one.location.is_users for one in body.instructions)}
    calls = cache(lambda start: [call for call in _calls(by_start[start]) if call[1] in libraries])
    instructions = [one for body in bodies for one in body.instructions]
    copies, free, limit = {}, CODE_BASE, len(instructions) + _MOST_COPIED
    waiting: list[tuple[tuple[int, ...], Sequence[Instruction]]]
    waiting = [((start,), body.instructions) for start, body in by_start.items() if start not in libraries]
    for callers, own in waiting:
        for index, start in calls(callers[-1]):
            call, callee = own[index], by_start[start].instructions
            if start not in callers and call.location.is_users and len(instructions) + len(callee) <= limit:
                copy = list(_copy(callee, free, call))
                copies[call.address], free = (start, free), copy[-1].address + copy[-1].size
                instructions += copy
                waiting.append(((*callers, start), copy))
    return tuple(instructions), copies


def _calls(body: Body) -> Iterator[tuple[int, int]]:
    """The index of each call and its likely callee, by following addresses in the order of the text."""
    held: dict[object, int | None] = {}
    for index, instruction in enumerate(body.instructions):
        name, operands = instruction.mnemonic, instruction.operands
        if index in body.references:
            held[body.instructions[index - 1].operands[0].index] = body.references[index]
        elif name in ("s_swappc_b64", "s_setpc_b64"):
            if callee := held.get(operands[-1].index):
                yield index, callee
        elif name in ("s_mov_b32", "s_mov_b64", "s_load_dwordx2"):
            held[operands[0].index] = held.get(_register(operands[1]))
        elif name == "v_writelane_b32":
            held[operands[0], operands[2]] = held.get(_register(operands[1]))
        elif name == "v_readlane_b32":
            held[operands[0].index] = held.get((operands[1], operands[2]))


def _register(operand: Operand) -> int | None:
    return operand.index if operand.kind == "scalar" else None


def _called_from(call: Location) -> Callable[[Location], Location]:
    @cache
    def around(stack: tuple[Frame, ...]) -> Location:
        return Location((*stack, *call.stack), call.approximate)

    return lambda own: around(own.stack if own.stack[0].line else ())


def _copy(function: Sequence[Instruction], at: int, call: Instruction) -> Iterator[Instruction]:
    start, last, located = function[0].address, function[-1].address, _called_from(call.location)
    for one in function:
        name, operands, text = one.mnemonic, one.operands, one.text
        if name == "s_getpc_b64":
            name, operands, text = "s_mov_b64", (operands[0], constant(one.address + one.size)), ""
        elif name.startswith(("s_branch", "s_cbranch", "s_call")) and start <= operands[-1].value <= last:
            operands = (*operands[:-1], constant(operands[-1].value - start + at))
        place = one.address - start + at, one.size, located(one.location)
        yield Instruction(name, operands, one.modifiers, one.encoding, *place, text, call.callee or one.callee)
