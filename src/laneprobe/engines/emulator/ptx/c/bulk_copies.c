/* TMA: bulk copies of plain bytes and of a tensor's boxes, with their reductions. A copy is done when it is issued. */

#include "ptx.h"

#include "access.h"
#include "mbarrier.h"
#include "reductions.h"
#include "swizzle.h"

enum { MOST_DIMENSIONS = 5, MOST_BOX_SIZE = 256, MAP_BYTES = 128, MAP_ALIGNMENT = 64, BOX_ALIGNMENT = 128 };

/* As tensor_map.py packs it. */
typedef struct {
    u64 address;
    u8 type, last_axis, unused, interleave, swizzle, fills_with_nan;
    u16 pixels; /* 0 but in im2col mode */
    u64 strides[MOST_DIMENSIONS - 1], sizes[MOST_DIMENSIONS];
    u16 box[MOST_DIMENSIONS];
    u8 steps[MOST_DIMENSIONS];
    i16 lower_corner[MOST_DIMENSIONS - 2], upper_corner[MOST_DIMENSIONS - 2];
} TensorMap;

/* The operands of a copy. One side of a box is the address of its map, and its coordinates replace the size. */
enum { GOAL, SOURCE = GOAL + ADDRESS_OPERANDS, MBARRIER = SOURCE + ADDRESS_OPERANDS };
enum { SIGNALS = MBARRIER + ADDRESS_OPERANDS, IS_MULTICAST, RANKS, UPDATE, TYPE, IS_IM2COL, OFFSETS };
enum { SIZE = OFFSETS + MOST_DIMENSIONS - 2 };

/* One lane's copy to one place. */
typedef struct {
    Warp *warp;
    const Op *op;
    int lane;
    bool is_rehearsal; /* then it only checks its addresses, so that the op can fail before it has changed anything */
    bool is_repeat;    /* a multicast reads its source only once */
    u64 goal, source;
    u32 goal_space, source_space, bytes;
} Copy;

static int locate(const Copy *copy, u32 space, u64 address, u64 bytes, u32 direction, u8 **pointer) {
    const int status = resolve_bytes(copy->warp, copy->lane, space, address, bytes, direction, pointer);
    if (!status && !copy->is_rehearsal && !(copy->is_repeat && direction == READS))
        report_range(copy->warp, space, address, bytes);
    return status;
}

static int copy_bytes(Copy *copy) {
    Warp *warp = copy->warp;
    const Op *op = copy->op;
    u8 *goal, *source;
    int status;
    if ((copy->bytes = OPERAND(u32, SIZE)[copy->lane]) % CHUNK)
        return fail(warp, ILLEGAL_ADDRESS, copy->lane, "copies %u bytes, which is no multiple of %d", copy->bytes,
                    CHUNK);
    if (!copy->bytes) return NEXT;
    if ((status = require_aligned(warp, copy->lane, copy->goal, CHUNK)) ||
        (status = require_aligned(warp, copy->lane, copy->source, CHUNK)) ||
        (status = locate(copy, copy->source_space, copy->source, copy->bytes, READS, &source)) ||
        (status = locate(copy, copy->goal_space, copy->goal, copy->bytes, WRITES, &goal)))
        return status;
    if (!copy->is_rehearsal) reduce(NUMBER(UPDATE), NUMBER(TYPE), goal, source, copy->bytes);
    return NEXT;
}

static bool has_update(u32 update, u32 type) {
    const bool is_integer = type >= AS_U32 && type <= AS_S64;
    if (update == ADD) return type >= AS_U32 && type != AS_S64;
    return update == REPLACE || is_integer || ((update == MIN || update == MAX) && (type == AS_F16 || type == AS_BF16));
}

static int read_map(const Copy *copy, u64 address, TensorMap *map) {
    Warp *warp = copy->warp;
    const Op *op = copy->op;
    const int axes = op->count - SIZE;
    u8 *bytes;
    int status;
    if ((status = require_aligned(warp, copy->lane, address, MAP_ALIGNMENT)) ||
        (status = resolve_bytes(warp, copy->lane, GENERIC, address, MAP_BYTES, READS, &bytes)))
        return status;
    memcpy(map, bytes, sizeof *map);
    bool is_valid =
        map->type < TYPES && map->swizzle <= 3 && map->last_axis < MOST_DIMENSIONS && map->address % CHUNK == 0;
    for (int axis = 0; is_valid && axis <= map->last_axis; axis++)
        is_valid = map->box[axis] - 1u < MOST_BOX_SIZE && map->steps[axis] && !(axis && map->strides[axis - 1] % CHUNK);
    if (is_valid && map->interleave)
        return fail(warp, TRAPPED, copy->lane, "needs an interleaved tensor, which the emulator does not implement");
    const u32 row = is_valid ? map->box[0] * bytes_of(map->type) : 0;
    if (!is_valid || row % CHUNK || (map->swizzle && row > CHUNK << map->swizzle))
        return fail(warp, TRAPPED, copy->lane, "has a tensor map that is not valid");
    if (NUMBER(IS_IM2COL) != (map->pixels != 0))
        return fail(warp, TRAPPED, copy->lane, "has a tensor map that is %sfor im2col mode", map->pixels ? "" : "not ");
    if (!has_update(NUMBER(UPDATE), map->type))
        return fail(warp, TRAPPED, copy->lane, "has a tensor map whose type of element lacks this reduction");
    if (map->last_axis + 1 == axes) return NEXT;
    return fail(warp, TRAPPED, copy->lane, "has %d coordinates for a tensor of %d dimensions", axes,
                map->last_axis + 1);
}

