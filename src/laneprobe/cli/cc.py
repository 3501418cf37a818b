"""`laneprobe cc -- COMPILER ARGS`: builds a HIP program with instrumented kernels too, or a CUDA one with PTX."""

import tempfile
from argparse import Namespace
from pathlib import Path

from laneprobe.errors import say
from laneprobe.frontends.cuda.nvcc import is_nvcc, with_ptx_and_lines
from laneprobe.frontends.hip.cc.command import check_that_it_came_in, prepare
from laneprobe.frontends.hip.cc.without_rocm import completed
from laneprobe.run import filters
from laneprobe.run.process import check_command, run_program


def execute(options: Namespace) -> int:
    scope = filters.scope(options.scopes, options.scope_files)
    check_command(options.command)
    if is_nvcc(options.command):
        if options.scopes or options.scope_files:
            say("CUDA kernels get their probes as the program runs, so give the scope to that run")
        return run_program(with_ptx_and_lines(options.command), {}).status
    with tempfile.TemporaryDirectory(prefix="laneprobe-cc-") as name:
        folder = Path(name)
        command = completed(options.command, folder)
        variables = prepare(command, scope, ";".join(map(filters.spelled_entry, scope or ())), folder)
        status = run_program(command, variables).status
        if status == 0:
            check_that_it_came_in(folder)
    return status
