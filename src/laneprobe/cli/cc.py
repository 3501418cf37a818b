"""`laneprobe cc -- COMPILER ARGS`: build a HIP program that holds instrumented kernels beside its own."""

import tempfile
from argparse import Namespace
from pathlib import Path

from laneprobe.cli import filters
from laneprobe.cli.process import check_command, run_program
from laneprobe.frontends.hip.cc.compiling import check_that_it_came_in, prepare


def execute(options: Namespace) -> int:
    scope = filters.scope(options)
    check_command(options.command)
    with tempfile.TemporaryDirectory(prefix="laneprobe-cc-") as name:
        folder = Path(name)
        variables = prepare(options.command, scope, ";".join(map(filters.spelled_entry, scope or ())), folder)
        status = run_program(options.command, variables, lambda: None)
        if status == 0:
            check_that_it_came_in(folder)
    return status
