/* The work for each lane of Heatmap and of the sampled trace. compiled_readers.py calls it, and numpy can do the same. */

#include "basics.h"
#include "readers_layout.h"

#define EACH_ACTIVE(mask) for (u64 rest = (mask), lane; rest && (lane = __builtin_ctzll(rest), true); rest &= rest - 1)

/* How many of the sorted edges lie at or below a value, with the values for which that holds. */
typedef struct {
    i64 number, low, high;
} Interval;

INLINE void locate(Interval *found, const i64 *edges, i64 count, i64 value) {
    if (found->low <= value && value < found->high) return;
    i64 low = 0, high = count;
    while (low < high) {
        const i64 middle = (low + high) / 2;
        if (edges[middle] <= value) low = middle + 1;
        else high = middle;
    }
    *found = (Interval){low, low ? edges[low - 1] : INT64_MIN, low < count ? edges[low] : INT64_MAX};
}

/* Heatmap */

/* A tensor has two bitmaps with a bit for each byte, whose words take turns: the read bytes, and the written ones. */
static void mark(MarkedTensor *tensor, u32 direction, u64 first, u64 end) {
    for (u64 word = first / 64; word * 64 < end; word++) {
        const u64 bits = ~0ull << (MOST(first, word * 64) % 64) & ~0ull >> (-LEAST(end, word * 64 + 64) % 64);
        u64 *read = tensor->marks + 2 * word, *written = read + 1;
        tensor->either += __builtin_popcountll(bits & ~(*read | *written));
        if (direction & READS) tensor->read += __builtin_popcountll(bits & ~*read), *read |= bits;
        if (direction & WRITES) tensor->written += __builtin_popcountll(bits & ~*written), *written |= bits;
    }
}

/* Adds the batch's accesses to `cells`, and gives how many those are. One page may come in several. */
i64 count_pages(const Events *events, const Pages *pages, PageCell *cells) {
    enum { RECENT = 1024 };
    PageCell *recent[RECENT] = {0}, *next = cells;
    Interval region = {0};
    for (const Event *event = events->rows; event < events->rows + events->count; event++) {
        if (event->space != GLOBAL_SPACE || event->site < 0 || !event->width) continue;
        const i64 *addresses = (const i64 *)events->addresses + (event - events->rows) * LANES, width = event->width;
        for (u64 rest = event->active; rest;) {
            /* Takes the lanes that follow one another in one page and one region. */
            const int first = __builtin_ctzll(rest);
            const i64 start = addresses[first], page = start >> pages->page_shift;
            locate(&region, pages->bounds, 2 * pages->tensor_count, start);
            const i64 limit = LEAST(region.high, (page + 1) << pages->page_shift), tensor = region.number % 2 ? region.number / 2 : -1;
            i64 end = start, lanes = 0;
            do end += width, lanes++, rest &= rest - 1;
            while (rest && end < limit && addresses[__builtin_ctzll(rest)] == end);
            PageCell **cell = &recent[(page + 37 * tensor + 331 * event->direction) & (RECENT - 1)];
            if (!*cell || (*cell)->page != page || (*cell)->tensor != tensor || (*cell)->direction != event->direction)
                *(*cell = next++) = (PageCell){page, tensor, event->direction, 0, 0};
            (*cell)->lanes += lanes, (*cell)->bytes += end - start;
            if (tensor >= 0) mark(&pages->tensors[tensor], event->direction, start - region.low, LEAST(end, region.high + MARKS_BEYOND) - region.low);
        }
    }
    return next - cells;
}

/* The sampled trace, as in tracer.py */

enum { LINE_SHIFT = 7, LINE_BYTES = 1 << LINE_SHIFT };

/* The record of a line among an event's, which lie in the order of their lines. */
static TouchedLine *record_of(TouchedLine *first, TouchedLine **end, TouchedLine wanted) {
    TouchedLine *at = *end;
    while (at > first && at[-1].line > wanted.line) at--;
    if (at > first && at[-1].line == wanted.line) return at - 1;
    memmove(at + 1, at, ((*end)++ - at) * sizeof *at);
    return *at = wanted, at;
}

/* Lists the sampled lines that some events touch, and gives their number. */
i64 sample_lines(const Events *events, const LineSample *sample, TouchedLine *records) {
    TouchedLine *end = records;
    Interval region = {0};
    for (i64 number = 0; number < sample->count; number++) {
        const Event *event = events->rows + sample->rows[number];
        const i64 *addresses = (const i64 *)events->addresses + sample->rows[number] * LANES, width = event->width;
        TouchedLine *const first = end, *record = NULL;
        i64 latest = -1;
        EACH_ACTIVE(event->active) {
            for (i64 line = addresses[lane] >> LINE_SHIFT; line << LINE_SHIFT < addresses[lane] + width; line++) {
                if (line != latest) {
                    locate(&region, sample->edges, sample->edge_count, latest = line);
                    const i64 moved = (line + sample->moves[region.number]) & sample->line_mask;
                    const u32 of_line = (u32)moved * sample->line_factor, hash = LEAST(of_line, of_line + sample->unit_terms[number]);
                    record = hash <= sample->limit ? record_of(first, &end, (TouchedLine){number, moved, 0, hash}) : NULL;
                }
                if (!record) continue;
                const i64 offset = addresses[lane] - (line << LINE_SHIFT);
                record->words |= (1ull << LEAST(offset + width + 3, LINE_BYTES) / 4) - (1ull << MOST(offset, 0) / 4);
            }
        }
    }
    return end - records;
}
