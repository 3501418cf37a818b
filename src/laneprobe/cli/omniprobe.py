"""`laneprobe omniprobe [options] -- COMMAND`: the usual run, with Omniprobe's flags, defaults and reports."""

import os
import shlex
import sys
import time
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain

from laneprobe import __version__
from laneprobe.cli.run import inputs_of
from laneprobe.errors import UsageError, say, to_stderr
from laneprobe.profiles import names
from laneprobe.profiles.reader import Profile
from laneprobe.reports.omniprobe import csv_and_text, json_records, messages
from laneprobe.reports.other_kernels import all_not_measured
from laneprobe.reports.text import caveats
from laneprobe.run.config import RunConfig
from laneprobe.run.files import for_own_rank
from laneprobe.run.output import Output, say_if_times_are_emulated
from laneprobe.run.program import measure_program, variables_for


class _OmniprobeOutput(Output):
    """Writes the report in Omniprobe's layout. What that has no place for goes to stderr."""

    def report(self, profile: Profile, analyzers: Sequence[str] | None = None) -> None:
        analyzers = profile.analyzers or ([] if profile.failures else [names.DISPATCH_TIMING])
        for line in chain(messages.scope_in_force(profile), messages.instrumented_dispatches(profile)):
            to_stderr(line)
        with self.opened() as out:
            if self.format == "json":
                json_records.write(profile, analyzers, out, __version__)
            else:
                logs_as_json = self.format is None and self._report is None
                csv_and_text.write(profile, analyzers, out, self._verbose, logs_as_json)
        for line in messages.uninstrumented_kernels(profile):
            to_stderr(line)
        for line in (*caveats(profile), *(f"not measured: {line}" for line in all_not_measured(profile))):
            say(line)
        say_if_times_are_emulated(profile, analyzers)
        if self.format == "json" and self._report:
            to_stderr(f"JSON results written to: {self._report}")


def execute(options: Namespace) -> int:
    config = _config_of(options)
    if options.env_dump:
        print(*(f"{name}={shlex.quote(value)}" for name, value in variables_for(config).items()))
        return 0
    report = _report_file(options)
    # Omniprobe makes the folder. If that fails, `Output` says why the file cannot be written.
    with suppress(OSError):
        os.makedirs(os.path.dirname(os.path.expanduser(report)), exist_ok=True)
    saved = for_own_rank(options.save_profile)
    output = _OmniprobeOutput(inputs_of(config), report, options.log_format, verbose=options.verbose, saved=saved)
    # Only -t chooses the format, and never a file's ending.
    output.format = options.log_format
    return measure_program(config, output)


def _config_of(options: Namespace) -> RunConfig:
    """An empty value stands for a flag that is not given, as scripts pass their unset variables."""
    is_instrumented, dispatches = options.instrumented, options.dispatches or "all"
    needing = {"-a": options.analyzers, "-k": options.kernels, "-d": dispatches != "all"}
    if not is_instrumented and (idle := [flag for flag, given in needing.items() if given]):
        say(f"without -i, every dispatch is only timed; add it for {' and '.join(idle)} to count")
    config = RunConfig(
        options.command or [sys.executable],
        (options.analyzers or [names.HEATMAP]) if is_instrumented else (),
        options.engine,
        options.target,
        kernels=(options.kernels or None) if is_instrumented else None,
        dispatches=dispatches if is_instrumented else "all",
        scopes=list(filter(None, options.scopes or ())),
        scope_files=list(filter(None, options.scope_files or ())),
        blocks=[span or None for span in (options.filter_x, options.filter_y, options.filter_z)],
        allows_no_blocks=True,
        logs_hidden_arguments=True,
        library_filter=options.library_filter or None,
    )
    if own := [name for name in (names.PERFORMANCE, names.SANITIZE) if name in config.chosen]:
        raise UsageError(f"Omniprobe has no report for {own[0]}; use laneprobe -a {own[0]} -- COMMAND")
    return config


def _report_file(options: Namespace) -> str:
    """The file of -l. Without that, JSON goes to the file of -o or to a new one, and all else to the console."""
    is_json, given = options.log_format == "json", options.log_location
    if is_json and given in (None, "", "console") and options.output:
        given = options.output
    elif options.output:
        say(f"-o {options.output} is not written: it is for -t json without -l")
    default = time.strftime("results_%Y-%m-%d_%H%M%S.json") if is_json else "console"
    return for_own_rank(given or default) or default
