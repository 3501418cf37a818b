// CUDA's calls, with the answers that an H100 gives. Each argument names a part, which prints its name if it passes.
#include <cooperative_groups.h>
#include <cuda.h>
#include <cuda_occupancy.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cassert>
#include <cstring>
#include <thread>

#include "checking.cuh"

#define EXPECT(claim) \
  if (!(claim)) std::printf("line %d: not %s\n", __LINE__, #claim), std::exit(2)
#define GIVES(call, wanted)                                                                             \
  if (cudaError_t status = (call); cudaGetLastError(), status != wanted)                                \
  std::printf("line %d: %s gave %s\n", __LINE__, #call, cudaGetErrorName(status)), std::exit(2)
#define LAUNCH_GIVES(wanted, ...) GIVES((__VA_ARGS__, cudaPeekAtLastError()), wanted)

namespace cg = cooperative_groups;

template <typename T>
T at(const T* place) {
  T value;
  OK(cudaMemcpy(&value, place, sizeof value, cudaMemcpyDefault));
  return value;
}

int* counting(int count) {
  return filled<int>(count, [](size_t i) { return int(i); });
}

__global__ void add(int* data, int step) { data[blockIdx.x * blockDim.x + threadIdx.x] += step; }

void memory() {
  int *device = counting(64), *managed, *pinned, *mapped, *pooled;
  alignas(4096) static int registered[1024];
  OK(cudaMallocManaged(&managed, 128));
  OK(cudaHostAlloc(&pinned, 128, cudaHostAllocMapped));
  OK(cudaHostRegister(registered, sizeof registered, cudaHostRegisterDefault));
  GIVES(cudaHostRegister(registered, 64, 0), cudaErrorHostMemoryAlreadyRegistered);
  OK(cudaHostGetDevicePointer(&mapped, registered, 0));
  OK(cudaMallocAsync(&pooled, 128, 0));
  OK(cudaMemsetAsync(pooled, 1, 128));
  managed[31] = pinned[31] = registered[31] = 5;
  for (int* block : {device, managed, pinned, mapped, pooled}) add<<<1, 32>>>(block, 2);
  EXPECT(at(device + 31) == 33 && at(pooled + 31) == 0x01010103);
  EXPECT(managed[31] == 7 && pinned[31] == 7 && registered[31] == 7);
  cudaPointerAttributes about;
  int kinds[] = {cudaMemoryTypeDevice, cudaMemoryTypeManaged, cudaMemoryTypeHost, cudaMemoryTypeUnregistered}, kind = 0;
  for (int* block : {device + 3, managed, pinned, &kind}) {
    OK(cudaPointerGetAttributes(&about, block));
    EXPECT(about.type == kinds[kind++]);
  }
  GIVES(cudaMemset(device, 0, 1 << 30), cudaErrorInvalidValue);
  GIVES(cudaFree(device + 1), cudaErrorInvalidValue);
  GIVES(cudaMalloc(&mapped, size_t(1) << 50), cudaErrorMemoryAllocation);
  cudaMemPool_t pool;
  uint64_t threshold = 1 << 20, kept;
  OK(cudaDeviceGetDefaultMemPool(&pool, 0));
  OK(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));
  OK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept));
  EXPECT(kept == threshold);
  OK(cudaFreeAsync(pooled, 0) || cudaFree(managed) || cudaFreeHost(pinned) || cudaHostUnregister(registered));
}

void copies() {
  char host[2][3][10], back[2][3][10] = {};
  for (int i = 0; i < 60; i++) (&host[0][0][0])[i] = i;
  cudaPitchedPtr volume;
  OK(cudaMalloc3D(&volume, {10, 3, 2}));
  EXPECT(volume.pitch == 512);
  cudaMemcpy3DParms copy = {};
  copy.srcPtr = {host, 10, 10, 3}, copy.dstPtr = volume, copy.extent = {10, 3, 2}, copy.kind = cudaMemcpyDefault;
  OK(cudaMemcpy3D(&copy));
  OK(cudaMemset2D((char*)volume.ptr + 3 * 512 + 8, 512, 99, 2, 2));
  copy.srcPtr = volume, copy.srcPos = {7, 1, 1}, copy.dstPtr = {back, 10, 10, 3}, copy.extent = {3, 2, 1};
  OK(cudaMemcpy3DAsync(&copy) || cudaStreamSynchronize(0));
  EXPECT(!memcmp(back[0][0], "\57\143\143", 4) && !memcmp(back[0][1], "\71\72\73", 4));
  OK(cudaMemset3D(volume, 7, {1, 3, 2}));
  OK(cudaMemcpy2D(back, 2, volume.ptr, 512, 2, 6, cudaMemcpyDeviceToHost));
  EXPECT(!memcmp(back, "\7\1\7\13\7\25\7\37\7\51\7\63", 12));
}

__device__ int table[4] = {1, 2, 3, 4};
__device__ int* third = table + 2;
__constant__ int factor = 3;
__managed__ int total = 100;
__device__ int halved(int x) { return x / 2; }
__device__ int doubled(int x) { return x * 2; }
__device__ int (*steps[2])(int) = {halved, doubled}, (*chosen)(int);

