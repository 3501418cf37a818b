// What the programs here share. Each checks its own results, and prints the line of any check that fails.
#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#define CHECK(condition) ((condition) ? (void)0 : (std::printf("line %d fails\n", __LINE__), std::exit(3)))
#define GIVES(status, ...) CHECK((__VA_ARGS__) == status)
#define OK(...) GIVES(hipSuccess, __VA_ARGS__)

template <typename T>
T* on_device(size_t count) {
  T* memory;
  OK(hipMalloc(&memory, count * sizeof(T)));
  return memory;
}

template <typename T>
T fetch(const T* from) {
  T value;
  OK(hipMemcpy(&value, from, sizeof value, hipMemcpyDeviceToHost));
  return value;
}
