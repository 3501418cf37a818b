// Sums halves with a tile of cooperative groups, and stores the sum as a bfloat16.

#include <hip/hip_runtime.h>
#include <hip/hip_bf16.h>
#include <hip/hip_cooperative_groups.h>
#include <hip/hip_fp16.h>

#include <cstdio>

namespace cg = cooperative_groups;

__global__ void sum_roots(const __half *in, __hip_bfloat16 *out) {
  auto tile = cg::tiled_partition<16>(cg::this_thread_block());
  float sum = __half2float(hsqrt(in[threadIdx.x]));
  for (int distance = 8; distance; distance /= 2) sum += tile.shfl_down(sum, distance);
  if (tile.thread_rank() == 0) out[threadIdx.x / 16] = __float2bfloat16(sum);
}

int main() {
  __half *in;
  __hip_bfloat16 *out;
  if (hipMallocManaged(&in, 64 * sizeof *in) || hipMallocManaged(&out, 4 * sizeof *out)) return 1;
  for (int at = 0; at < 64; at++) in[at] = __float2half((at / 16 + 1) * (at / 16 + 1));
  sum_roots<<<1, 64>>>(in, out);
  if (hipDeviceSynchronize()) return 1;
  printf("sums:");
  for (int at = 0; at < 4; at++) printf(" %g", __bfloat162float(out[at]));
  printf("\n");
}
