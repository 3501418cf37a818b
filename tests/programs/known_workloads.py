"""Runs a workload on a GPU with all probes and then as usual, and compares the counts of every dispatch.

python known_workloads.py suite|llama|gpt2
"""

import os
import runpy
import sys
from pathlib import Path

import torch

import laneprobe

sys.path.append(str(Path(__file__).parents[1]))
from same_counts import count_known_launches, counts_by_dispatch

WORKLOADS = Path(__file__).parents[2] / "workloads"


def suite():
    """Its kernels are launched directly, and in a graph."""
    cases = runpy.run_path(str(WORKLOADS / "triton_suite.py"))["cases"]("cuda", full=True)
    launches = [case()[0] for case in cases.values()]

    def work():
        for launch in launches * 3:
            launch()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            for launch in launches * 2:
                launch()
        for _ in range(3):
            graph.replay()

    return work


def training(model):
    sys.argv = ["models.py", model, "compile"]
    step = runpy.run_path(str(WORKLOADS / "models.py"))["step"]
    return lambda: [step() for _ in range(5)]


work, runs = suite() if sys.argv[1] == "suite" else training(sys.argv[1]), []
full, proofs = count_known_launches()
for os.environ["LANEPROBE_PROBE_ALL"] in "10":
    full.clear()
    with laneprobe.profile() as profile:
        work()
    runs.append(counts_by_dispatch(profile))
probed, known = runs
fixed, varying = (sum(map(len, sites)) for sites in zip(*(proof[:2] for proof in proofs.values()), strict=True))
whole = sum(not proof.varying for proof in proofs.values())
print(f"{fixed} of {fixed + varying} sites are fixed, and all in {whole} of {len(proofs)} kernels")
print(f"{full.total()} of {len(known)} dispatches had all probes")
differing = {own[0] for own, other in zip(known, probed, strict=True) if own != other}
assert not differing, differing
assert all(counts for *_, counts in known) and full.total() < 0.3 * len(known)
