"""HIP's ways to launch a kernel. Each is checked as a GPU's runtime checks it, and then run to its end."""

import math
from collections.abc import Callable, Mapping

from laneprobe.engines.sink import Grid
from laneprobe.frontends.hip.runtime.device import DeviceCalls
from laneprobe.frontends.hip.runtime.kernels import Kernels, LaunchConfig
from laneprobe.frontends.hip.runtime.layouts import CONSTANTS, STRUCTURES
from laneprobe.frontends.hip.runtime.modules import Modules
from laneprobe.frontends.hip.runtime.occupancy import most_threads, resident_blocks
from laneprobe.frontends.hip.runtime.status import HipStatus
from laneprobe.frontends.native.process import Process
from laneprobe.frontends.native.stub.calls import Part, Unsigned, api
from laneprobe.frontends.native.stub.graph import Kernel
from laneprobe.frontends.native.stub.heap import Heap
from laneprobe.frontends.native.stub.runner import Runner
from laneprobe.frontends.native.stub.status import Refusal, Status, Unfit, require
from laneprobe.frontends.native.stub.streams import Streams
from laneprobe.isa.amd.code_object import KernelEntry
from laneprobe.targets.amd_properties import MOST_THREADS
from laneprobe.targets.names import roomier_targets

_BUFFER_POINTER, _BUFFER_SIZE, _END = 1, 2, 3
_MANGLED = "_Z24hip{}ModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_"


def _dim3(xy: int, z: int) -> Grid:
    """A `dim3`, which is passed in two words."""
    return xy & 0xFFFFFFFF, xy >> 32, z


