"""Puts laneprobe between Triton and every launch of a compiled kernel."""

import re
import threading
from collections.abc import Callable
from typing import Any

import triton
from triton.compiler.compiler import CompiledKernel
from triton.runtime.autotuner import Autotuner

from laneprobe.errors import say
from laneprobe.frontends.session import Session
from laneprobe.frontends.settings import Settings

_TESTED = ((3, 6), (3, 9))
_OURS = "_laneprobe_launcher"


class _Trials(threading.local):
    running = False


def install(settings: Settings) -> None:
    version = tuple(map(int, re.findall(r"\d+", triton.__version__)[:2]))
    if version < _TESTED[0]:
        raise ImportError(f"Triton {triton.__version__} is too old; install 3.6 or later")
    if version > _TESTED[1]:
        say(f"Triton {triton.__version__} is newer than any that this laneprobe was tested with")
    if triton.knobs.runtime.interpret:
        say("TRITON_INTERPRET is set, so no kernel is compiled and none can be measured")
    session = Session(settings)
    if settings.engine == "emulator":
        from laneprobe.frontends.triton import emulated

        emulated.install_driver(settings)
        _route_launches(lambda kernel, stock: emulated.Launcher(session, kernel))
    else:
        from laneprobe.frontends.probing import Cards
        from laneprobe.frontends.triton import probed

        cards = Cards(session)
        _route_launches(lambda kernel, stock: probed.Launcher(cards, kernel, stock))


def _route_launches(make_launcher: Callable[[Any, Any], Callable[..., None]]) -> None:
    """The autotuner's trials go to Triton's own launcher, so that they are timed bare and stay out of the report."""
    stock_run, bench, trials = CompiledKernel.run.fget, Autotuner._bench, _Trials()

    def run(kernel: Any) -> Any:
        stock = stock_run(kernel)
        # Without a module, the kernel failed to load, and Triton's launcher raises the reason.
        if trials.running or kernel.module is None:
            return stock
        if _OURS not in vars(kernel):
            setattr(kernel, _OURS, make_launcher(kernel, stock))
        return getattr(kernel, _OURS)

    def bench_bare(*args: Any, **kwargs: Any) -> Any:
        outer, trials.running = trials.running, True
        try:
            return bench(*args, **kwargs)
        finally:
            trials.running = outer

    CompiledKernel.run = property(run)
    Autotuner._bench = bench_bare
