// Races, divergent barriers and their corrections. With CASE set to a kernel's name, only that one runs.
//
// A line that ends in `// fault: KIND` must be reported, and nothing else may be. One that ends in `// unsampled: KIND`
// is as wrong, but lies outside what a GPU's replay looks at.
#include <cuda_pipeline_primitives.h>

#include <cstring>

#include "checking.cuh"

constexpr int N = 128;

__global__ void tallies_unready(const int* in, int* out) {
  __shared__ int counts[N];
  counts[threadIdx.x] = 0;
  for (int i = threadIdx.x; i < 4 * N; i += N) atomicAdd(&counts[in[i] * 37 % N], 1);  // fault: race
  __syncthreads();
  out[threadIdx.x] = counts[threadIdx.x];
}

__global__ void reverses_early(const int* in, int* out) {
  __shared__ int tile[N];
  tile[threadIdx.x] = in[blockIdx.x * N + threadIdx.x];
  out[blockIdx.x * N + threadIdx.x] = tile[N - 1 - threadIdx.x];  // fault: race
}

__global__ void refills_early(const int* in, int* out, int tiles) {
  __shared__ int tile[N];
  int sum = 0;
#pragma unroll 1
  for (int at = 0; at < tiles; at++) {
    tile[threadIdx.x] = in[at * N + threadIdx.x];
    __syncthreads();
    sum += tile[N - 1 - threadIdx.x];  // fault: race
  }
  out[blockIdx.x * N + threadIdx.x] = sum;
}

__global__ void refills(const int* in, int* out, int tiles) {
  __shared__ int tile[N];
  int sum = 0;
  for (int at = 0; at < tiles; at++) {
    tile[threadIdx.x] = in[at * N + threadIdx.x];
    __syncthreads();
    sum += tile[N - 1 - threadIdx.x];
    __syncthreads();
  }
  out[blockIdx.x * N + threadIdx.x] = sum;
}

__global__ void copies_without_wait(const int* in, int* out) {
  __shared__ int stage[N];
  __pipeline_memcpy_async(&stage[threadIdx.x], &in[threadIdx.x], 4);
  __pipeline_commit();
  __syncthreads();
  out[threadIdx.x] = stage[N - 1 - threadIdx.x];  // fault: race
}

__global__ void copies(const int* in, int* out) {
  __shared__ int stage[N];
  __pipeline_memcpy_async(&stage[threadIdx.x], &in[threadIdx.x], 4);
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
  out[threadIdx.x] = stage[N - 1 - threadIdx.x];
}

__global__ void waits_in_both_arms(const int* in, int* out) {
  __shared__ int part[N];
  int t = threadIdx.x;
  if (t < N / 2) {
    part[t] = in[t];
    __syncthreads();  // fault: barrier
    out[t] = part[t + N / 2] + 1;
  } else {
    part[t] = in[t] * in[t - N / 2];
    __syncthreads();  // fault: barrier
    out[t + N / 2] = part[t - N / 2] * 3;
  }
}

__global__ void adds_plainly(const int* in, int* sum) {
  if (threadIdx.x == 0) *sum += in[blockIdx.x + 1];  // fault: race
}

__global__ void adds(const int* in, int* sum, int* has_run) {
  atomicAdd(sum, in[blockIdx.x * N + threadIdx.x]);
  *has_run = 1;
}

__global__ void shifts_in_place(int* cells) {
  int at = blockIdx.x * N + threadIdx.x, next = cells[at + 1];
  __syncthreads();
  cells[at] = next;  // fault: race
}

__global__ void ignores_z(int* out) {
  out[(blockIdx.y * gridDim.x + blockIdx.x) * N + threadIdx.x] = blockIdx.z;  // fault: race
}

__global__ void sums_without_fence(int* parts, unsigned* ended, int* sum) {
  if (threadIdx.x) return;
  parts[blockIdx.x] = blockIdx.x + 1;
  if (atomicInc(ended, gridDim.x - 1) == gridDim.x - 1)
    for (int at = 0; at < gridDim.x; at++) *sum += parts[at];  // fault: race
}

