/* Second in LD_PRELOAD, after the AddressSanitizer runtime that the program links. It takes both out of the variable,
   or the runtime would get into the program's children too, and fail them for their leaks. */

#include <stdlib.h>
#include <string.h>

__attribute__((constructor)) static void forget_runtime(void) {
  const char *rest = getenv("LD_PRELOAD");
  if (rest && (rest = strchr(rest, ':')) && (rest = strchr(rest + 1, ':'))) setenv("LD_PRELOAD", rest + 1, 1);
}
