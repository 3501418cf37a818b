// Kernels whose accesses are atomic or not, though their instructions are the same. A marked line has a race.

#define KERNEL extern "C" __global__ void
#define BLOCK __HIP_MEMORY_SCOPE_WORKGROUP
#define PEEK(pointer) __hip_atomic_load(pointer, __ATOMIC_RELAXED, BLOCK)
#define THREAD __builtin_amdgcn_workitem_id_x()

__device__ void barrier() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

template <bool is_early> __device__ void hand_over(int* out) {
    __shared__ int flag, data[64];
    if (THREAD == 0) flag = 0;
    barrier();
    if (THREAD >= 64) {
        if (is_early) __hip_atomic_store(&flag, 1, __ATOMIC_RELEASE, BLOCK);
        data[THREAD - 64] = out[THREAD];
        if (!is_early) __hip_atomic_store(&flag, 1, __ATOMIC_RELEASE, BLOCK);
    } else {
        while (!__hip_atomic_load(&flag, __ATOMIC_ACQUIRE, BLOCK)) {}
        out[THREAD] = data[THREAD];  // race: early_flag
    }
}

KERNEL flag(int* out) { hand_over<false>(out); }
KERNEL early_flag(int* out) { hand_over<true>(out); }

KERNEL lock(int* out) {
    __shared__ int taken, total;
    if (THREAD == 0) taken = total = 0;
    barrier();
    if (THREAD % 64 == 0) {
        while (__hip_atomic_exchange(&taken, 1, __ATOMIC_ACQUIRE, BLOCK)) {}
        total += THREAD + 1;
        __hip_atomic_store(&taken, 0, __ATOMIC_RELEASE, BLOCK);
    }
    barrier();
    out[THREAD] = total;
}

KERNEL maximum(int* out) {
    __shared__ int best;
    if (THREAD == 0) best = 0;
    barrier();
    if (THREAD > PEEK(&best)) __hip_atomic_fetch_max(&best, THREAD, __ATOMIC_RELAXED, BLOCK);
    barrier();
    out[THREAD] = best;
}

KERNEL early_count(int* out) {
    __shared__ int count;
    if (THREAD == 0) count = 0;
    barrier();
    __hip_atomic_fetch_add(&count, 1, __ATOMIC_RELAXED, BLOCK);
    out[THREAD] = count;  // race: early_count
}

KERNEL block_scope(int* out) {
    __hip_atomic_fetch_add(out + THREAD, 1, __ATOMIC_RELAXED, BLOCK);  // race: block_scope
}

KERNEL device_scope(int* out) { __hip_atomic_fetch_add(out + THREAD, 1, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT); }

KERNEL lost_update(int* out) {
    out[THREAD / 2] += 1;  // race: lost_update
}

KERNEL lost_count(int* out) {
    if (THREAD < 64) ++*out;  // race: lost_count
}

KERNEL repeated_update(int* out) {
    out[THREAD / 2] |= 4;
    out[64 + THREAD / 2] += __builtin_amdgcn_ds_bpermute(0, THREAD);
}
