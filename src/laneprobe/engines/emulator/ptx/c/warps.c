/* Ops across the lanes of a warp. The first operand is each lane's mask of members, and the results follow.

   Members may be in different branches, each at an op of its own of the same kind. The last to arrive then does the
   work for all of them, with each lane's own operands. */

#include "ptx.h"

#include "undefined.h"

typedef struct {
    u32 lanes;   /* all that take part */
    u32 waiting; /* those of them that are at other ops */
    u32 spare[4][LANES];
} Meeting;

INLINE const Op *op_of(const Warp *warp, const Op *op, const Meeting *meeting, int lane) {
    return meeting->waiting >> lane & 1 ? warp->launch->ops + warp->places[lane] : op;
}

static bool meet_others(Warp *warp, const Op *op, u32 missing, Meeting *meeting) {
    if (missing & ~warp->gathering) return false;
    EACH_OF(missing) {
        const Op *other = warp->launch->ops + warp->places[lane];
        if (other == op || other->execute != op->execute) return false;
        meeting->lanes |= (*(u32 *)(warp->registers + other->guard) ^ other->flip) & 1u << lane;
    }
    meeting->waiting = missing;
    return true;
}

/* Whether all members that have not exited are here. */
INLINE bool meet(Warp *warp, const Op *op, u32 lanes, Meeting *meeting) {
    meeting->lanes = lanes, meeting->waiting = 0;
    if (warp->active == warp->live) return true;
    u32 members = 0;
    EACH_OF(lanes) members |= OPERAND(u32, 0)[lane];
    const u32 missing = members & warp->live & ~warp->active;
    return !missing || meet_others(warp, op, missing, meeting);
}

#define MEET                                                                                                           \
    Meeting meeting;                                                                                                   \
    if (!meet(warp, op, lanes, &meeting)) return GATHER

/* An operand of 32 bits, with each lane's value from its own op. */
static const u32 *collect(const Warp *warp, const Op *op, Meeting *meeting, int index, int spare) {
    if (!meeting->waiting) return OPERAND(u32, index);
    EACH_LANE meeting->spare[spare][lane] = ((u32 *)operand_at(warp, op_of(warp, op, meeting, lane)->operands[index]))[lane];
    return meeting->spare[spare];
}

static u32 collect_predicate(const Warp *warp, const Op *op, const Meeting *meeting, int index) {
    u32 mask = PREDICATE(index) & ~meeting->waiting;
    EACH_OF(meeting->waiting) mask |= *(u32 *)operand_at(warp, op_of(warp, op, meeting, lane)->operands[index]) & 1u << lane;
    return mask;
}

static void deliver(Warp *warp, const Op *op, const Meeting *meeting, int index, const u32 *values) {
    write_register(OPERAND(u32, index), values, 4, meeting->lanes & ~meeting->waiting);
    EACH_OF(meeting->waiting & meeting->lanes)
        ((u32 *)operand_at(warp, op_of(warp, op, meeting, lane)->operands[index]))[lane] = values[lane];
}

static void deliver_predicate(Warp *warp, const Op *op, const Meeting *meeting, int index, u32 mask) {
    write_predicate(warp, NUMBER(index), mask, meeting->lanes & ~meeting->waiting);
    EACH_OF(meeting->waiting & meeting->lanes) write_predicate(warp, op_of(warp, op, meeting, lane)->operands[index], mask, 1u << lane);
}

static int part(Warp *warp, const Meeting *meeting) {
    EACH_OF(meeting->waiting) warp->places[lane]++;
    warp->gathering &= ~meeting->waiting;
    return NEXT;
}

/* The lanes that take part with each lane. */
static const u32 *groups_of(const Warp *warp, const Op *op, Meeting *meeting) {
    const u32 *members = collect(warp, op, meeting, 0, 3);
    EACH_LANE meeting->spare[3][lane] = (members[lane] ? members[lane] : ALL_LANES) & meeting->lanes;
    return meeting->spare[3];
}

OP(synchronize) {
    MEET;
    return part(warp, &meeting);
}

OP(active_mask) {
    WRITE(u32, 0, lanes);
    return NEXT;
}

/* A lane that takes no part gives 0. PTX leaves that open, but an H100 does so, and reductions count on it. */
#define SHUFFLE(mode, chosen, is_valid)                                                                                \
    OP(shuffle_##mode) {                                                                                               \
        MEET;                                                                                                          \
        const u32 *a = collect(warp, op, &meeting, 3, 0), *b = collect(warp, op, &meeting, 4, 1);                      \
        const u32 *c = collect(warp, op, &meeting, 5, 2);                                                              \
        u32 sources[LANES], values[LANES], valid = 0;                                                                  \
        EACH_LANE {                                                                                                    \
            const i32 step = b[lane] & 31, segment = c[lane] >> 8 & 31;                                                \
            const i32 bound = (lane & segment) | (c[lane] & 31 & ~segment), source = chosen;                           \
            sources[lane] = is_valid ? source : lane, valid |= LANE_BITS[lane] & -(u32)(is_valid);                     \
        }                                                                                                              \
        EACH_LANE values[lane] = a[sources[lane]] & -(meeting.lanes >> sources[lane] & 1);                             \
        const u32 *groups = groups_of(warp, op, &meeting);                                                             \
        const u32 unserved = meeting.lanes & ~LANES_WHERE(groups[lane] >> sources[lane] & 1);                          \
        if (unserved) read_inactive(warp, op, unserved, sources, values);                                              \
        deliver(warp, op, &meeting, 1, values), deliver_predicate(warp, op, &meeting, 2, valid);                       \
        return part(warp, &meeting);                                                                                   \
    }

