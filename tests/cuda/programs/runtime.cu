// The ways in which a program uses CUDA's runtime. Each step prints a digest, which must be that of a bare run.
#include <cooperative_groups.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <mma.h>

#include <thread>

#include "checking.cuh"

namespace cg = cooperative_groups;
constexpr int N = 1024;

__device__ float table[N];
__device__ float* alias = table;
__constant__ float weights[4] = {1, 2, 3, 4};
__managed__ int launches;
static __device__ int hidden = 5;

__global__ void uses_variables(float* out) {
  static int calls;
  int i = threadIdx.x;
  table[i] += weights[i % 4] * hidden + calls;
  out[i] = alias[i];
  __syncthreads();
  if (i == 0) launches++, calls++, hidden++;
}

struct View {
  int count;
  const float* in;
  size_t step;
  double* out;
  float unused[5];
};

__global__ void takes_structure(char flag, View view, float* absent) {
  int i = threadIdx.x;
  if (i < view.count && flag) view.out[i] = view.in[i * view.step];
  if (absent) absent[i] = 1;
}

__global__ void takes_nothing() { table[threadIdx.x] = 1; }

__global__ void does_nothing() {}

__global__ void prints(const float* in) {
  if (threadIdx.x == 3) printf("%s %.2f\n", "prints", in[3]);
}

__global__ void mathematics(const float* in, float* out, double* wide) {
  int i = threadIdx.x;
  float x = in[i], y = in[i + N], own[8];
  for (int at = 0; at < 8; at++) own[at] = in[i + at] * y;
  float product = x * y;
  out[i] = product + in[i + 2 * N] + logf(x) / sinf(1e6f * y) + own[i % 8] + __expf(y) * tanhf(x) + powf(x, y);
  wide[i] = pow(double(x), 2.5) + exp(double(y)) + erfc(double(x));
}

__global__ void narrow_floats(const float* in, __half2* pairs, __nv_bfloat16* brains) {
  int i = threadIdx.x;
  __half2 pair = __floats2half2_rn(in[i], in[i + N]);
  pairs[i] = __hfma2(pair, h2exp(pair), __h2div(pair, __hadd2(pair, pair)));
  brains[i] = hsqrt(__float2bfloat16(in[i])) * __float2bfloat16(in[i + 1]);
}

__global__ void tensor_cores(const __half* in, float* out) {
  using namespace nvcuda::wmma;
  fragment<matrix_a, 16, 16, 16, __half, row_major> a;
  fragment<matrix_b, 16, 16, 16, __half, col_major> b;
  fragment<accumulator, 16, 16, 16, float> sum;
  fill_fragment(sum, 0);
  load_matrix_sync(a, in, 16), load_matrix_sync(b, in + 256, 16);
  mma_sync(sum, a, b, sum);
  store_matrix_sync(out, sum, 16, mem_row_major);
}

__global__ void much_shared(const float* in, float* out) {
  extern __shared__ float room[];
  room[threadIdx.x * 24] = in[threadIdx.x];
  __syncthreads();
  out[threadIdx.x] = room[(N - 1 - threadIdx.x) * 24];
}

// It needs nearly all the registers that a block of 1,024 threads can have.
__global__ void many_registers(const float* in, float* out, int rounds) {
  float held[44];
  for (int at = 0; at < 44; at++) held[at] = in[threadIdx.x + at * 64];
#pragma unroll 1
  for (int round = 0; round < rounds; round++)
    for (int at = 0; at < 44; at++) held[at] = held[at] * 0.5f + held[(at + 7) % 44] * 0.25f;
  for (int at = 0; at < 44; at++) out[threadIdx.x] += held[at];
}

__global__ void cooperates(float* data) {
  cg::grid_group grid = cg::this_grid();
  if (grid.thread_rank() < N) data[grid.thread_rank()] += 1;
  grid.sync();
  if (grid.thread_rank() < N) data[N + grid.thread_rank()] = data[N - 1 - grid.thread_rank()];
}

__global__ void in_clusters(const float* in, float* out) {
  __shared__ float own[128];
  cg::cluster_group cluster = cg::this_cluster();
  own[threadIdx.x] = in[blockIdx.x * 128 + threadIdx.x];
  cluster.sync();
  out[blockIdx.x * 128 + threadIdx.x] = cluster.map_shared_rank(own, cluster.block_rank() ^ 1)[threadIdx.x];
  cluster.sync();
}

