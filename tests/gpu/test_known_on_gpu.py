"""On real workloads, launches with known counts give each dispatch the counts that probing it gives."""

import runpy
import sys

import pytest
import torch
from same_counts import count_known_launches, counts_by_dispatch
from support import PYTHON, SUITE, WORKLOADS, measure, write_program

import laneprobe
from laneprobe.notes import MAY_NOT_HAVE_RUN
from laneprobe.profiles.shards import UNFINISHED

pytestmark = pytest.mark.gpu


def check(work, monkeypatch):
    """Gives the share of the dispatches that had all probes."""
    runs = []
    for probes_all in "10":
        monkeypatch.setenv("LANEPROBE_PROBE_ALL", probes_all)
        full, proofs = count_known_launches(monkeypatch.setattr)
        with laneprobe.profile() as profile:
            work()
        runs.append(counts_by_dispatch(profile))
    fixed, varying = (sum(map(len, sites)) for sites in zip(*(proof[:2] for proof in proofs.values()), strict=True))
    partly = {name: (len(proof.fixed), len(proof.varying)) for name, proof in proofs.items() if proof.varying}
    print(
        f"{fixed} of {fixed + varying} sites are fixed, and all in {len(proofs) - len(partly)} of {len(proofs)} kernels"
    )
    print(f"{full.total()} of {len(runs[1])} dispatches had all probes. Fixed and varying sites: {partly}")
    assert {ours[0] for ours, probed in zip(runs[1], runs[0], strict=True) if ours != probed} == set()
    assert all(counts for *_, counts in runs[1])
    return full.total() / len(runs[1])


@pytest.mark.parametrize("model", ["llama", "gpt2"])
def test_a_compiled_training_step(model, monkeypatch):
    pytest.importorskip("transformers")
    monkeypatch.setattr(sys, "argv", ["models.py", model, "compile"])
    step = runpy.run_path(str(WORKLOADS / "models.py"))["step"]
    assert check(lambda: [step() for _ in range(5)], monkeypatch) < 0.3


def test_the_suite_launched_directly_and_in_a_graph(monkeypatch):
    launches = [case()[0] for case in runpy.run_path(str(SUITE))["cases"]("cuda", full=True).values()]

    def work():
        for launch in launches * 3:
            launch()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            for launch in launches * 2:
                launch()
        for _ in range(3):
            graph.replay()

    assert check(work, monkeypatch) < 0.3


FAULTING = """
@triton.jit
def store(x_ptr, offset):
    tl.store(x_ptr + offset + tl.arange(0, 128), 1.0)

x = torch.zeros(128, device="cuda")
for offset in 0, 0, 1 << 42:
    store[(1,)](x, offset)
torch.cuda.synchronize()
"""


def test_after_an_illegal_address_known_launches_may_not_have_run(tmp_path):
    done = measure(tmp_path, ["MemoryAnalysis"], "--", PYTHON, write_program(tmp_path, FAULTING), status=1)
    assert [dispatch.note for dispatch in laneprobe.load(done.profile).dispatches()] == [
        None,
        MAY_NOT_HAVE_RUN,
        UNFINISHED,
    ]
