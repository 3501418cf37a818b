"""The CUDA driver's own structures and calls for the nodes of a graph."""

from collections.abc import Mapping
from typing import Any

from laneprobe.frontends.cuda.driver.launches import Launches
from laneprobe.frontends.cuda.driver.layouts import CONSTANTS, STRUCTURES
from laneprobe.frontends.cuda.launch import CudaLaunchCall
from laneprobe.frontends.native.stub.calls import api
from laneprobe.frontends.native.stub.graph import Copy, Kernel
from laneprobe.frontends.native.stub.graph_nodes import GraphNodes, node_calls, reads

_KERNEL = STRUCTURES["CUDA_KERNEL_NODE_PARAMS"]
_KERN = _KERNEL.fields["kern"][0]
"""The first version of the structure ends before this field."""


class CudaGraphNodes(GraphNodes[Launches]):
    fill_layout, allocation_layout = STRUCTURES["CUDA_MEMSET_NODE_PARAMS"], STRUCTURES["CUDA_MEM_ALLOC_NODE_PARAMS"]
    copy_layout, copy_call = STRUCTURES["CUDA_MEMCPY3D"], "cuMemcpy3D"

    @reads(*node_calls("Kernel", starts=("cu",)))
    def kernel(self, parameters: int) -> Kernel:
        function, x, y, z, width, height, depth, shared_bytes, values, extra = self._take(parameters, "Q7I2Q")
        function = function or self._take(parameters + _KERN, "Q")[0]
        shape = (x, y, z), (width, height, depth), shared_bytes
        return self._launches.read(CudaLaunchCall("", (), function, *shape, values=values, extra=extra))

    @api("cuGraphKernelNodeGetParams")
    def give_kernel(self, node: int, out: int) -> None:
        kernel = self._work(node, Kernel)
        shape = *kernel.grid, *kernel.block, kernel.shared_bytes
        self._give(out, "Q7I2Q", kernel.function, *shape, self._shown_values(kernel), 0)

    @api("cuGraphKernelNodeGetParams_v2")
    def give_kernel_of_library(self, node: int, out: int) -> None:
        self.give_kernel(node, out)
        self._give(out + _KERN, "2Q", self._work(node, Kernel).function, 0)

    @api("cuGraphKernelNodeCopyAttributes")
    def copy_attributes(self, to: int, source: int) -> None:
        self._copy_attributes(to, source)

    def _copy_fields(self, copy: Copy) -> Mapping[str, Any]:
        fields = dict(zip(("WidthInBytes", "Height", "Depth"), copy.extent, strict=True))
        for side, box in (("dst", copy.to), ("src", copy.source)):
            where = "Device" if self._memory.is_on_device(box.start) else "Host"
            fields |= {f"{side}MemoryType": CONSTANTS["CU_MEMORYTYPE_"][where.upper()], side + where: box.start}
            fields |= {f"{side}Pitch": box.pitch, f"{side}Height": box.rows}
        return fields
