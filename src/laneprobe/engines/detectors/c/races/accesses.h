/* Takes the histories of the bytes that one access reaches a step further. */

INLINE Chunk *chunk_of(Detector *detector, const Current *current, u64 address) {
    if (!current->is_shared) return global_chunk(detector, address);
    return shared_chunk(detector, holder_of(detector, current->wave->block, address));
}

INLINE Page *page_of(Detector *detector, const Current *current, u64 address, u32 bytes) {
    Page *page = page_for(detector, chunk_of(detector, current, address), address, bytes, current->floor);
    if (current->access.mechanism) page->is_async = true;
    return page;
}

/* The last step that an access took. */
typedef struct {
    u32 before, after;
    u32 load;          /* as in `Step`, for any of its steps */
    bool meets_itself; /* two of its lanes may overlap */
} Progress;

/* False at a rival. */
INLINE bool advance_cells(Detector *detector, const Current *current, Progress *progress, u32 *cells, u32 count) {
    for (u32 at = 0; at < count; at++) {
        if (__builtin_expect(cells[at] != progress->before, 0)) {
            const Step *step = step_from(detector, current, cells[at], false);
            if (step->rival_count) return false;
            *progress = (Progress){cells[at], step->after, step->load ? step->load : progress->load,
                                   progress->meets_itself || step->after == cells[at]};
        }
        cells[at] = progress->after;
    }
    return true;
}

