/* The detector's data, and its memory. */

enum {
    MOST_WAVES = 1024 / LANES,
    BARRIERS = 16,
    FANOUT_BITS = 3,
    FANOUT = 1 << FANOUT_BITS,
    PAGE_BITS = 9,
    PAGE_BYTES = 1 << PAGE_BITS,
    CHUNK_BITS = 18, /* a block's shared memory fits one chunk */
    CHUNK_PAGES = 1 << (CHUNK_BITS - PAGE_BITS),
    RANK_SHIFT = 24,
    BLOCK_FLAGS = 16,
    TABLE_BITS = 12,
    TABLE = 1 << TABLE_BITS,
    GROUP_KINDS = BY_VECTOR_COUNTER - BY_COPY_GROUP + 1,
    KEPT_GROUPS = 64,
    KEPT_WAITS = 8,
    MOST_RIVALS = 3,
    SLAB_BYTES = 1 << 16,
    PIECE_SIZES = PAGE_BITS + 3
};

/* Items of one size, known by their indexes. Item 0 stands for none, and a free item starts with the next free one. */
typedef struct {
    u32 *words;
    u32 item_words, count, capacity, free;
    i64 credit; /* how many may be taken before the unreachable ones are collected */
} Pool;

/* For each wave, the latest of its times that happens before some point. See clocks.h. */
typedef struct {
    u32 local[MOST_WAVES]; /* the waves of the block that holds the clock */
    u32 tree;              /* any others */
} Clock;

/* The last two are reads of a value that has been overwritten. See history.h. */
enum { LOAD, STORE, UPDATE, OVERWRITTEN_LOAD, CACHED_LOAD };

/* One entry of a history. */
typedef struct {
    u32 next, wave, time;
    u32 operation : 23, role : 3;
    u32 scope : 3;     /* none for a plain access */
    u32 mechanism : 3; /* for an asynchronous one in shared memory that a wait completes */
} Access;

/* What an access does to a history. */
typedef struct {
    u32 before, time, operation, after;
    u32 rivals[MOST_RIVALS];
    u32 load; /* for a plain store: 1 more than the operation with which its wave loaded these bytes, since its latest
                 barrier */
    u8 rival_count, is_stale, is_left_out;
} Step;

/* The shadow of 512 bytes. Each cell covers the same power of two of them. */
typedef struct {
    u32 *cells;
    u8 *values; /* the last that were stored */
    u32 shift, only_cell;
    u32 floor;     /* in shared memory, its block's when it was last touched */
    bool is_async; /* so its histories may outlast a barrier */
} Page;

typedef struct Chunk {
    struct Chunk *next;
    u64 number;
    u32 used_pages;
    Page pages[CHUNK_PAGES];
} Chunk;

/* When a wave's latest groups of one kind were committed, and when it waited for them. */
typedef struct {
    u32 commits[KEPT_GROUPS], commit_count, wait_count;
    struct {
        u32 from, to, time;
    } waits[KEPT_WAITS];
} Groups;

typedef struct Block Block;

typedef struct {
    Clock clock;
    Clock released; /* as it was at its last release */
    Block *block;
    Groups *groups;
    u64 live, waiting; /* lanes */
    u32 id, index, time, barrier;
    u32 cluster_arrivals, stored_at;
    u32 arrived_at;     /* its time at its latest barrier */
    u32 tag, tag_round; /* see owners.h */
    bool has_released, awaits_grid;
} Wave;

typedef struct {
    Clock clock;
    u32 waiting, arrived; /* a bit for each wave, and a count of threads */
} Barrier;

/* The arrivals of the phase in progress, and those of all before. */
typedef struct {
    Clock open, done;
    u32 address, phase;
} Mbarrier;

/* A set of addresses that may seem to hold more than it does. */
typedef struct {
    u64 bits[4];
} AddressFilter;

struct Block {
    Block *next;
    Chunk *shared;
    Clock *flags; /* what was released to the block itself, by a hash of the flag's address */
    Mbarrier *mbarriers;
    u32 id[3], number, live_waves, mbarrier_count;
    u32 floor;              /* what its waves did before this time happens before all that they do now */
    u32 fenced[MOST_WAVES]; /* what releases have made visible beyond it */
    u32 acquired;           /* the tree of what its cache has no old copy of */
    u32 awaited;            /* that of what it learnt by reading flags, and not by drawing tickets */
    u32 grid_arrivals, cluster_trees[2];
    u32 used_barriers;
    u32 pattern, checked_pattern; /* see patterns.h */
    bool has_observed, has_fenced, has_flags, has_copied;
    AddressFilter observed, repeated;
    Clock exited;
    Barrier barriers[BARRIERS];
    Wave waves[];
};

/* What is kept of a block after its end. */
typedef struct {
    u32 id[3];
    u32 signalled; /* the time of its last atomic write to global memory */
} BlockRecord;

typedef struct {
    u32 a, b, joined;
} Join;

typedef struct {
    u32 address, time, operation, lanes;
} LaneStore;

/* The latest atomic on an address whose result was used. */
typedef struct {
    u64 key;
    u32 wave, time;
} Ticket;

/* Whether stored values are kept. See economy.h. */
typedef struct {
    u64 stores;
    bool have_met, are_dropped;
} StoredValues;

typedef struct {
    u32 block, floor;
} Owner;

/* An access to shared memory, after those of its `parent`. See patterns.h. */
typedef struct {
    Event event;
    u32 parent, child; /* the latter is the next on the path that was last replayed */
    u32 next, operation;
    u32 addresses[LANES];
} Pattern;

/* Each allocation follows one of these, so that all can be freed wherever the detector stopped. */
typedef struct Allocation {
    struct Allocation *previous, *next;
    u64 bytes, padding;
} Allocation;

