"""What Sanitize's detectors are shown of a launch."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from detected import detect_amdgcn, detect_ptx

import laneprobe
from laneprobe.engines.detectors import detection
from laneprobe.engines.detectors.base import Detector
from laneprobe.engines.events import MEMORY_KINDS, C


@pytest.fixture
def runs(monkeypatch):
    """For each run, the line, the direction, the argument and the first stored word of each access."""
    runs = []

    class Listener(Detector):
        kinds, wants_values = MEMORY_KINDS, True

        def __init__(self, launch):
            super().__init__(launch)
            runs.append([])

        def read(self, batch):
            for row, addresses, values in zip(batch.rows, batch.addresses, batch.values, strict=True):
                site = self.launch.site(*row[["instruction", "space", "direction", "width"]].item())
                argument = self.launch.argument_at(int(addresses[0]))
                stored = int(values[0, 0]) if row["has_values"] else None
                runs[-1].append((site.location.stack[0].line, row["direction"], argument and argument.name, stored))

        def finish(self):
            return ()

    monkeypatch.setattr(detection, "DETECTORS", [Listener])
    return runs


@triton.jit
def invert(x_ptr, out_ptr):
    at = tl.arange(0, 64)
    x = tl.load(x_ptr + at)
    tl.store(out_ptr + at, x / x)


@pytest.mark.parametrize("target", ["gfx942", "h100"])
def test_the_last_run_shows_the_kernels_own_accesses_once(runs, target):
    line = invert.fn.__code__.co_firstlineno + 3
    with laneprobe.profile(analyzers=["Sanitize"], target=target, uninitialized=True) as run:
        x = torch.ones(64, device="cuda")
        x[-1] = 0
        invert[(1,)](x, torch.zeros_like(x), num_warps=1)
    assert [fault.kind for fault in run.faults()] == ["nan"]
    accesses = [(line, C.READS, "x_ptr", None), (line + 1, C.WRITES, "out_ptr", 0x3F800000)]
    assert len(runs) == 2
    assert runs[-1] == accesses


def test_events_have_the_lines_of_their_statements(runs):
    detect_ptx("mov.u32 %r3, 7;\nst.shared.u32 [%r2], %r3;", threads=32)
    detect_amdgcn("v_mov_b32 v2, 7\nglobal_store_dword v1, v2, s[4:5]", np.zeros(64, np.int32), threads=64)
    assert runs == [[(2, C.WRITES, None, 7)]] * 2
