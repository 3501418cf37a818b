"""An autotuned copy of a matrix, whose first tile is too narrow to fill a cache line.

laneprobe -i --autotune all -- python examples/autotune.py
"""

import torch
import triton
import triton.language as tl

SIDE = 256


@triton.autotune([triton.Config({"ROWS": 128, "COLS": 2}), triton.Config({"ROWS": 8, "COLS": 32})], key=[])
@triton.jit
def copy(x_ptr, out_ptr, width, ROWS: tl.constexpr, COLS: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    cols = tl.program_id(1) * COLS + tl.arange(0, COLS)
    at = rows[:, None] * width + cols
    tl.store(out_ptr + at, tl.load(x_ptr + at))


x = torch.rand(SIDE, SIDE, device="cuda")
out = torch.empty_like(x)
copy[lambda tile: (SIDE // tile["ROWS"], SIDE // tile["COLS"])](x, out, SIDE)
assert torch.equal(out, x)
