"""What Sanitize finds in one launch. An engine gives one record for all the lanes that did the same at one place."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from laneprobe.measurements.sites import Location, Site
from laneprobe.measurements.views import View

POISON = 0x7FF57FF5
"""Each word of a fresh tensor, when reads of unwritten memory are looked for. It is a NaN at 16, 32 and 64 bits."""

AccessKind = Literal["out-of-bounds", "outside-view", "misaligned", "uninitialized"]
ValueKind = Literal["nan", "inf"]


class Fault(Protocol):
    """A record of any kind. A module of `analyzers/faults` turns each class of them into the profile's facts."""

    @property
    def locations(self) -> Sequence[Location]:
        """Those by which a scope may name it."""


class EarlierLaunch(NamedTuple):
    kernel: str
    dispatch: int


class Writer(NamedTuple):
    """A launch, and its store to one of its arguments."""

    kernel: str
    dispatch: int
    store: Location


class Pointer(NamedTuple):
    """A parameter of a kernel. Its place among the kernel's pointers is its slot."""

    dtype: str
    element_size: int
    is_view: bool = False
    """A launch has passed a part of a storage for it, so the code checks it against a view."""

    @property
    def is_untyped(self) -> bool:
        return self.dtype == "void"


class Argument(NamedTuple):
    """A tensor argument, as it was at the launch."""

    name: str
    dtype: str
    """PyTorch's name, such as `bfloat16`."""
    shape: tuple[int, ...]
    element_size: int
    address: int
    """Of its first element."""
    start: int
    end: int
    """Those two bound its storage, which is what it may reach."""
    writer: EarlierLaunch | None = None
    """The launch that last wrote to that storage, if that is known."""
    previous: EarlierLaunch | None = None
    """The checked launch before this one that was given that storage."""
    strides: tuple[int, ...] | None = None
    """In elements, if it is a tensor that is not contiguous."""
    may_wrap: bool = True
    """False if the kernel is known to compute no offset into it with a 32-bit multiplication."""
    view: View | None = None
    """What it may reach, if that is less than its storage."""
    siblings: tuple[tuple[str, View], ...] = ()
    """With a `view`, the launch's other tensors in that storage."""
    left_by: Writer | None = None
    """Under `--uninitialized`: the launch that left unwritten whatever in it is so."""

    @property
    def is_untyped(self) -> bool:
        """A native program's pointer to `void` or to a mixed structure, where any word may be a float."""
        return self.dtype.startswith(("void", "struct"))


class Lane(NamedTuple):
    block: tuple[int, int, int]
    thread: int
    """Its number in the block."""


@dataclass(frozen=True)
class BadAccess:
    kind: AccessKind
    site: Site
    count: int
    """One for each element that a lane should not have touched, or with no argument for each lane."""
    first: Lane
    """The lowest thread of the first block, in the order of the grid."""
    lowest: int
    highest: int
    """The first and last such byte: from the argument's `address`, from the start of shared memory, or else from 0."""
    argument: Argument | None = None
    """The one that the address was derived from."""
    shared_bytes: int = 0
    """For shared memory: how much the block has."""

    @property
    def locations(self) -> Sequence[Location]:
        return (self.site.location,)


class Cause(NamedTuple):
    """Where a NaN or an infinity began."""

    location: Location
    operation: str
    """`add`, `sub`, `mul`, `div`, `fma`, `cast`, `dot`, `load`, `constant`, `unknown`, or a function such as `log`."""
    operands: tuple[float, ...] = ()
    dtype: str = ""
    """Of the result."""
    argument: Argument | None = None
    """For a load: the one that held the value."""


@dataclass(frozen=True)
class BadValue:
    """NaNs, or infinities that were made from finite values, that reached global memory."""

    kind: ValueKind
    cause: Cause
    store: Location
    count: int
    """One for each element that a lane stored."""
    first: Lane
    argument: Argument | None = None
    """The one that was written."""

    @property
    def locations(self) -> Sequence[Location]:
        return self.cause.location, self.store


def apart_from_strays(detected: Sequence[Fault], found: Iterable[Fault]) -> list[Fault]:
    """The `detected` faults in which no stray access has a part, as that met what it never meant to."""
    strays = {place for fault in (*found, *detected) if _is_stray(fault) for place in fault.locations}
    return [fault for fault in detected if _is_stray(fault) or strays.isdisjoint(fault.locations)]


def _is_stray(fault: Fault) -> bool:
    return isinstance(fault, BadAccess) and fault.kind in ("out-of-bounds", "misaligned")
