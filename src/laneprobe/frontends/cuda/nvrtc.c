/* Preloaded into a program on the emulator. On a GPU, shim.c has these hooks. */

#define _GNU_SOURCE
#include "nvrtc.h"

/* The loader searches from its caller, so the last call must be a jump, as it is from -O2 on. */
UNSANITIZED void *dlsym(void *library, const char *name) {
  return is_nvrtc_hook(name) ? nvrtc_hook(library, name) : loaders_dlsym()(library, name);
}
