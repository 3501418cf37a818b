"""`laneprobe [options] -- COMMAND`: turns the flags into a run configuration, and measures the program."""

from argparse import Namespace
from dataclasses import fields
from typing import Any

from laneprobe.analyzers.loader import separate
from laneprobe.cli.options import output_of
from laneprobe.profiles.names import MEMORY_ANALYSIS
from laneprobe.run.config import RunConfig
from laneprobe.run.files import for_own_rank
from laneprobe.run.program import measure_program


def execute(options: Namespace) -> int:
    config = config_of(options)
    options.output, options.log_location = for_own_rank(options.output), for_own_rank(options.log_location)
    return measure_program(config, output_of(options, inputs_of(config)))


def inputs_of(config: RunConfig) -> list[str]:
    """The words that may name a file which the run reads, and so must not overwrite."""
    return [*config.command, *separate(map(str, config.analyzers)), *config.scope_files, config.library_filter or ""]


def config_of(options: Namespace) -> RunConfig:
    """Each field has the flag of its name, and keeps its default if that is not given."""
    flags: dict[str, Any] = vars(options) | {
        "analyzers": options.analyzers or [MEMORY_ANALYSIS] * options.instrumented,
        "blocks": (options.filter_x, options.filter_y, options.filter_z),
    }
    given = {field.name: flags.get(field.name) for field in fields(RunConfig)}
    return RunConfig(**{name: flags[name] for name, value in given.items() if value is not None})
