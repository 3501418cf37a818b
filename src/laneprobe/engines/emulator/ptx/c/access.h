/* Turns addresses into host pointers. No op touches memory in any other way. */
#pragma once

#include "undefined.h"

/* A generic address of shared, local or parameter memory is its offset in a window of 4 GiB. */
#define WINDOW(space) (0x200000000000ull + ((u64)(space) << 32))
/* The top byte of a shared address is the rank of its block in the cluster, as on the GPU. */
enum { RANK_SHIFT = 24 };
/* `Instruction.address` makes three operands: the base, the offset, and the space with this flag for a 64-bit base. */
enum { WIDE_BASE = 8, ADDRESS_OPERANDS = 3 };

typedef struct {
    u64 addresses[LANES];
    u8 *pointers[LANES];
    u32 lanes, space, width;
} Access;

/* The space of a generic address. Unless that is GLOBAL, the low 32 bits are the address within it. */
INLINE u32 space_of(u64 generic) {
    const u64 window = (generic - WINDOW(0)) >> 32;
    return window >= SHARED && window <= PARAMETER ? window : GLOBAL;
}

/* The shared address at which the warp's own block starts. */
INLINE u32 own_shared(const Warp *warp) { return warp->block->rank * warp->launch->addresses_have_ranks << RANK_SHIFT; }

/* The same place in another block of the cluster. The address may be generic. */
INLINE u64 in_block(u64 address, u32 rank) { return (address & ~(0xFFull << RANK_SHIFT)) | (u32)(rank << RANK_SHIFT); }

INLINE int require_aligned(Warp *warp, int lane, u64 address, u32 alignment) {
    if (!(address & (alignment - 1))) return NEXT;
    return fail(warp, MISALIGNED, lane, "has a misaligned address, %u bytes past a multiple of %u",
                (u32)address & (alignment - 1), alignment);
}

/* Whether each lane's address is `width` after the one before. */
INLINE bool are_adjacent(const u64 *addresses, u64 width) {
    if (addresses[LANES - 1] - addresses[0] != (LANES - 1) * width) return false;
    Pairs4 differs = {0}, expected = (Pairs4){0, width, 2 * width, 3 * width} + addresses[0];
    _Pragma("GCC unroll 8") for (int lane = 0; lane < LANES; lane += 4, expected += 4 * width)
        differs |= (Pairs4)EIGHT(addresses + lane) ^ expected;
    return is_zero((Words8 *)&differs);
}

/* Starts an access from the address whose operands begin at `index`. */
INLINE void read_address(const Warp *warp, const Op *op, int index, u32 lanes, u32 width, Access *restrict access) {
    const i64 offset = NUMBER(index + 1);
    access->lanes = lanes, access->width = width, access->space = NUMBER(index + 2) & ~WIDE_BASE;
    if (NUMBER(index + 2) & WIDE_BASE) {
        const u64 *base = OPERAND(u64, index);
        EACH_LANE access->addresses[lane] = base[lane] + offset;
    } else {
        const u32 *base = OPERAND(u32, index);
        EACH_LANE access->addresses[lane] = base[lane] + (u32)offset;
    }
}

/* Finds `size` bytes for one lane. Unless it gives NEXT, the op must return that, having changed nothing: the op
   runs again if the address proves to lie in an allocation that was not yet known.

   `direction` is READS or WRITES. It is READS_AND_WRITES for an op that raises the launch's `version` itself, and only
   if it really changes memory. */
static __attribute__((unused)) int resolve_bytes(Warp *warp, int lane, u32 space, u64 address, u64 size, u32 direction,
                                                 u8 **pointer) {
    Launch *launch = warp->launch;
    if (space == GENERIC) space = space_of(address);
    if (space == GLOBAL) {
        Region *region = find_region(launch->regions, address, size);
        if (!region) {
            launch->detail = address;
            return fail(warp, WILD_ADDRESS, lane, "%s %llu bytes", direction == READS ? "reads" : "writes", (unsigned long long)size);
        }
        before_access(region, address - region->start, size, direction);
        launch->version += direction == WRITES;
        *pointer = region->data + (address - region->start);
        return NEXT;
    }
    u64 offset = (u32)address, start = 0, end = launch->parameter_bytes;
    u8 *memory = launch->parameters;
    if (space == LOCAL) memory = warp->local + (u64)lane * launch->stack_bytes, end = launch->stack_bytes;
    if (space == SHARED) {
        const Block *block = warp->block;
        const u32 rank = offset >> RANK_SHIFT;
        if (launch->addresses_have_ranks && rank < launch->cluster_size)
            block += (i64)rank - block->rank, offset = in_block(offset, 0);
        memory = block->shared, start = launch->shared_start, end = launch->shared_end;
    }
    if (offset + size > end) {
        launch->detail = offset - start;
        return fail(warp, space == SHARED ? OUTSIDE_SHARED : ILLEGAL_ADDRESS, lane, "%s at byte %d of %s, which holds %d bytes",
                    direction == READS ? "reads" : "writes", (i32)(offset - start),
                    space == SHARED  ? "the block's shared memory"
                    : space == LOCAL ? "the thread's local memory"
                                     : "the kernel's parameter space",
                    (i32)(end - start));
    }
    *pointer = memory + offset;
    if (space == SHARED && direction == WRITES && launch->tracks_shared) memset(*pointer + end, 1, size);
    return NEXT;
}

