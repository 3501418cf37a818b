"""The helper process of a HIP program on a GPU. Each message of `interposer.c` is a method here."""

from contextlib import suppress

from laneprobe.errors import LaneprobeError
from laneprobe.frontends.hip.interposer.binaries import GpuBinary
from laneprobe.frontends.hip.interposer.graph_runtime import HipGraphRuntime
from laneprobe.frontends.hip.interposer.launch import Call, HipLaunch, HipLaunchCall, read_launches
from laneprobe.frontends.hip.interposer.runtime import RemoteRuntime
from laneprobe.frontends.native.binary_files import Place
from laneprobe.frontends.native.channel import connect
from laneprobe.frontends.native.helper import GpuHelper, NativeKernel, Words
from laneprobe.frontends.native.process import Process
from laneprobe.frontends.native.stub.copies import Copies, Mover
from laneprobe.frontends.ranges.watch import Watch
from laneprobe.isa.demangler import demangled
from laneprobe.session.session import Session
from laneprobe.session.settings import Settings


class HipHelper(GpuHelper[GpuBinary]):
    def __init__(self, program: Process, session: Session) -> None:
        super().__init__(program, session)
        self._runtime = RemoteRuntime(program)
        session.runtime = lambda: self._runtime
        self._binaries: dict[int, GpuBinary] = {}
        self._functions: dict[int, tuple[GpuBinary | None, int | str]] = {}
        """By the host's handle or the `hipFunction_t`, with its symbol or the address of that."""
        self._orphans: list[int] = []
        """The instrumented copies of modules that the program has unloaded."""
        self._module_functions: set[int] = set()
        self._graph_runtime: HipGraphRuntime = HipGraphRuntime(
            self._runtime,
            lambda function: function in self._module_functions if function in self._functions else None,
            lambda function: self._kernel_at(function, "hipGraphLaunch").info,
        )

    def _launch(self, name: str, words: Words) -> bool:
        while self._orphans:
            self._runtime.status("hipModuleUnload", self._orphans.pop())
        has_started = False
        for call in read_launches(self.program, name, words):
            if self._is_for_replays(call.stream):
                self._graph_runtime.note_captured(call)
            else:
                has_started |= self._offer(self._describe(call, (name, words)), words)
        return has_started

    def _describe(self, call: HipLaunchCall, original: Call) -> HipLaunch:
        return HipLaunch(self, self._runtime, self._kernel_at(call.function, original[0]), call, original)

    def _kernel_at(self, function: int, call: str) -> NativeKernel[GpuBinary]:
        """The kernel of a handle.

        Asking the runtime for the name of a handle that may be no kernel's could crash the program.
        """
        return self._kernel(*self._functions.get(function) or (None, f"a kernel of {demangled(call).split('(')[0]}"))

    def _registered(self, words: Words) -> None:
        handle, image, *_ = words
        self._binaries.setdefault(handle, GpuBinary(self._runtime, handle, (image,), is_module=False))

    def _registered_function(self, words: Words) -> None:
        # A template that several files use has one handle, and the runtime keeps the first of them.
        self._functions.setdefault(words[1], (self._binaries.get(words[0]), words[2]))

    def _loaded(self, words: Words) -> None:
        """An image that the program read or built belongs to the library that loads it."""
        handle, image, caller, *_ = words
        self._add(handle, (image, caller))

    def _loaded_file(self, words: Words) -> None:
        self._add(words[0], self.program.path_at(words[1]))

    def _add(self, handle: int, place: Place) -> None:
        """Notes a module. It is read now, as the program may free the image or delete the file."""
        binary = GpuBinary(self._runtime, handle, place, is_module=True)
        self._binaries[handle], settings = binary, self.session.settings
        if not binary.is_excluded(settings.excluded_libraries) and settings.analyzers:
            with suppress(LaneprobeError):
                binary.is_instrumented()

    def _found_function(self, words: Words) -> None:
        self._functions[words[1]] = self._binaries.get(words[0]), self.program.string(words[2])
        self._module_functions.add(words[1])

    def _found_by_symbol(self, words: Words) -> None:
        if words[1] in self._functions:
            self._functions[words[0]] = self._functions[words[1]]
            self._module_functions.add(words[0])

    def _unloaded(self, words: Words) -> None:
        if binary := self._binaries.pop(words[0], None):
            self._functions = {at: entry for at, entry in self._functions.items() if entry[0] is not binary}
            self._forget_kernels(binary)
            self._orphans += [loaded.module for loaded in binary.loaded.values()]

    def _may_be_reused(self, address: int) -> bool:
        """With XNACK, any `malloc` may reuse an address."""
        return self._runtime.has_xnack or self._runtime.knows(address)

    def _copy_calls(self, mover: Mover) -> Copies:
        from laneprobe.frontends.hip.runtime.copies import HipCopies

        return HipCopies(self.program, mover)

    def _finish(self, words: Words) -> None:
        self.session.engine.poll(wait=True)
        self.plans.read_journal()

    def _resetting(self, words: Words) -> None:
        self._reset()


def main() -> None:
    channel, settings = connect(), Settings.from_environment()
    HipHelper(channel, Session(settings, Watch(settings), channel.pid)).serve(channel)
