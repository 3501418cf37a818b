"""Every opcode that LLVM knows for the targets either runs, or is listed in the manual as left out."""

import functools
import re
from fnmatch import fnmatchcase

import numpy as np
import pytest
from machine import MEMORY_START, Machine
from support import DATA, ROOT

from laneprobe.engines.emulator.amdgcn.effects import parts_of
from laneprobe.engines.kernel_faults import KernelFault
from laneprobe.isa.amd.instruction import EXEC, M0, MODE, SCC, decode
from laneprobe.measurements.sites import Location

SAMPLES = [line.split(" ", 1) for line in (DATA / "opcodes.txt").read_text().splitlines()]
_SECTION = (
    (ROOT / "docs" / "emulator-amd.md").read_text().partition("## Opcodes that are left out")[2].partition("\n## ")[0]
)
LEFT_OUT = [
    name for row in _SECTION.splitlines() if row.startswith("|") for name in re.findall(r"`([a-z]\w*_[\w*]+)`", row)
]
JUMPS = re.compile(r"s_(c?branch|call|setpc|swappc|trap)")


def name_of(text):
    return re.sub("_e32$|_e64$", "", text.split()[0])


def is_left_out(text):
    return any(fnmatchcase(name_of(text), pattern) for pattern in LEFT_OUT)


@functools.cache
def random_registers(waves):
    rng = np.random.default_rng(0)
    vectors = rng.integers(1 << 32, size=(160, waves, 64)).astype(np.uint32)
    return vectors, rng.integers(1 << 32, size=(108, waves)), rng.integers(2, size=waves)


def prepared(target, text, waves):
    """A machine with random registers, except for those that must hold an address."""
    machine = Machine(target, waves)
    machine.v[:160], machine.s[:108], machine.s[SCC] = random_registers(waves)
    machine.s[M0] = 4
    if text.startswith(("ds_", "scratch_")):
        machine.v[[0, 2, 4]] = 16
    elif text.startswith(("global_", "flat_")):
        machine.v[2], machine.v[3] = 16 * np.arange(64), MEMORY_START >> 32
    elif text.startswith("buffer_"):
        machine.v[2], machine.s[4:8] = 16 * np.arange(64), np.array([[0, MEMORY_START >> 32, 4096, 0x27000]]).T
    elif text.startswith(("s_load", "s_store")):
        machine.set_pair(8, MEMORY_START)
    elif text.startswith("s_setreg"):
        machine.s[4] = 0
    return machine


def test_each_opcode_runs_unless_the_manual_lists_it():
    wrong = []
    for target, text in SAMPLES:
        try:
            prepared(target, text, 2).run(text.replace("sendmsg(0, 0, 0)", "sendmsg(MSG_INTERRUPT)"))
            implemented = True
        except KernelFault as fault:
            implemented = "is an opcode that the emulator does not implement" not in str(fault)
            if implemented and not JUMPS.match(text):
                wrong.append(str(fault))
        if implemented == is_left_out(text):
            wrong.append(name_of(text))
    assert wrong == []
    assert [
        pattern for pattern in LEFT_OUT if not any(fnmatchcase(name_of(text), pattern) for _, text in SAMPLES)
    ] == []


VECTOR_ALU = [(target, text) for target, text in SAMPLES if text.startswith("v_") and not is_left_out(text)]


def test_a_wave_computes_the_same_whichever_waves_run_with_it():
    """Waves 1 and 3 branch around the instruction, so the others are not side by side."""
    wrong = []
    for target, text in VECTOR_ALU:
        together, apart = prepared(target, text, 5), prepared(target, text, 5)
        before = apart.v[:160].copy()
        apart.s[100] = [0, 1, 0, 1, 0]
        together.run(text)
        apart.run(f"s_cmp_eq_u32 s100, 1; s_cbranch_scc1 past; {text}; past:")
        if (apart.v[:160, ::2] != together.v[:160, ::2]).any() or (apart.v[:160, 1::2] != before[:, 1::2]).any():
            wrong.append(text)
    assert wrong == []


def test_disabled_lanes_keep_their_registers():
    wrong = []
    for target, text in VECTOR_ALU:
        machine = prepared(target, text, 2)
        machine.set_pair(EXEC, 0x5555_5555_5555_5555)
        before = machine.v[:160, :, 1::2].copy()
        if (machine.run(text).v[:160, :, 1::2] != before).any() and not text.startswith(("v_mfma", "v_writelane")):
            wrong.append(text)
    assert wrong == []


@pytest.mark.parametrize("source", ["scalar", "constant"])
@pytest.mark.parametrize("waves", [2, 48])
def test_scalar_and_constant_sources_act_like_vectors_of_one_value(source, waves):
    wrong = []
    for target, text in VECTOR_ALU:
        name, rest = [*text.split(" ", 1), ""][:2]
        if re.search("mfma|lane|swap|accvgpr|pk32|pk16", name):
            continue
        first, comma, sources = rest.partition(",")
        from_vectors, other = prepared(target, text, waves), prepared(target, text, waves)
        for machine in (from_vectors, other):
            machine.v[8:160] = machine.s[20:22] = 0
            machine.v[8:160:2] = machine.s[20] = 3
            if source == "constant" and re.fullmatch(r"v_pk_\w+_f32", name):
                # There a constant stands for both registers of a pair.
                machine.v[8:160] = 3
        spelled = {"scalar": lambda found: "s[20:21]" if "[" in found[0] else "s20", "constant": "3"}[source]
        from_vectors.run(text)
        other.run(f"{name} {first}{comma}" + re.sub(r"\bv(\d+|\[\d+:\d+\])", spelled, sources))
        if (from_vectors.v[:160] != other.v[:160]).any() or (from_vectors.s[:MODE] != other.s[:MODE]).any():
            wrong.append(text)
    assert wrong == []


def test_sanitize_knows_each_opcode_that_computes_a_float():
    """Otherwise a NaN or an overflow that begins in it would pass unseen. Matrix products have rules of their own."""
    # Integers and floats of under 8 bits hold neither.
    computes = re.compile(
        r"v_(?!cmp|s?mfma|cvt_(\w+_)?([iu]\d+|[fb][pf][46])_|frexp_exp)\w*_b?f(16|32|64)(_dpp|_sdwa)?"
    )
    floats = [(target, text) for target, text in VECTOR_ALU if computes.fullmatch(name_of(text))]
    unknown = {name_of(text) for target, text in floats if not parts_of(decode(text, 0, Location()), target)}
    assert len(floats) > 100 and unknown == set()
