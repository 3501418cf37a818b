/* The C that all instruction sets share. Define LANES, the lanes of a wave, before including it.
 *
 * Nothing here has global state: all of it lies in the structs of machine_layout.h, which Python owns.
 */
#pragma once

#include "basics.h"
#include "machine_layout.h"

#include "regions.h"
#include "costs.h"
#include "events.h"
#include "observer.h"
