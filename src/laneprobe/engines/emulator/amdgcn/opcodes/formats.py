"""Floating-point formats narrower than 32 bits: from codes to float32 and back."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from laneprobe.arrays import Array, Flags
from laneprobe.engines.emulator.number_range import LIMITS, wide_values

# By the names in AMD's mnemonics. gfx942 has its own 8-bit formats, with no infinity and no negative zero.
_TYPES = {
    "bf16": ("bfloat16", 16),
    "fp8": ("float8_e4m3fn", 8),
    "bf8": ("float8_e5m2", 8),
    "fp8uz": ("float8_e4m3fnuz", 8),
    "bf8uz": ("float8_e5m2fnuz", 8),
    "fp6": ("float6_e2m3fn", 6),
    "bf6": ("float6_e3m2fn", 6),
    "fp4": ("float4_e2m1fn", 4),
    "e8m0": ("float8_e8m0fnu", 8),
}


class RangeObserver(ABC):
    """It is told of the values that `narrow` finds to be beyond the range of fp16 or fp8."""

    has_wide_halves = False

    @abstractmethod
    def replacement(self, name: str, values: Array, beyond: Flags) -> Array | None:
        """The codes that those get, if not the hardware's."""


_observer = ContextVar[RangeObserver | None]("observer", default=None)


@contextmanager
def observed(observer: RangeObserver) -> Iterator[None]:
    """For the conversions of this thread. Opcodes are plain functions of arrays, so none is handed an observer."""
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


def dtype_name(name: str) -> str:
    return "float16" if name == "f16" else _TYPES[name][0]


def limit(name: str) -> float:
    """The least magnitude that counts as an overflow. Formats of fewer than 8 bits are meant to saturate."""
    return LIMITS.get(dtype_name(name), np.inf)


def format_on(target: str, name: str) -> str:
    return f"{name}uz" if target == "gfx942" and name in ("fp8", "bf8") else name


@cache
def _dtype(name: str) -> np.dtype[Any]:
    """ml_dtypes 0.7 takes a second to load, which most programs need not pay."""
    return np.dtype(np.float16 if name == "f16" else getattr(import_module("ml_dtypes"), _TYPES[name][0]))


def bits_of(name: str) -> int:
    return _TYPES[name][1] if name in _TYPES else int(name[1:])


@cache
def largest(name: str) -> float:
    values = _values(name)
    return float(values[np.isfinite(values)].max())


@cache
def _values(name: str) -> Array:
    dtype = _dtype(name)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.arange(1 << bits_of(name)).astype(f"u{dtype.itemsize}").view(dtype), np.float32)


def widen(name: str, codes: Array) -> Array:
    """The float32 values of codes that have no bit set above the format's own."""
    if name == "f32":
        return codes.view(np.float32)
    if name == "bf16":
        return np.asarray(codes.astype(np.uint32, copy=False) << 16).view(np.float32)
    is_wide = name == "f16" and (observer := _observer.get()) and observer.has_wide_halves
    return (wide_values() if is_wide else _values(name)).take(codes)


def narrow(name: str, values: Array, fitted: Array | None = None) -> Array:
    """The codes of the nearest values, ties to even, as 32-bit words. `fitted` has them as an instruction saturates."""
    if name == "f32":
        return np.asarray(values, np.float32).view(np.uint32)
    dtype = _dtype(name)
    codes = np.asarray(values if fitted is None else fitted).astype(dtype).view(f"u{dtype.itemsize}").astype(np.uint32)
    return codes if (replaced := _replaced(name, values)) is None else np.where(*replaced, codes)


def in_range(name: str, values: Array) -> Array:
    """The values as they are, unless the observer replaces those that the format cannot hold."""
    if (replaced := _replaced(name, values)) is None:
        return values
    return np.where(replaced[0], widen(name, replaced[1]), values)


def _replaced(name: str, values: Array) -> tuple[Flags, Array] | None:
    if (observer := _observer.get()) is None or (least := limit(name)) == np.inf:
        return None
    if not (beyond := np.abs(values) >= least).any() or not (beyond := beyond & np.isfinite(values)).any():
        return None
    return None if (codes := observer.replacement(name, values, beyond)) is None else (beyond, codes)


def saturate(name: str, values: Array, infinities_too: bool = False) -> Array:
    """The values, with those that overflow the format moved to its largest."""
    clipped = np.clip(values, -largest(name), largest(name))
    return np.asarray(clipped if infinities_too else np.where(np.isinf(values), values, clipped))


def unpack(words: Array, bits: int) -> Array:
    """The fields of a run of words, lowest first. Both words and fields lie on the first axis."""
    fields = []
    for at in range(0, 32 * len(words), bits):
        word, shift = divmod(at, 32)
        field = words[word] >> shift
        if shift + bits > 32:
            field = field | words[word + 1] << (32 - shift)
        fields.append(field & ((1 << bits) - 1))
    return np.stack(fields)


def pack(fields: Array, bits: int) -> Array:
    """The inverse of `unpack`."""
    words = np.zeros((-(-len(fields) * bits // 32), *fields.shape[1:]), np.uint32)
    for at, field in enumerate(fields):
        word, shift = divmod(at * bits, 32)
        words[word] |= field << shift
        if shift + bits > 32:
            words[word + 1] |= field >> (32 - shift)
    return words
