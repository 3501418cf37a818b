"""What the models of Performance and of contention need to know of an NVIDIA launch, beside its probes' results."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from laneprobe.drivers import cuda
from laneprobe.engines.base import Launch
from laneprobe.engines.gpu.analysed import AnalysedLaunch, SampledAtomics, TraceReader
from laneprobe.engines.kernel_code import PtxCode
from laneprobe.engines.nvidia.rewrite import InstrumentedPtx
from laneprobe.engines.ptx.summary import summarize
from laneprobe.engines.sink import Grid
from laneprobe.measurements.cache_model import TracedLaunch
from laneprobe.measurements.contention import SampledGrids
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.pages import Tensor
from laneprobe.measurements.resources import Resources
from laneprobe.measurements.work import CodeSummary
from laneprobe.targets.model import Target
from laneprobe.targets.nvidia_properties import RESERVED_SHARED_BYTES
from laneprobe.targets.occupancy import occupancy

_MOST_SHAPES = 3
_GLOBAL_ATOMIC = re.compile(r"(?<![\w.$%])(atom|red)\.(?!\S*shared)")


def has_atomics(code: PtxCode) -> bool:
    return bool(_GLOBAL_ATOMIC.search(code.text))


def samples_atomics(launch: Launch) -> bool:
    """Whether MemoryAnalysis is to trace this launch's atomics. Ask once for each launch."""
    code = launch.code()
    return code.built(SampledGrids, SampledGrids).takes(launch.grid) and has_atomics(code)


def may_sample_atomics(launch: Launch) -> bool:
    """Whether it may trace those of a later launch with another grid."""
    code = launch.code()
    return not code.built(SampledGrids, SampledGrids).is_full and has_atomics(code)


def block_to_build_for(launch: Launch) -> Grid | None:
    """Each of a kernel's first shapes of block gets a copy of its own, with quicker probes. Later ones share one."""
    shapes: set[Grid] = launch.code().built(block_to_build_for, set)
    if len(shapes) < _MOST_SHAPES:
        shapes.add(launch.block)
    return launch.block if launch.block in shapes else None


def resident_blocks(launch: Launch) -> int:
    """How many blocks of the original kernel an SM can hold."""
    code, threads = launch.code(), math.prod(launch.block)
    shared_bytes = code.shared_bytes + launch.shared_bytes
    return max(occupancy(launch.kernel.target, threads, code.registers, shared_bytes).blocks, 1)


def analysed(launch: Launch, copy: InstrumentedPtx, tensors: Sequence[Tensor]) -> TraceReader | None:
    """None if the instrumented kernel writes no trace."""
    if not copy.counted_blocks:
        return SampledAtomics(tensors) if Metrics.CONTENTION in copy.metrics else None
    code, target = launch.code(), launch.kernel.target
    summary = code.built(CodeSummary, lambda: _summary(code, copy.entry, target))
    shared_bytes = resident_blocks(launch) * (code.shared_bytes + launch.shared_bytes + RESERVED_SHARED_BYTES)
    traced = TracedLaunch(target, copy.sites, {}, tensors, shared_bytes)
    return AnalysedLaunch(traced, range(copy.counted_blocks), summary, cuda.hardware_of(launch.device or 0))


def _summary(code: PtxCode, entry: str, target: Target) -> CodeSummary:
    """The driver knows the registers of the code that runs, and the frontend the shared memory of every launch."""
    summary = summarize(code, entry, target)
    spill_bytes = summary.resources.spill_bytes if summary.resources else 0
    return replace(summary, resources=Resources(code.registers, spill_bytes, code.shared_bytes))
