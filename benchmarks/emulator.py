"""The emulator's speed, scaling and memory. Runs under laneprobe."""

import os
import resource
import sys
import time
from pathlib import Path

import torch
import triton
import triton.language as tl

from laneprobe.cores import THREADS_VARIABLE, usable_cores
from laneprobe.session import shapes
from laneprobe.session.session import Session

sys.path.insert(0, str(Path(__file__).parents[1] / "workloads"))
import triton_suite as suite

REPEATS = 3
MIB = 1 << 20
ran = []
launch_uncounted = Session.launch
Session.launch = lambda session, launch: [launch_uncounted(session, launch), ran.append(launch.instructions)][0]


def seconds(launch):
    start = time.process_time()
    launch()
    return time.process_time() - start


def matmul(side):
    a, b, c = (torch.randn(side, side).half() for _ in range(3))
    launch = lambda: suite.matmul[(side // 128, side // 128)](a, b, c, side, BM=128, BN=128, BK=32)  # noqa: E731
    return launch, c, a.float() @ b.float()


def attention(heads, length):
    q, k, v, out = (torch.randn(heads, length, 64).half() for _ in range(4))
    expected = (q.float() @ k.float().mT / 8).softmax(-1) @ v.float()
    return lambda: suite.attention[(length // 64, heads)](q, k, v, out, length, D=64, BLOCK=64), out, expected


@triton.jit
def stream(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        total += tl.load(x_ptr + at, mask=at < n, other=0)
    tl.store(out_ptr, tl.sum(total))


@triton.jit
def recurrence(c_ptr, out_ptr, steps, BLOCK: tl.constexpr):
    c = tl.load(c_ptr + tl.arange(0, BLOCK))
    x = tl.zeros([BLOCK], tl.float32)
    for _ in range(steps):
        x = x * x + c
    tl.store(out_ptr + tl.arange(0, BLOCK), x)


@triton.jit
def deep_dot(a_ptr, b_ptr, out_ptr, depth, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK, BLOCK], tl.float32)
    for start in range(0, depth, BLOCK):
        a = tl.load(a_ptr + at[:, None] * depth + start + at[None, :])
        b = tl.load(b_ptr + (start + at[:, None]) * BLOCK + at[None, :])
        total = tl.dot(a, b, total)
    tl.store(out_ptr + at[:, None] * BLOCK + at[None, :], total)


@triton.jit
def row_by_row(x_ptr, out_ptr, rows, BLOCK: tl.constexpr):
    """Its waves part in every pass, as one of them stores the row's result."""
    for row in range(rows):
        x = tl.load(x_ptr + row * BLOCK + tl.arange(0, BLOCK))
        tl.store(out_ptr + row, tl.log(tl.sum(tl.exp(x))))


def few_waves():
    """One block of four waves, with a long loop."""

    def stream_case():
        x, out = torch.rand(1 << 24), torch.empty(1)
        return lambda: stream[(1,)](x, out, len(x), BLOCK=256), out, x.sum()[None]

    def recurrence_case():
        c, out = torch.rand(256) / 5, torch.empty(256)
        return lambda: recurrence[(1,)](c, out, 200_000, BLOCK=256), out, 0.5 - (0.25 - c).sqrt()

    def dot_case():
        # Sums of small integers are exact, however a target's matrix cores round.
        a, b = (torch.randint(-2, 3, shape).half() for shape in ((32, 1 << 18), (1 << 18, 32)))
        out = torch.empty(32, 32)
        return lambda: deep_dot[(1,)](a, b, out, len(b), BLOCK=32), out, a.float() @ b.float()

    def rows_case():
        x, out = torch.randn(4096, 256), torch.empty(4096)
        return lambda: row_by_row[(1,)](x, out, len(x), BLOCK=256), out, x.logsumexp(1)

    return {"stream": stream_case, "recurrence": recurrence_case, "deep_dot": dot_case, "row_by_row": rows_case}


def large_launches():
    return suite.cases("cpu", full=True) | {"matmul": lambda: matmul(1024), "attention": lambda: attention(8, 1024)}


def speed(names):
    print(f"Triton {triton.__version__}, CPU time, best of {REPEATS} launches after a first that compiles")
    for title, cases in (("large launches", large_launches()), ("four waves", few_waves())):
        if chosen := {name: case for name, case in cases.items() if name in names or not names}:
            table(title, chosen)


def table(title, cases):
    print(f"{title:<14}{'wave-instructions':>19}{'first s':>9}{'best s':>8}{'M/s':>7}")
    instructions = elapsed = 0
    for name, case in cases.items():
        launch, out, expected = case()
        first, best = seconds(launch), min(seconds(launch) for _ in range(REPEATS))
        torch.testing.assert_close(out.float(), expected.float(), rtol=2e-2, atol=2e-2)
        print(f"{name:<14}{ran[-1]:>19,}{first:>9.2f}{best:>8.2f}{ran[-1] / best / 1e6:>7.1f}", flush=True)
        instructions, elapsed = instructions + ran[-1], elapsed + best
    print(f"{'all':<14}{instructions:>19,}{'':>9}{elapsed:>8.2f}{instructions / elapsed / 1e6:>7.1f}")


def wall_seconds(launch, threads):
    os.environ[THREADS_VARIABLE] = str(threads)
    start = time.perf_counter()
    launch()
    return time.perf_counter() - start


def scaling(names):
    """How many times as fast as one thread two are, and one for each core. Performance analyses every launch."""
    shapes.KernelShapes.stand_in = lambda *arguments: None
    counts, rows = sorted({2, max(usable_cores(), 2)}), {}
    print("Wall time, best of 2 launches after a first that compiles")
    print(f"{'':<14}{'1 thread, s':>12}" + "".join(f"{f'{count} threads':>12}" for count in counts))

    def show(name, alone, *others):
        print(f"{name:<14}{alone:>12.3f}" + "".join(f"{alone / other:>12.2f}" for other in others), flush=True)

    for name, case in large_launches().items():
        if name in names or not names:
            launch, out, expected = case()
            wall_seconds(launch, counts[-1])
            rows[name] = [min(wall_seconds(launch, count) for _ in range(2)) for count in (1, *counts)]
            torch.testing.assert_close(out.float(), expected.float(), rtol=2e-2, atol=2e-2)
            show(name, *rows[name])
    show("all", *map(sum, zip(*rows.values(), strict=True)))


def first_results(_):
    """What laneprobe adds to the wall time of a new kernel: to Triton's run of ptxas, and in the first launch."""
    from triton.backends.nvidia.compiler import CUDABackend

    make_cubin, runs = CUDABackend.make_cubin, []

    def timed(function, *arguments):
        start = time.perf_counter()
        return function(*arguments), time.perf_counter() - start

    def measured_cubin(*arguments):
        (_, alone), (cubin, taken) = timed(make_cubin.__wrapped__, *arguments), timed(make_cubin, *arguments)
        runs.append((alone, max(taken - alone, 0)))
        return cubin

    def measured_launch(session, launch):
        (alone, added), lines = runs[-1], launch.code().text.count("\n")
        added += timed(launch_uncounted, session, launch)[1]
        print(f"first result of {launch.kernel.name}, {lines:,} lines: {added:.1f} s, Triton's ptxas {alone:.1f} s")

    CUDABackend.make_cubin, Session.launch = measured_cubin, measured_launch
    x = torch.zeros(1024)
    suite.add[(1,)](x, x, x, len(x), BLOCK=1024)
    for block, width, warps in (64, 64, 4), (128, 128, 1):
        q, k, v, out = (torch.randn(1, 256, width).half() for _ in range(4))
        suite.attention[(256 // block, 1)](q, k, v, out, 256, D=width, BLOCK=block, num_warps=warps)


def memory(_):
    """The process's peak, less its tensors. Python, PyTorch and Triton are in it."""
    x, y, out = (torch.ones(1 << 28, dtype=torch.int8) for _ in range(3))
    a, b, c = (torch.ones(2048, 2048, dtype=torch.float16) for _ in range(3))
    launches = {
        f"add, {blocks:,} blocks": (suite.add[(blocks,)], x, y, out, blocks * 64, 64)
        for blocks in (1 << 6, 1 << 14, 1 << 22)
    }
    launches["matmul 2048"] = (suite.matmul[(16, 16)], a, b, c, 2048, 128, 128, 32)
    tensors = sum(tensor.nbytes for tensor in (x, y, out, a, b, c))
    for name, (launch, *arguments) in launches.items():
        launch(*arguments)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        print(f"peak memory beyond the tensors after {name}: {(peak - tensors) / MIB:,.0f} MiB", flush=True)


{"speed": speed, "scaling": scaling, "first": first_results, "memory": memory}[sys.argv[1]](sys.argv[2:])