class Launches(Part):
    def __init__(
        self, process: Process, heap: Heap, device: DeviceCalls, modules: Modules, streams: Streams, runner: Runner
    ) -> None:
        super().__init__(process)
        self._device, self._modules, self._streams, self._runner = device, modules, streams, runner
        self._kernels = Kernels(heap, runner)

    @api("hipLaunchKernel")
    def launch(
        self, stub: int, grid: int, grid_z: Unsigned, block: int, block_z: Unsigned, values: int, lds: int, stream: int
    ) -> None:
        self._launch(stub, LaunchConfig(_dim3(grid, grid_z), _dim3(block, block_z), lds), stream, values)

    @api("hipLaunchCooperativeKernel")
    def launch_cooperative(
        self, stub: int, grid: int, grid_z: Unsigned, block: int, block_z: Unsigned, values: int, lds: Unsigned,
        stream: int,
    ) -> None:  # fmt: skip
        self._launch(stub, LaunchConfig(_dim3(grid, grid_z), _dim3(block, block_z), lds, True), stream, values)

    @api("hipExtLaunchKernel")
    def launch_timed(
        self, stub: int, grid: int, grid_z: Unsigned, block: int, block_z: Unsigned, values: int, lds: int, stream: int,
        start: int, end: int,
    ) -> None:  # fmt: skip
        self._between(start, end, stream, lambda: self.launch(stub, grid, grid_z, block, block_z, values, lds, stream))

    @api("hipLaunchKernelExC")
    def launch_configured(self, configuration: int, stub: int, values: int) -> None:
        given = self._structure(configuration, STRUCTURES["hipLaunchConfig_t"])
        shape = LaunchConfig(
            given["gridDim"], given["blockDim"], given["dynamicSmemBytes"], self._is_cooperative(given)
        )
        self._launch(stub, shape, given["stream"], values)

    @api("hipModuleLaunchKernel")
    def launch_function(
        self, function: int, x: Unsigned, y: Unsigned, z: Unsigned, width: Unsigned, height: Unsigned, depth: Unsigned,
        lds: Unsigned, stream: int, values: int, extra: int,
    ) -> None:  # fmt: skip
        self._launch_function(function, LaunchConfig((x, y, z), (width, height, depth), lds), stream, values, extra)

    @api("hipModuleLaunchCooperativeKernel")
    def launch_cooperative_function(
        self, function: int, x: Unsigned, y: Unsigned, z: Unsigned, width: Unsigned, height: Unsigned, depth: Unsigned,
        lds: Unsigned, stream: int, values: int,
    ) -> None:  # fmt: skip
        self._launch_function(function, LaunchConfig((x, y, z), (width, height, depth), lds, True), stream, values, 0)

    @api("hipDrvLaunchKernelEx")
    def launch_configured_function(self, configuration: int, function: int, values: int, extra: int) -> None:
        given = self._structure(configuration, STRUCTURES["HIP_LAUNCH_CONFIG"])
        x, y, z, width, height, depth, lds, stream, *_ = given.values()
        shape = LaunchConfig((x, y, z), (width, height, depth), lds, self._is_cooperative(given))
        self._launch_function(function, shape, stream, values, extra)

    def _is_cooperative(self, configuration: Mapping[str, int]) -> bool:
        size = STRUCTURES["hipLaunchAttribute"].size
        places = (configuration["attrs"] + at * size for at in range(configuration["numAttrs"]))
        attributes = (self._structure(place, STRUCTURES["hipLaunchAttribute"]) for place in places)
        return any(
            attribute["id"] == CONSTANTS["hip"]["LaunchAttributeCooperative"] and attribute["val"]
            for attribute in attributes
        )

    def _launch_function(self, function: int, shape: LaunchConfig, stream: int, values: int, extra: int) -> None:
        self._modules.function(function, Status.InvalidHandle)
        self._launch(function, shape, stream, values, extra, Status.InvalidValue)

    @api("hipExtModuleLaunchKernel", _MANGLED.format("Ext") + "j", _MANGLED.format("Hcc"))
    def launch_threads(
        self, function: int, x: Unsigned, y: Unsigned, z: Unsigned, width: Unsigned, height: Unsigned, depth: Unsigned,
        lds: int, stream: int, values: int, extra: int, start: int, end: int,
    ) -> None:  # fmt: skip
        """Launches a grid that counts threads, not blocks."""
        found = self._modules.function(function, Status.InvalidHandle)
        require(x * y * z * width * height * depth)
        block = min(x, width), min(y, height), min(z, depth)
        grid = -(-x // block[0]), -(-y // block[1]), -(-z // block[2])
        if x % block[0] or y % block[1] or z % block[2]:
            why = f"hipExtModuleLaunchKernel got {(x, y, z)} threads, which are no whole number of blocks of {block}"
            self._runner.leave_out(found.symbol, grid, why)
            raise Refusal(Status.InvalidValue, why)
        self._between(
            start, end, stream, lambda: self.launch_function(function, *grid, *block, lds, stream, values, extra)
        )

    def _between(self, start: int, end: int, stream: int, launch: Callable[[], None]) -> None:
        if start:
            self._streams.record(start, stream)
        launch()
        if end:
            self._streams.record(end, stream)

    def _launch(
        self, handle: int, shape: LaunchConfig, stream: int, values: int, extra: int = 0,
        if_misshapen: int = HipStatus.InvalidConfiguration,
    ) -> None:  # fmt: skip
        function = self._modules.function(handle)
        with self._runner.attempt(function.symbol, shape.grid):
            self._check(function.kernel, shape, if_misshapen)
            self._streams.check(stream)
            arguments = self._arguments(function.kernel, values, extra)
            if not self._streams.captures.takes(stream, Kernel(handle, *shape[:3], arguments, shape.cooperative)):
                self._kernels.run(function, shape, arguments, self._device.stack)

    def read(self, handle: int, shape: LaunchConfig, values: int, extra: int) -> Kernel:
        """A launch for a graph's node, with a copy of its arguments."""
        kernel = self._modules.function(handle).kernel
        self._check(kernel, shape, HipStatus.InvalidConfiguration)
        return Kernel(handle, *shape[:3], self._arguments(kernel, values, extra))

    def replay(self, node: Kernel) -> None:
        function = self._modules.function(node.function)
        shape = LaunchConfig(node.grid, node.block, node.shared_bytes, node.is_cooperative)
        with self._runner.attempt(function.symbol, shape.grid):
            self._check(function.kernel, shape, HipStatus.InvalidConfiguration)
            self._kernels.run(function, shape, node.values, self._device.stack)

    def _check(self, kernel: KernelEntry, shape: LaunchConfig, if_misshapen: int) -> None:
        grid, block, lds, target = shape.grid, shape.block, shape.dynamic_lds, self._device.target
        threads, room = math.prod(block), target.shared_bytes - kernel.descriptor["group_segment_fixed_size"]
        if not threads or 0 in grid:
            raise Unfit(if_misshapen, "its grid or its block is empty")
        if threads > MOST_THREADS:
            raise Unfit(if_misshapen, f"a block of {threads:,} threads is larger than {MOST_THREADS:,}")
        if any(blocks * size >> 32 for blocks, size in zip(grid, block, strict=True)):
            raise Unfit(HipStatus.InvalidConfiguration, "its grid has 2^32 threads or more along one axis")
        if lds > room:
            others = roomier_targets(lds + target.shared_bytes - room, target, "amd")
            raise Unfit(Status.InvalidValue, f"it asks for {lds:,} bytes of dynamic LDS, and {room:,} are free{others}")
        if threads > most_threads(kernel):
            raise Unfit(Status.LaunchFailure, f"the kernel's launch bounds allow {most_threads(kernel):,} threads")
        if shape.cooperative and math.prod(grid) > resident_blocks(target, kernel, threads, lds) * target.compute_units:
            raise Unfit(Status.CooperativeLaunchTooLarge, "the GPU cannot hold all of its blocks at once")

    def _arguments(self, kernel: KernelEntry, values: int, extra: int) -> list[bytes]:
        """`values` points to a pointer for each. `extra` points to a list that names one buffer with them all."""
        wanted = kernel.explicit_arguments
        require(not (values and extra))
        if not wanted:
            return []
        if values:
            pointers = self._take(values, f"{len(wanted)}Q")
            require(all(pointers))
            return self._process.read_each([(at, kernarg.size) for at, kernarg in zip(pointers, wanted, strict=True)])
        first, buffer, second, size, last = self._take(extra, "5Q")
        require((first, second, last) == (_BUFFER_POINTER, _BUFFER_SIZE, _END) and buffer and size)
        # Programs often give the size as an `int`, with anything after it.
        end = max(kernarg.offset + kernarg.size for kernarg in wanted)
        data = self._process.read(buffer, min(self._take(size, "I")[0], end)).ljust(end, b"\0")
        return [data[kernarg.offset : kernarg.offset + kernarg.size] for kernarg in wanted]
