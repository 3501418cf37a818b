"""One AMD code object: its kernels with their metadata and descriptors, its variables, and its image in memory."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

from laneprobe.errors import LaneprobeError
from laneprobe.isa.demangler import demangled
from laneprobe.isa.elf import OBJECT, Damaged, Elf, Symbol, reading

INSTALL = "pip install pyelftools msgpack rocm-llvm-python"
_AMDGPU, _SHARED_OBJECT, METADATA_NOTE = 224, 3, 32
_MOST_PADDING = 1 << 16
_LARGEST_COUNT = 1 << 20
"""Far more bytes of arguments or of a lane's scratch than any GPU gives."""
_LARGEST_FIELDS = {"user_sgpr_kernarg_preload_length": 32, "system_vgpr_workitem_id": 2}
# EF_AMDGPU_MACH. Hand-written metadata may not name the target, but the header does.
_PROCESSORS = {
    0x2C: "gfx900", 0x2F: "gfx906", 0x30: "gfx908", 0x3F: "gfx90a", 0x40: "gfx940", 0x4B: "gfx941", 0x4C: "gfx942",
    0x4F: "gfx950", 0x36: "gfx1030", 0x41: "gfx1100", 0x46: "gfx1101", 0x47: "gfx1102", 0x43: "gfx1150",
    0x4A: "gfx1151", 0x48: "gfx1200", 0x4E: "gfx1201", 0x51: "gfx9-generic", 0x5F: "gfx9-4-generic",
    0x33: "gfx1010", 0x34: "gfx1011", 0x35: "gfx1012", 0x42: "gfx1013", 0x37: "gfx1031", 0x38: "gfx1032",
    0x39: "gfx1033", 0x3E: "gfx1034", 0x3D: "gfx1035", 0x45: "gfx1036", 0x44: "gfx1103", 0x55: "gfx1152",
    0x58: "gfx1153", 0x52: "gfx10-1-generic", 0x53: "gfx10-3-generic", 0x54: "gfx11-generic", 0x59: "gfx12-generic",
}  # fmt: skip
# The first bit of each field in the descriptor's 64 bytes and its width, by the name of its `.amdhsa_` directive.
_RSRC1, _RSRC2, _PROPERTIES, _PRELOAD = 384, 416, 448, 464
_FIELDS = {
    "group_segment_fixed_size": (0, 32),
    "private_segment_fixed_size": (32, 32),
    "kernarg_size": (64, 32),
    "float_round_mode_32": (_RSRC1 + 12, 2),
    "float_round_mode_16_64": (_RSRC1 + 14, 2),
    "float_denorm_mode_32": (_RSRC1 + 16, 2),
    "float_denorm_mode_16_64": (_RSRC1 + 18, 2),
    "dx10_clamp": (_RSRC1 + 21, 1),
    "ieee_mode": (_RSRC1 + 23, 1),
    "fp16_overflow": (_RSRC1 + 26, 1),
    "enable_private_segment": (_RSRC2, 1),
    "user_sgpr_count": (_RSRC2 + 1, 5),
    "system_sgpr_workgroup_id_x": (_RSRC2 + 7, 1),
    "system_sgpr_workgroup_id_y": (_RSRC2 + 8, 1),
    "system_sgpr_workgroup_id_z": (_RSRC2 + 9, 1),
    "system_sgpr_workgroup_info": (_RSRC2 + 10, 1),
    "system_vgpr_workitem_id": (_RSRC2 + 11, 2),
    "user_sgpr_private_segment_buffer": (_PROPERTIES, 1),
    "user_sgpr_dispatch_ptr": (_PROPERTIES + 1, 1),
    "user_sgpr_queue_ptr": (_PROPERTIES + 2, 1),
    "user_sgpr_kernarg_segment_ptr": (_PROPERTIES + 3, 1),
    "user_sgpr_dispatch_id": (_PROPERTIES + 4, 1),
    "user_sgpr_flat_scratch_init": (_PROPERTIES + 5, 1),
    "user_sgpr_private_segment_size": (_PROPERTIES + 6, 1),
    "uses_dynamic_stack": (_PROPERTIES + 11, 1),
    "user_sgpr_kernarg_preload_length": (_PRELOAD, 7),
    "user_sgpr_kernarg_preload_offset": (_PRELOAD + 7, 9),
}
# R_AMDGPU_ABS32_LO, ABS32_HI, ABS64, ABS32 and RELATIVE64: the bytes written, and the bits shifted out first.
_RELOCATIONS = {1: (4, 0), 2: (4, 32), 3: (8, 0), 6: (4, 0), 13: (8, 0)}
_RELATIVE, _ABSOLUTE_SECTION = 13, 0xFFF1


