"""The helper process of a CUDA program. Each message of `shim.c` is a method here."""

import os
from contextlib import suppress
from ctypes import byref, c_int, c_void_p

from laneprobe.drivers import cuda
from laneprobe.errors import DriverError, LaneprobeError
from laneprobe.frontends.cuda.driver.memory import CudaCopies
from laneprobe.frontends.cuda.graph_runtime import CudaGraphRuntime
from laneprobe.frontends.cuda.images import CudaImage
from laneprobe.frontends.cuda.launch import UNNAMED, CudaLaunch, CudaLaunchCall, read_launch
from laneprobe.frontends.cuda.loaded_kernel import say_once
from laneprobe.frontends.cuda.remote_driver import RemoteLink
from laneprobe.frontends.cuda.tensor_maps import TensorMaps
from laneprobe.frontends.cuda.xla_autotuning import is_autotuning, is_xla
from laneprobe.frontends.native.channel import connect
from laneprobe.frontends.native.helper import RUN_ORIGINAL, STOP, GpuHelper, NativeKernel, Words
from laneprobe.frontends.native.process import Process
from laneprobe.frontends.native.stub.copies import Copies, Mover
from laneprobe.frontends.ranges.watch import Watch
from laneprobe.session.session import Session
from laneprobe.session.settings import Settings

_MEMORY_TYPE = 2


class CudaHelper(GpuHelper[CudaImage]):
    def __init__(self, program: Process, session: Session) -> None:
        super().__init__(program, session)
        session.runtime = self._link = RemoteLink(program)
        # The engine makes the link the driver's, before any call of that.
        self._engine, self._changes = session.engine, 0
        self._tensor_maps = TensorMaps(program)
        self._images: dict[int, CudaImage] = {}
        """By each handle of a module, a library, a function or a kernel."""
        self._symbols: dict[int, str] = {}
        self._library_kernels: set[int] = set()
        self._has_xla = False
        self._graph_runtime = CudaGraphRuntime(
            self._link, self._known_handle, lambda handle: self._kernel_at(handle).info
        )

    def answer(self, name: str, words: Words) -> int:
        try:
            answer = super().answer(name, words)
        except DriverError:
            # A kernel has faulted, which the program learns from its own calls.
            return RUN_ORIGINAL
        if answer == STOP:
            self._reset()
        return answer

    def _launch(self, name: str, words: Words) -> bool:
        call = read_launch(self.program, name, words)
        if self._has_xla and is_autotuning(self._symbol_of(call.kernel), self.session.watch.position().ranges):
            say_once("the trials of XLA's autotuning run as they are, and are left out of the report")
            return False
        return not self._is_for_replays(call.stream) and self._offer(self._describe(call), words)

    def _describe(self, call: CudaLaunchCall) -> CudaLaunch:
        call = call._replace(is_library_kernel=call.kernel in self._library_kernels)
        return CudaLaunch(self, self._kernel_at(call.kernel), call, self._changes, self._tensor_maps)

    def _kernel_at(self, handle: int) -> NativeKernel[CudaImage]:
        return self._kernel(self._images.get(handle), self._symbol_of(handle))

    def _known_handle(self, function: int, kernel: int) -> int:
        """A graph's node may hold a function that the driver itself took from the kernel that the program named."""
        if function in self._images or not function:
            return function or kernel
        if kernel in self._images:
            return kernel
        symbol = self.program.string(cuda.create("cuFuncGetName", c_void_p(function)).value or 0)
        for known in self._library_kernels:
            if (
                self._symbol_of(known) == symbol
                and cuda.create("cuKernelGetFunction", c_void_p(known)).value == function
            ):
                return known
        self._symbols[function] = symbol
        return function

    def _unseen_updates(self, words: Words) -> None:
        self._graph_obstacle = "the program may update it through a function that is newer than laneprobe"

    def _symbol_of(self, handle: int) -> str:
        """A kernel's symbol. Asking the driver about a handle that it did not give could crash the program."""
        if handle not in self._symbols and handle in self._images:
            call = "cuKernelGetName" if handle in self._library_kernels else "cuFuncGetName"
            with suppress(LaneprobeError):
                self._symbols[handle] = self.program.string(cuda.create(call, c_void_p(handle)).value or 0)
        return self._symbols.get(handle, UNNAMED)

    def _loaded(self, words: Words) -> None:
        self._images[words[0]] = CudaImage(self.program, words[1], words[2:3], is_cubin=bool(words[3]))

    def _loaded_briefly(self, words: Words) -> None:
        """An image that the program read or built belongs to the library that loads it."""
        self._images[words[0]] = CudaImage(self.program, words[1], words[1:3])
        self._images[words[0]].keep()
        if is_xla(self._images[words[0]].path()):
            self._has_xla = self.plans.keys_ranges = True

    def _loaded_file(self, words: Words) -> None:
        path = self.program.path_at(words[1])
        with suppress(OSError):
            (image := CudaImage(self.program, 0, path)).keep()
            self._images[words[0]] = image

    def _derived(self, words: Words) -> None:
        if words[1] in self._images:
            self._images[words[0]] = self._images[words[1]]
            self._symbols.pop(words[0], None)
            (self._library_kernels.add if words[2] else self._library_kernels.discard)(words[0])

    def _unloaded(self, words: Words) -> None:
        if image := self._images.get(words[0]):
            self._images = {
                handle: cuda_image for handle, cuda_image in self._images.items() if cuda_image is not image
            }
            self._forget_kernels(image)

    def _changed(self, words: Words) -> None:
        self._changes += 1

    def _encoded(self, words: Words) -> None:
        self._tensor_maps.note(words)

    def _may_be_reused(self, address: int) -> bool:
        return not cuda.status_of("cuPointerGetAttribute", byref(c_int()), _MEMORY_TYPE, c_void_p(address))

    def _copy_calls(self, mover: Mover) -> Copies:
        return CudaCopies(self.program, mover)

    def _ending(self, words: Words) -> None:
        self._reset()


def main() -> None:
    channel, settings = connect(), Settings.from_environment()
    CudaHelper(channel, Session(settings, Watch(settings), channel.pid)).serve(channel)
    # With the program gone there is no driver to ask, so nothing may run at exit. The command reads what it left.
    os._exit(0)
