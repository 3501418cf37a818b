"""What is proved of random arithmetic on any numbers holds when the emulator runs it."""

import os
import random

import numpy as np
import pytest
from ptx_emulation import run_ptx

from laneprobe.engines.nvidia.lane_offsets import LaneOffsets
from laneprobe.isa.nvidia.ptx import parse

FIRST, _, LAST = os.environ.get("LANEPROBE_SEEDS", "0-1").partition("-")
VALUES, BLOCKS = 200, 3
NUMBERS = 0, 1, 2, 3, 4, 5, 16, 31, 32, 64, 255, 4096, 1 << 30, -1, -2, -32, -4096, -(1 << 31)
FORMS = [
    *(f"{opcode} R, A, B;" for opcode in ("add.s32", "sub.s32", "mul.lo.s32", "and.b32", "or.b32", "xor.b32")),
    *(f"{opcode} R, A, B;" for opcode in ("min.s32", "min.u32", "max.s32", "max.u32", "mul.hi.u32")),
    *(f"{opcode} R, A, N;" for opcode in ("shl.b32", "shl.b32", "shr.u32", "shr.s32", "div.s32", "rem.u32")),
    *(f"setp.{test} %p, A, B; selp.b32 R, C, A, %p;" for test in ("lt.s32", "lt.u32", "eq.b32")),
    "setp.lt.s32 %p, A, B; @%p mov.b32 R, C; @!%p mov.b32 R, A;",
    "mad.lo.s32 R, A, B, C;",
    "neg.s32 R, A;",
    "not.b32 R, A;",
    "bfe.u32 R, A, N, 3;",
    "bfe.s32 R, A, N, 2;",
    "cvt.u16.u32 %h, A; cvt.s32.s16 R, %h;",
    "cvt.u16.u32 %h, A; mul.wide.u16 R, %h, N;",
    "cvt.u16.u32 %h, A; shr.u16 %h, %h, N; cvt.u32.u16 R, %h;",
    "mul.wide.s32 %d, A, B; cvt.u32.u64 R, %d;",
]


def random_arithmetic(rng):
    lines = ["mov.u32 %r0, %tid.x; mov.u32 %r1, %tid.y; mov.u32 %r2, %ctaid.x; ld.param.u32 %r3, [number];"]
    for at in range(4, VALUES):
        first, second, third = (f"%r{rng.randrange(rng.choice([4, min(at, 30), at]))}" for _ in range(3))
        names = {"R": f"%r{at}", "A": first, "B": rng.choice([second, rng.choice(NUMBERS)]), "C": third}
        line = rng.choice(FORMS).replace("%p", f"%p{at}").replace("%h", f"%h{at}").replace("%d", f"%d{at}")
        lines.append(
            line.translate(
                str.maketrans({key: str(value) for key, value in names.items()} | {"N": rng.choice("12357")})
            )
        )
    stores = (f"st.global.u32 [%d0+{4 * at}], %r{at};" for at in range(VALUES))
    return f""".version 8.0\n.target sm_90\n.address_size 64
        .visible .entry k(.param .u64 out, .param .u64 number) {{
        .reg .b32 %r<{VALUES}>, %t<2>; .reg .b16 %h<{VALUES}>; .reg .b64 %d<{VALUES}>; .reg .pred %p<{VALUES}>;
        {" ".join(lines)}
        mov.u32 %t0, %ntid.x; mad.lo.u32 %t1, %r1, %t0, %r0; mad.lo.u32 %t1, %r2, 64, %t1;
        ld.param.u64 %d1, [out]; mad.wide.u32 %d0, %t1, {4 * VALUES}, %d1; {" ".join(stores)} ret; }}"""


@pytest.mark.parametrize("seed", range(int(FIRST), int(LAST or FIRST) + 1))
def test_each_register_is_its_offsets_and_a_base_that_the_warp_shares(seed):
    rng, names = random.Random(seed), [f"%r{at}" for at in range(VALUES)]
    ptx, block = random_arithmetic(rng), rng.choice([(64, 1, 1), (32, 2, 1), (16, 4, 1)])
    values = list(map(LaneOffsets(parse(ptx, None)[0], block, names).of, names))
    assert sum(bool(value and not value.is_uniform) for value in values) > 5
    for number in (5, (1 << 31) - 16, (1 << 32) - 7):
        results = np.zeros((BLOCKS, 2, 32, VALUES), np.uint32)
        run_ptx(ptx, results, number, grid=BLOCKS, block=block)
        for at, value in ((at, value) for at, value in enumerate(values) if value):
            bases = results[..., at] - value.offsets.astype(np.uint32)
            assert (bases == bases[..., :1]).all() and not (
                bases.astype(np.int64) % (1 << min(value.zeros, 32))
            ).any(), names[at]
