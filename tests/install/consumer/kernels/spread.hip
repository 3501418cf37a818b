// It needs no header and no device library, so it compiles quickly.
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);

extern "C" __attribute__((global)) void spread(int *out) {
  int lane = __builtin_amdgcn_workitem_id_x();
  out[32 * lane] = lane;  // a line for each lane
}

extern "C" int launch_spread(int *out) {
  void *arguments[] = {&out};
  return hipLaunchKernel((void *)spread, {1, 1, 1}, {64, 1, 1}, arguments, 0, 0);
}
