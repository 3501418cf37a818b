"""Takes a run from its shards to a finished profile, with the results of custom analyzers in it."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from laneprobe import __version__
from laneprobe.analyzers.loader import ChosenAnalyzers
from laneprobe.engines.registry import ENGINES
from laneprobe.errors import LaneprobeError, UsageError, say
from laneprobe.profiles import names
from laneprobe.profiles.builder import ProfileBuilder
from laneprobe.profiles.database import trust
from laneprobe.profiles.performance import Analysis
from laneprobe.profiles.reader import Profile, load
from laneprobe.profiles.shards import was_cut_short
from laneprobe.profiles.stored_records import decode
from laneprobe.reports.completeness import why_incomplete
from laneprobe.reports.sanitize import summary
from laneprobe.reports.wording import location
from laneprobe.run import ranges
from laneprobe.session.ranks import signed_in

_ROOM = 64 << 20
_DISK_FULL = "the later launches of a process, which could not write its results"


def roomiest_first(wanted: Path | None, size: int = 0) -> list[Path]:
    """Where results can go: the `wanted` folder, TMPDIR or here. Those with little room beyond `size` come last."""
    free: dict[Path, int] = {}
    for find in (lambda: wanted, tempfile.gettempdir, os.getcwd):
        with suppress(OSError):
            if (place := find()) and os.access(place, os.W_OK):
                free[Path(place)] = min(shutil.disk_usage(place).free, size + _ROOM)
    return sorted(free, key=lambda place: -free[place]) or [Path()]


@contextmanager
def scratch_folder(within: Path | None = None, size: int = 0) -> Iterator[Path]:
    place = roomiest_first(within, size)[0]
    try:
        folder = tempfile.TemporaryDirectory(prefix=".laneprobe-", dir=place, ignore_cleanup_errors=True)
    except OSError as error:
        raise UsageError(f"cannot make a folder for the results: {error.strerror}; set TMPDIR") from None
    with folder as name:
        yield Path(name)


def finish(builder: ProfileBuilder, shards: Path, run: Mapping[str, Any], chosen: ChosenAnalyzers) -> None:
    with closing(builder):
        own = {"laneprobe": __version__, "runs": [os.urandom(8).hex()], "analyzers": list(chosen)}
        builder.set_run({**own, **signed_in(shards), **run})
        if was_cut_short(shards):
            builder.set_run({"losses": [*run.get("losses", ()), _DISK_FULL]})
        builder.merge(shards)
        ranges.add_to_profile(shards, builder)
        if ENGINES[run["engine"]].gpu_vendor == "nvidia":
            from laneprobe.frontends.python.other_kernels import add_to_profile

            add_to_profile(shards, builder)
        if names.PERFORMANCE in chosen and (vendor := ENGINES[run["engine"]].gpu_vendor):
            from laneprobe.frontends.timing import results as timing

            timing.add_to_profile(shards, builder, vendor)
        if chosen.keys() & {names.MEMORY_ANALYSIS, names.PERFORMANCE}:
            _add_diagnoses(builder)
            _add_causes(builder, shards, chosen)
        if any(chosen.values()):
            run_custom(builder, chosen)
            if names.ADDRESS_LOGGER not in chosen:
                builder.drop_accesses()


def _add_diagnoses(builder: ProfileBuilder) -> None:
    from laneprobe.analyzers.diagnosis.kernels import diagnose

    rows: list[tuple[int, int, str]] = []
    # The profile cannot be written while it is read.
    with _read_back(builder) as profile:
        try:
            rows.extend(diagnose(profile))
        except Exception as error:
            # The run may have taken hours, and its counts are whole without this.
            say(f"some findings have no pattern and no advice, because the diagnosis failed: {error!r}")
    builder.add_rows("diagnoses", rows)


def _add_causes(builder: ProfileBuilder, shards: Path, chosen: ChosenAnalyzers) -> None:
    """Analyses the launches, has the kernels with a cause compiled again, and then words the advice from that."""
    from laneprobe.analyzers.performance import plain_causes, requests
    from laneprobe.run.variants import add_variants

    rows = _analyses(builder, chosen)
    try:
        with _read_back(builder) as profile:
            wanted = requests.requests(profile, [(dispatch, decode(Analysis, facts)) for dispatch, facts in rows])
        if add_variants(builder, shards, wanted):
            rows = _analyses(builder, chosen)
        with _read_back(builder) as profile:
            causes = list(plain_causes.rows(profile)) if names.MEMORY_ANALYSIS in chosen else []
    except LaneprobeError:
        raise
    except Exception as error:
        say(f"some causes or their advice are missing, because the search for them failed: {error!r}")
        causes = []
    builder.add_rows("kernel_records", causes)
    builder.add_rows("analyses", rows)


def _analyses(builder: ProfileBuilder, chosen: ChosenAnalyzers) -> list[tuple[int, str]]:
    if names.PERFORMANCE not in chosen:
        return []
    from laneprobe.analyzers.performance.shapes import analyses

    with _read_back(builder) as profile:
        return list(analyses(profile))


def _read_back(builder: ProfileBuilder) -> Profile:
    trust(builder.path)
    return load(builder.path)


def fails_sanitize(profile: Profile, allow_unmeasured: bool, is_shown: bool) -> bool:
    """Whether a run has faults or unchecked launches. Says so too, unless the report on the console has."""
    faults = profile.faults()
    if faults and not is_shown:
        say(f"{names.SANITIZE} found {summary(profile.fault_lines())}, the first at {location(faults[0].place)}")
    has_errors = any(fault.is_error for fault in faults)
    reasons = [] if has_errors or allow_unmeasured else why_incomplete(profile, [names.SANITIZE])
    if reasons:
        first = "" if is_shown else f": {reasons[0]}"
        say(f"{names.SANITIZE} did not check the whole run, which fails it unless --allow-unmeasured is given{first}")
    return bool(has_errors or reasons)


def run_custom(builder: ProfileBuilder, chosen: ChosenAnalyzers) -> None:
    """Runs the custom analyzers on the trace. One that fails is named, and costs no other its results."""
    from laneprobe.analyzers.replay import replay

    failures = {}
    with (
        builder.writing(),
        _read_back(builder) as profile,
        tempfile.TemporaryFile("w+", dir=builder.path.parent) as waiting,
    ):
        for name, kind in chosen.items():
            start = waiting.tell()
            try:
                # The profile cannot be written while it is read.
                waiting.writelines(
                    f"{row}\t{own}\t{rows}\n" for row, own, rows in (replay(profile, name, kind) if kind else ())
                )
            except UsageError:
                # The profile is damaged, which is not the analyzer's fault.
                raise
            except LaneprobeError as error:
                say(str(error))
                failures[name] = str(error)
                waiting.truncate(waiting.seek(start))
        analyzers = [name for name in dict.fromkeys((*profile.analyzers, *chosen)) if name not in failures]
        waiting.seek(0)
        builder.add_rows("results", (line.split("\t") for line in waiting), "REPLACE")
    builder.set_run({"analyzers": analyzers, "failures": failures})
