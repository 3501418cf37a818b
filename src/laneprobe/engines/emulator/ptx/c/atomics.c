/* `atom` and `red`. The address is followed by the number of elements, the number of results, the results and the
   values. Lanes take their turns from the lowest. */

#include "ptx.h"

#include "access.h"
#include "updates.h"

typedef unsigned __int128 u128;

enum { ELEMENTS = ADDRESS_OPERANDS, RESULT_COUNT, FIRST_RESULT };

static u16 min_half(u16 a, u16 b, int fraction) { return choose_half(a, b, fraction, true); }
static u16 max_half(u16 a, u16 b, int fraction) { return choose_half(a, b, fraction, false); }

INLINE u128 read_lane(const u8 *registers, int size, int lane) {
    const u64 *wide = (const u64 *)registers + lane;
    return size <= 4 ? ((const u32 *)registers)[lane] : size == 8 ? wide[0] : wide[0] | (u128)wide[LANES] << 64;
}

INLINE void write_lane(u8 *registers, int size, int lane, u128 value) {
    if (size <= 4) ((u32 *)registers)[lane] = value;
    else ((u64 *)registers)[lane] = value;
    if (size == 16) ((u64 *)registers)[LANES + lane] = value >> 64;
}

/* On a thread, puts off an op with no results whose lanes all lie in one region. False if it has done nothing. */
static __attribute__((noinline)) bool is_deferred(Warp *warp, const Op *op, u32 lanes, u32 size, Apply apply, u32 how) {
    enum { MOST_ELEMENTS = 8 };
    const u32 elements = NUMBER(ELEMENTS), width = elements * size;
    if (size > sizeof(u64) || elements > MOST_ELEMENTS || op->count != FIRST_RESULT + elements) return false;
    Access access;
    read_address(warp, op, 0, lanes, width, &access);
    Region *region = find_region(warp->launch->regions, access.addresses[__builtin_ctz(lanes)], width);
    if (!region || !defers(region) || lane_space(&access, __builtin_ctz(lanes)) != GLOBAL) return false;
    Update updates[LANES * MOST_ELEMENTS], *update = updates;
    EACH_OF(lanes) {
        const u64 offset = access.addresses[lane] - region->start;
        if (offset > region->size - width || access.addresses[lane] & (width - 1)) return false;
        for (u32 at = 0; at < elements; at++)
            *update++ = (Update){region->data + offset + at * size, read_lane(OPERAND(u8, FIRST_RESULT + at), size, lane)};
    }
    watcher_of(region, WRITES)->defer(region, apply, how, updates, update - updates);
    return true;
}

/* The expression gives what memory holds next, from `old`, from the value `b` and for `cas` from the value `c`. */
#define UPDATE(name, type, expression) UPDATE_THAT(0, name, type, expression)
#define UPDATE_THAT(traits, name, type, expression)                                                                     \
    INLINE type updated_##name(type old, type b, type c, bool is_global) { return (expression); }                      \
    static void apply_##name(const Update *updates, u32 count, u32 how) {                                              \
        for (const Update *update = updates; update < updates + count; update++)                                       \
            *(type *)update->cell = updated_##name(*(type *)update->cell, update->value, 0, true);                     \
    }                                                                                                                  \
    OP(name) {                                                                                                         \
        const int elements = NUMBER(ELEMENTS), results = NUMBER(RESULT_COUNT), first = FIRST_RESULT + results;         \
        if (!results && warp->launch->is_on_thread && is_deferred(warp, op, lanes, sizeof(type), apply_##name, traits)) \
            return NEXT;                                                                                               \
        Access access;                                                                                                 \
        const int status = reach(warp, op, 0, lanes, elements * sizeof(type), READS_AND_WRITES, &access);              \
        if (status) return status;                                                                                     \
        EACH_OF(lanes) for (int at = 0; at < elements; at++) {                                                         \
            type *cell = (type *)access.pointers[lane] + at;                                                           \
            const type old = *cell, b = read_lane(OPERAND(u8, first + at), sizeof(type), lane);                        \
            const type c = read_lane(OPERAND(u8, op->count - 1), sizeof(type), lane);                                  \
            if ((*cell = updated_##name(old, b, c, lane_space(&access, lane) == GLOBAL)) != old)                       \
                note_write(warp, &access, lane);                                                                       \
            if (at >= results) continue;                                                                               \
            write_lane(OPERAND(u8, FIRST_RESULT + at), sizeof(type), lane, old);                                       \
            note_poll(warp, (u64)old ^ (uintptr_t)cell << 16);                                                         \
        }                                                                                                              \
        return NEXT;                                                                                                   \
    }

#define INTEGER_UPDATES(bits)                                                                                          \
    UPDATE_THAT(COMMUTES, add_b##bits, u##bits, old + b)                                                               \
    UPDATE_THAT(COMMUTES, and_b##bits, u##bits, old & b)                                                               \
    UPDATE_THAT(COMMUTES, or_b##bits, u##bits, old | b)                                                                \
    UPDATE_THAT(COMMUTES, xor_b##bits, u##bits, old ^ b)                                                               \
    UPDATE_THAT(COMMUTES, min_u##bits, u##bits, LEAST(old, b))                                                         \
    UPDATE_THAT(COMMUTES, max_u##bits, u##bits, MOST(old, b))                                                          \
    UPDATE_THAT(COMMUTES, min_s##bits, i##bits, LEAST(old, b))                                                         \
    UPDATE_THAT(COMMUTES, max_s##bits, i##bits, MOST(old, b))

#define EXCHANGES(bits)                                                                                                \
    UPDATE(exch_b##bits, u##bits, b)                                                                                   \
    UPDATE(cas_b##bits, u##bits, old == b ? c : old)

#define HALF_UPDATE(update, name, fraction)                                                                            \
    UPDATE(update##_##name, u16, update##_half(old, b, fraction))                                                      \
    UPDATE(update##_##name##x2, u32, update##_half(old, b, fraction) | (u32)update##_half(old >> 16, b >> 16, fraction) << 16)
#define HALF_UPDATES(update) HALF_UPDATE(update, f16, 10) HALF_UPDATE(update, bf16, 7)

INTEGER_UPDATES(32)
INTEGER_UPDATES(64)
EXCHANGES(16)
EXCHANGES(32)
EXCHANGES(64)
EXCHANGES(128)
UPDATE(inc_b32, u32, old >= b ? 0 : old + 1)
UPDATE(dec_b32, u32, old == 0 || old > b ? b : old - 1)
/* Only global memory flushes denormals. */
UPDATE(add_f32, u32, add_f32(old, b, is_global))
UPDATE(add_f64, u64, add_f64(old, b, is_global))
HALF_UPDATES(add)
HALF_UPDATES(min)
HALF_UPDATES(max)
