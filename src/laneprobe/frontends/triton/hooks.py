"""Puts laneprobe between Triton and every launch of a compiled kernel."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import triton
from triton.compiler.compiler import CompiledKernel
from triton.runtime.autotuner import Autotuner

from laneprobe.errors import say
from laneprobe.frontends.session import Session
from laneprobe.frontends.settings import Settings

_TESTED = ((3, 6), (3, 9))
_OURS = "_laneprobe_launcher"


class _ThreadState(threading.local):
    bare = False


_thread = _ThreadState()


@contextmanager
def bare_launches() -> Iterator[None]:
    """Within this, the thread's launches go to Triton's own launcher and are not recorded."""
    outer, _thread.bare = _thread.bare, True
    try:
        yield
    finally:
        _thread.bare = outer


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
    stock_run = CompiledKernel.run.fget

    def run(kernel: Any) -> Any:
        stock = stock_run(kernel)
        # Without a module, the kernel failed to load, and Triton's launcher raises the reason.
        if _thread.bare or kernel.module is None:
            return stock
        if _OURS not in vars(kernel):
            setattr(kernel, _OURS, make_launcher(kernel, stock))
        return getattr(kernel, _OURS)

    CompiledKernel.run = property(run)
    # The autotuner must pick its winner from bare timings, and its trials are not the program's launches.
    Autotuner._bench = bare_launches()(Autotuner._bench)
