/* Matrix products: mma by a warp, and wgmma by four. */

#include "ptx.h"

#include "access.h"
#include "swizzle.h"
#include "tensor_core.h"

/* A `Product`, then four registers each of D, A, B and C, the bytes in a row of A, and the metadata. Python fills what
   a smaller shape lacks with zeros. */
OP(multiply_fragments) {
    WAIT_FOR_WHOLE_WARP;
    enum { D = PRODUCT_OPERANDS, A = D + 4, B = A + 4, C = B + 4, ROW_BYTES = C + 4, METADATA };
    const Product *product = (const Product *)op->operands;
    Rows rows;
    Sums sums;
    u32 columns[2][COLUMNS][WORDS];
    read_rows(warp, op, A, &rows), unpack_rows(warp, op, &rows);
    read_sums(warp, op, C, product->c_type, sums);
    for (int at = 0; at < (product->selector < 0 ? 2 : 4); at++)
        for (int column = 0; column < COLUMNS; column++)
            memcpy(&columns[at / 2][column][at % 2 * 4], OPERAND(u32, B + at) + 4 * column, 16);
    if (product->selector < 0) multiply_dense(product, &rows, columns[0], sums);
    else multiply_sparse(product, &rows, columns, NUMBER(ROW_BYTES), OPERAND(u32, METADATA), sums);
    write_sums(warp, op, D, product->d_type, sums, lanes);
    return NEXT;
}

/* K and the rounding, then four registers of D, eight of A, four of B and four of C. */
OP(multiply_doubles) {
    WAIT_FOR_WHOLE_WARP;
    enum { K, MODE, D, A = D + 4, B = A + 8, C = B + 4 };
    double sums[4][LANES];
    set_rounding(NUMBER(MODE));
    for (int at = 0; at < 4; at++) {
        memcpy(sums[at], OPERAND(double, C + at), sizeof sums[at]);
        for (int k = 0; k < NUMBER(K); k++) {
            const double *a = OPERAND(double, A + k / 4 * 2 + at / 2) + k % 4;
            const double *b = OPERAND(double, B + k / 4) + at % 2 * 4 + k % 4;
            EACH_LANE sums[at][lane] = fma(a[lane & ~3], b[lane % 4 * 8], sums[at][lane]);
        }
    }
    restore_rounding(NUMBER(MODE));
    for (int at = 0; at < 4; at++) write_register(OPERAND(u64, D + at), sums[at], 8, lanes);
    return NEXT;
}

/* Volta's m8n8k4: four products, each by lanes 4i to 4i + 3 and 4i + 16 to 4i + 19. Later GPUs use FMAs for it.
   Whether D and C are halves and whether A and B run along K, then eight registers of D, two of A, two of B and eight
   of C. */
OP(multiply_quad_pairs) {
    WAIT_FOR_WHOLE_WARP;
    enum { D_IS_HALF, C_IS_HALF, A_IS_ALONG_K, B_IS_ALONG_K, D, A = D + 8, B = A + 2, C = B + 2 };
    Value a[4][LANES], b[4][LANES], c[8][LANES], d[8][LANES];
    float sums[4][8][8];
    for (int at = 0; at < 8; at++) {
        if (at < 4) unpack(warp->launch, IN_F16, at % 2, OPERAND(u32, A + at / 2), LANES, a[at]);
        if (at < 4) unpack(warp->launch, IN_F16, at % 2, OPERAND(u32, B + at / 2), LANES, b[at]);
        if (NUMBER(C_IS_HALF)) unpack(warp->launch, IN_F16, at % 2, OPERAND(u32, C + at / 2), LANES, c[at]);
        else memcpy(c[at], OPERAND(u32, C + at), sizeof c[at]);
    }
#define FACTOR(values, is_along_k, line)                                                                               \
    values[is_along_k ? k : line % 4][(lane & 12) + line / 4 * 16 + (is_along_k ? line % 4 : k)].real
#define ROW(is_half) (lane / 16 * 4 + (is_half ? lane % 4 : (lane & 1) + (at & 2)))
#define COLUMN(is_half) (is_half ? at : (at & 5) + (lane & 2))
    for (int at = 0; at < 8; at++) EACH_LANE {
        const int row = ROW(NUMBER(C_IS_HALF)), column = COLUMN(NUMBER(C_IS_HALF));
        float sum = 0;
        for (int k = 0; k < 4; k++)
            sum += FACTOR(a, NUMBER(A_IS_ALONG_K), row) * FACTOR(b, NUMBER(B_IS_ALONG_K), column);
        sums[lane / 4 % 4][row][column] = canonical(sum + c[at][lane].real);
    }
    for (int at = 0; at < 8; at++)
        EACH_LANE d[at][lane].real = sums[lane / 4 % 4][ROW(NUMBER(D_IS_HALF))][COLUMN(NUMBER(D_IS_HALF))];
    for (int at = 0; at < 8; at++)
        if (!NUMBER(D_IS_HALF)) write_register(OPERAND(u32, D + at), d[at], 4, lanes);
        else if (at < 4) write_halves(warp, op, D + at, d[2 * at], d[2 * at + 1], lanes);
    return NEXT;
}

