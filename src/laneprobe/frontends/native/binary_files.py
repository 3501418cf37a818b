"""The file that holds a native kernel: whether `--library-filter` excludes it, and whether its sources changed."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from laneprobe.analyzers.sources import Passage, read_passage
from laneprobe.errors import LaneprobeError
from laneprobe.frontends.native.process import Process

Place = Path | Sequence[int]
"""A file, or addresses of which the first that lies in a file names it."""

_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class Build:
    """Tells whether a source file is still the one that a kernel was built from."""

    def __init__(self, binary: Callable[[], str], checksums: Callable[[], Mapping[str, bytes]] = dict) -> None:
        """`binary` gives the file that holds the kernel, and `checksums` the MD5 of sources, where that has them."""
        self._binary, self._checksums = cache(binary), cache(checksums)
        self._differs = cache(_differs)

    def passage(self, file: str, line: int) -> Passage:
        """The source around a line.

        With no checksum, a source that is newer than the binary may have changed, or only have been copied.
        """
        with suppress(OSError, ValueError, LaneprobeError):
            if checksum := self._checksums().get(file):
                return Passage({}, True) if self._differs(file, checksum) else read_passage(file, line)
            if os.path.getmtime(file) > os.path.getmtime(self._binary()):
                return read_passage(file, line)._replace(is_changed=True)
        return read_passage(file, line)


class BinaryFile:
    """Device code that a program gave its runtime, known by the file that it came from."""

    def __init__(self, program: Process, place: Place) -> None:
        self._program, self._place = program, place
        self._is_excluded: bool | None = None

    def is_excluded(self, globs: Sequence[str]) -> bool:
        if self._is_excluded is None:
            place = self._place
            self._is_excluded = bool(globs) and is_excluded(
                globs, [str(place)] if isinstance(place, Path) else self._program.file_names(place)
            )
        return self._is_excluded

    def build_of(self, symbol: str) -> Build:
        return Build(self.path)

    def path(self) -> str:
        if isinstance(self._place, Path):
            return str(self._place)
        paths = (mapping.path for mapping in map(self._program.mapping_at, self._place) if mapping)
        return next(filter(os.path.isfile, paths), "")


def _differs(file: str, checksum: bytes) -> bool:
    return os.path.isfile(file) and hashlib.md5(Path(file).read_bytes(), usedforsecurity=False).digest() != checksum


def is_excluded(globs: Sequence[str], paths: Iterable[str]) -> bool:
    """Whether a glob matches the file.

    `paths` are the names of one file. A glob that is not absolute matches whole trailing components.
    """
    names = {form(path) for path in paths if path for form in (os.path.abspath, os.path.realpath)}
    return any(re.fullmatch(_pattern(glob), name, re.DOTALL) for glob in globs for name in names)


def _pattern(glob: str) -> str:
    parts = re.split(r"(\*\*/|\*\*|\*|\?)", glob)
    return "(?:.*/)?" * (not glob.startswith("/")) + "".join(_WILDCARDS.get(part) or re.escape(part) for part in parts)
