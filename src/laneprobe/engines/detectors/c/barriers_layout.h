/* What barriers.c shares with barriers.py. */

/* A barrier as a thread came to it. `calls` is an index into the search's, and 0 in the kernel itself. */
typedef struct {
    u32 instruction, calls, is_aligned;
} Stop;

/* A call, inside that at `parent`. */
typedef struct {
    u32 parent, instruction;
} Call;

/* Threads that were not at `missed` while others of their block waited there. */
typedef struct {
    u64 count, first_block;
    u32 first_thread, block[3];
    Stop missed, instead;
    u32 has_ended;  /* they came to no barrier instead */
    u32 had_passed; /* they had passed the missed one before */
    u32 rejoined;   /* they ended with a store that the others made only after their last barrier */
} Absence;

typedef struct {
    u32 *places; /* by instruction: a number from 1 that those of one source location share, and no more than their count */
    u32 grid[3], spans[6];
    u32 threads, instructions, count, call_count;
    Absence found[64];
    Call calls[1024];
} BarrierSearch;
