/* Checks the lanes of one access, and records the races. */

enum { MOST_RACES = TABLE / 2 };

static u32 operation_of(Detector *detector, const Event *event, bool is_scattered) {
    RaceResults *results = &detector->results;
    const u64 number = (u64)event->instruction * 4 + 2 * (event->space == SHARED_SPACE) + (event->direction != READS);
    if (number >= results->operation_count) {
        const u64 count = results->operation_count, grown = 2 * number + 64;
        if (grown >> 23) give_up(detector);
        results->operations = resized(detector, results->operations, grown * sizeof(RaceOperation));
        memset(results->operations + count, 0, (grown - count) * sizeof(RaceOperation)), results->operation_count = grown;
    }
    RaceOperation *operation = &results->operations[number];
    const u8 lane = event->is_bulk ? event->lane : (u32)__builtin_ctzll(event->active);
    if (!operation->waves) *operation = (RaceOperation){event->instruction, event->width, 0, event->space, event->direction, false, lane, false};
    operation->waves |= 1u << event->wave, operation->is_scattered |= is_scattered && !event->is_bulk;
    if (operation->lane != lane) operation->lane = UINT8_MAX;
    return number;
}

static Party party_of(const Detector *detector, const Access *access, i32 lane) {
    const u32 *id = detector->records[block_number(detector, access->wave)].id;
    return (Party){{id[0], id[1], id[2]}, wave_index(detector, access->wave), lane, access->operation};
}

/* Counts a lane's race. `other_lane` is -1 if it is not known. */
static void record(Detector *detector, const Current *current, u32 lane, u64 address, const Access *other, i32 other_lane, u32 need) {
    RaceResults *results = &detector->results;
    const Access *own = &current->access;
    RaceRow *row = NULL;
    u32 slot = hashed((u64)own->operation << 32 | other->operation << 4 | need);
    for (; detector->race_numbers[slot]; slot = (slot + 1) % TABLE) {
        row = &results->races[detector->race_numbers[slot] - 1];
        if (row->later.operation == own->operation && row->earlier.operation == other->operation && row->need == need) break;
    }
    if (current->is_shared) address &= (1 << RANK_SHIFT) - 1;
    if (!detector->race_numbers[slot]) {
        if (results->race_count == MOST_RACES) return;
        results->races = with_room(detector, results->races, results->race_count, sizeof *row);
        row = &results->races[results->race_count], detector->race_numbers[slot] = ++results->race_count;
        const Party later = party_of(detector, own, current->event->is_bulk ? current->event->lane : (u32)lane);
        *row = (RaceRow){later, party_of(detector, other, other_lane), address, address, address, 0, need, 0};
    }
    row->count++, row->lowest = LEAST(row->lowest, address), row->highest = MOST(row->highest, address + current->event->width - 1);
    row->reading_waves |= 1u << wave_index(detector, (is_write(own) ? other : own)->wave);
}

static u32 need_of(const Detector *detector, const Current *current, const Access *other) {
    const Access *own = &current->access;
    const u32 scope = scope_between(detector, own->wave, other->wave);
    if (own->scope && other->scope) return NEEDS_WIDER_SCOPE;
    if (scope == BLOCK_SCOPE) return other->mechanism ? NEEDS_BARRIER_AFTER_WAIT : NEEDS_BARRIER;
    if (scope == CLUSTER_SCOPE) return NEEDS_CLUSTER_BARRIER;
    const bool has_signalled = detector->records[block_number(detector, other->wave)].signalled >= other->time;
    return !own->scope && !other->scope && has_signalled && current->wave->block->has_observed ? NEEDS_RELEASE : NEEDS_BLOCK_ORDER;
}

/* Whether the block has seen the result of an atomic write. It may then load a flag plainly, and the wave that drew
   the last ticket may reset the counter. */
static bool has_seen(const Detector *detector, const Current *current, u64 address, const Access *write) {
    const Wave *wave = current->wave;
    if (write->scope < scope_between(detector, wave->id, write->wave) || !may_hold(&wave->block->observed, address)) return false;
    if (write->role == STORE) return true;
    const u64 key = ticket_key(wave->block, address, !current->is_shared);
    const Ticket *last = &detector->tickets[hashed(key)];
    return current->access.role == STORE && (last->key != key || knows(detector, wave, last->wave, last->time));
}

/* Whether something that histories do not hold orders the two. A load may follow a store of the same value for which
   there was no room. */
static bool is_excused(const Detector *detector, const Current *current, const Step *step, u64 address, const Access *other) {
    const Block *block = current->wave->block;
    if (current->access.scope || !is_write(other)) return false;
    if (other->scope) return has_seen(detector, current, address, other);
    if (current->access.role != LOAD || step->is_stale) return false;
    u32 stores = 0;
    for (u32 number = step->before; number; number = access_at(detector, number)->next) stores += access_at(detector, number)->role == STORE;
    return stores >= ALIKE_IN_GLOBAL && may_hold(&block->repeated, address);
}

