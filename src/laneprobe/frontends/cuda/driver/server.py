"""Answers the stub driver's calls, in a helper process."""

import os
from collections.abc import Sequence

from laneprobe.frontends.cuda.driver.arrays import CudaArrays
from laneprobe.frontends.cuda.driver.context import ContextCalls, CudaStreams
from laneprobe.frontends.cuda.driver.device import DeviceCalls, error_name
from laneprobe.frontends.cuda.driver.functions import Functions
from laneprobe.frontends.cuda.driver.graph_nodes import CudaGraphNodes
from laneprobe.frontends.cuda.driver.launches import Launches
from laneprobe.frontends.cuda.driver.layouts import STRUCTURES
from laneprobe.frontends.cuda.driver.memory import ArrayCopies, CudaMemory, Pointers
from laneprobe.frontends.cuda.driver.modules import Modules
from laneprobe.frontends.cuda.driver.textures import CudaTextures
from laneprobe.frontends.cuda.driver.virtual_memory import VirtualMemory
from laneprobe.frontends.native.channel import connect
from laneprobe.frontends.native.process import Process
from laneprobe.frontends.native.stub.captured_calls import CapturedCalls
from laneprobe.frontends.native.stub.copies import HeapMover
from laneprobe.frontends.native.stub.graph_handles import Handles
from laneprobe.frontends.native.stub.graph_launches import GraphLaunches
from laneprobe.frontends.native.stub.graph_nodes import CopyReader
from laneprobe.frontends.native.stub.graph_structure import GraphStructure
from laneprobe.frontends.native.stub.heap import Heap
from laneprobe.frontends.native.stub.reach import ReachableMemory
from laneprobe.frontends.native.stub.runner import Runner
from laneprobe.frontends.native.stub.server import StubServer, serve_program
from laneprobe.frontends.native.stub.status import Status
from laneprobe.frontends.ranges.watch import Watch
from laneprobe.session.session import Session
from laneprobe.session.settings import Settings
from laneprobe.targets.nvidia_properties import MODELS, memory_size


class Server(StubServer):
    """All contexts share one heap, which is emptied when the last of them is destroyed."""

    title, foreign = "CUDA driver", "hip"

    def __init__(self, process: Process, session: Session) -> None:
        target, settings = session.engine.target, session.settings
        heap = Heap(process, memory_size(target))
        reach, streams = ReachableMemory(process, heap), CudaStreams(process)
        self._runner = Runner(process, reach, session, lambda status: f"CUDA refused it with {error_name(status)}")
        self._modules, self._pointers = Modules(process, heap, MODELS[target.name].capability), Pointers(process, heap)
        self._context, self._memory = ContextCalls(process), CudaMemory(process, heap, reach, settings.uninitialized)
        functions = Functions(process, self._modules, target, settings.cache_folder("probed"))
        launches = Launches(process, heap, self._context, self._modules, functions, streams, self._runner)
        memory, mover, reader, handles = self._memory, HeapMover(process, heap, reach), CopyReader(), Handles()
        reader.serve_with(ArrayCopies(process, reader, arrays := CudaArrays(process, heap)))
        instantiation = STRUCTURES["CUDA_GRAPH_INSTANTIATE_PARAMS"]
        graphs = [
            GraphStructure(process, handles, streams),
            CudaGraphNodes(process, handles, streams, memory, reader, launches),
            GraphLaunches(process, handles, streams, memory, mover, self._runner, launches.replay, instantiation),
        ]
        textures = CudaTextures(process, heap, arrays, target)
        failing = [self._context, memory, ArrayCopies(process, mover, arrays), streams, arrays, textures]
        contextless = [DeviceCalls(process, heap, target), VirtualMemory(process, heap, settings.uninitialized)]
        super().__init__(
            [*contextless, self._modules, self._pointers, functions, launches, *failing, *graphs],
            process,
            session,
            CapturedCalls(process, streams, memory, reader),
        )
        self._refused_after_fault = self._calls_of(failing).keys()
        self._in_context = self._calls_of([*failing, launches]).keys()
        self._contexts: set[int] = set()

    def answer(self, name: str, words: Sequence[int]) -> int:
        """Serves one call, whose last word is the current context. CUDA's runtime makes one when it hears of none."""
        name, per_thread, _ = name.partition("_ptsz")
        if name == "context_created":
            self._contexts.add(words[0])
            self._pointers.context = words[0]
        elif name == "context_destroyed":
            self._destroy(words[0])
        elif name in self._in_context and words[-1] not in self._contexts:
            return Status.ContextIsDestroyed if words[-1] else Status.InvalidContext
        elif self._runner.fault and name in self._refused_after_fault:
            return self._runner.fault
        else:
            return self._serve(name, words, bool(per_thread))
        return Status.Success

    def _destroy(self, context: int) -> None:
        self._contexts.discard(context)
        if not self._contexts:
            self._runner.fault = Status.Success
            for part in (self._memory, self._modules, self._context):
                part.reset()


def main() -> None:
    """The helper of a native program."""
    channel, settings = connect(), Settings.from_environment()
    serve_program(channel, settings, "nvidia", lambda own: Server(channel, Session(own, Watch(own), channel.pid)))
    # Whoever reads the program's stderr waits for this process too, and all is written.
    os._exit(0)
