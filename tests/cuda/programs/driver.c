// Launches strided.cu through the driver's API. Its arguments are that kernel as PTX, as a fat binary and as a cubin.
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define OK(call) \
  if (call) printf("%s failed\n", #call), exit(2)

static CUdeviceptr in, out;

static void check(char step) {
  float got[32];
  OK(cuMemcpyDtoH(got, out, sizeof got));
  printf("step %d: %g\n", step, got[31]);
}

static void launch(CUfunction function, char step) {
  OK(cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, NULL, (void *[]){&step, &in, &out}, NULL));
  check(step);
}

static CUfunction from_file(const char *path) {
  CUmodule module;
  CUfunction function;
  OK(cuModuleLoad(&module, path));
  OK(cuModuleGetFunction(&function, module, "strided"));
  return function;
}

int main(int count, char **paths) {
  static float counting[1024];
  static char image[1 << 20];
  CUcontext context;
  CUmodule module;
  CUlibrary library;
  CUfunction function;
  CUkernel kernel;
  for (int i = 0; i < 1024; i++) counting[i] = i;
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, 0));
  OK(cuCtxSetCurrent(context));
  OK(cuMemAlloc(&in, sizeof counting) || cuMemAlloc(&out, 128) || cuMemcpyHtoD(in, counting, sizeof counting));

  FILE *file = fopen(paths[1], "rb");
  OK(!fread(image, 1, sizeof image, file) || fclose(file) || cuModuleLoadData(&module, image));
  memset(image, 0, sizeof image);
  OK(cuModuleGetFunction(&function, module, "strided"));
  launch(function, 1);
  struct { char step; CUdeviceptr in, out; } packed = {2, in, out};
  size_t size = sizeof packed;
  void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &packed, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
  OK(cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, NULL, NULL, extra));
  check(2);
  OK(cuModuleUnload(module));

  launch(from_file(paths[2]), 3);
  OK(cuLibraryLoadFromFile(&library, paths[2], NULL, NULL, 0, NULL, NULL, 0));
  OK(cuLibraryGetKernel(&kernel, library, "strided"));
  launch((CUfunction)kernel, 4);
  launch(from_file(paths[3]), 5);
  OK(cuDevicePrimaryCtxRelease(0));
}
