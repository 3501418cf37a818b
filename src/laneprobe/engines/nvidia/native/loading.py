"""Loads PTX into the current context: by the driver's own assembler, or by `ptxas` if that is too old for it."""

import ctypes
import os
import shutil
import subprocess
import tempfile
from ctypes import c_int, c_void_p
from pathlib import Path

from laneprobe.engines.nvidia import driver
from laneprobe.errors import LaneprobeError

_OPTIMIZATION_LEVEL = 7


def load(ptx: str, architecture: str, level: int | None = None) -> c_void_p:
    """`level` is that of optimization. The driver keeps what it has assembled from run to run."""
    options, values = (c_int * 1)(_OPTIMIZATION_LEVEL), (ctypes.c_uint64 * 1)(level or 0)
    try:
        return driver.create("cuModuleLoadDataEx", ptx.encode("latin-1"), int(level is not None), options, values)
    except driver.DriverError as error:
        toolkit = os.path.join(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
        if not (ptxas := shutil.which("ptxas") or shutil.which("ptxas", path=toolkit)):
            raise LaneprobeError(f"the driver cannot assemble its probes, and there is no ptxas: {error}") from None
        return driver.create("cuModuleLoadData", assemble(ptxas, ptx, architecture, level))


def assemble(ptxas: str, ptx: str, architecture: str, level: int | None = None) -> bytes:
    own = next(line.split()[1].rstrip(",") for line in ptx.splitlines() if line.startswith(".target"))
    with tempfile.TemporaryDirectory(prefix="laneprobe-") as folder:
        source, cubin = Path(folder, "twin.ptx"), Path(folder, "twin.cubin")
        source.write_text(ptx, "latin-1")
        command = [ptxas, f"-arch={own if own.endswith('a') else architecture}", str(source), "-o", str(cubin)]
        done = subprocess.run(command + [f"-O{level}"] * (level is not None), capture_output=True, errors="replace")
        if done.returncode:
            cause = next((line for line in done.stderr.splitlines() if "error" in line), done.stderr.strip())
            raise LaneprobeError(f"ptxas cannot assemble its probes: {cause.rpartition('twin.ptx, ')[2]}")
        return cubin.read_bytes()
