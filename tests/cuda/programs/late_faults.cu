// Kernels that run clean until they are screened, and then have faults. It prints a digest of all that they stored.
#include <cstdio>
#include <cstdlib>

#ifndef CLEAN_LAUNCHES
#define CLEAN_LAUNCHES 6
#endif
constexpr int SIZE = 128, BLOCK = 64;
__device__ float table[SIZE];

template <bool IN_PLACE> __global__ void root(const float* in, float* out, int count) {
  int at = blockIdx.x * BLOCK + threadIdx.x;
  if (at < count) out[at] = sqrtf(in[at]) + table[at];
}

// Its shared address depends on data, and it works in place.
__global__ void exchange(float* data, int) {
  __shared__ float tile[BLOCK];
  int at = blockIdx.x * BLOCK + threadIdx.x;
  tile[threadIdx.x] = 1 / data[at];
  __syncthreads();
  data[at] = tile[data[at] > 9 ? BLOCK : BLOCK - 1 - threadIdx.x];
}

// Threads that wait to run again would keep the others at the barrier.
__global__ void leaves_early(const float* in, float* out, int count) {
  __shared__ float tile[BLOCK];
  if (threadIdx.x >= count) return;
  tile[threadIdx.x] = sqrtf(in[blockIdx.x * BLOCK + threadIdx.x]);
  __syncthreads();
  out[blockIdx.x * BLOCK + threadIdx.x] = tile[count - 1 - threadIdx.x];
}

// A second run of its block finds in shared memory what the first has left there.
__global__ void reads_before_writing(const float* in, float* out) {
  __shared__ volatile float tile[BLOCK];
  float divisor = tile[threadIdx.x];
  tile[threadIdx.x] = 2;
  out[threadIdx.x] = in[BLOCK + threadIdx.x] < 0 && divisor != 2 ? __int_as_float(0x7FC00000) : 1;
}

float *in, *out, *smaller;

template <typename Launch> void run(float changed, Launch launch) {
  float values[SIZE];
  for (float& value : values) value = 1;
  cudaMemcpy(out, values, sizeof values, cudaMemcpyHostToDevice);
  values[BLOCK + 3] = changed;
  cudaMemcpy(in, values, sizeof values, cudaMemcpyHostToDevice);
  launch();
  unsigned words[SIZE], digest = 0;
  for (float* array : {in, out}) {
    cudaMemcpy(words, array, sizeof words, cudaMemcpyDeviceToHost);
    for (unsigned word : words) digest = digest * 31 + word;
  }
  std::printf("%x\n", digest);
}

template <typename Launch> void late(Launch launch) {
  run(1, [&] {
    for (int count = 0; count < CLEAN_LAUNCHES; count++) launch();
  });
  for (float changed : {-1, 1, 0, 10, -1}) run(changed, launch);
}

int main() {
  cudaMalloc(&in, 4 * SIZE), cudaMalloc(&out, 4 * SIZE), cudaMalloc(&smaller, 4 * SIZE - 8);
  if (getenv("UNREPEATABLE")) return late([] { reads_before_writing<<<1, BLOCK>>>(in, out); }), 0;
  late([] { exchange<<<2, BLOCK>>>(in, 0); });
  late([] { leaves_early<<<2, BLOCK>>>(in, out, 40); });
  late([] { root<true><<<2, BLOCK>>>(in, in, SIZE); });
  late([] { root<false><<<2, BLOCK>>>(in, smaller, SIZE - 2); });
  run(1, [] { root<false><<<2, BLOCK>>>(in, smaller, SIZE - 1); });
  run(1, [] { root<false><<<2, BLOCK>>>(in, smaller + 1, SIZE - 2); });
#ifdef WITH_GRAPH
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  cudaStreamCreate(&stream), cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  root<false><<<2, BLOCK, 0, stream>>>(in, smaller, SIZE - 2);
  cudaStreamEndCapture(stream, &graph), cudaGraphInstantiate(&replay, graph, 0);
  for (float changed : {1, -1, 1, -1}) run(changed, [&] { cudaGraphLaunch(replay, stream); });
#endif
  return cudaDeviceSynchronize();
}
