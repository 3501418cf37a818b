// Many launches of each kind, from several threads, before and after a reset of the device. It prints a sum of its
// results, and how often it waited for laneprobe's helper.
#include <cooperative_groups.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

constexpr int N = 256, THREADS = 3;
__constant__ int stride;
struct Many { float* rows[12]; };

__global__ void by_constant(float* data) { data[N + threadIdx.x] += data[threadIdx.x * stride % N] + 1; }

__global__ void staged(float* data, int words) {
  extern __shared__ float stage[];
  stage[words - 1 - threadIdx.x] = threadIdx.x, __syncthreads();
  data[N + threadIdx.x] += stage[words - blockDim.x + threadIdx.x];
}

__global__ void together(float* data) { data[2 * N + blockIdx.x * 32 + threadIdx.x] += cooperative_groups::this_grid().is_valid(); }

__global__ void clustered(float* data) { data[2 * N + blockIdx.x * 32 + threadIdx.x] += cooperative_groups::this_cluster().block_rank(); }

__global__ void many(Many given) {
#pragma unroll
  for (float* row : given.rows) row[threadIdx.x] += 1;
}

double work(int rounds) {
  float *data, results[3 * N];
  cudaMalloc(&data, sizeof results), cudaMemsetAsync(data, 0, sizeof results, cudaStreamPerThread);
  cudaLaunchAttribute cluster = {cudaLaunchAttributeClusterDimension};
  cudaLaunchConfig_t configuration = {4, 32, 0, cudaStreamPerThread, &cluster, 1};
  for (int round = 0; round < rounds; round++) {
    int words = 64 + round % 3 * 8000;
    staged<<<1, 64, 4 * words, cudaStreamPerThread>>>(data, words);
    cudaLaunchCooperativeKernel((void*)together, 2, 32, std::vector<void*>{&data}.data(), 0, cudaStreamPerThread);
    cluster.val.clusterDim = {2u << round % 2, 1, 1};
    cudaLaunchKernelEx(&configuration, clustered, data);
    Many given;
    for (int at = 0; at < 12; at++) given.rows[at] = data + (round + 32 * at) % 700;
    many<<<1, 32, 0, cudaStreamPerThread>>>(given);
  }
  if (cudaMemcpy(results, data, sizeof results, cudaMemcpyDeviceToHost) || cudaGetLastError()) exit(2);
  double sum = 0;
  for (float result : results) sum += result;
  return sum;
}

int main(int, char** arguments) {
  int rounds = atoi(arguments[1]);
  double total = 0, sums[THREADS];
  for (int life = 0; life < 2; life++) {
    cudaFuncSetAttribute(staged, cudaFuncAttributeMaxDynamicSharedMemorySize, 1 << 16);
    std::vector<std::thread> threads;
    for (double& sum : sums) threads.emplace_back([&] { sum = work(rounds); });
    for (int at = 0; at < THREADS; at++) threads[at].join(), total += sums[at];
    float *data, results[2 * N];
    for (int at = 0; at < 2 * N; at++) results[at] = at;
    cudaMalloc(&data, sizeof results), cudaMemcpy(data, results, sizeof results, cudaMemcpyHostToDevice);
    for (int round = 0; round < rounds; round++) cudaMemcpyToSymbol(stride, &round, 4), by_constant<<<1, 64>>>(data);
    cudaMemcpy(results, data, sizeof results, cudaMemcpyDeviceToHost);
    for (float result : results) total += result;
    cudaDeviceReset();
  }
  auto round_trips = (long (*)())dlsym(RTLD_DEFAULT, "laneprobe_round_trips");
  printf("%.0f\n%ld\n", total, round_trips ? round_trips() : 0);
}
