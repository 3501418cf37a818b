/* What barriers, fences, atomics and waits do to the clocks. Where it is not exact, it orders too much and never too
 * little. */

INLINE bool acquires(u32 order) { return order == ACQUIRE_ORDER || order >= ACQUIRE_RELEASE_ORDER; }

INLINE bool releases(u32 order) { return order >= RELEASE_ORDER; }

INLINE bool is_far(const Detector *detector, u32 scope) {
    return scope > (detector->cluster_size > 1 ? BLOCK_SCOPE : CLUSTER_SCOPE);
}

/* Barriers of a block */

/* A barrier's clock is never reset, as an arrival that does not wait may already be for its next use. */
static void open_barrier(Detector *detector, Block *block, Barrier *barrier) {
    if (block->live_waves < detector->waves) join_clock(detector, &barrier->clock, &block->exited);
    if ((u32)__builtin_popcount(barrier->waiting) < block->live_waves) leave_patterns(detector, block);
    else block->floor = detector->time + 1, restart_patterns(detector, block);
    EACH_BIT (index, barrier->waiting) {
        Wave *wave = &block->waves[index];
        join_clock(detector, &wave->clock, &barrier->clock), tick(detector, wave), wave->waiting = 0;
    }
    barrier->waiting = barrier->arrived = 0;
}

/* A barrier that waits for all opens when a lane goes on from it. */
static void arrive_in_block(Detector *detector, Wave *wave, const Event *event) {
    Block *block = wave->block;
    const u32 number = event->id % BARRIERS;
    Barrier *barrier = &block->barriers[number];
    if (!(block->used_barriers >> number & 1)) *barrier = (Barrier){0}, block->used_barriers |= 1 << number;
    join_clock(detector, &barrier->clock, &wave->clock);
    if (event->waits) wave->waiting |= event->active, wave->barrier = number, barrier->waiting |= 1u << wave->index;
    else tick(detector, wave);
    barrier->arrived += LANES * !(wave->live & ~(wave->waiting | event->active));
    if (event->count && barrier->arrived >= event->count) open_barrier(detector, block, barrier);
}

static void exit_lanes(Detector *detector, Wave *wave, u64 lanes) {
    Block *block = wave->block;
    if (!wave->live || (wave->live &= ~lanes)) return;
    join_clock(detector, &block->exited, &wave->clock);
    if (!--block->live_waves && detector->cluster_size == 1) forget_shared(detector, block);
}

/* Barriers of a cluster or a grid. Nobody is two ahead of another, so two trees take turns. */

static void arrive_far(Detector *detector, Wave *wave, u32 trees[2], u32 *arrivals) {
    join_tree(detector, &trees[++*arrivals & 1], as_tree(detector, &wave->clock, wave->block));
    tick(detector, wave);
}

static void leave_far(Detector *detector, Wave *wave, u32 tree) {
    join_tree(detector, &wave->clock.tree, tree), join_tree(detector, &wave->block->acquired, tree);
    detector->has_far_order = true, tick(detector, wave);
}

/* Mbarriers */

static Mbarrier *mbarrier_of(Detector *detector, Block *holder, const Event *event) {
    const u32 address = event->id % (1 << RANK_SHIFT);
    u32 at = 0;
    while (at < holder->mbarrier_count && holder->mbarriers[at].address != address) at++;
    if (at == holder->mbarrier_count) {
        holder->mbarriers = with_room(detector, holder->mbarriers, holder->mbarrier_count++, sizeof(Mbarrier));
        holder->mbarriers[at] = (Mbarrier){.address = address, .phase = event->phase};
    }
    Mbarrier *mbarrier = &holder->mbarriers[at];
    if (mbarrier->phase != event->phase) mbarrier->done = mbarrier->open, mbarrier->phase = event->phase;
    return mbarrier;
}

/* A copy that completes on it arrives too. */
static void arrive_at_mbarrier(Detector *detector, Wave *wave, const Event *event) {
    Block *holder = holder_of(detector, wave->block, event->id);
    join_across(detector, &mbarrier_of(detector, holder, event)->open, holder, &wave->clock, wave->block);
    tick(detector, wave);
}

static void leave_mbarrier(Detector *detector, Wave *wave, const Event *event) {
    Block *holder = holder_of(detector, wave->block, event->id);
    join_across(detector, &wave->clock, wave->block, &mbarrier_of(detector, holder, event)->done, holder);
    tick(detector, wave);
}

/* Flags within a block */

