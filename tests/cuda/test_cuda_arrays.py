"""Each shared and local array of a CUDA kernel is checked against its own size, and so is each copy."""

import pytest
from nvcc import built
from overruns import COPIES, SOURCE, check_arrays, check_copies
from support import measure

everywhere = pytest.mark.parametrize(
    "options", [("--target", "h100"), pytest.param(("--engine", "gpu"), marks=pytest.mark.gpu)]
)


@everywhere
def test_an_overrun_names_its_array_and_its_index(options, tmp_path):
    done = measure(tmp_path, ["Sanitize"], *options, "--", built(SOURCE), status=1)
    check_arrays(done.records["Sanitize"])


@everywhere
def test_a_copy_that_does_not_fit_names_its_call_and_its_line(options, tmp_path):
    done = measure(tmp_path, ["Sanitize"], *options, "--", built(COPIES, options=("-g",)), status=1)
    check_copies(done.records["Sanitize"], "cuda")
