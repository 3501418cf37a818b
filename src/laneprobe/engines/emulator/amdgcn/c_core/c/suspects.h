/* Notes the blocks that store a NaN or an infinity, so that sanitize/suspects.py can trace them alone.
 *
 * Once there has been one, each wave keeps a hash of all that decides where a NaN goes: its path, its selections, its
 * addresses in LDS and scratch, and the values that are not finite among those that it loads and stores. A suspect
 * block's *signature* is the hash of its waves'.
 */

enum { SCALARS = 512, UNSIGNED_SUSPECT = 1 };

INLINE void mix(u64 *hash, u64 value) { *hash = (*hash ^ *hash >> 29 ^ value) * 0x9E3779B97F4A7C15 + 1; }

static void mix_lanes(u64 *hash, const u32 *words, u64 lanes) {
    u32 flags[LANES], low = 0, high = 0;
    unpack_lanes(flags, lanes);
    EACH_LANE {
        const u32 once = ((words[lane] & flags[lane]) + lane * 0x632BE5AB) * 0x9E3779B1, twice = (once ^ once >> 15) * 0x85EBCA77;
        low += twice ^ twice >> 13, high += (twice ^ twice >> 17) * 0xC2B2AE3D;
    }
    mix(hash, low | (u64)high << 32), mix(hash, lanes);
}

/* The top bit of each element of a word that is a NaN or an infinity. Adding 1 to a full exponent carries into the sign. */
INLINE u32 non_finite(const Extent *extent, u32 word) {
    return (((word ^ extent->flips) & extent->exponents) + extent->ones) & (word | ~extent->signs) & extent->carries;
}

/* Mixes in the elements that are not finite. A double is known by its upper word. */
static void mix_values(u64 *hash, const Extent *extent, const u32 *words, u64 lanes) {
    const u32 shift = 8 * LEAST(extent->unit, 4) - 1;
    u32 kept[LANES];
    EACH_LANE {
        const u32 tops = non_finite(extent, words[lane]);
        kept[lane] = words[lane] & ((tops << 1) - (tops >> shift));
    }
    mix_lanes(hash, kept, lanes);
}

INLINE u64 *entry_of(const Screen *screen, const Origin *origin) {
    return &screen->suspect_blocks[origin->block[0] + screen->grid[0] * (origin->block[1] + screen->grid[1] * origin->block[2])];
}

static void mark_suspect(Machine *machine, i64 row, Extent *extent) {
    *entry_of(machine->screen, &machine->origins[row]) = UNSIGNED_SUSPECT, extent->has_non_finite = true;
    machine->screen->will_sign = machine->screen->may_sign;
}

/* After an op that selects or moves values by these registers. */
static void mix_steering(Machine *machine, u32 number, u32 words) {
    EACH_POSITION {
        const Wave wave = wave_at(machine, position);
        u64 *hash = &machine->screen->hashes[wave.row];
        if (number < SCALARS) mix_lanes(hash, vector_at(&wave, number), wave.exec);
        else mix(hash, words == 1 ? *scalar_at(&wave, number - SCALARS) : pair_at(&wave, number - SCALARS));
    }
}

/* When a group has ended. The next is hashed if there has been a suspect. */
static void sign_suspects(Machine *machine) {
    Screen *screen = machine->screen;
    for (i64 first = 0; screen->signs && first < machine->group_waves; first += machine->waves_per_block) {
        u64 *entry = entry_of(screen, &machine->origins[first]), signature = 0;
        for (i64 row = first; row < first + machine->waves_per_block; row++) mix(&signature, screen->hashes[row]);
        if (*entry) *entry = signature | 2;
    }
    if ((screen->signs = screen->will_sign)) memset(screen->hashes, 0, sizeof screen->hashes);
}
