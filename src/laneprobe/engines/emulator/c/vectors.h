/* The host's vectors, and the moves between lanes and memory that are built on them. A compiler splits a vector that
 * is wider than the processor's, so all of this works anywhere.
 */

typedef u64 Pair __attribute__((aligned(1)));
typedef u32 Words4 __attribute__((vector_size(16), aligned(1)));
typedef u32 Words8 __attribute__((vector_size(32), aligned(1)));

/* The words in the processor's widest vector, for matrix products. A build is cached for one kind of processor. */
#ifdef __AVX512BW__
#define WIDEST 16
#elif defined(__AVX2__)
#define WIDEST 8
#else
#define WIDEST 4
#endif

#ifndef __has_builtin
#define __has_builtin(name) 0
#endif

#ifdef __clang__
#define SHUFFLED(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLED(a, b, ...) __builtin_shuffle(a, b, (Words8){__VA_ARGS__})
#endif
#define EACH_OF_FOUR _Pragma("GCC unroll 4") for (int at = 0; at < 4; at++)
#define EACH_EIGHT _Pragma("GCC unroll 8") for (int lane = 0; lane < LANES; lane += 8)
#define EIGHT(words) (*(Words8 *)(words))

/* All ones in each of eight words that is above a limit. GCC would compare a split vector word by word, so there it is
 * the borrow of a subtraction. */
#if WIDEST > 4
#define ABOVE(words, limit) ((Words8)((words) > (limit)))
#else
#define ABOVE(words, limit) (-(((~(limit) & (words)) | (~((limit) ^ (words)) & ((limit) - (words)))) >> 31))
#endif

INLINE bool is_zero(const Words8 *words) {
#ifdef __AVX__
    typedef long long Longs4 __attribute__((vector_size(32)));
    return __builtin_ia32_ptestz256((Longs4)*words, (Longs4)*words);
#else
    const Pair *pairs = (const Pair *)words;
    return !(pairs[0] | pairs[1] | pairs[2] | pairs[3]);
#endif
}

INLINE bool is_widest_zero(const void *vector) {
#if WIDEST == 4
    return !(((const Pair *)vector)[0] | ((const Pair *)vector)[1]);
#else
    const Words8 any = EIGHT(vector) | EIGHT((const u32 *)vector + WIDEST - 8);
    return is_zero(&any);
#endif
}

/* `memcpy` may store narrower vectors, and a wide load that soon follows those has to wait for them. */
INLINE void copy_words(void *to, const void *from, int count) {
    _Pragma("GCC unroll 8") for (int at = 0; at < count; at += 8) EIGHT((u32 *)to + at) = EIGHT((const u32 *)from + at);
}

INLINE bool are_lanes_equal(const u32 *these, const u32 *those) {
    Words8 differs = {0};
    EACH_EIGHT differs |= EIGHT(these + lane) ^ EIGHT(those + lane);
    return is_zero(&differs);
}

/* Whether each lane's word is `step` more than the one before. */
INLINE bool rises_by(const u32 *words, u32 step) {
    if (words[LANES - 1] != words[0] + (u64)step * (LANES - 1)) return false;
    Words8 differs = {0}, expected = (Words8){0, 1, 2, 3, 4, 5, 6, 7} * step + words[0];
    EACH_EIGHT differs |= EIGHT(words + lane) ^ expected, expected += 8 * step;
    return is_zero(&differs);
}

/* Transposes the 4 by 4 words in the low halves of four vectors, and those in the high halves. */
INLINE void transpose_halves(Words8 *v) {
    const Words8 a = SHUFFLED(v[0], v[1], 0, 8, 1, 9, 4, 12, 5, 13), b = SHUFFLED(v[0], v[1], 2, 10, 3, 11, 6, 14, 7, 15);
    const Words8 c = SHUFFLED(v[2], v[3], 0, 8, 1, 9, 4, 12, 5, 13), d = SHUFFLED(v[2], v[3], 2, 10, 3, 11, 6, 14, 7, 15);
    v[0] = SHUFFLED(a, c, 0, 1, 8, 9, 4, 5, 12, 13), v[1] = SHUFFLED(a, c, 2, 3, 10, 11, 6, 7, 14, 15);
    v[2] = SHUFFLED(b, d, 0, 1, 8, 9, 4, 5, 12, 13), v[3] = SHUFFLED(b, d, 2, 3, 10, 11, 6, 7, 14, 15);
}

