/* The matrix cores, for one block of 16 or 32 rows and for 16 blocks of 4. The order of the sums is that of
 * steps/matrix.py. */

enum { MOST_FACTOR_REGISTERS = 8, ROWS_TO_A_LANE = 4 };

/* The low halves of a register, and then its high halves. */
INLINE void widen_both_halves(float *restrict values, const u32 *words) {
#ifdef HAS_AVX2
    const __m256i apart =
        _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
    for (int lane = 0; lane < LANES; lane += 8) {
        __m256i halves = _mm256_shuffle_epi8(_mm256_loadu_si256((const __m256i *)(words + lane)), apart);
        halves = _mm256_permute4x64_epi64(halves, _MM_SHUFFLE(3, 1, 2, 0));
        _mm256_storeu_ps(values + lane, _mm256_cvtph_ps(_mm256_castsi256_si128(halves)));
        _mm256_storeu_ps(values + LANES + lane, _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1)));
    }
#else
    EACH_LANE values[lane] = HALF_OF(words[lane]), values[LANES + lane] = HALF_OF(words[lane] >> 16);
#endif
}

/* A factor's values, which then lie as [k][row or column]. Gives how many a lane holds. */
static u32 decode_factor(const Wave *wave, const Op *op, int which, float *restrict values) {
    const Product *product = &op->product;
    const u32 to_a_word = product->format == BYTES ? 4 : product->format >= F16 ? 2 : 1;
    for (u32 at = 0; at < product->registers; at++, values += to_a_word * LANES) {
        const u32 *words = vector_at(wave, op->sources[which].index + at);
        u32 moved[LANES];
        if (product->side == 4) {
            EACH_LANE moved[lane] = words[product->lanes[which * LANES + lane]];
            words = moved;
        }
        switch (product->format) {
        case F32: EACH_LANE values[lane] = as_float(words[lane]); break;
        case XF32: EACH_LANE values[lane] = as_float(words[lane] & 0xFFFFE000); break;
        case F16: widen_both_halves(values, words); break;
        case BF16:
            EACH_LANE values[lane] = as_float(words[lane] << 16),
                      values[LANES + lane] = as_float(words[lane] & ~0xFFFFu);
            break;
        default:
            for (int byte = 0; byte < 4; byte++)
                EACH_LANE values[byte * LANES + lane] =
                    as_float(product->narrow[which]->values[words[lane] >> 8 * byte & 0xFF]);
        }
    }
    return product->registers * to_a_word;
}

#if WIDEST == 16 && defined(HAS_AVX2)
#define FUSED(a, b, c) _mm512_fmadd_ps(_mm512_set1_ps(a), b, c)
#elif defined(HAS_AVX2) && defined(__FMA__)
#define FUSED(a, b, c) _mm256_fmadd_ps(_mm256_set1_ps(a), b, c)
#else
#define FUSED(a, b, c) ((a) * (b) + (c))
#endif
typedef float Floats __attribute__((vector_size(4 * WIDEST), aligned(1)));
typedef i32 Integers __attribute__((vector_size(4 * WIDEST), aligned(1)));

/* Four rows, which are four registers, by one or two vectors of columns. That many sums fit the host's registers. */
#define FOR_SUM(number, ...) if (number < ROWS_TO_A_LANE * vectors) { const u32 at = number; __VA_ARGS__; }
#define FOUR_SUMS(n, ...) FOR_SUM(n, __VA_ARGS__) FOR_SUM(n + 1, __VA_ARGS__) FOR_SUM(n + 2, __VA_ARGS__) FOR_SUM(n + 3, __VA_ARGS__)
#define EACH_SUM(...) { FOUR_SUMS(0, __VA_ARGS__) FOUR_SUMS(4, __VA_ARGS__) }
#define A_OF_SUM a[at / vectors]
#define B_OF_SUM (at % vectors ? right : left)

/* GCC would load it again for each product, and the loads would then be the limit. */
INLINE void load_once(Floats *to, const float *from) {
    *to = *(const Floats *)from;
#ifdef HAS_AVX2
    __asm__("" : "+v"(*to));
#endif
}
#define OF_SUM(first, step) ((first) + at / vectors * (step) + at % vectors * WIDEST)

/* An exact product may be fused with its sum, which then has the same bits. Gives whether any result may be a NaN. */
INLINE bool multiply(const Wave *wave, const Op *op, const float *rows, const float *columns, u32 held, u32 side,
                     bool is_exact) {
    const u32 groups = LANES / side, vectors = side > WIDEST ? 2 : 1;
    const i64 step = wave->register_words, addend_step = op->sources[2].file == VECTOR ? step : 0;
    const bool is_integer = op->product.is_integer;
    u32 spare[LANES], *results = vector_at(wave, op->results[0].index);
    const u32 *addends = fetch_word(wave, &op->sources[2], 0, spare);
    Floats all = {0};
    for (u32 quad = 0; quad < side / ROWS_TO_A_LANE; quad++) {
        for (u32 column = 0; column < side; column += vectors * WIDEST) {
            const u32 first = quad / groups * ROWS_TO_A_LANE, lane = quad % groups * side + column;
            const float *a = rows + quad * ROWS_TO_A_LANE, *b = columns + column, *last = b + (held * groups - 1) * side;
            const u32 *addend = addends + first * addend_step + lane;
            u32 *to = results + first * step + lane;
            Floats sums[2 * ROWS_TO_A_LANE] = {0}, left, right;
            load_once(&left, b), load_once(&right, b + (vectors - 1) * WIDEST);
            EACH_SUM(sums[at] = A_OF_SUM * B_OF_SUM)
            while (b < last) {
                a += side, b += side;
                load_once(&left, b), load_once(&right, b + (vectors - 1) * WIDEST);
                if (is_exact) EACH_SUM(sums[at] = FUSED(A_OF_SUM, B_OF_SUM, sums[at]))
                else EACH_SUM(sums[at] += A_OF_SUM * B_OF_SUM)
            }
            if (is_exact && is_integer) {
                EACH_SUM(*(Integers *)OF_SUM(to, step) =
                             __builtin_convertvector(sums[at], Integers) + *(const Integers *)OF_SUM(addend, addend_step))
                continue;
            }
            EACH_SUM(*(Floats *)OF_SUM(to, step) = sums[at] += *(const Floats *)OF_SUM(addend, addend_step))
            all += (sums[0] + sums[1]) + (sums[2] + sums[3]) + (vectors > 1 ? (sums[4] + sums[5]) + (sums[6] + sums[7]) : (Floats){0});
        }
    }
    const Integers is_nan = all != all;
    return !is_widest_zero(&is_nan);
}

