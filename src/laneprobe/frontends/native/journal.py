"""Records the launches that a program made by its plans. `c/plans.h` writes them to a ring, the *journal*.

The helper reads it before each call that it answers, when it is idle, and once more after the program has ended. So
dispatches keep their order, and a crash loses none. Reading makes no call in the program.
"""

import ctypes
import struct
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

from laneprobe.engines.base import Launch
from laneprobe.engines.recipe import Area
from laneprobe.engines.sink import Grid
from laneprobe.frontends.native.allocations import Allocation, Allocations, History
from laneprobe.frontends.native.environment import C_FOLDER
from laneprobe.frontends.native.launch import NativeLaunch, Signature
from laneprobe.measurements.faults import Argument, EarlierLaunch
from laneprobe.measurements.mapped import mapped_words
from laneprobe.measurements.pages import Tensor
from laneprobe.session.repetition import Repetition
from laneprobe.session.session import Session
from laneprobe.toolchain.c_structs import read_header

C = read_header(C_FOLDER / "plan_layout.h")
RING_BYTES = 16 << 20
_HEADER_BYTES = ctypes.sizeof(C.Journal)
_ENTRY, _EXTENT = struct.Struct("2IQ6I"), struct.Struct("3Q")
_LAUNCHES_PER_BATCH = 1024

_Waiting = tuple[int, int, int, memoryview, Callable[[], Launch]]
"""A launch's place in the journal, and what its `Reader` takes."""


@dataclass(eq=False)
class FollowedPlan:
    """What the helper keeps of a plan."""

    launch: NativeLaunch
    """The one that it was made from."""
    repetition: Repetition
    signature: Signature
    """It has only what the journal holds."""
    argument_bytes: int
    constants: Sequence[Allocation] = ()
    """The variables whose addresses every launch gets."""
    area: Area | None = None
    area_bytes: int = 0
    is_for_known: bool = False
    like: int = 0
    """As in its recipe."""
    has_history: bool = False
    """Sanitize names the launch that had an allocation before."""
    waiting: deque[_Waiting] = field(default_factory=deque)
    """The launches whose results have not arrived. They share a stream, so they end in order."""

    def __post_init__(self) -> None:
        self.data_bytes = self.argument_bytes + _EXTENT.size * len(self.signature.words)
        """Of an entry's arguments and extents."""


@lru_cache(maxsize=1024)
def _allocations_in(extents: bytes) -> Sequence[Allocation]:
    return [Allocation(start, end, identity or None) for start, end, identity in _EXTENT.iter_unpack(extents)]


class JournaledLaunch(Launch):
    """A launch that has been made, with the allocations as they were then."""

    def __init__(self, plan: FollowedPlan, grid: Grid, shared_bytes: int, data: bytes, history: History) -> None:
        first, (parameters, _, _, values) = plan.launch, plan.signature
        super().__init__(first.kernel, grid, first.block, shared_bytes, first.stream, first.device, capture=0)
        self._plan, self._history = plan, history
        self._extents = [*_allocations_in(data[plan.argument_bytes :]), *plan.constants]
        self._values = [*(data[offset : offset + size] for offset, size in parameters), *values[len(parameters) :]]

    def code(self) -> Any:
        raise NotImplementedError

    def tensors(self) -> Iterator[Tensor]:
        return self._plan.launch.tensors_in(self._values, self._find)

    def bounds(self, dispatch: int, written: Iterable[int]) -> Sequence[Argument | None]:
        own = EarlierLaunch(self.kernel.name, dispatch)
        return Allocations(self._find, self._history).arguments(self._plan.signature.slots, self._values, own)

    def _find(self, address: int) -> Allocation | None:
        return next((extent for extent in self._extents if extent.start <= address < extent.end), None)


