"""Triton programs through the command on an emulated GPU, with Triton's own AMD driver, against the emulator."""

import runpy
from collections import Counter
from dataclasses import astuple

import pytest
from same_measurements import SCATTERS, check_contention, check_same_measurements
from support import ANALYZERS, PYTHON, SUITE, SUITE_KERNELS, analyse, laneprobe, write_program

from laneprobe import load
from laneprobe import profile as profiling

DIGESTS = """
import hashlib, runpy, sys, torch

def digests(names):
    torch.manual_seed(0)
    cases = runpy.run_path({suite!r})["cases"]("cuda", full=False)
    for name in names:
        launch, out, _ = cases[name]()
        launch()
        yield name + " " + hashlib.sha256(out.view(torch.uint8).cpu().numpy().tobytes()).hexdigest()

if __name__ == "__main__":
    print(*digests(sys.argv[1:]), sep="\\n")
"""
COUNTS = ("executions", "used", "ideal", "bytes_used")
EVENT = ["dispatch_id", "dwarf_line", "dwarf_column", "isa_instruction", "second_offset", "exec", "wave_num"]
EVENT += ["block_idx_x", "block_idx_y"]


def card(target):
    return {"LANEPROBE_EMULATED_CARD": target}


def both(folder, target, names, analyzers):
    """The profiles of the emulator and of the GPU, whose outputs must be the same to the bit."""
    program, saved = write_program(folder, DIGESTS.format(suite=str(SUITE))), folder / "card.laneprobe"
    with profiling(analyzers, target=target) as emulator:
        expected = list(runpy.run_path(program)["digests"](names))
    options = "-a", *analyzers, "--engine", "gpu", "-t", "text", "-o", saved
    done = laneprobe(*options, "--", PYTHON, program, *names, env=card(target))
    assert (done.returncode, done.stdout.splitlines()[: len(names)]) == (0, expected), done.stderr
    return emulator, load(saved)


def counts(profile):
    sums = Counter()
    for dispatch in profile.dispatches():
        for access in profile.accesses(dispatch):
            key = dispatch.kernel.name, access.site
            sums.update({(*key, field): getattr(access, field) for field in COUNTS})
    return sums


def test_performance_has_the_emulators_traffic_and_work(tmp_path):
    check_same_measurements(*both(tmp_path, "gfx942", ["gather", "matmul"], ["Performance"]))


def test_memory_analysis_finds_contention_within_a_wave_and_across_blocks(tmp_path):
    command = PYTHON, write_program(tmp_path, SCATTERS)
    check_contention(analyse(tmp_path, "--engine", "gpu", "--", *command, env=card("gfx942")).records)


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    return both(tmp_path_factory.mktemp("suite"), "gfx942", SUITE_KERNELS, ANALYZERS)


def test_the_suite_has_the_emulators_counts_at_every_site(suite):
    emulator, amd = suite
    assert [(one.kernel.name, one.kernel.engine, one.note) for one in amd.dispatches()] == [
        (name, "amd", None) for name in SUITE_KERNELS
    ]
    assert counts(amd) == counts(emulator)
    assert any(access.site.memory_space == "lds" and access.waste for access in amd.accesses())


@pytest.mark.parametrize(
    ("target", "name"), [("gfx90a", "transpose"), pytest.param("gfx950", "matmul", marks=pytest.mark.triton)]
)
def test_so_it_has_on_the_other_targets(tmp_path, target, name):
    emulator, amd = both(tmp_path, target, [name], ["MemoryAnalysis"])
    assert counts(amd) == counts(emulator) != {}
    gaps = ({(gap.place, gap.reason) for gap in one.gaps_of(next(one.dispatches()).kernel)} for one in (emulator, amd))
    assert next(gaps) == next(gaps)


def test_the_heatmap_is_the_emulators(suite):
    def uses(profile):
        tensors = {(one.kernel.name, one.name): astuple(one)[3:] for one in profile.tensors()}
        lanes = Counter()
        for page in profile.pages():
            lanes.update({(page.kernel.name, field): getattr(page, field) for field in ("reads", "writes", "atomics")})
        return tensors, lanes

    emulator, amd = suite
    assert uses(amd) == uses(emulator)
    assert len(uses(amd)[0]) > 2 * len(SUITE_KERNELS)


