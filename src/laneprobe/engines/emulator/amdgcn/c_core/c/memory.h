/* The data of one wave's load, store or atomic. */

enum { MOST_WORDS = 4 };
typedef u32 Words[MOST_WORDS][LANES];

/* Lets the compiler make a version for each width. */
#define BY_WIDTH(width, function, ...)         \
    switch (width) {                           \
    case 1: function(1, __VA_ARGS__); break;   \
    case 2: function(2, __VA_ARGS__); break;   \
    case 4: function(4, __VA_ARGS__); break;   \
    case 8: function(8, __VA_ARGS__); break;   \
    case 12: function(12, __VA_ARGS__); break; \
    default: function(16, __VA_ARGS__);        \
    }
#define EACH_WORD(width) _Pragma("GCC unroll 4") for (u32 word = 0; word < ((width) + 3) / 4; word++)
#define EACH_ACTIVE_LANE(access) \
    for (u64 rest = (access)->active, lane; rest && (lane = __builtin_ctzll(rest), true); rest &= rest - 1)

INLINE u32 read_word(const u8 *from, u32 width) {
    u32 word;
    u16 half;
    if (width == 1) return *from;
    if (width == 2) return memcpy(&half, from, 2), half;
    return memcpy(&word, from, 4), word;
}

/* A lane's words lie `step` words apart, in registers or elsewhere. */
INLINE void gather_width(u32 width, const Access *restrict access, u32 *restrict words, i64 step) {
    const u8 *from = access->start;
    u32 *const registers[] = {words, words + step, words + 2 * step, words + 3 * step};
    if (width == 12) EACH_LANE EACH_WORD(width) registers[word][lane] = read_word(from + access->offsets[lane] + 4 * word, 4);
    else if (width > 4 && access->is_adjacent) load_words(width / 4, from, NULL, registers);
    else if (width > 4) load_words(width / 4, from, access->offsets, registers);
    else if (access->is_adjacent) EACH_LANE words[lane] = read_word(from + lane * width, width);
    else _Pragma("GCC unroll 8") EACH_LANE words[lane] = read_word(from + access->offsets[lane], width);
}

/* The words that each lane loads. Lanes that are enabled and not active load zero. */
static void gather(const Wave *wave, const Access *access, const Transfer *transfer, u32 *words, i64 step) {
    const u32 width = transfer->width;
    if (!access->active) {
        EACH_WORD(width) write_lanes(words + word * step, ZEROS, ALL_LANES);
        return;
    }
    BY_WIDTH(width, gather_width, access, words, step);
    if (access->active != wave->exec)
        EACH_WORD(width) blend_lanes(words + word * step, ZEROS, ~access->active);
    if (transfer->is_signed) EACH_LANE words[lane] = field_of(words[lane], 0, 8 * width, true);
}

INLINE void write_word(u8 *to, u32 word, u32 width) {
    if (width == 1) *to = word;
    else if (width == 2) memcpy(to, &(u16){word}, 2);
    else memcpy(to, &word, 4);
}

INLINE void scatter_width(u32 width, const Access *restrict access, const u32 *restrict words, i64 step) {
    u8 *to = access->start;
    u32 *const registers[] = {(u32 *)words, (u32 *)words + step, (u32 *)words + 2 * step, (u32 *)words + 3 * step};
    if (access->active != ALL_LANES || width == 12) {
        EACH_ACTIVE_LANE(access)
            EACH_WORD(width) write_word(to + access->offsets[lane] + 4 * word, registers[word][lane], width);
    } else if (width > 4) store_words(width / 4, to, access->offsets, registers);
    else if (access->is_adjacent) EACH_LANE write_word(to + lane * width, words[lane], width);
    else _Pragma("GCC unroll 8") EACH_LANE write_word(to + access->offsets[lane], words[lane], width);
}

static void scatter(const Access *access, u32 width, const u32 *words, i64 step) {
    BY_WIDTH(width, scatter_width, access, words, step);
}

/* Each 16 lanes have loaded the rows of a matrix with 16 columns, and each lane keeps one column. */
INLINE void transpose_bytes(u32 size, Words words) {
    u8 rows[8 * LANES], columns[8 * LANES];
    const u32 count = 8 / size;
    EACH_LANE EACH_WORD(8) memcpy(rows + 8 * lane + 4 * word, &words[word][lane], 4);
    EACH_LANE for (u32 row = 0; row < count; row++)
        memcpy(columns + 8 * lane + row * size, rows + 8 * (lane & ~15) + (16 * row + (lane & 15)) * size, size);
    EACH_LANE EACH_WORD(8) memcpy(&words[word][lane], columns + 8 * lane + 4 * word, 4);
}

