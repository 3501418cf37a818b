// A little of all that a code object can hold, for the tests that damage one.

#include <hip/hip_runtime.h>

__device__ float table[16];
__device__ float *chosen = table;

__device__ __noinline__ float called(const float *values, int at) { return values[at] + chosen[at & 15]; }

__device__ inline int swapped(int at) { return at ^ 1; }

__global__ void small(const float *values, float *out, int n) {
    __shared__ float tile[64];
    for (int at = threadIdx.x; at < n; at += 64) tile[at & 63] = called(values, at);
    __syncthreads();
    out[threadIdx.x] = tile[swapped(threadIdx.x)];
}
