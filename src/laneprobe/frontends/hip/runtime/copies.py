"""HIP's own forms of copies and fills. The addresses say where the memory is, so the direction is only checked."""

from collections.abc import Sequence
from typing import Literal

from laneprobe.frontends.hip.runtime.layouts import CONSTANTS, STRUCTURES
from laneprobe.frontends.hip.runtime.modules import Modules
from laneprobe.frontends.hip.runtime.status import HipStatus
from laneprobe.frontends.native.process import Process
from laneprobe.frontends.native.stub.arrays import Arrays
from laneprobe.frontends.native.stub.calls import Int, Ordinal, Part, Unsigned, api
from laneprobe.frontends.native.stub.copies import NO_ARRAYS, Box, Copies, Mover, Overrun
from laneprobe.frontends.native.stub.status import Refusal, Status, require
from laneprobe.measurements.host_copies import HostOverrun

_DIRECTION, _TYPE = CONSTANTS["hipMemcpy"], CONSTANTS["hipMemoryType"]


class HipCopies(Copies):
    if_pitch_is_short, array_type = HipStatus.InvalidPitchValue, _TYPE["Array"]

    @api("hipMemcpy", "hipMemcpyAsync", "hipMemcpyWithStream")
    def copy_directed(self, to: int, source: int, size: int, direction: Int) -> None:
        _check(direction)
        self.copy(to, source, size)

    @api("hipMemcpyPeer", "hipMemcpyPeerAsync")
    def copy_to_peer(self, to: int, device: Ordinal, source: int, peer: Ordinal, size: int) -> None:
        self.copy(to, source, size)

    @api("hipMemcpy2D", "hipMemcpy2DAsync")
    def copy_rows(self, to: int, pitch: int, source: int, step: int, width: int, height: int, direction: Int) -> None:
        _check(direction)
        require(width <= min(pitch, step), HipStatus.InvalidPitchValue)
        self._copy(Box(to, pitch), Box(source, step), width, height)

    @api("hipMemcpy3D", "hipMemcpy3DAsync")
    def copy_volume(self, parameters: int) -> None:
        given = self._structure(parameters, STRUCTURES["hipMemcpy3DParms"])
        _check(given["kind"])
        # With an array, the width and the positions in arrays count its texels.
        texel = self._texel_bytes(array) if (array := given["srcArray"] or given["dstArray"]) else 1
        extent, boxes = (given["extent"][0] * texel, *given["extent"][1:]), []
        for side in ("dst", "src"):
            (start, pitch, _, rows), (x, y, z) = given[f"{side}Ptr"], given[f"{side}Pos"]
            if array := given[f"{side}Array"]:
                boxes.append(self._in_array(array, (x * texel, y, z), extent))
            else:
                boxes.append(Box(start, pitch, rows).moved(x, y, z))
        self._copy(boxes[0], boxes[1], *extent)

    def _texel_bytes(self, array: int) -> int:
        raise Refusal(Status.NotSupported, NO_ARRAYS)

    @api("hipMemcpyParam2D", "hipMemcpyParam2DAsync", "hipDrvMemcpy2DUnaligned")
    def copy_described_rows(self, parameters: int) -> None:
        self._copy_described(parameters, STRUCTURES["hip_Memcpy2D"])

    @api("hipDrvMemcpy3D", "hipDrvMemcpy3DAsync")
    def copy_described_volume(self, parameters: int) -> None:
        self._copy_described(parameters, STRUCTURES["HIP_MEMCPY3D"])

    @api("hipMemset3D", "hipMemset3DAsync")
    def fill_volume(self, to: int, pitch: int, rows: int, value: Unsigned, width: int, height: int, depth: int) -> None:
        self._fill(Box(to, pitch, rows), value, 1, width, height, depth)


class ArrayCopies(HipCopies):
    """The copies on the emulator, whose arrays are plain memory."""

    def __init__(self, process: Process, mover: Mover, arrays: Arrays) -> None:
        super().__init__(process, mover)
        self._arrays = arrays

    def _texel_bytes(self, array: int) -> int:
        texels = self._arrays.find(array).texels
        return texels.channels * texels.channel_bytes

    def _in_array(self, handle: int, corner: Sequence[int], extent: Sequence[int]) -> Box:
        if not handle:
            raise Refusal(Status.NotSupported, NO_ARRAYS)
        return self._arrays.part(handle, corner, extent)

    @api("hipMemcpy2DToArray", "hipMemcpy2DToArrayAsync")
    def copy_rows_to_array(
        self, array: int, x: int, y: int, source: int, pitch: int, width: int, height: int, direction: Int
    ) -> None:
        _check(direction)
        self._copy(self._in_array(array, (x, y, 0), (width, height, 1)), Box(source, pitch or width), width, height)

    @api("hipMemcpy2DFromArray", "hipMemcpy2DFromArrayAsync")
    def copy_rows_from_array(
        self, to: int, pitch: int, array: int, x: int, y: int, width: int, height: int, direction: Int
    ) -> None:
        _check(direction)
        self._copy(Box(to, pitch or width), self._in_array(array, (x, y, 0), (width, height, 1)), width, height)

    @api("hipMemcpyToArray")
    def copy_to_array(self, array: int, x: int, y: int, source: int, size: int, direction: Int) -> None:
        self.copy_directed(self._in_array(array, (x, y, 0), (0, 0, 0)).start, source, size, direction)

    @api("hipMemcpyFromArray")
    def copy_from_array(self, to: int, array: int, x: int, y: int, size: int, direction: Int) -> None:
        self.copy_directed(to, self._in_array(array, (x, y, 0), (0, 0, 0)).start, size, direction)


class SymbolCopies(Part):
    def __init__(self, process: Process, copies: HipCopies, modules: Modules) -> None:
        super().__init__(process)
        self._copies, self._modules = copies, modules

    @api("hipMemcpyToSymbol", "hipMemcpyToSymbolAsync")
    def copy_to_symbol(self, symbol: int, source: int, size: int, offset: int, direction: Int) -> None:
        self._copies.copy_directed(self._within(symbol, size, offset, "write"), source, size, direction)

    @api("hipMemcpyFromSymbol", "hipMemcpyFromSymbolAsync")
    def copy_from_symbol(self, to: int, symbol: int, size: int, offset: int, direction: Int) -> None:
        self._copies.copy_directed(to, self._within(symbol, size, offset, "read"), size, direction)

    def _within(self, symbol: int, size: int, offset: int, direction: Literal["read", "write"]) -> int:
        variable = self._modules.variable(symbol)
        if offset + size > variable.size:
            raise Overrun(HostOverrun(direction, offset, size, variable.size))
        return variable.address + offset


def _check(direction: int) -> None:
    require(direction in _DIRECTION.values(), HipStatus.InvalidMemcpyDirection)
