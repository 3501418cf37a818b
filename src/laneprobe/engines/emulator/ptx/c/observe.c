/* The ops that hand a warp's work to the machine's observer. families/observe.py gives their operands. */

#include "ptx.h"

#include "access.h"
#include "mbarrier.h"

/* Every op but `count_instructions` starts with these. A pointer takes two numbers. */
enum { MODEL, CONDITION = 2, ID, COUNT, OWN };
enum { ADDRESS = OWN, RULE = ADDRESS + ADDRESS_OPERANDS, SHARED_SITE = RULE + 2, USED_LANES, ALIGNMENT, SIZE, ELEMENT, VALUES };
/* Lanes that lie within this distance of the first are counted as they are. */
enum { NEAR = 1 << 29 };
enum { PAGE = 4096 };

#define POINTER(type, index) ((type *)((u32)NUMBER(index) | (uintptr_t)(u32)NUMBER((index) + 1) << 32))
#define UNIFORM(index) (OPERAND(u32, index)[__builtin_ctz(lanes)])

/* Leaves the lanes that meet the condition, and lets Python take the events that are due. */
#define BEGIN                                                                                       \
    if (!(lanes &= PREDICATE(CONDITION))) return NEXT;                                              \
    if (are_events_due(warp->origin.observer)) return fail(warp, NEEDS_ATTENTION, -1, "%s", "")

static Event *emit_plain(Warp *warp, const Op *op, const Event *model, u32 lanes) {
    Event *event = emit(&warp->origin, model, lanes);
    if (event) event->id = UNIFORM(ID), event->count = UNIFORM(COUNT);
    return event;
}

/* Packs the elements that each lane stores into words. One of 128 bits has its low half first. */
static void add_values(const Warp *warp, const Op *op, const Events *events, Event *event) {
    const u32 size = NUMBER(ELEMENT), elements = op->count - VALUES;
    if (!events->values || !elements || size * elements > 4 * VALUE_WORDS) return;
    event->has_values = true;
    for (u32 at = 0; at < elements; at++) {
        const u32 *restrict element = OPERAND(u32, VALUES + at), shift = at * size % 4 * 8;
        u32 *restrict words = event_values(events, event, at * size / 4);
        if (size == 4) memcpy(words, element, LANES * sizeof *words);
        else if (size < 4) EACH_LANE words[lane] = (shift ? words[lane] : 0) | (element[lane] & ((1 << 8 * size) - 1)) << shift;
        else for (u32 word = 0; 4 * word < size; word++)
            EACH_LANE words[word * LANES + lane] = element[2 * (word / 2 * LANES + lane) + word % 2];
    }
}

static __attribute__((noinline)) void emit_access(Warp *warp, const Op *op, u32 space, i32 site, const LaneOffsets *lanes) {
    const Origin *origin = &warp->origin;
    const Event *model = POINTER(Event, MODEL);
    Event own = *model, *event;
    own.space = space, own.site = site;
    if (!(event = emit_plain(warp, op, &own, lanes->active))) return;
    u64 *addresses = event_addresses(origin->observer->events, event);
    if (lanes->exact) memcpy(addresses, lanes->exact, LANES * sizeof(u64));
    else put_addresses(addresses, lanes->base, lanes->offsets, 0);
    add_values(warp, op, origin->observer->events, event);
}

static void report(Warp *warp, const Op *op, u32 space, i32 site, const LaneOffsets *lanes) {
    const Origin *origin = &warp->origin;
    const Event *model = POINTER(Event, MODEL);
    if (!lanes->active) return;
    if (origin->is_measured && is_measured_site(origin->observer, site))
        count_access(origin, site, model->width, space == SHARED_SPACE ? POINTER(BankRule, RULE) : NULL, lanes);
    if (wants(origin->observer, model->kind)) emit_access(warp, op, space, site, lanes);
}

