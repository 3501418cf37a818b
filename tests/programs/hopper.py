"""Kernels that use an H100's special features, each checked for its result. It prints the name of each."""

import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

SIDE, TILE, DEPTH = 512, 128, 64


@triton.jit
def clustered(a_ptr, b_ptr, c_ptr, SIDE: tl.constexpr, TILE: tl.constexpr, DEPTH: tl.constexpr):
    rows, columns = tl.program_id(0) * TILE + tl.arange(0, TILE), tl.program_id(1) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, SIDE, DEPTH):
        inner = start + tl.arange(0, DEPTH)
        a = tl.load(a_ptr + rows[:, None] * SIDE + inner[None, :])
        total = tl.dot(a, tl.load(b_ptr + inner[:, None] * SIDE + columns[None, :]), total)
    tl.store(c_ptr + rows[:, None] * SIDE + columns[None, :], total)


@triton.jit
def specialized(a_ptr, b_ptr, c_ptr, SIDE: tl.constexpr, TILE: tl.constexpr, DEPTH: tl.constexpr):
    a = tl.make_tensor_descriptor(a_ptr, [SIDE, SIDE], [SIDE, 1], [TILE, DEPTH])
    b = tl.make_tensor_descriptor(b_ptr, [SIDE, SIDE], [SIDE, 1], [TILE, DEPTH])
    c = tl.make_tensor_descriptor(c_ptr, [SIDE, SIDE], [SIDE, 1], [TILE, TILE])
    row, column = tl.program_id(0) * TILE, tl.program_id(1) * TILE
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in tl.range(0, SIDE, DEPTH, warp_specialize=True):
        total = tl.dot(a.load([row, start]), b.load([column, start]).T, total)
    c.store([row, column], total.to(tl.float16))


@gluon.jit
def consume(tile, ready, out_ptr):
    layout: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0])
    mbarrier.wait(ready, 0)
    gl.store(out_ptr + gl.program_id(0) * 1024 + gl.arange(0, 1024, layout), tile.load(layout) * 2)


@gluon.jit
def produce(tile, ready, x_ptr):
    layout: gl.constexpr = gl.BlockedLayout([1], [32], [1], [0])
    tile.store(gl.load(x_ptr + gl.program_id(0) * 1024 + gl.arange(0, 1024, layout)))
    mbarrier.arrive(ready, count=1)


@gluon.jit
def handed_over(x_ptr, out_ptr):
    tile = gl.allocate_shared_memory(gl.float32, [1024], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    ready = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(ready, count=1)
    gl.warp_specialize([(consume, (tile, ready, out_ptr)), (produce, (tile, ready, x_ptr))], [1], [24])


@triton.jit
def crowded(x_ptr, out_ptr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at)
    tl.store(out_ptr + at, x - tl.max(x))


@triton.jit
def grid_barrier(x_ptr, out_ptr, arrived_ptr, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(out_ptr + tl.program_id(0), tl.sum(tl.load(x_ptr + at * 3)))
    tl.atomic_add(arrived_ptr, 1)
    while tl.load(arrived_ptr, volatile=True) < tl.num_programs(0):
        pass


def cases(device, blocks_at_once):
    """Each gives its launch, its output and what that should hold. `blocks_at_once` is for four light warps."""
    a, b = (torch.randint(-3, 4, (SIDE, SIDE), device=device).half() for _ in range(2))
    product, tiles = a.float() @ b.float(), (SIDE // TILE, SIDE // TILE)
    x = torch.randint(99, (1 << 17,), device=device).float()

    def clusters():
        c = torch.zeros_like(product)
        return lambda: clustered[tiles](a, b, c, SIDE, TILE, DEPTH, num_ctas=2), c, product

    def warp_specialization():
        c = torch.zeros_like(a)
        return lambda: specialized[tiles](a, b.T.contiguous(), c, SIDE, TILE, DEPTH), c, product.half()

    def gluon_partitions():
        out = torch.zeros_like(x)
        return lambda: handed_over[(len(x) // 1024,)](x, out), out, 2 * x

    def limited(block, **options):
        out, rows = torch.zeros_like(x), x.view(-1, block)
        return lambda: crowded[(len(rows),)](x, out, block, **options), out, (rows - rows.amax(1, True)).flatten()

    def waiting(**options):
        out, arrived = torch.zeros(blocks_at_once, device=device), torch.zeros(1, dtype=torch.int32, device=device)
        expected = x[: 3 * 512 : 3].sum().expand(blocks_at_once)
        return lambda: grid_barrier[(blocks_at_once,)](x, out, arrived, 512, **options), out, expected

    return {
        "clusters": clusters,
        "gluon_partitions": gluon_partitions,
        "most_threads": lambda: limited(1 << 16, num_warps=32),
        "most_registers": lambda: limited(1 << 15, num_warps=4),
        "maxnreg": lambda: limited(1 << 12, maxnreg=32),
        "cooperative": lambda: waiting(launch_cooperative_grid=True),
        "spinning": waiting,
        "warp_specialization": warp_specialization,
    }


if __name__ == "__main__":
    triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device="cuda"))
    for name, case in cases("cuda", 16 * torch.cuda.get_device_properties(0).multi_processor_count).items():
        launch, out, expected = case()
        launch()
        assert torch.equal(out, expected), name
        print(name, flush=True)
