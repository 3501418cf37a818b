#include <rocprofiler-sdk-roctx/roctx.h>
#include <roctracer/roctx.h>
#include <stdio.h>

int main(void) {
  int outer = roctxRangePush("outer"), inner = roctxRangePush("inner");
  printf("%d %d %d\n", outer, inner, roctxRangePop());
  return roctxProfilerPause(0);
}