class Kernarg(NamedTuple):
    offset: int
    size: int
    kind: str
    """The code object's `value_kind`: `by_value`, `global_buffer`, `hidden_block_count_x` and so on."""
    name: str = ""
    """Most compilers leave it out."""


class DeviceVariable(NamedTuple):
    address: int
    size: int


@dataclass(frozen=True)
class KernelEntry:
    symbol: str
    """The name that HIP's calls use, mangled if it is C++."""
    address: int
    """Of its code. Like all addresses here, it counts from the start of the image."""
    descriptor: Mapping[str, int]
    """By the names of its `.amdhsa_` directives."""
    arguments: tuple[Kernarg, ...]
    metadata: Mapping[str, Any]
    """All of it, with keys such as `.max_flat_workgroup_size` and `.vgpr_count`."""

    @cached_property
    def name(self) -> str:
        return demangled(self.symbol)

    @property
    def explicit_arguments(self) -> list[Kernarg]:
        return [argument for argument in self.arguments if not argument.kind.startswith("hidden_")]


def optional(module: str) -> ModuleType:
    """A module of the extra `[hip]`."""
    try:
        return import_module(module)
    except ImportError as error:
        raise LaneprobeError(f"reading HIP programs needs the module {error.name}: {INSTALL}") from None


def target_id(elf: Elf, name: str) -> str:
    if elf.machine != _AMDGPU:
        raise Damaged(f"the device code of {name} is an ELF file for another machine, not an AMD code object")
    processor = _PROCESSORS.get(elf.flags & 0xFF, f"the AMD processor number {elf.flags & 0xFF:#x}")
    settings = (("sramecc", elf.flags >> 10 & 3), ("xnack", elf.flags >> 8 & 3)) if elf.abi_version >= 2 else ()
    return processor + "".join(f":{feature}{'-+'[state - 2]}" for feature, state in settings if state >= 2)


