"""A warm launch under Sanitize describes its tensors as a launch through the session would."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch

from laneprobe.frontends.triton.tensor_arguments import Pointers
from laneprobe.frontends.triton.tensor_layouts import LayoutReader, described

SIGNATURE = {"x": "*fp32", "pair": ("*fp32", "i32"), "row_stride": "i32"}


@pytest.fixture
def pointers():
    source = SimpleNamespace(signature=SIGNATURE)
    return Pointers(SimpleNamespace(name="k", src=source, metadata=None, asm={}))


def launches():
    """Each is made of new tensors, and must have a key of its own."""
    whole, wide = torch.zeros(8, 16), torch.zeros(4, 32)
    yield whole, (torch.zeros(8, 16), 0), 16
    yield whole, (whole, 0), 16
    yield whole, (torch.zeros(16, 8), 0), 16
    yield whole, (torch.zeros(16, 8).t(), 0), 16
    yield whole, (torch.zeros(8, 16, dtype=torch.int32), 0), 16
    yield whole, (torch.zeros(9, 16)[:8], 0), 16
    yield whole, (torch.zeros(9, 16)[1:], 0), 16
    yield whole[:, :8], (whole[:, 8:], 0), 16
    yield whole[:, :8], (torch.zeros(8, 16)[:, 8:], 0), 16
    yield whole[0, :8], (torch.zeros(8), 0), 16
    yield whole[0, :8], (torch.zeros(8), 0), 3
    yield wide[0, :8], (torch.zeros(8), 0), 16


def test_equal_keys_mean_equal_arguments_but_for_addresses_and_histories(pointers):
    reader, keys = LayoutReader(pointers), set()
    for number, (first, later) in enumerate(zip(launches(), launches(), strict=True)):
        reader.read(first, key := [])
        keys.add(tuple(key))
        arguments, writers = pointers.note_launch(10 * number, pointers.hold(first), [1]), []
        for dispatch in range(10 * number + 1, 10 * number + 4):
            if dispatch % 10 == 3:
                later[1][0].add_(1)
            expected, storages = [held.argument for held in pointers.hold(later)], reader.read(later, own := [])
            describe = reader.note_launch(dispatch, storages, [1], partial(described, arguments))
            assert own == key and describe() == expected
            writers.append(expected[1].writer)
        # PyTorch has written to the tensor before the last.
        assert writers[1:] == [("k", 10 * number + 1), None]
    assert len(keys) == number + 1
