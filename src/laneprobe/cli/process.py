"""Runs the program as if laneprobe were not between it and the shell."""

import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence

from laneprobe.errors import UsageError

_FORWARDED = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
}
_SENT_BY_KERNEL = 0x80


def check_command(command: Sequence[str]) -> None:
    name = command[0]
    if shutil.which(name) is None:
        hint = f"; to run a script, use -- python {name}" if name.endswith(".py") else ""
        exists = os.path.exists(name) and ("/" in name or name.endswith(".py"))
        cause = "it cannot be executed" if exists else "command not found"
        raise UsageError(f"cannot run {name!r}: {cause}{hint}")


def run_program(command: Sequence[str], variables: Mapping[str, str], started: Callable[[], None]) -> int:
    """Gives its exit status, or minus the signal that ended it. It inherits every open file, stdin among them.

    Threads that `started` starts leave those signals to this one.
    """
    awaited = {*_FORWARDED, signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    try:
        try:
            child = subprocess.Popen(
                command,
                env={**os.environ, **variables},
                close_fds=False,
                preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, mask),
            )
        except OSError as error:
            raise UsageError(f"cannot run {command[0]!r}: {error.strerror}") from None
        started()
        while child.poll() is None:
            sent = signal.sigtimedwait(awaited, 1)
            # The terminal signals the whole process group, so the program has had those already.
            if (
                sent
                and sent.si_signo != signal.SIGCHLD
                and sent.si_code != _SENT_BY_KERNEL
                and sent.si_pid != child.pid
            ):
                child.send_signal(sent.si_signo)
        return child.returncode
    finally:
        # A signal that ended the program must not also cut the report short.
        while signal.sigtimedwait(awaited, 0):
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
