// Thrust and CUB, whose kernels take iterators in structures and wait for each other's blocks.
#include <thrust/execution_policy.h>
#include <thrust/iterator/reverse_iterator.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <thrust/transform.h>

#include "checking.cuh"

struct Square {
  __device__ float operator()(float x) const { return x * x + 1; }
};

int main() {
  constexpr int N = 1 << 17;
  float *keys = floats(N), *out = floats(N);
  int* counts = filled<int>(N, [](size_t i) { return int(i % 7); });
  thrust::transform(thrust::device, thrust::make_reverse_iterator(keys + N), thrust::make_reverse_iterator(keys), out, Square());
  digest("transform", out, N);
  thrust::inclusive_scan(thrust::device, counts, counts + N, counts);
  digest("scan", counts, N);
  std::printf("sum %a\n", thrust::reduce(thrust::device, keys, keys + N));
  thrust::sort(thrust::device, keys, keys + N - 3);
  digest("sort", keys, N);
}
