/* The data that Python and all instruction sets share. c_layout.py reads it, so it holds only plain enums and structs. */

/* Memory */

typedef struct {
    u64 start, size, device_address, counted;
    u8 *data;
    u8 *backup, *saved; /* as in memory.py, if writes are to be undone */
    /* Only a thread's own copy has these. threads/c/footprints.h sets them. */
    void *worker;
    u8 use, is_input, is_mixed;
} Region;

typedef struct {
    Region *rows; /* in the order of their addresses */
    i64 count;
} Regions;

/* Costs */

typedef struct {
    u8 lanes[64]; /* group after group */
    u32 lane_count, group_size, banks, broadcasts, pairs, rounds, passes_per_lane;
    u32 pass_bytes; /* if set, the fewest passes follow from the bytes, and otherwise from the busy groups */
} BankRule;

/* A pattern of addresses, and its cost. */
typedef struct {
    u32 offsets[64];
    u64 active;
    u32 site, skew, used, ideal, bytes, misaligned;
} Cost;

/* A launch */

/* What is measured. A null pointer is a measurement that is not taken. */
typedef struct {
    Events *events;
    u8 *measured_sites;
    i64 *counts, *visits;
    i64 *executed;                               /* how many more waves ran each instruction than the one before */
    i64 *ranks, *worst, *trail_lengths, *trails; /* as in measurements/samples.py */
    Cost *costs;                                 /* the latest of each site and wave number */
    i64 cost_count, line_size, waves_per_block, observed;
} Observer;

/* As `BlockBatch` in launch.py. */
typedef struct {
    i64 *ids;
    u8 *measured;
    i64 size, count, waves_per_block, followed[2];
} Blocks;

/* How far a bulk operation has come in one space. */
typedef struct {
    u64 bytes, last_line;
    Event *open; /* the event that takes its next piece */
} BulkProgress;

/* A wave, as measurements know it. */
typedef struct {
    Observer *observer;
    u32 block[3], wave, is_measured;
    u32 followed; /* a bit for each of the followed waves that it is */
    Event *bulk;  /* the global and the shared event of the bulk operation that it is about to issue */
    u32 bulk_id, bulk_phase, bulk_lane;
    BulkProgress progress[2];
} Origin;
