"""`laneprobe report FILE`: any report, from a saved profile."""

from argparse import Namespace

from laneprobe.cli.output import Output
from laneprobe.profiles.reader import load


def execute(options: Namespace) -> int:
    output = Output(options, [options.profile])
    with load(options.profile) as profile:
        output.report(profile)
    return 0
