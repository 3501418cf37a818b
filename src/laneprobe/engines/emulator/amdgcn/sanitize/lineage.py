"""Static analysis that finds the operands of a source operation of many instructions, such as `log` or a cast.

One pass in running order follows each register from the instruction that wrote it. Whatever an operation's
instructions read and did not make themselves is a leaf. Leaves are kept as they are read, since their registers may
hold something else by the time the result turns out to be a NaN.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from laneprobe.engines.emulator.amdgcn.cells import DTYPES, Cell, register_of, size_of
from laneprobe.engines.emulator.amdgcn.effects import (
    Effects,
    FloatOp,
    describe,
    effects_of,
    parts_of,
    sources_of,
)
from laneprobe.engines.emulator.amdgcn.sanitize.integers import is_move
from laneprobe.engines.emulator.amdgcn.steps.control import branch_target
from laneprobe.engines.emulator.amdgcn.steps.operands import constant_code
from laneprobe.engines.emulator.amdgcn.steps.vector import VECTOR
from laneprobe.isa.amd.instruction import Instruction
from laneprobe.isa.amd.program import Program
from laneprobe.measurements.sites import Location, SourceOperation

NAN_CODES = {0x7FC00000: "f32", 0xFFC00000: "f32", 0x7FF80000: "f64", 0x7E00: "f16", 0x7FC0: "bf16", 0x7FFF: "bf16"}


def running_order(program: Program) -> Iterator[int]:
    """Each index after all that lead to it, loops apart. The text will not do: it has rare paths at its end."""
    seen: set[int] = set()
    for root in range(len(program.instructions)):
        waiting, finished = [(root, False)], []
        while waiting:
            index, is_finished = waiting.pop()
            if is_finished:
                finished.append(index)
            elif index not in seen and index < len(program.instructions):
                seen.add(index)
                waiting += [(index, True), *((successor, False) for successor in _successors(program, index))]
        yield from reversed(finished)


def _successors(program: Program, index: int) -> list[int]:
    """The next instructions, in text order. A call or a jump through a register leads to the one after it."""
    instruction = program.instructions[index]
    name, target = instruction.mnemonic, branch_target(instruction, program)
    if name.startswith("s_endpgm"):
        return []
    if target is None or name == "s_call_b64":
        return [index + 1]
    return [target] if name == "s_branch" else sorted((index + 1, target))


def joins_of(program: Program, effects: list[Effects]) -> dict[int, list[range]]:
    """At each instruction, the stretches of code that a lane may have skipped or repeated on its way there."""
    joins: dict[int, list[range]] = defaultdict(list)
    masked_from = None
    for index, instruction in enumerate(program.instructions):
        if (target := branch_target(instruction, program)) is not None:
            joins[target].append(range(min(index, target), max(index, target)))
        if effects[index].writes_exec:
            joins[index] += [] if masked_from is None else [range(masked_from, index)]
            masked_from = index if "saveexec" in instruction.mnemonic else None
    return joins


class Leaf(NamedTuple):
    rank: int
    """The lower, the likelier that it is an operand."""
    number: int
    location: Location


@dataclass
class Notes:
    """What the analysis found about one instruction."""

    operation: SourceOperation | None = None
    keeps: dict[int, Cell] = field(default_factory=dict)
    """The leaves that it reads, by number."""
    leaves: list[tuple[Leaf, ...]] = field(default_factory=list)
    """For each of its parts, or else once for the whole instruction."""
    first_source: Location = field(default_factory=Location)
    last_source: Location = field(default_factory=Location)
    """Where those were made."""
    nan: str = ""
    """The format of the constant NaN that it moves or may select."""
    nan_when: bool | None = None
    """For a select: the condition under which it takes that."""


@dataclass(frozen=True, eq=False)
class _Value:
    location: Location
    operation: SourceOperation | None = None
    leaves: tuple[Leaf, ...] = ()
    code: int | None = None
    """Its bits, if it is a constant on the way of this pass."""
    is_certain: bool = True
    """No branch can bring another value in its place."""
    word: tuple[int, int] = (-1, 0)
    """The instruction that wrote it, and which of its registers it was."""


def trace(program: Program, operations: Mapping[int, SourceOperation], target: str) -> dict[int, Notes]:
    """The notes of a program, by the index of the instruction."""
    return _Pass(program, operations, target).notes


class _Pass:
    def __init__(self, program: Program, operations: Mapping[int, SourceOperation], target: str) -> None:
        self.notes: dict[int, Notes] = defaultdict(Notes)
        self._values: dict[int, _Value] = defaultdict(lambda: _Value(Location()))
        self._numbers: dict[tuple[_Value, int, str], int] = {}
        self._given: dict[SourceOperation, tuple[Leaf, ...]] = {}
        """For a function that is not inlined: its arguments. Any other that has begun has none."""
        instructions = program.instructions
        # Code that is not optimized repeats few instructions many times.
        distinct = {instruction.text: instruction for instruction in instructions}
        known = {text: effects_of(instruction) for text, instruction in distinct.items()}
        goals = {text: _written(instruction, known[text]) for text, instruction in distinct.items()}
        effects = [known[instruction.text] for instruction in instructions]
        written = [goals[instruction.text] for instruction in instructions]
        # The last step of such a division has both operands at hand.
        whole = {
            operations.get(at)
            for at, instruction in enumerate(instructions)
            if instruction.mnemonic.startswith("v_div_fixup")
        }
        joins = joins_of(program, effects)
        for index in running_order(program):
            instruction = instructions[index]
            for register in {register for span in joins[index] for at in span for register in written[at]}:
                if self._values[register].code is not None:
                    self._values[register] = replace(self._values[register], is_certain=False)
            operation = operations.get(index)
            self.notes[index].operation = (
                None if operation in whole and operation and operation.name == "div" else operation
            )
            made = self._follow(instruction, effects[index], parts_of(instruction, target), self.notes[index])
            self._values |= {
                register: made.get(register) or _Value(instruction.location, word=(index, at))
                for at, register in enumerate(written[index])
            }

    def _follow(
        self, instruction: Instruction, effects: Effects, parts: list[FloatOp], notes: Notes
    ) -> dict[int, _Value]:
        """What is known of the registers that it writes."""
        name, location, operation = instruction.mnemonic, instruction.location, notes.operation
        results = [use.register for use in effects.writes]
        if operation and instruction.callee and operation not in self._given and (parts or name == "s_swappc_b64"):
            self._given[operation] = () if parts else self._arguments(operation, location, notes)
        if operation and (given := self._given.get(operation)):
            notes.leaves = [given] * max(len(parts), 1)
            return {}
        if is_move(instruction) and effects.reads:
            return {goal: self._values[use.register] for goal, use in zip(results, effects.reads, strict=False)}
        if is_move(instruction) or (re.match("s_movk|s_brev|v_bfrev|v_not", name) and not effects.reads):
            code = constant_code(instruction.operands[1].value, f"u{32 * len(results)}")
            if name == "v_mov_b32" and code != 0x7FFF:
                notes.nan = NAN_CODES.get(code, "")
            return {goal: _Value(location, code=code >> 32 * at & 0xFFFFFFFF) for at, goal in enumerate(results)}
        if sources := parts and parts[0].sources:
            ends = (sources[0].register, sources[-1].register)
            notes.first_source, notes.last_source = (
                Location() if r is None else self._values[r].location for r in ends
            )
        if operation and (operation.is_function or operation.name == "cast"):
            return self._within(operation, instruction, effects, parts, notes)
        if re.match(r"v_cmp_[ou]_f", name):
            leaves = self._leaves(None, sources_of(instruction, VECTOR[name]), notes)
            return {results[0]: _Value(location, None, leaves)}
        if name == "v_cndmask_b32":
            _, *sides, mask = instruction.operands
            codes = [
                operand.value if operand.kind == "constant" else self._values[register_of(operand)].code
                for operand in sides
            ]
            for when, bits in zip((False, True), codes, strict=True):
                if isinstance(bits, int) and bits in NAN_CODES:
                    notes.nan, notes.nan_when = NAN_CODES[bits], when
            notes.leaves = [self._values[register_of(mask)].leaves]
        return {}

    def _arguments(self, operation: SourceOperation, call: Location, notes: Notes) -> tuple[Leaf, ...]:
        """They are passed in the first vector registers."""
        words, leaves = -(-size_of(operation.operand) // 4), []
        for at in range(len(operation.inputs)):
            number = self._numbers.setdefault((_Value(call), 0, operation.operand), len(self._numbers))
            notes.keeps[number] = Cell(words * at, operation.operand)
            leaves.append(Leaf(0, number, call))
        return tuple(leaves)

    def _within(
        self, operation: SourceOperation, instruction: Instruction, effects: Effects, parts: list[FloatOp], notes: Notes
    ) -> dict[int, _Value]:
        flags = [self._values[use.register] for use in effects.reads if use.is_flag]
        steering = tuple(leaf for flag in flags if _belongs(flag, operation) for leaf in flag.leaves)
        groups = [part.sources for part in parts] or [tuple(self._cells(operation, instruction, effects))]
        notes.leaves = [_best(self._leaves(operation, cells, notes) + steering) for cells in groups]
        made = {}
        for use in effects.writes:
            own = [
                leaves
                for part, leaves in zip(parts, notes.leaves, strict=False)
                if part.result.register == use.register
            ]
            leaves = _best(leaf for group in own or notes.leaves for leaf in group)
            made[use.register] = _Value(instruction.location, operation, leaves)
        return made

    def _leaves(self, operation: SourceOperation | None, cells: Iterable[Cell], notes: Notes) -> tuple[Leaf, ...]:
        leaves: list[Leaf] = []
        for cell in cells:
            value = None if cell.register is None else self._values[cell.register]
            if value and operation and _belongs(value, operation):
                leaves += value.leaves
            elif value and cell.format in DTYPES and not (value.code is not None and value.is_certain):
                number = self._numbers.setdefault((value, cell.offset, cell.format), len(self._numbers))
                notes.keeps[number] = cell._replace(negate=False, absolute=False, shuffled=False)
                leaves.append(Leaf(value.code is not None, number, value.location))
        return tuple(leaves)

    def _cells(self, operation: SourceOperation, instruction: Instruction, effects: Effects) -> Iterator[Cell]:
        """What an instruction that makes no float reads, taking its words for operands of the operation."""
        opcode, name = VECTOR.get(instruction.mnemonic), operation.operand
        if opcode and opcode.sources[0] in DTYPES:
            yield from sources_of(instruction, opcode)
            return
        is_mask = instruction.mnemonic.startswith("s_") and instruction.mnemonic.endswith("_b64")
        for register in (use.register for use in effects.reads if not use.is_flag):
            writer, word = self._values[register].word
            low = register - word % 2
            if name == "f64" and [self._values[low + at].word for at in (0, 1)] == [
                (writer, word & -2),
                (writer, word | 1),
            ]:
                yield Cell(low, name)
            elif is_mask or name == "f64" or name not in DTYPES:
                yield Cell(register, "u32")
            else:
                yield from (Cell(register, name, offset) for offset in range(0, 4, size_of(name)))


def _belongs(value: _Value, operation: SourceOperation) -> bool:
    """Two functions of one operand, such as `sin` and `cos`, may share their first steps."""
    other = value.operation
    if other is operation or not (other and other.is_function and operation.is_function):
        return other is operation
    places = {given.location for given in operation.inputs} - {None}
    return value.location not in places and any(given.location in places for given in other.inputs)


def _best(leaves: Iterable[Leaf]) -> tuple[Leaf, ...]:
    return tuple(sorted(set(leaves), key=lambda leaf: leaf[:2])[:8])


def _written(instruction: Instruction, effects: Effects) -> list[int]:
    transfer = describe(instruction)
    return list(transfer.loaded_registers) if transfer else [use.register for use in effects.writes]
