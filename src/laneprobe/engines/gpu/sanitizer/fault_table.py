"""The fault table: a row in device memory for each fault that a kernel could have, which the checks add to.

A row has a count, three maxima and three operands. Minima are kept as the maxima of their complements, so that a
cleared row is empty.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Literal, NamedTuple

from laneprobe.engines.gpu.sanitizer.formats import Format
from laneprobe.engines.recipe import Late
from laneprobe.errors import LaneprobeError
from laneprobe.isa.demangler import demangled
from laneprobe.measurements import views
from laneprobe.measurements.checks import Check
from laneprobe.measurements.faults import Argument, BadAccess, BadValue, Cause, Fault, Lane, Pointer
from laneprobe.measurements.results import Results
from laneprobe.measurements.selection import Selection
from laneprobe.measurements.sites import Location, Site

MOST_POINTERS = 240
ROW_WORDS, ROW_BYTES, MOST_ROWS = 8, 64, (1 << 14) - 1
COUNT, FIRST, LOWEST, HIGHEST, OPERANDS = 0, 8, 16, 24, 32
STORE = LOWEST
THREAD_BITS = 10
SIGN = 1 << 63
NOWHERE, EVERYWHERE = 4096, (1 << 63) - 1
"""The bounds of a pointer whose storage is unknown. Null is below them."""
_ANY_ADDRESS = views.View(0, 1 << 62)
NO_ARGUMENT = "Sanitize knows no bounds for an address that does not come from an argument"
_NO_BOUNDS = "a pointer that lies in no tensor or allocation has no bounds to check"

Kind = Literal["out-of-bounds", "outside-view", "misaligned", "uninitialized"]


class CheckedArray(NamedTuple):
    """A variable in shared or local memory."""

    symbol: str
    size: int | None
    """None for dynamic shared memory, which each launch sizes."""
    start: int = 0
    """The offset that its rows give to its first byte."""
    name: str = ""
    """If the symbol does not give it."""
    element: Pointer = Pointer("void", 1)
    shape: tuple[int, ...] = ()


class Stray(NamedTuple):
    """The row of a faulty access. It counts bytes if it has a slot, and else lanes."""

    kind: Kind
    site: Site
    slot: int | None
    array: CheckedArray | None = None
    """If it is not all the block's shared memory."""
    element: Pointer = Pointer("void", 1)
    """What the instruction takes the memory to hold, for where no type is known."""


class Origin(NamedTuple):
    """A place at which a value may stop being finite."""

    location: Location
    operation: str
    dtype: str = ""
    operands: tuple[Format, ...] = ()
    slot: int | None = None
    """For a load."""
    is_by_zero: bool = False
    """A row keeps the operands of any one lane, so divisions by zero have one of their own."""


class Stored(NamedTuple):
    """The row of the stored NaNs or infinities from one origin."""

    kind: Literal["nan", "inf"]
    origin: Origin


UNTRACED = Stored("nan", Origin(Location(), "untraced"))
"""The row that counts what a screen suspected, and the whole checks then did not meet. It is no fault."""
NOT_FINITE = Stored("inf", Origin(Location(), "any"))
"""The row that marks a launch in which a stored float was not finite, perhaps on purpose. It is no fault either."""


class Launched(NamedTuple):
    """The facts of one launch that turn rows into faults."""

    arguments: Sequence[Argument | None]
    """By slot."""
    grid: tuple[int, int, int]
    shared_bytes: int
    dynamic_bytes: int = 0
    """The part of those that a `CheckedArray` with no size has."""


