"""laneprobe's benchmarks.

    python benchmarks/run.py [emulator] [emulator-nvidia] [emulator-threads] [emulator-analyzers] [emulator-sanitize]
                             [emulator-trace] [encoder] [dispatches] [help] [html] [gpu] [gpu-trace] [gpu-training]
                             [gpu-performance] [gpu-suite] [gpu-advice] [gpu-cuda] [gpu-operations] [gpu-sanitizers]
                             [gpu-models] [gpu-models-nvidia]

With no name it runs the emulator's, and the GPU's if there is a GPU. Each part runs in a process of its own.
"""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import advice
import analyzers
import dispatches
import programs
import sanitize
import traces
import training

from laneprobe.drivers.cuda import first_gpu

HERE = Path(__file__).parent
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "LANEPROBE_THREADS"), "1")
TRACES = [("strided", 100 << 20), ("strided", 4000 << 20), ("scattered", 2000 << 20)]
LANEPROBE = [sys.executable, "-m", "laneprobe", "-a", "MemoryAnalysis", "-l", os.devnull]


def emulator(target, parts, cores=1, **variables):
    chosen = sorted(os.sched_getaffinity(0))[:cores]
    for part in parts:
        subprocess.run(
            [*LANEPROBE, "--target", target, "--", sys.executable, HERE / "emulator.py", part],
            env=os.environ | ONE_THREAD | variables,
            preexec_fn=lambda: os.sched_setaffinity(0, chosen),
            check=True,
        )


def emulator_nvidia():
    """First results are timed with an empty cache, so that they include the builds of laneprobe's C."""
    with tempfile.TemporaryDirectory() as cache:
        emulator("h100", ["first"], cores=2, LANEPROBE_CACHE_DIR=cache, TRITON_CACHE_DIR=f"{cache}/triton")
        emulator("h100", ["speed", "memory"], LANEPROBE_CACHE_DIR=cache)


def emulator_threads():
    for analyzer, target in itertools.product(("MemoryAnalysis", "Sanitize", "Performance"), ("gfx942", "h100")):
        print(f"{analyzer} on {target}", flush=True)
        command = *LANEPROBE[:3], "-a", analyzer, "-l", os.devnull, "--target", target, "--", sys.executable
        names = () if analyzer == "MemoryAnalysis" else ("matmul", "attention")
        subprocess.run([*command, HERE / "emulator.py", "scaling", *names], env=os.environ | ONE_THREAD, check=True)


def help_time():
    seconds = []
    for _ in range(21):
        start = time.perf_counter()
        subprocess.run([*LANEPROBE[:3], "--help"], stdout=subprocess.DEVNULL, check=True)
        seconds.append(time.perf_counter() - start)
    print(f"laneprobe --help: median {statistics.median(seconds):.3f} s of {len(seconds)} runs; the limit is 0.2 s")


def gpu():
    for title, probes_all in (("As by default", "0"), ("With every launch probed", "1")):
        print(title, flush=True)
        command = [*LANEPROBE, "--engine", "gpu", "--", sys.executable, HERE / "gpu.py"]
        subprocess.run(command, check=True, env=os.environ | {"LANEPROBE_PROBE_ALL": probes_all})


if __name__ == "__main__":
    parts = {
        "emulator": lambda: emulator("gfx942", ["speed", "memory"]),
        "emulator-nvidia": emulator_nvidia,
        "emulator-threads": emulator_threads,
        "emulator-analyzers": lambda: analyzers.measure(ONE_THREAD),
        "emulator-sanitize": lambda: sanitize.measure(ONE_THREAD),
        "emulator-trace": lambda: traces.measure(
            "emulator", [(pattern, 100 << 20) for pattern in ("strided", "scattered")]
        ),
        "encoder": lambda: subprocess.run([sys.executable, HERE / "encoder.py"], check=True),
        "dispatches": dispatches.measure,
        "help": help_time,
        "html": lambda: subprocess.run([sys.executable, HERE / "page.py"], check=True),
        "gpu": gpu,
        "gpu-training": training.modes,
        "gpu-models": training.models,
        "gpu-models-nvidia": training.models_under_nvidias_tools,
        "gpu-performance": training.performance,
        "gpu-operations": training.operations,
        "gpu-sanitizers": programs.sanitizers,
        "gpu-suite": programs.suite,
        "gpu-advice": advice.measure,
        "gpu-cuda": programs.cuda,
        "gpu-trace": lambda: traces.measure("gpu", TRACES),
    }
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"unknown benchmark {min(unknown)!r}; choose from {', '.join(parts)}")
    for name in sys.argv[1:] or [name for name in parts if not name.startswith("gpu") or first_gpu()]:
        parts[name]()
