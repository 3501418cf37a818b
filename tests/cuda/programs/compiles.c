/* Compiles a kernel with NVRTC unless the file CUBIN is there from an earlier run, as a framework would, and runs it.
   With an argument it finds the compiler through `dlsym`. */

#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

int nvrtcCreateProgram(), nvrtcCompileProgram(), cuInit(), cuDevicePrimaryCtxRetain(), cuCtxSetCurrent();
int cuModuleLoadData(), cuModuleGetFunction(), cuMemAlloc_v2(), cuLaunchKernel(), cuCtxSynchronize();

static const char SOURCE[] = "extern \"C\" __global__ void pick(const float* x, float* y) {\n"
                             "  y[threadIdx.x] = x[threadIdx.x * 32];\n"
                             "}\n";
static char cubin[1 << 16];
static void *program, *context, *module, *kernel, *x, *y;

int main(int count, char **arguments) {
  void *nvrtc = count > 1 ? dlopen("libnvrtc.so.13", RTLD_LAZY) : NULL;
  int (*create)() = nvrtc ? dlsym(nvrtc, "nvrtcCreateProgram") : nvrtcCreateProgram;
  int (*compile)() = nvrtc ? dlsym(nvrtc, "nvrtcCompileProgram") : nvrtcCompileProgram;
  if (access("CUBIN", R_OK))
    if (create(&program, SOURCE, "default_program", 0, NULL, NULL) || compile(program, 1, &(char *){"-arch=sm_90"})) return 1;
  if (!fread(cubin, 1, sizeof cubin, fopen("CUBIN", "r"))) return 1;
  return cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
         cuModuleLoadData(&module, cubin) || cuModuleGetFunction(&kernel, module, "pick") || cuMemAlloc_v2(&x, 4096L) ||
         cuMemAlloc_v2(&y, 128L) || cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, NULL, (void *[]){&x, &y}, NULL) ||
         cuCtxSynchronize();
}
