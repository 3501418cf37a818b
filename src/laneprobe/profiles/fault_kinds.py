"""The kinds of fault."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Literal

from laneprobe.errors import UsageError

Kind = Literal[
    "out-of-bounds",
    "outside-view",
    "misaligned",
    "uninitialized",
    "unwritten",
    "race",
    "barrier",
    "inactive-lane",
    "nan",
    "inf",
    "overflow",
]

KINDS: dict[str, str] = {
    "out-of-bounds": "An access leaves its tensor's storage, its array, or the block's shared memory.",
    "outside-view": "An access stays in the storage, but leaves the tensor that was passed.",
    "misaligned": "An address is not a multiple of what its instruction needs.",
    "uninitialized": "A value that nothing wrote or defined is used.",
    "unwritten": "A kernel leaves a part of its output unwritten, which is then read.",
    "race": "Two accesses reach the same memory with nothing to order them, and one of them writes.",
    "barrier": "The threads of a block do not all reach the same barrier.",
    "inactive-lane": "A value that a shuffle took from an inactive lane is used.",
    "nan": "A NaN reaches memory.",
    "inf": "An infinity that was made from finite values reaches memory.",
    "overflow": "A 16-bit or 8-bit float overflows or saturates, and changes a finite result.",
}
"""The meaning of each."""

WARNINGS = frozenset({"overflow"})
"""The kinds that are sometimes meant. They are shown, and fail nothing."""


def spelled_kinds(text: str) -> list[str]:
    """The words of a list of kinds, as someone typed it."""
    return re.findall(r"[^\s,;'\"]+", text.lower().replace("_", "-"))


def no_such_kind(word: str) -> str:
    close = get_close_matches(word, KINDS, 1, cutoff=0.5)
    hint = f"did you mean {close[0]}?" if close else f"the kinds are {', '.join(KINDS)}"
    return f"{word!r} is no kind of fault; {hint}"


def ignored_kinds(given: str | Iterable[str]) -> tuple[str, ...]:
    """The kinds that `--ignore` names. Raises `UsageError` for any other word."""
    lists = [given] if isinstance(given, str) else given
    words = [word for text in lists for word in spelled_kinds(str(text)) or [""]]
    if unknown := [word for word in words if word not in KINDS]:
        raise UsageError(f"--ignore: {no_such_kind(unknown[0])}")
    return tuple(dict.fromkeys(words))
