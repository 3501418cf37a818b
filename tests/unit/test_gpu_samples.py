"""The host's side of samples on NVIDIA GPUs. What the probes write is tested on a GPU."""

import numpy as np
import pytest
from ptxas import assemble, disassemble

from laneprobe.engines.nvidia.rewrite import instrument
from laneprobe.engines.nvidia.samples import LANES_SHIFT, LEVELS, SLOT_WORDS, USED_SHIFT, SampleBuffer, decode
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.selection import Selection
from laneprobe.targets.nvidia import H100

KERNEL = """
.version 8.0
.target sm_90
.address_size 64
.visible .entry k(.param .u64 a, .param .u64 b, .param .align 8 .b8 pair[16], .param .u64 counters)
{{
.reg .b32 %r<3>;
.reg .b64 %rd<8>;
.reg .pred %p<2>;
.shared .align 8 .b8 cell[8];
ld.param.u64 %rd1, [a];
ld.param.u64 %rd2, [b];
mov.u32 %r1, %tid.x;
mul.wide.u32 %rd3, %r1, 4;
setp.eq.u32 %p1, %r1, 0;
{}
st.global.u32 [%rd4], %r1;
ret;
}}
"""
FROM_TABLE = "ld.global.u64 %rd5, [%rd1];"


@pytest.mark.parametrize(
    ("code", "origins"),
    [
        ("cvta.to.global.u64 %rd5, %rd2; add.s64 %rd4, %rd3, %rd5;", [("b", 0)]),
        ("ld.param.v2.u64 {%rd5, %rd6}, [pair]; mad.wide.u32 %rd4, %r1, 4, %rd6;", [("pair", 8)]),
        ("selp.b64 %rd4, %rd1, %rd2, %p1;", [("a", 0), ("b", 0)]),
        ("mov.b64 %rd4, %rd2; AGAIN: add.s64 %rd4, %rd4, %rd3; @%p1 bra AGAIN;", [("b", 0)]),
        ("st.shared.u64 [cell], %rd2; ld.shared.u64 %rd4, [cell];", [("b", 0)]),
        (f"{FROM_TABLE} add.s64 %rd4, %rd2, %rd5;", [("b", 0)]),
        (f"{FROM_TABLE} add.s64 %rd4, %rd5, %rd3;", []),
        (f"{FROM_TABLE} selp.b64 %rd4, %rd2, %rd5, %p1;", []),
    ],
)
def test_an_address_is_traced_to_the_parameters_that_it_must_be_from(code, origins):
    probed = instrument(KERNEL.format(code), H100, Selection())
    assert [origin[1:] for origin in probed.samples.origins[-1]] == origins
    assemble(probed.ptx)


def test_a_divergent_loop_does_not_yield():
    """Only the newer `ptxas` would make it."""
    code = """
    mov.b64 %rd4, %rd1;
    AGAIN: mad.wide.u32 %rd5, %r1, 4, %rd1; ld.global.u32 %r1, [%rd5]; setp.ne.u32 %p1, %r1, 0; @%p1 bra AGAIN;
    """
    ptx = instrument(KERNEL.format(code).replace(".version 8.0", ".version 9.0"), H100, Selection()).ptx
    assert "YIELD" not in disassemble(assemble(ptx))
    assert "YIELD" in disassemble(assemble(ptx.replace("st.global.wt", "st.volatile.global")))


def test_sampling_an_atomic_beside_a_call_does_not_yield():
    code = """
    add.s64 %rd4, %rd1, %rd3; ld.global.u32 %r2, [%rd4]; setp.gt.u32 %p1, %r2, 1; @%p1 bra ROOT;
    red.global.add.u32 [%rd4+128], %r2; bra MET;
    ROOT: sqrt.rn.f32 %r1, %r2; st.global.u32 [%rd4+256], %r1;
    MET:
    """
    text = KERNEL.format(code).replace(".version 8.0", ".version 9.0")
    listing = disassemble(assemble(instrument(text, H100, Selection(), None, Metrics.COUNTS | Metrics.CONTENTION).ptx))
    assert "CALL" in listing and "YIELD" not in listing


def test_a_slot_that_lacks_a_lane_is_passed_over():
    shelf = SampleBuffer([(5, 0), (6, 64)], True, 1, ["low", None, "high"])
    slots = np.zeros((shelf.words // SLOT_WORDS, SLOT_WORDS), np.uint64)

    def fill(slot, stride, used):
        slots[slot, :3] = [3 << LANES_SHIFT | used << USED_SHIFT | 5000 + stride * lane for lane in range(3)]
        slots[slot, 32:35] = 4096, 4999, 8192

    for slot, stride, used in ((0, 4, 1), (1, 16, 2), (2, 32, 3), (LEVELS, 4, 1), (LEVELS + 1, 32, 3)):
        fill(slot, stride, used)
    slots[[2, LEVELS + 1], 1] = 0
    worst, trails, _ = decode(slots.ravel(), [shelf])
    idle = (None,) * 29
    assert (worst[6].addresses, worst[6].used, worst[6].ideal) == ((5064, 5080, 5096, *idle), 2, 1)
    assert worst[5].tensor[:2] == ("low", 4096)
    assert trails == {5: [(5000, 5004, 5008, *idle)], 6: [(5064, 5068, 5072, *idle)]}
