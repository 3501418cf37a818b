"""What engines write their results to. The recorder and the session implement these protocols."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from laneprobe.measurements.events import Ring
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.results import Results
from laneprobe.measurements.samples import Samples
from laneprobe.measurements.selection import Selection
from laneprobe.measurements.sites import Block, Location, Site, Unmeasured

Grid = tuple[int, int, int]
KernelKey = Any
"""A frontend's description of a kernel. Engines read its `name` and `target`, and hand it back to the sink."""


class Plan(NamedTuple):
    """What can be measured in a kernel."""

    sites: Mapping[int, Site]
    blocks: Mapping[int, Block]
    unmeasured: Sequence[Unmeasured] = ()
    obstacle: str | None = None
    """Why nothing can."""
    checked: Sequence[Location] = ()
    """The places that Sanitize looks at, which a scope may name though they have no site."""


class ResultSink(Protocol):
    """Takes the results of one process's launches, by dispatch number. Thread-safe."""

    @property
    def path(self) -> Path:
        """The sink's file. An engine names its own files after it, to find them again after a crash."""

    def number_of(self, kernel: KernelKey) -> int:
        """The number under which the kernel's samples are kept."""

    def unmeasured(self, kernel: KernelKey, unmeasured: Iterable[Unmeasured]) -> None:
        """Instructions of the kernel that are not measured."""

    def results(
        self, dispatch: int, analyzers: Sequence[str], results: Results, launches: int = 1, only: Metrics | None = None
    ) -> None:
        """The results of a dispatch, which replace earlier ones. With `only`, other measurements were not taken."""

    def same_results(self, pairs: Sequence[tuple[int, int]], have_run: bool = True) -> None:
        """Dispatches, each with an earlier one that has exactly the same results, now or later."""

    def gpu_fault(self) -> None:
        """A GPU has stopped at a fault, so launches that were queued may not have run."""

    def times(self, dispatch: int, start_ns: int, end_ns: int) -> None:
        """The start and end of a dispatch on the host's clock."""

    def withdraw(self, dispatch: int, reason: str) -> None:
        """The dispatch will have no results."""

    def samples(self, kernel: int, samples: Samples, dispatch: int | None = None) -> None:
        """Each sample replaces its site's if it is worse."""

    def sample_ranks(self, kernel: int) -> Mapping[int, int]:
        """The ranks of the samples so far, by site."""

    def sampled_anew_in(self, dispatch: int) -> int | None:
        """The kernel whose samples were dropped for this dispatch, if any were."""


class TraceSink(Protocol):
    """Takes the logged events of one device, through a ring in the mapped file at `path`."""

    path: Path
    ring: Ring

    def first_points(
        self, kernel: KernelKey, sites: Mapping[int, Site], blocks: Mapping[int, Block]
    ) -> tuple[int, int]:
        """The numbers that the kernel's site 0 and block 0 have in the ring's records."""


class EngineSettings(Protocol):
    """The part of a run's configuration that engines read."""

    @property
    def analyzers(self) -> Sequence[str]:
        """Names that an engine only hands to the sink."""

    @property
    def dispatches(self) -> str: ...

    @property
    def selection(self) -> Selection: ...

    @property
    def target(self) -> str: ...

    @property
    def folder(self) -> str: ...

    @property
    def step_limit(self) -> int: ...

    @property
    def sample_blocks(self) -> int | None: ...

    @property
    def page_size(self) -> int: ...

    @property
    def uninitialized(self) -> bool: ...

    @property
    def stop_at_fault(self) -> bool: ...

    @property
    def logs_hidden_arguments(self) -> bool: ...

    def cache_folder(self, name: str) -> Path: ...


class EngineSession(Protocol):
    """A process's session, as its engine sees it."""

    metrics: Metrics
    takes_all: bool
    """No filter has to see each launch."""

    @property
    def settings(self) -> EngineSettings: ...

    @property
    def recorder(self) -> ResultSink:
        """A forked process has a new one."""

    def trace_sink(self, device: int, ring_folder: Path, lanes: int, capacity: int) -> TraceSink:
        """The device's trace sink, which the first call makes."""

    def stop_if_faulty(self, results: Results) -> None:
        """Raises `StoppedAtFault` under `--stop-at-fault`. Call it once the results are recorded."""