/* The usual global access, with all its lanes near the first and in one region. `added` is still to be added to each. */
static bool report_in_one_region(Warp *warp, const Op *op, const u64 *addresses, i64 added, u32 lanes) {
    const u64 first = addresses[__builtin_ctz(lanes)];
    const Region *region = find_region(warp->launch->regions, first + added, 1);
    if (!region) return false;
    const u64 inside = first + added - region->start;
    const u32 lowest = NEAR - LEAST(inside, NEAR), span = NEAR + LEAST(region->size - inside, NEAR) - lowest;
    const u32 width = POINTER(Event, MODEL)->width;
    u32 offsets[LANES];
    if (lanes == ALL_LANES && (LANES - 1) * width < region->size - inside && are_adjacent(addresses, width)) {
        EACH_EIGHT EIGHT(offsets + lane) = (Words8){0, 1, 2, 3, 4, 5, 6, 7} * width + (NEAR + lane * width);
    } else {
        Words8 outside = {0};
        EACH_EIGHT {
            const Words8 left = (Words8)((Pairs4)EIGHT(addresses + lane) - (first - NEAR));
            const Words8 right = (Words8)((Pairs4)EIGHT(addresses + lane + 4) - (first - NEAR));
            const Words8 low = SHUFFLED(left, right, 0, 2, 4, 6, 8, 10, 12, 14), mask = HAS_EIGHT(lanes, lane);
            const Words8 high = SHUFFLED(left, right, 1, 3, 5, 7, 9, 11, 13, 15);
            EIGHT(offsets + lane) = NEAR + ((low - NEAR) & mask), outside |= (high | ABOVE(low - lowest, span - 1)) & mask;
        }
        if (!is_zero(&outside)) return false;
        /* Scattered lanes miss the host's caches, and can do so while their cost is worked out. */
        if (offsets[1] - offsets[0] + PAGE > 2 * PAGE) EACH_LANE __builtin_prefetch(region->data + (inside + offsets[lane] - NEAR));
    }
    const LaneOffsets placed = {offsets, region->device_address + inside - NEAR, region->counted ? lanes : 0, NULL};
    report(warp, op, GLOBAL_SPACE, POINTER(Event, MODEL)->site, &placed);
    return true;
}

/* An aligned access never crosses a multiple of 16 MiB, so it costs the same with such stretches moved together. */
static int report_in_any_regions(Warp *warp, const Op *op, const u64 *addresses, u32 lanes) {
    enum { STRETCH_BITS = 24 };
    const Event *model = POINTER(Event, MODEL);
    u64 placed[LANES] = {0};
    u32 offsets[LANES];
    EACH_OF(lanes) {
        const Region *region = find_region(warp->launch->regions, addresses[lane], 1);
        warp->launch->detail = addresses[lane];
        if (!region) return fail(warp, WILD_ADDRESS, lane, "%s %u bytes", model->direction == READS ? "reads" : "writes", model->width);
        placed[lane] = addresses[lane] - region->start + region->device_address;
        if (!region->counted) lanes &= ~(1u << lane);
    }
    if (!lanes) return NEXT;
    EACH_LANE if (!HAS_LANE(lanes, lane)) placed[lane] = placed[__builtin_ctz(lanes)];
    EACH_LANE {
        u32 alike = 0;
        while ((placed[alike] ^ placed[lane]) >> STRETCH_BITS) alike++;
        offsets[lane] = alike << STRETCH_BITS | (placed[lane] & ((1 << STRETCH_BITS) - 1));
    }
    report(warp, op, GLOBAL_SPACE, model->site, &(LaneOffsets){offsets, 0, lanes, placed});
    return NEXT;
}

/* Another block's shared memory has no site. `added` is still to be added to each address. */
static void report_shared(Warp *warp, const Op *op, const u32 *addresses, u32 added, u32 lanes) {
    u32 given[LANES], offsets[LANES];
    Words8 ranks = {0};
    EACH_EIGHT ranks |= (EIGHT(given + lane) = (EIGHT(addresses + lane) + added) ^ own_shared(warp)) >> RANK_SHIFT;
    const u32 elsewhere = is_zero(&ranks) ? 0 : lanes & LANES_WHERE(given[lane] >> RANK_SHIFT), own = lanes & ~elsewhere;
    if (own) {
        const u32 first = given[__builtin_ctz(own)];
        EACH_EIGHT EIGHT(offsets + lane) = ((EIGHT(given + lane) - first) & HAS_EIGHT(own, lane)) + NEAR;
        report(warp, op, SHARED_SPACE, NUMBER(SHARED_SITE), &(LaneOffsets){offsets, (u64)first - NEAR, own, NULL});
    }
    if (elsewhere) report(warp, op, SHARED_SPACE, -1, &(LaneOffsets){given, 0, elsewhere, NULL});
}

INLINE u32 lanes_in(const Access *access, u32 space) {
    if (access->space != GENERIC) return access->space == space ? access->lanes : 0;
    return access->lanes & LANES_WHERE(space_of(access->addresses[lane]) == space);
}

