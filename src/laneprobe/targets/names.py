"""The names of the targets: each architecture, and the GPUs that have it."""

import re

from laneprobe.errors import UsageError
from laneprobe.targets import amd, nvidia
from laneprobe.targets.model import Target

TARGETS = (*amd.TARGETS, *nvidia.TARGETS)
"""The targets that have names of their own, which are also those that can be emulated."""
_BY_NAME = {name: target for target in TARGETS for name in (target.name, *target.cards)}


def find_target(name: str) -> Target:
    """The target called `name`, in any letter case. Features such as `:xnack-` do not change memory costs."""
    plain = name.strip().lower().partition(":")[0]
    if plain in _BY_NAME:
        return _BY_NAME[plain]
    if capability := re.fullmatch(r"sm_?([89]\d|1\d\d)[af]?", plain):
        return nvidia.target_for(int(capability[1]))
    known = ", ".join(f"{target.name} ({target.cards[0]})" for target in TARGETS)
    raise UsageError(f"unknown target {name!r}; known targets are {known}")


def roomier_targets(shared_bytes: int, target: Target, vendor: str | None = None) -> str:
    """The end of a message, with the targets that hold more shared memory than this one does. It may be empty."""
    if shared_bytes <= target.shared_bytes:
        return ""
    others = [other for other in TARGETS if vendor in (None, other.vendor)]
    fitting = [other for other in others if other.shared_bytes >= shared_bytes]
    fitting.sort(key=lambda other: other.vendor != target.vendor)
    if named := " or ".join(f"--target {other.name} ({other.shared_bytes >> 10} KiB)" for other in fitting):
        return f"; {named} would hold that much"
    most = max(other.shared_bytes for other in others)
    return f"; no target{' of this vendor' * bool(vendor)} holds more than {most >> 10} KiB"
