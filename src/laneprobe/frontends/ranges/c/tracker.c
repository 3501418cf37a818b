/* Knows which ranges are open on each thread of a process, and whether capture is paused.

   ROCTx, NVTX and Python each load it at their first call, and all get the same copy. A `source` keeps the stacks of
   their libraries apart: 0 to 3 are the old and the new ROCTx, NVTX and Python, and any other is an NVTX domain. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "timeline.h"

enum { SOURCE_NVTX = 2, SOURCES = 4, BUCKETS = 1024, LABEL_BYTES = 1024, KEPT_AT_EACH_END = 32 };
enum state { UNTOUCHED = '-', PAUSED = 'p', RESUMED = 'r' };

struct range {
  /* Its neighbours on its thread, and the next of its stack or bucket. */
  struct range *outer, *inner, *next;
  struct thread *thread;
  struct entry *entry;
  uintptr_t source;
  uint64_t id;
  size_t size;
  char label[];
};

struct stack {
  struct stack *next;
  struct range *top;
  uintptr_t source;
  int depth;
};

struct thread {
  struct thread *next;
  struct range *outermost, *innermost;
  struct stack *stacks;
  uint32_t id;
  size_t count;
  enum state state;
  char *answer;
};

/* The open ranges, and 1 more after any pause or resume. While it is 0, a launch need not ask for its ranges. */
int laneprobe_ranges_in_use;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_key_t own_key;
static struct thread *threads;
static struct range *started[BUCKETS];
static uint64_t last_ids[SOURCES], inherited_ns;
static enum state process_state = UNTOUCHED;

static void *zeroed(size_t size) {
  void *memory = calloc(1, size);
  if (!memory) fputs("laneprobe: no memory is left for a range\n", stderr), abort();
  return memory;
}

static struct thread *thread_of(uint32_t id, int creates) {
  struct thread *thread = threads;
  while (thread && thread->id != id) thread = thread->next;
  if (thread || !creates) return thread;
  thread = zeroed(sizeof *thread);
  thread->id = id, thread->state = UNTOUCHED, thread->next = threads;
  return threads = thread;
}

/* Takes the lock, and gives the calling thread. */
static struct thread *enter(void) {
  pthread_mutex_lock(&lock);
  struct thread *own = pthread_getspecific(own_key);
  if (!own) pthread_setspecific(own_key, own = thread_of(syscall(SYS_gettid), 1));
  for (struct thread *thread = inherited_ns ? threads : NULL; thread; thread = thread->next)
    for (struct range *range = thread->outermost; range; range = range->inner)
      range->entry = timeline_add(KIND_RANGE, thread->id, range->label, range->size, inherited_ns);
  inherited_ns = 0;
  return own;
}

#define LOCKED(...)                \
  do {                             \
    int error = errno;             \
    struct thread *own = enter();  \
    (void)own;                     \
    __VA_ARGS__;                   \
    pthread_mutex_unlock(&lock);   \
    errno = error;                 \
  } while (0)

static size_t size_of(const char *label) { return label ? strnlen(label, LABEL_BYTES) : 0; }

static struct range *enter_range(struct thread *thread, uintptr_t source, const char *label) {
  size_t size = size_of(label);
  struct range *range = zeroed(sizeof *range + size);
  range->thread = thread, range->source = source, range->size = size, range->outer = thread->innermost;
  memcpy(range->label, label ? label : "", size);
  *(range->outer ? &range->outer->inner : &thread->outermost) = thread->innermost = range;
  thread->count++, laneprobe_ranges_in_use++;
  range->entry = timeline_add(KIND_RANGE, thread->id, range->label, size, now_ns());
  return range;
}

static void leave_range(struct range *range) {
  struct thread *thread = range->thread;
  if (range->entry) range->entry->end_ns = now_ns();
  if (thread) {
    *(range->outer ? &range->outer->inner : &thread->outermost) = range->inner;
    *(range->inner ? &range->inner->outer : &thread->innermost) = range->outer;
    thread->count--;
  }
  laneprobe_ranges_in_use--;
  free(range);
}

static struct stack *stack_of(struct thread *thread, uintptr_t source) {
  struct stack *stack = thread->stacks;
  while (stack && stack->source != source) stack = stack->next;
  if (stack) return stack;
  stack = zeroed(sizeof *stack);
  stack->source = source, stack->next = thread->stacks;
  return thread->stacks = stack;
}

static int pop(struct stack *stack) {
  struct range *range = stack->top;
  if (!range) return -1;
  stack->top = range->next;
  leave_range(range);
  return --stack->depth;
}

/* Its pushed ranges end with it. Those that it started stay open, for another thread to stop. */
static void forget(struct thread *thread) {
  for (struct stack *stack = thread->stacks, *next; stack; stack = next) {
    while (stack->top) pop(stack);
    next = stack->next, free(stack);
  }
  for (struct range *range = thread->outermost; range; range = range->inner) range->thread = NULL;
  struct thread **link = &threads;
  while (*link != thread) link = &(*link)->next;
  *link = thread->next;
  free(thread->answer), free(thread);
}

/* Both give the range's level on its stack, from 0. A pop of an empty stack gives -1. */

