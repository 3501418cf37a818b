/* The ROCTx library. Under laneprobe it tells the tracker of each call; otherwise it only keeps count.

   It needs no file but its headers, and builds as C or C++. With ROCTX_OLD it has just what AMD's libroctx64 has. */

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#pragma GCC visibility push(default)
#include "include/roctracer/roctx.h"
#pragma GCC visibility pop

static struct {
  int (*push)(uintptr_t, const char *);
  int (*pop)(uintptr_t);
  uint64_t (*start)(uintptr_t, const char *);
  void (*stop)(uintptr_t, uint64_t);
  void (*mark)(const char *);
  void (*name_thread)(uint32_t, const char *);
  void (*pause)(uint64_t, int);
} tracker;

static void *library;
static __thread int depth;
static uint64_t last_id;

/* At load, since a first call that waited for the loader's lock could deadlock with another library's constructor. */
__attribute__((constructor(101))) static void find_tracker(void) {
  const char *path = getenv("LANEPROBE_RANGES");
  int error = errno;
  if (path && !(library = dlopen(path, RTLD_NOW))) fprintf(stderr, "laneprobe: no ROCTx ranges: %s\n", dlerror());
#define FIND(name) tracker.name = (__typeof__(tracker.name))(uintptr_t)dlsym(library, "laneprobe_range_" #name)
  if (library) FIND(push), FIND(pop), FIND(start), FIND(stop), FIND(mark), FIND(name_thread), FIND(pause);
  errno = error;
}

enum operation { MARK, PUSH, POP, START, STOP };

#ifdef ROCTX_OLD
enum { SOURCE = 0, TRACER_DOMAIN = 6 };

/* Tools that are built on roctracer, such as PyTorch's profiler, go on hearing of each call. */
static int (*tracer)(uint32_t domain, uint32_t operation, void *data);

void roctxRegisterTracerCallback(int (*callback)(uint32_t, uint32_t, void *)) {
  __atomic_store_n(&tracer, callback, __ATOMIC_RELAXED);
}

static void trace(enum operation operation, const char *message, uint64_t id) {
  struct { const char *message; uint64_t id; } data = {message, id};
  __typeof__(tracer) callback = __atomic_load_n(&tracer, __ATOMIC_RELAXED);
  if (callback) callback(TRACER_DOMAIN, operation, &data);
}
#else
enum { SOURCE = 1 };
#define trace(operation, message, id) (void)0
#endif

uint32_t roctx_version_major(void) { return ROCTX_VERSION_MAJOR; }
uint32_t roctx_version_minor(void) { return ROCTX_VERSION_MINOR; }

void roctxMarkA(const char *message) {
  trace(MARK, message, 0);
  if (library) tracker.mark(message);
}

int roctxRangePushA(const char *message) {
  trace(PUSH, message, 0);
  return library ? tracker.push(SOURCE, message) : depth++;
}

int roctxRangePop(void) {
  trace(POP, NULL, 0);
  return library ? tracker.pop(SOURCE) : depth ? --depth : -1;
}

roctx_range_id_t roctxRangeStartA(const char *message) {
  uint64_t id = library ? tracker.start(SOURCE, message) : __atomic_add_fetch(&last_id, 1, __ATOMIC_RELAXED);
  trace(START, message, id);
  return id;
}

void roctxRangeStop(roctx_range_id_t id) {
  trace(STOP, NULL, id);
  if (library) tracker.stop(SOURCE, id);
}

#ifndef ROCTX_OLD
int roctxGetThreadId(roctx_thread_id_t *thread) {
  if (thread) *thread = (roctx_thread_id_t)syscall(SYS_gettid);
  return 0;
}

int roctxProfilerPause(roctx_thread_id_t thread) {
  if (library) tracker.pause(thread, 1);
  return 0;
}

int roctxProfilerResume(roctx_thread_id_t thread) {
  if (library) tracker.pause(thread, 0);
  return 0;
}

int roctxNameOsThread(const char *name) {
  if (library) tracker.name_thread((uint32_t)syscall(SYS_gettid), name);
  return 0;
}

int roctxNameHsaAgent(const char *name, const struct hsa_agent_s *agent) { return (void)name, (void)agent, 0; }
int roctxNameHipDevice(const char *name, int device) { return (void)name, (void)device, 0; }
int roctxNameHipStream(const char *name, const struct ihipStream_t *stream) { return (void)name, (void)stream, 0; }
#endif