__global__ void doubles(float* data) { data[threadIdx.x] *= 2; }

__global__ void in_graph(float* data) { data[threadIdx.x] += 1; }

__device__ float halved(float x) { return x / 2; }
__device__ float (*chosen)(float) = halved;

__global__ void through_pointer(float* data) { data[threadIdx.x] = chosen(data[threadIdx.x]); }

__global__ void after_reset(float* data) { data[threadIdx.x * 2] = weights[1]; }

int main() {
  float *in = floats(8 * N), *out = floats(8 * N), others[] = {5, 6, 7, 8};
  double* wide = filled<double>(N, [](size_t) { return 0.; });
  uses_variables<<<1, N>>>(out);
  OK(cudaMemcpyToSymbol(weights, others, sizeof others));
  uses_variables<<<1, N>>>(out);
  digest("uses_variables", out, N);
  takes_nothing<<<1, 32>>>();
  does_nothing<<<1, 32>>>();
  OK(cudaMemcpyFromSymbol(out, table, sizeof table, 0, cudaMemcpyDeviceToDevice));
  digest("table", out, N);
  std::printf("launches %d\n", launches);
  takes_structure<<<1, 64>>>(1, View{50, in, 8, wide}, nullptr);
  digest("takes_structure", wide, N);
  prints<<<1, 32>>>(in);
  mathematics<<<1, 512>>>(in, out, wide);
  digest("mathematics", out, N), digest("mathematics", wide, N);
  narrow_floats<<<1, 512>>>(in, (__half2*)wide, (__nv_bfloat16*)(wide + 512));
  digest("narrow_floats", wide, N);
  tensor_cores<<<1, 32>>>((__half*)wide, out);
  digest("tensor_cores", out, N);
  OK(cudaFuncSetAttribute(much_shared, cudaFuncAttributeMaxDynamicSharedMemorySize, 96 * N));
  much_shared<<<1, N, 96 * N>>>(in, out);
  digest("much_shared", out, N);
  many_registers<<<1, N>>>(in, out, 3);
  digest("many_registers", out, N);

  int per_unit, units;
  OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&per_unit, cooperates, 256, 0));
  OK(cudaDeviceGetAttribute(&units, cudaDevAttrMultiProcessorCount, 0));
  void* arguments[] = {&out};
  OK(cudaLaunchCooperativeKernel((void*)cooperates, per_unit * units, 256, arguments));
  digest("cooperates", out, 2 * N);
  cudaLaunchAttribute pair = {cudaLaunchAttributeClusterDimension};
  pair.val.clusterDim = {2, 1, 1};
  cudaLaunchConfig_t clusters = {4, 128, 0, nullptr, &pair, 1};
  OK(cudaLaunchKernelEx(&clusters, in_clusters, in, out));
  digest("in_clusters", out, N);

  std::vector<std::thread> threads;
  for (int at = 0; at < 4; at++)
    threads.emplace_back([=] {
      for (int round = 0; round < 5; round++) doubles<<<1, 32 * (at + 1), 0, cudaStreamPerThread>>>(out + at * N);
      OK(cudaStreamSynchronize(cudaStreamPerThread));
    });
  for (auto& thread : threads) thread.join();
  digest("doubles", out, 4 * N);

  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  OK(cudaStreamCreate(&stream));
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  in_graph<<<1, 32, 0, stream>>>(out);
  OK(cudaStreamEndCapture(stream, &graph));
  OK(cudaGraphInstantiate(&replay, graph));
  for (int round = 0; round < 3; round++) OK(cudaGraphLaunch(replay, stream));
  through_pointer<<<1, 32, 0, stream>>>(out);
  digest("in_graph", out, N);

  doubles<<<1, 2000>>>(out);
  std::printf("too many threads: %s\n", cudaGetErrorName(cudaGetLastError()));
  OK(cudaDeviceReset());
  after_reset<<<1, 32>>>(out = floats(N));
  digest("after_reset", out, N);
  OK(cudaDeviceReset());
}
