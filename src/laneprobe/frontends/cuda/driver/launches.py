"""The driver's ways to launch a kernel. Each is checked as the real driver checks it, and then run to its end."""

import math
from collections.abc import Sequence

from laneprobe.engines.sink import Grid
from laneprobe.errors import LaneprobeError
from laneprobe.frontends.cuda.driver.binary import Function
from laneprobe.frontends.cuda.driver.context import ContextCalls
from laneprobe.frontends.cuda.driver.functions import CLUSTER_SIZES, Functions
from laneprobe.frontends.cuda.driver.kernels import Kernels
from laneprobe.frontends.cuda.driver.layouts import CONSTANTS
from laneprobe.frontends.cuda.driver.modules import Modules
from laneprobe.frontends.cuda.launch import CudaLaunchCall, argument_values, read_launch
from laneprobe.frontends.native.process import Process
from laneprobe.frontends.native.stub.calls import Part, Unsigned, api
from laneprobe.frontends.native.stub.graph import Kernel
from laneprobe.frontends.native.stub.heap import Heap
from laneprobe.frontends.native.stub.runner import Runner
from laneprobe.frontends.native.stub.status import Status, Unfit, require
from laneprobe.frontends.native.stub.streams import Streams
from laneprobe.targets.names import roomier_targets

_INVALID_CLUSTER = CONSTANTS["CUDA_ERROR_"]["INVALID_CLUSTER_SIZE"]
_PORTABLE_CLUSTER = 8


