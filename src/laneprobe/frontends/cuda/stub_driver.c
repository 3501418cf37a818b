/* A stub libcuda. It keeps the contexts and each thread's stack of them, and hands other calls to driver/server.py.

   A function's versions (`_v2`) and its forms for per-thread streams (`_ptsz`) are one function here, unless this file
   or stub_driver.py keeps them apart. That gives it those names. */

#define _GNU_SOURCE
#include "stub.h"

enum { INVALID_DEVICE = 101, INVALID_CONTEXT = 201, INVALID_HANDLE = 400, NOT_FOUND = 500 };
enum { DEEPEST_STACK = 64, MOST_STORED = 64, PER_THREAD = 2 };

/* Each copy of CUDA's runtime stores its own state in a context, and is called when that is destroyed. */
struct stored { word key, value; void (*destroy)(void *context, word key, word value); };
struct context { int references, is_active; unsigned flags; struct stored stored[MOST_STORED]; };

static struct context primary;
static pthread_mutex_t contexts_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static __thread struct context *stack[DEEPEST_STACK];
static __thread int depth;

static struct context *current(void) { return depth ? stack[depth - 1] : NULL; }

/* No function of the driver has so many parameters, so the last word is free for the thread's context. */
static int tell(const char *name, const word *given) {
  word words[CHANNEL_WORDS];
  memcpy(words, given, sizeof words);
  words[CHANNEL_WORDS - 1] = (word)current();
  int status = channel_ask("LANEPROBE_STUB_DRIVER_HELPER", name, words);
  return status == CHANNEL_LOST ? UNKNOWN : status;
}

static __attribute__((noinline)) int forward(const char *name, const word *words) {
  return has_awaited_callbacks(name) ? tell(name, words) : NOT_READY;
}

#include "exports.h"

#define GIVE(out, value) ((out) ? *(out) = (value), SUCCESS : INVALID_VALUE)

int cuDriverGetVersion(int *version) { return GIVE(version, VERSION); }

int cuGetProcAddress_v2(const char *name, void **function, int version, word flags, int *status) {
  static const struct { const char *name; int since; const char *symbol; } changed[] = {
      {"cuCtxCreate", 11040, "cuCtxCreate_v3"},
      {"cuCtxCreate", 12050, "cuCtxCreate_v4"},
      {"cuGetProcAddress", 12000, "cuGetProcAddress_v2"},
      {"cuGraphAddDependencies", 12030, "cuGraphAddDependencies_v2"},
      {"cuGraphAddNode", 12030, "cuGraphAddNode_v2"},
      {"cuGraphExecUpdate", 12000, "cuGraphExecUpdate_v2"},
      {"cuGraphGetEdges", 12030, "cuGraphGetEdges_v2"},
      {"cuGraphKernelNodeGetParams", 12000, "cuGraphKernelNodeGetParams_v2"},
      {"cuGraphNodeGetDependencies", 12030, "cuGraphNodeGetDependencies_v2"},
      {"cuGraphNodeGetDependentNodes", 12030, "cuGraphNodeGetDependentNodes_v2"},
      {"cuGraphRemoveDependencies", 12030, "cuGraphRemoveDependencies_v2"},
      {"cuStreamGetCaptureInfo", 11030, "cuStreamGetCaptureInfo_v2"},
      {"cuStreamGetCaptureInfo", 12030, "cuStreamGetCaptureInfo_v3"},
      {"cuStreamUpdateCaptureDependencies", 12030, "cuStreamUpdateCaptureDependencies_v2"},
      {"cuStreamGetCtx", 12050, "cuStreamGetCtx_v2"},
  };
  if (!name || !function) return INVALID_VALUE;
  const char *symbol = name;
  for (size_t at = 0; at < sizeof changed / sizeof *changed; at++)
    if (!strcmp(name, changed[at].name) && version >= changed[at].since) symbol = changed[at].symbol;
  char whole[128];
  snprintf(whole, sizeof whole, "%s%s", symbol, flags & PER_THREAD ? "_ptsz" : "");
  *function = strncmp(name, "cu", 2) ? NULL : own_function(whole);
  if (status) *status = !*function;
  return SUCCESS;
}

int cuGetProcAddress(const char *name, void **function, int version, word flags) {
  int status = cuGetProcAddress_v2(name, function, version, flags, NULL);
  return status ? status : *function ? SUCCESS : NOT_FOUND;
}

/* A child that was forked also ends through the runtime's exit handlers, which is no use of the GPU. */
static int clean_up(const char *name, word handle) {
  return channel.state == CHANNEL_OPEN ? forward(name, WORDS(handle)) : SUCCESS;
}

int cuLibraryUnload(word library) { return clean_up(__func__, library); }
int cuModuleUnload(word module) { return clean_up(__func__, module); }

