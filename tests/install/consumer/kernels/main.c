#include <hip/hip_runtime_api.h>
#include <roctracer/roctx.h>
#include <stdio.h>

int launch_spread(int *out);

int main(void) {
  int *out, last = 0;
  roctxRangePush("phase");
  if (hipMalloc((void **)&out, 64 * 128) || launch_spread(out)) return 3;
  roctxRangePop();
  if (hipMemcpy(&last, out + 63 * 32, sizeof last, hipMemcpyDeviceToHost)) return 4;
  printf("%d\n", last);
}
