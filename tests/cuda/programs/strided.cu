extern "C" __global__ void strided(char step, const float* in, float* out) { out[threadIdx.x] = in[threadIdx.x * step]; }
