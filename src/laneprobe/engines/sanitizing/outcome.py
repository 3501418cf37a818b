"""What a checked launch adds to its results."""

from collections.abc import Iterable

from laneprobe.engines.sanitizing.ledger import Launched
from laneprobe.measurements.faults import Fault, places_of
from laneprobe.measurements.results import Results
from laneprobe.measurements.selection import Selection

_NO_BOUNDS = "a pointer that lies in no tensor or allocation has no bounds to check"


def add_faults(results: Results, faults: Iterable[Fault], launched: Launched, selection: Selection) -> None:
    results.faults = [one for one in faults if selection.covers_any(places_of(one))]
    if not all(launched.arguments):
        results.partial = "; ".join(filter(None, (results.partial, _NO_BOUNDS)))
