"""`laneprobe cmake FOLDER`, which `find_package(laneprobe)` runs: builds the imported libraries into a build tree."""

import os
import shlex
from argparse import Namespace
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from laneprobe.errors import UsageError
from laneprobe.frontends.hip import stub_runtime
from laneprobe.frontends.hip.cc.instrumented_code import probes_version
from laneprobe.frontends.hip.cc.without_rocm import find_wheel, unpack
from laneprobe.frontends.native.environment import python_command
from laneprobe.frontends.ranges import roctx


def execute(options: Namespace) -> int:
    folder = Path(options.folder).absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        values = {
            "roctx_library": roctx.library(roctx.folder_in(folder)),
            "roctx_headers": roctx.INCLUDE,
            "hip_library": stub_runtime.standalone_library(folder),
            "hip_headers": _hip_headers_of_triton(folder / "triton") or "",
            "link_launcher": _link_launcher(folder / "link.sh"),
            "probes": probes_version().hex()[:8],
        }
        _write(folder / "built.cmake", "".join(f"set({name} [==[{value}]==])\n" for name, value in values.items()))
    except OSError as error:
        raise UsageError(f"cannot write to {folder}: {error.strerror}") from None
    return 0


def _hip_headers_of_triton(folder: Path) -> Path | None:
    """Links Triton's HIP headers into a folder of their own, as its wheel has ROCTx headers beside them.

    The wheel that `laneprobe cc` uses comes first, so that a build never mixes two releases of HIP.
    """
    triton = find_spec("triton")
    headers = Path(triton.origin).parent / "backends/amd/include/hip" if triton and triton.origin else None
    if wheel := find_wheel():
        headers = unpack(wheel, folder.with_name("wheel")) / "include/hip"
    if not (headers and headers.is_dir()):
        return None
    folder.mkdir(exist_ok=True)
    (folder / "hip").unlink(missing_ok=True)
    (folder / "hip").symlink_to(headers)
    return folder


def _link_launcher(path: Path) -> Path:
    """Writes the script that wraps CMake's links. Its first argument is the language of the link."""
    laneprobe = shlex.join(python_command("laneprobe.cli.main").split("\n"))
    _write(path, f'language=$1\nshift\n[ "$language" = HIP ] || exec "$@"\nexec {laneprobe} cc -- "$@"\n')
    return path


def _write(path: Path, text: str) -> None:
    """Writes a file only if it differs, or the build would configure itself again."""
    with suppress(OSError):
        if path.read_bytes() == os.fsencode(text):
            return
    path.write_bytes(os.fsencode(text))
