"""Loads PTX into the current context: by the driver's own assembler, or by `ptxas` if that is too old for it."""

import os
import re
import shutil
import subprocess
import tempfile
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path

from laneprobe.engines.nvidia import driver
from laneprobe.errors import LaneprobeError

_OPTIMIZATION_LEVEL, _LINE_INFORMATION, _PTX = 7, 13, 1


def load(ptx: str, architecture: str, level: int | None = None) -> c_void_p:
    """`level` is that of optimization. The driver keeps what it has assembled from run to run."""
    ptx = without_lines(ptx)
    try:
        return driver.create("cuModuleLoadDataEx", ptx.encode("latin-1"), *_options(level))
    except driver.DriverError as error:
        return driver.create("cuModuleLoadData", assemble(_ptxas(error), ptx, architecture, level))


def machine_code(ptx: str, architecture: str, level: int | None = None) -> bytes:
    """With the line information that the text has."""
    state, cubin, size, text = c_void_p(), c_void_p(), c_size_t(), ptx.encode("latin-1")
    try:
        driver.call("cuLinkCreate_v2", *_options(level, lines=".loc " in ptx), byref(state))
        driver.call("cuLinkAddData_v2", state, _PTX, text, c_void_p(len(text) + 1), None, 0, None, None)
        driver.call("cuLinkComplete", state, byref(cubin), byref(size))
        return driver.read(cubin.value or 0, size.value)
    except driver.DriverError as error:
        return assemble(_ptxas(error), ptx, architecture, level)
    finally:
        if state:
            driver.status_of("cuLinkDestroy", state)


def without_lines(ptx: str) -> str:
    """`.loc` names debug sections that an excerpt lacks."""
    return re.sub(r"^\s*\.(loc|file)\b[^\n]*", "", ptx, flags=re.MULTILINE)


def _options(level: int | None, lines: bool = False) -> tuple[int, object, object]:
    chosen = {_LINE_INFORMATION: int(lines)} | ({} if level is None else {_OPTIMIZATION_LEVEL: level})
    return len(chosen), (c_int * len(chosen))(*chosen), (c_uint64 * len(chosen))(*chosen.values())


def _ptxas(failure: driver.DriverError) -> str:
    toolkit = os.path.join(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    if ptxas := shutil.which("ptxas") or shutil.which("ptxas", path=toolkit):
        return ptxas
    raise LaneprobeError(f"the driver cannot assemble its PTX, and there is no ptxas: {failure}") from None


def assemble(ptxas: str, ptx: str, architecture: str, level: int | None = None) -> bytes:
    own = next(line.split()[1].rstrip(",") for line in ptx.splitlines() if line.startswith(".target"))
    with tempfile.TemporaryDirectory(prefix="laneprobe-") as folder:
        source, cubin = Path(folder, "twin.ptx"), Path(folder, "twin.cubin")
        source.write_text(ptx, "latin-1")
        command = [ptxas, f"-arch={own if own.endswith('a') else architecture}", str(source), "-o", str(cubin)]
        options = [f"-O{level}"] * (level is not None) + ["-lineinfo"] * (".loc " in ptx)
        done = subprocess.run(command + options, capture_output=True, errors="replace")
        if done.returncode:
            cause = next((line for line in done.stderr.splitlines() if "error" in line), done.stderr.strip())
            raise LaneprobeError(f"ptxas cannot assemble its probes: {cause.rpartition('twin.ptx, ')[2]}")
        return cubin.read_bytes()
