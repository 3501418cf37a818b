"""`@triton.autotune`: the winner on the emulator, which has no timings, and the trials of the other configurations."""

import pytest
from support import PROGRAMS, PYTHON, analyse, laneprobe, line_of, measure, python, total, write_program

from laneprobe import CheckFailed, check, load

pytestmark = pytest.mark.triton

PROGRAM = "--engine", "emulator", "--", PYTHON, PROGRAMS / "tuned.py"


def loads(done):
    """The stride, the round and the lines used of each launch."""
    settings = [record["metadata"]["specialization"] for record in done.records]
    used = [total([record], "cache_lines_used", access_type="read") for record in done.records]
    return [(int(own["STRIDE"]), own.get("autotune_round"), lines) for own, lines in zip(settings, used, strict=True)]


def test_the_first_configuration_that_compiles_wins(tmp_path):
    done = analyse(tmp_path, "-o", tmp_path / "saved", *PROGRAM)
    with load(tmp_path / "saved") as profile:
        assert {kernel.is_autotuned for kernel in profile.measured_dispatches()} == {True}
    assert (done.stdout, loads(done)) == ("32\n", [(32, None, 512), (32, None, 512), (32, None, 1024)])


def test_all_configurations_side_by_side(tmp_path):
    done = analyse(tmp_path, "--autotune", "all", "-d", "1", "-o", tmp_path / "saved", *PROGRAM)
    first, second = [(32, "1", 512), (1, "1", 16), (1, "1", 16)], [(32, "2", 1024), (1, "2", 32), (1, "2", 32)]
    assert (done.stdout, loads(done)) == ("32\n", [*first, (32, None, 512), *second])
    text = laneprobe("report", tmp_path / "saved").stdout.partition("total, autotune_round 1\n")[2]
    assert [line.split() for line in text.splitlines()[1:4]] == [
        ["32", "3", "528", "496", "0", "0", "launched"],
        ["1", "3", "32", "0", "0", "0"],
        ["1", "7", "32", "0", "0", "0"],
    ]


