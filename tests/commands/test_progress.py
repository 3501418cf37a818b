"""The line that a long emulated launch shows on a terminal, and stopping that launch."""

import os
import pty
import re
import signal
import subprocess

import pytest
from support import LANEPROBE, PYTHON, laneprobe, write_program

pytestmark = pytest.mark.triton

# Each look at the clock takes `step` seconds, so that no test depends on the machine's speed.
PROGRAM = """
    import itertools, sys
    from laneprobe.engines.emulator import progress

    step, loops = float(sys.argv[1]), int(sys.argv[2])
    progress.monotonic = itertools.count(0, step).__next__

    @triton.jit
    def spin(x_ptr, loops):
        x = tl.load(x_ptr + tl.arange(0, 256))
        for _ in range(loops):
            x = x * x + 0.25
        tl.store(x_ptr + tl.arange(0, 256), x)

    try:
        spin[(1,)](torch.zeros(256), loops)
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
    print("after", file=sys.stderr)
"""
ERASE = "\r\x1b[K"


def on_terminal(tmp_path, *arguments, interrupt_at=None):
    """All that the command writes to a terminal on its stderr."""
    ours, theirs = pty.openpty()
    command = [
        *LANEPROBE,
        "-i",
        "--step-limit",
        str(1 << 50),
        "--",
        PYTHON,
        write_program(tmp_path, PROGRAM),
        *arguments,
    ]
    environment = os.environ | {"TERM": "xterm"}
    text = ""
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=theirs, env=environment, start_new_session=True
    ) as run:
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError, match="Input/output"):
            while True:
                text += terminal.read(1 << 16).decode()
                if interrupt_at and interrupt_at in text:
                    os.killpg(run.pid, signal.SIGINT)
                    interrupt_at = None
    return text


def test_one_block_with_a_long_loop_rewrites_one_line_and_clears_it(tmp_path):
    _, *lines, last = on_terminal(tmp_path, "1", "3000").split(ERASE)
    shown = [
        re.fullmatch(r"laneprobe: 0 of 1 blocks, [\d.]+ M instructions, (\d+) s, emulating spin", line)
        for line in lines
    ]
    assert len(shown) > 1 and all(shown)
    assert shown[0][1] == "2"
    assert last.startswith("after")


def test_a_short_launch_or_a_pipe_gets_no_line(tmp_path):
    piped = laneprobe("-i", "--", PYTHON, write_program(tmp_path, PROGRAM), 1, 3000).stderr
    for text in (piped, on_terminal(tmp_path, "0", "3000")):
        assert "after" in text and "emulating spin" not in text and "\x1b" not in text


def test_ctrl_c_stops_a_launch_that_would_take_hours(tmp_path):
    text = on_terminal(tmp_path, "0.01", str((1 << 31) - 1), interrupt_at="emulating spin")
    assert text.rpartition(ERASE)[2].startswith("interrupted")