/* Lanes that follow each other in memory are taken together. */
INLINE bool advance_runs(Detector *detector, const Current *current, Lanes lanes, Progress *progress) {
    const u32 width = current->event->width;
    EACH_BIT (first, current->event->active & ~lanes.follows & ~lanes.repeats) {
        const u32 count = 1 + __builtin_ctzll(~(lanes.follows >> first >> 1));
        u8 run[LANES * 4 * VALUE_WORDS];
        for (u32 done = 0, bytes; done < count * width; done += bytes) {
            const u64 address = lanes.addresses[first] + done;
            const u32 offset = address % PAGE_BYTES;
            bytes = LEAST(count * width - done, PAGE_BYTES - offset);
            Page *page = page_of(detector, current, address, bytes);
            if (!advance_cells(detector, current, progress, page->cells + (offset >> page->shift),
                               bytes >> page->shift))
                return false;
            if (!lanes.values) continue;
            const bool is_whole = bytes == count * width;
            if (!done)
                copy_values(is_whole ? values_at(detector, page, offset) : run, lanes.values + first, count, width);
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
    EACH_BIT (lane, current->event->active & ~lanes.repeats) {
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

enum { CACHED_CELLS = 1 << 17 };

/* Lanes that lie far apart each miss the processor's cache three times in a row. Here they all wait at once. */
static void prefetch_histories(Detector *detector, const Current *current, Lanes lanes) {
    const Page *pages[LANES];
    const u32 *cells[LANES];
    const u64 active = current->event->active;
    EACH_BIT (lane, active) {
        const u64 address = lanes.addresses[lane];
        pages[lane] = &global_chunk(detector, address)->pages[address >> PAGE_BITS & (CHUNK_PAGES - 1)];
        __builtin_prefetch(pages[lane]);
    }
    EACH_BIT (lane, active) {
        const Page *page = pages[lane];
        const u32 offset = lanes.addresses[lane] % PAGE_BYTES;
        cells[lane] = page->cells ? page->cells + (offset >> page->shift) : &page->only_cell;
        __builtin_prefetch(cells[lane]);
        if (lanes.values && page->values) __builtin_prefetch(page->values + offset);
    }
    EACH_BIT (lane, active)
        if (*cells[lane]) __builtin_prefetch(access_at(detector, *cells[lane]));
}

/* The usual access, which has no rival. It stops at the first, and what it has done by then may be done again. */
INLINE bool check_quickly(Detector *detector, const Current *current, Lanes lanes, Progress *progress) {
    const u64 active = current->event->active;
    const u32 width = current->event->width;
    StoredValues *stored = &detector->values[current->is_shared];
    stored->stores += lanes.values != NULL;
    if (lanes.repeats && lanes.values) return false;
    if (stored->are_dropped) lanes.values = NULL;
    if (current->is_shared && 3 * __builtin_popcountll(lanes.follows) <= 2 * __builtin_popcountll(active)) {
        u64 bits = 0;
        EACH_LANE bits |= lanes.addresses[lane] & -(active >> lane & 1);
        const u32 aligned_width = bits >> RANK_SHIFT || bits & (width - 1) ? 0 : width;
        if (aligned_width == 2) return advance_tile(detector, current, lanes, progress, 2);
        if (aligned_width == 4) return advance_tile(detector, current, lanes, progress, 4);
        if (aligned_width == 8) return advance_tile(detector, current, lanes, progress, 8);
        if (aligned_width == 16) return advance_tile(detector, current, lanes, progress, 16);
    }
    if (!current->is_shared && !(lanes.follows | lanes.repeats) && detector->cell_count > CACHED_CELLS)
        prefetch_histories(detector, current, lanes);
    return advance_runs(detector, current, lanes, progress);
}

/* Copies of a tile that one instruction stores to shared memory pass for equal. Their values may be unknown, or sums
   that differ in their last bits. */
static bool is_replica(const Detector *detector, const Current *current, const Step *step, bool has_values) {
    if (current->access.role != STORE || (has_values && !detector->settings.replicates_tiles)) return false;
    for (u32 at = 0; current->is_shared && at < step->rival_count; at++)
        if (access_at(detector, step->rivals[at])->operation == current->access.operation) return true;
    return false;
}

static void check_lane(Detector *detector, const Current *current, Lanes lanes, u32 lane, Progress *progress) {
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
        if (step->load) progress->load = step->load;
        const bool is_copy = is_replica(detector, current, step, lanes.values);
        for (u32 at = 0; lanes.values && !is_copy && at < step->rival_count; at++)
            stored->have_met |= access_at(detector, step->rivals[at])->role == STORE;
        if (stored->have_met && stored->are_dropped) admit_wrong_guess(detector);
        if (is_copy || (last && step->rival_count && !memcmp(value + done, last, bytes))) {
            step = step_from(detector, current, *cell, true);
            if (step->is_left_out) add_bytes(&current->wave->block->repeated, address, bytes);
        }
        detector->doubts += step->rival_count;
        for (u32 at = 0; at < step->rival_count; at++) {
            const Access *other = access_at(detector, step->rivals[at]);
            if (counted[at] == other->operation + 1u || is_excused(detector, current, step, address, other)) continue;
            counted[at] = other->operation + 1;
            record(detector, current, lane, start, other, -1,
                   step->is_stale ? NEEDS_ACQUIRE : need_of(detector, current, other));
        }
        *cell = step->after;
        if (last) memcpy(last, value + done, bytes);
    }
}

/* A loop of compare-and-swap may begin with a plain load, as a wrong guess only costs it another trip. */
static void note_swap_loop(Detector *detector, const Current *current, u64 address) {
    const Page *page = page_of(detector, current, address, current->event->width);
    for (u32 number = page->cells[address % PAGE_BYTES >> page->shift]; number;
         number = access_at(detector, number)->next) {
        const Access *other = access_at(detector, number);
        if (other->role == LOAD && other->wave == current->access.wave)
            detector->results.operations[other->operation].starts_swap_loop = true;
    }
}

INLINE Current plain_access(Detector *detector, Wave *wave, const Event *event, u32 operation) {
    const u32 role = event->direction == READS ? LOAD : event->direction == WRITES ? STORE : UPDATE;
    const bool is_shared = event->space == SHARED_SPACE;
    const u32 floor = is_shared && detector->cluster_size == 1 ? wave->block->floor : 0;
    return (Current){wave,      event, {0, wave->id, wave->time, operation, role, NO_SCOPE, NO_MECHANISM},
                     is_shared, floor, wave->block};
}

static void check_histories(Detector *detector, const Current *current, Lanes lanes) {
    const Event *event = current->event;
    if (event->compares) note_swap_loop(detector, current, lanes.addresses[__builtin_ctzll(event->active)]);
    Progress progress = {.before = UINT32_MAX};
    if (!check_quickly(detector, current, lanes, &progress)) {
        EACH_BIT (lane, event->active) check_lane(detector, current, lanes, lane, &progress);
        progress.meets_itself = true;
    }
    const bool may_differ = current->access.scope || (current->is_shared && detector->settings.replicates_tiles);
    if (progress.meets_itself && lanes.values && !may_differ && event->kind != COPY_EVENT)
        compare_lanes(detector, current, lanes, progress.load);
}
