"""Puts laneprobe between Triton and every launch of a compiled kernel."""

from collections.abc import Callable, Mapping
from typing import Any

import triton
from triton.compiler.compiler import CompiledKernel

from laneprobe.errors import say
from laneprobe.frontends.modes import mode
from laneprobe.frontends.session import Session
from laneprobe.frontends.settings import TESTED_TRITONS, Settings, emulated_card, version_of
from laneprobe.frontends.triton import autotuning
from laneprobe.frontends.triton.specialization import specialization
from laneprobe.profiles.names import TRIAL

_OURS = "_laneprobe_launcher"

MakeLauncher = Callable[[Any, Any, Mapping[str, str]], Callable[..., None]]
"""From a compiled kernel, Triton's own launcher and the specialization."""


def install(settings: Settings) -> None:
    version = version_of(triton.__version__)
    if version < TESTED_TRITONS[0]:
        raise ImportError(f"Triton {triton.__version__} is too old; install 3.6 or later")
    if version > TESTED_TRITONS[1]:
        say(f"Triton {triton.__version__} is newer than any that this laneprobe was tested with")
    if triton.knobs.runtime.interpret:
        say("TRITON_INTERPRET is set, so no kernel is compiled and none can be measured")
    session = Session(settings)
    if settings.engine == "emulator":
        from laneprobe.frontends.triton import emulated

        emulated.install_driver(settings)
        _route_launches(lambda kernel, stock, named: emulated.Launcher(session, kernel, named))
    elif settings.engine == "amd":
        from laneprobe.frontends.triton import amd_launcher

        amd_cards = amd_launcher.open_cards(session)
        _route_launches(lambda kernel, stock, named: amd_launcher.Launcher(amd_cards, kernel, stock, named))
    else:
        from laneprobe.frontends.probing import Cards
        from laneprobe.frontends.triton import probed

        cards = Cards(session)
        probed.skip_idle_hooks()
        _route_launches(lambda kernel, stock, named: probed.Launcher(cards, kernel, stock, named))
    has_timings = settings.engine == "nvidia" or (settings.engine == "amd" and not emulated_card())
    autotuning.install(has_timings=has_timings, analyses_all=settings.autotune == "all")


def _route_launches(make_launcher: MakeLauncher) -> None:
    stock_run = CompiledKernel.run.fget

    def run(kernel: Any) -> Any:
        stock = stock_run(kernel)
        # Without a module, the kernel failed to load, and Triton's launcher raises the reason.
        if kernel.module is None:
            return stock
        if mode.trial:
            return make_launcher(kernel, stock, specialization(kernel) | {TRIAL: str(mode.trial)})
        if _OURS not in vars(kernel):
            setattr(kernel, _OURS, make_launcher(kernel, stock, specialization(kernel)))
        return getattr(kernel, _OURS)

    CompiledKernel.run = property(run)
