"""What the program loaded into the driver, and the PTX in it. An image that lasts is read at its first launch."""

import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path

from laneprobe.errors import LaneprobeError
from laneprobe.frontends.cuda.nvrtc_records import recorded_ptx
from laneprobe.frontends.native.binary_files import BinaryFile, Build, Place
from laneprobe.frontends.native.process import Process
from laneprobe.isa import elf
from laneprobe.isa.elf import Read
from laneprobe.isa.nvidia import fatbin
from laneprobe.isa.nvidia.cubin_ptx import ptx_in
from laneprobe.isa.nvidia.excerpt import File
from laneprobe.isa.nvidia.fatbin import EmbeddedPtx

_WRAPPER = struct.Struct("<4sIQQ")
"""What CUDA's runtime loads: a magic number, a version, its fat binary, and in one version those it was linked from."""
_PRELINKED = 2
PREBUILT_LIBRARY = re.compile(r"lib(cu(blas|dnn|fft|rand|solver|sparse|tensor)|nccl|npp)|(cub|thrust)\.cpython")
"""The files of NVIDIA's libraries of kernels, and of CuPy's builds of CUB and Thrust."""
_CUPYS_CUB = (
    "CuPy's build of CUB has no PTX for this GPU; with CUPY_ACCELERATORS='' CuPy compiles a kernel in its place"
)
_BARE_CUBIN = "it was loaded as machine code with no PTX for this GPU; compile it with -lineinfo, which keeps the PTX"


class NoPtx(LaneprobeError):
    """An image has only machine code, or PTX for later GPUs."""


class CudaImage(BinaryFile):
    def __init__(self, program: Process, address: int, place: Place, is_cubin: bool = False) -> None:
        """`address` is 0 if it holds no PTX."""
        super().__init__(program, place)
        self._address, self._is_cubin = address, is_cubin
        self._copy: bytes | None = None
        self._files: dict[int | None, list[File]] = {}

    def keep(self) -> None:
        """Copies it now, as the program may free or delete it."""
        if isinstance(self._place, Path):
            self._copy = self._place.read_bytes()
        elif (read := self._reader(self._address))(0, 4) == fatbin.FAT:
            self._copy = read(0, fatbin.fat_size(read))
        elif read(0, 4) == elf.MAGIC:
            self._copy = read(0, elf.elf_size(read))
        else:
            self._copy = self._program.c_bytes(self._address)
        self._is_cubin = self._copy.startswith(elf.MAGIC)

    @property
    def is_in_no_file(self) -> bool:
        """Such an image may just have been compiled, so the dates of its sources say nothing."""
        return self._copy is not None and not isinstance(self._place, Path)

    def build_of(self, symbol: str) -> Build:
        return Build(str) if self.is_in_no_file else super().build_of(symbol)

    def files(self, built_for: int | None, capability: int) -> list[File]:
        """Its PTX files: several, if `-rdc` linked them. `built_for` is as in `fatbin.source_for`."""
        if built_for not in self._files:
            sources = list(self._sources(built_for, capability))
            found = sources if any(sources) else self._in_cubin(capability)
            self._files[built_for] = [File(source, at) for at, source in enumerate(found) if source]
        if not self._files[built_for]:
            raise NoPtx(self._why_no_ptx(capability))
        return self._files[built_for]

    def _why_no_ptx(self, capability: int) -> str:
        name = os.path.basename(path := self.path())
        if "/cupy/cuda/cub." in path:
            return _CUPYS_CUB
        if PREBUILT_LIBRARY.match(name):
            return f"{name} is shipped with no PTX for this GPU; --library-filter can leave it out"
        return _BARE_CUBIN if self._is_cubin else fatbin.no_ptx(capability)

    def _sources(self, built_for: int | None, capability: int) -> Iterator[EmbeddedPtx | None]:
        for read in self._parts():
            if (magic := read(0, 4)) == fatbin.FAT:
                yield fatbin.source_for(read, built_for, capability)
            elif magic != elf.MAGIC and self._copy:
                text = fatbin.as_text(self._copy)
                yield EmbeddedPtx(recorded_ptx(text.encode("latin-1")) or text)

    def _in_cubin(self, capability: int) -> list[EmbeddedPtx]:
        """The PTX that its machine code holds. NVRTC's own is better, as it has columns and names its sources."""
        if not (read := next(self._parts(), None)):
            return []
        cubin = fatbin.cubin_for(read, capability) if read(0, 4) == fatbin.FAT else self._copy
        sources = ptx_in(cubin, capability) if cubin else []
        recorded = recorded_ptx(cubin) if cubin and sources else None
        return [sources[0]._replace(ptx=recorded)] if recorded else sources

    def _parts(self) -> Iterator[Read]:
        if (copy := self._copy) is not None:
            yield lambda offset, size: copy[offset : offset + size]
        elif self._address:
            _, version, whole, linked = _WRAPPER.unpack(self._program.read(self._address, _WRAPPER.size))
            yield self._reader(whole)
            while version == _PRELINKED and linked and (part := self._program.word(linked)):
                yield self._reader(part)
                linked += 8

    def _reader(self, start: int) -> Read:
        return lambda offset, size: self._program.read(start + offset, size)
