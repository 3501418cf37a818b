// Prints the microseconds that each kind of call takes the host once it is warm, as the median of 7 rounds of 1,000.
// The kernels are tiny, and a round ends when the GPU has finished.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <vector>

constexpr int CALLS = 1000, NODES = 20, N = 1 << 14;
__constant__ float factor;

__global__ void advance(const float* in, float* out, float time) { out[threadIdx.x] = in[threadIdx.x] + time; }
__global__ void gather(const float* in, const int* places, float* out) { out[threadIdx.x] = in[places[threadIdx.x]]; }
__global__ void row(float* out, int number) { out[number + threadIdx.x] = 1; }
__global__ void scale(float* out) { out[threadIdx.x] *= factor; }

template <typename Call>
void measure(const char* name, Call call) {
  std::vector<double> rounds(7);
  int number = 0;
  for (double& microseconds : rounds) {
    auto start = std::chrono::steady_clock::now();
    for (int at = 0; at < CALLS; at++) call(number++);
    cudaDeviceSynchronize();
    microseconds = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / CALLS;
  }
  std::sort(rounds.begin(), rounds.end());
  std::printf("%s %f\n", name, rounds[3]), std::fflush(stdout);
}

int main() {
  float *buffers[2], *block, result;
  int* places;
  cudaStream_t streams[2];
  cudaEvent_t event;
  for (float*& buffer : buffers) cudaMalloc(&buffer, 4 * N), cudaMemset(buffer, 0, 4 * N);
  for (cudaStream_t& stream : streams) cudaStreamCreate(&stream);
  cudaMalloc(&places, 4 * N), cudaMemset(places, 0, 4 * N), cudaEventCreate(&event);
  auto same = [&](int) { advance<<<1, 32>>>(buffers[0], buffers[1], 0); };
  measure("same", same);
  measure("time_step", [&](int at) { advance<<<1, 32>>>(buffers[at % 2], buffers[1 - at % 2], at); });
  measure("gather", [&](int) { gather<<<1, 32>>>(buffers[0], places, buffers[1]); });
  measure("loop_index", [&](int at) { row<<<1, 32>>>(buffers[1], at); });
  measure("moving_pointer", [&](int at) { row<<<1, 32>>>(buffers[1] + at, 0); });
  measure("two_streams", [&](int at) { row<<<1, 32, 0, streams[at % 2]>>>(buffers[at % 2], 0); });
  measure("constant", [&](int) { scale<<<1, 32>>>(buffers[1]); });
  measure("and_attribute", [&](int at) { cudaFuncSetAttribute(advance, cudaFuncAttributeMaxDynamicSharedMemorySize, 1 << 16), same(at); });
  measure("and_event", [&](int at) { same(at), cudaEventRecord(event); });
  measure("and_fill", [&](int at) { cudaMemsetAsync(buffers[1], 0, 128), same(at); });
  measure("and_malloc", [&](int) { cudaMallocAsync(&block, 128, 0), row<<<1, 32>>>(block, 0), cudaFreeAsync(block, 0); });
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  cudaStreamBeginCapture(streams[0], cudaStreamCaptureModeGlobal);
  for (int at = 0; at < NODES; at++) advance<<<1, 32, 0, streams[0]>>>(buffers[at % 2], buffers[1 - at % 2], at);
  cudaStreamEndCapture(streams[0], &graph), cudaGraphInstantiate(&replay, graph);
  measure("graph_node", [&](int at) { at % NODES || cudaGraphLaunch(replay, streams[0]); });
  measure("and_wait", [&](int at) { same(at), cudaDeviceSynchronize(); });
  measure("and_copy", [&](int at) { same(at), cudaMemcpy(&result, buffers[1], 4, cudaMemcpyDeviceToHost); });
  return cudaDeviceSynchronize();
}
