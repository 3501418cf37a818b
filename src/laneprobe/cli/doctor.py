"""`laneprobe doctor`: what this machine has, which engines work here, and how to get the rest."""

import os
import platform
import re
import shutil
from argparse import Namespace
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from laneprobe import __version__
from laneprobe.cli.engine import amd_card
from laneprobe.engines.compiler import c_compiler
from laneprobe.engines.nvidia.driver import OLDEST_CAPABILITY, Card, first_card
from laneprobe.errors import printable
from laneprobe.frontends.settings import TESTED_TRITONS, version_of

_HIP_COMPILERS = ("hipcc", "amdclang++")
_UNTRIED = "This engine has not yet run on a card: scripts/compare-amd checks it against the emulator"


def execute(options: Namespace) -> int:
    triton, card, compiler, reader = _version("triton", "__init__.py"), first_card(), c_compiler(), _disassembler()
    amd, amd_obstacle = amd_card()
    found = {
        "Python": platform.python_version(),
        "Triton": triton,
        "PyTorch": _version("torch", "version.py"),
        "C compiler": compiler and shutil.which(compiler[0]),
        "HIP compiler": next(filter(None, map(shutil.which, _HIP_COMPILERS)), None),
        "AMD disassembler": reader,
        "NVIDIA GPU": card and f"{card.name}, sm_{card.capability}",
        "AMD GPU": amd or amd_obstacle,
    }
    needs_triton = _triton_obstacle(triton)
    needs_c = None if found["C compiler"] else "install a C compiler, such as gcc"
    needs_reader = None if reader else "pip install pyelftools msgpack rocm-llvm-python"
    needs_amd = None if amd else _amd_advice(amd_obstacle)
    engines = {
        "emulator, for Triton": needs_triton,
        "emulator, for HIP": needs_reader or needs_c,
        "nvidia, for Triton": _nvidia_obstacle(card) or needs_triton or needs_c,
        "amd, for Triton": needs_amd or needs_triton or needs_c,
        "amd, for HIP": needs_amd or needs_reader or needs_c,
    }
    lines = [f"laneprobe {__version__}", ""]
    lines += [f"{name:<22}{value or 'none'}" for name, value in found.items()]
    lines += ["", *(f"{name:<22}{f'no: {why}' if why else 'works'}" for name, why in engines.items())]
    lines += ["", f"amd: {_UNTRIED}", *(f"Warning: {warning}" for warning in _warnings(triton, not needs_c))]
    print(*map(printable, lines), sep="\n")
    return 0


def _version(package: str, file: str) -> str | None:
    """Without an import, which is slow, and whatever the name of its distribution."""
    spec = find_spec(package)
    path = Path(spec.origin).with_name(file) if spec and spec.origin else None
    text = path.read_text(errors="replace") if path and path.is_file() else ""
    return found[1] if (found := re.search(r"__version__ = ['\"](.+?)['\"]", text)) else None


def _disassembler() -> str | None:
    if not all(map(find_spec, ("elftools", "msgpack"))):
        return None
    from laneprobe.engines.objects.disassemblers import disassembler

    return disassembler()


def _triton_obstacle(version: str | None) -> str | None:
    if version is None:
        return "pip install triton, unless your PyTorch brings its own"
    return (
        "install Triton {}.{} or later".format(*TESTED_TRITONS[0]) if version_of(version) < TESTED_TRITONS[0] else None
    )


def _nvidia_obstacle(card: Card | None) -> str | None:
    if card:
        return None if card.capability >= OLDEST_CAPABILITY else "probes need compute capability 8.0 or later"
    if (control := Path("/dev/nvidiactl")).exists() and not os.access(control, os.R_OK | os.W_OK):
        return f"this user may not open {control}; join its group"
    return "it needs an NVIDIA GPU and its driver; give a container --gpus all"


def _amd_advice(obstacle: str | None) -> str:
    if obstacle:
        return obstacle + "; join the groups render and video" * ("may not" in obstacle)
    return "it needs an AMD GPU and ROCm; give a container /dev/kfd and /dev/dri"


def _warnings(triton: str | None, has_compiler: bool) -> Iterator[str]:
    if triton and not TESTED_TRITONS[0] <= version_of(triton) <= TESTED_TRITONS[1]:
        tested = " to ".join("{}.{}".format(*version) for version in TESTED_TRITONS)
        yield f"laneprobe was tested with Triton {tested}, and not with {triton}"
    if not has_compiler:
        yield "without a C compiler the emulator is much slower"
    uses_asan = "asan" in " ".join(os.environ.get(name, "") for name in ("LD_PRELOAD", "LD_LIBRARY_PATH"))
    if (uses_asan or "ASAN_OPTIONS" in os.environ) and os.environ.get("HSA_XNACK") != "1":
        yield "AddressSanitizer will check only the host; for AMD kernels set HSA_XNACK=1 and build for xnack+"
