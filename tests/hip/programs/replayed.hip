// Races, for the replays of an AMD GPU. It needs no header, so it compiles quickly.
// A line that ends in `// fault: KIND` must be reported, and nothing else may be.
#define KERNEL extern "C" __attribute__((global)) void
#define THREAD __builtin_amdgcn_workitem_id_x()
#define BLOCK __builtin_amdgcn_workgroup_id_x()

struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
extern "C" int hipMalloc(void *, unsigned long), hipMemset(void *, int, unsigned long), printf(const char *, ...);
extern "C" int hipMemcpy(void *, const void *, unsigned long, int);

constexpr int N = 128, BLOCKS = 100;

KERNEL reverses_early(int *out) {
  __attribute__((shared)) int tile[N];
  tile[THREAD] = THREAD + 1;
  out[BLOCK * N + THREAD] = tile[N - 1 - THREAD];  // fault: race
}

KERNEL ignores_the_block(int *out) {
  out[THREAD] = BLOCK;  // fault: race
}

// The stores of `scatters` would collide if this variable had its initial values.
__attribute__((device)) int places[N];
KERNEL sets_places(int *) { places[THREAD] = N - 1 - THREAD; }
KERNEL scatters(int *out) { out[BLOCK * N + places[THREAD]] += THREAD + 1; }

int main() {
  int *out, first;
  auto launch = [&](void (*kernel)(int *), unsigned blocks) {
    void *values[] = {&out};
    hipMemset(out, 0, 4 * N * BLOCKS), hipLaunchKernel((void *)kernel, {blocks, 1, 1}, {N, 1, 1}, values, 0, 0);
  };
  hipMalloc(&out, 4 * N * BLOCKS);
  launch(reverses_early, BLOCKS), launch(ignores_the_block, BLOCKS);
  launch(sets_places, 1), launch(scatters, BLOCKS);
  hipMemcpy(&first, out, 4, 2), printf("%d\n", first);
}
