"""How probes find their launch's memory: one pointer, to a header of 64-bit words that the host fills."""

from enum import IntEnum

from laneprobe.engines.amd.builder import Builder, Value

HEADER_WORDS = 64
KNOWN = 2
"""The word of a site whose counts are known from an earlier launch."""


class IrField(IntEnum):
    METRICS = 0
    """The value of a `Metrics`: the probes that are switched on."""
    CHECKS = 1
    """The memory of Sanitize's checks, or 0 if they are off."""
    X_START, X_COUNT, Y_START, Y_COUNT, Z_START, Z_COUNT = range(2, 8)
    """The blocks that are measured."""
    THREADS_X, THREADS_Y = 8, 9
    COUNTERS = 10
    VISITS = 11
    PAGE_SHIFT = 12
    CELLS = 13
    CELL_MASK = 14
    TENSORS = 15
    DISPATCH = 16
    FIRST_SITE = 17
    FIRST_BLOCK = 18
    RING = 19
    RING_MASK = 20
    CURSOR = 21
    TICK_NS = 22
    SITES, BLOCKS = 23, 24
    """A word for each, which is 0 if the scope leaves it out."""
    SAMPLES = 25
    FIRST_X_AND_WAVE, FIRST_Y_AND_Z, MIDDLE_X_AND_WAVE, MIDDLE_Y_AND_Z = range(26, 30)
    """The waves that are followed, with each number in half a word."""
    GRID_X, GRID_Y = 30, 31
    LINES, ATOMICS = 32, 33
    BLOCK_COUNTS, COUNTED_BLOCKS = 34, 35
    PAGES_LOST, LINE_CURSOR, ATOMIC_CURSOR = range(48, 51)
    """The only ones that the device writes. They share no cache line with the others."""


def read(code: Builder, header: Value, field: IrField) -> Value:
    """`header` is an `i64`. If the backend knows that it is the same in all lanes, this is a scalar load."""
    return code.load(header + 8 * field)


def is_in_scope(code: Builder, header: Value, kind: IrField, number: Value) -> Value:
    return _word_of(code, header, kind, number).differs(0)


def needs_counts(code: Builder, header: Value, site: Value) -> Value:
    return _word_of(code, header, IrField.SITES, site).differs(KNOWN)


def _word_of(code: Builder, header: Value, kind: IrField, number: Value) -> Value:
    return code.load(read(code, header, kind) + number.to("i64") * 8)


def block_ids(code: Builder) -> list[Value]:
    return [code.amdgcn("i32", f"workgroup.id.{axis}") for axis in "xyz"]


def is_measured(code: Builder, header: Value) -> Value:
    """Whether this block passes the filters."""
    x, y, z = (
        block.to("i64") - read(code, header, IrField(IrField.X_START + 2 * axis))
        < read(code, header, IrField(IrField.X_COUNT + 2 * axis))
        for axis, block in enumerate(block_ids(code))
    )
    return x & y & z


def thread_number(code: Builder, header: Value) -> Value:
    """Within the block, as an `i32`. Waves take 64 of them in order."""
    x, y, z = (code.amdgcn("i32", f"workitem.id.{axis}") for axis in "xyz")
    width, height = (read(code, header, field).to("i32") for field in (IrField.THREADS_X, IrField.THREADS_Y))
    return (z * height + y) * width + x
