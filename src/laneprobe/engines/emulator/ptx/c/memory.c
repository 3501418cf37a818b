/* Loads and stores. The address is followed by a load's flag that it may poll, and then by the data's registers. */

#include "ptx.h"

#include "access.h"

/* Where a lane's element of `size` bytes lies in a register. One of 16 bytes is two of 8. */
INLINE u8 *element_of(u8 *registers, int size, int lane) { return registers + MOST(size, 4) * lane; }

INLINE void load_element(u8 *goal, const u8 *origin, int size, bool is_signed) {
    u64 value = 0;
    memcpy(&value, origin, size);
    if (is_signed) value = size == 1 ? (i8)value : (i16)value;
    memcpy(goal, &value, MOST(size, 4));
}

/* How an op's data lies in registers. With these as constants, the compiler unrolls and vectorises the copies. */
typedef struct {
    int count, size;
    bool is_signed, loads;
} Shape;

INLINE void transfer_lane(u8 *const *registers, Shape shape, int lane, u8 *pointer) {
#pragma GCC unroll 4
    for (int at = 0; at < shape.count; at++) {
        u8 *element = element_of(registers[at], shape.size, lane), *cell = pointer + at * shape.size;
        if (shape.loads) load_element(element, cell, shape.size, shape.is_signed);
        else memcpy(cell, element, shape.size);
    }
}

/* For all lanes, at these offsets, or with none each after the one before. */
INLINE void transfer_all(u8 *const *registers, Shape shape, u8 *start, const u32 *offsets) {
    const int width = shape.count * shape.size;
    if (shape.size == 4 && shape.count > 1)
        shape.loads ? load_words(shape.count, start, offsets, (u32 **)registers) : store_words(shape.count, start, offsets, (u32 **)registers);
    else if (offsets) _Pragma("GCC unroll 4") EACH_LANE transfer_lane(registers, shape, lane, start + offsets[lane]);
    else INDEPENDENT EACH_LANE transfer_lane(registers, shape, lane, start + lane * width);
}

/* Whether a shared access with a base of 32 bits is right. If so, it has these offsets. */
static __attribute__((noinline)) bool is_in_shared(const Warp *warp, const Op *op, u32 lanes, u32 width, u32 *restrict offsets) {
    const u32 *base = OPERAND(u32, 0), added = NUMBER(1) - own_shared(warp), last = warp->launch->shared_end - width;
    Words8 wrong = {0};
    EACH_EIGHT {
        const Words8 eight = EIGHT(offsets + lane) = (EIGHT(base + lane) + added) & HAS_EIGHT(lanes, lane);
        wrong |= ABOVE(eight, last) | (eight & (width - 1));
    }
    return is_zero(&wrong);
}

/* Where a global access starts, if it is right and each lane follows the one before. */
static __attribute__((noinline)) u8 *start_of_run(Warp *warp, const Op *op, u32 width, bool loads) {
    const u64 *base = OPERAND(u64, 0), address = base[0] + NUMBER(1);
    Region *region = address & (width - 1) || !are_adjacent(base, width) ? NULL : find_region(warp->launch->regions, address, LANES * width);
    if (!region) return NULL;
    before_access(region, address - region->start, LANES * width, loads ? READS : WRITES), warp->launch->version += !loads;
    u8 *start = region->data + (address - region->start);
    prefetch_ahead(start, LANES * width);
    return start;
}

/* The quick ways for the commonest accesses. False if it has done nothing. */
INLINE bool transfer_plainly(Warp *warp, const Op *op, u32 lanes, u8 *const *registers, Shape shape) {
    const u32 width = shape.count * shape.size;
    u32 offsets[LANES];
    u8 *start = warp->block->shared;
    if (NUMBER(2) == SHARED && is_in_shared(warp, op, lanes, width, offsets)) {
        if (warp->launch->tracks_shared)
            EACH_OF(lanes) track_shared(warp, op, start + offsets[lane], offsets[lane], width, shape.loads ? READS : WRITES);
        if (lanes == ALL_LANES) transfer_all(registers, shape, start, offsets);
        else EACH_OF(lanes) transfer_lane(registers, shape, lane, start + offsets[lane]);
        return true;
    }
    if (NUMBER(2) != (GLOBAL | WIDE_BASE) || lanes != ALL_LANES || !(start = start_of_run(warp, op, width, shape.loads))) return false;
    transfer_all(registers, shape, start, NULL);
    return true;
}

