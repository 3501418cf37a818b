"""NaNs and infinities in PyTorch's own operations.   python operation_values.py [NAME ...]

Each case runs in a range of its name. A line that ends in `# fault: KIND` must be reported, and no other.
"""

import sys
import threading
import traceback
from math import inf, nan

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from laneprobe.session.modes import uninstrumented_launches

CASES = {}
ON_GPU = bool(torch.version.cuda)


def case(function):
    CASES[function.__name__] = function
    return function


def gpu_case(function):
    return case(function) if ON_GPU else function


def signed(*shape, dtype=torch.float32):
    """Evenly spaced from -1 to 1, with no zero."""
    return torch.linspace(-1, 1, torch.Size(shape).numel(), device="cuda").reshape(shape).to(dtype)


def ones(*shape, dtype=torch.float32, **options):
    return torch.ones(shape, device="cuda", dtype=dtype, **options)


def dirty_empty(*shape, word=nan):
    """An empty tensor that holds what an earlier one left, which the check does not see being written."""
    tensor = torch.empty(shape, device="cuda")
    with uninstrumented_launches():
        tensor.fill_(word)
    return tensor


@triton.jit
def double(x_ptr, out_ptr):
    tl.store(out_ptr + tl.arange(0, 64), tl.load(x_ptr + tl.arange(0, 64)) * 2)


@triton.jit
def root(x_ptr, out_ptr):
    tl.store(out_ptr + tl.arange(0, 64), tl.sqrt(tl.load(x_ptr + tl.arange(0, 64))))  # fault: nan


@triton.jit
def without_nans(x_ptr, out_ptr):
    x = tl.load(x_ptr + tl.arange(0, 64))
    tl.store(out_ptr + tl.arange(0, 64), tl.where(x == x, x, 0.0))


@triton.jit
def copy_to_address(x_ptr, address):
    out_ptr = address.to(tl.int64).to(tl.pointer_type(tl.float32))
    tl.store(out_ptr + tl.arange(0, 64), tl.load(x_ptr + tl.arange(0, 64)))


def launched(kernel, x):
    kernel[(1,)](x, out := torch.empty_like(x))
    return out


# Faults


@case
def passed_on_to_the_loss():
    y = signed(4, 8).log()  # fault: nan
    (y * 2 + 1).sum().item()


@case
def never_read():
    signed(6).sqrt()  # fault: nan


@case
def only_printed():
    y = signed(6).sqrt()  # fault: nan
    repr(y)


@case
def only_compared():
    y = signed(6).sqrt()  # fault: nan
    y.long(), y.argmax().item(), y.isnan().any().item(), y[3:].sum().item()


@case
def one_element_of_a_large_tensor():
    x = ones(301, 1001)
    x[300, 1000] = -1
    x.sqrt().cpu()  # fault: nan


@case
def in_every_type():
    for dtype in (torch.float64, torch.bfloat16, torch.float16):
        signed(70, dtype=dtype).sqrt()  # fault: nan
    ones(70, dtype=torch.complex64) * 0 / 0  # fault: nan
    (ones(70) * 1e6).to(torch.float8_e5m2)  # fault: inf
    (ones(70) * 1e6).to(torch.float8_e4m3fnuz)  # fault: nan


@case
def in_a_library_function():
    F.normalize(ones(4, 8, dtype=torch.float16) * 0, dim=1)  # fault: nan


@case
def product_overflows():
    x = ones(8, 64, dtype=torch.float16) * 100
    scores = x @ x.T  # fault: inf
    weights = scores.softmax(-1)  # fault: nan
    (weights @ x + (scores - scores).sum()).sum().item()


@case
def overflow_gives_zeros():
    x = ones(4, 8, dtype=torch.float16) * 300
    squares = x * x  # fault: overflow
    (x * squares.mean(-1, keepdim=True).rsqrt()).sum().item()


@case
def row_is_all_masked():
    scores = ones(4, 4).masked_fill(ones(4, 4).tril(-1) == 0, -inf)
    scores.softmax(-1).sum().item()  # fault: nan


@case
def log_of_a_saturated_softmax():
    (signed(1, 2) * 200).softmax(-1).log()  # fault: inf


@case
def every_target_is_ignored():
    F.cross_entropy(signed(4, 8), torch.full((4,), -100, device="cuda")).item()  # fault: nan


@case
def in_place_in_a_column():
    x = ones(4, 8)
    x[2, 5] = -1
    x[:, 5].log_()  # fault: nan
    x[:, 4].sum().item()


@case
def in_place_in_some_columns():
    x = ones(4, 3, 16)
    x[2, 1, 5], x[3, 2, 0], x[0, 0, 15] = -1, -1, -1
    x[:, 1:, 4:12].sqrt_()  # fault: nan


@case
def into_an_empty_tensor():
    torch.sqrt(signed(8), out=dirty_empty(8))  # fault: nan
    half_filled = dirty_empty(8)
    half_filled[:4] = -1
    half_filled[:4].log()  # fault: nan


