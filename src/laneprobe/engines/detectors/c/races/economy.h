/* Work that a large launch is spared, on the guess that its later blocks behave as its first ones did. If the guess
   proves wrong, the detector stops and asks for a run without one.

   At first a storage has both histories and owners. If the proof by owners fails then, histories go on alone.
   Otherwise, once blocks have ended, owners go on alone, and nothing at all if the storage has only been read. Blocks
   that synchronise are likely to read each other's data later, so they keep their histories. Stored
   values are dropped unless two stores have met, and with them gone, shared memory can be checked by its patterns. */

enum { FEWEST_ACCESSES = 256, FEWEST_STORES = 1024, FEW_BYTES = 1 << 18 };

static _Noreturn void admit_wrong_guess(Detector *detector) {
    detector->results.has_guessed_wrong = true;
    longjmp(detector->escape, 1);
}

static void choose_way(Detector *detector, Storage *storage, u32 way) {
    if (way != BY_OWNERS) drop_owners(detector, storage);
    storage->way = way;
}

static void guess(Detector *detector) {
    if (!detector->settings.may_guess) return;
    /* Scattered accesses make many pages of histories, so there it cannot wait as long. */
    const u64 fewest = detector->results.touched_bytes < FEW_BYTES ? FEWEST_ACCESSES : FEWEST_ACCESSES / 16;
    EACH_STORAGE {
        if (storage->way > BY_HISTORIES || storage->accesses < (storage->is_written ? fewest : FEWEST_ACCESSES))
            continue;
        if (!storage->is_written) choose_way(detector, storage, NOT_AT_ALL);
        else if (storage->way == BY_BOTH)
            choose_way(detector, storage, detector->has_far_order ? BY_HISTORIES : BY_OWNERS);
    }
    for (StoredValues *values = detector->values; values < detector->values + 2; values++)
        values->are_dropped |= !values->have_met && values->stores >= FEWEST_STORES;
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

/* An access that owners cannot take. */
static void need_histories(Detector *detector, Storage *storage, const Event *event) {
    if (!storage) return;
    storage->is_written |= event->direction != READS;
    if (storage->way == NOT_AT_ALL && !storage->is_written) return;
    if (storage->way > BY_HISTORIES) admit_wrong_guess(detector);
    choose_way(detector, storage, BY_HISTORIES);
}

/* The storage of an access to global memory, unless it lies in none or in several. */
INLINE Storage *note_storage(Detector *detector, const Event *event, const u64 *addresses) {
    if (!detector->settings.may_guess || !detector->settings.storage_count) return NULL;
    Storage *storage = storage_at(detector, addresses[__builtin_ctzll(event->active)]);
    if (storage && holds_all(storage, event, addresses)) {
        storage->accesses++, storage->is_written |= event->direction != READS;
        if (storage->way == NOT_AT_ALL && storage->is_written) admit_wrong_guess(detector);
        return storage;
    }
    EACH_BIT (lane, event->active) {
        need_histories(detector, storage_at(detector, addresses[lane]), event);
        need_histories(detector, storage_at(detector, addresses[lane] + event->width - 1), event);
    }
    return NULL;
}

/* Whether an access to this storage needs no check by histories. */
INLINE bool is_spared(Detector *detector, Storage *storage, Wave *wave, const Event *event, Lanes lanes) {
    if (storage->way != BY_BOTH && storage->way != BY_OWNERS) return storage->way == NOT_AT_ALL;
    if (!take_ownership(detector, storage, wave, event, lanes)) need_histories(detector, storage, event);
    return storage->way == BY_OWNERS;
}
