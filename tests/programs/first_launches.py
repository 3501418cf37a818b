"""Triton kernels for the replays of a GPU. With `real` as its argument, also those that only a real NVIDIA GPU runs.

A line that ends in `# fault: KIND` must be reported, and nothing else may be.
"""

import sys

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def resets_early(count_ptr, state_ptr):
    request, layer = tl.program_id(0), tl.program_id(1)
    tl.store(state_ptr + request * tl.num_programs(1) + layer, tl.load(count_ptr + request))
    if layer == 0:
        tl.store(count_ptr + request, 1)  # fault: race


@triton.jit
def adds_in_place(place_ptr, sum_ptr):
    """Its programs would collide on any other places than those that the program has just written."""
    at = sum_ptr + tl.load(place_ptr + tl.program_id(0))
    tl.store(at, tl.load(at) + 1)


@triton.jit
def copies_rows(source, goal):
    goal.store([tl.program_id(0) * 8, 0], source.load([tl.program_id(0) * 8, 0]))


resets_early[(4, 100)](torch.full((4,), 3, device="cuda"), torch.zeros(400, device="cuda", dtype=torch.int64))
places, sums = torch.arange(100, device="cuda").flip(0), torch.zeros(100, device="cuda")
adds_in_place[(100,)](places, sums, num_warps=1)
assert sums.tolist() == [1] * 100

if "real" in sys.argv:
    source, goal = torch.rand(2, 800, 64, device="cuda")
    descriptors = [TensorDescriptor.from_tensor(tensor, [8, 64]) for tensor in (source, goal)]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        adds_in_place[(100,)](places, sums, num_warps=1, num_stages=1)
    graph.replay()
    copies_rows[(100,)](*descriptors)
    assert torch.equal(source, goal) and sums.tolist() == [2] * 100