/* The lanes of an event, and the values that they store if those are known. */
typedef struct {
    const u64 *addresses;
    const u32 *values;
    u64 follows, repeats; /* the lanes whose bytes come right after those of the lane before, and those with its address */
} Lanes;

INLINE Lanes lanes_of(const Event *event, const u64 *addresses, const u32 *values) {
    u64 follows = 0, repeats = 0;
    for (u64 lane = 1; lane < LANES; lane++) {
        const u64 distance = addresses[lane] - addresses[lane - 1];
        follows |= (u64)(distance == event->width) << lane, repeats |= (u64)(distance == 0) << lane;
    }
    const u64 pairs = event->active & event->active << 1;
    const bool has_values = event->direction == WRITES && event->has_values && event->width <= 4 * VALUE_WORDS;
    return (Lanes){addresses, has_values ? values : NULL, follows & pairs, repeats & pairs};
}

INLINE Chunk *chunk_of(Detector *detector, const Current *current, u64 address) {
    if (!current->is_shared) return global_chunk(detector, address);
    return shared_chunk(detector, holder_of(detector, current->wave->block, address));
}

INLINE Page *page_of(Detector *detector, const Current *current, u64 address, u32 bytes) {
    Page *page = page_for(detector, chunk_of(detector, current, address), address, bytes, current->floor);
    if (current->access.mechanism) page->is_async = true;
    return page;
}

/* Lays out the values of some lanes as memory does. */
INLINE void copy_values(u8 *restrict goal, const u32 *restrict values, u32 lanes, u32 width) {
#define COPY(size)                                                                                                     \
    for (u32 lane = 0; lane < lanes; lane++)                                                                           \
        for (u32 word = 0; 4 * word < size; word++)                                                                    \
            memcpy(goal + lane * size + 4 * word, values + word * LANES + lane, LEAST(size, 4))
    switch (width) {
    case 1: COPY(1); break;
    case 2: COPY(2); break;
    case 4: COPY(4); break;
    case 8: COPY(8); break;
    case 16: COPY(16); break;
    default: COPY(width);
    }
#undef COPY
}

/* The last step that an access took. */
typedef struct {
    u32 before, after;
    bool meets_itself; /* two of its lanes may overlap */
} Progress;

/* False at a rival. */
INLINE bool advance_cells(Detector *detector, const Current *current, Progress *progress, u32 *cells, u32 count) {
    for (u32 at = 0; at < count; at++) {
        if (__builtin_expect(cells[at] != progress->before, 0)) {
            const Step *step = step_from(detector, current, cells[at], false);
            if (step->rival_count) return false;
            *progress = (Progress){cells[at], step->after, progress->meets_itself || step->after == cells[at]};
        }
        cells[at] = progress->after;
    }
    return true;
}

/* Lanes that follow each other in memory are taken together. */
INLINE bool advance_runs(Detector *detector, const Current *current, Lanes lanes, Progress *progress) {
    const u32 width = current->event->width;
    EACH_BIT(first, current->event->active & ~lanes.follows & ~lanes.repeats) {
        const u32 count = 1 + __builtin_ctzll(~(lanes.follows >> first >> 1));
        u8 run[LANES * 4 * VALUE_WORDS];
        for (u32 done = 0, bytes; done < count * width; done += bytes) {
            const u64 address = lanes.addresses[first] + done;
            const u32 offset = address % PAGE_BYTES;
            bytes = LEAST(count * width - done, PAGE_BYTES - offset);
            Page *page = page_of(detector, current, address, bytes);
            if (!advance_cells(detector, current, progress, page->cells + (offset >> page->shift), bytes >> page->shift)) return false;
            if (!lanes.values) continue;
            const bool is_whole = bytes == count * width;
            if (!done) copy_values(is_whole ? values_at(detector, page, offset) : run, lanes.values + first, count, width);
            if (!is_whole) memcpy(values_at(detector, page, offset), run + done, bytes);
        }
    }
    return true;
}

/* The same for aligned lanes that lie apart in the block's own shared memory, as those of a swizzled tile do. */
INLINE bool advance_tile(Detector *detector, const Current *current, Lanes lanes, Progress *progress, const u32 width) {
    Chunk *chunk = shared_chunk(detector, current->wave->block);
    const u32 floor = current->floor;
    const bool is_async = current->access.mechanism;
    EACH_BIT(lane, current->event->active & ~lanes.repeats) {
        const u32 address = lanes.addresses[lane] & -width, offset = address % PAGE_BYTES;
        Page *page = page_for(detector, chunk, address, width, floor);
        u32 *cells = page->cells + (offset >> page->shift);
        if (is_async) page->is_async = true;
        if (width >> page->shift == 1 && *cells == progress->before) *cells = progress->after;
        else if (!advance_cells(detector, current, progress, cells, width >> page->shift)) return false;
        if (lanes.values) copy_values(values_at(detector, page, offset), lanes.values + lane, 1, width);
    }
    return true;
}

