"""What training code and kernel libraries ask of a card, beyond tensors. Prints the name of each part that holds."""

import gc

import torch
import torch.distributed as distributed
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint


@triton.heuristics({"BLOCK": lambda arguments: triton.next_power_of_2(arguments["n"])})
@triton.jit
def double(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out_ptr + at, 2 * tl.load(x_ptr + at, mask=at < n), mask=at < n)


def doubled(x: torch.Tensor) -> torch.Tensor:
    assert x.is_cuda
    out = torch.empty(x.shape, dtype=x.dtype, device="cuda")
    double[(1,)](x.contiguous(), out, x.numel(), num_warps=1)
    return out


def part(function):
    function(torch.randn(6, 6, device="cuda"))
    print(function.__name__)


@part
def custom_operators(x):
    anywhere = torch.library.custom_op("mine::anywhere", doubled, mutates_args=())
    card_only = torch.library.custom_op("mine::card_only", doubled, mutates_args=(), device_types="cuda")
    library = torch.library.Library("mine", "FRAGMENT")
    library.define("both(Tensor x) -> Tensor")
    library.impl("both", doubled, "CUDA")
    library.impl("both", lambda x: -x, "CPU")
    for operator in (anywhere, card_only, torch.ops.mine.both):
        assert torch.equal(operator(x), 2 * x) and operator(x).is_cuda
    assert torch.equal(torch.ops.mine.both(x.cpu()), -x.cpu())


class InFloat32(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cuda", cast_inputs=torch.float32)
    def forward(context, x):
        assert not torch.is_autocast_enabled()
        return doubled(x)


class Square(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cuda")
    def forward(context, x):
        return x @ x

    @staticmethod
    @torch.amp.custom_bwd(device_type="cuda")
    def backward(context, gradient):
        assert (gradient.float() @ gradient.float()).dtype == torch.bfloat16
        return gradient


@part
def mixed_precision(x):
    with torch.autocast("cuda", torch.bfloat16):
        assert torch.is_autocast_enabled() and torch.get_autocast_dtype("cuda") == torch.bfloat16
        narrow = Square.apply(x.requires_grad_())
        assert narrow.dtype == narrow.relu().dtype == narrow.sum(dtype=torch.bfloat16).dtype == torch.bfloat16
        wide = InFloat32.apply(narrow), narrow.softmax(0), F.layer_norm(narrow, (6,)), narrow**2, narrow.sum()
        assert {one.dtype for one in wide} == {torch.float32}
        again = checkpoint(lambda x: (x @ x).softmax(0).square().sum(), x, use_reentrant=False)
    # Recomputing checks that each saved tensor has the type that it had the first time.
    assert torch.autograd.grad(again, x)[0].any()
    assert not torch.is_autocast_enabled() and narrow.softmax(0).dtype == torch.bfloat16
    scaler = torch.amp.GradScaler(init_scale=8.0)
    scaler.scale(narrow.sum()).backward()
    assert (x.grad == 8).all()


@part
def operators_of_cards(x):
    half = x.half()
    exact = half.float() @ half.float()
    assert torch.equal(torch.mm(half, half, out_dtype=torch.float32), exact)
    torch.testing.assert_close(torch.addmm(x, half, half, out_dtype=torch.float32, beta=2), exact + 2 * x)
    assert torch.histc(torch.tensor([0, 1, 1], device="cuda"), 2).tolist() == [1, 2]
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        attended = F.scaled_dot_product_attention(*[x[None, None]] * 3, scale=1)
    torch.testing.assert_close(attended[0, 0], (x @ x.T).softmax(1) @ x)
    assert torch.ones(1).type_as(x).is_cuda and torch.ones(1).type("torch.cuda.HalfTensor").dtype == torch.float16
    with torch.cuda._DeviceGuard(0):
        assert torch._C._dynamo.guards._empty_strided_cuda((4,), (1,), torch.float32).is_cuda
    assert isinstance(x, torch.cuda.FloatTensor) and torch.cuda.LongTensor([1, 2]).type() == "torch.cuda.LongTensor"
    assert torch.empty(1, pin_memory=True).is_pinned() and not torch.empty(1).is_pinned()
    eighths, rows = (8 * x).to(torch.float8_e4m3fnuz), torch.arange(6.0, device="cuda")[:, None]
    product = torch._scaled_mm(eighths, eighths.T, rows, rows.T / 8, out_dtype=torch.float32)
    torch.testing.assert_close(product, (eighths.float() * rows) @ (eighths.float() * rows / 8).T)
    flash, sums = torch.ops.aten._scaled_dot_product_flash_attention(*[x[None, None]] * 3, scale=1)[:2]
    torch.testing.assert_close((flash, sums[0, 0]), (attended, (x @ x.T).logsumexp(1)))


@part
def random_state(x):
    state = torch.cuda.get_rng_state()
    with torch.random.fork_rng(devices=[0]):
        first = torch.rand_like(x)
    assert torch.equal(torch.rand_like(x), first)
    torch.cuda.set_rng_state(state)
    assert torch.equal(torch.rand_like(x), first)
    # A library that runs Philox itself reads the seed and the offset, and advances the offset.
    for generator in (torch.cuda.default_generators[0], torch.Generator("cuda")):
        state = generator.manual_seed(5).get_state()
        assert state.view(torch.int64).tolist() == [5, 0]
        state.view(torch.int64)[1] += 8
        assert generator.set_state(state).get_offset() == 8
        first = torch.rand(3, device="cuda", generator=generator)
        assert generator.get_offset() != 8
        assert torch.equal(torch.rand(3, device="cuda", generator=generator.set_state(state)), first)


@part
def accelerator(x):
    assert torch.accelerator.current_accelerator().type == "cuda" and torch.get_device_module() is torch.cuda
    with torch.accelerator.device_index(0), torch.cuda.stream(torch.Stream("cuda")):
        torch.accelerator.synchronize()
    assert "--target gfx950 (160 KiB)" in str(triton.OutOfResources(100 << 10, 64 << 10, "shared memory"))
    assert torch.cuda.memory.max_memory_allocated() == torch.cuda.memory_stats()["allocated_bytes.all.peak"] > 0


@part
def memory_statistics(x):
    gc.collect()
    before, (free, _) = torch.cuda.memory_allocated(), torch.cuda.mem_get_info()
    torch.cuda.reset_peak_memory_stats()
    kept, on_host = torch.empty(1000, device="cuda"), torch.empty(5000)
    view = kept[10:]
    assert torch.cuda.memory_allocated() - before == free - torch.cuda.mem_get_info()[0] == 4096
    (on_host.cuda() + 1).cpu()
    del kept, view
    assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()) == (before, before + 4096 + 2 * 20480)


@part
def collectives(x):
    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1, device_id=x.device)
    model = nn.parallel.DistributedDataParallel(nn.Linear(6, 1).cuda(), device_ids=[0])
    model(x).sum().backward()
    assert model.module.bias.grad.tolist() == [6]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        distributed.all_gather([gathered := torch.empty_like(x)], x + 1)
    graph.replay()
    assert torch.equal(gathered, x + 1)
    distributed.barrier(device_ids=[0])
    distributed.destroy_process_group()
