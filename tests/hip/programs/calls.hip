// HIP's calls, as samples use them. Each word of the command line names a case, and "NAME ok" says that it passed.
#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cassert>

#include "checking.h"

extern "C" hipError_t hipExtModuleLaunchKernel(hipFunction_t, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t,
                                               uint32_t, size_t, hipStream_t, void**, void**, hipEvent_t, hipEvent_t,
                                               uint32_t);
extern "C" hipError_t hipMemset_spt(void*, int, size_t);
extern "C" hipError_t hipLaunchKernel_spt(const void*, dim3, dim3, void**, size_t, hipStream_t);

__device__ int counter = 7;
__constant__ float weights[4];
__managed__ int total = 5;
struct Pair { const float* in; int count; float* out; };
struct Sample { int id; float value; };

__global__ void add(int* values, int amount) { values[blockIdx.x * blockDim.x + threadIdx.x] += amount; }
__global__ void follow(int** table) { table[0][threadIdx.x] = -1; }
__global__ void __launch_bounds__(128) bounded() {}
__global__ void many_scalars() { asm volatile("" ::: "s99"); }
__global__ void many_vectors() { asm volatile("" ::: "v71"); }
__global__ void use_symbols(float* out) {
  out[threadIdx.x] = weights[threadIdx.x] * counter;  // weights
  atomicAdd(&total, 1);
}
__global__ void reverse(int* values) {
  extern __shared__ int slots[];
  slots[threadIdx.x] = values[threadIdx.x];
  __syncthreads();
  values[threadIdx.x] = slots[blockDim.x - 1 - threadIdx.x];
}
__global__ void greet(int limit) {
  printf("thread %d of %s\n", threadIdx.x, "greet");
  assert(threadIdx.x < limit);  // fails
}
__global__ void outside(char* bytes) { __atomic_fetch_add((int*)(bytes + 1), 1, __ATOMIC_RELAXED); }  // askew
__global__ void shift(const float* in, float* out, int by) { out[threadIdx.x] = in[threadIdx.x + by]; }  // shift
__global__ void copy_pair(Pair pair) { pair.out[threadIdx.x] = pair.in[threadIdx.x + pair.count]; }      // pair
__global__ void ratio(Sample* samples, float by) { samples[threadIdx.x].value = (by - 1) / (by * by - by); }  // ratio
__global__ void transpose(const float* in, float* out, int side) {
  __shared__ float tile[16][16];
  int x = blockIdx.x * 16, y = blockIdx.y * 16;
  tile[threadIdx.y][threadIdx.x] = in[(y + threadIdx.y) * side + x + threadIdx.x];  // tile
  __syncthreads();
  out[(x + threadIdx.y) * side + y + threadIdx.x] = tile[threadIdx.x][threadIdx.y];
}

template <typename T>
T* zeros(size_t count) {
  T* memory = on_device<T>(count);
  OK(hipMemset(memory, 0, count * sizeof(T)));
  return memory;
}

void queries() {
  int number, other;
  hipDeviceProp_t card;
  OK(hipGetDeviceCount(&number)), CHECK(number == 1);
  OK(hipSetDevice(0)), GIVES(hipErrorInvalidDevice, hipSetDevice(1));
  OK(hipGetDeviceProperties(&card, 0));
  CHECK(!strncmp(card.gcnArchName, "gfx90a:", 7) && card.warpSize == 64 && card.multiProcessorCount == 104);
  CHECK(card.sharedMemPerBlock == 65536 && card.maxThreadsDim[2] == 1024 && card.arch.hasDoubles && card.major == 9);
  CHECK(card.arch.has3dGrid && card.arch.hasThreadFenceSystem && !card.arch.hasDynamicParallelism);
  OK(hipDeviceGetAttribute(&number, hipDeviceAttributeMultiprocessorCount, 0)), CHECK(number == 104);
  OK(hipDeviceGetAttribute(&number, hipDeviceAttributeMaxSharedMemoryPerBlock, 0)), CHECK(number == 65536);
  GIVES(hipErrorInvalidValue, hipDeviceGetAttribute(&number, hipDeviceAttribute_t(5000), 0));
  char name[8];
  OK(hipDeviceGetName(name, sizeof name, 0)), CHECK(!strcmp(name, "AMD Ins"));
  OK(hipRuntimeGetVersion(&number)), CHECK(number / 10000000 == 6);
  // 32 waves fit a compute unit, and 64 KiB of LDS.
  OK(hipOccupancyMaxActiveBlocksPerMultiprocessor(&number, add, 256, 0)), CHECK(number == 8);
  OK(hipOccupancyMaxActiveBlocksPerMultiprocessor(&number, add, 256, 20000)), CHECK(number == 3);
  OK(hipOccupancyMaxPotentialBlockSize(&number, &other, bounded)), CHECK(number == 16 * 104 && other == 128);
  // Each leaves room for 7 waves on a SIMD.
  OK(hipOccupancyMaxActiveBlocksPerMultiprocessor(&number, many_scalars, 256, 0)), CHECK(number == 7);
  OK(hipOccupancyMaxPotentialBlockSize(&number, &other, many_vectors)), CHECK(number == 104 && other == 1024);
  hipFuncAttributes kernel;
  OK(hipFuncGetAttributes(&kernel, (void*)transpose)), CHECK(kernel.sharedSizeBytes == 1024 && kernel.numRegs > 0);
  void* found;
  OK(hipGetProcAddress("hipGetDeviceProperties", &found, 600, 0, nullptr));
  CHECK(found == dlsym(RTLD_DEFAULT, "hipGetDevicePropertiesR0600"));
  CHECK(hipGetLastError() != hipSuccess);
}

