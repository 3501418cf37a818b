"""Decides whether a NaN or an infinity was inherited from an operand, or began here."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from laneprobe.arrays import Array, Flags
from laneprobe.engines.emulator.sanitize.marks import GIVEN, GUESSED, MADE, NONE, Ledger, only
from laneprobe.measurements.faults import Cause


class Number(NamedTuple):
    """In each lane."""

    value: Array
    marks: Array = NONE


def blame(
    ledger: Ledger,
    cause: Cause,
    result: Array,
    sources: Sequence[Number],
    lanes: Flags | None,
    shown: Sequence[Array] | None = None,
) -> Array:
    """The marks of a result. `shown` are the operands to report, if not the sources."""
    is_nan, is_infinite = np.isnan(result), np.isinf(result)
    if lanes is not None:
        is_nan, is_infinite = is_nan & lanes, is_infinite & lanes
    marks, inherited = np.zeros(is_nan.shape, np.uint32), np.zeros(is_nan.shape, bool)
    if is_nan.any():
        for value, given in sources:
            inherited |= (here := is_nan & np.isnan(value))
            np.maximum(marks, only(given, GUESSED, MADE) * here, out=marks)
        # Arithmetic has used it, so it is a float whatever memory it came from.
        marks += ((marks >= GUESSED) & (marks < 2 * GUESSED)) * np.uint32(GIVEN - GUESSED)
        if (unmarked := inherited & (marks == 0)).any():
            marks[unmarked] = ledger.add(GIVEN, Cause(cause.location, "constant", (), cause.dtype))
    if is_infinite.any():
        picks, deliberate = cause.operation.startswith(("min", "max", "med")), np.zeros(is_nan.shape, bool)
        for value, given in sources:
            inherited |= (here := is_infinite & (value == result if picks else np.isinf(value)))
            made = only(given, MADE)
            deliberate |= here & (made == 0)
            np.maximum(marks, made * here, out=marks)
        marks[deliberate] = 0
    if (fresh := (is_nan | is_infinite) & ~inherited).any():
        marks[fresh] = new_marks(ledger, cause, fresh, [one.value for one in sources] if shown is None else shown)
    return marks


def new_marks(ledger: Ledger, cause: Cause, lanes: Flags, operands: Sequence[Array]) -> Array:
    if not operands:
        return ledger.add(MADE, cause)
    return ledger.add(MADE, cause, np.stack([np.broadcast_to(one, lanes.shape)[lanes] for one in operands], axis=1))