/* The way through a box's rows. Along each axis it goes up to `end`, and then starts again from `first`. */
typedef struct {
    struct {
        i64 at, first, end, offset;
    } axes[MOST_DIMENSIONS];
    u64 rows;
} Walk;

/* A tiled box starts at the coordinates. In im2col mode it is the image within the corners, and they lie inside it. */
static Walk start_walk(const Copy *copy, const TensorMap *map) {
    const Warp *warp = copy->warp;
    const Op *op = copy->op;
    Walk walk = {.rows = MOST(map->pixels, 1)};
    for (int axis = 0; axis <= map->last_axis; axis++) {
        const i64 at = OPERAND(i32, SIZE + axis)[copy->lane];
        i64 first = at, end = at + map->box[axis], offset = 0;
        if (axis && !map->pixels) walk.rows *= (map->box[axis] + map->steps[axis] - 1) / map->steps[axis];
        else if (axis && axis < map->last_axis) {
            first = map->lower_corner[axis - 1], end = map->sizes[axis] + map->upper_corner[axis - 1];
            offset = (u16)OPERAND(u32, OFFSETS + axis - 1)[copy->lane];
        } else if (axis) end = INT64_MAX;
        walk.axes[axis] = (__typeof__(walk.axes[0])){at, first, end, offset};
    }
    return walk;
}

/* Adds the place of the next row to `address`, and says whether the row lies in the tensor. */
static bool take_row(const TensorMap *map, Walk *walk, u64 *address) {
    bool is_inside = true, carries = true;
    for (int axis = 1; axis <= map->last_axis; axis++) {
        i64 *at = &walk->axes[axis].at;
        const u64 index = *at + walk->axes[axis].offset;
        is_inside &= index < map->sizes[axis], *address += index * map->strides[axis - 1];
        if (carries && (carries = (*at += map->steps[axis]) >= walk->axes[axis].end)) *at = walk->axes[axis].first;
    }
    return is_inside;
}

static void round_to_tf32(u32 *values, u32 count) {
    for (u32 at = 0; at < count; at++) {
        const bool is_nan = (values[at] & 0x7FFFFFFF) > 0x7F800000;
        values[at] = (is_nan ? 0x7FFFFFFF : values[at] + 0xFFF + (values[at] >> 13 & 1)) & 0xFFFFE000;
    }
}

static int copy_box(Copy *copy) {
    Warp *warp = copy->warp;
    const Op *op = copy->op;
    const bool loads = copy->goal_space == SHARED;
    TensorMap map;
    int status;
    if ((status = read_map(copy, loads ? copy->source : copy->goal, &map))) return status;
    const u32 element = bytes_of(map.type), row_bytes = map.box[0] * element, span = CHUNK << map.swizzle;
    const u32 shared_address = loads ? copy->goal : copy->source, pitch = MOST(row_bytes, span);
    Walk walk = start_walk(copy, &map);
    const i64 start = walk.axes[0].at, rows = walk.rows;
    for (int axis = 0; !loads && axis <= map.last_axis; axis++)
        if (walk.axes[axis].at < 0) return fail(warp, ILLEGAL_ADDRESS, copy->lane, "stores at a negative coordinate");
    if (start * element % CHUNK)
        return fail(warp, ILLEGAL_ADDRESS, copy->lane, "starts its box %d bytes into a row, which is no multiple of %d",
                    (i32)(start * element), CHUNK);
    u8 *shared;
    const u32 direction = loads ? WRITES : READS;
    if ((status = require_aligned(warp, copy->lane, shared_address, BOX_ALIGNMENT)) ||
        (status = resolve_bytes(warp, copy->lane, SHARED, shared_address, rows * pitch, direction, &shared)))
        return status;
    copy->bytes = rows * row_bytes;
    const i64 first = MOST(start, 0), end = LEAST(start + map.box[0], (i64)map.sizes[0]);
    for (u32 row = 0; row < rows; row++) {
        u64 address = map.address + first * element;
        u32 inside = take_row(&map, &walk, &address) && end > first ? (end - first) * element : 0;
        // A store ends with a whole chunk, even past the tensor's last column. A GPU's allocation has room for it.
        if (!loads && find_region(warp->launch->regions, address, inside + -inside % CHUNK)) inside += -inside % CHUNK;
        u8 *global = NULL;
        if (inside && (status = locate(copy, GLOBAL, address, inside, loads ? READS : WRITES, &global))) return status;
        if (copy->is_rehearsal) continue;
        u32 line[MOST_BOX_SIZE * 2];
        u8 *part = (u8 *)line + (inside ? (first - start) * element : 0);
        for (u32 at = 0; loads && inside < row_bytes && at < row_bytes / 4; at++)
            line[at] = map.fills_with_nan ? 0x7FF77FF7 : 0;
        if (loads && inside) memcpy(part, global, inside);
        if (loads && map.type >= AS_TF32) round_to_tf32((u32 *)part, inside / 4);
        for (u32 at = 0; at < row_bytes; at += CHUNK) {
            const u32 chunk = SWIZZLED((u32)(shared_address + row * pitch + at), (u32)span, 0);
            u8 *place = shared + (chunk - shared_address), *own = (u8 *)line + at;
            memcpy(loads ? place : own, loads ? own : place, CHUNK);
            if (row_bytes < pitch) report_range(warp, SHARED, chunk, CHUNK);
        }
        if (!loads && inside) reduce(NUMBER(UPDATE), map.type, global, part, inside);
    }
    if (row_bytes == pitch && !copy->is_rehearsal) report_range(warp, SHARED, shared_address, copy->bytes);
    return NEXT;
}

