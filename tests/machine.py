"""Runs a few lines of assembly on given registers, without a compiler."""

import numpy as np

from laneprobe.engines.emulator.assembly import read_assembly
from laneprobe.engines.emulator.instruction import EXEC, MODE
from laneprobe.engines.emulator.kernel import Kernel
from laneprobe.engines.emulator.memory import AddressSpace, Region
from laneprobe.engines.emulator.scheduler import Scheduler
from laneprobe.engines.emulator.waves import Batch, Surroundings
from laneprobe.measurements.counters import SiteCounters
from laneprobe.targets.names import find_target

MEMORY_START = 0x7000_0000_0000
ALL = (1 << 64) - 1


class Machine:
    """One block. `v` and `s` are its registers, indexed by register and then wave."""

    def __init__(self, target="gfx950", waves=1):
        self.target, self.memory = find_target(target), np.zeros(4096, np.uint8)
        self.counters = SiteCounters(self.target)
        around = Surroundings(
            AddressSpace([Region("memory", MEMORY_START, self.memory)]), observers=[self.counters.add]
        )
        self.batch = Batch(around, 1, waves, lds_size=4096, scratch_size=64)
        self.v, self.s, self.lds = self.batch.vectors, self.batch.scalars, self.batch.lds
        self.s[MODE] = 0x3F0
        self.set_pair(EXEC, ALL)

    def set_pair(self, register, value):
        self.s[register], self.s[register + 1] = value & 0xFFFFFFFF, value >> 32

    def pair(self, register):
        return int(self.s[register, 0]) | int(self.s[register + 1, 0]) << 32

    def run(self, code):
        """Statements are separated by `;`."""
        text = "k:\n" + code.replace(";", "\n") + "\ns_endpgm\n.amdhsa_kernel k\n"
        self.kernel = Kernel(read_assembly(text, "k"), self.target)
        self.batch.around.measured_sites = frozenset(range(len(self.kernel.sites)))
        scheduler = Scheduler(self.batch, self.kernel.runs, self.batch.size, 10_000)
        with np.errstate(all="ignore"):
            while not scheduler.finished:
                scheduler.run_round()
        return self
