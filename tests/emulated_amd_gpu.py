"""Runs a module of LLVM IR on the emulator twice: as it is, while the emulator measures it, and with the AMD probes."""

import re
import struct
import subprocess
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache
from types import SimpleNamespace

import hipcc
import numpy as np

from laneprobe.engines.amd.device import HipDevice
from laneprobe.engines.amd.rewrite import instrument
from laneprobe.engines.amd.workspace import AmdWorkspace
from laneprobe.engines.emulator.amdgcn.c_core.library import load
from laneprobe.engines.emulator.amdgcn.kernel import AmdgcnExecutable
from laneprobe.engines.emulator.event_readers import log_reader, page_reader
from laneprobe.engines.emulator.launch import GridLaunch, LaunchContext
from laneprobe.engines.emulator.memory import AddressSpace
from laneprobe.engines.emulator.tracer import TRACED_KINDS, Tracer
from laneprobe.engines.events import MEMORY_KINDS, EventReader, EventStream
from laneprobe.engines.gpu.analysed import ATOMICS, LINES
from laneprobe.engines.gpu.launches import WorkspaceLaunches
from laneprobe.engines.host_launch import Region
from laneprobe.isa.amd.assembly import read_assembly
from laneprobe.measurements.counters import SiteCounters
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.pages import PageCounters, Tensor
from laneprobe.measurements.selection import Selection
from laneprobe.measurements.trace import Trace
from laneprobe.session.settings import Settings
from laneprobe.targets.names import find_target

PAGE_SIZE = 1024
_IMAGE = np.zeros(1)


def llc(target):
    @cache
    def backend(text):
        done = subprocess.run([hipcc.tool("llc"), f"-mcpu={target}", "-O2"], input=text, text=True, capture_output=True)
        assert done.returncode == 0 and "ignoring" not in done.stderr, done.stderr
        return done.stdout

    return backend


@cache
def _library():
    return load(Settings("emulator", "", "").cache_folder("emulator"))


def emulated(assembly, name, target):
    """Without the other kernels, which take long to read."""
    code, mark, metadata = assembly.partition(".amdgpu_metadata")
    own = next(part for part in metadata.split("\n  - .") if f" {name}.kd\n" in part)

    def kept(function):
        is_other = ".amdhsa_kernel" in function[0] and function[1] != name
        return "".join(re.findall(r"\n\t\.file.*", function[0])) if is_other else function[0]

    code = re.sub(r"; -- Begin function (\S+).*?; -- End function", kept, code, flags=re.DOTALL)
    # Only a kernel with the image of a loaded module may wait for the host.
    program = replace(read_assembly(code + mark + own, name), image=(_IMAGE.ctypes.data, _IMAGE.nbytes))
    return AmdgcnExecutable(program, target, None, _library(), MEMORY_KINDS)


class FakeHip(HipDevice):
    """Memory that the emulator can reach. A launch has ended when it returns, so every event has happened."""

    def __init__(self):
        super().__init__(SimpleNamespace(get=lambda *_: 100_000), 0)
        self.regions = []

    def allocate(self, size):
        """As on a GPU, it is aligned and holds rubbish."""
        raw = np.full(size + 4096, 0xA5, np.uint8)
        data = raw[-raw.ctypes.data % 4096 :][:size]
        self.regions.append(Region("", data.ctypes.data, data))
        return data.ctypes.data

    def view(self, address, size):
        region = next(one for one in self.regions if one.start <= address and address + size <= one.end)
        return region.data[address - region.start :][:size]

    def clear(self, address, size):
        self.view(address, size)[:] = 0

    def copy_in(self, address, data):
        self.view(address, len(data))[:] = np.frombuffer(data, np.uint8)

    def copy_out(self, address, size):
        return self.view(address, size).tobytes()

    def pin(self, path, words):
        self.regions.append(Region("", words.ctypes.data, words.view(np.uint8)))
        return words.ctypes.data

    def record(self, stream, is_timed):
        return 1

    def has_happened(self, event):
        return True

    def release(self, event, is_timed):
        pass


