"""A Gluon kernel for CDNA 3: buffer loads, a pass through LDS, and a matrix core."""

import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.jit
def product(a_ptr, b_ptr, c_ptr, N: gl.constexpr):
    blocked: gl.constexpr = gl.BlockedLayout([1, 4], [4, 16], [4, 1], [1, 0])
    cores: gl.constexpr = gl.amd.AMDMFMALayout(3, [32, 32, 8], True, [2, 2])
    rows, columns = gl.arange(0, N, gl.SliceLayout(1, blocked)), gl.arange(0, N, gl.SliceLayout(0, blocked))
    at = rows[:, None] * N + columns[None, :]
    a = gl.amd.cdna3.buffer_load(a_ptr, at)
    staged = gl.allocate_shared_memory(gl.float16, [N, N], gl.SwizzledSharedLayout(1, 1, 1, [1, 0]), a)
    a = staged.load(gl.DotOperandLayout(0, cores, 4))
    b = gl.convert_layout(gl.load(b_ptr + at), gl.DotOperandLayout(1, cores, 4))
    c = gl.amd.cdna3.mfma(a, b, gl.zeros([N, N], gl.float32, cores))
    gl.amd.cdna3.buffer_store(gl.convert_layout(c, blocked), c_ptr, at)


a, b = torch.randint(-3, 4, (2, 64, 64), device="cuda").half()
c = torch.empty(64, 64, device="cuda")
product[(1,)](a, b, c, 64)
print(torch.equal(c, a.float() @ b.float()))