/* These two are all that other accesses do beside copying. `before` is for a store that is watched. */
static __attribute__((noinline)) int begin(Warp *warp, const Op *op, u32 lanes, u32 width, bool loads, Access *access, u8 before[][64]) {
    const bool is_watched = !loads && warp->launch->watching;
    const int status = reach(warp, op, 0, lanes, width, loads ? READS : is_watched ? READS_AND_WRITES : WRITES, access);
    if (status) return status;
    if (is_watched) EACH_OF(lanes) memcpy(before[lane], access->pointers[lane], width);
    return NEXT;
}

static __attribute__((noinline)) int end(Warp *warp, bool loads, const Access *access, u8 before[][64]) {
    EACH_OF(access->lanes)
        if (loads) note_polled_bytes(warp, access->pointers[lane], access->width);
        else if (memcmp(before[lane], access->pointers[lane], access->width)) note_write(warp, access, lane);
    return NEXT;
}

INLINE int transfer(Warp *warp, const Op *op, u32 lanes, int first, Shape shape, bool is_common) {
    u8 *registers[8], before[LANES][64];
    const bool is_halved = (u32)shape.count > op->count - first;
    for (int at = 0; at < shape.count; at++) registers[at] = is_halved ? OPERAND(u8, first) + at * 8 * LANES : OPERAND(u8, first + at);
    const bool is_noted = shape.loads ? NUMBER(ADDRESS_OPERANDS) : warp->launch->watching;
    if (is_common && !is_noted && transfer_plainly(warp, op, lanes, registers, shape)) return NEXT;
    Access access;
    const int status = begin(warp, op, lanes, shape.count * shape.size, shape.loads, &access, before);
    if (status) return status;
    EACH_OF(lanes) transfer_lane(registers, shape, lane, access.pointers[lane]);
    return is_noted ? end(warp, shape.loads, &access, before) : NEXT;
}

INLINE int move(Warp *warp, const Op *op, u32 lanes, int first, int size, bool is_signed, bool loads) {
    const int count = op->count - first;
#define AS(count, size, is_common) transfer(warp, op, lanes, first, (Shape){count, size, is_signed, loads}, is_common)
    if (size == 16) return AS(2, 8, false);
    if (count == 1) return AS(1, size, true);
    if (count == 2 && size >= 4) return AS(2, size, true);
    return count == 4 && size == 4 ? AS(4, 4, true) : AS(count, size, false);
}

#define LOAD(name, size, is_signed)                                                                                    \
    OP(load_##name) { return move(warp, op, lanes, ADDRESS_OPERANDS + 1, size, is_signed, true); }
#define LOAD_AND_STORE(bits)                                                                                           \
    LOAD(b##bits, bits / 8, false)                                                                                     \
    OP(store_b##bits) { return move(warp, op, lanes, ADDRESS_OPERANDS, bits / 8, false, false); }

LOAD(s8, 1, true)
LOAD(s16, 2, true)
LOAD_AND_STORE(8)
LOAD_AND_STORE(16)
LOAD_AND_STORE(32)
LOAD_AND_STORE(64)
LOAD_AND_STORE(128)

/* The operands of these two are the result, and the offset of a kernel's parameter. */
OP(parameter32) {
    const u32 value = *(const u32 *)(warp->launch->parameters + NUMBER(1));
    WRITE(u32, 0, value);
    return NEXT;
}

OP(parameter64) {
    const u64 value = *(const u64 *)(warp->launch->parameters + NUMBER(1));
    WRITE(u64, 0, value);
    return NEXT;
}

OP(nothing) { return NEXT; }

OP(create_policy) {
    WRITE(u64, 0, 0);
    return NEXT;
}
