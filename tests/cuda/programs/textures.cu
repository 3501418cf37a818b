// Prints what textures of many kinds give, inside and outside their edges. Each line is one texture.
// tests/data/textures-h200.txt is what it printed on that GPU, with no arguments.

#include <cstdio>
#include <cstdlib>
#include <cuda_fp16.h>
#include <vector>

enum Shape { FETCH, FLAT, ROW, VOLUME, LAYERS, ROW_LAYERS, GATHER, LEVEL };
const int WIDTH = 5, HEIGHT = 3, DEPTH = 2, PITCH = 128;
int points = 32;

template <class T> __global__ void sample(cudaTextureObject_t texture, Shape shape, const float3 *at, T *out) {
  float3 p = at[threadIdx.x];
  T &value = out[threadIdx.x];
  if (shape == FETCH) value = tex1Dfetch<T>(texture, (int)p.x);
  if (shape == FLAT) value = tex2D<T>(texture, p.x, p.y);
  if (shape == ROW) value = tex1D<T>(texture, p.x);
  if (shape == VOLUME) value = tex3D<T>(texture, p.x, p.y, p.z);
  if (shape == LAYERS) value = tex2DLayered<T>(texture, p.x, p.y, (int)p.z);
  if (shape == ROW_LAYERS) value = tex1DLayered<T>(texture, p.x, (int)p.z);
  if (shape == GATHER) value = tex2Dgather<T>(texture, p.x, p.y, 1);
  if (shape == LEVEL) value = tex2DLod<T>(texture, p.x, p.y, p.z);
}

struct Format { const char *name; int bits, channels; cudaChannelFormatKind kind; bool is_scaled; };
const Format F32 = {"f32", 32, 1, cudaChannelFormatKindFloat}, F32X2 = {"f32x2", 32, 2, cudaChannelFormatKindFloat};
const Format F16 = {"f16x4", 16, 4, cudaChannelFormatKindFloat}, S32 = {"s32", 32, 1, cudaChannelFormatKindSigned};
const Format U8 = {"u8x4", 8, 4, cudaChannelFormatKindUnsigned}, S16 = {"s16x2", 16, 2, cudaChannelFormatKindSigned};
const Format UNORM8 = {"unorm8x4", 8, 4, cudaChannelFormatKindUnsigned, true};
const Format SNORM8 = {"snorm8", 8, 1, cudaChannelFormatKindSigned, true};
const Format UNORM16 = {"unorm16", 16, 1, cudaChannelFormatKindUnsigned, true};
const Format SNORM16 = {"snorm16", 16, 1, cudaChannelFormatKindSigned, true};

unsigned state;
unsigned next() { return (state = state * 1664525 + 1013904223) >> 8; }

std::vector<char> texels(Format format) {
  std::vector<char> data(WIDTH * HEIGHT * DEPTH * format.channels * format.bits / 8);
  for (char &byte : data) byte = next() >> 8;
  for (size_t at = 0; format.kind == cudaChannelFormatKindFloat && at < data.size() * 8 / format.bits; at++)
    if (format.bits == 32) ((float *)data.data())[at] = next() % 200;
    else ((__half *)data.data())[at] = float(next() % 200);
  return data;
}

cudaResourceDesc resource(cudaResourceType type, Shape shape, Format format) {
  int bits = format.bits, size = bits / 8 * format.channels, wide = bits * (format.channels > 2);
  cudaChannelFormatDesc channels = cudaCreateChannelDesc(bits, bits * (format.channels > 1), wide, wide, format.kind);
  std::vector<char> data = texels(format);
  cudaResourceDesc made = {type};
  void *memory;
  if (type == cudaResourceTypeArray) {
    bool has_layers = shape == LAYERS || shape == ROW_LAYERS, is_row = shape == ROW || shape == ROW_LAYERS;
    cudaExtent extent = {WIDTH, size_t(is_row ? 0 : HEIGHT), size_t(has_layers || shape == VOLUME ? DEPTH : 0)};
    int flags = has_layers ? cudaArrayLayered : shape == GATHER ? cudaArrayTextureGather : 0;
    cudaMalloc3DArray(&made.res.array.array, &channels, extent, flags);
    cudaMemcpy3DParms copy = {};
    copy.srcPtr = make_cudaPitchedPtr(data.data(), WIDTH * size, WIDTH, is_row ? 1 : HEIGHT);
    copy.dstArray = made.res.array.array, copy.kind = cudaMemcpyHostToDevice;
    copy.extent = {WIDTH, extent.height + !extent.height, extent.depth + !extent.depth};
    cudaMemcpy3D(&copy);
    return made;
  }
  cudaMalloc(&memory, PITCH * HEIGHT);
  cudaMemcpy2D(memory, PITCH, data.data(), WIDTH * size, WIDTH * size, HEIGHT, cudaMemcpyHostToDevice);
  if (type == cudaResourceTypeLinear) made.res.linear = {memory, channels, size_t(WIDTH * size)};
  else made.res.pitch2D = {memory, channels, WIDTH, HEIGHT, PITCH};
  return made;
}

