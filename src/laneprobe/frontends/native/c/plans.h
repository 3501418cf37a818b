/* Makes launches without the helper. plan_layout.h has the data, and plans.py is the other end.

   After a launch that it was asked about, the helper may offer a plan for those with the same key. Such a launch is then a
   few calls of the runtime and an entry in the journal, which the helper reads when it has time. A launch with no plan,
   or one that the runtime refuses, goes to the helper. All of this runs under the channel's lock. */

#include <time.h>

typedef uint8_t u8;
typedef uint32_t u32;
typedef uint64_t u64;

#include "plan_layout.h"
#include "extents.h"

enum { MOST_ARGUMENT_BYTES = 4096, MOST_WORDS = MOST_ARGUMENT_BYTES / 8, MOST_RANGE_BYTES = 1 << 17, AREA_ALIGNMENT = 64 };
enum { BUCKETS = 1 << 14, TABLE_WORDS = 1 << 21, PER_THREAD = 2, BUFFER_POINTER = 1, BUFFER_SIZE = 2 };
/* Work counts threads, and so many more for each launch. Tickets are as in engines/base.py. */
enum { WORK_OF_LAUNCH = 1 << 16, TICKET_MASK = (1 << 22) - 1 };

/* A launch, whichever call made it. */
struct launch {
  function real;
  const word *words;
  word kernel, stream, context;
  u32 grid[3], block[3], shared_bytes;
  void **values, **extra;
  word details[6]; /* Whatever else the helper's treatment of it depends on. */
  const char *ranges;
};

static void set_sizes(u32 *sizes, const word *words) { sizes[0] = words[0], sizes[1] = words[1], sizes[2] = words[2]; }

/* The form of `cuLaunchKernel` and `hipModuleLaunchKernel`. A cooperative launch has no `extra`. */
static void read_module_launch(struct launch *launch, int is_cooperative) {
  const word *w = launch->words;
  set_sizes(launch->grid, w + 1), set_sizes(launch->block, w + 4);
  launch->kernel = w[0], launch->shared_bytes = w[7], launch->stream = w[8];
  launch->values = (void **)w[9], launch->extra = is_cooperative ? NULL : (void **)w[10];
}

/* A `CUlaunchConfig`, and HIP's two like it. */
struct configuration {
  u32 grid[3], block[3], shared_bytes;
  word stream;
  const char *attributes;
  u32 attribute_count;
};

/* The form of `cuLaunchKernelEx` and its kin, without the attributes. */
static const struct configuration *read_configured_launch(struct launch *launch, int has_extra) {
  const word *w = launch->words;
  const struct configuration *given = (const struct configuration *)w[0];
  if (!given) return NULL;
  memcpy(launch->grid, given->grid, sizeof given->grid), memcpy(launch->block, given->block, sizeof given->block);
  launch->kernel = w[1], launch->shared_bytes = given->shared_bytes, launch->stream = given->stream;
  launch->values = (void **)w[2], launch->extra = has_extra ? (void **)w[3] : NULL;
  return given;
}

/* The includer's. It sets the context, and gives 0 if the stream is being captured or is another context's. */
static int locate(struct launch *launch);
/* The includer's. A failure of ours is not left for the program's next check. */
static void clear_error(void);

/* The tracker of ranges sets it, once the program has loaded that. */
const char *(*laneprobe_range_source)(uint32_t thread);

struct node {
  struct node *next;
  const Plan *plan; /* Only a known key has this and its work. */
  word work, value, size, key[];
};

static struct {
  Journal *journal;
  word changes, changes_seen, tickets, known_keys;
  struct launch *asked;
  /* One table has the forms of each kernel, the plans of each form, and the numbers of the known keys. */
  struct node *buckets[BUCKETS];
  word table[TABLE_WORDS], used;
  /* These describe the launch under way. */
  word key[32 + 6 * MOST_WORDS + MOST_RANGE_BYTES / 8], key_size;
  _Alignas(64) u8 arguments[MOST_ARGUMENT_BYTES];
  Extent extents[MOST_WORDS];
  u8 kinds[MOST_WORDS];
} plans;

/* Call it after posting a change that may outdate a plan. */
static void drop_plans(void) { __atomic_add_fetch(&plans.changes, 1, __ATOMIC_RELEASE); }

static void key_start(word kind, word owner) { plans.key[0] = kind, plans.key[1] = owner, plans.key_size = 2; }
static void key_word(word value) { plans.key[plans.key_size++] = value; }

static void key_bytes(const void *bytes, size_t size) {
  plans.key[plans.key_size + size / 8] = 0;
  memcpy(plans.key + plans.key_size, bytes, size);
  plans.key_size += (size + 7) / 8;
}

