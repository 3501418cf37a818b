"""The variants of the image, as data."""

import hashlib
import re
from dataclasses import dataclass
from typing import Literal

DEFAULT_ROCM = "7.2"
_ROCM_TORCH = {"7.0": "2.10.0", "7.1": "2.10.0", "7.2": "2.11.0"}
ROCM_VERSIONS = tuple(_ROCM_TORCH)

Platform = Literal["rocm", "cuda", "cpu"]


@dataclass(frozen=True)
class Image:
    platform: Platform
    rocm: str = DEFAULT_ROCM
    custom_base: str | None = None
    """The name of a Docker image, or the absolute path of a SIF file."""
    asan: bool = False
    asan_packages: tuple[str, ...] = ()
    """Beyond those of the HIP runtime."""

    @property
    def base(self) -> str:
        stock = {
            "rocm": f"rocm/dev-ubuntu-24.04:{self.rocm}",
            "cuda": "nvidia/cuda:13.0.2-devel-ubuntu24.04",
            "cpu": "debian:12-slim",
        }
        return self.custom_base or stock[self.platform]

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
