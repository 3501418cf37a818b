// Prints each kernel's name and its median time in microseconds, and last the time that a launch takes the host.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <vector>

constexpr int SIDE = 8192, N = SIDE * SIDE, TILE = 32, ORDER = 2048;

__global__ void copy(const float* in, float* out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = in[i];
}

__global__ void transpose(const float* in, float* out) {
  __shared__ float tile[TILE][TILE];
  int x = blockIdx.x * TILE, y = blockIdx.y * TILE;
  for (int row = threadIdx.y; row < TILE; row += 8) tile[row][threadIdx.x] = in[(y + row) * SIDE + x + threadIdx.x];
  __syncthreads();
  for (int row = threadIdx.y; row < TILE; row += 8) out[(x + row) * SIDE + y + threadIdx.x] = tile[threadIdx.x][row];
}

__global__ void matmul(const float* a, const float* b, float* out) {
  __shared__ float left[TILE][TILE], right[TILE][TILE];
  int row = blockIdx.y * TILE + threadIdx.y, column = blockIdx.x * TILE + threadIdx.x;
  float sum = 0;
  for (int start = 0; start < ORDER; start += TILE) {
    left[threadIdx.y][threadIdx.x] = a[row * ORDER + start + threadIdx.x];
    right[threadIdx.y][threadIdx.x] = b[(start + threadIdx.y) * ORDER + column];
    __syncthreads();
    for (int at = 0; at < TILE; at++) sum += left[threadIdx.y][at] * right[at][threadIdx.x];
    __syncthreads();
  }
  out[row * ORDER + column] = sum;
}

__global__ void reduction(const float* in, float* out) {
  __shared__ float sums[256];
  sums[threadIdx.x] = in[blockIdx.x * 256 + threadIdx.x];
  for (int half = 128; half; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
  }
  if (threadIdx.x == 0) out[blockIdx.x] = sums[0];
}

// Every lane has a length of its own, so nearly every access is made by part of a warp.
__global__ void ragged_rows(const float* in, float* out) {
  unsigned row = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = 0;
  for (int at = 0; at < row * 2654435761u >> 28; at++) sum += in[row * 16 + at];
  out[row] = sum;
}

template <typename Launch>
void measure(const char* name, Launch launch) {
  cudaEvent_t start, end;
  cudaEventCreate(&start), cudaEventCreate(&end);
  std::vector<float> rounds(7);
  for (float& milliseconds : rounds) {
    launch();
    cudaEventRecord(start);
    for (int at = 0; at < 10; at++) launch();
    cudaEventRecord(end), cudaEventSynchronize(end), cudaEventElapsedTime(&milliseconds, start, end);
  }
  std::sort(rounds.begin(), rounds.end());
  std::printf("%s %f\n", name, 100 * rounds[3]);
}

int main() {
  float *in, *out;
  if (cudaMalloc(&in, 4ul * N) || cudaMalloc(&out, 4ul * N) || cudaMemset(in, 0, 4ul * N)) return 1;
  measure("copy", [&] { copy<<<N / 256, 256>>>(in, out); });
  measure("transpose", [&] { transpose<<<dim3(SIDE / TILE, SIDE / TILE), dim3(TILE, 8)>>>(in, out); });
  measure("matmul", [&] { matmul<<<dim3(ORDER / TILE, ORDER / TILE), dim3(TILE, TILE)>>>(in, in, out); });
  measure("reduction", [&] { reduction<<<N / 256, 256>>>(in, out); });
  measure("ragged_rows", [&] { ragged_rows<<<N / 16 / 256, 256>>>(in, out); });
  auto start = std::chrono::steady_clock::now();
  for (int at = 0; at < 2000; at++) copy<<<1, 32>>>(in, out);
  std::printf("launch %f\n", std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / 2000);
  return cudaDeviceSynchronize();
}
