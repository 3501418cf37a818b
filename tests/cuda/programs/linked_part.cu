#include <cstdio>

__device__ float offsets[64] = {1, 2, 3};
__constant__ int step = 16;

__device__ float gathered(const float* in) {
  if (threadIdx.x == 1) printf("from the other file\n");
  return in[threadIdx.x * step];
}