static Clock *flags_of(Detector *detector, Block *block) {
    const u64 bytes = (BLOCK_FLAGS + 1) * sizeof(Clock);
    if (!block->flags) block->flags = resized(detector, NULL, bytes);
    if (!block->has_flags) memset(block->flags, 0, bytes), block->has_flags = true;
    return block->flags;
}

INLINE u32 block_flag(u64 address) { return (address >> 2 ^ address >> 6) % BLOCK_FLAGS; }

static void take_flag(Detector *detector, Wave *wave, const Block *holder, u32 flag) {
    if (holder->has_flags) join_across(detector, &wave->clock, wave->block, &holder->flags[flag], holder);
}

/* Fences and atomics */

static void release(Wave *wave, bool reaches_far) {
    wave->released = wave->clock, wave->has_released = true;
    if (!reaches_far) return;
    for (u32 at = 0; at < MOST_WAVES; at++)
        wave->block->fenced[at] = MOST(wave->block->fenced[at], wave->clock.local[at]);
    wave->block->has_fenced = true;
}

/* A block's waves share a cache, so one wave's acquire serves them all. */
static void fence(Detector *detector, Wave *wave, u32 order, u32 scope) {
    if (scope < BLOCK_SCOPE) return;
    if (acquires(order) && is_far(detector, scope)) join_tree(detector, &wave->block->acquired, wave->clock.tree);
    if (releases(order)) release(wave, is_far(detector, scope));
    tick(detector, wave);
}

INLINE u32 global_flag(u64 address) { return (address >> 2 ^ hashed(address >> (TABLE_BITS + 2))) % TABLE; }

INLINE u64 ticket_key(const Block *block, u64 address, bool is_global) {
    return is_global ? address : ~((u64)block->number << 32 | address);
}

/* A wave that reads a flag comes after all that was released through it. It needs no fence for that, as a GPU runs
   nothing ahead of a branch. A fence only empties its cache: see `is_stale` in history.h. */
static void observe(Detector *detector, Wave *wave, const Event *event, const u64 *addresses, bool is_poll) {
    Block *block = wave->block;
    const bool is_global = event->space == GLOBAL_SPACE, reaches_far = is_global && is_far(detector, event->scope);
    const Clock before = wave->clock;
    u64 last = UINT64_MAX;
    EACH_BIT (lane, event->active) {
        const u64 address = addresses[lane];
        if (address == last) continue;
        last = address, add_bytes(&block->observed, address, event->width);
        const u64 key = ticket_key(block, address, is_global);
        if (event->direction != READS) detector->tickets[hashed(key)] = (Ticket){key, wave->id, wave->time};
        const Block *holder = is_global ? block : holder_of(detector, block, address);
        take_flag(detector, wave, holder, block_flag(address)), take_flag(detector, wave, holder, BLOCK_FLAGS);
        if (!reaches_far) continue;
        join_tree(detector, &wave->clock.tree, detector->flags[global_flag(address)]);
        if (is_poll) join_tree(detector, &block->awaited, detector->flags[global_flag(address)]);
        if (detector->pooled_from <= address && address <= detector->pooled_to)
            join_tree(detector, &wave->clock.tree, detector->pooled);
    }
    block->has_observed |= is_global, detector->has_far_order |= wave->clock.tree != 0;
    if (acquires(event->order) && reaches_far) join_tree(detector, &block->acquired, wave->clock.tree);
    if (acquires(event->order) || memcmp(&before, &wave->clock, sizeof before)) tick(detector, wave);
}

/* Other blocks learn of what this wave follows and any wave has fenced. Loads need no fence before a flag that is
   stored, as they are over by then. An atomic on many addresses is seldom a flag,
   and a clock for each would dwarf the data. So they all share one, and so do single addresses once their clocks have
   proved too unlike to join quickly. */
static void publish_far(Detector *detector, const Wave *wave, u64 lowest, u64 highest, bool is_store) {
    enum { JOINS_PER_RELEASE = 64 };
    const bool is_pooled = lowest != highest || detector->join_credit < 0;
    if (is_pooled)
        detector->pooled_from = LEAST(detector->pooled_from, lowest),
        detector->pooled_to = MOST(detector->pooled_to, highest);
    else detector->join_credit += JOINS_PER_RELEASE;
    u32 *flag = is_pooled ? &detector->pooled : &detector->flags[global_flag(lowest)];
    Clock visible = {.tree = *flag};
    for (u32 at = 0; at < MOST_WAVES; at++) visible.local[at] = LEAST(wave->block->fenced[at], wave->clock.local[at]);
    join_tree(detector, &visible.tree, wave->clock.tree);
    *flag = as_tree(detector, &visible, wave->block);
    if (is_store) *flag = with_block(detector, *flag, loads_id(detector, wave->block->waves[0].id), wave->clock.local);
}

