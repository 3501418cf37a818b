"""Builds laneprobe's pieces of C with this machine's compiler at first use, and keeps the result."""

import ctypes
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from laneprobe.engines.asan import tool_environment
from laneprobe.errors import LaneprobeError

_COMPILERS = ("cc", "gcc", "clang")
_BUILD_SECONDS = 300


class BuildError(LaneprobeError):
    """This machine cannot build or load the C. laneprobe works without it."""


def load_c(source: Path, cache: Path, options: Sequence[str] = ()) -> ctypes.CDLL:
    """The library from the cache, built first if it is not there. It may include the headers beside it."""
    path = library_path(source, cache, options)
    with suppress(OSError):
        return ctypes.CDLL(str(path))
    try:
        return ctypes.CDLL(str(build_c(source, path, options)))
    except OSError as error:
        raise BuildError(f"its C could not be built or loaded: {error}") from error


def built_c(source: Path, cache: Path, options: Sequence[str] = ()) -> Path:
    """As `load_c`, for another process to load. The headers in the folder of an `-I` option count as its source."""
    path = library_path(source, cache, options)
    return path if path.exists() else build_c(source, path, options)


def library_path(source: Path, cache: Path, options: Sequence[str] = ()) -> Path:
    return cache / f"{source.stem}-{_fingerprint(source, options)}.so"


def build_c(source: Path, path: Path, options: Sequence[str] = ()) -> Path:
    try:
        # Processes that start together each build their own, and none sees half a file.
        with tempfile.TemporaryDirectory(dir=path.parent) as workshop:
            _build(source, Path(workshop, path.name), options)
            os.replace(Path(workshop, path.name), path)
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise BuildError(f"its C could not be built or loaded: {error}") from error
    return path


def _fingerprint(source: Path, options: Sequence[str]) -> str:
    """It covers the processor, as the machines of a cluster share one home folder."""
    features = ""
    with suppress(OSError), open("/proc/cpuinfo") as about:
        features = next((line for line in about if re.match("flags|Features", line)), "")
    digest = hashlib.sha256(repr((options, platform.machine(), platform.libc_ver(), features)).encode())
    folders = [source.parent, *(Path(option[2:]) for option in options if option.startswith("-I"))]
    for file in (source, *(header for folder in folders for header in sorted(folder.glob("*.h")))):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:24]


def c_compiler() -> list[str]:
    """Its command, which is empty if there is none."""
    return shlex.split(os.environ.get("CC", "")) or [*filter(None, map(shutil.which, _COMPILERS))][:1]


def _build(source: Path, path: Path, options: Sequence[str]) -> None:
    if not (compiler := c_compiler()):
        raise BuildError("there is no C compiler (cc, gcc or clang) on PATH")
    command = [*compiler, "-O2", *options, "-shared", "-fPIC", str(source), "-o", str(path), "-lm"]
    for tuning in (["-march=native"], []):
        done = subprocess.run(
            [*command, *tuning],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_BUILD_SECONDS,
            env=tool_environment(),
        )
        if done.returncode == 0 and path.exists():
            return
    lines = done.stderr.decode(errors="replace").splitlines()
    cause = next((line for line in lines if "error" in line), f"exit status {done.returncode}")
    raise BuildError(f"{compiler[0]} failed: {cause}")