/* Global memory goes first, as only that may have to run again. */
OP(observe_access) {
    const u32 *sizes = OPERAND(u32, SIZE);
    lanes &= NUMBER(USED_LANES) & (NUMBER(SIZE) < 0 ? -(u32)!!sizes[0] : LANES_WHERE(sizes[lane]));
    BEGIN;
    const bool is_plain = NUMBER(ADDRESS + 2) == (GLOBAL | WIDE_BASE) && !NUMBER(ALIGNMENT);
    if (is_plain && report_in_one_region(warp, op, OPERAND(u64, ADDRESS), NUMBER(ADDRESS + 1), lanes)) return NEXT;
    if (NUMBER(ADDRESS + 2) == SHARED && !NUMBER(ALIGNMENT))
        return report_shared(warp, op, OPERAND(u32, ADDRESS), NUMBER(ADDRESS + 1), lanes), NEXT;
    Access access;
    read_address(warp, op, ADDRESS, lanes, 0, &access);
    if (NUMBER(ALIGNMENT)) EACH_LANE access.addresses[lane] &= -(u64)NUMBER(ALIGNMENT);
    const u32 global = lanes_in(&access, GLOBAL), shared = lanes_in(&access, SHARED), local = lanes_in(&access, LOCAL);
    if (global && !report_in_one_region(warp, op, access.addresses, 0, global)) {
        const int status = report_in_any_regions(warp, op, access.addresses, global);
        if (status) return status;
    }
    u32 offsets[LANES];
    EACH_LANE offsets[lane] = access.addresses[lane];
    if (shared) report_shared(warp, op, offsets, 0, shared);
    report(warp, op, LOCAL_SPACE, -1, &(LaneOffsets){offsets, 0, local, NULL});
    return NEXT;
}

/* An event for each mbarrier that the lanes name. Its addresses are in shared memory. */
OP(observe_mbarriers) {
    enum { MBARRIER = ADDRESS + ADDRESS_OPERANDS };
    BEGIN;
    Access access, mbarriers;
    read_address(warp, op, ADDRESS, lanes, 0, &access), read_address(warp, op, MBARRIER, lanes, 0, &mbarriers);
    while (lanes) {
        const u32 mbarrier = mbarriers.addresses[__builtin_ctz(lanes)];
        const u32 alike = lanes & LANES_WHERE((u32)mbarriers.addresses[lane] == mbarrier);
        Event *event = emit_plain(warp, op, POINTER(Event, MODEL), alike);
        if (!event) break;
        event->space = SHARED_SPACE, event->id = mbarrier ^ own_shared(warp), event->phase = phase_at(warp, mbarrier);
        u64 *addresses = event_addresses(warp->origin.observer->events, event);
        EACH_LANE addresses[lane] = (u32)access.addresses[lane] ^ own_shared(warp);
        lanes &= ~alike;
    }
    return NEXT;
}

/* The next op gives its ranges to `observe_range`. */
OP(observe_bulk) {
    BEGIN;
    begin_bulk(&warp->origin, POINTER(Event, MODEL));
    return NEXT;
}

OP(observe_event) {
    BEGIN;
    emit_plain(warp, op, POINTER(Event, MODEL), lanes);
    return NEXT;
}

OP(observe_lanes) {
    enum { MODE = OWN, DISTANCE, BOUNDS };
    enum { OWN_LANE, UP, DOWN, BUTTERFLY, INDEXED };
    BEGIN;
    const Event *event = emit_plain(warp, op, POINTER(Event, MODEL), lanes);
    if (!event) return NEXT;
    u64 *sources = event_addresses(warp->origin.observer->events, event);
    const i32 *distances = OPERAND(i32, DISTANCE), *bounds = OPERAND(i32, BOUNDS), mode = NUMBER(MODE);
    EACH_LANE {
        const i32 by = distances[lane] & 31, segment = bounds[lane] >> 8 & 31;
        const i32 first = lane & segment, limit = first | (bounds[lane] & 31 & ~segment);
        const i32 source[] = {lane, lane - by, lane + by, lane ^ by, first | (by & ~segment)};
        sources[lane] = (mode == UP ? source[mode] >= limit : source[mode] <= limit) ? source[mode] : lane;
    }
    return NEXT;
}

OP(observe_visit) {
    BEGIN;
    observe_visit(&warp->origin, POINTER(Event, MODEL), lanes);
    return NEXT;
}

OP(count_instructions) {
    count_instructions(warp->origin.observer, NUMBER(0), NUMBER(1), 1);
    return NEXT;
}
