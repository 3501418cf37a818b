"""The entry point: picks the command, and turns known errors into one line and an exit status."""

import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import TextIO

from laneprobe import asan
from laneprobe.cli.options import SUBCOMMANDS, parse
from laneprobe.errors import LaneprobeError, UsageError, say

_SET_ASIDE = "LANEPROBE_PROGRAM_PRELOAD"


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:
        _leave_asan_to_the_program()
        _open_closed_streams()
    words = list(sys.argv[1:] if arguments is None else arguments)
    if arguments is None and os.path.basename(sys.argv[0]) == "omniprobe":
        words.insert(0, "omniprobe")
    name = words.pop(0) if words and words[0] in SUBCOMMANDS else "run"
    try:
        options = parse(name, words)
        # Each command is imported only when it is chosen, so that `--help` answers at once.
        status: int = import_module(f"laneprobe.cli.{name}").execute(options)
    except LaneprobeError as error:
        say(str(error))
        status = 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt as interrupt:
        status = -getattr(interrupt, "number", signal.SIGINT)
    except SystemExit as request:
        if request.code:
            raise
        # As after --help, whose text may still fail to be written.
        status = 0
    except BrokenPipeError:
        status = -signal.SIGPIPE
    if (failure := _flush(sys.stdout)) and not isinstance(failure, BrokenPipeError):
        say(f"cannot write to stdout: {failure.strerror}")
        status = status or 1
    _flush(sys.stderr)
    return status if status >= 0 else _end_by_signal(-status)


def _open_closed_streams() -> None:
    """Replaces a closed stdout or stderr with one whose writes fail. The program still finds it closed."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDONLY), "w"))


def _flush(stream: TextIO) -> OSError | None:
    """Flushes a stream, and drops what cannot be written. Python would try again at exit, and end with status 120."""
    try:
        stream.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return error
    return None


def _leave_asan_to_the_program() -> None:
    """Starts this process again without ASAN's runtime, if that is preloaded. The program still gets it."""
    if _SET_ASIDE in os.environ:
        os.environ["LD_PRELOAD"] = os.environ.pop(_SET_ASIDE)
    elif any(map(asan.is_runtime, asan.preloads())) and not asan.checks_own_c():
        others = ":".join(library for library in asan.preloads() if not asan.is_runtime(library))
        variables = os.environ | {"LD_PRELOAD": others, _SET_ASIDE: os.environ["LD_PRELOAD"]}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], variables)


def _end_by_signal(number: int) -> int:
    """End as the program did, so that whoever waits for us sees the same signal."""
    import resource

    from laneprobe.toolchain.cache import remove_temporary_cache

    remove_temporary_cache()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
    os.kill(os.getpid(), number)
    return 128 + number
