/* A stub libamdhip64. It keeps what belongs to a thread, and hands every other call to runtime/server.py. */

#define _GNU_SOURCE
#include <math.h>

#include "stub.h"
#include "rocm_5.h"

enum { VERSION = MAJOR == 5 ? 50731921 : MAJOR == 6 ? 60443482 : 70125424 };
enum { DEEPEST_LAUNCH = 16, MISSING_CONFIGURATION = 52 };

typedef struct { uint32_t x, y, z; } dim3;
typedef struct { size_t width, height, depth; } extent;
typedef struct { int x, y, z, w, kind; } channel_format;
typedef struct { word pointer, pitch, width, height; } pitched;

static __thread int last_error;
static int has_asked;
static int64_t (*own_server)(const char *, const word *);

/* A Python program may serve its own calls, and then kernels run on its own memory. */
void laneprobe_serve_with(int64_t (*server)(const char *, const word *)) { own_server = server; }

static int64_t ask(const char *name, const word *words) {
  return own_server ? own_server(name, words) : channel_ask("LANEPROBE_STUB_RUNTIME_HELPER", name, words);
}

static int post(const char *name, const word *words) {
  if (own_server) return own_server(name, words);
  channel_post(name, words);
  return SUCCESS;
}

static int noted(int status) { return status && status != NOT_READY ? last_error = status : status; }

static int tell(const char *name, const word *words) {
  int status = ask(name, words);
  has_asked = 1;
  return status == CHANNEL_LOST ? UNKNOWN : status;
}

static __attribute__((noinline)) int forward(const char *name, const word *words) {
  if (!has_awaited_callbacks(name)) return NOT_READY;
  /* The compiler at run time needs no GPU, so a real one serves if the program has it. */
  function real = strncmp(name, "hiprtc", 6) ? NULL : dlsym(RTLD_NEXT, name);
  if (real) return run(real, words);
  return noted(MAJOR == 5 ? tell_as_rocm_5(name, words) : tell(name, words));
}

#include "exports.h"

/* The fault of a kernel is never forgotten, and only the server knows of it. */
int hipPeekAtLastError(void) {
  int fault = has_asked ? ask(__func__, WORDS(0)) : SUCCESS;
  return fault > 0 ? fault : last_error;
}

int hipGetLastError(void) {
  int status = hipPeekAtLastError();
  last_error = SUCCESS;
  return status;
}

int hipExtGetLastError(void) { return hipGetLastError(); }

static const char *text(const char *name, word subject) {
  int64_t address = ask(name, WORDS(subject));
  return address < 4096 ? "unknown" : (const char *)address;
}

const char *hipGetErrorName(word status) { return text(__func__, status); }
const char *hipGetErrorString(word status) { return text(__func__, status); }
const char *hipKernelNameRef(word function) { return text(__func__, function); }
const char *hipKernelNameRefByPtr(word function) { return text(__func__, function); }
const char *hipApiName(word number) { return text(__func__, number); }

const char *hiprtcGetErrorString(word status) {
  const char *(*real)(word) = dlsym(RTLD_NEXT, __func__);
  return real ? real(status) : "hiprtc is not part of laneprobe's HIP runtime";
}

int hipDriverGetVersion(int *version) { return version ? *version = VERSION, SUCCESS : noted(INVALID_VALUE); }
int hipRuntimeGetVersion(int *version) { return hipDriverGetVersion(version); }

int hipGetProcAddress(const char *name, void **function, int version, uint64_t flags, int *found) {
  if (!name || !*name || !function) return noted(INVALID_VALUE);
  char whole[128];
  int has_two_forms = !strcmp(name, "hipGetDeviceProperties") || !strcmp(name, "hipChooseDevice");
  snprintf(whole, sizeof whole, "%s%s", name, has_two_forms && version >= 600 ? "R0600" : "");
  *function = own_function(whole);
  if (found) *found = !*function;
  return noted(*function ? SUCCESS : INVALID_VALUE);
}

int hipGetProcAddress_spt(const char *name, void **function, int version, uint64_t flags, int *found) {
  return hipGetProcAddress(name, function, version, flags, found);
}

int hipGetDriverEntryPoint(const char *name, void **function, uint64_t flags, int *found) {
  return hipGetProcAddress(name, function, VERSION, flags, found);
}

int hipGetDriverEntryPoint_spt(const char *name, void **function, uint64_t flags, int *found) {
  return hipGetDriverEntryPoint(name, function, flags, found);
}

