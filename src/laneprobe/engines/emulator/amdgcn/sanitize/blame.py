"""Decides whether a NaN or an infinity was inherited from an operand, or began here.

The instructions of a library function, or of a cast in integer code, are judged by that operation's own operands. So
a NaN comes from `log(-1)`, not from some opcode.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from laneprobe.arrays import Array, Flags
from laneprobe.engines.emulator.amdgcn.cells import DTYPES, SCALARS, Cell, bytes_of, size_of, words_of
from laneprobe.engines.emulator.amdgcn.opcodes import formats
from laneprobe.engines.emulator.amdgcn.sanitize.integers import TaintRule
from laneprobe.engines.emulator.amdgcn.sanitize.lineage import Leaf, Notes
from laneprobe.engines.emulator.amdgcn.sanitize.taints import (
    DOUBTFUL,
    DROPPED,
    GIVEN,
    GUESSED,
    LOADED,
    MADE,
    NONE,
    CauseTable,
    of_nans,
    only,
)
from laneprobe.engines.emulator.amdgcn.sanitize.tracker import tracker_of
from laneprobe.engines.emulator.amdgcn.steps.operands import reader
from laneprobe.engines.emulator.amdgcn.waves import Cohort, Step
from laneprobe.isa.amd.program import Program
from laneprobe.measurements.faults import Cause
from laneprobe.measurements.sites import Input, Location, SourceOperation

# Those that can make a NaN or an infinity of finite numbers.
_OF_ONE = (
    "a?(?:sin|cos|tan)h?|(?:sin|cos)pi|exp(?:2|10|m1)?|log(?:2|10|1p|b)?|r?sqrt|rcbrt|[lt]gamma|erfc?inv|erfcx|y[01]"
)
_NAME = re.compile(rf"(?:__)?(?:({_OF_ONE})|(pow|fmod|remainder|r?hypot))f?")
_WITHOUT_INFINITY = ("fp8", "fp8uz", "bf8uz")


class Number(NamedTuple):
    """A value and its taint, in each lane."""

    value: Array
    taints: Array = NONE


def blame(
    causes: CauseTable,
    cause: Cause,
    result: Array,
    sources: Sequence[Number],
    lanes: Flags | None,
    shown: Sequence[Array] | None = None,
) -> Array:
    """The taints of a result. `shown` are the operands to report, if not the sources."""
    is_nan, is_infinite = np.isnan(result), np.isinf(result)
    if lanes is not None:
        is_nan, is_infinite = is_nan & lanes, is_infinite & lanes
    taints, inherited = np.zeros(is_nan.shape, np.uint32), np.zeros(is_nan.shape, bool)
    picks, dropped = cause.operation.removeprefix("f").startswith(("min", "max", "med")), NONE
    for value, given in sources:
        if given is not NONE:
            dropped = np.maximum(dropped, _dropped(value, given, picks))
    if is_nan.any():
        taints, inherited = dropped * is_nan, is_nan & (dropped != 0)
        for value, given in sources:
            inherited |= (here := is_nan & np.isnan(value))
            np.maximum(taints, of_nans(given) * here, out=taints)
        if (untainted := inherited & (taints == 0)).any():
            taints[untainted] = causes.add(GIVEN, Cause(cause.location, "constant", (), cause.dtype))
    if is_infinite.any():
        deliberate = np.zeros(is_nan.shape, bool)
        for value, given in sources:
            inherited |= (here := is_infinite & (value == result if picks else np.isinf(value)))
            made = only(given, MADE)
            deliberate |= here & (made == 0)
            np.maximum(taints, made * here, out=taints)
        taints = np.where(deliberate, (dropped + DROPPED) * (dropped != 0), taints)
    if (fresh := (is_nan | is_infinite) & ~inherited).any():
        operands = [number.value for number in sources] if shown is None else shown
        columns = [np.broadcast_to(operand, fresh.shape)[fresh] for operand in operands]
        taints[fresh] = causes.add(MADE, cause, np.stack(columns, axis=1)) if columns else causes.add(MADE, cause)
    return taints


def _dropped(value: Array, taints: Array, picks: bool) -> Array:
    """The taint of the NaN that an infinite operand stands for, or of one that this operation may drop."""
    behind = only(taints, DROPPED + GUESSED, DROPPED + LOADED) * np.isinf(value)
    return np.asarray((behind - DROPPED) * (behind != 0) + of_nans(taints) * (np.isnan(value) & picks))


def math_operations(program: Program) -> dict[int, SourceOperation]:
    """The calls of C's math functions that DWARF names, by the index of the instruction."""
    calls: dict[object, list[int]] = defaultdict(list)
    for index, instruction in enumerate(program.instructions):
        if instruction.callee and _NAME.fullmatch(instruction.callee):
            calls[instruction.callee, instruction.location.stack[instruction.location.user_depth :]].append(index)
    operations: dict[int, SourceOperation] = {}
    for indices in calls.values():
        name = _NAME.fullmatch(program.instructions[indices[0]].callee)
        assert name is not None
        # C++ has one name for both types, and either's code may use the other for a few steps.
        kinds = [program.instructions[index].mnemonic[-3:] for index in indices]
        kind = max(("f32", "f64"), key=kinds.count)
        inputs = (Input(),) * (1 if name[1] else 2)
        operations |= dict.fromkeys(indices, SourceOperation(name[1] or name[2], kind, kind, inputs))
    return operations


