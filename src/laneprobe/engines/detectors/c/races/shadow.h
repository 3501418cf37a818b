/* Shadow memory. A cell is the number of a history, and covers as many bytes as its page's accesses allow: a page
   that is only touched in whole rows has one cell, and one whose single bytes are touched has 512. */

INLINE u32 cells_in(const Page *page) { return PAGE_BYTES >> page->shift; }

static void free_cells(Detector *detector, Page *page) {
    if (page->shift < PAGE_BITS) give_piece(detector, page->cells, PAGE_BITS - page->shift + 2);
    detector->cell_count -= cells_in(page);
}

/* Gives a page its first cells, or narrower ones. */
static void split(Detector *detector, Chunk *chunk, Page *page, u32 shift) {
    u32 *cells = shift < PAGE_BITS ? take_piece(detector, PAGE_BITS - shift + 2) : &page->only_cell;
    const u32 count = PAGE_BYTES >> shift;
    if (page->cells) {
        for (u32 at = 0; at < count; at++) cells[at] = page->cells[at >> (page->shift - shift)];
        free_cells(detector, page);
    } else {
        memset(cells, 0, count * sizeof *cells);
        chunk->used_pages = MOST(chunk->used_pages, page - chunk->pages + 1);
        detector->results.touched_bytes += PAGE_BYTES * (chunk->number != UINT64_MAX);
    }
    page->cells = cells, page->shift = shift, detector->cell_count += count;
}

/* After a barrier of the whole block, nothing in shared memory can be raced with, so a page starts afresh. */
static void prepare(Detector *detector, Chunk *chunk, Page *page, u32 shift, u32 floor) {
    if (page->cells && page->floor != floor && !page->is_async) free_cells(detector, page), page->cells = NULL;
    page->floor = floor;
    if (!page->cells || shift < page->shift) split(detector, chunk, page, shift);
}

/* The page of some bytes that lie in one, with cells that do not reach beyond them. */
INLINE Page *page_for(Detector *detector, Chunk *chunk, u64 address, u32 bytes, u32 floor) {
    Page *page = &chunk->pages[address >> PAGE_BITS & (CHUNK_PAGES - 1)];
    const u32 shift = __builtin_ctz((u32)address | bytes | PAGE_BYTES);
    if (__builtin_expect(!page->cells | (shift < page->shift) | (page->floor != floor), 0))
        prepare(detector, chunk, page, shift, floor);
    return page;
}

INLINE u8 *values_at(Detector *detector, Page *page, u32 offset) {
    if (!page->values) page->values = memset(take_piece(detector, PAGE_BITS), 0, PAGE_BYTES);
    return page->values + offset;
}

static Chunk *find_chunk(Detector *detector, u64 number) {
    Chunk **bucket = &detector->chunks[hashed(number)], *chunk = *bucket;
    while (chunk && chunk->number != number) chunk = chunk->next;
    if (chunk) return chunk;
    chunk = zeroed(detector, sizeof *chunk), chunk->number = number, chunk->next = *bucket;
    return *bucket = chunk;
}

INLINE Chunk *global_chunk(Detector *detector, u64 address) {
    const u64 number = address >> CHUNK_BITS;
    if (!detector->last_chunk || detector->last_chunk->number != number)
        detector->last_chunk = find_chunk(detector, number);
    return detector->last_chunk;
}

INLINE Chunk *shared_chunk(Detector *detector, Block *block) {
    if (block->shared) return block->shared;
    if ((block->shared = detector->free_chunks)) detector->free_chunks = block->shared->next;
    else block->shared = zeroed(detector, sizeof(Chunk)), block->shared->number = UINT64_MAX;
    return block->shared;
}

static void forget_shared(Detector *detector, Block *block) {
    Chunk *chunk = block->shared;
    if (!chunk) return;
    for (Page *page = chunk->pages; page < chunk->pages + chunk->used_pages; page++) {
        if (page->cells) free_cells(detector, page);
        if (page->values) give_piece(detector, page->values, PAGE_BITS);
        *page = (Page){0};
    }
    chunk->used_pages = 0, chunk->next = detector->free_chunks, detector->free_chunks = chunk, block->shared = NULL;
}

/* The heap orders what was done to freed memory before whatever its next owner does. */
static void forget_global(Detector *detector, u64 address, u64 size) {
    for (u64 end = address + size, bytes; address < end; address += bytes) {
        bytes = LEAST(end - address, PAGE_BYTES - address % PAGE_BYTES);
        const Page *page = page_for(detector, global_chunk(detector, address), address, bytes, 0);
        memset(page->cells + (address % PAGE_BYTES >> page->shift), 0, (bytes >> page->shift) * sizeof *page->cells);
    }
}

INLINE Access *access_at(const Detector *detector, u32 history) { return (Access *)detector->accesses.words + history; }

static void mark_chunk(const Detector *detector, u8 *marks, const Chunk *chunk) {
    for (const Page *page = chunk->pages; page < chunk->pages + chunk->used_pages; page++)
        for (u32 at = 0, count = page->cells ? cells_in(page) : 0; at < count; at++)
            for (u32 history = page->cells[at]; mark(marks, history);) history = access_at(detector, history)->next;
}

static void collect_histories(Detector *detector) {
    u8 *marks = new_marks(detector, &detector->accesses);
    for (u32 bucket = 0; bucket < TABLE; bucket++)
        for (const Chunk *chunk = detector->chunks[bucket]; chunk; chunk = chunk->next)
            mark_chunk(detector, marks, chunk);
    EACH_BLOCK if (block->shared) mark_chunk(detector, marks, block->shared);
    sweep(&detector->accesses, marks, 4 * TABLE + detector->cell_count / 16);
    memset(detector->steps, 0, sizeof detector->steps);
}

INLINE u32 filter_bit(u64 address) { return hashed(address >> 2) & 255; }

INLINE void add_bytes(AddressFilter *filter, u64 address, u32 bytes) {
    for (u64 end = address + bytes; address < end; address += 4)
        filter->bits[filter_bit(address) / 64] |= 1ull << filter_bit(address) % 64;
}

INLINE bool may_hold(const AddressFilter *filter, u64 address) {
    return filter->bits[filter_bit(address) / 64] >> filter_bit(address) % 64 & 1;
}
