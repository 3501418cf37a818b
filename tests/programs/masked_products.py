"""Kernels whose rounding depends on where LLVM fuses. With `-d 1`, each runs measured, then bare, and compares."""

import torch
import triton
import triton.language as tl


@triton.jit
def across_a_load(x_ptr, y_ptr, out_ptr, n):
    at = tl.arange(0, 512)
    x = tl.load(x_ptr + at, at < n)
    product = x * (x - 3)
    tl.store(out_ptr + at, product + tl.load(y_ptr + at, at < n), at < n)


@triton.jit
def across_a_store(x_ptr, y_ptr, out_ptr, n):
    at = tl.arange(0, 512)
    x, y = tl.load(x_ptr + at, at < n), tl.load(y_ptr + at, at < n)
    product = x * y
    tl.store(out_ptr + at, product, at < n)
    tl.store(out_ptr + 512 + at, product - y + tl.sum(x * x), at < n)


for kernel in (across_a_load, across_a_store):
    x, y, first, second = torch.randn(2, 1024, device="cuda").repeat_interleave(torch.tensor([1, 3]), 0)
    for out in (first, second):
        kernel[(1,)](x, y, out, 496)
    print(kernel.__name__, "ok" if torch.equal(first, second) and not torch.equal(first, y) else "differs")
