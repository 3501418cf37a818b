// Launches in each of HIP's ways, and checks every result.   main MODULE [faults | abort | reset | fork]
#include <hip/hip_runtime.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

hipError_t hipExtModuleLaunchKernel(hipFunction_t, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, size_t,
                                    hipStream_t, void **, void **, hipEvent_t, hipEvent_t, uint32_t);
#define CHECK(holds) if (!(holds)) printf("wrong at line %d\n", __LINE__), exit(3)
#define HIP(calls) CHECK(!(calls))

// Kernels of other files, by their handles on the host.
extern "C" void *from_library, *from_prebuilt;
extern "C" void pretend_to_pack(void *), pretend_to_be_busy(hipStream_t);
extern "C" void pretend_to_lack_registers(int);
extern "C" void *__hipRegisterFatBinary(void *);
extern "C" int __hipRegisterFunction(void *, void *, const char *, const char *, int, void *, void *, void *, void *,
                                     void *);
__device__ int next_turn(int lane);
__constant__ int scale;
__device__ int last_turn;
struct Shift { char unused; long by; };

extern "C" __global__ void step(char first, int *out, Shift shift) {
  int turn = next_turn(threadIdx.x);
  out[2 * threadIdx.x] = first + scale * turn + shift.by;  // strided
  if (threadIdx.x == 0) last_turn = turn;
}

extern "C" __global__ void overrun(float *out) {
  out[threadIdx.x] = 1;  // fault: out-of-bounds
}

extern "C" __global__ void ratio(const float *in, float *out) {
  float x = in[threadIdx.x];
  out[threadIdx.x] = x / (x + x);  // fault: nan
}

extern "C" __global__ void copy(const float *in, float *out) {
  out[threadIdx.x] = in[threadIdx.x];  // fault: uninitialized
}

extern "C" __global__ void backwards(float *end) { end[-1 - (int)threadIdx.x] = 1; }

// Each code object has its own copy of these, so the kernels that name or call them must stay in the original.
__device__ int twice(int x) { return 2 * x; }
__device__ int (*chosen)(int);
extern "C" __global__ void choose() { chosen = twice; }
extern "C" __global__ void apply(int *out) { out[2 * threadIdx.x] = chosen(21); }

static int *out, turns;

static void expect(int value) {
  int got[128];
  HIP(hipMemcpy(got, out, sizeof got, hipMemcpyDeviceToHost));
  for (int lane = 0; lane < 64; lane++) CHECK(got[2 * lane] == value);
}

// Each step must see the constant as the host left it, and the turns that all earlier steps took.
static void stepped(hipError_t status) {
  int turn, factor = ++turns + 1;
  HIP(status);
  expect(1 + turns * turns + 100);
  HIP(hipMemcpyFromSymbol(&turn, last_turn, sizeof turn));
  CHECK(turn == turns);
  HIP(hipMemcpyToSymbol(scale, &factor, sizeof factor));
}

static void launch_steps(hipStream_t stream) {
  char first = 1;
  Shift shift = {0, 100};
  void *values[] = {&first, &out, &shift}, *kernel = (void *)step;
  hipEvent_t start, stop;
  hipFunction_t function;
  float milliseconds;
  HIP(hipEventCreate(&start) || hipEventCreate(&stop) || hipGetFuncBySymbol(&function, kernel));
  step<<<1, 64, 0, stream>>>(first, out, shift);
  stepped(hipGetLastError());
  stepped(hipLaunchKernel_spt(kernel, 1, 64, values, 0, nullptr));
  stepped(hipLaunchCooperativeKernel(kernel, 1, 64, values, 0, stream));
  stepped(hipLaunchCooperativeKernel_spt(kernel, 1, 64, values, 0, stream));
  stepped(hipExtLaunchKernel(kernel, 1, 64, values, 0, stream, start, stop, 0));
  HIP(hipEventElapsedTime(&milliseconds, start, stop));
  hipLaunchAttribute together = {.id = hipLaunchAttributeCooperative, .val = {.cooperative = 1}};
  hipLaunchConfig_t configuration = {1, 64, 0, stream, &together, 1};
  stepped(hipLaunchKernelExC(&configuration, kernel, values));
  stepped(hipModuleLaunchKernel(function, 1, 1, 1, 64, 1, 1, 0, stream, values, nullptr));
  decltype(&hipLaunchKernel) found;
  HIP(hipGetProcAddress("hipLaunchKernel", (void **)&found, HIP_VERSION_MAJOR * 100, 0, nullptr));
  stepped(found(kernel, 1, 64, values, 0, stream));
  step<<<1, 2048>>>(first, out, shift);
  CHECK(hipGetLastError() == hipErrorInvalidConfiguration);
  pretend_to_lack_registers(1);
  stepped(hipLaunchKernel(kernel, 1, 64, values, 0, stream));
  pretend_to_lack_registers(0);
}

