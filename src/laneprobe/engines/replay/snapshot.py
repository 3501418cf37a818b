"""A private copy of a GPU's memory, which is fetched a page at a time as a kernel reaches it."""

from collections.abc import Iterable

import numpy as np

from laneprobe.engines.emulator.memory import AddressSpace
from laneprobe.engines.gpu.device import Device
from laneprobe.engines.host_launch import Region

FIRST_PAGE_BYTES, _PAGES_PER_SIZE, _MOST_BYTES = 1 << 16, 32, 1 << 30
"""Pages double in size as more are fetched, so that a gather from a large table needs few."""


class BudgetSpent(Exception):
    """A replay has done as much work, or copied as much memory, as it may."""


class Snapshot(AddressSpace):
    """It has the device's addresses, so pointers that lie in memory work. The GPU must not run the launch meanwhile."""

    def __init__(self, device: Device, own: Iterable[Region], storages: Iterable[range] = ()) -> None:
        """`own` is memory that the launch has in this process. The runtime need not know the arguments' `storages`."""
        super().__init__(own)
        self._device, self._storages = device, list(storages)
        self._pages = self._bytes = 0

    def find_more(self, missed: int) -> bool:
        """Fetches the page of an address. If that is here, the access runs over its end, so it gains what follows."""
        before = self._holder(missed)
        address = before.end if before else missed
        if not (page := self._holder(address) or self._fetch(address)):
            return False
        start = min(page.start, missed)
        met = [region for region in self.regions if region.start < page.end and start < region.end]
        self.regions = [region for region in self.regions if region not in met]
        self.add([_joined(page, met)])
        return True

    def _holder(self, address: int) -> Region | None:
        return next((region for region in self.regions if region.start <= address < region.end), None)

    def _fetch(self, address: int) -> Region | None:
        """As much of an address's page as lies in its allocation, if it has one."""
        known = self._device.allocation_around(address % (1 << 64)) or range(0), *self._storages
        if not (allocation := next((span for span in known if address in span), None)):
            return None
        size = FIRST_PAGE_BYTES << self._pages // _PAGES_PER_SIZE
        start, end = max(address & -size, allocation.start), min((address & -size) + size, allocation.stop)
        self._pages, self._bytes = self._pages + 1, self._bytes + end - start
        if self._bytes > _MOST_BYTES:
            raise BudgetSpent
        data = np.require(np.frombuffer(self._device.copy_out(start, end - start), np.uint8), requirements="W")
        return Region("", start, data, placed_at=start)


def _joined(page: Region, earlier: list[Region]) -> Region:
    """One region for a page and those that it meets. The kernel may have written those, so their bytes stand."""
    start, end = min(part.start for part in (page, *earlier)), max(part.end for part in (page, *earlier))
    is_enclosing = (start, end) == (page.start, page.end)
    data = page.data if is_enclosing else np.empty(end - start, np.uint8)
    for part in earlier if is_enclosing else (page, *earlier):
        data[part.start - start : part.end - start] = part.data
    return Region("", start, data, placed_at=start)
