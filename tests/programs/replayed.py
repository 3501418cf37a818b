"""CUDA graphs and overridden operators on the emulated GPU. Each launch has as many blocks as its part's number."""

import copy

import pytest
import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def add(x_ptr, out_ptr, amount):
    tl.store(out_ptr + tl.program_id(0), tl.load(x_ptr + tl.program_id(0)) + amount)


def plus(x, amount):
    add[(x.numel(),)](x, out := torch.empty_like(x), amount)
    return out


# 1. A capture runs nothing but the host's work, and each replay uses the same memory.
x, graph, pinned = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph(), torch.zeros(1, pin_memory=True)
with torch.cuda.graph(graph):
    y = plus(2 * x.add_(pinned.to("cuda", non_blocking=True)), 5) + torch.ones(1, device="cuda")
    noise, on_host = torch.rand(4, device="cuda"), torch.ones(1) + 1
assert (x.item(), on_host.item()) == (0, 2)
seen = []
for step in (1, 10, 100):
    pinned.fill_(step)
    graph.replay()
    seen.append((y.item(), noise[0].item()))
assert [value for value, _ in seen] == [8, 28, 228] and len({drawn for _, drawn in seen}) == 3
for waits in (x.item, x.cpu, x.nonzero, lambda: bool(x), torch.cuda.synchronize):
    with pytest.raises(RuntimeError, match="not permitted when stream is capturing"), torch.cuda.graph(type(graph)()):
        waits()


# 2. Forward and backward passes are replayed with new inputs.
class Shifted(torch.autograd.Function):
    forward = staticmethod(lambda context, x: plus(x, 3))
    backward = staticmethod(lambda context, gradient: gradient)


class Model(nn.Linear):
    def forward(self, x):
        return Shifted.apply(super().forward(x)).square()


plain = Model(4, 2).cuda()
graphed = torch.cuda.make_graphed_callables(copy.deepcopy(plain), (torch.zeros(4, device="cuda"),), num_warmup_iters=1)
x = torch.randn(4, device="cuda")
assert torch.equal(*(torch.autograd.grad(model(x).sum(), model.weight)[0] for model in (plain, graphed)))

# 3. An override is for the GPU's tensors alone, in their own type, and also within other operators and graphs.
library, types = torch.library.Library("aten", "IMPL"), []
library.impl("add.Tensor", lambda x, amount: plus(x, 2 * amount), "CUDA")
library.impl("sum", lambda x, dtype=None: types.append(x.dtype) or x[0], "CUDA")
library.impl("square", torch.neg, "CUDA")
library.impl("eye", lambda n, **options: torch.full((n, n), 9.0, **options), "CUDA")
x, on_host = torch.ones(3, device="cuda"), torch.ones(3, requires_grad=True)
assert [(x + 4)[0].item(), (on_host + 4)[0].item(), x.square()[0].item()] == [9, 5, -1]
assert [torch.eye(2, device=device)[0, 1].item() for device in ("cuda", "cpu")] == [9, 0]
assert torch.autograd.grad(on_host.square().sum(), on_host)[0].tolist() == [2, 2, 2]
assert x.half().sum().item() == 1 and types == [torch.float16]
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    y = x + 1
library._destroy()
graph.replay()
assert [y[0].item(), (x + 1)[0].item()] == [3, 2]
