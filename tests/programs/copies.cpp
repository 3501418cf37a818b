// Copies and fills for HIP and CUDA, most of which do not fit. No status is looked at.
#ifdef __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#define API(name) hip##name
#else
#include <cuda_runtime_api.h>
#define API(name) cuda##name
#endif

static char host[8192];

int main() {
    char *large, *small;
    (void)API(Malloc)((void**)&large, 4096);
    (void)API(Malloc)((void**)&small, 1000);
    (void)API(Memcpy)(large, host, 4096, API(MemcpyHostToDevice));
    (void)API(Memcpy)(large, host, 4100, API(MemcpyHostToDevice));  // fault: Memcpy write of 4,100 bytes to an allocation of 4,096 bytes;
    (void)API(Memcpy)(host, large + 96, 8000, API(MemcpyDeviceToHost));  // fault: Memcpy read of 8,000 bytes from an allocation of 4,096 bytes, starting at its byte 96;
    (void)API(Memset)(small, 0, 4000);  // fault: Memset write of 4,000 bytes to an allocation of 1,000 bytes;
    (void)API(MemcpyAsync)(small, large, 1000, API(MemcpyDefault), 0);
    (void)API(MemcpyAsync)(small, large, 4096, API(MemcpyDefault), 0);  // fault: MemcpyAsync write of 4,096 bytes to an allocation of 1,000 bytes;
    (void)API(Memcpy2D)(large, 512, host, 512, 512, 8, API(MemcpyHostToDevice));
    (void)API(Memcpy2D)(large, 512, host, 512, 512, 9, API(MemcpyHostToDevice));  // fault: Memcpy2D write of 4,608 bytes to an allocation of 4,096 bytes;
}
