"""The kinds of fault."""

from typing import Literal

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

KINDS: dict[Kind, str] = {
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
