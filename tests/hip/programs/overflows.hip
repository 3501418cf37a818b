// For AddressSanitizer on the host. With an argument, the host reads past an array after the kernel has run.
#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstdlib>

__global__ void fill(int* values) { values[threadIdx.x] = threadIdx.x; }

int main(int count, char**) {
  int *values, *copy = static_cast<int*>(malloc(256));
  if (hipMalloc(&values, 256)) return 3;
  fill<<<1, 64>>>(values);
  if (hipMemcpy(copy, values, 256, hipMemcpyDeviceToHost)) return 4;
  printf("%d, children get [%s]\n", copy[62 + count], getenv("LD_PRELOAD") ?: "");
  free(copy);
  return hipFree(values);
}
