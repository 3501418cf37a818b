/* A wave's registers, and the formats of the values in them. */

enum { M0 = 124, EXEC = 126, SCC = 128, MODE = 129 };
enum { KEEP_F32_DENORMAL_INPUTS = 1 << 4, KEEP_F32_DENORMAL_OUTPUTS = 1 << 5, CLAMP_F16_OVERFLOW = 1 << 23 };

enum { MOST_WAVES = 8 };

#define EACH_POSITION for (i64 position = 0; position < machine->size; position++)
#define ALL_LANES (~(u64)0)
#define SIGN 0x80000000u

typedef float Floats8 __attribute__((vector_size(32), aligned(1)));

/* One wave, or `count` in consecutive rows that an op treats alike. A register's lanes then follow one another. */
typedef struct {
    u32 *vectors, *scalars;
    i64 row, count, waves, register_words;
    u64 exec;
} Wave;

INLINE u32 *vector_at(const Wave *wave, u32 index) { return wave->vectors + index * wave->register_words; }
INLINE u32 *scalar_at(const Wave *wave, u32 index) { return wave->scalars + index * wave->waves; }
INLINE u64 pair_at(const Wave *wave, u32 index) {
    return *scalar_at(wave, index) | (u64)*scalar_at(wave, index + 1) << 32;
}

INLINE void set_pair(const Wave *wave, u32 index, u64 value) {
    *scalar_at(wave, index) = (u32)value;
    *scalar_at(wave, index + 1) = value >> 32;
}

INLINE Wave wave_in_row(const Machine *machine, i64 row) {
    Wave wave = {
        machine->vectors + row * LANES, machine->scalars + row, row, 1, machine->waves, machine->register_words, 0};
    wave.exec = pair_at(&wave, EXEC);
    return wave;
}

/* The wave at a position in the running cohort. */
INLINE Wave wave_at(const Machine *machine, i64 position) { return wave_in_row(machine, machine->cohort[position]); }

/* These give a bit for a wave and each of the next seven. Here, those that the cohort has in consecutive rows. */
INLINE u32 in_next_rows(const Machine *machine, i64 position) {
    const i64 *rows = machine->cohort + position;
    i64 count = LEAST(machine->size - position, MOST_WAVES);
    while (rows[count - 1] != rows[0] + count - 1) count--;
    return (1u << count) - 1;
}

/* Those rows that have the wave's word in a scalar register. Beyond the batch it reads the next register. */
INLINE u32 with_same_word(const Wave *wave, u32 index) {
    const u32 *words = scalar_at(wave, index);
#ifdef HAS_AVX2
    return _mm256_movemask_ps((__m256)(EIGHT(words) == *words));
#else
    u32 alike = 0;
    for (int at = 0; at < MOST_WAVES; at++) alike |= (words[at] == *words) << at;
    return alike;
#endif
}

INLINE u32 with_same_value(const Wave *wave, const Source *source) {
    if (source->file == CONSTANT) return ~0u;
    const bool is_pair = source->form == PAIR || source->form == FLAGS;
    return with_same_word(wave, source->index) & (is_pair ? with_same_word(wave, source->index + 1) : ~0u);
}

/* Whether the cohort is a whole small batch. Then its rows need no looking up, which is the usual case. */
INLINE bool is_whole(const Machine *machine) { return machine->size == machine->waves && machine->size <= MOST_WAVES; }

INLINE bool holds_for_all(const Machine *machine, u32 alike) { return !(~alike << (32 - machine->size)); }

INLINE u32 with_same_mode(const Wave *wave) {
    return with_same_word(wave, EXEC) & with_same_word(wave, EXEC + 1) & with_same_word(wave, MODE);
}

/* The wave at a position, with as many of the next as agree with it on EXEC and MODE. */
INLINE Wave waves_at(const Machine *machine, i64 position) {
    Wave waves = wave_in_row(machine, 0);
    if (__builtin_expect(is_whole(machine) && holds_for_all(machine, with_same_mode(&waves)) && !position, 1))
        return waves.count = machine->size, waves;
    waves = wave_at(machine, position);
    waves.count = __builtin_ctz(~(with_same_mode(&waves) & in_next_rows(machine, position)));
    return waves;
}

/* The one that is `at` rows after the first. */
INLINE Wave one_of(const Wave *waves, i64 at) {
    Wave wave = *waves;
    wave.vectors += at * LANES, wave.scalars += at, wave.row += at, wave.count = 1;
    return wave;
}

