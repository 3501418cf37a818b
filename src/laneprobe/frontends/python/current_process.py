"""Attaches to the current process for a `with` block, and to what PyTorch compiled or captured before it."""

import importlib.util
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from laneprobe.errors import LaneprobeError, UsageError, say
from laneprobe.frontends.patches import on_leaving, replacing, set_variable, undone_after
from laneprobe.frontends.python.attach import attach
from laneprobe.frontends.python.boot.watch import WATCHED, LaneprobeImportWatch
from laneprobe.frontends.ranges.torch_ranges import listen_to_nvtx
from laneprobe.frontends.ranges.watch import Watch
from laneprobe.frontends.system_tools.environment import tool_variables
from laneprobe.profiles.names import EARLIER_GRAPH
from laneprobe.session.session import Session, UnrecordedSession
from laneprobe.session.settings import Settings

HEURISTICS = "torch._inductor.runtime.triton_heuristics"

_copies: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
"""They last as long as their kernels, since a graph may have captured them."""


def count_replays(replays: Counter[str]) -> None:
    """Counts the replays of graphs captured earlier. They have no probes, so the profile can only say they ran."""
    graph, own = sys.modules["torch"].cuda.graphs.CUDAGraph, set[int]()
    original_begin, original_replay = graph.capture_begin, graph.replay

    @replacing(graph, "capture_begin")
    def begin(self: Any, *arguments: Any, **named: Any) -> Any:
        own.add(id(self))
        return original_begin(self, *arguments, **named)

    @replacing(graph, "replay")
    def replay(self: Any) -> Any:
        if id(self) not in own:
            replays[EARLIER_GRAPH] += 1
        return original_replay(self)


def launch_through_triton(heuristics: ModuleType) -> None:
    """Makes `torch.compile` launch through Triton. Each kernel gets a copy with Triton's launcher."""
    original = heuristics.CachingAutotuner.run

    @replacing(heuristics.CachingAutotuner, "run")
    def run(tuner: Any, *arguments: Any, **named: Any) -> Any:
        if (copy := _copies.get(tuner)) is not None:
            return original(copy or tuner, *arguments, **named)
        # The first run may compile more configurations.
        with sys.modules["torch._inductor.config"].patch(use_static_cuda_launcher=False):
            _copies[tuner] = _triton_copy(tuner)
            return run(tuner, *arguments, **named)


def _triton_copy(tuner: Any) -> Any:
    """A copy of a compiled kernel with Triton's launcher, or False if there can be none."""
    try:
        if not tuner.launchers:
            tuner.precompile()
        copy = object.__new__(type(tuner))
        vars(copy).update(vars(tuner), _cached_launcher=None)
        if copy.fn.fn is None:
            # It was compiled in another process, which left the Python function behind.
            copy.fn = tuner._reload_kernel().fn
        copy.compile_results = [copy._precompile_config(launcher.config) for launcher in tuner.launchers]
        copy.launchers = [result.make_launcher() for result in copy.compile_results]
    except Exception as error:
        name = tuner.inductor_meta.get("kernel_name", "a kernel")
        say(f"{name} of torch.compile is not measured, as it could not be compiled again: {error!r}")
        return False
    return copy


@contextmanager
def attached(settings: Settings, is_recorded: bool = True) -> Iterator[Counter[str]]:
    """Gives a count of the work that is known to escape. When it ends, every result is in the settings' folder."""
    if not importlib.util.find_spec("triton"):
        raise UsageError("there is no Triton in this Python; a HIP or CUDA program needs the laneprobe command")
    # Imported first, so that neither keeps a stub when those are taken away.
    libraries = [importlib.import_module(name) for name in ("torch", "triton") if importlib.util.find_spec(name)]
    from laneprobe.frontends.triton import device_caches, hooks

    escaped = Counter[str]()
    with undone_after():
        for name, value in tool_variables(settings).items():
            set_variable(name, value)
        if "torch" in sys.modules:
            attach(libraries[0], settings)
        try:
            hooks.install(settings, (Session if is_recorded else UnrecordedSession)(settings, Watch(settings)))
        except ImportError as error:
            raise LaneprobeError(str(error)) from None
        if not settings.gpu_vendor:
            device_caches.keep_apart(settings.target)
        elif "torch" in sys.modules:
            count_replays(escaped)
            listen_to_nvtx()
        if "torch" in sys.modules:
            _watch_the_rest(settings)
        yield escaped


def _watch_the_rest(settings: Settings) -> None:
    def attach_to(module: ModuleType) -> None:
        attach(module, settings)
        if module.__name__ == HEURISTICS and settings.gpu_vendor:
            launch_through_triton(module)

    for name in sorted(sys.modules.keys() & set(WATCHED) - {"torch", "triton"}):
        attach_to(sys.modules[name])
    sys.meta_path.insert(0, watch := LaneprobeImportWatch(attach_to))
    on_leaving(sys.meta_path.remove, watch)
