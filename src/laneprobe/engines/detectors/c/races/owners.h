/* A quick proof that some global memory has no race: each of its bytes is only read, or only updated atomically, or
   touched by one block, and between two of its barriers by one wave. It needs no clocks and cannot name a race, so
   where it fails, histories must decide.

   A tag of 16 bits says which it is, for as many bytes as the accesses to its stretch allow. A wave takes a new tag
   after each barrier. Tags are given out in rounds, from the two halves of the numbers in turn. Before a half is used
   again, its owners are forgotten. */

enum { STRETCH_BITS = 15, STRETCH_BYTES = 1 << STRETCH_BITS, HALF = 1 << 15 };

/* An odd tag is of bytes that were written. */
enum { UNTOUCHED, UPDATED, READ_BY_OTHERS, WRITTEN_BY_OTHERS, FIRST_OWNER };

typedef struct {
    u16 *tags;
    u32 shift;
    u32 halves; /* a bit for each whose tags it may hold */
} Stretch;

INLINE u64 stretch_count(const Storage *storage) {
    return (storage->end >> STRETCH_BITS) - (storage->start >> STRETCH_BITS) + 1;
}

static void forget_owners(const Storage *storage, u32 half) {
    for (Stretch *stretch = storage->stretches, *end = stretch + stretch_count(storage); stretch < end; stretch++) {
        if (!(stretch->halves >> half & 1)) continue;
        stretch->halves ^= 1 << half;
        for (u16 *tag = stretch->tags, *last = tag + (STRETCH_BYTES >> stretch->shift); tag < last; tag++)
            *tag = *tag / HALF == half && *tag >= FIRST_OWNER ? READ_BY_OTHERS | (*tag & 1) : *tag;
    }
}

static void give_tag(Detector *detector, Wave *wave) {
    if (!detector->owners) detector->owners = resized(detector, NULL, HALF * sizeof(Owner));
    if (detector->next_tag % HALF == 0) {
        const u32 half = ++detector->tag_round & 1;
        detector->next_tag = half * HALF + FIRST_OWNER;
        EACH_STORAGE if (storage->stretches) forget_owners(storage, half);
    }
    wave->tag = detector->next_tag, wave->tag_round = detector->tag_round, detector->next_tag += 2;
    detector->owners[wave->tag / 2] = (Owner){wave->block->number, wave->block->floor};
}

/* Gives a stretch its first tags, or narrower ones. */
static void split_tags(Detector *detector, Stretch *stretch, u32 shift) {
    const u32 count = STRETCH_BYTES >> shift;
    const bool is_new = !stretch->tags;
    u16 *tags = stretch->tags = resized(detector, stretch->tags, count * sizeof *tags);
    if (is_new) memset(tags, UNTOUCHED, count * sizeof *tags);
    else
        for (u32 at = count; at--;) tags[at] = tags[at >> (stretch->shift - shift)];
    stretch->shift = shift;
}

enum { IS_CONTESTED = 1, IS_REWRITTEN = 2 };

/* Whether the tag is of a wave of this block, from before the latest barrier that they all passed. */
INLINE bool is_inherited(const Detector *detector, const Block *block, u16 tag) {
    const Owner *owner = &detector->owners[tag / 2];
    return tag >= FIRST_OWNER && owner->block == block->number && owner->floor != block->floor;
}

INLINE u32 take_tag(const Detector *detector, const Block *block, u16 *tag, const u32 role, u16 own) {
    const u16 before = *tag, written = own | 1;
    if (before == UNTOUCHED || (role == UPDATE && before == UPDATED))
        return *tag = role == LOAD ? own : role == STORE ? written : UPDATED, 0;
    if ((before | 1) == written || is_inherited(detector, block, before))
        return *tag = role == LOAD ? own | (before & 1) : written,
               role == STORE && before == written ? IS_REWRITTEN : 0;
    *tag = READ_BY_OTHERS;
    return role == LOAD && !(before & 1) ? 0 : IS_CONTESTED;
}

/* Most runs have one tag throughout. */
INLINE u32 take_tags(const Detector *detector, const Block *block, u16 *tags, u32 count, const u32 role, u16 own) {
    u16 first = tags[0], differs = 0;
    u32 found = 0;
    for (u32 at = 0; at < count; at++) differs |= tags[at] ^ first;
    for (u32 at = 0; at < (differs ? count : 1); at++) found |= take_tag(detector, block, tags + at, role, own);
    first = tags[0];
    for (u32 at = 0; !differs && at < count; at++) tags[at] = first;
    return found;
}

