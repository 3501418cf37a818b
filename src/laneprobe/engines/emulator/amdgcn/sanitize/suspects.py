"""Traces only the blocks that stored a NaN or an infinity, once the screen has passed all else of a launch.

That is right if no block read what another wrote: then each does the same alone, on the memory from before the launch.
Suspects with one *signature*, as c_core/c/suspects.h makes it, moved NaNs the same way. If the first of them only
passed on NaNs that it loaded, so did the others, and it is counted once for each.
"""

from collections.abc import Callable

import numpy as np

from laneprobe.arrays import Array
from laneprobe.engines.detectors.detection import Detection
from laneprobe.engines.emulator.amdgcn.effects import describe
from laneprobe.engines.emulator.amdgcn.runs import polls
from laneprobe.engines.emulator.amdgcn.sanitize.tracker import Findings
from laneprobe.isa.amd.program import Program
from laneprobe.measurements.checks import Check
from laneprobe.measurements.faults import Fault

MOST_BLOCKS = 1 << 24
"""The screen has a word for each block, and a larger launch is traced whole."""
_UNSIGNED = 1


def may_synchronize(program: Program) -> bool:
    """Whether the code has a way to pass data between blocks without a race."""
    transfers = filter(None, map(describe, program.instructions))
    has_atomics = any(each.operation.direction == "read/write" and each.family != "ds" for each in transfers)
    return has_atomics or any(map(polls, program.instructions))


def is_free_of_races(detection: Detection | None) -> bool:
    if not detection or detection.faults or any(check.obstacle for check in detection.checks):
        return False
    return Check("global-races") in detection.checks


def faults_of(signatures: Array, trace: Callable[[Array, Array], Findings]) -> list[Fault]:
    """`signatures` go by block, and are 0 for all but the suspects. `trace` takes blocks, and how often each counts."""
    blocks = np.flatnonzero(signatures)
    own = signatures[blocks]
    while True:
        _, firsts, sizes = np.unique(own, return_index=True, return_counts=True)
        weights = (own == _UNSIGNED).astype(np.int64)
        weights[firsts] = np.where(own[firsts] == _UNSIGNED, 1, sizes)
        findings = trace(blocks[weights > 0], weights[weights > 0])
        unlike = own[(weights > 1) & np.isin(blocks, list(findings.originating_blocks))]
        if not len(unlike):
            # Which blocks had a signature, and so the order of finding, depends on the threads.
            return sorted(findings.faults, key=lambda fault: ([place.stack for place in fault.locations], repr(fault)))
        own[np.isin(own, unlike)] = _UNSIGNED
