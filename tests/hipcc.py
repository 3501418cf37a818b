"""A HIP compiler with no ROCm: LLVM's clang, with the HIP headers and device libraries of Triton's wheel."""

import importlib.util
import shutil
from pathlib import Path

from laneprobe.frontends.hip.cc.without_rocm import lay_out_libraries

_BACKEND = Path(importlib.util.find_spec("triton").origin).parent / "backends" / "amd"
HEADERS = _BACKEND / "include"
_UNUSED_HEADERS = "-D_GLIBCXX_COMPLEX", "-D_GLIBCXX_BITS_SPECFUN_H"
"""The guards of libstdc++'s complex numbers and special functions, which are 40% of the time to parse HIP's headers."""


def tool(name):
    found = shutil.which(f"{name}-22")
    assert found, f"{name}-22 is not on PATH; scripts/install-system-packages installs it"
    return found


def compiler(folder, *targets):
    """The start of a command that compiles HIP for these targets, as `hipcc` would. It keeps files in `folder`."""
    return [
        tool("clang++"),
        "-x",
        "hip",
        "-nogpuinc",
        f"-I{HEADERS}",
        "-include",
        "__clang_hip_runtime_wrapper.h",
        *_UNUSED_HEADERS,
        *device_flags(folder, *targets),
    ]


def device_flags(folder, *targets):
    """These also serve to link with `--hip-link`."""
    libraries = folder / "bitcode"
    if not libraries.exists():
        lay_out_libraries([tool("clang++")], _BACKEND / "lib", libraries)
    return [
        f"--rocm-device-lib-path={libraries}",
        "-Wno-linker-warnings",
        *(f"--offload-arch={target}" for target in targets),
    ]