/* The usual access, which has no rival. It stops at the first, and what it has done by then may be done again. */
INLINE bool check_quickly(Detector *detector, const Current *current, Lanes lanes, Progress *progress) {
    const u64 active = current->event->active;
    const u32 width = current->event->width;
    if (lanes.repeats && lanes.values) return false;
    StoredValues *stored = &detector->values[current->is_shared];
    if (stored->are_dropped) lanes.values = NULL;
    if (lanes.values) stored->bytes += __builtin_popcountll(active) * width;
    if (current->is_shared && 3 * __builtin_popcountll(lanes.follows) <= 2 * __builtin_popcountll(active)) {
        u64 bits = 0;
        EACH_LANE bits |= lanes.addresses[lane] & -(active >> lane & 1);
        const u32 aligned_width = bits >> RANK_SHIFT || bits & (width - 1) ? 0 : width;
        if (aligned_width == 2) return advance_tile(detector, current, lanes, progress, 2);
        if (aligned_width == 4) return advance_tile(detector, current, lanes, progress, 4);
        if (aligned_width == 8) return advance_tile(detector, current, lanes, progress, 8);
        if (aligned_width == 16) return advance_tile(detector, current, lanes, progress, 16);
    }
    return advance_runs(detector, current, lanes, progress);
}

/* Copies of a tile that one instruction stores to shared memory pass for equal. Their values may be unknown, or sums
   that differ in their last bits. */
static bool repeats_value(const Detector *detector, const Current *current, const Step *step, const u8 *own, const u8 *last, u32 bytes) {
    if (current->access.role != STORE || !step->rival_count) return false;
    if (own && !memcmp(own, last, bytes)) return true;
    if (own && !detector->settings.replicates_tiles) return false;
    for (u32 at = 0; current->is_shared && at < step->rival_count; at++)
        if (access_at(detector, step->rivals[at])->operation == current->access.operation) return true;
    return false;
}

static void check_lane(Detector *detector, const Current *current, Lanes lanes, u32 lane) {
    const u32 width = current->event->width;
    const u64 start = lanes.addresses[lane];
    u8 value[4 * VALUE_WORDS];
    if (lanes.values) copy_values(value, lanes.values + lane, 1, width);
    StoredValues *stored = &detector->values[current->is_shared];
    u32 counted[MOST_RIVALS] = {0};
    for (u32 done = 0, bytes; done < width; done += bytes) {
        const u64 address = start + done;
        const u32 offset = address % PAGE_BYTES;
        Page *page = page_of(detector, current, address, LEAST(width - done, PAGE_BYTES - offset));
        u32 *cell = &page->cells[offset >> page->shift];
        u8 *last = lanes.values && !stored->are_dropped ? values_at(detector, page, offset) : NULL;
        const Step *step = step_from(detector, current, *cell, false);
        bytes = 1 << page->shift;
        for (u32 at = 0; lanes.values && at < step->rival_count; at++)
            stored->have_met |= access_at(detector, step->rivals[at])->role == STORE;
        if (stored->have_met && stored->are_dropped) admit_wrong_guess(detector);
        if (repeats_value(detector, current, step, last ? value + done : NULL, last, bytes)) {
            step = step_from(detector, current, *cell, true);
            if (step->is_left_out) add_bytes(&current->wave->block->repeated, address, bytes);
        }
        for (u32 at = 0; at < step->rival_count; at++) {
            const Access *other = access_at(detector, step->rivals[at]);
            if (counted[at] == other->operation + 1u || is_excused(detector, current, step, address, other)) continue;
            counted[at] = other->operation + 1;
            record(detector, current, lane, start, other, -1, step->is_stale ? NEEDS_ACQUIRE : need_of(detector, current, other));
        }
        *cell = step->after;
        if (last) memcpy(last, value + done, bytes);
    }
}

