"""Ranges in a finished run: adding their times to the profile, filtering by them, and explaining an empty filter."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from laneprobe.errors import UsageError, say
from laneprobe.frontends.ranges import timeline
from laneprobe.notes import NEVER_RESUMED, OUTSIDE_RANGE, RANGE_FLAG, START_PAUSED_FLAG
from laneprobe.profiles.builder import ProfileBuilder
from laneprobe.profiles.reader import Profile, load
from laneprobe.run.filters import range_patterns
from laneprobe.session.settings import Settings

_MOST_NAMED = 8


def add_to_profile(folder: Path, builder: ProfileBuilder) -> None:
    """Adds the times of ranges that the processes left in `folder`. Call it once the shards are merged."""
    with builder.writing():
        if files := timeline.files_in(folder):
            builder.add_ranges(row for path in files for row in timeline.rows(path))
            builder.set_run({"untimed_ranges": sum(map(timeline.dropped, files))})


def narrow(path: Path, given: Sequence[str]) -> None:
    """For `report --range`: changes a copy of a profile to what a run with that flag would have measured."""
    wanted = range_patterns(given)

    def is_outside(labels: Sequence[str]) -> bool:
        return not any(re.search(pattern, label) for pattern in wanted for label in labels)

    with load(path) as profile:
        if not profile.has_ranges:
            raise UsageError(f"{RANGE_FLAG} needs a profile in which a launch was in a range")
        for complaint in _unmatched(profile, wanted):
            say(complaint)
        outside = [
            dispatch.id for dispatch in profile.dispatches() if dispatch.measured and is_outside(dispatch.ranges)
        ]
        # Damaged ranges of faults are refused here, in the reader's words.
        profile.faults()
        has_libraries = bool(profile.library_kernels())
        flags = " and then ".join(filter(None, (profile.filters.get(RANGE_FLAG), "|".join(given))))
        filters = profile.filters | {RANGE_FLAG: flags}
    with closing(ProfileBuilder(path)) as builder:
        builder.leave_out(outside, OUTSIDE_RANGE)
        builder.leave_out_host_faults(is_outside)
        if has_libraries:
            builder.leave_out_library_kernels(is_outside)
        builder.set_run({"filters": filters})


def explain(profile: Profile, settings: Settings) -> bool:
    """Say which flag found nothing to capture. Gives whether that is why nothing was."""
    if not (settings.ranges or settings.start_paused):
        return False
    complaints = list(_unmatched(profile, settings.ranges))
    if settings.start_paused and all(dispatch.note == NEVER_RESUMED for dispatch in profile.dispatches()):
        complaints.append(f"nothing resumed capture before the last launch, so {START_PAUSED_FLAG} left out every one")
    for complaint in complaints:
        say(complaint)
    return bool(complaints) and not profile.measured_dispatches()


def _unmatched(profile: Profile, wanted: Sequence[str]) -> Iterator[str]:
    around = dict.fromkeys(label for use in profile.range_uses() for label in use.ranges)
    for pattern in wanted:
        if any(re.search(pattern, label) for label in around):
            continue
        labels = around | dict.fromkeys(span.label for span in profile.ranges() if span.kind == "range")
        flag, named = f"{RANGE_FLAG} '{pattern}'", ", ".join(f"'{label}'" for label in list(labels)[:_MOST_NAMED])
        if any(re.search(pattern, label) for label in labels):
            yield f"{flag} matched only ranges in which their own thread launched no kernel"
        elif labels:
            more = len(labels) - _MOST_NAMED
            yield f"{flag} matched no range; the program has {named}" + f" and {more:,} more" * (more > 0)
        else:
            yield f"{flag} matched no range; the program opened none that laneprobe could see"