static void load(const Wave *wave, const Op *op, u32 which, const Access *access) {
    const Transfer *transfer = &op->transfer;
    u32 *registers = vector_at(wave, transfer->registers[which]);
    if (wave->exec == ALL_LANES && transfer->action == LOAD && !op->results[0].bits) {
        gather(wave, access, transfer, registers, wave->register_words);
        return;
    }
    Words words;
    gather(wave, access, transfer, words[0], LANES);
    if (transfer->action == LOAD_TRANSPOSED && transfer->element_bytes == 1) transpose_bytes(1, words);
    else if (transfer->action == LOAD_TRANSPOSED) transpose_bytes(2, words);
    if (op->results[0].bits) encode(wave, &op->results[0], words[0]);
    EACH_WORD(transfer->width) write_lanes(registers + word * wave->register_words, words[word], wave->exec);
}

static void store(const Wave *wave, const Op *op, u32 which, const Access *access) {
    const u32 *words = vector_at(wave, op->transfer.registers[which]);
    u32 high_halves[LANES];
    if (op->results[0].shift) {
        EACH_LANE high_halves[lane] = words[lane] >> 16;
        words = high_halves;
    }
    scatter(access, op->transfer.width, words, wave->register_words);
}

INLINE u64 read_cell(const u8 *cell, u32 width) {
    return read_word(cell, 4) | (width == 8 ? (u64)read_word(cell + 4, 4) << 32 : 0);
}

INLINE u64 operand_of(const Wave *wave, const Transfer *transfer, int which, u64 lane) {
    const u32 index = transfer->registers[which];
    return vector_at(wave, index)[lane] | (transfer->width == 8 ? (u64)vector_at(wave, index + 1)[lane] << 32 : 0);
}

/* Of the low 16 bits. A NaN in the cell keeps its payload. */
INLINE u32 sum_of_halves(u32 old, u32 value) {
    return is_nan(HALF_OF(old)) ? (u16)old | 0x200 : narrow_half(float_bits(HALF_OF(old) + HALF_OF(value)));
}

INLINE u32 sum_of_bfloats(u32 old, u32 value) { return narrow_bfloat(float_bits(as_float(old << 16) + as_float(value << 16))); }

/* `swapped` is what a compare-and-swap stores. */
INLINE u64 updated(u32 update, u32 width, bool is_signed, u64 old, u64 value, u64 swapped) {
    const u64 sign = (u64)is_signed << (8 * width - 1);
    switch (update) {
    case ADD: return old + value;
    case ADD_FLOAT:
        if (width == 4) return float_bits(as_float(old) + as_float(value));
        return double_bits(as_double(old) + as_double(value));
    case ADD_HALVES: return sum_of_halves(old, value) | sum_of_halves(old >> 16, value >> 16) << 16;
    case ADD_BFLOATS: return sum_of_bfloats(old, value) | sum_of_bfloats(old >> 16, value >> 16) << 16;
    case SUBTRACT: return old - value;
    case MIN: return (value ^ sign) < (old ^ sign) ? value : old;
    case MAX: return (value ^ sign) > (old ^ sign) ? value : old;
    case AND: return old & value;
    case OR: return old | value;
    case XOR: return old ^ value;
    case SWAP: return value;
    default: return old == value ? swapped : old;
    }
}

INLINE void write_cell(u8 *cell, u32 width, u64 value) {
    if (width == 8) memcpy(cell, &value, 8);
    else memcpy(cell, &(u32){value}, 4);
}

INLINE void apply_each(const Update *updates, u32 count, u32 update, u32 width, bool is_signed) {
    for (const Update *at = updates; at < updates + count; at++)
        write_cell(at->cell, width, updated(update, width, is_signed, read_cell(at->cell, width), at->value, 0));
}

/* `how` has the update, the width and whether it is signed, in four bits each. */
static void apply_updates(const Update *updates, u32 count, u32 how) {
    if ((u8)how == (ADD | 4 << 4)) apply_each(updates, count, ADD, 4, false);
    else if ((u8)how == (ADD_FLOAT | 4 << 4)) apply_each(updates, count, ADD_FLOAT, 4, false);
    else apply_each(updates, count, how & 15, how >> 4 & 15, how >> 8);
}

