"""What `nvrtc.h` recorded of a compilation: the PTX, and sources that were only ever strings."""

import os
import re
import zlib
from contextlib import suppress
from pathlib import Path

from laneprobe.isa.line_directives import quoted_bytes
from laneprobe.isa.nvidia.cubin_ptx import quoted

VARIABLE = "LANEPROBE_NVRTC"
_FILE = re.compile(r'^(\s*\.file\s+\d+\s+)("(?:[^"\\]|\\.)*")', re.MULTILINE)
_READABLE_NAME = re.compile(r"(?![0-9a-f]{32})[\w.+-]+\.\w+")


def recorded_ptx(image: bytes) -> str | None:
    """The PTX of a cubin, or of PTX, that NVRTC made. Each file that it names is on disk, for as long as the cache."""
    if VARIABLE not in os.environ:
        return None
    record = Path(os.environ[VARIABLE], f"{zlib.crc32(image):08x}-{len(image)}")
    try:
        ptx, *parts = record.read_bytes().split(b"\0")
    except OSError:
        return None
    sources = dict(zip(map(os.fsdecode, parts[::2]), parts[1::2], strict=False))

    def on_disk(directive: re.Match[str]) -> str:
        # NVRTC puts the working directory before a name.
        path = os.fsdecode(quoted_bytes(os.fsdecode(directive[2].encode("latin-1")))[0])
        name = max((name for name in sources if f"/{path}".endswith(f"/{name}")), key=len, default=None)
        return directive[0] if name is None else f'{directive[1]}"{quoted(_saved(path, sources[name], record.parent))}"'

    return _FILE.sub(on_disk, ptx.decode("latin-1"))


def _saved(path: str, text: bytes, folder: Path) -> str:
    """The path of a file with this text: the program's own if it has one, and else a copy."""
    with suppress(OSError):
        if os.path.isfile(path) and Path(path).read_bytes() == text:
            return path
    name = os.path.basename(path)
    copy = folder / f"{zlib.crc32(text):08x}" / (name if _READABLE_NAME.fullmatch(name) else "kernel.cu")
    with suppress(OSError):
        copy.parent.mkdir(exist_ok=True)
        (draft := copy.with_name(f"draft-{os.getpid()}")).write_bytes(text)
        draft.replace(copy)
    return str(copy)
