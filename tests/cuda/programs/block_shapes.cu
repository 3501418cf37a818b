// One kernel in blocks of five shapes, again and again. Each is one warp, whose rows are 64 floats apart.
__global__ void fill(float* out) { out[threadIdx.y * 64 + threadIdx.x] = 1; }

int main() {
  float* out;
  cudaMalloc(&out, 4096);
  for (int round = 0; round < 4; round++)
    for (int rows = 1; rows <= 16; rows *= 2) fill<<<1, dim3(32 / rows, rows)>>>(out);
  return cudaDeviceSynchronize();
}
