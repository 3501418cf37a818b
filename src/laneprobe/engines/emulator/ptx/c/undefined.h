/* Reads whose value nothing defines, as in undefined_reads.py: of an inactive lane, and of unwritten shared memory.

   While shared memory is tracked, a block's is followed by as many bytes again, which say what has been written. */
#pragma once

static const u32 FILLS[] = {0x56415641, 0xD5A3D5A3};

/* Notes such a read. If the launch keeps records, it gives the op's, or within a library's function that of the user's call. */
static __attribute__((cold, unused)) UndefinedRead *note_undefined(Warp *warp, const Op *op) {
    Launch *launch = warp->launch;
    launch->has_undefined = true;
    if (!launch->undefined) return NULL;
    const u32 lane = __builtin_ctz(warp->active), own = op - launch->ops;
    Link link = {own, FRAMES[lane], 0};
    for (u32 inner = launch->stack_bytes; !launch->undefined[link.call].is_users;) {
        const u32 frame = link.frame;
        if (!frame || frame + sizeof link > inner) return launch->undefined + own;
        memcpy(&link, warp->local + (u64)lane * launch->stack_bytes + frame, sizeof link), inner = frame;
        if (link.call >= launch->op_count) return launch->undefined + own;
    }
    return launch->undefined + link.call;
}

/* After a shuffle, in which `lanes` got their values from lanes that took no part. */
static __attribute__((cold, unused)) void read_inactive(Warp *warp, const Op *op, u32 lanes, const u32 *sources, u32 *values) {
    UndefinedRead *read = note_undefined(warp, op);
    if (!read) return;
    if (!read->has_happened) read->has_happened = read->is_shuffle = true, read->last = sources[read->first = __builtin_ctz(lanes)];
    if (read->is_perturbed) EACH_OF(lanes) values[lane] = FILLS[sources[lane] & 1];
}

static __attribute__((cold, unused)) void read_unwritten(Warp *warp, const Op *op, u8 *bytes, u32 offset, u32 width) {
    UndefinedRead *read = note_undefined(warp, op);
    for (u32 at = 0; read && at < width; at++, offset++) {
        if (bytes[warp->launch->shared_end + at]) continue;
        read->first = read->has_happened ? LEAST(read->first, offset) : offset, read->last = MOST(read->last, offset);
        read->has_happened = true;
        bytes[at] = read->is_perturbed ? FILLS[offset >> 3 & 1] >> 8 * (offset & 3) : 0;
    }
}

/* Before one lane's access to tracked shared memory. */
INLINE void track_shared(Warp *warp, const Op *op, u8 *bytes, u32 offset, u32 width, u32 direction) {
    u8 *written = bytes + warp->launch->shared_end, all = 1;
    if (direction & READS) for (u32 at = 0; at < width; at++) all &= written[at];
    if (!all) read_unwritten(warp, op, bytes, offset, width);
    if (direction & WRITES) memset(written, 1, width);
}
