/* Work that a large launch is spared, on the guess that its later blocks behave as its first ones did. Once those have
   ended, loads from a tensor that none has written are not followed, and stored values are not kept unless two stores
   have met. If the guess proves wrong, the detector stops and asks for a run without one. */

enum { FEWEST_SKIPPED_LOADS = 256, FEWEST_DROPPED_BYTES = 1 << 18 };

static _Noreturn void admit_wrong_guess(Detector *detector) {
    detector->results.has_guessed_wrong = true;
    longjmp(detector->escape, 1);
}

static void guess(Detector *detector) {
    if (!detector->settings.may_guess) return;
    for (Storage *storage = detector->settings.storages, *end = storage + detector->settings.storage_count;
         storage < end; storage++)
        storage->is_skipped = !storage->is_written && storage->loads >= FEWEST_SKIPPED_LOADS;
    for (StoredValues *values = detector->values; values < detector->values + 2; values++)
        values->are_dropped |= !values->have_met && values->bytes >= FEWEST_DROPPED_BYTES;
}

INLINE Storage *storage_at(const Detector *detector, u64 address) {
    Storage *low = detector->settings.storages;
    for (u64 count = detector->settings.storage_count; count;) {
        Storage *middle = low + count / 2;
        if (address < middle->start) count /= 2;
        else if (address < middle->end) return middle;
        else low = middle + 1, count -= count / 2 + 1;
    }
    return NULL;
}

INLINE bool holds_all(const Storage *storage, const Event *event, const u64 *addresses) {
    const u64 start = storage->start, last = storage->end - event->width;
    u64 outside = 0;
    if (event->active == EVERY_LANE) EACH_LANE outside |= (addresses[lane] - start) | (last - addresses[lane]);
    else
        EACH_BIT (lane, event->active) outside |= (addresses[lane] - start) | (last - addresses[lane]);
    return !(outside >> 63);
}

INLINE void note_write(Detector *detector, Storage *storage) {
    if (storage && storage->is_skipped) admit_wrong_guess(detector);
    if (storage) storage->is_written = true;
}

/* Takes note of an access to global memory, and says whether it needs no check. */
INLINE bool is_skipped(Detector *detector, const Event *event, const u64 *addresses) {
    Storage *storage = storage_at(detector, addresses[__builtin_ctzll(event->active)]);
    if (event->direction == READS)
        return storage && (storage->loads++, storage->is_skipped) && holds_all(storage, event, addresses);
    if (storage && holds_all(storage, event, addresses)) note_write(detector, storage);
    else if (detector->settings.storage_count)
        EACH_BIT (lane, event->active) note_write(detector, storage_at(detector, addresses[lane]));
    return false;
}
