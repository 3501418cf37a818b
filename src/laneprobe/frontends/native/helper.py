"""The helper process of a program on a GPU. Each message of `c/interposing.h`, and of its includer, is a method."""

import gc
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Generic, TypeVar

from laneprobe.engines.kernel_code import BuildCache
from laneprobe.errors import LaneprobeError, StoppedAtFault, say
from laneprobe.frontends.native.allocations import Allocation, Allocations, ProgramMemory
from laneprobe.frontends.native.binary_files import BinaryFile
from laneprobe.frontends.native.channel import Channel
from laneprobe.frontends.native.graph_copy import GraphRuntime
from laneprobe.frontends.native.graph_replays import GraphReplays
from laneprobe.frontends.native.launch import NativeLaunch
from laneprobe.frontends.native.plans import Plans
from laneprobe.frontends.native.process import WORD_MASK, Process
from laneprobe.frontends.native.stub.calls import ApiCall
from laneprobe.frontends.native.stub.copies import Copies, Mover, Overrun
from laneprobe.frontends.native.stub.copy_checks import BoundsMover, CopyChecks
from laneprobe.frontends.native.stub.status import Refusal
from laneprobe.isa.demangler import demangled
from laneprobe.notes import EXCLUDED
from laneprobe.recording.recorder import KernelInfo
from laneprobe.session.repetition import repetition_of
from laneprobe.session.session import Session

RUN_ORIGINAL, LAUNCHED, STOP = range(3)
_PER_THREAD_STREAM = 2
_OBJECTS_PER_COLLECTION = 100_000
_SPARE_BYTES = 256
"""`MARGIN` in `c/interposing.h`."""
_GRAPH_MEMORY = "reads of unwritten memory that a graph allocates, which --uninitialized cannot fill"

Words = Sequence[int]
_Binary = TypeVar("_Binary", bound=BinaryFile)


@dataclass(eq=False)
class NativeKernel(Generic[_Binary]):
    info: KernelInfo
    symbol: str
    binary: _Binary | None
    loaded: BuildCache = field(default_factory=BuildCache)
    """What its frontend has made of it, on each GPU or in each context."""


