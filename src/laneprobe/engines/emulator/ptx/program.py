"""A kernel with all the functions that it may call, decoded and laid out as ops."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from laneprobe.arrays import Array
from laneprobe.engines.emulator.ptx.family import CORE
from laneprobe.engines.emulator.ptx.function import FunctionCode
from laneprobe.engines.emulator.ptx.layout import load_family
from laneprobe.engines.emulator.ptx.module import Module
from laneprobe.engines.emulator.ptx.registers import ALL_LANES, WORDS, ZERO, Label, Operand, Step, Use
from laneprobe.engines.emulator.ptx.steps import decode, lay_out
from laneprobe.engines.kernel_faults import Unsupported
from laneprobe.isa.graphs import reachable
from laneprobe.isa.nvidia.ptx import Statement

_UNCOUNTED = ("observe", "enter")


class Program:
    def __init__(self, module: Module, name: str, cache: Path) -> None:
        self.module, self.name, self.cache = module, name, cache
        sources = [module.sources[callee] for callee in reachable([name], self._callable)]
        self._functions = {source.name: FunctionCode(module, source) for source in sources}
        self.kernel = self._functions[name]
        module.place_shared(sources)
        for function in reachable([self.kernel], self._callees):
            decode(function)
        self._lay_out()
        self._link(cache)

    def _callees(self, caller: FunctionCode) -> list[FunctionCode]:
        return [self._functions[name] for name in sorted(caller.callees)]

    def _callable(self, caller: str) -> list[str]:
        """The functions that one may call, as far as is known before it is decoded."""
        sources = self.module.sources
        callees = {statement.callee for statement in sources[caller].statements if statement.opcode.startswith("call")}
        is_indirect = not callees <= sources.keys()
        defined = {name: source for name, source in sources.items() if source.kind == "func" and source.body_end}
        return [source.name for name, source in defined.items() if is_indirect or name in callees]

    def _lay_out(self) -> None:
        self.steps: list[Step] = []
        self.register_bytes = self.module.warp_state.take(0, WORDS)
        self.has_dynamic_stack = False
        functions = [function for function in self._functions.values() if function.steps]
        for function in functions:
            recurses = function in reachable(self._callees(function), self._callees)
            self.register_bytes = lay_out(function, len(self.steps), self.register_bytes, recurses)
            self.steps += function.steps
            self.has_dynamic_stack |= recurses or any(step.name == "allocate" for step in function.steps)
        self.stack_bytes = sum(function.frame_size.offset for function in functions)

    def _link(self, cache: Path) -> None:
        families = list({CORE, *(step.family for step in self.steps)})
        with ThreadPoolExecutor() as builders:
            libraries = dict(
                zip(families, builders.map(lambda family: load_family(family, cache), families), strict=True)
            )
        self.core = libraries[CORE]
        entries = {key: _entry(libraries[key[0]], key[1]) for key in {step[:2] for step in self.steps}}
        rows, counted = [], None
        numbers: list[int] = []
        for family, name, operands, guard, statement in self.steps:
            if not (entry := entries[family, name]):
                entry = _entry(self.core, "left_out")
                operands = self.module.left_out(statement, guard, Unsupported("this form of the instruction")).operands
            counts = statement.start != counted and name != "join" and not _is_added(statement)
            counted = statement.start if counts else counted
            mask = (guard.register.offset, ALL_LANES * guard.is_inverted) if guard else (ZERO, ALL_LANES)
            rows.append((entry, 4 * len(numbers), *mask, len(operands), counts))
            numbers += map(_number, operands)
        # The fields of an `Op`, whose second becomes a pointer.
        self._operands = np.array([*numbers, 0], np.int64).astype(np.int32)
        self.ops: Array = np.array(rows, "u8,u8,u4,u4,u4,u4")
        self.ops["f1"] += self._operands.ctypes.data
        self.constants = self.module.constant_registers()


def _number(operand: Operand) -> int:
    if isinstance(operand, Use):
        return operand.register.offset
    return operand.offset if isinstance(operand, Label) else operand


def _entry(library: ctypes.CDLL, name: str) -> int | None:
    """The address of an op. The prefix keeps its name apart from those of the C library."""
    return ctypes.cast(getattr(library, "op_" + name, 0), ctypes.c_void_p).value


def _is_added(statement: Statement) -> bool:
    """Whether it is the emulator's own or one of Sanitize's checks, and so none of the kernel's instructions."""
    first = statement.operands[0] if statement.operands else ""
    return (
        statement.opcode.startswith(_UNCOUNTED)
        or first.lstrip("{").startswith(("%lp", "$lp"))
        or "%lp" in (statement.guard or "")
    )
