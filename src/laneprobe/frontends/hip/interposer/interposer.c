/* Preloaded into a HIP program on an AMD GPU. It tells the helper process of code and memory, and hands it launches.

   Its symbols have no versions, so they answer a reference to any version of the runtime's. Arguments pass as the words
   that hold them, which only launches.py takes apart. */

#define _GNU_SOURCE
#define HELPER "LANEPROBE_INTERPOSER"
#include <link.h>

#include "interposing.h"

enum { HIP_SUCCESS, HIP_ERROR_NOT_FOUND = 500 };

/* The runtime's calls of its own functions are not the program's. */
static __thread int is_in_runtime;

static int name_runtime(struct dl_phdr_info *library, size_t size, void *path) {
  const char *slash = strrchr(library->dlpi_name, '/');
  if (strncmp(slash ? slash + 1 : library->dlpi_name, "libamdhip64", 11)) return 0;
  *(const char **)path = library->dlpi_name;
  return 1;
}

/* RTLD_NEXT does not see a runtime that came with a plugin, such as a Python extension. */
void *laneprobe_runtime_function(const char *name) {
  void *found = dlsym(RTLD_NEXT, name), *runtime;
  const char *path;
  if (!found && dl_iterate_phdr(name_runtime, &path) && (runtime = dlopen(path, RTLD_LAZY | RTLD_NOLOAD)))
    found = dlsym(runtime, name);
  dlerror();
  return found;
}

static int takes_all(void) { return 1; }

static word in_runtime(function real, const word *words) {
  is_in_runtime++;
  word result = run(real, words);
  is_in_runtime--;
  return result;
}