static void launch_module(const char *path, hipStream_t stream) {
  hipModule_t module;
  hipFunction_t function;
  size_t size = sizeof out;
  void *values[] = {&out};
  void *extra[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, &out, HIP_LAUNCH_PARAM_BUFFER_SIZE, &size, HIP_LAUNCH_PARAM_END};
  HIP_LAUNCH_CONFIG configuration = {1, 1, 1, 64, 1, 1, 0, stream, nullptr, 0};
  HIP(hipModuleLoad(&module, path) || hipModuleGetFunction(&function, module, "from_module"));
  HIP(hipModuleLaunchKernel(function, 1, 1, 1, 64, 1, 1, 0, stream, nullptr, extra));
  HIP(hipModuleLaunchCooperativeKernel(function, 1, 1, 1, 64, 1, 1, 0, stream, values));
  HIP(hipExtModuleLaunchKernel(function, 64, 1, 1, 64, 1, 1, 0, stream, values, nullptr, nullptr, nullptr, 0));
  HIP(hipDrvLaunchKernelEx(&configuration, function, values, nullptr));
  expect(4);
  HIP(hipModuleUnload(module));
}

static void make_faults() {
  float *small, *zeros, *fresh;
  HIP(hipMalloc(&small, 60 * sizeof(float)) || hipMalloc(&zeros, 256) || hipMemset(zeros, 0, 256));
  overrun<<<1, 64>>>(small);
  ratio<<<1, 64>>>(zeros, (float *)out);
  HIP(hipMalloc(&fresh, 256));
  copy<<<1, 64>>>(fresh, zeros);
  HIP(hipFree(fresh));
  overrun<<<1, 64>>>(fresh);
  // No fault: the end of one block must not be taken for the start of the next.
  float *slab, *first, *second, written;
  HIP(hipMalloc(&slab, 4096));
  pretend_to_pack(slab);
  HIP(hipMalloc(&first, 256) || hipMalloc(&second, 256));
  pretend_to_pack(nullptr);
  backwards<<<1, 64>>>(first + 64);
  HIP(hipMemcpy(&written, first, sizeof written, hipMemcpyDeviceToHost));
  CHECK(written == 1);
}

// As a large library does when it is loaded, and then only the child uses the GPU.
static void register_and_fork() {
  static char handle, wrapper[24];
  int status;
  void *binary = __hipRegisterFatBinary(wrapper);
  for (int kernel = 0; kernel < 66000; kernel++) __hipRegisterFunction(binary, &handle, "", "", -1, 0, 0, 0, 0, 0);
  if (fork()) wait(&status), exit(status != 0);
}

int main(int count, char **words) {
  const char *mode = count > 2 ? words[2] : "";
  hipStream_t stream;
  int one = 1;
  if (!strcmp(mode, "fork")) register_and_fork();
  HIP(hipMalloc(&out, 128 * sizeof(int)) || hipStreamCreate(&stream) || hipMemcpyToSymbol(scale, &one, sizeof one));
  if (!strcmp(mode, "faults")) return make_faults(), puts("went on"), 0;
  launch_steps(stream);
  choose<<<1, 1>>>(), apply<<<1, 64>>>(out), expect(42);
  launch_module(words[1], stream);
  launch_module(words[1], stream);
  if (!strcmp(mode, "reset")) HIP(hipDeviceReset() || hipMalloc(&out, 128 * sizeof(int)));
  void *values[] = {&out};
  HIP(hipStreamCreate(&stream));
  pretend_to_be_busy(stream);
  HIP(hipLaunchKernel(&from_prebuilt, 1, 64, values, 0, stream) || hipStreamDestroy(stream));
  expect(1);
  for (int turn = 1; turn <= 2; turn++) {
    HIP(hipLaunchKernel(&from_library, 1, 64, values));
    expect(turn);
  }
  if (!strcmp(mode, "abort")) abort();
  puts("ok");
}
