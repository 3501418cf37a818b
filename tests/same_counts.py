"""Compares a run as it is with one that has all probes in every launch."""

from collections import Counter

from laneprobe.engines.amd.engine import AmdKernel
from laneprobe.engines.nvidia.engine import NvidiaKernel


def counts_by_dispatch(profile):
    return [
        (dispatch.kernel.name, dispatch.grid, dispatch.count, dispatch.note, profile.site_counts(dispatch))
        for dispatch in profile.dispatches()
    ]


def count_known_launches():
    """A counter of the launches from now on that had all probes, by kernel, and the kernels' proofs."""
    full, proofs = Counter(), {}
    for kind in NvidiaKernel, AmdKernel:

        def probe_all(kernel, dispatch, launch, usual=kind._probe_all):
            full[launch.kernel.name] += 1
            if kernel._proof.fixed or kernel._proof.varying:
                proofs[launch.kernel.name] = kernel._proof
            usual(kernel, dispatch, launch)

        kind._probe_all = probe_all
    return full, proofs
