/* The arithmetic of tensor cores: the product of 16 rows and 8 columns, each with 32 bytes along K.

   mma and wgmma are made of such products. Floats are summed as the hardware sums them: the exact products
   and the accumulator are aligned to the largest exponent among them, each is truncated there, and their sum is
   truncated to a float (or rounded to a half). A result of zero is always +0. */

#include "floats.h"

/* Python's `ELEMENTS` has the same order. */
enum { IN_F16, IN_BF16, IN_TF32, IN_E4M3, IN_E5M2, IN_F32, IN_S32, IN_S8, IN_U8, IN_S4, IN_U4, IN_B1_AND, IN_B1_XOR };
enum { ROWS = 16, COLUMNS = 8, WORDS = 8, MOST_PARTS = 8 };
/* Exponents that no sum of two real ones can reach. */
enum { OF_ZERO = -1000, OF_NON_FINITE = 4000 };

/* An op's first operands. */
typedef struct {
    i32 a_type, b_type, c_type, d_type;
    i32 fraction_bits; /* kept below the largest exponent */
    i32 groups[2];     /* the quads that are summed together, as masks; see EACH_TERM */
    i32 adds_last;     /* the accumulator is added to the finished product */
    i32 saturates;
    i32 selector; /* which lanes hold the metadata of a sparse A, or -1 */
} Product;

enum { PRODUCT_OPERANDS = sizeof(Product) / sizeof(i32) };

typedef union {
    float real;
    u32 bits;
    i32 whole;
} Value;

/* A slice of the rows, side by side. A comparison gives -1 where it holds. */
#define VECTOR __attribute__((vector_size(4 * WIDEST), aligned(4), may_alias))
typedef float Reals VECTOR;
typedef i32 Wholes VECTOR;
typedef u32 Bits VECTOR;
typedef i16 Shorts VECTOR;
enum { SLICES = ROWS / WIDEST };

#define CHOSEN(mask, then, otherwise) (((mask) & (then)) | (~(mask) & (otherwise)))
/* Of two Shorts. GCC does not find the instruction by itself. */
#if WIDEST == 16 && __has_builtin(__builtin_ia32_pmaxsw512_mask)
#define LARGER(a, b) __builtin_ia32_pmaxsw512_mask(a, b, (Shorts){0}, -1)
#elif WIDEST == 8 && defined(__AVX2__) && __has_builtin(__builtin_ia32_pmaxsw256)
#define LARGER(a, b) __builtin_ia32_pmaxsw256(a, b)
#else
#define LARGER(a, b) CHOSEN((a) > (b), a, b)
#endif

/* A, taken apart once for all columns. A part is an element's place in its word. Two parts make a pair, whose
   exponents share a word. */
typedef struct {
    _Alignas(32) u32 words[WORDS][ROWS];
    Value values[MOST_PARTS][WORDS][ROWS];
    u32 exponents[2][WORDS][ROWS];
    Launch *launch; /* with `op`, where an overflow is noted */
    const Op *op;
} Rows;

typedef struct {
    _Alignas(32) Value values[MOST_PARTS][COLUMNS][WORDS];
    u32 exponents[2][COLUMNS][WORDS];
} Columns;

typedef Value Sums[COLUMNS][ROWS];

/* Compilers vectorise a short loop well only if they have not unrolled it. */
#define EACH_ROW _Pragma("GCC unroll 1") for (int row = 0; row < ROWS; row++)
#define EACH_SLICE _Pragma("GCC unroll 4") for (int slice = 0; slice < SLICES; slice++)

INLINE int parts_of(int type) {
    return type <= IN_BF16 ? 2 : type == IN_TF32 ? 1 : type == IN_S4 || type == IN_U4 ? 8 : 4;
}

/* A NaN may come out quiet, which no sum can tell. */
INLINE void widen_halves(const u32 *restrict words, int shift, int count, float *restrict values) {
#if defined(__F16C__) && defined(__AVX2__) && __has_builtin(__builtin_ia32_packusdw128) && __has_builtin(__builtin_ia32_vcvtph2ps256)
    typedef i32 Wholes4 __attribute__((vector_size(16)));
    for (const Words4 *four = (const Words4 *)words; four < (const Words4 *)(words + count); four += 2, values += 8) {
        const Wholes4 first = (Wholes4)(four[0] >> shift & 0xFFFF), second = (Wholes4)(four[1] >> shift & 0xFFFF);
        EIGHT(values) = (Words8)__builtin_ia32_vcvtph2ps256(__builtin_ia32_packusdw128(first, second));
    }
#else
    for (int at = 0; at < (count & -LANES); at++) values[at] = widened(words[at] >> shift, F16);
#endif
}

