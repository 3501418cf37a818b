"""Measures the graphs of a native program on a GPU.

The program's graphs stay as it made them. Each executable one has a `GraphCopy` that follows its updates, and a replay
runs that copy's nodes in order on the program's stream. The helper only lists the calls, and the program makes them. So
the kernels are ordinary launches, which may have plans.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from laneprobe.engines.recipe import Value
from laneprobe.errors import LaneprobeError, say
from laneprobe.frontends.native.graph_copy import GraphCopy, GraphRuntime, KernelNode, Path
from laneprobe.frontends.native.process import Process
from laneprobe.frontends.native.shared_words import SharedWords, step
from laneprobe.recording.recorder import KernelInfo
from laneprobe.session.session import Session

_DEVICE_LAUNCH, _DISABLE_TIMING, _PER_THREAD_STREAM = 4, 2, 2
_STEP_BYTES = 512
"""Enough for a call, and a launch's configuration and attributes."""
_LOST_TRACK = "laneprobe could not follow a change to it"


@dataclass
class _Executable:
    copy: GraphCopy | None = None
    obstacle: str = ""
    kernels: Sequence[KernelNode] | None = None
    """What to list as not measured, once there is no copy. None if they are not known."""
    paths: dict[int, Path] = field(default_factory=dict)
    """By the handles of the nodes that it was instantiated from, which is how the program names them."""
    disabled: set[Path] = field(default_factory=set)
    is_for_device: bool = False
    event: int = 0
    """It follows the latest replay, as replays of one graph do not overlap."""
    stream: int | None = None
    replay: int = 0
    """The address of the calls of its latest replay, until it changes."""
    memory: SharedWords | None = None
    steps: Sequence[tuple[GraphCopy, int]] = ()
    refusals: dict[int, str] = field(default_factory=dict)
    """Why a step is a kernel that cannot be launched by itself."""


