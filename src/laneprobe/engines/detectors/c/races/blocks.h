/* The resident blocks, and how far apart two waves are. */

INLINE bool is_block(const Block *block, const u32 id[3]) { return !memcmp(block->id, id, sizeof block->id); }

INLINE Block **bucket_of(Detector *detector, const u32 id[3]) {
    return &detector->blocks[hashed(id[0] ^ (u64)id[1] << 24 ^ (u64)id[2] << 44)];
}

static void restart_patterns(Detector *detector, Block *block);
static void leave_patterns(Detector *detector, Block *block);

/* An ended block's memory serves again, with what it had allocated. */
static Block *start_block(Detector *detector, const u32 id[3]) {
    const u32 number = detector->block_count++, waves = detector->waves;
    if ((u64)number << detector->wave_bits >> LEAST((detector->tree_height + 1) * FANOUT_BITS, 32)) give_up(detector);
    detector->records = with_room(detector, detector->records, number, sizeof(BlockRecord));
    detector->records[number] = (BlockRecord){{id[0], id[1], id[2]}, 0};
    Block *block = detector->free_blocks;
    if (block) detector->free_blocks = block->next;
    else block = zeroed(detector, sizeof *block + waves * sizeof(Wave));
    memset(block->id, 0, offsetof(Block, barriers) - offsetof(Block, id));
    memcpy(block->id, id, sizeof block->id), block->number = number, block->live_waves = waves;
    for (u32 index = 0; index < waves; index++) {
        Wave *wave = &block->waves[index];
        const u32 lanes = LEAST(detector->settings.threads - index * LANES, LANES);
        *wave = (Wave){.block = block, .groups = wave->groups, .live = EVERY_LANE >> (LANES - lanes), .index = index};
        wave->id = number << detector->wave_bits | index;
        for (u32 kind = 0; wave->groups && kind < GROUP_KINDS; kind++)
            wave->groups[kind].commit_count = wave->groups[kind].wait_count = 0;
        tick(detector, wave);
    }
    restart_patterns(detector, block), block->next = *bucket_of(detector, id);
    return *bucket_of(detector, id) = block;
}

static Block *find_block(Detector *detector, const u32 id[3]) {
    Block *block = *bucket_of(detector, id);
    while (block && !is_block(block, id)) block = block->next;
    return block ? block : start_block(detector, id);
}

static void end_block(Detector *detector, const u32 id[3]) {
    Block **link = bucket_of(detector, id);
    while (*link && !is_block(*link, id)) link = &(*link)->next;
    Block *block = *link;
    if (!block) return;
    forget_shared(detector, block);
    *link = block->next, block->next = detector->free_blocks, detector->free_blocks = block,
    detector->last_block = NULL;
}

/* The block of the same cluster whose rank is this one's XOR `difference`. All ones gives the first. */
static Block *peer_of(Detector *detector, Block *block, u32 difference) {
    if (detector->cluster_size == 1) return block;
    const u32 *shape = detector->settings.cluster;
    u32 rank = 0, id[3];
    for (int axis = 2; axis >= 0; axis--) rank = rank * shape[axis] + block->id[axis] % shape[axis];
    rank = difference == UINT32_MAX ? 0 : rank ^ difference;
    for (int axis = 0; axis < 3; rank /= shape[axis++])
        id[axis] = block->id[axis] / shape[axis] * shape[axis] + rank % shape[axis];
    return find_block(detector, id);
}

/* The block that holds a shared address. */
INLINE Block *holder_of(Detector *detector, Block *block, u64 address) {
    return (u32)address >> RANK_SHIFT ? peer_of(detector, block, (u32)address >> RANK_SHIFT) : block;
}

/* The narrowest scope that holds two different waves. */
INLINE u32 scope_between(const Detector *detector, u32 first, u32 second) {
    const u32 a = block_number(detector, first), b = block_number(detector, second),
              *shape = detector->settings.cluster;
    if (a == b) return BLOCK_SCOPE;
    if (detector->cluster_size == 1) return DEVICE_SCOPE;
    for (int axis = 0; axis < 3; axis++)
        if (detector->records[a].id[axis] / shape[axis] != detector->records[b].id[axis] / shape[axis])
            return DEVICE_SCOPE;
    return CLUSTER_SCOPE;
}