class Journal:
    def __init__(self, session: Session, allocations: Allocations) -> None:
        """Raises `OSError`."""
        self._session, self._recorder, self._allocations = session, session.recorder, allocations
        self.words = mapped_words(None, (_HEADER_BYTES + RING_BYTES) // 8)
        self.header, self._ring = C.Journal.from_buffer(self.words), self.words.data.cast("B")[_HEADER_BYTES:]
        self.header.ring_bytes, self._position = RING_BYTES, 0
        self.plans: dict[int, FollowedPlan] = {}
        self.first_with_key: dict[int, int] = {}
        """The first dispatch of each known key, by the number that the program gave that."""
        self._unfinished: dict[FollowedPlan, None] = {}

    def read(self) -> bool:
        """Records the new launches, and the results that have arrived. Gives whether there may soon be more."""
        self.header.is_closed = self._recorder.takes_turns()
        if (end := self.header.written) == self._position and not self._unfinished:
            self._record_posted()
            return False
        while True:
            self._read_launches(end)
            self._read_results()
            if self._position == end:
                return True

    def settle(self) -> None:
        """Once the GPUs have stopped: a launch whose results have not arrived will have none."""
        self.read()
        while self._unfinished:
            for plan in self._unfinished:
                plan.waiting.popleft()
            self._read_results()

    def _record_posted(self) -> None:
        # Only a call of the program's can stop it at a fault.
        if not self._session.settings.stop_at_fault:
            self._session.engine.record_posted()

    def _read_launches(self, end: int) -> None:
        """It runs for every launch, and has to keep up with the program."""
        ring, position, first_with_key = self._ring, self._position, self.first_with_key
        for _ in range(_LAUNCHES_PER_BATCH):
            if position == end:
                break
            start = position % RING_BYTES
            size, number, time_ns, x, y, z, shared_bytes, key, range_bytes = _ENTRY.unpack_from(ring, start)
            if number:
                plan, grid, data = self.plans[number], (x, y, z), start + _ENTRY.size
                first = first_with_key[key] if plan.is_for_known else 0
                dispatch = self._dispatch(plan, grid, time_ns, first)
                if key and not first:
                    first_with_key[key] = dispatch
                if range_bytes:
                    self._add_ranges(dispatch, bytes(ring[data + plan.data_bytes :][:range_bytes]))
                if plan.area:
                    arguments = bytes(ring[data : data + plan.data_bytes])
                    history = self._hand_over(plan, arguments, dispatch) if plan.has_history else ()
                    describe = partial(JournaledLaunch, plan, grid, shared_bytes, arguments, history)
                    area = ring[start + size - plan.area_bytes : start + size]
                    plan.waiting.append((position, dispatch, first, area, describe))
                    self._unfinished[plan] = None
            position += size
        self._position = position

    def _dispatch(self, plan: FollowedPlan, grid: Grid, time_ns: int, first: int) -> int:
        recorder, kernel, stand_in = self._recorder, plan.launch.kernel, plan.repetition.stand_in
        if plan.like:
            dispatch = recorder.again(plan.like, time_ns, kernel)
        elif first and not plan.area:
            dispatch = recorder.again(first, time_ns)
        elif stand_in and not (plan.repetition.note or plan.area):
            return recorder.repeat(kernel, grid, *stand_in, time_ns)
        else:
            dispatch = recorder.dispatch(kernel, grid, plan.repetition.note, time_ns)
        if stand_in:
            recorder.same_shape(dispatch, *stand_in)
        return dispatch

    def _add_ranges(self, dispatch: int, answer: bytes) -> None:
        self._recorder.ranges(dispatch, self._session.watch.position_in(answer).ranges)

    def _hand_over(self, plan: FollowedPlan, data: bytes, dispatch: int) -> History:
        own = EarlierLaunch(plan.launch.kernel.name, dispatch)
        return self._allocations.hand_over(_allocations_in(data[plan.argument_bytes :]), own)

    def _read_results(self) -> None:
        same = []
        for plan in self._unfinished:
            assert plan.area
            waiting, read = plan.waiting, plan.area.read
            while waiting:
                _, dispatch, first, area, describe = waiting[0]
                if (earlier := read(dispatch, first, area, describe)) is None:
                    break
                waiting.popleft()
                if earlier:
                    same.append((dispatch, earlier))
        self._recorder.same_results(same)
        self._record_posted()
        self._unfinished = {plan: None for plan in self._unfinished if plan.waiting}
        self.header.freed = min((plan.waiting[0][0] for plan in self._unfinished), default=self._position)
