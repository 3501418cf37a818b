/* Opens ranges with both ROCTx libraries and with NVTX. For each launch it prints the ranges that it is in, and the
   state of capture. It also prints what ROCTx returns. Its argument is the path of AMD's libroctx64. */

#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <rocprofiler-sdk-roctx/roctx.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int launch(void);
void roctxRegisterTracerCallback(int (*)(uint32_t, uint32_t, void *));

static const char *state = "start";
static uint64_t handed_over;

#define SHOW(call) printf("%s gives %ld\n", #call, (long)(call))
#define IN(library, name) ((__typeof__(name) *)dlsym(library, #name))

static void inside(const char *ranges) {
  assert(launch() == 0);
  printf("launch %s [%s]\n", state, ranges);
}

static void in_thread(void *(*function)(void *)) {
  pthread_t thread;
  pthread_create(&thread, NULL, function, NULL);
  pthread_join(thread, NULL);
}

static void *outside(void *none) { return inside(""), none; }
static void *stop(void *none) { return roctxRangeStop(handed_over), none; }

static void *leave_open(void *none) {
  IN(dlopen("librocprofiler-sdk-roctx.so.1", RTLD_NOW), roctxNameOsThread)("worker");
  SHOW(roctxRangePop());
  SHOW(roctxRangePush("never popped"));
  handed_over = roctxRangeStart("outlives its thread");
  return inside("never popped|outlives its thread"), none;
}

static int trace(uint32_t domain, uint32_t operation, void *data) {
  const char *message = *(const char **)data;
  return printf("traced %u %u %s %lu\n", domain, operation, message ? message : "-", ((uint64_t *)data)[1]);
}

static void forking(void) {
  roctxRangePush("before the fork");
  if (!fork()) {
    SHOW(roctxRangePush("child"));
    inside("before the fork|child");
    exit(0);
  }
  wait(NULL);
  SHOW(roctxRangePop());
}

static void roctx(const char *path) {
  void *old = dlopen(path, RTLD_NOW), *new = dlopen("librocprofiler-sdk-roctx.so.1", RTLD_NOW);
  char label[] = "linked";
  SHOW(roctxRangePop());
  SHOW(roctxRangePush(label));
  label[0] = 'X';
  SHOW(IN(new, roctxRangePushA)("new"));
  SHOW(IN(old, roctxRangePushA)("opened"));
  inside("linked|new|opened");
  in_thread(outside);
  SHOW(roctxRangePop());
  SHOW(IN(old, roctxRangePop)());
  SHOW(roctxRangePop());
  inside("new");
  SHOW(handed_over = roctxRangeStart("overlaps"));
  SHOW(IN(new, roctxRangeStartA)("never stopped"));
  SHOW(IN(new, roctxRangePop)());
  inside("overlaps|never stopped");
  in_thread(stop);
  roctxRangeStop(handed_over), roctxRangeStop(0), roctxRangeStop(12345);
  inside("never stopped");
  IN(new, roctxRangeStop)(1);
  in_thread(leave_open);
  in_thread(outside);
  stop(NULL);
  SHOW(roctxRangePush(NULL));
  SHOW(roctxRangePush("\xff"));
  inside("|\\xff");
  roctxRangePop(), roctxRangePop();
  roctxRegisterTracerCallback(trace);
  roctxMark("moment"), roctxRangePush("heard"), roctxRangePop(), roctxRangeStop(roctxRangeStart("heard too"));
  roctxRegisterTracerCallback(NULL);
  SHOW(dlsym(old, "roctxProfilerPause") != NULL);
}

static void pausing(void) {
  roctx_thread_id_t own;
  SHOW(roctxGetThreadId(&own));
  assert(own == (uint64_t)gettid());
  roctxRangePush("solve");
  SHOW(roctxProfilerPause(0) + roctxProfilerPause(0));
  state = "paused", inside("solve"), in_thread(outside);
  SHOW(roctxProfilerResume(own));
  in_thread(outside), state = "resumed", inside("solve");
  roctxProfilerResume(0), roctxProfilerPause(own);
  in_thread(outside), state = "paused", inside("solve");
  roctxProfilerResume(0);
  state = "resumed", inside("solve");
  roctxRangePop();
}

/* With no tool, NVTX keeps no levels. */
#define LEVEL(call, level) assert((call) == (getenv("NVTX_INJECTION64_PATH") ? level : NVTX_NO_PUSH_POP_TRACKING))

static void nvtx(void) {
  nvtxDomainHandle_t mesh = nvtxDomainCreateA("mesh"), wide = nvtxDomainCreateW(L"maillé");
  nvtxEventAttributes_t event = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  LEVEL(nvtxRangePop(), -1);
  LEVEL(nvtxRangePushA("bytes"), 0);
  LEVEL(nvtxRangePushW(L"é→😀"), 1);
  event.messageType = NVTX_MESSAGE_TYPE_REGISTERED, event.message.registered = nvtxDomainRegisterStringA(mesh, "known");
  LEVEL(nvtxDomainRangePushEx(mesh, &event), 0);
  event.message.registered = nvtxDomainRegisterStringW(wide, L"connu");
  nvtxRangeId_t started = nvtxDomainRangeStartEx(wide, &event);
  event.messageType = NVTX_MESSAGE_TYPE_UNICODE, event.message.unicode = L"wide";
  LEVEL(nvtxRangePushEx(&event), 2);
  inside("bytes|é→😀|mesh:known|maillé:connu|wide");
  LEVEL(nvtxDomainRangePop(NULL), 2);
  LEVEL(nvtxDomainRangePop(wide), -1);
  LEVEL(nvtxDomainRangePop(nvtxDomainCreateA("mesh")), 0);
  nvtxDomainRangeEnd(wide, started), nvtxDomainDestroy(wide);
  nvtxRangePop(), nvtxRangePop();
  event.messageType = NVTX_MESSAGE_TYPE_ASCII, event.message.ascii = "event";
  nvtxRangeId_t ids[] = {nvtxRangeStartA("a"), nvtxRangeStartW(L"w"), nvtxRangeStartEx(&event)};
  nvtxRangeEnd(ids[1]);
  inside("a|event");
  nvtxRangeEnd(ids[0]), nvtxRangeEnd(ids[2]);
  nvtxMarkA("moment"), nvtxMarkW(L"moment"), nvtxMarkEx(&event), nvtxDomainMarkEx(mesh, &event);
  nvtxNameOsThreadW(gettid(), L"main");
}

static void *churn(void *none) {
  char label[1001] = {0};
  memset(label, 'x', 1000);
  for (int at = 0; at < 200000; at++) roctxRangeStop(roctxRangeStart(label)), roctxRangePush(label), roctxRangePop();
  return none;
}

/* More than the timeline has room for, and then an end with no warning. */
static void flood(void) {
  pthread_t threads[3];
  for (int at = 0; at < 3; at++) pthread_create(threads + at, NULL, churn, NULL);
  for (int at = 0; at < 3; at++) pthread_join(threads[at], NULL);
  roctxRangePush("late");
  inside("late");
  raise(SIGKILL);
}

int main(int count, char **words) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  if (count == 1) flood();
  forking(), inside(""), roctx(words[1]), nvtx(), pausing();
  roctxRangePush("open at the end");
}
