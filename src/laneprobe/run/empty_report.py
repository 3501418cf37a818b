"""Says why a report is emptier than its reader expects."""

import re
from collections.abc import Sequence

from laneprobe.analyzers import metrics_for
from laneprobe.errors import say
from laneprobe.frontends.native.programs import is_cuda_program, is_hip_program, is_python
from laneprobe.measurements.metrics import Metrics
from laneprobe.notes import NOT_LISTED
from laneprobe.profiles.checks import OPERATION_VALUES
from laneprobe.profiles.reader import Profile
from laneprobe.run import filters, ranges
from laneprobe.session.settings import Settings

_WRAPPER_HINT = "a wrapper must pass the environment on, and keep PYTHONPATH unless its Python has laneprobe installed"


def _attaching_hint(command: Sequence[str], settings: Settings, obstacle: str | None) -> str:
    if is_hip_program(command[0]) or is_cuda_program(command[0]):
        return ""
    if not is_python(command[0]):
        for_hip = obstacle or "a HIP program needs --engine emulator here" * (settings.gpu_vendor == "nvidia")
        return f": {_WRAPPER_HINT}" + f"; {for_hip}" * bool(for_hip)
    if ignored := {"-I", "-E", "-S"} & set(command[1:2]):
        return f": Python's {min(ignored)} can keep laneprobe from attaching"
    return f": {obstacle}" * bool(obstacle)


def explain_empty_report(
    profile: Profile, settings: Settings, obstacle: str | None, command: Sequence[str] = ()
) -> None:
    if next(profile.dispatches(), None) is None:
        if profile.library_kernels() or profile.has_results:
            return
        hint = _attaching_hint(command or profile.command, settings, obstacle)
        say(f"the program launched no kernel that laneprobe could see, so nothing was measured{hint}")
        for check in profile.checks():
            if check.name == OPERATION_VALUES and check.limits:
                say(f"PyTorch's operations were not checked: {check.limits[0]}")
        return
    if ranges.explain(profile, settings):
        return
    if settings.kernels is not None and not any(
        re.search(settings.kernels, dispatch.kernel.name) for dispatch in profile.dispatches()
    ):
        say("--kernels matched no kernel, so nothing was measured")
        return
    if not profile.measured_dispatches() and any(NOT_LISTED in omission.note for omission in profile.omissions()):
        say(f"no kernel had a launch that --dispatches {settings.dispatches} lists, so nothing was measured")
        return
    for at, entry in enumerate(settings.selection.scope or ()) if settings.analyzers else ():
        if not (settings.scope_mark(at).exists() and profile.measured_dispatches()):
            what = "code" if metrics_for(settings.analyzers) & Metrics.BLOCKS else "memory access"
            say(f"the scope {filters.spelled_entry(entry)} matched no {what}, so nothing was instrumented for it")