__global__ void choose(int which) { chosen = steps[which]; }
__global__ void accumulate() { total += chosen(*third * factor), ++*third; }

void variables() {
  int ten = 10, *address;
  choose<<<1, 1>>>(1), accumulate<<<1, 1>>>();
  OK(cudaMemcpyToSymbol(factor, &ten, 4));
  choose<<<1, 1>>>(0), accumulate<<<1, 1>>>();
  OK(cudaGetSymbolAddress((void**)&address, table));
  EXPECT(at(address + 2) == 5 && total == 100 + 18 + 20);
  GIVES(cudaMemcpyToSymbol(table, &ten, 4, 16), cudaErrorInvalidValue);
  OK(cudaDeviceReset());
  OK(cudaMemcpyFromSymbol(&ten, table, 4, 8));
  EXPECT(ten == 3);
}

void streams() {
  cudaStream_t stream;
  cudaEvent_t start, end, untimed;
  int least, greatest, *data;
  float elapsed = -1;
  OK(cudaDeviceGetStreamPriorityRange(&least, &greatest));
  EXPECT(least == 0 && greatest == -5);
  OK(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, -9) || cudaStreamGetPriority(stream, &least));
  EXPECT(least == greatest);
  OK(cudaEventCreate(&start) || cudaEventCreate(&end) || cudaEventCreateWithFlags(&untimed, cudaEventDisableTiming));
  OK(cudaMallocHost(&data, 4) || cudaEventRecord(start, stream));
  *data = 1;
  add<<<1, 1, 0, stream>>>(data, 1);
  OK(cudaLaunchHostFunc(stream, [](void* data) { usleep(20000), *(int*)data *= 10; }, data));
  add<<<1, 1, 0, stream>>>(data, 3);
  OK(cudaStreamAddCallback(stream, [](cudaStream_t, cudaError_t, void* data) { *(int*)data *= 2; }, data, 0));
  OK(cudaEventRecord(end, stream) || cudaEventRecord(untimed, stream) || cudaEventSynchronize(untimed));
  OK(cudaEventElapsedTime(&elapsed, start, end));
  EXPECT(*data == 46 && elapsed >= 19);
  GIVES(cudaEventElapsedTime(&elapsed, start, untimed), cudaErrorInvalidResourceHandle);
  std::thread([=] {
    add<<<1, 1, 0, cudaStreamPerThread>>>(data, 4);
    OK(cudaStreamSynchronize(cudaStreamPerThread));
  }).join();
  EXPECT(*data == 50);
  OK(cudaStreamDestroy(stream) || cudaEventDestroy(start));
}

__global__ void __launch_bounds__(256) staged(int* data) {
  __shared__ int fixed[300];
  extern __shared__ int dynamic[];
  fixed[threadIdx.x] = dynamic[threadIdx.x * 64] = data[threadIdx.x];
  __syncthreads();
  data[threadIdx.x] = fixed[255 - threadIdx.x] + dynamic[64];
}

__global__ void holds_much(float* data, int rounds) {
  float held[80];
  for (int i = 0; i < 80; i++) held[i] = data[threadIdx.x + i * 64];
#pragma unroll 1
  for (int round = 0; round < rounds; round++)
    for (int i = 0; i < 80; i++) held[i] = held[i] * 0.5f + held[(i + 7) % 80];
  for (int i = 0; i < 80; i++) data[threadIdx.x + i * 64] = held[i];
}

void occupancy() {
  cudaDeviceProp gpu;
  cudaFuncAttributes own;
  OK(cudaGetDeviceProperties(&gpu, 0) || cudaFuncGetAttributes(&own, staged));
  EXPECT(own.sharedSizeBytes == 1200 && own.maxThreadsPerBlock == 256 && own.maxDynamicSharedSizeBytes == 47952);
  EXPECT(own.ptxVersion == 90 && own.binaryVersion == 90);
  for (void* kernel : {(void*)add, (void*)staged, (void*)holds_much}) {
    OK(cudaFuncGetAttributes(&own, kernel));
    cudaOccDeviceProp device(gpu);
    cudaOccFuncAttributes function(own);
    cudaOccDeviceState state;
    for (int threads : {1, 96, 200, 256})
      for (int bytes : {0, 6200, 13500, 40000}) {
        cudaOccResult wanted;
        int blocks;
        OK(cudaOccMaxActiveBlocksPerMultiprocessor(&wanted, &device, &function, &state, threads, bytes));
        OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, threads, bytes));
        EXPECT(blocks == wanted.activeBlocksPerMultiprocessor);
      }
  }
  EXPECT(own.numRegs > 80 && own.maxThreadsPerBlock < 1024);
}

__global__ void reverses(int* data) {
  cg::grid_group grid = cg::this_grid();
  int own = data[grid.size() - 1 - grid.thread_rank()];
  grid.sync();
  data[grid.thread_rank()] = own;
}

