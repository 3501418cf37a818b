"""Whole programs on a GPU: uninstrumented, under laneprobe and under NVIDIA's tools."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WORKLOADS = Path(__file__).parents[1] / "workloads"
KERNELS = "add|strided|gather|transpose|softmax|rmsnorm|column_sum|histogram|matmul|attention"
METRICS = (
    "inst_executed,memory_l2_theoretical_sectors_global,memory_l2_theoretical_sectors_global_ideal,"
    "memory_l1_wavefronts_shared,memory_l1_wavefronts_shared_ideal"
)
ROUNDS = 3


def under(analyzer):
    return [sys.executable, "-m", "laneprobe", "--engine", "gpu", "-a", analyzer, "-l", os.devnull, "--"]


def run(command):
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return time.perf_counter() - started


def suite():
    program = [sys.executable, WORKLOADS / "triton_suite.py", "--size", "full", "--repeat", "101"]
    commands = {"original": program, "laneprobe": [*under("MemoryAnalysis"), *program]}
    run(commands["laneprobe"])
    rounds = [[run(command) for command in commands.values()] for _ in range(ROUNDS)]
    seconds = dict(zip(commands, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    print(f"triton_suite.py --size full --repeat 101, whole process with warm caches, median of {ROUNDS}")
    for name, taken in seconds.items():
        print(f"{name:<16}{taken:>7.2f} s{taken / seconds['original']:>7.2f}", flush=True)
    if not shutil.which("ncu"):
        print("Nsight Compute is not installed")
        return
    with tempfile.TemporaryDirectory() as folder:
        settings = ["--clock-control", "none", "--cache-control", "none", "--metrics", METRICS]
        taken = run(["ncu", *settings, "-k", f"regex:^({KERNELS})$", "-o", f"{folder}/report", *program])
    print(f"{'Nsight Compute':<16}{taken:>7.2f} s{taken / seconds['original']:>7.2f}  (one run)")


def sanitizers():
    """Sanitize beside Compute Sanitizer's checks of races and barriers."""
    tools = {"original": [], "Sanitize": under("Sanitize")}
    tools |= {name: ["compute-sanitizer", "--tool", name] for name in ("synccheck", "racecheck")}
    with tempfile.TemporaryDirectory() as folder:
        run(["nvcc", "-O2", "-lineinfo", "-arch=sm_90", WORKLOADS / "patterns.cu", "-o", f"{folder}/patterns"])
        suite = [sys.executable, WORKLOADS / "triton_suite.py"]
        print("whole process with warm caches, one run")
        for name, program in {"patterns.cu": [f"{folder}/patterns"], "triton_suite.py": suite}.items():
            run([*tools["Sanitize"], *program])
            for tool, command in tools.items():
                print(f"{name:<18}{tool:<12}{run([*command, *program]):>7.2f} s", flush=True)


def cuda():
    tools = {"original": [], "MemoryAnalysis": under("MemoryAnalysis"), "Sanitize": under("Sanitize")}
    tools["all probed"] = ["env", "LANEPROBE_PROBE_ALL=1", *under("MemoryAnalysis")]
    cuda_table("kernels.cu", "10 launches", tools)
    cuda_table("launches.cu", "1,000 calls", tools | {"Performance": under("Performance")})


def cuda_table(source, each_round, tools):
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/program"
        run(["nvcc", "-O2", "-lineinfo", "-arch=sm_90", Path(__file__).with_name(source), "-o", program])
        texts = [subprocess.check_output([*tool, program], text=True) for tool in tools.values()]
    print(f"{source}, microseconds, median of 7 rounds of {each_round}")
    print(f"{'':<16}" + "".join(f"{name:>20}" for name in tools))
    for lines in zip(*map(str.splitlines, texts), strict=True):
        times = [float(line.split()[1]) for line in lines]
        print(f"{lines[0].split()[0]:<16}" + "".join(f"{taken:>12.1f}{taken / times[0]:>8.2f}" for taken in times))
