/* Finds accesses to shared memory that an asynchronous operation may still be writing or reading.
 *
 * An operation takes a ticket from a queue: the number of its thread's open group, or of its mbarrier's phase. A wait
 * raises the queue's `done`, so it retires any number of operations at once. Each cell of shared memory remembers the
 * ticket of its latest asynchronous writer and reader. What happens after a wait is left to the race detector.
 *
 * TMA and wgmma read through another proxy, which sees a thread's store only after a proxy fence. So a cell also remembers
 * how many of those its cluster had run at its latest store. Any thread's fence counts, as the issuer's may stand for all.
 */

#include "resident.h"
#include "waits_layout.h"

enum { RANK_SHIFT = 24, WIDE_SHIFT = 4, NARROW_SHIFT = 2, WARPGROUP = 4, MOST_FOUND = 64 };
enum { FIRST_GROUP = BY_COPY_GROUP, GROUP_KINDS = BY_VECTOR_COUNTER - FIRST_GROUP + 1 };

typedef struct {
    u32 ticket, instruction;
    u16 queue;    /* a thread of the cluster, or an mbarrier's index */
    u8 mechanism; /* NO_MECHANISM if nothing is in flight */
} Cell;

/* The groups of one mechanism, for each thread of a wave. */
typedef struct {
    u32 open[LANES], done[LANES], awaited[LANES]; /* the last is what `open` was at the latest wait */
    u32 wait;                                     /* its instruction */
} Groups;

typedef struct {
    u32 address, parity, phase, done;
    u32 *seen;            /* by wave: the phases that it knows to be over, which it passes on when it next signals */
    u32 *linked, *landed; /* by thread: its cp.async groups that complete with this phase, and with earlier ones */
} Mbarrier;

typedef struct {
    Resident resident;
    Groups *groups;         /* by wave and mechanism */
    Cell *writers, *readers; /* by rank and address */
    Cell *stores;            /* the same for plain stores. A ticket is 1 more than the fences before. */
    u32 fences;
    bool has_unfenced;
    u32 shift;              /* a cell has 16 bytes until a narrower copy comes */
    Mbarrier *mbarriers;
    u32 mbarrier_count;
} Cluster;

typedef struct {
    WaitSearch *search;
    Residents clusters;
    u32 ranks, waves_per_block, waves, span; /* `waves` are a cluster's, and `span` is a block's part of its addresses */
    /* The event that is being read. */
    const Event *event;
    Cluster *cluster;
    u32 rank, wave;
} Waits;

Waits *start(WaitSearch *search) {
    Waits *self = zeros(1, sizeof *self);
    self->search = search, self->ranks = search->cluster[0] * search->cluster[1] * search->cluster[2];
    self->waves_per_block = (search->threads + LANES - 1) / LANES, self->waves = self->ranks * self->waves_per_block;
    self->span = (search->shared_end + 15) & -16;
    return self;
}

static void end_cluster(Waits *self, Cluster *cluster) {
    remove_resident(&self->clusters, &cluster->resident);
    for (Mbarrier *mbarrier = cluster->mbarriers; cluster->mbarrier_count--; mbarrier++)
        free(mbarrier->seen), free(mbarrier->linked), free(mbarrier->landed);
    free(cluster->mbarriers), free(cluster->groups), free(cluster->writers), free(cluster->readers), free(cluster->stores);
    free(cluster);
}

void finish(Waits *self) {
    for (u32 bucket = 0; bucket < BUCKETS; bucket++)
        while (self->clusters.buckets[bucket]) end_cluster(self, (Cluster *)self->clusters.buckets[bucket]);
    free(self);
}

/* Makes the event the current one. Its cluster has a state from the first event that `opens` one. */
static bool enter(Waits *self, const Event *event, bool opens) {
    const WaitSearch *search = self->search;
    u64 number = 0;
    u32 rank = 0;
    for (int axis = 2; axis >= 0; axis--) {
        const u32 within = self->ranks > 1 ? event->block[axis] % search->cluster[axis] : 0;
        number = number * search->grid[axis] + event->block[axis] - within, rank = rank * search->cluster[axis] + within;
    }
    Cluster *cluster = (Cluster *)*link_to(&self->clusters, number);
    if (!cluster && opens) {
        cluster = add_resident(&self->clusters, number, sizeof *cluster, self->ranks * search->threads);
        cluster->groups = zeros(self->waves * GROUP_KINDS, sizeof(Groups)), cluster->shift = WIDE_SHIFT;
    }
    self->event = event, self->cluster = cluster, self->rank = rank, self->wave = rank * self->waves_per_block + event->wave;
    return cluster;
}

