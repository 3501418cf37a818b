"""Puts probes into a PTX module. Nothing of the original is removed or reordered, and only Sanitize changes it."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

from laneprobe.engines.gpu.dependence import SiteProof
from laneprobe.engines.gpu.sanitizer.fault_table import FaultTable
from laneprobe.engines.kernel_code import PtxFacts
from laneprobe.engines.nvidia import logs, pages
from laneprobe.engines.nvidia.batches import BatchPlan
from laneprobe.engines.nvidia.block_counts import BlockCounter
from laneprobe.engines.nvidia.costs import WARP
from laneprobe.engines.nvidia.counters import ROWS, CounterLayout
from laneprobe.engines.nvidia.header import PtxField, note_waiting, skip_unmeasured
from laneprobe.engines.nvidia.probes import Probe, ProbeWriter
from laneprobe.engines.nvidia.samples import SampleLayout
from laneprobe.engines.nvidia.trace import TraceWriter
from laneprobe.engines.nvidia.visits import Stopwatch
from laneprobe.engines.ptx.accesses import (
    AccessGroup,
    Assembled,
    PtxAccess,
    SiteFinder,
    Stretch,
    capture,
    polls,
)
from laneprobe.engines.ptx.blocks import PlacedBlock, basic_blocks
from laneprobe.engines.ptx.checks.module import ModuleChecks
from laneprobe.engines.ptx.dependence import PtxProver
from laneprobe.engines.ptx.registers import CHECKS, COUNTERS, leave_out_other_blocks
from laneprobe.errors import LaneprobeError
from laneprobe.isa.line_directives import FindFile
from laneprobe.isa.nvidia.ptx import PtxFunction, Statement, loop_spans, parse
from laneprobe.isa.nvidia.ptx_writer import Code, Edit, edited
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.selection import Selection, Span
from laneprobe.measurements.sites import Block, Location, Site, Unmeasured
from laneprobe.targets.model import Target

_REGISTER_STEP, _REGISTERS_AT_FULL_OCCUPANCY, _REGISTERS_PER_BLOCK, _THREADS_PER_ROUND = 8, 32, 1 << 16, 128
_MOST_REGISTERS = 255
_HEADING = re.compile(r"^\s*\.(target|address_size)\b.*", re.MULTILINE)

Insertions = list[tuple[int, str]]
"""Those at one place keep their order."""


@dataclass(frozen=True)
class InstrumentedPtx:
    ptx: str
    entry: str
    sites: Mapping[int, Site]
    blocks: Mapping[int, Block]
    """In the order of their tables."""
    counters: CounterLayout
    unmeasured: Sequence[Unmeasured]
    polls: bool
    """A loop of the original reads what other blocks may write."""
    samples: SampleLayout
    """Its probes take none until the `SampleCollector` has been given this."""
    fault_table: FaultTable | None = None
    """The rows of Sanitize's checks."""
    checked: Sequence[Location] = ()
    """The places within the scope that they may name."""
    counted_blocks: int = 0
    """How many basic blocks have a counter: all of the module's, whatever the scope, or none."""
    metrics: Metrics = Metrics.COUNTS
    proof: SiteProof | None = None
    """For a copy that only counts, and does so at all sites."""


