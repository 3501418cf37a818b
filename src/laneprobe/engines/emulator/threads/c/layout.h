/* The data that Python and the threads share. pool.py reads it, so it holds only plain enums and structs. */

/* How a window ended. Unless it was kept, nothing is left of it. After `AGAIN`, the same blocks may well succeed. */
enum { KEPT, AGAIN, IN_ORDER };

typedef struct {
    /* The launch. */
    void *model, *copy_for_thread, *run_on_thread, *hand_over; /* as in worker.h */
    Regions *regions;
    Observer *observer;
    i64 sites, visits_words, executed_words, wave_size;
    /* The threads, and the memory that they divide among them. */
    i64 threads;
    u8 *memory;
    /* The next window: blocks of `source`, from `first` to `end`, which a thread takes `task_blocks` at a time. */
    Blocks *source;
    i64 first, end, task_blocks;
    /* What the last one did. It may have ended early. */
    i64 blocks, instructions, saved_pages;
    i64 has_swollen; /* a thread has touched far more of its memory than usual */
} Job;
