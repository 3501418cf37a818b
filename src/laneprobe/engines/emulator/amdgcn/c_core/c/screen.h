/* Sanitize's quick look at a launch. It names no fault: if there may be one, sanitize/ runs the launch again,
 * or its suspect blocks. So it may suspect too much, but never too little. sanitize/screen.py prepares what it reads.
 *
 * A register's tag says which argument it may be derived from. Whatever is made from a tagged register is tagged.
 */

enum { SEVERAL = 255, POISON = 0x7FF57FF5, LAST_EPOCH = 0xFFFF };

INLINE u8 merged(u8 a, u8 b) { return a && b && a != b ? SEVERAL : a | b; }

INLINE u8 *tags_of(const Machine *machine, i64 row, u32 number) {
    return machine->screen->tags + (number * machine->waves + row) * LANES;
}

static u8 merged_lanes(const u8 *tags, u64 lanes) {
    u8 tag = 0, differs = 0;
    EACH_LANE differs |= tags[lane] ^ tags[0];
    if (!differs) return lanes ? tags[0] : 0;
    EACH_LANE tag = merged(tag, lanes >> lane & 1 ? tags[lane] : 0);
    return tag;
}

/* Gives whether the register has any tag in this wave now. */
static bool put_tags(u8 *restrict to, const u8 *restrict tags, u64 lanes) {
    u8 any = 0;
    if (lanes == ALL_LANES) memcpy(to, tags, LANES);
    else {
        u32 flags[LANES];
        unpack_lanes(flags, lanes);
        EACH_LANE to[lane] ^= (to[lane] ^ tags[lane]) & flags[lane];
    }
    EACH_LANE any |= to[lane];
    return any;
}

static void follow(Machine *machine, const Flow *flow) {
    u8 *is_tagged = machine->screen->is_tagged;
    u32 sources[4], count = 0;
    for (u32 at = 0; at < flow->count; at++)
        if (is_tagged[flow->sources[at]]) sources[count++] = flow->sources[at];
    const u8 own = flow->reference ? machine->screen->reference_tags[flow->reference - 1] : 0;
    if (!count && !own && !is_tagged[flow->goal]) return;
    bool any = is_tagged[flow->goal] && machine->size < machine->waves;
    for (i64 position = 0; position < machine->size; position++) {
        const Wave wave = wave_at(machine, position);
        u8 tags[LANES];
        memset(tags, own, LANES);
        for (u32 at = 0; at < count; at++) {
            const u8 *given = tags_of(machine, wave.row, sources[at]);
            EACH_LANE tags[lane] = merged(tags[lane], given[lane]);
        }
        if (flow->crosses) memset(tags, merged_lanes(tags, flow->taken ? flow->taken : wave.exec ? wave.exec : 1), LANES);
        any |= put_tags(tags_of(machine, wave.row, flow->goal), tags, flow->given ? flow->given : wave.exec);
    }
    is_tagged[flow->goal] = any;
}

/* Whether any active lane's memory holds a NaN or an infinity. */
static bool holds_non_finite(const Extent *extent, const Access *access, u32 width, Words words) {
    u32 flags[LANES], found = 0;
    unpack_lanes(flags, access->active);
    for (u32 word = extent->unit == 8; 4 * word < width; word += 1 + (extent->unit == 8))
        EACH_LANE found |= non_finite(extent, words[word][lane]) & flags[lane];
    return found;
}

static bool holds_poison(const Extent *extent, u32 width, u32 word) {
    const u16 low = word, high = word >> 16, half = (u16)POISON, turned = half >> 8 | (u16)(half << 8);
    if (width == 1) return word == (half & 0xFF) || word == half >> 8;
    if (width >= 4 && extent->unit >= 4) return (low == high) & ((low == half) | (low == turned));
    return (low == half) | (high == half) | (low == turned) | (high == turned);
}

/* As `View.excludes`, for an access that lies `distance` bytes after the start of its view. */
static bool reaches_gap(const Extent *extent, const Access *access, u64 distance, u64 lanes, u32 width) {
    bool found = false;
    for (; lanes; lanes &= lanes - 1) {
        u64 offset = distance + (access->size > width ? access->offsets[__builtin_ctzll(lanes)] : 0);
        for (u32 level = 0; level < 2 && extent->periods[level]; level++)
            found |= (offset %= extent->periods[level]) + width > extent->insides[level];
    }
    return found;
}

/* The extent of the argument that a wave's addresses are derived from. It is suspect if they leave that. */
static Extent *extent_of(Machine *machine, const Op *op, i64 row, const Access *access, u64 lanes) {
    Screen *screen = machine->screen;
    const u8 tag = screen->is_tagged[op->pointer] ? merged_lanes(tags_of(machine, row, op->pointer), lanes) : 0;
    Extent *extent = &screen->extents[tag];
    const u64 start = access->region->start + (access->start - access->region->data);
    screen->suspects |= start < extent->start || start + access->size > extent->end;
    if (extent->periods[0]) screen->suspects |= reaches_gap(extent, access, start - extent->start, lanes, op->transfer.width);
    return extent;
}

