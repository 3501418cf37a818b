"""Launches a probed copy of a Triton kernel on an NVIDIA card, through Triton's own launcher.

Every Triton kernel ends with a pointer to "profile scratch" that only Triton's own profiler uses. The probes take the
address of their counters from it, so the copy has the signature of the original.
"""

import copy
from functools import cached_property, partial
from typing import Any

import triton

from laneprobe.engines.nvidia import driver
from laneprobe.engines.nvidia.rewrite import instrument
from laneprobe.errors import LaneprobeError
from laneprobe.frontends.probing import Cards, Submission
from laneprobe.frontends.session import OUT_OF_SCOPE, Plan
from laneprobe.frontends.triton.assembler import assemble
from laneprobe.frontends.triton.source_files import SourceFiles
from laneprobe.frontends.triton.specialization import specialization
from laneprobe.frontends.triton.tensors import tensor_arguments
from laneprobe.measurements.kinds import Wanted
from laneprobe.measurements.results import Results
from laneprobe.recording.recorder import KernelInfo
from laneprobe.targets import nvidia

_OLDEST_CAPABILITY = 80
_VALUES = 4
"""The kernel's values follow its metadata, the launch's, and two hooks."""


class Launcher:
    def __init__(self, cards: Cards, kernel: Any, stock: Any) -> None:
        self._cards, self._session, self._stock = cards, cards.session, stock
        self._metadata, self._asm, self._files = kernel.metadata, kernel.asm, SourceFiles(kernel)
        self._device = triton.runtime.driver.active.get_current_device()
        self._info = KernelInfo(
            kernel.name, specialization(kernel), "nvidia", nvidia.target_for(kernel.metadata.target.arch)
        )
        self._signature = kernel.src.signature
        self._function = 0
        self._counters = 0

    def __getattr__(self, name: str) -> Any:
        """Libraries that launch kernels themselves read the launcher's fields."""
        return getattr(object.__getattribute__(self, "_stock"), name)

    def __call__(self, x: int, y: int, z: int, stream: int, function: int, *rest: Any) -> None:
        session, grid = self._session, (max(int(x), 0), max(int(y), 0), max(int(z), 0))
        bare = partial(self._stock, x, y, z, stream, function, *rest)
        skipped = session.filtered_out(self._info.name, grid)
        if not skipped:
            driver.enter_context(self._device)
            skipped = (
                "it was captured into a CUDA graph, whose replays are not measured"
                if driver.is_capturing(stream)
                else None
            )
        asked = Submission(self._info, grid, self._device, stream, bare)
        if skipped := skipped or (self._plan.obstacle if session.wanted else None):
            session.skip(self._info, grid, skipped)
            bare()
        elif not session.wanted:
            self._cards.time(asked)
        elif not (self._plan.sites or self._plan.blocks):
            results = Results({} if Wanted.COUNTS in session.wanted else None)
            session.recorder.results(session.begin(self._info, grid, self._plan), session.settings.analyzers, results)
            bare()
        else:

            def launch(counters: int) -> None:
                self._counters = counters
                self._with_counters(x, y, z, stream, self._function, *rest)

            self._cards.measure(asked, self._plan, lambda: tensor_arguments(self._signature, rest[_VALUES:]), launch)

    @cached_property
    def _plan(self) -> Plan:
        try:
            return self._load_probed()
        except (LaneprobeError, RuntimeError, triton.OutOfResources) as error:
            return Plan({}, {}, obstacle=f"it ran bare, because {error}")

    def _load_probed(self) -> Plan:
        metadata, settings = self._metadata, self._session.settings
        if metadata.target.arch < _OLDEST_CAPABILITY:
            raise LaneprobeError("probes need compute capability 8.0 or later")
        if "ptx" not in self._asm:
            raise LaneprobeError("Triton kept no PTX for it (TRITON_STORE_BINARY_ONLY)")
        if metadata.profile_scratch_size:
            raise LaneprobeError("Triton's own instrumentation is in it")
        probed = instrument(self._asm["ptx"], self._info.target, settings.selection, self._files, self._session.wanted)
        if not (probed.sites or probed.blocks):
            return Plan({}, {}, probed.gaps, OUT_OF_SCOPE if settings.selection.scope and not probed.gaps else None)
        build = partial(assemble, metadata=metadata, cache=settings.cache_folder("probed"))
        self._cards.prepare(self._device, build)
        load = triton.runtime.driver.active.utils.load_binary
        _, self._function, _, _, most_threads = load(metadata.name, build(probed.ptx), metadata.shared, self._device)
        if most_threads < metadata.num_warps * self._info.target.wave_size:
            raise LaneprobeError("with probes it needs too many registers")
        return Plan(probed.sites, probed.blocks, probed.gaps)

    @cached_property
    def _with_counters(self) -> Any:
        """A copy of Triton's launcher that passes our counters as the profile scratch."""
        launcher, start = copy.copy(self._stock), self._stock.launch
        # From 3.7 on, the kernel's arguments come as one tuple, after it and two descriptions of them.
        at = -4 if hasattr(launcher, "arg_annotations") else 8
        launcher.launch = lambda *arguments: start(*arguments[:at], self._counters, *arguments[at + 1 :])
        return launcher
