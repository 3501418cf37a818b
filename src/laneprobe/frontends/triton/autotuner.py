"""Hooks for `@triton.autotune`, which times uninstrumented kernels. Its trials are not the program's launches."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

from triton.runtime.autotuner import Autotuner

from laneprobe.engines.kernel_faults import KernelFault
from laneprobe.frontends.patches import patch
from laneprobe.frontends.triton.snapshots import TrialRefused, snapshot, tensors_in
from laneprobe.profiles.names import TRIAL
from laneprobe.recording.recorder import KernelInfo
from laneprobe.session.modes import mode, trial_launches, uninstrumented_launches
from laneprobe.session.session import Session
from laneprobe.targets.names import find_target

original_bench = Autotuner._bench
FITS = [1.0] * 3
"""The timings of a configuration that compiled and was launched once."""
original_run = Autotuner.run
_SEARCH = "_laneprobe_search"
_NOT_TRIED = [math.inf] * 3


class Trials:
    """One measured launch of each configuration, which leaves the tensors as they were."""

    def __init__(self, session: Session) -> None:
        self._session, self.rounds = session, count(1)
        self._tried: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()

    def are_due(self, name: str | None) -> bool:
        """Not where the filters would leave the launches out, nor in a graph, which would replay them."""
        if self._session.settings.autotune == "winner" or mode.uninstrumented or mode.trial:
            return False
        torch = sys.modules.get("torch")
        if torch and torch.cuda.is_current_stream_capturing():
            return False
        return self._session.may_measure(name)

    def is_new(self, tuner: Any, key: object, values: Iterable[Any]) -> bool:
        """Whether this is the first time that it is asked for an autotuner, a key and a set of shapes."""
        shapes = [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in tensors_in(values)]
        tried, spelled = self._tried.setdefault(tuner, set()), repr((key, shapes))
        is_new = spelled not in tried
        tried.add(spelled)
        return is_new

    def try_all(self, tuner: Any, arguments: Sequence[Any], named: Mapping[str, Any]) -> dict[Any, Exception]:
        """Tries every configuration, once for each key and set of shapes, whether or not the autotuner searches."""
        values = dict(zip(tuner.arg_names, arguments, strict=False)) | dict(named)
        if not self.is_new(tuner, [values.get(name) for name in tuner.keys], values.values()):
            return {}
        tuner.nargs = dict(zip(tuner.arg_names, arguments, strict=False))
        configurations, launch = tuner.prune_configs(dict(named)), partial(_launch_once, tuner, arguments, named)
        return self.try_each(configurations, launch, next(self.rounds), values.values()) if configurations[1:] else {}

    def try_each(
        self, configurations: Iterable[Any], launch: Callable[[Any], object], number: int, values: Iterable[Any]
    ) -> dict[Any, Exception]:
        """Launches each configuration and puts the tensors among the values back. Gives those that raised."""
        # The copies are not the program's work.
        with uninstrumented_launches():
            restore, errors = uninstrumented_launches()(snapshot(values)), {}
        for configuration in configurations:
            try:
                with trial_launches(number):
                    launch(configuration)
            except KernelFault:
                # Its dispatch says why it was stopped.
                pass
            except Exception as error:
                errors[configuration] = error.with_traceback(None)
            finally:
                restore()
        return errors

    def record_errors(self, name: str, errors: Mapping[Any, Exception]) -> None:
        for configuration, error in errors.items():
            chosen = ", ".join(f"{name}={value}" for name, value in configuration.all_kwargs().items())
            outcome = "got no trial" if isinstance(error, TrialRefused) else f"raised {type(error).__name__}"
            cause = str(error).strip().rpartition("\n")[2]
            self.skip(name, f"its configuration {chosen} {outcome}: {cause}")

    def skip(self, name: str, reason: str) -> None:
        settings = self._session.settings
        kernel = KernelInfo(name, {TRIAL: "0"}, settings.engine, find_target(settings.target))
        self._session.skip(kernel, (0, 0, 0), reason)


trials: Trials | None = None
"""Those of the session that is attached."""


def _launch_once(tuner: Any, arguments: Sequence[Any], named: Mapping[str, Any], configuration: Any) -> Any:
    with launching_once(tuner):
        return original_bench(tuner, *arguments, config=configuration, **named)


@contextmanager
def launching_once(tuner: Any) -> Iterator[None]:
    def once(launch: Callable[[], object], **_: object) -> list[float]:
        launch()
        return FITS

    usual, tuner.do_bench = tuner.do_bench, once
    try:
        yield
    finally:
        tuner.do_bench = usual


def _name_of(tuner: Any) -> str | None:
    """None if `@triton.jit(repr=...)` names the compiled kernels."""
    function = tuner.fn
    while not hasattr(function, "_repr") and hasattr(function, "fn"):
        function = function.fn
    return None if getattr(function, "_repr", None) else str(tuner.base_fn.__name__)


@dataclass
class _Search:
    """One search among the configurations. The autotuner makes a new dictionary of arguments for each."""

    arguments: object
    has_winner: bool = False
    round: int = 0


def install(session: Session) -> None:
    """Hooks the autotuner. With no timings, the winner is the first configuration that compiles and fits the GPU."""
    trials, has_timings = Trials(session), not session.settings.is_emulated
    patch(sys.modules[__name__], "trials", trials)
    running: set[Any] = set()

    def bench(tuner: Any, *arguments: Any, config: Any, **named: Any) -> Any:
        search = vars(tuner).get(_SEARCH)
        if search is None or search.arguments is not tuner.nargs:
            search = vars(tuner)[_SEARCH] = _Search(tuner.nargs)
        if tuner not in running and trials.are_due(_name_of(tuner)):
            # A subclass with a `run` of its own shows its configurations only here.
            search.round = search.round or next(trials.rounds)
            launch, values = partial(_launch_once, tuner, arguments, named), (*arguments, *named.values())
            trials.record_errors(tuner.base_fn.__name__, trials.try_each([config], launch, search.round, values))
        if has_timings:
            with uninstrumented_launches():
                return original_bench(tuner, *arguments, config=config, **named)
        if search.has_winner:
            return _NOT_TRIED
        with uninstrumented_launches():
            timings = _launch_once(tuner, arguments, named, config)
        search.has_winner = timings is FITS
        return timings

    def run(tuner: Any, *arguments: Any, **named: Any) -> Any:
        if len(tuner.configs) < 2:
            return original_run(tuner, *arguments, **named)
        if session.settings.autotune != "all":
            session.note_autotuner(tuner.base_fn.__name__)
        running.add(tuner)
        try:
            # Before the search, whose timings would let a stray access happen.
            errors = trials.try_all(tuner, arguments, named) if trials.are_due(_name_of(tuner)) else {}
            kernel = original_run(tuner, *arguments, **named)
        finally:
            running.discard(tuner)
            # It holds the program's tensors.
            vars(tuner).pop(_SEARCH, None)
        # Only now is it known that the call itself was right.
        trials.record_errors(tuner.base_fn.__name__, errors)
        return kernel

    patch(Autotuner, "_bench", bench)
    patch(Autotuner, "run", run)
    if not has_timings:
        patch(Autotuner, "check_disk_cache", _search_again)


def _search_again(tuner: Any, key: object, configurations: object, search: Callable[[], None]) -> bool:
    search()
    return False
