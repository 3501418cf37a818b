"""The heap of `malloc` and `free` in kernels. What one kernel allocates, any later one of the process may use.

Its records lie in its own region, so a launch that is undone also undoes its allocations. Blocks have a power of two
of granules. The table's word for a live block is that power plus one, and for a free one minus the next free block.
"""

import numpy as np

from laneprobe.engines.emulator.memory import AddressSpace
from laneprobe.engines.emulator.ptx.layout import aligned_bytes
from laneprobe.engines.host_launch import Region

_BYTES, _GRANULE = 1 << 29, 64
"""More than the GPU's 8 MiB, since a program may have raised that limit. Only the part that is used takes memory."""
_GRANULES = _BYTES // _GRANULE
_FIRST = 4 * _GRANULES // _GRANULE
"""The table fills the granules before this. Their own words hold the count of used ones, and each size's free list."""
_USED, _FREE_LISTS = 0, 1
_made: list[Region] = []


def existing_heap() -> list[Region]:
    """It is empty until a kernel has used the heap."""
    return _made


class Heap:
    def __init__(self, memory: AddressSpace) -> None:
        """Adds the heap to a launch's memory."""
        if not _made:
            data = aligned_bytes(_BYTES)
            _made.append(Region("the heap", data.ctypes.data, data))
        self._memory, self._region = memory, _made[0]
        self._table = self._region.data.view(np.int32)[:_GRANULES]
        memory.add(_made)

    def allocate(self, size: int) -> int:
        """The address, or 0 if there is no room."""
        power = (max(size - 1, 0) // _GRANULE).bit_length()
        if block := int(self._table[_FREE_LISTS + power]):
            self._set(_FREE_LISTS + power, -int(self._table[block]))
        elif (block := _FIRST + int(self._table[_USED])) + (1 << power) <= _GRANULES:
            self._set(_USED, block + (1 << power) - _FIRST)
        else:
            return 0
        self._set(block, power + 1)
        return self._region.start + block * _GRANULE

    def free(self, address: int) -> int:
        """The bytes that it frees, which are 0 if nothing is allocated at this address."""
        block, within = divmod(address - self._region.start, _GRANULE)
        if within or not _FIRST <= block < _GRANULES or (power := int(self._table[block]) - 1) < 0:
            return 0
        self._set(block, -int(self._table[_FREE_LISTS + power]))
        self._set(_FREE_LISTS + power, block)
        return _GRANULE << power

    def _set(self, word: int, value: int) -> None:
        self._memory.before_write(self._region, np.array([4 * word]), 4)
        self._table[word] = value
