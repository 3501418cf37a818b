/* Events, as the emulator and a GPU's trace give them. events.py reads this, so it holds only plain enums and structs. */

enum {
    ACCESS_EVENT,      /* a load or a store */
    ATOMIC_EVENT,      /* a read and a write in one */
    COPY_EVENT,        /* one side of an asynchronous operation, when it is issued; `mechanism` completes it */
    FENCE_EVENT,       /* it has a `scope` and an `order`, or for the asynchronous proxy the `space` that it covers */
    BARRIER_EVENT,     /* an arrival at barrier `id` among `count` threads (0 for all), or at the mbarrier `id`.
                          Within a wave, `id` has the lanes that take part, as for a cross-lane operation on NVIDIA. */
    COMMIT_EVENT,      /* the lanes' asynchronous operations since their last commit become a group */
    WAIT_EVENT,        /* a wait is over: for all but the latest `count` groups, or for a barrier. If it has the
                          direction READS, the groups have only read their sources. Each poll of a grid's barrier is one. */
    CROSS_LANE_EVENT,  /* each address is the lane that was read, or the lane's own if it read none or all */
    VISIT_EVENT,       /* an entry into the basic block `site` */
    EXIT_EVENT,        /* the lanes end */
    CALL_EVENT,        /* of a function that was not inlined */
    RETURN_EVENT,      /* from the call at instruction `id`. On AMD a wave that branched around the call may emit one. */
    FREE_EVENT,        /* the kernel gives `width` bytes at its first lane's address back to the heap */
    BLOCK_START_EVENT, /* the block becomes resident */
    BLOCK_END_EVENT    /* it has left. Blocks start and end in batches. */
};
enum { NO_SPACE, GLOBAL_SPACE, SHARED_SPACE, LOCAL_SPACE };
enum { NO_DIRECTION, READS, WRITES, READS_AND_WRITES };
enum { NO_SCOPE, WAVE_SCOPE, BLOCK_SCOPE, CLUSTER_SCOPE, DEVICE_SCOPE, SYSTEM_SCOPE };
enum { WEAK_ORDER, VOLATILE_ORDER, RELAXED_ORDER, ACQUIRE_ORDER, RELEASE_ORDER, ACQUIRE_RELEASE_ORDER, SEQUENTIAL_ORDER };
enum { DEFAULT_POLICY, BYPASS_L1_POLICY, EVICT_FIRST_POLICY, EVICT_LAST_POLICY };
enum {
    NO_MECHANISM,
    BY_MBARRIER,       /* the one at the shared address `id` */
    BY_COPY_GROUP,     /* cp.async */
    BY_BULK_GROUP,     /* cp.async.bulk */
    BY_MATRIX_GROUP,   /* wgmma. One warp's wait completes the groups of all four warps of its warpgroup. */
    BY_VECTOR_COUNTER  /* AMD's vmcnt. In a kernel that loads straight to LDS, each access that it counts is a group. */
};

/* What one wave did. An instruction set makes one for each instruction, and a copy of it gains the rest. */
typedef struct {
    u64 active;
    u64 skipped;        /* where an AMD wave acts for all its lanes, as at a barrier: those whose threads are elsewhere */
    u32 block[3], wave; /* the wave's number in its block */
    u32 instruction;    /* an index into `Executable.instructions` */
    i32 site;           /* -1 if it has none, or the filters leave it out */
    u32 width;          /* the bytes at each address */
    u32 id, count; /* `count` is 1 for the second address of AMD's `read2` and its kin */
    u32 lane; /* the one that issued a bulk operation */
    u8 kind, space, direction, scope, order, policy, mechanism;
    u8 waits;   /* the wave's next event follows the opening of this barrier */
    u8 is_bulk; /* its lanes are no threads, but pieces of what a descriptor names */
    /* `ptxas` drops, merges and splits accesses. Correctness is judged on those that are performed, and cost on those
     * that are assembled. Most accesses are both. */
    u8 is_performed, is_assembled;
    u8 has_values;
    u8 is_discarded, compares; /* an atomic whose old value nothing reads, and a compare-and-swap */
    u8 is_aligned;             /* at this barrier, all threads of the block must be at the same instruction */
    u8 phase;                  /* for the mbarrier at `id`: the parity of the phase that was not over before the event */
} Event;

/* Events in the order in which they happened. Each has a row of `lanes` addresses, and 4 such rows of stored words.
 * A global address is the device's, a shared one counts from the start of its block, and a local one from its lane's.
 * In a cluster, a shared address's top byte is the rank of the block that holds it XOR that of the wave's own.
 */
typedef struct {
    Event *rows;
    u64 *addresses;
    u32 *values; /* null unless a reader wants them */
    i64 count, due, capacity, lanes;
    u32 kinds; /* a bit for each that is wanted */
    u32 has_overflowed;
} Events;