/* One part of each word, as a float or an integer. */
static void unpack(const Launch *launch, int type, int part, const u32 *restrict words, int count,
                   Value *restrict values) {
    const int shift = part * (32 / parts_of(type));
    const u32 mask = type >= IN_S4 ? 15 : 255, sign = type == IN_S4 || type == IN_S8 ? mask / 2 + 1 : 0;
#define EACH_WORD for (int at = 0; at < (count & -LANES); at++)
    switch (type) {
    case IN_F16:
        if (launch->widens) EACH_WORD values[at].real = widened_half(words[at] >> shift, true);
        else widen_halves(words, shift, count, &values->real);
        break;
    case IN_E4M3: EACH_WORD values[at].real = widened(words[at] >> shift, E4M3); break;
    case IN_E5M2: EACH_WORD values[at].real = widened(words[at] >> shift, E5M2); break;
    case IN_BF16: EACH_WORD values[at].bits = words[at] >> shift << 16; break;
    case IN_TF32: EACH_WORD values[at].bits = words[at] & 0xFFFFE000; break;
    default: EACH_WORD values[at].bits = ((words[at] >> shift & mask) ^ sign) - sign;
    }
}

/* From the high halves of two floats in each word. */
INLINE Shorts exponents_of(Bits high_halves, i16 least) {
    const Shorts magnitudes = (Shorts)high_halves & 0x7FFF, plain = (magnitudes >> 7) - 127;
    return (Shorts)LARGER(plain, (Shorts){0} + least) + ((magnitudes == 0) & (i16)OF_ZERO) + ((plain == 128) & (i16)OF_NON_FINITE);
}

static void unpack_all(const Launch *launch, int type, const u32 *words, int count, Value *values, u32 *exponents) {
    const int parts = parts_of(type), least = type == IN_E4M3 ? -6 : type == IN_F16 || type == IN_E5M2 ? -14 : -126;
    for (int part = 0; part < parts; part++) unpack(launch, type, part, words, count, values + part * count);
    for (int part = 0; type < IN_F32 && part < parts; part += 2) {
        const Bits *first = (Bits *)(values + part * count), *second = parts > 1 ? first + count / WIDEST : first;
        Shorts *pairs = (Shorts *)(exponents + part / 2 * count);
        // The least subnormal tf32 has no bit in its high half.
        for (int at = 0; at < count / WIDEST; at++)
            pairs[at] = exponents_of(first[at] >> 16 | ((second[at] | (second[at] & 0xE000) << 3) & 0xFFFF0000), least);
    }
}

static __attribute__((noinline)) void round_to_halves(const Rows *rows, Sums sums) {
    Value *values = (Value *)sums, exact[COLUMNS * ROWS];
    u32 any = 0;
    for (int at = 0; at < COLUMNS * ROWS; at++) {
        exact[at] = values[at], any |= is_beyond(values[at].bits, F16);
        values[at].real = widened(narrowed(values[at].bits, F16, NEAREST), F16) + 0.0f;
    }
    for (int at = 0; any && at < COLUMNS * ROWS; at++)
        if (is_beyond(exact[at].bits, F16) && note_overflow(rows->launch, rows->op, exact[at].real)) values[at] = exact[at];
}

INLINE bool sums_halves(const Product *product) { return product->c_type == IN_F16 && product->d_type == IN_F16; }

/* A quad is one part of words 0 to 3 or of words 4 to 7. Its number is twice the part, plus one for the latter. */
#define EACH_TERM(quads)                                                                                               \
    for (size_t left = (quads), quad; left && (quad = __builtin_ctz(left), true); left &= left - 1)                    \
        _Pragma("GCC unroll 4") for (size_t part = quad / 2, word = quad % 2 * 4, term = 0; term < 4; term++, word++)