__global__ void sums(int* parts, unsigned* ended, int* sum) {
  if (threadIdx.x) return;
  parts[blockIdx.x] = blockIdx.x + 1;
  __threadfence();
  if (atomicInc(ended, gridDim.x - 1) != gridDim.x - 1) return;
  __threadfence();
  for (int at = 0; at < gridDim.x; at++) *sum += parts[at];
}

__global__ void locks(int* lock, int* sum) {
  if (threadIdx.x) return;
  while (atomicCAS(lock, 0, 1)) {}
  __threadfence();
  *sum += blockIdx.x;
  __threadfence();
  atomicExch(lock, 0);
}

// The first and the last block are ordered only through all those between them.
__global__ void takes_turns(int* turn, int* sum) {
  if (threadIdx.x) return;
  while (atomicAdd(turn, 0) != blockIdx.x) {}
  __threadfence();
  *sum = *sum * 3 % 1009 + 1;
  __threadfence();
  atomicAdd(turn, 1);
}

// Its stores would collide if its variables had their initial values.
__device__ int places[N];
__global__ void sets_places() { places[threadIdx.x] = N - 1 - threadIdx.x; }
__global__ void scatters(int** rows) { rows[blockIdx.x][places[threadIdx.x]] = threadIdx.x; }

__global__ void races_in_one_block(const int* in, int* out) {
  __shared__ int tile[N];
  tile[threadIdx.x] = in[threadIdx.x];
  if (blockIdx.x != 177) __syncthreads();
  out[blockIdx.x * N + threadIdx.x] = tile[N - 1 - threadIdx.x];  // unsampled: race
}

__global__ void races_later(const int* in, int* out, bool waits) {
  __shared__ int tile[N];
  tile[threadIdx.x] = in[threadIdx.x];
  if (waits) __syncthreads();
  out[threadIdx.x] = tile[N - 1 - threadIdx.x];  // unsampled: race
}

constexpr int BLOCKS = 200;

int* zeros(size_t count = 1) { return filled<int>(count, [](size_t) { return 0; }); }
int* indices() { return filled<int>(BLOCKS * N + 1, [](size_t i) { return int(i); }); }
bool runs(const char* name) { return !getenv("CASE") || !std::strcmp(getenv("CASE"), name); }

#define RUN(kernel, grid, ...) if (runs(#kernel)) kernel<<<grid, N>>>(__VA_ARGS__)

int main() {
  int *in = indices(), *out = zeros(BLOCKS * N), *totals = zeros(4);
  RUN(tallies_unready, 1, in, out);
  RUN(reverses_early, BLOCKS, in, out);
  RUN(refills_early, BLOCKS, in, out, 3);
  RUN(refills, BLOCKS, in, out, 3);
  RUN(copies_without_wait, 1, in, out);
  RUN(copies, 1, in, out);
  RUN(waits_in_both_arms, 1, in, out);
  RUN(adds_plainly, BLOCKS, in, zeros());
  RUN(adds, BLOCKS, in, totals, zeros());
  RUN(shifts_in_place, BLOCKS, indices());
  RUN(ignores_z, dim3(10, 10, 2), out);
  RUN(sums_without_fence, 16, zeros(16), (unsigned*)zeros(), zeros());
  RUN(sums, 16, zeros(16), (unsigned*)zeros(), totals + 1);
  RUN(locks, BLOCKS, zeros(), totals + 2);
  RUN(takes_turns, BLOCKS, zeros(), totals + 3);
  if (runs("scatters")) sets_places<<<1, N>>>();
  RUN(scatters, 4, filled<int*>(4, [](size_t) { return zeros(N); }));
  RUN(races_in_one_block, BLOCKS, in, out);
  for (bool waits : {true, false}) RUN(races_later, 1, in, out, waits);
  int host[4];
  OK(cudaDeviceSynchronize());
  OK(cudaMemcpy(host, totals, sizeof host, cudaMemcpyDeviceToHost));
  std::printf("%d %d %d %d\n", host[0], host[1], host[2], host[3]);
}
