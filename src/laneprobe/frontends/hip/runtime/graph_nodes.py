"""HIP's own structures and calls for the nodes of a graph."""

from collections.abc import Mapping
from typing import Any

from laneprobe.frontends.hip.runtime.kernels import LaunchConfig
from laneprobe.frontends.hip.runtime.launches import Launches
from laneprobe.frontends.hip.runtime.layouts import CONSTANTS, STRUCTURES
from laneprobe.frontends.native.stub.calls import Int, api
from laneprobe.frontends.native.stub.graph import Copy, Kernel, Work
from laneprobe.frontends.native.stub.graph_nodes import GraphNodes, node_calls, reads

_KERNEL, _HIP = STRUCTURES["hipKernelNodeParams"], ("hip",)


class HipGraphNodes(GraphNodes[Launches]):
    fill_layout, allocation_layout = STRUCTURES["hipMemsetParams"], STRUCTURES["hipMemAllocNodeParams"]
    copy_layout, copy_call = STRUCTURES["hipMemcpy3DParms"], "hipMemcpy3D"

    @reads(*node_calls("Kernel", starts=_HIP))
    def kernel(self, parameters: int) -> Kernel:
        given = self._structure(parameters, _KERNEL)
        shape = LaunchConfig(given["gridDim"], given["blockDim"], given["sharedMemBytes"])
        return self._launches.read(given["func"], shape, given["kernelParams"], given["extra"])

    @api("hipGraphKernelNodeGetParams")
    def give_kernel(self, node: int, out: int) -> None:
        kernel = self._work(node, Kernel)
        fields = {"func": kernel.function, "gridDim": kernel.grid, "blockDim": kernel.block}
        fields |= {"sharedMemBytes": kernel.shared_bytes, "kernelParams": self._shown_values(kernel)}
        self._give(out, f"{_KERNEL.size}s", _KERNEL.pack(fields))

    @api("hipGraphKernelNodeCopyAttributes")
    def copy_attributes(self, source: int, to: int) -> None:
        self._copy_attributes(to, source)

    @reads(*node_calls("Memcpy", ending="1D", starts=_HIP))
    def copy_bytes(self, to: int, source: int, size: int, direction: Int) -> Work:
        return self._copy("hipMemcpy", to, source, size, direction)

    @reads(*node_calls("Memcpy", ending="ToSymbol", starts=_HIP))
    def copy_to_symbol(self, symbol: int, source: int, size: int, offset: int, direction: Int) -> Work:
        return self._copy("hipMemcpyToSymbol", symbol, source, size, offset, direction)

    @reads(*node_calls("Memcpy", ending="FromSymbol", starts=_HIP))
    def copy_from_symbol(self, to: int, symbol: int, size: int, offset: int, direction: Int) -> Work:
        return self._copy("hipMemcpyFromSymbol", to, symbol, size, offset, direction)

    @reads(*node_calls("Memcpy", starts=("hipDrv",)))
    def copy_described(self, parameters: int) -> Work:
        return self._copy("hipDrvMemcpy3D", parameters)

    def _copy_fields(self, copy: Copy) -> Mapping[str, Any]:
        width, height, _ = copy.extent
        fields: dict[str, Any] = {"extent": copy.extent, "kind": CONSTANTS["hipMemcpy"]["Default"]}
        for side, box in (("dst", copy.to), ("src", copy.source)):
            fields[f"{side}Ptr"] = box.start, box.pitch or width, width, box.rows or height
        return fields
