"""The C core's library, built from `c/`, and the constants and structs of `c/layout.h` as ctypes sees them."""

import ctypes
from pathlib import Path

from laneprobe.engines.emulator import c_layout
from laneprobe.toolchain.c_structs import read_header
from laneprobe.toolchain.compiler import load_c

SOURCES = Path(__file__).with_name("c")
C = read_header(SOURCES / "layout.h", c_layout.C)


class Library:
    def __init__(self, library: ctypes.CDLL, folder: Path) -> None:
        self.functions, self.folder = library, folder
        self.start, self.advance = library.start, library.advance
        self.advance.argtypes = [ctypes.c_void_p]
        self.scalar_functions = _numbers(library, "scalar_names")
        self.vector_functions = _numbers(library, "vector_names")


def _numbers(library: ctypes.CDLL, symbol: str) -> dict[str, int]:
    names = library[symbol]
    names.restype = ctypes.c_char_p
    return {name: number for number, line in enumerate(names().decode().splitlines()) for name in line.split()}


def load(folder: Path) -> Library:
    """Loads the C core from the cache in `folder`. Raises `BuildError`."""
    return Library(load_c(SOURCES / "emulator.c", folder, c_layout.C_OPTIONS), folder)
