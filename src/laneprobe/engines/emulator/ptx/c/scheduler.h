/* Decides which lanes run next.

   A cluster runs until it ends, waits for another, or has had a long turn, so its registers stay in the processor's
   cache. In a pass, each of its warps runs until it must wait or has looped for a while, and in a warp the lanes at
   the lowest op go first, until they catch up with others. A loop whose trip polls what the last one polled is
   spinning, and yields at once. */

enum { LOOPS_PER_PASS = 64, STEPS_PER_TURN = 1 << 21, PASSES_AT_JOIN = 8, VAIN_PASSES = 32 };
/* A larger stack is mostly unused, so it keeps what an earlier block left there. */
enum { LARGEST_CLEARED_STACK = 2048 };

/* Beside what ops return: the active lanes have come to others, or past them. */
enum { CAUGHT_UP = FAILED + 1 };

static int stop(Warp *warp, const Op *op) {
    warp->launch->stopped_warp = warp, warp->launch->place = place_of(warp, op);
    return FAILED;
}

/* Whether the lanes that are about to repeat a loop should yield. */
INLINE bool ends_loops(Batch *batch, Warp *warp) {
    const bool has_polled = warp->polled;
    if (has_polled) {
        u64 *last = &warp->last_polled[__builtin_ctz(warp->active)];
        const bool spins = *last == warp->polled;
        *last = warp->polled, warp->polled = 0, batch->has_polled = true;
        batch->has_spun |= spins;
        if (spins) return true;
        note_change(warp);
    }
    if (--warp->loops_left) return false;
    /* The lanes that have left the loop stay behind, unless it may be waiting for them. */
    if (!has_polled) warp->yielded = warp->live;
    return batch->has_moved = true;
}

static u32 ready_lanes(const Warp *warp) {
    return warp->live & ~(warp->at_join | warp->at_barrier | warp->gathering | warp->yielded);
}

static u32 lowest_place(const Warp *warp, u32 lanes) {
    u32 lowest = warp->launch->op_count;
    if (lanes) EACH_LANE lowest = LEAST(lowest, warp->places[lane] | -(u32)!HAS_LANE(lanes, lane));
    return lowest;
}

/* Runs the active lanes for as long as they stay together and need not wait. */
static int run_lanes(Batch *batch, Warp *restrict warp) {
    const Op *const first = warp->launch->ops + warp->places[__builtin_ctz(warp->active)], *op = first;
    const u8 *registers = warp->registers;
    const u32 active = warp->active;
    const Op *const others = warp->launch->ops + lowest_place(warp, ready_lanes(warp) & ~active);
    u64 steps = 0;
    int status;
    do {
        const u32 lanes = active & (*(const u32 *)(registers + op->guard) ^ op->flip);
        status = lanes ? ((Execute)op->execute)(warp, op, lanes) : NEXT;
        steps += op->counts;
        if (__builtin_expect(status == NEXT, 1)) op++;
        else if (status != JUMPED || (warp->next <= op && ends_loops(batch, warp))) break;
        else op = warp->next;
        /* The clock reads the steps, so they are kept up to date at every jump. */
        if (status) warp->steps += steps, warp->launch->instructions += steps, steps = 0;
    } while (op < others || (status = CAUGHT_UP, false));
    const bool runs_again = status == RETRY || status == GATHER || status == FAILED, stays = runs_again || status == CAUGHT_UP;
    steps -= runs_again * op->counts, warp->steps += steps, warp->launch->instructions += steps;
    const u32 place = place_of(warp, status == JUMPED ? warp->next : op + !stays);
    if (status != RESCHEDULE) set_places(warp, active, place);
    if (status == FAILED) return stop(warp, op);
    if (warp->steps > warp->launch->step_limit) return fail(warp, OVER_LIMIT, -1, "%s", ""), stop(warp, op);
    batch->has_moved |= status != JUMPED && (!runs_again || op != first);
    warp->active = 0;
    if (status == GATHER) {
        const u32 here = warp->gathering & lanes_at(warp, place);
        warp->gathering ^= here ? here : active;
    } else if (status != RESCHEDULE && status != CAUGHT_UP) warp->yielded |= active;
    return NEXT;
}

static bool pick_lanes(Warp *warp) {
    const u32 ready = ready_lanes(warp);
    if (!ready && warp->at_join && !warp->yielded) return abandon_joins(warp), pick_lanes(warp);
    if (!ready) return false;
    warp->active = ready & lanes_at(warp, lowest_place(warp, ready)), warp->loops_left = LOOPS_PER_PASS;
    return true;
}

static int run_warp(Batch *batch, Warp *warp) {
    while (warp->active || pick_lanes(warp))
        if (run_lanes(batch, warp)) return FAILED;
    warp->yielded = 0;
    return NEXT;
}

static void start_warp(Batch *batch, Block *block, u64 row, u32 index, u32 source) {
    Launch *launch = batch->launch;
    Warp *warp = &batch->warps[row];
    *warp = (Warp){
        .registers = batch->registers + row * launch->register_bytes,
        .constants = launch->constants,
        .local = batch->local + row * LANES * launch->stack_bytes,
        .launch = launch,
        .block = block,
        .origin = origin_of(batch->source, launch->observer, (i64)source * launch->warps_per_block + index),
        .index = index,
        .live = ALL_LANES >> (LANES - LEAST(launch->threads - index * LANES, LANES)),
    };
    memset(warp->registers, 0, launch->register_bytes);
    if (launch->stack_bytes <= LARGEST_CLEARED_STACK) memset(warp->local, 0, LANES * launch->stack_bytes);
    EACH_LANE STACK_TOPS[lane] = launch->frame_bytes;
    memcpy(block->id, warp->origin.block, sizeof block->id);
}

