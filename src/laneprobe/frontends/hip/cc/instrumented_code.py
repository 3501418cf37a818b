"""A second code object, of instrumented kernels, that is stored with their descriptions in a section of the first."""

import hashlib
import io
import pickle
import struct
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, is_dataclass
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any

from laneprobe import __version__
from laneprobe.engines.amd.rewrite import KernelProbes
from laneprobe.frontends.hip.device_code import INSTRUMENTED_SECTION
from laneprobe.isa.amd.code_object import CodeObject
from laneprobe.isa.elf import (
    ALLOCATED,
    DYNAMIC,
    PROGRAM_BITS,
    RELOCATION,
    RELOCATIONS,
    TAG,
    Elf,
    ElfSection,
)
from laneprobe.isa.elf import SECTION as SECTION_HEADER
from laneprobe.measurements.selection import BuildScope

_SOURCES = (
    "engines/amd/**/*.py", "engines/gpu/**/*.py", "measurements/*.py", "targets/*.py",
    "isa/llvm/*.py", "frontends/hip/cc/instrumented_code.py",
)  # fmt: skip
_PACKAGE = Path(__file__).parents[3]
NOT_INSTRUMENTED = "it has no instrumented copy, as it was not built with `laneprobe cc`"
_TABLE_AT, _COUNT_AT, _NAMES_AT = 0x28, 0x3C, 0x3E
_ABS64, _RELASZ = 3, 8


@dataclass
class InstrumentedCode:
    image: bytes = b""
    kernels: dict[str, KernelProbes] = field(default_factory=dict)
    """By the symbol of the original."""
    shared: list[str] = field(default_factory=list)
    """The original's variables that it uses."""
    obstacles: dict[str, str] = field(default_factory=dict)
    """Why a kernel has no instrumented copy."""
    scope: BuildScope = field(default_factory=BuildScope)
    obstacle: str = ""
    """Why none has."""
    unchecked: str = ""
    """Why a copy that has none of Sanitize's checks lacks them."""


def embedded_in(image: bytes, instrumented: InstrumentedCode) -> bytes:
    return with_section(image, INSTRUMENTED_SECTION, probes_version() + zlib.compress(pickle.dumps(instrumented, 5)))


def instrumented_code_of(code: CodeObject) -> InstrumentedCode:
    content = bytes(code.elf.section(INSTRUMENTED_SECTION) or b"")
    if not content:
        return InstrumentedCode(obstacle=NOT_INSTRUMENTED)
    if not content.startswith(probes_version()):
        return InstrumentedCode(
            obstacle="another version of laneprobe built it; build it again with this one's `laneprobe cc`"
        )
    try:
        instrumented: InstrumentedCode = _Reader(io.BytesIO(zlib.decompress(content[len(probes_version()) :]))).load()
    except (zlib.error, pickle.UnpicklingError):
        return InstrumentedCode(obstacle="its instrumented copy is damaged")
    return instrumented


@cache
def probes_version() -> bytes:
    """Probes and their host side must agree on every word of a workspace, and on every record."""
    digest = hashlib.sha256(__version__.encode())
    for path in sorted(path for pattern in _SOURCES for path in _PACKAGE.glob(pattern)):
        digest.update(path.read_bytes())
    return digest.digest()


class _Reader(pickle.Unpickler):
    """An unpickler that makes laneprobe's own records, and calls nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name) if module.startswith("laneprobe.") and "." not in name else None
        if not (isinstance(found, type) and (is_dataclass(found) or issubclass(found, tuple | Enum))):
            raise pickle.UnpicklingError(f"{module}.{name} is no record")
        return found


def with_section(image: bytes, name: str, content: bytes) -> bytes:
    """What a loader maps stays as it is, but for the header's pointer to the table of sections."""
    sections, (at,) = Elf(image).sections, struct.unpack_from("<H", image, _NAMES_AT)
    names = image[sections[at].offset :][: sections[at].size]
    sections.append(ElfSection(len(names), PROGRAM_BITS, 0, 0, len(image), len(content), 0, 0, 1, 0))
    names += name.encode() + b"\0"
    sections[at] = sections[at]._replace(offset=len(image) + len(content), size=len(names))
    grown = bytearray(image + content + names)
    grown += bytes(-len(grown) % 8)
    struct.pack_into("<Q", grown, _TABLE_AT, len(grown))
    struct.pack_into("<H", grown, _COUNT_AT, len(sections))
    return bytes(grown) + b"".join(SECTION_HEADER.pack(*section) for section in sections)


def bound(image: bytes, addresses: Mapping[str, int]) -> bytes:
    """The code object with these symbols at these addresses, and no relocation that would move them."""
    elf, edited, kept = Elf(image), bytearray(image), b""
    loaded = {at: section for at, section in enumerate(elf.sections) if section.flags & ALLOCATED}
    index = next((at for at, section in loaded.items() if section.kind == RELOCATIONS), None)
    if index is None:
        return image
    table = loaded[index]
    for at, (place, kind, symbol, addend) in enumerate(elf.relocations()):
        if kind == _ABS64 and symbol.name in addresses:
            home = next(section for section in loaded.values() if 0 <= place - section.address < section.size)
            struct.pack_into("<Q", edited, home.offset + place - home.address, addresses[symbol.name] + addend)
        else:
            kept += image[table.offset + at * RELOCATION.size :][: RELOCATION.size]
    edited[table.offset : table.offset + len(kept)] = kept
    (start,) = struct.unpack_from("<Q", image, _TABLE_AT)
    SECTION_HEADER.pack_into(edited, start + index * SECTION_HEADER.size, *table._replace(size=len(kept)))
    tags = next(section for section in loaded.values() if section.kind == DYNAMIC)
    for offset in range(tags.offset, tags.offset + tags.size, TAG.size):
        if TAG.unpack_from(image, offset)[0] == _RELASZ:
            TAG.pack_into(edited, offset, _RELASZ, len(kept))
    return bytes(edited)