INLINE Groups *groups_of(const Waits *self, u32 wave, u32 mechanism) {
    return &self->cluster->groups[wave * GROUP_KINDS + mechanism - FIRST_GROUP];
}

/* The event's mbarrier, brought up to its phase. */
static Mbarrier *current_mbarrier(Waits *self) {
    Cluster *cluster = self->cluster;
    const u32 address = self->event->id ^ self->rank << RANK_SHIFT;
    u32 at = 0;
    while (at < cluster->mbarrier_count && cluster->mbarriers[at].address != address) at++;
    if (at == cluster->mbarrier_count) {
        if (!(cluster->mbarriers = realloc(cluster->mbarriers, ++cluster->mbarrier_count * sizeof(Mbarrier)))) abort();
        cluster->mbarriers[at] = (Mbarrier){address, self->event->phase, .seen = zeros(self->waves, sizeof(u32))};
    }
    Mbarrier *mbarrier = &cluster->mbarriers[at];
    if (mbarrier->parity == self->event->phase) return mbarrier;
    mbarrier->parity ^= 1, mbarrier->phase++;
    if (mbarrier->linked) memcpy(mbarrier->landed, mbarrier->linked, self->waves * LANES * sizeof(u32));
    return mbarrier;
}

static u32 what_is_lacking(const Waits *self, Cell cell, u32 own_lane, u32 *wait) {
    if (!cell.mechanism) return NO_PROXY_FENCE;
    if (cell.mechanism == BY_MBARRIER) return NO_WAIT;
    const Groups *issuer = groups_of(self, cell.queue / LANES, cell.mechanism), *own = groups_of(self, self->wave, cell.mechanism);
    const u32 lane = cell.queue % LANES;
    if (own->done[own_lane] > cell.ticket) return *wait = own->wait, NO_BARRIER_AFTER_WAIT;
    if (issuer->awaited[lane] > cell.ticket) return *wait = issuer->wait, WAIT_LEFT_IT;
    if (own->awaited[own_lane] > cell.ticket) return *wait = own->wait, WAIT_LEFT_IT;
    return issuer->open[lane] > cell.ticket || own->open[own_lane] > cell.ticket ? NO_WAIT : NO_COMMIT;
}

static __attribute__((noinline)) void report(Waits *self, Cell cell, u32 direction, u32 lane, u64 offset) {
    WaitSearch *search = self->search;
    const Event *event = self->event;
    if (!is_selected(search->spans, event->block)) return;
    EarlyAccess *found = search->found, *end = found + search->count;
    while (found < end && (found->instruction != event->instruction || found->operation != cell.instruction)) found++;
    if (found == search->found + MOST_FOUND) return;
    if (found == end) {
        search->count++;
        *found = (EarlyAccess){.first_block = -1, .lowest = -1, .instruction = event->instruction, .direction = event->direction,
                               .width = event->width,
                               .operation = cell.instruction, .operation_direction = direction, .mechanism = cell.mechanism ? cell.mechanism : event->mechanism};
    }
    if (event->is_bulk) lane = event->lane;
    const u64 block = ((u64)event->block[2] * search->grid[1] + event->block[1]) * search->grid[0] + event->block[0];
    const u32 thread = event->wave * LANES + lane;
    if (block < found->first_block || (block == found->first_block && thread < found->first_thread))
        found->first_block = block, found->first_thread = thread, memcpy(found->block, event->block, sizeof found->block);
    found->count++, found->lowest = LEAST(found->lowest, offset), found->highest = MOST(found->highest, offset + event->width - 1);
    u32 wait = 0;
    const u32 lack = what_is_lacking(self, cell, lane, &wait);
    if (lack >= found->lack) found->lack = lack, found->wait = wait;
}

/* A cell whose operation is over for every wave is cleared. */
INLINE bool is_in_flight(const Waits *self, Cell *cell) {
    if (cell->mechanism == BY_MBARRIER) {
        const Mbarrier *mbarrier = &self->cluster->mbarriers[cell->queue];
        if (cell->ticket >= mbarrier->done) return cell->ticket >= mbarrier->seen[self->wave];
    } else if (cell->ticket >= groups_of(self, cell->queue / LANES, cell->mechanism)->done[cell->queue % LANES]) return true;
    return cell->mechanism = NO_MECHANISM;
}

/* The first and last cell of a lane's bytes. False if they lie outside shared memory. */
INLINE bool find_cells(const Waits *self, u64 address, u32 *first, u32 *last) {
    const u64 rank = address >> RANK_SHIFT ^ self->rank, offset = address & ((1 << RANK_SHIFT) - 1);
    if (rank >= self->ranks || offset + self->event->width > self->span) return false;
    const u32 place = rank * self->span + offset;
    *first = place >> self->cluster->shift, *last = (place + self->event->width - 1) >> self->cluster->shift;
    return true;
}