@case
def from_a_list_of_numbers():
    torch.tensor([1.0, -1.0], device="cuda").log()  # fault: nan


@case
def from_the_host():
    x = torch.tensor([1.0, nan]).cuda().clone()
    y = x * 2  # fault: nan
    (x + y).sum().item()


@case
def beside_a_constant_in_a_foreach():
    tensors = [torch.full((4,), nan, device="cuda"), *(ones(4) for _ in range(10)), signed(4)]
    torch._foreach_sqrt_(tensors)  # fault: nan


@case
def in_an_optimizer():
    weight = ones(8, dtype=torch.float16, requires_grad=True)
    optimizer = torch.optim.Adam([weight], foreach=True)
    for _ in range(2):
        (weight * 0).sum().backward()
        optimizer.step()  # fault: nan


@case
def spreading_through_a_training_run():
    nn = torch.nn
    body = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.TransformerEncoderLayer(8, 2, 16)).cuda()
    head = nn.Linear(8, 4).cuda()
    optimizer = torch.optim.AdamW([*body.parameters(), *head.parameters()])
    for step in range(4):
        with torch.autocast("cuda", torch.bfloat16):
            features = (signed(4, 8) + 2 * (step != 1)).sqrt()  # fault: nan
            loss = F.cross_entropy(head(body(features)), torch.arange(4, device="cuda"))
        loss.backward()
        nn.utils.clip_grad_norm_(body.parameters(), 1)
        optimizer.step(), optimizer.zero_grad(), loss.item()
    body[1].eval()(ones(4, 8)).sum().item()


@case
def in_the_backward_pass():
    x = ones(8, requires_grad=True)
    y = (x - 1).sqrt()  # fault: inf
    y.sum().backward()


@case
def discarded_only_in_the_forward_pass():
    x = signed(8).requires_grad_()
    y = x.sqrt()  # fault: nan
    torch.where(x > 0, y, 0).sum().backward()


