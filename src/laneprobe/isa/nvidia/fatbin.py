"""The PTX in an image that the driver loads: a fat binary, or PTX itself. `cubin_ptx.py` reads that of a cubin."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from laneprobe.errors import LaneprobeError
from laneprobe.isa.elf import Read

WRAPPER, FAT = b"\xb1\x43\x62\x46", b"\x50\xed\x55\xba"
_HEADER = struct.Struct("<4s2xHQ")
"""The magic number, the header's size and that of the entries."""
_ENTRY = struct.Struct("<H2xIQII4xI8xQ8xQ")
_PTX = 1
_LZ4, _ZSTD, _FOR_ONE_GPU, _FOR_A_FAMILY = 0x2000, 0x8000, 0x100000, 0x200000
_MOST_HEADER, _MOST_BYTES = 1 << 20, 1 << 31


class FatbinEntry(NamedTuple):
    is_ptx: bool
    capability: int
    flags: int
    start: int
    size: int
    unpacked_size: int
    options: str
    """Those that nvcc gave `ptxas`."""

    @property
    def rank(self) -> int:
        """How specific it is. Of the builds for one capability, the driver takes the most specific."""
        return 2 if self.flags & _FOR_ONE_GPU else 1 if self.flags & _FOR_A_FAMILY else 0


class EmbeddedPtx(NamedTuple):
    ptx: str
    options: str = ""
    has_cubin: bool = False
    """The program has machine code for this GPU. If not, the driver compiles the PTX."""

    @property
    def optimization_level(self) -> int | None:
        """The optimization level, if the build chose one."""
        if re.search(r"^\s*\.target\b.*\bdebug\b", self.ptx[:4096], re.MULTILINE):
            return 0
        levels = re.findall(r"(?:-O ?|--opt-level[ =])(\d)", self.options)
        return int(levels[-1]) if levels else None


def fat_size(read: Read) -> int:
    return int(sum(_HEADER.unpack(read(0, _HEADER.size))[1:]))


def entries(read: Read) -> Iterator[FatbinEntry]:
    _, at, size = _HEADER.unpack(read(0, _HEADER.size))
    end = at + size
    while at + _ENTRY.size <= end:
        fields = read(at, _ENTRY.size).ljust(_ENTRY.size, b"\0")
        kind, header, size, packed, options_at, capability, flags, unpacked = _ENTRY.unpack(fields)
        if header < _ENTRY.size or header > _MOST_HEADER or at + header + size > end:
            raise LaneprobeError("its fat binary is damaged")
        options = b""
        if kind == _PTX and _ENTRY.size <= options_at <= header - 8:
            whole = read(at, header).ljust(options_at + 8, b"\0")
            start, length = struct.unpack_from("<II", whole, options_at)
            options = whole[start : start + length]
        size_used = min(packed, size) if flags & (_LZ4 | _ZSTD) else size
        yield FatbinEntry(
            kind == _PTX, capability, flags, at + header, size_used, unpacked, options.decode(errors="replace")
        )
        at += header + size


def section_entries(section: memoryview) -> Iterator[FatbinEntry]:
    """Those of all the fat binaries that a linker has put into one section."""
    at = 0

    def read(offset: int, size: int) -> bytes:
        return bytes(section[at + offset : at + offset + size])

    while at + _HEADER.size <= len(section):
        is_fat = read(0, 4) == FAT
        yield from entries(read) if is_fat else ()
        at += max(fat_size(read) if is_fat else 0, 8)


def source_for(read: Read, built_for: int | None, gpu: int) -> EmbeddedPtx | None:
    """The PTX from which the GPU's code was made. PTX for another capability may be another program altogether.

    Where no machine code is to run, `built_for` is None, and this is the newest PTX that the GPU takes.
    """
    usable = [entry for entry in entries(read) if entry.capability <= gpu and _runs_on(entry, gpu)]
    fitting = [entry for entry in usable if entry.is_ptx and built_for in (entry.capability, None)]
    cubins = [entry for entry in usable if not entry.is_ptx and entry.capability // 10 == gpu // 10]
    if cubins and built_for is not None:
        taken = max(cubins, key=lambda entry: (entry.capability, entry.rank))
        fitting = [entry for entry in fitting if entry.rank == taken.rank or entry.capability < taken.capability]
    if not fitting:
        return None
    best = max(fitting, key=lambda entry: (entry.capability, entry.rank))
    return EmbeddedPtx(as_text(_unpacked(read(best.start, best.size), best)), best.options, bool(cubins))


def cubin_for(read: Read, gpu: int) -> bytes | None:
    """The machine code that the GPU takes."""
    cubins = [entry for entry in entries(read) if not entry.is_ptx and entry.capability // 10 == gpu // 10]
    usable = [entry for entry in cubins if entry.capability <= gpu and _runs_on(entry, gpu)]
    best = max(usable, key=lambda entry: (entry.capability, entry.rank), default=None)
    return _unpacked(read(best.start, best.size), best) if best else None


def as_text(image: bytes) -> str:
    return image.partition(b"\0")[0].decode("latin-1")


def no_ptx(gpu: int) -> str:
    return f"it has no PTX for this GPU; build it with `laneprobe cc`, or with nvcc -lineinfo -arch=sm_{gpu}"


def _runs_on(entry: FatbinEntry, gpu: int) -> bool:
    return entry.capability == gpu if entry.rank == 2 else not entry.rank or entry.capability // 10 == gpu // 10


def _unpacked(data: bytes, entry: FatbinEntry) -> bytes:
    if not entry.flags & (_LZ4 | _ZSTD):
        return data
    import pyarrow

    try:
        if entry.unpacked_size > _MOST_BYTES:
            raise ValueError("it is too large")
        codec = "zstd" if entry.flags & _ZSTD else "lz4_raw"
        return bytes(pyarrow.decompress(data, entry.unpacked_size, codec, asbytes=True))
    except (OSError, ValueError, pyarrow.ArrowException) as error:
        raise LaneprobeError(f"its PTX cannot be unpacked: {error}") from None
