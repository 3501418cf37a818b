"""Runs the program as if laneprobe were not between it and the shell."""

import os
import shutil
import signal
from collections.abc import Mapping, Sequence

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
# Python ignores these for itself, and the program must not inherit that.
_RESTORED = (signal.SIGPIPE, signal.SIGXFSZ)


def check_command(command: Sequence[str]) -> None:
    name = command[0]
    if shutil.which(name) is None:
        hint = f"; to run a script, use -- python {name}" if name.endswith(".py") else ""
        exists = os.path.exists(name) and ("/" in name or name.endswith(".py"))
        cause = "it cannot be executed" if exists else "command not found"
        raise UsageError(f"cannot run {name!r}: {cause}{hint}")


def run_program(command: Sequence[str], variables: Mapping[str, str]) -> int:
    """Gives its exit status, or minus the signal that ended it. It inherits every open file, stdin among them."""
    awaited = {*_FORWARDED, signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    try:
        try:
            child = os.posix_spawnp(
                command[0], command, {**os.environ, **variables}, setsigmask=mask, setsigdef=_RESTORED
            )
        except OSError as error:
            raise UsageError(f"cannot run {command[0]!r}: {error.strerror}") from None
        while True:
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended:
                return os.waitstatus_to_exitcode(status)
            sent = signal.sigtimedwait(awaited, 1)
            # The terminal signals the whole process group, so the program has had those already.
            if sent and sent.si_signo != signal.SIGCHLD and sent.si_code != _SENT_BY_KERNEL and sent.si_pid != child:
                os.kill(child, sent.si_signo)
    finally:
        # A signal that ended the program must not also cut the report short.
        while signal.sigtimedwait(awaited, 0):
            pass
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
