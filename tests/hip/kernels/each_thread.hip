// Functions of three numbers. This file also builds as plain C++, and the host's results are the reference.
// A case is exported as NAME__INPUT__RESULT. Those whose names start with `near_` may differ in the last bits.
#ifdef __HIP__
#include <hip/hip_runtime.h>
#define EACH(i) for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i = n)
#else
#include <math.h>
#define __global__
#define __device__
#define __constant__
#define EACH(i) for (int i = 0; i < n; i++)
// Older releases of libgcc lack this.
extern "C" __bf16 __truncsfbf2(float value) {
  unsigned bits = __builtin_bit_cast(unsigned, value);
  return __builtin_bit_cast(__bf16, (unsigned short)(bits + 0x7FFF + (bits >> 16 & 1) >> 16));
}
#endif

typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32; typedef unsigned long long u64;
typedef _Float16 f16; typedef __bf16 bf16; typedef float f32; typedef double f64;

#define CASE(name, In, Out, ...)                                                   \
  extern "C" __global__ void name##__##In##__##Out(const In* in, Out* out, int n) { \
    EACH(i) {                                                                      \
      In a = in[i], b = in[n + i], c = in[2 * n + i];                              \
      out[i] = (__VA_ARGS__);                                                      \
    }                                                                              \
  }
#define CALLED __device__ __attribute__((noinline))

#ifndef ONLY_CALLS
#define INTEGERS(T)                                                                              \
  CASE(arithmetic, T, T, (u64)a * b + c - (a & b | ~c ^ a))                                      \
  CASE(division, T, T, b == 0 || b == T(-1) ? c / 7 : T(u64(a / b) + 3 * u64(a % b) + c % 10))   \
  CASE(shifts, T, T, (u64)a << (b & 7) ^ c >> (a & (8 * sizeof(T) - 1)))                         \
  CASE(order, T, T, (a < b ? a : b) ^ (b >= c ? b : c) ^ __builtin_elementwise_add_sat(a, c) ^   \
                        __builtin_elementwise_sub_sat(b, c))                                     \
  CASE(to_floats, T, f64, (f64)a + (f32)b)
INTEGERS(i8) INTEGERS(u16) INTEGERS(i32) INTEGERS(u32) INTEGERS(i64) INTEGERS(u64)
CASE(bits, u32, u32, __builtin_popcount(a) + 64 * __builtin_clz(b | 1) + 4096 * __builtin_ffs(c) ^
                         __builtin_bitreverse32(a) ^ __builtin_bswap32(b) ^ __builtin_rotateleft32(a, c))
CASE(bits, u64, u64, __builtin_popcountll(a) + 64 * __builtin_clzll(b | 1) + 4096 * __builtin_ffsll(c) ^
                         __builtin_bitreverse64(a) ^ __builtin_bswap64(b) ^ __builtin_rotateleft64(a, c))
CASE(wide, u64, u64, (unsigned __int128)a * b + c >> 61)

#define FLOATS(T)                                             \
  CASE(arithmetic, T, T, T(T(a * b) + c) - T(a / b))          \
  CASE(order, T, i32, (a < b) + 2 * (a >= c) + 4 * (b != c))  \
  CASE(to_integers, T, i64, (i32)T(a * T(50)) + (i64)T(b * T(500)) + (u32)T(c * c))
FLOATS(f16) FLOATS(bf16) FLOATS(f32) FLOATS(f64)
CASE(narrow, f32, f16, a * 1e4f)
CASE(narrow, f32, bf16, a * b)
CASE(narrow, f64, f16, a * 1e-5)
CASE(narrow, f64, f32, a * 1e-39)

template <typename V, typename T>
__device__ u32 paired(T a, T b, T c) {
  V x = {a, b}, y = {c, a}, product = x * y;
  return __builtin_bit_cast(u32, V(__builtin_elementwise_max(V(product + y.yx), x) - y));
}
typedef f16 f16x2 __attribute__((ext_vector_type(2)));
typedef i16 i16x2 __attribute__((ext_vector_type(2)));
CASE(packed, f16, u32, paired<f16x2>(a, b, c))
CASE(packed, i16, u32, paired<i16x2>(a, b, c))

