"""The functions that the driver gives every module: `vprintf`, `__assertfail`, `malloc` and `free`."""

import ctypes
import re
import sys
from collections.abc import Callable
from functools import cached_property

import numpy as np

from laneprobe.engines.emulator.c_bridge import RegionTable
from laneprobe.engines.emulator.launch import LaunchContext
from laneprobe.engines.emulator.printf import formatted
from laneprobe.engines.emulator.ptx.heap import Heap, existing_heap
from laneprobe.engines.emulator.ptx.layout import C
from laneprobe.engines.emulator.ptx.program import Program
from laneprobe.engines.emulator.ptx.registers import FRAME
from laneprobe.engines.events import model_event
from laneprobe.engines.kernel_faults import FailedAssertion, IllegalAddress
from laneprobe.toolchain.c_structs import Struct

_LANES = 32
_AS_TEXT = re.compile(rb"%%|%(?=[zjt])")
"""The driver knows none of these sizes, and prints `%zu` as it stands."""


def frame_of(warp: Struct, lane: int) -> int:
    """Where the frame of a lane's current function starts in its local memory."""
    return ctypes.c_uint32.from_address(warp.registers + FRAME + 4 * lane).value


class _Caller:
    """One lane at a call."""

    def __init__(self, warp: Struct, lane: int, passed: list[int], find: Callable[[int, int], int]) -> None:
        """`passed` has the place and the size of the result and of each argument. `find` resolves an address."""
        self.warp, self.lane, self._find = warp, lane, find
        start = warp.local + lane * C.Launch.from_address(warp.launch).stack_bytes + frame_of(warp, lane)
        self._slots = [(start + place, size) for place, size in zip(passed[::2], passed[1::2], strict=True)]

    def arguments(self, count: int) -> list[int]:
        return [int.from_bytes(ctypes.string_at(*slot), "little") for slot in self._slots[-count:]]

    def give_back(self, value: int, arguments: int) -> None:
        for address, size in self._slots[:-arguments]:
            ctypes.memmove(address, value.to_bytes(max(size, 8), "little", signed=True), size)

    def read(self, address: int, size: int) -> bytes:
        return ctypes.string_at(self._find(address, size), size)

    def string(self, address: int) -> bytes:
        text = bytearray()
        while (byte := self.read(address + len(text), 1)) != b"\0":
            text += byte
        return bytes(text)


class SystemCalls:
    def __init__(self, program: Program, context: LaunchContext, regions: RegionTable) -> None:
        self._program, self._context, self._regions = program, context, regions

    def serve(self, warp: Struct, place: int, lanes: int) -> None:
        """Does the call at this op for each of the lanes."""
        number, *passed = (operand for operand in self._program.steps[place].operands if isinstance(operand, int))
        call = (self._print, self._fail, self._allocate, self._free)[number]
        if self._context.progress:
            self._context.progress.clear()
        callers = [_Caller(warp, lane, passed, self._finder(warp, lane)) for lane in range(_LANES) if lanes >> lane & 1]
        reasons = [call(caller) for caller in callers]
        if reasons[0]:
            raise FailedAssertion(reasons[0], lane=callers[0].lane)

    def find_more(self, address: int) -> bool:
        """Adds the memory in which an address that missed may lie. False if there is none left to add."""
        is_in_heap = "_heap" not in vars(self) and any(heap.start <= address < heap.end for heap in existing_heap())
        has_found = bool(self._heap) if is_in_heap else self._context.memory.find_more(address)
        self._regions.refresh()
        return has_found

    @cached_property
    def _heap(self) -> Heap:
        heap = Heap(self._context.memory)
        self._regions.refresh()
        return heap

    def _finder(self, warp: Struct, lane: int) -> Callable[[int, int], int]:
        resolve = self._program.core.host_pointer
        resolve.restype, resolve.argtypes = ctypes.c_void_p, [ctypes.c_void_p, ctypes.c_int, *[ctypes.c_uint64] * 2]

        def find(address: int, size: int) -> int:
            while not (pointer := resolve(ctypes.addressof(warp), lane, address, size)):
                if not self.find_more(address):
                    raise IllegalAddress(f"printf or assert reads {self._context.memory.describe(address)}", lane=lane)
            return int(pointer)

        return find

    def _print(self, caller: _Caller) -> None:
        """The values lie one after another, each aligned to its size. The result is how many there were."""
        pattern, position = caller.arguments(2)
        count = 0

        def take(size: int) -> bytes:
            nonlocal position, count
            position, count = position + -position % size + size, count + 1
            return caller.read(position - size, size)

        def take_string() -> bytes:
            address = int.from_bytes(take(8), "little")
            return caller.string(address) if address else b"(null)"

        text = formatted(_AS_TEXT.sub(b"%%", caller.string(pattern)), take, take_string) if pattern else b""
        if self._context.shows_message():
            sys.stdout.write(text.decode(errors="replace"))
        caller.give_back(count if pattern else -1, 2)

    def _fail(self, caller: _Caller) -> str:
        *addresses, line, function_address, _ = caller.arguments(5)
        condition, file, function = (
            caller.string(at).decode(errors="replace") for at in (*addresses, function_address)
        )
        ids = C.Launch.from_address(caller.warp.launch).thread_ids + 4 * (3 * _LANES * caller.warp.index + caller.lane)
        thread = (ctypes.c_uint32.from_address(ids + 4 * _LANES * axis).value for axis in range(3))
        who = f"block: [{','.join(map(str, caller.warp.origin.block))}], thread: [{','.join(map(str, thread))}]"
        if self._context.shows_message():
            sys.stderr.write(f"{file}:{line}: {function}: {who} Assertion `{condition}` failed.\n")
        return f"the assertion `{condition}` failed"

    def _allocate(self, caller: _Caller) -> None:
        caller.give_back(self._heap.allocate(*caller.arguments(1)), 1)

    def _free(self, caller: _Caller) -> None:
        (address,) = caller.arguments(1)
        if not address:
            return
        if not (size := self._heap.free(address)):
            raise IllegalAddress(
                "free was given memory that malloc did not give, or that is already free", lane=caller.lane
            )
        if events := self._context.events:
            origin, start = caller.warp.origin, np.array([self._context.memory.device_address(address)])
            origins = np.array([*origin.block, origin.wave])[:, None]
            events.add(model_event(C.FREE_EVENT, width=size), origins, np.arange(_LANES)[None] == 0, addresses=start)
