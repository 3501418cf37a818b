"""Training steps on a GPU: uninstrumented, under laneprobe and under other tools."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from importlib.util import find_spec
from pathlib import Path

from programs import METRICS, WORKLOADS, under

MODELS = {
    "llama": ("models.py", "llama", "compile"),
    "gpt2": ("models.py", "gpt2", "compile"),
    "swin": ("more_models.py", "swin"),
    "flex": ("more_models.py", "flex"),
}
ANALYZERS = {name: under(name) for name in ("MemoryAnalysis", "Sanitize")}
CACHES = "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "LANEPROBE_CACHE_DIR"


def modes():
    compare({mode: ("train_step.py", "1", mode) for mode in ("default", "reduce-overhead")}, ANALYZERS, steps=40)


def performance():
    eager_or_compiled = {
        f"{model} {mode}": ("models.py", model, mode) for model in ("llama", "gpt2") for mode in ("eager", "compile")
    }
    compare(eager_or_compiled, {"Performance": under("Performance")})


def operations():
    """Sanitize's check of PyTorch's operations, beside PyTorch's own search for a NaN in the backward pass."""
    eager = {f"{model} eager": ("models.py", model, "eager") for model in ("llama", "gpt2")}
    compare(eager, {"Sanitize": under("Sanitize"), "detect_anomaly": ["env", "DETECT_ANOMALY=1"]})


def models():
    if has_packages():
        compare(MODELS, ANALYZERS, steps=15)


def models_under_nvidias_tools():
    """Nsight Compute for the same counts and Compute Sanitizer's memcheck, both on the generated kernels alone."""
    with tempfile.TemporaryDirectory() as folder:
        settings = "--clock-control", "none", "--cache-control", "none", "--profile-from-start", "off"
        counts = "--metrics", METRICS, "-k", "regex:^triton_", "-o", f"{folder}/report-%p"
        tools = {
            "ncu": ["env", "START_PROFILER=1", "ncu", *settings, *counts],
            "compute-sanitizer": ["compute-sanitizer", "--kernel-name", "kns=triton_"],
        }
        if missing := [name for name in tools if not shutil.which(name)]:
            print(f"The comparison needs {' and '.join(missing)} on PATH, from the CUDA toolkit")
        elif has_packages():
            compare(MODELS, tools, steps=1, turns=3, warm_up=0)


def has_packages():
    if missing := [name for name in ("transformers", "timm") if not find_spec(name)]:
        print(f"The models need: pip install {' '.join(missing)}")
    return not missing


class Trainer:
    """A process of steps.py, which starts with empty caches."""

    def __init__(self, tool, workload, folder):
        script, *arguments = workload
        command = [*tool, sys.executable, Path(__file__).with_name("steps.py"), WORKLOADS / script, *arguments]
        caches = {name: tempfile.mkdtemp(dir=folder) for name in CACHES}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        self.started, self.milliseconds = time.time(), []
        self.process = subprocess.Popen(command, env=os.environ | caches, **pipes)

    def wait_until_warm(self, steps):
        """laneprobe looks more closely at a program's first thousand launches."""
        self.cold_seconds = self._answer()[0] - self.started
        if steps:
            self.take_turn(steps)
            self.milliseconds.clear()

    def take_turn(self, steps):
        print(steps, file=self.process.stdin)
        taken, self.loss = self._answer()
        self.milliseconds.append(taken)

    def _answer(self):
        for line in self.process.stdout:
            if line.startswith("STEPS"):
                return [float(word) for word in line.split()[1:]]
        sys.exit(f"this ended early: {' '.join(map(str, self.process.args))}")


def compare(workloads, tools, steps=10, turns=7, warm_up=50):
    """All the programs compile side by side. Then they take turns, since the host's speed drifts."""
    with tempfile.TemporaryDirectory() as folder:
        trainers = {
            (name, tool): Trainer(command, workload, folder)
            for name, workload in workloads.items()
            for tool, command in ({"original": []} | tools).items()
        }
        trainers = those_that_warm_up(trainers, warm_up)
        for _ in range(turns):
            for trainer in trainers.values():
                trainer.take_turn(steps)
        print(f"The median of {turns} turns of {steps} steps, and the time to the end of the first, with empty caches")
        report(trainers)
        for trainer in trainers.values():
            trainer.process.stdin.close()
        print("exit statuses:", *(trainer.process.wait() for trainer in trainers.values()))


def those_that_warm_up(trainers, steps):
    """Any that takes longer than COLD_SECONDS is ended and named, so that the others can still be timed."""
    limit = float(os.environ.get("COLD_SECONDS", 600))
    with ThreadPoolExecutor(len(trainers)) as pool:
        warming = {key: pool.submit(trainer.wait_until_warm, steps) for key, trainer in trainers.items()}
        late = wait(warming.values(), limit).not_done
        for (name, tool), future in warming.items():
            if future in late:
                trainers[name, tool].process.terminate()
            if future in late or future.exception():
                cause = f"not warm after {limit:.0f} s" if future in late else future.exception()
                print(f"{name} under {tool} is left out: {cause}", flush=True)
    warm = {key for key, future in warming.items() if future not in late and not future.exception()}
    return {key: trainer for key, trainer in trainers.items() if {key, (key[0], "original")} <= warm}


def report(trainers):
    times, ratios = {key: statistics.median(trainer.milliseconds) for key, trainer in trainers.items()}, {}
    print(f"{'workload':<17}{'under':<19}{'ms':>9}{'ratio':>9}{'cold s':>8}{'loss':>9}")
    for (name, tool), trainer in trainers.items():
        ratios.setdefault(tool, []).append(ratio := times[name, tool] / times[name, "original"])
        figures = f"{times[name, tool]:>9.2f}{ratio:>9.2f}{trainer.cold_seconds:>8.1f}{trainer.loss:>9.4f}"
        print(f"{name:<17}{tool:<19}{figures}")
    ratios.pop("original", None)
    for tool, own in ratios.items():
        mean = statistics.geometric_mean(own)
        print(f"{tool}: geometric mean of {len(own)} workloads {mean:.2f}, worst {max(own):.2f}", flush=True)
