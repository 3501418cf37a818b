"""Puts probes into a module of optimised LLVM IR. Only the backend may run on the result."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from laneprobe.engines.amd.clones import Clone, clone
from laneprobe.engines.amd.ir import Module
from laneprobe.engines.locations import FindFile
from laneprobe.measurements.kinds import Wanted
from laneprobe.measurements.selection import Selection
from laneprobe.measurements.sites import Block, Gap, Site
from laneprobe.targets.model import Target

Backend = Callable[[str], str]
"""From a module to its assembly text, with the compiler and the flags that make the program's own code."""
AddChecks = Callable[[Clone], Any]
"""Edits the copy of one kernel, once the probes are in it. What it gives becomes `ProbedKernel.checks`."""


@dataclass
class ProbedKernel:
    symbol: str
    """That of the copy."""
    sites: Mapping[int, Site] = field(default_factory=dict)
    blocks: Mapping[int, Block] = field(default_factory=dict)
    gaps: Sequence[Gap] = ()
    counted_as: Mapping[int, int] = field(default_factory=dict)
    """Each site's counter. Sites that must cost the same share one."""
    checks: Any = None


@dataclass
class Probed:
    text: str
    kernels: dict[str, ProbedKernel]
    """By the symbol of the original."""


def instrument(
    text: str,
    target: Target,
    backend: Backend,
    *,
    in_place: bool = False,
    kernels: Collection[str] | None = None,
    wanted: Wanted = Wanted.SITES | Wanted.BLOCKS,
    selection: Selection | None = None,
    find_file: FindFile | None = None,
    assembly: str | None = None,
    add_checks: AddChecks | None = None,
) -> Probed:
    """Give each kernel, or each of `kernels`, a probed copy whose last argument is the address of a header.

    For HIP the copy stands beside the original and has one more argument. `in_place` is for Triton: the copy replaces
    the kernel, and uses its last argument. The probes of `wanted` are built in, and the header switches them on.
    `assembly` is what `backend` makes of `text`, if that is at hand.
    """
    module, probed = Module(text, find_file), {}
    for kernel in [one for one in module.functions.values() if one.is_kernel]:
        if kernels is None or kernel.symbol in kernels:
            copy = clone(module, kernel, in_place)
            probed[copy.name] = ProbedKernel(copy.functions[0].symbol, gaps=copy.gaps)
            probed[copy.name].checks = add_checks(copy) if add_checks else None
    return Probed(str(module), probed)