static void check(Waits *self, const u64 *addresses, Cell *cells, u32 direction) {
    if (!cells) return;
    EACH_SET_LANE(self->event->active) {
        u32 at, last;
        if (!find_cells(self, addresses[lane], &at, &last)) continue;
        while (at <= last && !(cells[at].mechanism && is_in_flight(self, &cells[at]))) at++;
        if (at <= last) report(self, cells[at], direction, lane, addresses[lane] & ((1 << RANK_SHIFT) - 1));
    }
}

INLINE u32 cell_count(const Waits *self) { return self->ranks * self->span >> self->cluster->shift; }

static Cell *narrowed(const Waits *self, Cell *wide) {
    Cell *narrow = wide ? zeros(cell_count(self), sizeof(Cell)) : NULL;
    for (u32 at = 0; wide && at < cell_count(self); at++) narrow[at] = wide[at >> (WIDE_SHIFT - NARROW_SHIFT)];
    return free(wide), narrow;
}

static void issue(Waits *self, const u64 *addresses) {
    const Event *event = self->event;
    Cluster *cluster = self->cluster;
    u64 bits = event->width;
    EACH_SET_LANE(event->active) bits |= addresses[lane];
    if (bits % (1 << WIDE_SHIFT) && cluster->shift == WIDE_SHIFT) {
        cluster->shift = NARROW_SHIFT;
        cluster->writers = narrowed(self, cluster->writers), cluster->readers = narrowed(self, cluster->readers);
        cluster->stores = narrowed(self, cluster->stores);
    }
    Cell **cells = event->direction == READS ? &cluster->readers : &cluster->writers;
    if (!*cells) *cells = zeros(cell_count(self), sizeof(Cell));
    Cell cell = {.instruction = event->instruction, .mechanism = event->mechanism};
    const u32 *tickets = NULL;
    if (event->mechanism == BY_MBARRIER) {
        const Mbarrier *mbarrier = current_mbarrier(self);
        cell.ticket = mbarrier->phase, cell.queue = mbarrier - cluster->mbarriers;
    } else tickets = groups_of(self, self->wave, event->mechanism)->open;
    EACH_SET_LANE(event->active) {
        const u32 issuer = event->is_bulk ? event->lane : lane;
        if (tickets) cell.ticket = tickets[issuer], cell.queue = self->wave * LANES + issuer;
        u32 at, last;
        if (find_cells(self, addresses[lane], &at, &last))
            for (; at <= last; at++) (*cells)[at] = cell;
    }
}

/* A copy into shared memory replaces what was stored, and needs no fence. */
static void note_stores(Waits *self, const u64 *addresses, bool is_copy) {
    Cluster *cluster = self->cluster;
    if (!cluster->has_unfenced && is_copy) return;
    if (!cluster->stores) cluster->stores = zeros(cell_count(self), sizeof(Cell));
    const Cell cell = {is_copy ? 0 : cluster->fences + 1, self->event->instruction};
    EACH_SET_LANE(self->event->active) {
        u32 at, last;
        if (find_cells(self, addresses[lane], &at, &last))
            for (; at <= last; at++) cluster->stores[at] = cell;
    }
    cluster->has_unfenced |= !is_copy;
}

static void check_fences(Waits *self, const u64 *addresses) {
    const Cluster *cluster = self->cluster;
    EACH_SET_LANE(self->event->active) {
        u32 at, last;
        if (!find_cells(self, addresses[lane], &at, &last)) continue;
        while (at <= last && cluster->stores[at].ticket <= cluster->fences) at++;
        if (at <= last) report(self, cluster->stores[at], WRITES, lane, addresses[lane] & ((1 << RANK_SHIFT) - 1));
    }
}

static void commit(Waits *self) {
    Groups *groups = groups_of(self, self->wave, self->event->mechanism);
    const u64 active = self->event->active;
    EACH_LANE groups->open[lane] += active >> lane & 1;
}

static void wait_for_groups(Waits *self) {
    const Event *event = self->event;
    Groups *own = groups_of(self, self->wave, event->mechanism);
    own->wait = event->instruction;
    EACH_SET_LANE(event->active) {
        own->awaited[lane] = own->open[lane];
        if (own->open[lane] > event->count) own->done[lane] = MOST(own->done[lane], own->open[lane] - event->count);
    }
    if (event->mechanism != BY_MATRIX_GROUP) return;
    const u32 first = event->wave & -WARPGROUP;
    for (u32 wave = first; wave < LEAST(first + WARPGROUP, self->waves_per_block); wave++) {
        Groups *other = groups_of(self, self->wave - event->wave + wave, BY_MATRIX_GROUP);
        EACH_LANE other->done[lane] = MOST(other->done[lane], own->done[lane]);
    }
}

