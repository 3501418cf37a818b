// Relocatable code for main.hip, with a variable that the host never registers.
#define __device__ __attribute__((device))

__device__ __attribute__((noinline)) int next_turn(int lane) {
  static int turns[64];
  return ++turns[lane];  // in another file
}
