"""Kernels whose times are known.   python timed.py loops|gate"""

import sys
import time

import torch
import triton
import triton.language as tl

SLEEP_CYCLES = 2_000_000_000


@triton.jit
def two_loops(x_ptr, first_trips, second_trips, FIRST: tl.constexpr, SECOND: tl.constexpr):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    x = tl.load(x_ptr + at)
    for _ in range(first_trips):
        for _ in tl.static_range(FIRST):
            x = x * x + 0.25  # first loop
    for _ in range(second_trips):
        for _ in tl.static_range(SECOND):
            x = x * x + 0.125  # second loop
    tl.store(x_ptr + at, x)


def loops():
    """The second loop does three times the work of the first: by its trips, by its body, and on a full card."""
    for blocks, *work in ((64, 512, 1536, 64, 64), (64, 512, 512, 64, 192), (4096, 64, 192, 64, 64)):
        two_loops[(blocks,)](torch.zeros(blocks * 128, device="cuda"), *work)


def gate():
    """Launches behind a sleeping kernel. They can all be queued before it ends only if none of them is waited for."""
    x, woke = torch.zeros(128, device="cuda"), torch.cuda.Event()
    two_loops[(1,)](x, 16, 16, 64, 64)
    torch.cuda._sleep(SLEEP_CYCLES)
    woke.record()
    for _ in range(20):
        two_loops[(1,)](x, 16, 16, 64, 64)
    print("waited" if woke.query() else "queued")
    torch.cuda.synchronize()
    started = time.time_ns()
    two_loops[(1,)](x, 1 << 20, 16, 64, 64)
    torch.cuda.synchronize()
    print(started, time.time_ns())


globals()[sys.argv[1]]()
