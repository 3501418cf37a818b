/* What all C that writes or reads events starts with. The macros for lanes need LANES, the lanes of a wave. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int32_t i32;
typedef int64_t i64;

#define INLINE static inline __attribute__((always_inline))
#define EACH_LANE for (int lane = 0; lane < LANES; lane++)
#define EVERY_LANE (~(u64)0 >> (64 - LANES))
/* Before a loop in which no trip reads what another writes, and before one over lanes that is to be straight code. */
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#define UNROLLED
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#define UNROLLED _Pragma("GCC unroll 8")
#endif
#define LEAST(a, b) ((a) < (b) ? (a) : (b))
#define MOST(a, b) ((a) > (b) ? (a) : (b))

#include "event_layout.h"

enum { VALUE_WORDS = 4 };

/* Whether the filters select a block. `spans` has the start and the end along each axis. */
INLINE bool is_selected(const u32 spans[6], const u32 block[3]) {
    for (int axis = 0; axis < 3; axis++)
        if (block[axis] < spans[2 * axis] || block[axis] >= spans[2 * axis + 1]) return false;
    return true;
}
