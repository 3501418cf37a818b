/* Runs windows of blocks on threads. pool.py says why that gives the results of one thread, and calls these in turn. */

#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

enum { LANES = 64 }; /* at most */
#include "machine.h"

#include "layout.h"
#include "pool.h"

#include "footprints.h"
#include "measurements.h"

static void copy_launch(Thread *thread) {
    const Job *job = thread->pool->job;
    Worker *worker = &thread->worker;
    thread->free = thread->arena;
    worker->regions = (Regions){copy_of(worker, job->regions->rows, job->regions->count * sizeof(Region)), job->regions->count};
    for (i64 at = 0; at < worker->regions.count; at++) {
        const u32 uses = thread->pool->earlier_uses[at];
        worker->regions.rows[at].worker = worker, worker->regions.rows[at].is_mixed = (uses & (uses - 1)) != 0;
    }
    copy_observer(thread);
    thread->copy = ((CopyForThread)job->copy_for_thread)(job->model, worker);
    thread->pages_start = thread->free;
}

static void run_tasks(Thread *thread) {
    Pool *pool = thread->pool;
    const Job *job = pool->job;
    Events *events = &thread->events[pool->turn];
    if (!thread->copy) copy_launch(thread);
    thread->free = thread->pages_start, thread->combined = NULL, memset(thread->recent, 0, sizeof thread->recent);
    thread->log_end = thread->logs[pool->turn], events->count = events->has_overflowed = 0;
    if (thread->worker.observer.events) thread->worker.observer.events = events;
    Task *task = NULL;
    while (!LOADED(pool->is_full)) {
        const i64 number = __atomic_fetch_add(&pool->next_task, 1, __ATOMIC_RELAXED), first = job->first + number * job->task_blocks;
        if (first >= job->end || number >= MOST_TASKS) break;
        *(task = &pool->tasks[pool->turn][number]) = (Task){events, events->count, 0, thread->log_end, NULL};
        Blocks source = *job->source;
        source.count = LEAST(first + job->task_blocks, job->end);
        leave_if_stopped(&thread->worker);
        if (!((RunOnThread)job->run_on_thread)(thread->copy, &thread->worker, &source, first) || events->has_overflowed)
            give_up(thread, IN_ORDER);
        task->end_event = events->count, task->end_update = thread->log_end;
        note_new_ranks(thread, number);
        if (thread->free - thread->pages_start > USUAL_PAGE_BYTES || events->count > USUAL_EVENT_COUNT ||
            thread->log_end - thread->logs[pool->turn] > USUAL_LOG_LENGTH)
            STORE(pool->is_full, true);
    }
    if (thread->combined) log_combined(thread), task->end_update = thread->log_end;
    check_pages(thread);
}

static __attribute__((noinline)) void run_window(Thread *thread) {
    if (!setjmp(thread->escape)) run_tasks(thread);
}

static void *serve(void *argument) {
    Thread *thread = argument;
    Pool *pool = thread->pool;
    fesetenv(FE_DFL_ENV);
    for (i64 windows = 1;; windows++) {
        run_window(thread);
        pthread_mutex_lock(&pool->mutex);
        if (!--pool->busy_threads) pthread_cond_signal(&pool->is_done);
        while (pool->windows == windows && !pool->is_closing) pthread_cond_wait(&pool->has_work, &pool->mutex);
        const bool ends = pool->windows == windows;
        pthread_mutex_unlock(&pool->mutex);
        if (ends) return NULL;
    }
}

static u8 *carve(u8 **free, u64 bytes) { return (*free += bytes + -bytes % PAGE_BYTES) - (bytes + -bytes % PAGE_BYTES); }

/* Divides a thread's memory. Pages that it never touches take none. */
static void lay_out(Thread *thread, u8 **free, const Events *events) {
    thread->arena = carve(free, ARENA_BYTES);
    for (int turn = 0; turn < 2; turn++) {
        thread->logs[turn] = (Update *)carve(free, LOG_LENGTH * sizeof(Update));
        if (!events) continue;
        Events *own = &thread->events[turn];
        *own = *events, own->due = own->capacity = EVENT_COUNT;
        own->rows = (Event *)carve(free, EVENT_COUNT * sizeof(Event));
        own->addresses = (u64 *)carve(free, EVENT_COUNT * LANES * sizeof(u64));
        u32 *values = (u32 *)carve(free, EVENT_COUNT * VALUE_WORDS * LANES * sizeof(u32));
        own->values = events->values ? values : NULL;
    }
}

/* What `Job.memory` must hold. It must be zero at its first use. */
u64 memory_bytes(const Job *job) {
    const u64 events = job->observer->events ? EVENT_COUNT * (sizeof(Event) + LANES * (sizeof(u64) + VALUE_WORDS * sizeof(u32))) : 0;
    return sizeof(PageTable) + PAGE_BYTES + job->threads * (ARENA_BYTES + 2 * (LOG_LENGTH * sizeof(Update) + events));
}

