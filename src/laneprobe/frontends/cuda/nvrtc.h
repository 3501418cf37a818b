/* Stands in front of NVRTC, NVIDIA's run-time compiler. It asks for line information, and leaves a record of each
   compilation in the folder LANEPROBE_NVRTC, since a cubin may be loaded by a later run. nvrtc_records.py reads them.

   Define _GNU_SOURCE first. The includer defines `dlsym`, and passes each name to `nvrtc_hook`. */

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A sanitizer calls `dlsym` before it has set itself up. */
#define UNSANITIZED __attribute__((no_sanitize("address", "undefined")))

typedef void *(*lookup)(void *, const char *);
typedef const char *const *strings;
enum { NVRTC_SUCCESS, NVRTC_ERROR_INTERNAL_ERROR = 11, MOST_NVRTCS = 4 };

static UNSANITIZED lookup loaders_dlsym(void) {
  static const char *const versions[] = {"GLIBC_2.34", "GLIBC_2.2.5", "GLIBC_2.17"};
  static lookup found;
  for (int at = 0; at < 3 && !found; at++) found = dlvsym(RTLD_NEXT, "dlsym", versions[at]);
  return found;
}

static const char *file_at(void *address) {
  Dl_info about;
  return dladdr(address, &about) && about.dli_fname ? about.dli_fname : "";
}

/* The sources of the programs that have not been compiled yet: names and texts in turn, each with a null at its end. */
static struct sources {
  struct sources *next;
  void *program;
  char *texts;
  size_t size;
} *waiting;
static pthread_mutex_t waiting_lock = PTHREAD_MUTEX_INITIALIZER;

static struct sources *take_sources(void *program) {
  pthread_mutex_lock(&waiting_lock);
  struct sources **place = &waiting;
  while (*place && (*place)->program != program) place = &(*place)->next;
  struct sources *found = *place;
  if (found) *place = found->next;
  pthread_mutex_unlock(&waiting_lock);
  return found;
}

static void free_sources(struct sources *sources) { free(sources ? sources->texts : NULL), free(sources); }

static void keep_sources(void *program, const char *text, const char *name, int count, strings texts, strings names) {
  free_sources(take_sources(program));
  struct sources *kept = calloc(1, sizeof *kept);
  FILE *stream = kept ? open_memstream(&kept->texts, &kept->size) : NULL;
  if (!stream) return free(kept);
  fprintf(stream, "%s%c%s%c", name && *name ? name : "default_program", 0, text, 0);
  for (int at = 0; at < count; at++) fprintf(stream, "%s%c%s%c", names[at], 0, texts[at], 0);
  fclose(stream);
  pthread_mutex_lock(&waiting_lock);
  kept->program = program, kept->next = waiting, waiting = kept;
  pthread_mutex_unlock(&waiting_lock);
}

/* The program's "PTX" or "CUBIN" in new memory, or null if it has none. */
static char *compiled(void *library, void *program, const char *kind, size_t *size) {
  char name[32], *image = NULL;
  int (*get)(void *, void *) = loaders_dlsym()(library, (sprintf(name, "nvrtcGet%s", kind), name));
  int (*get_size)(void *, size_t *) = loaders_dlsym()(library, strcat(name, "Size"));
  if (get && get_size && !get_size(program, size) && *size > 1 && (image = calloc(*size + 1, 1))) get(program, image);
  return image;
}

/* A record has the PTX and then the sources that it names. Its name is the CRC-32 and the size of an image. */
static void write_record(const char *image, size_t size, const char *ptx, const struct sources *sources) {
  uint32_t crc = ~0u;
  for (size_t bit = 0; bit < 8 * size; bit++) crc = crc >> 1 ^ ((crc ^ image[bit / 8] >> bit % 8) & 1) * 0xEDB88320;
  char draft[4096], path[4096];
  snprintf(draft, sizeof draft, "%s/draft-XXXXXX", getenv("LANEPROBE_NVRTC"));
  snprintf(path, sizeof path, "%s/%08x-%zu", getenv("LANEPROBE_NVRTC"), ~crc, size);
  FILE *file = fdopen(mkstemp(draft), "w");
  if (!file) return;
  fprintf(file, "%s%c", ptx, 0);
  for (const char *name = sources ? sources->texts : NULL, *text; name && name < sources->texts + sources->size;) {
    text = strchr(name, 0) + 1;
    if (name == sources->texts || strstr(ptx, name)) fprintf(file, "%s%c%s%c", name, 0, text, 0);
    name = strchr(text, 0) + 1;
  }
  int has_failed = ferror(file);
  if (fclose(file) || has_failed || rename(draft, path)) unlink(draft);
}

static void record(void *library, void *program, const struct sources *sources) {
  size_t size;
  char *ptx = compiled(library, program, "PTX", &size), *cubin = ptx ? compiled(library, program, "CUBIN", &size) : NULL;
  if (cubin) write_record(cubin, size, ptx, sources);
  if (ptx) write_record(ptx, strlen(ptx), ptx, sources);
  free(ptx), free(cubin);
}

