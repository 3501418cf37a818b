/* The vector ALU: fetches an instruction's sources, applies its opcode to 64 lanes, and places the results.
 *
 * In vector_opcodes.h, the sources are a, b, c and d as words; sa, sb and sc with a sign; x, y and z as floats; A, B
 * and C in 64 bits; X, Y and Z as doubles. A lane mask arrives as all ones or zero. The result is R, or is given to
 * FLOAT, WIDE or DOUBLE, and FLAG is the lane's bit of a mask. Whatever an opcode does not name is compiled away.
 * DECLINE_IF leaves the wave to numpy if its condition holds in any lane.
 */

#include "arithmetic.h"

typedef struct {
    const u32 *low[4], *high[4];
    const NarrowFormat *format;
    u64 exec;
    u32 mode, table, side;
} Inputs;

typedef struct __attribute__((aligned(64))) {
    u32 low[LANES], high[LANES], flags[LANES];
} Values;

/* The least magnitude that does not round to the largest half. */
#define HALF_LIMIT 65520.0f

INLINE u32 is_beyond(float value, float limit) { return (fabsf(value) >= limit) & (fabsf(value) < INFINITY); }

#define R out->low[lane]
#define FLAG out->flags[lane]
#define FLOAT(value) R = float_result(value)
#define WIDE(value) (wide = (value), R = wide, out->high[lane] = wide >> 32)
#define DOUBLE(value) WIDE(double_result(value))
#define DECLINE_IF(condition) declines |= (condition)
#define APPROXIMATE(value)  \
    double close = (value); \
    FLOAT(close);           \
    DECLINE_IF(rounds_either_way(close))
#define WIDENED (as_float(in->format->values[a]) * scale_of(b))
#define NARROWED(value) narrow_code(in->format, (value) / scale_of(c), in->mode & CLAMP_F16_OVERFLOW, table)
#define NARROW_BOTH(low, high)                              \
    R = NARROWED(low) | NARROWED(high) << in->format->bits; \
    FLAG = is_beyond((low) / scale_of(c), in->format->limit) | is_beyond((high) / scale_of(c), in->format->limit); \
    DECLINE_IF(is_nan(low) | is_nan(high) | is_nan(scale_of(c)))
#define ANY_NAN ((x != x) | (y != y) | (z != z))
#define MAYBE __attribute__((unused))
#define JOIN_WORDS(at) (in->low[at][lane] | (u64)in->high[at][lane] << 32)
#define OPCODE(names, ...)                                                                                    \
    static u32 NAMED(vector_, __LINE__)(Values *restrict out, const Inputs *restrict in) {                    \
        MAYBE u32 declines = 0, table = in->table;                                                            \
        EACH_LANE {                                                                                           \
            MAYBE u32 a = in->low[0][lane], b = in->low[1][lane], c = in->low[2][lane], d = in->low[3][lane]; \
            MAYBE i32 sa = a, sb = b, sc = c;                                                                 \
            MAYBE float x = as_float(a), y = as_float(b), z = as_float(c);                                    \
            MAYBE u64 A = JOIN_WORDS(0), B = JOIN_WORDS(1), C = JOIN_WORDS(2), wide;                          \
            MAYBE double X = as_double(A), Y = as_double(B), Z = as_double(C);                                \
            __VA_ARGS__;                                                                                      \
        }                                                                                                     \
        return declines;                                                                                      \
    }
#include "vector_opcodes.h"
#undef OPCODE
#undef R

static u32 (*const VECTOR_FUNCTIONS[])(Values *, const Inputs *) = {
#define OPCODE(names, ...) NAMED(vector_, __LINE__),
#include "vector_opcodes.h"
#undef OPCODE
};

/* A line for each function, with the mnemonics that it serves. */
const char *vector_names(void) {
    return
#define OPCODE(names, ...) names "\n"
#include "vector_opcodes.h"
#undef OPCODE
        ;
}

static const u32 ZEROS[LANES];

