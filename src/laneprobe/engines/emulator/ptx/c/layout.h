/* The data that Python and C share. Python reads this file, so it holds only plain enums and structs. */

/* What an op tells the scheduler. */
enum { NEXT, YIELD, RETRY, GATHER, JUMPED, RESCHEDULE, FAILED };
/* Why C went back to Python in the middle of a round. After the first three, the op may run again. */
enum { NEEDS_ATTENTION, SYSTEM_CALL, WILD_ADDRESS, OUTSIDE_SHARED, TRAPPED, ILLEGAL_ADDRESS, MISALIGNED, LEFT_OUT,
       OVER_LIMIT, DEADLOCK };
/* State spaces. Constant memory is global memory here. */
enum { GENERIC, GLOBAL, SHARED, LOCAL, PARAMETER };
/* Special registers. */
enum {
    FIXED, THREAD_ID, BLOCK_SHAPE, BLOCK_ID, GRID_SHAPE, CLUSTER_ID, GRID_CLUSTERS, ID_IN_CLUSTER, CLUSTER_SHAPE, RANK,
    CLUSTER_SIZE, HAS_CLUSTERS, ENVIRONMENT, LANE_ID, LANE_MASK, WARP_ID, MULTIPROCESSOR, MULTIPROCESSORS,
    DYNAMIC_SHARED, TOTAL_SHARED, CLOCK
};

/* One step of a warp. Most statements become one op. */
typedef struct {
    void *execute;
    i32 *operands;   /* each is the offset of a register, a negative offset of a constant, or a plain number */
    u32 guard, flip; /* the lanes that run are those of the predicate at `guard`, inverted by `flip` */
    u32 count;       /* of the operands */
    u32 counts;      /* 1 for one op of each statement */
} Op;

typedef struct {
    u32 arrived, expected, votes, voters; /* threads */
    u32 waiting;                          /* a bit for each warp */
} Barrier;

typedef struct {
    void *warps;
    u8 *shared;
    u8 *state; /* what families asked for with `block_state`, zero at the start */
    u32 id[3];
    u32 rank; /* in its cluster, whose blocks lie next to one another: the first is `block - block->rank` */
    u32 live_warps;
    Barrier barriers[16];
} Block;

/* The place where the lanes of a divergent branch meet again. */
typedef struct {
    u32 place, frame, lanes, arrived;
} Join;

/* The start of a function's frame: the way back to its caller. */
typedef struct {
    u32 call, frame, stack_top;
} Link;

/* What one op has read that nothing defines. */
typedef struct {
    u32 first, last; /* the bytes of shared memory, or a lane and its source */
    u32 has_happened, is_shuffle, is_perturbed, is_users;
} UndefinedRead;

typedef struct {
    Op *ops;
    u8 *constants; /* their end */
    u8 *parameters;
    u32 *thread_ids; /* for each warp of a block, its lanes' x, y and z */
    Regions *regions;
    Observer *observer;
    u32 grid[3], block[3], cluster[3];
    u32 threads, warps_per_block, cluster_size, addresses_have_ranks, multiprocessors;
    u32 op_count, register_bytes, state_bytes, parameter_bytes, frame_bytes, stack_bytes;
    u32 shared_start, shared_end, dynamic_shared_bytes; /* the driver's own shared memory lies below the start */
    u32 environment[32];
    u64 step_limit, instructions;
    u64 version, watching; /* as in memory.py */
    u64 is_on_thread;      /* it is a copy, as in threads.h */
    u64 changes;           /* grows whenever a warp does something that another may be waiting for */
    /* Results beyond the range of fp16 or fp8, as in number_range.py. The arrays go by op, and may be missing. */
    u32 has_overflowed;
    float *largest_beyond;
    u8 *widens;
    /* As in undefined.h. The array goes by op, and may be missing. */
    u32 tracks_shared, has_undefined;
    UndefinedRead *undefined;
    /* Why C went back to Python. */
    void *stopped_warp;
    u64 detail;
    u32 cause, place, is_served;
    i32 lane;
    u8 message[200];
} Launch;

/* A warp's lanes each have a program counter. Those that run together are `active`. */
typedef struct {
    u64 steps; /* the first member, so that it is easy to leave out of the warp's state */
    u8 *registers, *constants;
    u8 *local; /* each lane has `stack_bytes` */
    Launch *launch;
    Block *block;
    Op *next; /* after a jump */
    Origin origin;
    u64 polled, slept;
    u32 index; /* in its block */
    u32 live, active;
    u32 at_join, at_barrier, gathering, yielded; /* the lanes that wait, by what for */
    u32 barrier, is_split_between_barriers, votes, voters;
    u32 loops_left, clock_readings, join_count;
    u32 places[32];
    u64 last_polled[32];
    Join joins[48];
} Warp;

/* A cluster takes a slot of memory when it starts, and gives it back at its end. */
typedef struct {
    Launch *launch;
    Blocks *source;
    Block *blocks;
    Warp *warps;
    u8 *registers, *shared, *state, *local;
    u32 *running, *free; /* slots */
    u32 running_count, free_count, used_slots, started_blocks, is_waiting;
    /* How far the round has come, and the turn of its current cluster. */
    u32 cursor, next_warp, is_in_turn, has_moved, has_spun, has_polled, vain_passes;
    u64 turn_start, changes;
} Batch;
