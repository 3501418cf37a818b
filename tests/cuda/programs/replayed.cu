// Kernels that lean on what a replay must get from a real GPU: each kind of memory, constants, and tensor maps. A line
// that ends in `// fault: KIND` must be reported, and nothing else may be.
#include <cooperative_groups.h>
#include <cuda.h>
#include <cudaTypedefs.h>

#include <cub/device/device_scan.cuh>
#include <cuda/barrier>

#include "checking.cuh"

namespace groups = cooperative_groups;
constexpr int N = 128;

// Each thread has a place of its own, unless the replay reads other places than the GPU has.
template <int memory>
__global__ void scatters(const int* places, int* out) { out[places[threadIdx.x]] = threadIdx.x; }

__constant__ int constant_places[N];
__global__ void scatters_by_constants(int* out) { out[constant_places[threadIdx.x]] = threadIdx.x; }

__global__ void fills_slowly(int* places) {
  for (long long start = clock64(); clock64() - start < 2'000'000;) __nanosleep(1000);
  places[threadIdx.x] = threadIdx.x;
}

__global__ void prints() { printf("once\n"); }

__global__ void rotates(int* cells) {
  groups::grid_group grid = groups::this_grid();
  int next = cells[(grid.thread_rank() + N) % grid.size()];
  grid.sync();
  cells[grid.thread_rank()] = next;
}

__global__ void __cluster_dims__(2) swaps_in_clusters(int* out) {
  __shared__ int tile[N];
  groups::cluster_group cluster = groups::this_cluster();
  tile[threadIdx.x] = blockIdx.x;
  cluster.sync();
  out[blockIdx.x * N + threadIdx.x] = cluster.map_shared_rank(tile, cluster.block_rank() ^ 1)[threadIdx.x];
  cluster.sync();
}

template <bool waits>
__global__ void loads_box(const __grid_constant__ CUtensorMap map, int* out) {
  __shared__ alignas(128) int box[N];
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> landed;
  if (threadIdx.x == 0) init(&landed, 1), cuda::ptx::fence_proxy_async();
  __syncthreads();
  if (threadIdx.x == 0) {
    const int corner[] = {0, int(blockIdx.x)};
    cuda::ptx::cp_async_bulk_tensor(cuda::ptx::space_cluster, cuda::ptx::space_global, box, &map, corner,
                                    cuda::device::barrier_native_handle(landed));
    (void)cuda::device::barrier_arrive_tx(landed, 1, sizeof box);
  }
  if (waits) landed.wait_parity(false);
  out[blockIdx.x * N + threadIdx.x] = box[threadIdx.x];  // fault: race
  if (!waits) landed.wait_parity(false);
}

CUtensorMap rows_of(int* cells, cuuint64_t rows) {
  PFN_cuTensorMapEncodeTiled_v12000 encode;
  OK(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void**)&encode, 12000, cudaEnableDefault));
  const cuuint64_t sizes[] = {N, rows}, strides[] = {N * sizeof(int)};
  const cuuint32_t box[] = {N, 1}, steps[] = {1, 1};
  CUtensorMap map;
  OK(encode(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 2, cells, sizes, strides, box, steps, {}, {}, {}, {}));
  return map;
}

int main() {
  constexpr int COUNT = 1 << 22, BYTES = N * sizeof(int);
  int *in = filled<int>(COUNT, [](size_t i) { return int(i % 1000); }), *out = filled<int>(COUNT, [](size_t) { return 0; });
  int *managed, *pinned, *pooled;
  cudaStream_t stream;
  OK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  OK(cudaMallocManaged(&managed, BYTES) || cudaMallocHost(&pinned, BYTES) || cudaMallocAsync(&pooled, BYTES, stream));
  for (int at = 0; at < N; at++) managed[at] = pinned[at] = at;
  OK(cudaMemcpyToSymbol(constant_places, pinned, BYTES));
  scatters<0><<<1, N>>>(managed, out);
  scatters<1><<<1, N>>>(pinned, out);
  scatters_by_constants<<<1, N>>>(out);
  OK(cudaMemsetAsync(pooled, 0, BYTES, stream));
  fills_slowly<<<1, N, 0, stream>>>(pooled);
  scatters<2><<<1, N, 0, stream>>>(pooled, out);
  prints<<<1, 1>>>();
  digest("scattered", out, N);

  void* arguments[] = {&in};
  OK(cudaLaunchCooperativeKernel((void*)rotates, 100, N, arguments));
  swaps_in_clusters<<<200, N>>>(out);
  digest("swapped", out, 200 * N);
  loads_box<false><<<200, N>>>(rows_of(in, 200), out);
  loads_box<true><<<200, N>>>(rows_of(in, 200), out);
  digest("boxes", out, 200 * N);

  size_t bytes = 0;
  OK(cub::DeviceScan::InclusiveSum(nullptr, bytes, in, out, COUNT));
  OK(cub::DeviceScan::InclusiveSum(filled<char>(bytes, [](size_t) { return 0; }), bytes, in, out, COUNT));
  digest("scanned", out, COUNT);
}
