/* An LD_AUDIT library: whenever the loader looks for either ROCTx library, by any name or path, it gets laneprobe's.

   LD_PRELOAD would miss a program that uses dlopen, and would not let one run on a machine that lacks the library. */

#define _GNU_SOURCE
#include <link.h>
#include <stdio.h>

#include "command.h"

static char *folder, *builder, path[4096];

unsigned la_version(unsigned version) {
  if (!getenv("LANEPROBE_ROCTX") || !getenv("LANEPROBE_ROCTX_BUILDER")) return 0;
  folder = strdup(getenv("LANEPROBE_ROCTX")), builder = strdup(getenv("LANEPROBE_ROCTX_BUILDER"));
  return version;
}

/* A wheel's copy has a hash after the stem. */
static int has_stem(const char *file, const char *stem) {
  if (strncmp(file, stem, strlen(stem))) return 0;
  const char *rest = file + strlen(stem);
  if (*rest == '-' && strspn(rest + 1, "0123456789abcdef") == 8) rest += 9;
  return !strncmp(rest, ".so", 3);
}

char *la_objsearch(const char *name, uintptr_t *cookie, unsigned stage) {
  const char *file = strrchr(name, '/') ? strrchr(name, '/') + 1 : name;
  if (stage != LA_SER_ORIG || !(has_stem(file, "libroctx64") || has_stem(file, "librocprofiler-sdk-roctx")))
    return (char *)name;
  /* Each name has a file of its own, as the loader finds a library's symbol versions by the name. */
  snprintf(path, sizeof path, "%s/%s", folder, file);
  /* The builder says why it failed. */
  if (access(path, R_OK)) run_command(builder, path, NULL);
  return access(path, R_OK) ? (char *)name : path;
}
