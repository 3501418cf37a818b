"""Builds the stub driver for libcuda, and gives the variables under which a program loads it for the real one."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from laneprobe.errors import say
from laneprobe.frontends.native.stub.library import build_stub, defined_in, stub_folder, stub_variables
from laneprobe.toolchain.cache import content_of
from laneprobe.toolchain.compiler import BuildError

VERSION = 13000
_SOURCE, _EXPORTS = Path(__file__).with_name("stub_driver.c"), Path(__file__).with_name("exports.txt")
_USES_STREAM = re.compile(
    r"cuMem(cpy|set|(Alloc|Free)\w*Async)|cuLaunch\w*Kernel|cuEventRecord|cuStream(Sy|Q|W|\w*Captur)"
)
"""A capture must know which stream these mean by the null stream."""


def exports() -> dict[str, int]:
    """The driver's functions, each with the number of its newest version."""
    symbols = (symbol.partition("_v") for symbol in _EXPORTS.read_text().partition("\n")[2].split())
    return {name: int(version or 1) for name, _, version in symbols}


def variables(cache: Path) -> dict[str, str]:
    return stub_variables("LANEPROBE_STUB_DRIVER", _folder(cache), __name__, "laneprobe.frontends.cuda.driver.server")


def library(cache: Path) -> Path:
    """The stub driver's file, built if need be."""
    path = _folder(cache) / "libcuda.so.1"
    return path if content_of(path) else _build(path)


def _folder(cache: Path) -> Path:
    return stub_folder(_SOURCE, cache, _EXPORTS.read_text(), str(VERSION), _USES_STREAM.pattern)


def _functions() -> list[str]:
    """What the library defines or forwards. A version is apart if `cuGetProcAddress` of the source names it."""
    names = [*exports(), *re.findall(r'"(cu\w+_v\d)"', _SOURCE.read_text())]
    return names + [f"{name}_ptsz" for name in names if _USES_STREAM.match(name)]


def _aliases() -> Iterator[tuple[str, str]]:
    """Each further symbol, and the function that it stands for: the newest version up to its own that is defined."""
    defined = {*defined_in(_SOURCE), *_functions()}
    for name, newest in exports().items():
        function = name
        for symbol in (name, *(f"{name}_v{version}" for version in range(2, newest + 1))):
            function = symbol if symbol in defined else function
            per_thread = f"{function}_ptsz" if f"{function}_ptsz" in defined else function
            aliases = (symbol, function), (f"{symbol}_ptds", per_thread), (f"{symbol}_ptsz", per_thread)
            yield from ((alias, meant) for alias, meant in aliases if alias != meant)


def _build(path: Path) -> Path:
    aliases = "".join(f'__asm__(".globl {alias}; .set {alias}, {function}");\n' for alias, function in _aliases())
    return build_stub(_SOURCE, path, _functions(), "{ global: cu*; local: *; };", aliases, [f"-DVERSION={VERSION}"])


def main() -> None:
    """`native/c/redirect.c` runs this, with the path that it misses."""
    try:
        _build(Path(sys.argv[1]))
    except (BuildError, OSError) as error:
        say(f"cannot make the CUDA driver for the emulator: {error}")
