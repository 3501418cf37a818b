"""Textures on the emulator, against what a GPU printed for the same program."""

import pytest
from nvcc import built
from support import ROOT, complaints, laneprobe

RECORDED = (ROOT / "tests/data/textures-h200.txt").read_text().splitlines()


@pytest.fixture(scope="module")
def run():
    program = built("textures.cu", options=("-lineinfo", "-arch=sm_90"))
    return laneprobe("--engine", "emulator", "-a", "MemoryAnalysis", "--", program, 32, "misuse")


def test_each_texture_gives_what_it_does_on_a_gpu(run):
    for line, recorded in zip(run.stdout.splitlines()[: len(RECORDED)], RECORDED, strict=True):
        if "snorm8 mode 1 linear 1" in recorded:
            # The GPU's filter widens these in another way, by less than a step of its 16 bits.
            values, expected = ([*map(float, text.partition(":")[2].split())] for text in (line, recorded))
            assert values == pytest.approx(expected, abs=1.01 / 0x7FFF)
        else:
            assert line == recorded
    assert "textures and surfaces have no probe" in run.stdout


def test_what_is_left_out_or_misused_is_named(run):
    printed = run.stdout.splitlines()[len(RECORDED) :][:4]
    assert printed == ["left out: 801 801 801", "copy from 3: 0", "copy from 4: 1", "destroyed: 700"]
    said = "\n".join(complaints(run))
    for cause in (
        "cubemaps",
        "cuMipmappedArrayCreate",
        "cuSurfObjectCreate",
        "a texture object that has been destroyed",
    ):
        assert cause in said
