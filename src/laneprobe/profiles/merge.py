"""Joins saved profiles, such as those of a job's ranks, into one."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from laneprobe.errors import UsageError, say
from laneprobe.profiles.builder import ProfileBuilder
from laneprobe.profiles.database import Database
from laneprobe.profiles.names import AUTOTUNED, CHANGED_SOURCES, TARGETS, TIMING_NOTES
from laneprobe.profiles.reader import load
from laneprobe.profiles.records import Job, joined
from laneprobe.profiles.schema import BY_DISPATCH, BY_SITE

# The columns that hold the id of a kernel, and those that hold the id of a dispatch.
_KERNEL_IDS = {"kernels": "id", "sites": "kernel", "gaps": "kernel", "blocks": "kernel", "dispatches": "kernel"}
_KERNEL_IDS |= dict.fromkeys((*BY_SITE, "shapes"), "kernel")
_DISPATCH_IDS = {
    "dispatches": ("id", "tally"),
    "memory_counts": ("tally",),
    "range_paths": ("id",),
    "dispatch_ranges": ("dispatch", "path"),
    **dict.fromkeys((*BY_DISPATCH, "results"), ("dispatch",)),
    "faults": ("dispatch", "writer_dispatch"),
    "host_faults": ("writer_dispatch",),
    "check_sets": ("id",),
    "dispatch_checks": ("dispatch", "check_set"),
    "shapes": ("id",),
    "dispatch_shapes": ("dispatch", "shape"),
    "analyses": ("shape",),
}
_PREVIOUS = "'$.previous_dispatch'"
_WITHOUT_IDS = "sources", "other_kernels", "library_kernels", "ranges", "host_checks"
_TABLES = tuple(dict.fromkeys((*_KERNEL_IDS, *_DISPATCH_IDS, *_WITHOUT_IDS)))
_LAST_ID = (
    "SELECT coalesce(max(id), 0) FROM (SELECT max(id) AS id FROM dispatches"
    " UNION SELECT max(tally) FROM memory_counts UNION SELECT max(id) FROM check_sets)"
)


def merge_profiles(paths: Sequence[Path], goal: Path, version: str) -> None:
    """Merges profiles, and numbers their dispatches on. Raises `UsageError` if their sums would mislead."""
    run = _common_facts(paths)
    kernels = dispatches = 0
    with closing(ProfileBuilder(goal)) as builder:
        builder.set_run({"laneprobe": version, **run})
        for path in paths:
            with closing(Database(path)) as source:
                try:
                    _name_changed_files(source, builder)
                    _append(source, builder, kernels, dispatches)
                except (ValueError, TypeError, sqlite3.Error) as error:
                    raise error if isinstance(error, UsageError) else source.damaged(error) from None
                kernels += next(source.rows("SELECT coalesce(max(id), 0) FROM kernels"))[0]
                dispatches += next(source.rows(_LAST_ID))[0]


def _common_facts(paths: Sequence[Path]) -> dict[str, object]:
    facts: dict[str, object] = {}
    shared: dict[str, object] = {}
    architectures: dict[str, None] = {}
    failures: dict[str, str] = {}
    seen: dict[str, Path] = {}
    autotuned: set[str] = set()
    changed: set[str] = set()
    timing_notes: set[str] = set()
    targets: dict[str, object] = {}
    losses: list[str] = []
    untimed, job = 0, Job()
    for path in paths:
        with load(path) as profile:
            own = {"engines": profile.engine, "analyzers": set(profile.analyzers), "filters": profile.filters}
            shared = shared or dict(own)
            if differing := [name for name in own if own[name] != shared[name]]:
                raise UsageError(f"cannot merge {paths[0]} and {path}: they were made with different {differing[0]}")
            for run in profile.runs:
                if run in seen:
                    raise UsageError(f"{seen[run]} and {path} hold the same run, which would count twice")
                seen[run] = path
            first = {name: getattr(profile, name) for name in ("command", "analyzers", "engine", "filters")}
            facts = first | facts | {"exit_status": facts.get("exit_status") or profile.exit_status}
            facts["uninitialized"] = facts.get("uninitialized", True) and profile.uninitialized
            autotuned |= profile.autotuned
            changed |= profile.changed_sources
            targets |= profile.targets
            losses += profile.losses
            timing_notes |= {*profile.timing_notes}
            job = joined([job, profile.job])
            untimed += profile.untimed_ranges
            architectures |= dict.fromkeys(profile.architecture.split(", "))
            failures |= profile.failures
    return facts | {
        "architecture": ", ".join(architectures),
        TARGETS: targets,
        "failures": failures,
        "untimed_ranges": untimed,
        AUTOTUNED: sorted(autotuned),
        TIMING_NOTES: sorted(timing_notes),
        "runs": list(seen),
        CHANGED_SOURCES: sorted(changed),
        "losses": list(dict.fromkeys(losses)),
        "job_size": job.size,
        "job_ranks": sorted(job.ranks),
    }


def _name_changed_files(source: Database, builder: ProfileBuilder) -> None:
    """Warns of source files that differ from those merged so far. Call it before adding the rows."""
    for file in builder.files_that_differ(source.rows("SELECT file, line, text FROM sources")):
        say(f"{source.path} has another version of {file}: lines are summed by number, and shown as first saved")


def _append(source: Database, builder: ProfileBuilder, kernels: int, dispatches: int) -> None:
    for table in _TABLES:
        moves = {_KERNEL_IDS.get(table): kernels} | dict.fromkeys(_DISPATCH_IDS.get(table, ()), dispatches)
        moved = {name: f'"{name}" + {distance}' for name, distance in moves.items()}
        if table in ("faults", "host_faults"):
            moved["facts"] = f"json_replace(facts, {_PREVIOUS}, json_extract(facts, {_PREVIOUS}) + {dispatches})"
        columns = (moved.get(name, f'"{name}"') for name in builder.columns(table))
        builder.add_rows(table, source.rows(f"SELECT {', '.join(columns)} FROM {table}"))
    for (parquet,) in source.rows("SELECT parquet FROM trace ORDER BY id"):
        from laneprobe.profiles import traces

        builder.add_chunk(traces.chunk_of(traces.renumbered(traces.decode(parquet), dispatches)))
