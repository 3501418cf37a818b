"""Under `--uninitialized`: finds the tensors that a kernel has a store for, so that their reads can be checked."""

import re
from collections.abc import Sequence
from functools import cached_property, reduce
from operator import getitem
from typing import Any

from laneprobe.frontends.torch.outputs import Output, note_output
from laneprobe.frontends.torch.values.link import Link
from laneprobe.frontends.triton.ir_text import source_stage
from laneprobe.frontends.triton.ir_tree import IrTree, Operation, Value
from laneprobe.frontends.triton.source_files import SourceFiles
from laneprobe.frontends.triton.tensor_arguments import PointerParameter, hold, pointer_parameters
from laneprobe.measurements.checks import made
from laneprobe.measurements.faults import Writer
from laneprobe.measurements.sites import Location
from laneprobe.session.session import Session

_POINTER = re.compile(r"(%[\w.$-]+): !tt\.(?:ptr|tensordesc)")
_SYMBOL = re.compile(r'@(?:"[^"]*"|[\w.$-]+)')
_STORES = re.compile(r"(tt\.|\.buffer_|\.descriptor_)(store|atomic)|descriptor_(scatter|reduce)|local_to_global")
_READS = re.compile(r"load|atomic|gather")


class Stores:
    def __init__(self, kernel: Any, session: Session) -> None:
        self._kernel_name, self._session = kernel.name, session
        self._text = kernel.asm[stage] if session.settings.uninitialized and (stage := source_stage(kernel)) else ""
        self._parameters = list(pointer_parameters(kernel, with_tensor_maps=True)) if self._text else []
        self._files, self._has_stated = SourceFiles(kernel), False

    def note(self, values: Sequence[Any], dispatch: int) -> None:
        """Notes the outputs of a launch with these values."""
        if Link.observer and not self._has_stated:
            self._has_stated = True
            self._session.recorder.host_checks(made("unwritten-outputs"))
        for (name, path, *_), store in self._stores:
            value: Any = reduce(getitem, path, values)
            while not hasattr(value, "untyped_storage") and getattr(value, "base", None) is not None:
                value = value.base
            if (held := hold(name, value)) and held.storage is not None:
                writer = Writer(self._kernel_name, dispatch, store)
                note_output(held.storage, Output(writer, held.argument, value.dtype, self._session))

    @cached_property
    def _stores(self) -> list[tuple[PointerParameter, Location]]:
        """Each parameter that is stored through, with the last such store in the code."""
        tree = IrTree(self._text, self._files)
        functions = [operation for operation in tree.module.walk() if operation.name == "tt.func"]
        if not (entry := next((function for function in functions if " public " in function.text), None)):
            return []
        names = _POINTER.findall(entry.text)
        pointers = [value for value in entry.regions[0].parameters if value.name in names]
        if len(pointers) != len(self._parameters):
            return []
        flow = _PointerFlow(functions)
        flow.targets |= {value: {parameter} for value, parameter in zip(pointers, self._parameters, strict=True)}
        flow.follow(entry)
        return [(parameter, tree.location(store)) for parameter, store in flow.stores.items()]


class _PointerFlow:
    def __init__(self, functions: Sequence[Operation]) -> None:
        self._functions = {_SYMBOL.findall(function.text)[0]: function for function in functions}
        self.targets: dict[Value, set[PointerParameter]] = {}
        """The parameters that each value may point into."""
        self.stores: dict[PointerParameter, Operation] = {}

    def follow(self, owner: Operation) -> None:
        """Goes through an operation's regions. A loop's variables are taken to stay in the tensors where they began."""
        given = owner.operands
        for region in owner.regions:
            self._pass(given, region.parameters)
            for operation in region.operations:
                self._visit(operation)
            if region.operations and (last := region.operations[-1]).name in ("scf.yield", "scf.condition"):
                self._pass(last.operands, owner.results)
                given = last.operands

    def _visit(self, operation: Operation) -> None:
        reached = {parameter for operand in operation.operands for parameter in self.targets.get(operand, ())}
        if _STORES.search(operation.name):
            self.stores |= dict.fromkeys(reached, operation)
        if operation.regions:
            self.follow(operation)
        elif operation.name == "tt.call" and (callee := self._functions.get(_SYMBOL.findall(operation.text)[0])):
            self._pass(operation.operands, callee.regions[0].parameters)
            self.follow(callee)
        elif not _READS.search(operation.name):
            self.targets |= dict.fromkeys(operation.results, reached)

    def _pass(self, sources: Sequence[Value], goals: Sequence[Value]) -> None:
        """Pairs them from the end, as a loop's bounds and a condition come first."""
        for source, goal in zip(reversed(sources), reversed(goals), strict=False):
            self.targets[goal] = self.targets.get(goal, set()) | self.targets.get(source, set())
