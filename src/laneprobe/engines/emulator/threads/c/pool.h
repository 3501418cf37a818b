/* The state of the threads. A *window* is a range of blocks that they run at once, and a *task* is a part of it that
 * one thread takes. Each thread takes its tasks in the order of their blocks.
 */

enum { MOST_TASKS = 1 << 13, BUCKETS = 1 << 14, RECENT_PAGES = 1 << 9, PAGE_BYTES = 1 << 12, PAGE_WORDS = PAGE_BYTES / 64 };
/* What a thread has room for in a window, and how much of that ends the window. A task that needs more runs in order. */
enum { ARENA_BYTES = 32 << 20, USUAL_PAGE_BYTES = 4 << 20 };
enum { LOG_LENGTH = 1 << 20, USUAL_LOG_LENGTH = 1 << 18, EVENT_COUNT = 3 << 14, USUAL_EVENT_COUNT = 1 << 12 };
/* How the launch uses a region. From the next window on, one with several uses is *mixed*. If those are the last two,
 * its atomics are merely no longer combined. */
enum { IS_READ = 1, IS_WRITTEN = 2, IS_UPDATED = 4, IS_COMBINED = 8 };
enum { COMBINED_CELLS = 1 << 14 };

typedef struct Thread Thread;
typedef struct Pool Pool;

/* What one thread has done to one page of a region in this window: a bit for each byte. */
typedef struct Page {
    struct Page *next_in_bucket, *earlier;
    const Thread *owner;
    u64 key;
    u8 *data, *original; /* the first thread to write the page saves it for all */
    u64 *read;           /* only in a mixed region */
    bool is_written, is_complete;
    u64 written[PAGE_WORDS];
} Page;

typedef struct {
    u32 lock, window;
    Page *first; /* unless it is of an earlier window */
} Bucket;

/* The start of a job's memory, which later jobs use again. It lies within pool.py's `_TABLE_BYTES`. */
typedef struct {
    u32 window;
    Bucket buckets[BUCKETS];
} PageTable;

/* The log holds one of these before each run of `Update`s. */
typedef struct {
    Apply apply;
    u32 how, count;
} LogEntry;

/* Where the events and the deferred atomics of a task lie. */
typedef struct {
    const Events *events;
    i64 first_event, end_event;
    const Update *first_update, *end_update;
} Task;

struct Thread {
    Worker worker; /* the first member */
    Pool *pool;
    pthread_t id;
    jmp_buf escape;
    void *copy; /* null until it has one, and after a window that was not kept */
    u8 *arena, *pages_start, *free;
    Page *latest, *recent[RECENT_PAGES];
    i64 saved_pages;
    /* Windows take turns with these, as the last one's are still being read. */
    Events events[2];
    Update *logs[2], *log_end;
    Update *combined; /* a table by cell, once this window has needed it */
    i64 *known_ranks, *ranked_at; /* for each site, its rank after the last task, and the task that reached that */
} __attribute__((aligned(128)));

struct Pool {
    Job *job;
    PageTable *table;
    Thread *threads;
    i64 started_threads;
    u8 *uses, *earlier_uses; /* by region: so far, and before the latest window that was undone */
    u64 combining;           /* the first commuting operation, which alone is combined */
    pthread_mutex_t mutex;
    pthread_cond_t has_work, is_done;
    i64 windows, busy_threads;
    bool is_open, is_closing;
    Task tasks[2][MOST_TASKS];
    /* The part of the last kept window that has not been replayed. */
    Task *replayed, *replay_end;
    u32 turn, outcome, is_full;
    i64 next_task __attribute__((aligned(128)));
};

#define LOADED(place) __atomic_load_n(&(place), __ATOMIC_RELAXED)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELAXED)

static _Noreturn void give_up(Thread *thread, u32 outcome) {
    STORE(thread->pool->outcome, outcome);
    longjmp(thread->escape, 1);
}

static void leave_if_stopped(Worker *worker) {
    Thread *thread = (Thread *)worker;
    if (LOADED(thread->pool->outcome) != KEPT) longjmp(thread->escape, 1);
}

static void *room(Thread *thread, u64 bytes) {
    u8 *start = thread->free;
    if (bytes > (u64)(thread->arena + ARENA_BYTES - start)) give_up(thread, IN_ORDER);
    thread->free += bytes + -bytes % 64;
    return start;
}

static void *take(Worker *worker, u64 bytes) { return memset(room((Thread *)worker, bytes), 0, bytes); }
