"""The checks that Sanitize can make. An engine states which it made, and the report claims no others."""

from typing import Literal, NamedTuple

CheckName = Literal[
    "bounds",
    "views",
    "shared-bounds",
    "shared-arrays",
    "local-arrays",
    "alignment",
    "shared-races",
    "global-races",
    "async-waits",
    "barriers",
    "inactive-lanes",
    "undefined-values",
    "uninitialized-shared",
    "uninitialized-global",
    "unwritten-outputs",
    "values",
    "overflow",
    "operation-values",
    "host-copies",
]
"""`profiles/checks.py` says what each looks for."""


class Check(NamedTuple):
    """A statement about one check of a launch. A check with no statement was not made."""

    name: CheckName
    only: str | None = None
    """What it was limited to, to follow "only": `of atomics`, or `in a sample of 8 blocks`."""
    obstacle: str | None = None
    """Why it was not made after all, as a clause: `there is no C compiler`."""


def made(*names: CheckName) -> list[Check]:
    """Statements of checks that were made in full."""
    return [Check(name) for name in names]
