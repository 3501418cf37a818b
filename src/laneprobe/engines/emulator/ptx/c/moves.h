/* Moves between registers, and conversions of addresses. */

#define CONVERSION(name, result_type, source_type, expression)                                                         \
    OP(name) {                                                                                                         \
        const source_type *a = OPERAND(source_type, 1);                                                                \
        WRITE(result_type, 0, expression);                                                                             \
        return NEXT;                                                                                                   \
    }

OP(move32) { return write_register(warp->registers + NUMBER(0), OPERAND(u32, 1), 4, lanes), NEXT; }
OP(move64) { return write_register(warp->registers + NUMBER(0), OPERAND(u64, 1), 8, lanes), NEXT; }
CONVERSION(narrow, u32, u64, a[lane])
CONVERSION(widen_unsigned, u64, u32, a[lane])
CONVERSION(widen_signed, i64, i32, a[lane])
CONVERSION(to_generic, u64, u64, WINDOW(NUMBER(2)) + a[lane])
CONVERSION(from_generic, u64, u64, a[lane] - WINDOW(NUMBER(2)))

OP(move_predicate) {
    WRITE_PREDICATE(0, PREDICATE(1));
    return NEXT;
}

OP(invert) {
    WRITE_PREDICATE(0, ~PREDICATE(1));
    return NEXT;
}

static int write_halves(u64 *low, u64 *high, const u64 *new_low, const u64 *new_high, u32 lanes) {
    EACH_OF(lanes) low[lane] = new_low[lane], high[lane] = new_high[lane];
    return NEXT;
}

#define HALVES(index) OPERAND(u64, index), OPERAND(u64, index) + LANES
OP(move128) { return write_halves(HALVES(0), HALVES(1), lanes); }
OP(pack_2_b64) { return write_halves(HALVES(0), OPERAND(u64, 1), OPERAND(u64, 2), lanes); }
OP(unpack_2_b64) { return write_halves(OPERAND(u64, 1), OPERAND(u64, 2), HALVES(0), lanes); }

OP(pack_4_b32) {
    EACH_OF(lanes) for (int part = 0; part < 4; part++)
        OPERAND(u32, 0)[2 * (part / 2 * LANES + lane) + part % 2] = OPERAND(u32, 1 + part)[lane];
    return NEXT;
}

OP(unpack_4_b32) {
    EACH_OF(lanes) for (int part = 0; part < 4; part++)
        OPERAND(u32, 1 + part)[lane] = OPERAND(u32, 0)[2 * (part / 2 * LANES + lane) + part % 2];
    return NEXT;
}

#define PACKING(count, bits, type)                                                                                     \
    OP(pack_##count##_b##bits) {                                                                                       \
        const u32 *a = OPERAND(u32, 1), *b = OPERAND(u32, 2), *c = OPERAND(u32, count - 1), *d = OPERAND(u32, count);  \
        WRITE(type, 0,                                                                                                 \
              (type)(u##bits)a[lane] | (type)(u##bits)b[lane] << bits |                                                \
                  (count == 2 ? 0 : ((type)(u##bits)c[lane] | (type)(u##bits)d[lane] << bits) << bits << bits));       \
        return NEXT;                                                                                                   \
    }                                                                                                                  \
    OP(unpack_##count##_b##bits) {                                                                                     \
        const type *whole = OPERAND(type, 0);                                                                          \
        for (int part = 0; part < count; part++) WRITE(u32, 1 + part, (u##bits)(whole[lane] >> part * bits));          \
        return NEXT;                                                                                                   \
    }

PACKING(2, 8, u32)
PACKING(4, 8, u32)
PACKING(2, 16, u32)
PACKING(4, 16, u64)
PACKING(2, 32, u64)

OP(shared_address) {
    const u32 address = own_shared(warp) + NUMBER(1);
    WRITE(u32, 0, address);
    return NEXT;
}

/* After the address come the space, which is GENERIC for constant memory, whether the shared memory of the cluster's
   other blocks counts, and the start and the end of each constant variable. */
OP(is_in_space) {
    const u64 *addresses = OPERAND(u64, 1);
    const u32 space = NUMBER(2), own = own_shared(warp) >> RANK_SHIFT;
    u32 found = LANES_WHERE(space_of(addresses[lane]) == space), constant = 0;
    if (space == SHARED && !NUMBER(3)) found &= LANES_WHERE((u32)addresses[lane] >> RANK_SHIFT == own);
    for (u32 at = 4; at < op->count; at += 2)
        constant |= LANES_WHERE(addresses[lane] >= *OPERAND(u64, at) && addresses[lane] < *OPERAND(u64, at + 1));
    WRITE_PREDICATE(0, space == GENERIC ? constant : found & ~constant);
    return NEXT;
}
