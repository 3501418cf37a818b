"""The handles by which a program names its graphs, their nodes and their executable forms."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import TypeVar

from laneprobe.frontends.native.process import Process
from laneprobe.frontends.native.stub.calls import Part
from laneprobe.frontends.native.stub.graph import Child, Graph, Node
from laneprobe.frontends.native.stub.status import Refusal, Status, require

_Thing = TypeVar("_Thing")


@dataclass(eq=False)
class Executable:
    graph: Graph
    """A clone of the graph that it was instantiated from."""
    flags: int

    def node(self, original: Node) -> Node:
        require(original in self.graph.copies)
        return self.graph.copies[original]


class Handles:
    def __init__(self) -> None:
        self._numbers = count(0x10_0000, 16)
        self._things: dict[int, object] = {}
        self._handles: dict[object, int] = {}

    def of(self, thing: object) -> int:
        if thing not in self._handles:
            self._things[handle := next(self._numbers)] = thing
            self._handles[thing] = handle
        return self._handles[thing]

    def get(self, handle: int, kind: type[_Thing]) -> _Thing:
        if not isinstance(thing := self._things.get(handle), kind):
            raise Refusal(Status.InvalidValue)
        return thing

    def forget(self, thing: object) -> None:
        """With all that it holds."""
        self._things.pop(self._handles.pop(thing, 0), None)
        if isinstance(thing, Graph):
            for node in thing.nodes:
                self.forget(node)
        elif isinstance(thing, Node) and isinstance(thing.work, Child):
            self.forget(thing.work.graph)


class GraphPart(Part):
    """A family of functions that take and give those handles."""

    def __init__(self, process: Process, handles: Handles) -> None:
        super().__init__(process)
        self._handles = handles

    def _give_handle(self, out: int, thing: object) -> None:
        self._give(out, "Q", self._handles.of(thing))

    def _take_nodes(self, address: int, length: int, graph: Graph) -> list[Node]:
        nodes = [self._handles.get(handle, Node) for handle in self._take(address, f"{length}Q")] if length else []
        require(all(node.graph is graph for node in nodes))
        return nodes

    def _give_lists(self, length_at: int, *columns: tuple[int, Sequence[Node]], edge_data: int = 0) -> None:
        """Fills arrays that have room for the length that the program gave. With no arrays, it gives the length."""
        length = len(columns[0][1])
        if any(out for out, _ in columns):
            (room,) = self._take(length_at, "Q")
            length = min(length, room)
            for out, nodes in columns:
                self._give(out, f"{room}Q", *self._listed(nodes[:room]), *[0] * (room - length))
            if edge_data:
                self._process.write(edge_data, bytes(8 * room))
        self._give(length_at, "Q", length)

    def _listed(self, nodes: Iterable[Node]) -> list[int]:
        return [self._handles.of(node) for node in nodes]


def in_both(*stems: str) -> list[str]:
    """The names of these functions in HIP and in CUDA."""
    return [start + stem for stem in stems for start in ("hip", "cu")]
