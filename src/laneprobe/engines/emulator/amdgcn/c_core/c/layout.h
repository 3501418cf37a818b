/* The data that Python and C share. c_layout.py reads this file, so it holds only plain enums and structs. */

/* Why `advance` returned. */
enum { ROUND_OVER, PAUSED, UNTRANSLATED, DECLINED, ASKS_WAY, OVER_LIMIT, SUSPECT };
/* Where a cohort is in its run. */
enum { PICKING, ENTERING, STEPPING, LEAVING };

enum {
    BY_NUMPY, VISIT, ANNOUNCE, SCALAR_ALU, VECTOR_ALU, READ_LANE, READ_FIRST_LANE, WRITE_LANE, MATRIX, MEMORY, SCALAR_LOAD
};
enum { CONSTANT, SCALAR, VECTOR };
/* How a value lies in registers. */
enum { WORD, PAIR, FLAGS, HALF, SIGNED_HALF, FLOAT_HALF };
/* What becomes of the bits beside a result that fills part of a register. */
enum { UNUSED_PRESERVE, UNUSED_PAD, UNUSED_SEXT };

enum { BUFFER, GLOBAL, GLOBAL_FROM_BASE, LDS, SCRATCH };
enum { NO_GAP, SCRATCH_GAP };
enum { LOAD, LOAD_TRANSPOSED, LOAD_TO_LDS, STORE, UPDATE };
enum { ADD, ADD_FLOAT, ADD_HALVES, ADD_BFLOATS, SUBTRACT, MIN, MAX, AND, OR, XOR, SWAP, SWAP_IF_EQUAL };
enum { F32, XF32, F16, BF16, BYTES, F64 };

typedef struct {
    u64 value;
    u32 file, index, form;
    u32 shift, bits, extends; /* a field of the word, unless `bits` is 0 */
    u32 clears, flips;        /* the sign bit, for `abs` and `neg` */
    u32 flushes;              /* MODE may ask for denormals to be read as zero */
} Source;

typedef struct {
    u32 index, form;
    u32 shift, bits, unused; /* a field of the word, unless `bits` is 0 */
    u32 flushes, saturates;  /* MODE may ask for these */
    u32 clamps;
} Result;

typedef struct {
    u32 sources[64]; /* 64 for a lane that has none */
    u32 rows[8];     /* for each eight lanes, the first of 16 that hold all their sources, or else 64 */
    u64 written;
    u32 reads_zero; /* otherwise a lane whose source is disabled is not written */
} Shuffle;

typedef struct {
    i64 offsets[2];
    BankRule *rule, *landing_rule; /* a load to LDS has a landing */
    i32 site, landing_site;        /* -1 for none */
    u32 addressing, action, width, addresses, is_signed;
    u32 registers[2]; /* the data, for each address or operand */
    u32 update, returns, element_bytes;
    u32 leaves_gap;
    u32 in_descriptor; /* scratch that is addressed as a buffer */
} Transfer;

/* A format of 8 or 4 bits. */
typedef struct {
    u32 values[256]; /* of each code, as a float's bits */
    u32 bits, fraction_bits;
    u32 largest, negative_zero, overflows[2]; /* codes */
    float limit;                              /* the least magnitude that counts as an overflow */
} NarrowFormat;

typedef struct {
    NarrowFormat *narrow[2];
    u8 lanes[128]; /* for blocks of four rows: the lane from which each takes A, and then B */
    u32 side, registers, format, is_integer;
} Product;

/* For the screen: the registers from which one takes its tags. */
typedef struct {
    u64 taken, given; /* the lanes that are read if it crosses lanes, and those written; 0 for the enabled ones */
    u32 goal, crosses, count, sources[4];
    u32 reference; /* from 1, if it completes the address of a variable */
} Flow;

/* An argument's storage, and the bits by which a word of it shows a NaN or an infinity. */
typedef struct {
    u64 start, end; /* of its view, if it has one */
    u32 unit, exponents, flips, signs, ones, carries, written, has_non_finite;
    u64 periods[2], insides[2]; /* of the view's levels, or 0 */
} Extent;

