/* Divergence. A branch that parts the active lanes makes a join, at which they wait for one another. */

INLINE u32 place_of(const Warp *warp, const Op *op) { return op - warp->launch->ops; }

static void set_places(Warp *warp, u32 lanes, u32 place) { EACH_LANE warp->places[lane] = HAS_LANE(lanes, lane) ? place : warp->places[lane]; }

static u32 lanes_at(const Warp *warp, u32 place) { return LANES_WHERE(warp->places[lane] == place); }

/* The frame tells the calls of a recursive function apart. Lanes that find no room for a join stay apart for longer. */
static void expect_join(Warp *warp, i32 place) {
    const u32 frame = FRAMES[__builtin_ctz(warp->active)];
    if (place < 0 || warp->join_count == sizeof warp->joins / sizeof(Join)) return;
    for (const Join *join = warp->joins; join < warp->joins + warp->join_count; join++)
        if (join->place == (u32)place && join->frame == frame && !(warp->active & ~join->lanes)) return;
    warp->joins[warp->join_count++] = (Join){place, frame, warp->active, 0};
}

/* Ends the joins at which every lane that is still expected has arrived. */
static void close_joins(Warp *warp) {
    u32 kept = 0;
    warp->at_join = 0;
    for (const Join *join = warp->joins; join < warp->joins + warp->join_count; join++)
        if (join->lanes & warp->live & ~join->arrived) warp->joins[kept++] = *join, warp->at_join |= join->arrived;
    memset(warp->joins + kept, 0, (warp->join_count - kept) * sizeof(Join));
    warp->join_count = kept;
}

/* Lets the lanes at joins go on alone, since the others may be waiting for them. */
static void abandon_joins(Warp *warp) {
    for (Join *join = warp->joins; join < warp->joins + warp->join_count; join++)
        join->lanes &= ~join->arrived, join->arrived = 0;
    close_joins(warp);
}

OP(join) {
    if (!warp->join_count) return NEXT;
    const u32 place = place_of(warp, op), *frames = FRAMES;
    u32 expected = 0;
    for (Join *join = warp->joins; join < warp->joins + warp->join_count; join++) {
        if (join->place != place) continue;
        const u32 arriving = lanes & join->lanes & LANES_WHERE(frames[lane] == join->frame);
        join->arrived |= arriving, expected |= arriving;
    }
    if (!expected) return NEXT;
    set_places(warp, lanes, place + 1);
    close_joins(warp);
    return RESCHEDULE;
}

/* The operands of a branch are its join and its target. */
OP(branch) {
    warp->next = warp->launch->ops + NUMBER(1);
    if (lanes == warp->active) return JUMPED;
    expect_join(warp, NUMBER(0));
    set_places(warp, warp->active, place_of(warp, op) + 1);
    set_places(warp, lanes, NUMBER(1));
    return RESCHEDULE;
}

OP(branch_by_index) {
    const u32 *indices = OPERAND(u32, 1), targets = op->count - 2, first = indices[__builtin_ctz(lanes)];
    EACH_OF(lanes)
        if (indices[lane] >= targets) return fail(warp, TRAPPED, lane, "has index %u, but %u targets", indices[lane], targets);
    warp->next = warp->launch->ops + NUMBER(2 + first);
    if ((lanes & LANES_WHERE(indices[lane] == first)) == warp->active) return JUMPED;
    expect_join(warp, NUMBER(0));
    set_places(warp, warp->active, place_of(warp, op) + 1);
    EACH_OF(lanes) warp->places[lane] = NUMBER(2 + indices[lane]);
    return RESCHEDULE;
}

OP(trap) { return fail(warp, TRAPPED, __builtin_ctz(lanes), "stopped the kernel"); }

OP(left_out) {
    warp->launch->detail = NUMBER(0);
    return fail(warp, LEFT_OUT, -1, "%s", "");
}

OP(sleep) {
    warp->slept += OPERAND(u32, 0)[__builtin_ctz(lanes)];
    return NEXT;
}
