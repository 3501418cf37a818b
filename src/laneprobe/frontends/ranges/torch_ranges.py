"""PyTorch's part in ranges: `torch.cuda.nvtx` where no NVTX library carries it, and the threads of autograd."""

import sys
import threading
from collections.abc import Callable
from typing import Any

from laneprobe.frontends.patches import patch, replacing
from laneprobe.frontends.ranges.tracker import NVTX, Tracker, label_of, running_tracker


class _Thread(threading.local):
    is_waiting = False
    """Asking for the thread's id instead would be a system call at each launch."""


_own = _Thread()
_waiting: list[int] = []
"""The threads that are in `backward` or `grad`."""
waiting_listeners: list[Callable[[int], object]] = []
"""They are told the one thread that waits there, or 0."""


def stub_nvtx() -> None:
    """Replaces `torch.cuda.nvtx` on the emulator, where PyTorch may have been built with no NVTX."""

    def range_push(msg: str) -> int:
        return tracker.push(NVTX, label_of(msg)) if (tracker := running_tracker()) else 0

    def range_pop() -> int:
        return tracker.pop(NVTX) if (tracker := running_tracker()) else 0

    def range_start(msg: str) -> int:
        return tracker.start(NVTX, label_of(msg)) if (tracker := running_tracker()) else 0

    def range_end(range_id: int) -> None:
        if tracker := running_tracker():
            tracker.stop(NVTX, range_id)

    def mark(msg: str) -> None:
        if tracker := running_tracker():
            tracker.mark(label_of(msg))

    for function in (range_push, range_pop, range_start, range_end, mark):
        patch(sys.modules["torch"].cuda.nvtx, function.__name__, function)


def listen_to_nvtx() -> None:
    """Wraps `torch.cuda.nvtx` in a process that profiles itself, whose NVTX may have looked for a tool long ago."""
    module, numbers = sys.modules["torch"].cuda.nvtx, list[tuple[int, int]]()
    if module.range_push.__module__ == __name__:
        return

    def after(name: str, tell: Callable[[Tracker, Any, Any], object]) -> None:
        original = getattr(module, name)

        @replacing(module, name)
        def told(*arguments: Any, **named: Any) -> Any:
            result = original(*arguments, **named)
            if tracker := running_tracker():
                tell(tracker, next(iter((*arguments, *named.values())), None), result)
            return result

    def stop(tracker: Tracker, theirs: int, _: None) -> None:
        # With no tool, NVTX gives every range the same id, and the latest is the best guess.
        if pair := next((pair for pair in reversed(numbers) if pair[0] == theirs), None):
            numbers.remove(pair)
            tracker.stop(NVTX, pair[1])

    after("range_push", lambda tracker, label, _: tracker.push(NVTX, label_of(label)))
    after("range_pop", lambda tracker, *_: tracker.pop(NVTX))
    after("range_start", lambda tracker, label, theirs: numbers.append((theirs, tracker.start(NVTX, label_of(label)))))
    after("range_end", stop)
    after("mark", lambda tracker, label, _: tracker.mark(label_of(label)))


def follow_backward() -> None:
    """Gives autograd's launches the ranges of the thread that called `backward`, which waits meanwhile."""
    autograd = sys.modules["torch"].autograd
    if original := getattr(autograd, "_engine_run_backward", None):

        @replacing(autograd, "_engine_run_backward")
        def run_backward(*arguments: Any, **named: Any) -> Any:
            if _is_in_backward():
                return original(*arguments, **named)
            _waiting.append(thread := threading.get_native_id())
            _own.is_waiting = True
            _tell_waiting()
            try:
                return original(*arguments, **named)
            finally:
                _waiting.remove(thread)
                _own.is_waiting = False
                _tell_waiting()


def _tell_waiting() -> None:
    waiting = _waiting[:]
    for listener in waiting_listeners:
        listener(waiting[0] if len(waiting) == 1 else 0)


def _is_in_backward() -> bool:
    return bool(sys.modules["torch"]._C._current_graph_task_id() >= 0)


def served_thread() -> int:
    """The thread whose `backward` this one is running, or 0. With several at once, there is no telling."""
    waiting = _waiting[:]
    return waiting[0] if len(waiting) == 1 and _is_in_backward() and not _own.is_waiting else 0
