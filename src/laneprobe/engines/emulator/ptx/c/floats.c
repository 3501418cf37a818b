/* The ops on floats of 32 bits. Those of 16 bits are widened, go through these, and are narrowed again. */

#include "floats.h"

/* A GPU flushes a result that would be below the least normal number if the exponent had no limit. A product or a
   quotient can be that, and still round up to that number here. Twice the result tells. */
static void flush_rounded_up(float *results, const float *sources[3], u32 flags, Lanes *compute) {
    u32 doubtful = LANES_WHERE(fabsf(results[lane]) == 0x1p-126f);
    if (!doubtful) return;
    float first[LANES], addends[LANES], doubled[LANES];
    EACH_LANE first[lane] = 2 * sources[0][lane], addends[lane] = 2 * sources[2][lane];
    set_rounding(flags);
    compute(doubled, first, sources[1], addends);
    restore_rounding(flags);
    EACH_OF(doubtful) results[lane] *= !(fabsf(doubled[lane]) < 0x1p-125f);
}

static __attribute__((noinline)) int run_modified(Warp *warp, const Op *op, u32 lanes, Lanes *compute, bool scales) {
    u32 flags = NUMBER(4), negates[] = {flags & NEGATE_PRODUCT, 0, flags & NEGATE_ADDEND};
    float copies[3][LANES], results[LANES];
    const float *sources[3];
    for (int at = 0; at < 3; at++) {
        const float *source = OPERAND(float, at + 1);
        float *copy = copies[at];
        if (at && source == OPERAND(float, at) && !negates[at] && !negates[at - 1]) {
            sources[at] = sources[at - 1];
            continue;
        }
        if (negates[at]) {
            EACH_LANE copy[lane] = -source[lane];
            source = copy;
        }
        if (flags & FLUSH) {
            EACH_LANE copy[lane] = flushed(source[lane]);
            source = copy;
        }
        sources[at] = source;
    }
    set_rounding(flags);
    compute(results, sources[0], sources[1], sources[2]);
    restore_rounding(flags);
    if (flags & FLUSH && scales) flush_rounded_up(results, sources, flags, compute);
    if (flags & FLUSH) EACH_LANE results[lane] = flushed(results[lane]);
    if (flags & SATURATE) EACH_LANE results[lane] = SATURATED(results[lane]);
    write_register(warp->registers + NUMBER(0), results, 4, lanes);
    return NEXT;
}

INLINE int run(Warp *warp, const Op *op, u32 lanes, Lanes *compute, bool scales) {
    if (NUMBER(4) || lanes != ALL_LANES) return run_modified(warp, op, lanes, compute, scales);
    compute(warp->registers + NUMBER(0), OPERAND(float, 1), OPERAND(float, 2), OPERAND(float, 3));
    return NEXT;
}

#define RUN(...) run(__VA_ARGS__, false)
#define RUN_SCALING(...) run(__VA_ARGS__, true)
#define FLOAT_OP(name, ...) WITH_FLAGS(name##_f32, float, float, RUN, canonical(__VA_ARGS__))
#define SCALING_OP(name, ...) WITH_FLAGS(name##_f32, float, float, RUN_SCALING, canonical(__VA_ARGS__))

FLOAT_OP(add, a + b)
FLOAT_OP(sub, a - b)
SCALING_OP(mul, a * b)
SCALING_OP(fma, fmaf(a, b, c))
SCALING_OP(div, a / b)
FLOAT_OP(sqrt, sqrtf(a))
FLOAT_OP(mov, a)
FLOAT_OP(neg, -a)
FLOAT_OP(abs, fabsf(a))
FLOAT_OP(rni, rintf(a))
FLOAT_OP(rzi, truncf(a))
FLOAT_OP(rmi, floorf(a))
FLOAT_OP(rpi, ceilf(a))
FLOAT_OP(fma_to_odd, as_float(odd_sum((double)a * b, c)))

/* These skip a NaN, and -0 is less than +0. */
FLOAT_OP(min, as_float(a == b ? as_word(a) | as_word(b) : (a < b) | (b != b) ? as_word(a) : as_word(b)))
FLOAT_OP(max, as_float(a == b ? as_word(a) & as_word(b) : (a > b) | (b != b) ? as_word(a) : as_word(b)))

/* `c` is the least or the greatest of `a` and `b`, or of their magnitudes. */
TERNARY_WITH(finish_extreme, float, float, float, float,
             u32 sign = (as_word(a) ^ as_word(b)) & SIGN & -!!(number & XOR_SIGN);
             u32 is_nan = ((a != a) | (b != b)) & !!(number & KEEP_NAN);
             canonical(as_float(as_word(c) | sign | -is_nan)))

FLOAT_COMPARISONS(f32, float)

/* The approximate instructions. A GPU's tables are not public, so each gives nearly the true value, and takes the
   steps around the table as the GPU does. */