def accesses(profile):
    """A tensor's address differs from run to run, so global ones count from the start of the first lane's line."""
    found = Counter()
    for table in profile.trace():
        table = table.filter(table["site"].is_valid())
        columns = (table[name].to_pylist() for name in ("memory_space", "addresses", *EVENT))
        for space, addresses, *fields in zip(*columns, strict=True):
            start = addresses[0] & -128 if space == "global" else 0
            found[(*fields, *(address - start for address in addresses))] += 1
    return found


def test_the_log_of_addresses_is_the_emulators(suite):
    emulator, amd = suite
    assert accesses(amd) == accesses(emulator)
    assert amd.trace_size().accesses == sum(access.executions for access in amd.accesses())


def test_blocks_agree_with_their_log_and_with_the_emulators_loops(suite):
    emulator, amd = suite
    names = (table.select(["kernel_name", "bb_id"]).to_pylist() for table in amd.trace())
    logged = Counter(tuple(row.values()) for rows in names for row in rows if row["bb_id"] is not None)
    assert logged == {(use.kernel.name, use.block.number): use.visits for use in amd.blocks()}
    for name in SUITE_KERNELS:
        own, other = ([use for use in one.blocks() if use.kernel.name == name] for one in (amd, emulator))
        assert max(use.visits for use in own) == max(use.visits for use in other), name
        assert all(0 < use.min <= use.median <= use.max <= use.duration for use in own)
        assert (own[0].kernel.duration_unit, own[0].kernel.wave_size) == ("cycles", 64)


TROUBLES = """
from laneprobe.drivers.hip import LocalRuntime
from laneprobe.engines.amd.device import HipDevice
from laneprobe.engines.gpu.engine import GpuContext
from laneprobe.frontends.triton import amd_backend
import os, sys

@triton.jit
def double(x_ptr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x_ptr + at, 2 * tl.load(x_ptr + at))

def launch(block, owner=None, **stand_ins):
    usual = {name: getattr(owner, name) for name in stand_ins}
    [setattr(owner, *pair) for pair in stand_ins.items()]
    double[(1024 // block,)](x, block)
    [setattr(owner, *pair) for pair in usual.items()]

x = torch.ones(1024, device="cuda")
launch(256, LocalRuntime, is_capturing=lambda *_: True)
launch(256, HipDevice, allocate=lambda hip, size: hip._runtime.get("hipMalloc", 1 << 60))
launch(512, amd_backend.Backend, _run=lambda *_: os.kill(os.getpid(), 9))
launch(256)
launch(256, GpuContext, record=lambda gpu, may_stop: gpu.device.allocate(1 << 60))
print(x.unique().tolist())

def refuse(*_):
    raise RuntimeError("too many resources")

for block in (256, 512):
    kernel = double.warmup(x, block, grid=(1,))
    kernel.run._original.launch = refuse
    try:
        kernel[(4, 1, 1)](x, block)
    except RuntimeError:
        continue
    sys.exit("the program did not get its error")
"""


def test_a_launch_that_cannot_be_measured_runs_uninstrumented_and_says_why(tmp_path):
    arguments = "-a", "MemoryAnalysis", "--filter-x", "1:3", "-o", tmp_path / "run.laneprobe"
    variables = card("gfx942") | {"LANEPROBE_PROBE_ALL": "1"}
    done = laneprobe(*arguments, "--", PYTHON, write_program(tmp_path, TROUBLES), env=variables)
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "[32.0]"), done.stderr
    profile = load(tmp_path / "run.laneprobe")
    assert [dispatch.note for dispatch in profile.dispatches()] == [
        "it was captured into a HIP graph, whose replays are not measured on AMD cards",
        "it ran uninstrumented, because with probes: hipMalloc gave hipErrorOutOfMemory",
        "it ran uninstrumented, because LLVM refused the instrumented code: it crashed",
        None,
        "its results were lost: hipMalloc gave hipErrorOutOfMemory",
        *["it did not run: too many resources"] * 2,
    ]
    assert [access.bytes_used for access in profile.accesses()] == [2 * 256 * 4] * 2
    assert "Work that Triton did not launch, such as PyTorch's own operations and vendor libraries" in done.stdout


def test_dispatches_are_timed_by_events(tmp_path):
    done = laneprobe("-o", tmp_path / "run.laneprobe", "--", PYTHON, SUITE, "add", "--repeat", 3, env=card("gfx942"))
    assert done.returncode == 0 and done.stdout.count("\nadd,") == 3, done.stderr
    times = [time for one in load(tmp_path / "run.laneprobe").dispatches() for time in (one.start_ns, one.end_ns)]
    assert len(set(times)) == 6 and times == sorted(times)
