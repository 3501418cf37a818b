"""What a suspect value does to a launch's results, as found by running the launch again with another in its place."""

from dataclasses import dataclass
from typing import Literal

from laneprobe.measurements.faults import Argument, Lane
from laneprobe.measurements.sites import Location


@dataclass(frozen=True)
class Effect:
    """How a perturbed run differs from its baseline."""

    reaches: Literal["store", "address", "branch"]
    """`address` and `branch` say that only the perturbed run was stopped, or that the two were stopped differently."""
    location: Location
    """Of the last store to the first element that differs, or of the instruction at which the run was stopped."""
    lane: Lane
    count: int = 1
    """The elements that differ."""
    argument: Argument | None = None
    """The one that holds the first of them."""
    element: int | None = None
    """That one, counted from the argument's first."""
    values: tuple[float, ...] = ()
    """What the baseline and the perturbed run left there, if its type is known."""