class GraphReplays:
    def __init__(self, runtime: GraphRuntime, program: Process, session: Session, obstacle: Callable[[], str]) -> None:
        """`obstacle` says why no graph can be measured, if none can."""
        self._runtime, self._program, self._session, self._obstacle = runtime, program, session, obstacle
        self._spare: list[SharedWords] = []
        self._executables: dict[int, _Executable] = {}
        self._whole = KernelInfo(runtime.title, {}, session.settings.engine, session.engine.target)

    def follow(self, name: str, words: Sequence[int]) -> None:
        """After a call that made or changed an executable graph, or before one that destroys it.

        The first word is its handle.
        """
        if "Instantiate" in name:
            self._executables[words[0]] = _Executable()
        if not (own := self._executables.get(words[0])):
            return
        own.replay = 0
        with self._runtime.beside_captures():
            self._follow(own, name, words)

    def _follow(self, own: _Executable, name: str, words: Sequence[int]) -> None:
        try:
            if "Instantiate" in name:
                self._instantiate(own, *words[:2])
            elif "Destroy" in name:
                del self._executables[words[0]]
                self._give_up(own, "")
                self._spare += filter(None, [own.memory])
                if own.event:
                    self._runtime.call("EventDestroy", own.event)
            elif own.copy:
                self._change(own, own.copy, name.removeprefix(self._runtime.prefix), words)
        except LaneprobeError as error:
            self._give_up(own, str(error))

    def _instantiate(self, own: _Executable, handle: int, graph: int) -> None:
        with suppress(LaneprobeError):
            own.is_for_device = bool(self._runtime.number("GraphExecGetFlags", handle) & _DEVICE_LAUNCH)
        try:
            own.copy = GraphCopy(self._runtime, graph)
        except LaneprobeError:
            with suppress(LaneprobeError):
                own.kernels = list(self._runtime.kernels(graph))
            raise
        own.paths = own.copy.paths

    def _change(self, own: _Executable, copy: GraphCopy, name: str, words: Sequence[int]) -> None:
        if "Update" in name:
            own.copy = GraphCopy(self._runtime, words[1])
            self._replaced(own, copy, own.copy)
            return
        if not (path := own.paths.get(words[1])):
            raise LaneprobeError(_LOST_TRACK)
        holder, at = copy.holder(path), path[-1]
        if "Enabled" in name:
            (own.disabled.discard if words[2] & 0xFFFFFFFF else own.disabled.add)(path)
        elif "Child" in name:
            old, holder.children[at] = holder.children[at], GraphCopy(self._runtime, words[2])
            self._replaced(own, old, holder.children[at])
        elif at in holder.children:
            raise LaneprobeError(_LOST_TRACK)
        else:
            holder.change(at, name.replace("Exec", ""), *words[2:])

    def _replaced(self, own: _Executable, old: GraphCopy, new: GraphCopy) -> None:
        old.close()
        if old.shape() != new.shape():
            own.paths = {}
            if own.disabled:
                raise LaneprobeError(_LOST_TRACK)

    def _give_up(self, own: _Executable, why: str) -> None:
        copy, own.copy, own.obstacle = own.copy, None, why
        if copy:
            own.kernels = _kernels(copy) or None
            with suppress(LaneprobeError):
                copy.close()

    def replay(self, handle: int, stream: int) -> int:
        """The address of the `Replay` for the program to follow. With 0, its own call is still to be made."""
        own = self._executables.get(handle) or _Executable(obstacle="laneprobe did not see it being instantiated")
        try:
            return self._prepare(own, stream)
        except LaneprobeError as error:
            why = f"it ran in {self._runtime.title} that is not measured, because {error}"
            kernels = _kernels(own.copy) if own.copy else own.kernels
            for kernel in kernels or ():
                self._session.skip(self._runtime.info(kernel), kernel.grid, why)
            if kernels is None:
                self._session.skip(self._whole, (1, 1, 1), f"its kernels are not measured, because {error}")
            return 0

    def make_up_for(self, handle: int, number: int, status: int) -> bool:
        """After a step of a replay that failed, or was left to the helper. Gives whether the replay is to go on."""
        own = self._executables[handle]
        # The last step records the event.
        holder, at = [*own.steps, (None, 0)][number]
        try:
            if not (holder and (kernel := holder.kernels.get(at))):
                raise LaneprobeError(f"one of its calls gave error {status}")
            if number in own.refusals:
                self._session.skip(self._runtime.info(kernel), kernel.grid, own.refusals[number])
            with self._runtime.beside_captures():
                self._runtime.call("GraphLaunch", holder.alone(at), own.stream or 0)
        except LaneprobeError as error:
            # The nodes before have run, so the program's call must not run them again.
            say(f"the replay of {self._runtime.title} stopped early: {error}")
            self._session.skip(self._whole, (1, 1, 1), f"its replay stopped early: {error}")
            return False
        return True

    def _prepare(self, own: _Executable, stream: int) -> int:
        """Does what can fail while the program's own call is still a way out."""
        if self._obstacle() or not own.copy:
            raise LaneprobeError(self._obstacle() or own.obstacle)
        if any(other.is_for_device for other in self._executables.values()):
            raise LaneprobeError("the program launches graphs from kernels")
        if self._runtime.number("StreamIsCapturing", stream):
            raise LaneprobeError("it was launched into a capture")
        if own.stream is not None and (own.stream != stream or stream == _PER_THREAD_STREAM):
            self._runtime.call("StreamWaitEvent", stream, own.event, 0)
        if not own.replay or own.stream != stream:
            with self._runtime.beside_captures():
                own.replay, own.stream = self._write_replay(own, own.copy, stream), stream
        return own.replay

    def _write_replay(self, own: _Executable, copy: GraphCopy, stream: int) -> int:
        runtime, words, own.refusals = self._runtime, list[Value](), {}
        own.steps = [(holder, path[-1]) for path, holder in copy.steps() if path not in own.disabled]
        for number, (holder, at) in enumerate(own.steps):
            if at not in holder.kernels:
                words += step(runtime.function(f"{runtime.prefix}GraphLaunch"), [holder.alone(at), stream])
                continue
            try:
                name, given = runtime.launch(holder.kernels[at], stream)
                words += step(self._program.find(name), given, is_interposed=True)
            except LaneprobeError as error:
                own.refusals[number] = str(error)
                words += step(0, ())
        own.event = own.event or runtime.create("EventCreateWithFlags", _DISABLE_TIMING)
        words += step(runtime.function(f"{runtime.prefix}EventRecord"), [own.event, stream])
        own.memory = self._memory_for(own.memory, _STEP_BYTES * (len(own.steps) + 1))
        return own.memory.put_values([words, len(own.steps) + 1])

    def _memory_for(self, old: SharedWords | None, size: int) -> SharedWords:
        """Empty memory in place of the old. Shared memory cannot be given back, so it is used again."""
        self._spare += filter(None, [old])
        memory = next((spare for spare in self._spare if spare.size >= size), None)
        if not memory:
            return SharedWords(self._program, 2 * size)
        self._spare.remove(memory)
        memory.clear()
        return memory


def _kernels(copy: GraphCopy) -> list[KernelNode]:
    return [holder.kernels[path[-1]] for path, holder in copy.steps() if path[-1] in holder.kernels]
