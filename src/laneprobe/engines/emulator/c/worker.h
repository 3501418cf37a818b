/* What a thread offers to the instruction set that runs on it. threads/c has the functions.
 *
 * One that finds that the blocks must run in order after all does not return: the thread's work is thrown away.
 */

typedef struct {
    u8 *cell;
    u64 value;
} Update;

/* Performs atomics that were put off. `how` has 16 bits of the instruction set's own. `defer` also takes `COMMUTES`,
 * if the operation is commutative and associative, so that two values for one cell can be combined beforehand. */
enum { COMMUTES = 1 << 16 };
typedef void (*Apply)(const Update *updates, u32 count, u32 how);

typedef struct Worker Worker;
struct Worker {
    Regions regions;
    Observer observer;
    /* Zeros for the thread's own state. */
    void *(*take)(Worker *, u64 bytes);
    /* One of these comes before every access to global memory. `offsets` count from the region's start, by lane. */
    void (*note_bytes)(Region *, u64 offset, u64 size, u32 direction);
    void (*note_lanes)(Region *, const u64 *offsets, u64 lanes, u32 width, u32 direction);
    /* Puts off atomics whose results nobody reads, so that they are applied in the order of the blocks. */
    void (*defer)(Region *, Apply apply, u32 how, Update *updates, u32 count);
    /* Call it now and then in a long loop. */
    void (*leave_if_stopped)(Worker *);
};

/* An instruction set has these three, under the same names in lower case. */
typedef void *(*CopyForThread)(const void *model, Worker *worker);
/* Runs the blocks of `source` from `first` on. False if one needs Python, waits for another, or runs very long. */
typedef bool (*RunOnThread)(void *copy, Worker *worker, Blocks *source, i64 first);
/* Gives the model the flags that the copy has set, and says how many instructions it has run since the last call. */
typedef i64 (*HandOver)(void *model, void *copy);

static inline void *copy_of(Worker *worker, const void *original, u64 bytes) {
    return memcpy(worker->take(worker, bytes), original, bytes);
}
