"""Offload bundles, in which clang keeps one code object for each target, and the choice among those."""

import hashlib
import re
import struct
import zlib
from collections.abc import Iterable

from laneprobe.errors import LaneprobeError
from laneprobe.isa import elf
from laneprobe.isa.amd.code_object import CodeObject, target_id
from laneprobe.isa.elf import Damaged, Read, reading
from laneprobe.targets.names import rdna_warning

_PLAIN, _COMPRESSED = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"
# By version: the magic, version and method, the bundle's size from version 2 on, the size unpacked, and a hash.
_COMPRESSED_HEADERS = {1: struct.Struct("<4sHHI8s"), 2: struct.Struct("<4sHHII8s"), 3: struct.Struct("<4sHHQQ8s")}
_ZLIB, _ZSTD = 0, 1
_PAGE = 4096
_LONGEST_ID = 4096
_LARGEST_BUNDLE = 1 << 34
_GENERIC = {"gfx942": "gfx9-4-generic", "gfx950": "gfx9-4-generic"}
_USUAL_FEATURES = {"sramecc+", "xnack-"}
_TARGET = re.compile(r"-((?:gfx|amdgcnspirv).*)")


class MissingTarget(LaneprobeError):
    pass


def code_object(image: bytes, target: str, name: str = "the program") -> CodeObject:
    """The code for `target` in a bundle or a bare code object. `name` says in errors where the image is from."""
    found = code_objects(image, name)
    if (chosen := choose(found, target)) is None:
        held = f"it holds {', '.join(sorted(found))}" if found else "it holds no device code"
        sentences = f"{name} has no code for {target}: {held}", rdna_warning(sorted(found))
        raise MissingTarget(". ".join([*filter(None, sentences), f"Build it with --offload-arch={target}"]))
    return CodeObject(bytes(found[chosen]), name)


def code_objects(image: bytes, name: str = "the program") -> dict[str, memoryview]:
    """A bundle's code objects by target id, such as `gfx942:xnack-`."""
    with reading(f"the device code of {name}"):
        if image.startswith(elf.MAGIC):
            return {target_id(elf.Elf(image), name): memoryview(image)}
        if image.startswith(_COMPRESSED):
            image = _unpacked(image, name)
        found = {}
        for identifier, offset, size in _entries(_reader(image), name)[0]:
            if offset + size > len(image):
                raise ValueError("an entry lies past the end")
            if size and not identifier.startswith("host-"):
                target = _TARGET.search(identifier)
                found[target[1] if target else identifier] = memoryview(image)[offset : offset + size]
        return found


def choose(target_ids: Iterable[str], target: str) -> str | None:
    """The code object that runs best. A `target` that names no features takes any, but prefers the usual ones."""
    processor, *features = target.split(":")
    opposed = {feature[:-1] + ("-" if feature.endswith("+") else "+") for feature in features}
    ranked = []
    for identifier in target_ids:
        built_for, *needs = identifier.split(":")
        if built_for in (processor, _GENERIC.get(processor)) and opposed.isdisjoint(needs):
            unusual = set(needs) - set(features) - _USUAL_FEATURES
            ranked.append((built_for != processor, len(unusual), -len(needs), identifier))
    return min(ranked)[-1] if ranked else None


def image_size(read: Read, name: str = "the program") -> int:
    """The length of the bundle or code object that `read` gives. HIP's calls pass only its start."""
    with reading(f"the device code of {name}"):
        if (magic := read(0, 4)) == elf.MAGIC:
            return elf.elf_size(read)
        if magic != _COMPRESSED:
            entries, end = _entries(read, name)
            return max([end, *(offset + size for _, offset, size in entries)])
        header, method = _compressed_header(read, name)
        if header is not _COMPRESSED_HEADERS[1]:
            return int(header.unpack(read(0, header.size))[3])
        return _zlib_end(read, header.size) if method == _ZLIB else _zstd_end(read, header.size)