INLINE double power_of_two(float x) {
    const double shifter = 0x1.8p52;
    float bounded = as_float(choose(-(fabsf(x) > 200), (as_word(x) & SIGN) | as_word(200), as_word(x)));
    double shifted = bounded + shifter, y = (bounded - (shifted - shifter)) * M_LN2, square = y * y;
    double even = 1 + square * (1 / 2. + square * (1 / 24. + square * (1 / 720. + square * (1 / 40320.))));
    double odd = y * (1 + square * (1 / 6. + square * (1 / 120. + square * (1 / 5040.))));
    return (even + odd) * as_double((as_long(shifted) + 1023) << 52);
}

/* By the series of atanh, for a significand between the square roots of 1/2 and of 2. */
INLINE float logarithm(float x) {
    u32 is_tiny = x < 0x1p-126f, bits = as_word(x * as_float((127 + 24 * is_tiny) << 23));
    i32 exponent = (i32)(bits - as_word(M_SQRT1_2)) >> 23;
    double significand = as_float(bits - ((u32)exponent << 23));
    double y = (significand - 1) / (significand + 1), square = y * y;
    double series = y * (1 + square * (1 / 3. + square * (1 / 5. + square * (1 / 7. + square * (1 / 9.)))));
    u32 special = choose(-(x == 0), SIGN | INFINITE, as_word(x) | (i32)as_word(x) >> 31);
    float result = exponent - 24 * (i32)is_tiny + series * (2 / M_LN2);
    return as_float(choose(-((x > 0) & (x < INFINITY)), as_word(result), special));
}

/* An angle is first turned into revolutions, in a float that is rounded toward zero. `lead` is 1/4 for a cosine. */
INLINE float sine(float angle, double lead) {
    double turns = as_double(as_long(angle * 0x1.45F306p-3) >> 29 << 29), part = turns - rint(turns) + lead;
    double halves = rint(2 * part), sign = 1 - 2 * fabs(halves - 2 * rint(halves / 2));
    double y = (part - halves / 2) * sign * (2 * M_PI), square = y * y;
    double tail = 1 / 362880. - square * (1 / 39916800. - square * (1 / 6227020800.));
    return y * (1 - square * (1 / 6. - square * (1 / 120. - square * (1 / 5040. - square * tail))));
}

INLINE float hyperbolic_tangent(float x) {
    double power = power_of_two(x * (float)(2 / M_LN2));
    return as_float(choose(-(fabsf(x) < 0x1p-12f), as_word(x), as_word((power - 1) / (power + 1))));
}

INLINE float by_reciprocal(float a, float b, float scale) { return a * scale * flushed(1 / (b * scale)); }
INLINE float scale_if_tiny(float divisor) { return fabsf(divisor) < 0x1p-126f ? 0x1p24f : 1; }

FLOAT_OP(ex2, power_of_two(a))
FLOAT_OP(lg2, logarithm(a))
FLOAT_OP(sin, as_float(as_word(flushed(sine(fabsf(a), 0))) ^ (as_word(a) & SIGN)))
FLOAT_OP(cos, sine(a, 0.25))
FLOAT_OP(tanh, hyperbolic_tangent(a))
FLOAT_OP(rsqrt, 1 / sqrt(a))
FLOAT_OP(div_approx, by_reciprocal(a, b, scale_if_tiny(b)))
FLOAT_OP(div_full, by_reciprocal(a, b, fabsf(b) > 0x1p126f ? 0.25f : scale_if_tiny(b)))

/* The common conversions. A float for an integer is rounded toward zero and clamped, and a NaN gives 0. */
UNARY(f32_to_s32, i32, float, float safe = fabsf(a) < 0x1p31f ? a : 0;
      (i32)safe | (-(a >= 0x1p31f) & ~SIGN) | (-(a <= -0x1p31f) & SIGN))
WITH_FLAGS(s32_to_f32, float, i32, RUN, a)
/* Clang subtracts a constant here, so 0 would round down to -0. It cannot see that `b` repeats `a`. */
WITH_FLAGS(u32_to_f32, u32, u32, RUN, as_word(a) & -(b != 0))

/* `number` is the place of the half in the word. */
OP(widen_f16) {
    SOURCE(u32, words, 1);
    const u32 place = NUMBER(2);
    if (warp->launch->widens) WRITE(float, 0, widened_half(words[lane] >> place, true));
    else WRITE(float, 0, widened(words[lane] >> place, F16));
    return NEXT;
}

OP(f16_to_f32) {
    SOURCE(u32, words, 1);
    if (warp->launch->widens) WRITE(float, 0, canonical(widened_half(words[lane], true)));
    else WRITE(float, 0, canonical(widened(words[lane], F16)));
    return NEXT;
}

UNARY_WITH(widen_bf16, u32, u32, a >> number << 16)
NARROWING(narrow_f16, F16, NEAREST)
UNARY(narrow_bf16, u32, u32, narrowed(a, BF16, NEAREST))
