"""The section of each analyzer but the loggers."""

from laneprobe.profiles import names
from laneprobe.reports import blocks, custom, heatmap, memory, sanitize, timing
from laneprobe.reports.section import Section

_BUILT_IN = {
    names.MEMORY_ANALYSIS: memory.SECTION,
    names.HEATMAP: heatmap.SECTION,
    names.BLOCK_ANALYSIS: blocks.SECTION,
    names.SANITIZE: sanitize.SECTION,
    names.DISPATCH_TIMING: timing.SECTION,
}


def section(analyzer: str) -> Section:
    return _BUILT_IN.get(analyzer) or custom.section(analyzer)
