/* Poses as libcuda.so.1 of an H100. It prints each launch, and keeps the PTX that is loaded with options. With the hooks
   that tests/simulated_gpu sets, it runs launches instead.

   A module, a library, a function and a kernel are all one structure. Device memory is the host's. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

typedef uint64_t word;
struct thing { char name[200]; const char *image; int is_twin, most_shared; };

void (*mock_launch)(const char *image, const char *name, int *sizes, void **values);
char *(*mock_variable)(const char *image, const char *name, size_t *size);
int (*mock_shared_bytes)(const char *image, const char *name);
int (*mock_mapping)(word *start, word *size, word address);

static struct thing things[4096], nothing;
static int made;
static _Alignas(512) char memory[1 << 28];
static char *latest; /* Only the last allocation can be freed. */
static size_t used = 4096;

static int make(struct thing **out, const char *name, const struct thing *parent) {
  *(*out = &things[made++ % 4096]) = *parent;
  return snprintf((*out)->name, sizeof (*out)->name, "%s", name), 0;
}

int cuModuleLoadDataEx(struct thing **out, const char *ptx) {
  FILE *file = getenv("MOCK_PTX") ? fopen(getenv("MOCK_PTX"), "w") : NULL;
  if (file) fputs(ptx, file), fclose(file);
  return make(out, "", &(struct thing){.image = mock_launch ? strdup(ptx) : 0, .is_twin = 1});
}

int cuLaunchKernel(struct thing *f, int x, int y, int z, int w, int h, int d, int shared, word stream, void **values, void **extra) {
  if (mock_launch) return mock_launch(f->image, f->name, (int[]){x, y, z, w, h, d, shared}, values), 0;
  if (!strncmp(f->name, "laneprobe_", 10)) return 0;
  if (shared > 48 << 10 && shared > f->most_shared) return 1;
  if (getenv(f->is_twin ? "MOCK_REFUSES_TWINS" : "MOCK_REFUSES_ORIGINALS")) return 701;
  char step = values ? *(char *)values[0] : *(char *)extra[1];
  printf("%s %s, %d threads, step %d\n", f->is_twin ? "twin" : "bare", f->name, w, step);
  return 0;
}

int cuFuncGetAttribute(int *out, int which, struct thing *f) {
  if (which == 1 && mock_shared_bytes) return *out = mock_shared_bytes(f->image, f->name), 0;
  return *out = which == 0 ? 1024 : which == 5 ? 90 : which == 8 ? f->most_shared : 0, 0;
}

int cuFuncSetAttribute(struct thing *f, int which, int value) { return f->most_shared = value, 0; }
static int is_captured(word stream) { return stream == 99 || getenv("MOCK_CAPTURES"); }

int cuGetProcAddress(const char *name, void **found, int version) {
  char newer[100];
  void *own = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), *(*find)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
  snprintf(newer, sizeof newer, "%s_v2", name);
  *found = version >= 12000 && find(own, newer) ? find(own, newer) : find(own, name);
  return *found ? 0 : 500;
}