static __attribute__((noinline, unused)) int resolve_each(Warp *warp, Access *access, u32 direction) {
    EACH_OF(access->lanes) {
        const u64 address = access->addresses[lane];
        if (require_aligned(warp, lane, address, access->width)) return FAILED;
        const int status = resolve_bytes(warp, lane, access->space, address, access->width, direction, &access->pointers[lane]);
        if (status) return status;
    }
    return NEXT;
}

/* Finds each lane's pointer, as `resolve_bytes` does. An address must be a multiple of the width. Most accesses have
   all their lanes in one stretch of memory, and are checked for all lanes at once. */
static __attribute__((unused)) int resolve(Warp *warp, Access *restrict access, u32 direction) {
    if (!access->lanes) return NEXT;
    Launch *launch = warp->launch;
    const u64 *addresses = access->addresses, first = addresses[__builtin_ctz(access->lanes)];
    const u32 space = access->space == GENERIC ? space_of(first) : access->space, lanes = access->lanes;
    u64 start = access->space == GENERIC ? WINDOW(space) : 0, size = launch->parameter_bytes, stride = 0;
    u8 *memory = launch->parameters;
    Region *region = NULL;
    if (space == GLOBAL) {
        if (!(region = find_region(launch->regions, first, access->width))) return resolve_each(warp, access, direction);
        start = region->start, size = region->size, memory = region->data;
    } else if (space == SHARED) start += own_shared(warp), size = launch->shared_end, memory = warp->block->shared;
    else if (space == LOCAL) size = stride = launch->stack_bytes, memory = warp->local;
    const u64 last = size - access->width, low_bits = access->width - 1;
    u64 wrong = 0;
    EACH_LANE {
        const u64 offset = addresses[lane] - start;
        wrong |= ((offset | (last - offset)) >> 63 | (addresses[lane] & low_bits)) & -(u64)HAS_LANE(lanes, lane);
        access->pointers[lane] = (u8 *)((uintptr_t)memory + offset);
    }
    if (wrong) return resolve_each(warp, access, direction);
    if (space == SHARED && direction == WRITES && launch->tracks_shared) EACH_OF(lanes) memset(access->pointers[lane] + size, 1, access->width);
    if (stride) EACH_OF(lanes) access->pointers[lane] += lane * stride;
    if (!region) return NEXT;
    if (watcher_of(region, direction)) {
        u64 offsets[LANES];
        EACH_LANE offsets[lane] = addresses[lane] - start;
        watcher_of(region, direction)->note_lanes(region, offsets, lanes, access->width, direction);
    } else if (direction != READS && region->backup) EACH_OF(lanes) save_before_write(region, addresses[lane] - start, access->width);
    launch->version += direction == WRITES;
    return NEXT;
}

INLINE u32 lane_space(const Access *access, int lane) {
    return access->space == GENERIC ? space_of(access->addresses[lane]) : access->space;
}

static __attribute__((noinline, unused)) void track_reads(Warp *warp, const Op *op, const Access *access, u32 direction) {
    EACH_OF(access->lanes)
        if (lane_space(access, lane) == SHARED)
            track_shared(warp, op, access->pointers[lane], in_block(access->addresses[lane], 0), access->width, direction);
}

/* Reads and resolves the address whose operands begin at `index`. */
INLINE int reach(Warp *warp, const Op *op, int index, u32 lanes, u32 width, u32 direction, Access *access) {
    read_address(warp, op, index, lanes, width, access);
    const int status = resolve(warp, access, direction);
    if (!status && direction != WRITES && warp->launch->tracks_shared && access->space != GLOBAL) track_reads(warp, op, access, direction);
    return status;
}

/* For an op that resolved with READS_AND_WRITES, and has changed what a lane points to. */
INLINE void note_write(Warp *warp, const Access *access, int lane) {
    warp->launch->version += lane_space(access, lane) == GLOBAL;
}

/* Tells the machine of resolved bytes that a bulk operation moves. The top byte of a shared address becomes its rank
   XOR the warp's own, so it is 0 in the warp's block. */
INLINE void report_range(Warp *warp, u32 space, u64 address, u64 bytes) {
    if (!is_observed(&warp->origin)) return;
    if (space == GLOBAL) {
        const Region *region = find_region(warp->launch->regions, address, bytes);
        observe_range(&warp->origin, GLOBAL_SPACE, region->device_address + (address - region->start), bytes);
    } else observe_range(&warp->origin, SHARED_SPACE, (u32)address ^ own_shared(warp), bytes);
}

/* As `note_poll`, for what an op has read. */
INLINE void note_polled_bytes(Warp *warp, const u8 *pointer, u32 size) {
    u64 seen = 0;
    for (u32 at = 0; at < size; at++) seen = seen * 257 + pointer[at];
    note_poll(warp, seen ^ (uintptr_t)pointer << 16);
}
