"""The tensor maps that a program's driver has encoded, each with the emulator's own form of it, for replays."""

import struct
from collections.abc import Sequence
from contextlib import suppress

from laneprobe.frontends.native.process import Process
from laneprobe.isa.nvidia.tensor_map import TensorMapError, encode_tiled

_BYTES, _ALIGNMENT, _MOST_KEPT = 128, 64, 4096
_CLEARED_BYTE = 10
"""CUTLASS clears one of its bits after the driver has written it."""
_INT = 0xFFFFFFFF


class TensorMaps:
    def __init__(self, program: Process) -> None:
        self._program, self._emulators = program, dict[bytes, bytes]()

    def note(self, words: Sequence[int]) -> None:
        """Takes the arguments of a call of `cuTensorMapEncodeTiled` that has just succeeded."""
        out, data_type, rank, address, *lists = words[:8]
        rank &= _INT
        layouts = f"<{rank}Q", f"<{rank - 1}Q", f"<{rank}I", f"<{rank}I"
        shape = (self._numbers(at, layout) for at, layout in zip(lists, layouts, strict=True))
        with suppress(TensorMapError):
            own = encode_tiled(data_type & _INT, address, *shape, *(mode & _INT for mode in words[8:12]))  # type: ignore[arg-type]
            self._emulators[_key(self._program.read(out, _BYTES))] = own
        if len(self._emulators) > _MOST_KEPT:
            del self._emulators[next(iter(self._emulators))]

    def translated(self, argument: bytes) -> bytes:
        """An argument with the emulator's form of each map in it."""
        result = bytearray(argument)
        for at in range(0, len(argument) - _BYTES + 1, _ALIGNMENT):
            if own := self._emulators.get(_key(argument[at : at + _BYTES])):
                result[at : at + _BYTES] = own
        return bytes(result)

    def _numbers(self, address: int, layout: str) -> Sequence[int]:
        size = struct.calcsize(layout)
        return struct.unpack(layout, self._program.read(address, size)) if size else ()


def _key(tensor_map: bytes) -> bytes:
    return bytes(tensor_map[:_CLEARED_BYTE] + tensor_map[_CLEARED_BYTE + 1 :])