/* Tells the mbarrier at this address how many bytes have come. */
static int complete(const Copy *copy, u32 address) {
    u8 *mbarrier;
    int status;
    if ((status = require_aligned(copy->warp, copy->lane, address, sizeof(Mbarrier))) ||
        (status = resolve_bytes(copy->warp, copy->lane, SHARED, address, sizeof(Mbarrier), WRITES, &mbarrier)))
        return status;
    return signal_mbarrier(copy->warp, copy->lane, (Mbarrier *)mbarrier, 0, -(i64)copy->bytes);
}

/* Makes each lane's copy, for each block of a multicast. */
static int copy_all(Warp *warp, const Op *op, u32 lanes, int (*make)(Copy *)) {
    Access goals, sources, mbarriers;
    read_address(warp, op, GOAL, lanes, 0, &goals), read_address(warp, op, SOURCE, lanes, 0, &sources);
    read_address(warp, op, MBARRIER, lanes, 0, &mbarriers);
    for (int is_rehearsal = 1; is_rehearsal >= 0; is_rehearsal--) EACH_OF(lanes) {
        Copy copy = {warp, op, lane, is_rehearsal, .goal = goals.addresses[lane], .source = sources.addresses[lane],
                     .goal_space = goals.space, .source_space = sources.space};
        u32 mbarrier = mbarriers.addresses[lane];
        for (u32 ranks = NUMBER(IS_MULTICAST) ? (u16)OPERAND(u32, RANKS)[lane] : 1; ranks; ranks &= ranks - 1) {
            const u32 rank = __builtin_ctz(ranks);
            if (NUMBER(IS_MULTICAST)) copy.goal = in_block(copy.goal, rank), mbarrier = in_block(mbarrier, rank);
            if (NUMBER(SIGNALS)) begin_copy(&warp->origin, lane, mbarrier ^ own_shared(warp), phase_at(warp, mbarrier));
            else begin_copy(&warp->origin, lane, 0, 0);
            int status = make(&copy);
            if (!status && NUMBER(SIGNALS) && !is_rehearsal) status = complete(&copy, mbarrier);
            if (status) return status;
            copy.is_repeat = true;
        }
    }
    return NEXT;
}

OP(copy_bytes) { return copy_all(warp, op, lanes, copy_bytes); }

OP(copy_box) { return copy_all(warp, op, lanes, copy_box); }

/* The map's address, the place of the field in it, the field's size, and the value. */
OP(replace_field) {
    enum { PLACE = ADDRESS_OPERANDS, FIELD_BYTES, VALUE };
    Access access;
    const int status = reach(warp, op, 0, lanes, MAP_BYTES, WRITES, &access);
    if (status) return status;
    EACH_OF(lanes) memcpy(access.pointers[lane] + NUMBER(PLACE), &OPERAND(u64, VALUE)[lane], NUMBER(FIELD_BYTES));
    return NEXT;
}

/* The warp copies a map from shared to global memory. */
OP(publish_map) {
    WAIT_FOR_WHOLE_WARP;
    Access goal, source;
    int status;
    if ((status = reach(warp, op, GOAL, lanes, MAP_BYTES, WRITES, &goal)) ||
        (status = reach(warp, op, SOURCE, lanes, MAP_BYTES, READS, &source)))
        return status;
    EACH_OF(lanes) memcpy(goal.pointers[lane] + 4 * lane, source.pointers[lane] + 4 * lane, 4);
    return NEXT;
}
