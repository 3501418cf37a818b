/* A detector's state for each block or cluster that is running, by its number in the grid. */
#pragma once

#include <stdlib.h>

#include "basics.h"

enum { BUCKETS = 1024 };

/* The first member of such a state. */
typedef struct Resident {
    struct Resident *next;
    u64 number;
    u32 threads_left;
} Resident;

typedef struct {
    Resident *buckets[BUCKETS];
    u64 count;
} Residents;

static void *zeros(u64 count, u64 size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory) abort();
    return memory;
}

/* The link that points to the state, or to null if there is none. */
INLINE Resident **link_to(Residents *residents, u64 number) {
    Resident **link = &residents->buckets[number % BUCKETS];
    while (*link && (*link)->number != number) link = &(*link)->next;
    return link;
}

static void *add_resident(Residents *residents, u64 number, u64 size, u32 threads) {
    Resident *resident = *link_to(residents, number) = zeros(1, size);
    resident->number = number, resident->threads_left = threads, residents->count++;
    return resident;
}

/* The caller frees it. */
static void remove_resident(Residents *residents, Resident *resident) {
    *link_to(residents, resident->number) = resident->next, residents->count--;
}

#define EACH_SET_LANE(mask) for (u64 rest = (mask), lane; rest && (lane = __builtin_ctzll(rest), true); rest &= rest - 1)
