"""A CUDA program's launch: the driver's call as the shim passes it on, and its description for the session."""

import math
import struct
from collections.abc import Iterable, Iterator, Sequence
from ctypes import c_void_p
from functools import cached_property
from typing import NamedTuple, TypeVar

from laneprobe.drivers import cuda
from laneprobe.drivers.cuda import PER_THREAD_STREAM
from laneprobe.engines.base import LaunchInputs
from laneprobe.engines.host_launch import HostLaunch
from laneprobe.engines.kernel_code import PtxCode
from laneprobe.engines.recipe import Call, Late, Value
from laneprobe.engines.sink import Grid
from laneprobe.errors import LaneprobeError
from laneprobe.frontends.cuda.arguments import Word
from laneprobe.frontends.cuda.images import CudaImage
from laneprobe.frontends.cuda.loaded_kernel import LoadedKernel
from laneprobe.frontends.cuda.tensor_maps import TensorMaps
from laneprobe.frontends.native.graph_copy import KernelNode
from laneprobe.frontends.native.helper import GpuHelper, NativeKernel
from laneprobe.frontends.native.launch import FindAllocation, NativeLaunch, Signature
from laneprobe.frontends.native.process import Process
from laneprobe.isa.nvidia.excerpt import PtxParameter
from laneprobe.measurements.faults import Argument, EarlierLaunch
from laneprobe.measurements.pages import Tensor, carve

_CONFIG, _ATTRIBUTE = struct.Struct("<7I4xQQI"), struct.Struct("<I4x3I52x")
COOPERATIVE, CLUSTER = 2, 4
_BUFFER, _BUFFER_SIZE = 1, 2
_LOW = 0xFFFFFFFF
_MOST_EXTRAS = 16
_IN_GRAPH = "it was captured into a CUDA graph of a Python program, whose replays measure only Triton's kernels"
UNNAMED = "a kernel that the driver does not name"
_OLD_DRIVER = "CUDA C++ needs the driver of CUDA 12.3 or later"

_Word = TypeVar("_Word")


class CudaLaunchCall(NamedTuple):
    """A call of the driver that launches a kernel, decoded from the words that the shim passes on."""

    call: str
    words: Sequence[int]
    kernel: int
    grid: Grid = (1, 1, 1)
    block: Grid = (0, 0, 0)
    dynamic_bytes: int = 0
    stream: int = 0
    is_cooperative: bool = False
    values: int = 0
    extra: int = 0
    """The addresses of the two forms that arguments can take."""
    cluster: Grid | None = None
    obstacle: str | None = None
    is_library_kernel: bool = False
    """Its handle is a `CUkernel`, which stands for a function in each context."""

    def words_for(self, words: Sequence[_Word], function: int, values: _Word) -> list[_Word | int]:
        """The words of a call like this one, changed for another function and its arguments."""
        if "Ex" in self.call:
            return [words[0], function, values, 0]
        return [function, *words[1:9], values, 0]


def read_launch(program: Process, call: str, words: Sequence[int]) -> CudaLaunchCall:
    name, is_cooperative, cluster = call.removesuffix("_ptsz"), "Cooperative" in call, None
    if name == "cuLaunchKernelEx":
        if not words[0]:
            return CudaLaunchCall(call, words, words[1], obstacle="it was launched with no configuration")
        *sizes, stream, attributes, count = _CONFIG.unpack(program.read(words[0], _CONFIG.size))
        listed = program.read(attributes, count * _ATTRIBUTE.size) if attributes and count else b""
        given = {kind: (x, y, z) for kind, x, y, z in _ATTRIBUTE.iter_unpack(listed)}
        is_cooperative, cluster = bool(given.get(COOPERATIVE, (0,))[0]), given.get(CLUSTER)
        kernel, values, extra = words[1:4]
    elif name in ("cuLaunchKernel", "cuLaunchCooperativeKernel"):
        kernel, sizes, stream, values = words[0], [word & _LOW for word in words[1:8]], words[8], words[9]
        extra = 0 if is_cooperative else words[10]
    else:
        kernel = program.word(words[0]) if is_cooperative else words[0]
        return CudaLaunchCall(call, words, kernel, obstacle=f"launches by {name} are not measured")
    x, y, z, width, height, depth, dynamic_bytes = sizes
    stream = stream or PER_THREAD_STREAM * (name != call)
    shape = (x, y, z), (width, height, depth), dynamic_bytes
    return CudaLaunchCall(call, words, kernel, *shape, stream, is_cooperative, values, extra, cluster)


def configuration_of(kernel: KernelNode, stream: int) -> list[Value]:
    """The words of a `CUlaunchConfig` for a graph's node."""
    attributes = [_ATTRIBUTE.pack(COOPERATIVE, 1, 0, 0)] * kernel.is_cooperative
    attributes += [_ATTRIBUTE.pack(CLUSTER, *kernel.cluster)] if kernel.cluster else []
    sizes = memoryview(struct.pack("<7I4x", *kernel.grid, *kernel.block, kernel.shared_bytes)).cast("Q")
    return [*sizes, stream, [*memoryview(b"".join(attributes)).cast("Q")], len(attributes)]


