"""Answers the stub runtime's calls: in a helper process, or within a Python program."""

import ctypes
import os
import threading
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

from laneprobe.engines.registry import engine_for
from laneprobe.errors import say
from laneprobe.frontends.hip.runtime.copies import ArrayCopies, SymbolCopies
from laneprobe.frontends.hip.runtime.device import DeviceCalls
from laneprobe.frontends.hip.runtime.graph_nodes import HipGraphNodes
from laneprobe.frontends.hip.runtime.launches import Launches
from laneprobe.frontends.hip.runtime.layouts import STRUCTURES
from laneprobe.frontends.hip.runtime.memory import HipMemory
from laneprobe.frontends.hip.runtime.modules import Modules
from laneprobe.frontends.hip.runtime.occupancy import Occupancy
from laneprobe.frontends.hip.runtime.status import HipStatus
from laneprobe.frontends.hip.runtime.streams import HipStreams
from laneprobe.frontends.hip.runtime.texts import Texts
from laneprobe.frontends.hip.runtime.textures import HipArrays, HipTextures
from laneprobe.frontends.hip.stub_runtime import FOLDER_VARIABLE, STEM, library
from laneprobe.frontends.native.channel import WORDS, connect
from laneprobe.frontends.native.process import OwnProcess, Process
from laneprobe.frontends.native.stub.captured_calls import CapturedCalls
from laneprobe.frontends.native.stub.copies import HeapMover
from laneprobe.frontends.native.stub.graph_handles import Handles
from laneprobe.frontends.native.stub.graph_launches import GraphLaunches
from laneprobe.frontends.native.stub.graph_nodes import CopyReader
from laneprobe.frontends.native.stub.graph_structure import GraphStructure
from laneprobe.frontends.native.stub.heap import Heap
from laneprobe.frontends.native.stub.reach import OwnReachableMemory, ReachableMemory
from laneprobe.frontends.native.stub.runner import Runner
from laneprobe.frontends.native.stub.server import StubServer, serve_program
from laneprobe.frontends.native.stub.status import Status
from laneprobe.frontends.ranges.watch import Watch
from laneprobe.session.session import Session, UnrecordedSession
from laneprobe.session.settings import DEFAULT_STEP_LIMIT, DEFAULT_TARGET, VARIABLE, Settings, emulated_gpu
from laneprobe.targets.amd_properties import memory_size
from laneprobe.toolchain.cache import cache_home

_Server = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64 * WORDS))
_kept: list[object] = []


class Server(StubServer):
    title, foreign = "HIP runtime", "cu"

    def __init__(self, process: Process, session: Session) -> None:
        target = session.engine.target
        heap = Heap(process, memory_size(target))
        reach = (OwnReachableMemory if isinstance(process, OwnProcess) else ReachableMemory)(process, heap)
        device, modules, streams = (
            DeviceCalls(process, target),
            Modules(process, heap, target.name),
            HipStreams(process),
        )
        self._runner = Runner(
            process, reach, session, lambda status: f"HIP refused it with {HipStatus(status).hip_name}"
        )
        launches = Launches(process, heap, device, modules, streams, self._runner)
        memory = HipMemory(process, heap, reach, poisons=session.settings.uninitialized)
        mover, reader, handles = HeapMover(process, heap, reach), CopyReader(), Handles()
        arrays = HipArrays(process, heap, target)
        reader.serve_with(
            captured_copies := ArrayCopies(process, reader, arrays), SymbolCopies(process, captured_copies, modules)
        )
        instantiation = STRUCTURES["hipGraphInstantiateParams"]
        lasting = [
            Texts(process, heap, modules),
            launches,
            GraphLaunches(process, handles, streams, memory, mover, self._runner, launches.replay, instantiation),
        ]
        others = [
            device,
            memory,
            copies := ArrayCopies(process, mover, arrays),
            arrays,
            HipTextures(process, heap, arrays, target),
            SymbolCopies(process, copies, modules),
            Occupancy(process, modules, target),
            modules,
            streams,
            GraphStructure(process, handles, streams),
            HipGraphNodes(process, handles, streams, memory, reader, launches),
        ]
        super().__init__([*lasting, *others], process, session, CapturedCalls(process, streams, memory, reader))
        self._refused_after_fault = {name for name in self._calls_of(others) if name.startswith("hip")}

    def answer(self, name: str, words: Sequence[int]) -> int:
        plain = name.removesuffix("_spt")
        if name == "hipPeekAtLastError" or (self._runner.fault and plain in self._refused_after_fault):
            return self._runner.fault
        return self._serve(plain, words, is_per_thread=plain != name)


def main() -> None:
    """The helper of a native program."""
    channel = connect()
    settings = Settings.from_environment() if VARIABLE in os.environ else None
    own = os.environ.get(FOLDER_VARIABLE)
    if settings and not settings.gpu_vendor:
        serve_program(channel, settings, "amd", lambda own: Server(channel, Session(own, Watch(own), channel.pid)))
    else:
        if settings and not emulated_gpu():
            say("this program links laneprobe::hip, so its kernels run on the emulator; add --engine emulator")
        cache = Path(own).parents[1] if own else cache_home()
        channel.serve(Server(channel, _as_a_gpu(emulated_gpu() or DEFAULT_TARGET, cache)).answer)
    # Whoever reads the program's stderr waits for this process too, and all is written.
    os._exit(0)


def serve_in_process(cache: Path, target: str) -> Path:
    """Loads the stub runtime into this Python program, as a GPU that runs kernels on the program's own memory.

    Call it once, before anything else uses HIP. It gives the library's path, which is what TRITON_LIBHIP_PATH needs.
    """
    loaded = ctypes.CDLL(str(path := library(cache)))
    answer: Callable[[str, Sequence[int]], int] = Server(OwnProcess(), _as_a_gpu(target, cache.parent)).answer
    lock = threading.RLock()

    def serve(name: bytes, words: "ctypes._Pointer[ctypes.Array[ctypes.c_uint64]]") -> int:
        try:
            with lock:
                return answer(name.decode(), list(words.contents))
        except BaseException:
            # ctypes would swallow it, and the call would seem to have worked.
            traceback.print_exc()
            return Status.Unknown

    _kept.append(callback := _Server(serve))
    loaded.laneprobe_serve_with(callback)
    return path.with_name(STEM)


def _as_a_gpu(target: str, cache: Path) -> Session:
    """A session that only runs kernels. Probes add instructions, and a GPU has no step limit at all."""
    return UnrecordedSession(
        Settings(engine_for(None), target, "", step_limit=100 * DEFAULT_STEP_LIMIT, cache=str(cache))
    )