#define MATH(prefix, name, ...) \
  CASE(prefix##name, f32, f32, name##f(__VA_ARGS__)) CASE(prefix##name, f64, f64, name(__VA_ARGS__))
#define NEAR(...) MATH(near_, __VA_ARGS__)
CASE(rounding, f32, f32, floorf(a) + 10 * ceilf(b) + 100 * truncf(c) + 1e3f * rintf(a) + 1e4f * roundf(b))
CASE(rounding, f64, f64, floor(a) + 10 * ceil(b) + 100 * trunc(c) + 1e3 * rint(a) + 1e4 * round(b))
MATH(, fma, a, b, c) MATH(, fmod, a * 1e6f, b) MATH(, ldexp, a, int(b * 40)) MATH(, nextafter, a, b)
NEAR(sqrt, a) NEAR(exp, a * 30) NEAR(log, a) NEAR(sin, a * 1e7f) NEAR(pow, a * a, b) NEAR(tanh, a) NEAR(atan2, a, b)
NEAR(erf, a) NEAR(cbrt, a)
#ifdef ALL_MATH
MATH(, remainder, a * 1e6f, b) MATH(, logb, a) MATH(, fdim, a, b) MATH(, copysign, a, b) MATH(, fmin, a, b)
NEAR(exp2, a) NEAR(exp10, a) NEAR(expm1, a) NEAR(log2, a) NEAR(log10, a) NEAR(log1p, a) NEAR(cos, a) NEAR(tan, a)
NEAR(asin, a) NEAR(acos, a) NEAR(atan, a) NEAR(sinh, a) NEAR(cosh, a) NEAR(asinh, a) NEAR(acosh, a) NEAR(atanh, a)
NEAR(erfc, a) NEAR(tgamma, a) NEAR(lgamma, a) NEAR(hypot, a, b) NEAR(j0, a) NEAR(y1, a)
#endif
#endif

CALLED u32 mix(u32 a, u32 b) { return a * 31 + (b >> 3); }
CALLED u32 blend(u32 a, u32 b) { return mix(b, a) ^ a; }
CALLED u32 fibonacci(u32 n) { return n < 2 ? n : fibonacci(n - 1) + 2 * fibonacci(n - 2); }
__device__ u32 (*functions[2])(u32, u32) = {mix, blend};
CASE(direct_call, u32, u32, a & 1 ? mix(a, b) : blend(b, c))
CASE(call_through_pointer, u32, u32, functions[c & 1](a, b))
CASE(recursion, u32, u32, fibonacci(a % 7))

struct Shape {
  u32 size;
  __device__ Shape(u32 size) : size(size) {}
  __device__ virtual u32 area() const { return size; }
};
struct Square : Shape {
  using Shape::Shape;
  __device__ u32 area() const override { return size * size; }
};
CALLED u32 area_of(const Shape& shape) { return shape.area(); }
CASE(virtual_call, u32, u32, area_of(c & 1 ? (const Shape&)Square(a) : (const Shape&)Shape(b)))

struct Large { u32 words[40]; u8 tail; };
CALLED Large filled(u32 seed) {
  Large made = {};
  for (u32 at = seed % 5; at < 40; at += 3) made.words[at] = seed + at;
  return made.tail = seed, made;
}
CALLED u32 picked(Large from, u32 at) { return from.words[at % 40] + from.tail; }
CASE(large_values, u32, u32, picked(filled(a), b))

__device__ u32 sorted(u32 a, u32 at) {
  u8 digits[10];
  for (int i = 0; i < 10; i++, a /= 10) {
    int to = i;
    for (; to && digits[to - 1] > a % 10; to--) digits[to] = digits[to - 1];
    digits[to] = a % 10;
  }
  return digits[at % 10];
}
CASE(private_array, u32, u32, sorted(a, b))

// For gfx90a, LLVM 22 gives the address that counts the bytes of a whole wave.
#ifndef __gfx90a__
CALLED u32 on_stack(u32 count, u32 at) {
  volatile u32* words = (u32*)__builtin_alloca(4 * count);
  for (u32 i = 0; i < count; i++) words[i] = i * at;
  return words[at % count];
}
CASE(dynamic_stack, u32, u32, on_stack(1 + a % 9, b))
#endif

__constant__ const i16 table[7] = {3, -1, 4, -1, 5, -9, 2};
__device__ u32 chosen(u32 a, u32 b) {
  switch (a % 6) {
  case 0: return table[b % 7];
  case 1: return "letters"[b % 7];
  case 2: b++; [[fallthrough]];
  case 4: return b * b;
  default: return 0;
  }
}
CASE(tables, u32, u32, chosen(a, b))
