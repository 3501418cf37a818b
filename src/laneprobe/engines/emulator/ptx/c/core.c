/* The scheduler, and the ops that any kernel may need. */

#include "ptx.h"

#include "access.h"
#include "lanes.h"

#include "barriers.h"
#include "calls.h"
#include "moves.h"
#include "scheduler.h"
#include "special_registers.h"
#include "threads.h"
