/* Accesses to shared memory that repeat earlier ones need no check.

   Between two barriers of a whole block, with nothing else that orders its waves, whether there is a race depends only
   on which waves access which addresses. The sequences that had none form a tree, and a block follows its path through
   that. Its histories stay as they were at `checked_pattern`. Only if it leaves the tree, or its waves synchronise in
   another way, are they brought up to date from the path. */

enum { NO_PATTERN = UINT32_MAX, FIRST_PATTERNS = 1 << 12, MOST_PATTERNS = 1 << 15 };

INLINE Pattern *pattern_at(const Detector *detector, u32 number) {
    return (Pattern *)detector->patterns.words + number;
}

INLINE u32 *patterns_like(Detector *detector, u32 parent, const Event *event, const u64 *addresses) {
    const u64 key = (u64)parent << 40 ^ (u64)event->instruction << 24 ^ event->wave << 18;
    return &detector->pattern_numbers[hashed(key ^ (u32)addresses[__builtin_ctzll(event->active)])];
}

INLINE bool matches(const Pattern *pattern, const Event *event, const u64 *addresses) {
    const Event *own = &pattern->event;
    if (own->instruction != event->instruction || own->wave != event->wave || own->active != event->active ||
        own->direction != event->direction || own->width != event->width)
        return false;
    u32 difference = 0;
    if (event->active == EVERY_LANE) EACH_LANE difference |= pattern->addresses[lane] ^ (u32)addresses[lane];
    else
        EACH_BIT (lane, event->active) difference |= pattern->addresses[lane] ^ (u32)addresses[lane];
    return !difference;
}

static void catch_up(Detector *detector, Block *block) {
    for (u32 number = block->pattern; number != block->checked_pattern; number = pattern_at(detector, number)->parent)
        pattern_at(detector, pattern_at(detector, number)->parent)->child = number;
    while (block->checked_pattern != block->pattern) {
        const Pattern *pattern =
            pattern_at(detector, block->checked_pattern = pattern_at(detector, block->checked_pattern)->child);
        u64 addresses[LANES];
        EACH_LANE addresses[lane] = pattern->addresses[lane];
        const Current current =
            plain_access(detector, &block->waves[pattern->event.wave], &pattern->event, pattern->operation);
        check_histories(detector, &current, lanes_of(&pattern->event, addresses, NULL));
    }
}

/* Histories take over until the block's next barrier. */
static void leave_patterns(Detector *detector, Block *block) {
    if (block->pattern == NO_PATTERN) return;
    catch_up(detector, block), block->pattern = NO_PATTERN;
}

/* Before an atomic or volatile access. One that only releases orders nothing in a launch where no wave takes a flag, so
   there a block may stay on its path. A replay would then be too late for a flag to cover it. */
static void pass_atomic(Detector *detector, Block *block, const Event *event) {
    detector->has_taken_flags |= event->direction != WRITES && !event->is_discarded;
    if (detector->has_taken_flags && detector->has_passed_release) admit_wrong_guess(detector);
    if (detector->has_taken_flags || event->space != GLOBAL_SPACE) leave_patterns(detector, block);
    else detector->has_passed_release |= block->pattern != NO_PATTERN;
}

/* An asynchronous access may outlast a barrier, and another block of a cluster may not wait at it. */
static void restart_patterns(Detector *detector, Block *block) {
    const bool may_follow = detector->values[true].are_dropped && detector->cluster_size == 1 && !block->has_copied;
    block->pattern = may_follow ? 0 : NO_PATTERN, block->checked_pattern = 0;
}

/* The tree grows only as far as it proves useful, since addresses may depend on data. */
static void add_pattern(Detector *detector, Block *block, const Current *current, const u64 *addresses) {
    if (detector->patterns.count >= LEAST(FIRST_PATTERNS + detector->results.known_accesses / 4, MOST_PATTERNS))
        return (void)(block->pattern = NO_PATTERN);
    const u32 number = take_item(detector, &detector->patterns);
    u32 *first = patterns_like(detector, block->pattern, current->event, addresses);
    Pattern *pattern = pattern_at(detector, number);
    *pattern = (Pattern){*current->event, block->pattern, 0, *first, current->access.operation, {0}};
    EACH_BIT (lane, current->event->active) pattern->addresses[lane] = addresses[lane];
    *first = block->pattern = block->checked_pattern = number;
}

/* Checks a plain access to shared memory, in a block that follows a pattern. */
static void check_by_pattern(Detector *detector, Wave *wave, const Event *event, const u64 *addresses,
                             const u32 *values) {
    Block *block = wave->block;
    u32 number = *patterns_like(detector, block->pattern, event, addresses);
    for (const Pattern *pattern; number; number = pattern->next)
        if ((pattern = pattern_at(detector, number))->parent == block->pattern && matches(pattern, event, addresses))
            break;
    Current current;
    if (number) {
        block->pattern = number, detector->results.known_accesses++;
        if (!detector->settings.has_independent_lanes) return;
        current = plain_access(detector, wave, event, pattern_at(detector, number)->operation);
    } else {
        catch_up(detector, block);
        const Lanes lanes = lanes_of(event, addresses, values);
        const u64 doubts = detector->doubts;
        current = plain_access(detector, wave, event, operation_of(detector, event, is_scattered(event, lanes)));
        check_histories(detector, &current, lanes);
        if (detector->doubts == doubts) add_pattern(detector, block, &current, addresses);
        else block->pattern = NO_PATTERN;
    }
    if (detector->settings.has_independent_lanes) check_exchange(detector, &current, addresses);
}