@pytest.mark.parametrize("where", ["emulator", "a100", "amd", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_sanitize_checks_every_configuration(where, tmp_path):
    program, env = PROGRAMS / "configurations.py", {"LANEPROBE_EMULATED_CARD": "gfx942" * (where == "amd")}
    engine = ("--target", where) if where == "a100" else ("--engine", "emulator" if where == "emulator" else "gpu")
    flags = *engine, "--", PYTHON, program
    done = measure(tmp_path, ["Sanitize", "MemoryAnalysis"], *flags, status=1, env=env)
    assert "Traceback" not in done.stderr
    with load(done.profile) as profile:
        found = [(one.place.frame.line, dict(one.kernel.specialization).get("STEP"), one) for one in profile.faults()]
        assert [(line, step, one.kernel.is_trial, one.writer_kernel) for line, step, one in found] == [
            (line_of(program, "only a later shape"), "128", True, None),
            (line_of(program, "makes the NaN"), None, False, None),
            (line_of(program, "every configuration"), "64", False, "spoil"),
            (line_of(program, "# a subclass"), "128", True, None),
        ]
        assert sum(count for kernel, count in profile.measured_dispatches().items() if kernel.is_trial) == 10
        refused = [one.note for one in profile.omissions() if not one.partial]
        assert len(refused) == 2 and all("got no trial: it may write through a pointer" in note for note in refused)
        assert not any(kernel.is_trial for kernel in profile.measured_dispatches("MemoryAnalysis"))
        assert not any(access.kernel.is_trial for access in profile.accesses())
        with pytest.raises(CheckFailed, match=r"out-of-bounds in count_up \[STEP=128"):
            check(profile, no_faults=True, kernels="count_up", allow_unmeasured=True)


EARLIER_CHOICE = """
import laneprobe

@triton.autotune([triton.Config({"STEP": step}) for step in (64, 256, 48)], key=[])
@triton.jit
def fill(x_ptr, STEP: tl.constexpr):
    tl.store(x_ptr + tl.arange(0, STEP), 1.0)

@triton.jit
def gram(x_ptr):
    rows, columns = tl.arange(0, 16)[:, None], tl.arange(0, 128)[None, :]
    product = tl.dot(tl.load(x_ptr + rows * 128 + columns), tl.load(x_ptr + (16 + rows) * 128 + columns).T)
    tl.store(x_ptr + rows * 16 + rows.T, product)

tuned_gram = triton.autotune([triton.Config({}), triton.Config({}, num_warps=2)], key=[])(gram)

with laneprobe.emulate("gfx942"):
    x = torch.zeros(64, device="cuda")
    fill[(1,)](x)
    for options in ({}, {"autotune": "winner"}):
        with laneprobe.profile("Sanitize", **options) as profile:
            fill[(1,)](x)
        print(len(profile.faults()), [one.note[:26] for one in profile.omissions()], profile.filters)
    for kernel, autotune in ((gram, None), (gram, "all"), (tuned_gram, None), (tuned_gram, "all")):
        with laneprobe.profile(autotune=autotune) as profile:
            kernel[(1,)](torch.zeros(32, 128, device="cuda").half())
        profile.report("report.txt")
        print("Triton chose this layout" in (text := open("report.txt").read()), "--autotune all" in text)
"""


def test_a_choice_from_before_the_block_and_the_advice_to_compare(tmp_path):
    done = python(write_program(tmp_path, EARLIER_CHOICE), cwd=tmp_path)
    assert done.stdout.splitlines() == [
        "1 ['its configuration STEP=48,'] {}",
        "0 [] {'--autotune': 'winner'}",
        *("True False", "True False", "True True", "True False"),
    ], done.stderr


GENERATED = """
from torch._inductor.runtime import triton_heuristics
from torch._inductor.runtime.hints import DeviceProperties

@triton_heuristics.user_autotune(
    configs=[{"STEP": step, "num_warps": 1, "num_stages": 1} for step in (64, 128)],
    inductor_meta={"grid_type": "FixedGrid", "fixed_grid": [1, 1, 1], "kernel_name": "count_up"},
    triton_meta={
        "signature": {"x_ptr": "*fp32", "STEP": "constexpr"}, "constants": {}, "configs": [{}],
        "device": DeviceProperties("hip", 0, 304, "gfx942", warp_size=64),
    },
    filename=__file__,
    custom_kernel=True,
)
@triton.jit
def count_up(x_ptr, STEP: tl.constexpr):
    tl.atomic_add(x_ptr + tl.arange(0, STEP), 1.0)
"""
RUNS_GENERATED = """
from types import SimpleNamespace
from torch._inductor.runtime import autotune_cache, triton_heuristics

autotune_cache.AutotuneCache.create = lambda *_: SimpleNamespace(read_best=lambda meta, listed: listed[0], save=id)
from generated import count_up

for size in (128, 64, 64):
    count_up.run(x := torch.zeros(size, device="cuda"), stream=0)
    assert x.sum() == 64
"""


def test_a_kernel_of_torch_compile_gets_trials_though_its_winner_is_cached(tmp_path):
    """The kernel is written by hand, to give it a faulty configuration. tests/gpu has the real thing."""
    write_program(tmp_path, GENERATED, "generated.py")
    done = measure(
        tmp_path, ["Sanitize"], "--engine", "emulator", "--", PYTHON, write_program(tmp_path, RUNS_GENERATED), status=1
    )
    assert "Traceback" not in done.stderr, done.stderr
    launches = [(one["metadata"]["specialization"]["STEP"], len(one["faults"])) for one in done.records["Sanitize"]]
    assert launches == [("64", 0), ("128", 0), ("64", 0), ("64", 0), ("128", 1), ("64", 0), ("64", 0)]
