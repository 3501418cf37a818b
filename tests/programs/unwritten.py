"""For --uninitialized: reads of what nothing wrote, and PyTorch working as ever.   python unwritten.py [NAME ...]"""

import threading

import torch
import triton
import triton.language as tl
from cases import card_only, case, ones, run, story


def empty(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="cuda")


def is_marked(tensor):
    cells = tensor.untyped_storage().tolist()
    return cells == [0xF5, 0x7F] * (len(cells) // 2) + [0xF5] * (len(cells) % 2)


def written_up_to(length, tensor):
    tensor[:length] = 1
    return tensor


@case(written_up_to(200, empty(256)), ones())
@triton.jit
def partly_written(x_ptr, out_ptr):
    x = tl.load(x_ptr + tl.arange(0, 256))  # fault: uninitialized
    tl.store(out_ptr + tl.arange(0, 256), x + 1)


@case(written_up_to(1023, empty(1024, dtype=torch.bfloat16)), ones(1024))
@triton.jit
def last_half_unwritten(x_ptr, out_ptr):
    x = tl.load(x_ptr + tl.arange(0, 1024))  # fault: uninitialized
    tl.store(out_ptr + tl.arange(0, 1024), x)


@case(empty(256, dtype=torch.int64), ones(dtype=torch.int64))
@triton.jit
def unwritten_integers(x_ptr, out_ptr):
    x = tl.load(x_ptr + tl.arange(0, 256))  # fault: uninitialized
    tl.store(out_ptr + tl.arange(0, 256), x)


@case(empty(256))
@triton.jit
def sum_that_was_never_zeroed(out_ptr):
    tl.atomic_add(out_ptr + tl.arange(0, 256), 1.0)  # fault: uninitialized


@case(written_up_to(200, empty(256)), empty(256), 200)
@triton.jit
def masked_to_what_was_written(x_ptr, out_ptr, n):
    at = tl.arange(0, 256)
    tl.store(out_ptr + at, tl.load(x_ptr + at, mask=at < n, other=0.0))


@case(torch.tensor([0xF5, 0x7F, 0, 0xF5], dtype=torch.uint8).repeat(64).cuda(), empty(256, dtype=torch.uint8))
@triton.jit
def bytes_like_the_marker(x_ptr, out_ptr):
    tl.store(out_ptr + tl.arange(0, 256), tl.load(x_ptr + tl.arange(0, 256)))


@triton.jit
def double(x_ptr, out_ptr):
    tl.store(out_ptr + tl.arange(0, 256), tl.load(x_ptr + tl.arange(0, 256)) * 2)


class Double(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        out = torch.empty_like(x)
        assert is_marked(out)
        double[(1,)](x.contiguous(), out)
        return out

    backward = forward


@story
def written_by_a_kernel_under_autograd():
    x = torch.empty(256, device="cuda", requires_grad=True)
    assert x.is_leaf and x._version == 0
    Double.apply(Double.apply(torch.nn.init.ones_(x))).sum().backward()
    assert (x.grad == 4).all()


@story
def every_way_to_an_empty_tensor():
    x, made = ones(3), []
    made += torch.empty_like(x), torch.empty_strided((2, 2), (8, 1), device="cuda"), empty(), empty(0)
    made += x.new_empty(7, dtype=torch.int8), x.new_empty_strided((3,), (2,), dtype=torch.float16)
    with torch.device("cuda"), torch.inference_mode():
        made.append(torch.empty(5))
    thread = threading.Thread(target=lambda: made.append(empty(5)))
    thread.start(), thread.join()
    assert len(made) == 8 and all(tensor.is_cuda and is_marked(tensor) for tensor in made)


@story
def what_is_left_alone():
    kept = ones(3)
    assert torch.empty(3, out=kept) is kept and (kept == 1).all()
    assert torch.empty(3, device="meta").is_meta and not is_marked(torch.empty(1 << 16))
    assert (torch.vmap(lambda row: torch.empty_like(row).copy_(row))(ones(2, 3)) == 1).all()


@story
def subclasses_know_the_functions():
    class Knowing(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            if function in {torch.empty_like, torch.Tensor.new_empty}:
                return "known"
            return super().__torch_function__(function, types, args, kwargs)

    x = ones(3).as_subclass(Knowing)
    assert torch.empty_like(x) == x.new_empty(2) == "known"


@card_only
@story
def compiled():
    def function(x):
        return torch.empty(256).copy_(x).sin() + x.new_empty(256).copy_(x) + torch.empty_like(x).fill_(2)

    x = ones().requires_grad_()
    with torch.device("cuda"):
        for mode in ("default", "reduce-overhead"):
            fast = torch.compile(function, fullgraph=True, mode=mode)
            for _ in range(3):
                torch.testing.assert_close(fast(x.detach()), function(x).detach())
        torch.compile(function, fullgraph=True)(x).sum().backward()
    assert is_marked(torch.compile(lambda x: torch.empty_like(x), fullgraph=True)(ones()))


@card_only
@story
def captured():
    x, graph = ones(), torch.cuda.CUDAGraph()
    double[(1,)](x, ones())
    with torch.cuda.graph(graph):
        double[(1,)](x, out := empty(256))
        spare = empty(3, dtype=torch.uint8)
    graph.replay()
    assert (out == 2).all() and is_marked(spare)


run()
