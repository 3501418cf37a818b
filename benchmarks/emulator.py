"""The emulator's speed and memory, with MemoryAnalysis on. Runs under laneprobe, on one core."""

import resource
import sys
import time
from pathlib import Path

import torch
import triton

from laneprobe.frontends.emulation import EmulatedKernel

sys.path.insert(0, str(Path(__file__).parents[1] / "workloads"))
import triton_suite as suite

REPEATS = 3
MIB = 1 << 20
ran = []
launch_uncounted = EmulatedKernel.launch
EmulatedKernel.launch = lambda *arguments: ran.append(launch_uncounted(*arguments))


def seconds(launch):
    start = time.perf_counter()
    launch()
    return time.perf_counter() - start


def matmul(side):
    a, b, c = (torch.randn(side, side).half() for _ in range(3))
    launch = lambda: suite.matmul[(side // 128, side // 128)](a, b, c, side, BM=128, BN=128, BK=32)  # noqa: E731
    return launch, c, a.float() @ b.float()


def attention(heads, length):
    q, k, v, out = (torch.randn(heads, length, 64).half() for _ in range(4))
    expected = (q.float() @ k.float().mT / 8).softmax(-1) @ v.float()
    return lambda: suite.attention[(length // 64, heads)](q, k, v, out, length, D=64, BLOCK=64), out, expected


def speed(names):
    cases = suite.cases("cpu", full=True) | {"matmul": lambda: matmul(1024), "attention": lambda: attention(8, 1024)}
    print(f"Triton {triton.__version__}, best of {REPEATS} launches after a first that compiles")
    print(f"{'kernel':<12}{'wave-instructions':>19}{'first s':>9}{'best s':>8}{'M/s':>7}")
    instructions = elapsed = 0
    for name in names or cases:
        launch, out, expected = cases[name]()
        first, best = seconds(launch), min(seconds(launch) for _ in range(REPEATS))
        torch.testing.assert_close(out.float(), expected.float(), rtol=2e-2, atol=2e-2)
        print(f"{name:<12}{ran[-1]:>19,}{first:>9.2f}{best:>8.2f}{ran[-1] / best / 1e6:>7.1f}", flush=True)
        instructions, elapsed = instructions + ran[-1], elapsed + best
    print(f"{'all':<12}{instructions:>19,}{'':>9}{elapsed:>8.2f}{instructions / elapsed / 1e6:>7.1f}")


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


{"speed": speed, "memory": memory}[sys.argv[1]](sys.argv[2:])
