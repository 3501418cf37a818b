"""The emulator under each analyzer, and Triton's interpreter, as multiples of the emulator under MemoryAnalysis."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

OTHERS = "Heatmap", "AddressLogger", "BasicBlockLogger", "Performance"


def measure(variables):
    variables = os.environ | variables
    interpreted = seconds_of([], variables | {"TRITON_INTERPRET": "1"})
    for target in "gfx942", "h100":
        plain = emulated(target, "MemoryAnalysis", variables)
        print(f"{target:<18}", *(f"{name:>10}" for name in (*plain, "all")))
        print(f"{'MemoryAnalysis, s':<18}", *(f"{time:>10.3f}" for time in (*plain.values(), sum(plain.values()))))
        for name in (*OTHERS, "interpreter"):
            seconds = emulated(target, name, variables) if name in OTHERS else interpreted
            ratios = *(seconds[kernel] / plain[kernel] for kernel in plain), sum(seconds.values()) / sum(plain.values())
            print(f"{name:<18}", *(f"{ratio:>10.1f}" for ratio in ratios), flush=True)


def emulated(target, analyzer, variables):
    with tempfile.TemporaryDirectory() as folder:
        report = f"{folder}/trace.parquet" if analyzer.endswith("Logger") else os.devnull
        return seconds_of(
            [sys.executable, "-m", "laneprobe", "-a", analyzer, "--target", target, "-l", report, "--"], variables
        )


def seconds_of(tool, variables):
    return json.loads(
        subprocess.run([*tool, sys.executable, __file__], env=variables, stdout=subprocess.PIPE, check=True).stdout
    )


def launches(side):
    """The suite's kernels, each with its grid and its arguments. Most take `side` squared elements."""
    import torch

    sys.path.insert(0, str(Path(__file__).parents[1] / "workloads"))
    import triton_suite as suite

    n, half = side * side, side // 2
    x, y, out = (torch.rand(n) for _ in range(3))
    index = torch.randint(n, (n,), dtype=torch.int32)
    halves = [torch.rand(n).half() for _ in range(4)]
    return {
        suite.add: ((n // 1024,), x, y, out, n, 1024),
        suite.strided: ((n // 2048,), x, out, n // 8, 8, 256),
        suite.gather: ((n // 1024,), x, index, out, n, 1024),
        suite.transpose: ((side // 64, side // 64), x, out, side, 64),
        suite.softmax: ((n // 1024,), x, out, 781, 1024),
        suite.rmsnorm: ((n // 4096,), *halves[:3], 4096, 1024),
        suite.column_sum: ((half,), x, out, half, half, 128),
        suite.histogram: ((n // 2048,), index % 4099, torch.zeros(4099, dtype=torch.int32), n // 8, 256),
        suite.matmul: ((half // 128, half // 128), *halves[:3], half, 128, 128, 32),
        suite.attention: ((half // 64, 2), *halves, half, 64, 64),
    }


def first_launches():
    """Performance analyses the first launch of each shape, so that is timed, after a smaller one that compiles."""
    for side in 256, 2048:
        seconds = {}
        for kernel, (grid, *arguments) in launches(side).items():
            start = time.process_time()
            kernel[grid](*arguments)
            seconds[kernel.__name__] = time.process_time() - start
    return seconds


if __name__ == "__main__":
    print(json.dumps(first_launches()))