@dataclass(eq=False)
class FaultTable:
    """The meaning of each row, for one instrumented kernel."""

    pointers: Sequence[Pointer]

    def __post_init__(self) -> None:
        if len(self.pointers) > MOST_POINTERS:
            raise LaneprobeError(f"Sanitize takes kernels with at most {MOST_POINTERS} pointers")
        viewed = [slot for slot, pointer in enumerate(self.pointers) if pointer.is_view]
        places = range(2 * len(self.pointers), 2 * MOST_POINTERS - views.WORDS + 1, views.WORDS)
        self.views = dict(zip(viewed, places, strict=False))
        """For each slot that is checked against a view, the index of its first word in `bounds`."""
        self.rows: dict[Stray | Stored, int] = {}
        self.checks: list[Check] = []
        """Those that the kernel was built with."""
        self.written: set[int] = set()
        """The slots that the kernel has a store for."""
        self._stores: dict[tuple[Location, int | None], int] = {}

    @property
    def view_check(self) -> Check:
        has_all = len(self.views) == sum(pointer.is_view for pointer in self.pointers)
        return Check("views", only=None if has_all else f"of a kernel's first {len(self.views)} views")

    def bounds(self, launched: Launched) -> list[int]:
        """What the checks read: the start and the end of each slot, and then the words of the views."""
        arguments = launched.arguments
        words = [end for own in arguments for end in ((own.start, own.end) if own else (NOWHERE, EVERYWHERE))]
        for slot, place in self.views.items():
            view = (own := arguments[slot]) and own.view
            words += [0] * (place - len(words)) + (view or _ANY_ADDRESS).words
        return words

    def late_bounds(self, slots: int) -> list[Late]:
        """The bounds of the first slots, for a recipe. A native program has no views."""
        pairs = (
            (Late("start", slot, otherwise=NOWHERE), Late("end", slot, otherwise=EVERYWHERE)) for slot in range(slots)
        )
        return [word for pair in pairs for word in pair]

    def row(self, meaning: Stray | Stored) -> int:
        if len(self.rows) == MOST_ROWS and meaning not in self.rows:
            raise LaneprobeError(f"Sanitize takes kernels with at most {MOST_ROWS:,} possible faults")
        return self.rows.setdefault(meaning, len(self.rows))

    def store(self, location: Location, slots: Sequence[int]) -> int:
        """The number of a store, for a row's `STORE`."""
        return self._stores.setdefault((location, only_slot(slots)), len(self._stores))

    def has_untraced(self, rows: Sequence[Sequence[int]]) -> bool:
        return UNTRACED in self.rows and rows[self.rows[UNTRACED]][0] > 0

    def is_clean(self, rows: Sequence[Sequence[int]]) -> bool:
        """Whether they show no fault, in or out of the scope."""
        return not any(row[0] for meaning, row in zip(self.rows, rows, strict=False) if meaning != NOT_FINITE)

    def faults(self, rows: Sequence[Sequence[int]], launched: Launched) -> Iterator[Fault]:
        for meaning, (count, first, lowest, highest, *operands) in zip(self.rows, rows, strict=False):
            if count and meaning not in (UNTRACED, NOT_FINITE):
                lane, lowest = _lane(_complement(first), launched.grid), _complement(lowest)
                if isinstance(meaning, Stray):
                    yield _bad_access(meaning, count, lane, lowest - SIGN, highest - SIGN, launched)
                else:
                    location, slot = list(self._stores)[lowest]
                    cause = _cause(meaning.origin, operands, launched)
                    yield BadValue(meaning.kind, cause, location, count, lane, _argument(slot, launched))


def only_slot(slots: Sequence[int]) -> int | None:
    return slots[0] if len(slots) == 1 else None


def add_faults(results: Results, faults: Iterable[Fault], launched: Launched, selection: Selection) -> None:
    results.faults = [fault for fault in faults if selection.covers_any(fault.locations)]
    if not all(launched.arguments):
        results.partial = "; ".join(filter(None, (results.partial, _NO_BOUNDS)))


def _complement(word: int) -> int:
    return ~word % (1 << 64)


def _lane(number: int, grid: tuple[int, int, int]) -> Lane:
    block, thread = divmod(number, 1 << THREAD_BITS)
    return Lane((block % grid[0], block // grid[0] % grid[1], block // grid[0] // grid[1]), thread)


def _argument(slot: int | None, launched: Launched) -> Argument | None:
    return None if slot is None else launched.arguments[slot]


def _as_argument(array: CheckedArray, launched: Launched) -> Argument:
    size = launched.dynamic_bytes if array.size is None else array.size
    name, (dtype, element_size, _) = array.name or demangled(array.symbol).rpartition("::")[2], array.element
    return Argument(name, dtype, (size // element_size,), element_size, array.start, array.start, array.start + size)


def _bad_access(stray: Stray, count: int, lane: Lane, lowest: int, highest: int, launched: Launched) -> BadAccess:
    argument = _as_argument(stray.array, launched) if stray.array else _argument(stray.slot, launched)
    if argument and argument.dtype == "void":
        dtype, size, _ = stray.element
        argument = argument._replace(dtype=dtype, element_size=size, shape=(argument.shape[0] // size,))
    if argument and stray.array and stray.array.shape and prod(stray.array.shape) == argument.shape[0]:
        argument = argument._replace(shape=stray.array.shape)
    if argument:
        count = count if stray.array else -(-count // argument.element_size)
        lowest, highest = lowest - argument.address, highest - argument.address
    shared_bytes = launched.shared_bytes * (stray.site.operation.space == "lds")
    return BadAccess(stray.kind, stray.site, count, lane, lowest, highest, argument, shared_bytes)


def _cause(origin: Origin, words: Sequence[int], launched: Launched) -> Cause:
    if any(format.bits == 64 for format in origin.operands):
        patterns = list(words)
    else:
        patterns = [word >> shift & 0xFFFFFFFF for word in words for shift in (0, 32)]
    operands = tuple(format.number(pattern) for format, pattern in zip(origin.operands, patterns, strict=False))
    return Cause(origin.location, origin.operation, operands, origin.dtype, _argument(origin.slot, launched))
