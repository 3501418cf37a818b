"""`laneprobe [options] -- COMMAND`: check everything, run the program, then report."""

import os
import re
import shlex
import signal
import sys
import tempfile
from argparse import Namespace
from pathlib import Path

from laneprobe import analyzers
from laneprobe.cli import filters
from laneprobe.cli.engine import choose_engine
from laneprobe.cli.output import Output
from laneprobe.cli.process import check_command, run_program
from laneprobe.errors import LaneprobeError, UsageError, printable, say
from laneprobe.frontends.python.environment import variables
from laneprobe.frontends.settings import DEFAULT_STEP_LIMIT, Settings
from laneprobe.measurements.sites import Frame
from laneprobe.profiles.reader import Profile


def execute(options: Namespace) -> int:
    names, pattern, selection = _analyzers(options), filters.kernel_pattern(options.kernels), filters.selection(options)
    step_limit = _step_limit(options.step_limit)
    if options.library_filter is not None:
        filters.check_library_filter(options.library_filter)
    inputs = [*options.command, *(options.instrumentation_scope_file or ()), options.library_filter or ""]
    output = Output(options, inputs)
    check_command(options.command)
    engine, target = choose_engine(options.engine, options.target)
    if options.library_filter is not None:
        say("--library-filter selects HIP libraries, so it has no effect on Triton kernels")
    if not names and (selection.scope or any(selection.blocks)):
        say("scopes and block filters have no effect on dispatch times; add -i to count memory accesses")
    with tempfile.TemporaryDirectory(prefix="laneprobe-", ignore_cleanup_errors=True) as folder:
        settings = Settings(
            engine, target, folder, names, pattern, options.dispatches, selection, step_limit, options.verbose
        )
        status = _run(options, settings)
        run = {
            "command": options.command,
            "exit_status": status,
            "analyzers": names,
            "engine": engine,
            "architecture": target,
            "filters": _filters_in_force(options, settings),
        }
        try:
            with output.merged(Path(folder), run) as profile:
                output.report(profile)
                _explain_silence(profile, settings)
        except LaneprobeError as error:
            say(str(error))
            return status or 1
    return status


def _run(options: Namespace, settings: Settings) -> int:
    added = variables(settings)
    if options.env_dump:
        for name, value in added.items():
            print(printable(f"{name}={shlex.quote(value)}"), file=sys.stderr, flush=True)
    status = run_program(options.command, added)
    if settings.engine == "nvidia":
        from laneprobe.frontends.probing import collect_leftovers

        collect_leftovers(Path(settings.folder))
    if status < 0:
        say(f"the program ended on signal {-status} ({signal.strsignal(-status)}); the report holds what came before")
    return status


def _analyzers(options: Namespace) -> tuple[str, ...]:
    known = {name.lower(): name for name in analyzers.NAMES}
    given = [name for word in options.analyzers or () for name in re.split(r"[,\s]+", word.strip(", "))]
    for name in given:
        if name.lower() not in known:
            raise UsageError(f"unknown analyzer {name!r}; this version has {', '.join(analyzers.NAMES)}")
    default = [analyzers.MEMORY_ANALYSIS] if options.instrumented else []
    return tuple(dict.fromkeys([known[name.lower()] for name in given] or default))


def _step_limit(text: str | None) -> int:
    if text is None:
        return DEFAULT_STEP_LIMIT
    if not re.fullmatch(r"[1-9][0-9]{0,17}", digits := re.sub(r"[_,](?=\d{3})", "", text.strip())):
        raise UsageError(f"--step-limit needs a whole number from 1, not {text!r}")
    return int(digits)


def _filters_in_force(options: Namespace, settings: Settings) -> dict[str, str]:
    flags = {"--kernels": options.kernels, "--dispatches": options.dispatches if options.dispatches != "all" else None}
    if settings.analyzers:
        flags["--instrumentation-scope"] = ";".join(map(filters.spelled_entry, settings.selection.scope or ()))
        for axis, span in zip("xyz", settings.selection.blocks, strict=True):
            flags[f"--filter-{axis}"] = span and filters.spelled(span)
    return {flag: value for flag, value in flags.items() if value}


def _explain_silence(profile: Profile, settings: Settings) -> None:
    """Say why a report is emptier than its reader expects."""
    if next(profile.dispatches(), None) is None:
        ignored = (
            {"-I", "-E", "-S"} & set(profile.command[1:2]) if "python" in os.path.basename(profile.command[0]) else ()
        )
        hint = f": Python's {min(ignored)} keeps laneprobe from attaching" if ignored else ""
        say(f"the program launched no Triton kernel that laneprobe could see, so nothing was measured{hint}")
        return
    if settings.kernels is not None and not any(
        re.search(settings.kernels, one.kernel.name) for one in profile.dispatches()
    ):
        say("--kernels matched no kernel, so nothing was measured")
        return
    places = [access.site.place for access in profile.accesses()] + [gap.place for gap in profile.gaps]
    frames = {Frame(*frame) for place in places for frame in place.stack}
    for entry in (settings.selection.scope or ()) if settings.analyzers else ():
        if not any(map(entry.covers, frames)):
            say(
                f"the scope {filters.spelled_entry(entry)} matched no memory access, so nothing was instrumented for it"
            )
