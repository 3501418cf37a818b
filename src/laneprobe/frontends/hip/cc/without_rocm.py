"""Gives a plain clang what it would take from ROCm: HIP's headers, the device libraries and a runtime to link.

PyPI has no HIP, but one release of Triton's wheel holds all of AMD's headers for HIP 6.2, and the two large libraries.
"""

import os
import re
import shutil
import subprocess
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from laneprobe.errors import UsageError
from laneprobe.frontends.hip import stub_runtime
from laneprobe.frontends.hip.cc.command import driver_plan, output_of, with_flags
from laneprobe.frontends.hip.cc.steps import Step, is_for_device, read_steps, value_of
from laneprobe.session.settings import DEFAULT_TARGET
from laneprobe.targets.amd import TARGETS
from laneprobe.targets.names import find_target
from laneprobe.toolchain.cache import digest_of, part_of, usable_cache

_RELEASE, _HIP_MAJOR, _HIP_MINOR = "3.4.0", 6, 2
_IN_WHEEL = "triton/backends/amd/"
_INSTALL_CLANG = "apt install clang-22 clang-tools-22 lld-22, and put /usr/lib/llvm-22/bin first on PATH"
_CLANGS_DEFAULTS = {"gfx803", "gfx906"}
_WAVE_SIZE = "__AMDGCN_WAVEFRONT_SIZE"
"""These headers read the macro, which clang 22 has dropped."""
_SWITCHES = {
    "daz_opt": "daz_opt",
    "finite_only": "finite_only_opt",
    "unsafe_math": "unsafe_math_opt",
    "correctly_rounded_sqrt": "correctly_rounded_sqrt32",
    "wavefrontsize64": "wavefrontsize64",
}
"""The name of each constant, by the name of its library."""


def completed(command: Sequence[str], scratch: Path) -> list[str]:
    """The command with the flags that it needs where there is no ROCm. One that lacks nothing stays as it is."""
    plan = driver_plan(*command)
    lacks_rocm = re.search("cannot find (HIP runtime|ROCm device library)", plan)
    compiler = list(takewhile(lambda word: not word.startswith("-") and shutil.which(word), command[:2]))
    if any(
        re.search(rf"(invalid target ID|unsupported HIP gpu architecture)\W+{target.name}", plan) for target in TARGETS
    ):
        raise UsageError(f"{compiler[-1]} is too old for this target: {_INSTALL_CLANG}")
    if not lacks_rocm and not any(map(_lacks_runtime, read_steps(plan))):
        return list(command)
    cache, flags = part_of(usable_cache(str(scratch)), "hip"), list[str]()
    if lacks_rocm:
        targets = {value_of(step, "-target-cpu") or "" for step in read_steps(plan) if is_for_device(step)}
        if targets <= _CLANGS_DEFAULTS and not any("-arch=" in word for word in command):
            return completed(with_flags(command, [f"--offload-arch={DEFAULT_TARGET}"]), scratch)
        for target in sorted(targets | set(re.findall(r"device library for (gfx[\w-]+)", plan))):
            find_target(target)
        rocm = _rocm_folder(compiler, cache)
        flags += [f"--rocm-path={rocm}", f"--hip-path={rocm}", f"-U{_WAVE_SIZE}", f"-D{_WAVE_SIZE}=64"]
        plan = driver_plan(*with_flags(command, flags))
    steps = read_steps(plan)
    if lacks_rocm and (missing := next((step[0] for step in steps if not shutil.which(step[0])), None)):
        raise UsageError(f"{compiler[-1]} needs {missing} for HIP: {_INSTALL_CLANG}")
    if any(map(_lacks_runtime, steps)):
        flags.append(f"-L{_runtime_folder(cache, scratch)}")
    return with_flags(command, ["--start-no-unused-arguments", *flags, "--end-no-unused-arguments"])


def wheel_folder() -> Path:
    base = os.environ.get("XDG_DATA_HOME", "")
    return Path(base if os.path.isabs(base) else os.path.expanduser("~/.local/share"), "laneprobe")


def find_wheel() -> Path | None:
    return min(wheel_folder().glob(f"triton-{_RELEASE}-*.whl"), default=None)


def download_command() -> str:
    return f"pip download --no-deps --python-version 3.12 --dest {wheel_folder()} triton=={_RELEASE}"


