/* Finds out whether two threads have shared a byte that one of them wrote, and undoes a window's writes.
 *
 * Most regions have one use in a launch. Reads then need no record, and atomics are deferred. Writes, and every access
 * to a mixed region, mark their bytes in the thread's own `Page`.
 */

/* All pages of one of the journal's chunks share a bucket, so its lock also guards the journal. */
static Bucket *lock_bucket(Pool *pool, u64 key) {
    const u64 chunk = key / (JOURNAL_CHUNK / PAGE_BYTES);
    Bucket *bucket = &pool->table->buckets[(chunk * 0x9E3779B97F4A7C15 >> 40) % BUCKETS];
    for (u32 tries = 1; __atomic_exchange_n(&bucket->lock, 1, __ATOMIC_ACQUIRE); tries++)
        if (tries % 64 == 0) sched_yield();
    if (bucket->window != pool->table->window) bucket->window = pool->table->window, bucket->first = NULL;
    return bucket;
}

static void unlock(Bucket *bucket) { __atomic_store_n(&bucket->lock, 0, __ATOMIC_RELEASE); }

INLINE u64 number_of(const Region *region) { return region - ((Worker *)region->worker)->regions.rows; }
INLINE u64 key_of(const Region *region, u64 offset) { return number_of(region) << 36 | offset / PAGE_BYTES; }

/* The thread that brings a second use to a region stops before it touches that. */
static void note_use(Region *region, u32 use) {
    Thread *thread = region->worker;
    if (region->is_mixed || region->use == use) return;
    if ((__atomic_fetch_or(&thread->pool->uses[number_of(region)], use, __ATOMIC_RELAXED) | use) != use) give_up(thread, AGAIN);
    region->use = use, region->is_input = use == IS_READ;
}

static __attribute__((noinline)) Page *open_page(Thread *thread, Region *region, u64 key, bool writes) {
    const u64 offset = key % (1ull << 36) * PAGE_BYTES;
    leave_if_stopped(&thread->worker);
    /* Nothing may give up while it holds a lock. */
    if (thread->free + 2 * PAGE_BYTES > thread->arena + ARENA_BYTES) give_up(thread, IN_ORDER);
    Bucket *bucket = lock_bucket(thread->pool, key);
    Page *page = NULL;
    u8 *original = NULL;
    for (Page *other = bucket->first; other; other = other->next_in_bucket) {
        if (other->key == key && other->owner == thread) page = other;
        if (other->key == key && other->is_written) original = other->original;
    }
    if (!page) {
        page = take(&thread->worker, sizeof *page);
        page->next_in_bucket = bucket->first, page->earlier = thread->latest, bucket->first = thread->latest = page;
        page->owner = thread, page->key = key, page->data = region->data + offset;
        if (region->is_mixed) page->read = take(&thread->worker, sizeof page->written);
    }
    if (writes && !original) {
        save_before_write(region, offset, 1), thread->saved_pages++;
        original = memcpy(room(thread, PAGE_BYTES), page->data, LEAST(PAGE_BYTES, region->size - offset));
    }
    if (writes) page->is_written = true, page->original = original;
    unlock(bucket);
    return page;
}

INLINE void set_bits(u64 *bits, u32 first, u32 end) {
    const u32 low = first / 64, high = (end - 1) / 64;
    const u64 from = ~0ull << first % 64, to = ~0ull >> (-end % 64);
    if (low == high) bits[low] |= from & to;
    else {
        bits[low] |= from, bits[high] |= to;
        for (u32 word = low + 1; word < high; word++) bits[word] = ~0ull;
    }
}

INLINE void mark(Region *region, u64 offset, u64 end, bool writes) {
    Thread *thread = region->worker;
    for (u64 size; offset < end; offset += size) {
        const u64 key = key_of(region, offset), inside = offset % PAGE_BYTES;
        Page **recent = &thread->recent[(key * 0x9E3779B97F4A7C15 >> 40) % RECENT_PAGES], *page = *recent;
        if (!page || page->key != key || (writes && !page->is_written)) page = *recent = open_page(thread, region, key, writes);
        size = LEAST(end - offset, PAGE_BYTES - inside);
        set_bits(writes ? page->written : page->read, inside, inside + size);
    }
}

/* A write conflicts with all that a read does, so an atomic counts as a write. */
static void note_bytes(Region *region, u64 offset, u64 size, u32 direction) {
    note_use(region, direction == READS ? IS_READ : IS_WRITTEN);
    if (!region->is_input) mark(region, offset, offset + size, direction != READS);
}

static void note_lanes(Region *region, const u64 *offsets, u64 lanes, u32 width, u32 direction) {
    note_use(region, direction == READS ? IS_READ : IS_WRITTEN);
    if (region->is_input) return;
    const u32 first = __builtin_ctzll(lanes), last = 63 - __builtin_clzll(lanes);
    u64 start = offsets[first], end = start, differs = lanes != (~0ull >> (63 - last + first)) << first;
    if (!differs && offsets[last] - start == (u64)(last - first) * width) {
        for (u32 lane = first; lane <= last; lane++, end += width) differs |= offsets[lane] ^ end;
        if (!differs) return mark(region, start, end, direction != READS);
    }
    for (end = start; lanes; lanes &= lanes - 1) {
        const u64 offset = offsets[__builtin_ctzll(lanes)];
        if (offset != end) mark(region, start, end, direction != READS), start = offset;
        end = offset + width;
    }
    mark(region, start, end, direction != READS);
}

