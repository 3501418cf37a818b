"""Runs the text of a PTX kernel on numpy arrays, on the emulator."""

import re
import tempfile

import numpy as np
from event_record import EventRecord

from laneprobe.engines.emulator.launch import GridLaunch, LaunchContext
from laneprobe.engines.emulator.measurer import Observations
from laneprobe.engines.emulator.memory import AddressSpace
from laneprobe.engines.emulator.ptx.executable import PtxExecutable
from laneprobe.engines.emulator.ptx.instruction_set import Ptx
from laneprobe.engines.events import ALL_KINDS
from laneprobe.engines.host_launch import Region
from laneprobe.engines.kernel_code import HostPtx
from laneprobe.isa.nvidia.ptx import parse
from laneprobe.isa.nvidia.wmma import without_wmma
from laneprobe.measurements.counters import SiteCounters
from laneprobe.targets.nvidia import H100
from laneprobe.toolchain.cache import usable_cache


def load_ptx(text, name=None, target=H100):
    """The kernel of this name, or else the first."""
    name = name or re.search(r"\.entry\s+([\w$]+)", text)[1]
    text = without_wmma(text)
    return PtxExecutable(text, parse(text, None), name, target, usable_cache(tempfile.gettempdir()))


def run_ptx(kernel, *arguments, grid=1, block=32, shared=0, step_limit=10**8, regions=(), attach=None, **launch):
    """Runs a text or a loaded kernel, and gives the launch's context.

    An array is passed as a pointer to a copy that is aligned as on the GPU, and is updated afterwards. Other arguments
    are bytes, numpy scalars or integers. `regions` are further arrays that the kernel may reach where they are.
    `attach` gets the context first, to add measurements.
    """
    kernel = load_ptx(kernel) if isinstance(kernel, str) else kernel
    copies = {at: aligned(value) for at, value in enumerate(arguments) if isinstance(value, np.ndarray)}
    reachable = [*copies.items(), *enumerate(regions, len(arguments))]
    found = [Region.of_host(f"argument {at}", array.ctypes.data, array.nbytes) for at, array in reachable]
    memory = AddressSpace(found[: len(copies)], lambda: found)
    values = [_bytes(copies[at].ctypes.data if at in copies else value) for at, value in enumerate(arguments)]
    context = LaunchContext(memory)
    if attach:
        attach(context)
    kernel.run(GridLaunch(_shape(grid), _shape(block), values, shared, **launch), context, step_limit)
    for at, copy in copies.items():
        if arguments[at].flags.writeable:
            arguments[at][...] = copy
    return context


def observe_ptx(body, *arguments, kinds=ALL_KINDS, **launch):
    """Runs statements with every measurement, and gives the kernel, the context and the events.

    Their registers are `%r`, `%d` and `%p`. %r0 is the thread, %d0 and %d1 are the arguments, and `tile` is shared.
    """
    loads = "".join(f"ld.param.u64 %d{at}, [a{at}];" for at in range(len(arguments)))
    text = f"""
        .version 8.0\n.target sm_90a\n.address_size 64
        .visible .entry k({", ".join(f".param .u64 a{at}" for at in range(len(arguments)))}) {{
            .reg .b32 %r<20>; .reg .b64 %d<10>; .reg .pred %p<4>; .shared .align 1024 .b8 tile[32768];
            mov.u32 %r0, %tid.x; {loads} {body}
            ret;
        }}"""
    code = HostPtx(name="k", text=text, assemble=None, facts=None)
    wanted = Observations(True, lambda block: True, frozenset(kinds), instructions=True)
    kernel, events = Ptx(code, H100, usable_cache(tempfile.gettempdir())).load(wanted), EventRecord(32, kinds)

    def attach(context):
        context.measured_sites, context.counts = frozenset(range(len(kernel.sites))), SiteCounters(H100)
        context.events, context.executed = events.stream, np.zeros(len(kernel.instructions), np.int64)

    return kernel, run_ptx(kernel, *arguments, attach=attach, **launch), events


def aligned(array):
    """A copy that starts at a multiple of 256 bytes."""
    room = np.zeros(array.nbytes + 256, np.uint8)
    copy = room[-room.ctypes.data % 256 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _bytes(value):
    if isinstance(value, np.generic):
        return value.tobytes()
    return (value % 2**64).to_bytes(8, "little") if isinstance(value, int) else value


def _shape(size):
    return (*np.atleast_1d(size).tolist(), 1, 1)[:3]