/* The same as straight code, for those of the 16-bit types. */
#define OF_QUAD(quads, quad, ...)                                                                                      \
    if ((quads) >> quad & 1)                                                                                           \
        _Pragma("GCC unroll 4") for (size_t part = quad / 2, word = quad % 2 * 4; word < quad % 2 * 4 + 4; word++) __VA_ARGS__
#define FOR_TERMS(quads, ...)                                                                                          \
    OF_QUAD(quads, 0, __VA_ARGS__) OF_QUAD(quads, 1, __VA_ARGS__) OF_QUAD(quads, 2, __VA_ARGS__) OF_QUAD(quads, 3, __VA_ARGS__) \
    EACH_TERM((quads) & ~15) __VA_ARGS__

/* What is summed at once: the accumulator, and the products of some quads. */
typedef struct {
    const Rows *rows;
    const Columns *columns;
    u32 quads;
    i32 fraction_bits;
    bool is_of_halves;
} Terms;

/* The largest exponent among each row's terms. A product's is the sum of its factors'. */
INLINE void find_tops(Terms terms, size_t column, const Value *sums, Wholes tops[SLICES]) {
    enum { FIRST_OF_EACH_PAIR = 0x33 };
    Shorts top[SLICES];
    EACH_SLICE {
        // A sum's low bits count as a subnormal value of their own.
        const Bits sum = ((const Bits *)sums)[slice], low_bits = (sum & 0xFFFF) >> 9 | (sum & 0x7F);
        top[slice] = exponents_of((sum & 0xFFFF0000) | low_bits, terms.is_of_halves ? -14 : -126);
    }
    FOR_TERMS(terms.quads & FIRST_OF_EACH_PAIR, EACH_SLICE {
        const Shorts of_column = (Shorts)((Bits){0} + terms.columns->exponents[part / 2][column][word]);
        const Shorts exponents = ((Shorts *)terms.rows->exponents[part / 2][word])[slice] + of_column;
        top[slice] = LARGER(top[slice], exponents);
    });
    EACH_SLICE tops[slice] = (Wholes)LARGER(top[slice], (Shorts)((Bits)top[slice] << 16)) >> 16;
}

/* Sums a column's terms as integers of 32 bits. It gives false, and changes nothing, if floats cannot scale them to
   that or a sum does not fit. A sum of halves is left rounded to odd, so that it can be rounded again. */
INLINE bool sum_column(Terms terms, size_t column, const Wholes tops[SLICES], Value *sums) {
    enum { LOWEST = -100, HIGHEST = 120 };
    Reals scales[SLICES], results[SLICES];
    Bits totals[SLICES] = {0};
    Wholes is_extreme = {0};
    EACH_SLICE {
        const Wholes top = tops[slice];
        is_extreme |= (top > HIGHEST) | ((top < LOWEST) & (top > OF_ZERO / 2));
        scales[slice] = (Reals)((Bits)(127 + terms.fraction_bits - CHOSEN(top > LOWEST, top, LOWEST)) << 23);
    }
    FOR_TERMS(terms.quads, EACH_SLICE {
        const float factor = terms.columns->values[part][column][word].real;
        const Reals products = ((Reals *)terms.rows->values[part][word])[slice] * factor;
        totals[slice] += (Bits)__builtin_convertvector(products * scales[slice], Wholes);
    });
    EACH_SLICE {
        const Bits addend = (Bits)__builtin_convertvector(((Reals *)sums)[slice] * scales[slice], Wholes);
        const Bits total = totals[slice] + addend, is_negative = (Bits)((Wholes)total >> 31);
        const Bits size = (total ^ is_negative) - is_negative;
        is_extreme |= (Wholes)(((total ^ addend) & (total ^ totals[slice])) | size);
        // Without the first bit that does not fit, a conversion truncates.
        Bits result = (Bits)__builtin_convertvector((Wholes)(size & ~(size >> 24)), Reals);
        result &= ~0u << (23 - LEAST(terms.fraction_bits, 23));
        if (terms.is_of_halves) result |= ((Bits)__builtin_convertvector((Reals)result, Wholes) != size) & 1;
        const Reals unit = (Reals)((254u << 23) - (Bits)scales[slice]);
        results[slice] = (Reals)(result | is_negative << 31) * unit;
    }
    is_extreme >>= 31;
    if (!is_widest_zero(&is_extreme)) return false;
    EACH_SLICE((Reals *)sums)[slice] = results[slice];
    return true;
}

