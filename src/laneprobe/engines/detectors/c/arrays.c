/* Notes which stretches of shared and local memory each watched instruction reaches. arrays.py judges them. */

#include "basics.h"

enum { MOST_THREADS = 1024 };

/* What one address of one instruction did in one stretch. */
typedef struct {
    i64 bytes, lowest, highest;
    i64 first; /* the first thread, numbered across the grid */
} Reach;

static void note(Reach *reach, i64 bytes, i64 start, i64 end, i64 thread) {
    if (!reach->bytes) *reach = (Reach){0, start, end - 1, thread};
    reach->bytes += bytes, reach->first = LEAST(reach->first, thread);
    reach->lowest = LEAST(reach->lowest, start), reach->highest = MOST(reach->highest, end - 1);
}

static void note_event(Reach *reaches, const i64 *edges, const Event *event, const u64 *addresses, i64 first_thread) {
    const int first = __builtin_ctzll(event->active);
    const i64 width = event->width;
    i32 lowest = addresses[first], highest = lowest;
    if (event->active == EVERY_LANE) EACH_LANE lowest = LEAST(lowest, (i32)addresses[lane]), highest = MOST(highest, (i32)addresses[lane]);
    else for (u64 lanes = event->active; lanes; lanes &= lanes - 1) {
        const i32 address = addresses[__builtin_ctzll(lanes)];
        lowest = LEAST(lowest, address), highest = MOST(highest, address);
    }
    while (edges[1] <= lowest) edges++, reaches++;
    if (highest + width <= edges[1]) {
        note(reaches, width * __builtin_popcountll(event->active), lowest, highest + width, first_thread + first);
        return;
    }
    for (u64 lanes = event->active; lanes; lanes &= lanes - 1) {
        const int lane = __builtin_ctzll(lanes);
        const i64 address = (i32)addresses[lane];
        for (i64 at = 0; edges[at] < address + width; at++) {
            const i64 start = MOST(address, edges[at]), end = LEAST(address + width, edges[at + 1]);
            if (start < end) note(&reaches[at], end - start, start, end, first_thread + lane);
        }
    }
}

/* `rows` has each instruction's row or -1, and `spaces` each row's space. `edges` rise, and bound the stretches. */
void read_arrays(const Events *events, const i32 *rows, const u8 *spaces, const i64 *edges, i64 stretches, i64 grid_x,
                 i64 grid_y, const u32 *spans, Reach *reaches) {
    for (i64 at = 0; at < events->count; at++) {
        const Event *event = &events->rows[at];
        const i64 row = event->kind <= ATOMIC_EVENT && event->active ? rows[event->instruction] : -1;
        if (row < 0 || event->space != spaces[row] || !is_selected(spans, event->block)) continue;
        const i64 block = (event->block[2] * grid_y + event->block[1]) * grid_x + event->block[0];
        note_event(reaches + (2 * row + (event->count == 1)) * stretches, edges, event, events->addresses + at * LANES,
                   block * MOST_THREADS + event->wave * LANES);
    }
}
