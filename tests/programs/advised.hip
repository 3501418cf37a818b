// Each line that ends in a comment must get that advice, or none.
#include <hip/hip_runtime.h>

struct Pair { float first, second, third, fourth; };

// The vectors of `wide` must not keep `tile` from being padded by one float.
__global__ void two_arrays(const float4* in, float* out) {
  __shared__ float4 wide[64];
  __shared__ float tile[32][32];
  int t = threadIdx.x;
  wide[t] = in[t];
  for (int row = t / 32; row < 32; row += 2) tile[row][t % 32] = row;
  __syncthreads();
  float turned = tile[t % 32][t / 32];  // `i + i / 32`
  reinterpret_cast<float4*>(out)[64 + t] = wide[63 - t];
  out[t] = turned;
}

__global__ void naive_transpose(const float* in, float* out, int side) {
  int x = blockIdx.x * 64 + threadIdx.x, y = blockIdx.y;
  out[x * side + y] = in[y * side + x];  // through shared memory
}

__global__ void member(const Pair* in, float* out) {
  const Pair& own = in[threadIdx.x];
  out[threadIdx.x] = own.third;  // struct of arrays
}

// No shift aligns both.
__global__ void stencil(const float* in, float* out) {
  float near = in[threadIdx.x];
  float far = in[threadIdx.x + 1001];  // none
  out[threadIdx.x] = near * far;
}

// The second loop comes too late for the lines of the first.
__global__ void two_passes(const float* in, float* out, int count) {
  float total = 0;
  for (int i = threadIdx.x; i < count; i += 64)
    total += in[2 * i];  // side by side
  for (int i = threadIdx.x; i < count; i += 64)
    total *= in[2 * i + 1];  // side by side
  out[threadIdx.x] = total;
}

__global__ void one_bin(const int* in, int* out) {
  __shared__ int bins[64];
  bins[threadIdx.x] = 0;
  __syncthreads();
  atomicAdd(&bins[in[threadIdx.x]], 1);  // none
  __syncthreads();
  out[threadIdx.x] = bins[threadIdx.x];
}

int main() {
  float *in, *out;
  if (hipMalloc(&in, 1 << 16) || hipMalloc(&out, 1 << 16) || hipMemset(in, 0, 1 << 16)) return 1;
  two_arrays<<<1, 64>>>((const float4*)in, out);
  naive_transpose<<<dim3(2, 128), 64>>>(in, out, 128);
  member<<<1, 64>>>((const Pair*)in, out);
  stencil<<<1, 64>>>(in, out);
  two_passes<<<1, 64>>>(in, out, 8192);
  one_bin<<<1, 64>>>((const int*)in, (int*)out);
  return hipDeviceSynchronize();
}
