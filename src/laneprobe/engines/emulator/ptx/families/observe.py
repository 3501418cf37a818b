"""Observations: statements of the emulator's own, which count and emit what the statement beside them does."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, TypeAlias

from laneprobe.engines.emulator.ptx.family import Family
from laneprobe.engines.emulator.ptx.instruction import Instruction
from laneprobe.engines.emulator.ptx.registers import BITS, Operand
from laneprobe.isa.nvidia.ptx import Statement
from laneprobe.toolchain.c_structs import Struct

OBSERVE = Family("observe.c")
SHUFFLE_MODES = ("", "up", "down", "bfly", "idx")


class Addresses(NamedTuple):
    """Where each lane goes."""

    operand: str
    space: int
    shared_site: int = -1
    """The model has the global one."""
    rule: int = 0
    """The address of the shared site's bank rule."""
    lanes: int = 32
    """Only the first so many have an address."""
    alignment: int = 0
    """If set, the address is rounded down to it."""
    size: str = "1"
    """A lane in which this is 0 takes no part."""
    stored: Sequence[str] = ()
    stored_type: str = "b32"


class Bulk(NamedTuple):
    """The next statement gives its own ranges. There is a model for global and one for shared memory."""


class AtMbarrier(NamedTuple):
    """Where each lane goes in shared memory, and the mbarrier that it signals or waits at."""

    operand: str
    mbarrier: str
    space: int


class Shuffle(NamedTuple):
    mode: str = ""
    distance: str = "0"
    bounds: str = "0"


class Visit(NamedTuple):
    """The model's site is the basic block."""


class Observed(NamedTuple):
    """An event. The operands that it takes from registers are given as text."""

    model: Struct
    detail: Addresses | AtMbarrier | Bulk | Shuffle | Visit | None = None
    id: str = "0"
    amount: str = "0"
    """The event's `count`."""
    condition: str = "1"
    """A predicate, beside the statement's guard."""


class Straight(NamedTuple):
    """The indices of instructions that all run once the first does."""

    first: int
    last: int


Subject: TypeAlias = Observed | Straight


@dataclass(kw_only=True)
class Observation(Statement):
    subject: Subject

    @classmethod
    def at(cls, statement: Statement, subject: Subject, guard: str | None) -> "Observation":
        """It has the statement's place and names, so a fault that it meets first reads as the statement's."""
        plain = replace(statement, opcode=f"observe.{statement.opcode}", operands=(), guard=guard)
        return cls(*(getattr(plain, field.name) for field in fields(Statement)), subject=subject)


@OBSERVE.decodes("observe")
def _observe(instruction: Instruction) -> None:
    assert isinstance(instruction.statement, Observation)
    instruction.modifiers.clear()
    if isinstance(subject := instruction.statement.subject, Straight):
        instruction.emit("count_instructions", *subject)
        return
    name, own = _own_operands(instruction, subject)
    numbers = instruction.source(subject.id, "b32"), instruction.source(subject.amount, "b32")
    model, condition = _pointer(ctypes.addressof(subject.model)), instruction.source(subject.condition, "pred")
    instruction.emit(name, *model, condition, *numbers, *own)


def _own_operands(instruction: Instruction, observed: Observed) -> tuple[str, Sequence[Operand]]:
    match observed.detail:
        case Addresses(operand, space, shared_site, rule, lanes, alignment, size, stored, kind):
            where = *instruction.address(operand, space), *_pointer(rule), shared_site, (1 << lanes) - 1, alignment
            values = (instruction.source(element, kind) for element in stored)
            return "observe_access", (*where, instruction.source(size, "b32"), BITS[kind] // 8, *values)
        case AtMbarrier(operand, mbarrier, space):
            return "observe_mbarriers", (*instruction.address(operand, space), *instruction.address(mbarrier, space))
        case Bulk():
            return "observe_bulk", ()
        case Shuffle(mode, distance, bounds):
            sources = instruction.source(distance, "b32"), instruction.source(bounds, "b32")
            return "observe_lanes", (SHUFFLE_MODES.index(mode), *sources)
        case Visit():
            return "observe_visit", ()
    return "observe_event", ()


def _pointer(address: int) -> tuple[int, int]:
    return address & 0xFFFFFFFF, address >> 32
