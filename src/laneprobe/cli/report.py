"""`laneprobe report FILE...`: any report, from saved profiles or from the raw results that a run left."""

import shutil
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from laneprobe import __version__
from laneprobe.analyzers.loader import ChosenAnalyzers, choose, separate
from laneprobe.cli.options import output_of
from laneprobe.errors import LaneprobeError, UsageError, say
from laneprobe.profiles import names
from laneprobe.profiles.builder import ProfileBuilder
from laneprobe.profiles.fault_kinds import ignored_kinds
from laneprobe.profiles.merge import merge_profiles
from laneprobe.profiles.reader import load
from laneprobe.run import ranges, raw_results
from laneprobe.run.output import Output
from laneprobe.run.results import fails_sanitize, run_custom, scratch_folder


def execute(options: Namespace) -> int:
    if not options.profiles:
        left = ", ".join(map(str, raw_results.left_anywhere()))
        raise UsageError("no profile to report on: give its FILE" + f", or the raw results in {left}" * bool(left))
    output = output_of(options, [*options.profiles, *separate(options.analyzers or ())])
    ignored = ignored_kinds(options.ignore or ())
    with ExitStack() as stack:
        paths = [_finished(Path(name), output, stack) for name in options.profiles]
        with load(paths[0]) as first:
            held, given = first.analyzers, options.profiles[0]
        chosen = choose(options.analyzers or (), dict.fromkeys((*names.BUILT_IN, *held)))
        for name, custom in chosen.items():
            if (needed := names.ADDRESS_LOGGER if custom else name) not in held:
                raise UsageError(f"{name} needs a profile that was made with -a {needed}, and {given} was not")
        output.check_format(chosen or held)
        path = paths[0]
        if paths[1:] or any(chosen.values()) or options.ranges or ignored:
            path = stack.enter_context(_copy_of(options.profiles, output))
            _working_copy(paths, path, chosen)
        if options.ranges:
            ranges.narrow(path, options.ranges)
        if ignored:
            with closing(ProfileBuilder(path)) as builder:
                builder.ignore(ignored)
        with output.saving(path, is_own=path != Path(options.profiles[0])) as profile:
            output.report(profile, [name for name in chosen if name not in profile.failures] if chosen else None)
            is_checked = names.SANITIZE in (chosen or held)
            is_faulty = is_checked and fails_sanitize(profile, options.allow_unmeasured, output.is_text_on_console)
            return int(is_faulty or bool(chosen.keys() & profile.failures.keys()))


def _finished(path: Path, output: Output, stack: ExitStack) -> Path:
    """The profile itself, or one that is built from raw results and lasts as long as the `stack`."""
    left = [] if path.is_dir() else raw_results.left_beside(path)
    if len(left) == 1 and not path.exists():
        say(f"{path} was never finished, so this reports the raw results in {left[0]}")
        path = left[0]
    elif left:
        say(f"a run did not get to write {path}, and left raw results to report on in {', '.join(map(str, left))}")
    if not raw_results.is_raw(path):
        return path
    built = stack.enter_context(scratch_folder(output.disk, 2 * raw_results.size_of(path))) / path.resolve().name
    raw_results.recover(path.resolve(), built)
    return built


@contextmanager
def _copy_of(saved: list[str], output: Output) -> Iterator[Path]:
    """Where the working copy goes. Damage that shows in it is the user's files'."""
    with scratch_folder(output.disk) as folder:
        try:
            yield folder / "profile"
        except UsageError as error:
            raise UsageError(str(error).replace(str(folder / "profile"), " or ".join(saved))) from None


def _working_copy(saved: list[Path], path: Path, chosen: ChosenAnalyzers) -> None:
    """Copies or merges the profiles, and runs custom analyzers on the result. A saved profile never changes."""
    try:
        merge_profiles(saved, path, __version__) if saved[1:] else shutil.copyfile(saved[0], path)
    except OSError as error:
        raise LaneprobeError(f"cannot copy the profile to {path.parent.parent}: {error.strerror}") from None
    if any(chosen.values()):
        with closing(ProfileBuilder(path)) as builder:
            run_custom(builder, chosen)