typedef unsigned __int128 Quad __attribute__((aligned(1)));
typedef unsigned __int128 Quads2 __attribute__((vector_size(32)));
typedef u64 Pairs4 __attribute__((vector_size(32)));

/* Every lane loads 2 or 4 words from its offset, each into a register of its own. With no offsets, lanes are adjacent. */
#define PLACE(type, other) (*(type *)(start + (offsets ? offsets[lane + (other)] : (lane + (other)) * sizeof(type))))
#define WORD_AT (start + (offsets ? offsets[lane] : 4 * count * lane) + 4 * at)
INLINE void load_words(int count, const u8 *start, const u32 *offsets, u32 *const *registers) {
    if (WIDEST == 4) INDEPENDENT EACH_LANE EACH_OF_FOUR if (at < count) memcpy(registers[at] + lane, WORD_AT, 4);
    _Pragma("GCC unroll 1") for (i64 lane = 0; WIDEST > 4 && lane < LANES; lane += 8) {
        Words8 v[4];
        if (count == 4) {
            EACH_OF_FOUR v[at] = (Words8)(Quads2){PLACE(Quad, at), PLACE(Quad, at + 4)};
            transpose_halves(v);
            EACH_OF_FOUR EIGHT(registers[at] + lane) = v[at];
            continue;
        }
        if (offsets) {
            v[0] = (Words8)(Pairs4){PLACE(Pair, 0), PLACE(Pair, 1), PLACE(Pair, 4), PLACE(Pair, 5)};
            v[1] = (Words8)(Pairs4){PLACE(Pair, 2), PLACE(Pair, 3), PLACE(Pair, 6), PLACE(Pair, 7)};
        } else {
            const Quad *quads = (const Quad *)(start + 8 * lane);
            v[0] = (Words8)(Quads2){quads[0], quads[2]}, v[1] = (Words8)(Quads2){quads[1], quads[3]};
        }
        EIGHT(registers[0] + lane) = SHUFFLED(v[0], v[1], 0, 2, 8, 10, 4, 6, 12, 14);
        EIGHT(registers[1] + lane) = SHUFFLED(v[0], v[1], 1, 3, 9, 11, 5, 7, 13, 15);
    }
}

/* The inverse. Lanes store in their order, so the last one wins an address. */
INLINE void store_words(int count, u8 *start, const u32 *offsets, u32 *const *registers) {
    if (WIDEST == 4) EACH_LANE EACH_OF_FOUR if (at < count) memcpy(WORD_AT, registers[at] + lane, 4);
    _Pragma("GCC unroll 1") for (i64 lane = 0; WIDEST > 4 && lane < LANES; lane += 8) {
        Words8 v[4];
        EACH_OF_FOUR v[at] = EIGHT(registers[at % count] + lane);
        if (count == 4) {
            transpose_halves(v);
            EACH_OF_FOUR PLACE(Quad, at) = ((Quads2)v[at])[0];
            EACH_OF_FOUR PLACE(Quad, at + 4) = ((Quads2)v[at])[1];
            continue;
        }
        const Pairs4 low = (Pairs4)SHUFFLED(v[0], v[1], 0, 8, 1, 9, 4, 12, 5, 13);
        const Pairs4 high = (Pairs4)SHUFFLED(v[0], v[1], 2, 10, 3, 11, 6, 14, 7, 15);
        EACH_OF_FOUR PLACE(Pair, at) = (at < 2 ? low : high)[at % 2];
        EACH_OF_FOUR PLACE(Pair, at + 4) = (at < 2 ? low : high)[2 + at % 2];
    }
}
#undef PLACE
#undef WORD_AT

/* For adjacent lanes in global memory. The next blocks mostly go on from there. */
INLINE void prefetch_ahead(const u8 *start, u32 bytes) {
    enum { AHEAD = 8192, LINE = 64 };
    for (u32 at = 0; at < bytes; at += LINE) __builtin_prefetch((void *)((uintptr_t)start + AHEAD + at));
}
