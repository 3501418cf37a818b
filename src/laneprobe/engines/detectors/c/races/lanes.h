/* The lanes of one access, and the races among those of one wave. */

/* The lanes of an event, and the values that they store if those are known. */
typedef struct {
    const u64 *addresses;
    const u32 *values;
    u64 follows;       /* the lanes whose bytes come right after those of the lane before */
    u64 repeats;       /* and those with its address */
    bool adds_nothing; /* an atomic's operand is 0 */
} Lanes;

INLINE Lanes lanes_of(const Event *event, const u64 *addresses, const u32 *values) {
    const u64 width = event->width;
    u64 follows = 0, repeats = 0, gaps = 0;
    if (addresses[LANES - 1] - addresses[0] == (LANES - 1) * width) {
        for (u64 lane = 0, expected = addresses[0]; lane < LANES; lane++, expected += width)
            gaps |= addresses[lane] ^ expected;
        follows = gaps ? 0 : EVERY_LANE;
    }
    if (!follows) {
        for (u64 lane = 1; lane < LANES; lane++) {
            const u64 distance = addresses[lane] - addresses[lane - 1];
            follows |= (u64)(distance == width) << lane, repeats |= (u64)(distance == 0) << lane;
        }
    }
    const u64 pairs = event->active & event->active << 1;
    const bool has_values = event->direction == WRITES && event->has_values && event->width <= 4 * VALUE_WORDS;
    const bool is_zero =
        event->kind == ATOMIC_EVENT && values && event->has_values && !values[__builtin_ctzll(event->active)];
    return (Lanes){addresses, has_values ? values : NULL, follows & pairs, repeats & pairs, is_zero};
}

INLINE bool is_scattered(const Event *event, Lanes lanes) {
    return __builtin_popcountll(event->active & ~lanes.repeats) > 1;
}

/* Lays out the values of some lanes as memory does. */
INLINE void copy_values(u8 *restrict goal, const u32 *restrict values, u32 lanes, u32 width) {
#define COPY(size)                                                                                                     \
    for (u32 lane = 0; lane < lanes; lane++)                                                                           \
        for (u32 word = 0; 4 * word < size; word++)                                                                    \
    memcpy(goal + lane * size + 4 * word, values + word * LANES + lane, LEAST(size, 4))
    switch (width) {
    case 1: COPY(1); break;
    case 2: COPY(2); break;
    case 4: COPY(4); break;
    case 8: COPY(8); break;
    case 16: COPY(16); break;
    default: COPY(width);
    }
#undef COPY
}

enum { LANE_SLOTS = 4 * LANES };

/* The first lane with this one's address. `firsts` starts as zeros, and lanes come in order. */
INLINE u32 first_twin(u8 firsts[LANE_SLOTS], const u64 *addresses, u32 lane) {
    u32 slot = hashed(addresses[lane]) % LANE_SLOTS;
    while (firsts[slot] && addresses[firsts[slot] - 1] != addresses[lane]) slot = (slot + 1) % LANE_SLOTS;
    if (!firsts[slot]) firsts[slot] = lane + 1;
    return firsts[slot] - 1;
}

static bool has_twins(const Event *event, Lanes lanes) {
    u8 firsts[LANE_SLOTS] = {0};
    EACH_BIT (lane, event->active)
        if (first_twin(firsts, lanes.addresses, lane) != lane) return true;
    return false;
}

/* Lanes of one plain store that give one address different values, or the same value after they have loaded from it.
   `load` is as in `Step`. Python decides whether that loses an update. */
static void compare_lanes(Detector *detector, const Current *current, Lanes lanes, u32 load) {
    const u32 width = current->event->width, mask = width < 4 ? (1 << 8 * width) - 1 : UINT32_MAX;
    u8 firsts[LANE_SLOTS] = {0};
    detector->doubts++;
    EACH_BIT (lane, current->event->active) {
        const u32 first = first_twin(firsts, lanes.addresses, lane);
        u32 difference = 0;
        for (u32 word = 0; 4 * word < width; word++)
            difference |= lanes.values[word * LANES + lane] ^ lanes.values[word * LANES + first];
        if (difference & mask)
            record(detector, current, lane, lanes.addresses[lane], &current->access, first, NEEDS_DISTINCT_ADDRESSES);
        else if (load && first != lane) {
            const Access other = {.wave = current->access.wave, .operation = load - 1};
            record(detector, current, lane, lanes.addresses[lane], &other, first, NEEDS_ATOMIC);
        }
    }
}

/* A plain load from shared memory of what only other lanes of its wave stored, since the wave last synchronised. */
static void check_exchange(Detector *detector, const Current *current, const u64 *addresses) {
    Wave *wave = current->wave;
    const Access *own = &current->access;
    if (own->role == STORE) wave->stored_at = wave->time;
    if (wave->stored_at != wave->time) return;
    EACH_BIT (lane, current->event->active) {
        const u32 address = addresses[lane];
        LaneStore *store = &detector->lane_stores[(address >> 2 ^ address << (TABLE_BITS - 2)) % TABLE];
        const bool is_recent = store->address == address && store->time == own->time;
        if (own->role == STORE) {
            const u32 others = is_recent && store->operation == own->operation ? store->lanes : 0;
            *store = (LaneStore){address, own->time, own->operation, others | 1u << lane};
        } else if (is_recent && !(store->lanes >> lane & 1)) {
            const Access other = {.wave = own->wave, .operation = store->operation};
            record(detector, current, lane, address, &other, __builtin_ctz(store->lanes), NEEDS_WAVE_BARRIER);
        }
    }
}