void errors() {
  int *values = zeros<int>(64), host[65];
  bounded<<<1, 2048>>>();
  GIVES(hipErrorInvalidConfiguration, hipPeekAtLastError());
  OK(hipDeviceSynchronize()), GIVES(hipErrorInvalidConfiguration, hipGetLastError()), OK(hipGetLastError());
  bounded<<<0, 64>>>(), GIVES(hipErrorInvalidConfiguration, hipGetLastError());
  bounded<<<1, 256>>>(), GIVES(hipErrorLaunchFailure, hipGetLastError());
  bounded<<<1, 64, 70000>>>(), GIVES(hipErrorInvalidValue, hipGetLastError());
  GIVES(hipErrorInvalidDeviceFunction, hipLaunchKernel((void*)errors, 1, 1, nullptr, 0, 0));
  GIVES(hipErrorInvalidValue, hipMemcpy(host, values, sizeof host, hipMemcpyDeviceToHost));
  GIVES(hipErrorInvalidValue, hipMemcpy(host, values + 64, 4, hipMemcpyDeviceToHost));
  GIVES(hipErrorInvalidMemcpyDirection, hipMemcpy(host, values, 4, hipMemcpyKind(7)));
  GIVES(hipErrorInvalidValue, hipMemset(host, 0, 4)), GIVES(hipErrorInvalidValue, hipFree(values + 1));
  OK(hipFree(values)), GIVES(hipErrorInvalidValue, hipFree(values)), OK(hipFree(nullptr));
  GIVES(hipErrorOutOfMemory, hipMalloc(&values, 1ul << 50)), CHECK(!values);
  CHECK(!strcmp(hipGetErrorName(hipGetLastError()), "hipErrorOutOfMemory"));
  CHECK(!strcmp(hipGetErrorString(hipErrorInvalidValue), "invalid argument"));
}

void memory() {
  int *managed, *pinned, *seen, *pooled, own[66] = {};
  size_t before, after, all;
  hipPointerAttribute_t about;
  OK(hipMallocManaged(&managed, 256)), OK(hipHostMalloc(&pinned, 256));
  OK(hipHostRegister(own + 1, 256, 0)), GIVES(hipErrorHostMemoryAlreadyRegistered, hipHostRegister(own + 2, 4, 0));
  OK(hipHostGetDevicePointer((void**)&seen, own + 1, 0));
  OK(hipMemPrefetchAsync(managed, 256, 0));
  for (int* values : {managed, pinned, seen}) {
    values[63] = 40;
    add<<<1, 64>>>(values, 2);
    OK(hipDeviceSynchronize()), CHECK(values[63] == 42);
    OK(hipPointerGetAttributes(&about, values + 1));
    CHECK(about.type == (values == managed ? hipMemoryTypeManaged : hipMemoryTypeHost) && about.hostPointer == values + 1);
  }
  *(int**)managed = seen;
  follow<<<1, 64>>>((int**)managed);
  OK(hipDeviceSynchronize()), CHECK(!own[0] && own[1] == -1 && own[64] == -1 && !own[65]);
  OK(hipHostUnregister(own + 1)), GIVES(hipErrorHostMemoryNotRegistered, hipHostUnregister(own + 1));
  OK(hipPointerGetAttributes(&about, own + 1)), CHECK(about.type == hipMemoryTypeUnregistered);
  OK(hipMemGetInfo(&before, &all)), OK(hipMallocAsync(&pooled, 1 << 20, 0)), OK(hipMemGetInfo(&after, &all));
  OK(hipPointerGetAttributes(&about, pooled)), CHECK(about.type == hipMemoryTypeDevice && before - after == 1 << 20);
  OK(hipFreeAsync(pooled, 0)), OK(hipFree(managed)), OK(hipHostFree(pinned));
}

