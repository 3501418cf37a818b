/* What the ops on floats of 32 and 64 bits share. */

#include <fenv.h>
#include <math.h>

#include "arithmetic.h"

/* The modifiers of an op, as in `Flag` of expressions.py. The low two bits are the rounding. */
enum {
    NEAREST = 0,
    TO_ZERO = 1,
    DOWN = 2,
    UP = 3,
    ROUNDING = 3,
    FLUSH = 4,
    SATURATE = 8,
    RELU = 16,
    FINITE = 32,
    TIES_AWAY = 64,
    KEEP_NAN = 128,
    XOR_SIGN = 256,
    NEGATE_PRODUCT = 512,
    NEGATE_ADDEND = 1024,
};

#define INFINITE 0x7F800000u
#define CANONICAL_NAN 0x7FFFFFFFu

#define REINTERPRET(name, To, From)                                                                                    \
    INLINE To name(From value) { return (union { From from; To to; }){value}.to; }

REINTERPRET(as_float, float, u32)
REINTERPRET(as_word, u32, float)
REINTERPRET(as_double, double, u64)
REINTERPRET(as_long, u64, double)

/* A GPU's arithmetic on floats gives only one NaN. */
INLINE float canonical(float value) { return as_float(value == value ? as_word(value) : CANONICAL_NAN); }
INLINE float flushed(float value) { return as_float(as_word(value) & (as_word(value) & INFINITE ? ~0u : SIGN)); }

#define SATURATED(value) ((value) > 0 ? LEAST(value, 1) : 0)

/* Sets the CPU's rounding. What is to round so must be a function that is not inlined, or it may be moved. */
INLINE void set_rounding(u32 flags) {
    static const int MODES[] = {[TO_ZERO] = FE_TOWARDZERO, [DOWN] = FE_DOWNWARD, [UP] = FE_UPWARD};
    if (flags & ROUNDING) fesetround(MODES[flags & ROUNDING]);
}

INLINE void restore_rounding(u32 flags) {
    if (flags & ROUNDING) fesetround(FE_TONEAREST);
}

typedef void Lanes(void *results, const void *as, const void *bs, const void *cs);

/* Defines an op whose operands are a result, three sources and flags, from an expression of `a`, `b` and `c`.
   Python repeats a source where there are fewer. `run` applies the flags around the function for all lanes. */
