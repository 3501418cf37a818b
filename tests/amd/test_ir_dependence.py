"""The proof that a site's counts depend on no loaded value, against the probes' counts with other data."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
from emulated_amd_gpu import Both, optimised

from laneprobe.measurements.metrics import Metrics

LINE, INT, POINTER = 127, (1 << 32) - 1, (1 << 64) - 1
MASKS = {
    "fixed_by_sizes": {1: LINE},
    "fixed_by_scalar": {0: LINE, 1: LINE, 2: INT},
    "fixed_by_field": {1: LINE, 4: INT << 8 * 28},
    "fixed_by_pointers": {0: POINTER, 1: POINTER},
    "fixed_by_shuffle": {1: LINE},
    "fixed_after_loop": {0: LINE, 1: LINE},
}
VARYING = [f"varying_by_{cause}" for cause in ("index", "exit", "vote", "trips", "lds")]


@cache
def module():
    return Both(optimised(Path(__file__).with_name("dependence.hip"), "gfx942", "-g"), "gfx942", metrics=Metrics.COUNTS)


@pytest.mark.parametrize("name", [*MASKS, *VARYING])
def test_a_store_is_fixed_unless_data_changes_its_counts(name):
    kernel, random, found = module().probed.kernels[name], np.random.default_rng(0), set()
    (store,) = (
        number
        for number, site in kernel.sites.items()
        if (site.operation.space, site.operation.direction) == ("global", "write")
    )
    if name in MASKS:
        assert (kernel.proof.varying, kernel.proof.masks) == (set(), MASKS[name])
    else:
        assert store in kernel.proof.varying
    # `run` can neither keep the arrays in place nor pass a struct.
    if name not in ("fixed_by_pointers", "fixed_by_field"):
        for most in 1, 9:
            values = random.integers(most, size=256, dtype="i4"), np.zeros(1024, "i4"), np.int32(5), np.int32(most)
            found.add(module().run(name, (2, 1, 1), (100, 1, 1), values)[1].counts.get(store))
        assert len(found) == 1 + (name in VARYING)
