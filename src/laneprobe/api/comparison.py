"""`laneprobe.diff` and `laneprobe.check`, which do what the commands of those names do."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from laneprobe.api.profile import PathLike, load
from laneprobe.comparing import diff_report, launch_times
from laneprobe.comparing.changes import DEFAULT_TOLERANCE, Changes, diff_profiles
from laneprobe.comparing.check import check_profile
from laneprobe.comparing.rules import CheckFailed, Rules
from laneprobe.errors import UsageError
from laneprobe.profiles.fault_kinds import ignored_kinds
from laneprobe.profiles.reader import Profile
from laneprobe.reports import notebook
from laneprobe.reports.wording import location
from laneprobe.run.filters import kernel_patterns

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True, repr=False)
class Diff(Changes):
    """What changed between two profiles. It prints as the command's text."""

    def table(self) -> list[dict[str, Any]]:
        """The rows of the command's CSV."""
        return list(diff_report.rows(self))

    def to_pandas(self) -> "pandas.DataFrame":
        import pandas

        return pandas.DataFrame(self.table(), columns=list(diff_report.COLUMNS))

    def __repr__(self) -> str:
        return "\n".join(diff_report.text(self))

    def _repr_html_(self) -> str:
        rows = (
            (
                change.change,
                kernel.summary.kernel.name,
                location(change.line.place, with_column=False),
                change.line.text,
                diff_report.outcome(change),
            )
            for kernel in self.kernels
            for change in kernel.lines
            if change.is_notable
        )
        columns = "change", "kernel", "place", "source", "in an average dispatch"
        table = notebook.html_table("Lines", columns, rows)
        shapes = (
            (kernel.summary.kernel.name, own) for kernel in self.kernels for own in kernel.shapes if own.is_notable
        )
        times = notebook.html_table("Launches", (), ((name, *launch_times.lines(own)) for name, own in shapes))
        return notebook.fragment(
            "laneprobe: OLD -> NEW", [*self.notes, *["No line changed"] * (not table)], times, table
        )


def diff(
    old: Profile | PathLike,
    new: Profile | PathLike,
    *,
    kernels: str | Iterable[str] = (),
    renamed: Mapping[str, str] | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
) -> Diff:
    """Compare two profiles, open or saved."""
    with opened(old) as before, opened(new) as after:
        changes = diff_profiles(before, after, kernel_patterns(kernels), dict(renamed or {}), as_share(tolerance))
    return Diff(**vars(changes))


def check(
    profile: Profile | PathLike,
    *,
    no_findings: bool = False,
    min_line_use: float | None = None,
    max_conflicts: float | None = None,
    no_faults: bool = False,
    ignore: str | Iterable[str] = (),
    baseline: Profile | PathLike | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
    kernels: str | Iterable[str] = (),
    renamed: Mapping[str, str] | None = None,
    ignore_absorbed: bool = False,
    allow_unmeasured: bool = False,
) -> None:
    """Raise `CheckFailed`, which names the lines, unless the profile passes. Shares are from 0 to 1."""
    __tracebackhide__ = True
    with opened(profile) as own, opened(own if baseline is None else baseline) as earlier:
        limits = min_line_use, max_conflicts, no_faults, None if baseline is None else earlier, as_share(tolerance)
        rules = Rules(
            *limits,
            kernel_patterns(kernels),
            dict(renamed or {}),
            ignore_absorbed,
            allow_unmeasured,
            no_findings,
            ignored_kinds(ignore),
        )
        failures = check_profile(own, rules).failures
    if failures:
        raise CheckFailed(*failures)


def as_share(tolerance: float) -> float:
    """Checks that the tolerance is a share. A percentage in its place would let every regression pass."""
    if not 0 <= tolerance < 1:
        raise UsageError(f"the tolerance is a share from 0 to below 1, such as 0.02 for 2%, and not {tolerance}")
    return tolerance


def opened(profile: Profile | PathLike) -> AbstractContextManager[Profile]:
    """The profile, opened if it is a path. One that was already open stays so."""
    return nullcontext(profile) if isinstance(profile, Profile) else load(profile)