void show(cudaResourceType type, Shape shape, Format format, int mode, bool is_linear, bool is_normalised) {
  state = 1;
  cudaResourceDesc memory = resource(type, shape, format);
  cudaTextureDesc how = {};
  for (auto &axis : how.addressMode) axis = cudaTextureAddressMode(mode);
  how.filterMode = cudaTextureFilterMode(is_linear), how.readMode = cudaTextureReadMode(format.is_scaled);
  how.normalizedCoords = is_normalised;
  bool is_float = format.is_scaled || format.kind == cudaChannelFormatKindFloat;
  if (format.kind == cudaChannelFormatKindFloat) how.borderColor[0] = 7, how.borderColor[1] = 9;
  printf("resource %d shape %d %s mode %d linear %d normalised %d:", type, shape, format.name, mode, is_linear, is_normalised);
  cudaTextureObject_t texture;
  if (int status = cudaCreateTextureObject(&texture, &memory, &how, nullptr)) return (void)printf(" error %d\n", status);

  float3 *at;
  int4 *out;
  cudaMallocManaged(&at, points * sizeof *at), cudaMallocManaged(&out, points * sizeof *out);
  // Half of the points lie on the centres and edges of texels.
  auto along = [&](int size, int point) {
    float place = point % 2 ? next() % (3000 * size) / 1000.f - size : next() % (6 * size) / 2.f - size;
    return is_normalised ? place / size : place;
  };
  for (int point = 0; point < points; point++) at[point] = {along(WIDTH, point), along(HEIGHT, point), along(DEPTH, point)};
  if (is_float) sample<<<1, points>>>(texture, shape, at, (float4 *)out);
  else sample<<<1, points>>>(texture, shape, at, out);
  if (int status = cudaDeviceSynchronize()) printf(" fault %d\n", status), exit(1);
  for (int point = 0; point < points; point++)
    for (int channel = 0; channel < (point < 2 || shape == GATHER ? 4 : format.channels); channel++)
      is_float ? printf(" %.9g", ((float *)&out[point])[channel]) : printf(" %d", ((int *)&out[point])[channel]);
  puts("");
  cudaDestroyTextureObject(texture);
  if (type == cudaResourceTypeArray) cudaFreeArray(memory.res.array.array);
}

// Asks for what the emulator lacks, copies past an array's edge, and reads a texture that is gone.
void misuse() {
  cudaResourceDesc memory = resource(cudaResourceTypeArray, FLAT, F32);
  cudaChannelFormatDesc channels = cudaCreateChannelDesc<float>();
  cudaArray_t cube;
  cudaMipmappedArray_t levels;
  cudaSurfaceObject_t surface;
  printf("left out: %d", cudaMalloc3DArray(&cube, &channels, {4, 4, 6}, cudaArrayCubemap));
  printf(" %d", cudaMallocMipmappedArray(&levels, &channels, {4, 4, 0}, 2));
  printf(" %d\n", cudaCreateSurfaceObject(&surface, &memory));
  float row[2] = {};
  for (int x : {WIDTH - 2, WIDTH - 1})
    printf("copy from %d: %d\n", x, cudaMemcpy2DFromArray(row, 8, memory.res.array.array, 4 * x, 0, 8, 1, cudaMemcpyDeviceToHost));
  cudaTextureDesc how = {};
  cudaTextureObject_t texture;
  float4 *out;
  cudaMalloc(&out, sizeof *out), cudaCreateTextureObject(&texture, &memory, &how, nullptr), cudaDestroyTextureObject(texture);
  sample<<<1, 1>>>(texture, FLAT, (float3 *)out, out);
  printf("destroyed: %d\n", cudaDeviceSynchronize());
}

int main(int count, char **words) {
  if (count > 1) points = atoi(words[1]);
  const cudaResourceType ARRAY = cudaResourceTypeArray, LINEAR = cudaResourceTypeLinear, PITCHED = cudaResourceTypePitch2D;
  for (int mode = 0; mode < 4; mode++)
    for (int way = 0; way < 4; way++) show(ARRAY, FLAT, F32, mode, way & 1, way & 2);
  for (Format format : {F32X2, F16, S32, U8, S16, UNORM8, SNORM8, UNORM16, SNORM16}) {
    show(LINEAR, FETCH, format, 1, false, false);
    show(PITCHED, FLAT, format, 3, false, false);
    show(ARRAY, FLAT, format, 1, true, false);
  }
  for (Shape shape : {ROW, VOLUME, LAYERS, ROW_LAYERS, GATHER, LEVEL})
    show(ARRAY, shape, F32X2, 1, false, false), show(ARRAY, shape, F32X2, 3, true, false), show(ARRAY, shape, F32X2, 0, true, true);
  show(PITCHED, FLAT, F32, 0, true, true);
  show(LINEAR, FETCH, F32, 3, true, false);
  show(LINEAR, FETCH, F32X2, 0, false, false);
  if (count > 2) misuse();
}
