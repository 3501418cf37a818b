"""Warm launches on the mock of the driver, and all that may come between two of them.

After each stage it prints its name, its status and its round trips to the helper.
"""

import ctypes
import os
import subprocess
import sys
import threading
from ctypes import byref, c_void_p

driver, own, tracker = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL(None), os.environ["LANEPROBE_RANGES"]
module, function = c_void_p(), c_void_p()


def load():
    driver.cuModuleLoadData(byref(module), open(sys.argv[1], "rb").read())  # noqa: SIM115
    driver.cuModuleGetFunction(byref(function), module, b"strided")


def launch(shared=0, stream=0):
    values = (ctypes.c_char_p * 3)(b"\1", bytes(8), bytes(8))
    return driver.cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, shared, c_void_p(stream), values, None)


def stage(name, action=launch):
    before, status = own.laneprobe_round_trips(), action()
    own.fflush(None)
    print(f"{name}: {status} {own.laneprobe_round_trips() - before}", flush=True)


def on_threads():
    threads = [threading.Thread(target=lambda: [launch() for _ in range(50)]) for _ in range(4)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    return 0


def in_child():
    if not os.fork():
        launch(), own.fflush(None), os._exit(0)
    return os.wait()[1]


load()
stage("cold")
if sys.argv[2:]:
    sys.exit()
stage("warm")
stage("threads", on_threads)
stage("fork", in_child)
stage("too large", lambda: launch(1 << 16))
for name in ("allowed", "allowed again"):
    driver.cuFuncSetAttribute(function, 8, 1 << 16)
    stage(name, lambda: launch(1 << 16))
stage("other stream", lambda: launch(stream=5))
os.putenv("MOCK_CAPTURES", "1")
stage("captured", lambda: launch(stream=5))
os.unsetenv("MOCK_CAPTURES")
stage("not captured", lambda: launch(stream=5))
os.putenv("MOCK_REFUSES_TWINS", "1")
stage("no copy")
os.unsetenv("MOCK_REFUSES_TWINS")
ctypes.CDLL(tracker).laneprobe_range_pause(0, 1)
stage("paused"), stage("still paused")
ctypes.CDLL(tracker).laneprobe_range_pause(0, 0)
stage("resumed")
driver.cuModuleUnload(module), load()
stage("loaded again")
driver.cuDevicePrimaryCtxRelease_v2(0)
stage("reset"), stage("warm again")
subprocess.run([sys.executable, *sys.argv, "once"], stdout=subprocess.DEVNULL, check=True)
stage("beside another process")
