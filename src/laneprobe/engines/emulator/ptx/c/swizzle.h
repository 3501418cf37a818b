/* The swizzles in which TMA writes shared memory and wgmma reads it. */

enum { CHUNK = 16 };

/* The chunks in each `span` of 32, 64 or 128 bytes change places, by the address's line of 128 bytes. A span of one
   chunk is no swizzle. The pattern starts `base_offset` lines into each 1,024 bytes. */
#define SWIZZLED(address, span, base_offset) ((address) ^ ((((address) >> 7) - (base_offset)) * CHUNK & ((span) - 1)))
