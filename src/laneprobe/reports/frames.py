"""An analyzer's CSV rows as Python values, for data frames."""

from collections.abc import Iterator, Sequence

from laneprobe.errors import UsageError
from laneprobe.profiles import names
from laneprobe.profiles.reader import Profile
from laneprobe.reports.rows import flattened, table_of


def rows_of(profile: Profile, wanted: str | None) -> tuple[Sequence[str], Iterator[Sequence[object]]]:
    """The names of the columns, and the rows."""
    held = {name.lower(): name for name in profile.analyzers or [names.DISPATCH_TIMING]}
    analyzer = next(iter(held.values())) if wanted is None else held.get(wanted.lower())
    if analyzer is None:
        raise UsageError(f"the profile has no results of {wanted}, only of {', '.join(held.values())}")
    if analyzer in names.LOGGERS:
        return _events(profile, analyzer)
    rows = table_of(profile, analyzer)
    return list(map(str, next(rows))), (list(map(flattened, row)) for row in rows)


def _events(profile: Profile, analyzer: str) -> tuple[Sequence[str], Iterator[Sequence[object]]]:
    from laneprobe.profiles.traces import SCHEMA

    events = (event for table in profile.trace() for event in table.to_pylist() if event["analyzer"] == analyzer)
    return SCHEMA.names, (list(event.values()) for event in events)
