"""`laneprobe [options] -- COMMAND`: check everything, run the program, then report."""

import shlex
import signal
import sys
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from laneprobe.analyzers import wanted_by
from laneprobe.analyzers.loading import choose, separate
from laneprobe.cli.engine import choose_engine
from laneprobe.cli.files import for_own_rank
from laneprobe.cli.output import Output
from laneprobe.cli.process import check_command, run_program
from laneprobe.cli.results import finish, has_faults, scratch_folder
from laneprobe.cli.settings import checked_settings, facts_of
from laneprobe.cli.silence import explain_silence
from laneprobe.errors import LaneprobeError, printable, say
from laneprobe.frontends.cuda.environment import shim_variables
from laneprobe.frontends.hip.environment import runtime_variables
from laneprobe.frontends.native.preloading import after_asan
from laneprobe.frontends.native.programs import is_cuda_program, is_hip_program, is_python
from laneprobe.frontends.python.environment import variables
from laneprobe.frontends.ranges.environment import range_variables
from laneprobe.frontends.settings import Settings
from laneprobe.measurements.kinds import Wanted
from laneprobe.profiles.builder import Builder, Chunk
from laneprobe.profiles.names import HEATMAP, MEMORY_ANALYSIS


def execute(options: Namespace) -> int:
    chosen = choose(options.analyzers or [MEMORY_ANALYSIS] * options.instrumented)
    settings_for = checked_settings(options, chosen)
    filter_files = [*(options.instrumentation_scope_file or ()), options.library_filter or ""]
    options.output, options.log_location = for_own_rank(options.output), for_own_rank(options.log_location)
    output = Output(options, [*options.command, *separate(options.analyzers or ()), *filter_files])
    output.check_format(chosen)
    check_command(options.command)
    engine, target = choose_engine(options.engine, options.target, options.command[0])
    logs = bool(wanted_by(chosen) & Wanted.LOGS)
    with ExitStack() as stack:
        folder = stack.enter_context(scratch_folder())
        builder = Builder((stack.enter_context(scratch_folder(output.disk)) if logs else folder) / "profile")
        settings = settings_for(engine, target, folder)
        for_native, obstacle = _native_variables(settings, options.command)
        if obstacle and (is_cuda_program if engine == "nvidia" else is_hip_program)(options.command[0]):
            raise LaneprobeError(obstacle)
        for_native |= range_variables(settings, options.command[0], for_native)
        _name_idle_flags(options, settings)
        # Custom analyzers read the trace again, and a random draw takes rows back.
        is_final = not any(chosen.values()) and options.dispatches != "random"
        store = (output.start_trace(stack) if is_final else None) or builder.add_chunk
        status, lost = _run(options, settings, variables(settings) | for_native, store if logs else None)
        try:
            if lost:
                raise lost
            finish(builder, folder, facts_of(options, settings, status), chosen)
            with output.saving(builder.path) as profile:
                output.report(profile)
                explain_silence(profile, settings, obstacle)
                is_faulty = has_faults(profile, output.is_text_on_console)
                return status or int(is_faulty or bool(profile.failures))
        except LaneprobeError as error:
            say(str(error))
            return status or 1


def _native_variables(settings: Settings, command: Sequence[str]) -> tuple[dict[str, str], str | None]:
    """Those for HIP or CUDA C++, and why it cannot be measured if it cannot."""
    if settings.engine == "nvidia":
        return shim_variables(settings)
    return runtime_variables(settings, is_python(command[0]))


def _name_idle_flags(options: Namespace, settings: Settings) -> None:
    if options.library_filter is not None and is_python(options.command[0]):
        say("--library-filter selects HIP and CUDA libraries, so it has no effect on Triton kernels")
    if not settings.analyzers and (settings.selection.scope or any(settings.selection.blocks)):
        say("scopes and block filters have no effect on dispatch times; add -i to count memory accesses")
    if options.page_size is not None and HEATMAP not in settings.analyzers:
        say(f"--page-size has no effect without -a {HEATMAP}")


def _run(
    options: Namespace, settings: Settings, added: Mapping[str, str], store: Callable[[Chunk], None] | None
) -> tuple[int, LaneprobeError | None]:
    """Gives the program's status, and why its trace was lost if it was."""
    capture, lost = None, None
    command, added = after_asan(options.command, added, settings.cache_folder("native"))
    if options.env_dump:
        for name, value in added.items():
            print(printable(f"{name}={shlex.quote(value)}"), file=sys.stderr, flush=True)
    if store:
        from laneprobe.recording.capture import Capture

        capture = Capture(Path(settings.folder), store, settings.cache_folder("native"))
    status = run_program(command, added, capture.start if capture else lambda: None)
    if capture:
        lost = capture.finish()
    if settings.engine == "nvidia":
        from laneprobe.frontends.nvidia.counting import collect_leftovers

        collect_leftovers(Path(settings.folder), settings.analyzers)
    if status < 0:
        say(f"the program ended on signal {-status} ({signal.strsignal(-status)}); the report holds what came before")
    return status, lost