/* The same for one sum of any terms, in doubles. */
static __attribute__((cold)) Value sum_extremes(Terms terms, int row, int column, i32 top, float addend) {
    const double scale = top > OF_ZERO / 2 && top < OF_NON_FINITE / 2 ? ldexp(1, terms.fraction_bits - top) : 1;
    double sum = trunc(addend * scale);
    EACH_TERM(terms.quads)
    sum += trunc(scale * terms.rows->values[part][word][row].real * terms.columns->values[part][column][word].real);
    sum /= scale;
    if (sum != sum) return (Value){.bits = CANONICAL_NAN};
    if (terms.is_of_halves) return (Value){.bits = odd_sum(sum, -0.0)};
    const double step = ldexp(1, MOST(ilogb(sum), -126) - LEAST(terms.fraction_bits, 23));
    return (Value){.real = isinf(sum) ? sum : trunc(sum / step) * step + 0.0};
}

/* Adds the terms to each sum, with one alignment and one rounding. */
static void add_terms(Terms terms, Sums sums) {
    Wholes tops[COLUMNS][SLICES];
    for (size_t column = 0; column < COLUMNS; column++) find_tops(terms, column, sums[column], tops[column]);
    for (size_t column = 0; column < COLUMNS; column++) {
        Value *sum = sums[column];
        if (sum_column(terms, column, tops[column], sum)) continue;
        EACH_ROW sum[row] = sum_extremes(terms, row, column, tops[column][row / WIDEST][row % WIDEST], sum[row].real);
    }
    if (terms.is_of_halves) round_to_halves(terms.rows, sums);
}

static void multiply_floats(const Product *product, const Rows *rows, const Columns *columns, Sums sums) {
    Sums apart;
    if (product->adds_last) memset(apart, 0, sizeof apart);
    for (int group = 0; group < 2 && product->groups[group]; group++) {
        const Terms terms = {rows, columns, product->groups[group], product->fraction_bits, sums_halves(product)};
        add_terms(terms, product->adds_last ? apart : sums);
    }
    if (!product->adds_last) return;
    for (int column = 0; column < COLUMNS; column++)
        EACH_ROW sums[column][row].real = canonical(sums[column][row].real + apart[column][row].real);
}

static void multiply_integers(const Product *product, const Rows *restrict rows, const Columns *restrict columns,
                              Sums sums) {
    for (int column = 0; column < COLUMNS; column++) {
        i32 totals[ROWS] = {0};
        EACH_TERM((1u << 2 * parts_of(product->a_type)) - 1)
        EACH_ROW totals[row] += rows->values[part][word][row].whole * columns->values[part][column][word].whole;
        const i64 most = product->saturates ? INT32_MAX : INT64_MAX;
        EACH_ROW {
            const i64 sum = (i64)sums[column][row].whole + totals[row];
            sums[column][row].bits = sum > most ? most : sum < ~most ? ~most : sum;
        }
    }
}

/* Adds the product of A and eight columns of B to the sums. */
static void multiply_dense(const Product *product, const Rows *rows, const u32 words[COLUMNS][WORDS], Sums sums) {
    if (product->a_type >= IN_B1_AND) {
        for (int column = 0; column < COLUMNS; column++)
            for (int word = 0; word < WORDS; word++) EACH_ROW {
                const u32 a = rows->words[word][row], b = words[column][word];
                sums[column][row].bits += __builtin_popcount(product->a_type == IN_B1_AND ? a & b : a ^ b);
            }
        return;
    }
    Columns columns;
    unpack_all(rows->launch, product->b_type, (const u32 *)words, COLUMNS * WORDS, (Value *)columns.values,
               (u32 *)columns.exponents);
    (product->a_type < IN_F32 ? multiply_floats : multiply_integers)(product, rows, &columns, sums);
}

/* The same for a sparse A with `bytes` in a row, and columns of twice that length, in two halves.

   A row holds two units of every four, and two bits of metadata say where each belongs. A unit is two bytes for types
   of 16 bits or more, and else one byte. */
