// A kernel called NAME that counts its launches, for a library or a module. It needs no header, so it compiles quickly.
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);

extern "C" __attribute__((global)) void NAME(int *out) {
  static int launches[64];
  int lane = __builtin_amdgcn_workitem_id_x();
  int count = ++launches[lane];  // counted
  out[2 * lane] = count;  // stored
}

#ifdef LAUNCHES
extern "C" int hipMalloc(void *, unsigned long);
extern "C" int launch() {
  void *out, *values[] = {&out};
  return hipMalloc(&out, 512) || hipLaunchKernel((void *)NAME, {1, 1, 1}, {64, 1, 1}, values, 0, 0);
}
#endif

#ifdef PACKS
// The stub runtime's blocks never touch, as a card's do. While there is a slab, these are cut from it.
static char *slab;
extern "C" void *dlsym(void *, const char *);
extern "C" void pretend_to_pack(char *start) { slab = start; }
extern "C" int hipMalloc(void **block, unsigned long size) {
  if (!slab) return ((decltype(&hipMalloc))dlsym((void *)-1, "hipMalloc"))(block, size);
  return *block = slab, slab += size, 0;
}
#endif