/* Whether a call of the runtime succeeds. */
#define SUCCEEDS(name, ...)                                      \
  ({                                                             \
    static function found;                                       \
    if (!found) found = laneprobe_runtime_function(#name);       \
    found && (int)run(found, WORDS(__VA_ARGS__)) == HIP_SUCCESS; \
  })

static void clear_error(void) { (void)SUCCEEDS(hipGetLastError, 0); }

/* The context is the device. */
static int locate(struct launch *launch) {
  word is_capturing = 0, own = 0, stream = launch->stream;
  int is_known = SUCCEEDS(hipStreamIsCapturing, stream, (word)&is_capturing) && SUCCEEDS(hipGetDevice, (word)&launch->context) &&
                 (stream <= PER_THREAD || SUCCEEDS(hipStreamGetDevice, stream, (word)&own));
  if (!is_known) clear_error();
  return is_known && !is_capturing && (stream <= PER_THREAD || own == launch->context);
}

/* The details of a launch by hip_ext.h are its events, its flags and its size in threads, which need not fill its blocks. */
static void read_extended_launch(const char *name, struct launch *launch) {
  const word *w = launch->words;
  launch->details[0] = w[11], launch->details[1] = w[12], launch->details[2] = strstr(name, "Ext") ? (u32)w[13] : 0;
  for (int axis = 0; axis < 3; axis++) {
    word threads = launch->details[3 + axis] = launch->grid[axis], size = launch->block[axis];
    launch->grid[axis] = size ? (threads + size - 1) / size : 0;
  }
}

/* Gives 0 for a call that can have no plan. launch.py reads the same. */
static int read_launch(const char *name, struct launch *launch) {
  const word *w = launch->words;
  if (strstr(name, "Multi") || !strstr(name, "Kernel")) return 0;
  if (strstr(name, "KernelEx")) {
    const struct configuration *given = read_configured_launch(launch, strstr(name, "Drv") != NULL);
    return given && !(given->attributes && given->attribute_count);
  }
  if (strstr(name, "Module")) {
    read_module_launch(launch, strstr(name, "Cooperative") != NULL);
    if (strstr(name, "Ext") || strstr(name, "Hcc")) read_extended_launch(name, launch);
  } else {
    memcpy(launch->grid, w + 1, sizeof launch->grid), memcpy(launch->block, w + 3, sizeof launch->block);
    launch->kernel = w[0], launch->values = (void **)w[5], launch->shared_bytes = w[6], launch->stream = w[7];
    if (strstr(name, "Ext")) launch->details[0] = w[8], launch->details[1] = w[9], launch->details[2] = (u32)w[10];
  }
  if (!launch->stream && strstr(name, "_spt")) launch->stream = PER_THREAD;
  return 1;
}

static void finish(void) { ask_if_open("finish", WORDS(0)); }

/* A launch that the helper leaves to us is the last HIP call made, so hipGetLastError tells of it. */
static word launch(const char *name, function real, const word *words) {
  static int is_first = 1;
  struct launch launch = {real, words};
  word result = offer_launch(name, words, read_launch(name, &launch) ? &launch : NULL) ? HIP_SUCCESS : in_runtime(real, words);
  /* Handlers run in reverse order, so this one runs while the runtime still works. */
  if (__atomic_exchange_n(&is_first, 0, __ATOMIC_RELAXED)) atexit(finish);
  return result;
}

#define INTERPOSE(name, ...)                                                              \
  word name(CHANNEL_PARAMETERS) {                                                         \
    static function real;                                                                 \
    if (!real && !(real = laneprobe_runtime_function(#name))) return HIP_ERROR_NOT_FOUND; \
    word words[] = {CHANNEL_ARGUMENTS};                                                   \
    if (channel_is_busy || is_in_runtime) return in_runtime(real, words);                 \
    __VA_ARGS__;                                                                          \
  }
#define BEFORE(name, ...) INTERPOSE(name, __VA_ARGS__; return in_runtime(real, words))
#define RUN_THEN(...) word result = in_runtime(real, words); __VA_ARGS__; return result
#define AFTER(name, ...) INTERPOSE(name, RUN_THEN(__VA_ARGS__))
#define ON_SUCCESS(name, ...) AFTER(name, if ((int)result == HIP_SUCCESS) __VA_ARGS__)
#define LAUNCH(name) INTERPOSE(name, return launch(#name, real, words))
/* A block's size is the second word of its call. */
#define BLOCK(name, ...) INTERPOSE(name, words[1] = with_margin(w1); RUN_THEN(if (!(int)result && w0) __VA_ARGS__))
#define BLOCK_ON_GPU(name, stream) BLOCK(name, allocated_on_gpu(AT(w0), w1, stream))
#define BLOCK_ON_HOST(name) BLOCK(name, allocated(AT(w0), w1))
#define ROWS_ON_GPU(name, size) ON_SUCCESS(name, if (w0) allocated_on_gpu(AT(w0), size, NO_STREAM))
#define ADDRESSES(name, start) ON_SUCCESS(name, if (w0) allocated(start, w1))
#define FREE(name) BEFORE(name, freed(w0))
#define WAIT(name) ON_SUCCESS(name, collect())

/* These come before the program has used a GPU, so it may still fork. However many they are, they start no helper. */
AFTER(__hipRegisterFatBinary, channel_post("registered", WORDS(result, AT(w0 + 8))))
AFTER(__hipRegisterFunction, channel_post("registered_function", WORDS(w0, w1, w3)))
BEFORE(__hipUnregisterFatBinary, channel_post("unloaded", WORDS(w0)), drop_plans())
ON_SUCCESS(hipModuleLoad, ask("loaded_file", WORDS(AT(w0), w1)))
ON_SUCCESS(hipModuleLoadData, ask("loaded", WORDS(AT(w0), w1, (word)__builtin_return_address(0))))
ON_SUCCESS(hipModuleLoadDataEx, ask("loaded", WORDS(AT(w0), w1, (word)__builtin_return_address(0))))
ON_SUCCESS(hipModuleLoadFatBinary, ask("loaded", WORDS(AT(w0), w1, (word)__builtin_return_address(0))))
ON_SUCCESS(hipModuleGetFunction, ask("found_function", WORDS(w1, AT(w0), w2)))
ON_SUCCESS(hipGetFuncBySymbol, post("found_by_symbol", WORDS(AT(w0), w1)))
BEFORE(hipModuleUnload, post("unloaded", WORDS(w0)), drop_plans())
BEFORE(hipDeviceReset, ask_if_open("resetting", WORDS(0)))

BLOCK_ON_GPU(hipMalloc, NO_STREAM)
BLOCK_ON_GPU(hipExtMallocWithFlags, NO_STREAM)
BLOCK_ON_GPU(hipMallocAsync, w2)
BLOCK_ON_GPU(hipMallocFromPoolAsync, w3)
ON_SUCCESS(hipGraphAddMemAllocNode, allocated_by_node())
ON_SUCCESS(hipGraphAddNode, if (*(int *)w4 == ALLOCATING_NODE) allocated_by_node())
BLOCK_ON_HOST(hipMallocManaged)
BLOCK_ON_HOST(hipHostMalloc)
BLOCK_ON_HOST(hipHostAlloc)
BLOCK_ON_HOST(hipMallocHost)
BLOCK_ON_HOST(hipMemAllocHost)
ROWS_ON_GPU(hipMallocPitch, AT(w1) * w3)
ROWS_ON_GPU(hipMemAllocPitch, AT(w1) * w3)
/* Its extent is passed on the stack, where the seventh word starts. */
ROWS_ON_GPU(hipMalloc3D, AT(w0 + 8) * w7 * w8)
ADDRESSES(hipHostRegister, w0)
ADDRESSES(hipMemAddressReserve, AT(w0))
FREE(hipFree)
FREE(hipFreeAsync)
FREE(hipFreeHost)
FREE(hipHostFree)
FREE(hipHostUnregister)
FREE(hipMemAddressFree)

#define INSTANTIATE(name) ON_SUCCESS(name, graph_changed(#name, WORDS(AT(w0), w1)))
#define UPDATE(name) ON_SUCCESS(name, graph_changed(#name, words))
#define EACH_INSTANTIATION(DO) DO(hipGraphInstantiate) DO(hipGraphInstantiateWithFlags) DO(hipGraphInstantiateWithParams)
#define EACH_UPDATE(DO)                                                                             \
  DO(hipGraphExecUpdate) DO(hipGraphNodeSetEnabled) DO(hipGraphExecNodeSetParams)                   \
  DO(hipGraphExecKernelNodeSetParams) DO(hipGraphExecHostNodeSetParams)                             \
  DO(hipGraphExecMemcpyNodeSetParams) DO(hipGraphExecMemcpyNodeSetParams1D)                         \
  DO(hipGraphExecMemcpyNodeSetParamsFromSymbol) DO(hipGraphExecMemcpyNodeSetParamsToSymbol)         \
  DO(hipGraphExecMemsetNodeSetParams) DO(hipGraphExecChildGraphNodeSetParams)                       \
  DO(hipGraphExecEventRecordNodeSetEvent) DO(hipGraphExecEventWaitNodeSetEvent)                     \
  DO(hipDrvGraphExecMemcpyNodeSetParams) DO(hipDrvGraphExecMemsetNodeSetParams)
EACH_INSTANTIATION(INSTANTIATE)
EACH_UPDATE(UPDATE)
BEFORE(hipGraphExecDestroy, if (channel.state == CHANNEL_OPEN) graph_changed(__func__, words))

WAIT(hipDeviceSynchronize)
WAIT(hipStreamSynchronize)
WAIT(hipStreamSynchronize_spt)
WAIT(hipEventSynchronize)

#define COPY_AS(name, symbol, waits) AFTER(symbol, copied(#name, words, result); if (waits && !(int)result) collect())
#define COPY(name, waits) COPY_AS(name, name, waits) COPY_AS(name##Async, name##Async, 0)
#define COPY_ON_BOTH_STREAMS(name, waits) COPY(name, waits) COPY_AS(name, name##_spt, waits) COPY_AS(name##Async, name##Async_spt, 0)
COPY_ON_BOTH_STREAMS(hipMemcpy, 1)
COPY_ON_BOTH_STREAMS(hipMemcpy2D, 0)
COPY_ON_BOTH_STREAMS(hipMemcpy3D, 0)
COPY_ON_BOTH_STREAMS(hipMemset, 0)
COPY_ON_BOTH_STREAMS(hipMemset2D, 0)
COPY_AS(hipMemcpyWithStream, hipMemcpyWithStream, 0)
COPY(hipMemcpyDtoH, 1)
COPY(hipMemcpyHtoD, 0)
COPY(hipMemcpyDtoD, 0)
COPY(hipMemsetD8, 0)
COPY(hipMemsetD16, 0)
COPY(hipMemsetD32, 0)

/* C++ names are those of hip_ext.h, which has no extern "C". */
#define EACH_LAUNCH(DO)                                                                               \
  DO(hipLaunchKernel) DO(hipLaunchKernel_spt) DO(hipExtLaunchKernel) DO(hipLaunchKernelExC)           \
  DO(hipLaunchCooperativeKernel) DO(hipLaunchCooperativeKernel_spt) DO(hipLaunchByPtr)                \
  DO(hipModuleLaunchKernel) DO(hipModuleLaunchCooperativeKernel) DO(hipDrvLaunchKernelEx)             \
  DO(hipExtModuleLaunchKernel) DO(hipHccModuleLaunchKernel)                                           \
  DO(_Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_j) \
  DO(_Z24hipHccModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_)  \
  DO(hipLaunchCooperativeKernelMultiDevice) DO(hipExtLaunchMultiKernelMultiDevice)                    \
  DO(hipModuleLaunchCooperativeKernelMultiDevice) DO(hipGraphLaunch) DO(hipGraphLaunch_spt)
EACH_LAUNCH(LAUNCH)

/* Triton looks hipGetProcAddress itself up in the runtime, so its launches never come here. */
static void interpose_on(void **found) {
#define TRY(name) \
  if (*found == laneprobe_runtime_function(#name)) *found = name;
  EACH_LAUNCH(TRY) EACH_INSTANTIATION(TRY) EACH_UPDATE(TRY) TRY(hipGraphExecDestroy)
  TRY(hipModuleLoad) TRY(hipModuleLoadData) TRY(hipModuleLoadDataEx) TRY(hipModuleGetFunction) TRY(hipModuleUnload)
}
#define LOOKUP(name) ON_SUCCESS(name, if (AT(w1)) interpose_on((void **)w1))
LOOKUP(hipGetProcAddress)
LOOKUP(hipGetProcAddress_spt)
LOOKUP(hipGetDriverEntryPoint)
LOOKUP(hipGetDriverEntryPoint_spt)
