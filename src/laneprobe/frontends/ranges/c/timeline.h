/* The times of a process's ranges, in a mapped file that the laneprobe command reads however the process ends.
   timeline.py has the same layout. Once the file is full, ranges are only counted. Call these with the tracker's lock. */

enum { TIMELINE_FIRST_BYTES = 1 << 16, TIMELINE_MOST_BYTES = 1 << 25 };
enum kind { KIND_RANGE, KIND_MARK, KIND_THREAD_NAME, KIND_PAUSE, KIND_RESUME };

struct entry {
  uint64_t start_ns, end_ns;
  uint32_t thread;
  uint16_t kind, size;
  char label[];
};

static struct {
  char folder[PATH_MAX], path[PATH_MAX + 64];
  /* It starts with the count of entries that found no room. */
  char *base;
  size_t used, room;
  int has_tried;
} timeline;

static uint64_t now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

/* The process's folder also tells its helper that there are ranges to ask for. */
static void timeline_announce(void) {
  snprintf(timeline.path, sizeof timeline.path, "%s/ranges-%d", timeline.folder, (int)getpid());
  if (*timeline.folder) mkdir(timeline.path, 0700);
}

/* Taking the space now turns a full disk into an error, where a later write would get SIGBUS. */
static int timeline_grow(size_t room) {
  struct rlimit limit;
  if (room > TIMELINE_MOST_BYTES || (!getrlimit(RLIMIT_FSIZE, &limit) && room > limit.rlim_cur)) return 0;
  /* It is opened anew each time, as a program may close files that it does not know. */
  int file = open(timeline.path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (file < 0) return 0;
  if (!posix_fallocate(file, 0, room)) {
    if (!timeline.base) timeline.base = mmap(NULL, TIMELINE_MOST_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (timeline.base == MAP_FAILED) timeline.base = NULL;
    else timeline.room = room;
  }
  close(file);
  return timeline.room == room;
}

static void timeline_open(void) {
  timeline.has_tried = 1, timeline.used = sizeof(uint64_t);
  timeline_announce();
  /* A process keeps its number through exec. */
  sprintf(timeline.path + strlen(timeline.path), "/%llu", (unsigned long long)now_ns());
  if (*timeline.folder) timeline_grow(TIMELINE_FIRST_BYTES);
}

static void timeline_close(void) {
  if (timeline.base) munmap(timeline.base, TIMELINE_MOST_BYTES);
  timeline.base = NULL, timeline.room = timeline.has_tried = 0;
}

/* Null if there is no room. */
static struct entry *timeline_add(enum kind kind, uint32_t thread, const char *label, size_t size, uint64_t start_ns) {
  if (!timeline.has_tried) timeline_open();
  if (!timeline.base) return NULL;
  uint64_t *dropped = (uint64_t *)timeline.base;
  size_t end = timeline.used + sizeof(struct entry) + (size + 7) / 8 * 8;
  if (*dropped || (end > timeline.room && !timeline_grow(2 * timeline.room))) return ++*dropped, NULL;
  struct entry *entry = (struct entry *)(timeline.base + timeline.used);
  entry->thread = thread, entry->kind = kind, entry->size = size, timeline.used = end;
  memcpy(entry->label, label, size);
  /* Its start comes last, so that a kill leaves no half of an entry. */
  __atomic_store_n(&entry->start_ns, start_ns, __ATOMIC_RELEASE);
  return entry;
}
