/* What the stub HIP runtime and the stub CUDA driver share; the `stub` package is their other end.

   Define _GNU_SOURCE first, and `forward` and `tell` after. stub/library.py writes exports.h, which has a FORWARD for each
   exported function that the includer does not define. */

#include "channel.h"

enum { SUCCESS = 0, INVALID_VALUE = 1, NOT_READY = 600, UNKNOWN = 999 };

static int forward(const char *name, const word *words);
/* As `forward`, but it waits for no host function, and keeps no error. */
static int tell(const char *name, const word *words);

/* Sanitizers would take seconds over these hundreds, which only copy their arguments. */
#define FORWARD(name)                                                                 \
  __attribute__((no_sanitize("address", "undefined"))) int name(CHANNEL_PARAMETERS) { \
    return forward(#name, WORDS(CHANNEL_ARGUMENTS));                                  \
  }

/* Host functions run in order, each on a thread of its own, as one may need a lock that the caller holds. */

static __thread int is_callback;

static struct {
  pthread_mutex_t lock;
  pthread_cond_t changed;
  word begun, ended;
} callbacks = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

struct callback { word turn, function, arguments[3]; };

static void await_callbacks(word count) {
  pthread_mutex_lock(&callbacks.lock);
  while (callbacks.ended < count) pthread_cond_wait(&callbacks.changed, &callbacks.lock);
  pthread_mutex_unlock(&callbacks.lock);
}

static void *run_callback(void *given) {
  struct callback *own = given;
  is_callback = 1;
  await_callbacks(own->turn);
  ((void (*)(word, word, word))own->function)(own->arguments[0], own->arguments[1], own->arguments[2]);
  pthread_mutex_lock(&callbacks.lock);
  callbacks.ended++;
  pthread_cond_broadcast(&callbacks.changed);
  pthread_mutex_unlock(&callbacks.lock);
  free(own);
  return NULL;
}

static void start_callback(word function, word first, word second, word third) {
  struct callback *own = malloc(sizeof *own);
  *own = (struct callback){__atomic_fetch_add(&callbacks.begun, 1, __ATOMIC_SEQ_CST), function, {first, second, third}};
  pthread_t thread;
  if (pthread_create(&thread, NULL, run_callback, own)) run_callback(own), is_callback = 0;
  else pthread_detach(thread);
}

/* A call comes after the host functions before it. A query does not wait for them, and gets false. */
static int has_awaited_callbacks(const char *name) {
  word begun = __atomic_load_n(&callbacks.begun, __ATOMIC_SEQ_CST);
  if (is_callback || __atomic_load_n(&callbacks.ended, __ATOMIC_SEQ_CST) >= begun) return 1;
  if (strstr(name, "Query")) return 0;
  await_callbacks(begun);
  return 1;
}

/* The helper answers NOT_READY for a function that a capture has taken. */
static int add_callback(const char *name, word stream, word function, word first, word second, word third) {
  int status = function ? tell(name, WORDS(stream, function, first)) : INVALID_VALUE;
  if (!status) start_callback(function, first, second, third);
  return status == NOT_READY ? SUCCESS : status;
}

/* A replay stops at each host function of its graph. The number tells the helper which replay is to go on. */
struct pause { word function, data, number; const char *name; };

static int resume_graph(struct pause *pause) {
  pause->function = 0;
  return tell(pause->name, WORDS(0, 0, (word)pause));
}

static void finish_graph(struct pause *pause) {
  while (!resume_graph(pause) && pause->function) ((void (*)(word))pause->function)(pause->data);
  free(pause);
}

static int do_callbacks_end_soon(void) {
  struct timespec limit;
  clock_gettime(CLOCK_REALTIME, &limit);
  limit.tv_sec++;
  pthread_mutex_lock(&callbacks.lock);
  int is_late = 0;
  while (callbacks.ended < __atomic_load_n(&callbacks.begun, __ATOMIC_SEQ_CST) && !is_late)
    is_late = pthread_cond_timedwait(&callbacks.changed, &callbacks.lock, &limit);
  pthread_mutex_unlock(&callbacks.lock);
  return !is_late;
}

/* The kernels stay on the caller's thread, and so in its ranges, unless a host function seems to wait for the caller. */
static int launch_graph(const char *name, word graph, word stream) {
  struct pause pause = {.name = name};
  has_awaited_callbacks(name);
  int status = tell(name, WORDS(graph, stream, (word)&pause));
  for (; !status && pause.function; status = resume_graph(&pause)) {
    start_callback(pause.function, pause.data, 0, 0);
    if (do_callbacks_end_soon()) continue;
    start_callback((word)finish_graph, (word)memcpy(malloc(sizeof pause), &pause, sizeof pause), 0, 0);
    break;
  }
  return status;
}

/* A function of this library, whatever else the program has under its name. */
static void *own_function(const char *name) {
  Dl_info own;
  dladdr(&callbacks, &own);
  void *found = dlsym(dlopen(own.dli_fname, RTLD_LAZY | RTLD_NOLOAD), name);
  dlerror();
  return found;
}
