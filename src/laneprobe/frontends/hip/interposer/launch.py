"""A HIP program's launch on a GPU: its call, as hip_runtime_api.h and hip_ext.h define it, and its description."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from laneprobe.engines import recipe
from laneprobe.engines.base import LaunchInputs
from laneprobe.engines.host_launch import HostLaunch
from laneprobe.engines.kernel_code import PrebuiltCode
from laneprobe.errors import LaneprobeError
from laneprobe.frontends.hip.cc.instrumented_code import NOT_INSTRUMENTED
from laneprobe.frontends.hip.device_code import is_declared
from laneprobe.frontends.hip.interposer.binaries import GpuBinary, LoadedCode
from laneprobe.frontends.hip.interposer.runtime import RemoteRuntime
from laneprobe.frontends.hip.parameters import parameters
from laneprobe.frontends.native.helper import GpuHelper, NativeKernel
from laneprobe.frontends.native.launch import FindAllocation, NativeLaunch, Signature
from laneprobe.frontends.native.process import Process
from laneprobe.frontends.native.spelled_types import Parameter
from laneprobe.isa.amd.code_object import Kernarg
from laneprobe.isa.demangler import demangled
from laneprobe.measurements.faults import Argument, EarlierLaunch
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.pages import Tensor, carve
from laneprobe.notes import IN_HIP_GRAPH

Triple = tuple[int, int, int]
Call = tuple[str, Sequence[int]]
"""The name of a function, and its words."""

_PER_THREAD_STREAM = 2
_BUFFER_POINTER, _BUFFER_SIZE = 1, 2
_ATTRIBUTE, _COOPERATIVE = struct.Struct("<i4xi60x"), 2
_INT = 0xFFFFFFFF


@dataclass(frozen=True)
class HipLaunchCall:
    function: int
    """A kernel's handle on the host, or a `hipFunction_t`."""
    size: Triple
    """In blocks, or with `counts_threads` in threads, of which the last block may have fewer."""
    block: Triple
    shared_bytes: int
    stream: int
    parameters: int = 0
    extra: int = 0
    counts_threads: bool = False
    events_and_flags: Triple = (0, 0, 0)
    is_cooperative: bool = False
    obstacle: str | None = None
    """Why it cannot be made again with another kernel."""

    @property
    def threads(self) -> Triple:
        x, y, z = (
            size * (1 if self.counts_threads else block) for size, block in zip(self.size, self.block, strict=True)
        )
        return x, y, z

    @property
    def grid(self) -> Triple:
        x, y, z = (-(-threads // max(block, 1)) for threads, block in zip(self.threads, self.block, strict=True))
        return x, y, z


def read_launches(program: Process, name: str, w: Sequence[int]) -> list[HipLaunchCall]:
    """The launches of a call: one, but for the calls that launch on several GPUs."""
    if "Multi" in name:
        return _on_several_gpus(program, name, w[0], w[1] & _INT)
    launch = _read(program, name.removesuffix("_spt"), w)
    return [replace(launch, stream=launch.stream or _PER_THREAD_STREAM) if name.endswith("_spt") else launch]


def argument_values(program: Process, launch: HipLaunchCall, arguments: Sequence[Kernarg]) -> list[bytes] | None:
    """None where the runtime would refuse how they are given."""
    if launch.parameters and launch.extra:
        return None
    if not arguments:
        return []
    if launch.parameters:
        places = struct.unpack(f"<{len(arguments)}Q", program.read(launch.parameters, 8 * len(arguments)))
        return (
            program.read_each([(at, kernarg.size) for at, kernarg in zip(places, arguments, strict=True)])
            if all(places)
            else None
        )
    if not launch.extra or program.word(launch.extra) != _BUFFER_POINTER:
        return None
    buffer, key = struct.unpack("<2Q", program.read(launch.extra + 8, 16))
    if not buffer or key != _BUFFER_SIZE:
        return None
    return program.read_each([(buffer + kernarg.offset, kernarg.size) for kernarg in arguments])


def call_for(launch: HipLaunchCall, function: int, parameters: int) -> Call:
    """The call that launches a `hipFunction_t` as this one was launched."""
    rest = (*launch.block, launch.shared_bytes, launch.stream, parameters)
    if launch.is_cooperative:
        return "hipModuleLaunchCooperativeKernel", (function, *launch.size, *rest)
    if launch.counts_threads or any(launch.events_and_flags):
        return "hipExtModuleLaunchKernel", (function, *launch.threads, *rest, 0, *launch.events_and_flags)
    return "hipModuleLaunchKernel", (function, *launch.size, *rest, 0)


def _read(program: Process, name: str, w: Sequence[int]) -> HipLaunchCall:
    if name == "hipLaunchByPtr":
        return HipLaunchCall(
            w[0], (1, 1, 1), (1, 1, 1), 0, 0, obstacle="hipLaunchByPtr launched it; use -fhip-new-launch-api"
        )
    if name == "hipLaunchKernelExC":
        *sizes, shared, stream, attributes, count = struct.unpack("<6I3QI", program.read(w[0], 52))
        launch = HipLaunchCall(w[1], _ints(sizes), _ints(sizes[3:]), shared, stream, w[2])
        return _with_attributes(program, launch, attributes, count)
    if name == "hipDrvLaunchKernelEx":
        *sizes, shared, stream, attributes, count = struct.unpack("<7I4x2QI", program.read(w[0], 52))
        launch = HipLaunchCall(w[1], _ints(sizes), _ints(sizes[3:]), shared, stream, w[2], w[3])
        return _with_attributes(program, launch, attributes, count)
    is_cooperative = "Cooperative" in name
    if "Module" not in name:
        tail = (w[8], w[9], w[10] & _INT) if name == "hipExtLaunchKernel" else (0, 0, 0)
        launch = HipLaunchCall(w[0], _dim3(w[1:]), _dim3(w[3:]), w[6] & _INT, w[7], w[5])
        return replace(launch, events_and_flags=tail, is_cooperative=is_cooperative)
    launch = HipLaunchCall(w[0], _ints(w[1:]), _ints(w[4:]), w[7] & _INT, w[8], w[9], 0 if is_cooperative else w[10])
    if "Ext" in name or "Hcc" in name:
        return replace(launch, counts_threads=True, events_and_flags=(w[11], w[12], w[13] & _INT * ("Ext" in name)))
    return replace(launch, is_cooperative=is_cooperative)


def _with_attributes(program: Process, launch: HipLaunchCall, address: int, count: int) -> HipLaunchCall:
    for kind, value in _ATTRIBUTE.iter_unpack(program.read(address, count * _ATTRIBUTE.size) if address else b""):
        if kind != _COOPERATIVE:
            return replace(launch, obstacle=f"its launch has the attribute {kind}, which laneprobe cannot pass on")
        launch = replace(launch, is_cooperative=bool(value))
    return launch


def _on_several_gpus(program: Process, name: str, address: int, count: int) -> list[HipLaunchCall]:
    layout = struct.Struct("<Q7I4xQ8x" if "Module" in name else "<Q6I8x2Q")
    rows = layout.iter_unpack(program.read(address, count * layout.size) if address and count <= 1024 else b"")
    why = f"{name} launched it together with others"
    return [HipLaunchCall(row[0], _ints(row[1:]), _ints(row[4:]), row[7], row[8], obstacle=why) for row in rows]


def _ints(words: Sequence[int]) -> Triple:
    """The upper half of a word that holds an `unsigned` is undefined."""
    return words[0] & _INT, words[1] & _INT, words[2] & _INT


def _dim3(words: Sequence[int]) -> Triple:
    return _ints((words[0], words[0] >> 32, words[1]))


class HipLaunch(NativeLaunch):
    def __init__(
        self,
        helper: GpuHelper[GpuBinary],
        runtime: RemoteRuntime,
        kernel: NativeKernel[GpuBinary],
        call: HipLaunchCall,
        original: Call,
    ) -> None:
        super().__init__(kernel.info, call.grid, call.block, call.shared_bytes, call.stream, capture=0)
        self._helper, self._runtime, self._kernel, self._call, self._original = helper, runtime, kernel, call, original

    def obstacle(self) -> str | None:
        binary = self._kernel.binary
        if obstacle := self._call.obstacle or self._helper.obstacle(binary):
            return obstacle
        if self._helper.session.metrics and binary and not binary.is_instrumented():
            return NOT_INSTRUMENTED
        return IN_HIP_GRAPH if self._runtime.is_capturing(self.stream) else None

    def code(self) -> PrebuiltCode:
        kernel, loaded = self._kernel, self._loaded
        code, self._parameters = kernel.loaded.built(loaded.module, lambda: self._describe(loaded))
        values = argument_values(
            self._runtime.program, self._call, loaded.code.kernel(kernel.symbol).explicit_arguments
        )
        if values is None:
            raise LaneprobeError("its arguments were not given as HIP expects them")
        self._values = values
        self._helper.note_variables(kernel.binary, loaded.variables.values())
        return code

    def signature(self) -> Signature:
        try:
            loaded = self._loaded
            code, _ = self._kernel.loaded.built(loaded.module, lambda: self._describe(loaded))
        except LaneprobeError:
            return Signature()
        self.code()
        parameters = [(own.offset, own.size) for own in loaded.code.kernel(self._kernel.symbol).explicit_arguments]
        slots = code.description.checks.parameters if Metrics.FAULTS in self._helper.session.metrics else ()
        words = {(slot.position, slot.offset) for slot in slots}
        if self._helper.session.metrics != Metrics.FAULTS:
            words |= {(at, offset) for at, (_, size) in enumerate(parameters) for offset in range(0, size - 7, 8)}
        return Signature(parameters, sorted(words), slots, self._values)

    def planned_call(self, function: int, values: recipe.Late) -> recipe.Call:
        """It holds for one grid."""
        name, words = call_for(self._call, function, 0)
        return recipe.Call(name, [*words[:9], values, *words[10:]])

    def tensors(self) -> Iterator[Tensor]:
        return self.tensors_in(self._values, self._helper.allocation_around)

    def tensors_in(self, values: Sequence[bytes], find: FindAllocation) -> Iterator[Tensor]:
        """The arguments' arrays, and the variables that the program declared."""
        yield from carve(
            (parameter.member(8 * at), word, span.start, span.end)
            for parameter, value in zip(self._parameters, values, strict=True)
            for at, (word,) in enumerate(struct.iter_unpack("<Q", value[: len(value) & -8]))
            if (span := find(word))
        )
        for symbol, (start, size) in self._loaded.variables.items():
            if is_declared(symbol):
                yield Tensor(demangled(symbol), start, size)

    def parameters(self) -> Sequence[bytes] | None:
        """The grid does not show a last block that has fewer threads."""
        is_even = not any(threads % size for threads, size in zip(self._call.threads, self.block, strict=True))
        return self._values if is_even else None

    def inputs(self) -> LaunchInputs:
        self.code()
        return LaunchInputs.of_native(self.tensors(), self._values)

    def bounds(self, dispatch: int, written: Iterable[int]) -> Sequence[Argument | None]:
        pointers = self._loaded.instrumented.kernels[self._kernel.symbol].checks.parameters
        return self._helper.bounds.arguments(pointers, self._values, EarlierLaunch(self.kernel.name, dispatch))

    def on_host(self) -> HostLaunch:
        assert self._kernel.binary is not None and self.device is not None
        if any(threads % size for threads, size in zip(self._call.threads, self.block, strict=True)):
            raise LaneprobeError("its last block has fewer threads than the others")
        code, image = self._kernel.binary.on_host(self.device, self._kernel.symbol)
        shape = self.grid, self.block, self.shared_bytes
        is_cooperative = self._call.is_cooperative
        return HostLaunch(
            self.kernel, *shape, kernel_code=code, arguments=self._values, regions=image, is_cooperative=is_cooperative
        )

    def _start(self, function: int, workspace: int) -> None:
        name, words = self._original
        if function:
            staged = self._runtime.program.stage_values([*self._values, workspace.to_bytes(8, "little")])
            name, words = call_for(self._call, function, staged)
        self._runtime.call(name, *words)

    @cached_property
    def _loaded(self) -> LoadedCode:
        assert self._kernel.binary is not None and self.device is not None
        target = self._runtime.target_of(self.device)
        if target.partition(":")[0] != self.kernel.target.name:
            raise LaneprobeError(f"its GPU is a {target}, and this run measures {self.kernel.target.name}")
        return self._kernel.binary.on(self.device, target)

    def _describe(self, loaded: LoadedCode) -> tuple[PrebuiltCode, list[Parameter]]:
        symbol, instrumented, metrics = self._kernel.symbol, loaded.instrumented, self._helper.session.metrics
        if (copy := instrumented.kernels.get(symbol)) is None:
            raise LaneprobeError(instrumented.obstacles.get(symbol, NOT_INSTRUMENTED))
        if not copy.checks and Metrics.FAULTS in metrics:
            raise LaneprobeError(instrumented.unchecked)
        function, original = (
            self._runtime.get("hipModuleGetFunction", loaded.module, copy.symbol.encode()),
            loaded.code.kernel(symbol),
        )
        note = None if metrics == Metrics.FAULTS else instrumented.scope.note
        code = PrebuiltCode(copy, function, original.descriptor["group_segment_fixed_size"], note)
        return code, parameters(loaded.code, original)
