"""Shuffles from inactive lanes, and reads of unwritten shared memory, in one program for HIP and CUDA."""

import re
from pathlib import Path

import hip_programs
import nvcc
import pytest
from support import measure

SOURCE = Path(__file__).parents[1] / "programs" / "undefined_reads.cu"


def marked(is_hip):
    """The line and the kind of each fault in the code that one compiler sees."""
    other = r"#else.*?#endif" if is_hip else r"#ifdef __HIP__.*?#else"
    text = re.sub(other, lambda left: "\n" * left[0].count("\n"), SOURCE.read_text(), flags=re.DOTALL)
    lines = enumerate(text.splitlines(), 1)
    return [(line, kind) for line, code in lines for kind in re.findall(r"// fault: (\S+)", code)]


@pytest.mark.parametrize(("target", "first_lane"), [("gfx942", 32), ("h100", 16)])
def test_only_the_values_that_are_used_are_faults(target, first_lane, tmp_path, tmp_path_factory):
    is_hip = target == "gfx942"
    program = hip_programs.build(tmp_path_factory, "undefined_reads", SOURCE) if is_hip else nvcc.built(SOURCE)
    done = measure(tmp_path, ["Sanitize"], "--target", target, "--", program, status=1)
    faults = [fault for record in done.records["Sanitize"] for fault in record["faults"]]
    assert [(fault["line"], fault["kind"]) for fault in faults] == marked(is_hip)
    assert faults[0]["message"].startswith(f"lane 0 shuffles from lane {first_lane}, which takes no part")
    assert done.stdout.startswith("0\n"), "the program keeps the results that a GPU gives"
