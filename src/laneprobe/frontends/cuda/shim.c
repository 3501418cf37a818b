/* Preloaded into a program on an NVIDIA GPU. It tells the helper process of code and memory, and hands it launches.

   A program may link the driver, ask `dlsym` for its functions, or ask `cuGetProcAddress`, as CUDA's runtime does. Each
   way leads here. Arguments pass as the words that hold them, which only the helper takes apart. */

#define _GNU_SOURCE
#define HELPER "LANEPROBE_CUDA"
#define OWNS_GRAPHS !is_in_python()
#include "interposing.h"
#include "nvrtc.h"

#define WRAPPER "\xb1\x43\x62\x46"
#define FAT "\x50\xed\x55\xba"

enum { CUDA_SUCCESS, CUDA_ERROR_NOT_FOUND = 500, LEGACY = 1 };
enum { KEPT_HANDLES = 1 << 14, PRELINKED = 2 };
enum { ATTRIBUTE_BYTES = 72, COOPERATIVE = 2, CLUSTER = 4 };

static int has_finished;

void *laneprobe_driver_function(const char *name) {
  static void *driver;
  if (!driver) driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  void *found = driver ? loaders_dlsym()(driver, name) : NULL;
  dlerror();
  return found;
}

/* Whether a call of the driver succeeds. */
#define SUCCEEDS(name, ...)                                 \
  ({                                                        \
    static function found;                                  \
    if (!found) found = laneprobe_driver_function(#name);   \
    found && (int)run(found, WORDS(__VA_ARGS__)) == CUDA_SUCCESS; \
  })

/* With PyTorch, Triton's frontend measures its own kernels and counts those of libraries, which must not wait for us.
   Looking for PyTorch is slow, so that is done only when code is loaded or memory is allocated. */
static int has_pytorch;
static int takes_all(void) { return !has_pytorch; }

/* The handles whose code has PTX. One that finds no place here is merely asked about. */
static word handles[KEPT_HANDLES];
static char has_ptx[KEPT_HANDLES];
static int are_handles_full;

static char *mark_of(word handle, int adds) {
  for (word step = 0, at = handle * 0x9E3779B97F4A7C15 >> 32; step < 64; step++, at++) {
    word held = 0, *place = &handles[at % KEPT_HANDLES];
    if (adds) __atomic_compare_exchange_n(place, &held, handle, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    if (*place == handle) return &has_ptx[at % KEPT_HANDLES];
    if (!*place) return NULL;
  }
  are_handles_full |= adds;
  return NULL;
}

static int is_wanted(word handle) {
  char *mark = takes_all() ? NULL : mark_of(handle, 0);
  return mark ? *mark : takes_all() || are_handles_full;
}

static int want(word handle, int wanted) {
  char *mark = mark_of(handle, wanted);
  if (mark) *mark = wanted;
  return wanted;
}

/* A cubin with line information holds its PTX, in a section of this name. The engine's own kernels do not count. */
static int cubin_has_ptx(const char *image) {
  const Elf64_Ehdr header = *(const Elf64_Ehdr *)memcpy(&(Elf64_Ehdr){0}, image, sizeof header);
  Elf64_Shdr names;
  memcpy(&names, image + header.e_shoff + header.e_shstrndx * sizeof names, sizeof names);
  const char *list = image + names.sh_offset;
  return memmem(list, names.sh_size, ".nv_debug_ptx_txt", 17) && !memmem(list, names.sh_size, ".text.laneprobe_", 16);
}

/* Whether an image may hold PTX that this GPU can run, and with PyTorch line information too. fatbin.py has the layout. */
static int may_hold_ptx(const char *image) {
  const char *capability = getenv("LANEPROBE_CAPABILITY");
  if (!memcmp(image, WRAPPER, 4)) {
    for (const char **part = image[4] == PRELINKED ? (const char **)AT(image + 16) : NULL; part && *part; part++)
      if (may_hold_ptx(*part)) return 1;
    image = (const char *)AT(image + 8);
  }
  if (!memcmp(image, ELFMAG, SELFMAG)) return cubin_has_ptx(image);
  if (memcmp(image, FAT, 4)) return takes_all() || strstr(image, ".loc");
  for (const char *entry = image + 16, *end = entry + AT(image + 8); entry < end && capability;) {
    uint32_t fields[10];
    memcpy(fields, entry, sizeof fields);
    int has_lines = memmem(entry, fields[1], "line-info", 9) || memmem(entry, fields[1], "-g ", 3);
    if ((fields[0] & 0xFFFF) == 1 && fields[7] <= (uint32_t)atoi(capability) && (has_lines || takes_all())) return 1;
    /* A cubin has the name of its source only if it has line information. */
    if ((fields[0] & 0xFFFF) == 2 && fields[7] / 10 == (uint32_t)atoi(capability) / 10 && fields[9]) return 1;
    if (!fields[1]) break;
    entry += fields[1] + (fields[2] | (word)fields[3] << 32);
  }
  return 0;
}

/* Triton loads its kernels, and their instrumented copies, through a module of this name. */
static int is_tritons(void *caller) { return has_pytorch && strstr(file_at(caller), "/cuda_utils."); }

/* The runtime's images stay as long as their libraries. Any other may be freed, so the helper reads it now. */
static void loaded(word handle, word image, void *caller) {
  int is_lasting = !memcmp((void *)image, WRAPPER, 4);
  int is_cubin = !memcmp((void *)image, ELFMAG, SELFMAG);
  has_pytorch = is_in_pytorch();
  if (!want(handle, !is_tritons(caller) && may_hold_ptx((char *)image))) {
    if (takes_all()) post("loaded", WORDS(handle, 0, is_lasting ? image : (word)caller, is_cubin));
  } else if (is_lasting) {
    post("loaded", WORDS(handle, image, image));
  } else {
    ask("loaded_briefly", WORDS(handle, image, (word)caller));
  }
}

static void loaded_file(word handle, const char *path) {
  char magic[4] = {0};
  has_pytorch = is_in_pytorch();
  FILE *file = takes_all() ? NULL : fopen(path, "rbe");
  int is_cubin = file && fread(magic, 4, 1, file) && !memcmp(magic, "\177ELF", 4);
  if (file) fclose(file);
  if (want(handle, !is_cubin)) ask("loaded_file", WORDS(handle, (word)path));
}

static void derived(word child, word parent, int is_kernel) {
  if (want(child, is_wanted(parent))) post("derived", WORDS(child, parent, is_kernel));
}

static void enumerated(word children, uint32_t count, word parent, int are_kernels) {
  for (uint32_t at = 0; at < count; at++) derived(AT(children + 8 * at), parent, are_kernels);
}

static void unloading(word handle) {
  if (is_wanted(handle)) post("unloaded", WORDS(handle)), drop_plans();
}

/* Many programs set an attribute to the same value before each launch. A function has no `device`. */
static word set_attribute(function real, const word *words, word kernel, word attribute, word value, const word *device) {
  if (!is_wanted(kernel)) return run(real, words);
  int before;
  int is_known = device ? SUCCEEDS(cuKernelGetAttribute, (word)&before, attribute, kernel, *device)
                        : SUCCEEDS(cuFuncGetAttribute, (word)&before, attribute, kernel);
  word result = run(real, words);
  if ((int)result == CUDA_SUCCESS && !(is_known && before == (int)value)) post("changed", WORDS(0)), drop_plans();
  return result;
}

static int locate(struct launch *launch) {
  word is_capturing = 0, current = 0, stream = launch->stream;
  if (!SUCCEEDS(cuStreamIsCapturing, stream, (word)&is_capturing) || is_capturing) return 0;
  if (!SUCCEEDS(cuStreamGetCtx, stream, (word)&launch->context)) return 0;
  return stream <= PER_THREAD || (SUCCEEDS(cuCtxGetCurrent, (word)&current) && current == launch->context);
}

static void clear_error(void) {}

/* Gives 0 for a call that can have no plan. launch.py reads the same. */
static int read_launch(const char *name, struct launch *launch) {
  if (strstr(name, "KernelEx")) {
    const struct configuration *given = read_configured_launch(launch, 1);
    if (!given) return 0;
    for (u32 at = 0; given->attributes && at < given->attribute_count; at++) {
      const u32 *attribute = (const u32 *)(given->attributes + at * ATTRIBUTE_BYTES);
      if (attribute[0] == COOPERATIVE) launch->details[0] = attribute[2];
      if (attribute[0] == CLUSTER) memcpy(launch->details + 1, attribute + 2, 3 * sizeof(u32));
    }
  } else if (strstr(name, "Kernel") && !strstr(name, "Multi")) {
    read_module_launch(launch, strstr(name, "Cooperative") != NULL);
  } else {
    return 0;
  }
  if (!launch->stream && strstr(name, "_ptsz")) launch->stream = PER_THREAD;
  return 1;
}

static void ending(void) { ask_if_open("ending", WORDS(0)); }

static void finish(void) { has_finished = 1, ending(); }

static word launch(const char *name, word kernel, function real, const word *words) {
  static int is_first = 1;
  if (!is_wanted(kernel)) return run(real, words);
  struct launch launch = {real, words};
  int has_started = offer_launch(name, words, !has_finished && read_launch(name, &launch) ? &launch : NULL);
  /* Handlers run in reverse order, so this one runs while the runtime still works. A later one may launch too. */
  if (__atomic_exchange_n(&is_first, 0, __ATOMIC_RELAXED)) atexit(finish);
  if (has_finished) ending();
  return has_started ? CUDA_SUCCESS : run(real, words);
}

static void interpose_on(const char *name, void **found);

#define BEFORE(...) __VA_ARGS__; return run(real, words)
#define ON_SUCCESS(...) word result = run(real, words); if ((int)result == CUDA_SUCCESS) { __VA_ARGS__; } return result
#define LAUNCH(kernel) return launch(__func__, kernel, real, words)
#define LOAD ON_SUCCESS(loaded(AT(w0), w1, __builtin_return_address(0)))
#define LOAD_FILE ON_SUCCESS(loaded_file(AT(w0), (char *)w1))
#define DERIVE(is_kernel) ON_SUCCESS(derived(AT(w0), w1, is_kernel))
#define UNLOAD BEFORE(unloading(w0))
#define ALLOCATE(address, size) ON_SUCCESS(allocated(address, size))
#define ALLOCATE_ON_GPU(size, stream) ON_SUCCESS(has_pytorch = is_in_pytorch(); allocated_on_gpu(AT(w0), size, stream))
#define ALLOCATE_BLOCK(stream) words[1] = with_margin(w1); ALLOCATE_ON_GPU(w1, stream)
#define ADD_NODE(about) ON_SUCCESS(if (*(int *)about == ALLOCATING_NODE) allocated_by_node())
#define INSTANTIATE ON_SUCCESS(graph_changed(__func__, WORDS(AT(w0), w1)))
#define UPDATE ON_SUCCESS(graph_changed(__func__, words))
#define DESTROYING if (channel.state == CHANNEL_OPEN) graph_changed(__func__, words)
#define FREE BEFORE(freed(w0))
#define SET(...) return set_attribute(real, words, __VA_ARGS__)
/* Sanitize's replays must know what a tensor map says. Triton, which makes one for each launch, tells them itself. */
#define ENCODE ON_SUCCESS(if (takes_all() && getenv("LANEPROBE_MARGINS")) ask("encoded", words))
#define WAIT ON_SUCCESS(collect())

/* Each has its name, the ending of its symbol, and the version and flag under which `cuGetProcAddress` gives it. */
#define BOTH_STREAMS(HOOK, name, version, body) HOOK(name, , version, LEGACY, body) HOOK(name, _ptsz, version, PER_THREAD, body)
#define COPY(name, waits) word result = copied(#name, words, run(real, words)); if (waits && !(int)result) collect(); return result
#define COPY_ON_BOTH_STREAMS(HOOK, name, ending, per_thread, waits) \
  HOOK(name, ending, 12000, LEGACY, COPY(name, waits)) HOOK(name, ending##per_thread, 12000, PER_THREAD, COPY(name, waits))
#define COPIES(HOOK, name, ending, async_ending, waits) \
  COPY_ON_BOTH_STREAMS(HOOK, name, ending, _ptds, waits) COPY_ON_BOTH_STREAMS(HOOK, name##Async, async_ending, _ptsz, 0)
#define EACH(HOOK)                                                                                        \
  HOOK(cuGetProcAddress, , 11030, LEGACY, ON_SUCCESS(interpose_on((char *)w0, (void **)w1)))            \
  HOOK(cuGetProcAddress, _v2, 12000, LEGACY, ON_SUCCESS(interpose_on((char *)w0, (void **)w1)))         \
  HOOK(cuModuleLoad, , 12000, LEGACY, LOAD_FILE)                                                          \
  HOOK(cuLibraryLoadFromFile, , 12000, LEGACY, LOAD_FILE)                                                 \
  HOOK(cuModuleLoadData, , 12000, LEGACY, LOAD)                                                           \
  HOOK(cuModuleLoadDataEx, , 12000, LEGACY, LOAD)                                                         \
  HOOK(cuModuleLoadFatBinary, , 12000, LEGACY, LOAD)                                                      \
  HOOK(cuLibraryLoadData, , 12000, LEGACY, LOAD)                                                          \
  HOOK(cuModuleGetFunction, , 12000, LEGACY, DERIVE(0))                                                   \
  HOOK(cuLibraryGetKernel, , 12000, LEGACY, DERIVE(1))                                                    \
  HOOK(cuLibraryGetModule, , 12000, LEGACY, DERIVE(0))                                                    \
  HOOK(cuKernelGetFunction, , 12000, LEGACY, DERIVE(0))                                                   \
  HOOK(cuModuleEnumerateFunctions, , 12040, LEGACY, ON_SUCCESS(enumerated(w0, w1, w2, 0)))                \
  HOOK(cuLibraryEnumerateKernels, , 12040, LEGACY, ON_SUCCESS(enumerated(w0, w1, w2, 1)))                 \
  HOOK(cuModuleUnload, , 12000, LEGACY, UNLOAD)                                                           \
  HOOK(cuLibraryUnload, , 12000, LEGACY, UNLOAD)                                                          \
  HOOK(cuFuncSetAttribute, , 12000, LEGACY, SET(w0, w1, w2, NULL))                                          \
  HOOK(cuKernelSetAttribute, , 12000, LEGACY, SET(w2, w0, w1, &w3))                                        \
  HOOK(cuTensorMapEncodeTiled, , 12000, LEGACY, ENCODE)                                                   \
  HOOK(cuCtxDestroy, , 2000, LEGACY, BEFORE(ending()))                                                    \
  HOOK(cuCtxDestroy, _v2, 12000, LEGACY, BEFORE(ending()))                                                \
  HOOK(cuDevicePrimaryCtxReset, , 7000, LEGACY, BEFORE(ending()))                                         \
  HOOK(cuDevicePrimaryCtxReset, _v2, 12000, LEGACY, BEFORE(ending()))                                     \
  HOOK(cuDevicePrimaryCtxRelease, , 7000, LEGACY, BEFORE(ending()))                                       \
  HOOK(cuDevicePrimaryCtxRelease, _v2, 12000, LEGACY, BEFORE(ending()))                                   \
  HOOK(cuMemAlloc, _v2, 12000, LEGACY, ALLOCATE_BLOCK(NO_STREAM))                                         \
  HOOK(cuMemAllocPitch, _v2, 12000, LEGACY, ALLOCATE_ON_GPU(AT(w1) * w3, NO_STREAM))                     \
  HOOK(cuMemAllocAsync, , 12000, LEGACY, ALLOCATE_BLOCK(w2))                                              \
  HOOK(cuMemAllocAsync, _ptsz, 12000, PER_THREAD, ALLOCATE_BLOCK(w2 ? w2 : PER_THREAD))                   \
  HOOK(cuMemAllocFromPoolAsync, , 12000, LEGACY, ALLOCATE_BLOCK(w3))                                      \
  HOOK(cuMemAllocFromPoolAsync, _ptsz, 12000, PER_THREAD, ALLOCATE_BLOCK(w3 ? w3 : PER_THREAD))           \
  HOOK(cuGraphAddMemAllocNode, , 12000, LEGACY, ON_SUCCESS(allocated_by_node()))                          \
  HOOK(cuGraphAddNode, , 12020, LEGACY, ADD_NODE(w4))                                                     \
  HOOK(cuGraphAddNode, _v2, 12030, LEGACY, ADD_NODE(w5))                                                  \
  HOOK(cuMemAllocManaged, , 12000, LEGACY, words[1] = with_margin(w1); ALLOCATE(AT(w0), w1))              \
  HOOK(cuMemHostAlloc, , 12000, LEGACY, ALLOCATE(AT(w0), w1))                                             \
  HOOK(cuMemAllocHost, _v2, 12000, LEGACY, ALLOCATE(AT(w0), w1))                                          \
  HOOK(cuMemHostRegister, _v2, 12000, LEGACY, ALLOCATE(w0, w1))                                           \
  HOOK(cuMemAddressReserve, , 12000, LEGACY, ALLOCATE(AT(w0), w1))                                        \
  HOOK(cuMemFree, _v2, 12000, LEGACY, FREE)                                                               \
  HOOK(cuMemFreeHost, , 12000, LEGACY, FREE)                                                              \
  HOOK(cuMemHostUnregister, , 12000, LEGACY, FREE)                                                        \
  HOOK(cuMemAddressFree, , 12000, LEGACY, FREE)                                                           \
  BOTH_STREAMS(HOOK, cuMemFreeAsync, 12000, FREE)                                                         \
  HOOK(cuCtxSynchronize, , 12000, LEGACY, WAIT)                                                           \
  HOOK(cuCtxSynchronize, _v2, 13000, LEGACY, WAIT)                                                        \
  HOOK(cuEventSynchronize, , 12000, LEGACY, WAIT)                                                         \
  COPIES(HOOK, cuMemcpyDtoH, _v2, _v2, 1)                                                                 \
  COPIES(HOOK, cuMemcpy, , , 0)                                                                           \
  COPIES(HOOK, cuMemcpyHtoD, _v2, _v2, 0)                                                                 \
  COPIES(HOOK, cuMemcpyDtoD, _v2, _v2, 0)                                                                 \
  COPIES(HOOK, cuMemcpy2D, _v2, _v2, 0)                                                                   \
  COPIES(HOOK, cuMemcpy3D, _v2, _v2, 0)                                                                   \
  COPY_ON_BOTH_STREAMS(HOOK, cuMemcpy2DUnaligned, _v2, _ptds, 0)                                          \
  COPIES(HOOK, cuMemsetD8, _v2, , 0)                                                                      \
  COPIES(HOOK, cuMemsetD16, _v2, , 0)                                                                     \
  COPIES(HOOK, cuMemsetD32, _v2, , 0)                                                                     \
  COPIES(HOOK, cuMemsetD2D8, _v2, , 0)                                                                    \
  COPIES(HOOK, cuMemsetD2D16, _v2, , 0)                                                                   \
  COPIES(HOOK, cuMemsetD2D32, _v2, , 0)                                                                   \
  BOTH_STREAMS(HOOK, cuStreamSynchronize, 12000, WAIT)                                                    \
  BOTH_STREAMS(HOOK, cuLaunchKernel, 12000, LAUNCH(w0))                                                   \
  BOTH_STREAMS(HOOK, cuLaunchKernelEx, 12000, LAUNCH(w1))                                                 \
  BOTH_STREAMS(HOOK, cuLaunchCooperativeKernel, 12000, LAUNCH(w0))                                        \
  HOOK(cuGraphInstantiate, , 10000, LEGACY, INSTANTIATE)                                                  \
  HOOK(cuGraphInstantiate, _v2, 11000, LEGACY, INSTANTIATE)                                               \
  HOOK(cuGraphInstantiateWithFlags, , 12000, LEGACY, INSTANTIATE)                                         \
  BOTH_STREAMS(HOOK, cuGraphInstantiateWithParams, 12000, INSTANTIATE)                                    \
  HOOK(cuGraphExecUpdate, , 10020, LEGACY, UPDATE)                                                        \
  HOOK(cuGraphExecUpdate, _v2, 12000, LEGACY, UPDATE)                                                     \
  HOOK(cuGraphExecKernelNodeSetParams, , 10010, LEGACY, UPDATE)                                           \
  HOOK(cuGraphExecKernelNodeSetParams, _v2, 12000, LEGACY, UPDATE)                                        \
  HOOK(cuGraphExecMemcpyNodeSetParams, , 12000, LEGACY, UPDATE)                                           \
  HOOK(cuGraphExecMemsetNodeSetParams, , 12000, LEGACY, UPDATE)                                           \
  HOOK(cuGraphExecHostNodeSetParams, , 12000, LEGACY, UPDATE)                                             \
  HOOK(cuGraphExecChildGraphNodeSetParams, , 12000, LEGACY, UPDATE)                                       \
  HOOK(cuGraphExecEventRecordNodeSetEvent, , 12000, LEGACY, UPDATE)                                       \
  HOOK(cuGraphExecEventWaitNodeSetEvent, , 12000, LEGACY, UPDATE)                                         \
  HOOK(cuGraphExecNodeSetParams, , 12020, LEGACY, UPDATE)                                                 \
  HOOK(cuGraphNodeSetEnabled, , 12000, LEGACY, UPDATE)                                                    \
  HOOK(cuGraphExecDestroy, , 12000, LEGACY, BEFORE(DESTROYING))                                           \
  BOTH_STREAMS(HOOK, cuGraphLaunch, 12000, LAUNCH(w0))                                                    \
  HOOK(cuLaunch, , 12000, LEGACY, LAUNCH(w0))                                                             \
  HOOK(cuLaunchGrid, , 12000, LEGACY, LAUNCH(w0))                                                         \
  HOOK(cuLaunchGridAsync, , 12000, LEGACY, LAUNCH(w0))                                                    \
  HOOK(cuLaunchCooperativeKernelMultiDevice, , 12000, LEGACY, LAUNCH(w0))

#define DEFINE(name, ending, version, flag, ...)                                                  \
  word name##ending(CHANNEL_PARAMETERS) {                                                         \
    static function real;                                                                         \
    if (!real && !(real = laneprobe_driver_function(#name #ending))) return CUDA_ERROR_NOT_FOUND; \
    word words[] = {CHANNEL_ARGUMENTS};                                                           \
    if (channel_is_busy) return run(real, words);                                                 \
    __VA_ARGS__;                                                                                  \
  }
EACH(DEFINE)

#define LIST(name, ending, version, flag, ...) {#name, #name #ending, version, flag, name##ending},
static const struct hook {
  const char *name, *symbol;
  int version, flag;
  void *ours;
} hooks[] = {EACH(LIST){0}};

/* A name has other parameters in other versions, so a hook stands only for the very function that it was written for. */
static void interpose_on(const char *name, void **found) {
  int (*find)(const char *, void **, int, word) = laneprobe_driver_function("cuGetProcAddress");
  int changes_graphs = 0;
  for (const struct hook *hook = hooks; hook->name && find && *found; hook++) {
    void *meant = NULL;
    if (strcmp(name, hook->name)) continue;
    changes_graphs = strstr(name, "GraphExec") || strstr(name, "NodeSet");
    if (find(name, &meant, hook->version, hook->flag) || meant != *found) continue;
    *found = hook->ours;
    return;
  }
  if (changes_graphs) channel_post("unseen_updates", WORDS(0));
}

static UNSANITIZED __attribute__((noinline)) void *ours_for(void *library, const char *name) {
  if (name[0] != 'c' || name[1] != 'u' || library == RTLD_NEXT || library == RTLD_DEFAULT) return NULL;
  for (const struct hook *hook = hooks; hook->name; hook++)
    if (!strcmp(name, hook->symbol)) {
      void *real = laneprobe_driver_function(name);
      return real && real == loaders_dlsym()(library, name) ? hook->ours : NULL;
    }
  return NULL;
}

/* The loader searches from its caller, so the last call must be a jump, as it is from -O2 on. */
UNSANITIZED void *dlsym(void *library, const char *name) {
  if (is_nvrtc_hook(name)) return nvrtc_hook(library, name);
  void *ours = ours_for(library, name);
  return ours ? ours : loaders_dlsym()(library, name);
}
