"""A clean launch on the emulator under Sanitize, against the same under MemoryAnalysis, and the shadow of its races.

Then launches with NaNs in their input, against the clean ones.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

MIB = 1 << 20
NANS = "--nans"


def measure(variables):
    for target in "gfx942", "h100":
        plain, checked = (launches(target, analyzer, variables) for analyzer in ("MemoryAnalysis", "Sanitize"))
        print(
            f"{target:<14}{'MemoryAnalysis s':>17}{'Sanitize s':>12}{'times':>7}{'races s':>9}  shadow of tensors, MiB"
        )
        for name, (seconds, races, shadow, tensors) in checked.items():
            times = f"{plain[name][0]:>17.2f}{seconds:>12.2f}{seconds / plain[name][0]:>7.1f}{races:>9.2f}"
            print(f"{name:<14}{times}  {shadow / MIB:.1f} of {tensors / MIB:.1f}")
        before, after = (sum(row[0] for row in rows.values()) for rows in (plain, checked))
        print(f"{'all':<14}{before:>17.2f}{after:>12.2f}{after / before:>7.1f}; the limits are 5 times and 4 times")
        print(f"{target:<14}{'clean s':>9}{'one NaN':>9}{'all NaNs':>10}  times the clean launch; the limit is 1.5")
        for name, (clean, *others) in launches(target, "Sanitize", variables, NANS).items():
            print(f"{name:<14}{clean:>9.2f}" + "".join(f"{other / clean:>9.1f}" for other in others))


def launches(target, analyzer, variables, *arguments):
    command = sys.executable, "-m", "laneprobe", "-a", analyzer, "--target", target, "-l", os.devnull, "--"
    program = sys.executable, __file__, *arguments
    # A run with faults ends with a status of its own.
    done = subprocess.run([*command, *program], env=os.environ | variables, stdout=subprocess.PIPE, check=not arguments)
    return json.loads(done.stdout)


def cases():
    import torch
    import triton
    import triton.language as tl
    import triton_suite as suite

    @triton.jit
    def bump(x_ptr, index_ptr, BLOCK: tl.constexpr):
        at = x_ptr + tl.load(index_ptr + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))
        tl.store(at, tl.load(at) + 1)

    def scattered(dtype):
        """The worst case for the shadow: neighbouring elements have different histories."""
        x, index = torch.zeros(1 << 22, dtype=dtype), torch.randperm(1 << 22, dtype=torch.int32)
        return lambda: bump[(len(x) // 1024,)](x, index, 1024)

    @triton.jit
    def share(x_ptr, out_ptr, width, BLOCK: tl.constexpr):
        columns = tl.arange(0, BLOCK)
        at = tl.program_id(0) * width + columns
        x = tl.load(x_ptr + at, mask=columns < width)
        tl.store(out_ptr + at, x / tl.sum(x), mask=columns < width)

    def unpadded():
        """Its masked lanes would reach the sum, but the width leaves it none."""
        x, out = (torch.rand(1 << 14, 1024) for _ in range(2))
        return lambda: share[(len(x),)](x, out, 1024, BLOCK=1024)

    def matmul():
        a, b, c = (torch.randn(1024, 1024).half() for _ in range(3))
        return lambda: suite.matmul[(8, 8)](a, b, c, 1024, BM=128, BN=128, BK=32)

    def attention():
        tensors = [torch.randn(8, 1024, 64).half() for _ in range(4)]
        return lambda: suite.attention[(16, 8)](*tensors, 1024, D=64, BLOCK=64)

    large = {name: lambda case=case: case()[0] for name, case in suite.cases("cpu", full=True).items()}
    scatters = {"scatter_int32": lambda: scattered(torch.int32), "scatter_int8": lambda: scattered(torch.int8)}
    return large | {"matmul": matmul, "attention": attention, "unpadded": unpadded} | scatters


def with_nans():
    """For each kernel, the seconds of a clean launch, of one with a NaN in its input, and of one with nothing else."""
    import torch
    import triton_suite as suite

    x, y, out = (torch.randn(1 << 24) for _ in range(3))
    narrow, weight, narrow_out = x.bfloat16(), x[:4096].bfloat16(), out.bfloat16()
    a, b, c = (torch.randn(1024, 1024).half() for _ in range(3))
    heads = [torch.randn(8, 1024, 64).half() for _ in range(4)]
    inputs_and_launches = {
        "add": (x, lambda: suite.add[(len(x) // 1024,)](x, y, out, len(x), BLOCK=1024)),
        "transpose": (x, lambda: suite.transpose[(64, 64)](x, out, 4096, BLOCK=64)),
        "softmax": (x, lambda: suite.softmax[(16384,)](x, out, 781, BLOCK=1024)),
        "rmsnorm": (narrow, lambda: suite.rmsnorm[(4096,)](narrow, weight, narrow_out, 4096, BLOCK=1024)),
        "matmul": (a, lambda: suite.matmul[(8, 8)](a, b, c, 1024, BM=128, BN=128, BK=32)),
        "attention": (heads[0], lambda: suite.attention[(16, 8)](*heads, 1024, D=64, BLOCK=64)),
    }

    def seconds(launch, tensor, nans):
        """The second of two launches, as the first with a fault prepares the tracing."""
        tensor.normal_().view(-1)[nans] = float("nan")
        launch()
        start = time.process_time()
        launch()
        return time.process_time() - start

    parts = slice(0), slice(70_001, 70_002), slice(None)
    return {
        name: [seconds(launch, tensor, nans) for nans in parts]
        for name, (tensor, launch) in inputs_and_launches.items()
    }


def timed(function, totals):
    def wrapper(detector, *arguments):
        start, result = time.process_time(), function(detector, *arguments)
        tensors = sum(argument.end - argument.start for argument in detector.launch.arguments)
        totals[:] = totals[0] + time.process_time() - start, detector.shadow_bytes, tensors
        return result

    return wrapper


def clean_launches():
    from laneprobe.engines.detectors.races import RaceDetector

    rows, totals = {}, [0, 0, 0]
    RaceDetector.read, RaceDetector.finish = timed(RaceDetector.read, totals), timed(RaceDetector.finish, totals)
    for name, case in cases().items():
        if sys.argv[1:] and name not in sys.argv:
            continue
        (launch := case())()
        totals[0], start = 0, time.process_time()
        launch()
        rows[name] = [time.process_time() - start, *totals]
    return rows


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[1] / "workloads"))
    print(json.dumps(with_nans() if NANS in sys.argv else clean_launches()))
