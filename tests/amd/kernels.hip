// What the backend merges, splits, widens, moves and expands. It needs no header, so it compiles quickly.
#define KERNEL(name) extern "C" __attribute__((global)) void name(float* __restrict in, float* __restrict out, int n)
#define DEVICE __attribute__((device))
#define SHARED __attribute__((shared))
#define OUTLINED DEVICE __attribute__((noinline))
#define T int(__builtin_amdgcn_workitem_id_x())
#define B int(__builtin_amdgcn_workgroup_id_x())
#define I (B * 128 + T)
#define ADD(pointer, value) __hip_atomic_fetch_add(pointer, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT)

DEVICE static void sync() {
  __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup");
}

KERNEL(atomics) {
  SHARED int counts[256];
  counts[T] = counts[T + 100] = 0;
  sync();
  ADD(&counts[T % 4 * 32], 1);
  ADD(&counts[n], 1);
  sync();
  ADD((int*)out + I * 3, counts[T]);
  ADD((int*)out + 1, 2);
}

#ifdef __gfx90a__
KERNEL(on_stack) {
  float own[200];
  for (int i = 0; i < 200; i++) own[i] = i + T;
  own[n] = in[I];
  out[I] = own[T];
}
#endif

#ifdef __gfx942__
KERNEL(merged) {
  float x = in[I * 7 + 2];
  float y = in[I * 7 + 1];
  float z = in[I * 7 + 3];
  out[I * 5 + 1] = x + z;
  out[I * 5] = y;
}

KERNEL(split) {
  using Wide = float __attribute__((ext_vector_type(16), aligned(4)));
  *(Wide*)(out + I * 19) = *(Wide*)(in + I * 17 + 3) * 2;
}

KERNEL(narrowed) {
  using Four = float __attribute__((ext_vector_type(4), aligned(4)));
  out[I] = ((Four*)(in + 30))[I].z;
}

KERNEL(uniform) {
  float x = in[B * 31] + in[B * 31 + 1];
  float y = in[n] + in[n + 1] + in[n + 2];
  out[I] = x * y + ((unsigned char*)in)[B * 4 + 128];
}

template <int N> struct Record { float values[N]; };

KERNEL(copies) {
  ((Record<7>*)out)[I] = ((Record<7>*)in)[I * 2];
}

KERNEL(long_copy) {
  if (T < 3) ((Record<301>*)out)[B * 3 + T] = ((Record<301>*)in)[T];
}

KERNEL(open_copy) {
  __builtin_memcpy(out + I * 20, in + I * 21, n + T % 40);
}

KERNEL(open_fill) {
  __builtin_memset(out + I * 20, 1, n + T % 40);
}

OUTLINED void move(const float* from, float* to) { *to = *from + 1; }

KERNEL(flat) {
  SHARED float tile[1024];
  move(in + I, tile + T * 8);
  sync();
  move(T % 3 ? tile + (T ^ 1) * 8 : in + T * 9, out + I);
}

KERNEL(pairs) {
  SHARED float tile[2048];
  tile[T * 2] = in[I];
  tile[T * 2 + 1024] = in[I + 300];
  sync();
  out[I] = tile[T % 25 * 8] * tile[T % 25 * 8 + 2];
}

KERNEL(retried) {
  ADD((short*)out + I * 2 + 1, short(1));
}

KERNEL(divergent) {
  float sum = 0;
  for (int i = 0; i < T % 7; i++)
    if (in[i * 50 + T] > 0) sum += in[T * 3 + i];
  if (T & 1) return;
  out[I] = sum;
}

KERNEL(fused) {
  float product = in[I] * in[I + 1000];
  out[I + 1000] = in[I + 2000];
  out[I] = product + in[I + 3000];
}

KERNEL(sunk) {
  float value = in[I * 3];
  out[I + 1000] = 1;
  if (T % 16 == n % 16) out[I] = value;
}

KERNEL(buffers) {
  auto source = __builtin_amdgcn_make_buffer_rsrc(in, 0, 600, 0x27000);
  auto goal = __builtin_amdgcn_make_buffer_rsrc(out, 0, 1 << 20, 0x27000);
  unsigned value = __builtin_amdgcn_raw_buffer_load_b32(source, T * 8, n * 4, 0);
  __builtin_amdgcn_raw_buffer_store_b32(value, B & 1 ? source : goal, I * 12 + 4096, 0, 0);
}

KERNEL(assembly) {
  float value;
  asm volatile("global_load_dword %0, %1, off\n\ts_waitcnt vmcnt(0)" : "=v"(value) : "v"(in + I));
  out[I] = value;
}

KERNEL(indirect) {
  (*(void (**)(float*))in)(out);
}

KERNEL(polls) {
  while (ADD((int*)in, 0) < n) out[I] += 1;
}

KERNEL(to_lds) {
  SHARED float tile[128];
  using Global = __attribute__((address_space(1))) void*;
  using Local = __attribute__((address_space(3))) void*;
  __builtin_amdgcn_global_load_lds((Global)(in + I * 2 + 1), (Local)(tile + T / 64 * 64), 4, 0, 0);
  __builtin_amdgcn_s_waitcnt(0);
  sync();
  out[I] = tile[T];
}
#endif

#ifdef __gfx950__
KERNEL(transposing) {
  using Four = short __attribute__((ext_vector_type(4)));
  SHARED Four tile[1024];
  for (int i = T; i < 1024; i += 64) tile[i] = ((Four*)in)[i];
  sync();
  if (T < 64) ((Four*)out)[I] = __builtin_amdgcn_ds_read_tr16_b64_v4i16((__attribute__((address_space(3))) Four*)tile + T * 4);
}
#endif
