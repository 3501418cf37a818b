"""On a card: what PyTorch prepared before a `laneprobe.profile` block, and would launch without Triton's knowledge."""

import functools
import sys
from collections import Counter
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from laneprobe.errors import say
from laneprobe.frontends.patches import patch
from laneprobe.profiles.names import EARLIER_GRAPH

HEURISTICS = "torch._inductor.runtime.triton_heuristics"

_twins: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
"""They last as long as their kernels, since a graph may have captured them."""


def count_replays(replays: Counter[str]) -> None:
    """Such a graph has no probes in it, so the profile can only say that it ran."""
    graph, own = sys.modules["torch"].cuda.graphs.CUDAGraph, set[int]()
    stock_begin, stock_replay = graph.capture_begin, graph.replay

    def begin(self: Any, *arguments: Any, **named: Any) -> Any:
        own.add(id(self))
        return stock_begin(self, *arguments, **named)

    def replay(self: Any) -> Any:
        if id(self) not in own:
            replays[EARLIER_GRAPH] += 1
        return stock_replay(self)

    patch(graph, "capture_begin", functools.wraps(stock_begin)(begin))
    patch(graph, "replay", functools.wraps(stock_replay)(replay))


def launch_through_triton(heuristics: ModuleType) -> None:
    """`torch.compile` has a launcher of its own. Each of its kernels gets a twin with Triton's, and stays as it is."""
    stock = heuristics.CachingAutotuner.run

    @functools.wraps(stock)
    def run(tuner: Any, *arguments: Any, **named: Any) -> Any:
        if (twin := _twins.get(tuner)) is not None:
            return stock(twin or tuner, *arguments, **named)
        # The first run may compile more configurations.
        with sys.modules["torch._inductor.config"].patch(use_static_cuda_launcher=False):
            _twins[tuner] = _twin(tuner)
            return run(tuner, *arguments, **named)

    patch(heuristics.CachingAutotuner, "run", run)


def _twin(tuner: Any) -> Any:
    """False if there can be none."""
    try:
        if not tuner.launchers:
            tuner.precompile()
        twin = object.__new__(type(tuner))
        vars(twin).update(vars(tuner), _cached_launcher=None)
        if twin.fn.fn is None:
            # It was compiled in another process, which left the Python function behind.
            twin.fn = tuner._reload_kernel().fn
        twin.compile_results = [twin._precompile_config(launcher.config) for launcher in tuner.launchers]
        twin.launchers = [result.make_launcher() for result in twin.compile_results]
    except Exception as error:
        name = tuner.inductor_meta.get("kernel_name", "a kernel")
        say(f"{name} of torch.compile is not measured, as it could not be compiled again: {error!r}")
        return False
    return twin
