/* Memory instructions. The addresses of the whole cohort are checked first, so a wrong one changes nothing. */

static i64 memory(Machine *machine, const Op *op) {
    const Transfer *transfer = &op->transfer;
    const bool writes_global = transfer->action >= STORE && transfer->addressing < LDS;
    if ((machine->watching && writes_global) || (machine->watches_ranges && transfer->update == ADD_HALVES)) return 0;
    Access *firsts = machine->accesses, *seconds = firsts + machine->size;
    for (i64 position = 0; position < machine->size; position++) {
        Wave wave = wave_at(machine, position);
        if (!locate(machine, &wave, op, 0, &firsts[position])) return 0;
        if (transfer->addresses == 2 && !locate(machine, &wave, op, 1, &seconds[position])) return 0;
        if (transfer->action == LOAD_TO_LDS && !locate_landing(machine, &wave, transfer, &seconds[position])) return 0;
        if (transfer->action == UPDATE && !may_update(&wave, transfer, &firsts[position])) return 0;
        if (transfer->action == LOAD_TRANSPOSED && wave.exec != ALL_LANES) return 0;
    }
    observe_accesses(machine, op);
    for (u32 which = 0; which < transfer->addresses; which++) {
        for (i64 position = 0; position < machine->size; position++) {
            Wave wave = wave_at(machine, position);
            const Access *access = which ? &seconds[position] : &firsts[position];
            const bool is_put_off = is_deferred(transfer, access);
            if (transfer->addressing < LDS && !is_put_off) before_global(access, transfer->width, writes_global ? WRITES : READS);
            if (transfer->leaves_gap == SCRATCH_GAP && access->active) machine->known_gaps[op->index] = SCRATCH_GAP;
            if (machine->screen) screen_access(machine, op, &wave, which, access, &seconds[position]);
            if (transfer->action == LOAD_TO_LDS) {
                Words words;
                gather(&wave, access, transfer, words[0], LANES);
                scatter(&seconds[position], MOST(transfer->width, 4), words[0], LANES);
            } else if (is_put_off) defer_update(&wave, transfer, access);
            else if (transfer->action == UPDATE) update(machine, &wave, op, access);
            else if (transfer->action == STORE) store(&wave, op, which, access);
            else load(&wave, op, which, access);
            if (machine->screen && writes_global) screen_global(machine, op, &wave, access, true);
        }
    }
    machine->version += writes_global && may_have_changed(machine, transfer);
    return machine->size;
}

static i64 scalar_load(Machine *machine, const Op *op) {
    const Transfer *transfer = &op->transfer;
    for (i64 position = 0; position < machine->size; position++) {
        Wave wave = wave_at(machine, position);
        Access *access = &machine->accesses[position];
        u64 address =
            uniform_value(&wave, &op->sources[0]) + uniform_value(&wave, &op->sources[1]) + transfer->offsets[0];
        if (machine->screen && address & 3) return 0;
        if (!in_region(machine, access, address & ~(u64)3, transfer->width)) return 0;
        access->active = 1, before_access(access->region, access->start - access->region->data, transfer->width, READS);
        if (access->counted) write_lanes(access->offsets, ZEROS, ALL_LANES);
    }
    observe_accesses(machine, op);
    for (i64 position = 0; position < machine->size; position++) {
        Wave wave = wave_at(machine, position);
        if (machine->screen) screen_scalar_load(machine, op, &wave, &machine->accesses[position]);
        for (u32 word = 0; word < transfer->width / 4; word++)
            *scalar_at(&wave, transfer->registers[0] + word) =
                read_word(machine->accesses[position].start + 4 * word, 4);
    }
    return machine->size;
}
