/* Finds the threads of a block that are not at the barrier where its others wait.
 *
 * A round of a block lasts until one of its threads comes to a barrier for the second time. All that come in one round
 * must be at one place in the source, through the same calls. A thread that misses a round is behind: it is at fault if
 * it comes to a later one, and barriers.py judges those that end instead. Only a block's first fault counts, as all its
 * later rounds are out of step.
 */

#include "resident.h"
#include "barriers_layout.h"

enum { MOST_FOUND = 64, MOST_CALLS = 1024, RECENT_STOPS = 16 };

typedef struct {
    u64 arrived, behind, had_passed;
    u64 stored;        /* the lanes that have stored since their last barrier */
    u32 stores[LANES]; /* the place of the latest such store */
    u32 calls[LANES];
    Stop missed[LANES];
} Wave;

typedef struct {
    Resident resident;
    u32 id[3];
    bool is_settled; /* it has had its fault, or its waves are out of step on purpose */
    u32 whole_ids, counted_ids; /* a bit for each barrier that has been used for all threads, and for some */
    u32 rounds, recent_count;
    Stop stop, recent[RECENT_STOPS]; /* of this round, and the distinct ones of earlier rounds */
    Wave waves[];
} Block;

typedef struct {
    BarrierSearch *search;
    Residents blocks;
    u32 waves;
    u8 *precedes_barrier; /* by the place of a store */
    u64 *ends_block;      /* by the same: 1 more than the latest block in which it ended a thread that was not behind */
} Barriers;

Barriers *start(BarrierSearch *search) {
    Barriers *self = zeros(1, sizeof *self);
    self->search = search, self->waves = (search->threads + LANES - 1) / LANES, search->call_count = 1;
    self->precedes_barrier = zeros(search->instructions + 1, 1), self->ends_block = zeros(search->instructions + 1, sizeof(u64));
    return self;
}

void finish(Barriers *self) {
    for (u32 bucket = 0; bucket < BUCKETS; bucket++)
        for (Resident *block; (block = self->blocks.buckets[bucket]); free(block)) remove_resident(&self->blocks, block);
    free(self->precedes_barrier), free(self->ends_block), free(self);
}

INLINE u64 lanes_of(const Barriers *self, u32 wave) {
    return EVERY_LANE >> (LANES - LEAST(self->search->threads - wave * LANES, LANES));
}

INLINE bool is_same(const Barriers *self, Stop a, Stop b) {
    return self->search->places[a.instruction] == self->search->places[b.instruction] && a.calls == b.calls;
}

static void report(Barriers *self, const Block *block, Absence absence, u32 thread) {
    BarrierSearch *search = self->search;
    Absence *found = search->found;
    for (; found < search->found + search->count; found++)
        if (is_same(self, found->missed, absence.missed) && is_same(self, found->instead, absence.instead) &&
            found->has_ended == absence.has_ended && found->had_passed == absence.had_passed && found->rejoined == absence.rejoined)
            break;
    if (found == search->found + MOST_FOUND) return;
    if (found == search->found + search->count) search->count++, *found = absence, found->first_block = -1;
    const u64 number = block->resident.number;
    if (number < found->first_block || (number == found->first_block && thread < found->first_thread))
        found->first_block = number, found->first_thread = thread, memcpy(found->block, block->id, sizeof found->block);
    found->count++;
}

static void end_round(Barriers *self, Block *block) {
    bool is_repeat = false;
    for (u32 at = 0; at < LEAST(block->recent_count, RECENT_STOPS); at++) is_repeat |= is_same(self, block->recent[at], block->stop);
    if (!is_repeat) block->recent[block->recent_count++ % RECENT_STOPS] = block->stop;
    for (u32 number = 0; number < self->waves; number++) {
        Wave *wave = &block->waves[number];
        const u64 absent = lanes_of(self, number) & ~wave->arrived & ~wave->behind;
        EACH_SET_LANE(absent) wave->missed[lane] = block->stop;
        wave->behind |= absent, wave->had_passed |= is_repeat ? absent : 0, wave->arrived = 0;
    }
}

static void arrive(Barriers *self, Block *block, const Event *event) {
    Wave *wave = &block->waves[event->wave];
    *(event->count || !event->waits ? &block->counted_ids : &block->whole_ids) |= 1u << event->id % 32;
    block->is_settled |= (block->whole_ids & block->counted_ids) != 0;
    const u64 lanes = event->active & lanes_of(self, event->wave) & ~(event->is_aligned ? event->skipped : 0);
    if (event->count || !event->waits || !lanes || block->is_settled) return;
    if (!block->rounds || lanes & wave->arrived) {
        if (block->rounds++) end_round(self, block);
        block->stop = (Stop){event->instruction, wave->calls[__builtin_ctzll(lanes)], event->is_aligned};
    }
    EACH_SET_LANE(lanes & wave->stored) self->precedes_barrier[wave->stores[lane]] = true;
    wave->arrived |= lanes, wave->stored &= ~lanes;
    const Stop first = {event->instruction, block->stop.calls, event->is_aligned};
    if (self->search->call_count == 1 && !(lanes & wave->behind) && is_same(self, first, block->stop)) return;
    EACH_SET_LANE(lanes) {
        const bool is_behind = wave->behind >> lane & 1;
        const Stop own = {event->instruction, wave->calls[lane], event->is_aligned}, missed = is_behind ? wave->missed[lane] : block->stop;
        if (!is_behind && is_same(self, own, missed)) continue;
        if (own.is_aligned && missed.is_aligned) report(self, block, (Absence){.missed = missed, .instead = own}, event->wave * LANES + lane);
        block->is_settled = true;
        return;
    }
}

