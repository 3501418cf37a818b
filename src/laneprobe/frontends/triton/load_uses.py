"""Finds the operations that depend on a load, and the scopes of atomics, in Triton's IR."""

from collections.abc import Iterable
from functools import cached_property

from laneprobe.frontends.triton.ir_tree import IrTree, Operation, Value
from laneprobe.isa.attribution.cpp_atomics import Atomicity
from laneprobe.isa.line_directives import FindFile
from laneprobe.measurements.sites import Location

_DECIDING = {"scf.for": 3, "scf.if": 1, "scf.condition": 1, "scf.while": 0, "scf.yield": 0}
"""How many of an operation's operands steer it. The others are passed on."""


class LoadUses:
    """A `Uses` for one kernel. It reads the IR only once it is asked."""

    def __init__(self, source: str, files: FindFile) -> None:
        self._source, self._files = source, files
        self._slices: dict[Location, set[object] | None] = {}

    def __call__(self, load: Location, place: Location) -> bool:
        if load not in self._slices:
            self._slices[load] = self._slice(load)
        return (places := self._slices[load]) is None or _key(place) in places

    def atomicity(self, place: Location) -> Atomicity:
        """Machine code shows the scopes of loads and stores, so only that of an update is told."""
        return "block" if _key(place) in self._block_atomics and not place.approximate else "plain"

    @cached_property
    def _block_atomics(self) -> set[object]:
        """The places whose atomics all have a block's scope."""
        operations = self._tree.module.walk() if " cta," in self._source else ()
        scopes = {(_key(self._tree.location(own)), " cta," in own.text) for own in operations if "atomic" in own.name}
        return {place for place, _ in scopes if (place, False) not in scopes}

    @cached_property
    def _tree(self) -> IrTree:
        return IrTree(self._source, self._files)

    def _slice(self, load: Location) -> set[object] | None:
        """The places of all that depends on it, if that can be told."""
        tree = self._tree
        loads = [own for own in tree.module.walk() if "load" in own.name and _key(tree.location(own)) == _key(load)]
        flow = _Flow(result for own in loads for result in own.results)
        flow.spread(tree.module)
        if not loads or any(
            operation.name in ("tt.call", "tt.return") and operation.operands for operation in flow.users
        ):
            return None
        return {_key(tree.location(operation)) for operation in flow.users}


def _key(location: Location) -> object:
    """What machine code keeps of a place for certain."""
    return location.stack and location.stack[location.user_depth][1:]


class _Flow:
    def __init__(self, values: Iterable[Value]) -> None:
        self._values, self.users = set(values), set[Operation]()

    def spread(self, module: Operation) -> None:
        size = -1
        while size != (size := len(self._values) + len(self.users)):
            self._visit(module, module)

    def _visit(self, operation: Operation, parent: Operation) -> None:
        name, given = operation.name, [operand in self._values for operand in operation.operands]
        owner = parent if name in ("scf.yield", "scf.condition") or name.startswith("cf.") else operation
        deciding = _DECIDING.get(name, len(given))
        if any(given[:deciding]):
            # A branch steers only what follows it.
            steered = [inner for inner in owner.walk() if not name.startswith("cf.") or inner.line >= operation.line]
            self.users.update(steered)
            self._values.update(result for inner in steered for result in inner.results)
        for goals in (owner.results, *(region.parameters[owner.name == "scf.for" :] for region in owner.regions)):
            self._values.update(goal for goal, is_given in zip(goals, given[deciding:], strict=False) if is_given)
        for region in operation.regions:
            for inner in region.operations:
                self._visit(inner, operation)
