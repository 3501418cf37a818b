"""A private copy of a GPU's memory, which is fetched a page at a time as a kernel reaches it."""

from collections.abc import Iterable

import numpy as np

from laneprobe.engines.emulator.memory import AddressSpace
from laneprobe.engines.gpu.device import Device
from laneprobe.engines.host_launch import Region

PAGE_BYTES, _MOST_PAGES = 1 << 19, 256


class BudgetSpent(Exception):
    """A replay has done as much work, or copied as much memory, as it may."""


class Snapshot(AddressSpace):
    """It has the device's addresses, so pointers that lie in memory work. The GPU must not run the launch meanwhile."""

    def __init__(self, device: Device, own: Iterable[Region], storages: Iterable[range] = ()) -> None:
        """`own` is memory that the launch has in this process. The runtime need not know the arguments' `storages`."""
        super().__init__(own)
        self._device, self._storages, self._pages = device, list(storages), 0

    def find_more(self, missed: int) -> bool:
        """Fetches the page of an address. If that is here, the access runs over its end, so it gains the next."""
        before = next((region for region in self.regions if region.start <= missed < region.end), None)
        if not (span := self._page_at(before.end if before else missed)):
            return self._join(before) if before else False
        if self._pages == _MOST_PAGES:
            raise BudgetSpent
        data = np.frombuffer(self._device.copy_out(span.start, len(span)), np.uint8).copy()
        self.add([Region("", span.start, data, placed_at=span.start)])
        self._pages += 1
        return True

    def _page_at(self, address: int) -> range | None:
        """As much of an address's page as lies in its allocation, and in no region. None if the address does not."""
        if any(region.start <= address < region.end for region in self.regions):
            return None
        known = self._device.allocation_around(address % (1 << 64)) or range(0), *self._storages
        if not (allocation := next((span for span in known if address in span), None)):
            return None
        first = address - address % PAGE_BYTES
        ends = (region.end for region in self.regions if region.end <= address)
        starts = (region.start for region in self.regions if region.start > address)
        return range(max(first, allocation.start, *ends), min(first + PAGE_BYTES, allocation.stop, *starts))

    def _join(self, first: Region) -> bool:
        """Makes one region of this and the one that starts at its end, if any does."""
        if not (second := next((region for region in self.regions if region.start == first.end), None)):
            return False
        whole = Region("", first.start, np.concatenate([first.data, second.data]), placed_at=first.start)
        self.regions = [region for region in self.regions if region not in (first, second)]
        self.add([whole])
        return True
