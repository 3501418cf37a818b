"""Builds laneprobe's few pieces of C with the machine's own compiler, once for each version of their source."""

import ctypes
import hashlib
import os
import platform
import shlex
import subprocess
from pathlib import Path

from laneprobe.errors import LaneprobeError


def load_c(source: Path, cache: Path, *flags: str) -> ctypes.CDLL:
    """Raises `LaneprobeError` if there is no working compiler."""
    digest = hashlib.sha256(source.read_bytes() + repr((flags, platform.machine())).encode()).hexdigest()
    library = cache / f"{source.stem}-{digest[:24]}.so"
    try:
        if not library.exists():
            draft, compiler = library.with_suffix(f".{os.getpid()}"), shlex.split(os.environ.get("CC") or "cc")
            command = [*compiler, "-O2", "-shared", "-fPIC", str(source), "-o", str(draft), *flags]
            subprocess.run(command, check=True, capture_output=True, stdin=subprocess.DEVNULL)
            draft.replace(library)
        return ctypes.CDLL(str(library))
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        raise LaneprobeError(f"cannot build {source.name}: {error}") from None