INLINE u32 field_of(u32 word, u32 shift, u32 bits, bool extends) {
    u32 top = word << (32 - shift - bits);
    return extends ? (u32)((i32)top >> (32 - bits)) : top >> (32 - bits);
}

/* Applies a source's field, type and modifiers to its words, in place. */
static void modify(const Wave *wave, const Source *source, u32 *restrict words) {
    const u32 shift = source->shift, bits = source->bits, clears = source->clears, flips = source->flips;
    if (bits && source->extends) EACH_LANE words[lane] = field_of(words[lane], shift, bits, true);
    else if (bits) EACH_LANE words[lane] = field_of(words[lane], shift, bits, false);
    if (source->form == HALF) EACH_LANE words[lane] &= 0xFFFF;
    if (source->form == SIGNED_HALF) EACH_LANE words[lane] = field_of(words[lane], 0, 16, true);
    if (source->form == FLOAT_HALF) EACH_LANE words[lane] = widen_half(words[lane]);
    if (clears | flips) EACH_LANE words[lane] = (words[lane] & ~clears) ^ flips;
    if (source->flushes && !(*scalar_at(wave, MODE) & KEEP_F32_DENORMAL_INPUTS))
        EACH_LANE words[lane] = flush_denormal(words[lane]);
}

/* One word of a source in each lane: the register itself, or `spare` once that is filled. */
INLINE const u32 *fetch_word(const Wave *wave, const Source *source, u32 word, u32 *restrict spare) {
    if (source->file == VECTOR) return vector_at(wave, source->index + word);
    u32 value = uniform_value(wave, source) >> 32 * word;
    EACH_LANE spare[lane] = value;
    return spare;
}

INLINE const u32 *modified(const Wave *wave, const Source *source, const u32 *words, u32 *spare) {
    if (!(source->bits | source->clears | source->flips | source->flushes) && source->form < HALF) return words;
    if (words != spare) write_lanes(spare, words, ALL_LANES);
    modify(wave, source, spare);
    return spare;
}

INLINE void fetch(const Wave *wave, const Source *source, Inputs *in, u32 at, Values *spare) {
    if (source->form == FLAGS) {
        unpack_lanes(spare->low, uniform_value(wave, source));
        in->low[at] = spare->low;
    } else if (source->form == PAIR) {
        in->low[at] = fetch_word(wave, source, 0, spare->low);
        in->high[at] = modified(wave, source, fetch_word(wave, source, 1, spare->high), spare->high);
    } else {
        in->low[at] = modified(wave, source, fetch_word(wave, source, 0, spare->low), spare->low);
    }
}

/* Fills `words` from other lanes of a register, and gives the lanes that take the instruction's result. */
static u64 shuffle_lanes(const Wave *wave, const Shuffle *shuffle, u32 index, u32 *restrict words) {
    u32 visible[LANES + 1] = {0};
    write_lanes(visible, vector_at(wave, index), wave->exec);
    EACH_LANE words[lane] = visible[shuffle->sources[lane]];
    if (shuffle->reads_zero || wave->exec == ALL_LANES) return shuffle->written & wave->exec;
    u64 served = 0;
    EACH_LANE served |= (wave->exec >> shuffle->sources[lane] % LANES & 1) << lane;
    return shuffle->written & wave->exec & served;
}

INLINE u32 saturate_half(u32 bits) {
    i32 magnitude = bits & ~SIGN, largest = float_bits(65504);
    return (magnitude > largest) & (magnitude < 0x7F800000) ? (bits & SIGN) | largest : bits;
}

