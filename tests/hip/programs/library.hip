// A shared library with a kernel. Its device code alone is also loaded as a module.
#include "checking.h"

extern "C" {
__device__ int bias = 100;
__global__ void affine(int* values, short factor, long offset) {
  values[blockIdx.x * blockDim.x + threadIdx.x] = threadIdx.x * factor + offset + bias;
}
void run_affine(int* values) { affine<<<1, 64>>>(values, 2, 5); }
}