/* Contexts */

static int activate(struct context *context) {
  pthread_mutex_lock(&contexts_lock);
  int status = context->is_active ? SUCCESS : forward("context_created", WORDS((word)context));
  context->is_active = !status;
  context->references += !status;
  pthread_mutex_unlock(&contexts_lock);
  return status;
}

/* Its record stays, as other threads may have it on their stacks. */
static int destroy(struct context *context) {
  if (!context || !__atomic_exchange_n(&context->is_active, 0, __ATOMIC_SEQ_CST)) return INVALID_CONTEXT;
  for (struct stored *place = context->stored; place < context->stored + MOST_STORED; place++) {
    struct stored was = *place;
    *place = (struct stored){0};
    if (was.destroy) was.destroy(context, was.key, was.value);
  }
  return clean_up("context_destroyed", (word)context);
}

int cuCtxGetCurrent(struct context **out) { return GIVE(out, current()); }

int cuCtxPushCurrent(struct context *context) {
  if (!context || depth == DEEPEST_STACK) return INVALID_VALUE;
  stack[depth++] = context;
  return SUCCESS;
}

int cuCtxPopCurrent(struct context **out) {
  if (out) *out = current();
  return depth ? depth--, SUCCESS : INVALID_CONTEXT;
}

int cuCtxSetCurrent(struct context *context) {
  cuCtxPopCurrent(NULL);
  return context ? cuCtxPushCurrent(context) : SUCCESS;
}

int cuCtxCreate(struct context **out, unsigned flags, int device) {
  if (!out || device) return out ? INVALID_DEVICE : INVALID_VALUE;
  (*out = calloc(1, sizeof **out))->flags = flags;
  int status = activate(*out);
  return status ? status : cuCtxPushCurrent(*out);
}

int cuCtxCreate_v3(struct context **out, word affinities, int count, unsigned flags, int device) {
  return cuCtxCreate(out, flags, device);
}

int cuCtxCreate_v4(struct context **out, word parameters, unsigned flags, int device) {
  return cuCtxCreate(out, flags, device);
}

int cuCtxDestroy(struct context *context) {
  int status = context == &primary ? INVALID_CONTEXT : destroy(context);
  if (!status && context == current()) depth--;
  return status;
}

int cuCtxGetFlags(unsigned *out) { return current() ? GIVE(out, current()->flags) : INVALID_CONTEXT; }
int cuCtxSetFlags(unsigned flags) { return current() ? current()->flags = flags, SUCCESS : INVALID_CONTEXT; }

int cuCtxGetId(struct context *context, word *out) {
  return context || (context = current()) ? GIVE(out, (word)context) : INVALID_CONTEXT;
}

int cuCtxGetApiVersion(struct context *context, unsigned *out) {
  return context || current() ? GIVE(out, 3020) : INVALID_CONTEXT;
}

int cuStreamGetCtx(word stream, struct context **out) { return current() ? GIVE(out, current()) : INVALID_CONTEXT; }

int cuStreamGetCtx_v2(word stream, struct context **out, word *green) {
  if (green) *green = 0;
  return cuStreamGetCtx(stream, out);
}

static int find_primary(struct context **out, int device) { return device ? INVALID_DEVICE : GIVE(out, &primary); }

int cuDevicePrimaryCtxRetain(struct context **out, int device) {
  int status = find_primary(out, device);
  return status ? status : activate(&primary);
}

int cuDevicePrimaryCtxRelease(int device) {
  if (device) return INVALID_DEVICE;
  pthread_mutex_lock(&contexts_lock);
  int references = primary.references;
  primary.references -= references > 0;
  pthread_mutex_unlock(&contexts_lock);
  if (references == 1) destroy(&primary);
  return references ? SUCCESS : INVALID_CONTEXT;
}

int cuDevicePrimaryCtxReset(int device) { return device ? INVALID_DEVICE : (destroy(&primary), SUCCESS); }

int cuDevicePrimaryCtxSetFlags(int device, unsigned flags) {
  return device ? INVALID_DEVICE : (primary.flags = flags, SUCCESS);
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) {
  return device ? INVALID_DEVICE : GIVE(flags, primary.flags) | GIVE(is_active, primary.is_active);
}

/* Host functions */

#define HOST_FUNCTION(...) add_callback(__func__, stream, __VA_ARGS__)
int cuLaunchHostFunc(word stream, word function, word data) { return HOST_FUNCTION(function, data, 0, 0); }
int cuLaunchHostFunc_ptsz(word stream, word function, word data) { return HOST_FUNCTION(function, data, 0, 0); }
int cuStreamAddCallback(word stream, word call, word data) { return HOST_FUNCTION(call, stream, 0, data); }
int cuStreamAddCallback_ptsz(word stream, word call, word data) { return HOST_FUNCTION(call, stream, 0, data); }
int cuGraphLaunch(word graph, word stream) { return launch_graph(__func__, graph, stream); }
int cuGraphLaunch_ptsz(word graph, word stream) { return launch_graph(__func__, graph, stream); }