/* Turns the values of one word into that word's new contents. */
static void encode(const Wave *wave, const Result *result, u32 *restrict words) {
    const u32 *old = vector_at(wave, result->index), mode = *scalar_at(wave, MODE), shift = result->shift;
    if (result->clamps) EACH_LANE words[lane] = clamp_float(words[lane]);
    if (result->flushes && !(mode & KEEP_F32_DENORMAL_OUTPUTS)) EACH_LANE words[lane] = flush_denormal(words[lane]);
    if (result->saturates && mode & CLAMP_F16_OVERFLOW) EACH_LANE words[lane] = saturate_half(words[lane]);
    if (result->form == FLOAT_HALF) EACH_LANE words[lane] = narrow_half(words[lane]);
    else if (result->form >= HALF) EACH_LANE words[lane] &= 0xFFFF;
    if (!result->bits) return;
    const u32 spare = 32 - result->bits, mask = ~0u >> spare << shift;
    if (result->unused == UNUSED_PAD) EACH_LANE words[lane] = words[lane] << shift & mask;
    else if (result->unused == UNUSED_SEXT)
        EACH_LANE words[lane] = (u32)((i32)(words[lane] << spare) >> spare) << shift;
    else EACH_LANE words[lane] = choose(mask, words[lane] << shift, old[lane]);
}

INLINE void place(const Wave *wave, const Result *result, Values *values, u64 lanes) {
    if (result->form >= HALF || result->bits | result->flushes | result->clamps) encode(wave, result, values->low);
    write_lanes(vector_at(wave, result->index), values->low, lanes);
    if (result->form == PAIR) write_lanes(vector_at(wave, result->index + 1), values->high, lanes);
}

/* Whether a result is beyond the range of a half, before it is placed. */
static bool overflows_half(const Values *values, u64 lanes) {
    u32 flags[LANES], any = 0;
    EACH_LANE any |= flags[lane] = is_beyond(as_float(values->low[lane]), HALF_LIMIT);
    return any && pack_lanes(flags) & lanes;
}

static bool reads_nan_half(const Op *op, const Inputs *in) {
    u32 any = 0;
    for (u32 side = 0; side < op->sides; side++)
        for (u32 at = 0; at < op->source_count; at++)
            if (op->sources[4 * side + at].form == FLOAT_HALF) EACH_LANE any |= is_nan(as_float(in[side].low[at][lane]));
    return any;
}

static i64 vector_alu(Machine *machine, const Op *op) {
    Values spare[2][4], out[2];
    Inputs in[2];
    for (u32 side = 0; side < op->sides; side++)
        in[side] =
            (Inputs){{ZEROS, ZEROS, ZEROS, ZEROS}, {ZEROS, ZEROS, ZEROS, ZEROS}, op->format, 0, 0, op->table, side};
    for (i64 position = 0; position < machine->size; position++) {
        Wave wave = wave_at(machine, position);
        u64 lanes = wave.exec;
        if (op->shuffle) {
            lanes = shuffle_lanes(&wave, op->shuffle, op->sources[0].index, spare[0][0].low);
            in[0].low[0] = modified(&wave, &op->sources[0], spare[0][0].low, spare[0][0].low);
        }
        for (u32 side = 0; side < op->sides; side++) {
            Inputs *here = &in[side];
            here->exec = wave.exec, here->mode = *scalar_at(&wave, MODE);
            for (u32 at = op->shuffle != NULL; at < op->source_count; at++) {
                const Source *source = &op->sources[4 * side + at];
                if (!position || source->file != CONSTANT || source->flushes)
                    fetch(&wave, source, here, at, &spare[side][at]);
            }
            if (VECTOR_FUNCTIONS[op->function](&out[side], here)) return position;
        }
        bool overflows = op->flags_overflow && pack_lanes(out[0].flags) & lanes;
        for (u32 side = 0; side < op->result_count; side++)
            overflows |= op->results[side].form == FLOAT_HALF && overflows_half(&out[side], lanes);
        if (machine->watches_ranges && (overflows || reads_nan_half(op, in))) return position;
        machine->has_overflowed |= overflows;
        for (u32 side = 0; side < op->result_count; side++) place(&wave, &op->results[side], &out[side], lanes);
        for (u32 at = 0; at < op->flag_count; at++)
            set_pair(&wave, op->flags_to[at], pack_lanes(out[0].flags) & wave.exec);
    }
    return machine->size;
}
