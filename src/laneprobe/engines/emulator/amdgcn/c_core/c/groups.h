/* Starts a machine's next group of blocks where its last one has ended. startup.py and sanitize/screen.py give the
 * model. Nothing of an earlier group is left, so a group does the same whichever thread runs it.
 */

enum { NOT_POLLING = -1 };
/* A group that runs longer may be waiting for later blocks in a loop that also writes, so those may then start. */
enum { LONGEST_GROUP = 1 << 23 };

static void restart_screen(Machine *machine) {
    Screen *screen = machine->screen;
    const u64 lds_bytes = machine->waves / machine->waves_per_block * machine->lds_size;
    for (u32 number = 0; number < screen->registers; number++) {
        if (!(screen->is_tagged[number] | screen->first_tags[number])) continue;
        memset(tags_of(machine, 0, number), screen->first_tags[number], machine->waves * LANES);
        screen->is_tagged[number] = screen->first_tags[number] != 0;
    }
    if (screen->stores_tags[0]) memset(screen->scratch_tags, 0, machine->waves * LANES * machine->scratch_size / 4 + 1);
    if (screen->stores_tags[1]) memset(screen->lds_tags, 0, lds_bytes / 4 + 1);
    screen->stores_tags[0] = screen->stores_tags[1] = false;
    memset(screen->written_lds, 0, lds_bytes);
}

static void start_group(Machine *machine) {
    const GroupStart *start = machine->start;
    const i64 waves = machine->waves, per_block = machine->waves_per_block;
    const i64 blocks = LEAST(waves / per_block, machine->source->count - machine->started);
    memcpy(machine->scalars, start->scalars, start->scalar_count * waves * sizeof(u32));
    memcpy(machine->vectors, start->thread_ids, waves * LANES * sizeof(u32));
    for (i64 at = 0; at < start->cleared_count; at++)
        memset(machine->vectors + start->cleared[at] * machine->register_words, 0, waves * LANES * sizeof(u32));
    memset(machine->lds, 0, blocks * machine->lds_size), memset(machine->scratch, 0, waves * LANES * machine->scratch_size);
    if (machine->screen) restart_screen(machine);
    machine->group_waves = blocks * per_block;
    for (i64 row = 0; row < machine->group_waves; row++) {
        const Origin *origin = &machine->origins[row];
        machine->origins[row] = origin_of(machine->source, machine->observer, machine->started * per_block + row);
        for (int axis = 0; axis < 3; axis++)
            if (start->block_ids[axis] >= 0) machine->scalars[start->block_ids[axis] * waves + row] = origin->block[axis];
        machine->places[row] = start->entry, machine->steps[row] = machine->loops[row] = machine->at_barrier[row] = 0;
        machine->polled_version[row] = NOT_POLLING;
        if (!origin->wave) announce_block(origin, BLOCK_START_EVENT);
    }
    machine->group_first = machine->started, machine->started += blocks;
    machine->last_loop = start->entry, machine->group_began_at = machine->instructions;
}

/* When no wave is ready: goes on to the next group, if this one has ended. numpy is slow on so few waves, so none
 * starts once the code has needed it. */
static bool starts_next_group(Machine *machine) {
    if (!machine->start) return false;
    for (i64 row = 0; row < machine->group_waves; row++) {
        if (machine->places[row] == machine->end) continue;
        machine->waiting |= machine->instructions - machine->group_began_at > LONGEST_GROUP;
        return false;
    }
    for (i64 row = 0; row < machine->group_waves; row += machine->waves_per_block)
        announce_block(&machine->origins[row], BLOCK_END_EVENT);
    if (machine->screen) sign_suspects(machine);
    machine->group_waves = 0;
    if (machine->needs_numpy || machine->started == machine->source->count) return false;
    return start_group(machine), true;
}