__global__ void __cluster_dims__(2) ranks(int* data) { data[blockIdx.x] = cg::this_cluster().block_rank(); }
__global__ void cluster_sizes(int* data) { data[blockIdx.x] = cg::this_cluster().num_blocks(); }

__global__ void shifts(int* data) {
  int own = threadIdx.x + 100;
  if (threadIdx.x < 20) data[threadIdx.x] = __shfl_down_sync(0xFFFFF, own, 16);
}

void launches() {
  int* data = counting(4096);
  void* arguments[] = {&data};
  OK(cudaLaunchCooperativeKernel((void*)reverses, 64, 64, arguments));
  EXPECT(at(data + 1) == 4094);
  OK(cudaFuncSetAttribute(staged, cudaFuncAttributeMaxDynamicSharedMemorySize, 1 << 16));
  staged<<<1, 256, 1 << 16>>>(data);
  EXPECT(at(data) == 4095 - 255 + 4094);
  ranks<<<4, 1>>>(data);
  EXPECT(at(data + 2) == 0 && at(data + 3) == 1);
  cudaLaunchAttribute four = {cudaLaunchAttributeClusterDimension};
  four.val.clusterDim = {4, 1, 1};
  cudaLaunchConfig_t configuration = {8, 1, 0, nullptr, &four, 1};
  OK(cudaLaunchKernelEx(&configuration, cluster_sizes, data));
  EXPECT(at(data + 7) == 4);
  shifts<<<1, 32>>>(data);
  EXPECT(at(data + 3) == 119 && at(data + 4) == 0);
}

void refusals() {
  int* data = counting(4096);
  void* arguments[] = {&data};
  LAUNCH_GIVES(cudaErrorInvalidValue, add<<<1, 2000>>>(data, 1));
  LAUNCH_GIVES(cudaErrorInvalidValue, add<<<0, 1>>>(data, 1));
  LAUNCH_GIVES(cudaErrorInvalidValue, add<<<dim3(1, 70000), 1>>>(data, 1));
  LAUNCH_GIVES(cudaErrorInvalidValue, add<<<1, 1, 50000>>>(data, 1));
  LAUNCH_GIVES(cudaErrorInvalidValue, staged<<<1, 512>>>(data));
  LAUNCH_GIVES(cudaErrorLaunchOutOfResources, holds_much<<<1, 1024>>>((float*)data, 1));
  LAUNCH_GIVES(cudaErrorInvalidClusterSize, ranks<<<3, 1>>>(data));
  GIVES(cudaLaunchCooperativeKernel((void*)reverses, 1 << 14, 64, arguments), cudaErrorCooperativeLaunchTooLarge);
  GIVES(cudaSetDevice(1), cudaErrorInvalidDevice);
  EXPECT(at(data + 1) == 1);
}

void tensor_maps() {
  decltype(&cuTensorMapEncodeTiled) encode;
  OK(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void**)&encode, 12000, cudaEnableDefault));
  CUtensorMap map;
  int* data = counting(4096);
  cuuint64_t sizes[] = {64, 64}, stride = 256;
  cuuint32_t box[] = {16, 8}, steps[] = {1, 1};
  OK(encode(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 2, data, sizes, &stride, box, steps, {}, {}, {}, {}));
  EXPECT(map.opaque[0] == (uint64_t)data);
}

__global__ void speaks(int limit) {
  if (threadIdx.x == 3) printf("[%d %s %.1f] ", threadIdx.x, "of", 2.5);
  assert(threadIdx.x < limit);
}

// After a fault each call fails, and the error is not cleared.
void is_lost(cudaError_t fault) {
  int* block;
  EXPECT(cudaDeviceSynchronize() == fault && cudaMalloc(&block, 4) == fault);
  cudaGetLastError();
  speaks<<<1, 1>>>(1);
  EXPECT(cudaGetLastError() == fault && cudaStreamSynchronize(0) == fault);
}

void printing() { speaks<<<1, 32>>>(32), cudaDeviceSynchronize(); }
void asserting() { speaks<<<1, 2>>>(1), is_lost(cudaErrorAssert); }
void straying() { add<<<1, 1>>>((int*)0x7000, 1), is_lost(cudaErrorIllegalAddress); }
void misaligning() { add<<<1, 1>>>((int*)((char*)counting(4) + 1), 1), is_lost(cudaErrorMisalignedAddress); }

void forking() {
  fflush(stdout);
  if (!fork()) std::exit(0);
  wait(nullptr);
}

// Only the emulator fails here.
void missing() {
  cudaUserObject_t object;
  for (int round = 0; round < 2; round++) GIVES(cudaUserObjectCreate(&object, 0, free, 1, 1), cudaErrorNotSupported);
}

int main(int count, char** names) {
#define PART(name) if (!strcmp(names[at], #name)) name(), std::printf(#name " ");
  for (int at = 1; at < count; at++) {
    PART(memory) PART(copies) PART(variables) PART(streams) PART(occupancy) PART(launches) PART(refusals)
    PART(tensor_maps) PART(printing) PART(asserting) PART(straying) PART(misaligning) PART(forking) PART(missing)
  }
}