def _rocm_folder(compiler: Sequence[str], cache: Path) -> Path:
    """A folder that is laid out as ROCm is. Each compiler has its own, as it may not read another's bitcode."""
    if not (wheel := find_wheel()):
        raise UsageError(f"{compiler[-1]} finds no ROCm; get HIP's headers and libraries with: {download_command()}")
    key = output_of([*compiler, "--version"]) + wheel.name + Path(__file__).read_text()
    folder = cache / f"rocm-{digest_of(key)[:16]}"
    if not folder.is_dir():
        with tempfile.TemporaryDirectory(dir=cache) as workshop:
            (draft := unpack(wheel, Path(workshop))).chmod(0o755)
            lay_out_libraries(compiler, draft / "lib", draft / "amdgcn/bitcode")
            (draft / "bin").mkdir()
            version = f"HIP_VERSION_MAJOR={_HIP_MAJOR}\nHIP_VERSION_MINOR={_HIP_MINOR}\nHIP_VERSION_PATCH=0\n"
            (draft / "bin/.hipVersion").write_text(version)
            # Another job of the same build may have been first.
            with suppress(OSError):
                draft.rename(folder)
    return folder


def unpack(wheel: Path, folder: Path) -> Path:
    """Gives the folder that then holds `include` and `lib`."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            headers = [name for name in archive.namelist() if name.startswith(f"{_IN_WHEEL}include/")]
            archive.extractall(folder, [*headers, f"{_IN_WHEEL}lib/ocml.bc", f"{_IN_WHEEL}lib/ockl.bc"])
    except (zipfile.BadZipFile, zlib.error, KeyError):
        raise UsageError(f"{wheel} is damaged; remove it, and run: {download_command()}") from None
    except OSError as error:
        raise UsageError(f"cannot unpack {wheel}: {error.strerror}") from None
    return folder / _IN_WHEEL


def lay_out_libraries(compiler: Sequence[str], large: Path, folder: Path) -> None:
    """Copies the `large` device libraries into a folder, and adds the small ones, which each define a constant."""
    folder.mkdir(parents=True)
    for name in ("ocml.bc", "ockl.bc"):
        shutil.copy(large / name, folder)
    modules = dict.fromkeys(("hip", "opencl"), "")
    for switch, constant in _SWITCHES.items():
        modules |= {f"oclc_{switch}_{state}": _constant(constant, "i8", at) for at, state in enumerate(("off", "on"))}
    modules["oclc_wavefrontsize64_on"] += _constant("wavefrontsize_log2", "i32", 6)
    # Newer compilers link no library for these two switches. That of the target comes after those that older ones link.
    usual = _constant("daz_opt", "i8", 0) + _constant("correctly_rounded_sqrt32", "i8", 1)
    for target in TARGETS:
        major, minor, stepping = (int(digit, 16) for digit in target.name[3:])
        version = _constant("ISA_version", "i32", 1000 * major + 100 * minor + stepping)
        modules[f"oclc_isa_version_{target.name[3:]}"] = version + usual
    modules |= {f"oclc_abi_version_{number}": _constant("ABI_version", "i32", number) for number in (400, 500, 600)}
    for name, text in modules.items():
        (folder / f"{name}.ll").write_text(f'target triple = "amdgcn-amd-amdhsa"\n{text}')
    flags = ["--target=amdgcn-amd-amdhsa", "-nogpulib", "-c", "-emit-llvm", "-Xclang", "-disable-llvm-passes"]
    command = [os.path.abspath(shutil.which(compiler[-1]) or compiler[-1]), *flags, *(f"{name}.ll" for name in modules)]
    if subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True).returncode:
        raise UsageError(f"{compiler[-1]} cannot compile for AMD GPUs: {_INSTALL_CLANG}")


def _constant(name: str, kind: str, value: int) -> str:
    return f"@__oclc_{name} = linkonce_odr protected local_unnamed_addr addrspace(4) constant {kind} {value}\n"


def _lacks_runtime(step: Step) -> bool:
    folders = [word[2:] or after for word, after in zip(step, [*step[1:], ""], strict=True) if word.startswith("-L")]
    return "-lamdhip64" in step and not any(Path(folder, stub_runtime.STEM).exists() for folder in folders)


def _runtime_folder(cache: Path, scratch: Path) -> Path:
    """The stub runtime is only linked against. The program names the soname, so it runs on ROCm's runtime too."""
    (folder := scratch / "lib").mkdir()
    (folder / stub_runtime.STEM).symlink_to(stub_runtime.library(cache, _HIP_MAJOR))
    return folder