/* Lanes of one plain store that give one address different values. */
static void compare_lanes(Detector *detector, const Current *current, Lanes lanes) {
    enum { SLOTS = 4 * LANES };
    const u32 width = current->event->width, mask = width < 4 ? (1 << 8 * width) - 1 : UINT32_MAX;
    u8 firsts[SLOTS] = {0};
    EACH_BIT(lane, current->event->active) {
        u32 slot = hashed(lanes.addresses[lane]) % SLOTS, difference = 0;
        while (firsts[slot] && lanes.addresses[firsts[slot] - 1] != lanes.addresses[lane]) slot = (slot + 1) % SLOTS;
        if (!firsts[slot]) firsts[slot] = lane + 1;
        const u32 first = firsts[slot] - 1;
        for (u32 word = 0; 4 * word < width; word++) difference |= lanes.values[word * LANES + lane] ^ lanes.values[word * LANES + first];
        if (difference & mask) record(detector, current, lane, lanes.addresses[lane], &current->access, first, NEEDS_DISTINCT_ADDRESSES);
    }
}

/* A plain load from shared memory of what only other lanes of its wave stored, since the wave last synchronised. */
static void check_exchange(Detector *detector, const Current *current, const u64 *addresses) {
    Wave *wave = current->wave;
    const Access *own = &current->access;
    if (own->role == STORE) wave->stored_at = wave->time;
    if (wave->stored_at != wave->time) return;
    EACH_BIT(lane, current->event->active) {
        const u32 address = addresses[lane];
        LaneStore *store = &detector->lane_stores[(address >> 2 ^ address << (TABLE_BITS - 2)) % TABLE];
        const bool is_recent = store->address == address && store->time == own->time;
        if (own->role == STORE) {
            const u32 others = is_recent && store->operation == own->operation ? store->lanes : 0;
            *store = (LaneStore){address, own->time, own->operation, others | 1u << lane};
        } else if (is_recent && !(store->lanes >> lane & 1)) {
            const Access other = {.wave = own->wave, .operation = store->operation};
            record(detector, current, lane, address, &other, __builtin_ctz(store->lanes), NEEDS_WAVE_BARRIER);
        }
    }
}

/* A loop of compare-and-swap may begin with a plain load, as a wrong guess only costs it another trip. */
static void note_swap_loop(Detector *detector, const Current *current, u64 address) {
    const Page *page = page_of(detector, current, address, current->event->width);
    for (u32 number = page->cells[address % PAGE_BYTES >> page->shift]; number; number = access_at(detector, number)->next) {
        const Access *other = access_at(detector, number);
        if (other->role == LOAD && other->wave == current->access.wave) detector->results.operations[other->operation].starts_swap_loop = true;
    }
}

static void check_access(Detector *detector, Wave *wave, const Event *event, Lanes lanes) {
    const u32 role = event->direction == READS ? LOAD : event->direction == WRITES ? STORE : UPDATE;
    const bool is_shared = event->space == SHARED_SPACE, is_copy = event->kind == COPY_EVENT;
    const bool is_scattered = __builtin_popcountll(event->active & ~lanes.repeats) > 1;
    const bool is_strong = event->order != WEAK_ORDER || role == UPDATE;
    u32 scope = !is_strong ? NO_SCOPE : event->scope ? event->scope : SYSTEM_SCOPE;
    /* In shared memory, what many lanes store as `volatile` is data. A flag that is stored so follows it. */
    const bool is_volatile_store = is_shared && role == STORE && scope == SYSTEM_SCOPE;
    if (is_volatile_store && is_scattered) scope = NO_SCOPE;
    const u32 mechanism = is_copy && is_shared && has_groups(event->mechanism) ? event->mechanism : NO_MECHANISM;
    const u64 first = lanes.addresses[__builtin_ctzll(event->active)];
    const Access access = {0, wave->id, wave->time, operation_of(detector, event, is_scattered), role, scope, mechanism};
    const u32 floor = is_shared && detector->cluster_size == 1 ? wave->block->floor : 0;
    const Current current = {wave, event, access, is_shared, floor, is_shared ? holder_of(detector, wave->block, first) : NULL};
    if (event->compares) note_swap_loop(detector, &current, first);
    Progress progress = {.before = UINT32_MAX};
    if (!check_quickly(detector, &current, lanes, &progress)) {
        EACH_BIT(lane, event->active) check_lane(detector, &current, lanes, lane);
        progress.meets_itself = true;
    }
    if (is_copy) return;
    if (!scope) {
        const bool may_differ = is_shared && detector->settings.replicates_tiles;
        if (progress.meets_itself && lanes.values && !may_differ) compare_lanes(detector, &current, lanes);
        if (is_shared && !is_strong && detector->settings.has_independent_lanes) check_exchange(detector, &current, lanes.addresses);
        return;
    }
    Event scoped = *event;
    scoped.scope = scope;
    if (is_volatile_store) scoped.scope = BLOCK_SCOPE, scoped.order = RELEASE_ORDER;
    if (role != STORE && !event->is_discarded) observe(detector, wave, &scoped, lanes.addresses);
    if (role != LOAD) publish(detector, wave, &scoped, lanes.addresses);
}
