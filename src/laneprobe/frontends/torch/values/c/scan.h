// Counts the NaNs and infinities of tensors. NVRTC and hipRTC build it too, so it includes nothing.

#if defined(__CUDACC__) || defined(__HIP__)
#define SCAN_FUNCTION __device__ inline
#define IS_FOR_GPU
#else
#define SCAN_FUNCTION inline
#endif

typedef unsigned long long Word;

enum { MOST_AXES = 5, SPANS = 8, SLOTS = 4096, THREADS = 256, LOADS_AT_ONCE = 4 };

// The words of a tally. The counts are summed, and the rest are maxima. A place is 1 more than a distance in bytes
// from the span's start, and a first place is stored inverted, so that all zeros is an empty tally.
enum { NANS, POSITIVE, NEGATIVE, ONES, COUNTS, FIRST_NAN = COUNTS, LAST_NAN, FIRST_INF, LAST_INF, TALLY_WORDS };

struct Format {
    Word infinity, largest;  // Magnitudes. Anything else above the largest finite one is a NaN.
    Word odd_nan;  // The only NaN of a format that has no negative zero.
    Word one;  // Not 0 if ones are to be counted.
    // Adding `carries` to the bits under `exponents` reaches `signs` if a word of 32 bits may hold such a value.
    unsigned exponents, carries, signs, width;
};

// The elements of a tensor, with the axes in the order of their strides, which are in bytes.
struct Span {
    const char *start;
    Word count, axes, sizes[MOST_AXES], strides[MOST_AXES];
    Format format;
};

// The results of one launch. A device has these in its own memory, and posts them to a copy in the host's.
struct Slot {
    Word tallies[SPANS][TALLY_WORDS];
    Word progress;  // The blocks that have finished. In the host's copy, 1 when all have.
    Word alarm;  // The serial number of the latest operation in whose outputs something was found.
};

struct Job {
    Slot *posted;
    Word serial;
    unsigned slot, alarm_slot, raises_alarm, needs_alarm;
    Span spans[SPANS];
    unsigned late_spans;  // They follow the grid's own. The last block scans them, if those hold something.
};

struct alignas(16) Vector {
    unsigned words[4];
};

SCAN_FUNCTION Word larger(Word first, Word second) { return first > second ? first : second; }

SCAN_FUNCTION void tally_element(const Span &span, Word offset, Word *tally) {
    const Format &format = span.format;
    const char *address = span.start + offset;
    Word bits = format.width == 1   ? *(const unsigned char *)address
                : format.width == 2 ? *(const unsigned short *)address
                : format.width == 4 ? *(const unsigned *)address
                                    : *(const Word *)address;
    Word sign = 1ull << (8 * format.width - 1), magnitude = bits & ~sign;
    tally[ONES] += format.one && bits == format.one;
    if (format.infinity && magnitude == format.infinity) {
        tally[NEGATIVE] += bits != magnitude, tally[POSITIVE] += bits == magnitude;
        tally[FIRST_INF] = larger(tally[FIRST_INF], ~(offset + 1)),
        tally[LAST_INF] = larger(tally[LAST_INF], offset + 1);
    } else if (magnitude > format.largest || (format.odd_nan && bits == format.odd_nan)) {
        tally[NANS]++;
        tally[FIRST_NAN] = larger(tally[FIRST_NAN], ~(offset + 1)),
        tally[LAST_NAN] = larger(tally[LAST_NAN], offset + 1);
    }
}

SCAN_FUNCTION Word offset_of(const Span &span, Word element) {
    Word offset = 0, axis = 0;
    for (; axis + 1 < span.axes; axis++) {
        offset += element % span.sizes[axis] * span.strides[axis];
        element /= span.sizes[axis];
    }
    return offset + element * span.strides[axis];
}

// Whether it can be read in aligned vectors, but for a rest at its end.
SCAN_FUNCTION bool has_vectors(const Span &span) {
    Word steps = (Word)span.start | (span.axes > 1 ? span.sizes[0] * span.format.width : 0);
    for (Word axis = 1; axis < span.axes; axis++) steps |= span.strides[axis];
    return span.strides[0] == span.format.width && steps % sizeof(Vector) == 0;
}

SCAN_FUNCTION unsigned suspects_in(Vector vector, const Format &format) {
    unsigned suspects = 0;
    for (int word = 0; word < 4; word++) suspects |= (vector.words[word] & format.exponents) + format.carries;
    return suspects & format.signs;
}

