"""Makes a kernel's instrumented copies: at a launch, or ahead of it as far as the cache."""

from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

from laneprobe.engines.kernel_code import LoadedFunction, PtxCode
from laneprobe.engines.nvidia.count_collector import ResultLayout
from laneprobe.engines.nvidia.rewrite import InstrumentedPtx, instrument, keep_occupancy, with_register_limit
from laneprobe.engines.ptx.accesses import Assembled
from laneprobe.engines.ptx.machine_code import as_assembled
from laneprobe.engines.sink import Grid, Plan
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.selection import Selection
from laneprobe.notes import OUT_OF_SCOPE
from laneprobe.targets.model import Target


class KernelBuild(NamedTuple):
    plan: Plan
    copy: InstrumentedPtx
    function: LoadedFunction | None = None
    """None if the kernel has nothing to probe."""
    layout: ResultLayout | None = None
    """None if its probes need a workspace, or do not count."""


def build(
    code: PtxCode,
    target: Target,
    selection: Selection,
    metrics: Metrics,
    limit: int,
    before_load: Callable[[], None],
    left_out: Collection[int] = (),
    block: Grid | None = None,
) -> KernelBuild:
    """Instruments and loads a kernel. `limit` is the most registers that a thread may have, or 0."""
    copy = _copy(code, target, selection, metrics, left_out, block)
    plan = Plan(copy.sites, copy.blocks, copy.unmeasured, None, copy.checked)
    if not (plan.sites or plan.blocks or plan.checked):
        is_outside = selection.scope and not plan.unmeasured
        if is_outside or not copy.counted_blocks:
            return KernelBuild(plan._replace(obstacle=OUT_OF_SCOPE if is_outside else None), copy)
    before_load()
    ptx = keep_occupancy(copy, code.registers, code.is_cooperative)
    function = code.load(with_register_limit(ptx, limit) if limit else ptx)
    only_counts = metrics & ~Metrics.FAULTS == Metrics.COUNTS
    layout = ResultLayout(copy.counters) if only_counts else None
    return KernelBuild(plan, copy, function, layout)


def assemble_ahead(
    code: PtxCode, target: Target, selection: Selection, metrics: Metrics, left_out: Collection[int], block: Grid | None
) -> None:
    """Leaves in the cache what `build` will load. It needs no GPU."""
    copy = _copy(code, target, selection, metrics, left_out, block)
    if copy.sites or copy.blocks or copy.checked:
        code.to_image(keep_occupancy(copy, code.registers, code.is_cooperative))


def matched(code: PtxCode, target: Target) -> dict[int, Assembled]:
    """What `ptxas` makes of each access."""
    return code.built(
        as_assembled, partial(as_assembled, code.text, target, code.assemble, code.cubin, code.may_differ)
    )


def _copy(
    code: PtxCode, target: Target, selection: Selection, metrics: Metrics, left_out: Collection[int], block: Grid | None
) -> InstrumentedPtx:
    facts = code.facts() if Metrics.FAULTS in metrics else None
    assembled = matched(code, target) if metrics & Metrics.SITES else {}
    about = code.find_file, metrics, facts, code.diverges, assembled, left_out, block
    return instrument(code.text, target, selection, *about)