static struct node **key_bucket(void) {
  word hash = 0;
  for (word at = 0; at < plans.key_size; at++) hash = (hash ^ plans.key[at]) * 0x9E3779B97F4A7C15, hash ^= hash >> 32;
  return &plans.buckets[hash % BUCKETS];
}

static struct node *key_node(void) {
  struct node *node = *key_bucket();
  while (node && (node->size != plans.key_size || memcmp(node->key, plans.key, 8 * node->size))) node = node->next;
  return node;
}

static word key_value(void) {
  struct node *node = key_node();
  return node ? node->value : 0;
}

/* A full table starts anew. */
static struct node *key_set(word value) {
  struct node *node = key_node(), **bucket = key_bucket();
  word words = sizeof *node / 8 + plans.key_size;
  if (!node && plans.used + words > TABLE_WORDS) return drop_plans(), NULL;
  if (!node) {
    node = (struct node *)(plans.table + plans.used), plans.used += words;
    *node = (struct node){.next = *bucket, .size = plans.key_size}, *bucket = node;
    memcpy(node->key, plans.key, 8 * plans.key_size);
  }
  node->value = value;
  return node;
}

static word argument_at(word offset, word size) {
  word value = 0;
  return memcpy(&value, plans.arguments + offset, size), value;
}

/* Gives 0 if the arguments are not given in the usual way. */
static int read_arguments(const struct launch *launch, const KeyForm *form) {
  if (!form->parameter_count) return !(launch->values && launch->extra);
  const word *extra = (const word *)launch->extra;
  const Parameter *last = &form->parameters[form->parameter_count - 1];
  if (!launch->values == !extra) return 0;
  if (extra && (extra[0] != BUFFER_POINTER || !extra[1] || extra[2] != BUFFER_SIZE || !extra[3])) return 0;
  if (extra && (AT(extra[3]) < last->offset + last->size || extra[4] == BUFFER_POINTER || extra[4] == BUFFER_SIZE)) return 0;
  memset(plans.arguments, 0, form->argument_bytes);
  for (word at = 0; at < form->parameter_count; at++) {
    Parameter parameter = form->parameters[at];
    const void *value = extra ? (void *)(extra[1] + parameter.offset) : launch->values[at];
    if (!value) return 0;
    memcpy(plans.arguments + parameter.offset, value, parameter.size);
  }
  for (word at = 0; at < form->pointer_count; at++) {
    plans.kinds[at] = extent_of(argument_at(form->pointers[at], 8), &plans.extents[at]);
    if (plans.kinds[at] == POINTER_MAYBE_FREED && form->keys_pointers) return 0;
  }
  return 1;
}

static void key_pointer(const KeyForm *form, word at) {
  word address = argument_at(form->pointers[at], 8), first = 0;
  Extent extent = plans.extents[at];
  key_word(plans.kinds[at]);
  if (form->keys_pointers == POINTERS_FOUND || !extent.end) return;
  while (plans.extents[first].start != extent.start) first++;
  key_word(address - extent.start), key_word(extent.end - address);
  key_word(form->keys_pointers == POINTERS_EXACT || !extent.identity ? address : first);
}

static void key_scale(Parameter parameter) {
  if (!parameter.size || parameter.size > 8) return;
  int unused = 64 - 8 * parameter.size;
  int64_t value = (int64_t)(argument_at(parameter.offset, parameter.size) << unused) >> unused;
  key_word(value ? 64 - __builtin_clzll(value < 0 ? -(word)value : (word)value) : 0);
}

/* Adds the launch's shape and what matters of the arguments that were read last. */
static void key_inputs(const struct launch *launch, const KeyForm *form) {
  key_bytes(launch->block, sizeof launch->block), key_bytes(launch->details, sizeof launch->details);
  if (form->keys_grid) key_bytes(launch->grid, sizeof launch->grid), key_word(launch->shared_bytes);
  for (word at = 0; form->mask && at < form->argument_bytes; at += 8)
    if (AT(form->mask + at)) key_word(argument_at(at, 8) & AT(form->mask + at));
  for (word at = 0; form->keys_pointers && at < form->pointer_count; at++) key_pointer(form, at);
  for (word at = 0; form->keys_scales && at < form->parameter_count; at++) key_scale(form->parameters[at]);
}

static void key_of_form(const struct launch *launch, word index) {
  key_start(0, launch->kernel), key_word(launch->context), key_word(index);
}

static void key_call(const struct launch *launch) {
  key_word((word)launch->real), key_word(launch->stream), key_word(launch->stream == PER_THREAD ? (word)pthread_self() : 0);
}

