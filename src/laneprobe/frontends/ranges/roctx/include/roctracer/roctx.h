/* ROCTx under the include path of AMD's libroctx64, which also has a version. */

#ifndef LANEPROBE_ROCTRACER_ROCTX_H
#define LANEPROBE_ROCTRACER_ROCTX_H

#include "../rocprofiler-sdk-roctx/roctx.h"

#define ROCTX_VERSION_MAJOR 4
#define ROCTX_VERSION_MINOR 1

#ifdef __cplusplus
extern "C" {
#endif

uint32_t roctx_version_major(void);
uint32_t roctx_version_minor(void);

#ifdef __cplusplus
}
#endif

#endif
