/* An mbarrier: eight bytes of shared memory, whose phase ends when no arrival and no byte of a copy is pending. */

typedef union {
    struct {
        u64 pending : 20, expected : 20, phase : 1, is_initialised : 1;
        i64 transactions : 22;
    };
    u64 bits;
} Mbarrier;

enum { MOST_ARRIVALS = (1 << 20) - 1 };

/* The phase of the mbarrier at a shared address, for events. A wrong address is left to the op that uses it. */
static __attribute__((unused)) u32 phase_at(Warp *warp, u32 address) {
    u8 *bytes;
    if (address % sizeof(Mbarrier) || resolve_bytes(warp, -1, SHARED, address, sizeof(Mbarrier), READS, &bytes)) return 0;
    return ((Mbarrier *)bytes)->phase;
}

/* Changes the pending arrivals and bytes by these amounts, and starts the next phase if none are left. */
static __attribute__((unused)) int signal_mbarrier(Warp *warp, int lane, Mbarrier *barrier, i64 arrivals, i64 bytes) {
    if (!barrier->is_initialised) return fail(warp, TRAPPED, lane, "uses an mbarrier that has not been initialised");
    if (barrier->pending + arrivals < 0)
        return fail(warp, TRAPPED, lane, "makes %d arrivals at an mbarrier that waits for %d", (int)-arrivals,
                    (int)barrier->pending);
    barrier->pending += arrivals, barrier->transactions += bytes;
    if (!barrier->pending && !barrier->transactions) barrier->phase ^= 1, barrier->pending = barrier->expected;
    note_change(warp);
    return NEXT;
}
