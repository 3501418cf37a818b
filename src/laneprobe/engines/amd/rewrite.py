"""Puts probes into a module of optimised LLVM IR. Only the backend may run on the result."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from laneprobe.engines.amd import block_counts, matching
from laneprobe.engines.amd.clones import Clone, clone, keep_occupancy
from laneprobe.engines.amd.dependence import IrProver
from laneprobe.engines.amd.machine_code import Backend, occupancy, survey
from laneprobe.engines.amd.matching import BlockGraph, MatchedAccess
from laneprobe.engines.amd.placement import Placer
from laneprobe.engines.gpu.dependence import SiteProof
from laneprobe.isa.line_directives import FindFile
from laneprobe.isa.llvm.ir import IrFunction, IrInstruction, IrModule
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.selection import Selection
from laneprobe.measurements.sites import Block, Site, Unmeasured
from laneprobe.measurements.work import CodeSummary
from laneprobe.targets.model import Target

AddChecks = Callable[[Clone], Any]
"""Edits the copy of one kernel, once the probes are in it. What it gives becomes `KernelProbes.checks`."""


@dataclass(eq=False)
class KernelProbes:
    symbol: str
    """That of the copy."""
    sites: Mapping[int, Site] = field(default_factory=dict)
    blocks: Mapping[int, Block] = field(default_factory=dict)
    unmeasured: Sequence[Unmeasured] = ()
    counted_as: Mapping[int, int] = field(default_factory=dict)
    """Each site's counter. Sites that must cost the same share one."""
    checks: Any = None
    distances: Mapping[int, int] = field(default_factory=dict)
    """For sites that share a counter: from the addresses of the first of them to their own."""
    counted_blocks: int = 0
    """How many basic blocks have a counter: all, whatever the scope, or none."""
    summary: CodeSummary | None = None
    """Of the original, by those blocks."""
    proof: SiteProof | None = None

    def within(self, selection: Selection) -> tuple[Mapping[int, Site], Mapping[int, Block]]:
        """The sites and blocks in a scope."""
        if selection.scope is None:
            return self.sites, self.blocks
        sites = {at: site for at, site in self.sites.items() if selection.covers(site.location)}
        return sites, {at: block for at, block in self.blocks.items() if selection.covers_any(block.locations)}


@dataclass
class InstrumentedIr:
    text: str
    kernels: dict[str, KernelProbes]
    """By the symbol of the original."""


def instrument(
    text: str,
    target: Target,
    backend: Backend,
    *,
    in_place: bool = False,
    kernels: Collection[str] | None = None,
    metrics: Metrics = Metrics.SITES | Metrics.BLOCKS | Metrics.WORK,
    selection: Selection | None = None,
    find_file: FindFile | None = None,
    assembly: str | None = None,
    add_checks: AddChecks | None = None,
) -> InstrumentedIr:
    """Give each kernel, or each of `kernels`, an instrumented copy whose last argument is the address of a header.

    For HIP the copy stands beside the original and has one more argument. `in_place` is for Triton: the copy replaces
    the kernel, and uses its last argument. The probes of `metrics` are built in, and the header switches them on.
    `assembly` is what `backend` makes of `text`, if that is at hand.
    """
    module, selection = IrModule(text, find_file), selection or Selection()
    original_asm = assembly or backend(text)
    flows = {function: BlockGraph(function) for function in module.functions.values()}
    sources: dict[IrInstruction, list[MatchedAccess]] = {}
    unmeasured: list[tuple[str, Unmeasured]] = []
    made = None
    if metrics & Metrics.SITES:
        found = matching.sources_of(module)
        made = survey(module, matching.chains(found), backend, original_asm, find_file)
        unmeasured += matching.match(found, made.accesses)
        unmeasured += matching.foreign_accesses(module)
        for source in found:
            if source.made and not source.is_of_runtime:
                sources.setdefault(source.place(flows[source.function]), []).append(source)
    instrumented = {}
    for kernel in [function for function in module.functions.values() if function.is_kernel]:
        if kernels is None or kernel.symbol in kernels:
            copy = clone(module, kernel, in_place)
            placer = Placer(copy, target, metrics, selection)
            for function in copy.functions:
                placer.place(function, sources)
            originals = list(copy.originals.values())
            # A trace has the original's order only if as many blocks are resident. HIP's copy serves all analyzers.
            if (in_place and Metrics.WORK in metrics) or any(flows[original].polls() for original in originals):
                keep_occupancy(copy, occupancy(original_asm, kernel.symbol))
            symbols = {original.symbol for original in originals}
            own = dict.fromkeys([*(missed for symbol, missed in unmeasured if symbol in symbols), *copy.unmeasured])
            instrumented[copy.name] = KernelProbes(
                copy.functions[0].symbol,
                placer.sites,
                placer.blocks,
                [missed for missed in own if selection.covers(missed.location)],
                placer.counted_as,
                add_checks(copy) if add_checks else None,
                placer.distances,
                placer.counted_blocks,
                block_counts.summary_of(originals, made, target, find_file) if made and placer.counted_blocks else None,
                _proof(module, kernel, placer, target) if Metrics.COUNTS in metrics else None,
            )
    return InstrumentedIr(str(module), instrumented)


def _proof(module: IrModule, kernel: IrFunction, placer: Placer, target: Target) -> SiteProof | None:
    """None for a kernel with a type or a form that the reader of the IR does not know."""
    try:
        return IrProver(module, kernel).sites(placer.made_from, target.line_size)
    except (LookupError, ValueError):
        return None
