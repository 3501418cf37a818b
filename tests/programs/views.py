"""Launches on views, one for each case, in order. Each prints its name and whether its results are a plain run's."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def copy_tile(x_ptr, out_ptr, first, step, x_stride, other_ptr, USES_OTHER: tl.constexpr):
    rows, columns = tl.arange(0, 16)[:, None], tl.arange(0, 64)[None, :]
    x = tl.load(x_ptr + first + rows * step + columns)
    if USES_OTHER:
        x += 0 * tl.load(other_ptr)
    tl.store(out_ptr + rows * 64 + columns, x)


@triton.jit
def add_halves(x_ptr, n):
    at = tl.arange(0, 64)
    tl.atomic_add(x_ptr + at, 1.0 + 0 * tl.load(x_ptr).to(tl.float32), mask=at < n)


@triton.jit
def copy_described(tiles, out_ptr):
    tl.store(out_ptr + tl.arange(0, 16)[:, None] * 64 + tl.arange(0, 64)[None, :], tiles.load([0, 0]))


whole, apart = torch.arange(4096.0).view(32, 128).cuda().clone(), torch.ones(4).cuda()
pages = whole.view(2, 2048)


def copy(name, x, first=0, step=128, other=apart, uses_other=True, stride=0):
    out, tensor = torch.empty(16, 64).cuda(), getattr(x, "base", x)
    copy_tile[(1,)](x, out, first, step, stride, other, uses_other)
    print(name, torch.equal(out, whole.as_strided((16, 64), (step, 1), tensor.storage_offset() + first)))


def add(name, n):
    counts = torch.zeros(64, dtype=torch.float16).cuda()
    add_halves[(1,)](counts[1:8], n)
    print(name, counts.sum().item() == n)


copy("whole", whole)
copy("columns", whole[:, :64])
copy("gaps", whole[:, :64], step=64)
copy("part_of_a_vector", whole[:, :62])
copy("every_other", whole[:, ::2])
copy("two_kinds_of_gap", whole.view(4, 8, 128)[:, :7, :64])
copy("before", whole[1:], first=-128)
copy("past", whole[:15])
copy("into_values", pages[0], first=128, other=pages[1])
copy("whole_again", whole)
copy("transposed", whole.t(), step=64)
copy("expanded", whole[3].expand(16, 128), step=0)
copy("overlapping", whole.as_strided((16, 64), (16, 1)), step=16)
copy("reinterpreted", triton.reinterpret(whole.view(torch.int32)[:, :64], tl.float32))
copy("reinterpreted_gaps", triton.reinterpret(whole.view(torch.int32)[:, :64], tl.float32), step=64)
copy("with_its_parent", pages[0], first=128, other=whole)
copy("with_its_parents_stride", whole[0], stride=128)
copy("with_the_unused_rest", pages[0], first=128, other=pages[1], uses_other=False)
add("half_words", 7)
add("half_word_past", 8)
out = torch.empty(16, 64).cuda()
copy_described[(1,)](TensorDescriptor(whole[0], [32, 128], [128, 1], [16, 64]), out)
print("described", torch.equal(out, whole[:16, :64]))
