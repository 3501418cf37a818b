"""Under Performance on the emulator: lists PyTorch's own operations on "cuda" tensors, each with a modelled time."""

import atexit
import os
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from laneprobe.frontends.patches import on_leaving
from laneprobe.frontends.ranges.watch import Watch
from laneprobe.frontends.torch import interception, operation_costs
from laneprobe.profiles import stored_records
from laneprobe.profiles.performance import LibraryKernel
from laneprobe.profiles.shards import ShardWriter
from laneprobe.session.modes import mode
from laneprobe.session.settings import Settings
from laneprobe.targets.names import find_target

_REASON = "PyTorch ran it on the CPU, and a GPU would run a library's kernel, whose code is not instrumented"
_SAVING_SECONDS = 5.0

_Key = tuple[str, str, tuple[str, ...]]
"""An operation, the backward node that called it, and its ranges."""


class OperationLog:
    def __init__(self, settings: Settings) -> None:
        interception.install()
        self._folder, self._target, self._watch = Path(settings.folder), find_target(settings.target), Watch(settings)
        self._is_open = True
        self._start()
        os.register_at_fork(after_in_child=self._start)
        atexit.register(self.close)
        on_leaving(self.close)

    def _start(self) -> None:
        self._lock, self._save_at = threading.Lock(), 0.0
        self._counts, self._times = Counter[_Key](), defaultdict[_Key, float](float)
        self._shard: ShardWriter | None = None

    def run(self, operator: Any, args: Any, kwargs: dict[str, Any], run: Callable[[], Any]) -> Any:
        """Runs an operation, and lists it."""
        result = run()
        with torch._C.DisableTorchFunction():
            self._add(operator, args, kwargs, result)
        return result

    def _add(self, operator: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        if getattr(result, "is_meta", False) or mode.uninstrumented or mode.trial:
            return
        names = (parameter.name for parameter in operator._schema.arguments)
        time_us = operation_costs.time_us(self._target, operator, dict(zip(names, args, strict=False)) | kwargs, result)
        ranges, left_out = self._watch.position()
        if time_us is None or left_out:
            return
        node = torch._C._current_autograd_node()
        key = f"aten::{operator._opname.replace('_for_cpu', '')}", node.name() if node else "", ranges
        with self._lock:
            self._counts[key] += 1
            self._times[key] += time_us
            if time.monotonic() > self._save_at:
                self._save()

    def _save(self) -> None:
        """Moves the sums to a shard, so that a crash loses little. Needs the lock held."""
        if self._counts and self._is_open:
            # The processes that `multiprocessing` forks do not run `atexit`.
            if not self._shard and (children := sys.modules.get("multiprocessing.util")):
                children.Finalize(None, self.close, exitpriority=-100)
            self._shard = self._shard or ShardWriter.of_this_process(self._folder)
            for key, count in self._counts.items():
                name, node, ranges = key
                caller = f"{name} in {node}" if node else name
                kernel = LibraryKernel(name, name, count, self._times[key], "model", _REASON, ranges, callers=(caller,))
                self._shard.add_library_kernel(stored_records.encode(kernel))
        self._counts.clear()
        self._times.clear()
        self._save_at = time.monotonic() + _SAVING_SECONDS

    def close(self) -> None:
        with self._lock:
            self._save()
            self._is_open = False
            if self._shard:
                self._shard.close()