def instrument(
    ptx: str,
    target: Target,
    selection: Selection,
    find_file: FindFile | None = None,
    metrics: Metrics = Metrics.COUNTS,
    request: PtxFacts | None = None,
    diverges: bool = False,
    assembled: Mapping[int, Assembled] | None = None,
    left_out: Collection[int] = (),
    block: Sequence[int] | None = None,
) -> InstrumentedPtx:
    """The module with probes. Its kernels take the address of the counters in their last parameter.

    With a `request`, it has Sanitize's checks too. Code that `diverges` may call a function with part of a warp.
    The sites that are `left_out` get no probes. With a `block`, the probes are right only for blocks of that shape.
    """
    functions, finder = parse(ptx, find_file), SiteFinder(target, selection, assembled, left_out)
    stretches: dict[str, list[Stretch]] = {}
    placed: dict[str, dict[int, PlacedBlock]] = {}
    counted: dict[str, dict[int, PlacedBlock]] = {}
    numbers = count()
    for function in (function for function in functions if function.body_end):
        stretches[function.name] = (
            finder.stretches(function, Metrics.TRAFFIC in metrics) if metrics & Metrics.SITES else []
        )
        every = basic_blocks(function) if metrics & (Metrics.BLOCKS | Metrics.WORK) else ()
        numbered = {number: own for own, number in zip(every, numbers, strict=False)}
        counted[function.name] = numbered if Metrics.WORK in metrics else {}
        placed[function.name] = {
            number: block
            for number, block in numbered.items()
            if metrics & Metrics.BLOCKS and selection.covers_any(block.block.locations)
        }
    counted_blocks = sum(map(len, counted.values()))
    blocks = {number: block.block for own in placed.values() for number, block in own.items()}
    callees = _instrumented_callees(
        functions, {name for name in stretches if stretches[name] or placed[name] or counted[name] or request}
    )
    passed = [COUNTERS, CHECKS][: 1 + bool(request)]
    insertions: Insertions = []
    plan = BatchPlan(functions, stretches if Metrics.COUNTS in metrics else {}, target, block)
    samples = SampleLayout(plan.counters, pointers=[name for function in functions for name in function.pointers])
    samples.has_trails = not left_out
    for function in functions:
        if function.name in callees:
            parameter = ", ".join(f".reg .b64 {name}" for name in passed)
            listed = ", " * bool(function.parameters) + parameter if function.has_list else f"({parameter})"
            insertions.append((function.parameters_end, listed))
        if function.body_end and (function.kind == "entry" or function.name in callees):
            rewrite = _FunctionRewrite(
                function, target, plan, samples, list(blocks), metrics, diverges, selection.blocks
            )
            rewrite.count_blocks(counted[function.name], counted_blocks)
            insertions += rewrite.insertions(stretches[function.name], placed[function.name], callees)
            insertions += [
                _pass(ptx, call, ", ".join(passed)) for call in function.statements if call.callee in callees
            ]
    if samples.buffers:
        insertions.append((max((line.end() for line in _HEADING.finditer(ptx)), default=0), samples.declaration()))
    edits = [Edit(place, place, text) for place, text in insertions]
    entry = next((function.name for function in functions if function.kind == "entry"), "")
    result = InstrumentedPtx(
        ptx, entry, finder.sites, blocks, plan.layout, finder.unmeasured, any(map(polls, functions)), samples
    )
    if metrics & ~Metrics.FAULTS == Metrics.COUNTS and not left_out:
        result = replace(result, proof=PtxProver(functions, diverges).sites(stretches, target.line_size))
    if request:
        checks = ModuleChecks(ptx, functions, request, target)
        edits += checks.edits(partial(_find_checks, waits_for_grid="griddepcontrol" in ptx))
        unmeasured = finder.unmeasured + [missed for missed in checks.unmeasured if selection.covers(missed.location)]
        places = {statement.location for function in functions for statement in function.statements}
        result = replace(
            result, unmeasured=unmeasured, fault_table=checks.table, checked=list(filter(selection.covers, places))
        )
    return replace(
        result, ptx=_with_target_of_probes(edited(ptx, edits)), counted_blocks=counted_blocks, metrics=metrics
    )


def _find_checks(code: Code, function: PtxFunction, waits_for_grid: bool) -> None:
    """A kernel reads the address of the checks' memory from its header, and passes it to its callees."""
    if function.kind == "entry":
        code.line(".reg .b64", CHECKS)
        if waits_for_grid:
            # The kernel before this one writes the bounds.
            code.line("griddepcontrol.wait")
        counters = code.wide("ld.param.u64", f"[{function.parameters[-1]}]")
        code.line("ld.global.u64", CHECKS, f"[{counters}+{8 * PtxField.CHECKS}]")


def _with_target_of_probes(ptx: str) -> str:
    """Probes use `redux`, which came with PTX 7.0 and sm_80. nvcc's default target is older, whatever the GPU."""
    ptx = re.sub(r"^(\s*\.version\s+)[1-6]\.\d+", r"\g<1>7.0", ptx, count=1, flags=re.MULTILINE)
    return re.sub(r"^(\s*\.target\s+)sm_[1-7]\d\b", r"\1sm_80", ptx, count=1, flags=re.MULTILINE)


