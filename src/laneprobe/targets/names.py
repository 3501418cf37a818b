"""The names of the targets: each architecture, and the GPUs that have it."""

import re
from collections.abc import Iterable

from laneprobe.errors import UsageError
from laneprobe.targets import amd, nvidia
from laneprobe.targets.model import Target

TARGETS = (*amd.TARGETS, *nvidia.TARGETS)
"""The targets that have names of their own, which are also those that can be emulated."""
_BY_NAME = {name: target for target in TARGETS for name in (target.name, *target.cards)}
_RDNA = re.compile(r"gfx(?!125)1[012][\w-]+|(amd )?(radeon|rdna|navi|rx[ _-]?\d).*")
"""gfx125x is an Instinct GPU."""


def rdna_warning(names: Iterable[str]) -> str:
    """What the owner of a Radeon must know, if one of these names is of an RDNA GPU. Otherwise it is empty."""
    found = next(filter(_RDNA.fullmatch, (name.partition(":")[0] for name in names)), None)
    return f"RDNA ({found}) is not covered yet, and counts for waves of 64 do not describe that GPU" if found else ""


def find_target(name: str) -> Target:
    """The target called `name`, in any letter case. Features such as `:xnack-` do not change memory costs."""
    plain = name.strip().lower().partition(":")[0]
    if plain in _BY_NAME:
        return _BY_NAME[plain]
    if capability := re.fullmatch(r"sm_?([89]\d|1\d\d)[af]?", plain):
        return nvidia.target_for(int(capability[1]))
    known = ", ".join(f"{target.name} ({target.cards[0]})" for target in TARGETS)
    cause = rdna_warning([plain]) or f"unknown target {name!r}"
    raise UsageError(f"{cause}; known targets are {known}")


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
