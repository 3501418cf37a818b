// The unpadded transpose of workloads/patterns.cu, and the two fixes that laneprobe prints for it.
// Builds as CUDA and as HIP. `transpose` runs each once on a small matrix, and `transpose SIDE` also times them.
#ifdef __HIP__
#include <hip/hip_runtime.h>
#define gpu(name) hip##name
#else
#define gpu(name) cuda##name
#endif
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

__global__ void unpadded(const float* in, float* out, int side) {
  __shared__ float tile[32][32];
  int x = blockIdx.x * 32, y = blockIdx.y * 32;
  tile[threadIdx.y][threadIdx.x] = in[(y + threadIdx.y) * side + x + threadIdx.x];
  __syncthreads();
  float turned = tile[threadIdx.x][threadIdx.y];
  out[(x + threadIdx.y) * side + y + threadIdx.x] = turned;
}

// Pad `tile`: lengthen its rows of 32 elements of 4 bytes to 33, so that `i` becomes `i + i / 32`.
__global__ void padded(const float* in, float* out, int side) {
  __shared__ float tile[32][33];
  int x = blockIdx.x * 32, y = blockIdx.y * 32;
  tile[threadIdx.y][threadIdx.x] = in[(y + threadIdx.y) * side + x + threadIdx.x];
  __syncthreads();
  float turned = tile[threadIdx.x][threadIdx.y];
  out[(x + threadIdx.y) * side + y + threadIdx.x] = turned;
}

// Swizzle `tile`: in rows of 32 elements of 4 bytes, use `[row][col ^ (row % 32)]` in every access.
__global__ void swizzled(const float* in, float* out, int side) {
  __shared__ float tile[32][32];
  int x = blockIdx.x * 32, y = blockIdx.y * 32;
  tile[threadIdx.y][threadIdx.x ^ (threadIdx.y % 32)] = in[(y + threadIdx.y) * side + x + threadIdx.x];
  __syncthreads();
  float turned = tile[threadIdx.x][threadIdx.y ^ (threadIdx.x % 32)];
  out[(x + threadIdx.y) * side + y + threadIdx.x] = turned;
}

static void check(bool is_fine, const char* what) {
  if (!is_fine) std::printf("%s failed\n", what), std::exit(1);
}

// The median of 7 rounds of 10 launches.
template <typename Launch>
static float microseconds(Launch launch) {
  gpu(Event_t) start, end;
  check(!gpu(EventCreate)(&start) && !gpu(EventCreate)(&end), "making events");
  std::vector<float> rounds(7);
  for (float& milliseconds : rounds) {
    check(!gpu(EventRecord)(start), "timing");
    for (int i = 0; i < 10; i++) launch();
    check(!gpu(EventRecord)(end) && !gpu(EventSynchronize)(end), "timing");
    check(!gpu(EventElapsedTime)(&milliseconds, start, end), "timing");
  }
  std::sort(rounds.begin(), rounds.end());
  return rounds[3] * 100;
}

int main(int count, char** words) {
  int side = count > 1 ? std::atoi(words[1]) : 64;
  check(side > 0 && side <= 32768 && side % 32 == 0, "reading SIDE, a multiple of 32 up to 32768,");
  std::vector<float> matrix(size_t(side) * side), got(matrix.size());
  for (size_t i = 0; i < matrix.size(); i++) matrix[i] = float(i % 1000003);
  size_t bytes = matrix.size() * sizeof(float);
  float *in, *out;
  check(!gpu(Malloc)(&in, bytes) && !gpu(Malloc)(&out, bytes), "allocating");
  check(!gpu(Memcpy)(in, matrix.data(), bytes, gpu(MemcpyHostToDevice)), "copying");

  auto run = [&](const char* name, void (*kernel)(const float*, float*, int)) {
    auto launch = [&] { kernel<<<dim3(side / 32, side / 32), dim3(32, 32)>>>(in, out, side); };
    check(!gpu(Memset)(out, 0, bytes), "clearing");
    launch();
    check(!gpu(Memcpy)(got.data(), out, bytes, gpu(MemcpyDeviceToHost)), "copying");
    for (size_t i = 0; i < got.size(); i++) check(got[i] == matrix[i % side * side + i / side], name);
    count > 1 ? std::printf("%s %.1f\n", name, microseconds(launch)) : std::printf("%s ok\n", name);
  };
  run("unpadded", unpadded);
  run("padded", padded);
  run("swizzled", swizzled);
}
