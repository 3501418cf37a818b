"""Runs the program as if laneprobe were not between it and the shell, and finds what it leaves running."""

import ctypes
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from laneprobe.errors import UsageError
from laneprobe.run import signals

_POLL_SECONDS = 0.1
_PR_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 5
"""Long enough for the workers and helpers that end because the program has. PyTorch's take up to 2."""


class ProgramExit(NamedTuple):
    """How the program ended."""

    status: int
    """The program's exit status, or minus the signal that ended it."""
    was_signalled: bool


def check_command(command: Sequence[str]) -> None:
    name = command[0]
    if shutil.which(name) is None:
        hint = f"; to run a script, use -- python {name}" if name.endswith(".py") else ""
        exists = os.path.exists(name) and ("/" in name or name.endswith(".py"))
        cause = "it cannot be executed" if exists else "command not found"
        raise UsageError(f"cannot run {name!r}: {cause}{hint}")


def run_program(
    command: Sequence[str],
    variables: Mapping[str, str],
    started: Callable[[], None] = lambda: None,
    meanwhile: Callable[[Collection[int]], object] = lambda children: None,
) -> ProgramExit:
    """Runs a command to its end.

    The program inherits every open file, stdin among them, and gets each signal once. Threads that `started` starts
    leave signals to this one. `meanwhile` is called often, with this call's children.
    """
    with signals.blocked() as mask:
        try:
            child = subprocess.Popen(
                command,
                env={**os.environ, **variables},
                close_fds=False,
                preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, mask),
            )
        except OSError as error:
            raise UsageError(f"cannot run {command[0]!r}: {error.strerror}") from None
        was_signalled = False
        with closing(signals.GroupSignalDetector()) as detector:
            started()
            while child.poll() is None:
                sent = signal.sigtimedwait(signals.AWAITED, _POLL_SECONDS)
                if sent and sent.si_signo in signals.FORWARDED:
                    was_signalled = True
                    has_it = detector.saw(sent.si_signo) and os.getpgid(child.pid) == os.getpgrp()
                    if not has_it and sent.si_pid != child.pid:
                        child.send_signal(sent.si_signo)
                meanwhile((child.pid, detector.pid))
        return ProgramExit(child.returncode, was_signalled)


class OrphanReaper:
    """Adopts orphans: until `close`, a descendant whose parent ends becomes a child of this process's main thread."""

    def __init__(self) -> None:
        self._earlier = _children()
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))

    def close(self) -> None:
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(0))

    def reap(self, own: Collection[int] = ()) -> list[int]:
        """Collects the orphans that have ended, and gives the rest. `own` are this process's own children."""
        while True:
            orphans = sorted(_children().difference(self._earlier, own))
            # One that has ended may have left children of its own since they were listed.
            if not [pid for pid in orphans if os.waitpid(pid, os.WNOHANG)[0]]:
                return orphans

    def survivors(self) -> list[str]:
        """Once the command has ended: waits a little, and names those that still run. Ctrl-C ends the wait."""
        deadline = time.monotonic() + _GRACE_SECONDS
        with suppress(KeyboardInterrupt):
            while self._launchers() and time.monotonic() < deadline:
                time.sleep(0.01)
        return self._launchers()

    def _launchers(self) -> list[str]:
        """A program that is killed may leave a `ptxas` that was working ahead for it, which launches nothing."""
        names = ((_read(f"/proc/{pid}/comm").strip(), pid) for pid in self.reap())
        return [f"{name} (process {pid})" for name, pid in names if not name.startswith("ptxas")]


def _children() -> set[int]:
    return set(map(int, _read("/proc/thread-self/children").split()))


def _read(path: str) -> str:
    with suppress(OSError):
        return Path(path).read_text(errors="replace")
    return ""
