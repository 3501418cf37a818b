"""Measures a whole program: starts it with the frontends attached, builds its profile, and reports."""

import shlex
import signal
from collections.abc import Collection, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path

from laneprobe.analyzers import metrics_for
from laneprobe.errors import LaneprobeError, say, to_stderr
from laneprobe.frontends.native.environment import after_asan
from laneprobe.frontends.native.programs import is_cuda_program, is_hip_program, is_python
from laneprobe.frontends.python.environment import variables
from laneprobe.frontends.ranges.environment import range_variables
from laneprobe.frontends.system_tools.environment import tool_variables
from laneprobe.measurements.metrics import Metrics
from laneprobe.profiles.names import HEATMAP, SANITIZE
from laneprobe.profiles.reader import Profile
from laneprobe.profiles.records import Job
from laneprobe.profiles.shards import was_cut_short
from laneprobe.run import signals
from laneprobe.run.children import inherited, native_variables
from laneprobe.run.config import RunConfig
from laneprobe.run.empty_report import explain_empty_report
from laneprobe.run.engine_choice import choose_engine
from laneprobe.run.output import Output
from laneprobe.run.process import OrphanReaper, ProgramExit, check_command, run_program
from laneprobe.run.raw_results import RawResults, RawTrace, build, size_of
from laneprobe.run.results import fails_sanitize, scratch_folder
from laneprobe.session.ranks import others_answer_for_the_rest
from laneprobe.session.settings import Settings


def measure_program(config: RunConfig, output: Output) -> int:
    """Runs the program and reports. Gives the exit status, or minus the signal that ended the program."""
    chosen = config.chosen
    output.check_format(chosen)
    check_command(config.command)
    engine, target = choose_engine(config.engine, config.target, config.command[0])
    raw, keep = RawResults(output.file), False
    try:
        settings = config.settings(engine, target, raw.address)
        added, obstacle = _attaching(config.command[0], settings)
        _name_idle_flags(config, settings)
        trace = raw.open_trace() if metrics_for(chosen) & Metrics.LOGS else None
        # Custom analyzers read the trace again, and a random draw takes rows back.
        is_final = not any(chosen.values()) and config.dispatches != "random"
        is_trace_taken = trace is not None and is_final and output.take_trace(trace)
        raw.begin(config.facts(settings))
        keep = True
        with signals.finishing():
            program_exit, lost = _run(config, settings, added, raw, trace)
            try:
                if lost:
                    raise lost
                with scratch_folder(raw.folder, 2 * size_of(raw.folder)) as folder:
                    build(raw.folder, raw.facts, chosen, folder / "profile", with_trace=not is_trace_taken)
                    with output.saving(folder / "profile") as profile:
                        keep = profile.has_results
                        has_failed = _report(config, output, profile, settings, obstacle)
                # One Ctrl-C ends `tee` too, whereas `head` has read all that it wants.
                keep &= output.lost_reader and program_exit.was_signalled
            except LaneprobeError as error:
                say(str(error))
                has_failed = True
            return program_exit.status or int(has_failed)
    finally:
        raw.close(keep and not output.is_saved)


def variables_for(config: RunConfig) -> Mapping[str, str]:
    """The variables that a run would set for its program. The folder that they name for its results is gone."""
    engine, target = choose_engine(config.engine, config.target, config.command[0])
    with scratch_folder() as folder:
        return _attaching(config.command[0], config.settings(engine, target, folder))[0]


def _attaching(program: str, settings: Settings) -> tuple[dict[str, str], str | None]:
    """The variables that attach the frontends, and why native code cannot be measured if it cannot."""
    for_native, obstacle = native_variables(settings, is_python(program))
    if obstacle and (is_cuda_program(program) or is_hip_program(program)):
        raise LaneprobeError(obstacle)
    for_native |= range_variables(settings, program, for_native)
    # A child that is given a PATH of its own keeps that.
    return inherited(variables(settings) | for_native, settings) | tool_variables(settings), obstacle


def _report(config: RunConfig, output: Output, profile: Profile, settings: Settings, obstacle: str | None) -> bool:
    """Writes the report, and gives whether the results fail the run."""
    if others_answer_for_the_rest(Path(settings.folder)):
        profile.job = Job()
    if profile.exit_status and next(profile.dispatches(), None) is None:
        output.spare_earlier_report()
    output.report(profile)
    explain_empty_report(profile, settings, obstacle, config.command)
    is_checked = SANITIZE in settings.analyzers
    is_faulty = is_checked and fails_sanitize(profile, config.allow_unmeasured, output.is_text_on_console)
    return is_faulty or bool(profile.failures)


def _name_idle_flags(config: RunConfig, settings: Settings) -> None:
    if config.library_filter is not None and is_python(config.command[0]):
        say("--library-filter selects HIP and CUDA libraries, so it has no effect on Triton kernels")
    if not settings.analyzers and (settings.selection.scope or any(settings.selection.blocks)):
        say("scopes and block filters have no effect on dispatch times; add -i to count memory accesses")
    if config.page_size is not None and HEATMAP not in settings.analyzers:
        say(f"--page-size has no effect without -a {HEATMAP}")


def _run(
    config: RunConfig, settings: Settings, added: Mapping[str, str], raw: RawResults, trace: RawTrace | None
) -> tuple[ProgramExit, LaneprobeError | None]:
    """Runs the program. Gives how it ended, and why some results could not be written if they could not."""
    capture, lost = None, None
    command, added = after_asan(config.command, added, settings.cache_folder("native"))
    if config.env_dump:
        for name, value in added.items():
            to_stderr(f"{name}={shlex.quote(value)}")
    if trace:
        from laneprobe.recording.trace_reader import TraceReader

        capture = TraceReader(raw.address, trace.add_chunk, settings.cache_folder("native"))
    with closing(OrphanReaper()) as orphans:
        started = capture.start if capture else lambda: None
        program_exit = run_program(command, added, started, partial(_meanwhile, orphans, raw))
        losses = [f"any later launch of {name}, which outlived the command" for name in orphans.survivors()]
    if capture:
        raw.end(program_exit.status, losses, is_trace_cut=True)
        lost = capture.finish()
    raw.end(program_exit.status, losses, is_trace_cut=bool(lost))
    if was_cut_short(raw.folder):
        lost = LaneprobeError(f"some results could not be written in {raw.folder.parent}")
    if (status := program_exit.status) < 0:
        say(f"the program ended on signal {-status} ({signal.strsignal(-status)}); the report holds what came before")
    return program_exit, lost


def _meanwhile(orphans: OrphanReaper, raw: RawResults, own_children: Collection[int]) -> None:
    orphans.reap(own_children)
    raw.restore()
