"""The parts of a kernel that are measured, with their places in the source. A site is one memory instruction."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import PurePath
from typing import NamedTuple

from laneprobe.targets.operations import Operation


class Frame(NamedTuple):
    file: str
    line: int
    column: int


def address_frame(address: int) -> Frame:
    """For code with no line information. In the file's place stands the address that a disassembler shows."""
    return Frame(f"{address:#x}", 0, 0)


_LIBRARY_FOLDERS = (
    *("/triton/language/", "/triton/experimental/", "/triton/tools/", "/torch/_inductor/runtime/"),
    *("/include/hip/", "/hip/amd_detail/", "/lib/clang/", "/lib64/clang/", "/include/c++/", "/usr/include/"),
    *("/ocml/src/", "/ockl/src/", "/include/rocprim/", "/include/hipcub/", "/include/thrust/", "/include/rocwmma/"),
    *("-linux/include/", "/cuda/include/", "-packages/nvidia/", "/include/cccl/", "/include/cub/", "/torch/include/"),
    *("/cupy/_core/include/", "/numba/cuda/", "/numba/cpython/", "/numba/np/"),
)
_CUDA_HEADER = "device_atomic_functions.h"
"""It marks the headers of a CUDA toolkit, wherever that was put."""


def _is_users(frame: Frame) -> bool:
    return bool(frame.line) and not is_library(frame.file)


@cache
def is_library(file: str) -> bool:
    if any(folder in file for folder in _LIBRARY_FOLDERS):
        return True
    return any(os.path.exists(folder / _CUDA_HEADER) for folder in PurePath(file).parents if folder.name == "include")


@dataclass(frozen=True)
class Location:
    stack: tuple[Frame, ...] = ()
    """The inline stack, innermost first. Empty when the code has no line information."""
    approximate: bool = False
    """The compiler gave the instruction no line, so this one is inferred from the code around it."""

    @property
    def user_depth(self) -> int:
        """The index of the frame to show: the innermost that is not inside a library such as `triton.language`."""
        return next((depth for depth, frame in enumerate(self.stack) if _is_users(frame)), 0)

    @property
    def is_users(self) -> bool:
        return any(map(_is_users, self.stack))

    def __str__(self) -> str:
        if not self.stack:
            return "an unknown line"
        file, line, column = self.stack[self.user_depth]
        return f"{file}:{line}:{column}" if line else file


Uses = Callable[[Location, Location], bool]
"""Given the place of a load and another, whether an operation at the other may depend on what was loaded."""


@dataclass(frozen=True)
class Site:
    location: Location
    instruction: str
    operation: Operation
    second_offset: int | None = None
    """For AMD's `read2` and `write2`: the distance from each lane's first address to its second."""
    may_differ: str | None = None
    """Why the GPU's own count may differ from this site's, as a clause. None if nothing suggests that it does."""


@dataclass(frozen=True)
class Block:
    """A basic block: straight code that a wave enters only at its start."""

    locations: tuple[Location, ...]
    """One for each instruction."""

    @property
    def instructions(self) -> int:
        return len(self.locations)


@dataclass(frozen=True)
class Unmeasured:
    """An instruction that touches memory and is not measured."""

    location: Location
    instruction: str
    reason: str


IN_SCRATCH = "scratch memory (register spills and stack)"
"""The reason for a gap that the emulator and AMD's GPUs have in common."""
IN_TEXTURE = "textures and surfaces have no probe"
OUTSIDE_LDS = (
    "an access outside the block's LDS, which as on the GPU read 0 or wrote nothing (-a Sanitize gives its addresses)"
)


def borrow_lines(stacks: Sequence[tuple[Frame, ...]]) -> list[Location]:
    """Locations for a function's instructions, where those on line 0 take the next line that is known.

    The next rather than the last, because line 0 mostly marks code hoisted or merged ahead of its use.
    """
    known = [stack for stack in stacks if _has_line(stack)]
    neighbour = known[-1] if known else ()
    locations = []
    for stack in reversed(stacks):
        lined = tuple(frame for frame in stack if frame.line)
        if _has_line(stack):
            neighbour = lined
            locations.append(Location(lined))
        else:
            # A library's frames alone would put the instruction inside a header.
            borrowed = lined if any(map(_is_users, lined)) else lined + neighbour[Location(neighbour).user_depth :]
            locations.append(Location(borrowed if lined else neighbour, approximate=bool(borrowed)))
    return locations[::-1]


def _has_line(stack: tuple[Frame, ...]) -> bool:
    """Code of a library's function loses its line too when the calls of two lines are merged."""
    for frame in stack:
        if not (frame.line and is_library(frame.file)):
            return bool(frame.line)
    return bool(stack)


class Input(NamedTuple):
    location: Location | None = None
    """Of the operation that gave it."""
    operation: str = ""
    constant: float | None = None


@dataclass(frozen=True, eq=False)
class SourceOperation:
    """All the instructions of one operation share one of these."""

    name: str
    """`add`, `sub`, `mul`, `fma`, `dot`, `cast`, `div`, or a library function."""
    operand: str
    result: str
    """Those two are formats, such as `f32` and `bf8uz`."""
    inputs: tuple[Input, ...] = ()

    @property
    def is_function(self) -> bool:
        return self.name not in ("add", "sub", "mul", "fma", "dot", "cast")
