// Accesses to shared memory that ptxas merges, drops, or makes once for several lanes. shared.h100.csv has their counts.
#include "checking.cuh"

#define KERNEL(name, ...)                                    \
  __global__ void name(const int* in, int* out) {            \
    __shared__ int slots[1024];                              \
    int t = threadIdx.x, value = in[t], result = 0;          \
    slots[t] = value, slots[t + 512] = t;                    \
    __syncthreads();                                         \
    __VA_ARGS__;                                             \
    __syncthreads();                                         \
    out[t] = slots[t] + result;                              \
  }

KERNEL(four_loads, result = slots[4 * t] + slots[4 * t + 1] * slots[4 * t + 2] + slots[4 * t + 3])
KERNEL(three_loads, result = slots[8 * t + 1] * slots[8 * t + 2] + slots[8 * t + 3])
KERNEL(two_stores, slots[2 * t] = t, slots[2 * t + 1] = value)
KERNEL(unaligned, result = slots[3 * t] * slots[3 * t + 1] + slots[3 * t + 2])
KERNEL(repeated, result = __shfl_xor_sync(~0u, slots[2 * t], 1); result *= slots[2 * t])
KERNEL(increments, atomicAdd(&slots[value], 1))
KERNEL(increments_used, result = atomicAdd(&slots[value], 1) > 1 << 20)
KERNEL(adds, atomicAdd(&slots[value], t))
KERNEL(one_address, atomicAdd(&slots[7], value))

__global__ void tiled_product(const float* in, float* out, int order) {
  __shared__ float left[16][16], right[16][16];
  float sum = 0;
  for (int start = 0; start < order; start += 16) {
    left[threadIdx.y][threadIdx.x] = in[threadIdx.y * order + start + threadIdx.x];
    right[threadIdx.y][threadIdx.x] = in[(start + threadIdx.y) * order + threadIdx.x];
    __syncthreads();
    for (int at = 0; at < 16; at++) sum += left[threadIdx.y][at] * right[at][threadIdx.x];
    __syncthreads();
  }
  out[threadIdx.y * 16 + threadIdx.x] = sum;
}

int main() {
  int* in = filled<int>(64, [](size_t i) { return int(i % 5 * 32 + i % 3); });
  float* out = floats(256);
  for (auto kernel : {four_loads, three_loads, two_stores, unaligned, repeated, increments, increments_used, adds, one_address})
    kernel<<<1, 64>>>(in, (int*)out);
  tiled_product<<<1, dim3(16, 16)>>>(floats(64 * 64), out, 64);
  digest("tiled_product", out, 256);
}
