"""Whether a profile holds every launch that it should. One that does not is no evidence that all is well."""

from collections.abc import Callable, Collection

from laneprobe import notes
from laneprobe.profiles import names
from laneprobe.profiles.cpp_names import short_name
from laneprobe.profiles.reader import Profile
from laneprobe.profiles.records import Omission
from laneprobe.reports.wording import counted

NOTHING_MEASURED = "no kernel was measured, so nothing was checked"


def why_incomplete(
    profile: Profile, analyzers: Collection[str], covers: Callable[[str], bool] = lambda name: True
) -> list[str]:
    """The reasons why these analyzers' results cannot clear the kernels whose names `covers` accepts.

    What the user's filters left out is no reason. Neither is the program's exit status.
    """
    is_measured = profile.measured_dispatches() or has_only_operations(profile, analyzers)
    reasons = [] if is_measured else [NOTHING_MEASURED]
    for omission in profile.omissions():
        if covers(omission.kernel_name) and not _is_harmless(omission, analyzers):
            reasons.append(omission_reason(omission))
    if any(other.name == names.EARLIER_GRAPH for other in profile.other_kernels()):
        reasons.append(f"{names.EARLIER_GRAPH} ran, and could not be measured")
    if names.PERFORMANCE in analyzers:
        reasons += unanalysed(profile, covers)
    return reasons + [f"not measured: {loss}" for loss in (*profile.losses, *profile.job.absence())]


def has_only_operations(profile: Profile, analyzers: Collection[str]) -> bool:
    """Whether the program launched no kernel of its own, and Sanitize alone is asked about PyTorch's operations."""
    is_asked = set(analyzers) == {names.SANITIZE} and "--kernels" not in profile.filters
    return is_asked and profile.has_checked_operations and next(profile.dispatches(), None) is None


def unanalysed(
    profile: Profile, covers: Callable[[str], bool] = lambda name: True, but: Collection[str] = ()
) -> list[str]:
    """What Performance's analyses lack, `but` for the reasons that were given already."""
    shapes = (shape for shape in profile.performance() if covers(shape.kernel.name) and not shape.kernel.is_trial)
    lacks = ((shape.kernel.short_name, reason) for shape in shapes for reason in shape.unmeasured)
    return list(dict.fromkeys(f"{name}: {reason}" for name, reason in lacks if reason not in but))


def omission_reason(omission: Omission) -> str:
    how = "measured only in part" if omission.partial else "not measured"
    dispatches = counted(omission.dispatches, "dispatch", "dispatches")
    return f"{short_name(omission.kernel_name)}, {dispatches} {how}: {omission.note}"


def _is_harmless(omission: Omission, analyzers: Collection[str]) -> bool:
    if not omission.partial:
        return omission.note.partition("; ")[0] in notes.BY_CHOICE
    if names.PERFORMANCE in analyzers and notes.NOT_IN_GRAPHS in omission.note:
        return False
    # A split warp changes counts, and hides no fault. A sample estimates counts, and hides the other blocks' faults.
    note = omission.note.replace(notes.SPLIT_WARP, "") if set(analyzers) == {names.SANITIZE} else omission.note
    return notes.is_still_whole(note) and not (names.SANITIZE in analyzers and notes.is_sample(note))
