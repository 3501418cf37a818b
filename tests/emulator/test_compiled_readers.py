"""Heatmap, the loggers and Performance stay on the compiled path, and their readers in C give what numpy gives."""

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from both_paths import library

from laneprobe.engines.emulator.amdgcn.c_core.launch import CoreScheduler
from laneprobe.engines.emulator.c_layout import C
from laneprobe.engines.emulator.compiled_readers import CompiledPages, readers_library
from laneprobe.engines.emulator.event_readers import page_reader
from laneprobe.engines.emulator.launch import GridLaunch
from laneprobe.engines.emulator.tracer import Tracer
from laneprobe.engines.events import MEMORY_KINDS, EventReader, EventStream, model_event
from laneprobe.measurements import trace
from laneprobe.measurements.pages import PageCounters, Tensor
from laneprobe.session.session import Session
from laneprobe.session.settings import Settings
from laneprobe.targets.names import find_target

START, BLOCKS = 1 << 40, 40
# The first two touch, and accesses also fall before, between and beyond them all.
TENSORS = [Tensor("a", START + 259, 5000), Tensor("b", START + 5259, 1), Tensor("c", START + 9000, 400_000)]


def play_accesses(lanes, readers):
    """Adjacent, overlapping, falling and scattered lanes, of all widths and alignments, with and without idle ones."""
    random, stream = np.random.default_rng(lanes), EventStream(lanes, readers)
    origins = np.zeros((4, BLOCKS), np.int64)
    origins[0] = np.arange(BLOCKS)
    for instruction in range(300):
        width, direction = int(random.choice([1, 2, 4, 8, 12, 16, 64])), int(random.integers(1, 4))
        steps = random.choice([width, width, 0, 1, -width, 2 * width, 3001], (BLOCKS, 1)) * np.arange(lanes)
        addresses = START + random.integers(random.choice([6000, 420_000]), size=(BLOCKS, 1)) + steps
        active = random.random((BLOCKS, lanes)) < random.choice([0.1, 0.9, 1, 1], (BLOCKS, 1))
        space = C.SHARED_SPACE if instruction % 13 == 0 else C.GLOBAL_SPACE
        model = model_event(C.ACCESS_EVENT, instruction % 7, space=space, width=width, direction=direction)
        stream.add(model, origins, active, instruction % 9 - 1, random.permuted(addresses, axis=instruction % 5 // 4))
    stream.deliver()


@pytest.mark.parametrize(("lanes", "page_size"), [(32, 256), (64, 1 << 16)])
def test_pages_are_counted_as_by_numpy(lanes, page_size):
    compiled = CompiledPages(readers_library(library().folder, lanes), lanes, TENSORS, page_size)
    reference = PageCounters(TENSORS, page_size)
    play_accesses(lanes, [page_reader(compiled), page_reader(reference)])
    assert compiled.totals() == reference.totals()
    assert {tensor for _, tensor in reference.totals().cells} == {-1, 0, 1, 2}


@pytest.mark.parametrize("name", ["h100", "gfx942"])
def test_lines_are_sampled_as_by_numpy(name, monkeypatch):
    monkeypatch.setattr(trace, "LINE_SEGMENT", 1 << 13)
    target, regions = find_target(name), [(tensor.start, tensor.size) for tensor in TENSORS]
    shape, lanes = GridLaunch((BLOCKS, 1, 1), (target.wave_size, 1, 1), ()), target.wave_size
    tracers = [Tracer(target, shape, regions, each) for each in (readers_library(library().folder, lanes), None)]
    play_accesses(lanes, [EventReader(tracer.read, MEMORY_KINDS) for tracer in tracers])
    compiled, reference = (tracer._trace(8).lines for tracer in tracers)
    assert compiled.level == reference.level > 1
    assert compiled.records.tobytes() == reference.records.tobytes()


@triton.jit
def normalize(x_ptr, total_ptr, n):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    x = tl.load(x_ptr + at, mask=at < n, other=0)
    tl.store(x_ptr + at, x / tl.sum(x), mask=at < n)
    tl.atomic_add(total_ptr + at % 7, x)


def test_no_analyzer_leaves_an_instruction_or_a_lane_to_numpy(card_of, tmp_path, monkeypatch):
    def refuse(*_):
        raise AssertionError("numpy was called")

    for owner, name in (CoreScheduler, "_step_in"), (PageCounters, "add"), (Tracer, "_sample_lines"):
        monkeypatch.setattr(owner, name, refuse)
    for analyzer in "Heatmap", "AddressLogger", "BasicBlockLogger", "Performance":
        (folder := tmp_path / analyzer).mkdir()
        session, x, totals = (
            Session(Settings("emulator", "gfx942", str(folder), (analyzer,))),
            torch.ones(1000),
            torch.zeros(7),
        )
        start, _ = card_of("gfx942").launcher(session, normalize, (x, totals, 1000))
        start((4,), x, totals, 1000)
        assert totals.sum() == 1000
