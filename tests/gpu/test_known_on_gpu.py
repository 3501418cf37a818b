"""On real workloads, launches with known counts give each dispatch the counts that probing it gives."""

import pytest
from support import PROGRAMS, PYTHON, measure, python, write_program

import laneprobe
from laneprobe.notes import MAY_NOT_HAVE_RUN
from laneprobe.profiles.shards import UNFINISHED

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("workload", ["suite", "llama", "gpt2"])
def test_every_dispatch_has_the_counts_that_probing_it_gives(workload):
    """It takes a process of its own, as the emulator's tests leave theirs with another driver for Triton."""
    if workload != "suite":
        pytest.importorskip("transformers")
    done = python(PROGRAMS / "known_workloads.py", workload)
    print(done.stdout)
    assert done.returncode == 0, done.stderr[-3000:]


FAULTING = """
@triton.jit
def store(x_ptr, offset):
    tl.store(x_ptr + offset + tl.arange(0, 128), 1.0)

x = torch.zeros(128, device="cuda")
for offset in 0, 0, 1 << 42:
    store[(1,)](x, offset)
torch.cuda.synchronize()
"""


def test_after_an_illegal_address_known_launches_may_not_have_run(tmp_path):
    done = measure(tmp_path, ["MemoryAnalysis"], "--", PYTHON, write_program(tmp_path, FAULTING), status=1)
    assert [dispatch.note for dispatch in laneprobe.load(done.profile).dispatches()] == [
        None,
        MAY_NOT_HAVE_RUN,
        UNFINISHED,
    ]
