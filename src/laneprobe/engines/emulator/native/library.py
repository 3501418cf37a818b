"""Builds the C with this machine's compiler at first use, and keeps the result."""

import ctypes
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from laneprobe.engines.emulator.native.layout import SOURCES
from laneprobe.errors import LaneprobeError

# Fusing a multiply with an add would change results. The other options leave them as IEEE 754 has them.
_OPTIONS = "-O2 -ftree-vectorize -ffp-contract=off -fno-math-errno -fno-trapping-math -fwrapv -fno-strict-aliasing"
_COMPILERS = ("cc", "gcc", "clang")
_BUILD_SECONDS = 300


class BuildError(LaneprobeError):
    """There is no compiled path on this machine. The emulator works without it."""


class Library:
    def __init__(self, path: Path) -> None:
        library = ctypes.CDLL(str(path))
        self.advance = library.advance
        self.advance.argtypes = [ctypes.c_void_p]
        self.scalar_functions = _numbers(library, "scalar_names")
        self.vector_functions = _numbers(library, "vector_names")


def _numbers(library: ctypes.CDLL, symbol: str) -> dict[str, int]:
    names = library[symbol]
    names.restype = ctypes.c_char_p
    return {name: number for number, line in enumerate(names().decode().splitlines()) for name in line.split()}


def load(folder: Path) -> Library:
    """The library from the cache in `folder`, built first if it is not there. Raises `BuildError`."""
    path = folder / f"emulator-{_fingerprint()}.so"
    with suppress(OSError):
        return Library(path)
    try:
        # Processes that start together each build their own, and none sees half a file.
        with tempfile.TemporaryDirectory(dir=folder) as workshop:
            _build(Path(workshop, path.name))
            os.replace(Path(workshop, path.name), path)
        return Library(path)
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise BuildError(f"its C could not be built or loaded: {error}") from error


def _fingerprint() -> str:
    """It covers the processor, as the machines of a cluster share one home folder."""
    features = ""
    with suppress(OSError), open("/proc/cpuinfo") as about:
        features = next((line for line in about if re.match("flags|Features", line)), "")
    digest = hashlib.sha256(repr((_OPTIONS, platform.machine(), platform.libc_ver(), features)).encode())
    for source in sorted(SOURCES.glob("*.[ch]")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:24]


def _build(path: Path) -> None:
    compiler = shlex.split(os.environ.get("CC", "")) or [*filter(None, map(shutil.which, _COMPILERS))][:1]
    if not compiler:
        raise BuildError("there is no C compiler (cc, gcc or clang) on PATH")
    command = [*compiler, *_OPTIONS.split(), "-shared", "-fPIC", str(SOURCES / "emulator.c"), "-o", str(path), "-lm"]
    for tuning in (["-march=native"], []):
        done = subprocess.run(
            [*command, *tuning], stdin=subprocess.DEVNULL, capture_output=True, timeout=_BUILD_SECONDS
        )
        if done.returncode == 0 and path.exists():
            return
    lines = done.stderr.decode(errors="replace").splitlines()
    cause = next((line for line in lines if "error" in line), f"exit status {done.returncode}")
    raise BuildError(f"{compiler[0]} failed: {cause}")
