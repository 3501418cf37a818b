"""The report for people."""

from collections.abc import Iterator, Sequence
from typing import TextIO

from laneprobe.notes import changed_source
from laneprobe.profiles import names
from laneprobe.profiles.reader import Profile
from laneprobe.reports import memory, other_kernels, performance, ranges
from laneprobe.reports.completeness import unanalysed
from laneprobe.reports.rows import write_csv
from laneprobe.reports.screen import Screen
from laneprobe.reports.sections import section
from laneprobe.reports.wording import counted, counted_dispatches, heading, not_measured

_GENERATED = (
    "torch.compile's kernels may differ from a GPU's: block sizes, templates and padding were not chosen by timing,"
    " and the kernels around attention and convolutions are those for the CPU's layouts"
)


def write_text(
    profile: Profile,
    analyzers: Sequence[str],
    out: TextIO,
    verbose: bool,
    by_range: bool = False,
    everything: bool = False,
) -> None:
    """Writes the text report. `everything` shows each finding in full, and `verbose` also adds what is clean."""
    write = Screen(out).write
    write(opening(profile))
    has_times = names.PERFORMANCE in analyzers and bool(profile.performance() or profile.library_kernels())
    write(performance.text(profile, verbose, everything) if has_times else ())
    on_host = [name for name in analyzers if name == names.SANITIZE and profile.has_results]
    for analyzer in analyzers if profile.measured_dispatches() else on_host:
        if analyzer == names.PERFORMANCE:
            continue
        if analyzer in names.LOGGERS:
            write(heading(analyzer))
            write_csv(profile, [analyzer], out)
        elif analyzer == names.MEMORY_ANALYSIS:
            write(memory.text(profile, verbose, everything, leads=not has_times))
        else:
            write(section(analyzer).text(profile, verbose))
    write(ranges.text(profile, analyzers, verbose or by_range or everything))
    write(_full_names(profile) if verbose else ())
    write(heading("Not measured"))
    write(missing(profile, has_times, verbose) or ["Nothing"])


def missing(profile: Profile, has_times: bool, verbose: bool) -> list[str]:
    """What was not measured. `has_times` says that Performance's list of kernels is shown."""
    lines = not_measured(profile)
    if has_times:
        lines += unanalysed(profile, but={omission.note for omission in profile.omissions()})
        if profile.library_kernels():
            return [*lines, performance.unanalysed_libraries(profile)]
    return [*lines, *other_kernels.lines(profile, verbose)]


def _full_names(profile: Profile) -> Iterator[str]:
    kernels = profile.measured_dispatches()
    if shortened := {kernel.name: kernel.short_name for kernel in kernels if kernel.short_name != kernel.name}:
        yield from heading("Full names")
        yield from (f"{short}: {name}" for name, short in shortened.items())


def opening(profile: Profile) -> Iterator[str]:
    yield from ("", measured(profile))
    yield from (f"Engine: {engine}, target {architecture}" for engine, architecture in engines(profile))
    yield from caveats(profile)


def measured(profile: Profile) -> str:
    operations = ", and checked PyTorch's own operations" * profile.has_checked_operations
    return f"laneprobe measured {counted_dispatches(profile.measured_dispatches())}{operations}"


def engines(profile: Profile) -> list[tuple[str, str]]:
    """The engines that measured a kernel, each with its target."""
    found = {(kernel.engine, kernel.architecture) for kernel in profile.measured_dispatches()}
    return sorted(found or {(profile.engine, profile.architecture)})


def caveats(profile: Profile) -> Iterator[str]:
    if status := profile.exit_status:
        how = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
        yield f"The program {how}. This is what was measured until then."
    if len(ranks := profile.ranks()) > 1:
        fewest, most = min(ranks.values()), max(ranks.values())
        each = f"{fewest:,} to " * (fewest < most) + counted(most, "dispatch", "dispatches")
        yield f"Summed over {len(ranks):,} ranks, from {min(ranks)} to {max(ranks)}, with {each} each"
    yield from (changed_source(file, is_kept=bool(profile.source(file))) for file in sorted(profile.changed_sources))
    filters = dict(profile.filters)
    if filters.pop(names.EMULATED_CARD, None):
        is_modelled = profile.analyzers == (names.PERFORMANCE,)
        yield "The GPU was emulated" + ", so times are those of the emulator" * (not is_modelled)
    if any(kernel.origin and kernel.engine == names.EMULATOR for kernel in profile.measured_dispatches()):
        yield _GENERATED
    if sample := filters.pop(names.SAMPLE_FLAG, None):
        yield f"ESTIMATES: launches ran at most {sample} of their blocks, so the program's outputs are incomplete too"
    if filters:
        yield "Only what passes " + " ".join(f"{flag} {value}" for flag, value in filters.items())
