"""Under `--uninitialized`: the storages that may still hold the fill, and the launches that stored to them.

It does not import PyTorch, which a Triton program need not have.
"""

from ctypes import c_int
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, WeakSet

from laneprobe.measurements.faults import Argument, Writer
from laneprobe.measurements.unwritten import Elements, UnwrittenOutput

if TYPE_CHECKING:
    from laneprobe.session.session import Session

_MOST_OUTPUTS = 1024


@dataclass
class Output:
    """A tensor that a launch had a store for."""

    writer: Writer
    argument: Argument
    dtype: Any
    """PyTorch's."""
    session: "Session"
    is_reported: bool = False


@dataclass
class Trail:
    """An output's unwritten elements, on their way through PyTorch's operations."""

    output: Output
    elements: Elements
    fault: UnwrittenOutput | None = None
    """It is made by the first operation that computes with them."""
    is_discarded: bool = False
    """The program went on with a part of that result which did not depend on them."""


@dataclass
class Watch:
    outputs: dict[object, Output] = field(default_factory=dict)
    """The latest for each view of the storage, oldest first."""
    trail: Trail | None = None
    """If an operation has brought unwritten elements into this storage."""


filled: WeakSet[Any] = WeakSet()
"""The storages that were filled, until one is seen to have none of the fill left."""
watched: WeakKeyDictionary[Any, Watch] = WeakKeyDictionary()
"""Those of them that a kernel has stored to, and the storages that PyTorch derived from those."""
is_any_watched = c_int(0)
"""While it is 0, the observer of operations need not call Python."""


def note_output(storage: Any, output: Output) -> None:
    if storage in filled:
        outputs, argument = watched.setdefault(storage, Watch()).outputs, output.argument
        view = argument.address, argument.shape, argument.strides
        outputs.pop(view, None)
        outputs[view], is_any_watched.value = output, 1
        if len(outputs) > _MOST_OUTPUTS:
            del outputs[next(iter(outputs))]


def note_input(storage: Any) -> Writer | None:
    """A kernel is given the storage, and checks its own reads. Gives the launch that left any of it unwritten."""
    if (watch := watched.get(storage)) is None:
        return None
    if watch.trail:
        watch.trail.is_discarded |= watch.trail.fault is not None
    output = watch.trail.output if watch.trail else next(reversed(watch.outputs.values()))
    return output.writer
