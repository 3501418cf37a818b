/* What the vector ALU's opcodes compute in one lane, where that takes more than an expression. */

#define OUTCOME(a, b, unordered) ((a) < (b) ? 1 : (a) > (b) ? 4 : !(unordered) || (a) == (b) ? 2 : (unordered))
#define HALF_OF(word) as_float(widen_half(word))
#define FIXED_UP(quotient, plain, copy_sign) \
    (((plain) - (plain) == 0) & ((plain) != 0) & ((quotient) - (quotient) == 0) ? copy_sign(quotient, plain) : (plain))

INLINE u32 signed_24(u32 word) { return (i32)(word << 8) >> 8; }
INLINE u32 choose(u32 mask, u32 ones, u32 zeros) { return zeros ^ ((ones ^ zeros) & mask); }

INLINE u32 of_two_bits(u32 table, u32 b, u32 c) {
    return choose(b, choose(c, -(table >> 3 & 1), -(table >> 2 & 1)), choose(c, -(table >> 1 & 1), -(table & 1)));
}

INLINE i32 signed_byte(u32 word, int at) { return (i32)(word << (24 - 8 * at)) >> 24; }

INLINE u32 dot_of_bytes(u32 a, u32 b) {
    return signed_byte(a, 0) * signed_byte(b, 0) + signed_byte(a, 1) * signed_byte(b, 1) +
           signed_byte(a, 2) * signed_byte(b, 2) + signed_byte(a, 3) * signed_byte(b, 3);
}

INLINE u32 selected_byte(u32 high, u32 low, u32 selectors) {
    i32 selector = selectors & 0xFF;
    u32 byte = (selector & 4 ? high : low) >> 8 * (selector & 3);
    u32 sign = -((selector & 2 ? high : low) >> (15 + 16 * (selector & 1)) & 1);
    return (selector < 8 ? byte : selector < 12 ? sign : -(u32)(selector > 12)) & 0xFF;
}

INLINE u32 permute_bytes(u32 high, u32 low, u32 selectors) {
    return selected_byte(high, low, selectors) | selected_byte(high, low, selectors >> 8) << 8 |
           selected_byte(high, low, selectors >> 16) << 16 | selected_byte(high, low, selectors >> 24) << 24;
}

/* The same for eight lanes that have the same selectors, of which none selects a sign. */
INLINE void permute_eight(u32 *results, const u32 *highs, const u32 *lows, u32 selectors) {
#ifdef HAS_AVX2
    typedef signed char Bytes __attribute__((vector_size(32)));
    const Bytes given = (Bytes)((Words8){0} + selectors), kind = given & ~3;
    const Bytes picks = (given & 3) + (Bytes)((Words8){0, 4, 8, 12, 0, 4, 8, 12} * 0x01010101);
    const Bytes low = (Bytes)_mm256_shuffle_epi8((__m256i)EIGHT(lows), (__m256i)(picks | (kind != 0)));
    const Bytes high = (Bytes)_mm256_shuffle_epi8((__m256i)EIGHT(highs), (__m256i)(picks | (kind != 4)));
    EIGHT(results) = (Words8)(low | high | (given > 12) | (given < 0));
#else
    for (int lane = 0; lane < 8; lane++) results[lane] = permute_bytes(highs[lane], lows[lane], selectors);
#endif
}

INLINE bool selects_sign(u32 selectors) {
    u32 others = (selectors & 0xFCFCFCFC) ^ 0x08080808;
    return (others - 0x01010101) & ~others & 0x80808080;
}

/* Each lane sends its value to the lane at its address. The last sender wins, and a lane with none gets 0. */
static void send_lanes(u32 *results, const u32 *addresses, const u32 *values, u32 offset) {
    fill_lanes(results, 0);
    EACH_LANE results[(addresses[lane] + offset) / 4 % LANES] = values[lane];
}

/* The bit that `v_cmp_class` tests, for a value whose sign is the top bit of the word. */
INLINE u32 float_class(u32 bits, int fraction_bits) {
    i32 magnitude = bits & ~SIGN, infinity = ~SIGN >> fraction_bits << fraction_bits;
    u32 size = (magnitude != 0) + (magnitude >= 1 << fraction_bits) + (magnitude == infinity);
    return magnitude > infinity ? (u32)magnitude >> (fraction_bits - 1) & 1 : bits & SIGN ? 5 - size : 6 + size;
}

/* These skip a NaN, and hold -0 to be less than +0. */
INLINE float least_float(float x, float y) {
    return x == y ? as_float(float_bits(x) | float_bits(y)) : (x < y) | (y != y) ? x : y;
}

INLINE float most_float(float x, float y) {
    return x == y ? as_float(float_bits(x) & float_bits(y)) : (x > y) | (y != y) ? x : y;
}

INLINE float median_float(float x, float y, float z) {
    float low = least_float(x, y);
    return (x != x) | (y != y) | (z != z) ? least_float(low, z) : most_float(low, least_float(most_float(x, y), z));
}

/* A float that rounds to the same half as the double does. */
INLINE float round_to_odd(double value) {
    u64 bits = double_bits(value), dropped = (1 << 29) - 1;
    return as_double((bits | ((bits & dropped) + dropped)) & ~dropped);
}

#define TURN 6.283185307179586

#ifdef __FP_FAST_FMA
#define TIMES_PLUS fma
#else
#define TIMES_PLUS(a, b, c) ((a) * (b) + (c))
#endif

/* Within a few units of a double's last place, by Taylor's series. Unlike the C library's, it takes many lanes at once.
 */
