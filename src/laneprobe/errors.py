"""The errors that laneprobe explains in one line, and how it speaks to the user."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class LaneprobeError(Exception):
    """A failure whose message names the cause."""


class UsageError(LaneprobeError, ValueError):
    """Bad input: a flag, a file or an argument. The command exits with status 2."""


class DriverError(LaneprobeError):
    """A call of the CUDA driver or the HIP runtime failed."""


class StoppedAtFault(BaseException):
    """Raised by `--stop-at-fault`. Not an `Exception`, so that a program which retries on errors stops too."""

    __module__ = "laneprobe"

    def __reduce__(self) -> tuple[type[SystemExit], tuple[str]]:
        """A worker's parent may not be able to import laneprobe."""
        return SystemExit, (f"laneprobe: a worker was stopped at a fault: {self}",)


def check_choice(flag: str, value: str | None, choices: tuple[str, ...], command: str = "laneprobe") -> None:
    """Refuses an argument of the Python API in the words that the command has for its flag. None means the default."""
    if value is not None and value not in choices:
        listed = ", ".join(map(repr, choices))
        raise UsageError(f"argument {flag}: invalid choice: {value!r} (choose from {listed}) (see {command} --help)")


def cause_of(error: Exception) -> str:
    """The cause of an error as text, for a note. Neither a build nor a launch may fail because measuring does."""
    return str(error) if isinstance(error, LaneprobeError) else f"a fault of laneprobe's, {error!r}"


def printable(text: str) -> str:
    """The text with control characters spelled out, so that it stays on one line and cannot drive a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def say(message: str) -> None:
    """Write one line to stderr, where laneprobe's own messages go."""
    to_stderr(f"laneprobe: {message}")


@contextmanager
def saying_if_slow(message: str, seconds: float = 3) -> Iterator[None]:
    """Tells someone at a terminal what they are waiting for."""
    notice = threading.Timer(seconds, say, [message])
    if os.isatty(2):
        notice.start()
    try:
        yield
    finally:
        notice.cancel()


def to_stderr(line: str) -> bool:
    """Writes to stderr, and gives whether it could. A terminal that hung up must cost no results."""
    with suppress(AttributeError, OSError, ValueError):
        sys.stderr.write(f"{printable(line)}\n")
        sys.stderr.flush()
        return True
    return False
