"""Reads a compiled kernel's IR as text: its first stage, its values, locations and paths, and its library calls."""

import os
import re
from collections.abc import Callable
from typing import Any

import triton

from laneprobe.measurements.sites import Location

VALUE = re.compile(r"%[\w.$-]+")
_ALIAS = re.compile(r"^(#loc\d*) = loc\((.*)\)$", re.MULTILINE)
_ESCAPE = re.compile(rb"\\(?:([0-9A-F]{2})|\\)")
_CALL = re.compile(
    r'= (?:math\.(\w+)|tt\.precise_(\w+)|arith\.(remf)|tt\.extern_elementwise .*symbol = "(\w+)").* loc\((#loc\d*)\)$',
    re.MULTILINE,
)
_PLACE = re.compile(r'"([^"]*)":(\d+):(\d+)|#loc\d*')
_SYMBOL = re.compile(r"__(?:nv|ocml|ockl|triton_hip)_(?:fast_|native_)?(\w+?)(?:_r[nzudte]+)?(?:_f\d\d)?")
_SYNONYMS = {"remf": "fmod", "divf": "div", "fdiv": "div", "ddiv": "div", "fdivide": "div", "powi": "pow"}
_SYNONYMS |= {"pown": "pow", "fsqrt": "sqrt", "dsqrt": "sqrt", "frsqrt": "rsqrt", "frcp": "rcp", "drcp": "rcp"}
# They make no NaN and no infinity, or are one plain instruction, and would only hide a neighbour at the same place.
_PLAIN = re.compile(r"f?abs[fi]?|floor|ceil|trunc|l*rint|l*round|nearbyint|copysign|signbit.?|is\w+|finite|fma")


def source_stage(kernel: Any) -> str | None:
    """The first of Triton's IRs that the kernel has, unless its code may come from elsewhere."""
    if triton.knobs.compilation.override or getattr(kernel.metadata, "ir_override", None):
        return None
    return next((stage for stage in ("ttir", "ttgir") if stage in kernel.asm), None)


def moves_own_data(kernel: Any) -> bool:
    """Whether its author may have written a shuffle or a use of shared memory, as in Gluon or inline assembly."""
    return "ttir" not in kernel.asm or "inline_asm" in kernel.asm["ttir"]


def location_aliases(text: str) -> dict[str, str]:
    """What each `#loc` of Triton's IR stands for."""
    return dict(_ALIAS.findall(text))


def path_of(text: str) -> str:
    """The path in a string literal of Triton's IR or of LLVM's."""
    plain = _ESCAPE.sub(lambda code: bytes([int(code[1], 16)]) if code[1] else b"\\", os.fsencode(text))
    return os.path.normpath(os.fsdecode(plain))


def math_calls(text: str) -> Callable[[Location], str | None]:
    """The library functions that Triton's IR calls, by names such as `log` that are the same for every GPU and type.

    The machine code has only their inlined bodies. Triton 3.9 gives an expression the column at which it starts, so in
    `tl.exp(x) / y` the division shares the place of the call: an instruction at a named place may belong to either.
    """
    aliases = location_aliases(text)
    calls: dict[tuple[int, int], dict[str, str]] = {}
    for call in _CALL.finditer(text):
        if (place := _innermost(call[5], aliases)) and (name := called_function(call[0])):
            calls.setdefault(place[1:], {}).setdefault(place[0], name)
    files = {os.path.basename(found[0]) for found in _PLACE.findall(text)}

    def name_at(location: Location) -> str | None:
        if not location.stack or location.approximate:
            return None
        path, line, column = location.stack[0]
        here, file = calls.get((line, column), {}), os.path.basename(path)
        # The cache ignores paths, so a script that was renamed has code that names it as it was.
        return here.get(file) if file in files else next(iter(here.values()), None)

    return name_at


def called_function(statement: str) -> str | None:
    if (call := _CALL.search(statement)) is None:
        return None
    name = _function(call[4]) if call[4] else call[1] or call[2] or call[3]
    return None if _PLAIN.fullmatch(name) else _SYNONYMS.get(name, name)


def _function(symbol: str) -> str:
    parts = _SYMBOL.fullmatch(symbol)
    if parts is None:
        return symbol
    marks_float = "_ocml_" not in symbol and parts[1] not in ("erf", "modf", "normcdf")
    return parts[1].removesuffix("f") if marks_float else parts[1]


def _innermost(alias: str, aliases: dict[str, str]) -> tuple[str, int, int] | None:
    """A name, a call site and a fusion all list first the place that matters."""
    while place := _PLACE.search(aliases.get(alias, "")):
        if place[2]:
            return os.path.basename(place[1]), int(place[2]), int(place[3])
        alias = place[0]
    return None
