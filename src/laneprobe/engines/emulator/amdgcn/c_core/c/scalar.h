/* The scalar ALU, and the moves between scalar registers and single lanes.
 *
 * In scalar_opcodes.h, the sources are a, b and c, or sa and sb with a sign, or A and B in 64 bits. The results are R,
 * SECOND and THIRD. Both come in the order of the opcode's signature.
 */

#define JOINED(prefix, line) prefix##line
#define NAMED(prefix, line) JOINED(prefix, line)

INLINE u32 reverse_bits(u32 word) {
    word = (word & 0x55555555) << 1 | (word >> 1 & 0x55555555);
    word = (word & 0x33333333) << 2 | (word >> 2 & 0x33333333);
    return __builtin_bswap32((word & 0x0F0F0F0F) << 4 | (word >> 4 & 0x0F0F0F0F));
}

INLINE u64 scalar_field(i64 shifted, u32 control, bool is_signed) {
    u32 length = control >> 16 & 0x7F, spare = length < 64 ? 64 - length : 0;
    if (!length) return 0;
    return is_signed ? (u64)((i64)((u64)shifted << spare) >> spare) : (u64)shifted << spare >> spare;
}

#define R out[0]
#define SECOND out[1]
#define THIRD out[2]
#define OPCODE(names, ...)                                                 \
    static void NAMED(scalar_, __LINE__)(u64 * out, u64 A, u64 B, u32 c) { \
        __attribute__((unused)) u32 a = A, b = B;                          \
        __attribute__((unused)) i32 sa = a, sb = b;                        \
        __VA_ARGS__;                                                       \
    }
#include "scalar_opcodes.h"
#undef OPCODE
#undef R

static void (*const SCALAR_FUNCTIONS[])(u64 *, u64, u64, u32) = {
#define OPCODE(names, ...) NAMED(scalar_, __LINE__),
#include "scalar_opcodes.h"
#undef OPCODE
};

/* A line for each function, with the mnemonics that it serves. */
const char *scalar_names(void) {
    return
#define OPCODE(names, ...) names "\n"
#include "scalar_opcodes.h"
#undef OPCODE
        ;
}

INLINE u64 scalar_value(const Wave *wave, const Source *source) {
    const u64 value = uniform_value(wave, source);
    return source->form < HALF ? value : source->form == HALF ? (u16)value : (u32)(int16_t)value;
}

/* Writes a word for each of the waves. */
INLINE void set_scalars(const Wave *waves, u32 index, u32 word) {
    u32 *to = scalar_at(waves, index);
    if (waves->count == MOST_WAVES) EIGHT(to) = (Words8){0} + word;
    else if (waves->count == 4) *(Words4 *)to = (Words4){0} + word;
    else _Pragma("GCC unroll 1") for (i64 at = 0; at < waves->count; at++) to[at] = word;
}

INLINE u32 with_same_sources(const Wave *wave, const Op *op) {
    return with_same_value(wave, op->sources) & with_same_value(wave, op->sources + 1) & with_same_value(wave, op->sources + 2);
}

INLINE void compute_scalars(const Wave *waves, const Op *op) {
    const Source *sources = op->sources;
    u64 out[3];
    SCALAR_FUNCTIONS[op->function](out, scalar_value(waves, sources), scalar_value(waves, sources + 1), scalar_value(waves, sources + 2));
    for (u32 at = 0; at < op->result_count; at++) {
        const Result *result = &op->results[at];
        set_scalars(waves, result->index, out[at]);
        if (result->form == PAIR) set_scalars(waves, result->index + 1, out[at] >> 32);
        else out[at] = (u32)out[at];
    }
    if (op->sets_nonzero) set_scalars(waves, SCC, out[0] != 0);
}

/* Neighbouring waves mostly have the same sources, above all those of a block, and then share one result. */
static i64 scalar_alu(Machine *machine, const Op *restrict op) {
    Wave waves = wave_in_row(machine, 0);
    if (is_whole(machine) && holds_for_all(machine, with_same_sources(&waves, op))) {
        waves.count = machine->size;
        return compute_scalars(&waves, op), machine->size;
    }
    for (i64 position = 0; position < machine->size; position += waves.count) {
        waves = wave_at(machine, position);
        waves.count = __builtin_ctz(~(with_same_sources(&waves, op) & in_next_rows(machine, position)));
        compute_scalars(&waves, op);
    }
    return machine->size;
}

static i64 single_lane(Machine *machine, const Op *op) {
    const Source *value = &op->sources[0];
    for (i64 position = 0; position < machine->size; position++) {
        Wave wave = wave_at(machine, position);
        u32 first = wave.exec ? __builtin_ctzll(wave.exec) : 0;
        u32 lane = op->family == READ_FIRST_LANE ? first : uniform_value(&wave, &op->sources[1]) % LANES;
        if (op->family == WRITE_LANE) vector_at(&wave, op->results[0].index)[lane] = uniform_value(&wave, value);
        else *scalar_at(&wave, op->results[0].index) = vector_at(&wave, value->index)[lane];
    }
    return machine->size;
}