/* A matrix in shared memory, as its descriptor gives it. Its lines are the rows of A or the columns of B. */
typedef struct {
    u32 start, leading, stride, span, base_offset;
    bool is_transposed; /* then its lines do not run along K in memory */
} SharedMatrix;

INLINE SharedMatrix described(u64 descriptor, bool is_transposed) {
    const u32 mode = descriptor >> 62;
    return (SharedMatrix){.start = (descriptor & 0x3FFF) << 4,
                          .leading = (descriptor >> 16 & 0x3FFF) << 4,
                          .stride = (descriptor >> 32 & 0x3FFF) << 4,
                          .span = mode ? 256 >> mode : CHUNK,
                          .base_offset = descriptor >> 49 & 7,
                          .is_transposed = is_transposed};
}

/* The matrix is made of tiles of eight chunks. This is the first chunk of the tile that holds these eight lines and
   the given 16 bytes along K, before the swizzle. The others follow, `span` bytes apart. */
INLINE u32 tile_address(const SharedMatrix *matrix, u32 lines, u32 along_k) {
    const u32 bytes = (matrix->is_transposed ? lines : along_k) * CHUNK, span = matrix->span;
    if (span == CHUNK) return matrix->start + lines * matrix->stride + along_k * matrix->leading;
    return matrix->start + (bytes & (span - 1)) + (bytes >> __builtin_ctz(span)) * matrix->leading +
           (matrix->is_transposed ? along_k : lines) * matrix->stride;
}

/* Reads 32 bytes along K of eight lines, and reports the chunks of each tile that are in the mask `reported`. */
static int read_lines(Warp *warp, SharedMatrix matrix, u32 lines, u32 half, u32 reported,
                      u32 words[restrict 8][WORDS]) {
    const u8 *shared = warp->block->shared;
    const u32 last = warp->launch->shared_end - CHUNK;
    Words8 addresses[2];
    for (int tile = 0; tile < 2; tile++) {
        const Words8 plain = tile_address(&matrix, lines, 2 * half + tile) + (Words8){0, 1, 2, 3, 4, 5, 6, 7} * matrix.span;
        addresses[tile] = SWIZZLED(plain, matrix.span, matrix.base_offset) & 0x3FFFF;
        const Words8 outside = ABOVE(addresses[tile], last);
        for (int at = 0; (reported || !is_zero(&outside)) && at < 8; at++) {
            if (outside[at]) return resolve_bytes(warp, -1, SHARED, own_shared(warp) + addresses[tile][at], CHUNK, READS, (u8 **)&shared);
            if (reported >> at & 1) observe_range(&warp->origin, SHARED_SPACE, addresses[tile][at], CHUNK);
        }
    }
#define CHUNK_AT(tile, at) (*(const Quad *)(shared + addresses[tile][at]))
    if (!matrix.is_transposed) {
        _Pragma("GCC unroll 8") for (int at = 0; at < 8; at++) EIGHT(words[at]) = (Words8)(Quads2){CHUNK_AT(0, at), CHUNK_AT(1, at)};
        return NEXT;
    }
    // A word takes the same element of two chunks. The even lines' are in the low halves of the chunks' words.
    Words8 even[4], odd[4];
    EACH_OF_FOUR {
        const Words8 low = (Words8)(Quads2){CHUNK_AT(0, 2 * at), CHUNK_AT(1, 2 * at)};
        const Words8 high = (Words8)(Quads2){CHUNK_AT(0, 2 * at + 1), CHUNK_AT(1, 2 * at + 1)};
        even[at] = (low & 0xFFFF) | high << 16, odd[at] = low >> 16 | (high & 0xFFFF0000);
    }
#undef CHUNK_AT
    transpose_halves(even), transpose_halves(odd);
    EACH_OF_FOUR EIGHT(words[2 * at]) = even[at], EIGHT(words[2 * at + 1]) = odd[at];
    return NEXT;
}

