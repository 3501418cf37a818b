"""`laneprobe report FILE...`: any report, from saved profiles."""

import shutil
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from laneprobe import __version__
from laneprobe.analyzers.loading import Chosen, choose, separate
from laneprobe.cli import ranges
from laneprobe.cli.output import Output
from laneprobe.cli.results import has_faults, run_custom, scratch_folder
from laneprobe.errors import LaneprobeError, UsageError
from laneprobe.profiles import names
from laneprobe.profiles.builder import Builder
from laneprobe.profiles.reader import load
from laneprobe.profiles.union import unite


def execute(options: Namespace) -> int:
    paths = [Path(name) for name in options.profiles]
    output = Output(options, [*options.profiles, *separate(options.analyzers or ())])
    with ExitStack() as stack:
        with load(paths[0]) as first:
            held = first.analyzers
        chosen = choose(options.analyzers or (), dict.fromkeys((*names.BUILT_IN, *held)))
        for name, custom in chosen.items():
            if (needed := names.ADDRESS_LOGGER if custom else name) not in held:
                raise UsageError(f"{name} needs a profile that was made with -a {needed}, and {paths[0]} was not")
        output.check_format(chosen or held)
        path = paths[0]
        if paths[1:] or any(chosen.values()) or options.ranges:
            path = stack.enter_context(_copy_of(options.profiles, output))
            _working_copy(paths, path, chosen)
        if options.ranges:
            ranges.narrow(path, options)
        with output.saving(path) as profile:
            output.report(profile, [name for name in chosen if name not in profile.failures] if chosen else None)
            is_faulty = names.SANITIZE in (chosen or held) and has_faults(profile, output.is_text_on_console)
            return int(is_faulty or bool(chosen.keys() & profile.failures.keys()))


@contextmanager
def _copy_of(saved: list[str], output: Output) -> Iterator[Path]:
    """Where the working copy goes. Damage that shows in it is the user's files'."""
    with scratch_folder(output.disk) as folder:
        try:
            yield folder / "profile"
        except UsageError as error:
            raise UsageError(str(error).replace(str(folder / "profile"), " or ".join(saved))) from None


def _working_copy(saved: list[Path], path: Path, chosen: Chosen) -> None:
    """A saved profile never changes."""
    try:
        unite(saved, path, __version__) if saved[1:] else shutil.copyfile(saved[0], path)
    except OSError as error:
        raise LaneprobeError(f"cannot copy the profile to {path.parent.parent}: {error.strerror}") from None
    if any(chosen.values()):
        with closing(Builder(path)) as builder:
            run_custom(builder, chosen)