def argument_values(program: Process, launch: CudaLaunchCall, parameters: Sequence[PtxParameter]) -> list[bytes]:
    if not parameters:
        return []
    if launch.values and not launch.extra:
        pointers = struct.unpack(f"<{len(parameters)}Q", program.read(launch.values, 8 * len(parameters)))
        if all(pointers):
            return program.read_each([(at, parameter.size) for at, parameter in zip(pointers, parameters, strict=True)])
    elif launch.extra and not launch.values:
        extras: dict[int, int] = {}
        for at in range(launch.extra, launch.extra + 16 * _MOST_EXTRAS, 16):
            if not (key := program.word(at)):
                break
            extras[key] = program.word(at + 8)
        if extras.get(_BUFFER) and extras.get(_BUFFER_SIZE):
            size = parameters[-1].offset + parameters[-1].size
            if program.word(extras[_BUFFER_SIZE]) >= size:
                whole = program.read(extras[_BUFFER], size)
                return [whole[parameter.offset : parameter.offset + parameter.size] for parameter in parameters]
    raise LaneprobeError("its arguments were not given as the driver expects them")


class CudaLaunch(NativeLaunch):
    def __init__(
        self,
        helper: GpuHelper[CudaImage],
        kernel: NativeKernel[CudaImage],
        call: CudaLaunchCall,
        changes: int,
        tensor_maps: TensorMaps,
    ) -> None:
        """`changes` counts how often the program has set an attribute of a kernel."""
        super().__init__(kernel.info, call.grid, call.block, call.dynamic_bytes, call.stream, capture=0)
        self._helper, self._kernel, self._call, self._changes = helper, kernel, call, changes
        self._tensor_maps = tensor_maps

    def obstacle(self) -> str | None:
        session = self._helper.session
        if obstacle := self._call.obstacle or self._helper.obstacle(self._kernel.binary):
            return obstacle
        if session.metrics and self._kernel.symbol == UNNAMED:
            return _OLD_DRIVER
        # A program may read and edit the nodes of a graph, so they must stay its own.
        return _IN_GRAPH if session.engine.is_capturing(self.stream) else None

    def code(self) -> PtxCode:
        return self._code

    def tensors(self) -> Iterator[Tensor]:
        return self.tensors_in(self._words, self._helper.allocation_around)

    def tensors_in(self, values: Sequence[bytes], find: FindAllocation) -> Iterator[Tensor]:
        return carve(
            (word.name, word.value(values), span.start, span.end)
            for word in self._pointers
            if (span := find(word.value(values)))
        )

    def signature(self) -> Signature:
        try:
            loaded = self._loaded
        except LaneprobeError:
            return Signature()
        parameters = [(parameter.offset, parameter.size) for parameter in loaded.code.parameters]
        words = [(word.position, word.offset) for word in loaded.words if word.position < len(parameters)]
        return Signature(parameters, words, self._pointers, self._words)

    def planned_call(self, function: int, values: Late) -> Call:
        words = [Late("call", at) for at in range(9)]
        return Call(self._call.call, self._call.words_for(words, function, values))

    def preparations(self, function: int) -> Sequence[Call]:
        return [Call(*copy) for copy in self._loaded.constant_copies(function, self.stream)]

    def parameters(self) -> Sequence[bytes]:
        return self._words[:-1]

    def inputs(self) -> LaunchInputs:
        return LaunchInputs.of_native(self.tensors(), self._words[:-1])

    def bounds(self, dispatch: int, written: Iterable[int]) -> Sequence[Argument | None]:
        return self._helper.bounds.arguments(self._pointers, self._words, EarlierLaunch(self.kernel.name, dispatch))

    def on_host(self) -> HostLaunch:
        """The kernel's last parameter is that of its probes, which it lacks here."""
        code, regions = self._loaded.on_host()
        return HostLaunch(
            self.kernel,
            self.grid,
            self.block,
            self.shared_bytes,
            kernel_code=code,
            arguments=[*map(self._tensor_maps.translated, self._words[:-1]), bytes(8)],
            regions=regions,
            is_cooperative=self._call.is_cooperative,
            cluster=self._call.cluster or (1, 1, 1),
        )

    def prepare(self, function: int) -> None:
        self._loaded.update(function, self.stream, self._changes)

    def _start(self, function: int, workspace: int) -> None:
        words = self._call.words[:11]
        if function:
            packed = self._helper.program.stage_values([*self._words[:-1], workspace.to_bytes(8, "little")])
            words = self._call.words_for(words, function, packed)
        cuda.call(self._call.call, *map(c_void_p, words))

    @cached_property
    def _code(self) -> PtxCode:
        if math.prod(self.block) > self._loaded.most_threads:
            raise LaneprobeError("its blocks have more threads than it can run with")
        return self._loaded.code_for(self._pointers, self._call.is_cooperative)

    @cached_property
    def _loaded(self) -> LoadedKernel:
        loaded = self._kernel.loaded.built(self.device, self._find_in_context)
        self._helper.note_variables(self._kernel.binary, ((address, size) for _, address, size in loaded.variables))
        return loaded

    def _find_in_context(self) -> LoadedKernel:
        kernel, function = self._kernel, c_void_p(self._call.kernel)
        assert kernel.binary
        function = cuda.create("cuKernelGetFunction", function) if self._call.is_library_kernel else function
        return LoadedKernel(self._helper.session, kernel.info, kernel.symbol, kernel.binary, function)

    @cached_property
    def _words(self) -> list[bytes]:
        """The arguments, and then the addresses of the program's variables as one more."""
        return [
            *argument_values(self._helper.program, self._call, self._loaded.code.parameters),
            self._loaded.addresses,
        ]

    @cached_property
    def _pointers(self) -> list[Word]:
        words, find = self._words, self._helper.allocation_at
        return [word for word in self._loaded.words if word.is_declared or find(word.value(words))]
