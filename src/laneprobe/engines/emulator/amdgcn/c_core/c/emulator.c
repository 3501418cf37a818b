/* The C core of the emulator. Each file mirrors a part of the numpy path, which is the reference.
 *
 * An instruction's function gives the number of the cohort's waves that it has done, and numpy does the others.
 * So whatever is rare or wrong is declined here, before anything has changed, and every fault is raised by numpy.
 */

#include <math.h>

#if defined(__F16C__) && defined(__AVX2__)
#define HAS_AVX2
#include <immintrin.h>
#endif

enum { LANES = 64 };
#include "machine.h"

#include "layout.h"
#include "waves.h"

#include "scalar.h"
#include "vector.h"
#include "matrix.h"
#include "addresses.h"
#include "memory.h"
#include "observations.h"
#include "suspects.h"
#include "screen.h"
#include "accesses.h"
#include "groups.h"
#include "scheduler.h"
#include "threads.h"
