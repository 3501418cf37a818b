"""Runs a training script, and times more steps for each count on stdin.   python steps.py SCRIPT ARGUMENTS..."""

import os
import runpy
import sys
import time

import torch

del sys.argv[0]
step = runpy.run_path(sys.argv[0], run_name="__main__")["step"]
sys.stdout.flush()
torch.autograd.set_detect_anomaly("DETECT_ANOMALY" in os.environ)
for count in map(int, sys.stdin):
    start = time.perf_counter()
    for _ in range(count):
        loss = step()
    torch.cuda.synchronize()
    print((time.perf_counter() - start) / count * 1e3, loss.item(), flush=True)