def keeping_leaves(step: Step, cells: dict[int, Cell]) -> Step:
    """A step that also saves its leaves. The shadow keeps them under negative numbers, which no register has."""

    def keep(waves: Cohort) -> None:
        shadow = tracker_of(waves).shadow
        for number, cell in cells.items():
            shadow.put(waves, ~(2 * number), cell.value(partial(words_of, waves)).copy(), waves.lanes)
            shadow.put(waves, ~(2 * number + 1), shadow.get(waves, cell.bytes[-1]), waves.lanes)
        step(waves)

    return keep


def _kept(waves: Cohort, leaf: Leaf) -> Number:
    shadow = tracker_of(waves).shadow
    value = shadow.get(waves, ~(2 * leaf.number))
    return Number(value.astype(np.float32) if value is NONE else value, shadow.get(waves, ~(2 * leaf.number + 1)))


def blame_call(
    waves: Cohort,
    operation: SourceOperation,
    leaves: Sequence[Leaf],
    location: Location,
    result: Array,
    lanes: Flags | None,
) -> Array:
    inputs = operation.inputs
    variable = [at for at, given in enumerate(inputs) if given.constant is None]
    operands = {
        at: Number(np.array([[given.constant]])) for at, given in enumerate(inputs) if given.constant is not None
    }
    left = list(leaves[: len(variable)])
    # Each leaf goes to the input that was made at the same place. The rest keep the order in which they were read.
    for at in sorted(variable, key=lambda at: all(leaf.location != inputs[at].location for leaf in left)):
        if leaf := min(left, key=lambda leaf: leaf.location != inputs[at].location, default=None):
            operands[at] = _kept(waves, leaf)
            left.remove(leaf)
    sources = [operands[at] for at in sorted(operands)]
    # Only a positive number makes these overflow, but the compiler may have folded a negation into their first step.
    shown = [np.abs(number.value) for number in sources] if operation.name.startswith("exp") else None
    cause = Cause(location, operation.name, (), DTYPES.get(operation.result, ""))
    return blame(tracker_of(waves).causes, cause, result, sources, lanes, shown)


def completed(rule: TaintRule, notes: Notes) -> Step:
    """The rule of an instruction that makes no float, with what it takes if the result stands for one."""
    results = [use.register for use in rule.effects.writes if not use.is_flag]
    name, operation = rule.instruction.mnemonic, notes.operation
    if len(results) != 1 or results[0] >= SCALARS:
        return rule
    if notes.nan:
        complete = _constant
    elif not (operation and operation.result in DTYPES and any(notes.leaves)):
        return rule
    elif operation.is_function:
        complete = _function
    elif operation.name == "cast" and name.startswith(("v_cndmask", "v_add", "v_pk_add")):
        # Any other instruction of a cast only moves the bytes that these select or round.
        complete = _cast
    else:
        return rule

    def step(waves: Cohort) -> None:
        rule(waves)
        complete(waves, rule, notes, results[0])

    return step


def _top(words: Array, name: str) -> tuple[Array, int]:
    """A value of the same class as the float that is in these words or ends in them, and the place of its last byte."""
    if name == "f64":
        return (words.astype(np.uint64) << 32).view(np.float64), 3
    return Cell(0, name).value(lambda _: words), size_of(name) - 1


def _replace(waves: Cohort, key: int, taints: Array, lanes: Flags) -> None:
    shadow = tracker_of(waves).shadow
    shadow.put(waves, key, taints, lanes & waves.enabled & (shadow.get(waves, key) < DOUBTFUL))


def _function(waves: Cohort, rule: TaintRule, notes: Notes, register: int) -> None:
    assert notes.operation
    result, byte = _top(words_of(waves, register), notes.operation.result)
    if (lanes := ~np.isfinite(result)).any():
        taints = blame_call(waves, notes.operation, notes.leaves[0], rule.instruction.location, result, waves.lanes)
        _replace(waves, 4 * register + byte, taints, lanes)


def _constant(waves: Cohort, rule: TaintRule, notes: Notes, register: int) -> None:
    """A constant NaN that is selected because another value is a NaN only passes that one on."""
    tracker, (result, byte) = tracker_of(waves), _top(words_of(waves, register), notes.nan)
    lanes = np.isnan(result)
    if notes.nan_when is not None and lanes.any():
        lanes &= reader(rule.instruction.operands[-1], "mask")(waves) == notes.nan_when
    if not lanes.any():
        return
    key, location = 4 * register + byte, rule.instruction.location
    passed = NONE
    for value, taints in (_kept(waves, leaf) for leaves in notes.leaves for leaf in leaves):
        passed = np.maximum(passed, taints * np.isnan(value))
    own = tracker.causes.add(GIVEN, Cause(location, "constant", (), DTYPES[notes.nan]))
    _replace(waves, key, np.where(passed, passed, own), lanes)


def _cast(waves: Cohort, rule: TaintRule, notes: Notes, register: int) -> None:
    """Where the result will lie is not known yet, so every byte takes the taint that it would need."""
    assert notes.operation
    goal, found, lanes = notes.operation.result, NONE, np.zeros((1, 1), bool)
    cause = Cause(rule.instruction.location, "cast", (), DTYPES[goal])
    for source in (_kept(waves, leaf) for leaf in notes.leaves[0]):
        if (beyond := ~(np.abs(source.value) <= (formats.largest(goal) if size_of(goal) < 4 else 3.4e38))).any():
            worst = np.where(np.isnan(source.value) | (goal in _WITHOUT_INFINITY), np.nan, source.value * np.inf)
            taints = blame(tracker_of(waves).causes, cause, worst, [source], beyond & waves.enabled)
            found, lanes = np.maximum(found, taints), lanes | beyond
    for byte, key in enumerate(bytes_of(register) if lanes.any() else ()):
        _replace(waves, key, found * (words_of(waves, register) >> 8 * byte & 0xFF != 0), lanes)
