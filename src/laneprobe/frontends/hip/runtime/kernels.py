"""Describes a HIP program's launch for the session."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple
from weakref import WeakKeyDictionary

from laneprobe.engines.host_launch import HostLaunch
from laneprobe.engines.kernel_code import AmdgcnCode
from laneprobe.engines.sink import Grid
from laneprobe.errors import LaneprobeError
from laneprobe.frontends.hip.arrays import kernel_arrays
from laneprobe.frontends.hip.parameters import parameters
from laneprobe.frontends.hip.runtime.binary import Function
from laneprobe.frontends.native.binary_files import Build, is_excluded
from laneprobe.frontends.native.spelled_types import Parameter
from laneprobe.frontends.native.stub.arguments import LaunchArguments
from laneprobe.frontends.native.stub.heap import Heap
from laneprobe.frontends.native.stub.runner import Runner
from laneprobe.frontends.native.stub.status import Refusal, Status
from laneprobe.isa.amd.dwarf import lines_of
from laneprobe.isa.amd.program import Program
from laneprobe.notes import EXCLUDED
from laneprobe.recording.recorder import KernelInfo
from laneprobe.session.session import UnrecordedSession


class LaunchConfig(NamedTuple):
    """A launch's configuration, as the program gives it."""

    grid: Grid
    block: Grid
    dynamic_lds: int
    cooperative: bool = False


class Signature:
    """A kernel's parameters, with each pointer in a structure made a parameter of its own, which Sanitize follows."""

    def __init__(self, program: Program, declared: Sequence[Parameter]) -> None:
        self.parameters: list[Parameter] = []
        self._pieces: list[tuple[int, int, int]] = []
        arguments = []
        for position, (argument, whole) in enumerate(zip(program.explicit_arguments, declared, strict=True)):
            edges = {edge for at in whole.members for edge in (at, at + 8) if edge < argument.size}
            for start, end in pairwise([*sorted({0} | edges), argument.size]):
                rest = replace(whole, name=f"{whole.name}+{start}") if start else whole
                self.parameters.append(whole.members.get(start, rest) if end - start == 8 else rest)
                self._pieces.append((position, start, end))
                arguments.append(argument._replace(offset=argument.offset + start, size=end - start))
        hidden = [kernarg for kernarg in program.arguments if kernarg not in program.explicit_arguments]
        self.program = replace(program, arguments=(*arguments, *hidden))

    def split(self, values: Sequence[bytes]) -> list[bytes]:
        return [values[position][start:end] for position, start, end in self._pieces]


class _EmulatedKernel(NamedTuple):
    info: KernelInfo
    code: AmdgcnCode
    signature: Signature | None = None
    """None in a session that records nothing."""
    left_out: str | None = None


class Kernels:
    """The kernels that the program has launched."""

    def __init__(self, heap: Heap, runner: Runner) -> None:
        self._heap, self._runner, self._session = heap, runner, runner.session
        self._kernels: WeakKeyDictionary[Function, _EmulatedKernel] = WeakKeyDictionary()

    def run(self, function: Function, shape: LaunchConfig, values: Sequence[bytes], stack: int) -> None:
        if function not in self._kernels:
            self._kernels[function] = self._describe(function)
        (info, code, signature, left_out), binary = self._kernels[function], function.binary
        launch = HostLaunch(info, *shape[:3], kernel_code=code, is_cooperative=shape.cooperative, stack=stack)
        launch.arguments = signature.split(values) if signature else values
        if signature is None:
            reached = (allocation for value in values for _, allocation in self._heap.pointed_to(value))
            self._runner.run(launch, {allocation: allocation.name for allocation in reached})
            return
        arguments = LaunchArguments(self._heap, signature.parameters, launch.arguments)
        launch.find_tensors = lambda: arguments.tensors(binary.program_variables())
        launch.check_arguments = arguments.checked
        launch.left_out = left_out
        self._runner.run(launch, arguments.named, arguments.suspects)

    def _describe(self, function: Function) -> _EmulatedKernel:
        program, binary = _program(function), function.binary
        info = self._runner.info(program.name)
        if isinstance(self._session, UnrecordedSession):
            return _EmulatedKernel(info, AmdgcnCode(program))
        signature = Signature(program, parameters(binary.module.code, function.kernel))
        checksums = partial(lines_of(binary.module.code).checksums, function.kernel.address)
        info.find_passage = Build(lambda: binary.paths()[0], checksums).passage
        left_out = EXCLUDED if is_excluded(self._session.settings.excluded_libraries, binary.paths()) else None
        arrays = cache(partial(kernel_arrays, binary.module.code, function.kernel, program))
        code = AmdgcnCode(replace(signature.program, arrays=arrays), build_scope=binary.module.build_scope)
        return _EmulatedKernel(info, code, signature, left_out)


def _program(function: Function) -> Program:
    try:
        return function.binary.module.program(function.symbol)
    except LaneprobeError as error:
        raise Refusal(Status.InvalidImage, str(error)) from None
