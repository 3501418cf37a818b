"""The proof of dependence for a text of PTX, and the emulator's counts to check it against."""

import tempfile

from ptx_emulation import run_ptx

from laneprobe.engines.emulator.measurer import Observations
from laneprobe.engines.emulator.ptx.instruction_set import Ptx
from laneprobe.engines.kernel_code import HostPtx
from laneprobe.engines.ptx.accesses import SiteFinder
from laneprobe.engines.ptx.dependence import PtxProver
from laneprobe.isa.nvidia.ptx import parse
from laneprobe.measurements.counters import SiteCounters
from laneprobe.measurements.selection import Selection
from laneprobe.targets.nvidia import H100
from laneprobe.toolchain.cache import usable_cache


def prove(text, diverges=False):
    functions, finder = parse(text, None), SiteFinder(H100, Selection())
    stretches = {function.name: finder.stretches(function) for function in functions if function.body_end}
    return PtxProver(functions, diverges).sites(stretches, H100.line_size)


def counter(text, name):
    """A function that runs the kernel, and gives the counts of each site that has a probe, in the order of the code."""
    code = HostPtx(name=name, text=text, assemble=None, facts=None)
    kernel = Ptx(code, H100, usable_cache(tempfile.gettempdir())).load(Observations(True, None, frozenset()))
    probed = [
        number
        for number, site in enumerate(kernel.sites)
        if not site.instruction.startswith(("cp.async.bulk", "cp.reduce", "wgmma"))
        and not (site.instruction.startswith("cp.async") and site.operation.space == "lds")
    ]

    def attach(context):
        context.measured_sites, context.counts = frozenset(probed), SiteCounters(H100)

    def count(*arguments, **launch):
        totals = run_ptx(kernel, *arguments, attach=attach, **launch).counts.totals()
        return [totals.get(number) for number in probed]

    return count