/* PyTorch and NVIDIA's libraries compile kernels of their own, and so does laneprobe. Those stay as they are. */
static int is_programs_own(void *caller, int count, strings options) {
  for (int at = 0; at < count; at++)
    if (!options || !options[at] || !strcmp(options[at], "-DLANEPROBE_OWN")) return 0;
  const char *file = file_at(caller);
  return getenv("LANEPROBE_NVRTC") && count >= 0 && !strstr(file, "/libtorch_") && !strstr(file, "/libcudnn") &&
         !strstr(file, "/libcublas") && !strstr(file, "/libcufft") && !strstr(file, "/libcutensor");
}

static int asks_for_lines(const char *option) {
  return strstr(option, "-lineinfo") || strstr(option, "-generate-line-info") || strstr(option, "-device-debug") ||
         !strcmp(option, "-G");
}

#define CREATE_PARAMETERS void **program, const char *text, const char *name, int count, strings texts, strings names
#define CREATE_ARGUMENTS program, text, name, count, texts, names

static int create_with(void *library, CREATE_PARAMETERS) {
  int (*real)(CREATE_PARAMETERS) = library ? loaders_dlsym()(library, "nvrtcCreateProgram") : NULL;
  int status = real ? real(CREATE_ARGUMENTS) : NVRTC_ERROR_INTERNAL_ERROR;
  if (status == NVRTC_SUCCESS) keep_sources(*program, text, name, count, texts, names);
  return status;
}

static int compile_with(void *library, void *caller, void *program, int count, strings options) {
  int (*real)(void *, int, strings) = library ? loaders_dlsym()(library, "nvrtcCompileProgram") : NULL;
  if (!real) return NVRTC_ERROR_INTERNAL_ERROR;
  if (!is_programs_own(caller, count, options)) return free_sources(take_sources(program)), real(program, count, options);
  const char *all[count + 1];
  int has_lines = 0;
  for (int at = 0; at < count; at++) has_lines |= asks_for_lines(all[at] = options[at]);
  all[count] = "-lineinfo";
  int status = real(program, count + !has_lines, all);
  struct sources *sources = take_sources(program);
  if (status == NVRTC_SUCCESS) record(library, program, sources);
  return free_sources(sources), status;
}

/* The library that holds a function, which stays loaded. Null if the function is one of these hooks. */
static void *library_of(void *function) {
  const char *file = file_at(function);
  return *file && strcmp(file, file_at(&waiting)) ? dlopen(file, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

static int note_nvrtc(struct dl_phdr_info *library, size_t size, void *file) {
  return strstr(library->dlpi_name, "libnvrtc.") && (*(const char **)file = library->dlpi_name);
}

/* The NVRTC of a caller that links one, even if it was loaded with RTLD_LOCAL. */
static void *linked_nvrtc(void *caller) {
  void *user = library_of(caller), *found = user ? library_of(loaders_dlsym()(user, "nvrtcVersion")) : NULL;
  const char *file = NULL;
  if (!found && dl_iterate_phdr(note_nvrtc, &file)) found = dlopen(file, RTLD_LAZY | RTLD_NOLOAD);
  return dlerror(), found;
}

int nvrtcCreateProgram(CREATE_PARAMETERS) { return create_with(linked_nvrtc(__builtin_return_address(0)), CREATE_ARGUMENTS); }

int nvrtcCompileProgram(void *program, int count, strings options) {
  return compile_with(linked_nvrtc(__builtin_return_address(0)), __builtin_return_address(0), program, count, options);
}

/* Two packages of one program may each bring their own version, so `dlsym` gives each library its own hooks. */
static void *nvrtcs[MOST_NVRTCS];
#define HOOKS_OF(slot)                                                                             \
  static int create_##slot(CREATE_PARAMETERS) { return create_with(nvrtcs[slot], CREATE_ARGUMENTS); } \
  static int compile_##slot(void *program, int count, strings options) {                           \
    return compile_with(nvrtcs[slot], __builtin_return_address(0), program, count, options);       \
  }
HOOKS_OF(0) HOOKS_OF(1) HOOKS_OF(2) HOOKS_OF(3)

static UNSANITIZED int is_nvrtc_hook(const char *name) {
  return name[0] == 'n' && name[1] == 'v' && (!strcmp(name, "nvrtcCreateProgram") || !strcmp(name, "nvrtcCompileProgram"));
}

/* A program may look a function up to learn whether NVRTC is loaded, so without NVRTC there is no hook either. */
static __attribute__((noinline)) void *nvrtc_hook(void *handle, const char *name) {
  static void *const hooks[MOST_NVRTCS][2] = {
      {create_0, compile_0}, {create_1, compile_1}, {create_2, compile_2}, {create_3, compile_3}};
  void *library = library_of(loaders_dlsym()(handle, "nvrtcVersion"));
  for (int slot = 0; library && slot < MOST_NVRTCS; slot++) {
    void *held = NULL;
    __atomic_compare_exchange_n(&nvrtcs[slot], &held, library, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    if (nvrtcs[slot] == library) return hooks[slot][!strcmp(name, "nvrtcCompileProgram")];
  }
  /* A jump in place of this call would search from the program on, and find these hooks. */
  void *volatile found = loaders_dlsym()(library ? library : RTLD_NEXT, name);
  return found;
}
