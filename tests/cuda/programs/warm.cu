// Rounds of launches as a simulation makes them, for CUDA and for HIP. It prints a sum of its results, and how often it
// waited for laneprobe's helper in its later rounds. With FAULTY it has faults in one of those, and with ABORTS no clean end.
#ifdef __HIP__
#include <hip/hip_runtime.h>
#define gpu(name) hip##name
#else
#define gpu(name) cuda##name
#endif
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>

constexpr int N = 128, WARM_ROUNDS = 6, FAULTY_ROUND = 9;
struct View { int size; float *first, *end; };
__device__ float offsets[N];

__global__ void fill(float* out) { out[threadIdx.x] = offsets[threadIdx.x] = threadIdx.x + 1; }

__global__ void advance(const float* in, float* out, float time) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = in[i] * time / time + offsets[i];  // fault: nan
}

__global__ void idle() {}

__global__ void scatter(int* places, int step) { places[threadIdx.x] = threadIdx.x * step % (2 * N); }

__global__ void gather(const float* in, const int* places, float* out) {
  out[threadIdx.x] = in[places[threadIdx.x] / 2];
}

__global__ void strided(const float* in, float* out, int stride) {
  out[threadIdx.x] += in[threadIdx.x * stride];  // fault: out-of-bounds
}

__global__ void halve(View view) {
  for (float* at = view.first + threadIdx.x; at < view.end && threadIdx.x < view.size; at += blockDim.x) *at /= 2;
}

template <typename Function>
Function* find(const char* library, const char* name) {
  return (Function*)dlsym(library ? dlopen(library, RTLD_NOW) : RTLD_DEFAULT, name);
}

int main() {
  auto round_trips = find<long()>(nullptr, "laneprobe_round_trips");
  auto push = find<int(long, const char*)>(getenv("LANEPROBE_RANGES"), "laneprobe_range_push");
  auto pop = find<int(long)>(getenv("LANEPROBE_RANGES"), "laneprobe_range_pop");
  float *now, *next, *sums, results[N];
  int* places;
  gpu(Stream_t) stream;
  gpu(StreamCreate)(&stream);
  gpu(Malloc)(&now, 4 * N), gpu(Malloc)(&next, 4 * N), gpu(Malloc)(&sums, 4 * N), gpu(Malloc)(&places, 4 * N);
  fill<<<1, N>>>(now), fill<<<1, N>>>(next), fill<<<1, N>>>(sums);
  long cold = 0, rounds = atoi(getenv("ROUNDS") ?: "12");
  for (int round = 0; round < rounds; round++) {
    bool is_faulty = round == FAULTY_ROUND && getenv("FAULTY");
    if (round == rounds - WARM_ROUNDS) cold = round_trips();
    char label[16];
    snprintf(label, sizeof label, "round %d", round);
    push(0, label);
    float* scratch;
    gpu(Malloc)(&scratch, 4 * N);
    advance<<<2, N / 2>>>(now, scratch, round + 1);
    advance<<<1 + round % 2, N / 2>>>(now, next, is_faulty ? 0 : round + 2);
    scatter<<<1, N>>>(places, round);
    gather<<<1, N>>>(next, places, scratch);
    pop(0);
    idle<<<1, 1>>>();
    strided<<<1, 16>>>(scratch + round % 12, sums, is_faulty ? 9 : round % 8);
    halve<<<1, 32, 0, stream>>>({20 + round % 2, sums, sums + N});
    gpu(Memcpy)(results, sums, sizeof results, gpu(MemcpyDeviceToHost));
    gpu(DeviceSynchronize)(), gpu(Free)(scratch);
    float* old = now;
    now = next, next = old;
  }
  double sum = 0;
  for (float result : results) sum += result;
  printf("%.9g\n%ld\n", sum, round_trips() - cold), fflush(stdout);
  if (getenv("ABORTS")) abort();
  return 0;
}
