"""Floating-point opcodes of the vector ALU, and conversions between the ordinary types."""

import operator
from functools import cache, partial, reduce

import numpy as np

from laneprobe.arrays import Array
from laneprobe.engines.emulator.amdgcn.opcodes import bits, formats, fused
from laneprobe.engines.emulator.amdgcn.opcodes.table import Function, Table

FLOATING = Table()
_add = FLOATING.add


def _ordered(pick: Function, zero_sign: Function, *values: Array) -> Array:
    """The least or greatest value, where -0 is less than +0."""

    def of_two(a: Array, b: Array) -> Array:
        result = np.asarray(pick(a, b))
        if a is b or result.all():
            return result
        return np.where(a == b, zero_sign(bits.as_unsigned(a), bits.as_unsigned(b)).view(result.dtype), result)

    return reduce(of_two, values)


minimum = partial(_ordered, np.fmin, operator.or_)
maximum = partial(_ordered, np.fmax, operator.and_)


def _median(a: Array, b: Array, c: Array) -> Array:
    middle = maximum(minimum(a, b), minimum(maximum(a, b), c))
    return np.where(np.isnan(a) | np.isnan(b) | np.isnan(c), minimum(a, b, c), middle)


def _fraction(dtype: str, value: Array) -> Array:
    return np.asarray(np.minimum(value - np.floor(value), 1 - np.finfo(dtype).epsneg))


def _of_turns(function: Function, turns: Array) -> Array:
    return np.asarray(function(2 * np.pi * (turns - np.rint(turns)).astype(np.float64)))


def _legacy_product(a: Array, b: Array) -> Array:
    return np.where((a == 0) | (b == 0), np.zeros((), a.dtype), a * b)


def flush_denormals(value: Array) -> Array:
    return np.where(np.abs(value) < np.finfo(np.float32).tiny, np.copysign(np.float32(0), value), value)


def _mad32(a: Array, b: Array, c: Array, multiply: Function = operator.mul) -> Array:
    a, b, c = map(flush_denormals, (a, b, c))
    return flush_denormals(flush_denormals(multiply(a, b)) + c)


def _mad16(a: Array, b: Array, c: Array) -> Array:
    return np.asarray((a * b).astype(np.float16) + c)


def _to_integer(dtype: str, value: Array) -> Array:
    """Truncate and saturate. NaN gives 0."""
    limits = np.iinfo(dtype)
    wide = np.clip(value.astype(np.float64), limits.min, limits.max)
    return np.where(np.isnan(wide), 0, wide).astype(dtype)


def _normalised(dtype: str, value: Array) -> Array:
    return _to_integer(dtype, np.rint(np.clip(value.astype(np.float64), -1, 1) * np.iinfo(dtype).max))


def _half_toward_zero(value: Array) -> Array:
    nearest = np.asarray(value).astype(np.float16)
    return formats.narrow("f16", value, np.where(np.abs(nearest) > np.abs(value), np.nextafter(nearest, 0), nearest))


def _insert_byte(value: Array, at: Array, word: Array) -> Array:
    shift = 8 * (at & 3)
    return np.asarray(word & ~(0xFF << shift) | _to_integer("u1", np.rint(value)).astype(np.uint32) << shift)


def _dot2(name: str, a: Array, b: Array, c: Array) -> Array:
    (a0, a1), (b0, b1) = ([formats.widen(name, part) for part in bits.parts(word, 16)] for word in (a, b))
    return np.asarray(np.multiply(a0, b0, dtype=np.float64) + np.multiply(a1, b1, dtype=np.float64) + c)