INLINE double power_of_two(float exponent) {
    const u32 bits = float_bits(exponent);
    const float bounded = as_float(choose(-(fabsf(exponent) > 200), (bits & SIGN) | float_bits(200), bits));
    const double shifter = 0x1.8p52 + 1023, shifted = bounded + shifter;
    const double x = (bounded - (shifted - shifter)) * 0.6931471805599453, square = x * x, fourth = square * square;
#define CUBIC(a, b, c, d) TIMES_PLUS(square, TIMES_PLUS(x, 1.0 / d, 1.0 / c), TIMES_PLUS(x, 1.0 / b, 1.0 / a))
    const double tail = TIMES_PLUS(fourth, 1.0 / 479001600, CUBIC(40320, 362880, 3628800, 39916800));
    const double sum = TIMES_PLUS(fourth, TIMES_PLUS(fourth, tail, CUBIC(24, 120, 720, 5040)), CUBIC(1, 1, 2, 6));
#undef CUBIC
    return sum * as_double(double_bits(shifted) << 52);
}

INLINE u32 narrow_bfloat(u32 bits) {
    return as_float(bits) != as_float(bits) ? (bits >> 16 & 0x8000) | 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

INLINE u32 is_nan(float value) { return value != value; }

/* To between 0 and 1, where NaN becomes 0. */
INLINE u32 clamp_float(u32 bits) { return as_float(bits) > 0 ? float_bits(LEAST(as_float(bits), 1.0f)) : 0; }

INLINE float without_denormal(float value) { return as_float(flush_denormal(float_bits(value))); }

INLINE float unfused(float x, float y, float z) {
    return without_denormal(without_denormal(without_denormal(x) * without_denormal(y)) + without_denormal(z));
}

/* Only the exponent of a scale counts. */
INLINE float scale_of(u32 bits) {
    u32 exponent = bits & 0x7F800000;
    return as_float(exponent | ((exponent == 0) | (exponent == 0x7F800000)) << 22);
}

/* The nearest code, ties to even, for any value but NaN. */
INLINE u32 narrow_code(const NarrowFormat *format, float value, u32 saturates, u32 infinities_too) {
    const u32 dropped = 23 - format->fraction_bits, negative = float_bits(value) >> 31;
    const i32 magnitude = float_bits(value) & ~SIGN, least_normal = format->values[1 << format->fraction_bits];
    const u32 rounder = least_normal + (dropped << 23),
              denormal = float_bits(as_float(magnitude) + as_float(rounder)) - rounder;
    const u32 normal =
        (magnitude - least_normal + (1 << 23) + (1 << (dropped - 1)) - 1 + (magnitude >> dropped & 1)) >> dropped;
    const u32 code = choose(-(magnitude < least_normal), denormal, normal), sign = negative << (format->bits - 1);
    const u32 is_kept = (saturates != 0) & (infinities_too | (magnitude != 0x7F800000));
    const u32 overflow =
        choose(-is_kept, format->largest | sign, choose(-negative, format->overflows[1], format->overflows[0]));
    return choose(-(code > format->largest), overflow,
                  choose(-(code == 0), format->negative_zero & -negative, code | sign));
}

/* The sum to odd, then scaled, so that only the float is rounded. */
INLINE float scaled_fma(float x, float y, float z, u32 is_scaled) {
    const double product = (double)x * y, total = product + z, part = total - product;
    const double error = (product - (total - part)) + (z - part);
    const u64 bits = double_bits(total), is_inexact = fabs(error) > 0;
    const double odd = as_double((bits - (is_inexact & (bits ^ double_bits(error)) >> 63)) | is_inexact);
    return odd * as_float(choose(is_scaled, float_bits(fabsf(z) >= 2 ? 0x1p64f : 0x1p-64f), float_bits(1)));
}

INLINE double saturated(double value, double least, double most) {
    return value != value ? 0 : LEAST(MOST(value, least), most);
}

INLINE i32 float_exponent(float value) { return float_bits(value) >> 23 & 0xFF; }
INLINE u32 is_huge_quotient(float below, float above) { return float_exponent(above) - float_exponent(below) >= 96; }

INLINE float division_scaled(float value, float denominator, float numerator) {
    i32 below = float_exponent(denominator), above = float_exponent(numerator);
    u32 up = float_bits(value * 0x1p64f), down = float_bits(value * 0x1p-64f);
    u32 is_denominator = value == denominator, tiny = is_huge_quotient(numerator, denominator);
    u32 plain = float_bits(value), scaled = choose(-(above <= 24), up, plain);
    scaled = choose(-tiny, choose(-is_denominator, plain, up), scaled);
    scaled = choose(-(below >= 253), choose(-(tiny & ~is_denominator), plain, down), scaled);
    scaled = choose(-(below == 0), up, scaled);
    scaled = choose(-is_huge_quotient(denominator, numerator), choose(-is_denominator, up, plain), scaled);
    return as_float(scaled | -((denominator == 0) | (numerator == 0)));
}

/* Whether both lie so near 1 that a division scales nothing. The numerator may be 0. */
INLINE u32 needs_no_scaling(float denominator, float numerator) {
    const float below = fabsf(denominator), above = fabsf(numerator);
    return (below >= 0x1p-40f) & (below < 0x1p40f) & ((above >= 0x1p-50f) | (above == 0)) & (above < 0x1p50f);
}

/* Whether a division of doubles needs no scaling. */
INLINE bool is_plain_division(u64 denominator, u64 numerator) {
    i32 below = denominator >> 52 & 0x7FF, above = numerator >> 52 & 0x7FF;
    return (below > 0) & (below < 2045) & (above - below < 768) & (below - above < 768) & (above > 53);
}

INLINE bool may_underflow(double x, double y, double z) {
    return (x != 0) & (y != 0) & (fabs(x * y) < 0x1p-900) & (fabs(z) < 0x1p-900);
}
