"""Puts laneprobe between Triton and every launch of a compiled kernel."""

import zlib
from collections.abc import Callable, Mapping
from functools import cache
from itertools import count
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import triton
from triton.compiler.compiler import CompiledKernel, make_backend

from laneprobe.errors import say
from laneprobe.frontends.patches import on_leaving, patch
from laneprobe.frontends.ranges.watch import Watch
from laneprobe.frontends.torch.values import link
from laneprobe.frontends.triton import autotuner
from laneprobe.frontends.triton.snapshots import undoing_indirect_writes
from laneprobe.measurements.metrics import Metrics
from laneprobe.profiles.names import TRIAL
from laneprobe.session.modes import mode
from laneprobe.session.session import Session
from laneprobe.session.settings import TESTED_TRITONS, Settings, version_of
from laneprobe.targets.model import Target

if TYPE_CHECKING:
    from laneprobe.frontends.triton.emulator_driver import EmulatorDriver

_EMULATOR_DRIVERS = {
    "amd": "laneprobe.frontends.triton.emulated_amd:EmulatedAmdDriver",
    "nvidia": "laneprobe.frontends.triton.emulated_nvidia:EmulatedNvidiaDriver",
}
_routes = count()
_original_run = CompiledKernel.run.fget

MakeLauncher = Callable[[Session, Any, Any, Mapping[str, str]], Callable[..., None]]
"""From the session, a compiled kernel, Triton's own launcher and the specialization."""
_LONGEST_VALUE = 60
_TUNED_OPTIONS = ("num_stages", "num_ctas", "maxnreg", "waves_per_eu", "matrix_instr_nonkdim", "kpack")


def install(settings: Settings, session: Session | None = None) -> None:
    version = version_of(triton.__version__)
    if version < TESTED_TRITONS[0]:
        raise ImportError(f"Triton {triton.__version__} is too old; install 3.6 or later")
    if version > TESTED_TRITONS[1]:
        say(f"Triton {triton.__version__} is newer than any that this laneprobe was tested with")
    if triton.knobs.runtime.interpret:
        say("TRITON_INTERPRET is set, so no kernel is compiled and none can be measured")
    session = session or Session(settings, Watch(settings))
    on_leaving(session.close)
    link.share(session)
    if not settings.gpu_vendor:
        (driver := emulator_driver(session.engine.target)).install(settings)
        launcher: MakeLauncher = driver.launcher
    elif settings.gpu_vendor == "amd":
        from laneprobe.frontends.triton import amd_launcher

        if settings.is_emulated:
            amd_launcher.use_emulated_gpu(settings)
        session.runtime = amd_launcher.tritons_runtime
        launcher = amd_launcher.AmdLauncher
    else:
        from laneprobe.frontends.triton import nvidia_launcher

        launcher = nvidia_launcher.NvidiaLauncher
    if settings.gpu_vendor:
        from laneprobe.frontends.triton.launcher import skip_idle_hooks

        skip_idle_hooks()
    if (settings.gpu_vendor or session.engine.target.vendor) == "nvidia" and session.metrics & Metrics.SITES:
        from laneprobe.frontends.triton.assembler import number_long_kernels_ahead

        number_long_kernels_ahead(settings.cache_folder("probed"))
    on_leaving(session.engine.close)
    _route_launches(session, launcher)
    autotuner.install(session)


def emulator_driver(target: Target) -> "type[EmulatorDriver]":
    """The driver's class for a target. Only that vendor's code is imported."""
    driver: type[EmulatorDriver] = resolve_name(_EMULATOR_DRIVERS[target.vendor])
    return driver


def _route_launches(session: Session, make_launcher: MakeLauncher) -> None:
    ours, routed = f"_laneprobe_launcher_{next(_routes)}", WeakSet[Any]()

    def run(kernel: Any) -> Any:
        original = _original_run(kernel)
        # Without a module, the kernel failed to load, and Triton's launcher raises the reason.
        if kernel.module is None:
            return original
        if mode.trial:
            launcher = make_launcher(session, kernel, original, specialization(kernel) | {TRIAL: str(mode.trial)})
            return undoing_indirect_writes(kernel, launcher)
        if ours not in vars(kernel):
            setattr(kernel, ours, make_launcher(session, kernel, original, specialization(kernel)))
            routed.add(kernel)
        return getattr(kernel, ours)

    def retire() -> None:
        for kernel in routed:
            launcher = vars(kernel).pop(ours)
            launcher.__class__, launcher.__dict__ = _Retired, {"kernel": kernel}

    on_leaving(retire)
    patch(CompiledKernel, "run", property(run))


class _Retired:
    """What a launcher becomes when its block ends. Libraries keep launchers, and go on calling them."""

    kernel: Any

    def __call__(self, *launch: Any) -> None:
        self.kernel.run(*launch)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "kernel").run, name)


def specialization(kernel: Any) -> dict[str, str]:
    """The constexprs that the kernel declares, its number of warps, and tuning options that are not the default."""
    metadata, constants = kernel.metadata, getattr(kernel.src, "constants", {})
    declared = {p.num: p.name for p in getattr(getattr(kernel.src, "fn", None), "params", ()) if p.is_constexpr}
    values = {
        declared[first] + "".join(f"[{at}]" for at in within): constants[(first, *within)]
        for first, *within in sorted(constants)
        if first in declared
    }
    values["num_warps"] = metadata.num_warps
    for name, default in _defaults(metadata.target).items():
        if getattr(metadata, name, default) != default:
            values.setdefault(name, getattr(metadata, name))
    return {name: _short(str(getattr(value, "value", value))) for name, value in values.items()}


@cache
def _defaults(target: Any) -> dict[str, object]:
    options = make_backend(target).parse_options({})
    return {name: getattr(options, name) for name in _TUNED_OPTIONS if hasattr(options, name)}


def _short(text: str) -> str:
    """A long value keeps a checksum, so that two with the same start stay apart."""
    if len(text) <= _LONGEST_VALUE:
        return text
    return f"{text[:_LONGEST_VALUE]}...{zlib.crc32(text.encode(errors='replace')):08x}"
