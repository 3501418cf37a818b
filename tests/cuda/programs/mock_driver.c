/* Poses as libcuda.so.1 of an H100, but runs nothing: it prints each launch, and keeps the PTX that is loaded with options.

   A module, a library, a function and a kernel are all one structure. Device memory is the host's. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef uint64_t word;
struct thing { char name[200]; int is_twin; };

static struct thing things[256];
static int made;
static _Alignas(512) char memory[1 << 24];
static size_t used;

static int make(struct thing **out, const char *name, int is_twin) {
  *out = &things[made++ % 256];
  snprintf((*out)->name, sizeof (*out)->name, "%s", name), (*out)->is_twin = is_twin;
  return 0;
}

int cuModuleLoadDataEx(struct thing **out, const char *ptx) {
  FILE *file = fopen(getenv("MOCK_PTX"), "w");
  fputs(ptx, file), fclose(file);
  return make(out, "", 1);
}

int cuLaunchKernel(struct thing *f, int x, int y, int z, int w, int h, int d, int shared, word stream, void **values, void **extra) {
  if (!strncmp(f->name, "laneprobe_", 10)) return 0;
  char step = values ? *(char *)values[0] : *(char *)extra[1];
  printf("%s %s, %d threads, step %d\n", f->is_twin ? "twin" : "bare", f->name, w, step);
  return 0;
}

int cuGetProcAddress(const char *name, void **found, int version) {
  char newer[100];
  void *own = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), *(*find)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
  snprintf(newer, sizeof newer, "%s_v2", name);
  *found = version >= 12000 && find(own, newer) ? find(own, newer) : find(own, name);
  return *found ? 0 : 500;
}

int cuGetProcAddress_v2(const char *name, void **found, int version) { return cuGetProcAddress(name, found, version); }
int cuMemAlloc_v2(char **out, size_t size) { return *out = memory + used, used += size + -size % 512, 0; }
int cuMemAllocAsync(char **out, size_t size) { return cuMemAlloc_v2(out, size); }
int cuMemcpyHtoD_v2(void *to, void *from, size_t size) { return memcpy(to, from, size), 0; }
int cuMemcpyDtoH_v2(void *to, void *from, size_t size) { return memcpy(to, from, size), 0; }
int cuMemHostGetDevicePointer_v2(word *out, word host) { return *out = host, 0; }
int cuDeviceGetName(char *name) { return strcpy(name, "a mock"), 0; }
int cuDeviceGetAttribute(int *out, int which) { return *out = which == 75 ? 9 : 0, 0; }
int cuFuncGetAttribute(int *out, int which) { return *out = which == 0 ? 1024 : which == 5 ? 90 : 0, 0; }
int cuFuncGetName(char **out, struct thing *f) { return *out = f->name, 0; }
int cuKernelGetName(char **out, struct thing *f) { return *out = f->name, 0; }
int cuModuleGetFunction(struct thing **out, struct thing *module, char *name) { return make(out, name, module->is_twin); }
int cuLibraryGetKernel(struct thing **out, struct thing *library, char *name) { return make(out, name, 0); }
int cuKernelGetFunction(struct thing **out, struct thing *kernel) { return make(out, kernel->name, 0); }
int cuStreamGetCtx(word stream, word *out) { return *out = 1, 0; }
int cuModuleGetGlobal_v2(char **out, size_t *size) { return cuMemAlloc_v2(out, *size = 4096); }

#define MAKES(name) int name(struct thing **out) { return make(out, "", 0); }
MAKES(cuModuleLoad) MAKES(cuModuleLoadData) MAKES(cuLibraryLoadFromFile) MAKES(cuFuncGetModule) MAKES(cuStreamCreate)
MAKES(cuEventCreate) MAKES(cuCtxGetCurrent) MAKES(cuDevicePrimaryCtxRetain)

#define SUCCEEDS(name) int name(void) { return 0; }
SUCCEEDS(cuInit) SUCCEEDS(cuDeviceGet) SUCCEEDS(cuCtxSetCurrent) SUCCEEDS(cuCtxPushCurrent_v2) SUCCEEDS(cuCtxPopCurrent_v2)
SUCCEEDS(cuCtxSynchronize) SUCCEEDS(cuDevicePrimaryCtxRelease_v2) SUCCEEDS(cuModuleUnload) SUCCEEDS(cuStreamSynchronize)
SUCCEEDS(cuThreadExchangeStreamCaptureMode) SUCCEEDS(cuMemsetD8Async) SUCCEEDS(cuMemHostRegister_v2) SUCCEEDS(cuEventRecord)
SUCCEEDS(cuMemcpyHtoDAsync_v2) SUCCEEDS(cuMemcpyDtoHAsync_v2) SUCCEEDS(cuMemFreeAsync) SUCCEEDS(cuEventQuery)
SUCCEEDS(cuEventDestroy_v2) SUCCEEDS(cuEventSynchronize) SUCCEEDS(cuEventElapsedTime) SUCCEEDS(cuStreamDestroy_v2)
