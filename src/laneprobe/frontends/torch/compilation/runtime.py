"""What Inductor's generated programs need of an emulated GPU. People also save such a program and run it alone."""

from typing import Any

from torch._inductor import config
from torch._inductor.runtime import benchmarking, triton_helpers

from laneprobe.frontends.patches import patch
from laneprobe.frontends.torch.compilation.caches import force
from laneprobe.frontends.torch.stubs import Constant

_OFF = """
    use_static_cuda_launcher cpp_wrapper triton.cudagraphs triton.autotune_at_compile_time
    coordinate_descent_tuning shape_padding benchmark_fusion benchmark_epilogue_fusion benchmark_combo_kernel
    autotune_in_subproc pipeline_max_autotune_gemm bundle_triton_into_fx_graph_cache
    fx_graph_remote_cache autotune_remote_cache bundled_autotune_remote_cache
"""
"""Options that would launch kernels without Triton, search by time, or share results with other machines."""


def _same_time(benchmarker: Any, launch: Any, *args: Any, **kwargs: Any) -> float:
    """All configurations tie, so the first that fits is taken."""
    launch()
    return 1.0


def install() -> None:
    force(config, compile_threads=1, **dict.fromkeys(_OFF.split(), False))
    # It would put a real GPU's driver in the place of the emulator's.
    patch(triton_helpers, "set_driver_to_gpu", Constant(None))
    for kind in vars(benchmarking).values():
        if isinstance(kind, type) and "benchmark_gpu" in vars(kind):
            patch(kind, "benchmark_gpu", _same_time)
