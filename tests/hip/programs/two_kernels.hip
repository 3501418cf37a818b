// Launches `strided` and `banked` in turn, five times each. It needs no header, so it compiles quickly.
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
extern "C" int hipMalloc(void *, unsigned long);

extern "C" __attribute__((global)) void strided(int *data) {
  int block = __builtin_amdgcn_workgroup_id_x() + 4 * __builtin_amdgcn_workgroup_id_y();
  int at = block * __builtin_amdgcn_workgroup_size_x() + __builtin_amdgcn_workitem_id_x();
  int value = data[2 * at];  // every other word
  data[1024 + at] = value + 1;  // in a row
}

extern "C" __attribute__((global)) void banked(int *data) {
  __attribute__((shared)) int tile[128];
  int lane = __builtin_amdgcn_workitem_id_x();
  tile[2 * lane] = lane;  // two lanes to a bank
  __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup");
  data[lane] = tile[lane];
}

int main() {
  void *data, *values[] = {&data};
  int status = hipMalloc(&data, 8192);
  for (int turn = 0; turn < 5; turn++) {
    status |= hipLaunchKernel((void *)strided, {4, 2, 1}, {64, 1, 1}, values, 0, 0);
    status |= hipLaunchKernel((void *)banked, {1, 1, 1}, {64, 1, 1}, values, 0, 0);
  }
  return status;
}
