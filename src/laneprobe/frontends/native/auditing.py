"""`LD_AUDIT` for the program, through which it loads one of laneprobe's libraries for one that it asks for."""

import os
import platform
import re
from collections.abc import Mapping
from pathlib import Path

_CHEAP_AUDIT = (2, 35)
"""Before it, LD_AUDIT slows every call between libraries and may leave too little thread-local storage for PyTorch."""
_TLS_ROOM = "glibc.rtld.optional_static_tls=8192"
"""With LD_AUDIT, glibc sizes thread-local storage before it has seen the libraries, and jemalloc's would not fit."""


def is_audit_cheap() -> bool:
    return tuple(map(int, re.findall(r"\d+", platform.libc_ver()[1]))) >= _CHEAP_AUDIT


def auditing(library: Path, earlier: Mapping[str, str]) -> dict[str, str]:
    """The variables that add a library to LD_AUDIT, beside the user's and those in our `earlier` variables."""
    added, known = {"LD_AUDIT": str(library), "GLIBC_TUNABLES": _TLS_ROOM}, {**os.environ, **earlier}
    joined = {name: [own, *known.get(name, "").split(":")] for name, own in added.items()}
    return {name: ":".join(dict.fromkeys(filter(None, parts))) for name, parts in joined.items()}
