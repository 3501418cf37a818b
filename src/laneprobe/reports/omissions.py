"""What a profile does not hold, in words. No report may leave a reader to take a missing number for zero."""

from laneprobe.profiles.reader import Profile
from laneprobe.profiles.records import Place


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def location(place: Place) -> str:
    return "{}:{}:{}".format(*place.frame) if place.stack else "(no line information)"


def not_measured(profile: Profile) -> list[str]:
    lines = []
    for one in profile.omissions():
        dispatches = counted(one.dispatches, "dispatch", "dispatches") + ", measured in part" * one.partial
        lines.append(f"{one.kernel_name}, {dispatches}: {one.note}")
    gaps: dict[tuple[str, str], dict[str, None]] = {}
    for gap in profile.gaps:
        gaps.setdefault((gap.kernel.name, gap.reason), {})[location(gap.place)] = None
    lines += [f"{kernel}: {reason}, at {', '.join(sorted(places))}" for (kernel, reason), places in gaps.items()]
    return lines
