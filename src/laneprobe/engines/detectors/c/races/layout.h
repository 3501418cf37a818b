/* What the race detector shares with Python, which reads this file. It holds only plain enums and structs. */

/* What would have ordered two accesses. */
enum {
    NEEDS_DISTINCT_ADDRESSES, /* lanes of one store hold different values */
    NEEDS_ATOMIC,             /* they hold the same value, and have loaded that address before */
    NEEDS_WAVE_BARRIER,
    NEEDS_BARRIER,
    NEEDS_BARRIER_AFTER_WAIT, /* one is asynchronous, and no barrier follows the wait for it */
    NEEDS_CLUSTER_BARRIER,
    NEEDS_WIDER_SCOPE,
    NEEDS_RELEASE, /* the two blocks did signal each other, but that does not cover the earlier access */
    NEEDS_ACQUIRE, /* it does, but the load lacks an acquire: see `is_stale` in history.h */
    NEEDS_BLOCK_ORDER
};

typedef struct {
    u32 block[3], wave;
    i32 lane;      /* -1 if it is not known */
    u32 operation; /* an index into the operations */
} Party;

/* All the races between two operations that lack the same thing. The parties and `address` are the first one's. */
typedef struct {
    Party later, earlier; /* as they happened to run */
    u64 address, lowest, highest, count;
    u32 need;
    u32 reading_waves; /* a bit for the number of each wave that was seen to make the read, if one is a read */
} RaceRow;

/* One instruction's accesses to one space, in one direction. */
typedef struct {
    u32 instruction, width;
    u32 waves; /* a bit for the number of each wave that made one */
    u8 space, direction;
    u8 is_scattered;     /* some wave gave it several addresses */
    u8 lane;             /* the first active one, if that was always the same, and otherwise 255 */
    u8 starts_swap_loop; /* a load of the value that its wave's compare-and-swap then expects */
} RaceOperation;

/* How the accesses to a storage are checked. See economy.h. */
enum { BY_BOTH, BY_HISTORIES, BY_OWNERS, NOT_AT_ALL };

/* The memory of one or more arguments. Python gives only its bounds. */
typedef struct {
    u64 start, end, accesses;
    void *stretches;
    u8 way, is_written;
} Storage;

typedef struct {
    Storage *storages; /* apart from each other, and in order */
    u64 storage_count, blocks;
    u32 cluster[3], threads, spans[6];
    u32 has_independent_lanes; /* lanes need a barrier of their wave to exchange values in shared memory */
    u32 has_implicit_fences;   /* a fence within a block takes no instruction */
    u32 replicates_tiles;      /* the compiler has several threads store an element of shared memory, equal or not */
    u32 may_guess;             /* see economy.h */
} RaceSettings;

typedef struct {
    RaceRow *races;
    RaceOperation *operations;
    u64 race_count, operation_count;
    u64 bytes, most_bytes; /* of the detector's own memory */
    u64 touched_bytes;     /* of the pages of global memory that have histories */
    u64 known_accesses;    /* those to shared memory that repeated a pattern */
    u64 has_given_up;      /* memory or its numbers ran out */
    u64 has_guessed_wrong;
} RaceResults;
