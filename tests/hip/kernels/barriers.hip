// Kernels with barriers, in CUDA and in HIP. A comment marks each line that a fault names, with the fault's kernel.
#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif

#define KERNEL extern "C" __global__ void

KERNEL two_arms(const float* in, float* out, int n) {
    __shared__ float part[128];
    int t = threadIdx.x;
    if (t < 64) {
        part[t] = in[t];
        __syncthreads();  // two_arms
        out[t] = part[t + 64] + 1;
    } else {
        part[t] = in[t] * in[t - 64];
        __syncthreads();  // two_arms
        out[t + 64] = part[t - 64] * 3;
    }
}

KERNEL odd_and_even(const float* in, float* out, int n) {
    int t = threadIdx.x;
    if (t % 2) {
        out[t] = in[t];
        __syncthreads();  // odd_and_even
        out[t + 128] = in[t + 1] + 1;
    } else {
        atomicAdd(out + t, in[t] * in[t + 1]);
        __syncthreads();  // odd_and_even
        atomicAdd(out + t + 256, 3);
    }
}

KERNEL in_a_branch(const float* in, float* out, int n) {
    int t = threadIdx.x;
    if (t >= 2 * n) return;
    float value = in[t];
    if (t < 48) {
        value += in[t + 1];
        __syncthreads();  // in_a_branch
    }
    out[t] = value;
}

KERNEL uneven_loop(const float* in, float* out, int n) {
    float sum = 0;
    for (int i = threadIdx.x; i < n; i += blockDim.x) {
        sum += in[i];
        __syncthreads();  // uneven_loop
    }
    __syncthreads();  // uneven_loop
    out[threadIdx.x] = sum;
}

KERNEL uneven_last_loop(const float* in, float* out, int n) {
    __shared__ float tile[128];
    if (blockIdx.x > n) return;
    for (int i = threadIdx.x; i < n; i += blockDim.x) {
        tile[threadIdx.x] = in[i];
        __syncthreads();  // uneven_last_loop
        out[i] = tile[threadIdx.x ^ 1];
        __syncthreads();
    }
}

__device__ __forceinline__ void inlined_step(float* out) {
    out[threadIdx.x] += 1;
    __syncthreads();  // inlined_calls
}

KERNEL inlined_calls(const float* in, float* out, int n) {
    if (threadIdx.x < 64) {
        inlined_step(out);  // inlined_calls
        out[threadIdx.x + 128] = in[threadIdx.x];
    } else {
        atomicAdd(out + 300, 1);
        inlined_step(out + 512);  // inlined_calls
        atomicAdd(out + 301, 1);
    }
}

__device__ __noinline__ void called_step(float* out) {
    out[threadIdx.x] += 1;
    __syncthreads();  // real_calls
}

KERNEL real_calls(const float* in, float* out, int n) {
    if (threadIdx.x < 64) {
        called_step(out);  // real_calls
        out[threadIdx.x + 128] = in[threadIdx.x];
    } else {
        atomicAdd(out + 300, 1);
        called_step(out + 512);  // real_calls
        atomicAdd(out + 301, 1);
    }
}

KERNEL fine_calls(const float* in, float* out, int n) {
    for (int i = 0; i < n / 100; i++) called_step(out), inlined_step(out);
    if (in[0] > 0) {
        if (threadIdx.x < 3) out[threadIdx.x + 128] = 1;
        __syncthreads();
    }
    called_step(out);
}

KERNEL fine_early_return(const float* in, float* out, int n) {
    int t = threadIdx.x;
    if (t >= n / 5) {
        out[t] = 0;
        return;
    }
    float sum = 0;
    for (int i = 0; i < n; i += 100) {
        sum += in[i + t];
        __syncthreads();
    }
    out[t] = sum;
}

KERNEL fine_return_in_loop(const float* in, float* out, int n) {
    __shared__ float part[128];
    int t = threadIdx.x;
    part[t] = in[t];
    for (int half = blockDim.x / 2; half; half /= 2) {
        __syncthreads();
        if (t >= half) return;
        part[t] += part[t + half];
    }
    out[0] = part[0];
}

KERNEL fine_guard(const float* in, float* out, int n) {
    __shared__ float tile[128];
    int t = threadIdx.x;
    if (t < n / 5) {
        for (int i = 0; i < n; i += 100) {
            tile[t] = in[i + t];
            __syncthreads();
            out[i + t] = tile[t ^ 1];
            __syncthreads();
        }
    }
}

// Its halves take turns at the barriers, as a ping-pong schedule or specialised warps do.
KERNEL fine_turns(const float* in, float* out, int n) {
    int t = threadIdx.x;
#ifdef __HIP__
    if (__builtin_amdgcn_readfirstlane(t) >= 64) __builtin_amdgcn_s_barrier();
    for (int i = 0; i < n; i += 128) {
        out[i + t] = in[t];
        __syncthreads();
        out[i + t + 512] = in[t + 1];
        __syncthreads();
    }
    if (__builtin_amdgcn_readfirstlane(t) < 64) __builtin_amdgcn_s_barrier();
#else
    if (t < 64) {
        out[t] = in[t];
        asm volatile("bar.sync 1, 128;");
        asm volatile("barrier.sync 2;");
        asm volatile("bar.sync 3, 64;");
    } else {
        asm volatile("bar.sync 1, 128; barrier.sync 2;");
        atomicAdd(out + t, out[t - 64]);
    }
#endif
    __syncthreads();
    out[t] = 1;
}
