"""A profile as comparisons see it: for each kernel, the cost of each source line in an average dispatch."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from laneprobe.profiles import names
from laneprobe.profiles.fault_lines import by_line
from laneprobe.profiles.faults import Fault
from laneprobe.profiles.groups import by_kernel
from laneprobe.profiles.performance import PerformanceFinding, ShapePerformance
from laneprobe.profiles.reader import Profile
from laneprobe.profiles.records import Access, Kernel, Place

Space = Literal["global", "lds"]

_COMMENT = {True: re.compile(r"#.*"), False: re.compile(r"//.*|/\*[^*]*\*/")}
ON_HOST = "PyTorch operations and host calls"
"""The name under which their faults are compared."""
_WORD = re.compile(r"\w+|[^\w\s]")


@dataclass(frozen=True)
class AverageCost:
    """The cache lines or bank passes of one average dispatch."""

    used: float
    """Cache lines, or bank passes."""
    needed: float
    executions: float
    line_size: int | None
    """None for shared memory."""
    may_differ: str | None = None
    """Why the GPU's own counts may differ."""

    @property
    def waste(self) -> float:
        """Excess lines, or bank conflicts."""
        return self.used - self.needed

    @property
    def use(self) -> float:
        """Needed over used. Unlike the counts, it does not grow with the size of the problem."""
        return self.needed / self.used if self.used else 1.0

    @property
    def amount(self) -> float:
        """Bytes fetched, or bank passes: what compares between targets whose lines differ."""
        return self.used * (self.line_size or 1)


def cost_of(accesses: Sequence[Access], dispatches: int = 1) -> AverageCost | None:
    """The average cost of accesses, which are of one kernel and one memory space."""
    if not accesses:
        return None
    used, needed, executions = map(
        sum, zip(*((access.used, access.ideal, access.executions) for access in accesses), strict=True)
    )
    size = accesses[0].kernel.cache_line_size if accesses[0].site.memory_space == "global" else None
    reasons = {reason for access in accesses for reason in (access.site.may_differ or "").split("; ") if reason}
    averages = used / dispatches, needed / dispatches, executions / dispatches
    return AverageCost(*averages, size, "; ".join(sorted(reasons)) or None)


@dataclass(frozen=True, eq=False)
class LineSummary:
    """All that a source line reads, or writes, in one memory space. Or its faults or findings of one kind."""

    kind: str
    """Such as `global read` and `lds write`, a fault's kind, or a finding's cause."""
    place: Place
    text: str
    cost: AverageCost | None = None
    accesses: tuple[Access, ...] = ()
    faults: tuple[Fault, ...] = ()
    context: tuple[str, ...] = field(default=(), repr=False)
    """The words of the lines around it."""
    finding: PerformanceFinding | None = None
    """The one with the most to gain among the kernel's shapes, by the model alone."""

    @property
    def speedup(self) -> float:
        return self.finding.speedup if self.finding else 1

    @cached_property
    def words(self) -> tuple[str, ...]:
        return words_of(self.text, self.place.frame.source_file)


@dataclass(eq=False)
class KernelSummary:
    """One compiled form of a kernel."""

    kernel: Kernel
    dispatches: int = 0
    """Those that were measured."""
    grids: Counter[tuple[int, int, int]] = field(default_factory=Counter, repr=False)
    total_ns: int = 0
    lines: list[LineSummary] = field(default_factory=list)
    """In the order of the source."""
    source: frozenset[tuple[str, ...]] = field(default=frozenset(), repr=False)
    """The words of each line that the profile keeps of its files."""
    shapes: Sequence[ShapePerformance] = ()
    counted: int = 0
    """The dispatches that have counts. Performance takes those of only a few."""

    def accesses(self, space: Space) -> list[Access]:
        return [access for line in self.lines for access in line.accesses if access.site.memory_space == space]

    def cost(self, space: Space) -> AverageCost | None:
        """The cost in one memory space. None if the kernel has no measured access there."""
        return cost_of(self.accesses(space), self.counted)

    @property
    def mean_ns(self) -> float | None:
        """The mean time of a dispatch, if they were timed on a GPU."""
        return self.total_ns / self.dispatches if self.total_ns else None


def words_of(text: str, file: str) -> tuple[str, ...]:
    """A source line's tokens, so that spacing and comments are no edit."""
    is_python = file.endswith(".py") or "." not in file.rpartition("/")[2]
    return tuple(_WORD.findall(_COMMENT[is_python].sub("", text)))