static void key_of_plan(const struct launch *launch, const KeyForm *form) {
  key_start((word)form, launch->kernel), key_word(launch->context), key_call(launch), key_inputs(launch, form);
  /* The first character says whether capture is paused. */
  key_bytes(launch->ranges, form->keys_ranges ? strlen(launch->ranges) : 1);
}

/* A key that may get a plan of its own holds for one stream, as plans do. */
static void key_of_known(const struct launch *launch, const Plan *plan) {
  key_start(1, (word)plan->known_form), key_word(launch->kernel), key_word(launch->context);
  if (plan->patience) key_call(launch);
  key_inputs(launch, plan->known_form);
}

static const char *current_ranges(void) { return laneprobe_range_source ? laneprobe_range_source(0) : "-"; }

static int is_spent(const Plan *plan) {
  for (const Limit *limit = plan->limits; limit < plan->limits + 2; limit++)
    if (limit->counter && *limit->counter >= limit->until) return 1;
  return 0;
}

static const Plan *find_plan(const struct launch *launch, const KeyForm **found_form) {
  const Plan *by_scale = NULL, *plan;
  int has_closer = 0;
  for (word index = 0;; index++) {
    key_of_form(launch, index);
    const KeyForm *form = (const KeyForm *)key_value();
    if (!form) return by_scale && !has_closer && read_arguments(launch, *found_form) ? by_scale : NULL;
    if (!read_arguments(launch, form)) continue;
    key_of_plan(launch, form);
    if (!(plan = (const Plan *)key_value())) continue;
    has_closer |= form->keys_pointers == POINTERS_EXACT && !form->keys_scales;
    if (is_spent(plan)) continue;
    *found_form = form;
    if (!form->keys_scales) return plan;
    by_scale = plan;
  }
}

/* Room at the journal's end, or null if it is closed or the helper is too far behind. */
static Entry *reserve_entry(word size) {
  Journal *journal = plans.journal;
  if (__atomic_load_n(&journal->is_closed, __ATOMIC_RELAXED)) return NULL;
  word at = journal->written % journal->ring_bytes, rest = journal->ring_bytes - at, skipped = size > rest ? rest : 0;
  if (journal->written + skipped + size - __atomic_load_n(&journal->freed, __ATOMIC_ACQUIRE) > journal->ring_bytes) return NULL;
  Entry *entry = (Entry *)((char *)(journal + 1) + at);
  if (!skipped) return entry;
  *entry = (Entry){.size = skipped};
  __atomic_store_n(&journal->written, journal->written + skipped, __ATOMIC_RELEASE);
  return (Entry *)(journal + 1);
}

static void apply_patches(const struct launch *launch, const KeyForm *form, const Plan *plan, word area) {
  static void *values[2][MOST_ARGUMENT_BYTES + 1];
  for (int which = 0; which < 2; which++) {
    for (word at = 0; at < form->parameter_count; at++) values[which][at] = plans.arguments + form->parameters[at].offset;
    values[which][form->parameter_count] = (word *)plan->argument + which;
  }
  const word own[SOURCE_CALL] = {area, (word)values[0], (word)values[1], ++plans.tickets & TICKET_MASK};
  for (const Patch *patch = plan->patches; patch < plan->patches + plan->patch_count; patch++) {
    word source = patch->source, in_call = source - SOURCE_CALL, in_extents = in_call - CHANNEL_WORDS;
    word value = source < SOURCE_CALL ? own[source] : in_call < CHANNEL_WORDS ? launch->words[in_call] : ((word *)plans.extents)[in_extents];
    *patch->place = value + patch->addend;
  }
}

/* Gives 0 if the kernel has not started. A failure after that is the kernel's fault, which the program learns of itself. */
static int take_steps(const struct launch *launch, const Plan *plan) {
  for (word at = 0; at < plan->step_count; at++) {
    const Step *step = &plan->steps[at];
    if ((int)(step->function ? run((function)step->function, step->words) : run(launch->real, launch->words))) {
      clear_error();
      return at > plan->launching_step;
    }
  }
  return 1;
}

static word work_of(const struct launch *launch) {
  word threads = 1;
  for (int axis = 0; axis < 3; axis++) threads *= (word)launch->grid[axis] * launch->block[axis];
  return (threads >> 40 ? 1ull << 40 : threads) + WORK_OF_LAUNCH;
}

/* The plan for a launch with a known key, or null if the helper is to see it. */
static const Plan *plan_when_known(const struct launch *launch, const Plan *plan, struct node *known) {
  if (known->plan || plan->when_known) return known->plan ? known->plan : plan->when_known;
  word before = known->work, now = known->work += work_of(launch);
  return !plan->patience || (now >= plan->patience && (before ^ now) > before) ? NULL : plan;
}

