"""Whole programs on a card: bare, under laneprobe and under Nsight Compute."""

import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WORKLOADS = Path(__file__).parents[1] / "workloads"
LANEPROBE = [sys.executable, "-m", "laneprobe", "--engine", "gpu", "-a", "MemoryAnalysis", "-l", os.devnull, "--"]
KERNELS = "add|strided|gather|transpose|softmax|rmsnorm|column_sum|histogram|matmul|attention"
METRICS = (
    "inst_executed,memory_l2_theoretical_sectors_global,memory_l2_theoretical_sectors_global_ideal,"
    "memory_l1_wavefronts_shared,memory_l1_wavefronts_shared_ideal"
)
STEPS, ROUNDS = 200, 3


def run(command):
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return time.perf_counter() - started


def training():
    """All four programs compile side by side. Then each has the machine to itself for its timed steps."""
    modes, pipes = ("default", "reduce-overhead"), dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    script = [sys.executable, Path(__file__).with_name("on_cue.py"), WORKLOADS / "train_step.py", str(STEPS)]
    pairs = {
        mode: [subprocess.Popen([*tool, *script, mode], text=True, **pipes) for tool in ([], LANEPROBE)]
        for mode in modes
    }
    assert all(process.stdout.readline() == "ready\n" for pair in pairs.values() for process in pair)
    print(f"train_step.py, {STEPS} steps")
    print(f"{'mode':<17}{'bare ms':>9}{'probed ms':>11}{'ratio':>7}  loss, bare and probed")
    for mode, pair in pairs.items():
        outputs = (process.communicate("\n")[0] for process in pair)
        losses, times = zip(*(re.findall(r"[\d.]+", output) for output in outputs), strict=True)
        bare, probed = map(float, times)
        print(f"{mode:<17}{bare:>9.2f}{probed:>11.2f}{probed / bare:>7.2f}  {' '.join(losses)}", flush=True)


def suite():
    program = [sys.executable, WORKLOADS / "triton_suite.py", "--size", "full", "--repeat", "101"]
    commands = {"bare": program, "laneprobe": [*LANEPROBE, *program]}
    run(commands["laneprobe"])
    rounds = [[run(command) for command in commands.values()] for _ in range(ROUNDS)]
    seconds = dict(zip(commands, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    print(f"triton_suite.py --size full --repeat 101, whole process with warm caches, median of {ROUNDS}")
    for name, taken in seconds.items():
        print(f"{name:<16}{taken:>7.2f} s{taken / seconds['bare']:>7.2f}", flush=True)
    if not shutil.which("ncu"):
        print("Nsight Compute is not installed")
        return
    with tempfile.TemporaryDirectory() as folder:
        settings = ["--clock-control", "none", "--cache-control", "none", "--metrics", METRICS]
        taken = run(["ncu", *settings, "-k", f"regex:^({KERNELS})$", "-o", f"{folder}/report", *program])
    print(f"{'Nsight Compute':<16}{taken:>7.2f} s{taken / seconds['bare']:>7.2f}  (one run)")