static void judge_ended(Barriers *self, Block *block) {
    const u64 mark = block->resident.number + 1;
    u64 behind = 0;
    end_round(self, block);
    for (u32 number = 0; number < self->waves; number++) behind |= block->waves[number].behind;
    if (!behind) return;
    for (const Wave *wave = block->waves; wave < block->waves + self->waves; wave++)
        EACH_SET_LANE(wave->stored & ~wave->behind) self->ends_block[wave->stores[lane]] = mark;
    Absence reported[4] = {0};
    for (u32 number = 0; number < self->waves; number++) {
        const Wave *wave = &block->waves[number];
        EACH_SET_LANE(wave->behind) {
            const u32 store = wave->stored >> lane & 1 ? wave->stores[lane] : 0;
            const bool had_passed = wave->had_passed >> lane & 1;
            const bool rejoined = store && self->ends_block[store] == mark && !self->precedes_barrier[store];
            Absence *absence = &reported[2 * had_passed + rejoined];
            if (absence->has_ended || !wave->missed[lane].is_aligned || !(had_passed || rejoined)) continue;
            *absence = (Absence){.missed = wave->missed[lane], .instead = wave->missed[lane], true, had_passed, rejoined};
            report(self, block, *absence, number * LANES + lane);
        }
    }
}

static void end_block(Barriers *self, Block *block) {
    if (block->rounds && !block->is_settled) judge_ended(self, block);
    remove_resident(&self->blocks, &block->resident), free(block);
}

/* The index of a call inside others. Once there is no room, as in a deep recursion, the block is given up. */
static u32 inside(Barriers *self, Block *block, u32 parent, u32 instruction) {
    BarrierSearch *search = self->search;
    u32 at = parent + 1;
    for (; at < search->call_count; at++)
        if (search->calls[at].parent == parent && search->places[search->calls[at].instruction] == search->places[instruction]) return at;
    if (at == MOST_CALLS) return block->is_settled = true, parent;
    search->calls[search->call_count++] = (Call){parent, instruction};
    return at;
}

static void follow_call(Barriers *self, Block *block, const Event *event) {
    const BarrierSearch *search = self->search;
    u32 *calls = block->waves[event->wave].calls, before = -1, after = 0;
    EACH_SET_LANE(event->active) {
        if (calls[lane] != before) {
            const Call latest = search->calls[before = calls[lane]];
            if (event->kind == CALL_EVENT) after = inside(self, block, before, event->instruction);
            else after = before && search->places[latest.instruction] == search->places[event->id] ? latest.parent : before;
        }
        calls[lane] = after;
    }
}

static void note_store(const Barriers *self, Wave *wave, const Event *event) {
    const u32 place = self->search->places[event->instruction];
    const u64 active = event->active;
    if (active == EVERY_LANE) EACH_LANE wave->stores[lane] = place;
    else EACH_SET_LANE(active) wave->stores[lane] = place;
    wave->stored |= active;
}

void read_events(Barriers *self, const Events *events) {
    const BarrierSearch *search = self->search;
    for (const Event *event = events->rows; event < events->rows + events->count; event++) {
        const u32 kind = event->kind;
        const bool stores = kind <= ATOMIC_EVENT && event->direction != READS && event->space != LOCAL_SPACE && event->is_performed;
        const bool arrives = kind == BARRIER_EVENT && event->scope == BLOCK_SCOPE && !event->mechanism;
        const bool calls = kind == CALL_EVENT || kind == RETURN_EVENT;
        if (!(stores || arrives || calls || kind == BLOCK_END_EVENT) || !is_selected(search->spans, event->block)) continue;
        const u64 number = ((u64)event->block[2] * search->grid[1] + event->block[1]) * search->grid[0] + event->block[0];
        Block *block = (Block *)*link_to(&self->blocks, number);
        if (kind == BLOCK_END_EVENT) {
            if (block) end_block(self, block);
            continue;
        }
        if (!block) {
            block = add_resident(&self->blocks, number, sizeof *block + self->waves * sizeof(Wave), search->threads);
            memcpy(block->id, event->block, sizeof block->id);
        }
        if (stores) note_store(self, &block->waves[event->wave], event);
        else if (arrives) arrive(self, block, event);
        else follow_call(self, block, event);
    }
}
