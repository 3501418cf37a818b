/* The race detector. Two accesses race if one writes, they are not both atomic at a scope that holds them, and neither
   happens before the other. Only synchronisation makes one happen before another, and never the order of the events.
   A wave counts as one thread, but for the checks among its lanes in lanes.h. */

#include <setjmp.h>
#include <stddef.h>
#include <stdlib.h>

#include "basics.h"

#include "layout.h"
#include "state.h"
#include "clocks.h"
#include "shadow.h"
#include "blocks.h"
#include "synchronization.h"
#include "history.h"
#include "records.h"
#include "lanes.h"
#include "owners.h"
#include "economy.h"
#include "accesses.h"
#include "patterns.h"

INLINE bool is_plain(const Event *event) { return event->order == WEAK_ORDER && event->direction != READS_AND_WRITES; }

/* `storage` may be null. */
static void check_access(Detector *detector, Wave *wave, const Event *event, Lanes lanes, Storage *storage) {
    const bool is_shared = event->space == SHARED_SPACE, is_copy = event->kind == COPY_EVENT;
    const u32 first = __builtin_ctzll(event->active);
    Current current = plain_access(detector, wave, event, operation_of(detector, event, is_scattered(event, lanes)));
    const u32 role = current.access.role;
    u32 scope = is_plain(event) ? NO_SCOPE : event->scope ? event->scope : SYSTEM_SCOPE;
    /* In shared memory, what many lanes store as `volatile` is data. A flag that is stored so follows it. */
    const bool is_volatile_store = is_shared && role == STORE && scope == SYSTEM_SCOPE;
    if (is_volatile_store && is_scattered(event, lanes)) scope = NO_SCOPE;
    current.access.scope = scope;
    if (is_shared) current.holder = holder_of(detector, wave->block, lanes.addresses[first]);
    if (is_shared && is_copy && has_groups(event->mechanism)) current.access.mechanism = event->mechanism;
    if (!storage || !is_spared(detector, storage, wave, event, lanes)) check_histories(detector, &current, lanes);
    if (is_copy) return;
    if (is_shared && is_plain(event) && detector->settings.has_independent_lanes)
        check_exchange(detector, &current, lanes.addresses);
    if (!scope) return;
    Event scoped = *event;
    scoped.scope = scope;
    if (is_volatile_store) scoped.scope = BLOCK_SCOPE, scoped.order = RELEASE_ORDER;
    if (role != STORE && !event->is_discarded)
        observe(detector, wave, &scoped, lanes.addresses, role == LOAD || event->compares || lanes.adds_nothing);
    if (role != LOAD) publish(detector, wave, &scoped, lanes.addresses);
}

static void read_memory_event(Detector *detector, Wave *wave, const Events *events, i64 row) {
    const Event *event = &events->rows[row];
    const u32 *values = events->values ? events->values + row * VALUE_WORDS * LANES : NULL;
    const u64 *addresses = events->addresses + row * LANES;
    const bool is_copy = event->kind == COPY_EVENT;
    Block *block = wave->block;
    if (event->mechanism) leave_patterns(detector, block), block->has_copied |= is_copy;
    else if (!is_plain(event)) pass_atomic(detector, block, event);
    if (event->space == GLOBAL_SPACE) {
        Storage *storage = note_storage(detector, event, addresses);
        if (!storage || storage->way != NOT_AT_ALL || !is_plain(event))
            check_access(detector, wave, event, lanes_of(event, addresses, values), storage);
    } else if (event->space == SHARED_SPACE && (is_copy || event->mechanism != BY_MBARRIER)) {
        if (block->pattern != NO_PATTERN) check_by_pattern(detector, wave, event, addresses, values);
        else check_access(detector, wave, event, lanes_of(event, addresses, values), NULL);
    }
    if (is_copy && event->mechanism == BY_MBARRIER) arrive_at_mbarrier(detector, wave, event);
}

static void read_arrival(Detector *detector, Wave *wave, const Event *event) {
    Block *block = wave->block;
    const bool is_whole =
        event->scope == BLOCK_SCOPE && event->waits && !event->count && !(wave->live & ~event->active);
    const bool is_idle = event->scope == WAVE_SCOPE && detector->settings.replicates_tiles;
    if (event->mechanism || !(is_whole || is_idle)) leave_patterns(detector, block);
    wave->arrived_at = wave->time;
    if (event->mechanism) arrive_at_mbarrier(detector, wave, event);
    else if (event->scope == BLOCK_SCOPE) arrive_in_block(detector, wave, event);
    else if (event->scope == CLUSTER_SCOPE)
        arrive_far(detector, wave, peer_of(detector, block, UINT32_MAX)->cluster_trees, &wave->cluster_arrivals);
    else if (event->scope > CLUSTER_SCOPE)
        arrive_far(detector, wave, detector->grid_trees, &block->grid_arrivals), wave->awaits_grid = event->waits;
    else tick(detector, wave);
}

