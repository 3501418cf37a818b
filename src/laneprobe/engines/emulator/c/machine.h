/* The C that all instruction sets share. Define LANES, the lanes of a wave, before including it.
 *
 * Nothing here has global state: all of it lies in the structs of machine_layout.h, which Python owns.
 */
#pragma once

#include <fenv.h>

#include "basics.h"
#include "machine_layout.h"

/* The program may have set its thread to flush subnormal floats, or to round another way. A GPU would not notice. */
#define IN_DEFAULT_FLOAT_MODE(call)                  \
    ({                                               \
        fenv_t programs;                             \
        fegetenv(&programs), fesetenv(FE_DFL_ENV);   \
        const int outcome = call;                    \
        fesetenv(&programs), outcome;                \
    })

#include "worker.h"

#include "vectors.h"
#include "regions.h"
#include "costs.h"
#include "events.h"
#include "observer.h"
