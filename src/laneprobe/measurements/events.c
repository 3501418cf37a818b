// `Splitter.split` of events.py, in one pass over the records.

#include <stdint.h>
#include <string.h>

enum { HEADER_WORDS = 8, MOST_LANES = 64, BATCH = 32 };
static const uint64_t UNTAGGED = ~(1ull << 63);

static int64_t addresses_of(const uint64_t *record, int64_t lanes) {
    int64_t count = record[0] >> 32 & 0xFF;
    return count < lanes ? count : lanes;
}

// Compilers turn this loop into vector shuffles only if they know that the planes are apart.
__attribute__((noinline)) static void spread(
    const uint8_t *restrict bytes, int64_t count, uint8_t *restrict a, uint8_t *restrict b, uint8_t *restrict c,
    uint8_t *restrict d, uint8_t *restrict e, uint8_t *restrict f, uint8_t *restrict g, uint8_t *restrict h) {
    for (int64_t i = 0; i < count; i++, bytes += 8) {
        a[i] = bytes[0], b[i] = bytes[1], c[i] = bytes[2], d[i] = bytes[3];
        e[i] = bytes[4], f[i] = bytes[5], g[i] = bytes[6], h[i] = bytes[7] & 0x7F;
    }
}

// `headers` has room for HEADER_WORDS rows of `count` words, and `planes` for every lane of every record.
void split(const uint64_t *records, int64_t count, int64_t lanes, uint64_t *headers, uint8_t *planes) {
    int64_t width = HEADER_WORDS + lanes, total = 0, done = 0;
    for (int64_t at = 0; at < count; at++) {
        headers[at] = records[at * width] & UNTAGGED;
        total += addresses_of(headers + at, lanes);
    }
    for (int64_t first = 0; first < count; first += BATCH) {
        uint64_t batch[BATCH * MOST_LANES];
        int64_t end = first + BATCH < count ? first + BATCH : count, held = 0;
        for (int64_t at = first; at < end; at++) {
            int64_t own = addresses_of(headers + at, lanes);
            memcpy(batch + held, records + at * width + HEADER_WORDS, 8 * own);
            held += own;
        }
        for (int word = 1; word < HEADER_WORDS; word++)
            for (int64_t at = first; at < end; at++) headers[word * count + at] = records[at * width + word] & UNTAGGED;
        uint8_t *to = planes + done;
        spread((const uint8_t *)batch, held, to, to + total, to + 2 * total, to + 3 * total, to + 4 * total,
               to + 5 * total, to + 6 * total, to + 7 * total);
        done += held;
    }
}