int cuGetProcAddress_v2(const char *name, void **found, int version) { return cuGetProcAddress(name, found, version); }
int cuMemAlloc_v2(char **out, size_t size) { return *out = latest = memory + used, used += size + -size % 512, 0; }
int cuMemAllocAsync(char **out, size_t size) { return cuMemAlloc_v2(out, size); }
int cuMemFreeAsync(char *address) { return address == latest ? used = address - memory, 0 : 0; }
int cuMemsetD8Async(void *to, int value, size_t size) { return memset(to, value, size), 0; }
int cuMemsetD32Async(wchar_t *to, int value, size_t count) { return wmemset(to, value, count), 0; }
int cuMemHostGetDevicePointer_v2(word *out, word host) { return *out = host, 0; }
int cuGetErrorString(int status, const char **text) { return *text = "too many resources", 0; }
int cuDeviceGetName(char *name) { return strcpy(name, "a mock"), 0; }
int cuDeviceGetAttribute(int *out, int which) { return *out = which == 75 ? 9 : 0, 0; }
int cuFuncGetName(char **out, struct thing *f) { return *out = f->name, 0; }
int cuKernelGetName(char **out, struct thing *f) { return *out = f->name, 0; }
int cuModuleGetFunction(struct thing **out, struct thing *module, char *name) { return make(out, name, module); }
int cuLibraryGetKernel(struct thing **out, struct thing *library, char *name) { return make(out, name, library); }
int cuKernelGetFunction(struct thing **out, struct thing *kernel) { return make(out, kernel->name, kernel); }
int cuStreamIsCapturing(word stream, int *out) { return *out = is_captured(stream), 0; }
int cuStreamGetCaptureInfo_v2(word stream, int *out, word *id) { return *id = *out = is_captured(stream), 0; }
int cuStreamGetCtx(word stream, word *out) { return *out = 1, 0; }
int cuCtxGetCurrent(word *out) { return *out = 1, 0; }
int cuFuncGetModule(struct thing **out, struct thing *f) { return make(out, "", f); }
int cuLibraryLoadData(struct thing **out, char *image) { return make(out, "", &(struct thing){.image = image}); }
int cuModuleLoadData(struct thing **out, char *image) {
  if (mock_launch && *image == 0x7f) return 200;  // The simulated GPU runs PTX, and no cubin.
  return make(out, "", &(struct thing){.image = mock_launch ? strdup(image) : 0});
}

void mock_load(struct thing **module, struct thing **function, char *ptx, char *name) {
  make(module, "", &(struct thing){.image = strdup(ptx)}), make(function, name, *module);
}

int cuModuleGetGlobal_v2(char **out, size_t *size, struct thing *module, char *name) {
  return mock_variable ? *out = mock_variable(module->image, name, size), 0 : cuMemAlloc_v2(out, *size = 4096);
}

int cuMemGetAddressRange_v2(word *start, word *size, word address) {
  return mock_mapping ? mock_mapping(start, size, address) : 500;
}

struct write { word kind, *address, value, rest[3]; };
int cuStreamBatchMemOp_v2(word stream, unsigned count, struct write *writes) {
  for (unsigned at = 0; at < count; at++) *writes[at].address = writes[at].value;
  return 0;
}

#define COPIES(name) int name(void *to, void *from, size_t size) { return memcpy(to, from, size), 0; }
COPIES(cuMemcpyHtoD_v2) COPIES(cuMemcpyDtoH_v2) COPIES(cuMemcpyHtoDAsync_v2) COPIES(cuMemcpyDtoHAsync_v2)
COPIES(cuMemcpyDtoDAsync_v2)

#define MAKES(name) int name(struct thing **out) { return make(out, "", &nothing); }
MAKES(cuModuleLoad) MAKES(cuLibraryLoadFromFile) MAKES(cuStreamCreate)
MAKES(cuEventCreate) MAKES(cuDevicePrimaryCtxRetain)

#define SUCCEEDS(name) int name(void) { return 0; }
SUCCEEDS(cuInit) SUCCEEDS(cuDeviceGet) SUCCEEDS(cuCtxSetCurrent) SUCCEEDS(cuCtxPushCurrent_v2) SUCCEEDS(cuCtxPopCurrent_v2)
SUCCEEDS(cuCtxSynchronize) SUCCEEDS(cuDevicePrimaryCtxRelease_v2) SUCCEEDS(cuModuleUnload) SUCCEEDS(cuStreamSynchronize)
SUCCEEDS(cuThreadExchangeStreamCaptureMode) SUCCEEDS(cuMemHostRegister_v2) SUCCEEDS(cuEventRecord)
SUCCEEDS(cuGraphAddMemAllocNode) SUCCEEDS(cuMemFree_v2) SUCCEEDS(cuEventQuery)
SUCCEEDS(cuEventDestroy_v2) SUCCEEDS(cuEventSynchronize) SUCCEEDS(cuEventElapsedTime) SUCCEEDS(cuStreamDestroy_v2)
