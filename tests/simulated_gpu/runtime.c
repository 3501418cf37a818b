/* As much of CUDA's runtime as the test programs use, over the driver. The real one needs the driver's hidden tables. */
#include <stddef.h>
#include <string.h>

typedef struct { unsigned x, y, z; } dim3;

int cuLibraryLoadData(void **, void *, void *, void *, int, void *, void *, int), cuLibraryGetKernel(void **, void *, char *);
int cuLaunchKernel(void *, int, int, int, int, int, int, int, void *, void **, void **);
int cuMemAlloc_v2(void **, size_t), cuMemFree_v2(void *), cuMemcpyDtoH_v2(void *, void *, size_t), cuCtxSynchronize(void);

static struct { void *stub, *kernel; } kernels[64];
static struct { dim3 grid, block; size_t shared; void *stream; } next;
static int known;

void *__cudaRegisterFatBinary(void *image) {
  void *library;
  return cuLibraryLoadData(&library, image, 0, 0, 0, 0, 0, 0), library;
}

void __cudaRegisterFunction(void *library, void *stub, char *name) {
  kernels[known].stub = stub;
  cuLibraryGetKernel(&kernels[known++].kernel, library, name);
}

int __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void *stream) {
  return next = (typeof(next)){grid, block, shared, stream}, 0;
}

int __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, void **stream) {
  return *grid = next.grid, *block = next.block, *shared = next.shared, *stream = next.stream, 0;
}

int cudaLaunchKernel(void *stub, dim3 grid, dim3 block, void **values, size_t shared, void *stream) {
  int at = 0;
  while (kernels[at].stub != stub) at++;
  return cuLaunchKernel(kernels[at].kernel, grid.x, grid.y, grid.z, block.x, block.y, block.z, shared, stream, values, 0);
}

typeof(cudaLaunchKernel) __cudaLaunchKernel __attribute__((alias("cudaLaunchKernel")));
int __cudaGetKernel(void **kernel, void *stub) { return *kernel = stub, 0; }
int cudaMalloc(void **block, size_t size) { return cuMemAlloc_v2(block, size); }
int cudaFree(void *block) { return cuMemFree_v2(block); }
int cudaMemcpy(void *to, void *from, size_t size) { return cuMemcpyDtoH_v2(to, from, size); }
int cudaMemset(void *to, int value, size_t size) { return memset(to, value, size), 0; }
int cudaDeviceSynchronize(void) { return cuCtxSynchronize(); }
int cudaStreamCreate(void **stream) { return *stream = stream, 0; }
int cudaGetLastError(void) { return 0; }
void __cudaRegisterVar(void) {}
void __cudaRegisterFatBinaryEnd(void) {}
void __cudaUnregisterFatBinary(void) {}
