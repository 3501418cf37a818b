/* The vector ALU: fetches an instruction's sources, applies its opcode to 64 lanes, and places the results.
 *
 * In vector_opcodes.h, the sources are a, b, c and d as words; sa, sb and sc with a sign; x, y and z as floats; A, B
 * and C in 64 bits; X, Y and Z as doubles. `first_c` is the first
 * lane's c. A lane mask arrives as all ones or zero. The result is R, or is given to
 * FLOAT, WIDE or DOUBLE, and FLAG is the lane's bit of a mask. Whatever an opcode does not name is compiled away.
 *
 * An OPCODE may be given a source's own register for its result. A BUFFERED one never is, so it may read OF_LANE another
 * lane's source, and DECLINE_IF a condition holds in any lane, which leaves the waves to numpy. A SHORTCUT takes the
 * usual values of the opcode on the next line, to which it declines the others.
 */

#include "arithmetic.h"

/* The values of some waves. From one wave to the next, a source moves by its step, which is 0 if all have the same. */
typedef struct {
    const u32 *low[4], *high[4];
    i64 steps[4], count;
    u32 *to_low, *to_high, *to_flags;
    u64 exec;
    u32 mode, table, side;
} Operands;

typedef struct __attribute__((aligned(64))) {
    u32 low[MOST_WAVES * LANES], high[MOST_WAVES * LANES], spacer[LANES]; /* so that they do not all share cache sets */
} Values;

/* The least magnitude that does not round to the largest half. */
#define HALF_LIMIT 65520.0f

INLINE u32 is_beyond(float value, float limit) { return (fabsf(value) >= limit) & (fabsf(value) < INFINITY); }

#define R to_low[lane]
#define FLAG to_flags[lane]
#define FLOAT(value) R = float_result(value)
#define WIDE(value) (wide = (value), R = wide, to_high[lane] = wide >> 32)
#define DOUBLE(value) WIDE(double_result(value))
#define WHEN_BUFFERED(value) ({ _Static_assert(is_buffered, "the opcode must be BUFFERED"); value; })
#define DECLINE_IF(condition) declines |= WHEN_BUFFERED(condition)
#define OF_LANE(source, other) WHEN_BUFFERED(LOW(source)[other])
/* numpy's double may differ from ours in its last bits. Where that could change the float, numpy must decide. */
#define APPROXIMATE(value)                                                                                             \
    const double close = (value);                                                                                      \
    const float below = close * (1 - 0x1p-46), above = close * (1 + 0x1p-46);                                          \
    FLOAT(below);                                                                                                      \
    DECLINE_IF(float_bits(below) ^ float_bits(above))
#define WIDENED (as_float(format->values[a]) * scale_of(b))
#define NARROWED(value) narrow_code(format, (value) / scale_of(c), in.mode & CLAMP_F16_OVERFLOW, table)
#define NARROW_BOTH(low, high)                                                                                         \
    R = NARROWED(low) | NARROWED(high) << format->bits;                                                                \
    FLAG = is_beyond((low) / scale_of(c), format->limit) | is_beyond((high) / scale_of(c), format->limit);             \
    DECLINE_IF(is_nan(low) | is_nan(high) | is_nan(scale_of(c)))
#define ANY_NAN ((x != x) | (y != y) | (z != z))
#define MAYBE __attribute__((unused))
#define LOW(at) (in.low[at] + wave * in.steps[at])
#define JOIN_WORDS(at) (LOW(at)[lane] | (u64)in.high[at][wave * in.steps[at] + lane] << 32)
#define OPCODE(...) FUNCTION(IN_PLACE, __VA_ARGS__)
#define BUFFERED(...) FUNCTION(IN_BUFFER, __VA_ARGS__)
#define SHORTCUT(...) FUNCTION(BEFORE_NEXT, __VA_ARGS__)
enum { IN_PLACE, IN_BUFFER, BEFORE_NEXT };
#define FUNCTION(kind, names, ...)                                                                                     \
    static u32 NAMED(vector_, __LINE__)(const Operands *restrict given, const NarrowFormat *restrict format) {         \
        enum { is_buffered = kind != IN_PLACE };                                                                       \
        const Operands in = *given;                                                                                    \
        MAYBE u32 declines = 0, table = in.table, *to_low = in.to_low, *to_high = in.to_high, *to_flags = in.to_flags; \
        for (i64 wave = 0; wave < in.count; wave++, to_low += LANES, to_high += LANES, to_flags += LANES) {            \
            MAYBE const u32 first_c = *LOW(2);                                                                         \
            INDEPENDENT EACH_LANE {                                                                                    \
                MAYBE u32 a = LOW(0)[lane], b = LOW(1)[lane], c = LOW(2)[lane], d = LOW(3)[lane];                      \
                MAYBE i32 sa = a, sb = b, sc = c;                                                                      \
                MAYBE float x = as_float(a), y = as_float(b), z = as_float(c);                                         \
                MAYBE u64 A = JOIN_WORDS(0), B = JOIN_WORDS(1), C = JOIN_WORDS(2), wide;                               \
                MAYBE double X = as_double(A), Y = as_double(B), Z = as_double(C);                                     \
                __VA_ARGS__;                                                                                           \
            }                                                                                                          \
        }                                                                                                              \
        return declines;                                                                                               \
    }