/* After a wave has written, or before it reads. */
static void screen_global(Machine *machine, const Op *op, const Wave *wave, const Access *access, bool wrote) {
    Screen *screen = machine->screen;
    const u32 width = op->transfer.width;
    if (!access->active) return;
    Extent *extent = extent_of(machine, op, wave->row, access, access->active);
    screen->suspects |= access->region->start == screen->arguments_start;
    extent->written |= wrote;
    if (!access->region->counted || !(wrote ? extent->exponents : screen->uninitialized || screen->signs)) return;
    /* An atomic whose cells are read here cannot be put off. */
    if (is_deferred(&op->transfer, access)) before_global(access, width, READS);
    Words words;
    BY_WIDTH(width, gather_width, access, words[0], LANES);
    for (u32 word = extent->unit == 8; screen->signs && 4 * word < width; word += 1 + (extent->unit == 8))
        mix_values(&screen->hashes[wave->row], extent, words[word], access->active);
    if (screen->signs) mix(&screen->hashes[wave->row], (u64)op->index << 8 | (extent - screen->extents));
    if (!wrote && screen->uninitialized) EACH_WORD(width) EACH_LANE screen->suspects |= holds_poison(extent, width, words[word][lane]);
    if (!wrote) return;
    screen->suspects |= width % extent->unit;
    if (!holds_non_finite(extent, access, width, words)) return;
    if (screen->suspect_blocks) mark_suspect(machine, wave->row, extent);
    else screen->suspects = true;
}

static void screen_scalar_load(Machine *machine, const Op *op, const Wave *wave, const Access *access) {
    Screen *screen = machine->screen;
    const Extent *extent = extent_of(machine, op, wave->row, access, 1);
    const bool is_argument = access->region->start == screen->arguments_start;
    for (u32 word = 0; word < op->transfer.width / 4; word++) {
        const u32 goal = SCALARS + op->transfer.registers[0] + word;
        const u8 tag = is_argument ? screen->argument_tags[access->inside / 4 + word] : 0;
        if ((screen->is_tagged[goal] |= tag != 0)) memset(tags_of(machine, wave->row, goal), tag, LANES);
        screen->suspects |= screen->uninitialized && holds_poison(extent, 4, read_word(access->start + 4 * word, 4));
        if (screen->signs && non_finite(extent, read_word(access->start + 4 * word, 4)))
            mix(&screen->hashes[wave->row], (u64)(op->index * 16 + word) << 32 | read_word(access->start + 4 * word, 4));
    }
}

/* An access is suspect if it leaves the block's LDS, or reads any that was never written. */
static void screen_lds(Machine *machine, const Access *access, u32 action, u32 width) {
    Screen *screen = machine->screen;
    if (!access->active) return;
    u8 *written = screen->written_lds + (access->start - machine->lds);
    u64 wrong = access->inside + access->size > screen->shared_bytes;
#define SCREEN(size)                                                                                                   \
    if (action == STORE) EACH_ACTIVE_LANE(access) memset(written + access->offsets[lane], 0xFF, size);                 \
    else EACH_ACTIVE_LANE(access) wrong |= memcmp(written + access->offsets[lane], (u64[]){-1, -1}, size) != 0
    if (width == 4) SCREEN(4);
    else if (width == 8) SCREEN(8);
    else if (width == 16) SCREEN(16);
    else if (width == 2) SCREEN(2);
    else SCREEN(width);
#undef SCREEN
    if (action == LOAD_TRANSPOSED) EACH_ACTIVE_LANE(access) wrong |= (access->inside + access->offsets[lane]) & 7;
    screen->suspects |= wrong != 0;
}

/* Tags go through LDS and scratch a word at a time. */
static void carry_tags(Machine *machine, const Op *op, const Wave *wave, u32 which, const Access *access) {
    Screen *screen = machine->screen;
    const Transfer *transfer = &op->transfer;
    const bool is_lds = transfer->addressing == LDS, loads = transfer->action < STORE;
    u8 *stored = is_lds ? screen->lds_tags : screen->scratch_tags, *has_any = &screen->stores_tags[is_lds];
    for (u32 word = 0; 4 * word < transfer->width; word++) {
        const u32 number = transfer->registers[which] + word;
        if (!*has_any && !screen->is_tagged[number]) continue;
        u8 *tags = tags_of(machine, wave->row, number), any = 0;
        EACH_ACTIVE_LANE(access) {
            const u64 place = access->start - (is_lds ? machine->lds : machine->scratch) + access->offsets[lane];
            any |= loads ? (tags[lane] = stored[place / 4 + word]) : (stored[place / 4 + word] = tags[lane]);
        }
        *(loads ? &screen->is_tagged[number] : has_any) |= any != 0;
    }
    screen->suspects |= *has_any && transfer->action != LOAD && transfer->action != STORE;
}

/* Before one wave's data moves. `landing` is where a load straight to LDS puts it. */
static void screen_access(Machine *machine, const Op *op, const Wave *wave, u32 which, const Access *access,
                          const Access *landing) {
    const Transfer *transfer = &op->transfer;
    if (machine->screen->signs && (transfer->addressing >= LDS || transfer->action == LOAD_TO_LDS)) {
        const Access *own = transfer->addressing >= LDS ? access : landing;
        u64 *hash = &machine->screen->hashes[wave->row];
        if (own->active) mix_lanes(hash, own->offsets, own->active), mix(hash, own->inside);
    }
    if (transfer->addressing >= LDS) carry_tags(machine, op, wave, which, access);
    else if (transfer->action != STORE) screen_global(machine, op, wave, access, false);
    if (transfer->action == LOAD_TO_LDS) screen_lds(machine, landing, STORE, MOST(transfer->width, 4));
    else if (transfer->addressing == LDS) screen_lds(machine, access, transfer->action, transfer->width);
}

/* After any op, of which C has done `machine->done` waves. numpy's accesses are not screened. */
static bool passes_screen(Machine *machine, const Op *op) {
    if (op->needs_screen && machine->done < machine->size) return false;
    for (u32 at = 0; at < op->flow_count; at++) follow(machine, &op->flows[at]);
    if (machine->screen->signs && op->steering_words) mix_steering(machine, op->steering, op->steering_words);
    return !machine->screen->suspects;
}
