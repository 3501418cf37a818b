"""The constants and structs of `c/layout.h` as ctypes sees them, and the families' libraries."""

import ctypes
from functools import cache
from pathlib import Path

import numpy as np

from laneprobe.arrays import Array
from laneprobe.engines.emulator import c_layout
from laneprobe.engines.emulator.ptx.family import SOURCES, Family
from laneprobe.engines.host_launch import ALIGNMENT
from laneprobe.toolchain.c_structs import read_header
from laneprobe.toolchain.compiler import load_c

C = read_header(SOURCES / "layout.h", c_layout.C)


@cache
def load_family(family: Family, folder: Path) -> ctypes.CDLL:
    """Loads its ops from the cache in `folder`. Raises `BuildError`."""
    return load_c(family.source, folder, c_layout.C_OPTIONS)


def aligned_bytes(size: int) -> Array:
    """Zeros that start where a GPU's allocation could. Pages that are never touched take no memory."""
    whole = np.zeros(size + ALIGNMENT, np.uint8)
    return whole[-whole.ctypes.data % ALIGNMENT :][:size]
