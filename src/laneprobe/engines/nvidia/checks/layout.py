"""The checks of one queue share a block of device memory, whose parts start at these byte offsets."""

ZEROS, BOUNDS, COUNTERS, DUMPS, CELLS = 0, 64, 4096, 4096, 12288
"""Suppressed loads read `ZEROS`, and suppressed stores go to their SM's dump. `COUNTERS` only ends a header."""
DUMP_COUNT = 128
CELL_COUNT, CELL_BYTES = 8192, 16
ROWS = CELLS + CELL_COUNT * CELL_BYTES
