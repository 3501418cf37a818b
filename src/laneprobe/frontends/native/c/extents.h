/* The program's allocations and variables, so that a pointer's bounds need no helper. allocations.py has the same. */

enum { POINTER_UNKNOWN, POINTER_NULL, POINTER_INSIDE, POINTER_AT_END, POINTER_MAYBE_FREED };

static struct {
  pthread_mutex_t lock;
  Extent *live; /* By their starts. */
  size_t count, room;
  word identities, lowest_freed, highest_freed;
  Extent *variables;
  size_t variable_count;
} extents = {.lock = PTHREAD_MUTEX_INITIALIZER, .lowest_freed = -1};

static void extents_lock(void) { pthread_mutex_lock(&extents.lock); }
static void extents_unlock(void) { pthread_mutex_unlock(&extents.lock); }
__attribute__((constructor)) static void extents_at_load(void) { pthread_atfork(extents_lock, extents_unlock, extents_unlock); }

/* How many start at or before an address. */
static size_t extents_up_to(word address) {
  size_t low = 0, high = extents.count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (extents.live[middle].start <= address) low = middle + 1;
    else high = middle;
  }
  return low;
}

/* Gives the allocation's identity. */
static word extents_add(word start, word size) {
  extents_lock();
  size_t at = extents_up_to(start);
  if (at && extents.live[at - 1].start == start) {
    at--;
  } else {
    if (extents.count == extents.room) extents.live = realloc(extents.live, (extents.room = 2 * extents.room + 64) * sizeof(Extent));
    memmove(extents.live + at + 1, extents.live + at, (extents.count++ - at) * sizeof(Extent));
  }
  word identity = ++extents.identities;
  extents.live[at] = (Extent){start, start + size, identity};
  extents_unlock();
  return identity;
}

static void extents_remove(word start) {
  extents_lock();
  size_t at = extents_up_to(start);
  if (at && extents.live[at - 1].start == start) {
    if (start < extents.lowest_freed) extents.lowest_freed = start;
    if (extents.live[at - 1].end > extents.highest_freed) extents.highest_freed = extents.live[at - 1].end;
    memmove(extents.live + at - 1, extents.live + at, (extents.count-- - at) * sizeof(Extent));
  }
  extents_unlock();
}

/* The helper calls it. */
void laneprobe_set_variables(const Extent *variables, size_t count) {
  extents_lock();
  extents.variables = memcpy(realloc(extents.variables, (count + 1) * sizeof(Extent)), variables, count * sizeof(Extent));
  extents.variable_count = count;
  extents_unlock();
}

static const Extent *extent_around(word address) {
  size_t at = extents_up_to(address);
  if (at && address < extents.live[at - 1].end) return &extents.live[at - 1];
  for (at = 0; at < extents.variable_count; at++)
    if (extents.variables[at].start <= address && address < extents.variables[at].end) return &extents.variables[at];
  return NULL;
}

/* Gives the pointer's kind. One past the end is a pointer too. Only the helper can tell whether memory is still freed. */
static int extent_of(word address, Extent *found) {
  extents_lock();
  const Extent *around = extent_around(address), *before = around ? NULL : extent_around(address - 1);
  int may_be_freed = extents.lowest_freed <= address && address <= extents.highest_freed;
  *found = around ? *around : before ? *before : (Extent){0};
  extents_unlock();
  return !address ? POINTER_NULL : around ? POINTER_INSIDE : before ? POINTER_AT_END : may_be_freed ? POINTER_MAYBE_FREED : POINTER_UNKNOWN;
}

static int overruns(word address, word size) {
  Extent extent;
  extent_of(address, &extent);
  return extent.end && size > extent.end - address;
}
