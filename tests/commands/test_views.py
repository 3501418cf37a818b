"""Sanitize's check of views, through the real command on every engine."""

import re

import pytest
from support import PROGRAMS, PYTHON, measure

SHAPE = "x_ptr (float32, shape"
FAULTS = {
    "gaps": [f"read of {SHAPE} [32, 64], strides [128, 1])", "elements 64 to 1023 ", "512 accesses", ".contiguous()"],
    "part_of_a_vector": ["elements 62 to 1983 ", "; 32 accesses"],
    "every_other": ["strides [128, 2]", "elements 1 to 1983 ", "; 512 accesses"],
    "two_kinds_of_gap": ["[4, 7, 64], strides [1024, 128, 1]", "elements 896 to 1983 ", "; 128 accesses"],
    "before": ["elements -128 to -65 ", "; 64 accesses", "before its first element"],
    "past": [f"{SHAPE} [15, 128], strides [128, 1])", "elements 1920 to 1983 ", "past its last element, which is 1919"],
    "into_values": ["elements 2048 to 2111 ", "belongs to other_ptr"],
    "reinterpreted_gaps": [f"{SHAPE} [32, 64], strides [128, 1])", "512 accesses"],
    "half_word_past": ["atomic on x_ptr (float16, shape [7], strides [1])", "at element 7 ", "; 1 access"],
}
NAMES = re.findall(r'^(?:copy|add|print)\("(\w+)"', (PROGRAMS / "views.py").read_text(), re.MULTILINE)


@pytest.fixture(scope="module", params=["gfx942", "h100", "amd", pytest.param("nvidia", marks=pytest.mark.gpu)])
def launches(request, tmp_path_factory):
    """Each case's record and line of output."""
    is_emulated = request.param not in ("amd", "nvidia")
    options = ("--engine", "emulator", "--target", request.param) if is_emulated else ("--engine", "gpu")
    variables = {"LANEPROBE_EMULATED_CARD": "gfx942"} if request.param == "amd" else {}
    command = *options, "--", PYTHON, PROGRAMS / "views.py"
    done = measure(tmp_path_factory.mktemp("views"), ["Sanitize"], *command, status=1, env=variables)
    return dict(zip(NAMES, zip(done.records["Sanitize"], done.stdout.splitlines(), strict=True), strict=True))


@pytest.mark.parametrize("name", NAMES)
def test_an_access_outside_its_view_is_reported_and_still_happens(launches, name):
    record, output = launches[name]
    assert output == f"{name} True" and not record["incomplete"]
    assert [fault["kind"] for fault in record["faults"]] == ["outside-view"] * (name in FAULTS), record["faults"]
    for words in FAULTS.get(name, ()):
        assert words in record["faults"][0]["message"]
