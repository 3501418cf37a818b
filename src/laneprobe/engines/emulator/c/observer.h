/* What an instruction set tells the measurements: the counts of measurements/counters.py, samples.py and visits.py. */

enum { EXECUTIONS, USED, IDEAL, BYTES_USED, MISALIGNED_COUNT, COUNT_FIELDS };
enum { FOLLOWED_WAVES = 2, TRAIL_LENGTH = 8, USED_BITS = 8, BULK_PIECE = 16, BULK_PASS_BYTES = 128 };

/* One wave's addresses. Each lies less than 2 GiB above `base`, and an idle lane repeats an active one. */
typedef struct {
    const u32 *offsets;
    u64 base, active;
    const u64 *exact; /* if not null, the true addresses, of which the others keep only the cost */
} LaneOffsets;

/* The wave in this row of a batch. Rows go block by block. */
static inline Origin origin_of(const Blocks *blocks, Observer *observer, i64 row) {
    const u32 block = (u32)row / (u32)blocks->waves_per_block;
    const i64 *ids = blocks->ids + block;
    return (Origin){
        .observer = observer,
        .block = {ids[0], ids[blocks->size], ids[2 * blocks->size]},
        .wave = row - block * blocks->waves_per_block,
        .is_measured = !blocks->measured || blocks->measured[block],
        .followed = (row == blocks->followed[0]) | (row == blocks->followed[1]) << 1,
    };
}

INLINE bool is_measured_site(const Observer *observer, i32 site) { return site >= 0 && observer->measured_sites[site]; }

static inline void copy_addresses(i64 *goal, const LaneOffsets *lanes) {
    EACH_LANE {
        const u64 address = lanes->exact ? lanes->exact[lane] : lanes->base + lanes->offsets[lane];
        goal[lane] = lanes->active >> lane & 1 ? (i64)address : -1;
    }
}

static inline void keep_if_worst(Observer *observer, const Cost *cost, const LaneOffsets *lanes) {
    const i64 rank = ((2 * (cost->used - cost->ideal) + cost->misaligned) << USED_BITS) + cost->used;
    if (rank <= observer->ranks[cost->site]) return;
    observer->ranks[cost->site] = rank;
    copy_addresses(observer->worst + cost->site * LANES, lanes);
}

static inline void add_to_trails(const Origin *origin, i64 site, const LaneOffsets *lanes) {
    const Observer *observer = origin->observer;
    for (int wave = 0; wave < FOLLOWED_WAVES; wave++) {
        const i64 trail = site * FOLLOWED_WAVES + wave;
        if (!(origin->followed >> wave & 1) || observer->trail_lengths[trail] == TRAIL_LENGTH) continue;
        copy_addresses(observer->trails + (trail * TRAIL_LENGTH + observer->trail_lengths[trail]++) * LANES, lanes);
    }
}

/* Counts an access of a measured wave at a measured site, with an active lane. Global memory has no `rule`.
 *
 * Moving a pattern by whole lines or rows of banks keeps its cost, and a site's waves mostly repeat theirs.
 */
static inline void count_access(const Origin *origin, i32 site, u32 width, const BankRule *rule, const LaneOffsets *lanes) {
    Observer *observer = origin->observer;
    observer->observed = true;
    if (!observer->counts) return;
    Cost *cost = &observer->costs[(site * observer->waves_per_block + origin->wave) & (observer->cost_count - 1)];
    u32 skew = lanes->base & ((rule ? 4 * rule->banks : observer->line_size) - 1);
    if (cost->site != (u32)site || cost->active != lanes->active || cost->skew != skew ||
        !are_lanes_equal(cost->offsets, lanes->offsets)) {
        copy_words(cost->offsets, lanes->offsets, LANES);
        cost->site = site, cost->active = lanes->active, cost->skew = skew;
        if (rule) cost_passes(cost, width, rule);
        else cost_lines(cost, width, observer->line_size);
        if (observer->ranks) keep_if_worst(observer, cost, lanes);
    }
    i64 *counts = observer->counts + site * COUNT_FIELDS;
    counts[EXECUTIONS]++, counts[USED] += cost->used, counts[IDEAL] += cost->ideal;
    counts[BYTES_USED] += cost->bytes, counts[MISALIGNED_COUNT] += cost->misaligned;
    if (origin->followed && observer->ranks && !rule) add_to_trails(origin, site, lanes);
}

