/* A history is the list of the accesses to some bytes that a later one may race with, latest first.

   Its entries never change, so all the bytes that one access reached share them, and the step from one history to the
   next is worked out once for them all. A plain store starts a history afresh. If it only repeats the value of a store
   that it is not ordered with, it joins that one, and a load then needs to follow just one of the two. Of accesses that
   are alike and unordered, a few are kept, from two blocks if there are two: whatever comes then races with one. */

enum { LONGEST_HISTORY = 64, ALIKE_IN_GLOBAL = 2, ALIKE_IF_BLOCKS_SYNCHRONIZE = 4, ALIKE_IN_SHARED = 16 };

/* The access that is being checked. */
typedef struct {
    Wave *wave;
    const Event *event;
    Access access;
    bool is_shared;
    u32 floor;           /* the block's, if only that block can reach the memory */
    const Block *holder; /* of the shared memory */
} Current;

typedef struct {
    Access access;
    u32 history;
    bool is_ordered, is_kept;
} Entry;

typedef struct {
    Entry entries[LONGEST_HISTORY];
    u32 count;
    bool has_store, follows_store, has_unordered_store;
} History;

INLINE bool is_write(const Access *access) { return access->role == STORE || access->role == UPDATE; }

INLINE bool is_past(const Access *access) { return access->role >= OVERWRITTEN_LOAD; }

INLINE bool in_one_block(const Detector *detector, const Access *a, const Access *b) {
    return block_number(detector, a->wave) == block_number(detector, b->wave);
}

INLINE void read_history(const Detector *detector, const Current *current, u32 number, History *history) {
    const Wave *wave = current->wave;
    const u32 floor = current->floor;
    history->count = history->has_store = history->follows_store = history->has_unordered_store = 0;
    for (; number; number = access_at(detector, number)->next) {
        const Access *access = access_at(detector, number);
        u32 time = access->time;
        bool is_ordered = false, is_in_flight = false;
        if (access->mechanism && block_number(detector, access->wave) == current->holder->number) {
            /* One that is still in flight is another detector's, and counts as done when it was issued. */
            const Wave *issuer = &current->holder->waves[wave_index(detector, access->wave)];
            const u32 completion = completion_of(issuer, access->mechanism, time);
            is_ordered = access->mechanism == BY_MATRIX_GROUP && follows_warpgroup(detector, wave, issuer, time);
            is_in_flight = !completion, time = MOST(time, completion);
        }
        is_ordered = is_ordered || time < floor || knows(detector, wave, access->wave, time);
        if (!is_ordered && !is_write(access))
            is_ordered = time_in(detector, wave->clock.tree, loads_id(detector, access->wave)) >= time;
        history->entries[history->count++] = (Entry){*access, number, is_ordered, time >= floor || is_in_flight};
        if (access->role != STORE) continue;
        history->has_store = true, history->has_unordered_store |= !is_ordered;
        history->follows_store |= is_ordered && !access->scope;
    }
}

/* Whether the two race, given that nothing orders them. */
INLINE bool conflicts(const Detector *detector, const Access *own, const Access *other, const History *history,
                      bool repeats) {
    if (is_past(other)) return repeats && other->role == OVERWRITTEN_LOAD;
    if (!is_write(own) && !is_write(other)) return false;
    if (own->scope && other->scope &&
        LEAST(own->scope, other->scope) >= scope_between(detector, own->wave, other->wave))
        return false;
    if (repeats) return other->role == UPDATE;
    return !(own->role == LOAD && other->role == STORE && !other->scope && history->follows_store);
}

/* Whether a load may miss another block's write, which it follows with no acquire. After a flag it always may: the
   compiler can move it, or its cache line may have come with a neighbour. The block that draws a counter's last ticket
   is written with no acquire in NVIDIA's own samples. So there a third block, or its own, must have loaded the old
   value. */
static bool is_stale(const Detector *detector, const Current *current, const History *history, const Access *write) {
    const Access *own = &current->access;
    if (own->role != LOAD || own->scope || current->is_shared || current->event->policy == BYPASS_L1_POLICY)
        return false;
    if (scope_between(detector, own->wave, write->wave) < DEVICE_SCOPE) return false;
    const Access *oldest = &history->entries[history->count - 1].access;
    const Block *block = current->wave->block;
    const bool follows_flag = !current->event->policy && time_in(detector, block->awaited, write->wave) >= write->time;
    return (follows_flag || (is_past(oldest) && !in_one_block(detector, oldest, write))) &&
           time_in(detector, block->acquired, write->wave) < write->time;
}

INLINE void find_rivals(const Detector *detector, const Current *current, const History *history, bool repeats,
                        Step *step) {
    const Access *own = &current->access;
    for (const Entry *entry = history->entries; entry < history->entries + history->count; entry++) {
        const Access *other = &entry->access;
        if (entry->is_ordered || !conflicts(detector, own, other, history, repeats)) continue;
        bool is_new = step->rival_count < MOST_RIVALS;
        for (u32 at = 0; at < step->rival_count; at++) {
            const Access *rival = access_at(detector, step->rivals[at]);
            is_new &= rival->operation != other->operation || !in_one_block(detector, rival, other);
        }
        if (is_new) step->rivals[step->rival_count++] = entry->history;
    }
    if (step->rival_count || !current->wave->clock.tree) return;
    for (const Entry *entry = history->entries; entry < history->entries + history->count; entry++) {
        if (entry->access.role != STORE) continue;
        if (!entry->is_ordered || !is_stale(detector, current, history, &entry->access))
            return (void)(step->rival_count = step->is_stale = 0);
        step->rivals[0] = entry->history, step->rival_count = step->is_stale = 1;
    }
}