static void publish(Detector *detector, Wave *wave, const Event *event, const u64 *addresses) {
    Block *block = wave->block;
    const bool is_global = event->space == GLOBAL_SPACE, reaches_far = is_far(detector, event->scope);
    const bool is_release = releases(event->order) || detector->settings.has_implicit_fences;
    if (is_global) detector->records[block->number].signalled = detector->time;
    if (is_release) release(wave, releases(event->order) && reaches_far);
    const bool is_store = event->direction == WRITES;
    const bool tells_others = is_global && reaches_far && (is_store || block->has_fenced || wave->clock.tree);
    if (!wave->has_released && !tells_others) return;
    u64 lowest = UINT64_MAX, highest = 0;
    EACH_BIT (lane, event->active) lowest = LEAST(lowest, addresses[lane]), highest = MOST(highest, addresses[lane]);
    const u32 flag = lowest == highest ? block_flag(lowest) : BLOCK_FLAGS;
    for (u32 rank = is_global ? 0 : lowest >> RANK_SHIFT; rank <= (is_global ? 0 : highest >> RANK_SHIFT); rank++) {
        Block *holder = rank ? peer_of(detector, block, rank) : block;
        join_across(detector, &flags_of(detector, holder)[flag], holder, &wave->released, block);
    }
    if (tells_others) publish_far(detector, wave, lowest, highest, is_store);
    if (is_release || is_store) tick(detector, wave);
}

/* Groups of asynchronous operations. Each takes effect at the wait that covers it. */

INLINE bool has_groups(u32 mechanism) { return mechanism - BY_COPY_GROUP < GROUP_KINDS; }

static Groups *groups_of(Detector *detector, Wave *wave, u32 mechanism) {
    if (!wave->groups) wave->groups = zeroed(detector, GROUP_KINDS * sizeof(Groups));
    return &wave->groups[mechanism - BY_COPY_GROUP];
}

static void commit(Detector *detector, Wave *wave, u32 mechanism) {
    Groups *groups = groups_of(detector, wave, mechanism);
    groups->commits[groups->commit_count++ % KEPT_GROUPS] = wave->time;
    tick(detector, wave);
}

static void wait_for_groups(Detector *detector, Wave *wave, u32 mechanism, u32 pending) {
    Groups *groups = wave->groups ? groups_of(detector, wave, mechanism) : NULL;
    if (!groups || pending >= LEAST(groups->commit_count, KEPT_GROUPS)) return;
    const u32 from = groups->wait_count ? groups->waits[(groups->wait_count - 1) % KEPT_WAITS].to : 0;
    const u32 to = groups->commits[(groups->commit_count - 1 - pending) % KEPT_GROUPS];
    if (to > from)
        groups->waits[groups->wait_count++ % KEPT_WAITS] = (__typeof__(*groups->waits)){from, to, wave->time};
}

/* When what a wave issued at some time took effect, or 0 if it has not waited for that lately. */
static u32 completion_of(const Wave *wave, u32 mechanism, u32 issued) {
    const Groups *groups = wave->groups ? &wave->groups[mechanism - BY_COPY_GROUP] : NULL;
    for (u32 at = 0; groups && at < LEAST(groups->wait_count, KEPT_WAITS); at++)
        if (groups->waits[at].from < issued && issued <= groups->waits[at].to) return groups->waits[at].time;
    return 0;
}

/* Whether `wave` follows a wait of any warp in the issuer's warpgroup for the same group of matrix products. */
static bool follows_warpgroup(const Detector *detector, const Wave *wave, const Wave *issuer, u32 issued) {
    enum { KIND = BY_MATRIX_GROUP - BY_COPY_GROUP, WARPGROUP = 4 };
    const Groups *groups = issuer->groups ? &issuer->groups[KIND] : NULL;
    u32 group = groups ? groups->commit_count : 0;
    while (group && groups->commit_count - group < KEPT_GROUPS && groups->commits[(group - 1) % KEPT_GROUPS] >= issued)
        group--;
    for (u32 index = issuer->index & -WARPGROUP; index < LEAST((issuer->index | (WARPGROUP - 1)) + 1, detector->waves);
         index++) {
        const Wave *other = &issuer->block->waves[index];
        if (!other->groups || other->groups[KIND].commit_count <= group) continue;
        const u32 committed = other->groups[KIND].commits[group % KEPT_GROUPS];
        if (knows(detector, wave, other->id, MOST(committed, completion_of(other, BY_MATRIX_GROUP, committed))))
            return true;
    }
    return false;
}
