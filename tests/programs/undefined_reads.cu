// Shuffles from inactive lanes and reads of unwritten shared memory, each beside kernels that only seem to have one.
// It builds as CUDA and as HIP. A comment names the fault of its line, and no other line may have one.
#ifdef __HIP__
#include <hip/hip_runtime.h>
#define gpu(name) hip##name
#define SHUFFLE(mode, mask, ...) __shfl##mode(__VA_ARGS__)
#else
#define gpu(name) cuda##name
#define SHUFFLE(mode, mask, ...) __shfl##mode##_sync(mask, __VA_ARGS__)
#endif
#include <cstdio>

__global__ void largest_of_few(const float* in, float* out, int n) {
    if (threadIdx.x < n) {
        float best = in[threadIdx.x];
        for (int d = warpSize / 2; d; d /= 2) best = fmaxf(best, SHUFFLE(_down, ~0u, best, d));  // fault: inactive-lane
        if (threadIdx.x == 0) *out = best;
    }
}

__global__ void largest_guarded(const float* in, float* out, int n) {
    if (threadIdx.x < n) {
        float best = in[threadIdx.x];
        for (int d = warpSize / 2; d; d /= 2) {
            const float other = SHUFFLE(_down, (1u << n) - 1, best, d);
            if (threadIdx.x + d < n) best = fmaxf(best, other);
        }
        if (threadIdx.x == 0) *out = best;
    }
}

// The upper lanes take values from beyond the block, but lane 0 never sees those.
__global__ void sum_of_a_short_block(const float* in, float* out, int n) {
    double sum = in[threadIdx.x];
    for (int d = 8; d; d /= 2) sum += SHUFFLE(_down, ~0u, sum, d);
    if (threadIdx.x == 0) *out = sum;
}

__device__ int warp_sum(int value) {
    for (int d = 16; d; d /= 2) value += SHUFFLE(_xor, ~0u, value, d);  // fault: inactive-lane
    return value;
}

__global__ void count_in_a_short_block(const float* in, float* out, int n) {
    out[threadIdx.x] = warp_sum(in[threadIdx.x] < 0);
}

__global__ void index_of_a_lane_that_left(const float* in, float* out, int n) {
    if (threadIdx.x >= n) return;
    const int at = SHUFFLE(, ~0u, (int)-in[threadIdx.x], threadIdx.x + 1);  // fault: inactive-lane
    out[threadIdx.x] = in[at];
}

#ifdef __HIP__
template <bool is_sum> __global__ void neighbour_by_dpp(const float* in, float* out, int n) {
    if (threadIdx.x >= n) return;
    const int own = in[threadIdx.x];
    if (is_sum) out[threadIdx.x] = own + __builtin_amdgcn_update_dpp(0, own, 0x101, 15, 15, false);
    else out[threadIdx.x] = max(own, __builtin_amdgcn_update_dpp(0, own, 0x101, 15, 15, false));  // fault: inactive-lane
}

__global__ void named_lane(const float* in, float* out, int n) {
    if (threadIdx.x < n) out[threadIdx.x] = __builtin_amdgcn_readlane((int)in[threadIdx.x], n);  // fault: inactive-lane
}
#else
__global__ void source_outside_the_mask(const float* in, float* out, int n) {
    const unsigned half = threadIdx.x < 16 ? 0xFFFF : 0xFFFF0000;
    out[threadIdx.x] = __shfl_xor_sync(half, in[threadIdx.x], 16);  // fault: inactive-lane
}
#endif

template <bool is_guarded> __global__ void block_sum(const float* in, float* out, int n) {
    __shared__ float parts[64];
    if (threadIdx.x < n) parts[threadIdx.x] = in[threadIdx.x];
    __syncthreads();
    const float seen = ((volatile float*)parts)[63 - threadIdx.x];
    if (is_guarded) out[threadIdx.x] = 63 - threadIdx.x < n ? seen : 0;
    else if (threadIdx.x == 0)
        for (int at = 0; at < blockDim.x; at++) *out += parts[at];  // fault: uninitialized
}

__global__ void bins_never_cleared(const float* in, float* out, int n) {
    __shared__ int bins[8];
    atomicAdd(&bins[threadIdx.x % 8], 1);  // fault: uninitialized
    __syncthreads();
    out[threadIdx.x] = bins[threadIdx.x % 8];
}

int main() {
    float values[64], *in, *out;
    for (int at = 0; at < 64; at++) values[at] = -2 - at % 7;
    (void)gpu(Malloc)(&in, sizeof values), (void)gpu(Malloc)(&out, sizeof values);
    (void)gpu(Memcpy)(in, values, sizeof values, gpu(MemcpyHostToDevice));
    largest_of_few<<<1, 64>>>(in, out, 4);
    (void)gpu(Memcpy)(values, out, sizeof(float), gpu(MemcpyDeviceToHost));
    largest_guarded<<<1, 64>>>(in, out, 5);
    sum_of_a_short_block<<<1, 16>>>(in, out, 0);
    count_in_a_short_block<<<1, 24>>>(in, out, 0);
    index_of_a_lane_that_left<<<1, 32>>>(in, out, 4);
#ifdef __HIP__
    neighbour_by_dpp<true><<<1, 64>>>(in, out, 4);
    neighbour_by_dpp<false><<<1, 64>>>(in, out, 4);
    named_lane<<<1, 64>>>(in, out, 4);
#else
    source_outside_the_mask<<<1, 32>>>(in, out, 0);
#endif
    block_sum<true><<<1, 64>>>(in, out, 40);
    block_sum<false><<<1, 64>>>(in, out, 40);
    bins_never_cleared<<<1, 64>>>(in, out, 0);
    (void)gpu(DeviceSynchronize)();
    printf("%g\n", values[0]);
}
