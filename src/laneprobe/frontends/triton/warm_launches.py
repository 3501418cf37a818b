"""Launches that skip the session, because an earlier one with the same key has shown what to do.

A *warm launch* looks its key up, takes a dispatch number and starts a function. The key is read from the launch's
Python values, and tells apart at least what the engine's own key does. This runs for nearly every launch of a training
step, where each microsecond shows.
"""

import os
import struct
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from numbers import Integral
from operator import index
from typing import Any, NamedTuple
from weakref import WeakSet

from laneprobe import notes
from laneprobe.engines.base import TICKET_MASK, InstrumentedKernel, Launch, ScreenedLaunch
from laneprobe.errors import LaneprobeError
from laneprobe.frontends.torch.values.link import Link
from laneprobe.frontends.triton.tensor_arguments import Pointers
from laneprobe.frontends.triton.tensor_layouts import LayoutReader, Tensors
from laneprobe.measurements.metrics import Metrics
from laneprobe.recording.recorder import Recorder
from laneprobe.session.modes import mode
from laneprobe.session.session import Session

_MOST_KEYS = 1024
_PER_THREAD_STREAM = 2
"""In CUDA and in HIP, it is another stream in each thread."""
_TERMS = {"*": "values[{:d}].data_ptr() & {:d}", "f": "bytes_of(values[{:d}])"}
_TERMS |= dict.fromkeys("iu", "index(values[{:d}]) & {:d}")
"""A parameter's part of the key, by the first letter of its type."""

Values = tuple[Any, ...]
Where = tuple[int, int, int, int]
"""The grid and the stream, as Triton gave them."""
Start = Callable[[int, Values], None]
"""Starts one function on one grid and stream, given its workspace and the launch's values."""


class _Entry(NamedTuple):
    number: Callable[[], int]
    """Records a launch, and gives its dispatch."""
    start: Start
    run: Callable[[Start, Values, int, Any], None] | None = None
    """Takes the dispatch and the tensors too. Without it, the kernel needs only to be started."""


def argument_reader(
    signature: Mapping[str, Any], encode: Callable[[Values], Sequence[bytes]], masks: Mapping[int, int]
) -> Callable[[Values], list[Hashable]]:
    """Makes what reads the bits that matter from a launch's values. `encode` gives the parameters' bytes, slowly."""
    parameters = [(at, kind) for at, kind in enumerate(signature.values()) if kind != "constexpr"]
    if not masks:
        return lambda values: []
    if any(not isinstance(kind, str) or kind.startswith("tensordesc") for _, kind in parameters):

        def read_encoded(values: Values) -> list[Hashable]:
            encoded = encode(values)
            return [int.from_bytes(encoded[number], "little") & mask for number, mask in masks.items()]

        return read_encoded
    wanted = [(*parameters[number], mask) for number, mask in masks.items()]
    # Written out as one expression, it takes half the time of a loop.
    terms = (_TERMS.get(kind[0], _TERMS["f"]).format(at, mask) for at, kind, mask in wanted)
    read: Callable[[Values], list[Hashable]] = eval(
        f"lambda values: [{', '.join(terms)}]", {"index": index, "bytes_of": struct.Struct("d").pack}
    )
    return read


class _Table(NamedTuple):
    """Its parts change together, as another thread may be between reading a key and looking it up."""

    masks: Mapping[int, int]
    read: Callable[[Values], list[Hashable]]
    entries: dict[Hashable, _Entry]