#include "vector_opcodes.h"
#undef FUNCTION
#undef R

static const struct {
    u32 (*apply)(const Operands *, const NarrowFormat *);
    u32 kind;
} VECTOR_FUNCTIONS[] = {
#define FUNCTION(kind, names, ...) {NAMED(vector_, __LINE__), kind},
#include "vector_opcodes.h"
#undef FUNCTION
};

/* A line for each function, with the mnemonics that it serves. */
const char *vector_names(void) {
    return
#define FUNCTION(kind, names, ...) names "\n"
#include "vector_opcodes.h"
#undef FUNCTION
        ;
}

static const u32 ZEROS[LANES];

INLINE u32 field_of(u32 word, u32 shift, u32 bits, bool extends) {
    u32 top = word << (32 - shift - bits);
    return extends ? (u32)((i32)top >> (32 - bits)) : top >> (32 - bits);
}

/* Every lane of so many waves. */
#define EACH_VALUE(count) INDEPENDENT for (i64 lane = 0, end = (count) * LANES; lane < end; lane++)

INLINE bool is_modified(const Source *source) {
    return source->bits | source->clears | source->flips | source->flushes || source->form >= HALF;
}

/* Applies a source's field, type and modifiers to the words of `count` waves, which then lie in `spare`. */
static const u32 *modified(const Wave *wave, const Source *source, const u32 *words, u32 *spare, i64 count) {
    const u32 shift = source->shift, bits = source->bits, clears = source->clears, flips = source->flips;
#define APPLY(value) ({ EACH_VALUE(count) spare[lane] = (value); words = spare; })
    if (bits && source->extends) APPLY(field_of(words[lane], shift, bits, true));
    else if (bits) APPLY(field_of(words[lane], shift, bits, false));
    if (source->form == HALF) APPLY(words[lane] & 0xFFFF);
    if (source->form == SIGNED_HALF) APPLY(field_of(words[lane], 0, 16, true));
    if (source->form == FLOAT_HALF) APPLY(widen_half(words[lane]));
    if (clears | flips) APPLY((words[lane] & ~clears) ^ flips);
    if (source->flushes && !(*scalar_at(wave, MODE) & KEEP_F32_DENORMAL_INPUTS)) APPLY(flush_denormal(words[lane]));
#undef APPLY
    return words;
}

/* One word of a source in each lane of one wave: the register itself, or `spare` once that is filled. */
INLINE const u32 *fetch_word(const Wave *wave, const Source *source, u32 word, u32 *spare) {
    if (source->file == VECTOR) return vector_at(wave, source->index + word);
    fill_lanes(spare, uniform_value(wave, source) >> 32 * word);
    return spare;
}

/* Spreads a constant or a scalar register over the lanes. Gives the number of waves done, which is 1 if all agree. */
static i64 spread(const Wave *waves, const Source *source, Values *spare) {
    const i64 count = ~with_same_value(waves, source) & ((1u << waves->count) - 1) ? waves->count : 1;
    for (i64 at = 0; at < count; at++) {
        const Wave wave = one_of(waves, at);
        const u64 value = uniform_value(&wave, source);
        if (source->form == FLAGS && value && ~value) unpack_lanes(spare->low + at * LANES, value);
        else fill_lanes(spare->low + at * LANES, value);
        if (source->form == PAIR) fill_lanes(spare->high + at * LANES, value >> 32);
    }
    return count;
}