class GpuHelper(ABC, Generic[_Binary]):
    """What the CUDA and HIP helpers share: the program's kernels and allocations, and the answers to its calls."""

    _graph_runtime: GraphRuntime
    _graph_obstacle = ""

    def __init__(self, program: Process, session: Session) -> None:
        self.program, self.session, self._memory = program, session, ProgramMemory()
        self.bounds = Allocations(self.allocation_at)
        self.plans = Plans(program, session, self.bounds, lambda name: self._graph_runtime.function(name))
        self._has_new_variables = False
        self._kernels: dict[tuple[_Binary | None, int | str], NativeKernel[_Binary]] = {}

    def serve(self, channel: Channel) -> None:
        """Until the program ends. With that gone, there is no runtime to ask."""
        # The engine keeps objects for thousands of recent launches, and visiting those would triple the cost of each.
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        try:
            channel.serve(self.answer, self.plans.read_journal)
        finally:
            self.plans.settle()

    def note_variables(self, binary: _Binary | None, variables: Iterable[tuple[int, int]]) -> None:
        """Takes the address and the size of each."""
        before = len(self._memory.variables)
        self._memory.variables |= {Allocation(start, start + size): binary for start, size in variables}
        self._has_new_variables |= len(self._memory.variables) > before

    def _share_variables(self) -> None:
        if self._has_new_variables:
            extents = [struct.pack("3Q", start, end, 0) for start, end, _ in self._memory.variables]
            self.program.call("laneprobe_set_variables", b"".join(extents), len(extents))
            self._has_new_variables = False

    def _forget_variables(self, binary: _Binary | None = None) -> None:
        """Those of one binary, or all."""
        self._memory.variables = {own: of for own, of in self._memory.variables.items() if binary and of is not binary}
        self._has_new_variables = True

    def _reset(self) -> None:
        """Records all results, before the program destroys what they need."""
        self.plans.drop()
        self.session.engine.reset()
        self.plans.settle()
        self._forget_variables()

    def allocation_around(self, address: int) -> Allocation | None:
        """The live allocation or the variable that holds an address."""
        return self._memory.around(address)

    def allocation_at(self, address: int) -> Allocation | None:
        """As `allocation_around`, but freed memory is an empty allocation."""
        if (found := self.allocation_around(address)) or not self._memory.was_freed(address):
            return found
        return None if self._may_be_reused(address) else Allocation(address, address)

    @abstractmethod
    def _may_be_reused(self, address: int) -> bool:
        """Whether a freed address may be in use again, in a way that the helper does not see."""

    def obstacle(self, binary: _Binary | None) -> str | None:
        """Why no kernel of this binary is measured."""
        if binary:
            return EXCLUDED if binary.is_excluded(self.session.settings.excluded_libraries) else None
        return "laneprobe did not see its code being loaded" if self.session.metrics else None

    def _kernel(self, binary: _Binary | None, name: int | str) -> NativeKernel[_Binary]:
        """A kernel, by its symbol or the address of that."""
        if (binary, name) not in self._kernels:
            symbol = name if isinstance(name, str) else self.program.string(name)
            info = KernelInfo(demangled(symbol), {}, self.session.settings.engine, self.session.engine.target)
            if binary:
                info.find_passage = binary.build_of(symbol).passage
            self._kernels[binary, name] = NativeKernel(info, symbol, binary)
        return self._kernels[binary, name]

    def _forget_kernels(self, binary: _Binary) -> None:
        self._kernels = {key: kernel for key, kernel in self._kernels.items() if kernel.binary is not binary}
        self._forget_variables(binary)

    @cached_property
    def graphs(self) -> GraphReplays:
        python = "it is a Python program's" * self._is_python
        return GraphReplays(self._graph_runtime, self.program, self.session, lambda: python or self._graph_obstacle)

    @cached_property
    def _is_python(self) -> bool:
        return bool(self.program.find("Py_IsInitialized"))

    def _is_for_replays(self, stream: int) -> bool:
        """Whether a launch only becomes a node of a graph, whose replays are then the dispatches."""
        with suppress(LaneprobeError):
            return bool(stream and not self._is_python and self._graph_runtime.number("StreamIsCapturing", stream))
        return False

    def _offer(self, launch: NativeLaunch, words: Words) -> bool:
        """The last word of the program's call says whether that can have a plan."""
        kernel = self.session.launch(launch)
        if words[-1] and self.plans.is_on and not launch.was_refused:
            self._share_variables()
            with suppress(LaneprobeError):
                if repetition := repetition_of(self.session, launch, kernel):
                    self.plans.offer(launch, repetition)
        return launch.has_started

    def answer(self, name: str, words: Words) -> int:
        try:
            if "GraphLaunch" in name:
                return self.graphs.replay(words[0], words[1] or _PER_THREAD_STREAM * name.endswith(("_ptsz", "_spt")))
            if name == "step_failed":
                return LAUNCHED if self.graphs.make_up_for(*words[:3]) else RUN_ORIGINAL
            if "Launch" in name:
                has_started = self._launch(name, words)
                self._share_variables()
                return LAUNCHED if has_started else RUN_ORIGINAL
            if "Graph" in name:
                self.graphs.follow(name, words)
            elif "Mem" in name:
                self._check_copy(name, words)
            else:
                getattr(self, f"_{name}")(words)
        except StoppedAtFault as fault:
            say(f"stopped the program at its first fault: {fault}")
            return STOP
        return RUN_ORIGINAL

    @abstractmethod
    def _launch(self, name: str, words: Words) -> bool:
        """Whether a kernel was started. If not, the program's own call is still to be made."""

    @abstractmethod
    def _copy_calls(self, mover: Mover) -> Copies:
        """The vendor's copies and fills."""

    @cached_property
    def _copies(self) -> tuple[CopyChecks, dict[str, ApiCall]]:
        return CopyChecks(self.program, self.session), dict(
            self._copy_calls(BoundsMover(self.allocation_around)).calls()
        )

    def _check_copy(self, name: str, words: Words) -> None:
        """After a copy or a fill, whose status is the last word."""
        (checks, calls), was_refused = self._copies, bool(words[-1])
        try:
            calls[name](words)
        except Overrun as overrun:
            fault = overrun.fault
            # Beyond the spare bytes, a runtime accepts only memory that continues, such as the next reserved range.
            if was_refused or fault.offset + fault.size <= fault.allocation_size + _SPARE_BYTES:
                checks.report(name, replace(fault, was_refused=was_refused))
        except Refusal:
            pass

    def _poison(self, words: Words) -> None:
        """In a capture the fill becomes a node. A native program may count on its graph's nodes, so it gets none."""
        address, size, stream, is_native, *_ = words
        try:
            if is_native and stream != WORD_MASK and self.session.engine.is_capturing(stream):
                self._unfilled(words)
                return
            self.session.engine.fill(address, size, None if stream == WORD_MASK else stream)
        except LaneprobeError as error:
            # Any later kernel may read the block.
            lack = f"unwritten memory may be missed, as --uninitialized could not fill a block of {size:,} bytes"
            self.session.recorder.note_from_now(f"{lack}: {error}")
            self.plans.stop()

    def _unfilled(self, words: Words) -> None:
        self.session.recorder.add_to_list("losses", _GRAPH_MEMORY)

    def _collect(self, words: Words) -> None:
        self.session.engine.poll()

    def _allocated(self, words: Words) -> None:
        self._memory.add(*words[:3])

    def _freed(self, words: Words) -> None:
        self._memory.remove(words[0])

    def _posted(self, words: Words) -> None:
        """It only delivers the messages that were waiting."""
