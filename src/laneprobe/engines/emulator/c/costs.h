/* The cost model of targets/cost.py. */

/* Puts each value at its rank, with no branch to mispredict. The holes that repeats leave are filled afterwards. */
static inline void sort_addresses(i32 *addresses, int count) {
    enum { STEP = LEAST(WIDEST, 8) };
    typedef i32 Integers __attribute__((vector_size(4 * STEP), aligned(1)));
    i32 ranks[LANES], sorted[LANES] = {0};
    for (int first = 0; first < count; first += 4 * STEP) {
        Integers below[4] = {0};
        for (int other = 0; other < count; other++)
            EACH_OF_FOUR below[at] -= addresses[other] < ((const Integers *)(addresses + first))[at];
        EACH_OF_FOUR((Integers *)(ranks + first))[at] = below[at];
    }
    for (int at = 0; at < count; at++) sorted[ranks[at]] = addresses[at];
    addresses[0] = sorted[0];
    for (int at = 1, highest = sorted[0]; at < LANES; at++) addresses[at] = highest = MOST(sorted[at], highest);
}

/* A test for scattered lanes that spares the sort. It may miss: each line signs a slot, and none may be overwritten. */
static inline bool has_line_each(const i32 *addresses, int count, i32 width, int shift) {
    u8 signers[1 << 15], clashes = 0;
    u32 slots[LANES], straddles = 0;
    EACH_LANE {
        slots[lane] = (u32)(addresses[lane] >> shift) * 0x9E3779B1 >> 17;
        straddles |= (addresses[lane] ^ (addresses[lane] + width - 1)) >> shift;
    }
    for (int at = 0; at < count; at++) signers[slots[at]] = at;
    for (int at = 0; at < count; at++) clashes |= signers[slots[at]] ^ at;
    return !(clashes | straddles);
}

/* Sets the lines and the bytes that any lanes use. */
static inline void cost_scattered(Cost *cost, i32 width, int shift) {
    i32 room[2 * LANES], *addresses = room + LANES, count = LANES, falls = 0;
    EACH_LANE addresses[lane] = cost->offsets[lane] + cost->skew;
    if (cost->active != EVERY_LANE) {
        count = 0;
        for (u64 rest = cost->active; rest; rest &= rest - 1) addresses[count++] = addresses[__builtin_ctzll(rest)];
    }
    /* The loops below take all lanes. An address that repeats the one before adds nothing. */
    addresses[-1] = addresses[0];
    for (int at = count; at < LANES; at++) addresses[at] = addresses[count - 1];
    EACH_LANE falls |= addresses[lane] < addresses[lane - 1];
    i32 used = count, bytes = count * width;
    if (!falls || !has_line_each(addresses, count, width, shift)) {
        if (falls) sort_addresses(addresses, count), addresses[-1] = addresses[0];
        used = ((addresses[0] + width - 1) >> shift) - (addresses[0] >> shift) + 1, bytes = width;
        EACH_LANE {
            i32 counted_to = MOST((addresses[lane - 1] + width - 1) >> shift, (addresses[lane] >> shift) - 1);
            used += ((addresses[lane] + width - 1) >> shift) - counted_to;
            bytes += LEAST(addresses[lane] - addresses[lane - 1], width);
        }
    }
    cost->used = used, cost->bytes = bytes;
}

/* Whether the active lanes are the first `count`, each right after the one before. */
INLINE bool is_one_range(const Cost *cost, u32 count, u32 width) {
    if (count == LANES) return rises_by(cost->offsets, width);
    if (cost->active & (cost->active + 1)) return false;
    u32 differs = 0;
    EACH_LANE differs |= (cost->offsets[lane] ^ (cost->offsets[0] + lane * width)) & -(lane < (i32)count);
    return !differs;
}

static inline void cost_lines(Cost *cost, i32 width, i32 line_size) {
    const u32 shift = __builtin_ctz(line_size), count = __builtin_popcountll(cost->active), bytes = count * width;
    const u32 first = cost->offsets[0] + cost->skew;
    if (is_one_range(cost, count, width)) cost->used = ((first + bytes - 1) >> shift) - (first >> shift) + 1, cost->bytes = bytes;
    else cost_scattered(cost, width, shift);
    cost->ideal = LEAST(cost->used, (bytes + line_size - 1) >> shift), cost->misaligned = 0;
}

