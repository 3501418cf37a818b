"""`torch.compile` on the emulated GPU, checked against the uncompiled code."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch.testing import assert_close


@triton.jit
def double(x_ptr, out_ptr):
    tl.store(out_ptr + tl.arange(0, 128), 2 * tl.load(x_ptr + tl.arange(0, 128)))


@torch.library.triton_op("mine::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    assert x.is_cuda
    torch.library.wrap_triton(double)[(1,)](x, out := torch.empty(x.shape, device="cuda"))
    return out


def model(x, weight):
    assert x.is_cuda and torch.cuda.get_device_properties(x.device).warp_size == 64
    hidden = doubled(x) @ weight + torch.tensor([[1.0] * 32, [2.0] * 32] * 4, device=x.device)
    return F.layer_norm(hidden.sin(), (32,))  # the last line


@torch.compiler.disable(recursive=False)
def uncompiled(x):
    return x.div(3).is_cuda


x, weight = torch.randn(8, 16, device="cuda"), torch.randn(16, 32, device="cuda", requires_grad=True)
results = torch.compile(model, fullgraph=True, mode="reduce-overhead")(x, weight), model(x, weight)
gradients = [torch.autograd.grad(result, weight, torch.arange(256.0).cuda().view(8, 32).cos()) for result in results]
assert_close(*results)
assert_close(*gradients, atol=1e-4, rtol=1e-4)

# The host's tensors get no kernel, and what was compiled for them does not serve the GPU's.
halved = torch.compile(lambda x: (x / 2, x.cpu()))
assert [[part.is_cuda for part in halved(tensor)] for tensor in (x.cpu(), x)] == [[False, False], [True, False]]
# What Dynamo leaves to Python still sees the GPU, and gets no kernel.
assert torch.compile(lambda x: uncompiled(x))(x)
assert torch.equal(torch.cond(x.abs().sum() > 0, lambda x: x + 1, lambda x: x - 1, (x,)), x + 1)
print(torch.compiler.config.cache_key_tag)
