"""The CUDA driver's side of measuring a program's graphs on a GPU."""

import struct
from collections.abc import Callable
from ctypes import c_ubyte, c_void_p

from laneprobe.drivers import cuda
from laneprobe.engines.recipe import Call
from laneprobe.errors import LaneprobeError
from laneprobe.frontends.cuda.driver.layouts import STRUCTURES
from laneprobe.frontends.cuda.launch import CLUSTER, COOPERATIVE, configuration_of
from laneprobe.frontends.cuda.remote_driver import RemoteLink
from laneprobe.frontends.native.graph_copy import GraphRuntime, KernelNode
from laneprobe.recording.recorder import KernelInfo

_PARAMETERS, _DEVICE_UPDATABLE = STRUCTURES["CUDA_KERNEL_NODE_PARAMS"], 13
_SYMBOLS = {"cuEventCreateWithFlags": "cuEventCreate", "cuEventDestroy": "cuEventDestroy_v2"}


class CudaGraphRuntime(GraphRuntime):
    prefix, title = "cu", "a CUDA graph"

    def __init__(
        self,
        link: RemoteLink,
        known_handle: Callable[[int, int], int],
        info: Callable[[int], KernelInfo],
    ) -> None:
        """`known_handle` gives the handle under which the helper knows a node's function and kernel."""
        self._link, self._known_handle, self._info = link, known_handle, info

    def status(self, name: str, *arguments: int | bytearray) -> int:
        passed = [c_void_p(it) if isinstance(it, int) else (c_ubyte * len(it)).from_buffer(it) for it in arguments]
        return cuda.status_of(_SYMBOLS.get(name, name), *passed)

    def function(self, name: str) -> int:
        return self._link.address_of(name)

    def edges(self, graph: int) -> list[tuple[int, ...]]:
        """An edge's data can only let a node start earlier, so it is not needed."""
        return self.listed("GraphGetEdges_v2", graph, 3)

    def kernel(self, node: int) -> KernelNode:
        given = _PARAMETERS.unpack(self.query("GraphKernelNodeGetParams_v2", node, size=_PARAMETERS.size))
        function, x, y, z, width, height, depth, shared_bytes, values, extra, kernel, context = given.values()
        if self._attribute(node, _DEVICE_UPDATABLE)[0]:
            raise LaneprobeError("kernels may update its nodes")
        cluster = self._attribute(node, CLUSTER)
        return KernelNode(
            self._known_handle(function, kernel),
            (x, y, z),
            (width, height, depth),
            shared_bytes,
            values,
            0 if values else extra,
            bool(self._attribute(node, COOPERATIVE)[0]),
            cluster if max(cluster) > 1 else None,
            context,
        )

    def _attribute(self, node: int, attribute: int) -> tuple[int, int, int]:
        """Zeros, if the driver does not have it."""
        self.status("cuGraphKernelNodeGetAttribute", node, attribute, value := bytearray(64))
        x, y, z = struct.unpack_from("<3I", value)
        return x, y, z

    def info(self, kernel: KernelNode) -> KernelInfo:
        return self._info(kernel.function)

    def launch(self, kernel: KernelNode, stream: int) -> Call:
        if kernel.context and kernel.context != self.number("StreamGetCtx", stream):
            raise LaneprobeError("its graph was launched in a stream of another GPU or context")
        return Call(
            "cuLaunchKernelEx", [configuration_of(kernel, stream), kernel.function, kernel.values, kernel.extra]
        )