/* Appends an entry to the log, and gives the room for its updates. */
static Update *log_entry(Thread *thread, Apply apply, u32 how, u32 count) {
    if (count >= thread->logs[thread->pool->turn] + LOG_LENGTH - thread->log_end) give_up(thread, IN_ORDER);
    memcpy(thread->log_end, &(LogEntry){apply, how, count}, sizeof(LogEntry));
    return (thread->log_end += 1 + count) - count;
}

static bool is_combined(const Region *region, Apply apply, u32 how) {
    Pool *pool = ((Thread *)region->worker)->pool;
    if (!(how & COMMUTES) || pool->earlier_uses[number_of(region)] & IS_UPDATED) return false;
    u64 operation = (u64)(uintptr_t)apply << 16 | (u16)how, first = LOADED(pool->combining);
    if (!first && __atomic_compare_exchange_n(&pool->combining, &first, operation, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) return true;
    return first == operation;
}

/* Folds updates into the thread's table, and gives the number of those that it has no room for. They stay in `updates`. */
static u32 combine(Thread *thread, Apply apply, u32 how, Update *updates, u32 count) {
    Update folded[count];
    u32 folds = 0, left = 0;
    if (!thread->combined) thread->combined = take(&thread->worker, COMBINED_CELLS * sizeof(Update));
    for (u32 at = 0; at < count; at++) {
        Update *slot = &thread->combined[(uintptr_t)updates[at].cell / 4 % COMBINED_CELLS];
        if (slot->cell == updates[at].cell) folded[folds++] = (Update){(u8 *)&slot->value, updates[at].value};
        else if (!slot->cell) *slot = updates[at];
        else updates[left++] = updates[at];
    }
    apply(folded, folds, how);
    return left;
}

/* After a thread's last task. */
static void log_combined(Thread *thread) {
    const u64 operation = LOADED(thread->pool->combining);
    u32 count = 0;
    for (u32 at = 0; at < COMBINED_CELLS; at++)
        if (thread->combined[at].cell) thread->combined[count++] = thread->combined[at];
    memcpy(log_entry(thread, (Apply)(uintptr_t)(operation >> 16), (u16)operation, count), thread->combined, count * sizeof(Update));
}

static void defer(Region *region, Apply apply, u32 how, Update *updates, u32 count) {
    Thread *thread = region->worker;
    const bool combines = is_combined(region, apply, how);
    note_use(region, combines ? IS_COMBINED : IS_UPDATED);
    for (u32 at = 0; region->backup && at < count; at++) {
        /* A cell lies in two chunks if its region is not aligned. */
        const u64 first = updates[at].cell - region->data, last = LEAST(first + sizeof(u64), region->size) - 1;
        for (u64 offset = first - first % JOURNAL_CHUNK; offset <= last; offset += JOURNAL_CHUNK) {
            if (__atomic_load_n(&region->saved[offset / JOURNAL_CHUNK], __ATOMIC_ACQUIRE)) continue;
            Bucket *bucket = lock_bucket(thread->pool, key_of(region, offset));
            save_before_write(region, offset, 1), unlock(bucket);
        }
    }
    if (combines) count = combine(thread, apply, (u16)how, updates, count);
    if (count) memcpy(log_entry(thread, apply, (u16)how, count), updates, count * sizeof *updates);
}

static bool have_conflict(const Page *a, const Page *b) {
    u64 shared = 0;
    if (!a->is_written && !b->is_written) return false;
    for (u32 word = 0; word < PAGE_WORDS; word++) shared |= a->written[word] & b->written[word];
    for (u32 word = 0; a->read && word < PAGE_WORDS; word++)
        shared |= (a->written[word] & b->read[word]) | (a->read[word] & b->written[word]);
    return shared;
}

/* After a thread's last task. Of two threads that met on a page, the later one to finish compares their marks. */
static void check_pages(Thread *thread) {
    for (Page *page = thread->latest; page; page = page->earlier) {
        Bucket *bucket = lock_bucket(thread->pool, page->key);
        bool conflicts = false;
        for (const Page *other = bucket->first; other; other = other->next_in_bucket)
            conflicts |= other->key == page->key && other->is_complete && have_conflict(page, other);
        page->is_complete = true;
        unlock(bucket);
        if (conflicts) give_up(thread, IN_ORDER);
    }
}

/* Restores only the bytes that were written, as a native program may be using the others. */
static void undo_writes(const Thread *thread) {
    for (const Page *page = thread->latest; page; page = page->earlier)
        for (u32 at = 0; page->is_written && at < PAGE_BYTES; at += 64) {
            if (!~page->written[at / 64]) memcpy(page->data + at, page->original + at, 64);
            else for (u64 rest = page->written[at / 64]; rest; rest &= rest - 1)
                page->data[at + __builtin_ctzll(rest)] = page->original[at + __builtin_ctzll(rest)];
        }
}
