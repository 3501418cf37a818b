"""Small kernels whose counts can be worked out by hand.   python copies.py [ENDING]"""

import ctypes
import os
import signal
import sys

import torch
import triton
import triton.language as tl

BLOCK = 256


@triton.jit
def fetch(pointers):
    return tl.load(pointers)  # in a helper


@triton.jit
def copy_strided(x_ptr, out_ptr, stride, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at * stride)  # strided load
    tl.store(out_ptr + at, x)  # plain store


@triton.jit
def sum_rows(x_ptr, out_ptr, BLOCK: tl.constexpr):
    row = (tl.program_id(2) * 3 + tl.program_id(1)) * 4 + tl.program_id(0)
    x = fetch(x_ptr + row * BLOCK + tl.arange(0, BLOCK))  # calls the helper
    total = tl.sum(x)  # library call
    tl.store(out_ptr + row, total)


@triton.jit
def stray(x_ptr, distance):
    tl.store(x_ptr + distance + tl.arange(0, 64), 1.0)  # wild store


x, out = torch.randn(32 * 8 * BLOCK, device="cuda"), torch.zeros(8 * BLOCK, device="cuda")
for blocks in (2, 4, 8):
    copy_strided[(blocks,)](x, out, 32, BLOCK=BLOCK)
assert torch.equal(out, x[::32])
sum_rows[(4, 3, 2)](x, out, BLOCK=BLOCK)
assert torch.allclose(out[:24], x[: 24 * BLOCK].view(24, BLOCK).sum(1), atol=1e-3, rtol=1e-3)
print("right", flush=True)

ENDINGS = {
    "normal": lambda: None,
    "exception": lambda: 1 / 0,
    "exit": lambda: os._exit(7),
    "segfault": lambda: ctypes.string_at(0),
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "wild": lambda: (stray[(1,)](x, 400_000_000), torch.cuda.synchronize()),
}
ENDINGS[sys.argv[1] if len(sys.argv) > 1 else "normal"]()
