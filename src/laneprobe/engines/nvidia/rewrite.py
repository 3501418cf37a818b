"""Puts probes into a PTX module. Nothing of the original is removed or reordered."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from laneprobe.engines.locations import FindFile
from laneprobe.engines.nvidia.accesses import SITES_PER_BANK, Stretch, Survey, loop_spans
from laneprobe.engines.nvidia.code import Code
from laneprobe.engines.nvidia.probes import COUNTERS, Prober
from laneprobe.engines.nvidia.ptx import Function, Statement, parse
from laneprobe.errors import LaneprobeError
from laneprobe.measurements.selection import Selection, Span
from laneprobe.measurements.sites import Gap, Site
from laneprobe.targets.model import Target

Insertions = list[tuple[int, str]]


@dataclass(frozen=True)
class Instrumented:
    ptx: str
    sites: Sequence[Site]
    """In the order of their counters."""
    gaps: Sequence[Gap]


def instrument(ptx: str, target: Target, selection: Selection, find_file: FindFile | None = None) -> Instrumented:
    """The module with probes. Its kernels take the address of the counters in their last parameter."""
    functions, survey = parse(ptx, find_file), Survey(target, selection)
    stretches = {function.name: survey.stretches(function) for function in functions if function.body_end}
    callees = _probed_callees(functions, stretches)
    insertions: Insertions = []
    for function in functions:
        if function.name in callees:
            parameter = f".reg .b64 {COUNTERS}"
            insertions.append(
                (
                    function.parameters_end,
                    ", " * bool(function.parameters) + parameter if function.has_list else f"({parameter})",
                )
            )
        if function.body_end and (function.kind == "entry" or function.name in callees):
            prober = _FunctionRewrite(function, target, len(survey.sites))
            insertions += prober.insertions(stretches[function.name], selection.blocks)
            insertions += [_pass_counters(ptx, call) for call in function.statements if _callee(call) in callees]
    pieces, at = [], 0
    for place, text in sorted(insertions, key=lambda insertion: insertion[0]):
        pieces += [ptx[at:place], text]
        at = place
    return Instrumented("".join(pieces) + ptx[at:], survey.sites, survey.gaps)


def _callee(statement: Statement) -> str | None:
    return (
        next((name for name in statement.operands if not name.startswith("(")), None)
        if statement.verb == "call"
        else None
    )


def _probed_callees(functions: Sequence[Function], stretches: dict[str, list[Stretch]]) -> set[str]:
    """The device functions that need the counters: those with sites, and those that call one that does."""
    defined = [function for function in functions if function.kind == "func" and function.body_end]
    callees = {function.name for function in defined if stretches[function.name]}
    while more := {f.name for f in defined if f.name not in callees and callees & set(map(_callee, f.statements))}:
        callees |= more
    for function in functions:
        for statement in function.statements:
            if statement.verb != "call" and callees.intersection(statement.operands):
                raise LaneprobeError("it calls a device function through a pointer")
    return callees


def _pass_counters(ptx: str, call: Statement) -> tuple[int, str]:
    if not call.operands[-1].startswith("("):
        return call.end - 1, f", ({COUNTERS})"
    return ptx.rindex(")", call.start, call.end), ", " * bool(re.search(r"\w", call.operands[-1])) + COUNTERS


class _FunctionRewrite:
    def __init__(self, function: Function, target: Target, sites: int) -> None:
        self._function, self._code = function, Code()
        self._prober = Prober(self._code, function, target, sites)
        self._loops = loop_spans(function)
        self._insertions: Insertions = []
        self._cold: list[str] = []

    def insertions(self, stretches: Sequence[Stretch], blocks: Sequence[Span | None]) -> Insertions:
        function, code, prober = self._function, self._code, self._prober
        ends = {}
        for stretch in sorted(stretches, key=lambda stretch: stretch.probe_after.end):
            ends[stretch.accesses[0].number // SITES_PER_BANK] = self._probe(stretch)
        for bank, end in sorted(ends.items())[:-1]:
            # Emptying a bank after its last site frees its registers for the rest of the function.
            if not self._in_loop(end):
                prober.flush(bank)
                prober.clear(bank)
                self._insert(end)
        for statement in function.statements:
            if statement.verb in ("ret", "exit"):
                self._flush_all(statement.guard)
                self._insert(statement.start)
        self._flush_all(None)
        code.line("ret")
        self._insertions.append((function.body_end, code.take() + "".join(self._cold)))
        prologue = self._prologue(blocks)
        own_register = f"\n\t.reg .b64 {COUNTERS};" * (function.kind == "entry")
        return [(function.body_start, code.declarations() + own_register + prologue), *self._insertions]

    def _probe(self, stretch: Stretch) -> int:
        """Gives the place of the probe."""
        patterns = []
        for accesses in stretch.patterns():
            patterns.append(self._prober.capture(accesses))
            self._insert(accesses[0].statement.start)
        last = stretch.probe_after
        probe = self._prober.probe(patterns, self._in_loop(last.end))
        if last.depth == 0:
            self._cold.append(probe.cold)
            self._insertions.append((last.end, probe.hot))
        else:
            # A label inside a scope cannot be reached from outside it.
            past = self._code.new_label()
            self._insertions.append((last.end, f"{probe.hot}\tbra {past};{probe.cold}{past}:\n"))
        return last.end

    def _flush_all(self, guard: str | None) -> None:
        past = self._code.new_label()
        if guard:
            self._code.line("bra", past, when=guard[1:] if guard[0] == "!" else f"!{guard}")
        for bank in self._prober.banks:
            self._prober.flush(bank)
        if guard:
            self._code.place(past)

    def _prologue(self, blocks: Sequence[Span | None]) -> str:
        code = self._code
        if self._function.kind == "entry":
            code.line("ld.param.u64", COUNTERS, f"[{self._function.parameters[-1]}]")
            for axis, span in zip("xyz", blocks, strict=True):
                if span:
                    place = code.word("sub.u32", code.word("mov.u32", f"%ctaid.{axis}"), span[0])
                    code.line("selp.b64", COUNTERS, COUNTERS, 0, code.flag("setp.lt.u32", place, span[1] - span[0]))
        for bank in self._prober.banks:
            self._prober.clear(bank)
        return code.take()

    def _in_loop(self, place: int) -> bool:
        return any(start <= place <= end for start, end in self._loops)

    def _insert(self, place: int) -> None:
        self._insertions.append((place, self._code.take()))