@cache
def _two_over_pi() -> Array:
    """The 53 bits of 2/pi that start at each position after the point, from Machin's formula."""
    precision, kept = 1300, 1201
    one = 1 << precision

    def arccotangent(x: int) -> int:
        return sum((-1) ** k * (one // x ** (2 * k + 1) // (2 * k + 1)) for k in range(precision // 4))

    digits = (2 * one << kept) // (16 * arccotangent(5) - 4 * arccotangent(239))
    return np.array([(digits << at) % (1 << kept) >> (kept - 53) for at in range(kept + 1)], np.float64)


def _trig_preop(value: Array, segment: Array) -> Array:
    exponent = (value.view(np.int64) >> 52) & 0x7FF
    shift = (segment & 31).astype(np.int64) * 53 + np.maximum(exponent - 1077, 0)
    scale = np.where(exponent >= 1968, 128, 0) - 53 - shift
    return np.asarray(np.ldexp(_two_over_pi().take(shift, mode="clip"), scale.astype(np.int32)))


def _add_every_width(f: str, dtype: str, fma: Function) -> None:
    one, two, three = f"{f} <- {f}", f"{f} <- {f} {f}", f"{f} <- {f} {f} {f}"
    half = f == "f16"
    exponent = "i16" if half else "i32"
    _add(f"v_add_{f}", two, operator.add)
    _add(f"v_mul_{f}", two, operator.mul)
    _add(f"v_min_{f}", two, minimum)
    _add(f"v_max_{f}", two, maximum)
    _add(f"v_fma_{f}", three, fma, half)
    _add(f"v_ldexp_{f}", f"{f} <- {f} {exponent}", np.ldexp)
    _add(f"v_frexp_mant_{f}", one, lambda a: np.frexp(a)[0])
    _add(f"v_frexp_exp_{exponent}_{f}", f"{exponent} <- {f}", lambda a: np.where(np.isfinite(a), np.frexp(a)[1], 0))
    _add(f"v_fract_{f}", one, partial(_fraction, dtype))
    _add(f"v_rsq_{f}", one, lambda a: 1 / np.sqrt(a, dtype=np.float64))
    _add(f"v_div_fixup_{f}", three, fused.div_fixup, half)
    for name, function in {"trunc": np.trunc, "ceil": np.ceil, "floor": np.floor, "rndne": np.rint}.items():
        _add(f"v_{name}_{f}", one, function)
    _add(f"v_rcp_{f}", one, lambda a: 1 / a)
    _add(f"v_sqrt_{f}", one, np.sqrt)
    for sign in "iu":
        integer = f"{sign}{exponent[1:]}"
        _add(f"v_cvt_{f}_{integer}", f"{f} <- {integer}", lambda a: a.astype(dtype))
        _add(f"v_cvt_{integer}_{f}", f"{integer} <- {f}", partial(_to_integer, f"{sign}{2 if half else 4}"))
    if not half:
        _add(f"v_fmac_{f}", f"{f} <- {f} {f} ={f}", fma)
        _add(f"v_div_scale_{f}", f"{f} mask <- {f} {f} {f}", fused.div_scale)
        _add(f"v_div_fmas_{f}", f"{three} vcc", fused.div_fmas)


def _add_narrow_widths(f: str, mad: Function) -> None:
    one, two, three = f"{f} <- {f}", f"{f} <- {f} {f}", f"{f} <- {f} {f} {f}"
    half = f == "f16"
    _add(f"v_sub_{f}", two, operator.sub)
    _add(f"v_subrev_{f}", two, lambda a, b: b - a)
    _add(f"v_mad_{f} v_madmk_{f} v_madak_{f}", three, mad, half)
    _add(f"v_mac_{f}", f"{two} ={f}", mad, half)
    _add(f"v_min3_{f}", three, minimum, half)
    _add(f"v_max3_{f}", three, maximum, half)
    _add(f"v_med3_{f}", three, _median, half)
    # gfx950 has the 16-bit ones only in packed form.
    _add(f"v_minimum3_{f}", three, partial(_ordered, np.minimum, operator.or_))
    _add(f"v_maximum3_{f}", three, partial(_ordered, np.maximum, operator.and_))
    # In doubles, so that the rounded result does not depend on which functions the host has.
    _add(f"v_exp_{f}", one, partial(np.exp2, dtype=np.float64))
    _add(f"v_log_{f}", one, partial(np.log2, dtype=np.float64))
    _add(f"v_sin_{f}", one, partial(_of_turns, np.sin))
    _add(f"v_cos_{f}", one, partial(_of_turns, np.cos))
    for sign in "iu":
        normalise = partial(_normalised, f"{sign}2")
        _add(f"v_cvt_pknorm_{sign}16_{f}", f"u32 <- {f} {f}", partial(_both, normalise))
        if half:
            _add(f"v_cvt_norm_{sign}16_f16", f"{sign}16 <- f16", normalise)


def _both(convert: Function, low: Array, high: Array) -> Array:
    return bits.join([convert(low), convert(high)], 16)


_add_every_width("f16", "f2", fused.fma16)
_add_every_width("f32", "f4", fused.fma32)
_add_every_width("f64", "f8", fused.fma64)
_add_narrow_widths("f16", _mad16)
_add_narrow_widths("f32", _mad32)

_add("v_fmamk_f32 v_fmaak_f32", "f32 <- f32 f32 f32", fused.fma32)
_add("v_rcp_iflag_f32", "f32 <- f32", lambda a: 1 / a)
_add("v_trig_preop_f64", "f64 <- f64 u32", _trig_preop)
_add("v_exp_legacy_f32", "f32 <- f32", np.exp2)
_add("v_log_legacy_f32", "f32 <- f32", np.log2)
_add("v_mul_legacy_f32", "f32 <- f32 f32", _legacy_product)
_add("v_mad_legacy_f32", "f32 <- f32 f32 f32", partial(_mad32, multiply=_legacy_product))
_add("v_mad_legacy_f16", "f16 <- f16 f16 f16", _mad16)
_add("v_fma_legacy_f16", "f16 <- f16 f16 f16", fused.fma16)
_add("v_div_fixup_legacy_f16", "f16 <- f16 f16 f16", fused.div_fixup)
for _name in ("f16", "bf16"):
    _add(f"v_dot2_f32_{_name}", "f32 <- u32 u32 f32", partial(_dot2, _name))
    _add(f"v_dot2c_f32_{_name}", "f32 <- u32 u32 =f32", partial(_dot2, _name))
    _add(f"v_cvt_pk_{_name}_f32", "u32 <- f32 f32", partial(_both, partial(formats.narrow, _name)))

# Writing a result rounds it to the result's type, which is all that these conversions do.
for _to, _from in (("f16", "f32"), ("f32", "f16"), ("f64", "f32"), ("f32", "f64")):
    _add(f"v_cvt_{_to}_{_from}", f"{_to} <- {_from}", lambda a: a)
for _byte in range(4):
    _add(f"v_cvt_f32_ubyte{_byte}", "f32 <- u32", partial(lambda at, a: (a >> at) & 0xFF, 8 * _byte))
# These are no hardware's. Sanitize puts one before each cast to fp8, which may be done with integers.
for _name in ("fp8", "bf8", "fp8uz", "bf8uz"):
    _add(f"v_range_{_name}_f32", "f32 <- f32", partial(formats.in_range, _name))
_add("v_cvt_f32_bf16", "f32 <- u16", partial(formats.widen, "bf16"))
_add("v_cvt_off_f32_i4", "f32 <- i32", lambda a: (a << 28 >> 28) / 16)
_add("v_cvt_flr_i32_f32", "i32 <- f32", lambda a: _to_integer("i4", np.floor(a)))
_add("v_cvt_rpi_i32_f32", "i32 <- f32", lambda a: _to_integer("i4", np.floor(a.astype(np.float64) + 0.5)))
_add("v_cvt_pkrtz_f16_f32", "u32 <- f32 f32", partial(_both, _half_toward_zero))
_add("v_pack_b32_f16", "u32 <- f16 f16", partial(_both, partial(formats.narrow, "f16")))
_add("v_cvt_pk_u8_f32", "u32 <- f32 u32 u32", _insert_byte)
_add("v_cvt_pkaccum_u8_f32", "u32 <- f32 u32 =u32", _insert_byte)
