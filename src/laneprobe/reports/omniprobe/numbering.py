"""Omniprobe's `kernel_dispatch`: the number of a launch among those of its kernel."""

from collections import Counter
from collections.abc import Iterator

from laneprobe.profiles.reader import Profile
from laneprobe.profiles.records import Dispatch


def numbered_dispatches(profile: Profile) -> Iterator[tuple[Dispatch, int]]:
    """Each dispatch with its number, from 1 in each process. A trial of an autotuner's configuration has 0."""
    launches = Counter[tuple[int, str]]()
    for dispatch in profile.dispatches():
        if dispatch.kernel.is_trial:
            yield dispatch, 0
        else:
            launches[key := (dispatch.process, dispatch.kernel.name)] += 1
            yield dispatch, launches[key]