static void unify_nans(const Wave *wave, u32 first, u32 count) {
    for (u32 index = first; index < first + count; index++) {
        u32 *words = vector_at(wave, index);
        EACH_LANE words[lane] = float_result(as_float(words[lane]));
    }
}

/* A register holds one row of every block. */
static void multiply_blocks(const Wave *wave, const Op *op, const float *a, const float *b, u32 depth) {
    u32 spare[LANES];
    for (u32 row = 0; row < ROWS_TO_A_LANE; row++) {
        const u32 *addend = fetch_word(wave, &op->sources[2], op->sources[2].file == VECTOR ? row : 0, spare);
        for (u32 lane = 0; lane < LANES; lane += 8) {
            Floats8 sums = {0};
            for (u32 k = 0; k < depth; k++) {
                const float left = a[k * LANES + lane + row], right = a[k * LANES + lane + 4 + row];
                const Floats8 factors = {left, left, left, left, right, right, right, right};
                const Floats8 products = factors * *(const Floats8 *)(b + k * LANES + lane);
                sums = k ? sums + products : products;
            }
            typedef i32 Integers8 __attribute__((vector_size(32)));
            EIGHT(vector_at(wave, op->results[0].index + row) + lane) =
                op->product.is_integer ? (Words8) __builtin_convertvector(sums, Integers8) + EIGHT(addend + lane)
                                       : (Words8)(sums + *(const Floats8 *)(addend + lane));
        }
    }
}

INLINE void read_doubles(double *restrict values, const Wave *wave, const Source *source, u32 pair) {
    u32 spare[2][LANES];
    const u32 first = source->file == VECTOR ? 2 * pair : 0;
    const u32 *low = fetch_word(wave, source, first, spare[0]), *high = fetch_word(wave, source, first + 1, spare[1]);
    EACH_LANE values[lane] = as_double(low[lane] | (u64)high[lane] << 32);
}

/* 16 by 16 by 4. A pair of registers holds four rows. */
static void multiply_doubles(const Wave *wave, const Op *op) {
    double a[LANES], b[LANES], sums[LANES];
    read_doubles(a, wave, &op->sources[0], 0);
    read_doubles(b, wave, &op->sources[1], 0);
    for (u32 pair = 0; pair < 4; pair++) {
        read_doubles(sums, wave, &op->sources[2], pair);
        for (u32 row = 0; row < 4; row++) {
            const double *x = a + 4 * pair + row;
            for (u32 at = 0; at < 16; at++)
                sums[16 * row + at] += x[0] * b[at] + x[16] * b[16 + at] + x[32] * b[32 + at] + x[48] * b[48 + at];
        }
        for (u32 word = 0; word < 2; word++) {
            u32 *restrict to = vector_at(wave, op->results[0].index + 2 * pair + word);
            EACH_LANE to[lane] = double_result(sums[lane]) >> 32 * word;
        }
    }
}

static bool any_nan(const float *a, const float *b, u32 count) {
    u32 any = 0;
    for (u32 at = 0; at < count; at++) any |= is_nan(a[at]) | is_nan(b[at]);
    return any;
}

static i64 matrix(Machine *machine, const Op *op) {
    __attribute__((aligned(64))) float a[4 * MOST_FACTOR_REGISTERS * LANES], b[4 * MOST_FACTOR_REGISTERS * LANES];
    const bool is_exact = op->product.format == F16 || op->product.format == BYTES;
    for (i64 position = 0; position < machine->size; position++) {
        Wave wave = wave_at(machine, position);
        if (op->product.format == F64) {
            multiply_doubles(&wave, op);
            continue;
        }
        decode_factor(&wave, op, 0, a);
        const u32 held = decode_factor(&wave, op, 1, b);
        if (machine->watches_ranges && op->product.format == F16 && any_nan(a, b, held * LANES)) return position;
        const u32 side = op->product.side;
        bool may_be_nan = !op->product.is_integer;
        if (side == 4) multiply_blocks(&wave, op, a, b, held);
        else if (side == 32)
            may_be_nan = is_exact ? multiply(&wave, op, a, b, held, 32, true) : multiply(&wave, op, a, b, held, 32, false);
        else may_be_nan = is_exact ? multiply(&wave, op, a, b, held, 16, true) : multiply(&wave, op, a, b, held, 16, false);
        if (may_be_nan) unify_nans(&wave, op->results[0].index, MOST(side * side / LANES, ROWS_TO_A_LANE));
    }
    return machine->size;
}
