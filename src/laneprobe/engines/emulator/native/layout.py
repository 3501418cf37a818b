"""The constants and structs of c/layout.h, as ctypes sees them."""

import ctypes
import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeAlias

SOURCES = Path(__file__).with_name("c")

Struct: TypeAlias = Any

_NUMBERS = {
    "u8": ctypes.c_uint8,
    "u32": ctypes.c_uint32,
    "i32": ctypes.c_int32,
    "u64": ctypes.c_uint64,
    "i64": ctypes.c_int64,
}


def _read(header: str) -> SimpleNamespace:
    header = re.sub(r"/\*.*?\*/", "", header, flags=re.DOTALL)
    names: dict[str, Any] = dict(_NUMBERS)
    for members in re.findall(r"enum \{(.*?)\}", header):
        names |= {name.strip(): value for value, name in enumerate(members.split(","))}
    for body, name in re.findall(r"typedef struct \{(.*?)\} (\w+);", header, flags=re.DOTALL):
        fields = []
        for base, declarators in re.findall(r"(\w+) (.*?);", body):
            for stars, field, length in re.findall(r"(\**)(\w+)(?:\[(\d+)\])?", declarators):
                kind = ctypes.c_void_p if stars else names[base]
                fields.append((field, kind * int(length) if length else kind))
        # Without slots, a misspelt field would quietly become an attribute that C never sees.
        names[name] = type(name, (ctypes.Structure,), {"_fields_": fields, "__slots__": ()})
    return SimpleNamespace(**names)


C = _read((SOURCES / "layout.h").read_text())
_pinned: list[Struct] = []


def pinned(struct: Struct) -> int:
    """The address of a struct that then lives for good. A cache alone may drop one when two threads fill it at once."""
    _pinned.append(struct)
    return ctypes.addressof(struct)
