// Shared and local arrays. HIP and CUDA both build this. A line marked `fault` overruns only when `extra` is not 0.
#ifdef __HIP__
#include <hip/hip_runtime.h>
#define cudaMalloc hipMalloc
#define cudaMemset hipMemset
#define cudaDeviceSynchronize hipDeviceSynchronize
#endif

#include <initializer_list>

#define LENGTH 70

__global__ void neighbours(float* data, int extra) {
    __shared__ float partial[64], scale[64];
    __shared__ int never_used[5], flag;
    int t = threadIdx.x;
    if (t == 0) flag = extra;
    for (int i = t; i < 64 + extra; i += blockDim.x) partial[i] = 7;  // fault: partial (shape [64]) at element 64
    __syncthreads();
    for (int i = t; i < 64 + extra; i += blockDim.x) scale[i] = data[i];  // fault: scale (shape [64]) at element 64
    __syncthreads();
    data[t] = scale[63 - t] + partial[63 - t] + flag;
}

__global__ void halo(float* data, int extra) {
    __shared__ float left[64], right[64];
    int t = threadIdx.x;
    left[t] = data[t];
    right[t] = 1;
    __syncthreads();
    data[t] = left[t - extra];  // fault: left (shape [64]) at element -1
    __syncthreads();
    atomicAdd(&right[t + extra], 1.0f);  // fault: right (shape [64]) at element 64
    __syncthreads();
    data[t] += right[63 - t];
}

__global__ void tiles(float* data, int extra) {
    __shared__ double tile[8][9];
    __shared__ float after[64];
    int t = threadIdx.x;
    after[t] = 2;
    __syncthreads();
    tile[t / 8 + extra][t % 8] = data[t];  // fault: tile (shape [8, 9]) at elements 72 to 79 (from tile[8][0])
    __syncthreads();
    data[t] = tile[1 + t % 7][t / 8] + after[63 - t];
}

template <class T, int N> __device__ T last_of(T value, int at) {
    __shared__ T slots[N];
    if (threadIdx.x < N) slots[threadIdx.x] = value;
    __syncthreads();
    return slots[at + threadIdx.x % 2];  // fault: slots (shape [6]) at element 6
}

__device__ void put(float* goal, int at, float value) {
    goal[at] = value;  // fault: first (shape [64]) at element 64
}

__global__ void in_functions(float* data, int extra) {
    __shared__ float first[64], second[64];
    int t = threadIdx.x;
    float* own = &second[t];
    put(first, t + extra, data[t]);
    __syncthreads();
    own[0] = last_of<int, 6>(t, 4 + extra) + last_of<float, 9>(t, 7);
    __syncthreads();
    data[t] = first[1 + t % 63] + own[extra];  // fault: second (shape [64]) at element 64
}

__global__ void locals(float* data, int extra) {
    float low[LENGTH], high[LENGTH];
    int t = threadIdx.x, length = LENGTH + (int)data[99];
    for (int i = 0; i < length; i++) high[i] = data[i] * i;
    for (int i = 0; i < length; i++) low[i] = data[i] + i;
    low[6 + t + extra] += 1;  // fault: low (shape [70]) at element 70
    data[128 + t] = low[t] + high[t - extra];  // fault: high (shape [70]) at element -1
}

// AMD's compiler merges the accesses of the two arrays, and drops their columns.
__global__ void parallel(float* data, int extra) {
    __shared__ float sums[64], ends[64];
    int t = threadIdx.x;
    sums[t] = data[t], ends[t] = t;
    for (int step = 32 << extra; step > 0; step /= 2) {
        __syncthreads();
        float both = t < step ? sums[t + step] + ends[t + step] : 0;  // fault: (shape [64]) at elements 64 to 127
        __syncthreads();
        sums[t] += both, ends[t] -= both;
    }
    data[t] = sums[t] + ends[t];
}

__global__ void swapped(float* data, int extra) {
    __shared__ float ping[64], pong[64];
    int t = threadIdx.x;
    float *from = ping, *to = pong;
    from[t] = data[t];
    for (int step = 1; step < 32 << extra; step *= 2) {
        __syncthreads();
        to[t] = from[t] + from[t % 32] * from[t % 32 + 32] + (t >= step ? from[t - step] : 0);
        float* old = from;
        from = to, to = old;
    }
    __syncthreads();
    if (t < 32 + extra) ping[t] = 1;
    else pong[t] = 1;
    __syncthreads();
    data[t] = t % 2 ? ping[t / 2] : pong[63 - t / 4];
}

__global__ void carved(float* data, int extra) {
    extern __shared__ float pool[];
    __shared__ char bytes[64];
    int t = threadIdx.x;
    int* counts = (int*)&pool[64];
    pool[t] = data[t], counts[t] = t, bytes[t] = t;
    __syncthreads();
    data[t] = pool[63 - t] + counts[63 - t] + ((int*)bytes)[t / 4];
}

int main() {
    float* data;
    (void)cudaMalloc(&data, 1024);
    for (int extra = 0; extra < 2; extra++) {
        for (auto kernel : {neighbours, halo, tiles, in_functions, locals, parallel, swapped, carved}) {
            (void)cudaMemset(data, 0, 1024);
            kernel<<<1, 64, kernel == carved ? 512 : 0>>>(data, extra);
        }
    }
    return cudaDeviceSynchronize();
}
