"""A value beyond the range of fp16 or fp8 that changed a finite result."""

from collections.abc import Sequence
from dataclasses import dataclass

from laneprobe.measurements.effects import Effect
from laneprobe.measurements.faults import Cause
from laneprobe.measurements.sites import Location

LARGEST = {
    "float16": 65504.0, "float8_e4m3fn": 448.0, "float8_e4m3fnuz": 240.0, "float8_e5m2": 57344.0,
    "float8_e5m2fnuz": 57344.0,
}  # fmt: skip
"""The largest finite value of each type that is checked."""


@dataclass(frozen=True)
class Overflow:
    cause: Cause
    """Its one operand is the largest result that was out of range."""
    effect: Effect
    """Its values are what was stored, and what a rerun with more range stored."""

    @property
    def locations(self) -> Sequence[Location]:
        return self.cause.location, self.effect.location
