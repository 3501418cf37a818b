"""Finds the lines of arithmetic that LLVM moved into another block, which costs an instruction its line.

Such an instruction is matched with the source's operations of its kind, by where its operands come from and by which
of them have left no other trace. If two fit equally, its line stays marked as approximate.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from laneprobe.engines.nvidia.checks.flows import NameCall
from laneprobe.engines.nvidia.checks.steps import Rule, plain_step
from laneprobe.engines.nvidia.ptx import Function, Statement
from laneprobe.measurements.sites import Location

_COMPILED_FROM = {"add": ("add", "sub"), "fma": ("add", "sub", "fma"), "rcp": ("rcp", "div"), "exp2": ("exp2", "exp")}

_Place = tuple[tuple[int, int], ...]


class Written(NamedTuple):
    """An operation of the source."""

    location: Location
    name: str
    inputs: Sequence[Location]


def restore_lines(function: Function, operations: Sequence[Written], name_call: NameCall) -> None:
    seen = {_place(one.location) for one in function.statements if not one.location.approximate}
    for statement in function.statements:
        if statement.location.approximate and statement.writes and (step := plain_step(statement)).format:
            before = {_place(one.location) for one in _makers(function, statement)}
            result = statement.writes[0]
            around = (*function.writers.get(result, ()), *function.readers.get(result, ()))
            calls = {_place(one.location) for one in around if name_call(one.location)}
            fits = [_fit(one, step.operation, before, seen, calls) for one in operations]
            if best := max(fits, default=0):
                first, *others = (one.location for one, fit in zip(operations, fits, strict=True) if fit == best)
                statement.location = Location(first.stack, approximate=any(one != first for one in others))


def _fit(operation: Written, name: str, before: set[_Place], seen: set[_Place], calls: Collection[_Place]) -> int:
    place, follows = _place(operation.location), len(before & set(map(_place, operation.inputs)))
    if place in calls and place in before:
        # It is in the middle of an inlined function.
        return 9
    if operation.name in _COMPILED_FROM.get(name, (name,)):
        return 1 + 2 * follows + (place not in seen)
    return 3 * follows * (place in calls)


def _makers(function: Function, statement: Statement) -> Iterator[Statement]:
    """Those of its operands that have a line, also through moves."""
    waiting, done = list(statement.reads), set(statement.reads)
    while waiting:
        for maker in function.writers.get(waiting.pop(), ()):
            if not maker.location.approximate:
                yield maker
            if (step := plain_step(maker)).rule in (Rule.MOVES, Rule.WIDENS):
                waiting += set(step.inputs) - done
                done.update(step.inputs)


def _place(location: Location) -> _Place:
    """The source's IR and the PTX may name a file differently."""
    return tuple(frame[1:] for frame in location.stack)