def fat_binaries(file: bytes, name: str = "the program") -> list[bytes]:
    """The bundles of a host's program, shared library or object file: one for each source, with zeros between."""
    with reading(name):
        section = bytes(elf.Elf(file).section(".hip_fatbin") or b"")
    at, found = 0, []
    while start := re.compile(rb"[^\0]").search(section, at):
        at = start.start() + max(image_size(_reader(section, start.start()), name), 1)
        found.append(section[start.start() : at])
    return found


def _reader(data: bytes, start: int = 0) -> Read:
    return lambda offset, size: data[start + offset : start + offset + size]


def _entries(read: Read, name: str) -> tuple[list[tuple[str, int, int]], int]:
    """The id, offset and size of each, and the end of their table."""
    if read(0, len(_PLAIN)) != _PLAIN:
        raise Damaged(f"the device code of {name} is neither an offload bundle nor an AMD code object")
    at, entries = len(_PLAIN) + 8, []
    for _ in range(*struct.unpack("<Q", read(len(_PLAIN), 8))):
        offset, size, length = struct.unpack("<3Q", read(at, 24))
        if not 0 < length < _LONGEST_ID:
            raise ValueError("an entry has no id")
        entries.append((read(at + 24, length).decode(), offset, size))
        at += 24 + length
    return entries, at


def _compressed_header(read: Read, name: str) -> tuple[struct.Struct, int]:
    version, method = struct.unpack("<HH", read(4, 4))
    if version not in _COMPRESSED_HEADERS or method not in (_ZLIB, _ZSTD):
        raise Damaged(
            f"the device code of {name} is compressed in format {version} with method {method}; "
            "laneprobe reads formats 1 to 3, with zlib or zstd"
        )
    return _COMPRESSED_HEADERS[version], method


def _unpacked(image: bytes, name: str) -> bytes:
    header, method = _compressed_header(_reader(image), name)
    *_, size, digest = header.unpack_from(image)
    if size > _LARGEST_BUNDLE:
        raise Damaged(f"the device code of {name} would unpack to {size:,} bytes, and laneprobe takes up to 16 GiB")
    packed = memoryview(image)[header.size : image_size(_reader(image), name)]
    try:
        bundle = zlib.decompressobj().decompress(packed, size + 1) if method == _ZLIB else _from_zstd(packed, size)
    except (zlib.error, OSError) as error:
        raise ValueError("it does not decompress") from error
    if len(bundle) != size or (any(digest) and digest != hashlib.md5(bundle, usedforsecurity=False).digest()[:8]):
        raise ValueError("it is not what was compressed")
    return bundle


def _from_zstd(packed: memoryview, size: int) -> bytes:
    # Imported late, as it takes longer than a small program runs.
    import pyarrow

    return bytes(pyarrow.decompress(packed, size, "zstd", asbytes=True))


def _zlib_end(read: Read, at: int) -> int:
    stream = zlib.decompressobj()
    while not stream.eof:
        if not (part := read(at, _PAGE)):
            raise ValueError("the stream has no end")
        try:
            stream.decompress(part)
        except zlib.error as error:
            raise ValueError("it does not decompress") from error
        at += len(part)
    return at - len(stream.unused_data)


def _zstd_end(read: Read, at: int) -> int:
    """Steps over the blocks of one frame, as RFC 8878 lays them out."""
    (flags,) = read(at + 4, 1)
    single_segment = flags >> 5 & 1
    at += 6 - single_segment + (0, 1, 2, 4)[flags & 3] + (single_segment, 2, 4, 8)[flags >> 6]
    while True:
        (block,) = struct.unpack("<I", read(at, 3) + b"\0")
        repeats_a_byte = block >> 1 & 3 == 1
        at += 3 + (1 if repeats_a_byte else block >> 3)
        if block & 1:
            return int(at + (flags & 4))
