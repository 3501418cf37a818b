/* Hands a cohort's accesses, visits and other events to the observer, as `Cohort` in waves.py does. */

INLINE const Origin *origin_at(const Machine *machine, i64 position) {
    return &machine->origins[machine->cohort[position]];
}

/* Emits the cohort's accesses at its first address, or at its second, or where a load to LDS lands. */
static void emit_accesses(Machine *machine, const Op *op, u32 which) {
    const Transfer *transfer = &op->transfer;
    const Events *events = machine->observer->events;
    const bool lands = which && transfer->action == LOAD_TO_LDS, is_local = transfer->addressing == SCRATCH;
    Event model = *op->event;
    model.site = lands ? transfer->landing_site : which ? -1 : transfer->site;
    if (which && !lands) model.count = 1;
    model.width = lands ? MOST(transfer->width, 4) : transfer->width;
    model.space = lands || transfer->addressing == LDS ? SHARED_SPACE : is_local ? LOCAL_SPACE : GLOBAL_SPACE;
    model.direction = transfer->action == UPDATE ? READS_AND_WRITES : lands || transfer->action == STORE ? WRITES : READS;
    model.has_values = events->values && transfer->action >= STORE;
    const u32 stored = transfer->registers[which || (transfer->action == UPDATE && transfer->update == SWAP_IF_EQUAL)];
    const u32 stack = model.space == LOCAL_SPACE ? machine->scratch_size : 0;
    EACH_POSITION {
        const Access *access = &machine->accesses[which * machine->size + position];
        const Event *event = access->counted ? emit(origin_at(machine, position), &model, access->active) : NULL;
        if (!event) continue;
        put_addresses(event_addresses(events, event), access->address, access->offsets, stack);
        const Wave wave = wave_at(machine, position);
        for (u32 word = 0; model.has_values && 4 * word < model.width; word++)
            put_values(event_values(events, event, word), vector_at(&wave, stored + word), op->results[0].shift);
    }
}

/* Counts the cohort's accesses at one site. Only LDS has a `rule`. */
static void count_accesses(Machine *machine, const Access *accesses, i32 site, u32 width, const BankRule *rule) {
    if (!is_measured_site(machine->observer, site)) return;
    bool is_counted = rule, has_measured_wave = false;
    EACH_POSITION {
        const Access *access = &accesses[position];
        const Origin *origin = origin_at(machine, position);
        const bool counts_here = access->active && access->counted;
        is_counted |= counts_here, has_measured_wave |= origin->is_measured;
        const LaneOffsets lanes = {access->offsets, access->address, access->active, NULL};
        if (counts_here && origin->is_measured) count_access(origin, site, width, rule, &lanes);
    }
    machine->observer->observed |= is_counted && has_measured_wave;
}

static void observe_accesses(Machine *machine, const Op *op) {
    const Transfer *transfer = &op->transfer;
    if (op->event && wants(machine->observer, op->event->kind)) {
        emit_accesses(machine, op, 0);
        if (transfer->addresses == 2 || transfer->action == LOAD_TO_LDS) emit_accesses(machine, op, 1);
    }
    count_accesses(machine, machine->accesses, transfer->site, transfer->width, transfer->rule);
    if (transfer->action != LOAD_TO_LDS) return;
    const Access *landings = machine->accesses + machine->size;
    count_accesses(machine, landings, transfer->landing_site, MOST(transfer->width, 4), transfer->landing_rule);
}

static i64 visit(Machine *machine, const Op *op) {
    EACH_POSITION observe_visit(origin_at(machine, position), op->event, wave_at(machine, position).exec);
    return machine->size;
}

static i64 announce(Machine *machine, const Op *op) {
    EACH_POSITION {
        Event *event = emit(origin_at(machine, position), op->event, ALL_LANES);
        if (event) event->skipped = ~wave_at(machine, position).exec;
    }
    return machine->size;
}