/* Counts and emits an entry into the basic block that `visit` names. */
static inline void observe_visit(const Origin *origin, const Event *visit, u64 active) {
    Observer *observer = origin->observer;
    if (origin->is_measured && (observer->visits || wants(observer, VISIT_EVENT))) observer->observed = true;
    if (origin->is_measured && observer->visits) {
        observer->visits[2 * visit->site] += active != 0;
        observer->visits[2 * visit->site + 1] += __builtin_popcountll(active);
    }
    emit(origin, visit, active);
}

/* Counts `waves` runs through the instructions from `first` to `last`. */
INLINE void count_instructions(const Observer *observer, i64 first, i64 last, i64 waves) {
    if (observer->executed) observer->executed[first] += waves, observer->executed[last + 1] -= waves;
}

/* Announces a bulk operation, which `observe_range` then describes. `models` are its global and its shared event. */
INLINE void begin_bulk(Origin *origin, Event *models) {
    origin->bulk = models, origin->bulk_id = origin->bulk_phase = origin->bulk_lane = 0;
    origin->progress[0] = origin->progress[1] = (BulkProgress){0};
}

/* The next ranges are those of one lane's copy to one block, which completes at the mbarrier `id`, if at any. */
INLINE void begin_copy(Origin *origin, u32 lane, u32 id, u32 phase) {
    origin->bulk_lane = lane, origin->bulk_id = id, origin->bulk_phase = phase;
    origin->progress[0].open = origin->progress[1].open = NULL;
}

/* Whether anyone listens to the bulk operation that the wave is about to issue. */
INLINE bool is_observed(const Origin *origin) { return origin->bulk; }

/* Shared memory serves a bulk operation with no conflict. Global memory takes the lines of each range. */
static inline void count_range(Observer *observer, const Event *model, BulkProgress *progress, u64 address, u64 bytes) {
    observer->observed = true;
    if (!observer->counts) return;
    i64 *counts = observer->counts + model->site * COUNT_FIELDS;
    const u64 unit = model->space == GLOBAL_SPACE ? observer->line_size : BULK_PASS_BYTES, before = progress->bytes;
    const u64 fewest = (before + bytes + unit - 1) / unit - (before + unit - 1) / unit;
    const u64 first = address / unit, last = (address + bytes - 1) / unit;
    const u64 lines = last - first + (!before || first != progress->last_line);
    counts[EXECUTIONS] += !before, counts[IDEAL] += fewest, counts[BYTES_USED] += bytes;
    counts[USED] += model->space == GLOBAL_SPACE ? lines : fewest;
    progress->bytes += bytes, progress->last_line = last;
}

/* Adds contiguous bytes to the bulk operation. Its events have a piece of 16 bytes in each lane, or one shorter. */
static inline void observe_range(Origin *origin, u32 space, u64 address, u64 bytes) {
    if (!origin->bulk || !bytes) return;
    const Event *model = &origin->bulk[space == SHARED_SPACE];
    BulkProgress *progress = &origin->progress[space == SHARED_SPACE];
    Observer *observer = origin->observer;
    if (origin->is_measured && is_measured_site(observer, model->site))
        count_range(observer, model, progress, address, bytes);
    for (u64 at = 0; at < bytes && wants(observer, model->kind); at += BULK_PIECE) {
        const u32 width = LEAST(bytes - at, BULK_PIECE);
        Event *event = width == BULK_PIECE ? progress->open : NULL;
        if (event && event->active != EVERY_LANE) event->active = event->active << 1 | 1;
        else if (!(event = emit(origin, model, 1))) return;
        event->width = width, event->id = origin->bulk_id, event->phase = origin->bulk_phase, event->lane = origin->bulk_lane;
        event_addresses(observer->events, event)[__builtin_popcountll(event->active) - 1] = address + at;
        if (width == BULK_PIECE) progress->open = event;
    }
}
