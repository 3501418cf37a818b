"""`laneprobe check FILE...`: thresholds and regressions, for CI."""

import re
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path

from laneprobe.cli.diff import renamed, share, tolerance
from laneprobe.comparing.check import check_profile
from laneprobe.comparing.rules import Rules
from laneprobe.errors import UsageError, printable
from laneprobe.profiles.fault_kinds import ignored_kinds
from laneprobe.profiles.reader import load
from laneprobe.profiles.records import Job, joined
from laneprobe.reports.wording import counted
from laneprobe.run.filters import kernel_patterns
from laneprobe.run.output import Output


def execute(options: Namespace) -> int:
    with ExitStack() as stack:
        rules = _rules(options, stack)
        verdicts, jobs = [], _jobs(options.profiles)
        for name in options.profiles:
            with load(Path(name)) as profile:
                profile.job = jobs[profile.job.size]
                verdicts.append((name, check_profile(profile, rules)))
    with Output().opened() as out:
        for name, (failures, notes, checked) in verdicts:
            out.writelines(f"{failure}\n" for failure in failures)
            outcome = f"FAILED, with {counted(len(failures), 'failure')} in" if failures else "passed for"
            lines = *(f"note: {note}" for note in notes), f"{name}: {outcome} {checked}"
            out.writelines(f"{printable(line)}\n" for line in lines)
    return int(any(verdict.failures for _, verdict in verdicts))


def _jobs(names: list[str]) -> dict[int, Job]:
    """The parallel jobs that the files belong to, by size. A rank is missing only if none of the files has it."""
    jobs: dict[int, Job] = {}
    for name in names:
        with load(Path(name)) as profile:
            jobs[profile.job.size] = joined([profile.job, jobs.get(profile.job.size, Job())])
    return jobs


def _rules(options: Namespace, stack: ExitStack) -> Rules:
    use, conflicts = options.min_line_use, options.max_conflicts
    if (use, conflicts, options.baseline) == (None, None, None) and not (options.no_faults or options.no_findings):
        raise UsageError(
            "nothing to check: give --no-findings, --min-line-use, --max-conflicts, --no-faults or --baseline"
        )
    if options.baseline is None and (options.tolerance is not None or options.rename):
        raise UsageError("--tolerance and --rename need a --baseline")
    if conflicts is not None and not re.fullmatch(r"\s*[0-9]{1,18}([_,][0-9]{3}){0,5}\s*", conflicts):
        raise UsageError(f"--max-conflicts needs a whole number from 0, not {conflicts!r}")
    # A small number may be meant as lines used over lines needed, and as a percentage it would pass nearly all.
    least = None if use is None else share("--min-line-use", use, lambda value: not 1 <= value < 10)
    if least is not None and not 0 < least <= 1:
        raise UsageError(f"--min-line-use must be above 0 and at most 100%, not {use}")
    return Rules(
        min_line_use=least,
        max_conflicts=None if conflicts is None else int(re.sub("[_,]", "", conflicts)),
        no_findings=options.no_findings,
        no_faults=options.no_faults,
        ignore=ignored_kinds(options.ignore or ()),
        tolerance=tolerance(options.tolerance),
        kernels=kernel_patterns(options.kernels),
        renamed=renamed(options.rename),
        ignore_absorbed=options.ignore_absorbed,
        allow_unmeasured=options.allow_unmeasured,
        baseline=None if options.baseline is None else stack.enter_context(load(Path(options.baseline))),
    )
