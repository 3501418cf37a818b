/* Records the operations that ran, and their races with what each lacks. */

enum { MOST_RACES = TABLE / 2 };

static u32 operation_of(Detector *detector, const Event *event, bool is_scattered) {
    RaceResults *results = &detector->results;
    const u64 number = (u64)event->instruction * 4 + 2 * (event->space == SHARED_SPACE) + (event->direction != READS);
    if (number >= results->operation_count) {
        const u64 count = results->operation_count, grown = 2 * number + 64;
        if (grown >> 23) give_up(detector);
        results->operations = resized(detector, results->operations, grown * sizeof(RaceOperation));
        memset(results->operations + count, 0, (grown - count) * sizeof(RaceOperation)),
            results->operation_count = grown;
    }
    RaceOperation *operation = &results->operations[number];
    const u8 lane = event->is_bulk ? event->lane : (u32)__builtin_ctzll(event->active);
    if (!operation->waves)
        *operation =
            (RaceOperation){event->instruction, event->width, 0, event->space, event->direction, false, lane, false};
    operation->waves |= 1u << event->wave, operation->is_scattered |= is_scattered && !event->is_bulk;
    if (operation->lane != lane) operation->lane = UINT8_MAX;
    return number;
}

static Party party_of(const Detector *detector, const Access *access, i32 lane) {
    const u32 *id = detector->records[block_number(detector, access->wave)].id;
    return (Party){{id[0], id[1], id[2]}, wave_index(detector, access->wave), lane, access->operation};
}

/* Counts a lane's race. `other_lane` is -1 if it is not known. */
static void record(Detector *detector, const Current *current, u32 lane, u64 address, const Access *other,
                   i32 other_lane, u32 need) {
    RaceResults *results = &detector->results;
    const Access *own = &current->access;
    const u32 *spans = detector->settings.spans;
    if (!is_selected(spans, current->wave->block->id) &&
        !is_selected(spans, detector->records[block_number(detector, other->wave)].id))
        return;
    RaceRow *row = NULL;
    u32 slot = hashed((u64)own->operation << 32 | other->operation << 4 | need);
    for (; detector->race_numbers[slot]; slot = (slot + 1) % TABLE) {
        row = &results->races[detector->race_numbers[slot] - 1];
        if (row->later.operation == own->operation && row->earlier.operation == other->operation && row->need == need)
            break;
    }
    if (current->is_shared) address &= (1 << RANK_SHIFT) - 1;
    if (!detector->race_numbers[slot]) {
        if (results->race_count == MOST_RACES) return;
        results->races = with_room(detector, results->races, results->race_count, sizeof *row);
        row = &results->races[results->race_count], detector->race_numbers[slot] = ++results->race_count;
        const Party later = party_of(detector, own, current->event->is_bulk ? current->event->lane : (u32)lane);
        *row = (RaceRow){later, party_of(detector, other, other_lane), address, address, address, 0, need, 0};
    }
    row->count++, row->lowest = LEAST(row->lowest, address),
                  row->highest = MOST(row->highest, address + current->event->width - 1);
    row->reading_waves |= 1u << wave_index(detector, (is_write(own) ? other : own)->wave);
}

static u32 need_of(const Detector *detector, const Current *current, const Access *other) {
    const Access *own = &current->access;
    const u32 scope = scope_between(detector, own->wave, other->wave);
    if (own->scope && other->scope) return NEEDS_WIDER_SCOPE;
    if (scope == BLOCK_SCOPE) return other->mechanism ? NEEDS_BARRIER_AFTER_WAIT : NEEDS_BARRIER;
    if (scope == CLUSTER_SCOPE) return NEEDS_CLUSTER_BARRIER;
    const bool has_signalled = detector->records[block_number(detector, other->wave)].signalled >= other->time;
    return !own->scope && !other->scope && has_signalled && current->wave->block->has_observed ? NEEDS_RELEASE
                                                                                               : NEEDS_BLOCK_ORDER;
}

/* Whether the block has seen the result of an atomic write. It may then load a flag plainly, and the wave that drew
   the last ticket may reset the counter. */
static bool has_seen(const Detector *detector, const Current *current, u64 address, const Access *write) {
    const Wave *wave = current->wave;
    if (write->scope < scope_between(detector, wave->id, write->wave) || !may_hold(&wave->block->observed, address))
        return false;
    if (write->role == STORE) return true;
    const u64 key = ticket_key(wave->block, address, !current->is_shared);
    const Ticket *last = &detector->tickets[hashed(key)];
    return current->access.role == STORE && (last->key != key || knows(detector, wave, last->wave, last->time));
}

/* Whether something that histories do not hold orders the two. A load may follow a store of the same value for which
   there was no room. */
static bool is_excused(const Detector *detector, const Current *current, const Step *step, u64 address,
                       const Access *other) {
    const Block *block = current->wave->block;
    if (current->access.scope || !is_write(other)) return false;
    if (other->scope) return has_seen(detector, current, address, other);
    if (current->access.role != LOAD || step->is_stale) return false;
    u32 stores = 0;
    for (u32 number = step->before; number; number = access_at(detector, number)->next)
        stores += access_at(detector, number)->role == STORE;
    return stores >= ALIKE_IN_GLOBAL && may_hold(&block->repeated, address);
}
