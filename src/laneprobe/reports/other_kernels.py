"""The kernels that Triton did not launch. They are only counted."""

from collections import Counter
from collections.abc import Iterator

from laneprobe.profiles.cpp_names import short_name
from laneprobe.profiles.reader import Profile
from laneprobe.reports.wording import INDENT, counted, not_measured

_MOST_SHOWN = 8
_WHAT = "Work that Triton did not launch, such as PyTorch's own operations and vendor libraries"


def all_not_measured(profile: Profile) -> list[str]:
    """The lines of `not_measured`, and one for these kernels if there are any."""
    return not_measured(profile) + [_summary(profile)] * bool(profile.other_kernels())


def _summary(profile: Profile) -> str:
    others = profile.other_kernels()
    launches = _launches(sum(other.launches for other in others), all(other.is_complete for other in others))
    what = _WHAT + ", except for NaN and infinity in those operations" * profile.has_checked_operations
    return f"{what}: {launches} of {counted(len(others), 'kernel')}" if others else what


def lines(profile: Profile, verbose: bool, most: int | None = _MOST_SHOWN) -> Iterator[str]:
    others = profile.other_kernels()
    if not (others or profile.has_checked_operations) and next(profile.dispatches(), None) is None:
        yield "Any GPU work that the program did: laneprobe saw no launch"
        return
    if profile.is_cpp and not others:
        return
    yield _summary(profile)
    launches, incomplete = Counter[str](), set()
    for other in others:
        name = other.name if verbose else short_name(other.name)
        launches[name] += other.launches
        incomplete |= set() if other.is_complete else {name}
    for name, count in launches.most_common(None if verbose else most):
        yield f"{INDENT}{name}, {_launches(count, name not in incomplete)}"
    if not verbose and most and len(launches) > most:
        yield f"{INDENT}and {len(launches) - most:,} more; -v shows all"


def _launches(count: int, is_complete: bool) -> str:
    return "at least " * (not is_complete) + counted(count, "launch", "launches")
