"""A warm launch under Sanitize describes its tensors as a launch through the session would."""

from types import SimpleNamespace

import pytest
import torch

from laneprobe.frontends.torch.values import observer
from laneprobe.frontends.torch.values.link import Link
from laneprobe.frontends.triton.tensor_arguments import Pointers
from laneprobe.frontends.triton.tensor_layouts import LayoutReader
from laneprobe.session.settings import Settings

SIGNATURE = {"x": "*fp32", "pair": ("*fp32", "i32"), "row_stride": "i32"}


@pytest.fixture
def pointers():
    source = SimpleNamespace(signature=SIGNATURE)
    return Pointers(SimpleNamespace(name="k", src=source, metadata=None, asm={}))


@pytest.fixture
def reader(pointers, tmp_path, monkeypatch):
    settings = Settings("emulator", "sm_90", str(tmp_path), ("Sanitize",))
    watching = observer.Observer(settings, observer._library(settings.cache_folder("native")))
    # Launches are noted without it, and the test's own operations are of no interest.
    watching.close()
    monkeypatch.setattr(Link, "observer", watching)
    return LayoutReader(pointers, watching)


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


def test_equal_keys_mean_equal_arguments_but_for_addresses_and_histories(pointers, reader):
    keys = set()
    for number, (first, later) in enumerate(zip(launches(), launches(), strict=True)):
        reader.read(first, key := [])
        keys.add(tuple(key))
        arguments, writers = pointers.note_launch(10 * number, pointers.hold(first), [1]), []
        for dispatch in range(10 * number + 1, 10 * number + 4):
            if dispatch % 10 == 3:
                later[1][0].add_(1)
            expected, tensors = [held.argument for held in pointers.hold(later)], reader.read(later, own := [])
            describe = reader.noter(arguments, [1])(dispatch, tensors)
            assert own == key and describe() == expected
            writers.append(expected[1].writer)
        # PyTorch has written to the tensor before the last.
        assert writers[1:] == [("k", 10 * number + 1), None]
    assert len(keys) == number + 1


def test_only_plain_tensors_have_a_layout(reader):
    whole = torch.zeros(4)
    with torch.inference_mode():
        reader.read((torch.zeros(0), (torch.nn.Parameter(whole), 0), 1), [])
    for other in whole.untyped_storage(), whole.to_sparse(), whole.to("meta"), 4096, None:
        with pytest.raises(TypeError):
            reader.read((whole, (other, 0), 1), [])