class WarmLaunches:
    """Those of one compiled kernel. Any thread may use it."""

    def __init__(
        self,
        session: Session,
        signature: Mapping[str, Any],
        encode: Callable[[Values], Sequence[bytes]],
        pointers: Pointers,
    ) -> None:
        self._session, self._ranges_matter = session, session.watch.matters
        self._reader_for = partial(argument_reader, signature, encode)
        self._layouts = LayoutReader(pointers, Link.observer) if Link.observer else None
        self._table: _Table | None = None
        _all.add(self)

    def forget(self) -> None:
        self._table = None

    def run(self, where: Where, values: Values) -> bool:
        """Runs the launch if it is warm, and says whether it was."""
        if not (table := self._table) or mode.trial:
            return False
        try:
            key = table.read(values)
            tensors = self._layouts and self._layouts.read(values, key)
            number, start, run = table.entries[(where, *key)]
        except Exception:
            # The key is new, or a value is not what it was. The session takes both.
            return False
        session, ranges = self._session, None
        if where[3] and session.engine.is_capturing(where[3]):
            return False
        if self._ranges_matter.value:
            ranges, left_out = session.watch.position()
            if left_out:
                return False
        dispatch = number()
        if ranges:
            session.recorder.ranges(dispatch, ranges)
        try:
            if run:
                run(start, values, dispatch, tensors)
            else:
                start(0, values)
        except LaneprobeError as error:
            session.recorder.withdraw(dispatch, notes.RESULTS_LOST.format(error))
        except Exception as error:
            session.recorder.withdraw(dispatch, notes.NOT_RUN.format(error))
            raise
        return True

    def learn(
        self, launch: Launch, kernel: InstrumentedKernel, where: Where, values: Values, starter: Callable[[int], Start]
    ) -> None:
        """Keeps what a measured launch has shown. `starter` takes a function, or 0 for the program's own."""
        # Performance and --dispatches have to see each launch. The other filters judge a key's launches alike.
        if self._session.shapes.is_wanted or self._session.settings.dispatches != "all" or mode.trial:
            return
        # A tensor that stands for a number can change in place.
        is_constant = all(isinstance(number, Integral) for number in where[:3])
        if launch.capture or launch.stream == _PER_THREAD_STREAM or not is_constant:
            return
        if not (entry := self._entry(launch, kernel, starter)):
            return
        proved, table = launch.screened or kernel.known, self._table
        masks = {} if proved is None else proved.masks
        try:
            if not table or table.masks != masks or len(table.entries) >= _MOST_KEYS:
                table = _Table(masks, self._reader_for(masks), {})
            key = table.read(values)
            if self._layouts:
                self._layouts.read(values, key)
        except (AttributeError, IndexError, TypeError):
            # An argument is no tensor of PyTorch's, or one of Triton's hidden parameters matters.
            return
        table.entries[(where, *key)], self._table = entry, table

    def _entry(self, launch: Launch, kernel: InstrumentedKernel, starter: Callable[[int], Start]) -> _Entry | None:
        recorder = self._session.recorder
        if Metrics.FAULTS in self._session.metrics:
            screened, layouts = launch.screened, self._layouts
            return _screened_entry(launch, screened, layouts, recorder, starter) if screened and layouts else None
        if (known := launch.known) and not known.function:
            return _Entry(recorder.follower(known.first), starter(0))
        if path := kernel.fast_path(launch):
            run = path.run
            return _Entry(
                recorder.dispatcher(launch.kernel, launch.grid),
                starter(path.function),
                lambda start, values, dispatch, _: run(dispatch, lambda workspace: start(workspace, values)),
            )
        return None


def _screened_entry(
    launch: Launch, screened: ScreenedLaunch, layouts: LayoutReader, recorder: Recorder, starter: Callable[[int], Start]
) -> _Entry:
    word, expect = screened.word, screened.expect
    note = layouts.noter([*filter(None, screened.arguments)], screened.written)

    def run(start: Start, values: Values, dispatch: int, tensors: Tensors) -> None:
        expect(ticket := dispatch & TICKET_MASK, dispatch, note(dispatch, tensors))
        start(word + ticket, values)

    number, start = partial(recorder.again, screened.like, 0, launch.kernel), starter(screened.function)
    if not (check := screened.check):
        return _Entry(number, start, run)
    follow = starter(screened.follower)

    def run_both(start: Start, values: Values, dispatch: int, tensors: Tensors) -> None:
        def start_both(workspace: int) -> None:
            start(word, values)
            follow(workspace, values)

        check(dispatch, note(dispatch, tensors)(), start_both)

    return _Entry(number, start, run_both)


_all = WeakSet[WarmLaunches]()


def _forget_all() -> None:
    """A forked process has a shard of its own."""
    for launches in _all:
        launches.forget()


os.register_at_fork(after_in_child=_forget_all)
