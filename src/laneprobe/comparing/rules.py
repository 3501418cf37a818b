"""What a check asks for, and what it answers."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from laneprobe.comparing.changes import DEFAULT_TOLERANCE
from laneprobe.errors import LaneprobeError, UsageError, printable
from laneprobe.profiles import names
from laneprobe.profiles.faults import Fault
from laneprobe.profiles.reader import Profile
from laneprobe.profiles.records import SourceFrame
from laneprobe.reports.wording import INDENT


@dataclass(frozen=True)
class Rules:
    """The thresholds and the baseline of a check."""

    min_line_use: float | None = None
    """The least that any global access may have of lines needed over lines used."""
    max_conflicts: float | None = None
    """The most bank conflicts in an average dispatch of any kernel."""
    no_faults: bool = False
    baseline: Profile | None = None
    tolerance: float = DEFAULT_TOLERANCE
    kernels: tuple[str, ...] = ()
    """Regular expressions, each of which must match a measured kernel. With none, all kernels are checked."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    ignore_absorbed: bool = False
    allow_unmeasured: bool = False
    no_findings: bool = False
    """No finding of Performance matters."""
    ignore: tuple[str, ...] = ()
    """The kinds of fault that pass."""

    def __post_init__(self) -> None:
        if self.min_line_use is not None and not 0 < self.min_line_use <= 1:
            raise UsageError(f"the least cache-line use must be above 0 and at most 1, not {self.min_line_use}")
        for what, value in (("the most conflicts", self.max_conflicts), ("the tolerance", self.tolerance)):
            if value is not None and not 0 <= value < math.inf:
                raise UsageError(f"{what} must be a number from 0, not {value}")
        if not self.analyzers:
            raise UsageError(
                f"the baseline {self.baseline.path} has none of {', '.join(names.WITH_FINDINGS)}"
                if self.baseline
                else "nothing to check: give no findings, a least line use, the most conflicts, no faults or a baseline"
            )

    @property
    def analyzers(self) -> list[str]:
        """The analyzers that must have run."""
        wanted = {
            names.PERFORMANCE: self.no_findings,
            names.MEMORY_ANALYSIS: self.min_line_use is not None or self.max_conflicts is not None,
            names.SANITIZE: self.no_faults,
        }
        return [name for name in wanted if wanted[name] or (self.baseline and name in self.baseline.analyzers)]

    def refuses(self, fault: Fault) -> bool:
        return fault.is_error and fault.kind not in self.ignore

    def covers(self, name: str) -> bool:
        return not self.kernels or any(re.search(pattern, name) for pattern in self.kernels)


@dataclass(frozen=True)
class Failure:
    """One reason why a check fails."""

    message: str
    frame: SourceFrame | None = None
    """The line at fault, if one is."""
    details: tuple[str, ...] = ()

    def __str__(self) -> str:
        where = f"{self.frame.spelled(with_column=False)}: " if self.frame and self.frame.source_file else ""
        return "\n".join(map(printable, (where + self.message, *(INDENT + line for line in self.details if line))))


class CheckFailed(LaneprobeError, AssertionError):
    """A profile did not pass `laneprobe.check`."""

    __module__ = "laneprobe"

    def __init__(self, *failures: Failure) -> None:
        super().__init__(*failures)
        self.failures = failures

    def __str__(self) -> str:
        return "\n".join(map(str, self.failures))
