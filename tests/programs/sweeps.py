"""Kernels with one element to a lane on any card, so that lanes can be counted by hand.

python sweeps.py [kill]      every kernel but churn, and then perhaps SIGKILL
python sweeps.py repeat N    one block of sweep, where launch n makes n % 7 trips
python sweeps.py churn TRIPS
"""

import os
import signal
import sys

import torch
import triton
import triton.language as tl

WARPS = 256 // triton.runtime.driver.active.get_current_target().warp_size


@triton.jit(do_not_specialize=["trips"])
def sweep(x_ptr, out_ptr, trips):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    total = tl.zeros([256], tl.float32)
    for trip in range(trips):
        total += tl.load(x_ptr + trip % 2 * 1024 + at)  # in the loop
    tl.store(out_ptr + at, total)  # after the loop


@triton.jit
def raise_to(x_ptr, peak_ptr, n):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    x = tl.load(x_ptr + at, mask=at < n)
    tl.atomic_max(peak_ptr + at, x, mask=at < n, sem="relaxed")  # the atomic


@triton.jit
def interleave(even_ptr, odd_ptr):
    at = 2 * tl.arange(0, 256)
    tl.store(odd_ptr + at, tl.load(even_ptr + at))


@triton.jit
def from_table(table_ptr, out_ptr):
    source = tl.load(table_ptr + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    x = tl.load(source + tl.arange(0, 256))  # through the table
    tl.store(out_ptr + tl.program_id(0) * 256 + tl.arange(0, 256), x)


@triton.jit
def churn(x_ptr, out_ptr, trips):
    """Its addresses hardly compress."""
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    total = tl.zeros([256], tl.float32)
    for trip in range(trips):
        total += tl.load(x_ptr + (at * at + trip * at + trip) % 65521 * 29 % 65521)
    tl.store(out_ptr + at, total)


def short_launches():
    x, out = torch.ones(4096, device="cuda"), torch.zeros(1024, device="cuda")
    for trips in (3, 5, 7):
        sweep[(4,)](x, out, trips, num_warps=WARPS)
        assert (out == trips).all()
    values, peaks = (torch.full((1024,), value, dtype=torch.int32, device="cuda") for value in (2, 1))
    raise_to[(4,)](values, peaks, 601, num_warps=WARPS)
    assert peaks.sum() == 1024 + 601
    pairs = torch.arange(1024.0, device="cuda")
    interleave[(1,)](pairs[64:576:2], pairs[65:576:2], num_warps=WARPS)
    assert torch.equal(pairs[64:576:2], pairs[65:576:2])
    parts = [torch.randn(256, device="cuda") for _ in range(4)]
    from_table[(4,)](torch.tensor([part.data_ptr() for part in parts], device="cuda"), out, num_warps=WARPS)
    assert torch.equal(out, torch.cat(parts))


def repeated_launches(count):
    x, out = torch.ones(2048, device="cuda"), torch.zeros(256, device="cuda")
    for launch in range(1, count + 1):
        sweep[(1,)](x, out, launch % 7, num_warps=WARPS)
    assert (out == count % 7).all()


def long_launch(trips):
    out = torch.zeros(4096, device="cuda")
    churn[(16,)](torch.ones(65521, device="cuda"), out, trips, num_warps=WARPS)
    assert (out == trips).all()


if len(sys.argv) == 3:
    {"repeat": repeated_launches, "churn": long_launch}[sys.argv[1]](int(sys.argv[2]))
else:
    short_launches()
print("right", flush=True)
if sys.argv[1:] == ["kill"]:
    os.kill(os.getpid(), signal.SIGKILL)
