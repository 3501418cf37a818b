"""What tells one compiled form of a Triton kernel from another."""

import zlib
from functools import cache
from typing import Any

from triton.compiler.compiler import make_backend

_LONGEST_VALUE = 60
_TUNED_OPTIONS = ("num_stages", "num_ctas", "maxnreg", "waves_per_eu", "matrix_instr_nonkdim", "kpack")


def specialization(kernel: Any) -> dict[str, str]:
    """The constexprs that the kernel declares, its number of warps, and tuning options that are not the default."""
    metadata, constants = kernel.metadata, getattr(kernel.src, "constants", {})
    declared = {p.num: p.name for p in getattr(getattr(kernel.src, "fn", None), "params", ()) if p.is_constexpr}
    values = {
        declared[first] + "".join(f"[{at}]" for at in within): constants[(first, *within)]
        for first, *within in sorted(constants)
        if first in declared
    }
    values["num_warps"] = metadata.num_warps
    for name, default in _defaults(metadata.target).items():
        if getattr(metadata, name, default) != default:
            values.setdefault(name, getattr(metadata, name))
    return {name: _short(str(getattr(value, "value", value))) for name, value in values.items()}


@cache
def _defaults(target: Any) -> dict[str, object]:
    options = make_backend(target).parse_options({})
    return {name: getattr(options, name) for name in _TUNED_OPTIONS if hasattr(options, name)}


def _short(text: str) -> str:
    """A long value keeps a checksum, so that two with the same start stay apart."""
    if len(text) <= _LONGEST_VALUE:
        return text
    return f"{text[:_LONGEST_VALUE]}...{zlib.crc32(text.encode(errors='replace')):08x}"
