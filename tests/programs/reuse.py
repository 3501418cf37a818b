"""Wasteful loads that a cache absorbs, and some that look like them. Then the example of the advice for a column."""

import runpy
from pathlib import Path

import torch
import triton
import triton.language as tl


# With constant offsets, the compiler would merge the four loads into one.
@triton.jit(do_not_specialize=["one"])
def fields(x_ptr, out_ptr, other_ptr, one, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.load(x_ptr + 4 * at)  # absorbed
    total += tl.load(x_ptr + 4 * at + one)  # absorbed
    total += tl.load(x_ptr + 4 * at + 2 * one)  # absorbed
    total += tl.load(x_ptr + 4 * at + 3 * one)  # absorbed
    total += tl.load(other_ptr + 2 * (1023 - at))  # backwards
    tl.store(out_ptr + at, total)


@triton.jit
def row_sum(x_ptr, out_ptr, width, BLOCK: tl.constexpr):
    rows = tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], tl.float32)
    for column in range(width):
        total += tl.load(x_ptr + rows * width + column)
    tl.store(out_ptr + rows, total)


@triton.jit(do_not_specialize=["stride"])
def varying(x_ptr, out_ptr, stride, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.load(x_ptr + at * stride))


device = triton.runtime.driver.active.get_active_torch_device()
lanes = 2 * triton.runtime.driver.active.get_current_target().warp_size
x, other, out = (torch.zeros(256 * 256, device=device) for _ in range(3))
fields[(8,)](x, out, other, 1, BLOCK=lanes, num_warps=2)
row_sum[(1,)](x, out, 256, BLOCK=128)
for stride in (2, 1, 64, 1, 1):
    varying[(1,)](x, out, stride, BLOCK=2 * lanes, num_warps=2)
runpy.run_path(Path(__file__).parents[2] / "examples" / "advice" / "column_sum.py", run_name="__main__")
