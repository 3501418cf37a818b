extern "C" __global__ void spread(int *out) { out[32 * threadIdx.x] = threadIdx.x; }

int main() { spread<<<1, 64>>>(nullptr); }