@case
def in_a_backward_function_of_the_programs():
    class Wrong(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x + 1

        @staticmethod
        def backward(context, gradient):
            return (-gradient).log()  # fault: nan

    Wrong.apply(ones(4, requires_grad=True)).sum().backward()


@case
def unscaled_gradient_overflows():
    x = ones(8, dtype=torch.float16, requires_grad=True)
    y = x * 1000  # fault: inf
    y.backward(ones(8, dtype=torch.float16) * 1000)


@case
def in_another_thread_and_stream():
    def work():
        with torch.cuda.stream(torch.cuda.Stream()), torch.cuda.nvtx.range("in_another_thread_and_stream"):
            signed(8).log()  # fault: nan

    (thread := threading.Thread(target=work)).start()
    thread.join()


@case
def under_a_dispatch_mode():
    class Listing(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            seen.append(str(operator))
            return operator(*args, **(kwargs or {}))

    seen, x = [], signed(8)
    with Listing():
        x.log()  # fault: nan
    assert seen == ["aten.log.default"], seen


@case
def inside_a_subclass():
    class Wrapper(torch.Tensor):
        def __new__(cls, inner):
            return torch.Tensor._make_wrapper_subclass(cls, inner.shape)

        def __init__(self, inner):
            self.inner = inner

        @classmethod
        def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
            return cls(operator(args[0].inner))  # fault: nan

    Wrapper(signed(8)).log()


@case
def overflow_is_only_ranked():
    logits = ones(8, dtype=torch.float16) * 6e4 * 2  # fault: inf
    logits.argmax().item()


@case
def inside_a_custom_operator():
    @torch.library.custom_op("cases::root", mutates_args=())
    def custom_root(x: torch.Tensor) -> torch.Tensor:
        return x.sqrt()  # fault: nan

    custom_root(signed(8)).sum().item()


@case
def passed_on_by_kernels():
    y = signed(64).log()  # fault: nan
    launched(double, launched(double, launched(double, y)) + 1).sum().item()


@case
def after_a_kernel_that_took_an_address():
    x, out = signed(64), torch.empty(64, device="cuda")
    copy_to_address[(1,)](x, out.data_ptr())
    out.log()  # fault: nan


@case
def born_in_a_kernel():
    launched(double, launched(root, signed(64)) + 1).sum().item()


@case
def beside_an_ignored_one():
    accepted = signed(64).log()  # laneprobe: ignore[nan]
    launched(double, accepted * 2).sum().item()
    real = signed(64).sqrt()  # fault: nan
    (accepted + real).sum().item()  # laneprobe: ignore[nan]


@gpu_case
def in_a_library_call_of_compiled_code():
    @torch.compile(mode="reduce-overhead")
    def model(x, small):
        first = (small @ small.T).relu()
        second = x @ x.T  # fault: inf
        return (first * second).sum()

    model(ones(64, 64, dtype=torch.float16) * 100, ones(64, 64, dtype=torch.float16)).item()


# No faults


@case
def discarded():
    x = signed(4, 8)
    torch.where(x > 0, x.log(), 0).sum().item()
    (x.sqrt() * 2).nan_to_num().sum().item()
    x.log().nansum().item()
    x.log()[x > 0].sum().item()
    y = x.sqrt()
    y[y.isnan()] = 0
    (x / 0).masked_fill_(x != 0, 0)
    rows = x.sqrt()
    rows[:2] = 0
    [half.nan_to_num() for half in (-x.abs()).log().chunk(2, dim=1)]
    (1 / (1 + (x.half() * 50).exp())).sum().item()
    (x.half() * 6e4 * 2).clamp(-6e4, 6e4)


@case
def masks():
    keep, scores = ones(8, 8).tril(), signed(8, 8)
    lowest = ((1 - keep) * torch.finfo(torch.float16).min).half()
    for masked in (
        scores.masked_fill(keep == 0, -inf),
        scores + torch.full((8, 8), -inf, device="cuda").triu(1),
        torch.where(keep > 0, scores, -inf),
        torch.where(keep > 0, scores, torch.tensor(-inf)),
        scores + keep.log(),
        scores.half() + lowest + lowest,
        F.pad(scores, (0, 2), value=-inf),
    ):
        masked.softmax(-1).sum().item(), masked.logsumexp(-1).sum().item()
    keep.log().half().cpu()
    (scores.relu().log() + 1).argmax(-1).cpu()
    distance = torch.arange(8, device="cuda")
    torch.where(distance < 2, distance, (distance.float().log().to(torch.float32) * 2).long()).cpu()


@case
def attention():
    keep = ones(16, 16).tril(-1) > 0
    for dtype in (torch.float32, torch.float16):
        query = signed(1, 2, 16, 16, dtype=dtype).requires_grad_()
        for options in ({"is_causal": True}, {"attn_mask": keep | keep.T}, {"attn_mask": keep}):
            F.scaled_dot_product_attention(query, query, query, **options).sum().backward()


@case
def constants():
    filled = torch.full((8,), nan, device="cuda")
    filled[:4] = 1
    (filled * 2).sum().item(), (ones(8) * nan).cpu(), torch.full_like(filled, inf).sum().item()


@case
def empty_tensors():
    for word in (nan, 3e38):
        partly = dirty_empty(8, 8, word=word)
        partly[:4] = 1
        partly.half(), partly * 4, (torch.cat([partly.clone(), partly]) * 4).cpu(), partly[:4].sum().item()
        torch.addmm(dirty_empty(8, 8, word=word), ones(8, 8), ones(8, 8), beta=0)


@case
def backward_formulas_that_mask():
    x = (ones(4, 8) * 0).requires_grad_()
    (x.norm(dim=1).sum() + x.pow(x + 1).sum() + x.std() + torch.xlogy(x.detach(), x + 1).sum()).backward()
    assert x.grad.isfinite().all()


@case
def checkpointed():
    x, weight = signed(8), ones(8, requires_grad=True)
    for is_reentrant in (False, True):
        checkpoint(lambda w: torch.where(x > 0, w + x.log(), 0), weight, use_reentrant=is_reentrant).sum().backward()


@case
def scaled_gradients():
    layer = torch.nn.Linear(8, 8).cuda()
    optimizer, scaler = torch.optim.SGD(layer.parameters(), 0.1), torch.amp.GradScaler(init_scale=2.0**18)
    for _ in range(6):
        with torch.autocast("cuda", torch.float16):
            loss = layer(layer(signed(4, 8)).relu()).float().square().sum()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(layer.parameters(), 1).item()
        scaler.step(optimizer), scaler.update(), optimizer.zero_grad()
    assert scaler.get_scale() < 2**18


@case
def discarded_by_a_kernel():
    launched(without_nans, signed(64).log()).sum().item()


@case
def on_the_host():
    torch.linspace(-1, 1, 8).log().sum().item()


@case
def tensors_with_no_memory():
    with torch._subclasses.FakeTensorMode():
        torch.ones(8).log().sum()
    torch.ones(8, device="meta").log()
    torch.vmap(torch.func.grad(lambda row: row.sin().sum()))(signed(4, 8))
    (ones(4, 4).to_sparse() * 2).to_dense()
    ones(0, 4).log()


@gpu_case
def in_a_graph():
    x, graph = ones(1 << 20), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = (x * 2).log().add_(1)
    x.fill_(0.5)
    graph.replay()
    assert y.eq(1).all()


def run():
    for name in sys.argv[1:] or CASES:
        try:
            with torch.cuda.nvtx.range(name):
                CASES[name]()
            print(name, "ok")
        except Exception:
            traceback.print_exc()
            print(name, "failed")


if __name__ == "__main__":
    run()
