"""Makes a trace of a given length, and notes when it began.   python long_trace.py ADDRESSES STAMP"""

import sys
import time
from pathlib import Path

import torch
import triton
import triton.language as tl

BLOCK, ELEMENTS = 1024, 1 << 22


@triton.jit
def copy(x_ptr, out_ptr, ELEMENTS: tl.constexpr, BLOCK: tl.constexpr):
    # The odd stride keeps each lane to one element.
    at = (tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)) * 3 & ELEMENTS - 1
    tl.store(out_ptr + at, tl.load(x_ptr + at))


x, out = torch.randn(ELEMENTS, device="cuda"), torch.zeros(ELEMENTS, device="cuda")
copy[(1,)](x, out, ELEMENTS, BLOCK)
torch.cuda.synchronize()
Path(sys.argv[2]).write_text(str(time.time()))
copy[(int(sys.argv[1]) // (2 * BLOCK) - 1,)](x, out, ELEMENTS, BLOCK)
assert torch.equal(x, out)