def summarise(profile: Profile, analyzers: Collection[str]) -> list[KernelSummary]:
    """The measured kernels, with the results of these analyzers. An autotuner's trials are not the program's."""
    found: dict[Kernel, KernelSummary] = {}
    for kernel, grid, count, total_ns in profile.measured_grids():
        if count > 0 and not kernel.is_trial:
            summary = found.setdefault(kernel, KernelSummary(kernel))
            summary.dispatches, summary.grids[grid] = summary.dispatches + count, summary.grids[grid] + count
            summary.total_ns += 0 if profile.is_emulated or profile.analyzers else total_ns
    shapes = by_kernel(profile.performance() if names.PERFORMANCE in analyzers else ())
    analysed = profile.measured_dispatches(names.PERFORMANCE) if profile.analyzers == (names.PERFORMANCE,) else {}
    findings: dict[tuple[Kernel, str, int, str], PerformanceFinding] = {}
    for kernel, summary in found.items():
        summary.shapes, summary.counted = shapes.get(kernel, ()), analysed.get(kernel, summary.dispatches)
        for finding in sorted(_model_findings(summary.shapes), key=lambda finding: finding.speedup):
            findings[(kernel, *finding.place.frame[:2], finding.cause)] = finding
    groups: dict[tuple[Kernel, str, int, str], tuple[list[Access], list[Fault]]] = {key: ([], []) for key in findings}
    for access in profile.accesses() if {names.MEMORY_ANALYSIS, names.PERFORMANCE} & {*analyzers} else ():
        kind = f"{access.site.memory_space} {access.site.access_type}"
        groups.setdefault((access.kernel, *access.site.place.frame[:2], kind), ([], []))[0].append(access)
    for fault in profile.faults() if names.SANITIZE in analyzers else ():
        groups.setdefault((fault.kernel, *fault.place.frame[:2], fault.kind), ([], []))[1].append(fault)
    paths = {key[1] for key in groups}
    files = {file: _SourceFile(file, {} if file in profile.changed_sources else profile.source(file)) for file in paths}
    for key, (accesses, faults) in sorted(groups.items(), key=lambda item: item[0][1:]):
        kernel, file, number, kind = key
        if known := found.get(kernel):
            place = accesses[0].site.place if accesses else faults[0].place if faults else findings[key].place
            text, context = files[file].lines.get(number, "").strip(), files[file].around(number)
            results = cost_of(accesses, known.counted), tuple(accesses), tuple(faults)
            known.lines.append(LineSummary(kind, place, text, *results, context, findings.get(key)))
    for summary in found.values():
        own = [files[file].words for file in {line.place.frame.source_file for line in summary.lines}]
        summary.source = own[0].union(*own[1:]) if own[1:] else next(iter(own), frozenset())
    return list(found.values())


def host_summary(profile: Profile, kernels: Sequence[str]) -> KernelSummary:
    """The faults that belong to no dispatch, as if of one kernel. `kernels` are patterns for their operations."""
    on_host = (fault for fault in profile.faults() if fault.first_dispatch is None)
    chosen = (fault for fault in on_host if not kernels or any(re.search(own, fault.kernel.name) for own in kernels))
    lines = [
        LineSummary(line.kind, line.place, (profile.source_line(line.place.frame) or "").strip(), faults=line.faults)
        for line in sorted(by_line(chosen), key=lambda line: line.place.frame)
    ]
    return KernelSummary(profile.host_kernel(ON_HOST), lines=lines, source=frozenset(line.words for line in lines))


def _model_findings(shapes: Sequence[ShapePerformance]) -> list[PerformanceFinding]:
    each = (shape.findings if shape.model_findings is None else shape.model_findings for shape in shapes)
    return [finding for findings in each for finding in findings]


class _SourceFile:
    """The lines that a profile keeps of one file, and their tokens."""

    def __init__(self, name: str, lines: dict[int, str]) -> None:
        self.lines = lines
        self._words = {number: words_of(text, name) for number, text in lines.items()}
        self.words = frozenset(self._words.values())

    def around(self, number: int) -> tuple[str, ...]:
        return tuple(word for near in (-2, -1, 1, 2) for word in self._words.get(number + near, ()))
