/* Forms each lane's address and checks it. No memory is touched but through an `Access` that was accepted here. */

/* As in steps/memory.py. */
enum { PER_LANE_DESCRIPTOR = 1 << 23, UNBOUNDED = 0x7FFFFFFE, MASKED_SPAN = 64, GPU_LDS_LIMIT = 1 << 18 };
enum { SHARED_APERTURE = 0x10000, PRIVATE_APERTURE = 0x20000 };
#define MASKED_OFFSET 0x80000000u
/* The lanes of a wave lie this close together, so that their cost needs only 31 bits. */
#define WIDEST_SPAN 0x7FFF0000u

/* Makes the offsets relative to the lowest of an active lane, which it gives. `span` becomes the highest then. */
static u32 rebase(Access *access, u32 width, u32 *span) {
    u32 *offsets = access->offsets, lowest = ~0u, highest = 0;
    if (access->active != ALL_LANES) {
        u32 flags[LANES], first = offsets[__builtin_ctzll(access->active)];
        unpack_lanes(flags, access->active);
        EACH_LANE offsets[lane] = choose(flags[lane], offsets[lane], first);
    }
    if ((access->is_adjacent = access->active == ALL_LANES && rises_by(offsets, width)))
        lowest = offsets[0], highest = offsets[LANES - 1];
    else UNROLLED EACH_LANE lowest = LEAST(lowest, offsets[lane]), highest = MOST(highest, offsets[lane]);
    EACH_EIGHT EIGHT(offsets + lane) -= lowest;
    *span = highest - lowest;
    return lowest;
}

/* Accepts the access if one region holds all `size` bytes from `address`. */
static bool in_region(const Machine *machine, Access *access, u64 address, u64 size) {
    Region *region = find_region(machine->regions, address, size);
    if (!region) return false;
    const u64 inside = address - region->start;
    access->start = region->data + inside, access->address = region->device_address + inside;
    access->counted = region->counted, access->inside = inside, access->region = region, access->size = size;
    return true;
}

static bool in_global(const Machine *machine, Access *access, u64 base, u32 width) {
    if (!access->active) return true;
    u32 span, lowest = rebase(access, width, &span);
    if (span >= WIDEST_SPAN || !in_region(machine, access, base + lowest, (u64)span + width)) return false;
    if (span <= LANES * width) prefetch_ahead(access->start, span + width);
    return true;
}

/* Accepts the access if it lies within `size` bytes of LDS or scratch. */
static bool in_own(Access *access, u8 *memory, u64 size, u32 width) {
    if (!access->active) return true;
    u32 span, lowest = rebase(access, width, &span);
    if ((u64)lowest + span + width > size) return false;
    access->start = memory + lowest, access->address = access->inside = lowest, access->counted = true;
    access->size = (u64)span + width;
    return true;
}

static bool in_lds(const Machine *machine, const Wave *wave, Access *access, u32 width) {
    u32 block = (u32)wave->row / (u32)machine->waves_per_block;
    return in_own(access, machine->lds + block * machine->lds_size, machine->lds_size, width);
}

static bool in_scratch(const Machine *machine, const Wave *wave, Access *access, u32 width) {
    const u32 size = machine->scratch_size;
    if (!in_own(access, machine->scratch + wave->row * LANES * size, size, width)) return false;
    EACH_LANE access->offsets[lane] += lane * size;
    access->is_adjacent = false;
    return true;
}

static bool in_buffer(const Machine *machine, const Wave *wave, const Op *op, Access *access) {
    const u32 descriptor = op->sources[1].index, size = *scalar_at(wave, descriptor + 2), width = op->transfer.width;
    const u32 *offsets = access->offsets;
    if (*scalar_at(wave, descriptor + 3) & PER_LANE_DESCRIPTOR) return false;
    Words8 beyond = {0};
    EACH_EIGHT beyond |= ABOVE(EIGHT(offsets + lane), size - width);
    if (size < width || !is_zero(&beyond)) {
        const u32 is_unbounded = -(size >= UNBOUNDED);
        u32 inside[LANES], wrong[LANES];
        EACH_LANE {
            const u32 is_stray = is_unbounded & -(offsets[lane] - MASKED_OFFSET >= MASKED_SPAN);
            inside[lane] = -(offsets[lane] < size);
            wrong[lane] = choose(inside[lane], -(size - offsets[lane] < width), is_stray);
        }
        if (pack_lanes(wrong) & wave->exec) return false;
        access->active &= pack_lanes(inside);
    }
    u64 base = (pair_at(wave, descriptor) & 0xFFFFFFFFFFFF) + uniform_value(wave, &op->sources[2]);
    return in_global(machine, access, base, width);
}