/* Null if there is no memory. */
Pool *open_pool(Job *job) {
    const u64 regions = job->regions->count, bytes = sizeof(Pool) + job->threads * sizeof(Thread) + 2 * regions;
    Pool *pool = aligned_alloc(128, bytes + -bytes % 128);
    if (!pool) return NULL;
    pool->job = job, pool->threads = (Thread *)(pool + 1), pool->uses = (u8 *)(pool->threads + job->threads);
    memset(pool->threads, 0, bytes - sizeof *pool), pool->earlier_uses = pool->uses + regions;
    pool->started_threads = pool->windows = pool->busy_threads = pool->combining = pool->turn = 0, pool->is_open = pool->is_closing = false;
    pool->replayed = pool->replay_end = NULL;
    pthread_mutex_init(&pool->mutex, NULL), pthread_cond_init(&pool->has_work, NULL), pthread_cond_init(&pool->is_done, NULL);
    u8 *free = job->memory;
    pool->table = (PageTable *)carve(&free, sizeof(PageTable));
    for (Thread *thread = pool->threads; thread < pool->threads + job->threads; thread++) {
        thread->worker = (Worker){.take = take, note_bytes, note_lanes, defer, leave_if_stopped}, thread->pool = pool;
        lay_out(thread, &free, job->observer->events);
    }
    return pool;
}

/* Signals are left to the program's own threads. The system may allow fewer threads than are wanted, or none. */
static void start_threads(Pool *pool) {
    sigset_t blocked, programs;
    sigfillset(&blocked), sigdelset(&blocked, SIGSEGV), sigdelset(&blocked, SIGBUS), sigdelset(&blocked, SIGILL);
    pthread_sigmask(SIG_SETMASK, &blocked, &programs);
    for (Thread *thread = pool->threads; thread < pool->threads + pool->job->threads; thread++) {
        if (pthread_create(&thread->id, NULL, serve, thread)) break;
        pool->started_threads++;
    }
    pthread_sigmask(SIG_SETMASK, &programs, NULL);
    if (!pool->started_threads) pool->outcome = IN_ORDER;
}

void start_window(Pool *pool) {
    pthread_mutex_lock(&pool->mutex);
    pool->table->window++, pool->outcome = KEPT, pool->is_full = false, pool->next_task = 0, pool->is_open = true;
    if (!pool->windows++) start_threads(pool);
    else if (!pool->started_threads) pool->outcome = IN_ORDER;
    pool->busy_threads = pool->started_threads;
    pthread_mutex_unlock(&pool->mutex);
    pthread_cond_broadcast(&pool->has_work);
}

/* Applies the deferred atomics of the last kept window, and passes its events on. True if those are due first. */
bool replay(Pool *pool) {
    for (Task *task; (task = pool->replayed) < pool->replay_end; pool->replayed++) {
        if (task->first_update < task->end_update) (void)IN_DEFAULT_FLOAT_MODE(apply_updates(task));
        if (task->first_event < task->end_event) replay_events(task, pool->job->observer->events);
        if (task->first_event < task->end_event) return true;
    }
    return false;
}

/* Whether the threads have finished. It waits only for a moment, so that Python can see to Ctrl-C. */
bool has_ended(Pool *pool) {
    enum { WAIT_NANOSECONDS = 50000000, SECOND = 1000000000 };
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += (until.tv_nsec + WAIT_NANOSECONDS) / SECOND, until.tv_nsec = (until.tv_nsec + WAIT_NANOSECONDS) % SECOND;
    pthread_mutex_lock(&pool->mutex);
    if (pool->busy_threads) pthread_cond_timedwait(&pool->is_done, &pool->mutex, &until);
    const bool ended = !pool->busy_threads;
    pthread_mutex_unlock(&pool->mutex);
    return ended;
}

/* Keeps or undoes a window that has ended. The one before must have been replayed. */
u32 end_window(Pool *pool) {
    Job *job = pool->job;
    const bool is_kept = pool->outcome == KEPT;
    job->blocks = job->instructions = job->saved_pages = 0, pool->is_open = false;
    for (Thread *thread = pool->threads; thread < pool->threads + pool->started_threads; thread++) {
        job->has_swollen |= thread->free - thread->arena > 3 * USUAL_PAGE_BYTES || thread->events[pool->turn].count > 2 * USUAL_EVENT_COUNT;
        if (is_kept) job->instructions += ((HandOver)job->hand_over)(job->model, thread->copy);
        else undo_writes(thread), thread->copy = NULL;
        job->saved_pages += thread->saved_pages, thread->saved_pages = 0, thread->latest = NULL;
    }
    if (!is_kept) {
        for (i64 at = 0; at < job->regions->count; at++) {
            if (pool->uses[at] == (IS_UPDATED | IS_COMBINED)) pool->uses[at] = IS_UPDATED;
            pool->earlier_uses[at] = pool->uses[at];
        }
        return pool->outcome;
    }
    const i64 tasks = LEAST(LEAST(pool->next_task, MOST_TASKS), (job->end - job->first - 1) / job->task_blocks + 1);
    job->blocks = LEAST(tasks * job->task_blocks, job->end - job->first);
    merge_observers(pool);
    pool->replayed = pool->tasks[pool->turn], pool->replay_end = pool->replayed + tasks, pool->turn ^= 1;
    return KEPT;
}

/* A window that is still open is undone. Events that have not been replayed are lost. */
void close_pool(Pool *pool) {
    STORE(pool->outcome, IN_ORDER);
    pthread_mutex_lock(&pool->mutex);
    pool->is_closing = true;
    pthread_mutex_unlock(&pool->mutex);
    pthread_cond_broadcast(&pool->has_work);
    for (i64 at = 0; at < pool->started_threads; at++) pthread_join(pool->threads[at].id, NULL);
    if (pool->is_open) end_window(pool);
    for (; pool->replayed < pool->replay_end; pool->replayed++) (void)IN_DEFAULT_FLOAT_MODE(apply_updates(pool->replayed));
    pthread_mutex_destroy(&pool->mutex), pthread_cond_destroy(&pool->has_work), pthread_cond_destroy(&pool->is_done);
    free(pool);
}