def keep_occupancy(copy: InstrumentedPtx, registers: int, is_cooperative: bool) -> str:
    """Limits probes to the kernel's own registers if its blocks may wait for each other, so that as many fit."""
    if not (is_cooperative or copy.polls):
        return copy.ptx
    limit = max(-(-registers // _REGISTER_STEP) * _REGISTER_STEP, _REGISTERS_AT_FULL_OCCUPANCY)
    return with_register_limit(copy.ptx, limit)


def register_limit(threads: int, blocks: int = 1) -> int:
    """The most registers that each thread can have, if an SM is to hold so many blocks of so many threads."""
    rounded = -(-blocks * (threads + -threads % WARP) // _THREADS_PER_ROUND) * _THREADS_PER_ROUND
    return min(_REGISTERS_PER_BLOCK // rounded // _REGISTER_STEP * _REGISTER_STEP, _MOST_REGISTERS)


def with_register_limit(ptx: str, limit: int) -> str:
    """Sets a register limit, unless the kernel has one."""
    return ptx if ".maxnreg" in ptx else re.sub(r"(\.entry\s+[\w$]+\s*\([^)]*\))", rf"\1\n.maxnreg {limit}", ptx)


def _instrumented_callees(functions: Sequence[PtxFunction], with_probes: Collection[str]) -> set[str]:
    """The device functions that need the counters: those with probes, and those that call one that does."""
    calls = {
        f.name: {statement.callee for statement in f.statements} for f in functions if f.kind == "func" and f.body_end
    }
    callees = {name for name in calls if name in with_probes}
    while more := {name for name in calls if name not in callees and callees & calls[name]}:
        callees |= more
    for function in functions:
        for statement in function.statements:
            if statement.verb != "call" and callees.intersection(statement.operands):
                raise LaneprobeError("it calls a device function through a pointer")
    return callees


def _pass(ptx: str, call: Statement, registers: str) -> tuple[int, str]:
    if not call.operands[-1].startswith("("):
        return call.end - 1, f", ({registers})"
    return ptx.rindex(")", call.start, call.end), ", " * bool(re.search(r"\w", call.operands[-1])) + registers


class _FunctionRewrite:
    def __init__(
        self,
        function: PtxFunction,
        target: Target,
        plan: BatchPlan,
        samples: SampleLayout,
        blocks: Sequence[int],
        metrics: Metrics,
        diverges: bool,
        spans: Sequence[Span | None],
    ) -> None:
        self._function, self._target, self._metrics, self._code = function, target, metrics, Code()
        # `ptxas` takes a device function that reads an atomic's result for a loop that waits, and lets a warp split.
        self._diverges, self._may_split = diverges, diverges and function.kind == "func"
        self._plan, self._spans = plan, spans
        self._probes = ProbeWriter(self._code, function, target, plan, None if self._may_split else samples, any(spans))
        self._watch = Stopwatch(self._code, blocks) if Metrics.VISITS in metrics else None
        # Counts come first, and a warp that has split would give others.
        is_traced = Metrics.TRAFFIC in metrics or (Metrics.CONTENTION in metrics and not self._may_split)
        self._tracer = TraceWriter(self._code, Metrics.TRAFFIC in metrics) if is_traced else None
        self._block_counter: BlockCounter | None = None
        self._loops = loop_spans(function)
        self._insertions: Insertions = []
        self._cold: list[str] = []

    def count_blocks(self, own: Mapping[int, PlacedBlock], blocks: int) -> None:
        """Comes before `insertions`. The module has this many counted `blocks`, whose rows follow its sites' rows."""
        if own:
            self._block_counter = BlockCounter(self._code, blocks, 8 * ROWS * self._plan.layout.words)
            for number, block in own.items():
                self._block_counter.enter(number)
                self._insert(block.start)

    def insertions(
        self,
        stretches: Sequence[Stretch],
        blocks: Mapping[int, PlacedBlock],
        callees: Collection[str],
    ) -> Insertions:
        function, code = self._function, self._code
        for number, block in blocks.items():
            self._enter(number, block, callees)
        if self._metrics & (Metrics.PAGES | Metrics.ACCESS_LOG):
            for access in sorted(
                (access for stretch in stretches for access in stretch.accesses), key=lambda a: a.number
            ):
                self._follow(access)
        if Metrics.COUNTS in self._metrics:
            self._count(stretches)
        if self._watch:
            for number, block in blocks.items():
                self._watch.stop(number)
                self._insert(block.end)
        for statement in function.statements:
            if statement.verb in ("ret", "exit"):
                self._flush_all(statement.guard)
                self._insert(statement.start)
        self._flush_all(None)
        code.line("ret")
        self._insertions.append((function.body_end, code.take() + "".join(self._cold)))
        prologue = self._prologue()
        own_register = f"\n\t.reg .b64 {COUNTERS};" * (function.kind == "entry")
        return [(function.body_start, code.declarations() + own_register + prologue), *self._insertions]

    def _enter(self, number: int, block: PlacedBlock, callees: Collection[str]) -> None:
        if Metrics.VISIT_LOG in self._metrics:
            logs.log_visit(self._code, number)
            if self._diverges and self._in_loop(block.start):
                self._note_divergence()
        if self._watch:
            self._watch.start()
        self._insert(block.start)
        # A callee with probes times its own blocks.
        for callee, *places in block.calls:
            self._insertions += [(place, self._toggle()) for place in places if callee in callees]

    def _follow(self, access: PtxAccess) -> None:
        """The probes that take one access at a time."""
        pattern = self._capture([access])
        if Metrics.PAGES in self._metrics and access.operation.space == "global":
            pages.probe(self._code, pattern)
        if Metrics.ACCESS_LOG in self._metrics:
            logs.log_access(self._code, pattern)
        may_wait = Metrics.ACCESS_LOG in self._metrics or access.operation.space == "global"
        if self._diverges and may_wait and self._in_loop(access.statement.start):
            self._note_divergence()
        self._insert_untimed(access.probe_after.end, self._code.take())

    def _count(self, stretches: Sequence[Stretch]) -> None:
        ends: dict[int, int] = {}
        for stretch in sorted(stretches, key=lambda stretch: stretch.probe_after.end):
            self._probe_stretch(stretch)
            for batch in self._plan.batches[stretch.accesses[0].number]:
                ends |= dict.fromkeys(self._probes.words_of(batch), stretch.probe_after.end)
        for bank, end in sorted(ends.items())[:-1]:
            # Emptying a bank after its last batch frees its register for the rest of the function.
            if not self._in_loop(end):
                self._probes.flush(bank)
                self._probes.clear(bank)
                self._insert_untimed(end, self._code.take())

    def _probe_stretch(self, stretch: Stretch) -> None:
        last, batches = stretch.probe_after, self._plan.batches[stretch.accesses[0].number]
        groups = [[self._capture(pattern.accesses) for pattern in batch.patterns] for batch in batches]
        probes = list(map(self._probes.probe, batches, groups))
        if self._tracer and stretch.accesses[0].operation.space == "global":
            probes += self._tracer.probes([group for own in groups for group in own])
        probe = Probe("".join(part.hot for part in probes), "".join(part.cold for part in probes))
        if last.depth == 0:
            self._cold.append(probe.cold)
            self._insert_untimed(last.end, probe.hot)
        else:
            # A label inside a scope cannot be reached from outside it.
            past = self._code.new_label()
            self._insert_untimed(last.end, f"{probe.hot}\tbra {past};{probe.cold}{past}:\n")

    def _capture(self, accesses: Sequence[PtxAccess]) -> AccessGroup:
        pattern = capture(self._code, self._function, self._target, accesses)
        self._insert(accesses[0].statement.start)
        return pattern

    def _flush_all(self, guard: str | None) -> None:
        past = self._code.new_label()
        if guard:
            self._code.line("bra", past, when=guard[1:] if guard[0] == "!" else f"!{guard}")
        for bank in self._probes.banks:
            self._probes.flush(bank)
        if self._block_counter:
            self._block_counter.flush()
        if guard:
            self._code.place(past)

    def _prologue(self) -> str:
        code, spans = self._code, self._spans
        if self._function.kind == "entry":
            code.line("ld.param.u64", COUNTERS, f"[{self._function.parameters[-1]}]")
            leave_out_other_blocks(code, spans)
        if self._plan.counters:
            self._probes.prologue(spans)
        if self._block_counter:
            self._block_counter.prologue()
        is_traced = self._tracer and self._tracer.has_probes
        if self._may_split and (is_traced or self._metrics & (Metrics.PAGES | Metrics.LOGS)):
            self._note_divergence()
        return code.take()

    def _note_divergence(self) -> None:
        """Flags a partial warp. `ptxas` lets one split anywhere in a loop or a function with a probe that may wait."""
        past = skip_unmeasured(self._code)
        note_waiting(self._code, self._code.word("activemask.b32"))
        self._code.place(past)

    def _in_loop(self, place: int) -> bool:
        return any(start <= place <= end for start, end in self._loops)

    def _insert(self, place: int) -> None:
        self._insertions.append((place, self._code.take()))

    def _insert_untimed(self, place: int, probe: str) -> None:
        self._insertions.append((place, self._toggle() + probe + self._toggle() if probe.strip() else ""))

    def _toggle(self) -> str:
        if self._watch:
            self._watch.toggle()
        return self._code.take() if self._watch else ""
