/* Global memory, as in memory.py. */

/* The region that holds all `size` bytes from `address`, or null. */
static inline Region *find_region(const Regions *regions, u64 address, u64 size) {
    i64 low = 0, high = regions->count;
    while (low < high) {
        i64 middle = (low + high) / 2;
        if (regions->rows[middle].start <= address) low = middle + 1;
        else high = middle;
    }
    if (!low) return NULL;
    Region *region = &regions->rows[low - 1];
    const u64 inside = address - region->start;
    return inside < region->size && size <= region->size - inside ? region : NULL;
}

enum { JOURNAL_CHUNK = 1 << 14 };

/* As `Backup.save`. */
static inline void save_before_write(const Region *region, u64 offset, u64 size) {
    if (!region->backup || !size) return;
    u8 *flag = region->saved + offset / JOURNAL_CHUNK, *const end = region->saved + (offset + size - 1) / JOURNAL_CHUNK + 1;
    if (flag + 1 == end && *flag) return;
    /* Scattered lanes may span thousands of chunks. */
    for (; flag < end && (flag = memchr(flag, 0, end - flag)); flag++) {
        const u64 at = (flag - region->saved) * JOURNAL_CHUNK;
        memcpy(region->backup + at, region->data + at, LEAST(JOURNAL_CHUNK, region->size - at));
        __atomic_store_n(flag, true, __ATOMIC_RELEASE);
    }
}

/* The thread that must be told of an access, if any. */
INLINE Worker *watcher_of(const Region *region, u32 direction) {
    return direction == READS && region->is_input ? NULL : region->worker;
}

/* Call it before any access to `size` bytes at `offset` in a region. Scattered lanes go to the watcher's `note_lanes`. */
INLINE void before_access(Region *region, u64 offset, u64 size, u32 direction) {
    Worker *worker = watcher_of(region, direction);
    if (worker) worker->note_bytes(region, offset, size, direction);
    else if (direction != READS) save_before_write(region, offset, size);
}

/* Whether atomics on the region are put off, if nobody reads their results. */
INLINE bool defers(const Region *region) { return region->worker && !region->is_mixed; }
