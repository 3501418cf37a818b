"""`laneprobe [options] -- COMMAND`: check everything, run the program, then report."""

import os
import re
import shlex
import signal
import sys
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from laneprobe.analyzers import wanted_by
from laneprobe.analyzers.loading import Chosen, choose, separate
from laneprobe.cli import filters, ranges
from laneprobe.cli.engine import choose_engine
from laneprobe.cli.output import Output, for_own_rank
from laneprobe.cli.process import check_command, run_program
from laneprobe.cli.results import finish, has_faults, scratch_folder
from laneprobe.errors import LaneprobeError, UsageError, printable, say
from laneprobe.frontends.cuda.environment import shim_variables
from laneprobe.frontends.hip.environment import runtime_variables
from laneprobe.frontends.native.preloading import after_asan
from laneprobe.frontends.native.programs import is_cuda_program, is_hip_program
from laneprobe.frontends.python.environment import variables
from laneprobe.frontends.ranges.environment import range_variables
from laneprobe.frontends.settings import DEFAULT_PAGE_SIZE, DEFAULT_STEP_LIMIT, Engine, Settings, emulated_card
from laneprobe.measurements.kinds import Wanted
from laneprobe.profiles.builder import Builder, Chunk
from laneprobe.profiles.names import EMULATED_CARD, HEATMAP, MEMORY_ANALYSIS, SAMPLE_FLAG
from laneprobe.profiles.reader import Profile

_WRAPPER_HINT = "a wrapper must pass the environment on, and keep PYTHONPATH unless its Python has laneprobe installed"
_PAGE_BITS = range(5, 41)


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


def checked_settings(options: Namespace, chosen: Chosen) -> Callable[[Engine, str, Path], Settings]:
    """Checks the options now, and gives the settings once the engine, its target and the shards' folder are known."""
    pattern, selection = filters.kernel_pattern(options.kernels), filters.selection(options)
    step_limit = _whole_number("--step-limit", options.step_limit) or DEFAULT_STEP_LIMIT
    sample, page_size = _whole_number("--sample-blocks", options.sample_blocks), _page_size(options.page_size)
    excluded, in_ranges = filters.excluded_libraries(options.library_filter), ranges.patterns(options)

    def settings_for(engine: Engine, target: str, folder: Path) -> Settings:
        if sample and engine != "emulator":
            raise UsageError(f"{SAMPLE_FLAG} is for the emulator; add --engine emulator, or use --filter-x on a card")
        return Settings(
            engine,
            target,
            str(folder),
            analyzers=tuple(chosen),
            kernels=pattern,
            dispatches=options.dispatches,
            selection=selection,
            step_limit=step_limit,
            verbose=options.verbose,
            page_size=page_size,
            sample_blocks=sample,
            autotune=options.autotune,
            uninitialized=options.uninitialized,
            stop_at_fault=options.stop_at_fault,
            excluded_libraries=excluded,
            ranges=in_ranges,
            start_paused=options.start_paused,
        )

    return settings_for


def facts_of(options: Namespace, settings: Settings, status: int) -> dict[str, object]:
    """For the profile's table `run`."""
    run = {"command": options.command, "exit_status": status, "filters": _filters_in_force(options, settings)}
    return run | {"engine": settings.engine, "architecture": settings.target, "uninitialized": settings.uninitialized}


def _native_variables(settings: Settings, command: Sequence[str]) -> tuple[dict[str, str], str | None]:
    """Those for HIP or CUDA C++, and why it cannot be measured if it cannot."""
    return shim_variables(settings) if settings.engine == "nvidia" else runtime_variables(settings, _is_python(command))


def _name_idle_flags(options: Namespace, settings: Settings) -> None:
    if options.library_filter is not None and _is_python(options.command):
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
        from laneprobe.frontends.counting import collect_leftovers

        collect_leftovers(Path(settings.folder), settings.analyzers)
    if status < 0:
        say(f"the program ended on signal {-status} ({signal.strsignal(-status)}); the report holds what came before")
    return status, lost


