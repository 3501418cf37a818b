/* What waits.c shares with waits.py. */

/* What was missing, from the mildest. */
enum { NO_BARRIER_AFTER_WAIT, WAIT_LEFT_IT, NO_WAIT, NO_COMMIT, NO_PROXY_FENCE };

/* The accesses of one instruction that came while the operations of another were in flight. */
typedef struct {
    u64 count, first_block, lowest, highest;
    u32 first_thread, block[3];
    u32 instruction, direction, width;
    u32 operation, operation_direction, mechanism;
    u32 lack, wait; /* the instruction, if the lack names one */
} EarlyAccess;

typedef struct {
    u32 grid[3], cluster[3], spans[6];
    u32 threads, shared_end;
    u32 reads_by_proxy; /* the kernel has TMA stores or wgmma */
    u32 count;
    EarlyAccess found[64];
} WaitSearch;
