// For Sanitize. Each kernel is right for some arguments, and has the fault that its comment names for others.

__device__ int before, table[64], after[64];
KERNEL in_variable(int last) {
  int at = threadIdx.x;
  if (at > 0 && at <= last) table[at - 1] = before + after[at - 1];  // fault: in_variable
}

CALLED void store(float* to, int at) {
  to[at] = 1;  // fault: in_callee
}
KERNEL in_callee(float* out, float* other, int shift) { store(threadIdx.x % 2 ? out : other, threadIdx.x + shift); }

KERNEL without_barrier(float* out, int waits) {
  __shared__ float tile[128];
  tile[threadIdx.x] = threadIdx.x;
  if (waits) __syncthreads();
  out[threadIdx.x] = tile[127 - threadIdx.x];  // fault: without_barrier
}

// Its loop of compare-and-swap begins with a plain read, which is no race.
KERNEL maximum(const float* in, float* out) {
  __shared__ int most;
  if (threadIdx.x == 0) most = 0;
  __syncthreads();
  for (int seen = most, mine = in[threadIdx.x]; threadIdx.x % 64 == 1 && seen < mine;) seen = atomicCAS(&most, seen, mine);
  __syncthreads();
  *out = most;
}

#define VALUE(name, T, Out, ...) \
  KERNEL name(const T* in, Out* out) { T a = in[0], b = in[1]; out[threadIdx.x] = __VA_ARGS__; }
VALUE(quotient, float, float, a / b + 1)  // fault: quotient
VALUE(wide_quotient, double, double, a / b + 1)  // fault: wide_quotient
VALUE(logarithm, float, float, 2 * logf(a - b))  // fault: logarithm
VALUE(root, double, double, sqrt(a) + b)  // fault: root
VALUE(power, float, float, powf(a, b))  // fault: power
VALUE(exponential, float, float, b + std::exp(a))  // fault: exponential
VALUE(arcsine, float, float, asinf(a))  // fault: arcsine
VALUE(narrowed, float, _Float16, a * b)  // fault: narrowed
