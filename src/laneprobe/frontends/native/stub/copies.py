"""Copies and fills. The addresses say where the memory is, so no call needs to."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from laneprobe.frontends.native.process import Process, window
from laneprobe.frontends.native.stub.calls import Part, Unsigned, api
from laneprobe.frontends.native.stub.heap import Heap, cells
from laneprobe.frontends.native.stub.layouts import Layout
from laneprobe.frontends.native.stub.reach import ReachableMemory
from laneprobe.frontends.native.stub.status import Refusal, Status, require
from laneprobe.measurements.host_copies import HostOverrun

_HOST = 1
NO_ARRAYS = "this kind of copy cannot name a texture's array under laneprobe"


class Box(NamedTuple):
    """Rows of bytes, in slices."""

    start: int
    pitch: int = 0
    rows: int = 0
    """From one slice to the next."""

    def moved(self, x: int, y: int, z: int) -> "Box":
        return self._replace(start=self.start and self.start + x + self.pitch * (y + self.rows * z))

    def end(self, width: int, height: int, depth: int) -> int:
        return self.moved(width, height - 1, depth - 1).start

    def starts(self, height: int, depth: int) -> Iterator[int]:
        return (self.moved(0, y, z).start for z in range(depth) for y in range(height))


def in_all_forms(*stems: str) -> list[str]:
    """The names of these functions in HIP and in CUDA, with a stream and without."""
    return [f"{start}{stem}{ending}" for start in ("hip", "cu") for stem in stems for ending in ("", "Async")]


class Overrun(Refusal):
    """A copy or a fill leaves its allocation."""

    def __init__(self, fault: HostOverrun) -> None:
        super().__init__(Status.InvalidValue)
        self.fault = fault


class Mover(ABC):
    """Does what a call comes down to. It is never given an empty box."""

    @abstractmethod
    def copy(self, to: Box, source: Box, width: int, height: int, depth: int) -> None: ...

    @abstractmethod
    def fill(self, box: Box, value: int, unit: int, count: int, height: int, depth: int) -> None:
        """Each row gets `count` values of `unit` bytes."""


class HeapMover(Mover):
    """For the emulator."""

    def __init__(self, process: Process, heap: Heap, reach: ReachableMemory) -> None:
        self._process, self._heap, self._reach = process, heap, reach

    def _is_shared(self, box: Box, width: int, height: int, depth: int, is_written: bool) -> bool:
        """Whether this process has those bytes too. Refuses any that leave their allocation."""
        if not self._heap.find(box.start) and not self._heap.is_reserved(box.start):
            return False
        allocation, end = self._heap.find(box.start) or self._heap.find(box.start - 1), box.end(width, height, depth)
        if allocation is None:
            raise Refusal(Status.InvalidValue)
        if allocation.kind == "registered":
            return False
        if allocation.is_freed or end > allocation.end:
            sizes = box.start - allocation.start, end - box.start, allocation.size
            raise Overrun(HostOverrun("write" if is_written else "read", *sizes, allocation.is_freed))
        if is_written:
            allocation.writer = None
        return True

    def copy(self, to: Box, source: Box, width: int, height: int, depth: int) -> None:
        has_goal = self._is_shared(to, width, height, depth, is_written=True)
        has_source = self._is_shared(source, width, height, depth, is_written=False)
        if to.pitch == source.pitch == width and (depth == 1 or to.rows == source.rows == height):
            width, height, depth = width * height * depth, 1, 1
        for goal, start in zip(to.starts(height, depth), source.starts(height, depth), strict=True):
            if has_goal and has_source:
                cells(goal, width)[:] = cells(start, width)
            elif has_goal:
                self._process.read_into(start, window(goal, width))
            else:
                self._process.write(goal, window(start, width) if has_source else self._process.read(start, width))

    def fill(self, box: Box, value: int, unit: int, count: int, height: int, depth: int) -> None:
        is_shared = self._is_shared(box, count * unit, height, depth, is_written=True)
        require(is_shared or self._heap.find(box.start) or self._reach.as_device(box.start))
        value &= (1 << 8 * unit) - 1
        for start in box.starts(height, depth):
            if is_shared:
                cells(start, count * unit).view(f"<u{unit}")[:] = value
            else:
                self._process.write(start, np.full(count, value, f"<u{unit}").tobytes())


class Copies(Part):
    if_pitch_is_short: int
    """The status for rows that are wider than their pitch."""
    array_type: int
    """The memory type of a texture's array."""

    def __init__(self, process: Process, mover: Mover) -> None:
        super().__init__(process)
        self._mover = mover

    def _require_valid(self, box: Box, width: int, rows: int) -> None:
        require(box.start)
        require(rows == 1 or width <= box.pitch, self.if_pitch_is_short)

    def _copy(self, to: Box, source: Box, width: int, height: int = 1, depth: int = 1) -> None:
        if width * height * depth:
            for box in (to, source):
                self._require_valid(box, width, height * depth)
            self._mover.copy(to, source, width, height, depth)

    def _fill(self, box: Box, value: int, unit: int, count: int, height: int = 1, depth: int = 1) -> None:
        if count * height * depth:
            self._require_valid(box, count * unit, height * depth)
            self._mover.fill(box, value, unit, count, height, depth)

    @api("cuMemcpy", "cuMemcpyAsync", *in_all_forms("MemcpyHtoD", "MemcpyDtoH", "MemcpyDtoD"))
    def copy(self, to: int, source: int, size: int) -> None:
        self._copy(Box(to), Box(source), size)

    def _copy_described(self, parameters: int, structure: Layout) -> None:
        given, boxes = self._structure(parameters, structure), []
        width, height, depth = given["WidthInBytes"], given["Height"], given.get("Depth", 1)
        for side in ("dst", "src"):
            corner = given[f"{side}XInBytes"], given[f"{side}Y"], given.get(f"{side}Z", 0)
            if (kind := given[f"{side}MemoryType"]) == self.array_type:
                boxes.append(self._in_array(given.get(f"{side}Array", 0), corner, (width, height, depth)))
                continue
            start = given[side + ("Host" if kind == _HOST else "Device")]
            boxes.append(
                Box(start, given[f"{side}Pitch"] or width, given.get(f"{side}Height") or height).moved(*corner)
            )
        self._copy(boxes[0], boxes[1], width, height, depth)

    def _in_array(self, handle: int, corner: Sequence[int], extent: Sequence[int]) -> Box:
        """A part of a texture's array, whose first axis counts bytes."""
        raise Refusal(Status.NotSupported, NO_ARRAYS)

    @api("hipMemset", "hipMemsetAsync", *in_all_forms("MemsetD8"))
    def fill(self, to: int, value: Unsigned, count: int) -> None:
        self._fill(Box(to), value, 1, count)

    @api(*in_all_forms("MemsetD16"))
    def fill_halves(self, to: int, value: Unsigned, count: int) -> None:
        self._fill(Box(to), value, 2, count)

    @api(*in_all_forms("MemsetD32"))
    def fill_words(self, to: int, value: Unsigned, count: int) -> None:
        self._fill(Box(to), value, 4, count)

    @api("hipMemset2D", "hipMemset2DAsync", *in_all_forms("MemsetD2D8"))
    def fill_rows(self, to: int, pitch: int, value: Unsigned, width: int, height: int) -> None:
        self._fill(Box(to, pitch), value, 1, width, height)

    @api(*in_all_forms("MemsetD2D16"))
    def fill_rows_of_halves(self, to: int, pitch: int, value: Unsigned, width: int, height: int) -> None:
        self._fill(Box(to, pitch), value, 2, width, height)

    @api(*in_all_forms("MemsetD2D32"))
    def fill_rows_of_words(self, to: int, pitch: int, value: Unsigned, width: int, height: int) -> None:
        self._fill(Box(to, pitch), value, 4, width, height)

    @api("hipStreamWriteValue32", "cuStreamWriteValue32")
    def write_word(self, stream: int, to: int, value: Unsigned) -> None:
        self._fill(Box(to), value, 4, 1)

    @api("hipStreamWriteValue64", "cuStreamWriteValue64")
    def write_long_word(self, stream: int, to: int, value: int) -> None:
        self._fill(Box(to), value, 8, 1)
