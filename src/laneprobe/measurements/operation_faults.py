"""What Sanitize finds in PyTorch's own operations, whose code it does not see."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from laneprobe.measurements.sites import Frame, Location

Outcome = Literal["kernel", "host", "nan", "finite", "end"]
"""A kernel passed a value on, the host read it, an infinity gave a NaN or a finite result, or nothing read it."""


class CallStack(NamedTuple):
    frames: tuple[Frame, ...] = ()
    """Python's, innermost first."""
    user_depth: int | None = None
    """The index of the innermost that is in no installed package, if there is one."""


class Call(NamedTuple):
    name: str
    """Such as `aten.div`."""
    stack: CallStack
    node: str = ""
    """The node of the backward pass that made the call, such as `DivBackward0`."""
    forward: CallStack = CallStack()
    """Where that node's forward operation was called."""


class Operand(NamedTuple):
    name: str
    """The parameter, with its position if that is a list. A result has only the position."""
    dtype: str
    shape: tuple[int, ...]
    positive_infinities: int = 0
    negative_infinities: int = 0


class Sequel(NamedTuple):
    """What became of a value."""

    outcome: Outcome
    call: Call | None = None
    load: Location | None = None


@dataclass(frozen=True)
class BadResult:
    """A result that held NaNs where no input did, or infinities where all inputs were finite."""

    kind: Literal["nan", "inf", "overflow"]
    call: Call
    inputs: tuple[Operand, ...]
    output: Operand
    count: int
    first: tuple[int, ...]
    """The index of the first in memory."""
    given: Operand | None = None
    """The input that did hold a NaN, which came from where nothing is checked."""
    is_given_infinity: bool = False
    """A number among the arguments was infinite."""
    sequel: Sequel | None = None

    @property
    def locations(self) -> list[Location]:
        return [Location(self.call.stack.frames), Location(self.call.forward.frames)]