SHUFFLE(up, lane - step, source >= bound)
SHUFFLE(down, lane + step, source <= bound)
SHUFFLE(any_bfly, lane ^ step, source <= bound)
SHUFFLE(idx, (lane & segment) | (step & ~segment), source <= bound)

/* Most shuffles are a reduction's: butterflies of the whole warp, by one distance, with no segments. */
OP(shuffle_bfly) {
    if (lanes != ALL_LANES || NUMBER(4) >= 0 || NUMBER(5) >= 0 || OPERAND(u32, 5)[0] != 31 || NUMBER(1) == NUMBER(3) ||
        OPERAND(u32, 0)[0] != ALL_LANES)
        return op_shuffle_any_bfly(warp, op, lanes);
    const u32 *values = OPERAND(u32, 3), step = OPERAND(u32, 4)[0] & 31;
    u32 *results = OPERAND(u32, 1);
    EACH_EIGHT {
        Words8 eight = EIGHT(values + (lane ^ (step & 24)));
        if (step & 4) eight = SHUFFLED(eight, eight, 4, 5, 6, 7, 0, 1, 2, 3);
        if (step & 2) eight = SHUFFLED(eight, eight, 2, 3, 0, 1, 6, 7, 4, 5);
        EIGHT(results + lane) = step & 1 ? SHUFFLED(eight, eight, 1, 0, 3, 2, 5, 4, 7, 6) : eight;
    }
    PREDICATE(2) = ALL_LANES;
    return NEXT;
}

#define VOTE(mode, holds)                                                                                              \
    OP(vote_##mode) {                                                                                                  \
        MEET;                                                                                                          \
        const u32 *groups = groups_of(warp, op, &meeting), votes = collect_predicate(warp, op, &meeting, 2);           \
        deliver_predicate(warp, op, &meeting, 1, LANES_WHERE(holds));                                                  \
        return part(warp, &meeting);                                                                                   \
    }

VOTE(all, !(groups[lane] & ~votes))
VOTE(any, groups[lane] & votes)
VOTE(uni, !(groups[lane] & votes) || !(groups[lane] & ~votes))

OP(vote_ballot) {
    MEET;
    const u32 *groups = groups_of(warp, op, &meeting), votes = collect_predicate(warp, op, &meeting, 2);
    u32 values[LANES];
    EACH_LANE values[lane] = groups[lane] & votes;
    deliver(warp, op, &meeting, 1, values);
    return part(warp, &meeting);
}

/* The last operand says whether the value has 64 bits. */
static int match(Warp *warp, const Op *op, u32 lanes, bool needs_all) {
    MEET;
    const u32 *groups = groups_of(warp, op, &meeting);
    u64 keys[LANES];
    u32 values[LANES] = {0};
    EACH_LANE {
        const void *own = operand_at(warp, op_of(warp, op, &meeting, lane)->operands[3]);
        keys[lane] = NUMBER(4) ? ((const u64 *)own)[lane] : ((const u32 *)own)[lane];
    }
    EACH_OF(meeting.lanes) {
        const u64 key = keys[lane];
        const u32 alike = groups[lane] & LANES_WHERE(keys[lane] == key);
        values[lane] = needs_all && alike != groups[lane] ? 0 : alike;
    }
    deliver(warp, op, &meeting, 1, values), deliver_predicate(warp, op, &meeting, 2, LANES_WHERE(values[lane]));
    return part(warp, &meeting);
}

OP(match_any) { return match(warp, op, lanes, false); }
OP(match_all) { return match(warp, op, lanes, true); }

#define REDUCE(name, type, start, combined)                                                                            \
    OP(reduce_##name) {                                                                                                \
        MEET;                                                                                                          \
        const u32 *groups = groups_of(warp, op, &meeting), *given = collect(warp, op, &meeting, 2, 0);                 \
        u32 values[LANES] = {0}, reduced = 0;                                                                          \
        type a = start;                                                                                                \
        EACH_OF(meeting.lanes) {                                                                                       \
            if (groups[lane] != reduced) {                                                                             \
                reduced = groups[lane], a = start;                                                                     \
                EACH_OF(reduced) {                                                                                     \
                    const type b = given[lane];                                                                        \
                    a = combined;                                                                                      \
                }                                                                                                      \
            }                                                                                                          \
            values[lane] = a;                                                                                          \
        }                                                                                                              \
        deliver(warp, op, &meeting, 1, values);                                                                        \
        return part(warp, &meeting);                                                                                   \
    }

REDUCE(add_b32, u32, 0, a + b)
REDUCE(and_b32, u32, UINT32_MAX, a & b)
REDUCE(or_b32, u32, 0, a | b)
REDUCE(xor_b32, u32, 0, a ^ b)
REDUCE(min_u32, u32, UINT32_MAX, LEAST(a, b))
REDUCE(max_u32, u32, 0, MOST(a, b))
REDUCE(min_s32, i32, INT32_MAX, LEAST(a, b))
REDUCE(max_s32, i32, INT32_MIN, MOST(a, b))

OP(elect) {
    MEET;
    const u32 *groups = groups_of(warp, op, &meeting);
    u32 leaders[LANES];
    EACH_LANE leaders[lane] = __builtin_ctz(groups[lane] | 1u << lane);
    deliver(warp, op, &meeting, 1, leaders), deliver_predicate(warp, op, &meeting, 2, LANES_WHERE(leaders[lane] == (u32)lane));
    return part(warp, &meeting);
}
