/* Writes events. Python hands them to their readers, so an instruction set returns to it once they are due. */

INLINE bool wants(const Observer *observer, u32 kind) { return observer->events && observer->events->kinds >> kind & 1; }

/* Ask before each instruction. There is room for all that one more can emit. */
INLINE bool are_events_due(const Observer *observer) {
    return observer->events && observer->events->count >= observer->events->due;
}

/* Appends an instruction's event for one wave, if it is wanted. The caller then adds what varies. */
static inline Event *emit(const Origin *origin, const Event *model, u64 active) {
    const Observer *observer = origin->observer;
    if (!active || !wants(observer, model->kind)) return NULL;
    Events *events = observer->events;
    if (events->count == events->capacity) return events->has_overflowed = true, NULL;
    Event *event = &events->rows[events->count++];
    *event = *model;
    event->active = active, event->wave = origin->wave;
    memcpy(event->block, origin->block, sizeof event->block);
    const bool is_left_out = model->kind != VISIT_EVENT && model->site >= 0 && !observer->measured_sites[model->site];
    if (is_left_out || !origin->is_measured) event->site = -1;
    return event;
}

/* Emits the start or the end of the block whose first wave this is. */
static inline void announce_block(const Origin *origin, u32 kind) {
    emit(origin, &(Event){.kind = kind, .site = -1, .is_performed = true, .is_assembled = true}, 1);
}

INLINE u64 *event_addresses(const Events *events, const Event *event) {
    return events->addresses + (event - events->rows) * LANES;
}

/* Word `word` of what each lane stores. */
INLINE u32 *event_values(const Events *events, const Event *event, u32 word) {
    return events->values + ((event - events->rows) * VALUE_WORDS + word) * LANES;
}

/* These two are functions so that the compiler knows that the rows lie apart, and copies them as vectors. */
static inline void put_addresses(u64 *restrict addresses, u64 base, const u32 *restrict offsets, u32 stack) {
    if (stack) EACH_LANE addresses[lane] = base + (offsets[lane] - lane * stack);
    else EACH_LANE addresses[lane] = base + offsets[lane];
}

static inline void put_values(u32 *restrict words, const u32 *restrict given, u32 shift) {
    EACH_LANE words[lane] = given[lane] >> shift;
}