int laneprobe_range_push(uintptr_t source, const char *label) {
  int level;
  LOCKED(struct stack *stack = stack_of(own, source); struct range *range = enter_range(own, source, label);
         range->next = stack->top, stack->top = range, level = stack->depth++);
  return level;
}

int laneprobe_range_pop(uintptr_t source) {
  int level;
  LOCKED(level = pop(stack_of(own, source)));
  return level;
}

/* Each of the four sources counts its ids from 1. */
uint64_t laneprobe_range_start(uintptr_t source, const char *label) {
  uint64_t id;
  LOCKED(struct range *range = enter_range(own, source, label); id = range->id = ++last_ids[source % SOURCES];
         range->next = started[id % BUCKETS], started[id % BUCKETS] = range);
  return id;
}

static void stop(uintptr_t source, uint64_t id) {
  struct range **link = &started[id % BUCKETS], *range;
  while ((range = *link) && !(range->id == id && range->source == source)) link = &range->next;
  if (range) *link = range->next, leave_range(range);
}

void laneprobe_range_stop(uintptr_t source, uint64_t id) { LOCKED(stop(source, id)); }

void laneprobe_range_mark(const char *label) {
  LOCKED(timeline_add(KIND_MARK, own->id, label ? label : "", size_of(label), now_ns()));
}

void laneprobe_range_name_thread(uint32_t thread, const char *name) {
  LOCKED(timeline_add(KIND_THREAD_NAME, thread, name ? name : "", size_of(name), now_ns()));
}

static void set_state(uint32_t id, enum state state) {
  static int has_set_any;
  laneprobe_ranges_in_use += !has_set_any, has_set_any = 1;
  if (id) thread_of(id, 1)->state = state;
  else process_state = state;
  for (struct thread *thread = id ? NULL : threads; thread; thread = thread->next) thread->state = UNTOUCHED;
}

/* Thread 0 is the whole process. */
void laneprobe_range_pause(uint64_t thread, int pauses) {
  LOCKED(set_state(thread, pauses ? PAUSED : RESUMED);
         timeline_add(pauses ? KIND_PAUSE : KIND_RESUME, thread ? thread : own->id, "", 0, now_ns()));
}

static char *spell(char *to, const char *label, size_t size) {
  char digits[8], *first = digits + sizeof digits;
  for (size_t left = size; left || first == digits + sizeof digits; left /= 10) *--first = '0' + left % 10;
  to = mempcpy(to, first, digits + sizeof digits - first);
  *to++ = ':';
  return mempcpy(to, label, size);
}

/* A program that forgets a pop in its loop must not make each launch slower than the one before. */
static void describe(char *to, const struct thread *thread) {
  *to++ = thread && thread->state != UNTOUCHED ? thread->state : process_state;
  size_t at = 0;
  for (struct range *range = thread ? thread->outermost : NULL; range; range = range->inner) {
    if (at++ == KEPT_AT_EACH_END && thread->count > 2 * KEPT_AT_EACH_END) {
      to = spell(to, "...", 3), range = thread->innermost;
      for (int back = 1; back < KEPT_AT_EACH_END; back++) range = range->outer;
    }
    to = spell(to, range->label, range->size);
  }
  *to = 0;
}

/* The state of a thread, or with 0 of the caller, and then each of its ranges from the outermost as `5:label`.
   The text lasts until the caller asks again. */
const char *laneprobe_ranges_of(uint32_t thread) {
  char *answer;
  LOCKED(answer = own->answer = own->answer ? own->answer : zeroed((2 * KEPT_AT_EACH_END + 1) * (LABEL_BYTES + 8));
         describe(answer, thread ? thread_of(thread, 0) : own));
  return answer;
}

static void start_timeline_anew(void) {
  for (struct thread *thread = threads; thread; thread = thread->next)
    for (struct range *range = thread->outermost; range; range = range->inner) range->entry = NULL;
  for (int at = 0; at < BUCKETS; at++)
    for (struct range *range = started[at]; range; range = range->next) range->entry = NULL;
  timeline_close();
  if (laneprobe_ranges_in_use) inherited_ns = now_ns(), timeline_announce();
}

static void at_thread_exit(void *thread) { pthread_mutex_lock(&lock), forget(thread), pthread_mutex_unlock(&lock); }
static void before_fork(void) { pthread_mutex_lock(&lock); }
static void after_fork(void) { pthread_mutex_unlock(&lock); }

/* The child has one thread, which is still inside its ranges. */
static void in_child(void) {
  int error = errno;
  struct thread *own = pthread_getspecific(own_key);
  start_timeline_anew();
  for (struct thread *thread = threads, *next; thread; thread = next)
    if (next = thread->next, thread != own) forget(thread);
  if (own) own->id = syscall(SYS_gettid);
  errno = error;
  after_fork();
}

/* The library that stands before a GPU's runtime defines it. */
extern const char *(*laneprobe_range_source)(uint32_t thread) __attribute__((weak));

__attribute__((constructor)) static void at_load(void) {
  const char *folder = getenv("LANEPROBE_RANGES_FOLDER");
  snprintf(timeline.folder, sizeof timeline.folder, "%s", folder ? folder : "");
  pthread_key_create(&own_key, at_thread_exit);
  pthread_atfork(before_fork, after_fork, in_child);
  if (&laneprobe_range_source) laneprobe_range_source = laneprobe_ranges_of;
}

#include "nvtx.h"