/* A sum of halves may overflow, which its launch must hear of. */
INLINE bool is_deferred(const Transfer *transfer, const Access *access) {
    return transfer->action == UPDATE && !transfer->returns && transfer->update != SWAP_IF_EQUAL &&
           transfer->update != ADD_HALVES && transfer->addressing < LDS && access->active && defers(access->region);
}

static void defer_update(const Wave *wave, const Transfer *transfer, const Access *access) {
    Update updates[LANES], *update = updates;
    EACH_ACTIVE_LANE(access) *update++ = (Update){access->start + access->offsets[lane], operand_of(wave, transfer, 0, lane)};
    const bool commutes = transfer->update != ADD_FLOAT && transfer->update != SUBTRACT && transfer->update != SWAP;
    const u32 how = transfer->update | transfer->width << 4 | transfer->is_signed << 8 | commutes * COMMUTES;
    watcher_of(access->region, WRITES)->defer(access->region, apply_updates, how, updates, update - updates);
}

/* Call it before an access to global memory touches that. */
INLINE void before_global(const Access *access, u32 width, u32 direction) {
    if (!access->active) return;
    Region *region = access->region;
    Worker *worker = watcher_of(region, direction);
    const u64 start = access->start - region->data;
    if (!worker || access->is_adjacent) before_access(region, start, access->size, direction);
    else {
        u64 offsets[LANES];
        EACH_LANE offsets[lane] = start + access->offsets[lane];
        worker->note_lanes(region, offsets, access->active, width, direction);
    }
}

static void update(Machine *machine, const Wave *wave, const Op *op, const Access *access) {
    const Transfer *transfer = &op->transfer;
    u32 found[2][LANES] = {{0}};
    EACH_ACTIVE_LANE(access) {
        u8 *cell = access->start + access->offsets[lane];
        const u64 old = read_cell(cell, transfer->width), value = operand_of(wave, transfer, 0, lane);
        const u64 swapped = transfer->update == SWAP_IF_EQUAL ? operand_of(wave, transfer, 1, lane) : 0;
        for (u32 shift = 0; transfer->update == ADD_HALVES && shift < 32; shift += 16)
            machine->has_overflowed |= is_beyond(HALF_OF(old >> shift) + HALF_OF(value >> shift), HALF_LIMIT);
        found[0][lane] = old, found[1][lane] = old >> 32;
        write_cell(cell, transfer->width, updated(transfer->update, transfer->width, transfer->is_signed, old, value, swapped));
    }
    for (u32 word = 0; transfer->returns && word < transfer->width / 4; word++)
        write_lanes(vector_at(wave, op->results[0].index + word), found[word], wave->exec);
}

/* Not if an address is misaligned, which is a fault, or if two NaNs could meet, of which either may be kept. */
static bool may_update(const Wave *wave, const Transfer *transfer, Access *access) {
    u32 wrong = 0;
    if (transfer->returns && transfer->addressing < LDS) before_global(access, transfer->width, WRITES);
    EACH_ACTIVE_LANE(access) {
        wrong |= (access->inside + access->offsets[lane]) & (transfer->width - 1);
        const u64 value = operand_of(wave, transfer, 0, lane), infinity = transfer->update == ADD_HALVES ? 0x7C00 : 0x7F80;
        if (transfer->update == ADD_FLOAT) wrong |= transfer->width == 4 ? isnan(as_float(value)) : isnan(as_double(value));
        if (transfer->update == ADD_HALVES || transfer->update == ADD_BFLOATS)
            wrong |= (value & 0x7FFF) > infinity || (value >> 16 & 0x7FFF) > infinity;
        if (transfer->returns) access->before[lane] = read_cell(access->start + access->offsets[lane], transfer->width);
    }
    return !wrong;
}

/* A store counts as a change. An atomic that returns may be a poll, so it counts only if a cell differs in the end. */
static bool may_have_changed(const Machine *machine, const Transfer *transfer) {
    for (const Access *access = machine->accesses; access < machine->accesses + machine->size; access++)
        EACH_ACTIVE_LANE(access)
            if (!transfer->returns ||
                access->before[lane] != read_cell(access->start + access->offsets[lane], transfer->width))
                return true;
    return false;
}
