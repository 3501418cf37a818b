// In each kernel the one store to `out` is the site in question.
#define KERNEL(name, ...) \
  extern "C" __attribute__((global)) void name(const int *in, int *out, int n, int seed, ##__VA_ARGS__)
#define THREAD (int)__builtin_amdgcn_workitem_id_x()
struct Layout { long unused[3]; int seed, stride; };

KERNEL(fixed_by_sizes) { out[__builtin_amdgcn_workgroup_id_x() * __builtin_amdgcn_workgroup_size_x() + THREAD] = seed; }
KERNEL(fixed_by_scalar) { if (THREAD < n) out[THREAD] = in[THREAD] + seed; }
KERNEL(fixed_by_field, Layout layout) { out[THREAD * layout.stride] = layout.seed; }
KERNEL(fixed_by_pointers) { if (in < out + THREAD) out[THREAD] = seed; }
KERNEL(fixed_by_shuffle) { out[__builtin_amdgcn_ds_bpermute(4 * (THREAD ^ 5), THREAD)] = seed; }

KERNEL(fixed_after_loop) {
  for (int step = 0; step < in[THREAD]; step++) seed = seed * seed + step;
  out[THREAD] = seed;
}

KERNEL(varying_by_index) { out[32 * in[THREAD]] = seed; }
KERNEL(varying_by_exit) { if (in[THREAD] < 3) out[THREAD] = seed; }
KERNEL(varying_by_vote) { out[THREAD * (__builtin_amdgcn_ballot_w64(in[THREAD] > 3) ? 1 : 2)] = seed; }

KERNEL(varying_by_trips) {
  int step = 0;
  while (step < 20 && in[THREAD + step] > 2) step++;
  out[32 * step] = seed;
}

KERNEL(varying_by_lds) {
  __attribute__((shared)) int tile[128];
  tile[THREAD] = in[THREAD];
  __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup"), __builtin_amdgcn_s_barrier();
  out[32 * tile[THREAD ^ 1]] = seed;
}