/* For addresses of 64 bits. A flat one that means LDS or scratch is in no region, and so is declined. */
static bool at_pointers(const Machine *machine, const Wave *wave, const Op *op, Access *access) {
    if (!access->active) return true;
    const u32 *low = vector_at(wave, op->sources[0].index), *high = vector_at(wave, op->sources[0].index + 1);
    const int first = __builtin_ctzll(access->active);
    const u64 base = (low[first] | (u64)high[first] << 32) - SIGN;
    u32 far[LANES];
    EACH_LANE {
        access->offsets[lane] = low[lane] - (u32)base;
        far[lane] = high[lane] - (u32)(base >> 32) - (low[lane] < (u32)base);
    }
    return !(pack_lanes(far) & access->active) &&
           in_global(machine, access, base + op->transfer.offsets[0], op->transfer.width);
}

/* The op for the memory that the whole cohort reaches. If its lanes go to several, this one declines. */
static __attribute__((noinline)) const Op *op_for_memory(const Machine *machine, const Op *op) {
    u64 any = 0, outside_scratch = 0, outside_lds = 0;
    for (i64 position = 0; position < machine->size && !(outside_scratch && outside_lds); position++) {
        const Wave wave = wave_at(machine, position);
        any |= wave.exec;
        if (op->transfer.addressing == BUFFER) {
            outside_scratch |= ~*scalar_at(&wave, op->sources[1].index + 3) & PER_LANE_DESCRIPTOR, outside_lds = 1;
            continue;
        }
        const u32 *high = vector_at(&wave, op->sources[0].index + 1);
        u32 differs[LANES];
        EACH_LANE differs[lane] = high[lane] ^ PRIVATE_APERTURE;
        outside_scratch |= pack_lanes(differs) & wave.exec;
        EACH_LANE differs[lane] = high[lane] ^ SHARED_APERTURE;
        outside_lds |= pack_lanes(differs) & wave.exec;
    }
    if (!outside_scratch && op->in_scratch) return op->in_scratch;
    return any && !outside_lds && op->in_lds ? op->in_lds : op;
}

INLINE const Op *op_for_cohort(const Machine *machine, const Op *op) {
    return op->in_scratch || op->in_lds ? op_for_memory(machine, op) : op;
}

/* Finds the wave's first or second address. */
static bool locate(const Machine *machine, const Wave *wave, const Op *op, u32 which, Access *access) {
    const Transfer *transfer = &op->transfer;
    access->active = wave->exec;
    if (transfer->addressing == GLOBAL) return at_pointers(machine, wave, op, access);
    u32 added = transfer->addressing == GLOBAL_FROM_BASE ? 0 : transfer->offsets[which];
    if (transfer->in_descriptor)
        added += (*scalar_at(wave, op->sources[1].index) + (u32)uniform_value(wave, &op->sources[2])) / LANES;
    else if (transfer->addressing == SCRATCH) added += uniform_value(wave, &op->sources[1]);
    const u32 *given = fetch_word(wave, &op->sources[0], 0, access->offsets);
    EACH_EIGHT EIGHT(access->offsets + lane) = EIGHT(given + lane) + added;
    switch (transfer->addressing) {
    case BUFFER: return in_buffer(machine, wave, op, access);
    case LDS: return in_lds(machine, wave, access, transfer->width);
    case SCRATCH: return in_scratch(machine, wave, access, transfer->width);
    default:
        return in_global(machine, access, uniform_value(wave, &op->sources[1]) + transfer->offsets[0], transfer->width);
    }
}

/* Finds where a load straight to LDS puts each lane's data. */
static bool locate_landing(const Machine *machine, const Wave *wave, const Transfer *transfer, Access *access) {
    u32 start = *scalar_at(wave, M0) % GPU_LDS_LIMIT + transfer->offsets[0], step = transfer->width <= 4 ? 4 : 16;
    access->active = wave->exec;
    EACH_LANE access->offsets[lane] = start + lane * step;
    return in_lds(machine, wave, access, MOST(transfer->width, 4));
}
