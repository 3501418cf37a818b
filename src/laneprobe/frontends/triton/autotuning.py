"""`@triton.autotune` picks its winner from bare timings, and its trials are not the program's launches."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

from triton.runtime.autotuner import Autotuner

from laneprobe.frontends.modes import bare_launches, trial_launches
from laneprobe.frontends.patches import patch

stock_bench, stock_run = Autotuner._bench, Autotuner.run
_ROUND = "_laneprobe_round"
_FITS, _NOT_TRIED = [1.0] * 3, [math.inf] * 3


@dataclass
class _Round:
    """One search among the configurations. The autotuner makes a new dictionary of arguments for each."""

    arguments: object
    number: int
    has_winner: bool = False


def install(has_timings: bool, analyses_all: bool) -> None:
    """With no timings, the winner is the first configuration that compiles and fits the card."""
    numbers = count(1)

    def bench(tuner: Any, *arguments: Any, **named: Any) -> Any:
        search = vars(tuner).get(_ROUND)
        if search is None or search.arguments is not tuner.nargs:
            search = vars(tuner)[_ROUND] = _Round(tuner.nargs, next(numbers))
        if has_timings:
            with bare_launches():
                timings = stock_bench(tuner, *arguments, **named)
        elif search.has_winner:
            timings = _NOT_TRIED
        else:
            with bare_launches(), _launching_once(tuner):
                timings = stock_bench(tuner, *arguments, **named)
            search.has_winner = timings is _FITS
        if analyses_all:
            with trial_launches(search.number), _launching_once(tuner):
                stock_bench(tuner, *arguments, **named)
        return timings

    def run(tuner: Any, *arguments: Any, **named: Any) -> Any:
        try:
            return stock_run(tuner, *arguments, **named)
        finally:
            # It holds the program's tensors.
            vars(tuner).pop(_ROUND, None)

    patch(Autotuner, "_bench", bench)
    patch(Autotuner, "run", run)
    if analyses_all or not has_timings:
        patch(Autotuner, "check_disk_cache", _search_again)


def _search_again(tuner: Any, key: object, configurations: object, search: Callable[[], None]) -> bool:
    search()
    return False


@contextmanager
def _launching_once(tuner: Any) -> Iterator[None]:
    def once(launch: Callable[[], object], **_: object) -> list[float]:
        launch()
        return _FITS

    usual, tuner.do_bench = tuner.do_bench, once
    try:
        yield
    finally:
        tuner.do_bench = usual
