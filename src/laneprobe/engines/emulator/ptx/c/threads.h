/* The functions of worker.h. The model is a `Launch`, and a thread's copy is a batch with room for one cluster. */

void *copy_for_thread(const Launch *model, Worker *worker) {
    Launch *launch = copy_of(worker, model, sizeof *model);
    Batch *batch = worker->take(worker, sizeof *batch);
    const u64 blocks = model->cluster_size, warps = blocks * model->warps_per_block;
    launch->regions = &worker->regions, launch->observer = &worker->observer, launch->instructions = launch->watching = 0;
    launch->parameters = copy_of(worker, model->parameters, model->parameter_bytes), launch->is_on_thread = true, batch->launch = launch;
#define OWN(member, count) (batch->member = worker->take(worker, (count) * sizeof *batch->member))
    OWN(blocks, blocks), OWN(warps, warps), OWN(registers, warps * model->register_bytes), OWN(running, 1), OWN(free, 1);
    OWN(shared, blocks * model->shared_end << model->tracks_shared), OWN(state, blocks * model->state_bytes);
    OWN(local, warps * LANES * model->stack_bytes);
#undef OWN
    return batch;
}

bool run_on_thread(Batch *batch, Worker *worker, Blocks *source, i64 first) {
    const Launch *launch = batch->launch;
    if (launch->stack_bytes > LARGEST_CLEARED_STACK) return false;
    for (batch->source = source, batch->started_blocks = first; batch->started_blocks < source->count; end_cluster(batch)) {
        worker->leave_if_stopped(worker);
        start_cluster(batch);
        if (run_cluster(batch, batch->warps, launch->cluster_size * launch->warps_per_block)) return false;
    }
    return true;
}

i64 hand_over(Launch *model, Batch *batch) {
    Launch *launch = batch->launch;
    const i64 instructions = launch->instructions;
    model->has_overflowed |= launch->has_overflowed, model->has_undefined |= launch->has_undefined, launch->instructions = 0;
    return instructions;
}
