"""Keeps what is slow to make in a file that processes share."""

import os
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path


def cached(folder: Path, key: str, suffix: str, make: Callable[[], bytes]) -> bytes:
    """No process sees half a file, and a folder that cannot be written only costs time."""
    path = folder / f"{sha256(key.encode()).hexdigest()}.{suffix}"
    with suppress(OSError):
        return path.read_bytes()
    made = make()
    with suppress(OSError):
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_bytes(made)
        draft.replace(path)
    return made
