"""`laneprobe report FILE`: any report, from a saved profile."""

import shutil
from argparse import Namespace
from contextlib import ExitStack, closing
from pathlib import Path

from laneprobe.analyzers.loading import Chosen, choose, separate
from laneprobe.cli.output import Output
from laneprobe.cli.results import run_custom, scratch_folder
from laneprobe.errors import LaneprobeError, UsageError
from laneprobe.profiles import names
from laneprobe.profiles.builder import Builder
from laneprobe.profiles.reader import load


def execute(options: Namespace) -> int:
    output = Output(options, [options.profile, *separate(options.analyzers or ())])
    with ExitStack() as stack:
        profile = stack.enter_context(load(options.profile))
        chosen = choose(options.analyzers or (), dict.fromkeys((*names.BUILT_IN, *profile.analyzers)))
        for name, custom in chosen.items():
            if (needed := names.ADDRESS_LOGGER if custom else name) not in profile.analyzers:
                raise UsageError(f"{name} needs a profile that was made with -a {needed}, and {profile.path} was not")
        output.check_format(chosen or profile.analyzers)
        if any(chosen.values()):
            profile = stack.enter_context(
                load(_with_custom(profile.path, stack.enter_context(scratch_folder()), chosen))
            )
        output.report(profile, [name for name in chosen if name not in profile.failures] if chosen else None)
        return int(bool(chosen.keys() & profile.failures.keys()))


def _with_custom(saved: Path, folder: Path, chosen: Chosen) -> Path:
    """A copy of the profile, since a saved one never changes."""
    try:
        path = shutil.copyfile(saved, folder / "profile")
    except OSError as error:
        raise LaneprobeError(f"cannot copy the profile to {folder.parent}: {error.strerror}") from None
    with closing(Builder(path)) as builder:
        run_custom(builder, chosen)
    return path
