"""Runs a script, which waits for stdin when it first reads the clock.   python on_cue.py SCRIPT ARGUMENTS..."""

import runpy
import sys
import time

clock = time.perf_counter


def clock_on_cue():
    if sys._getframe(1).f_code.co_filename == sys.argv[0]:
        time.perf_counter = clock
        print("ready", flush=True)
        input()
    return clock()


time.perf_counter = clock_on_cue
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