void copies() {
  static int host[3][4][5], back[3][4][5];
  for (int at = 0; at < 60; at++) (&host[0][0][0])[at] = at;
  int *rows, *flat = zeros<int>(60);
  size_t pitch;
  OK(hipMemcpyAsync(flat, host, sizeof host, hipMemcpyDefault)), OK(hipMemcpyDtoD(flat, flat + 30, 8));
  OK(hipMemsetD32(flat + 2, 0x01020304, 1)), OK(hipMemsetD16(flat + 3, 0x0506, 2)), OK(hipMemset_spt(flat + 4, 0x107, 4));
  CHECK(fetch(flat + 1) == 31 && fetch(flat + 2) == 0x01020304 && fetch(flat + 3) == 0x05060506);
  CHECK(fetch(flat + 4) == 0x07070707 && fetch(flat + 5) == 5);

  OK(hipMallocPitch((void**)&rows, &pitch, 20, 4)), CHECK(pitch >= 20 && pitch % 128 == 0);
  OK(hipMemcpy2D(rows, pitch, host[1], 20, 20, 4, hipMemcpyHostToDevice)), OK(hipMemset2D(rows, pitch, 0, 4, 3));
  CHECK(fetch(rows + pitch / 4 * 2) == 0 && fetch(rows + pitch / 4 * 2 + 1) == 31 && fetch(rows + pitch / 4 * 3) == 35);
  GIVES(hipErrorInvalidPitchValue, hipMemcpy2D(rows, pitch, host, 16, 20, 4, hipMemcpyHostToDevice));
  hip_Memcpy2D some = {4, 1, hipMemoryTypeDevice, 0, rows, 0, pitch, 0, 0, hipMemoryTypeHost, back, 0, 0, 20, 8, 2};
  OK(hipMemcpyParam2D(&some)), CHECK(back[0][0][0] == 26 && back[0][1][1] == 32 && !back[0][1][2]);

  hipPitchedPtr volume;
  OK(hipMalloc3D(&volume, {20, 4, 3}));
  hipMemcpy3DParms in = {0, {}, {host, 20, 20, 4}, 0, {}, volume, {20, 4, 3}, hipMemcpyHostToDevice};
  hipMemcpy3DParms out = {0, {4, 1, 1}, volume, 0, {}, {back, 20, 20, 4}, {16, 3, 2}, hipMemcpyDeviceToHost};
  OK(hipMemcpy3D(&in)), OK(hipMemset3D(volume, 0xFF, {8, 2, 2})), OK(hipMemcpy3DAsync(&out));
  CHECK(back[0][0][0] == -1 && back[0][0][1] == 27 && back[0][1][0] == 31 && back[1][2][3] == 59 && !back[2][0][0]);
}

void symbols() {
  float given[] = {2, 3}, *out = zeros<float>(4);
  int *address, value;
  size_t size;
  OK(hipMemcpyToSymbol(HIP_SYMBOL(weights), given, 8, 8));
  GIVES(hipErrorInvalidValue, hipMemcpyToSymbol(HIP_SYMBOL(weights), given, 8, 12));
  GIVES(hipErrorInvalidSymbol, hipMemcpyToSymbol((void*)given, given, 8));
  total += 10;
  use_symbols<<<1, 4>>>(out);
  OK(hipDeviceSynchronize()), CHECK(fetch(out + 3) == 21 && total == 19);
  OK(hipGetSymbolAddress((void**)&address, HIP_SYMBOL(counter)));
  OK(hipGetSymbolSize(&size, HIP_SYMBOL(weights))), CHECK(size == 16);
  add<<<1, 1>>>(address, 1);
  OK(hipMemcpyFromSymbol(&value, HIP_SYMBOL(counter), 4)), CHECK(value == 8);
}

