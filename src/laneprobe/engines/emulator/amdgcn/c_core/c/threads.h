/* The functions of worker.h. The model is the machine that runs groups. */

static Screen *copy_screen(const Machine *machine, Worker *worker) {
    Screen *screen = copy_of(worker, machine->screen, sizeof *screen);
    const u64 lds_bytes = machine->waves / machine->waves_per_block * machine->lds_size;
    screen->extents = copy_of(worker, screen->extents, (SEVERAL + 1) * sizeof(Extent));
    screen->tags = worker->take(worker, screen->registers * machine->waves * LANES);
    screen->is_tagged = worker->take(worker, screen->registers);
    screen->lds_tags = worker->take(worker, lds_bytes / 4 + 1), screen->written_lds = worker->take(worker, lds_bytes);
    screen->scratch_tags = worker->take(worker, machine->waves * LANES * machine->scratch_size / 4 + 1);
    return screen;
}

void *copy_for_thread(const Machine *model, Worker *worker) {
    Machine *machine = copy_of(worker, model, sizeof *model);
    const GroupStart *start = model->start;
    const u64 waves = model->waves, registers = start->cleared_count ? start->cleared[start->cleared_count - 1] + 1 : 1;
#define OWN(member, count) (machine->member = worker->take(worker, (count) * sizeof *machine->member))
    OWN(vectors, registers * model->register_words), OWN(scalars, start->scalar_count * waves + MOST_WAVES);
    OWN(lds, waves / model->waves_per_block * model->lds_size), OWN(scratch, waves * LANES * model->scratch_size);
    OWN(accesses, 2 * waves), OWN(origins, waves), OWN(cohort, waves), OWN(following, waves), OWN(known_gaps, model->code_length);
    OWN(places, waves), OWN(steps, waves), OWN(loops, waves), OWN(polled_version, waves), OWN(at_barrier, waves);
#undef OWN
    for (u64 row = 0; row < waves; row++) machine->places[row] = model->end;
    if (model->screen) machine->screen = copy_screen(model, worker);
    machine->regions = &worker->regions, machine->observer = &worker->observer;
    machine->instructions = machine->watching = machine->waiting = 0;
    return machine;
}

/* Whether a declined op works on registers alone. A rounding that is too close to call comes once in a million lanes. */
static bool is_arithmetic(const Machine *machine) {
    const Op *op = &machine->runs[machine->place]->ops[machine->next_op - 1];
    return op->family == VECTOR_ALU && !op->is_watched && !op->event;
}

bool run_on_thread(Machine *machine, Worker *worker, Blocks *source, i64 first) {
    /* Python serves one thread at a time, so blocks that need it often are better off in order. */
    enum { FREE_STEPS = 16, INSTRUCTIONS_PER_STEP = 4096 };
    bool (*assist)(Machine *, int) = machine->assist;
    const i64 before = machine->instructions;
    machine->source = source, machine->started = first;
    for (i64 steps = 0;; worker->leave_if_stopped(worker)) {
        const int status = run_round(machine);
        if (status == UNTRANSLATED || (status == DECLINED && is_arithmetic(machine))) {
            steps += status == DECLINED;
            if (steps > FREE_STEPS + (machine->instructions - before) / INSTRUCTIONS_PER_STEP || !assist(machine, status)) return false;
        } else if (status == ROUND_OVER && !machine->waiting) {
            if (!machine->group_waves) return true;
            memset(machine->loops, 0, machine->waves * sizeof *machine->loops);
        } else if (status != PAUSED || are_events_due(machine->observer)) return false;
    }
}

i64 hand_over(Machine *model, Machine *machine) {
    const i64 instructions = machine->instructions;
    model->has_overflowed |= machine->has_overflowed, model->may_read_inactive |= machine->may_read_inactive;
    for (i64 at = 0; at < model->code_length; at++) model->known_gaps[at] |= machine->known_gaps[at];
    for (u32 tag = 0; model->screen && tag <= SEVERAL; tag++) {
        Extent *total = &model->screen->extents[tag], *own = &machine->screen->extents[tag];
        total->written |= own->written, total->has_non_finite |= own->has_non_finite;
    }
    machine->instructions = 0;
    return instructions;
}
