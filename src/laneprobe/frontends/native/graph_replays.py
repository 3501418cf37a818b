"""Measures the graphs of a native program on a GPU.

The program's graphs stay as it made them. Each executable one has a `GraphCopy` that follows its updates, and a replay
runs that copy's nodes in order on the program's stream, the kernels as ordinary launches.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from laneprobe.errors import LaneprobeError, say
from laneprobe.frontends.native.graph_copy import GraphCopy, GraphRuntime, KernelNode, Path
from laneprobe.recording.recorder import KernelInfo
from laneprobe.session.session import Session

_DEVICE_LAUNCH, _DISABLE_TIMING, _PER_THREAD_STREAM = 4, 2, 2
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


class GraphReplays:
    def __init__(self, runtime: GraphRuntime, session: Session, obstacle: Callable[[], str]) -> None:
        """`obstacle` says why no graph can be measured, if none can."""
        self._runtime, self._session, self._obstacle = runtime, session, obstacle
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
        with self._runtime.beside_captures():
            self._follow(own, name, words)

    def _follow(self, own: _Executable, name: str, words: Sequence[int]) -> None:
        try:
            if "Instantiate" in name:
                self._instantiate(own, *words[:2])
            elif "Destroy" in name:
                del self._executables[words[0]]
                self._give_up(own, "")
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

    def replay(self, handle: int, stream: int) -> bool:
        """Whether it ran the graph. If not, the program's own call is still to be made."""
        own = self._executables.get(handle) or _Executable(obstacle="laneprobe did not see it being instantiated")
        with self._runtime.beside_captures():
            return self._replay(own, stream)

    def _replay(self, own: _Executable, stream: int) -> bool:
        try:
            steps = self._prepare(own, stream)
        except LaneprobeError as error:
            why = f"it ran in {self._runtime.title} that is not measured, because {error}"
            kernels = _kernels(own.copy) if own.copy else own.kernels
            for kernel in kernels or ():
                self._session.skip(self._runtime.info(kernel), kernel.grid, why)
            if kernels is None:
                self._session.skip(self._whole, (1, 1, 1), f"its kernels are not measured, because {error}")
            return False
        try:
            for holder, at in steps:
                if at not in holder.kernels or not self._launch(holder.kernels[at], stream):
                    self._runtime.call("GraphLaunch", holder.alone(at), stream)
            self._runtime.call("EventRecord", own.event, stream)
        except LaneprobeError as error:
            # The nodes before have run, so the program's call must not run them again.
            say(f"the replay of {self._runtime.title} stopped early: {error}")
            self._session.skip(self._whole, (1, 1, 1), f"its replay stopped early: {error}")
        return True

    def _prepare(self, own: _Executable, stream: int) -> list[tuple[GraphCopy, int]]:
        """Does what can fail while the program's own call is still a way out."""
        if self._obstacle() or not own.copy:
            raise LaneprobeError(self._obstacle() or own.obstacle)
        if any(other.is_for_device for other in self._executables.values()):
            raise LaneprobeError("the program launches graphs from kernels")
        if self._runtime.number("StreamIsCapturing", stream):
            raise LaneprobeError("it was launched into a capture")
        steps = [(holder, path[-1]) for path, holder in own.copy.steps() if path not in own.disabled]
        for holder, at in steps:
            if at not in holder.kernels:
                holder.alone(at)
        own.event = own.event or self._runtime.create("EventCreateWithFlags", _DISABLE_TIMING)
        if own.stream is not None and (own.stream != stream or stream == _PER_THREAD_STREAM):
            self._runtime.call("StreamWaitEvent", stream, own.event, 0)
        own.stream = stream
        return steps

    def _launch(self, kernel: KernelNode, stream: int) -> bool:
        """Whether the kernel has started."""
        try:
            launch = self._runtime.launch(kernel, stream)
        except LaneprobeError as error:
            self._session.skip(self._runtime.info(kernel), kernel.grid, str(error))
            return False
        self._session.launch(launch)
        if not (launch.has_started or launch.was_refused):
            with suppress(LaneprobeError):
                launch.start()
        return launch.has_started


def _kernels(copy: GraphCopy) -> list[KernelNode]:
    return [holder.kernels[path[-1]] for path, holder in copy.steps() if path[-1] in holder.kernels]
