"""What Sanitize checked and what it did not, for every report."""

from collections.abc import Iterator

from laneprobe.profiles.groups import grouped
from laneprobe.profiles.reader import Profile
from laneprobe.profiles.records import Dispatch
from laneprobe.reports.section import Fields

_MOST_LIMITS = 3


def lines(profile: Profile) -> Iterator[str]:
    """First the checks that were made in full, and then the others. Those with the same limits share a line."""
    whole = [use.description for use in profile.checks() if use.is_whole]
    yield from [f"Checked: {', '.join(whole)}"] if whole else ()
    yield from lacks(profile)


def lacks(profile: Profile) -> Iterator[str]:
    others = [use for use in profile.checks() if not use.is_whole]
    others.sort(key=lambda use: (not use.is_made, bool(use.limits)))
    for (is_made, limits), uses in grouped(others, lambda use: (use.is_made, use.limits)).items():
        shown = *limits[:_MOST_LIMITS], *[f"and {len(limits) - _MOST_LIMITS} more"] * (len(limits) > _MOST_LIMITS)
        label = "Checked in part" if is_made else "Not checked"
        yield f"{label}: {', '.join(use.description for use in uses)}" + f" ({'; '.join(shown)})" * bool(limits)


def fields(profile: Profile, dispatch: Dispatch | None = None) -> Fields:
    """The same for JSON, by the names of the checks."""
    uses = profile.checks(dispatch)
    return {
        "made": [use.name for use in uses if use.is_whole],
        "in_part": {use.name: "; ".join(use.limits) for use in uses if use.is_made and use.limits},
        "not_made": {use.name: "; ".join(use.limits) or None for use in uses if not use.is_made},
    }
