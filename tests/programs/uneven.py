"""Kernels whose worst access is in one wave of one launch, and some that use the rest of their lines later."""

import os
import sys

import torch
import triton
import triton.language as tl

BLOCKS, BLOCK = 9, 256


@triton.jit(do_not_specialize=["odd_block", "stride"])
def one_bad_block(x_ptr, out_ptr, odd_block, stride, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    step = tl.where(tl.program_id(0) == odd_block, stride, 1)
    tl.store(out_ptr + tl.program_id(0) * BLOCK + at, tl.load(x_ptr + 64 + at * step, at % 8 != 3, 0))


@triton.jit
def four_fields(points_ptr, out_ptr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], tl.float32)
    for field in tl.static_range(4):
        total += tl.load(points_ptr + 4 * at + field, volatile=True)
    tl.store(out_ptr + at, total)


@triton.jit
def along_rows(rows_ptr, out_ptr, width, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK], tl.float32)
    for column in range(width):
        total += tl.load(rows_ptr + at * width + column, at >= BLOCK, 0)
    tl.store(out_ptr + at, total)


@triton.jit
def either_tensor(even_ptr, odd_ptr, out_ptr, BLOCK: tl.constexpr):
    at, is_odd = tl.arange(0, BLOCK), tl.program_id(0) % 2
    chosen = tl.where(is_odd == 1, odd_ptr, even_ptr)
    tl.store(out_ptr + tl.program_id(0) * BLOCK + at, tl.load(chosen + at * (1 + is_odd)))


@triton.jit
def made_by_compiler(a_ptr, b_ptr, out_ptr, sums_ptr, SIDE: tl.constexpr):
    rows, columns = tl.arange(0, SIDE)[:, None], tl.arange(0, SIDE)[None, :]
    a = tl.load(a_ptr + rows * SIDE + columns)  # an operand
    b = tl.load(b_ptr + rows * SIDE + columns)
    product = tl.dot(a, b)
    tl.store(out_ptr + rows * SIDE + columns, product)
    line = tl.load(out_ptr + SIDE * SIDE + tl.arange(0, 512))
    total = tl.sum(line)  # the sum
    running = tl.cumsum(line)  # the scan
    tl.store(sums_ptr + tl.arange(0, 512), running + total)


@triton.jit
def turned(x_ptr, out_ptr, SIDE: tl.constexpr):
    at = tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)[None, :]
    tl.store(out_ptr + at, tl.trans(tl.load(x_ptr + at)))  # the transpose


def zeros(size, dtype=torch.float32):
    return torch.zeros(size, dtype=dtype).cuda()


def main(way):
    size, grid = BLOCKS * BLOCK, (BLOCKS,)
    kept = [zeros(12 * size) for _ in range(4)]
    out = zeros(2 * size)
    for _ in range(1100 if way == "busy" else 1):
        one_bad_block[grid](kept[0], out, 2, 2, BLOCK)
    # The worst launch is neither the first nor the last, and has a tensor of its own.
    if way == "graph":
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            one_bad_block[grid](kept[1], out, 7, 5, BLOCK)
            along_rows[grid](kept[0], out, 11, BLOCK)
        graph.replay()
        graph.replay()
    else:
        one_bad_block[grid](kept[1], out, 7, 5, BLOCK)
    one_bad_block[grid](kept[2], out, 1, 3, BLOCK)
    four_fields[grid](kept[0], out, BLOCK)
    along_rows[grid](kept[0], out, 11, BLOCK)
    either_tensor[grid](kept[2], kept[3], out, BLOCK)
    made_by_compiler[(1,)](zeros(4096, torch.float16), zeros(4096, torch.float16), out, zeros(512), 64)
    turned[(1,)](kept[0], out, 32)
    torch.cuda.synchronize()
    if way == "crash":
        os._exit(0)


def ever_better():
    x, out = zeros(64 * BLOCK), zeros(64 * BLOCK)
    for stride in range(40, 0, -1):
        one_bad_block[(8 + stride,)](x, out, 4, stride, BLOCK)


if __name__ == "__main__":
    ever_better() if sys.argv[1:] == ["ever-better"] else main(*sys.argv[1:] or [None])