static void start_cluster(Batch *batch) {
    const Launch *launch = batch->launch;
    const u32 slot = batch->free_count ? batch->free[--batch->free_count] : batch->used_slots++;
    batch->running[batch->running_count++] = slot, batch->changes = launch->changes;
    for (u32 rank = 0; rank < launch->cluster_size; rank++, batch->started_blocks++) {
        const u64 row = (u64)slot * launch->cluster_size + rank, warps = launch->warps_per_block;
        Block *block = &batch->blocks[row];
        *block = (Block){
            .warps = batch->warps + row * warps,
            .shared = batch->shared + (row * launch->shared_end << launch->tracks_shared),
            .state = batch->state + row * launch->state_bytes,
            .rank = rank,
            .live_warps = warps,
        };
        memset(block->shared, 0, launch->shared_end << launch->tracks_shared), memset(block->state, 0, launch->state_bytes);
        for (u32 index = 0; index < warps; index++) start_warp(batch, block, row * warps + index, index, batch->started_blocks);
        announce_block(&batch->warps[row * warps].origin, BLOCK_START_EVENT);
    }
}

/* Ends the cluster whose turn it is. */
static void end_cluster(Batch *batch) {
    const Launch *launch = batch->launch;
    u32 *slot = &batch->running[batch->cursor];
    for (u64 rank = 0; rank < launch->cluster_size; rank++)
        announce_block(&batch->warps[(*slot * launch->cluster_size + rank) * launch->warps_per_block].origin, BLOCK_END_EVENT);
    batch->free[batch->free_count++] = *slot;
    memmove(slot, slot + 1, (--batch->running_count - batch->cursor) * sizeof *slot);
}

static int deadlock(Warp *warp) {
    while (!warp->live) warp++;
    const u32 lane = __builtin_ctz(warp->live & ~warp->at_barrier ? warp->live & ~warp->at_barrier : warp->live);
    fail(warp, DEADLOCK, lane, "%s", "");
    return stop(warp, warp->launch->ops + warp->places[lane] - (warp->at_barrier >> lane & 1));
}

/* Gives a cluster a turn, or goes on with it. Returns NEXT once the cluster has ended, and YIELD if it has not. */
static int run_cluster(Batch *batch, Warp *warps, u32 count) {
    Launch *launch = batch->launch;
    if (!batch->is_in_turn) batch->turn_start = launch->instructions, batch->vain_passes = batch->has_polled = 0;
    for (batch->is_in_turn = true;;) {
        for (; batch->next_warp < count; batch->next_warp++)
            if (run_warp(batch, &warps[batch->next_warp])) return FAILED;
        const bool has_changed = launch->changes != batch->changes, has_moved = batch->has_moved || has_changed;
        const bool has_spun = batch->has_spun, is_long = launch->instructions - batch->turn_start > STEPS_PER_TURN;
        batch->next_warp = batch->has_moved = batch->has_spun = 0, batch->changes = launch->changes;
        u32 live = 0, at_join = 0;
        for (u32 at = 0; at < count; at++) live |= warps[at].live, at_join |= warps[at].at_join;
        if (!live) return batch->is_in_turn = false, NEXT;
        /* A loop that waits may hold a barrier, and then its block never comes to rest. */
        batch->vain_passes = has_changed ? 0 : batch->vain_passes + has_spun;
        const bool may_wait = !has_moved || batch->vain_passes > PASSES_AT_JOIN || (is_long && batch->has_polled);
        if (may_wait && at_join) {
            for (u32 at = 0; at < count; at++) abandon_joins(&warps[at]);
        } else if (!has_moved && !has_spun) return deadlock(warps);
        if (batch->vain_passes > VAIN_PASSES || is_long) return batch->is_waiting |= may_wait, batch->is_in_turn = false, YIELD;
    }
}

/* Goes on with a round, in which each cluster of the batch has a turn. Returns NEXT at its end, YIELD after a long
   stretch of it, and FAILED with a cause in the launch. */
static __attribute__((noinline)) int run_round(Batch *batch) {
    const Launch *launch = batch->launch;
    const u32 count = launch->cluster_size * launch->warps_per_block;
    const u64 start = launch->instructions;
    while (batch->cursor < batch->running_count || batch->started_blocks < batch->source->count) {
        if (launch->instructions - start > STEPS_PER_TURN || are_events_due(launch->observer)) return YIELD;
        if (batch->cursor == batch->running_count) start_cluster(batch);
        const int status = run_cluster(batch, batch->warps + (u64)batch->running[batch->cursor] * count, count);
        if (status == FAILED) return FAILED;
        if (status == YIELD) batch->cursor++;
        else end_cluster(batch);
    }
    batch->cursor = 0;
    return NEXT;
}

int advance(Batch *batch) { return IN_DEFAULT_FLOAT_MODE(run_round(batch)); }
