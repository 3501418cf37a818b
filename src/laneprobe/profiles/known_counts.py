"""Completes the tallies of launches that had probes at only some sites, with an earlier launch's counts at the rest."""

import sqlite3
from collections.abc import Sequence
from typing import NamedTuple

from laneprobe.profiles.shards import UNFINISHED


class PartialTally(NamedTuple):
    tally: int
    first: int
    """The dispatch that had probes at all sites."""
    probed: Sequence[int]
    launches: int
    """More than one for the replays of a graph."""


def complete(database: sqlite3.Connection, partial: Sequence[PartialTally]) -> None:
    """Dispatches with equal counts share a tally afterwards, as if all had been probed."""
    if not partial:
        return
    # The recovery after a crash may record a tally again.
    execute, unfinished = database.execute, {entry.tally: entry for entry in partial}
    rows: dict[int, list[tuple[int, ...]]] = {}
    for tally, *row in execute("SELECT * FROM memory_counts ORDER BY tally, site"):
        rows.setdefault(tally, []).append(tuple(row))
    whole = {tuple(own): tally for tally, own in rows.items() if tally not in unfinished}
    execute("CREATE TEMP TABLE completed (old INTEGER PRIMARY KEY, new INTEGER)")
    for tally, first, probed, launches in unfinished.values():
        (source,) = execute("SELECT tally FROM dispatches WHERE id = ?", (first,)).fetchone() or (None,)
        own_sites = set(probed)
        known = [
            (site, *(launches * count for count in counts))
            for site, *counts in rows.get(source or 0, ())
            if site not in own_sites
        ]
        new = source and whole.setdefault(tuple(sorted(rows.get(tally, []) + known)), tally)
        if new == tally:
            database.executemany(
                "INSERT INTO memory_counts VALUES (?, ?, ?, ?, ?, ?, ?)", [(tally, *row) for row in known]
            )
        else:
            execute("DELETE FROM memory_counts WHERE tally = ?", (tally,))
            execute("INSERT INTO completed VALUES (?, ?)", (tally, new))
    lost = "SELECT old FROM completed WHERE new IS NULL"
    execute(f"UPDATE dispatches SET analyzers = NULL, note = ? WHERE tally IN ({lost})", (UNFINISHED,))
    new_tally = "SELECT new FROM completed WHERE old = tally"
    execute(f"UPDATE dispatches SET tally = ({new_tally}) WHERE tally IN (SELECT old FROM completed)")
