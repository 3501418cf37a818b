"""Makes a trace of a given length, and notes when it began.   python long_trace.py ADDRESSES PATTERN STAMP"""

import sys
import time
from pathlib import Path

import torch
import triton
import triton.language as tl

BLOCK, ELEMENTS = 1024, 1 << 22


@triton.jit
def copy(x_ptr, out_ptr, ELEMENTS: tl.constexpr, SCATTERED: tl.constexpr, BLOCK: tl.constexpr):
    # The odd stride keeps each lane to one element.
    at = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)) * 3 & ELEMENTS - 1
    if SCATTERED:
        for _ in tl.static_range(3):
            at = (at ^ at >> 11) * 1_664_525 & ELEMENTS - 1
    tl.store(out_ptr + at, tl.load(x_ptr + at))


addresses, scattered, stamp = int(sys.argv[1]), sys.argv[2] == "scattered", Path(sys.argv[3])
x, out = torch.randn(ELEMENTS, device="cuda"), torch.zeros(ELEMENTS, device="cuda")
copy[(1,)](x, out, ELEMENTS, scattered, BLOCK)
torch.cuda.synchronize()
stamp.write_text(str(time.time()))
copy[(addresses // (2 * BLOCK) - 1,)](x, out, ELEMENTS, scattered, BLOCK)
assert torch.equal(x, out)
