"""Work that fills the cache ahead of its use, on the cores that the program leaves free.

Nothing relies on it. Whoever needs a result asks the cache, which waits for one that is being made and else makes it.
"""

import atexit
import os
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from laneprobe.cores import usable_cores

_MOST_THREADS = 8


class _Workers:
    """Threads that end when there is no work. Unlike those of an executor, they do not keep the program from ending."""

    def __init__(self) -> None:
        self.reset()
        os.register_at_fork(after_in_child=self.reset)
        atexit.register(self._end)

    def reset(self) -> None:
        self._jobs: deque[Callable[[], object]] = deque()
        self._lock, self._threads, self._has_ended = threading.Lock(), 0, False
        self.tools: set[subprocess.Popen[bytes]] = set()

    def submit(self, job: Callable[[], object]) -> None:
        if not (most := min(usable_cores() - 1, _MOST_THREADS)):
            return
        with self._lock:
            self._jobs.append(job)
            if self._threads < most:
                with suppress(RuntimeError):
                    threading.Thread(target=self._work, daemon=True, name="laneprobe-build").start()
                    self._threads += 1

    def start_tool(self, command: Sequence[str], **options: Any) -> "subprocess.Popen[bytes]":
        with self._lock:
            if self._has_ended and threading.current_thread().daemon:
                raise SystemExit
            self.tools.add(tool := subprocess.Popen(command, **options))
            return tool

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._jobs:
                    self._threads -= 1
                    return
                job = self._jobs.popleft()
            # Whoever needs the result meets the same error, and reports it.
            with suppress(Exception):
                job()

    def _end(self) -> None:
        with self._lock:
            self._has_ended = True
            self._jobs.clear()
            for tool in list(self.tools):
                tool.kill()


_workers = _Workers()


def in_background(job: Callable[[], object]) -> None:
    """Jobs start in order. With one core they are dropped."""
    _workers.submit(job)


def run_tool(command: Sequence[str], check: bool = False, **options: Any) -> None:
    """As `subprocess.run`, for a tool that must neither outlive the program nor hold on to its output."""
    options = {"stdout": subprocess.DEVNULL, **options, "close_fds": True}
    with _workers.start_tool(command, **options) as tool:
        try:
            tool.wait()
        finally:
            tool.kill()
            _workers.tools.discard(tool)
    if check and tool.returncode:
        raise subprocess.CalledProcessError(tool.returncode, command)
