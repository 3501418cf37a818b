"""What Sanitize takes each opcode to read and write, against what the emulator's step does with random registers."""

from functools import partial

import numpy as np
import pytest
from machine import Machine
from support import DATA

from laneprobe.engines.emulator.amdgcn.cells import SCALARS, words_of
from laneprobe.engines.emulator.amdgcn.effects import describe, effects_of, parts_of
from laneprobe.engines.emulator.amdgcn.kernel import AmdgcnExecutable
from laneprobe.engines.emulator.amdgcn.sanitize.rules import TrackedRuns
from laneprobe.engines.emulator.amdgcn.sanitize.taints import DOUBTFUL, INDEX, MADE, POINTER
from laneprobe.engines.emulator.amdgcn.sanitize.tracker import Findings, Inquiry, TaintTracker, Variables
from laneprobe.engines.emulator.amdgcn.waves import Cohort
from laneprobe.isa.amd.assembly import read_assembly
from laneprobe.isa.amd.instruction import EXEC
from laneprobe.targets.names import find_target

FORMS = [
    "v_pk_fma_f32 v[0:1], v[32:33], v[64:65], v[96:97] op_sel:[1,0,1] op_sel_hi:[0,0,1]",
    "v_pk_add_f16 v0, v32, v64 op_sel:[0,1] op_sel_hi:[0,1]",
    "v_fma_mixhi_f16 v0, v32, v64, v96 op_sel:[1,0,0] op_sel_hi:[1,0,1]",
    "v_add_f16_sdwa v0, v32, v64 dst_sel:WORD_1 dst_unused:UNUSED_PRESERVE src0_sel:WORD_1 src1_sel:DWORD",
    "v_cvt_pk_fp8_f32 v0, v32, v64 op_sel:[0,0,1]",
    "v_cvt_pk_f32_bf8_sdwa v[0:1], v32 src0_sel:WORD_1",
    "v_cvt_scalef32_pk_bf8_bf16 v0, v32, v64 op_sel:[0,0,1]",
    "v_cvt_scalef32_f16_fp8 v0, v32, v64 op_sel:[1,1,1]",
]
LINES = [*(DATA / "opcodes.txt").read_text().splitlines(), *(f"gfx950 {form}" for form in FORMS)]


class Trial:
    def __init__(self):
        self.machine, self.waves = Machine(), None

    def run(self, step, state):
        """A state has a row of lanes for each register, vector and then scalar."""
        self.machine.v[:, 0], self.machine.s[:EXEC, 0] = state[:SCALARS], state[SCALARS:][:EXEC, 0]
        self.machine.set_pair(EXEC, (1 << 64) - 1)
        self.machine.s[EXEC + 2] = state[SCALARS + EXEC + 2, 0] & 1
        self.waves = Cohort(self.machine.batch, np.arange(1))
        step(self.waves)
        return np.vstack([self.machine.v[:, 0], self.machine.s[: EXEC + 3].repeat(64, axis=1)])


def mixed(first, second, kept_bytes):
    state = second.view(np.uint8).reshape(-1, 64, 4).copy()
    for register, byte in (divmod(key, 4) for key in kept_bytes):
        state[register, :, byte] = first[register].view(np.uint8)[byte::4]
    return state.view(np.uint32)[..., 0]


@pytest.fixture(scope="module")
def kernels():
    """One for each opcode that computes in registers, but for two with a source that Sanitize leaves out."""
    found = []
    for target, text in (line.removesuffix(" abid:8").split(" ", 1) for line in LINES):
        kernel = AmdgcnExecutable(read_assembly(f"k:\n{text}\ns_endpgm\n.amdhsa_kernel k\n", "k"), find_target(target))
        is_special = any(
            word in text for word in ("s_mem", "reg_", "movrel", "gpr_idx", "sendmsg", "readlane", "fixup")
        )
        if kernel.runs[0].steps and not describe(kernel.program.instructions[0]) and not is_special:
            found.append((text, kernel))
    assert len(found) > 700
    return found


def test_every_opcode_reads_and_writes_what_sanitize_says(kernels):
    trial, wrong = Trial(), []
    first, second = np.random.default_rng(0).integers(1 << 32, size=(2, SCALARS + EXEC + 3, 64), dtype=np.uint32)
    first, second = (trial.run(lambda waves: None, state) for state in (first, second))
    for text, kernel in kernels:
        instruction, step = kernel.program.instructions[0], kernel.runs[0].steps[0][1]
        effects = effects_of(instruction)
        written = [use.register for use in effects.writes if use.register < len(first)]
        with np.errstate(all="ignore"):
            after = trial.run(step, first)
            if not set(np.flatnonzero((after != first).any(axis=1))) <= set(written):
                wrong.append((text, "writes"))
            if (trial.run(step, mixed(first, second, effects.read_bytes))[written] != after[written]).any():
                wrong.append((text, "reads"))
            masks = [
                key for use in effects.reads if use.is_flag for key in range(4 * use.register, 4 * use.register + 4)
            ]
            for part in parts_of(instruction, kernel.target.name)[:2] if effects.read_bytes else ():
                trial.run(step, mixed(first, second, [key for cell in part.sources for key in cell.bytes] + masks))
                values = part.result.value(partial(words_of, trial.waves))[0], part.result.value(after.__getitem__)
                if not np.array_equal(*values, equal_nan=True):
                    wrong.append((text, "parts"))
    assert wrong == []


@pytest.mark.parametrize("kind", [MADE, POINTER, DOUBTFUL])
def test_marks_change_no_result(kernels, kind):
    trial, wrong = Trial(), []
    state = np.random.default_rng(1).choice(
        np.uint32([0x7FF07F80, 0xFF800000, 0x7E007C00, 0x3C003C00, 7]), (SCALARS + EXEC + 3, 64)
    )
    for text, kernel in kernels:
        variables = Variables(kernel.program)
        inquiry = Inquiry(kernel.program, (1, 1, 1), {}, 0, 4, False, Findings((1, 1, 1), 0, bool), variables)
        tracker = trial.machine.batch.tracker = TaintTracker(inquiry, trial.machine.batch)
        tracker.settle = lambda *marks: None
        for key in effects_of(kernel.program.instructions[0]).read_bytes:
            tracker.shadow.fill(key, kind + INDEX)
        with np.errstate(all="ignore"):
            steps = (runs[0].steps[0][1] for runs in (kernel.runs, TrackedRuns(kernel.runs.context, {}, variables)))
            if not np.array_equal(*(trial.run(step, state) for step in steps)):
                wrong.append(text)
    assert wrong == []