void launches() {
  int *values = zeros<int>(128), amount = 3;
  void* arguments[] = {&values, &amount};
  OK(hipLaunchKernel_spt((void*)add, 1, 1, arguments, 0, 0));
  OK(hipLaunchCooperativeKernel((void*)add, 1, 2, arguments, 0, 0));
  hipLaunchConfig_t configuration = {1, 3};
  OK(hipLaunchKernelExC(&configuration, (void*)add, arguments));
  hipLaunchKernelGGL(reverse, 1, 128, 512, 0, values);
  CHECK(fetch(values + 127) == 9 && fetch(values + 126) == 6 && fetch(values + 125) == 3 && !fetch(values));
}

pthread_mutex_t held = PTHREAD_MUTEX_INITIALIZER;

void streams() {
  hipStream_t stream;
  hipEvent_t start, end;
  int* values;
  float time;
  OK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking)), OK(hipEventCreate(&start)), OK(hipEventCreate(&end));
  OK(hipHostMalloc(&values, 4)), *values = 1;
  OK(hipEventRecord(start, stream)), GIVES(hipErrorInvalidHandle, hipEventElapsedTime(&time, start, end));
  add<<<1, 1, 0, stream>>>(values, 1);
  pthread_mutex_lock(&held);
  OK(hipStreamAddCallback(stream, [](hipStream_t, hipError_t status, void* data) {
    pthread_mutex_lock(&held), *(int*)data *= 10 + status, pthread_mutex_unlock(&held);
  }, values, 0));
  OK(hipLaunchHostFunc(stream, [](void* data) { *(int*)data += 3; }, values));
  GIVES(hipErrorNotReady, hipStreamQuery(stream));
  pthread_mutex_unlock(&held);
  add<<<1, 1, 0, stream>>>(values, 100);
  OK(hipEventRecord(end, stream)), OK(hipStreamWaitEvent(0, end)), OK(hipStreamSynchronize(stream));
  OK(hipEventElapsedTime(&time, start, end)), CHECK(*values == 123 && time > 0);
  OK(hipStreamDestroy(stream)), CHECK(hipStreamSynchronize(stream) != hipSuccess), OK(hipEventDestroy(end));
}

void threads() {
  pthread_t all[4];
  GIVES(hipErrorInvalidDevice, hipSetDevice(9));
  for (pthread_t& thread : all)
    pthread_create(&thread, nullptr, [](void*) -> void* {
      int* values = zeros<int>(64);
      for (int round = 1; round <= 5; round++) add<<<1, 64>>>(values, round);
      OK(hipGetLastError()), CHECK(fetch(values + 63) == 15);
      return nullptr;
    }, nullptr);
  for (pthread_t thread : all) pthread_join(thread, nullptr);
  GIVES(hipErrorInvalidDevice, hipGetLastError()), CHECK(wait(nullptr) == -1);
}

void library() {
  for (int round = 0; round < 2; round++) {
    int* values = zeros<int>(64);
    void* opened = dlopen(getenv("LIBRARY"), RTLD_NOW);
    CHECK(opened);
    ((void (*)(int*))dlsym(opened, "run_affine"))(values);
    CHECK(fetch(values + 10) == 125), dlclose(opened);
  }
}

