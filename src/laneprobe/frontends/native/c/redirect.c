/* An LD_AUDIT library: whenever the loader looks for libamdhip64 or libcuda, by any name or path, it gets a stub.

   LD_LIBRARY_PATH would lose against an RPATH, and LD_PRELOAD would put the stubs into every process. */

#define _GNU_SOURCE
#include <link.h>
#include <stdio.h>

#include "command.h"

static const char HIP[] = "libamdhip64.so";
static struct stub { char *folder, *builder; } runtime, driver;
static char path[4096], major = '7';
static int is_importing_torch, has_torch_cuda;

static struct stub stub_in(const char *folder, const char *builder) {
  if (!getenv(folder) || !getenv(builder)) return (struct stub){0};
  return (struct stub){strdup(getenv(folder)), strdup(getenv(builder))};
}

unsigned la_version(unsigned version) {
  runtime = stub_in("LANEPROBE_STUB_RUNTIME", "LANEPROBE_STUB_RUNTIME_BUILDER");
  driver = stub_in("LANEPROBE_STUB_DRIVER", "LANEPROBE_STUB_DRIVER_BUILDER");
  return runtime.folder || driver.folder ? version : 0;
}

/* A program that got the real library in its place would run unmeasured. The builder has said why it failed. */
static char *built(struct stub stub, const char *stem, char version) {
  snprintf(path, sizeof path, "%s/%s.%c", stub.folder, stem, version);
  return !access(path, R_OK) || (run_command(stub.builder, path, NULL) && !access(path, R_OK)) ? path : NULL;
}

static char *for_hip(const char *name, const char *file, const char *asker) {
  if (strstr(asker, "/torch/lib/") || strstr(name, "/torch/lib/")) return (char *)name;
  const char *ending = file + sizeof HIP - 1;
  if (ending[0] == '.' && ending[1] >= '5' && ending[1] <= '7') {
    major = ending[1];
  } else if (*ending) {
    fprintf(stderr, "laneprobe: the program needs %s, but only ROCm 5 to 7 can be emulated\n", file);
    return (char *)name;
  }
  return built(runtime, HIP, major);
}

static const char *own_file(void) {
  static char file[4096];
  return readlink("/proc/self/exe", file, sizeof file - 1) > 0 ? strrchr(file, '/') : "";
}

/* Python's packages look for a driver to learn whether they may use a GPU, and would then need NVIDIA's libraries. */
static char *for_cuda(const char *name, const char *asker) {
  int is_package = strstr(asker, "/site-packages/") || strstr(asker, "/dist-packages/") || strstr(asker, "/lib-dynload/");
  int is_python = strstr(own_file(), "python") != NULL;
  int is_cupy = strstr(asker, "/cupy/") || strstr(asker, "/cupy_backends/");
  return has_torch_cuda || (is_python && !is_cupy && (is_package || !*asker)) ? (char *)name : built(driver, "libcuda.so", '1');
}

char *la_objsearch(const char *name, uintptr_t *cookie, unsigned stage) {
  /* Python's watch.py asks for these around `import torch`. No library has such a name. */
  if (!strcmp(name, "laneprobe:before-torch")) return is_importing_torch = 1, NULL;
  if (!strcmp(name, "laneprobe:after-torch")) return is_importing_torch = 0, NULL;
  const char *file = strrchr(name, '/') ? strrchr(name, '/') + 1 : name, *asker = ((struct link_map *)*cookie)->l_name;
  has_torch_cuda |= !strcmp(file, "libc10_cuda.so");
  /* PyTorch's own operations run on the CPU, so it must go on finding no GPU. A build may keep its runtime anywhere:
     ROCm's wheels load it by its path in _rocm_sdk_core, before any library of PyTorch's. */
  if (stage != LA_SER_ORIG || is_importing_torch) return (char *)name;
  if (runtime.folder && !strncmp(file, HIP, sizeof HIP - 1)) return for_hip(name, file, asker);
  if (driver.folder && (!strcmp(file, "libcuda.so.1") || !strcmp(file, "libcuda.so"))) return for_cuda(name, asker);
  return (char *)name;
}
