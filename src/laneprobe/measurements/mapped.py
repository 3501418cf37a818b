"""Memory that a profiled process, its GPU and the laneprobe command can all reach."""

import ctypes
import mmap
import os
from pathlib import Path

import numpy as np

from laneprobe.arrays import Array

_CLOSE_ON_EXEC = 1


def mapped_words(path: Path | None, words: int = 0) -> Array:
    """The 64-bit words of a file, which is made with this many if it is new. With no path, the file has no name."""
    opened = _unnamed_file() if path is None else os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    with open(opened, "r+b") as file:
        if not os.fstat(file.fileno()).st_size:
            # Taking the space now turns a full disk into an error, where a later write would get SIGBUS.
            os.posix_fallocate(file.fileno(), 0, 8 * words)
        return np.frombuffer(mmap.mmap(file.fileno(), 0), np.uint64)


def _unnamed_file() -> int:
    """conda's Python is built for so old a C library that it has no `os.memfd_create`."""
    if (opened := int(ctypes.CDLL(None, use_errno=True).memfd_create(b"laneprobe", _CLOSE_ON_EXEC))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return opened