/* Gives the plan that the launch followed, if any. */
static const Plan *follow_plan(const struct launch *launch, int *lacks_room) {
  const KeyForm *form = NULL;
  const Plan *first = find_plan(launch, &form), *plan = first;
  if (!plan) return NULL;
  struct node *known = first->known_form ? (key_of_known(launch, first), key_node()) : NULL;
  if (known && !(plan = plan_when_known(launch, first, known))) return NULL;

  word extent_bytes = form->pointer_count * sizeof(Extent), range_bytes = launch->ranges[1] ? strlen(launch->ranges) : 0;
  word before_area = (sizeof(Entry) + form->argument_bytes + extent_bytes + range_bytes + AREA_ALIGNMENT - 1) & -AREA_ALIGNMENT;
  Entry *entry = reserve_entry(before_area + plan->area_bytes);
  if ((*lacks_room = !entry)) return NULL;
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  *entry = (Entry){before_area + plan->area_bytes, plan->number, now.tv_sec * 1000000000ull + now.tv_nsec,
                   {launch->grid[0], launch->grid[1], launch->grid[2]}, launch->shared_bytes, known ? known->value : 0, range_bytes};
  char *area = (char *)entry + before_area;
  memcpy(mempcpy(mempcpy(entry + 1, plans.arguments, form->argument_bytes), plans.extents, extent_bytes), launch->ranges, range_bytes);
  apply_patches(launch, form, plan, area - (char *)plans.journal);
  if (plan->opening_bytes) memcpy(area, plan->opening, plan->opening_bytes);
  if (!take_steps(launch, plan)) return NULL;

  if (first->known_form && !known && (known = key_set(entry->known_key = ++plans.known_keys))) known->work = work_of(launch);
  for (const Limit *limit = first->limits; limit < first->limits + 2; limit++)
    if (limit->counter) ++*limit->counter;
  __atomic_store_n(&plans.journal->written, plans.journal->written + entry->size, __ATOMIC_RELEASE);
  return plan;
}

static void forget_outdated_plans(void) {
  word changes = __atomic_load_n(&plans.changes, __ATOMIC_ACQUIRE);
  if (changes == plans.changes_seen) return;
  plans.changes_seen = changes;
  if (plans.used) memset(plans.buckets, 0, sizeof plans.buckets);
  if (plans.journal) plans.journal->generation++;
  plans.used = plans.known_keys = 0;
}

/* The helper calls these. */

void laneprobe_set_journal(Journal *journal) { plans.journal = journal; }

void laneprobe_drop_plans(void) { drop_plans(), plans.asked = NULL; }

/* A plan for the launches like the one that is being asked about, and perhaps one for its known key alone.
   Gives the number of that key, or 0. */
word laneprobe_offer_plan(const KeyForm *form, const Plan *plan, const Plan *for_key) {
  struct launch *launch = plans.asked;
  /* Another thread may have paused capture since. */
  if (!launch || strcmp(launch->ranges, current_ranges()) || !read_arguments(launch, form)) return 0;
  word index = 0;
  while (key_of_form(launch, index), key_value() && key_value() != (word)form) index++;
  key_set((word)form);
  key_of_plan(launch, form), key_set((word)plan);
  if (!plan->known_form) return 0;
  key_of_known(launch, plan);
  struct node *known = key_node() ? key_node() : key_set(++plans.known_keys);
  return known ? (known->plan = for_key, known->value) : 0;
}

/* Answers as the helper does, which it asks unless the launch has a plan. With no `launch`, the call can have none. */
static int64_t launch_or_ask(const char *name, const word *words, struct launch *launch, int *has_asked) {
  static char ranges[MOST_RANGE_BYTES];
  int error = errno, lacks_room = 0;
  channel_enter();
  forget_outdated_plans();
  if (launch && !(launch->grid[0] && launch->grid[1] && launch->grid[2] && channel.state <= CHANNEL_OPEN && locate(launch)))
    launch = NULL;
  if (launch) launch->ranges = current_ranges();
  const Plan *plan = launch && plans.used ? follow_plan(launch, &lacks_room) : NULL;
  int64_t answer = plan && plan->step_count ? ANSWER_LAUNCHED : ANSWER_RUN_ORIGINAL;
  if ((*has_asked = !plan)) {
    if (launch) launch->ranges = strcpy(ranges, launch->ranges);
    word asked[CHANNEL_WORDS];
    memcpy(asked, words, sizeof asked);
    /* The last word tells the helper whether to offer a plan. */
    asked[CHANNEL_WORDS - 1] = (word)(plans.asked = lacks_room ? NULL : launch);
    answer = channel_exchange(HELPER, name, asked);
    plans.asked = NULL;
  }
  channel_leave();
  errno = error;
  return answer;
}
