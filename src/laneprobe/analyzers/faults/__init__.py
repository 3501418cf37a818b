"""Turns engines' records of faults into the profile's facts. Each module registers its records with `describe`."""

from functools import singledispatch
from typing import Any

from laneprobe.measurements.faults import Argument, Fault, Lane
from laneprobe.profiles.faults import FaultFacts


@singledispatch
def describe(fault: Fault) -> FaultFacts:
    raise TypeError(f"no module of {__name__} describes a {type(fault).__name__}")


def common_facts(count: int, first: Lane | None = None, argument: Argument | None = None) -> dict[str, Any]:
    """The facts that most faults have, as Python's numbers: JSON does not take numpy's."""
    facts: dict[str, Any] = {"count": int(count)}
    if first:
        facts |= {"block": tuple(map(int, first.block)), "thread": int(first.thread)}
    if argument:
        facts |= {"argument": argument.name, "dtype": argument.dtype, "shape": tuple(argument.shape)}
    return facts