// Whether a thread's share of some adjacent vectors is certain to hold nothing. It has several loads under way at once,
// and starts at the end, since what was written last is still in the cache.
SCAN_FUNCTION bool is_share_finite(const Span &span, Word vectors, Word thread, Word threads) {
    unsigned suspects = 0;
    for (Word at = thread; at < vectors; at += LOADS_AT_ONCE * threads)
        for (int load = 0; load < LOADS_AT_ONCE; load++) {
            Word own = at + load * threads < vectors ? at + load * threads : at;
            suspects |= suspects_in(((const Vector *)span.start)[vectors - 1 - own], span.format);
        }
    return !suspects;
}

// Adds one thread's share of a span to its tally.
SCAN_FUNCTION void tally_share(const Span &span, Word thread, Word threads, Word *tally) {
    const Format &format = span.format;
    if (!span.count) return;
    Word per_vector = sizeof(Vector) / format.width;
    Word vectors = has_vectors(span) && !format.odd_nan && !format.one ? span.count / per_vector : 0;
    bool is_finite = span.axes == 1 && is_share_finite(span, vectors, thread, threads);
    for (Word at = thread; at < vectors && !is_finite; at += threads) {
        Word offset = offset_of(span, (vectors - 1 - at) * per_vector);
        if (suspects_in(*(const Vector *)(span.start + offset), format))
            for (Word byte = 0; byte < sizeof(Vector); byte += format.width) tally_element(span, offset + byte, tally);
    }
    for (Word element = vectors * per_vector + thread; element < span.count; element += threads)
        tally_element(span, offset_of(span, element), tally);
}

#ifdef IS_FOR_GPU
__device__ Slot slots[SLOTS];

SCAN_FUNCTION void combine(Word *tally, int word, Word value) {
    if (value && word < COUNTS) atomicAdd(&tally[word], value);
    else if (value) atomicMax(&tally[word], value);
}

// A row of blocks for each span. The block that finishes last posts the results, and clears the slot.
extern "C" __global__ void __launch_bounds__(THREADS) laneprobe_scan(const Job job) {
    __shared__ Word of_block[TALLY_WORDS];
    __shared__ bool is_last;
    Slot &slot = slots[job.slot];
    volatile Slot &posted = job.posted[job.slot];
    unsigned thread = threadIdx.x;
    if (job.needs_alarm && slots[job.alarm_slot].alarm != job.serial) {
        if (!(thread || blockIdx.x || blockIdx.y)) posted.progress = 1;
        return;
    }
    if (thread < TALLY_WORDS) of_block[thread] = 0;
    __syncthreads();
    Word tally[TALLY_WORDS] = {};
    tally_share(job.spans[blockIdx.y], (Word)blockIdx.x * THREADS + thread, (Word)gridDim.x * THREADS, tally);
    for (int word = 0; word < TALLY_WORDS; word++) combine(of_block, word, tally[word]);
    __syncthreads();
    if (thread < TALLY_WORDS && of_block[thread]) {
        combine(slot.tallies[blockIdx.y], thread, of_block[thread]);
        if (job.raises_alarm) atomicExch(&slots[job.alarm_slot].alarm, job.serial);
        __threadfence();
    }
    __syncthreads();
    if (!thread) is_last = atomicAdd(&slot.progress, 1ull) + 1 == gridDim.x * gridDim.y;
    __syncthreads();
    if (!is_last) return;
    __threadfence();
    if (job.late_spans && *(volatile Word *)&slots[job.alarm_slot].alarm == job.serial) {
        for (unsigned span = gridDim.y; span < gridDim.y + job.late_spans; span++) {
            Word late[TALLY_WORDS] = {};
            tally_share(job.spans[span], thread, THREADS, late);
            for (int word = 0; word < TALLY_WORDS; word++) combine(slot.tallies[span], word, late[word]);
        }
        __threadfence();
    }
    __syncthreads();
    if (thread < (gridDim.y + job.late_spans) * TALLY_WORDS) {
        unsigned span = thread / TALLY_WORDS, word = thread % TALLY_WORDS;
        if (Word value = atomicExch(&slot.tallies[span][word], 0ull)) {
            posted.tallies[span][word] = value;
            __threadfence_system();
        }
    }
    __syncthreads();
    if (!thread) atomicExch(&slot.progress, 0ull), posted.progress = 1;
}
#endif