class CodeObject:
    def __init__(self, data: bytes, name: str = "the program") -> None:
        """`name` says in errors where it is from."""
        self.name, self.what = name, f"the device code of {name}"
        self._kernels: dict[str, KernelEntry] = {}
        with reading(self.what):
            self.elf = Elf(data)
            self.target = target_id(self.elf, name)
            self.version: int = self.elf.abi_version + 2
            if not 4 <= self.version <= 6:
                raise LaneprobeError(f"{self.what} is a code object of version {self.version}; laneprobe reads 4 to 6")
            if self.elf.kind != _SHARED_OBJECT:
                raise LaneprobeError(f"{self.what} is not linked, so it cannot be loaded")
            self.size = max(segment.address + segment.size for segment in self.elf.segments)
            """Of the image in memory."""
            if all(abs(self.size - section.address - section.size) > _MOST_PADDING for section in self.elf.sections):
                raise ValueError("the last segment ends where no section does")

    @property
    def processor(self) -> str:
        return self.target.partition(":")[0]

    @cached_property
    def symbols(self) -> list[Symbol]:
        """The symbols that it defines."""
        with reading(self.what):
            return [symbol for symbol in dict.fromkeys(self.elf.symbols()) if symbol.section]

    @cached_property
    def kernel_symbols(self) -> list[str]:
        return list(self._metadata)

    @cached_property
    def entries(self) -> dict[int, str]:
        """Each kernel's symbol, by the address of its code."""
        with reading(self.what):
            return {self._entry(metadata): symbol for symbol, metadata in self._metadata.items()}

    def kernel(self, symbol: str) -> KernelEntry:
        if symbol not in self._metadata:
            raise LaneprobeError(f"{self.name} has no kernel named {demangled(symbol)}")
        if symbol not in self._kernels:
            with reading(self.what):
                self._kernels[symbol] = self._read_kernel(symbol, self._metadata[symbol])
        return self._kernels[symbol]

    @cached_property
    def variables(self) -> dict[str, DeviceVariable]:
        """By symbol: `__device__` and `__constant__` data, and the compiler's own, such as tables of virtuals."""
        descriptors = {metadata.get(".symbol") for metadata in self._metadata.values()}
        return {
            name: DeviceVariable(symbol.address, symbol.size)
            for name, symbol in self._objects.items()
            if name not in descriptors and symbol.address + symbol.size <= self.size
        }

    def pointers(self, base: int = 0) -> list[tuple[int, int, int]]:
        """The address, size and value of each word that relocation writes, for an image that starts at `base`."""
        words = []
        with reading(self.what):
            for address, kind, symbol, addend in (
                relocation for relocation in self.elf.relocations() if relocation.kind
            ):
                if kind not in _RELOCATIONS:
                    raise LaneprobeError(f"{self.what} has a relocation of type {kind}, which laneprobe cannot apply")
                if kind != _RELATIVE and not symbol.section:
                    raise LaneprobeError(f"{self.what} uses {demangled(symbol.name)}, which it does not define")
                size, shift = _RELOCATIONS[kind]
                if address + size > self.size:
                    raise ValueError("a relocation lies outside the image")
                value = base * (symbol.section != _ABSOLUTE_SECTION) + symbol.address + addend
                words.append((address, size, (value >> shift) % (1 << 8 * size)))
        return words

    @cached_property
    def _objects(self) -> dict[str, Symbol]:
        """Where a private one has the name of an exported one, that is the one."""
        ordered = sorted(self.symbols, key=lambda symbol: symbol.is_global)
        return {symbol.name: symbol for symbol in ordered if symbol.kind == OBJECT}

    @cached_property
    def _metadata(self) -> dict[str, dict[str, Any]]:
        """A library that is linked from assembly files has a note for each."""
        unpack = optional("msgpack").unpackb
        with reading(self.what):
            notes = [unpack(note, strict_map_key=False) for note in self.elf.notes(b"AMDGPU", METADATA_NOTE)]
            kernels = (kernel for note in notes for kernel in note.get("amdhsa.kernels") or ())
            return {kernel[".symbol"].removesuffix(".kd"): kernel for kernel in kernels}

    def _entry(self, metadata: Mapping[str, Any]) -> int:
        descriptor = self._objects[metadata[".symbol"]].address
        return int(descriptor + struct.unpack_from("<q", self.elf.at(descriptor, 64), 16)[0])

    def _read_kernel(self, symbol: str, metadata: Mapping[str, Any]) -> KernelEntry:
        bits = int.from_bytes(self.elf.at(self._objects[metadata[".symbol"]].address, 64), "little")
        descriptor = {name: bits >> first & (1 << width) - 1 for name, (first, width) in _FIELDS.items()}
        arguments = tuple(
            Kernarg(
                int(fields[".offset"]), int(fields[".size"]), str(fields[".value_kind"]), str(fields.get(".name", ""))
            )
            for fields in metadata.get(".args") or ()
        )
        counts = [metadata.get(name, 0) for name in (".max_flat_workgroup_size", ".vgpr_count", ".sgpr_count")]
        counts += [
            descriptor["private_segment_fixed_size"],
            *(number for kernarg in arguments for number in kernarg[:2]),
        ]
        is_sane = all(isinstance(count, int) and 0 <= count <= _LARGEST_COUNT for count in counts)
        if not is_sane or any(descriptor[name] > most for name, most in _LARGEST_FIELDS.items()):
            raise ValueError("a kernel asks for what no GPU has")
        descriptor |= {"next_free_vgpr": counts[1], "next_free_sgpr": counts[2]}
        return KernelEntry(symbol, self._entry(metadata), descriptor, arguments, metadata)
