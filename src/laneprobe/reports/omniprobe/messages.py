"""The lines of Omniprobe's stderr that its scripts and its Python API look for."""

from collections import Counter
from collections.abc import Iterator

from laneprobe import notes
from laneprobe.profiles.names import SCOPE_FLAG
from laneprobe.profiles.reader import Profile
from laneprobe.reports.omniprobe.numbering import numbered_dispatches


def scope_in_force(profile: Profile) -> Iterator[str]:
    if scope := profile.filters.get(SCOPE_FLAG):
        yield f"Instrumentation scope active: {scope}"


def instrumented_dispatches(profile: Profile) -> Iterator[str]:
    """A line for each launch of a kernel that was instrumented, whether or not `--dispatches` chose that launch."""
    instrumented = profile.measured_dispatches() if profile.analyzers else {}
    for dispatch, number in numbered_dispatches(profile) if instrumented else ():
        if (kernel := dispatch.kernel) in instrumented:
            yield f"Found instrumented alternative for {kernel.name} (dispatch {dispatch.id}, kernel dispatch {number})"


def uninstrumented_kernels(profile: Profile) -> Iterator[str]:
    """The kernels that no filter left out, and that still were not measured."""
    launches = Counter[str]()
    for omission in profile.omissions():
        if not (omission.partial or omission.note.partition("; ")[0] in notes.BY_CHOICE):
            launches[omission.kernel_name] += omission.dispatches
    launches.update({kernel.name: kernel.launches for kernel in profile.other_kernels()})
    if launches and profile.analyzers:
        yield f"{len(launches)} kernel(s) ran uninstrumented because no instrumented clone was found:"
        yield from (f"  {name} ({count} dispatch{'es' * (count != 1)})" for name, count in launches.items())
