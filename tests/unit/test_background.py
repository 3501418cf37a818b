"""Work that fills the cache ahead of its use."""

import subprocess
import sys
import threading

from laneprobe.toolchain import background
from laneprobe.toolchain.cache import cached


def test_whoever_needs_a_file_that_is_being_made_waits_for_it(tmp_path, monkeypatch):
    monkeypatch.setattr(background, "usable_cores", lambda: 2)
    has_started, may_end = threading.Event(), threading.Event()

    def make():
        has_started.set()
        may_end.wait()
        return b"ahead"

    background.in_background(lambda: 1 / 0)
    background.in_background(lambda: cached(tmp_path, "key", "cubin", make))
    assert has_started.wait(30)
    threading.Timer(0.05, may_end.set).start()
    assert cached(tmp_path, "key", "cubin", lambda: b"again") == b"ahead"


ENDING = """
import functools, time
from laneprobe.toolchain import background
background.usable_cores = lambda: 2
background.in_background(functools.partial(background.run_tool, ["sleep", "100"]))
while not background._workers.tools:
    time.sleep(0.01)
"""


def test_a_tool_ends_with_the_program():
    # The tool has the program's stderr, so this would wait for it.
    assert subprocess.run([sys.executable, "-c", ENDING], capture_output=True, timeout=50, check=True).stderr == b""