#define WITH_FLAGS(name, Result, Source, run, ...)                                                                     \
    static __attribute__((noinline)) void name##_lanes(void *goal, const void *as, const void *bs, const void *cs) {   \
        Result values[LANES];                                                                                          \
        EACH_LANE {                                                                                                    \
            __attribute__((unused)) Source a = ((const Source *)as)[lane], b = ((const Source *)bs)[lane],             \
                                           c = ((const Source *)cs)[lane];                                             \
            values[lane] = (__VA_ARGS__);                                                                              \
        }                                                                                                              \
        copy_words(goal, values, sizeof values / 4);                                                                   \
    }                                                                                                                  \
    OP(name) { return run(warp, op, lanes, name##_lanes); }

#define FLOAT_COMPARISONS(suffix, type)                                                                                \
    COMPARISON(eq_##suffix, type, a == b)                                                                              \
    COMPARISON(ne_##suffix, type, (a < b) | (a > b))                                                                   \
    COMPARISON(lt_##suffix, type, a < b)                                                                               \
    COMPARISON(le_##suffix, type, a <= b)                                                                              \
    COMPARISON(num_##suffix, type, (a == a) & (b == b))

/* A format narrower than a float. e4m3 has no infinity, and uses that exponent for numbers. */
typedef struct {
    int exponent_bits, fraction_bits;
    u32 largest;
    float limit; /* the least magnitude that does not round to the largest, if that is watched */
} Format;

#define F16 ((Format){5, 10, 0x7BFF, 65520})
#define BF16 ((Format){8, 7, 0x7F7F, INFINITY})
#define TF32 ((Format){8, 10, 0x3FBFF, INFINITY})
#define E4M3 ((Format){4, 3, 0x7E, 464.0001f})
#define E5M2 ((Format){5, 2, 0x7B, 61440})

INLINE int bias_of(Format format) { return (1 << (format.exponent_bits - 1)) - 1; }
INLINE u32 sign_of(Format format) { return 1u << (format.exponent_bits + format.fraction_bits); }

/* The float that the low bits of a word stand for, in a format with fewer than 8 bits of exponent.
   A NaN keeps its sign and its payload. */
INLINE float widened(u32 word, Format format) {
    i32 magnitude = word & (sign_of(format) - 1), normal = 1 << format.fraction_bits, largest = format.largest;
    float step = as_float((128 - bias_of(format) - format.fraction_bits) << 23);
    u32 bits = (magnitude << (23 - format.fraction_bits)) + ((127 - bias_of(format)) << 23);
    bits = choose(-(magnitude < normal), as_word(magnitude * step), bits);
    return as_float(bits | (-(magnitude > largest) & INFINITE) | (word & sign_of(format)) * (SIGN / sign_of(format)));
}

/* A float rounded to a format. It has no branch, so that it is vectorised. */
INLINE u32 narrowed(u32 bits, Format format, u32 flags) {
    i32 magnitude = bits & ~SIGN, exponent = MOST(magnitude >> 23, 1), rebased = exponent - 127 + bias_of(format);
    u32 negative = (i32)bits >> 31, significand = magnitude - ((exponent - 1) << 23), rounding = flags & ROUNDING;
    u32 shift = LEAST(23 - format.fraction_bits + MOST(1 - rebased, 0), 31), dropped = (1u << shift) - 1;
    u32 nearest = -(rounding == NEAREST), outward = choose(negative, -(rounding == DOWN), -(rounding == UP));
    u32 half = (dropped >> 1) + ((significand >> shift | !!(flags & TIES_AWAY)) & 1);
    u32 rounded = (significand + choose(nearest, half, dropped & outward)) >> shift;
    u32 result = ((MOST(rebased, 1) - 1) << format.fraction_bits) + rounded;
    u32 may_be_infinite = (nearest | outward | -(magnitude == INFINITE)) & !(flags & FINITE);
    result = LEAST(result, format.largest + may_be_infinite);
    /* A flush rounds as if the exponent had no limit, and then takes what is below the least normal number. */
    i32 least_kept = ((128 - bias_of(format)) << 23) - (1 << (22 - format.fraction_bits));
    result &= ~(-!!(flags & FLUSH) & -(magnitude < least_kept));
    result = (result | (negative & sign_of(format))) & ~(negative & -!!(flags & RELU));
    u32 kept_nan = (bits >> (23 - format.fraction_bits) & (sign_of(format) - 1)) | (negative & sign_of(format));
    return choose(-(magnitude > (i32)INFINITE), flags & KEEP_NAN ? kept_nan : sign_of(format) - 1, result);
}

/* Wide halves, which number_range.py explains. */
enum { FIRST_WIDE_CODE = 0x7C01, WIDE_CODES = 0x1FF, FIRST_WIDE_VALUE = 0x47800000, WIDE_DROPPED_BITS = 19 };

INLINE float widened_half(u32 word, bool may_be_wide) {
    const u32 step = (word & 0x7FFF) - FIRST_WIDE_CODE;
    const u32 wide = (FIRST_WIDE_VALUE + (step << WIDE_DROPPED_BITS)) | (word & 0x8000) << 16;
    return as_float(choose(-(may_be_wide & (step < WIDE_CODES)), wide, as_word(widened(word, F16))));
}

INLINE bool is_beyond(u32 bits, Format format) {
    return (bits & ~SIGN) - as_word(format.limit) < INFINITE - as_word(format.limit);
}

/* Notes a result that is beyond its format's range, and gives whether this run replaces it. */
static __attribute__((cold, unused)) bool note_overflow(Launch *launch, const Op *op, float value) {
    launch->has_overflowed = true;
    float *largest = launch->largest_beyond ? launch->largest_beyond + (op - launch->ops) : NULL;
    if (largest && fabsf(value) > fabsf(*largest)) *largest = value;
    return launch->widens && launch->widens[op - launch->ops];
}

static __attribute__((cold, unused)) u32 replacement(u32 bits, Format format) {
    const i32 step = (i32)((bits & ~SIGN) - FIRST_WIDE_VALUE + (1 << (WIDE_DROPPED_BITS - 1))) >> WIDE_DROPPED_BITS;
    const u32 wide = FIRST_WIDE_CODE + LEAST(step, WIDE_CODES - 1), halved = format.largest - (1 << format.fraction_bits);
    return (format.largest == F16.largest ? wide : halved) | (bits >> 31) * sign_of(format);
}

/* Rounds each lane's float to a format whose range is watched. */
INLINE void narrow_lanes(Warp *warp, const Op *op, u32 lanes, const u32 *values, Format format, u32 flags, u32 *codes) {
    u32 any = 0;
    EACH_LANE codes[lane] = narrowed(values[lane], format, flags), any |= is_beyond(values[lane], format);
    if (__builtin_expect(!any, 1)) return;
    EACH_OF(lanes) {
        if (is_beyond(values[lane], format) && codes[lane] && note_overflow(warp->launch, op, as_float(values[lane])))
            codes[lane] = replacement(values[lane], format);
    }
}

#define NARROWING(name, format, flags)                                                                                 \
    OP(name) {                                                                                                         \
        u32 codes[LANES];                                                                                              \
        narrow_lanes(warp, op, lanes, OPERAND(u32, 1), format, flags, codes);                                          \
        write_register(warp->registers + NUMBER(0), codes, 4, lanes);                                                  \
        return NEXT;                                                                                                   \
    }

/* The exact sum as a float, rounded to odd: its last bit tells that it is inexact, so it can be rounded again. */
INLINE u32 odd_sum(double a, double b) {
    double sum = a + b, part = sum - a, lost = (a - (sum - part)) + (b - part);
    float near = sum;
    double rest = (sum - near) + lost;
    u32 bits = as_word(near), is_below = rest < 0, is_above = rest > 0;
    return (bits - choose((i32)bits >> 31, is_above, is_below)) | is_below | is_above;
}
