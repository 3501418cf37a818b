"""HIP's own forms of copies and fills. The addresses say where the memory is, so the direction is only checked."""

from typing import Literal

from laneprobe.frontends.hip.runtime.layouts import CONSTANTS, STRUCTURES
from laneprobe.frontends.hip.runtime.modules import Modules
from laneprobe.frontends.hip.runtime.status import HipStatus
from laneprobe.frontends.native.process import Process
from laneprobe.frontends.native.stub.calls import Int, Ordinal, Part, Unsigned, api
from laneprobe.frontends.native.stub.copies import NO_ARRAYS, Box, Copies, Overrun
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
        if given["srcArray"] or given["dstArray"]:
            raise Refusal(Status.NotSupported, NO_ARRAYS)
        _check(given["kind"])
        boxes = []
        for side in ("dst", "src"):
            start, pitch, _, rows = given[f"{side}Ptr"]
            boxes.append(Box(start, pitch, rows).moved(*given[f"{side}Pos"]))
        self._copy(boxes[0], boxes[1], *given["extent"])

    @api("hipMemcpyParam2D", "hipMemcpyParam2DAsync", "hipDrvMemcpy2DUnaligned")
    def copy_described_rows(self, parameters: int) -> None:
        self._copy_described(parameters, STRUCTURES["hip_Memcpy2D"])

    @api("hipDrvMemcpy3D", "hipDrvMemcpy3DAsync")
    def copy_described_volume(self, parameters: int) -> None:
        self._copy_described(parameters, STRUCTURES["HIP_MEMCPY3D"])

    @api("hipMemset3D", "hipMemset3DAsync")
    def fill_volume(self, to: int, pitch: int, rows: int, value: Unsigned, width: int, height: int, depth: int) -> None:
        self._fill(Box(to, pitch, rows), value, 1, width, height, depth)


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
