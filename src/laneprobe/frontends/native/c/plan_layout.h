/* The plans that a helper writes for its program, and the journal that the program writes for its helper.

   Both lie in memory that the two share. plans.h follows the plans, and Python reads these structs from this file. */

/* What a patch takes its value from. The words of the program's call follow the last, and then each pointer's Extent. */
enum { SOURCE_AREA, SOURCE_VALUES, SOURCE_FOLLOWERS_VALUES, SOURCE_TICKET, SOURCE_CALL };

/* What a key holds of each pointer: nothing, whether it lies in an allocation, where in it, or the allocation too. */
enum { POINTERS_IGNORED, POINTERS_FOUND, POINTERS_RELATIVE, POINTERS_EXACT };

/* An allocation or a variable. A variable's identity is 0. */
typedef struct {
  u64 start, end, identity;
} Extent;

typedef struct {
  u64 offset, size;
} Parameter;

/* How to read a kernel's arguments into one string of bytes, and what of a launch goes into its key. */
typedef struct {
  const Parameter *parameters;
  const u64 *pointers; /* The offsets of the words that may be pointers. */
  const u8 *mask;      /* The bits of the arguments that are in the key. */
  u64 parameter_count, pointer_count, argument_bytes;
  u64 keys_grid, keys_ranges, keys_pointers;
  u64 keys_scales; /* The key has the power of two of each number. It yields to one that has the numbers themselves. */
} KeyForm;

typedef struct {
  u64 *place;
  u64 source, addend;
} Patch;

/* A call of the runtime. In a plan, one with no function is the program's own call. */
typedef struct {
  u64 function;
  u64 is_interposed; /* The function is ours, and takes the call for the program's. */
  u64 words[16];
} Step;

/* The calls that stand for a graph's replay. The helper is told of one that fails or has no function. */
typedef struct {
  const Step *steps;
  u64 step_count;
} Replay;

/* A plan holds while the counter is below `until`, and adds 1 to it. */
typedef struct {
  u64 *counter;
  u64 until;
} Limit;

typedef struct Plan {
  u64 number;
  const Step *steps; /* None if the launch is only to be noted. */
  const Patch *patches;
  u64 step_count, launching_step, patch_count;
  u64 argument; /* The address of the instrumented kernel's extra argument. That of a second one follows. */
  /* Each launch gets an area in the journal, which its GPU can reach. The area starts as a copy of the opening. */
  const u64 *opening;
  u64 opening_bytes, area_bytes;
  Limit limits[2];
  /* Each launch also gets a *known key* of this form. If an earlier one had that, it follows the plan that was offered for
     that very key, or else `when_known`. With neither, the helper is asked whenever the key's work has doubled, once that
     has reached `patience`. */
  const KeyForm *known_form;
  const struct Plan *when_known;
  u64 patience;
} Plan;

/* A launch in the journal. Its arguments, its extents and its ranges follow, and its area comes last.
   One of plan 0 only fills the end of the ring. */
typedef struct {
  u32 size, plan;
  u64 time_ns;
  u32 grid[3], shared_bytes, known_key, range_bytes;
} Entry;

/* The positions count bytes from the journal's start, and never wrap. The ring follows. */
typedef struct {
  u64 written, freed, ring_bytes;
  u64 generation; /* It changes when the program drops its plans. */
  u64 is_closed;  /* Launches must get their numbers at once, to keep their order among those of another process. */
  u64 unused[3];
} Journal;
