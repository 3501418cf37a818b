"""The target that a program's own device code chooses, where the user names none."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from laneprobe.errors import LaneprobeError
from laneprobe.frontends.native.programs import section_of
from laneprobe.isa.amd.bundles import choose, code_objects, image_size
from laneprobe.isa.nvidia import fatbin
from laneprobe.targets import amd, nvidia
from laneprobe.targets.nvidia_properties import MODELS

LANGUAGES = {"amd": "HIP", "nvidia": "CUDA"}


def wrong_target(vendor: str, target: str) -> str:
    return f"a {LANGUAGES[vendor]} program cannot run on {target}; leave out --target, and its own code chooses one"


def chosen_target(files: Iterable[str], vendor: str, usual: str) -> str | None:
    """The vendor's target for which the most of these files have code, and of several the `usual` one."""
    held = [list((_nvidia_targets if vendor == "nvidia" else _amd_targets)(file)) for file in files]
    candidates = [name for names in held for name in names]
    return max(candidates, key=lambda name: (candidates.count(name), name == usual), default=None)


def amd_code_of(file: str) -> list[str]:
    """The target ids of the file's first bundle, as one build gives all the same."""
    with suppress(LaneprobeError):
        if section := section_of(file, ".hip_fatbin"):
            size = image_size(lambda at, size: bytes(section[at : at + size]))
            return sorted(code_objects(bytes(section[:size]), file))
    return []


def _amd_targets(file: str) -> Iterator[str]:
    held = amd_code_of(file)
    return (target.name for target in amd.TARGETS if choose(held, target.name))


def _nvidia_targets(file: str) -> Iterator[str]:
    """The best first. PTX runs on later GPUs too, so the A100 is first only for a build that was meant for it."""
    if not (section := section_of(file, "__nv_relfatbin") or section_of(file, ".nv_fatbin")):
        return
    older, newer = (MODELS[target.name].capability for target in (nvidia.A100, nvidia.H100))
    built_for = 0
    with suppress(LaneprobeError):
        entries = fatbin.section_entries(section)
        built_for = max(
            (entry.capability for entry in entries if entry.is_ptx and entry.capability <= newer), default=0
        )
    yield from (
        [nvidia.A100.name] * (built_for == older) + [nvidia.H100.name] + [nvidia.A100.name] * (0 < built_for < older)
    )
