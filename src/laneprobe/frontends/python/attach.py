"""Called inside the profiled process, just after it has imported a module that `boot/watch.py` lists."""

import importlib.util
import os
import sys
from types import ModuleType

from laneprobe.errors import LaneprobeError, say
from laneprobe.frontends.python import cuda_compilers
from laneprobe.frontends.system_tools import libraries
from laneprobe.profiles.names import PERFORMANCE, SANITIZE
from laneprobe.session.ranks import sign_in
from laneprobe.session.settings import Settings
from laneprobe.targets.names import find_target

_COMPILERS = {
    "torch._dynamo": "tracer",
    "torch._inductor.compile_fx": "generator",
    "torch._inductor.runtime.triton_heuristics": "runtime",
}
"""The stages of `torch.compile`, and our module that fits each to an emulated GPU."""


def attach(module: ModuleType, settings: Settings | None = None) -> None:
    settings, name = settings or Settings.from_environment(), module.__name__
    if settings.is_of_block and not os.path.isdir(settings.folder):
        # The block that started this process has ended.
        return
    if name.endswith("pynvml"):
        if settings.is_emulated:
            libraries.attach_nvml(module, find_target(settings.target))
        return
    if name in cuda_compilers.COMPILERS:
        if cuda_compilers.RECORDS in os.environ:
            cuda_compilers.COMPILERS[name](module, settings)
        return
    sign_in(settings.folder)
    try:
        _check_environment(settings)
        if name in _COMPILERS and settings.is_emulated:
            importlib.import_module(f"laneprobe.frontends.torch.compilation.{_COMPILERS[name]}").install()
        if name == "triton":
            from laneprobe.frontends.triton.hooks import install

            install(settings)
        elif name.startswith(("torch._dynamo", "torch._inductor")):
            from laneprobe.frontends.torch import inductor

            inductor.attach(module)
            if name.endswith(".triton_heuristics") and settings.autotune != "winner" and "triton" in sys.modules:
                from laneprobe.frontends.triton import inductor_trials

                inductor_trials.attach(module)
        elif settings.gpu_vendor == "nvidia":
            from laneprobe.frontends.python import other_kernels

            other_kernels.count_from_first_use(settings) if name == "torch" else other_kernels.give_way()
        elif name == "torch" and settings.is_emulated:
            from laneprobe.frontends.torch.compilation.caches import keep_apart
            from laneprobe.frontends.torch.device import log_operations, present_cpu_as_cuda

            present_cpu_as_cuda(settings.target)
            keep_apart(settings)
            libraries.add_amdsmi(find_target(settings.target))
            if PERFORMANCE in settings.analyzers:
                log_operations(settings)
        if name == "torch" and settings.gpu_vendor:
            from laneprobe.frontends.ranges.torch_ranges import follow_backward

            follow_backward()
        if name == "torch" and settings.uninitialized:
            from laneprobe.frontends.torch import poison

            poison.install()
        if name == "torch" and SANITIZE in settings.analyzers:
            from laneprobe.frontends.torch.values import observer

            observer.install(settings)
    except ImportError as error:
        # As an ImportError it would pass for a missing Triton, which many programs quietly do without.
        say(message := f"cannot attach to {name}: {error}")
        raise LaneprobeError(message) from None


def _check_environment(settings: Settings) -> None:
    """Checks the program's Python, which need not be laneprobe's or have it installed."""
    emulates = settings.is_emulated
    lacking = ["ml_dtypes"] * (emulates and not importlib.util.find_spec("ml_dtypes"))
    if not importlib.util.find_spec("numpy") or (emulates and importlib.import_module("numpy").__version__ < "2"):
        lacking.append("'numpy>=2'")
    if lacking:
        raise ImportError(
            f"the program's Python lacks a package; run {sys.executable} -m pip install {' '.join(lacking)}"
        )
