"""`View` against the elements that a tensor really has."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from laneprobe.frontends.triton.tensor_arguments import Pointers
from laneprobe.measurements.views import View


def elements(shape, strides):
    return np.unique(np.tensordot(strides, np.indices(shape), 1))


def test_a_view_never_excludes_an_element_whatever_the_strides():
    random = np.random.default_rng(0)
    for _ in range(2000):
        shape, strides = (tuple(random.integers(low, high, 4).tolist()) for low, high in ((1, 5), (0, 40)))
        assert not View.of_strides(1000, 2, shape, strides).excludes(1000 + 2 * elements(shape, strides), 2).any()


def test_a_view_of_slices_of_two_axes_excludes_everything_else():
    random, every = np.random.default_rng(0), np.arange(-5, 400)
    for _ in range(500):
        cuts = [slice(0, random.integers(1, length + 1)) for length in (5, 6, 7)]
        part = np.zeros((5, 6, 7), np.int8)[tuple(cuts)].transpose(random.permutation(3))
        view = View.of_strides(0, 1, part.shape, part.strides)
        assert every[~view.excludes(every, 1)].tolist() == elements(part.shape, part.strides).tolist()


@pytest.mark.parametrize(
    ("name", "is_checked"), [("triton_poi_fused_cat_0", False), ("triton_", False), ("triton_add", True)]
)
def test_only_the_kernels_that_inductor_generates_may_leave_their_views(name, is_checked):
    kernel = SimpleNamespace(name=name, src=SimpleNamespace(signature={"x": "*fp32"}), metadata=None, asm={})
    (held,) = Pointers(kernel).hold([torch.ones(4, 8)[:, :2]])
    assert (held.argument.view is not None) == is_checked