/* The most slots that are wanted from one bank. An idle lane has -1. */
INLINE u32 deepest_bank(const i32 *slots, u32 count, u32 banks, bool broadcasts) {
    u8 depths[64] = {0}, deepest = 0;
    i32 wanted[64][LANES];
    for (u32 at = 0; at < count; at++) {
        if (slots[at] < 0) continue;
        u32 bank = slots[at] & (banks - 1), is_served = 0;
        for (u32 before = 0; broadcasts && before < depths[bank]; before++) is_served |= wanted[bank][before] == slots[at];
        if (!is_served) wanted[bank][depths[bank]++] = slots[at];
        deepest = MOST(deepest, depths[bank]);
    }
    return deepest;
}

/* Whether no active lane's slot differs from that of the lane whose number differs in the bit `distance`. */
static inline bool repeats_in_pairs(const i32 *slots, u32 count, u32 distance) {
    bool differs = false;
    for (u32 at = 0; at < count; at++) differs |= slots[at] != slots[at ^ distance] && (slots[at] | slots[at ^ distance]) >= 0;
    return !differs;
}

/* NVIDIA's wide loads, in which two neighbouring groups may share a pass. */
static inline u32 paired_passes(const i32 *slots, const u32 *passes, const BankRule *rule, u32 banks, u32 bytes) {
    enum { UNIFORM_LOAD_BYTES = 256 };
    const u32 both = 2 * rule->group_size;
    i32 highest = -1;
    u32 total = 0, differs = 0;
    for (u32 at = 0; at < rule->lane_count; at++) highest = MOST(highest, slots[at]);
    for (u32 at = 0; at < rule->lane_count; at++) differs |= slots[at] >= 0 && slots[at] != highest;
    if (!differs && bytes <= UNIFORM_LOAD_BYTES) return 1;
    for (u32 first = 0; first < rule->lane_count; first += both, passes += 2) {
        const bool repeats = repeats_in_pairs(slots + first, both, 1) || repeats_in_pairs(slots + first, both, 2);
        total += repeats && deepest_bank(slots + first, both, banks, true) == 1 ? 1 : passes[0] + passes[1];
    }
    return total;
}

static inline void cost_passes(Cost *cost, u32 width, const BankRule *rule) {
    const u32 alignment = width == 12 ? 16 : width, slot_shift = __builtin_ctz(MOST(alignment, 4));
    const u32 banks = rule->banks * 4 >> slot_shift;
    i32 slots[LANES];
    u32 passes[LANES], used = 0, lanes = 0, busy_groups = 0, low_bits = 0;
    for (u32 at = 0; at < rule->lane_count; at++) {
        const u32 is_active = cost->active >> rule->lanes[at] & 1, address = cost->offsets[rule->lanes[at]] + cost->skew;
        slots[at] = is_active ? (i32)(address >> slot_shift) : -1;
        low_bits |= is_active ? address : 0, lanes += is_active;
    }
    for (u32 group = 0; group * rule->group_size < rule->lane_count; group++) {
        passes[group] = deepest_bank(slots + group * rule->group_size, rule->group_size, banks, rule->broadcasts);
        used += passes[group], busy_groups += passes[group] != 0;
    }
    if (rule->pairs) used = paired_passes(slots, passes, rule, banks, lanes * width);
    cost->bytes = 0, cost->misaligned = (low_bits & (alignment - 1)) != 0;
    const u32 ideal = rule->pass_bytes ? LEAST(used, (lanes * width - 1) / rule->pass_bytes + 1) : busy_groups;
    cost->ideal = ideal * rule->rounds;
    cost->used = cost->misaligned && !rule->pass_bytes ? cost->ideal : used * rule->rounds;
    if (rule->passes_per_lane) cost->used = cost->ideal = lanes * rule->passes_per_lane;
}