class Launches(Part):
    def __init__(
        self, process: Process, heap: Heap, context: ContextCalls, modules: Modules, functions: Functions,
        streams: Streams, runner: Runner,
    ) -> None:  # fmt: skip
        super().__init__(process)
        self._context, self._modules, self._functions, self._streams = context, modules, functions, streams
        self._runner, self._kernels = runner, Kernels(heap, functions, runner)

    @api("cuLaunchKernel")
    def launch(
        self, function: int, x: Unsigned, y: Unsigned, z: Unsigned, width: Unsigned, height: Unsigned, depth: Unsigned,
        dynamic_bytes: Unsigned, stream: int, values: int, extra: int,
    ) -> None:  # fmt: skip
        self._launch("cuLaunchKernel", (function, x, y, z, width, height, depth, dynamic_bytes, stream, values, extra))

    @api("cuLaunchCooperativeKernel")
    def launch_cooperative(
        self, function: int, x: Unsigned, y: Unsigned, z: Unsigned, width: Unsigned, height: Unsigned, depth: Unsigned,
        dynamic_bytes: Unsigned, stream: int, values: int,
    ) -> None:  # fmt: skip
        words = function, x, y, z, width, height, depth, dynamic_bytes, stream, values
        self._launch("cuLaunchCooperativeKernel", words)

    @api("cuLaunchKernelEx")
    def launch_configured(self, configuration: int, function: int, values: int, extra: int) -> None:
        require(configuration)
        self._launch("cuLaunchKernelEx", (configuration, function, values, extra))

    def _launch(self, name: str, words: Sequence[int]) -> None:
        call = read_launch(self._process, name, words)
        function = self._modules.function(call.kernel)
        with self._runner.attempt(function.symbol, call.grid):
            kernel = self.read(call)
            call = call._replace(cluster=self._cluster(function, call))
            self._streams.check(call.stream)
            if not self._streams.captures.takes(call.stream, kernel):
                self._kernels.run(function, call, kernel.values, self._context.stack)

    def read(self, call: CudaLaunchCall) -> Kernel:
        """A launch that has passed its checks, with a copy of its arguments."""
        function = self._modules.function(call.kernel)
        self._check(function, call)
        try:
            values = argument_values(self._process, call, function.module.code.parameters)
        except LaneprobeError as error:
            raise Unfit(Status.InvalidValue, str(error)) from None
        return Kernel(call.kernel, call.grid, call.block, call.dynamic_bytes, values, call.is_cooperative, call.cluster)

    def replay(self, node: Kernel) -> None:
        function = self._modules.function(node.function)
        shape = node.grid, node.block, node.shared_bytes
        call = CudaLaunchCall("", (), node.function, *shape, is_cooperative=node.is_cooperative, cluster=node.cluster)
        with self._runner.attempt(function.symbol, call.grid):
            call = call._replace(cluster=self._cluster(function, call))
            self._kernels.run(function, call, node.values, self._context.stack)

    def _check(self, function: Function, call: CudaLaunchCall) -> None:
        gpu, own, threads = self._functions.gpu, self._functions.attributes(function), math.prod(call.block)
        if not threads or 0 in call.grid:
            raise Unfit(Status.InvalidValue, "its grid or its block is empty")
        if threads > gpu["MAX_THREADS_PER_BLOCK"]:
            raise Unfit(
                Status.InvalidValue, f"a block of {threads:,} threads is larger than {gpu['MAX_THREADS_PER_BLOCK']:,}"
            )
        for what, sizes in (("grid", call.grid), ("block", call.block)):
            for axis, size in zip("xyz", sizes, strict=True):
                if size > (most := gpu[f"MAX_{what}_DIM_{axis}".upper()]):
                    raise Unfit(Status.InvalidValue, f"its {what} is {size:,} along {axis}, which allows {most:,}")
        if call.dynamic_bytes > (room := own["MAX_DYNAMIC_SHARED_SIZE_BYTES"]):
            wish = f"it asks for {call.dynamic_bytes:,} bytes of dynamic shared memory"
            others = roomier_targets(call.dynamic_bytes + own["SHARED_SIZE_BYTES"], self._functions.target, "nvidia")
            raise Unfit(Status.InvalidValue, f"{wish}, and its MaxDynamicSharedMemorySize is {room:,}{others}")
        if (exact := function.directive("reqntid")) and (*exact, 1, 1)[:3] != call.block:
            raise Unfit(Status.InvalidValue, f"the kernel requires blocks of {' x '.join(map(str, exact))} threads")
        if (bounds := function.directive("maxntid")) and threads > math.prod(bounds):
            raise Unfit(Status.InvalidValue, f"the kernel's launch bounds allow {math.prod(bounds):,} threads")
        if threads > (most := own["MAX_THREADS_PER_BLOCK"]):
            raise Unfit(Status.LaunchOutOfResources, f"its {own['NUM_REGS']} registers allow {most:,} threads")
        if call.is_cooperative and math.prod(call.grid) > self._resident(function, call):
            raise Unfit(Status.CooperativeLaunchTooLarge, "the GPU cannot hold all of its blocks at once")

    def _resident(self, function: Function, call: CudaLaunchCall) -> int:
        each = self._functions.resident_blocks(function, math.prod(call.block), call.dynamic_bytes)
        return each * self._functions.target.compute_units

    def _largest_cluster(self, function: Function) -> int:
        if not self._functions.gpu["CLUSTER_LAUNCH"]:
            return 1
        return _PORTABLE_CLUSTER * (2 if function.settings.get("NON_PORTABLE_CLUSTER_SIZE_ALLOWED") else 1)

    def _cluster(self, function: Function, call: CudaLaunchCall) -> Grid:
        own = self._functions.attributes(function)
        x, y, z = (own.get(name, 0) for name in CLUSTER_SIZES)
        if x and call.cluster not in (None, (x, y, z)):
            raise Unfit(_INVALID_CLUSTER, f"the kernel requires clusters of {x} x {y} x {z} blocks")
        cluster = call.cluster or (x or 1, y or 1, z or 1)
        if 0 in cluster or any(blocks % size for blocks, size in zip(call.grid, cluster, strict=True)):
            raise Unfit(_INVALID_CLUSTER, "its grid is no whole number of clusters")
        if math.prod(cluster) > (most := self._largest_cluster(function)):
            raise Unfit(_INVALID_CLUSTER, f"a cluster of {math.prod(cluster)} blocks is larger than {most}")
        return cluster

    @api("cuOccupancyMaxPotentialClusterSize")
    def largest_cluster(self, out: int, function: int) -> None:
        self._give(out, "i", self._largest_cluster(self._modules.function(function)))

    @api("cuOccupancyMaxActiveClusters")
    def active_clusters(self, out: int, function: int, configuration: int) -> None:
        """A GPU may hold a few less, as a cluster's multiprocessors must be neighbours."""
        require(configuration)
        found = self._modules.function(function)
        call = read_launch(self._process, "cuLaunchKernelEx", (configuration, function, 0, 0))
        require(math.prod(call.block))
        self._give(out, "i", self._resident(found, call) // math.prod(self._cluster(found, call)))
