// With linked_part.cu, for -rdc.
#include "checking.cuh"

extern __device__ float offsets[64];
extern __constant__ int step;
__device__ float gathered(const float* in);

__global__ void linked(const float* in, float* out) {
  if (threadIdx.x == 1) printf("from the kernel\n");
  out[threadIdx.x] = gathered(in) + offsets[threadIdx.x] + step;
}

int main() {
  float* out = floats(32);
  linked<<<1, 32>>>(floats(1024), out);
  digest("linked", out, 32);
}