/* One warp's 16 rows of a wgmma, done as soon as it is issued. A `Product`, then the operands that are named here. A
   is a descriptor, or else four registers. */
OP(multiply_in_warpgroup) {
    WAIT_FOR_WHOLE_WARP;
    enum { A = PRODUCT_OPERANDS, A_IS_SHARED = A + 4, B, ADDS, SIGNS, TRANSPOSES_A, TRANSPOSES_B, METADATA, D };
    const Product *product = (const Product *)op->operands;
    const int lane = __builtin_ctz(lanes), quarter = warp->index % 4;
    const bool is_sparse = product->selector >= 0, reports = wants(warp->origin.observer, COPY_EVENT);
    int status;
    Rows rows;
    if (!NUMBER(A_IS_SHARED)) read_rows(warp, op, A, &rows);
    else {
        const SharedMatrix a = described(OPERAND(u64, A)[lane], NUMBER(TRANSPOSES_A));
        u32 lines[ROWS][WORDS];
        for (int at = 0; at < 2; at++)
            if ((status = read_lines(warp, a, 2 * quarter + at, 0, reports * 0xFF, lines + 8 * at))) return status;
        EACH_ROW for (int word = 0; word < WORDS; word++) rows.words[word][row] = lines[row][word];
    }
    for (int word = 0; NUMBER(SIGNS) && word < WORDS; word++) EACH_ROW rows.words[word][row] ^= NUMBER(SIGNS);
    unpack_rows(warp, op, &rows);

    const SharedMatrix b = described(OPERAND(u64, B)[lane], NUMBER(TRANSPOSES_B));
    const bool adds = PREDICATE(ADDS) >> lane & 1;
    int lines = 0;
    for (int index = D; index < op->count; index += product->d_type == IN_F16 ? 2 : 4, lines++) {
        u32 columns[2][COLUMNS][WORDS];
        Sums sums;
        // The four warps share B, so each reports a quarter of it.
        for (int half = 0; half <= is_sparse; half++)
            if ((status = read_lines(warp, b, lines, half, reports * 3 << 2 * quarter, columns[half]))) return status;
        if (adds) read_sums(warp, op, index, product->d_type, sums);
        else memset(sums, 0, sizeof sums);
        if (is_sparse) multiply_sparse(product, &rows, columns, 4 * WORDS, OPERAND(u32, METADATA), sums);
        else multiply_dense(product, &rows, columns[0], sums);
        write_sums(warp, op, index, product->d_type, sums, lanes);
    }
    // Counts need only the number of bytes.
    const u32 own_lines = ROWS * NUMBER(A_IS_SHARED) + (lines * COLUMNS << is_sparse) / 4;
    if (!reports) observe_range(&warp->origin, SHARED_SPACE, 0, own_lines * 4 * WORDS);
    return NEXT;
}

/* The operand of these two is where the block counts each warp's groups. */
OP(commit_products) {
    WAIT_FOR_WHOLE_WARP;
    ((u32 *)(warp->block->state + NUMBER(0)))[warp->index]++;
    note_change(warp);
    return NEXT;
}

/* A group is complete once all four warps have done their parts. So one thread may then free the operands. */
OP(wait_for_products) {
    WAIT_FOR_WHOLE_WARP;
    const u32 *groups = (const u32 *)(warp->block->state + NUMBER(0)), first = warp->index & ~3;
    for (u32 other = first; other < first + 4 && other < warp->launch->warps_per_block; other++)
        if ((i32)(groups[warp->index] - groups[other]) > NUMBER(1)) return RETRY;
    return NEXT;
}
