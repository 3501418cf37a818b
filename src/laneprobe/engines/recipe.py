"""A recipe says how to measure a later launch of a kernel without the engine, as plain data.

It is a few calls of the GPU's runtime around the launch. Each launch that follows it gets an *area* of pinned memory,
for what the GPU is to read and to report. The engine reads that later, with no call of the runtime.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from laneprobe.arrays import Array

_REMEMBERED_BYTES = 1 << 20


class Late(NamedTuple):
    """A word that is known only at each launch."""

    source: Literal["area", "values", "ticket", "call", "start", "end"]
    """`area` is the address that the GPU has for it, `values` that of the function's or the follower's arguments, and
    `ticket` a count of launches under `TICKET_MASK`. `start` and `end` are bounds, as `Launch.bounds` gives them."""
    which: int = 0
    """The pointer's slot, the word of the program's call, or 1 for the follower."""
    addend: int = 0
    otherwise: int = 0
    """The bound of a pointer that lies in no allocation."""


Value: TypeAlias = "int | Late | list[Value]"
"""A list stands for the address of its words."""


class Call(NamedTuple):
    function: str
    words: Sequence[Value]


Reader = Callable[[int, int, memoryview, Callable[[], Any]], int | None]
"""Takes a dispatch, the first with its known key or 0, its area, and what gives its `Launch` again.

It gives None while the results have not arrived, an earlier dispatch that had the same, or 0 once it has recorded them.
"""


class Area(NamedTuple):
    opening: Sequence[Value]
    """Its first words. The others start as anything."""
    size: int
    pin: Callable[[Array], int] | None
    """Gives the GPU's address of the memory that areas are taken from. None if the GPU writes nothing there."""
    read: Reader


class Recipe(NamedTuple):
    """It holds for one stream and one size of block."""

    function: int = 0
    """0 for the program's own kernel."""
    argument: Sequence[Value] = ()
    """The words of the function's extra argument."""
    before: Sequence[Call] = ()
    after: Sequence[Call] = ()
    area: Area | None = None
    follower: int = 0
    """A function to start next in the same way. Its extra argument is the second word of `argument`."""
    like: int = 0
    """A dispatch with the same grid, whose results a launch has unless the engine replaces them."""
    is_for_any_grid: bool = True
    """And for any amount of dynamic shared memory."""
    needs_pointers: bool = False
    """The reader or the calls need the allocations that the arguments point into."""
    known: "Known | Screened | None" = None


class Known(NamedTuple):
    """How to run a launch that has the known key of an earlier one."""

    masks: Mapping[int, int]
    """As `KnownLaunches` has them."""
    first: int
    """The first dispatch with the key of the launch that the recipe was made from."""
    recipe: Recipe | None
    """None if the engine has to see it. With no area, it has all the results of the first."""


class Screened(NamedTuple):
    """How to run a launch whose key is that of a `ScreenedLaunch`. The engine sees those keys again that come often."""

    masks: Mapping[int, int]
    recipe: Recipe | None
    """For the key of the launch that the recipe was made from, if that was screened."""


class EarlierResults:
    """The first dispatch with each of a kernel's latest results. Most launches repeat one, and need no decoding."""

    def __init__(self) -> None:
        self._first_with: dict[Hashable, int] = {}

    def find(self, dispatch: int, results: bytes, first: int = 0) -> int:
        """An earlier dispatch, or 0 if this one is the first."""
        if earlier := self._first_with.get((first, results)):
            return earlier
        if len(self._first_with) * len(results) > _REMEMBERED_BYTES:
            self._first_with.clear()
        self._first_with[first, results] = dispatch
        return 0
