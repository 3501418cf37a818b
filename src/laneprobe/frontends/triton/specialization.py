"""What tells one compiled form of a Triton kernel from another."""

from typing import Any

_LONGEST_VALUE = 60


def specialization(kernel: Any) -> dict[str, str]:
    """The constexprs that the kernel declares, and its number of warps."""
    parameters = getattr(getattr(kernel.src, "fn", None), "params", ())
    constants = getattr(kernel.src, "constants", {})
    values = {p.name: constants[(p.num,)] for p in parameters if p.is_constexpr and (p.num,) in constants}
    values["num_warps"] = kernel.metadata.num_warps
    return {name: str(getattr(value, "value", value))[:_LONGEST_VALUE] for name, value in values.items()}
