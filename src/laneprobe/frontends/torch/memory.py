"""`torch.cuda`'s memory statistics on the emulator, counted from the storages that the program is given.

Temporaries inside one of PyTorch's operations are not seen. Nothing is cached, so reserved memory is allocated memory.
"""

import weakref
from collections import defaultdict
from typing import Any

_GRANULE = 512
"""PyTorch's caching allocator rounds each block up to it."""


class MemoryUse:
    def __init__(self) -> None:
        self.current = self.peak = 0
        self._sizes: dict[int, int] = {}

    def count(self, storage: Any) -> None:
        """Count a storage until it is freed. It may have been counted before, at another size."""
        key, size = id(storage), -(-storage.nbytes() // _GRANULE) * _GRANULE
        if key not in self._sizes:
            weakref.finalize(storage, self._release, key).atexit = False
        self.current += size - self._sizes.get(key, 0)
        self._sizes[key], self.peak = size, max(self.peak, self.current)

    def _release(self, key: int) -> None:
        self.current -= self._sizes.pop(key, 0)

    def _reset_peak(self, device: object = None) -> None:
        self.peak = self.current

    def _statistics(self, device: object = None) -> dict[str, int]:
        sizes = {"current": self.current, "peak": self.peak}
        kinds = "allocated", "active", "reserved"
        return defaultdict(int, {f"{kind}_bytes.all.{when}": size for kind in kinds for when, size in sizes.items()})

    def functions(self, total: int) -> dict[str, object]:
        """Those of `torch.cuda` and `torch.accelerator`, by name, for a GPU with `total` bytes."""
        resets = "reset_peak_memory_stats", "reset_max_memory_allocated", "reset_max_memory_cached"
        return {
            **{name: lambda device=None: self.current for name in ("memory_allocated", "memory_reserved")},
            **{name: lambda device=None: self.peak for name in ("max_memory_allocated", "max_memory_reserved")},
            **{name: lambda device=None: (total - self.current, total) for name in ("mem_get_info", "get_memory_info")},
            **dict.fromkeys(resets, self._reset_peak),
            "device_memory_used": lambda device=None: self.current,
            "memory_stats": self._statistics,
            "memory_summary": lambda *_, **__: f"{self.current:,} bytes allocated, {self.peak:,} at the peak",
        }


memory_use = MemoryUse()
