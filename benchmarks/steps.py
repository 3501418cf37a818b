"""Runs a training script, and times more steps for each count on stdin.   python steps.py SCRIPT ARGUMENTS...

Each answer is a line that starts with STEPS. The first has the time at which the script's first step ended.
"""

import os
import runpy
import sys
import time

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

ends = []


def note_first_step(*_):
    if not ends:
        torch.cuda.synchronize()
        ends.append(time.time())


del sys.argv[0]
with register_optimizer_step_post_hook(note_first_step):
    step = runpy.run_path(sys.argv[0], run_name="__main__")["step"]
torch.cuda.synchronize()
print("STEPS", *ends, flush=True)
torch.autograd.set_detect_anomaly("DETECT_ANOMALY" in os.environ)
if "START_PROFILER" in os.environ:
    torch.cuda.profiler.start()
for count in map(int, sys.stdin):
    start = time.perf_counter()
    for _ in range(count):
        loss = step()
    torch.cuda.synchronize()
    print("STEPS", (time.perf_counter() - start) / count * 1e3, loss.item(), flush=True)
