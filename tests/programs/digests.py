"""Prints a digest of each kernel's output: the suite's, and some whose rounding depends on where `ptxas` fuses."""

import hashlib
import sys
from pathlib import Path

import torch
import triton
import triton.language as tl

sys.path.insert(0, str(Path(__file__).parents[2] / "workloads"))
import triton_suite


@triton.jit
def quotient_plus_load(x_ptr, y_ptr, out_ptr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    quotient = tl.load(x_ptr + at) / tl.load(y_ptr + at)
    tl.store(out_ptr + at, quotient + tl.load(out_ptr + at))


@triton.jit
def centred_quotient(x_ptr, y_ptr, out_ptr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    quotient = tl.load(x_ptr + at) / tl.load(y_ptr + at)
    tl.store(out_ptr + at, quotient - tl.sum(quotient) / BLOCK)


@triton.jit
def running_norm(x_ptr, y_ptr, out_ptr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at)
    for _ in range(tl.num_programs(0) // 8):
        scaled = x * tl.rsqrt(tl.sum(x * x) / BLOCK)
        x = tl.exp(-tl.abs(scaled)) + scaled + tl.load(y_ptr + at, volatile=True)
    tl.store(out_ptr + at, x)


def show(name, tensor):
    print(name, hashlib.sha256(tensor.view(torch.uint8).cpu().numpy().tobytes()).hexdigest())


torch.manual_seed(0)
for name, case in triton_suite.cases("cuda", full=False).items():
    launch, out, _ = case()
    launch()
    show(name, out)
for kernel in (quotient_plus_load, centred_quotient, running_norm):
    for block in (128, 1024, 8192):
        x, y, out = (torch.randn(64 * block, device="cuda") for _ in range(3))
        kernel[(64,)](x, y, out, BLOCK=block)
        show(kernel.__name__, out)
