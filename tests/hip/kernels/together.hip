// Kernels whose threads work together, or that use what a launch gives them. The tests work out their results.
#include <hip/hip_runtime.h>

#include <cassert>

#define KERNEL extern "C" __global__ void
#define CALLED __device__ __attribute__((noinline))
typedef unsigned long long u64;

KERNEL places(int* out) {
  int thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
  int block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
  int* row = out + 8 * (block * blockDim.x * blockDim.y * blockDim.z + thread);
  row[0] = threadIdx.x, row[1] = threadIdx.y, row[2] = threadIdx.z;
  row[3] = blockIdx.x, row[4] = blockIdx.y, row[5] = blockIdx.z;
  row[6] = __lane_id(), row[7] = __popcll(__ballot(1)) + 100 * gridDim.z;
}

KERNEL across_lanes(const int* in, long long* out) {
  int value = in[threadIdx.x];
  long long* row = out + 10 * threadIdx.x;
  row[0] = __shfl(value, 5), row[1] = __shfl_up(value, 3), row[2] = __shfl_down(value, 2, 16);
  row[3] = __shfl_xor(value * 0x100000001ll, 9), row[4] = __ballot(value & 1);
  row[5] = __any(value == 7) + 2 * __all(value < 90);
  row[6] = __syncthreads_count(value & 1), row[7] = __syncthreads_or(value == 7) + 2 * __syncthreads_and(value < 90);
  row[8] = __match_any(value % 3), row[9] = __reduce_add_sync(__activemask(), value);
}

template <typename T>
__device__ void update(T* cells, T value) {
  atomicAdd(cells, value), atomicMin(cells + 1, value), atomicMax(cells + 2, value);
  atomicAdd(cells + 3, atomicExch(cells + 4, value));
  for (T seen = 0, old = 1; seen != old;) old = seen, seen = atomicCAS(cells + 5, old, old + value);
  if constexpr (T(0.5) == 0) atomicAnd(cells + 6, value | 64), atomicOr(cells + 7, value), atomicXor(cells + 8, value);
  else unsafeAtomicAdd(cells + 6, value), unsafeAtomicMax(cells + 7, value);
  if constexpr (T(-1) == ~0u && sizeof(T) == 4 && T(-1) > 0) atomicInc(cells + 9, 6), atomicDec(cells + 10, 6);
}

// The first 11 cells are updated in place, and the next 11 by way of LDS.
#define ATOMICS(name, T)                                             \
  KERNEL atomics_##name(const T* in, T* cells) {                     \
    __shared__ T near[11];                                           \
    if (threadIdx.x < 11) near[threadIdx.x] = cells[11 + threadIdx.x]; \
    __syncthreads();                                                 \
    update(cells, in[threadIdx.x]), update(near, in[threadIdx.x]);   \
    __syncthreads();                                                 \
    if (threadIdx.x < 11) cells[11 + threadIdx.x] = near[threadIdx.x]; \
  }
ATOMICS(int32, int) ATOMICS(uint32, unsigned) ATOMICS(uint64, u64) ATOMICS(float32, float) ATOMICS(float64, double)

CALLED int bumped(int* anywhere, int by) { return *anywhere += by; }

KERNEL flat(int* out) {
  extern __shared__ int dynamic[];
  __shared__ int fixed[96];
  int own = 1000, at = threadIdx.x;
  fixed[at] = 2000, dynamic[at] = 3000, out[at] = 4000;
  int* places[] = {&own, fixed + at, dynamic + at, out + at};
  int got = bumped(places[at % 4], at);
  __syncthreads();
  out[96 + at] = got + own + fixed[95 - at] + dynamic[95 - at];
}

__constant__ float weights[4] = {1, 2, 3, 4};
__device__ int launches = 10, history[8];
__device__ int* latest = history + 1;
KERNEL variables(float* out) {
  out[threadIdx.x] = weights[threadIdx.x % 4] * launches;
  __syncthreads();
  if (threadIdx.x == 0) *latest++ = launches++;
}

struct Mixed { char tag; double scale; const short* from; short shift; };
KERNEL by_value(char first, Mixed mixed, bool flag, double* out) {
  out[threadIdx.x] = first + mixed.tag + mixed.scale * mixed.from[threadIdx.x] + mixed.shift + flag;
}

KERNEL prints(const char* text) {
  if (threadIdx.x % 64 == 1)
    printf("%d %s|%5.2f|%-4llx|%c|%e|%s%%\n", -(int)threadIdx.x, text, 2.5f, 255ull, 'z', 1e10,
           "a text so long that it does not fit into one of the packets");
}

KERNEL asserts(int limit) {
  assert(threadIdx.x < limit);  // line: asserts
}

KERNEL aborts() { abort(); }

CALLED int depth(volatile int* above, int left) {
  volatile int here = *above + 1;
  return left ? depth(&here, left - 1) + here - *above : 0;
}
KERNEL recurses(int* out, int levels) { *out = depth(out, levels); }

KERNEL in_headers(float4* vectors, float* sum) {
  vectors[threadIdx.x] += vectors[threadIdx.x + 64];  // line: vectors
  atomicAdd(sum, 1.0f);  // line: first sum
  atomicAdd(sum + 32 * threadIdx.x, 1.0f);  // line: second sum
}

// This is what a cooperative group's `this_grid().sync()` calls.
KERNEL whole_grid(int* counts, int* out) {
  for (int round = 0; round < 2; round++) {
    if (threadIdx.x == 0) atomicAdd(counts + round, 1);
    __ockl_grid_sync();
    if (threadIdx.x == 70) out[2 * blockIdx.x + round] = counts[round] * __ockl_grid_is_valid();
  }
}

extern "C" __device__ u64 __ockl_dm_alloc(u64);
KERNEL allocates(u64* out) { *out = __ockl_dm_alloc(16); }

// What a probe does: it reads clocks and the wave's place, and waits for the host.
KERNEL like_a_probe(u64* out, u64* flag) {
  u64 start = clock64(), wall = wall_clock64();
  __hip_atomic_store(flag, 1, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_SYSTEM);
  while (__hip_atomic_load(flag, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_SYSTEM) != 2) __builtin_amdgcn_s_sleep(8);
  out[0] = clock64() - start, out[1] = wall_clock64() - wall, out[2] = __smid();
}

#include "faulty.h"