static void read_wait(Detector *detector, Wave *wave, const Event *event) {
    leave_patterns(detector, wave->block);
    if (has_groups(event->mechanism)) wait_for_groups(detector, wave, event->mechanism, event->count);
    else if (event->mechanism == BY_MBARRIER) leave_mbarrier(detector, wave, event);
    else if (!event->mechanism && event->scope == CLUSTER_SCOPE)
        leave_far(detector, wave,
                  peer_of(detector, wave->block, UINT32_MAX)->cluster_trees[wave->cluster_arrivals & 1]);
    else if (!event->mechanism && event->scope == DEVICE_SCOPE)
        leave_far(detector, wave, detector->grid_trees[wave->block->grid_arrivals & 1]);
}

static void read_event(Detector *detector, const Events *events, i64 row) {
    const Event *event = &events->rows[row];
    if (event->kind == BLOCK_END_EVENT) end_block(detector, event->block), guess(detector);
    if (event->kind >= BLOCK_START_EVENT || !event->is_performed || !event->active || event->wave >= detector->waves)
        return;
    if (!detector->last_block || !is_block(detector->last_block, event->block))
        detector->last_block = find_block(detector, event->block);
    Block *block = detector->last_block;
    Wave *wave = &block->waves[event->wave];
    if (wave->waiting & event->active) open_barrier(detector, block, &block->barriers[wave->barrier]);
    if (wave->awaits_grid) {
        wave->awaits_grid = false, leave_patterns(detector, block);
        leave_far(detector, wave, detector->grid_trees[block->grid_arrivals & 1]);
    }
    switch (event->kind) {
    case ACCESS_EVENT:
    case ATOMIC_EVENT:
    case COPY_EVENT: read_memory_event(detector, wave, events, row); break;
    case FENCE_EVENT: leave_patterns(detector, block), fence(detector, wave, event->order, event->scope); break;
    case BARRIER_EVENT: read_arrival(detector, wave, event); break;
    case COMMIT_EVENT:
        if (has_groups(event->mechanism)) commit(detector, wave, event->mechanism);
        break;
    case WAIT_EVENT: read_wait(detector, wave, event); break;
    case CROSS_LANE_EVENT:
        if (wave->stored_at == wave->time) tick(detector, wave);
        break;
    case FREE_EVENT: forget_global(detector, events->addresses[row * LANES], event->width); break;
    case EXIT_EVENT: exit_lanes(detector, wave, event->active); break;
    }
}

/* The detector starts with its `RaceResults`. It is null if there is no memory for it. */
Detector *start_races(const RaceSettings *settings) {
    enum { FIRST_JOINS = 1 << 18 };
    Detector *detector = calloc(1, sizeof *detector);
    if (!detector) return NULL;
    detector->settings = *settings, detector->results.bytes = detector->results.most_bytes = sizeof *detector;
    detector->allocations.previous = detector->allocations.next = &detector->allocations;
    detector->waves = (settings->threads + LANES - 1) / LANES,
    detector->results.has_given_up = detector->waves > MOST_WAVES;
    detector->cluster_size = settings->cluster[0] * settings->cluster[1] * settings->cluster[2];
    while (1u << detector->wave_bits < 2 * detector->waves) detector->wave_bits++;
    const u64 last_wave = (LEAST(settings->blocks, 1ull << (32 - detector->wave_bits)) << detector->wave_bits) - 1;
    while (last_wave >> (detector->tree_height + 1) * FANOUT_BITS) detector->tree_height++;
    detector->accesses = (Pool){.item_words = sizeof(Access) / sizeof(u32), .count = 1, .credit = 4 * TABLE};
    detector->trees = (Pool){.item_words = FANOUT, .count = 1, .credit = 4 * TABLE};
    detector->patterns = (Pool){.item_words = sizeof(Pattern) / sizeof(u32), .count = 1};
    detector->pooled_from = UINT64_MAX, detector->join_credit = FIRST_JOINS;
    return detector;
}

static __attribute__((noinline)) void read_all(Detector *detector, const Events *events) {
    for (i64 row = 0; row < events->count; row++) {
        if (detector->accesses.credit < 0) collect_histories(detector);
        if (detector->trees.credit < 0) collect_trees(detector);
        read_event(detector, events, row);
    }
}

void read_races(Detector *detector, const Events *events) {
    if (detector->results.has_given_up || detector->results.has_guessed_wrong) return;
    if (!setjmp(detector->escape)) read_all(detector, events);
}

void end_races(Detector *detector) {
    for (Allocation *allocation = detector->allocations.next, *next; allocation != &detector->allocations;
         allocation = next)
        next = allocation->next, free(allocation);
    free(detector);
}
