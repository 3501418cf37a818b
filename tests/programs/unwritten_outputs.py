"""For --uninitialized: outputs that a kernel leaves partly unwritten, and what PyTorch then does with them.

A line that ends in `# reads: TEXT` must be reported as reading one, in a message with that text. No other line may be.
"""

import torch
import triton
import triton.language as tl
from cases import ones, run, story
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode


@triton.jit
def write(out_ptr, rows, columns, stride):
    pointers, column = out_ptr + tl.arange(0, 128), tl.arange(0, 128)
    for _ in range(rows):
        tl.store(pointers, (column % 7 + 1.0).to(out_ptr.dtype.element_ty), mask=column < columns)  # the store
        pointers += stride


def left(rows, columns, *shape, dtype=torch.float32):
    """A tensor in which so many columns of so many rows are written."""
    out = torch.empty(shape, dtype=dtype, device="cuda")
    write[(1,)](out, rows, columns, shape[-1])
    return out


def half(dtype=torch.float32):
    return left(1, 64, 128, dtype=dtype)


@story
def ways_to_read():
    half().sum()  # reads: write left elements 64 to 127 of out_ptr (float32, shape [128]) unwritten, and aten.sum read
    half()[100].item()  # reads: aten.item
    half().cpu()  # reads: a copy to the host
    half().tolist()  # reads: a copy to the host
    torch.ones(128).copy_(half())  # reads: a copy to the host
    repr(half())  # reads: printing
    torch.allclose(half(), ones(128))  # reads: aten.allclose
    half().argmax()  # reads: aten.argmax
    torch.nan_to_num(half())  # reads: aten.nan_to_num
    half()[torch.tensor([3, 99]).cuda()].mean()  # reads: aten.mean
    torch.cat([half(), ones(3)]).max()  # reads: aten.max


@story
def read_and_passed_on():
    doubled = half() * 2  # reads: aten.mul
    (doubled + 1).sqrt().sum().item()
    half().exp_()  # reads: aten.exp_


@story
def other_types():
    half(torch.bfloat16).float().sum()  # reads: elements 64 to 127 of out_ptr (bfloat16,
    left(1, 127, 128, dtype=torch.int32) + 1  # reads: left element 127 of out_ptr (int32,
    left(1, 63, 128, dtype=torch.int8).sum()  # reads: elements 63 to 127 of out_ptr (int8,
    left(1, 126, 128, dtype=torch.int8).cpu()  # reads: elements 126 to 127 of out_ptr (int8,
    half(torch.float8_e5m2).float().sum()  # reads: elements 64 to 127 of out_ptr (float8_e5m2,


@story
def shapes():
    left(3, 100, 8, 100).sum()  # reads: rows 3 to 7 of out_ptr
    left(8, 99, 8, 100).t().contiguous().sum()  # reads: left column 99 of out_ptr
    left(7, 96, 8, 100).sum()  # reads: row 7 and columns 96 to 99 of out_ptr
    left(4, 100, 3, 2, 100).sum()  # reads: elements [2, :, :] of out_ptr
    write[(1,)]((whole := torch.empty(128, device="cuda"))[32:64], 1, 32, 128)
    whole.sum()  # reads: the storage around out_ptr (float32, shape [32]) unwritten, at elements -32 to 95


@story
def only_the_written_part():
    for dtype in (torch.float32, torch.int8):
        out, is_valid = half(dtype), torch.arange(128).cuda() < 64
        assert out[:64].sum() == out[:64].cpu().sum() == out.clone()[:64].sum() == 253
        assert torch.where(is_valid, out, 0).sum() == out.masked_fill(~is_valid, 0).sum() == out[is_valid].sum() == 253
    assert (half(torch.int32) * is_valid).sum() == (half() * 2)[:64].sum() / 2 == 253
    assert half(torch.float8_e5m2).float()[:64].sum() == 253
    assert torch.addmv(half(), ones(128, 4), ones(4), beta=0).sum() == 512


@story
def the_rest_is_written_first():
    out, again, copied = half(), half(), half(torch.int32)
    out[64:] = 0
    write[(1,)](again[64:], 1, 64, 128)
    torch.add(ones(128), 1, out=(result := half()))
    assert (
        out.sum() + again.sum() == 759 and copied.copy_(out).sum() == 253 and half().zero_().sum() + result.sum() == 256
    )


@story
def a_cache_that_is_gathered_or_masked():
    cache, is_valid = left(3, 128, 8, 128), torch.arange(8).cuda() < 4
    cache[torch.tensor([3]).cuda()] = ones(1, 128)
    assert cache[torch.tensor([2, 0]).cuda()].isfinite().all()
    assert cache.view(4, 2, 128).index_select(0, torch.tensor([1, 2]).cuda()).flatten(0, 1)[:2].isfinite().all()
    weights = (ones(2, 128) @ cache.t()).masked_fill(~is_valid, -torch.inf).softmax(-1)
    assert (weights @ torch.where(is_valid[:, None], cache, 0)).isfinite().all()


@story
def views_and_metadata():
    for out in (half(), half(torch.int32)):
        out.view(8, 16).t().unsqueeze(0).expand(2, 16, 8).detach(), out.reshape(2, 64), out.split(8), out.contiguous()
        torch.zeros_like(out), out.new_ones(3), ones(128).view_as(out), ones(2).type_as(out), ones(2).to(out)
        torch.broadcast_tensors(out, out), out.is_same_size(out), out.unsqueeze_(0), out.stride(), out.data_ptr()


@story
def modes_see_nothing_of_the_search():
    class Listing(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args, kwargs=None):
            called.append(function._opname)
            return function(*args, **(kwargs or {}))

    written, called = (out := half())[:64], []
    with FakeTensorMode(allow_non_fake_inputs=True):
        torch.tensor(()).sin(), out.sum()
    with Listing():
        written.sum()
    assert called == ["sum"]


@story
def a_gradient_that_is_partly_unwritten():
    class Partial(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.clone())
        backward = staticmethod(lambda context, gradient: half())

    x = ones(128).requires_grad_()
    Partial.apply(x).sum().backward()
    x.grad.norm()  # reads: aten.


run()
