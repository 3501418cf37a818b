"""What goes into an image, in the terms that a Dockerfile and an Apptainer definition have in common."""

import hashlib
import shlex
from dataclasses import dataclass, field
from pathlib import Path

from laneprobe.containers import wheel
from laneprobe.containers.images import Image

PREFIX = "/opt/laneprobe"
SETUP = f"{PREFIX}/setup"
"""Where the layers' files go. Not under /tmp, which Apptainer hides behind the host's."""
WORKSPACE = "/workspace"

_ROCM = "${ROCM_PATH:-/opt/rocm}"
_AMD_REPOSITORY = "https://repo.radeon.com/rocm/apt"
_AMD_KEY = "https://repo.radeon.com/rocm/rocm.gpg.key"
_AMD_FINGERPRINT = "CA8BB4727A47B4D09B4EE8969386B48A1A693C5C"


@dataclass(frozen=True)
class Layer:
    name: str
    below: str
    """The base, or the stamp of the layer below."""
    files: dict[str, bytes]
    commands: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    """They are set after the commands. A value may name other variables, in ways that both Docker and sh know."""

    @property
    def stamp(self) -> str:
        """A label of the built layer, which tells whether it is up to date."""
        digest = hashlib.sha256(repr((self.below, self.commands, self.variables)).encode())
        for content in self.files.values():
            digest.update(content)
        return digest.hexdigest()[:16]


def layers_of(image: Image) -> tuple[Layer, Layer]:
    files = {
        "install.sh": Path(__file__).with_name("install.sh").read_bytes(),
        "requirements.txt": _lines(wheel.requirements() + wheel.requirements("hip")),
        "requirements-triton.txt": _lines(wheel.requirements("triton")),
    }
    commands = [_install("toolchain", *image.torch)]
    if image.asan:
        commands.append(_install("asan", _AMD_REPOSITORY, _AMD_KEY, _AMD_FINGERPRINT, *image.asan_packages))
    toolchain = Layer("toolchain", image.base, files, commands)
    name, content = wheel.pack()
    commands = [_install("product", name), f"mkdir -p {WORKSPACE}"]
    return toolchain, Layer("product", toolchain.stamp, {name: content}, commands, _variables(image))


def _variables(image: Image) -> dict[str, str]:
    path = f"{PREFIX}/venv/bin:$PATH" + f":{_ROCM}/bin" * (image.platform == "rocm")
    if not image.asan:
        return {"PATH": path}
    return {
        # ASAN looks for llvm-symbolizer there.
        "PATH": f"{path}:{_ROCM}/llvm/bin",
        "LD_LIBRARY_PATH": f"{_ROCM}/lib/asan${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}",
        "LD_PRELOAD": f"{PREFIX}/libclang_rt.asan.so${{LD_PRELOAD:+:$LD_PRELOAD}}",
        "HSA_XNACK": "1",
        # ROCm's own allocations would be reported as leaks. Every other finding still ends the program.
        "ASAN_OPTIONS": "detect_leaks=0",
    }


def _install(*arguments: str) -> str:
    return shlex.join(["bash", f"{SETUP}/install.sh", *arguments])


def _lines(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
