"""Kernels whose rounding depends on where LLVM fuses. With `-d 1`, each runs measured, then bare, and compares.

python masked_products.py [faulty]
"""

import sys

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


torch.manual_seed(0)
for kernel in (across_a_load, across_a_store):
    x, y, first, second = torch.randn(2, 1024, device="cuda").repeat_interleave(torch.tensor([1, 3]), 0)
    for out in (first, second):
        kernel[(1,)](x, y, out, 496)
    print(kernel.__name__, "ok" if torch.equal(first, second) and not torch.equal(first, y) else "differs")


@triton.jit
def paired(x_ptr, y_ptr, sum_ptr, n):
    """With buffer operations, LLVM makes one vector of its two products, and fuses neither with their sum."""
    at = tl.arange(0, 1024)
    x, y = tl.load(x_ptr + at, at < n, 1.0).to(tl.float32), tl.load(y_ptr + at, at < n, 1.0).to(tl.float32)
    most = tl.maximum(x, y)
    first, second = tl.exp(x) * 0.3 * (x - most + 1), tl.exp(y) * 0.7 * (y - most + 1)
    tl.store(sum_ptr + at, first + second, at < n)
    tl.store(x_ptr + at, second, at < n)


x, y = torch.randn(2, 997, device="cuda").bfloat16()
first, second = torch.zeros(2, 1024, device="cuda")
if "faulty" in sys.argv:
    x[5], y = torch.nan, y[:992]
for out in (first, second)[: 1 if "faulty" in sys.argv else 2]:
    paired[(1,)](x.clone(), y.clone(), out, 997)
print("paired", "ok" if torch.equal(first, second) and first.any() else "differs")


@triton.jit
def shared_product(x_ptr, y_ptr, z_ptr, out_ptr, n):
    """`mean` is fused with two differences, of which `late` is used only after a store."""
    at = tl.arange(0, 512)
    x, y, z = tl.load(x_ptr + at, at < n), tl.load(y_ptr + at, at < n), tl.load(z_ptr + at, at < n)
    ratio = x / (1 + y * y)
    tl.store(out_ptr + 512 + at, ratio, at < n)
    tl.store(x_ptr + at, tl.exp(-tl.abs(ratio)) * 0.3, at < n)
    mean = tl.sum(ratio * ratio) * 0.001
    early = z - mean
    tl.store(out_ptr + 512 + at, early, at < n)
    late = ratio - mean
    tl.store(out_ptr + at, tl.exp(-tl.abs(early)) * 0.3 + late, at < n)


inputs, (first, second) = torch.randn(3, 512, device="cuda"), torch.zeros(2, 1024, device="cuda")
for out in (first, second):
    shared_product[(1,)](*inputs.clone(), out, 997)
print("shared_product", "ok" if torch.equal(first, second) and first.any() else "differs")


@triton.jit
def other_product(x_ptr, y_ptr, z_ptr, out_ptr, n):
    """Without buffer operations, as many products are fused on each line, but not the same ones."""
    at = tl.arange(0, 512)
    x, y, z = tl.load(x_ptr + at, at < n), tl.load(y_ptr + at, at < n), tl.load(z_ptr + at, at < n)
    ratio = x / (1 + y * y)
    a = z * x - y
    b = a * ratio - ratio
    c = b * b + b * y
    d = c * a
    tl.store(out_ptr + 512 + at, ratio, at < n)
    e = b * d + c * a
    f = tl.maximum(c, a) * e
    tl.store(out_ptr + at, d - ratio + f * e, at < n)


@triton.jit
def bounds_only(x_ptr, y_ptr, z_ptr, out_ptr, n):
    """LLVM fuses one product fewer as soon as the checks add a branch."""
    at = tl.arange(0, 512)
    x, z = tl.load(x_ptr + at, at < n), tl.load(z_ptr + at, at < n)
    a = tl.maximum(x, x) * z
    b = tl.maximum(x, z) * a
    c = b * a - a
    tl.store(out_ptr + 512 + at, c, at < n)
    d = x - tl.sum(z * z) * 0.001
    tl.store(out_ptr + 1024 + at, d, at < n)
    e = c * 0.3 + b
    tl.store(out_ptr + 1536 + at, e, at < n)
    tl.store(out_ptr + at, e * c + e * d, at < n)


for kernel in (other_product, bounds_only):
    first, second = (torch.zeros(2040 if "faulty" in sys.argv else 2048, device="cuda") for _ in range(2))
    for out in (first, second)[: 1 if "faulty" in sys.argv else 2]:
        kernel[(1,)](*map(torch.clone, inputs), out, 997)
    print(kernel.__name__, "ok" if torch.equal(first, second) and first.any() else "differs")
