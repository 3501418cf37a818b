#pragma once
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

#define OK(call)                                                                        \
  do {                                                                                  \
    if (int status = (call)) std::printf("%s gave %d\n", #call, status), std::exit(2); \
  } while (0)

// Of a block that holds what `value` gives for each index.
template <typename T, typename Value>
T* filled(size_t count, Value value) {
  std::vector<T> host(count);
  for (size_t i = 0; i < count; i++) host[i] = value(i);
  T* block;
  OK(cudaMalloc(&block, count * sizeof(T)));
  OK(cudaMemcpy(block, host.data(), count * sizeof(T), cudaMemcpyHostToDevice));
  return block;
}

inline float* floats(size_t count) {
  return filled<float>(count, [](size_t i) { return 0.25f + i * 2654435761u % 1000 / 777.f; });
}

// Prints a hash of every bit, to compare with a bare run.
template <typename T>
void digest(const char* name, const T* block, size_t count) {
  std::vector<unsigned char> bytes(count * sizeof(T));
  OK(cudaGetLastError());
  OK(cudaDeviceSynchronize());
  OK(cudaMemcpy(bytes.data(), block, bytes.size(), cudaMemcpyDefault));
  uint64_t hash = 14695981039346656037u;
  for (unsigned char byte : bytes) hash = (hash ^ byte) * 1099511628211u;
  std::printf("%s %016llx\n", name, (unsigned long long)hash);
}
