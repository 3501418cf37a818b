/* Vector clocks that stay small for any grid.

   A wave's id is its block's number, counted as blocks appear, and then its own, and it has a second
   id that stands for its loads alone. Times come from one counter, and a
   wave takes a new one whenever it synchronises. A clock has an array for its own block's waves. What it knows of
   others is a tree by id, whose nodes never change, so clocks share all that they have in common. Handing a clock
   from block to block then costs one path, however many blocks came before. */

typedef struct {
    u32 slots[FANOUT]; /* times in a leaf, and otherwise nodes */
} Node;

INLINE Node node_at(const Detector *detector, u32 tree) {
    return tree ? ((const Node *)detector->trees.words)[tree] : (Node){{0}};
}

INLINE bool are_equal(const Node *a, const Node *b) { return !memcmp(a, b, sizeof *a); }

static u32 new_node(Detector *detector, const Node *node) {
    const u32 tree = take_item(detector, &detector->trees);
    ((Node *)detector->trees.words)[tree] = *node;
    return tree;
}

INLINE u32 time_in(const Detector *detector, u32 tree, u32 wave) {
    for (int height = detector->tree_height; tree && height >= 0; height--)
        tree = ((const Node *)detector->trees.words)[tree].slots[wave >> height * FANOUT_BITS & (FANOUT - 1)];
    return tree;
}

/* Of two equal trees it always gives the same, so that they soon become one. */
static u32 join_nodes(Detector *detector, u32 first, u32 second, u32 height) {
    const u32 a = LEAST(first, second), b = MOST(first, second);
    if (!a || a == b) return b;
    Join *known = &detector->joins[hashed((u64)a << 32 | b)];
    if (known->a == a && known->b == b) return known->joined;
    detector->join_credit--;
    const Node left = node_at(detector, a), right = node_at(detector, b);
    Node both;
    for (u32 at = 0; at < FANOUT; at++) both.slots[at] = MOST(left.slots[at], right.slots[at]);
    for (u32 at = 0; height && at < FANOUT; at++)
        if (left.slots[at] != right.slots[at])
            both.slots[at] = join_nodes(detector, left.slots[at], right.slots[at], height - 1);
    const u32 joined = are_equal(&both, &left) ? a : are_equal(&both, &right) ? b : new_node(detector, &both);
    *known = (Join){a, b, joined};
    return joined;
}

INLINE void join_tree(Detector *detector, u32 *into, u32 tree) {
    if (tree && tree != *into) *into = join_nodes(detector, *into, tree, detector->tree_height);
}

/* The tree with these times for the waves from `wave` on, which lie in one leaf. */
static u32 with_times(Detector *detector, u32 tree, u32 height, u32 wave, const u32 *times, u32 count) {
    const Node before = node_at(detector, tree);
    Node after = before;
    u32 *slot = &after.slots[wave >> height * FANOUT_BITS & (FANOUT - 1)];
    if (height) *slot = with_times(detector, *slot, height - 1, wave, times, count);
    else
        for (u32 at = 0; at < count; at++) slot[at] = MOST(slot[at], times[at]);
    return are_equal(&before, &after) ? tree : new_node(detector, &after);
}

/* The tree with a time for each wave of the block whose first has this id. */
static u32 with_block(Detector *detector, u32 tree, u32 id, const u32 *times) {
    for (u32 first = 0; first < detector->waves; first += FANOUT)
        tree = with_times(detector, tree, detector->tree_height, id + first, times + first,
                          LEAST(detector->waves - first, FANOUT));
    return tree;
}

/* All that one of a block's clocks knows. */
INLINE u32 as_tree(Detector *detector, const Clock *clock, const Block *block) {
    return with_block(detector, clock->tree, block->waves[0].id, clock->local);
}

INLINE u32 loads_id(const Detector *detector, u32 wave) { return wave | 1 << (detector->wave_bits - 1); }

/* Both belong to one block. */
INLINE void join_clock(Detector *detector, Clock *restrict into, const Clock *restrict clock) {
    for (u32 at = 0; at < MOST_WAVES; at++) into->local[at] = MOST(into->local[at], clock->local[at]);
    join_tree(detector, &into->tree, clock->tree);
}

static void join_across(Detector *detector, Clock *into, const Block *taker, const Clock *clock, const Block *giver) {
    if (taker == giver) join_clock(detector, into, clock);
    else join_tree(detector, &into->tree, as_tree(detector, clock, giver));
}

INLINE void tick(Detector *detector, Wave *wave) {
    if (detector->time == UINT32_MAX) give_up(detector);
    wave->clock.local[wave->index] = wave->time = ++detector->time;
}

INLINE u32 block_number(const Detector *detector, u32 wave) { return wave >> detector->wave_bits; }

INLINE u32 wave_index(const Detector *detector, u32 wave) { return wave & ((1 << detector->wave_bits) - 1); }

/* Whether what wave `other` did at `time` happens before what `wave` does next. */
INLINE bool knows(const Detector *detector, const Wave *wave, u32 other, u32 time) {
    const bool is_local = block_number(detector, other) == wave->block->number;
    if (is_local && wave->clock.local[wave_index(detector, other)] >= time) return true;
    return time_in(detector, wave->clock.tree, other) >= time;
}

static void mark_tree(const Detector *detector, u8 *marks, u32 tree, u32 height) {
    if (!mark(marks, tree) || !height) return;
    const Node node = node_at(detector, tree);
    for (u32 at = 0; at < FANOUT; at++) mark_tree(detector, marks, node.slots[at], height - 1);
}

static void collect_trees(Detector *detector) {
    u8 *marks = new_marks(detector, &detector->trees);
#define KEEP(tree) mark_tree(detector, marks, tree, detector->tree_height)
    KEEP(detector->pooled), KEEP(detector->grid_trees[0]), KEEP(detector->grid_trees[1]);
    for (u32 at = 0; at < TABLE; at++) KEEP(detector->flags[at]);
    EACH_BLOCK {
        KEEP(block->acquired), KEEP(block->awaited), KEEP(block->exited.tree);
        KEEP(block->cluster_trees[0]), KEEP(block->cluster_trees[1]);
        EACH_BIT (number, block->used_barriers) KEEP(block->barriers[number].clock.tree);
        for (u32 at = 0; block->has_flags && at <= BLOCK_FLAGS; at++) KEEP(block->flags[at].tree);
        for (u32 at = 0; at < block->mbarrier_count; at++)
            KEEP(block->mbarriers[at].open.tree), KEEP(block->mbarriers[at].done.tree);
        for (u32 at = 0; at < detector->waves; at++)
            KEEP(block->waves[at].clock.tree), KEEP(block->waves[at].released.tree);
    }
#undef KEEP
    sweep(&detector->trees, marks, 4 * TABLE);
    memset(detector->joins, 0, sizeof detector->joins);
}