static void multiply_sparse(const Product *product, const Rows *rows, const u32 halves[2][COLUMNS][WORDS], int bytes,
                            const u32 *metadata, Sums sums) {
    const int unit = product->a_type <= IN_TF32 ? 2 : 1, first_lane = product->selector * (bytes / unit / 8);
    for (int row = 0; row < ROWS; row++) {
        const u32 *quad = metadata + row % 8 * 4 + first_lane;
        u32 chosen[COLUMNS][WORDS] = {0};
        for (int stored = 0; stored < bytes / unit; stored++) {
            const u32 place = unit == 2 ? quad[stored / 8] >> (row / 8 * 16 + stored % 8 * 2)
                                        : quad[stored / 16 * 2 + row / 8] >> (stored % 16 * 2);
            const int from = (stored / 2 * 4 + place % 4) * unit;
            for (int column = 0; column < COLUMNS; column++)
                memcpy((u8 *)chosen[column] + stored * unit, (const u8 *)halves[from / 32][column] + from % 32, unit);
        }
        Sums all;
        memcpy(all, sums, sizeof all);
        multiply_dense(product, rows, chosen, all);
        for (int column = 0; column < COLUMNS; column++) sums[column][row] = all[column][row];
    }
}

/* In a fragment's register, lane 4g + t holds the t-th word of the g-th row of a tile. This lays the four words of
   each row `step` apart, with the rows side by side. */
INLINE void spread(const u32 *fragment, u32 *goal, int step) {
    Words8 v[4];
    EACH_OF_FOUR v[at] = ((const Words8 *)fragment)[at];
    transpose_halves(v);
    EACH_OF_FOUR *(Words8 *)(goal + at * step) = SHUFFLED(v[at], v[at], 0, 4, 1, 5, 2, 6, 3, 7);
}

INLINE void collect(u32 *fragment, const u32 *source, int step) {
    Words8 v[4];
    EACH_OF_FOUR v[at] = *(const Words8 *)(source + at * step), v[at] = SHUFFLED(v[at], v[at], 0, 2, 4, 6, 1, 3, 5, 7);
    transpose_halves(v);
    EACH_OF_FOUR((Words8 *)fragment)[at] = v[at];
}

/* Reads A's words from the four registers that begin at `index`. */
static void read_rows(const Warp *warp, const Op *op, int index, Rows *rows) {
    for (int at = 0; at < 4; at++) spread(OPERAND(u32, index + at), &rows->words[at / 2 * 4][at % 2 * 8], ROWS);
}

static void unpack_rows(const Warp *warp, const Op *op, Rows *rows) {
    const Product *product = (const Product *)op->operands;
    rows->launch = warp->launch, rows->op = op;
    if (product->a_type < IN_B1_AND)
        unpack_all(warp->launch, product->a_type, (u32 *)rows->words, WORDS * ROWS, (Value *)rows->values,
                   (u32 *)rows->exponents);
}

/* Reads the accumulator from the registers that begin at `index`: two of halves, or else four. */
static void read_sums(const Warp *warp, const Op *op, int index, int type, Sums sums) {
    for (int at = 0; at < 4; at++) {
        Value wide[LANES];
        if (type == IN_F16) unpack(warp->launch, IN_F16, at % 2, OPERAND(u32, index + at / 2), LANES, wide);
        spread(type == IN_F16 ? (u32 *)wide : OPERAND(u32, index + at), &sums[at % 2][at / 2 * 8].bits, 2 * ROWS);
    }
}

static void write_halves(Warp *warp, const Op *op, int index, const Value *low, const Value *high, u32 lanes) {
    u32 lows[LANES], highs[LANES];
    narrow_lanes(warp, op, lanes, &low->bits, F16, NEAREST, lows);
    narrow_lanes(warp, op, lanes, &high->bits, F16, NEAREST, highs);
    WRITE(u32, index, lows[lane] | highs[lane] << 16);
}

static void write_sums(Warp *warp, const Op *op, int index, int type, Sums sums, u32 lanes) {
    Value fragments[4][LANES];
    for (int at = 0; at < 4; at++) collect((u32 *)fragments[at], &sums[at % 2][at / 2 * 8].bits, 2 * ROWS);
    for (int at = 0; at < 4; at++)
        if (type != IN_F16) write_register(OPERAND(u32, index + at), fragments[at], 4, lanes);
        else if (at < 2) write_halves(warp, op, index + at, fragments[2 * at], fragments[2 * at + 1], lanes);
}
