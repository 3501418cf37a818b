"""HIP's side of measuring a program's graphs on a GPU."""

from collections.abc import Callable

from laneprobe.engines.recipe import Call
from laneprobe.errors import LaneprobeError
from laneprobe.frontends.hip.interposer.launch import HipLaunchCall, call_for
from laneprobe.frontends.hip.interposer.runtime import RemoteRuntime
from laneprobe.frontends.hip.runtime.layouts import CONSTANTS, STRUCTURES
from laneprobe.frontends.native.graph_copy import GraphRuntime, KernelNode
from laneprobe.recording.recorder import KernelInfo

_PARAMETERS, _HIP = STRUCTURES["hipKernelNodeParams"], CONSTANTS["hip"]


class HipGraphRuntime(GraphRuntime):
    prefix, title = "hip", "a HIP graph"
    other_types = _HIP["GraphNodeTypeMemcpyFromSymbol"], _HIP["GraphNodeTypeMemcpyToSymbol"]

    def __init__(
        self,
        runtime: RemoteRuntime,
        is_of_module: Callable[[int], bool | None],
        info: Callable[[int], KernelInfo],
    ) -> None:
        """`is_of_module` tells a `hipFunction_t` from a kernel's handle on the host, or gives None."""
        self._runtime, self._is_of_module, self._info = runtime, is_of_module, info
        self._cooperative: set[int] = set()
        self._unrepeatable: set[int] = set()

    def note_captured(self, call: HipLaunchCall) -> None:
        """Keeps what a node's parameters do not say of the launch that made it."""
        if call.is_cooperative:
            self._cooperative.add(call.function)
        is_ragged = any(threads % max(size, 1) for threads, size in zip(call.threads, call.block, strict=True))
        if is_ragged or call.obstacle or any(call.events_and_flags[:2]):
            self._unrepeatable.add(call.function)

    def status(self, name: str, *arguments: int | bytearray) -> int:
        return self._runtime.status(name, *arguments)

    def function(self, name: str) -> int:
        return self._runtime.function(name)

    def edges(self, graph: int) -> list[tuple[int, ...]]:
        return self.listed("GraphGetEdges", graph, 2)

    def kernel(self, node: int) -> KernelNode:
        given = _PARAMETERS.unpack(self.query("GraphKernelNodeGetParams", node, size=_PARAMETERS.size))
        self.status("hipGraphKernelNodeGetAttribute", node, _HIP["LaunchAttributeCooperative"], value := bytearray(64))
        function, values = given["func"], given["kernelParams"]
        shape = given["gridDim"], given["blockDim"], given["sharedMemBytes"]
        is_cooperative = any(value[:4]) or function in self._cooperative
        return KernelNode(function, *shape, values, 0 if values else given["extra"], is_cooperative)

    def info(self, kernel: KernelNode) -> KernelInfo:
        return self._info(kernel.function)

    def launch(self, kernel: KernelNode, stream: int) -> Call:
        function, grid, block, shared_bytes, values, extra, is_cooperative, *_ = kernel
        if (is_of_module := self._is_of_module(function)) is None:
            raise LaneprobeError("laneprobe did not see its code being loaded")
        if function in self._unrepeatable or (extra and (is_cooperative or not is_of_module)):
            raise LaneprobeError("its node of a HIP graph holds more than a launch can, such as events")
        call = HipLaunchCall(function, grid, block, shared_bytes, stream, values, extra, is_cooperative=is_cooperative)
        if is_of_module:
            name, words = call_for(call, function, values)
            return Call(name, (*words[:10], extra))
        sizes = grid[0] | grid[1] << 32, grid[2], block[0] | block[1] << 32, block[2]
        name = "hipLaunchCooperativeKernel" if is_cooperative else "hipLaunchKernel"
        return Call(name, (function, *sizes, values, shared_bytes, stream))
