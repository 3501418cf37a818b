/* ROCTx, for building annotated code with no ROCm. It declares the functions of both of AMD's libraries. */

#ifndef LANEPROBE_ROCTX_H
#define LANEPROBE_ROCTX_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef uint64_t roctx_range_id_t;
typedef uint64_t roctx_thread_id_t;

struct hsa_agent_s;
struct ihipStream_t;

/* Notes a moment. */
void roctxMarkA(const char *message);

/* Nested ranges of one thread. Both give the range's level, from 0. A pop with nothing to pop gives -1. */
int roctxRangePushA(const char *message);
int roctxRangePop(void);

/* Ranges that may overlap, and that any thread may stop. Ids count from 1. */
roctx_range_id_t roctxRangeStartA(const char *message);
void roctxRangeStop(roctx_range_id_t id);

#define roctxMark(message) roctxMarkA(message)
#define roctxRangePush(message) roctxRangePushA(message)
#define roctxRangeStart(message) roctxRangeStartA(message)

/* AMD's libroctx64 lacks the functions from here on. Each gives 0. */

int roctxGetThreadId(roctx_thread_id_t *thread);

/* Stop and restart capture for one thread, or with 0 for the whole process. */
int roctxProfilerPause(roctx_thread_id_t thread);
int roctxProfilerResume(roctx_thread_id_t thread);

int roctxNameOsThread(const char *name);
int roctxNameHsaAgent(const char *name, const struct hsa_agent_s *agent);
int roctxNameHipDevice(const char *name, int device);
int roctxNameHipStream(const char *name, const struct ihipStream_t *stream);

#ifdef __cplusplus
}
#endif

#endif
