/* The ops on floats of 64 bits, and the conversions that few kernels need. */

#include "floats.h"

#define QUIET (1ull << 51)
#define INVALID 0xFFF8000000000000

/* A NaN keeps its payload. Of several, a GPU takes the one that comes first here. */
static double propagated(double a, double b, double c) {
    return as_double(a != a ? as_long(a) | QUIET : b != b ? as_long(b) | QUIET : c != c ? as_long(c) | QUIET : INVALID);
}

static __attribute__((noinline)) int run(Warp *warp, const Op *op, u32 lanes, Lanes *compute, int preferred) {
    SOURCE(double, first, preferred);
    SOURCE(double, as, 1);
    SOURCE(double, bs, 2);
    SOURCE(double, cs, 3);
    u32 flags = NUMBER(4);
    double factors[LANES], addends[LANES], results[LANES];
    if (flags & NEGATE_PRODUCT) EACH_LANE factors[lane] = -as[lane];
    if (flags & NEGATE_ADDEND) EACH_LANE addends[lane] = -cs[lane];
    set_rounding(flags);
    compute(results, flags & NEGATE_PRODUCT ? factors : as, bs, flags & NEGATE_ADDEND ? addends : cs);
    restore_rounding(flags);
    EACH_OF(LANES_WHERE(results[lane] != results[lane])) results[lane] = propagated(first[lane], cs[lane], as[lane]);
    if (flags & SATURATE) EACH_LANE results[lane] = SATURATED(results[lane]);
    write_register(warp->registers + NUMBER(0), results, 8, lanes);
    return NEXT;
}

#define PREFER_A(...) run(__VA_ARGS__, 1)
#define PREFER_B(...) run(__VA_ARGS__, 2)
#define DOUBLE_OP(name, ...) WITH_FLAGS(name##_f64, double, double, PREFER_B, __VA_ARGS__)

DOUBLE_OP(add, a + b)
DOUBLE_OP(sub, a - b)
DOUBLE_OP(mul, a * b)
DOUBLE_OP(fma, fma(a, b, c))
WITH_FLAGS(div_f64, double, double, PREFER_A, a / b)
DOUBLE_OP(sqrt, sqrt(a))
DOUBLE_OP(rsqrt, 1 / sqrt(a))
DOUBLE_OP(mov, a)
DOUBLE_OP(neg, -a)
DOUBLE_OP(abs, fabs(a))
DOUBLE_OP(rni, rint(a))
DOUBLE_OP(rzi, trunc(a))
DOUBLE_OP(rmi, floor(a))
DOUBLE_OP(rpi, ceil(a))
DOUBLE_OP(min, a == b ? as_double(as_long(a) | as_long(b)) : (a < b) | (b != b) ? a : b)
DOUBLE_OP(max, a == b ? as_double(as_long(a) & as_long(b)) : (a > b) | (b != b) ? a : b)

FLOAT_COMPARISONS(f64, double)

/* The coarse approximations read and write only the high word, and flush it. */
static double high_word(double value) {
    u32 word = as_long(value) >> 32;
    return as_double((u64)(word & 0x7FF00000 ? word : word & SIGN) << 32);
}

static double coarse(double value) { return value == value ? high_word(value) : as_double((u64)CANONICAL_NAN << 32); }

UNARY(rcp_coarse, double, double, coarse(1 / high_word(a)))
UNARY(rsqrt_coarse, double, double, coarse(1 / sqrt(high_word(a))))

static __attribute__((noinline)) int convert(Warp *warp, const Op *op, u32 lanes, Lanes *compute, int size) {
    double results[LANES];
    set_rounding(NUMBER(4));
    compute(results, OPERAND(void, 1), OPERAND(void, 2), OPERAND(void, 3));
    restore_rounding(NUMBER(4));
    write_register(warp->registers + NUMBER(0), results, size, lanes);
    return NEXT;
}

#define TO_FLOAT(...) convert(__VA_ARGS__, 4)
#define TO_DOUBLE(...) convert(__VA_ARGS__, 8)

WITH_FLAGS(f64_to_f32, float, double, TO_FLOAT, a)
WITH_FLAGS(f64_to_flushed_f32, float, double, TO_FLOAT, flushed(fabs(a) < b ? a * 0 : a))
WITH_FLAGS(s64_to_f32, float, i64, TO_FLOAT, a)
WITH_FLAGS(u64_to_f32, float, u64, TO_FLOAT, a)
WITH_FLAGS(s64_to_f64, double, i64, TO_DOUBLE, a)
/* This tests for 0 as `u32_to_f32` does. */
WITH_FLAGS(u64_to_f64, u64, u64, TO_DOUBLE, as_long(a) & -(u64)(b != 0))

/* These are for a second rounding, to 16 bits. */
UNARY(f64_to_odd, u32, double, odd_sum(a, -0.0))
UNARY(s64_to_odd, u32, i64, odd_sum((a >> 32) * 0x1p32, (u32)a))
UNARY(u64_to_odd, u32, u64, odd_sum((a >> 32) * 0x1p32, (u32)a))

UNARY(f32_to_f64, double, float, a)

/* Rounds toward zero and clamps to the integers from `b` to `c`. A NaN gives `number`'s bit, if that is not 0. */
static u64 to_integer(double value, i64 least, u64 most, u32 nan_bit) {
    if (value != value) return nan_bit ? (least ? ~0ull : 1) << nan_bit : 0;
    return value <= least ? (u64)least : value >= most ? most : value < 0 ? (u64)(i64)value : (u64)value;
}

TERNARY_WITH(f64_to_integer, u64, double, i64, u64, to_integer(a, b, c, number))

UNARY_WITH(widen_e4m3, float, u32, widened(a >> number, E4M3))
UNARY_WITH(widen_e5m2, float, u32, widened(a >> number, E5M2))
NARROWING(narrow_f16_with, F16, NUMBER(2))
UNARY_WITH(narrow_bf16_with, u32, u32, narrowed(a, BF16, number))
NARROWING(narrow_e4m3_with, E4M3, NUMBER(2))
NARROWING(narrow_e5m2_with, E5M2, NUMBER(2))

/* With `.rna`, a NaN is only cut short, and `.satfinite` lowers it by one step as it would an infinity. */
UNARY_WITH(narrow_tf32_with, u32, u32,
           bool is_cut = number & TIES_AWAY && (a & ~SIGN) > INFINITE;
           (is_cut ? (a >> 13) - !!(number & FINITE) : narrowed(a, TF32, number)) << 13)

/* Flushes both halves of a word. */
UNARY(flush_f16, u32, u32, a & ((a & 0x7C00 ? 0xFFFF : 0x8000) | (a & 0x7C000000 ? 0xFFFF0000 : SIGN)))