INLINE void fetch(const Wave *waves, const Source *source, Operands *in, u32 at, Values *spare) {
    const bool is_vector = source->file == VECTOR;
    const i64 count = is_vector ? waves->count : spread(waves, source, spare);
    const u32 *low = is_vector ? vector_at(waves, source->index) : spare->low, *high = low;
    if (source->form == PAIR) {
        high = is_vector ? low + waves->register_words : spare->high;
        if (is_modified(source)) high = modified(waves, source, high, spare->high, count);
    } else if (source->form != FLAGS && is_modified(source)) high = low = modified(waves, source, low, spare->low, count);
    in->low[at] = low, in->high[at] = high, in->steps[at] = count > 1 ? LANES : 0;
}

/* Fills `words` from other lanes of a register, and gives the lanes that take the instruction's result. */
static u64 shuffle_lanes(const Wave *waves, const Shuffle *shuffle, u32 index, u32 *restrict words) {
    const u32 *given = vector_at(waves, index), *sources = shuffle->sources;
    u64 served = ALL_LANES;
    u32 flags[LANES];
    if (waves->exec != ALL_LANES) {
        served = 0;
        EACH_LANE served |= (waves->exec >> sources[lane] % LANES & 1) << lane;
    }
    unpack_lanes(flags, served);
    for (int lane = 0; lane < LANES; lane += 8) {
        const Words8 picks = EIGHT(sources + lane), kept = EIGHT(flags + lane) & ~ABOVE(picks, LANES - 1u);
        const u32 row = shuffle->rows[lane / 8];
        i64 at = 0;
#ifdef HAS_AVX2
        for (; row < LANES && at < waves->count * LANES; at += LANES) {
            const __m256 low = _mm256_permutevar8x32_ps((__m256)EIGHT(given + at + row), (__m256i)picks);
            const __m256 high = _mm256_permutevar8x32_ps((__m256)EIGHT(given + at + row + 8), (__m256i)picks);
            EIGHT(words + at + lane) = (Words8)_mm256_blendv_ps(low, high, (__m256)(picks << 28)) & kept;
        }
#endif
        for (; at < waves->count * LANES; at += LANES)
            for (int each = 0; each < 8; each++) words[at + lane + each] = given[at + picks[each] % LANES] & kept[each];
    }
    return shuffle->written & waves->exec & (shuffle->reads_zero ? ALL_LANES : served);
}

INLINE u32 saturate_half(u32 bits) {
    i32 magnitude = bits & ~SIGN, largest = float_bits(65504);
    return (magnitude > largest) & (magnitude < 0x7F800000) ? (bits & SIGN) | largest : bits;
}

INLINE void narrow_halves(u32 *words, i64 count) {
#ifdef HAS_AVX2
    for (Words8 *at = (Words8 *)words; at < (Words8 *)(words + count * LANES); at++) {
        const __m256i halves = _mm256_cvtepu16_epi32(_mm256_cvtps_ph((__m256)*at, _MM_FROUND_TO_NEAREST_INT));
        *at = (Words8)_mm256_min_epu32(halves, (__m256i)((Words8)halves & 0x8000 | 0x7E00));
    }
#else
    EACH_VALUE(count) words[lane] = narrow_half(words[lane]);
#endif
}

/* Turns the values of one word into that word's new contents. */
static void encode(const Wave *waves, const Result *result, u32 *restrict words) {
    const u32 *old = vector_at(waves, result->index), mode = *scalar_at(waves, MODE), shift = result->shift;
    const i64 count = waves->count;
    if (result->clamps) EACH_VALUE(count) words[lane] = clamp_float(words[lane]);
    if (result->flushes && !(mode & KEEP_F32_DENORMAL_OUTPUTS)) EACH_VALUE(count) words[lane] = flush_denormal(words[lane]);
    if (result->saturates && mode & CLAMP_F16_OVERFLOW) EACH_VALUE(count) words[lane] = saturate_half(words[lane]);
    if (result->form == FLOAT_HALF) narrow_halves(words, count);
    else if (result->form >= HALF) EACH_VALUE(count) words[lane] &= 0xFFFF;
    if (!result->bits) return;
    const u32 spare = 32 - result->bits, mask = ~0u >> spare << shift;
    if (result->unused == UNUSED_PAD) EACH_VALUE(count) words[lane] = words[lane] << shift & mask;
    else if (result->unused == UNUSED_SEXT)
        EACH_VALUE(count) words[lane] = (u32)((i32)(words[lane] << spare) >> spare) << shift;
    else EACH_VALUE(count) words[lane] = choose(mask, words[lane] << shift, old[lane]);
}