#define HOST_FUNCTION(...) noted(add_callback(__func__, stream, __VA_ARGS__))
int hipLaunchHostFunc(word stream, word function, word data) { return HOST_FUNCTION(function, data, 0, 0); }
int hipLaunchHostFunc_spt(word stream, word function, word data) { return HOST_FUNCTION(function, data, 0, 0); }
int hipStreamAddCallback(word stream, word call, word data) { return HOST_FUNCTION(call, stream, 0, data); }
int hipStreamAddCallback_spt(word stream, word call, word data) { return HOST_FUNCTION(call, stream, 0, data); }
int hipGraphLaunch(word graph, word stream) { return noted(launch_graph(__func__, graph, stream)); }
int hipGraphLaunch_spt(word graph, word stream) { return noted(launch_graph(__func__, graph, stream)); }

/* Structures of more than two words are not passed as words. */

int hipMalloc3D(word out, extent size) { return forward(__func__, WORDS(out, size.width, size.height, size.depth)); }

int hipMalloc3DArray(word out, word channels, extent size, unsigned flags) {
  return forward(__func__, WORDS(out, channels, size.width, size.height, size.depth, flags));
}

channel_format hipCreateChannelDesc(int x, int y, int z, int w, int kind) { return (channel_format){x, y, z, w, kind}; }

#define FILL_VOLUME(stream) \
  forward(__func__, WORDS(to.pointer, to.pitch, to.height, value, size.width, size.height, size.depth, stream))
int hipMemset3D(pitched to, int value, extent size) { return FILL_VOLUME(0); }
int hipMemset3D_spt(pitched to, int value, extent size) { return FILL_VOLUME(0); }
int hipMemset3DAsync(pitched to, int value, extent size, word stream) { return FILL_VOLUME(stream); }
int hipMemset3DAsync_spt(pitched to, int value, extent size, word stream) { return FILL_VOLUME(stream); }

/* What the compiler calls. Launches nest when the arguments of one make another. */

static __thread struct configuration { dim3 grid, block; word shared, stream; } configurations[DEEPEST_LAUNCH];
static __thread int depth;

int __hipPushCallConfiguration(dim3 grid, dim3 block, word shared, word stream) {
  if (depth == DEEPEST_LAUNCH) return noted(INVALID_VALUE);
  configurations[depth++] = (struct configuration){grid, block, shared, stream};
  return SUCCESS;
}

int __hipPopCallConfiguration(dim3 *grid, dim3 *block, word *shared, word *stream) {
  int status = depth ? SUCCESS : MISSING_CONFIGURATION;
  struct configuration own = depth ? configurations[--depth] : (struct configuration){0};
  *grid = own.grid, *block = own.block, *shared = own.shared, *stream = own.stream;
  return noted(status);
}

/* The wrapper's address serves as the handle. */
word __hipRegisterFatBinary(word wrapper) { return post(__func__, WORDS(wrapper)), wrapper; }
void __hipUnregisterFatBinary(word binary) { post(__func__, WORDS(binary)); }
void __hipRegisterFunction(word binary, word stub, word name) { post(__func__, WORDS(binary, stub, name)); }
void __hipRegisterVar(word binary, word shadow, word name) { post(__func__, WORDS(binary, shadow, name)); }

/* A program may declare these and never use them. The calls that would use them are refused. */
void __hipRegisterSurface(void) {}
void __hipRegisterTexture(void) {}

/* Older compilers convert _Float16 on the host with these. */

float __gnu_h2f_ieee(uint16_t half) {
  int exponent = half >> 10 & 31, fraction = half & 1023;
  float size = exponent ? ldexpf(1024 + fraction, exponent - 25) : ldexpf(fraction, -24);
  return copysignf(exponent == 31 ? fraction ? NAN : INFINITY : size, half >> 15 ? -1 : 1);
}

uint16_t __gnu_f2h_ieee(float value) {
  int sign = signbit(value) ? 0x8000 : 0, exponent = -13;
  if (isnan(value) || fabsf(value) >= 65520) return sign | (isnan(value) ? 0x7E00 : 0x7C00);
  if (fabsf(value) >= 0x1p-14f) frexpf(value, &exponent);
  return sign | (((exponent + 13) << 10) + (int)nearbyintf(ldexpf(fabsf(value), 11 - exponent)));
}
