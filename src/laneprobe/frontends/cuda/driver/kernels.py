"""Describes a CUDA program's launch for the session."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

from laneprobe.engines.host_launch import HostLaunch
from laneprobe.engines.kernel_code import BuildCache, HostPtx
from laneprobe.frontends.cuda.arguments import Word, pointer_words
from laneprobe.frontends.cuda.driver.binary import Function
from laneprobe.frontends.cuda.driver.functions import Functions
from laneprobe.frontends.cuda.launch import CudaLaunchCall
from laneprobe.frontends.cuda.loaded_kernel import note_missing_lines, ptx_facts
from laneprobe.frontends.native.binary_files import Build, is_excluded
from laneprobe.frontends.native.spelled_types import Parameter
from laneprobe.frontends.native.stub.arguments import LaunchArguments
from laneprobe.frontends.native.stub.heap import Heap
from laneprobe.frontends.native.stub.runner import Runner
from laneprobe.isa.demangler import demangled
from laneprobe.measurements.metrics import Metrics
from laneprobe.notes import EXCLUDED
from laneprobe.recording.recorder import KernelInfo


class _EmulatedKernel(NamedTuple):
    info: KernelInfo
    words: Sequence[Word]
    codes: BuildCache
    left_out: str | None


class Kernels:
    """The kernels that the program has launched."""

    def __init__(self, heap: Heap, functions: Functions, runner: Runner) -> None:
        self._heap, self._functions, self._runner, self._session = heap, functions, runner, runner.session
        self._kernels: WeakKeyDictionary[Function, _EmulatedKernel] = WeakKeyDictionary()

    def run(self, function: Function, call: CudaLaunchCall, values: Sequence[bytes], stack: int) -> None:
        if function not in self._kernels:
            self._kernels[function] = self._describe(function)
        info, words, codes, left_out = self._kernels[function]
        pointers = [word for word in words if word.is_declared or self._heap.find(word.value(values))]
        arguments = LaunchArguments(
            self._heap,
            [Parameter(word.name, True, word.pointer.dtype, word.pointer.element_size) for word in pointers],
            [word.value(values).to_bytes(8, "little") for word in pointers],
        )
        # Sanitize needs a copy for each set of words that hold pointers.
        key = tuple(pointers) if Metrics.FAULTS in self._session.metrics else ()
        launch = HostLaunch(
            info,
            call.grid,
            call.block,
            call.dynamic_bytes,
            kernel_code=codes.built(key, partial(self._code, function, pointers)),
            arguments=values,
            find_tensors=partial(arguments.tensors, ()),
            check_arguments=arguments.checked,
            is_cooperative=call.is_cooperative,
            cluster=call.cluster or (1, 1, 1),
            stack=stack,
            left_out=left_out,
        )
        named = {allocation: allocation.name for allocation in function.variables.values()} | arguments.named
        self._runner.run(launch, named, arguments.suspects)

    def _describe(self, function: Function) -> _EmulatedKernel:
        info, paths = self._runner.info(demangled(function.symbol)), function.binary.paths()
        info.find_passage = Build(str if function.binary.image.is_in_no_file else lambda: paths[0]).passage
        note_missing_lines(function.module.code)
        left_out = EXCLUDED if is_excluded(self._session.settings.excluded_libraries, paths) else None
        return _EmulatedKernel(info, pointer_words(function.module.code, info.name), BuildCache(), left_out)

    def _code(self, function: Function, pointers: Sequence[Word]) -> HostPtx:
        assembler = self._functions.assembler(function)
        return HostPtx(
            name=function.symbol,
            text=function.module.code.ptx,
            assemble=assembler.as_built,
            # Where the program has no machine code, the driver makes it, and this driver asks that same `ptxas`.
            may_differ=assembler.why_not_as_built() if assembler.source.has_cubin else None,
            facts=partial(ptx_facts, pointers, self._session.settings.uninitialized),
            registers=self._functions.attributes(function)["NUM_REGS"],
            variables={name: allocation.start for name, allocation in function.variables.items()},
        )
