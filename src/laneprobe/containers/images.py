"""The variants of the image, and their layers, in the terms that a Dockerfile and an Apptainer definition share."""

import hashlib
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from laneprobe.containers import wheel

DEFAULT_ROCM = "7.2"
_ROCM_TORCH = {"7.0": "2.10.0", "7.1": "2.10.0", "7.2": "2.11.0"}
ROCM_VERSIONS = tuple(_ROCM_TORCH)

Platform = Literal["rocm", "cuda", "cpu"]
PREFIX = "/opt/laneprobe"
SETUP = f"{PREFIX}/setup"
"""Where the layers' files go. Not under /tmp, which Apptainer hides behind the host's."""
WORKSPACE = "/workspace"
OMNIPROBE_FOLDER = "/opt/omniprobe/bin"
"""Where Omniprobe's own images have its command."""

_ROCM = "${ROCM_PATH:-/opt/rocm}"
_AMD_REPOSITORY = "https://repo.radeon.com/rocm/apt"
_AMD_KEY = "https://repo.radeon.com/rocm/rocm.gpg.key"
_AMD_FINGERPRINT = "CA8BB4727A47B4D09B4EE8969386B48A1A693C5C"


@dataclass(frozen=True)
class Image:
    """One variant of the image."""

    platform: Platform
    rocm: str = DEFAULT_ROCM
    custom_base: str | None = None
    """The name of a Docker image, or the absolute path of a SIF file."""
    asan: bool = False
    asan_packages: tuple[str, ...] = ()
    """Beyond those of the HIP runtime."""

    @property
    def base(self) -> str:
        defaults = {
            "rocm": f"rocm/dev-ubuntu-24.04:{self.rocm}",
            "cuda": "nvidia/cuda:13.0.2-devel-ubuntu24.04",
            "cpu": "debian:12-slim",
        }
        return self.custom_base or defaults[self.platform]

    @property
    def name(self) -> str:
        """A Docker tag, which differs for any two images that differ."""
        if self.custom_base:
            words = [self.platform, *re.findall(r"[A-Za-z0-9_.]+", self.custom_base.rpartition("/")[2][:60])]
        else:
            words = [f"rocm{self.rocm}" if self.platform == "rocm" else self.platform]
        if self.asan:
            words.append("asan")
        if self.custom_base or self.asan_packages:
            words.append(hashlib.sha256(repr((self.base, self.asan_packages)).encode()).hexdigest()[:8])
        return "-".join(words)

    @property
    def torch(self) -> tuple[str, ...]:
        """pip's arguments for a PyTorch whose Triton laneprobe supports.

        A custom base brings its own. PyTorch's ROCm wheel brings a HIP runtime too, which would displace ASAN's.
        """
        if self.custom_base or self.asan:
            return ()
        builds = {
            "rocm": (_ROCM_TORCH[self.rocm], f"rocm{self.rocm}"),
            "cuda": ("2.11.0", "cu130"),
            "cpu": ("2.13.0", "cpu"),
        }
        version, index = builds[self.platform]
        return f"torch=={version}", f"--index-url=https://download.pytorch.org/whl/{index}"


@dataclass(frozen=True)
class Layer:
    """One layer of an image: its files, commands and variables."""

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
    # A base that has Omniprobe itself keeps it.
    link = f"test -e {OMNIPROBE_FOLDER}/omniprobe || ln -s {PREFIX}/venv/bin/laneprobe {OMNIPROBE_FOLDER}/omniprobe"
    commands = [_install("product", name), f"mkdir -p {WORKSPACE} {OMNIPROBE_FOLDER}", link]
    return toolchain, Layer("product", toolchain.stamp, {name: content}, commands, _variables(image))


def _variables(image: Image) -> dict[str, str]:
    path = f"{PREFIX}/venv/bin:{OMNIPROBE_FOLDER}:$PATH" + f":{_ROCM}/bin" * (image.platform == "rocm")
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
