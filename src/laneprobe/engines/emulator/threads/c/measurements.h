/* Each thread measures by itself. This adds up what they found, as one thread would have found it. */

static void *take_like(Thread *thread, const void *original, u64 words) {
    return original ? take(&thread->worker, words * sizeof(i64)) : NULL;
}

static void copy_observer(Thread *thread) {
    const Job *job = thread->pool->job;
    Observer *own = &thread->worker.observer;
    *own = *job->observer;
    own->costs = take(&thread->worker, own->cost_count * sizeof *own->costs);
    own->counts = take_like(thread, own->counts, job->sites * COUNT_FIELDS);
    own->visits = take_like(thread, own->visits, job->visits_words);
    own->executed = take_like(thread, own->executed, job->executed_words);
    if (!own->ranks) return;
    /* Only one thread runs a followed wave, so the trails are shared. What lies past their lengths means nothing. */
    own->trail_lengths = copy_of(&thread->worker, own->trail_lengths, job->sites * FOLLOWED_WAVES * sizeof(i64));
    own->worst = room(thread, job->sites * job->wave_size * sizeof(i64));
    own->ranks = take_like(thread, own->ranks, job->sites);
    thread->known_ranks = take_like(thread, own->ranks, job->sites), thread->ranked_at = take_like(thread, own->ranks, job->sites);
}

static void note_new_ranks(Thread *thread, i64 task) {
    const i64 *ranks = thread->worker.observer.ranks;
    for (i64 site = 0; ranks && site < thread->pool->job->sites; site++)
        if (ranks[site] != thread->known_ranks[site]) thread->known_ranks[site] = ranks[site], thread->ranked_at[site] = task;
}

static void move_sums(i64 *total, i64 *own, i64 words) {
    for (i64 at = 0; own && at < words; at++) total[at] += own[at], own[at] = 0;
}

/* The sample of a site is its first execution of the highest rank. */
static void merge_samples(const Pool *pool, i64 site) {
    const Job *job = pool->job;
    Observer *total = job->observer;
    const Thread *best = NULL;
    for (const Thread *thread = pool->threads; thread < pool->threads + pool->started_threads; thread++) {
        const Observer *own = &thread->worker.observer;
        for (i64 trail = site * FOLLOWED_WAVES; trail < (site + 1) * FOLLOWED_WAVES; trail++)
            total->trail_lengths[trail] = MOST(total->trail_lengths[trail], own->trail_lengths[trail]);
        const bool is_earlier = best && own->ranks[site] == total->ranks[site] && thread->ranked_at[site] < best->ranked_at[site];
        if (own->ranks[site] > total->ranks[site] || is_earlier) best = thread, total->ranks[site] = own->ranks[site];
    }
    const i64 row = site * job->wave_size;
    if (best) memcpy(total->worst + row, best->worker.observer.worst + row, job->wave_size * sizeof(i64));
}

static void merge_observers(const Pool *pool) {
    const Job *job = pool->job;
    Observer *total = job->observer;
    for (Thread *thread = pool->threads; thread < pool->threads + pool->started_threads; thread++) {
        Observer *own = &thread->worker.observer;
        total->observed |= own->observed;
        move_sums(total->counts, own->counts, job->sites * COUNT_FIELDS);
        move_sums(total->visits, own->visits, job->visits_words);
        move_sums(total->executed, own->executed, job->executed_words);
    }
    for (i64 site = 0; total->ranks && site < job->sites; site++) merge_samples(pool, site);
}

/* Moves a task's events to the launch's own, until those are due. */
static void replay_events(Task *task, Events *to) {
    const Events *from = task->events;
    const u64 lanes = to->lanes;
    for (; task->first_event < task->end_event && to->count < to->due; task->first_event++, to->count++) {
        const Event *event = &from->rows[task->first_event];
        to->rows[to->count] = *event;
        if (event->kind >= BLOCK_START_EVENT || event->kind == VISIT_EVENT) continue;
        memcpy(to->addresses + to->count * lanes, from->addresses + task->first_event * lanes, lanes * sizeof(u64));
        const u64 words = event->kind == ACCESS_EVENT ? LEAST((event->width + 3) / 4, VALUE_WORDS) : VALUE_WORDS;
        if (event->has_values)
            memcpy(to->values + to->count * VALUE_WORDS * lanes, from->values + task->first_event * VALUE_WORDS * lanes,
                   words * lanes * sizeof(u32));
    }
}

static int apply_updates(Task *task) {
    for (LogEntry entry; task->first_update < task->end_update; task->first_update += 1 + entry.count) {
        memcpy(&entry, task->first_update, sizeof entry);
        entry.apply(task->first_update + 1, entry.count, entry.how);
    }
    return 0;
}
