"""A fault's card."""

from laneprobe.profiles.faults import Fault
from laneprobe.profiles.reader import Profile
from laneprobe.reports import sanitize
from laneprobe.reports.html.places import Sources
from laneprobe.reports.section import Fields


def fault(profile: Profile, one: Fault, sources: Sources) -> Fields:
    details = [line[0].upper() + line[1:] for line in sanitize.circumstances(profile, one)]
    return {"kind": one.kind, "place": sources.place(one.place), "message": one.message, "details": details}
