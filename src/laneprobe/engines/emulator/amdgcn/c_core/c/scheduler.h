/* One round of scheduler.py, in the same order. It returns whenever it needs Python, and goes on where it left off. */

/* Python gets its turn this often, for Ctrl-C and the line of progress. */
enum { INSTRUCTIONS_PER_CALL = 1 << 20 };

/* For a watched op: a readlane, a shuffle by a fixed pattern, or else ds_bpermute. */
static bool reads_inactive(const Op *op, Wave wave) {
    if (wave.exec == ALL_LANES) return false;
    if (op->family == READ_LANE) return !(wave.exec >> uniform_value(&wave, &op->sources[1]) % LANES & 1);
    EACH_LANE {
        const u32 source = op->shuffle ? op->shuffle->sources[lane] : (vector_at(&wave, op->sources[0].index)[lane] + op->table) / 4 % LANES;
        if (source < LANES && wave.exec >> lane & ~(wave.exec >> source) & 1) return true;
    }
    return false;
}

static i64 execute(Machine *machine, const Op *op) {
    if (op->is_watched) EACH_POSITION {
        if (!reads_inactive(op, wave_at(machine, position))) continue;
        machine->may_read_inactive = true;
        if (machine->perturbs_inactive) return 0;
    }
    switch (op->family) {
    case VISIT: return visit(machine, op);
    case ANNOUNCE: return announce(machine, op);
    case SCALAR_ALU: return scalar_alu(machine, op);
    case VECTOR_ALU: return vector_alu(machine, op);
    case READ_LANE:
    case READ_FIRST_LANE:
    case WRITE_LANE: return single_lane(machine, op);
    case MATRIX: return matrix(machine, op);
    case MEMORY: return memory(machine, op);
    case SCALAR_LOAD: return scalar_load(machine, op);
    default: return machine->needs_numpy = true, 0;
    }
}

INLINE i64 ready_at(const Machine *machine, i64 row) {
    return machine->at_barrier[row] || machine->loops[row] >= machine->loops_per_round ? machine->end
                                                                                       : machine->places[row];
}

/* Makes a cohort of the ready waves at the lowest instruction, if any are ready. */
static bool pick_cohort(Machine *machine) {
    i64 place = machine->end, live = 0, most_steps = 0, size = 0;
    for (i64 row = 0; row < machine->waves; row++) {
        place = LEAST(place, ready_at(machine, row));
        live += machine->places[row] != machine->end;
    }
    if (place == machine->end) return false;
    for (i64 row = 0; row < machine->waves; row++) {
        if (ready_at(machine, row) != place) continue;
        machine->cohort[size++] = row;
        most_steps = MOST(most_steps, machine->steps[row]);
    }
    machine->place = place, machine->size = size, machine->alone = size == live, machine->number++;
    machine->allowed = machine->step_limit - most_steps;
    machine->cohort_steps = machine->cohort_loops = 0;
    return true;
}

static void branch(Machine *machine, const Run *run) {
    EACH_POSITION {
        Wave wave = wave_at(machine, position);
        u64 tested = run->tested_count == 2 ? pair_at(&wave, run->tested) : *scalar_at(&wave, run->tested);
        machine->following[position] = tested ? run->if_nonzero : run->if_zero;
    }
}

/* A cohort that holds every live wave goes on until it splits or rests. */
static bool goes_on(Machine *machine, const Run *run) {
    const i64 following = machine->following[0];
    if (!machine->alone || following == machine->end) return false;
    EACH_POSITION if (machine->following[position] != following) return false;
    if (following <= run->last) {
        if (machine->cohort_loops == machine->loops_per_round - 1) return false;
        EACH_POSITION if (machine->polled_version[machine->cohort[position]] == machine->version) return false;
        machine->cohort_loops++;
    }
    machine->place = following;
    return true;
}

static void open_barriers(Machine *machine) {
    for (i64 first = 0; first < machine->waves; first += machine->waves_per_block) {
        bool arrived = true;
        for (i64 row = first; row < first + machine->waves_per_block; row++)
            arrived &= machine->at_barrier[row] || machine->places[row] == machine->end;
        if (arrived) memset(machine->at_barrier + first, 0, machine->waves_per_block);
    }
}

static void disband(Machine *machine, const Run *run) {
    bool may_open = run->ends_at_barrier;
    EACH_POSITION {
        const i64 row = machine->cohort[position], following = machine->following[position];
        machine->places[row] = following;
        machine->steps[row] += machine->cohort_steps;
        machine->at_barrier[row] = run->ends_at_barrier;
        may_open |= following == machine->end;
        if (following > run->last) continue;
        bool in_vain = machine->polled_version[row] == machine->version;
        machine->loops[row] += in_vain ? machine->loops_per_round : machine->cohort_loops + 1;
        machine->polled_version[row] = NOT_POLLING;
        machine->last_loop = run->last, machine->waiting |= in_vain;
    }
    if (may_open) open_barriers(machine);
}

void start(Machine *machine, const Blocks *blocks) {
    for (i64 row = 0; row < machine->waves; row++) machine->origins[row] = origin_of(blocks, machine->observer, row);
}

static __attribute__((noinline)) int run_round(Machine *machine) {
    const i64 pause_at = machine->instructions + INSTRUCTIONS_PER_CALL;
    while (machine->instructions < pause_at) {
        if (machine->phase == PICKING) {
            if (are_events_due(machine->observer)) return PAUSED;
            if (!pick_cohort(machine) && !(starts_next_group(machine) && pick_cohort(machine))) return ROUND_OVER;
            machine->phase = ENTERING;
        }
        const Run *run = __atomic_load_n(&machine->runs[machine->place], __ATOMIC_ACQUIRE);
        if (!run) return UNTRANSLATED;
        if (machine->phase == ENTERING) {
            if (run->polls) EACH_POSITION machine->polled_version[machine->cohort[position]] = machine->version;
            if (machine->screen && machine->screen->signs) EACH_POSITION mix(&machine->screen->hashes[machine->cohort[position]], machine->place);
            machine->next_op = 0, machine->phase = STEPPING;
        }
        if (machine->phase == STEPPING) {
            while (machine->next_op < run->count) {
                if (are_events_due(machine->observer)) return PAUSED;
                const Op *op = op_for_cohort(machine, &run->ops[machine->next_op++]);
                machine->done = execute(machine, op);
                if (machine->screen && !passes_screen(machine, op)) return SUSPECT;
                if (machine->done < machine->size) return DECLINED;
            }
            machine->cohort_steps += run->last + 1 - machine->place;
            machine->instructions += (run->last + 1 - machine->place) * machine->size;
            count_instructions(machine->observer, machine->place, run->last, machine->size);
            machine->phase = LEAVING;
            if (run->asks_way) return machine->needs_numpy = true, ASKS_WAY;
            branch(machine, run);
        }
        if (machine->cohort_steps > machine->allowed) return OVER_LIMIT;
        machine->phase = goes_on(machine, run) ? ENTERING : PICKING;
        if (machine->phase == PICKING) disband(machine, run);
    }
    return PAUSED;
}

int advance(Machine *machine) { return IN_DEFAULT_FLOAT_MODE(run_round(machine)); }