INLINE u32 prepended(Detector *detector, Access access, u32 history) {
    const u32 number = take_item(detector, &detector->accesses);
    access.next = history, *access_at(detector, number) = access;
    return number;
}

/* What a plain store of a new value leaves: one load. If that saw the first value, a store that repeats this one races
   with it. If it is another block's, the old value may be in a cache. */
static u32 overwritten(Detector *detector, const Current *current, const History *history) {
    const Entry *chosen = NULL;
    for (const Entry *entry = history->entries; entry < history->entries + history->count; entry++) {
        if (!entry->is_kept || is_write(&entry->access) || entry->access.scope) continue;
        const bool is_foreign = !in_one_block(detector, &entry->access, &current->access);
        if (is_foreign || (!chosen && (!history->has_store || entry->access.role == OVERWRITTEN_LOAD))) chosen = entry;
        if (is_foreign) break;
    }
    if (!chosen || is_past(&chosen->access)) return chosen ? chosen->history : 0;
    Access load = chosen->access;
    load.role = history->has_store ? CACHED_LOAD : OVERWRITTEN_LOAD;
    return prepended(detector, load, 0);
}

/* Drops the entries that the access stands for, and says whether there is room for it. */
INLINE bool make_room(const Detector *detector, const Current *current, History *history) {
    const Access *own = &current->access;
    Entry *latest = NULL;
    u32 alike = 0, kept = 0;
    bool is_one_block = true;
    for (Entry *entry = history->entries; entry < history->entries + history->count; entry++) {
        const Access *other = &entry->access;
        const bool is_alike = other->role == own->role && other->scope == own->scope;
        const bool is_witness = other->role == STORE && !other->scope && other->wave != own->wave;
        if (is_alike && entry->is_ordered && !is_witness) entry->is_kept = false;
        kept += entry->is_kept;
        if (!is_alike || !entry->is_kept) continue;
        alike++, latest = latest ? latest : entry, is_one_block &= in_one_block(detector, other, &latest->access);
    }
    const u32 room = current->is_shared        ? ALIKE_IN_SHARED
                     : detector->has_far_order ? ALIKE_IF_BLOCKS_SYNCHRONIZE
                                               : ALIKE_IN_GLOBAL;
    if (alike < room) return kept < LONGEST_HISTORY;
    if (!is_one_block || in_one_block(detector, own, &latest->access)) return false;
    /* A plain store may be all that a load of its wave follows. */
    if (own->role == STORE && !own->scope) return kept < LONGEST_HISTORY;
    return latest->is_kept = false, true;
}

/* The entries that are kept. Those behind the last that is not are shared. */
INLINE u32 kept_entries(Detector *detector, const History *history) {
    u32 number = 0;
    for (int at = history->count - 1; at >= 0; at--) {
        const Entry *entry = &history->entries[at];
        if (entry->is_kept)
            number = entry->access.next == number ? entry->history : prepended(detector, entry->access, number);
    }
    return number;
}

/* `is_equal` says that a store's value is the one that was last stored there. */
static void work_out(Detector *detector, const Current *current, bool is_equal, Step *step) {
    const Access *own = &current->access;
    History history;
    read_history(detector, current, step->before, &history);
    const bool repeats = is_equal && history.has_unordered_store;
    find_rivals(detector, current, &history, repeats, step);
    const Access *head = &history.entries[0].access;
    const bool starts_afresh = own->role == STORE && !own->scope && !repeats;
    for (int at = starts_afresh * history.count - 1; at >= 0; at--) {
        const Access *other = &history.entries[at].access;
        if (other->role == LOAD && !other->scope && other->wave == own->wave && other->time > current->wave->arrived_at)
            step->load = other->operation + 1;
    }
    if (history.count && head->time == own->time && head->operation == own->operation &&
        !(starts_afresh && step->rival_count))
        step->after = step->before;
    else if (starts_afresh) step->after = prepended(detector, *own, overwritten(detector, current, &history));
    else if (make_room(detector, current, &history))
        step->after = prepended(detector, *own, kept_entries(detector, &history));
    else step->after = step->before, step->is_left_out = true;
}

/* A time belongs to one wave, and changes whenever that wave's clock does. */
INLINE const Step *step_from(Detector *detector, const Current *current, u32 before, bool is_equal) {
    const u32 time = current->access.time, operation = current->access.operation << 1 | is_equal;
    Step *step = &detector->steps[hashed((u64)(before ^ operation << 20) << 32 | time)];
    if (step->before == before && step->time == time && step->operation == operation) return step;
    *step = (Step){.before = before, .time = time, .operation = operation};
    work_out(detector, current, is_equal, step);
    return step;
}
