/* Uses what ROCm 6 changed. It declares ROCm 5's forms itself, as the tests have only later headers. */

#include <stdio.h>
#include <stdlib.h>

enum { HOST, DEVICE, MEMORY_TYPE = 2 };
struct properties { char before[392]; int gcnArch; char gcnArchName[256], after[140]; };
struct pointer { int type, device; void *on_device, *on_host; int is_managed, flags; };
struct rows { struct { size_t x, y; int type; void *host, *device, *array; size_t pitch; } from, to; size_t width, height; };
struct volume {
  struct { unsigned x, y, z, level; int type; void *host, *device, *array; unsigned pitch, height; } from, to;
  unsigned width, height, depth;
};
int hipRuntimeGetVersion(int *), hipGetDeviceProperties(struct properties *, int), hipGraphNodeGetType(void *, int *);
int hipMalloc(void **, size_t), hipHostMalloc(void **, size_t, int), hipMallocManaged(void **, size_t, int);
int hipPointerGetAttributes(struct pointer *, void *), hipPointerGetAttribute(int *, int, void *);
int hipDrvPointerGetAttributes(int, int *, int **, void *);
int hipMemcpyParam2D(struct rows *), hipDrvMemcpy3D(struct volume *);

static int type_of(void *memory) {
  struct pointer found;
  return hipPointerGetAttributes(&found, memory) ? -1 : found.type;
}

int main(void) {
  int version, one, listed;
  struct properties gpu;
  void *device, *pinned, *managed;
  hipRuntimeGetVersion(&version), hipGetDeviceProperties(&gpu, 0);
  printf("version %d, gcnArch %d, %s\n", version / 10000000, gpu.gcnArch, gpu.gcnArchName);

  hipMalloc(&device, 16), hipHostMalloc(&pinned, 16, 0), hipMallocManaged(&managed, 16, 1);
  int status = hipPointerGetAttributes(&(struct pointer){0}, malloc(16));
  printf("types %d %d %d, and status %d for unregistered memory\n", type_of(device), type_of(pinned), type_of(managed), status);
  hipPointerGetAttribute(&one, MEMORY_TYPE, device);
  hipDrvPointerGetAttributes(1, (int[]){MEMORY_TYPE}, (int *[]){&listed}, device);
  printf("as attributes %d %d\n", one, listed);

  char text[] = "abcdefgh", back[3] = {0};
  hipMemcpyParam2D(&(struct rows){{1, 0, HOST, text, .pitch = 4}, {.type = DEVICE, .device = device, .pitch = 2}, 2, 2});
  printf("rows %.4s\n", (char *)device);
  hipDrvMemcpy3D(&(struct volume){
      {.z = 1, .type = DEVICE, .device = device, .pitch = 2, .height = 1}, {.type = HOST, .host = back}, 2, 1, 1});
  printf("volume %s\n", back);
  printf("node type: status %d\n", hipGraphNodeGetType(NULL, &one));
}
