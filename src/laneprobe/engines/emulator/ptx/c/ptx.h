/* What every family of PTX instructions includes: how an op reads its operands, writes its results and fails.

   A register of up to 32 bits is 32 words. Above a register's own width the bits mean nothing, so readers truncate.
   One of 64 bits is 32 double words, and one of 128 bits is two of those, low half first. A predicate is one word with
   a bit for each lane. A result may be the same register as a source, so read all sources before the first write. */
#pragma once

#include <stdarg.h>
#include <stdio.h>

#define LANES 32
#include "machine.h"

typedef int8_t i8;
typedef int16_t i16;

#define ALL_LANES 0xFFFFFFFFu
#define EACH_OF(mask) for (u32 rest = (mask), lane; rest && (lane = __builtin_ctz(rest), true); rest &= rest - 1)

#include "layout.h"

/* Defines an op, which Python finds by its name. `lanes` are the active ones whose guard holds, and never none.
   It returns
       NEXT    when it is done;
       YIELD   when it is done, and other lanes and warps should run now;
       RETRY   when it has done nothing and must wait: it runs again after the others have had a turn;
       FAILED  through `fail`, or whatever else but NEXT a function of these headers gave it. */
#define OP(name) OP_NAMED(name)
#define OP_NAMED(name) int op_##name(Warp *restrict warp, const Op *restrict op, u32 lanes)
typedef int (*Execute)(Warp *warp, const Op *op, u32 lanes);

/* Starts an op that is `.aligned`: it waits until the warp's lanes are together. */
#define WAIT_FOR_WHOLE_WARP                                                                                            \
    if (warp->active != warp->live) return GATHER

INLINE void *operand_at(const Warp *warp, i32 offset) {
    return (offset < 0 ? warp->constants : warp->registers) + offset;
}

/* As in registers.py. */
#define FRAMES ((u32 *)(warp->registers + 128))
#define STACK_TOPS ((u32 *)(warp->registers + 256))

#define NUMBER(index) (op->operands[index])
#define OPERAND(type, index) ((type *)operand_at(warp, NUMBER(index)))
#define PREDICATE(index) (*OPERAND(u32, index))

static const u32 LANE_BITS[LANES] = {
#define FOUR_BITS(first) 1u << (first), 2u << (first), 4u << (first), 8u << (first)
    FOUR_BITS(0), FOUR_BITS(4), FOUR_BITS(8), FOUR_BITS(12), FOUR_BITS(16), FOUR_BITS(20), FOUR_BITS(24), FOUR_BITS(28)};

/* Whether a lane is in a mask, in a form that compilers vectorise. */
#define HAS_LANE(mask, lane) (((mask) & LANE_BITS[lane]) != 0)

/* All ones for each of eight lanes that is in it. */
#define HAS_EIGHT(mask, lane) ABOVE((mask) & EIGHT(LANE_BITS + (lane)), 0u)

/* These two are the same code for every op, so they are kept out of line. */
static __attribute__((noinline, unused)) void blend32(u32 *goal, const u32 *values, u32 lanes) {
    INDEPENDENT EACH_LANE goal[lane] ^= (goal[lane] ^ values[lane]) & -(u32)HAS_LANE(lanes, lane);
}

static __attribute__((noinline, unused)) void blend64(u64 *goal, const u64 *values, u32 lanes) {
    INDEPENDENT EACH_LANE goal[lane] ^= (goal[lane] ^ values[lane]) & -(u64)HAS_LANE(lanes, lane);
}

/* Copies 32 values of 4 or 8 bytes to the given lanes of a register. */
INLINE void write_register(void *goal, const void *values, int size, u32 lanes) {
    if (__builtin_expect(lanes != ALL_LANES, 0)) size == 4 ? blend32(goal, values, lanes) : blend64(goal, values, lanes);
    else copy_words(goal, values, size * LANES / 4);
}

/* Sets a result from an expression of `lane`, which is evaluated for idle lanes too. `type` has 4 or 8 bytes. */
#define WRITE(type, index, ...)                                                                                        \
    do {                                                                                                               \
        type written[LANES];                                                                                           \
        UNROLLED EACH_LANE written[lane] = (__VA_ARGS__);                                                              \
        write_register(warp->registers + NUMBER(index), written, sizeof(type), lanes);                                 \
    } while (0)

/* The mask of the lanes for which an expression of `lane` holds. */
#define LANES_WHERE(...)                                                                                               \
    ({                                                                                                                 \
        u32 holding = 0;                                                                                               \
        EACH_LANE holding |= LANE_BITS[lane] & -(u32)(bool)(__VA_ARGS__);                                              \
        holding;                                                                                                       \
    })

INLINE void write_predicate(Warp *warp, i32 offset, u32 mask, u32 lanes) {
    u32 *goal = (u32 *)(warp->registers + offset);
    *goal = (*goal & ~lanes) | (mask & lanes);
}

#define WRITE_PREDICATE(index, mask) write_predicate(warp, NUMBER(index), mask, lanes)

/* Ends the launch. The text follows the opcode in the message, and `lane` is -1 if the whole warp is at fault. */
static __attribute__((cold, unused, format(printf, 4, 5))) int fail(Warp *warp, u32 cause, int lane, const char *text,
                                                                    ...) {
    Launch *launch = warp->launch;
    va_list values;
    va_start(values, text);
    vsnprintf((char *)launch->message, sizeof launch->message, text, values);
    va_end(values);
    launch->cause = cause, launch->lane = lane;
    return FAILED;
}

/* For an op that a loop may repeat to wait for another thread. A trip that sees what the last one saw yields. */
INLINE void note_poll(Warp *warp, u64 seen) { const u64 mixed = (warp->polled ^ seen) * 0x9E3779B97F4A7C15; warp->polled = (mixed ^ mixed >> 29) | 1; }

/* For an op that changes what another may be waiting for with RETRY. Stores need not call it. */
INLINE void note_change(Warp *warp) { warp->launch->changes++; }