static void place(const Wave *waves, const Result *result, Values *values, u64 lanes) {
    if (result->form >= HALF || result->bits | result->flushes | result->clamps) encode(waves, result, values->low);
    for (i64 at = 0; lanes && at < waves->count * LANES; at += LANES) {
        write_lanes(vector_at(waves, result->index) + at, values->low + at, lanes);
        if (result->form == PAIR) write_lanes(vector_at(waves, result->index + 1) + at, values->high + at, lanes);
    }
}

static bool flags_any(const u32 *flags, i64 count, u64 lanes) {
    u64 any = 0;
    for (i64 at = 0; at < count; at++) any |= pack_lanes(flags + at * LANES);
    return any & lanes;
}

/* Whether a result is beyond the range of a half, before it is placed. */
static bool overflows_half(const Values *values, i64 count, u64 lanes) {
    u32 flags[MOST_WAVES * LANES], largest = 0;
    EACH_VALUE(count) largest = MOST(largest, values->low[lane] & ~SIGN);
    if (largest < float_bits(HALF_LIMIT)) return false;
    EACH_VALUE(count) flags[lane] = is_beyond(as_float(values->low[lane]), HALF_LIMIT);
    return flags_any(flags, count, lanes);
}

static bool reads_nan_half(const Op *op, u32 side, const Operands *in) {
    u32 any = 0;
    for (u32 at = 0; at < op->source_count; at++)
        if (op->sources[4 * side + at].form == FLOAT_HALF)
            EACH_VALUE(in->steps[at] ? in->count : 1) any |= is_nan(as_float(in->low[at][lane]));
    return any;
}

static i64 vector_alu(Machine *machine, const Op *op) {
    Values spare[4], out[2], flags;
    Operands in;
    const bool may_be_direct = op->is_direct && VECTOR_FUNCTIONS[op->function].kind == IN_PLACE && !machine->watches_ranges;
    for (int at = 0; at < 4; at++) in.low[at] = in.high[at] = ZEROS, in.steps[at] = 0;
    in.table = op->table, in.to_flags = flags.low;
    for (i64 position = 0; position < machine->size; position += in.count) {
        const Wave waves = waves_at(machine, position);
        u64 lanes = in.exec = waves.exec;
        in.count = waves.count, in.mode = *scalar_at(&waves, MODE);
        if (op->shuffle) {
            lanes = shuffle_lanes(&waves, op->shuffle, op->sources[0].index, spare[0].low);
            in.high[0] = in.low[0] = modified(&waves, &op->sources[0], spare[0].low, spare[0].low, in.count);
            in.steps[0] = LANES;
        }
        const bool is_direct = may_be_direct && lanes == ALL_LANES;
        bool overflows = false;
        for (u32 side = 0; side < op->sides; side++) {
            for (u32 at = op->shuffle != NULL; at < op->source_count; at++)
                fetch(&waves, &op->sources[4 * side + at], &in, at, &spare[at]);
            in.side = side, in.to_low = is_direct ? vector_at(&waves, op->results[side].index) : out[side].low;
            in.to_high = is_direct ? in.to_low + waves.register_words : out[side].high;
            for (u32 function = op->function; VECTOR_FUNCTIONS[function].apply(&in, op->format); function++)
                if (VECTOR_FUNCTIONS[function].kind != BEFORE_NEXT) return position;
            if (!side && op->flags_overflow) overflows = flags_any(flags.low, in.count, lanes);
            if (op->results[side].form == FLOAT_HALF) overflows |= overflows_half(&out[side], in.count, lanes);
            if (machine->watches_ranges && (overflows || reads_nan_half(op, side, &in))) return position;
        }
        machine->has_overflowed |= overflows;
        for (u32 side = 0; !is_direct && side < op->result_count; side++) place(&waves, &op->results[side], &out[side], lanes);
        for (i64 at = 0; op->flag_count && at < in.count; at++) {
            const Wave wave = one_of(&waves, at);
            const u64 mask = pack_lanes(flags.low + at * LANES) & wave.exec;
            for (u32 goal = 0; goal < op->flag_count; goal++) set_pair(&wave, op->flags_to[goal], mask);
        }
    }
    return machine->size;
}
