/* What the libraries share that stand before a GPU's runtime or driver; helper.py is their other end.

   Define _GNU_SOURCE first, and HELPER as the name of the variable that holds the helper's command. */

#include "channel.h"

#define NO_STREAM ((word)-1)
#define AT(address) (*(word *)(address))

/* Any other answer to a launch is the address of a Replay. */
enum { ANSWER_RUN_ORIGINAL, ANSWER_LAUNCHED, ANSWER_STOP };
enum { MOST_POSTED = 1 << 16, MARGIN = 256, ALLOCATING_NODE = 10 };

#include "plans.h"

/* How often the program has waited for its helper. Tests and benchmarks call it. */
word laneprobe_round_trips(void) { return channel.round_trips; }

/* Whether the library answers for all of this process's memory and kernels. */
static int takes_all(void);

static int is_in_python(void) {
  static int known;
  if (!known) known = dlsym(RTLD_DEFAULT, "Py_IsInitialized") ? 1 : -1, dlerror();
  return known > 0;
}

/* Its blocks are pools of whole pages, and its tensors are poisoned in Python. It may be imported at any time. */
static int is_in_pytorch(void) {
  static int is_found;
  if (!is_found && is_in_python()) is_found = dlopen("libc10.so", RTLD_LAZY | RTLD_NOLOAD) != NULL, dlerror();
  return is_found;
}

static int64_t heeded(int64_t answer) {
  if (answer == ANSWER_STOP) fflush(NULL), _exit(1);
  return answer;
}

static int64_t ask(const char *name, const word *words) { return heeded(channel_ask(HELPER, name, words)); }

/* Only the results of the helper's own launches need the program's help. */
static int has_results;

static void replay(word graph, const Replay *replay) {
  for (word at = 0; at < replay->step_count; at++) {
    const Step *step = &replay->steps[at];
    channel_is_busy = !step->is_interposed;
    u32 status = step->function ? run((function)step->function, step->words) : 0;
    if (status) channel_is_busy = 1, clear_error();
    channel_is_busy = 0;
    if ((status || !step->function) && ask("step_failed", WORDS(graph, at, status)) != ANSWER_LAUNCHED) return;
  }
}

/* Whether the kernel has started. If not, the program's own call is still to be made. */
static int offer_launch(const char *name, const word *words, struct launch *launch) {
  int has_asked;
  int64_t answer = heeded(launch_or_ask(name, words, launch, &has_asked));
  if (has_asked && answer == ANSWER_LAUNCHED) __atomic_store_n(&has_results, 1, __ATOMIC_RELAXED);
  if (answer > ANSWER_STOP) replay(words[0], (const Replay *)answer);
  return answer > ANSWER_RUN_ORIGINAL;
}

/* After a call that waited for the GPU. What has been measured is then kept even if the program aborts. */
static void collect(void) {
  if (__atomic_exchange_n(&has_results, 0, __ATOMIC_RELAXED) && channel.state == CHANNEL_OPEN) ask("collect", WORDS(0));
}

static void ask_if_open(const char *name, const word *words) {
  if (channel.state == CHANNEL_OPEN) ask(name, words);
}

/* It may start the helper, which a forked child cannot use. So it is only for calls that use the GPU. */
static void post(const char *name, const word *words) {
  channel_post(name, words);
  if (channel.count > MOST_POSTED && channel.state <= CHANNEL_OPEN) ask("posted", WORDS(0));
}

static void allocated(word address, word size) { post("allocated", WORDS(address, size, extents_add(address, size))); }
static void freed(word address) { extents_remove(address), post("freed", WORDS(address)); }

/* Under Sanitize blocks do not touch, or a pointer to the end of one would be taken for the start of the next. */
static word with_margin(word size) {
  return size && size + MARGIN > size && getenv("LANEPROBE_MARGINS") && !is_in_pytorch() ? size + MARGIN : size;
}

/* False for a copy or a fill of one row that stays within its allocations. */
static int may_overrun(const char *name, const word *words) {
  if (strstr(name, "2D") || strstr(name, "3D") || words[2] >> 60) return 1;
  if (!strstr(name, "Memset")) return overruns(words[0], words[2]) || overruns(words[1], words[2]);
  return overruns(words[0], words[2] * (strstr(name, "D32") ? 4 : strstr(name, "D16") ? 2 : 1));
}

/* Under Sanitize the helper checks a copy or a fill that has been made. Python's libraries raise their own errors. */
static word copied(const char *name, word *words, word status) {
  static int has_asked;
  words[CHANNEL_WORDS - 1] = (uint32_t)status;
  if (!getenv("LANEPROBE_MARGINS") || is_in_python()) return status;
  /* At the first, it records that copies are checked. */
  if (!__atomic_exchange_n(&has_asked, 1, __ATOMIC_RELAXED) || may_overrun(name, words)) ask(name, words);
  return status;
}

static int poisons(void) { return getenv("LANEPROBE_POISON") && (takes_all() || !is_in_pytorch()); }

/* A node that the program adds to a graph itself, which allocates whenever the graph is launched. */
static void allocated_by_node(void) {
  if (poisons()) ask("unfilled", WORDS(0));
}

/* The helper keeps a copy of each executable graph. Python's graphs are left whole, as its libraries fill them. */
static void graph_changed(const char *name, const word *words) {
  if (!is_in_python()) ask(name, words);
}

/* Whether the program may count on the nodes of its graphs, so that a fill must not be captured. */
#ifndef OWNS_GRAPHS
#define OWNS_GRAPHS takes_all()
#endif

/* Memory from a pool may be used only in the order of its stream. */
static void allocated_on_gpu(word address, word size, word stream) {
  allocated(address, size);
  if (poisons()) ask("poison", WORDS(address, size, stream, OWNS_GRAPHS));
}
