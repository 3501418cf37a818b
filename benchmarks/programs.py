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
STEPS, TURNS, ROUNDS = 40, 7, 3


def under(analyzer):
    return [sys.executable, "-m", "laneprobe", "--engine", "gpu", "-a", analyzer, "-l", os.devnull, "--"]


def run(command):
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return time.perf_counter() - started


def training():
    modes = {mode: ("1", mode) for mode in ("default", "reduce-overhead")}
    take_turns("train_step.py", modes, ("MemoryAnalysis", "Sanitize"), STEPS)


def performance():
    modes = {f"{model} {mode}": (model, mode) for model in ("llama", "gpt2") for mode in ("eager", "compile")}
    take_turns("models.py", modes, ("Performance",), steps=10)


def operations():
    """Sanitize's check of PyTorch's operations, beside PyTorch's own search for a NaN in the backward pass."""
    modes = {f"{model} eager": (model, "eager") for model in ("llama", "gpt2")}
    take_turns("models.py", modes, ("Sanitize",), steps=10, others={"detect_anomaly": ["env", "DETECT_ANOMALY=1"]})


def take_turns(workload, modes, analyzers, steps, others=None):
    """All the programs compile side by side. Then they take turns, since the host's speed drifts."""
    tools = {"original": [], **{name: under(name) for name in analyzers}, **(others or {})}
    script = [sys.executable, Path(__file__).with_name("steps.py"), WORKLOADS / workload]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    programs = {
        (mode, name): subprocess.Popen([*tool, *script, *arguments], **pipes)
        for mode, arguments in modes.items()
        for name, tool in tools.items()
    }
    assert all("loss" in program.stdout.readline() for program in programs.values())
    turns = {key: [] for key in programs}
    for _ in range(TURNS):
        for key, program in programs.items():
            print(steps, file=program.stdin)
            turns[key].append([float(word) for word in program.stdout.readline().split()])
    times = {key: statistics.median(taken for taken, _ in own) for key, own in turns.items()}
    print(f"{workload}, median of {TURNS} turns of {steps} steps")
    print(f"{'mode':<17}{'under':<16}{'ms':>7}{'ratio':>7}{'loss':>9}")
    for mode, name in programs:
        figures = f"{times[mode, name]:>7.2f}{times[mode, name] / times[mode, 'original']:>7.2f}"
        print(f"{mode:<17}{name:<16}{figures}{turns[mode, name][-1][1]:>9.4f}", flush=True)
    for program in programs.values():
        program.stdin.close()
    print("exit statuses:", *(program.wait() for program in programs.values()))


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
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/kernels"
        run(["nvcc", "-O2", "-lineinfo", "-arch=sm_90", Path(__file__).with_name("kernels.cu"), "-o", program])
        tools = {"original": [], **{name: under(name) for name in ("MemoryAnalysis", "Sanitize")}}
        texts = [subprocess.check_output([*tool, program], text=True) for tool in tools.values()]
    print("kernels.cu, microseconds, median of 7 rounds of 10 launches")
    print(f"{'':<12}" + "".join(f"{name:>22}" for name in tools))
    for lines in zip(*map(str.splitlines, texts), strict=True):
        times = [float(line.split()[1]) for line in lines]
        print(f"{lines[0].split()[0]:<12}" + "".join(f"{one:>14.1f}{one / times[0]:>8.2f}" for one in times))