def _ungrouped(number: str) -> str:
    return re.sub(r"[_,](?=\d{3})", "", number.strip())


def _page_size(text: str | None) -> int:
    if text is None:
        return DEFAULT_PAGE_SIZE
    plain, size = _ungrouped(text).upper(), 0
    if re.fullmatch(r"0X[0-9A-F]+", plain):
        size = int(plain, 16)
    elif parts := re.fullmatch(r"([0-9]{1,13})\s*(?:([KMG])I?)?B?", plain):
        size = int(parts[1]) << 10 * " KMG".index(parts[2] or " ")
    if size not in (1 << bits for bits in _PAGE_BITS):
        raise UsageError(f"--page-size needs a power of two from 32 to 1024G, such as 4096, 64K or 2MiB, not {text!r}")
    return size


def _whole_number(flag: str, text: str | None) -> int | None:
    if text is None:
        return None
    if not re.fullmatch(r"[1-9][0-9]{0,17}", digits := _ungrouped(text)):
        raise UsageError(f"{flag} needs a whole number from 1, not {text!r}")
    return int(digits)


def _filters_in_force(options: Namespace, settings: Settings) -> dict[str, str]:
    flags = {"--kernels": options.kernels, "--dispatches": options.dispatches if options.dispatches != "all" else None}
    flags[SAMPLE_FLAG] = settings.sample_blocks and str(settings.sample_blocks)
    flags["--library-filter"] = settings.excluded_libraries and options.library_filter
    flags[EMULATED_CARD] = settings.engine == "amd" and emulated_card() and settings.target
    flags |= ranges.filters_in_force(options)
    if settings.analyzers:
        flags["--instrumentation-scope"] = ";".join(map(filters.spelled_entry, settings.selection.scope or ()))
        for axis, span in zip("xyz", settings.selection.blocks, strict=True):
            flags[f"--filter-{axis}"] = span and filters.spelled(span)
    return {flag: value for flag, value in flags.items() if value}


def _is_python(command: Sequence[str]) -> bool:
    return "python" in os.path.basename(command[0])


def _attaching_hint(command: Sequence[str], settings: Settings, obstacle: str | None) -> str:
    if is_hip_program(command[0]):
        return ""
    if is_cuda_program(command[0]):
        return ": CUDA C++ needs an NVIDIA GPU, as the emulator runs only AMD's code" * (settings.engine != "nvidia")
    if not _is_python(command):
        for_hip = obstacle or "a HIP program needs --engine emulator here" * (settings.engine == "nvidia")
        return f": {_WRAPPER_HINT}" + f"; {for_hip}" * bool(for_hip)
    if ignored := {"-I", "-E", "-S"} & set(command[1:2]):
        return f": Python's {min(ignored)} can keep laneprobe from attaching"
    return f": {obstacle}" * bool(obstacle)


def explain_silence(profile: Profile, settings: Settings, obstacle: str | None) -> None:
    """Say why a report is emptier than its reader expects."""
    if next(profile.dispatches(), None) is None:
        hint = _attaching_hint(profile.command, settings, obstacle)
        say(f"the program launched no kernel that laneprobe could see, so nothing was measured{hint}")
        return
    if ranges.explain(profile, settings):
        return
    if settings.kernels is not None and not any(
        re.search(settings.kernels, one.kernel.name) for one in profile.dispatches()
    ):
        say("--kernels matched no kernel, so nothing was measured")
        return
    for at, entry in enumerate(settings.selection.scope or ()) if settings.analyzers else ():
        if not (settings.scope_mark(at).exists() and profile.measured_dispatches()):
            what = "code" if wanted_by(settings.analyzers) & Wanted.BLOCKS else "memory access"
            say(f"the scope {filters.spelled_entry(entry)} matched no {what}, so nothing was instrumented for it")