/* The tags of some bytes that lie in one stretch. `place` counts from the storage's first stretch. */
INLINE u16 *tags_for(Detector *detector, Stretch *stretch, u64 place, u32 bytes, u16 own) {
    const u32 shift = __builtin_ctz(place | bytes | PAGE_BYTES);
    if (__builtin_expect(!stretch->tags | (shift < stretch->shift), 0)) split_tags(detector, stretch, shift);
    stretch->halves |= 1 << own / HALF;
    return stretch->tags + (place % STRETCH_BYTES >> stretch->shift);
}

/* Finds the tag of each lane, if their stretches are ready and give each just one. All then miss the cache at once. */
INLINE bool find_single_tags(const Stretch *stretches, u64 origin, Lanes lanes, u64 chosen, u32 width, u16 own,
                             u16 **tags) {
    const u32 shift = __builtin_ctz(width);
    if (__builtin_popcountll(lanes.follows) > LANES / 4 || width & (width - 1)) return false;
    u64 wrong = 0;
    EACH_BIT (lane, chosen) {
        const u64 place = lanes.addresses[lane] - origin;
        const Stretch *stretch = &stretches[place >> STRETCH_BITS];
        wrong |= (place & (width - 1)) | (stretch->shift ^ shift) | (~stretch->halves >> own / HALF & 1);
        __builtin_prefetch(
            tags[lane] = (u16 *)((uintptr_t)stretch->tags + (place % STRETCH_BYTES >> shift) * sizeof(u16)), 1);
    }
    return !wrong;
}

INLINE u32 take_runs(Detector *detector, const Storage *storage, Lanes lanes, u64 firsts, u32 width, const u32 role,
                     const Wave *wave) {
    const u16 own = wave->tag;
    const Block *block = wave->block;
    Stretch *stretches = storage->stretches;
    const u64 origin = storage->start & -(u64)STRETCH_BYTES;
    u32 found = 0;
    u16 *singles[LANES];
    if (find_single_tags(stretches, origin, lanes, firsts | lanes.follows, width, own, singles)) {
        EACH_BIT (lane, firsts | lanes.follows) found |= take_tag(detector, block, singles[lane], role, own);
        return found;
    }
    EACH_BIT (lane, firsts) {
        u64 place = lanes.addresses[lane] - origin;
        for (u32 rest = width * (1 + __builtin_ctzll(~(lanes.follows >> lane >> 1))), bytes; rest;
             rest -= bytes, place += bytes) {
            Stretch *stretch = &stretches[place >> STRETCH_BITS];
            bytes = LEAST(rest, STRETCH_BYTES - place % STRETCH_BYTES);
            u16 *tags = tags_for(detector, stretch, place, bytes, own);
            const u32 count = bytes >> stretch->shift;
            found |= count == 1 ? take_tag(detector, block, tags, role, own)
                                : take_tags(detector, block, tags, count, role, own);
        }
    }
    return found;
}

/* Whether the proof still holds after an access that lies in the storage. Lanes of a store must not share an address.
 */
static bool take_ownership(Detector *detector, Storage *storage, Wave *wave, const Event *event, Lanes lanes) {
    if (!storage->stretches) storage->stretches = zeroed(detector, stretch_count(storage) * sizeof(Stretch));
    if (!wave->tag || wave->tag_round + 1 < detector->tag_round ||
        detector->owners[wave->tag / 2].floor != wave->block->floor)
        give_tag(detector, wave);
    const u64 firsts = event->active & ~lanes.follows & ~lanes.repeats;
    if (event->direction == READS) return !take_runs(detector, storage, lanes, firsts, event->width, LOAD, wave);
    if (event->direction != WRITES && event->scope >= DEVICE_SCOPE)
        return !take_runs(detector, storage, lanes, firsts, event->width, UPDATE, wave);
    const u32 found = take_runs(detector, storage, lanes, firsts, event->width, STORE, wave);
    if (found & IS_CONTESTED) return false;
    return event->direction != WRITES ||
           !(lanes.repeats || (found && firsts & (firsts - 1) && has_twins(event, lanes)));
}

static void drop_owners(Detector *detector, Storage *storage) {
    Stretch *stretches = storage->stretches;
    for (u64 at = 0; stretches && at < stretch_count(storage); at++) free_memory(detector, stretches[at].tags);
    free_memory(detector, stretches), storage->stretches = NULL;
}
