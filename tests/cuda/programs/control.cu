// Divergence, early exits, partial warps, generic pointers and device functions. control.h100.csv has its counts.
#include "checking.cuh"

constexpr int N = 4096;

__global__ void leaves_early(const float* in, float* out, int count) {
  __shared__ float staged[256];
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  staged[threadIdx.x * 2 % 256 + threadIdx.x / 128] = in[3 * i];
  __syncthreads();
  float own = staged[threadIdx.x * 2 % 256 + threadIdx.x / 128];
  out[i] = own + __shfl_sync(~0u, own, 0);
}

__global__ void partial_warps(const float* in, float* out) {
  int i = (blockIdx.x * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  out[i] = in[threadIdx.x * 64 + threadIdx.y + blockIdx.x];
}

__global__ void two_ways(const float* in, float* out, float* other) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (in[i] > 1) {
    for (int step = 1; step < 3; step++) out[i] += sqrtf(in[(i * 5 + step * 900) % N]);
  } else if (i % 5) {
    atomicAdd(&other[i], in[i / 2 + N]);
  }
  out[N + i] = i;
}

// Each row has a length of its own, and the lanes must meet again for the store.
__global__ void sparse_rows(const int* starts, const int* columns, const float* in, float* out) {
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = 0;
#pragma unroll 1
  for (int at = starts[row]; at < starts[row + 1]; at++) sum += in[columns[at]];
  out[row] = sum;
}

__global__ void searches(const int* starts, int* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x, low = 0, high = N;
  while (low < high) {
    int middle = (low + high) / 2, found = starts[middle];
    if (found == 7 * i) {
      low = middle;
      break;
    }
    if (found < 7 * i) low = middle + 1; else high = middle;
  }
  out[i] = low;
}

__global__ void nested(const int* starts, const float* in, float* out) {
  __shared__ float table[512];
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  for (int at = threadIdx.x; at < 512; at += blockDim.x) table[at] = in[at];
  __syncthreads();
  for (int round = 0; round < 3; round++) {
    float sum = 0;
    for (int at = 0; at < starts[i + round] % 5; at++) {
      if (in[i + 37 * at] < 0.5f) continue;
      sum += table[(threadIdx.x * 4 + at * 33) % 512];
    }
    out[round * N + i] = sum;
  }
}

__device__ __noinline__ float fetch(const float* from, int at) { return from[at]; }

__device__ __noinline__ void put(float* to, int at, float value) { to[at] = value; }

__global__ void generic_pointers(const float* in, float* out) {
  __shared__ float staged[1024];
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  for (int at = threadIdx.x; at < 1024; at += blockDim.x) put(staged, at, fetch(in, at));
  __syncthreads();
  put(out, i, fetch(staged, threadIdx.x * 8 % 1024) + fetch(threadIdx.x % 4 ? staged : in, threadIdx.x * 2));
}

__global__ void table_of_pointers(const float* const* rows, float* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = rows[i % 4][i];
}

__device__ float descend(const float* in, int at) { return at < 2 ? in[at] : in[at] * descend(in, at / 3) + descend(in, at / 16); }

__global__ void recursive(const float* in, float* out) { out[threadIdx.x] = descend(in, threadIdx.x); }

namespace physics {
template <typename T, int WIDTH>
__global__ void scale(const T* in, T* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = in[i * WIDTH] * T(3);
}
}  // namespace physics

int main() {
  float *in = floats(16 * N), *out = floats(4 * N), *other = floats(N);
  int total = 0;
  int* starts = filled<int>(N + 8, [&](size_t i) { return total += i * 2654435761u % 13; });
  int* columns = filled<int>(total, [](size_t i) { return int(i * 40503u % N); });
  const float** rows = filled<const float*>(4, [&](size_t i) { return in + i * N; });
  leaves_early<<<4, 256>>>(in, out, 1000 - 19);
  digest("leaves_early", out, N);
  partial_warps<<<7, dim3(9, 5)>>>(in, out);
  digest("partial_warps", out, N);
  two_ways<<<N / 128, 128>>>(in, out, other);
  digest("two_ways", out, 2 * N);
  sparse_rows<<<N / 128, 128>>>(starts, columns, in, out);
  digest("sparse_rows", out, N);
  searches<<<N / 128, 128>>>(starts, (int*)other);
  digest("searches", other, N);
  nested<<<N / 128, 128>>>(starts, in, out);
  digest("nested", out, 3 * N);
  generic_pointers<<<2, 128>>>(in, out);
  digest("generic_pointers", out, N);
  table_of_pointers<<<4, 128>>>(rows, out);
  digest("table_of_pointers", out, N);
  recursive<<<1, 100>>>(in, out);
  digest("recursive", out, N);
  physics::scale<float, 3><<<4, 128>>>(in, out);
  physics::scale<short, 1><<<4, 128>>>((short*)columns, (short*)other);
  digest("scale", out, N);
}