/* cp.async.mbarrier.arrive: the lanes' copies so far complete with the mbarrier's phase. */
static void link_copies(Waits *self) {
    Mbarrier *mbarrier = current_mbarrier(self);
    if (!mbarrier->linked)
        mbarrier->linked = zeros(self->waves * LANES, sizeof(u32)), mbarrier->landed = zeros(self->waves * LANES, sizeof(u32));
    commit(self);
    const u32 *open = groups_of(self, self->wave, BY_COPY_GROUP)->open;
    EACH_SET_LANE(self->event->active) mbarrier->linked[self->wave * LANES + lane] = open[lane];
}

static void wait_at_mbarrier(Waits *self) {
    Mbarrier *mbarrier = current_mbarrier(self);
    mbarrier->seen[self->wave] = mbarrier->phase;
    for (u32 wave = 0; mbarrier->landed && wave < self->waves; wave++) {
        Groups *groups = groups_of(self, wave, BY_COPY_GROUP);
        EACH_LANE groups->done[lane] = MOST(groups->done[lane], mbarrier->landed[wave * LANES + lane]);
    }
}

/* The wave does something that another may wait for, so all may learn what it knows. */
static void signal_others(Waits *self) {
    for (u32 at = 0; at < self->cluster->mbarrier_count; at++) {
        Mbarrier *mbarrier = &self->cluster->mbarriers[at];
        mbarrier->done = MOST(mbarrier->done, mbarrier->seen[self->wave]);
    }
}

static void read_access(Waits *self, const u64 *addresses) {
    const Event *event = self->event;
    const bool is_copy = event->kind == COPY_EVENT;
    if (!is_copy && event->direction != READS && event->order != WEAK_ORDER) signal_others(self);
    if (event->space != SHARED_SPACE) return;
    if (!is_copy && event->mechanism == BY_MBARRIER) {
        /* It is initialised, perhaps not for the first time. */
        Mbarrier *mbarrier = current_mbarrier(self);
        mbarrier->parity = 0, mbarrier->phase++;
        return;
    }
    /* Several waves may copy the same data to one place, and a pipeline's last copies are never used. */
    if (!is_copy || event->direction == READS) check(self, addresses, self->cluster->writers, WRITES);
    if (event->direction != READS) check(self, addresses, self->cluster->readers, READS);
    if (is_copy) issue(self, addresses);
    if (event->direction != READS && self->search->reads_by_proxy) note_stores(self, addresses, is_copy);
    else if (event->is_bulk && self->cluster->has_unfenced) check_fences(self, addresses);
}

static void read_event(Waits *self, const u64 *addresses) {
    const Event *event = self->event;
    Resident *resident = &self->cluster->resident;
    switch (event->kind) {
    case ACCESS_EVENT:
    case ATOMIC_EVENT:
    case COPY_EVENT: read_access(self, addresses); break;
    case FENCE_EVENT:
        if (event->space == SHARED_SPACE) self->cluster->fences++, self->cluster->has_unfenced = false;
        break;
    case COMMIT_EVENT: commit(self); break;
    case WAIT_EVENT:
        if (event->mechanism == BY_MBARRIER) wait_at_mbarrier(self);
        else if (event->mechanism) wait_for_groups(self);
        break;
    case BARRIER_EVENT:
        if (event->mechanism == BY_COPY_GROUP) link_copies(self);
        else if (event->mechanism) current_mbarrier(self);
        if (event->scope != WAVE_SCOPE) signal_others(self);
        break;
    case EXIT_EVENT:
        resident->threads_left -= LEAST(resident->threads_left, (u32)__builtin_popcountll(event->active));
        if (!resident->threads_left) end_cluster(self, self->cluster);
        break;
    case BLOCK_END_EVENT: end_cluster(self, self->cluster);
    }
}

void read_events(Waits *self, const Events *events) {
    for (i64 at = 0; at < events->count; at++) {
        const Event *event = &events->rows[at];
        const bool opens = (event->mechanism && event->kind != WAIT_EVENT) || (self->search->reads_by_proxy && event->kind == ACCESS_EVENT);
        if ((opens || self->clusters.count) && event->is_performed && enter(self, event, opens))
            read_event(self, events->addresses + at * LANES);
    }
}