/* Export tables: the undocumented functions without which CUDA's runtime does not start. */

static struct stored *stored_under(struct context *context, word key) {
  if (!context) context = current();
  for (int at = 0; context && at < MOST_STORED; at++)
    if (context->stored[at].key == key) return &context->stored[at];
  return NULL;
}

static int store(struct context *context, word key, word value, void *destroy) {
  pthread_mutex_lock(&contexts_lock);
  struct stored *place = stored_under(context, key);
  if (place || (place = stored_under(context, 0))) *place = (struct stored){key, value, destroy};
  pthread_mutex_unlock(&contexts_lock);
  return place ? SUCCESS : INVALID_CONTEXT;
}

static int unstore(struct context *context, word key) {
  struct stored *place = stored_under(context, key);
  if (place) *place = (struct stored){0};
  return SUCCESS;
}

static int find_stored(word *out, struct context *context, word key) {
  struct stored *place = stored_under(context, key);
  return place ? GIVE(out, place->value) : context || current() ? INVALID_HANDLE : INVALID_CONTEXT;
}

/* The runtime looks up in these whether a profiler wants to hear of a call. */
static uint32_t subscriptions[1024];
static void call_subscriptions(void **out, size_t *count) { *out = subscriptions, *count = 1024; }
static void other_subscriptions(void **out, size_t *count) { *out = subscriptions, *count = 14; }

static int succeed(void) { return SUCCESS; }
static int check_context(word context, uint32_t *out) { return GIVE(out, 0); }
static int load_module(word out, word image) { return forward("cuModuleLoadData", WORDS(out, image)); }
static int load_fat_binary(word image, word out) { return load_module(out, image); }
static int lacking(void) { return forward("private_call", WORDS((word)__builtin_return_address(0))); }
static int identify(unsigned version, word seconds, word out);

/* Most begin with their size in bytes. */
#define TABLE(length, ...) {[0] = (void *)(8 * length), [1 ... length - 1] = lacking, __VA_ARGS__}
static void *runtime_table[] = TABLE(13, [1] = load_module, [2] = find_primary, [6] = load_module, [7] = succeed,
                                     [8] = load_fat_binary, [12] = succeed);
static void *identity_table[] = TABLE(3, [1] = identify);
static void *subscriptions_table[] = TABLE(7, [2] = call_subscriptions, [6] = other_subscriptions);
static void *tools_table[] = TABLE(4);
static void *checks_table[] = TABLE(4, [2] = check_context, [3] = succeed);
static void *storage_table[] = {store, unstore, find_stored, lacking};

static int identify(unsigned version, word seconds, word out) {
  word tables[] = {(word)runtime_table, (word)identity_table, (word)identify};
  return forward("identify", WORDS(version, seconds, out, pthread_self(), (word)tables));
}

int cuGetExportTable(void **out, const char *uuid) {
  static const struct { char uuid[17]; void *table; } tables[] = {
      {"\x6b\xd5\xfb\x6c\x5b\xf4\xe7\x4a\x89\x87\xd9\x39\x12\xfd\x9d\xf9", runtime_table},
      {"\xd4\x08\x20\x55\xbd\xe6\x70\x4b\x8d\x34\xba\x12\x3c\x66\xe1\xf2", identity_table},
      {"\xa0\x94\x79\x8c\x2e\x74\x2e\x74\x93\xf2\x08\x00\x20\x0c\x0a\x66", subscriptions_table},
      {"\x42\xd8\x5a\x81\x23\xf6\xcb\x47\x82\x98\xf6\xe7\x8a\x3a\xec\xdc", tools_table},
      {"\x26\x3e\x88\x60\x7c\xd2\x61\x43\x92\xf6\xbb\xd5\x00\x6d\xfa\x7e", checks_table},
      {"\xc6\x93\x33\x6e\x11\x21\xdf\x11\xa8\xc3\x68\xf3\x55\xd8\x95\x93", storage_table},
  };
  if (!out || !uuid) return INVALID_VALUE;
  *out = NULL;
  int status = forward("export_table", WORDS((word)__builtin_return_address(0)));
  if (status) return status;
  for (size_t at = 0; at < sizeof tables / sizeof *tables; at++)
    if (!memcmp(uuid, tables[at].uuid, 16)) return GIVE(out, tables[at].table);
  return INVALID_VALUE;
}
