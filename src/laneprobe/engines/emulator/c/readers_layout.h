/* The data that readers.c shares with compiled_readers.py, which reads this file. So it holds only plain enums and structs. */

/* An access that starts in a tensor may end so many bytes beyond it. */
enum { MARKS_BEYOND = 64 };

typedef struct {
    u64 *marks;
    i64 read, written, either; /* distinct bytes */
} MarkedTensor;

typedef struct {
    i64 *bounds; /* the start and the end of each tensor */
    MarkedTensor *tensors;
    i64 tensor_count, page_shift;
} Pages;

typedef struct {
    i64 page, tensor, direction, lanes, bytes;
} PageCell;

typedef struct {
    i64 *rows;       /* of the events */
    u32 *unit_terms; /* for each, what `unit_hash` adds to `line_hash` */
    i64 *edges, *moves;
    i64 count, edge_count, line_mask;
    u32 line_factor, limit;
} LineSample;

typedef struct {
    i64 event, line; /* the event's place among the `rows` */
    u32 words, hash;
} TouchedLine;
