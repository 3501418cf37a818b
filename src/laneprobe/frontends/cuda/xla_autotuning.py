"""Tells XLA's autotuning from a JAX program's own launches. Probes would slow some trials, and so change the winner."""

import re
from collections.abc import Sequence

_HELPER = re.compile(r"stream_executor\w*?(DelayKernel|RedzoneAllocator|RepeatBuffer|xla_\w+_comparison)")
_TRIAL = re.compile(r"XlaModule:#hlo_module=(?!jit_|pmap_)[^,#]*#")
"""The NVTX range around a trial. That of a program's own module has its `program_id` too."""


def is_xla(path: str) -> bool:
    return "xla_cuda" in path


def is_autotuning(symbol: str, ranges: Sequence[str]) -> bool:
    return bool(_HELPER.search(symbol)) or any(map(_TRIAL.search, ranges))