/* A constant or a scalar register, before any modifier. */
INLINE u64 uniform_value(const Wave *wave, const Source *source) {
    if (source->file == CONSTANT) return source->value;
    return source->form == PAIR || source->form == FLAGS ? pair_at(wave, source->index)
                                                         : *scalar_at(wave, source->index);
}

#define BITS_4(n) 1u << (n), 2u << (n), 4u << (n), 8u << (n)
static const u32 BIT[32] = {BITS_4(0),  BITS_4(4),  BITS_4(8),  BITS_4(12),
                            BITS_4(16), BITS_4(20), BITS_4(24), BITS_4(28)};

/* All ones in each lane that the mask has, and zero in the others. */
INLINE void unpack_lanes(u32 *restrict flags, u64 mask) {
    for (int lane = 0; lane < 32; lane++) {
        flags[lane] = (u32)mask & BIT[lane] ? ~0u : 0;
        flags[lane + 32] = (u32)(mask >> 32) & BIT[lane] ? ~0u : 0;
    }
}

INLINE u64 pack_lanes(const u32 *flags) {
#ifdef HAS_AVX2
    __m256i zeros[8];
    EACH_EIGHT zeros[lane / 8] = (__m256i)(*(const Words8 *)(flags + lane) == 0);
    u64 mask = 0;
    _Pragma("GCC unroll 2") for (int at = 0; at < 8; at += 4) {
        const __m256i low = _mm256_packs_epi32(zeros[at], zeros[at + 1]), high = _mm256_packs_epi32(zeros[at + 2], zeros[at + 3]);
        const __m256i bytes = _mm256_permutevar8x32_epi32(_mm256_packs_epi16(low, high), _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
        mask |= (u64)(u32)_mm256_movemask_epi8(bytes) << 8 * at;
    }
    return ~mask;
#else
    u32 low = 0, high = 0;
    for (int lane = 0; lane < 32; lane++) {
        low |= (flags[lane] ? ~0u : 0) & BIT[lane];
        high |= (flags[lane + 32] ? ~0u : 0) & BIT[lane];
    }
    return low | (u64)high << 32;
#endif
}

static void blend_lanes(u32 *restrict to, const u32 *restrict words, u64 lanes) {
    u32 flags[LANES];
    unpack_lanes(flags, lanes);
    EACH_LANE to[lane] ^= (to[lane] ^ words[lane]) & flags[lane];
}

INLINE void write_lanes(u32 *restrict to, const u32 *restrict words, u64 lanes) {
    if (lanes != ALL_LANES) blend_lanes(to, words, lanes);
    else copy_words(to, words, LANES);
}

INLINE void fill_lanes(u32 *to, u32 word) { EACH_EIGHT EIGHT(to + lane) = (Words8){0} + word; }

#define REINTERPRETATION(name, To, From)       \
    INLINE To name(From given) {               \
        To result;                             \
        memcpy(&result, &given, sizeof given); \
        return result;                         \
    }
REINTERPRETATION(as_float, float, u32)
REINTERPRETATION(float_bits, u32, float)
REINTERPRETATION(as_double, double, u64)
REINTERPRETATION(double_bits, u64, double)

/* Which NaN a host gives depends on the order in which its compiler put the operands, so all become one. */
INLINE u32 float_result(float value) { return value != value ? 0x7FC00000 : float_bits(value); }
INLINE u64 double_result(double value) { return value != value ? (u64)0x7FF8 << 48 : double_bits(value); }

INLINE u32 flush_denormal(u32 bits) { return bits & 0x7F800000 ? bits : bits & SIGN; }

/* From the half in the low 16 bits to the bits of a float. */
INLINE u32 widen_half(u32 half) {
    u32 magnitude = (half & 0x7FFF) << 13, exponent = magnitude & 0x0F800000;
    u32 normal = magnitude + (exponent == 0x0F800000 ? 224u << 23 : 112u << 23);
    u32 denormal = float_bits(as_float(magnitude + (113u << 23)) - 0x1p-14f);
    return (exponent ? normal : denormal) | (half & 0x8000) << 16;
}

/* To the nearest half, ties to even. Adding 0.5 rounds a denormal at the right bit. */
INLINE u32 narrow_half(u32 bits) {
    i32 magnitude = bits & ~SIGN;
    u32 normal = (magnitude - (112u << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
    u32 denormal = float_bits(as_float(magnitude) + 0.5f) - float_bits(0.5f);
    u32 huge = magnitude > 0x7F800000 ? 0x7E00 : 0x7C00;
    return (magnitude >= 143 << 23 ? huge : magnitude < 113 << 23 ? denormal : normal) | (bits >> 16 & 0x8000);
}