typedef struct {
    Extent *extents; /* by tag */
    u8 *tags, *is_tagged, *argument_tags, *reference_tags, *lds_tags, *scratch_tags;
    u8 *first_tags;  /* of each register, when a wave starts */
    u8 *written_lds; /* all ones for each byte that has been written */
    u64 arguments_start, shared_bytes;
    u32 registers, uninitialized, suspects;
    /* As in suspects.h. With no `suspect_blocks`, a value that is not finite stops the launch. */
    u64 *suspect_blocks, grid[2], hashes[16];
    u32 may_sign, will_sign, signs;
    u8 stores_tags[2]; /* scratch has, and LDS has */
} Screen;

/* One instruction. A packed one has two sides, each with four sources and a result. */
typedef struct {
    u32 family, function, sides, source_count, result_count;
    u32 index; /* of the instruction in its program */
    u32 table; /* whatever number the function takes beside its sources */
    u32 is_watched; /* it is a shuffle that may read an inactive lane */
    u32 sets_nonzero, flag_count, flags_to[2];
    u32 is_direct;      /* its function may write the registers themselves, when all lanes are enabled */
    u32 flags_overflow; /* its function's flags are the lanes whose values are out of range */
    void *in_scratch, *in_lds; /* the ops for a flat or buffer access that proves to go there */
    Event *event;              /* the model of its events, if they are wanted */
    Shuffle *shuffle;
    NarrowFormat *format;
    Source sources[8];
    Result results[3];
    Transfer transfer;
    Product product;
    Flow *flows;
    u32 steering, steering_words; /* the registers by which it selects values or lanes */
    u32 flow_count, pointer, needs_screen; /* `pointer` is the register with the upper word of its address */
} Op;

typedef struct {
    Op *ops;
    i64 count, last;
    i64 if_nonzero, if_zero; /* where waves go next, by the scalar registers that are tested */
    u32 tested, tested_count, asks_way, polls, ends_at_barrier;
} Run;

/* One wave's part of an access, once it is known to be valid. */
typedef struct {
    u32 offsets[64]; /* from `start`; those of idle lanes are safe to read */
    u64 before[64];  /* what an atomic's cells held */
    u8 *start;
    u64 address; /* of `start`, as the cost model sees it */
    u64 active;
    Region *region; /* of global memory */
    u64 size;       /* of the bytes from `start` that the lanes lie in */
    u32 is_adjacent; /* all lanes are active, each right after the one before */
    u32 counted, inside; /* `inside` has the low bits of the distance from the region's start */
} Access;

/* The registers with which each group of blocks starts. */
typedef struct {
    u32 *scalars, *thread_ids;
    i64 *cleared; /* the vector registers but the first */
    i64 scalar_count, cleared_count, entry;
    i64 block_ids[3]; /* the scalar register that takes each, or -1 */
} GroupStart;

typedef struct {
    /* The launch. */
    Run **runs;
    Regions *regions;
    Observer *observer;
    Access *accesses;
    u8 *known_gaps;
    void *assist; /* a thread's way to Python, as in groups.py */
    i64 code_length, step_limit, loops_per_round, end, watching;
    i64 version, instructions, has_overflowed;
    i64 watches_ranges; /* then numpy takes each wave that has a result out of range, or may read a wide half */
    i64 may_read_inactive, perturbs_inactive; /* as in undefined_reads.py; numpy does the perturbing */
    /* The batch. */
    u32 *vectors, *scalars;
    u8 *lds, *scratch;
    Origin *origins;
    Screen *screen;
    i64 waves, waves_per_block, register_words, lds_size, scratch_size;
    /* With a `start`, it runs the blocks of `source` in groups, one after another. */
    GroupStart *start;
    Blocks *source;
    i64 started, group_first, group_waves, group_began_at, needs_numpy;
    /* Its scheduler. */
    i64 *places, *steps, *loops, *polled_version;
    u8 *at_barrier;
    i64 last_loop, waiting;
    /* The running cohort. */
    i64 *cohort, *following;
    i64 size, number, phase, place, next_op, done, alone, cohort_steps, cohort_loops, allowed;
} Machine;