void modules() {
  static char image[1 << 20];
  CHECK(fread(image, 1, sizeof image, fopen(getenv("MODULE"), "rb")));
  hipModule_t from_file, from_memory;
  hipFunction_t first, second;
  GIVES(hipErrorFileNotFound, hipModuleLoad(&from_file, "absent.hsaco"));
  OK(hipModuleLoad(&from_file, getenv("MODULE"))), OK(hipModuleLoadData(&from_memory, image));
  memset(image, 0, sizeof image);
  GIVES(hipErrorNotFound, hipModuleGetFunction(&first, from_file, "absent"));
  OK(hipModuleGetFunction(&first, from_file, "affine")), OK(hipModuleGetFunction(&second, from_memory, "affine"));
  struct { int* values; short factor; long offset; } given = {zeros<int>(192), -3, 1000};
  size_t size = sizeof given, bytes;
  void *each[] = {&given.values, &given.factor, &given.offset}, *bias;
  void* extra[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, &given, HIP_LAUNCH_PARAM_BUFFER_SIZE, &size, HIP_LAUNCH_PARAM_END};
  OK(hipModuleGetGlobal(&bias, &bytes, from_memory, "bias")), OK(hipMemsetD32(bias, 200, bytes / 4));
  OK(hipModuleLaunchKernel(first, 1, 1, 1, 64, 1, 1, 0, 0, each, nullptr)), CHECK(fetch(given.values + 2) == 1094);
  OK(hipModuleLaunchKernel(second, 1, 1, 1, 64, 1, 1, 0, 0, nullptr, extra)), CHECK(fetch(given.values + 2) == 1194);
  OK(hipExtModuleLaunchKernel(first, 128, 1, 1, 64, 1, 1, 0, 0, nullptr, extra, 0, 0, 0));
  CHECK(fetch(given.values + 66) == 1094 && !fetch(given.values + 128));
  OK(hipModuleUnload(from_file)), CHECK(hipModuleLaunchKernel(first, 1, 1, 1, 64, 1, 1, 0, 0, each, 0) != hipSuccess);
}

void printing() { std::printf("before\n"), greet<<<1, 2>>>(2), OK(hipDeviceSynchronize()); }

void transposing() {
  float *in = zeros<float>(1 << 20), *out = zeros<float>(1 << 20), mark = 5;
  OK(hipMemcpy(in + 3 * 1024 + 1000, &mark, 4, hipMemcpyHostToDevice));
  transpose<<<dim3(64, 64), dim3(16, 16)>>>(in, out, 1024);
  CHECK(fetch(out + 1000 * 1024 + 3) == 5);
}

// The cases from here on have faults.

void strays() {
  float *in = zeros<float>(64), *out = zeros<float>(64), *gone = zeros<float>(64);
  OK(hipFree(gone)), zeros<float>(64);
  shift<<<1, 64>>>(in, out, 0);
  shift<<<1, 64>>>(in, out, 2);
  shift<<<1, 64>>>(gone, out, 0);
  shift<<<1, 64>>>(on_device<float>(64), out, 0);
  copy_pair<<<1, 64>>>({in, 1, out});
  ratio<<<1, 64>>>(zeros<Sample>(64), 1);
  float own[64];
  shift<<<1, 64>>>(own, out, 0);
  use_symbols<<<1, 5>>>(out);
  shift<<<1, 64>>>(in, out, out - in);
  OK(hipDeviceSynchronize());
}

void sticky(hipError_t status) {
  void* memory;
  GIVES(status, hipDeviceSynchronize()), GIVES(status, hipGetLastError()), GIVES(status, hipGetLastError());
  GIVES(status, hipMalloc(&memory, 4)), bounded<<<1, 1>>>();
}

void wild() {
  float* gone = zeros<float>(64);
  OK(hipFree(gone));
  shift<<<1, 64>>>(gone, zeros<float>(64), 0), sticky(hipErrorIllegalAddress);
}

void asserting() { greet<<<1, 2>>>(1), sticky(hipErrorAssert); }
// The error goes by the fault, whatever the kernel is called.
void misaligned() { outside<<<1, 1>>>(zeros<char>(64)), sticky(hipErrorLaunchFailure); }
void crash() { abort(); }

void missing() {
  hipModule_t module;
  for (int round = 0; round < 2; round++) GIVES(hipErrorNotSupported, hipCreateSurfaceObject(nullptr, nullptr));
  GIVES(hipErrorInvalidImage, hipModuleLoadData(&module, "not a code object, nor a bundle"));
}

void forking() {
  OK(hipDeviceSynchronize()), fflush(stdout);
  if (!fork()) _exit(hipDeviceSynchronize() == hipSuccess);
  int status;
  wait(&status), CHECK(status == 0), OK(hipDeviceSynchronize());
}

#define CASE(name) if (!strcmp(*word, #name)) name(), std::printf(#name " ok\n"), fflush(stdout);

int main(int, char** word) {
  while (*++word) {
    (void)hipGetLastError();
    CASE(queries) CASE(errors) CASE(memory) CASE(copies) CASE(symbols) CASE(launches) CASE(streams) CASE(threads)
    CASE(library) CASE(modules) CASE(printing) CASE(transposing) CASE(strays) CASE(wild) CASE(asserting) CASE(crash)
    CASE(missing) CASE(forking) CASE(misaligned)
  }
}
