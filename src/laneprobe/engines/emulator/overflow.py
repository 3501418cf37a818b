"""Finds the overflows in fp16 and fp8 that change a finite result.

Conversions tell whether a launch had any value out of range. Only such a launch runs again, once as it was and once
with more range, as `number_range.py` describes. An overflow matters if the two runs store results that are far apart.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib import import_module

import numpy as np

from laneprobe.arrays import Array, Flags
from laneprobe.engines.emulator.checked_kernel import Outcome
from laneprobe.engines.emulator.launch import GridLaunch, LaunchContext
from laneprobe.engines.emulator.number_range import RangeWatch, wide_values
from laneprobe.engines.emulator.reruns import Comparison, Reruns, Trial
from laneprobe.measurements.checks import Check, made
from laneprobe.measurements.faults import BadValue
from laneprobe.measurements.overflow import Overflow
from laneprobe.measurements.selection import Selection

_MOST_PLACES = 16
_RELATIVE, _ABSOLUTE, _LARGEST_SCALE = 2.0**-6, 2.0**-12, 16.0
"""A sigmoid that overflows is off by 2**-16 at most, and a `silu` by 11 times that."""


class OverflowCheck:
    def __init__(self, watched: Callable[[GridLaunch], Trial], selection: Selection) -> None:
        """`watched` gives a launch of code that heeds `LaunchContext.ranges`."""
        self._watched, self._selection = watched, selection

    def __call__(self, reruns: Reruns, outcome: Outcome) -> None:
        if outcome.has_overflowed and outcome.has_suppressed:
            outcome.checks.append(Check("overflow", obstacle="a launch with a stray access cannot be run again"))
            return
        outcome.checks += made("overflow")
        if outcome.has_overflowed:
            is_reported = any(isinstance(fault, BadValue) for fault in outcome.faults)
            found = self._overflows(reruns, is_reported)
            outcome.faults += [fault for fault in found if self._selection.covers_any(fault.locations)]

    def _overflows(self, reruns: Reruns, is_reported: bool) -> Iterator[Overflow]:
        """With `is_reported`, one that stores a NaN or an infinity is a fault of that kind already."""

        def trial(watch: RangeWatch) -> Trial:
            def prepare(context: LaunchContext) -> None:
                context.ranges = watch

            return replace(self._watched(reruns.job.shape), prepare=prepare, comparison=_FAR_APART)

        plain, wide = trial(seen := RangeWatch()), trial(RangeWatch(widens=True))
        if not reruns.differs(plain, wide):
            return
        for location, cause in list(seen.causes.items())[:_MOST_PLACES]:
            alone = plain if len(seen.causes) == 1 else trial(RangeWatch(widens=True, but_for={location}))
            if is_reported and reruns.differs(alone, replace(wide, comparison=_NO_LONGER_FINITE)):
                continue
            if (effect := reruns.effect(alone, wide)) and effect.reaches == "store":
                yield Overflow(cause, effect)


def _numbers(bits: Array, dtype: str) -> Array | None:
    """The values of elements, if they are floats."""
    if dtype == "float16":
        return np.asarray(wide_values()[bits])
    if not dtype.startswith(("float", "bfloat")):
        return None
    kind = getattr(np, dtype, None) or getattr(import_module("ml_dtypes"), dtype, None)
    with np.errstate(invalid="ignore"):
        return bits.view(kind).astype(np.float64) if kind and np.dtype(kind).itemsize == bits.itemsize else None


def _far_apart(old: Array, new: Array, dtype: str) -> Flags:
    """The finite elements that differ by more than rounding explains, at their size or at their neighbours'."""
    if dtype.startswith(("void", "struct")) and not old.nbytes % 4:
        # Pairs of small halves look like floats that are too small to be a kernel's results.
        are_words = _typical_size(new.view(np.float32)) > _ABSOLUTE
        guess, size = ("float32", 4) if are_words else ("float16", 2)
        changed = _far_apart(old.view(f"u{size}"), new.view(f"u{size}"), guess)
        return np.asarray(np.repeat(changed, size)[:: old.itemsize] & (old != new))
    before, after = _numbers(old, dtype), _numbers(new, dtype)
    if before is None or after is None:
        return np.asarray(old != new)
    is_finite = np.isfinite(before) & np.isfinite(after)
    before, after = np.where(is_finite, before, 0), np.where(is_finite, after, 0)
    sizes = np.maximum(np.abs(before), np.abs(after))
    scale = min(_typical_size(sizes), _LARGEST_SCALE)
    return np.asarray(np.abs(before - after) > _ABSOLUTE + _RELATIVE * np.maximum(sizes, scale))


def _typical_size(values: Array) -> float:
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.median(sizes)) if sizes.size else 0


def _not_finite_before(old: Array, new: Array, dtype: str) -> Flags:
    before, after = _numbers(old, dtype), _numbers(new, dtype)
    return np.zeros(len(old), bool) if before is None or after is None else ~np.isfinite(before) & np.isfinite(after)


def _pair(bits: Array, dtype: str) -> tuple[float, ...]:
    values = _numbers(bits, dtype)
    return () if values is None else tuple(map(float, values))


_FAR_APART, _NO_LONGER_FINITE = Comparison(_far_apart, _pair), Comparison(_not_finite_before, _pair)