@dataclass
class Run:
    sites: dict
    counts: dict
    pages: object
    outputs: list
    trace: object = None
    executed: object = None
    """How often waves ran each instruction of the original, or each counted block of the copy."""

    def by_line(self, space=None):
        """Counts summed by line, space and direction."""
        sums = {}
        for number, counts in self.counts.items():
            site = self.sites[number]
            line = site.location.stack[site.location.user_depth].line if site.location.stack else 0
            if space in (None, site.operation.space):
                sums.setdefault((line, site.operation.space, site.operation.direction), Counter()).update(
                    counts._asdict()
                )
        return sums


class Both:
    def __init__(self, text, target, **options):
        self.target, backend = find_target(target), llc(target)
        self.stock = backend(text)
        self.probed = instrument(text, self.target, backend, assembly=self.stock, **options)
        self.assembly = backend(self.probed.text)

    def _place(self, values):
        hip, arguments, tensors = FakeHip(), [], []
        for at, value in enumerate(values):
            if isinstance(value, np.ndarray):
                tensors.append(Tensor(str(at), hip.allocate(value.nbytes), value.nbytes))
                hip.copy_in(tensors[-1].start, value.tobytes())
            is_array = isinstance(value, np.ndarray)
            arguments.append(struct.pack("<Q", tensors[-1].start) if is_array else value.tobytes())
        return hip, arguments, tensors

    def run(self, name, grid, block, values, lds=0, metrics=Metrics.COUNTS, selection=None, ring=None, log=None):
        """Gives the uninstrumented run and the instrumented one. Values are arrays and numpy scalars."""
        hip, arguments, tensors = self._place(values)
        selection, kernel, pages = (
            selection or Selection(),
            emulated(self.stock, name, self.target),
            PageCounters(tensors, PAGE_SIZE),
        )
        context = LaunchContext(
            AddressSpace(hip.regions), frozenset(range(len(kernel.sites))), SiteCounters(self.target)
        )
        readers = [page_reader(pages)] * (Metrics.PAGES in metrics)
        tracer, kept = Tracer(self.target, GridLaunch(grid, block, arguments, lds), ()), []
        if Metrics.TRAFFIC in metrics:
            readers.append(EventReader(tracer.read, TRACED_KINDS))
            context.executed = np.zeros(len(kernel.instructions), np.int64)
        context.events = EventStream(64, readers + ([log_reader(log, Metrics.ACCESS_LOG)] if log else []))
        kernel.run(GridLaunch(grid, block, arguments, lds), context, 1 << 24, selection.blocks)
        outputs = [hip.copy_out(start, size) for _, start, size, _ in tensors]
        bare = Run(dict(enumerate(kernel.sites)), context.counts.totals(), pages.totals(), outputs)
        bare.trace, bare.executed = tracer._trace(places=1), context.executed

        for tensor, value in zip(tensors, (one for one in values if isinstance(one, np.ndarray)), strict=True):
            hip.copy_in(tensor.start, value.tobytes())
        copy, launches = self.probed.kernels[name], WorkspaceLaunches(hip)
        kernel = emulated(self.assembly, copy.symbol, self.target)

        def launch(header):
            own = [*arguments, struct.pack("<Q", header)]
            kernel.run(GridLaunch(grid, block, own, lds), LaunchContext(AddressSpace(hip.regions)), 1 << 24)

        models = SimpleNamespace(blocks=range(copy.counted_blocks), buffers=(LINES, ATOMICS))
        models.complete = lambda _, samples, visits: kept.extend([Trace(*samples), visits])
        analysed = models if Metrics.TRAFFIC in metrics else None
        workspace = AmdWorkspace(copy, self.target, metrics, selection, block, tensors, PAGE_SIZE, analysed=analysed)
        launches.run(1, workspace, launches.ring_fields(None, ring) if ring else {}, 0, launch)
        ((_, self.results),) = launches.arrived()
        outputs = [hip.copy_out(start, size) for _, start, size, _ in tensors]
        return bare, Run(copy.sites, self.results.counts, self.results.pages, outputs, *kept)


def optimised(source, target, *flags):
    """The LLVM IR of a HIP file that needs no header and no library."""
    command = [hipcc.tool("clang++"), "-x", "hip", "-nogpuinc", "-nogpulib", "--cuda-device-only", "-emit-llvm", "-S"]
    return subprocess.check_output([*command, "-O2", f"--offload-arch={target}", *flags, source, "-o", "-"], text=True)
