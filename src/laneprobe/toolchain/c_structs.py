"""The constants and structs of C headers as ctypes sees them."""

import ctypes
import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeAlias

from laneprobe.arrays import Array

Struct: TypeAlias = Any

_NUMBERS = {
    "u8": ctypes.c_uint8,
    "u16": ctypes.c_uint16,
    "u32": ctypes.c_uint32,
    "i32": ctypes.c_int32,
    "u64": ctypes.c_uint64,
    "i64": ctypes.c_int64,
    "float": ctypes.c_float,
}
_pinned: list[Struct] = []


def read_header(header: Path, included: SimpleNamespace | None = None) -> SimpleNamespace:
    """The names of a header, with those of one that it relies on. It may hold only plain enums and structs."""
    text = re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.DOTALL)
    names: dict[str, Any] = dict(vars(included) if included else _NUMBERS)
    for members in re.findall(r"enum \{(.*?)\}", text, flags=re.DOTALL):
        names |= {name.strip(): value for value, name in enumerate(members.split(","))}
    for body, name in re.findall(r"typedef struct (?:\w+ )?\{(.*?)\} (\w+);", text, flags=re.DOTALL):
        fields = []
        for base, declarators in re.findall(r"(\w+) (.*?);", re.sub(r"\b(const|struct) ", "", body)):
            for stars, field, length in re.findall(r"(\**)(\w+)(?:\[(\d+)\])?", declarators):
                kind = ctypes.c_void_p if stars else names[base]
                fields.append((field, kind * int(length) if length else kind))
        # Without slots, a misspelt field would quietly become an attribute that C never sees.
        names[name] = type(name, (ctypes.Structure,), {"_fields_": fields, "__slots__": ()})
    return SimpleNamespace(**names)


def pinned(struct: Struct) -> int:
    """The address of a struct that then lives for good. A cache alone may drop one when two threads fill it at once."""
    _pinned.append(struct)
    return ctypes.addressof(struct)


def address_of(array: Array | None) -> int | None:
    return None if array is None else array.ctypes.data