typedef struct {
    RaceResults results;
    RaceSettings settings;
    jmp_buf escape;
    Allocation allocations;
    u32 time, waves, wave_bits, cluster_size, tree_height;
    Pool accesses, trees, patterns;
    Owner *owners; /* by tag */
    u32 next_tag, tag_round;
    u64 doubts; /* grows whenever an access has a rival, or its values matter */
    Block *last_block, *free_blocks;
    BlockRecord *records;
    u32 block_count;
    Chunk *last_chunk, *free_chunks;
    u8 *slab;
    void *free_pieces[PIECE_SIZES];
    u64 slab_left, cell_count;
    u32 pooled, grid_trees[2];
    u64 pooled_from, pooled_to;
    i64 join_credit;
    bool has_far_order;
    bool has_taken_flags, has_passed_release; /* see patterns.h */
    StoredValues values[2];                   /* of global and of shared memory */
    Block *blocks[TABLE];
    Chunk *chunks[TABLE];
    u32 flags[TABLE]; /* the trees that were released through global memory, by a hash of the address */
    u32 race_numbers[TABLE], pattern_numbers[TABLE];
    Step steps[TABLE];
    Join joins[TABLE];
    Ticket tickets[TABLE];
    LaneStore lane_stores[TABLE];
} Detector;

#define EACH_BIT(name, mask) for (u64 left = (mask), name; left && (name = __builtin_ctzll(left), 1); left &= left - 1)
#define EACH_BLOCK                                                                                                     \
    for (u32 bucket = 0; bucket < TABLE; bucket++)                                                                     \
        for (Block *block = detector->blocks[bucket]; block; block = block->next)
#define EACH_STORAGE                                                                                                   \
    for (Storage *storage = detector->settings.storages;                                                               \
         storage < detector->settings.storages + detector->settings.storage_count; storage++)

INLINE u32 hashed(u64 key) { return key * 0x9E3779B97F4A7C15 >> (64 - TABLE_BITS); }

static _Noreturn void give_up(Detector *detector) {
    detector->results.has_given_up = true;
    longjmp(detector->escape, 1);
}

/* As `realloc`. It does not clear what it adds. */
static void *resized(Detector *detector, void *data, u64 bytes) {
    Allocation *made = realloc(data ? (Allocation *)data - 1 : NULL, sizeof *made + bytes);
    if (!made) give_up(detector);
    if (!data) *made = (Allocation){&detector->allocations, detector->allocations.next, 0, 0};
    made->previous->next = made->next->previous = made;
    RaceResults *results = &detector->results;
    results->bytes += bytes - made->bytes, results->most_bytes = MOST(results->most_bytes, results->bytes);
    made->bytes = bytes;
    return made + 1;
}

static void free_memory(Detector *detector, void *data) {
    if (!data) return;
    Allocation *made = (Allocation *)data - 1;
    made->previous->next = made->next, made->next->previous = made->previous, detector->results.bytes -= made->bytes;
    free(made);
}

static void *zeroed(Detector *detector, u64 bytes) { return memset(resized(detector, NULL, bytes), 0, bytes); }

/* Room for one more in an array whose capacity is the next power of two. */
static void *with_room(Detector *detector, void *array, u64 count, u64 size) {
    return count & (count - 1) ? array : resized(detector, array, MOST(2 * count, 1) * size);
}

/* 2 ** `bits` bytes, from 8 up. */
static void *take_piece(Detector *detector, u32 bits) {
    void *piece = detector->free_pieces[bits];
    if (piece) return detector->free_pieces[bits] = *(void **)piece, piece;
    if (detector->slab_left < 1u << bits)
        detector->slab = resized(detector, NULL, SLAB_BYTES), detector->slab_left = SLAB_BYTES;
    piece = detector->slab, detector->slab += 1 << bits, detector->slab_left -= 1 << bits;
    return piece;
}

static void give_piece(Detector *detector, void *piece, u32 bits) {
    *(void **)piece = detector->free_pieces[bits], detector->free_pieces[bits] = piece;
}

INLINE u32 *item_at(const Pool *pool, u32 index) { return pool->words + (u64)index * pool->item_words; }

/* It may move the pool's items. */
INLINE u32 take_item(Detector *detector, Pool *pool) {
    const u32 index = pool->free;
    pool->credit--;
    if (index) return pool->free = *item_at(pool, index), index;
    if (pool->count >= pool->capacity) {
        if (pool->count > INT32_MAX) give_up(detector);
        pool->capacity = pool->count + pool->count / 4 + SLAB_BYTES / sizeof(u32) / pool->item_words;
        pool->words = resized(detector, pool->words, (u64)pool->capacity * pool->item_words * sizeof(u32));
    }
    return pool->count++;
}

/* Marks an item as reachable, and says whether that is new. */
INLINE bool mark(u8 *marks, u32 index) {
    if (!index || marks[index]) return false;
    return marks[index] = true, true;
}

static u8 *new_marks(Detector *detector, const Pool *pool) {
    u8 *marks = calloc(pool->count, 1);
    if (!marks) give_up(detector);
    return marks;
}

/* Frees the items that have no mark, and the marks. `effort` is how many may be taken for the search to be worth it. */
static void sweep(Pool *pool, u8 *marks, u64 effort) {
    u32 kept = 0;
    pool->free = 0;
    for (u32 index = pool->count - 1; index; index--) {
        if (marks[index]) kept++;
        else *item_at(pool, index) = pool->free, pool->free = index;
    }
    pool->credit = MOST(kept / 2 + effort, pool->count - kept);
    free(marks);
}
