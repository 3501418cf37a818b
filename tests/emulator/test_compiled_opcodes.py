"""The compiled path gives numpy's bits for every opcode and form that it takes."""

import random
import re

import numpy as np
import pytest
from both_paths import GAP, LDS_SIZE, SCRATCH_SIZE, SIZE, START, Comparison, State, library
from support import AMD_TARGETS, DATA

from laneprobe.engines.emulator.amdgcn.c_core.code import translate
from laneprobe.engines.emulator.amdgcn.c_core.library import C
from laneprobe.engines.emulator.amdgcn.opcodes.scalar import SCALAR
from laneprobe.engines.emulator.amdgcn.steps.memory import PER_LANE_DESCRIPTOR
from laneprobe.engines.emulator.amdgcn.steps.vector import VECTOR
from laneprobe.isa.amd.instruction import EXEC, M0, MODE, PRIVATE_APERTURE, SCC, SHARED_APERTURE
from laneprobe.measurements.sites import OUTSIDE_LDS
from laneprobe.targets.names import find_target
from laneprobe.targets.operations import amd_operation

WAVES = 4
EDGES = [
    0,
    1,
    2,
    3,
    8,
    15,
    16,
    24,
    31,
    32,
    33,
    63,
    64,
    0xFF,
    0x7FFF,
    0x8000,
    0xFFFF,
    0x80001,
    0x200000,
    0x7FFFFF,
    0x800000,
]
FLOAT_EDGES = [
    0.5,
    1,
    1.5,
    2.5,
    65504,
    65520,
    2**31,
    2**32,
    2.0**-14,
    2.0**-25,
    2.0**-103,
    2.0**100,
    3e38,
    np.inf,
    np.nan,
]
HALF_EDGES = [0, 1, 0x3FF, 0x400, 0x3C00, 0x7BFF, 0x7C00, 0x7C01, 0x7E00, 0x7F80]
PATTERNS = ["quad_perm:[2,0,3,3]", "row_shl:3", "row_shr:8", "row_ror:5", "wave_shr:1", "row_bcast:15", "row_bcast:31"]
PERMUTATIONS = [
    f"gfx950 v_perm_b32 v4, v40, v80, {selectors}" for selectors in ("0x7060302", "0xc0d0104", "0xff050c00")
]
CLAMPED = [
    f"gfx950 v_{verb}_{kind} v4, v40, v80 clamp" for verb in ("add", "sub") for kind in ("u16", "i16", "u32", "i32")
]
RANGES = [f"gfx950 v_range_{name}_f32 v4, v40" for name in ("fp8", "bf8", "fp8uz", "bf8uz")]
FIELDS = ["BYTE_0", "BYTE_1", "BYTE_3", "WORD_0", "WORD_1", "DWORD"]


def op_of(text, target="gfx950"):
    """What C would run for the instruction, if numpy accepts it and C takes it."""
    kernel = Comparison(text, target).kernel
    if kernel.runs[0].fails or len(kernel.runs[0].steps) < 2:
        return None
    return translate(kernel.program.instructions[0], kernel.runs.context, library())


@pytest.fixture(scope="module")
def taken():
    """By family, each instruction of LLVM's list that C takes."""
    families = {}
    for line in [*(DATA / "opcodes.txt").read_text().splitlines(), *PERMUTATIONS, *CLAMPED, *RANGES]:
        target, text = line.removesuffix(" abid:8").split(" ", 1)
        if op := op_of(text, target):
            families.setdefault(op.family, []).append((target, text))
    return families


def ordinary(rng, shape):
    """Words that are moderate numbers in any floating-point format."""
    return rng.integers(1 << 32, size=shape, dtype=np.uint32) & 0x87BF8FBF | np.uint32(0x38013001)


def awkward(rng, shape):
    halves = np.array(HALF_EDGES + [code | 0x8000 for code in HALF_EDGES], np.uint32)
    edges = np.concatenate([EDGES, np.float32(FLOAT_EDGES).view(np.uint32), [0x7F800001, 0x7FF00000, 0x7FF80000]])
    edges = np.concatenate([edges, edges | 1 << 31, ~edges]).astype(np.uint32)
    kinds = [
        rng.integers(1 << 32, size=shape, dtype=np.uint32),
        ordinary(rng, shape),
        rng.choice(halves, shape) << 16 | rng.choice(halves, shape),
        *[rng.choice(edges, shape)] * 2,
    ]
    return np.choose(rng.integers(len(kinds), size=shape), kinds)


def filled(seed, words, waves=WAVES):
    state, rng = State(waves // 2), np.random.default_rng(seed)
    state.v[:], state.s[:EXEC] = words(rng, state.v.shape), words(rng, (EXEC, waves))
    state.s[SCC] = rng.integers(2, size=waves)
    for memory in (state.memory, state.lds, state.scratch):
        memory[:] = words(rng, len(memory) // 4).view(np.uint8)
    if words is awkward:
        state.s[EXEC : EXEC + 2, 1], state.s[EXEC : EXEC + 2, 2] = rng.integers(1 << 32, size=2), 0
        state.s[MODE] = rng.choice([0x3F0, 0x3C0, 0x3D0, 0x3E0, 0x8003F0], waves)
    return state


@pytest.fixture(scope="module")
def states():
    calm = filled(0, ordinary)
    calm.s[106:108] = 0
    zeros = filled(1, lambda rng, shape: rng.choice(np.uint32([0, 1 << 31, 0x80008000, 0x8000]), shape))
    return [calm, zeros, filled(2, awkward), filled(3, awkward, 12)]


def check(samples, states):
    """Also that C did each one itself in the first state, since comparing numpy with numpy would prove nothing."""
    wrong = []
    for target, text in samples:
        comparison = Comparison(text, target)
        for at, state in enumerate(states):
            if differences := comparison.differences(state):
                wrong.append((text, at, differences))
            if at == 0 and comparison.waves_by_numpy:
                wrong.append((text, "was left to numpy"))
    assert wrong == []


def test_every_function_in_c_is_reached_from_the_list(taken):
    for family, functions in ((C.SCALAR_ALU, library().scalar_functions), (C.VECTOR_ALU, library().vector_functions)):
        reached = {op_of(text, target).function for target, text in taken[family]}
        assert reached == set(functions.values())
    special = ("compare_", "swap_rows", "ds_", "permute_alike", "clamped_", "widen_", "narrow_")
    names = [*library().scalar_functions, *library().vector_functions]
    assert [name for name in names if name not in SCALAR | VECTOR and not name.startswith(special)] == []


def test_scalar_opcodes(taken, states):
    samples = taken[C.SCALAR_ALU] + taken[C.READ_LANE] + taken[C.READ_FIRST_LANE] + taken[C.WRITE_LANE]
    constants = [
        (target, re.sub(r"(s\d+|s\[[\d:]+\]|0x\w+)$", word, text))
        for target, text in samples
        for word in ("-3", "0x8001")
    ]
    many = filled(4, awkward, 128)
    check(samples, [*states, many])
    check([sample for sample in constants if op_of(sample[1])], [states[0], states[3]])


def test_vector_opcodes(taken, states):
    samples = taken[C.VECTOR_ALU]
    check([*samples, *(("gfx942", text) for _, text in samples if re.search("[fb][pf]8", text))], states)


@pytest.mark.parametrize("target", ["gfx942", "gfx950"])
def test_conversions_to_narrow_formats_round_alike(taken, target):
    """Every bfloat16 but NaN, which has all the ties of these formats, and the floats beside it."""
    state, codes = State(8), np.arange(1 << 16, dtype=np.uint32).reshape(64, 16, 64) << 16
    codes[(codes & 0x7FFF0000) > 0x7F800000] = 0
    state.s[MODE, ::2], state.s[20] = 0x8003F0, np.float32(0.25).view("u4")
    is_finite = codes & 0x7FFF0000 != 0x7F800000
    state.v[:64], state.v[64:128] = codes, codes + is_finite
    names = [text.split()[0] for _, text in taken[C.VECTOR_ALU] if re.match(r"v_cvt_\w*[fb][pf][84]_f32", text)]
    assert len(names) == 5
    for name in names:
        scale = ", s20" * ("scale" in name)
        comparison = Comparison(";".join(f"{name} v{at}, v{at}, v{64 + at}{scale}" for at in range(64)), target)
        assert comparison.differences(state) == [] and not comparison.waves_by_numpy, name


@pytest.mark.parametrize("name", ["exp", "log", "sin", "cos"])
def test_functions_that_c_computes_in_its_own_way_round_alike(name):
    state = State(40)
    state.v[:] = np.random.default_rng(0).uniform(-160 * (name != "log"), 130, state.v.shape).astype("f4").view("u4")
    comparison = Comparison(";".join(f"v_{name}_f32 v{at}, v{at}" for at in range(len(state.v))))
    assert comparison.differences(state) == []
    assert comparison.waves_by_numpy.total() < state.v[:, :, 0].size / 10


def test_shortcuts_give_what_the_whole_opcode_gives():
    """A shortcut takes only waves whose lanes all suit it, so each register has one exponent, around its limits."""
    exponents = np.array([-127, -126, -51, -50, -41, -40, -32, -31, 0, 39, 40, 49, 50, 127])
    state, count = filled(0, ordinary), len(exponents)
    state.v[:count] = state.v[:count] & 0x807FFFFF | (exponents[:, None, None] + 127 << 23)
    state.v[count], state.v[20:27] = 0, np.int32([-150, -127, -126, 0, 127, 128, 300]).view("u4")[:, None, None]
    state.s[106:108] = 0
    for first in range(count + 1):
        code = [
            f"v_div_scale_f32 v{40 + at}, s[{2 * at}:{2 * at + 1}], v{at}, v{first}, v{at}" for at in range(count + 1)
        ]
        code += [f"v_ldexp_f32 v{40 + at}, v{first}, v{at}" for at in range(20, 27)]
        code += [f"v_div_fmas_f32 v{70 + at}, v{first}, v{at}, v1" for at in range(count)]
        comparison = Comparison(";".join(code), has_any_mode=False)
        assert comparison.differences(state) == [] and not comparison.waves_by_numpy


@pytest.mark.parametrize("waves", [8, 12])
def test_waves_that_go_together_may_overwrite_their_sources(waves):
    """Their scalars agree in all waves, in each block, or in none."""
    state = filled(5, ordinary, waves)
    state.s[20:22], state.s[22:24] = state.s[20:22, :1], state.s[22:24, ::2].repeat(2, axis=1)
    code = """v_pk_mul_f32 v[0:1], v[0:1], v[2:3] op_sel:[1,0] op_sel_hi:[0,1]; v_pk_add_f32 v[4:5], v[4:5], s[22:23]
        v_swap_b32 v6, v7; v_lshlrev_b64 v[9:10], 3, v[8:9]; v_add_co_u32 v11, s[30:31], v11, v12
        v_sub_f32 v13, -s20, v13; v_sub_f32 v14, |s24|, v14; v_cndmask_b32 v15, v15, v16, s[22:23]; v_exp_f32 v17, v17
        v_perm_b32 v18, v18, v19, s23; ds_bpermute_b32 v20, v21, v20; ds_permute_b32 v22, v23, v22
        v_add_f32_dpp v24, v24, v24 row_shr:1; v_mov_b32_dpp v25, v25 wave_shr:1
        v_mad_u64_u32 v[26:27], vcc, v27, v26, v[26:27]
        s_add_u32 s20, s20, s21; s_and_b64 s[22:23], s[22:23], s[20:21]; s_lshl_b32 s24, s24, s22
        v_cmpx_lt_u32 vcc, v28, v29; v_add_u32 v28, s24, v28"""
    assert Comparison(code, has_any_mode=False).differences(state) == []


def test_a_fused_denormal_is_rounded_once():
    state = State()
    state.v[1:3] = np.float32([1 + 2**-23, 1 - 2**-23]).view("u4")[:, None, None] - (75 << 23)
    state.v[3] = 0x400001
    comparison = Comparison("v_fma_f32 v0, v1, v2, v3")
    assert comparison.differences(state) == []
    assert (comparison.outcome["vectors"][0] == 0x400001).all()


def test_matrix_opcodes(taken, states):
    samples = taken[C.MATRIX]
    samples = [*samples, *(("gfx942", text) for _, text in samples if re.search("_[fb][pf]8 ", text))]
    addends = [(target, re.sub(r"v\[64:\d+\]", "1" if "i32" in text else "1.0", text)) for target, text in samples]
    in_place = [
        (target, text.replace("v[32:47]", "v[8:23]").replace("v[32:35]", "v[64:67]")) for target, text in samples
    ]
    moved = [
        (target, f"{text} cbsz:{n} abid:1 blgp:{7 - n}") for target, text in samples if "4x4x" in text for n in (1, 4)
    ]
    mixed = [(target, f"{text} cbsz:1") for target, text in samples if "f8f6f4" in text]
    check(samples + addends + in_place + moved + mixed, states[:3])


def in_another_form(text, chance):
    """The instruction with other kinds of operand and other modifiers, whether or not a GPU has that form."""
    name, _, rest = text.partition(" ")
    name, (destination, *sources) = (
        re.sub("_e(32|64)$", "", name),
        re.findall(r"[vsa]\[[\d:]+\]|[^\s,]+", rest.partition(" op_sel")[0]),
    )
    form, modifiers = chance.choice(["e64", "e64", "sdwa", "dpp"]), []

    def bits():
        return f"[{','.join(chance.choice('01') for _ in range(4))}]"

    for at, source in enumerate(sources):
        if re.match(r"v[\d\[]", source):
            others = ["s[20:21]" if "[" in source else "s20", "-7", "0.5", "0x41234567", destination]
            source = chance.choice(others) if chance.random() < 0.3 and (at or form != "dpp") else source
            spellings = ["{}", "-{}", "|{}|", "-|{}|"] if re.search(r"_f\d\d$|cndmask", name) else ["{}", "sext({})"]
            sources[at] = chance.choice(spellings).format(source) if source[0] in "vs" else source
    if name.startswith(("v_pk_", "v_fma_mix")):
        chosen = ["op_sel", "op_sel_hi"] + ["neg_lo", "neg_hi"] * bool(re.search("_f(16|32)", name))
        form, modifiers = "e64", [f"{modifier}:{bits()}" for modifier in chosen]
    elif form == "sdwa":
        modifiers = [f"{part}_sel:{chance.choice(FIELDS)}" for part in ("dst", "src0", "src1")[: 1 + len(sources)]]
        modifiers.append(f"dst_unused:UNUSED_{chance.choice(['PAD', 'SEXT', 'PRESERVE'])}")
    elif form == "dpp":
        modifiers = [chance.choice(PATTERNS), chance.choice(["row_mask:0xa bank_mask:0x7", "", "bound_ctrl:1"])]
    else:
        modifiers = [f"op_sel:{bits()}", f"bitop3:{chance.randrange(256)}" * ("bitop3" in name)]
    modifiers += ["clamp"] * (chance.random() < 0.15)
    return f"{name}_{form} {', '.join([destination, *sources])} {' '.join(modifiers)}"


def test_vector_opcodes_in_other_forms(taken, states):
    chance = random.Random(0)
    plain = [text for _, text in taken[C.VECTOR_ALU] if re.match("v_(?!swap|permlane|accvgpr)", text)]
    forms = [in_another_form(text, chance) for text in plain for _ in range(1 if "v_cmp" in text else 8)]
    forms += ["v_perm_b32 v4, v40, v80, 0xb0a0908", "v_perm_b32 v4, v40, v80, s20"]
    forms += ["ds_bpermute_b32 v0, v1, v2 offset:20", "ds_swizzle_b32 v0, v1 offset:swizzle(SWAP,16)"]
    comparisons = {text: Comparison(text) for text in forms if op_of(text)}
    assert len(comparisons) > len(forms) * 0.7
    assert [text for text, one in comparisons.items() if one.differences(states[0]) or one.differences(states[2])] == []


def addressing(text):
    """The instruction in each of its ways to form an address. v2 and v3 hold the lanes' own."""
    name, _, rest = text.partition(" ")
    if name.startswith("ds_"):
        operands = re.findall(r"v\[[\d:]+\]|v\d+", rest)
        sizes = [
            1 + int(operand[2:-1].split(":")[1]) - int(operand[2:].split(":")[0]) if "[" in operand else 1
            for operand in operands
        ]
        operands = [f"v[{8 * at + 8}:{8 * at + 7 + size}]" for at, size in enumerate(sizes)]
        operands[int("read" in name or "_rtn" in name)] = "v2"
        offsets = "offset0:2 offset1:1" if amd_operation(name).addresses == 2 else "offset:16"
        return [f"{name} {', '.join(operands)} {offsets}"]
    data = re.sub(r"\bv0\b|v\[0:(\d)\]", lambda found: f"v[16:{16 + int(found[1] or 0)}]", rest)
    if name.startswith("scratch_"):
        return [f"{name} {data.replace('off', 'v2', 1).replace('off', 's12')} offset:-16"]
    if name.startswith("s_"):
        return [text.replace("0x0", "0x10"), text.replace("0x0", "s12 offset:-4")]
    if name.startswith("buffer_"):
        forms = [f"{name} {data.replace('0 offen', 's12 offen')} offset:16"]
        forms += [f"{name} v2, s[4:7], 0 offen lds"] * bool(
            re.fullmatch(r"buffer_load_(dword(x[34])?|[us](byte|short))", name)
        )
        return forms + [f"{forms[0]} sc0"] * ("atomic" in name)
    forms = [f"{data} offset:-16"] + [data.replace("v[2:3]", "v2").replace("off", "s[8:9]")] * name.startswith("global")
    returning = [f"v[24:{23 + amd_operation(name).width // 4}], {form} sc0" for form in forms if "atomic" in name]
    return [f"{name} {form}" for form in forms + returning]


def with_addresses(state, text, pattern, rng):
    name, lanes = text.split()[0], np.arange(64)
    width = amd_operation(name.replace("scratch", "global")).width
    step = 16 if width == 12 else width
    room = {"ds": LDS_SIZE - 1100, "scratch": SCRATCH_SIZE - 16}.get(name.split("_")[0], SIZE - 128) // step
    shape = state.v[2].shape
    state.v[2] = (
        16
        + {
            "consecutive": lambda: np.broadcast_to(lanes % (room - 1) * width, shape),
            "scattered": lambda: rng.integers(room - 16 // step, size=shape) * step,
            "repeated": lambda: rng.integers(2, size=shape) * min(256, room // 2 * step),
            "misaligned": lambda: rng.integers(room * step - 16, size=shape),
            "masked": lambda: np.where(rng.random(shape) < 0.5, lanes * step, (1 << 31) - 16),
            "two regions": lambda: lanes * step + rng.integers(2, size=shape) * (SIZE + GAP),
            "one astray": lambda: lanes % (room - 1) * step + (np.arange(64 * WAVES).reshape(shape) == 250) * SIZE,
        }[pattern]()
    )
    state.v[3], state.s[12], state.s[M0] = START >> 32, 16, 1024
    state.s[4:8] = np.array(
        [[0, START >> 32, 256 if rng.random() < 0.3 and pattern != "consecutive" else (1 << 31) - 2, 0x27000]]
    ).T
    state.s[8], state.s[9] = state.v[2, :, 58] if name.startswith("s_") else 0, START >> 32
    if pattern == "repeated":
        # So that some of the comparisons of a compare-and-swap hold.
        state.v[4:32], state.memory[:], state.lds[:] = state.v[4:32] & 1, 0, 0
    state.measured = np.array([True, True, False, False]) if pattern == "misaligned" else None
    return state


def is_stray(outcome):
    return bool(outcome["fault"]) or any(gap.reason == OUTSIDE_LDS for gap in outcome["gaps"])


@pytest.mark.parametrize(
    "pattern", ["consecutive", "scattered", "repeated", "misaligned", "masked", "two regions", "one astray"]
)
def test_memory_opcodes(taken, states, pattern):
    rng, wrong, faults = np.random.default_rng(0), [], 0
    for at, (target, listed) in enumerate(taken[C.MEMORY] + taken[C.SCALAR_LOAD]):
        target = target if "_tr_" in listed else AMD_TARGETS[at % 2 * 2]
        for text in addressing(listed):
            comparison = Comparison(
                f"again: ;{text}; s_add_u32 s40, s40, 1; s_cmp_lt_u32 s40, 2; s_cbranch_scc1 again", target
            )
            state = states[0 if pattern == "consecutive" or (pattern == "scattered" and at % 3) else 2].copy()
            state.s[40] = 0
            if differences := comparison.differences(with_addresses(state, text, pattern, rng)):
                wrong.append((text, differences))
            faults += is_stray(comparison.outcome)
            gap = WAVES * bool(comparison.outcome["gaps"])
            if pattern == "consecutive" and comparison.waves_by_numpy.total() > gap:
                wrong.append((text, "was left to numpy", comparison.outcome["fault"]))
            margins = np.r_[:GAP, GAP + SIZE : 2 * GAP + SIZE, -GAP:0]
            assert (comparison.outcome["memory"][margins] == state.memory[margins]).all(), text
    assert wrong == []
    if pattern in ("consecutive", "repeated", "one astray"):
        assert faults > 300 if pattern == "one astray" else faults == 0


@pytest.mark.parametrize("space", ["scratch", "ds"])
def test_flat_and_buffer_opcodes_in_scratch_and_lds(taken, states, space):
    rng, wrong = np.random.default_rng(0), []
    families = ("flat_load", "flat_store", "buffer_load", "buffer_store") if space == "scratch" else ("flat_",)
    for target, listed in (one for one in taken[C.MEMORY] if one[1].startswith(families)):
        text = addressing(listed)[-("atomic" in listed)]
        comparison, width = Comparison(text, target), amd_operation(text.split()[0]).width
        for state, is_astray in ((states[0].copy(), False), (states[2].copy(), False), (states[0].copy(), True)):
            step, room = 16 if width == 12 else width, (SCRATCH_SIZE if space == "scratch" else LDS_SIZE) - 32
            state.v[2] = rng.integers(room // step, size=state.v[2].shape) * step + 16 * ("flat" in text)
            state.v[3] = PRIVATE_APERTURE if space == "scratch" else SHARED_APERTURE
            state.v[2, -1, 5] += is_astray * LDS_SIZE
            state.s[4:8], state.s[12] = np.array([[256, 0, 0xFFFFFFFF, PER_LANE_DESCRIPTOR]]).T, 256
            differences = comparison.differences(state)
            is_declined = comparison.waves_by_numpy.total() and "atomic" not in text
            if differences or is_stray(comparison.outcome) != is_astray or (is_declined and not is_astray):
                wrong.append((text, differences, comparison.outcome["fault"]))
    assert wrong == []


@pytest.mark.parametrize("far", [LDS_SIZE, 1 << 30, (1 << 32) - 512])
def test_outside_lds_reads_give_zeros_and_writes_are_discarded(far):
    state, lanes = State(), np.arange(64)
    state.lds[:], state.v[3:8], state.v[8] = 1, 0x02020202, LDS_SIZE - 4
    state.v[2] = 4 * lanes + far * (lanes >= 32)
    code = "ds_read_b32 v4, v2; ds_write_b32 v2, v3; ds_max_rtn_u32 v5, v2, v3; ds_read_b64 v[6:7], v8"
    comparison = Comparison(code)
    assert comparison.differences(state) == []
    vectors, lds, gaps = (comparison.outcome[name] for name in ("vectors", "lds", "gaps"))
    assert (vectors[4] == 0x01010101 * (lanes < 32)).all() and (vectors[5] == 0x02020202 * (lanes < 32)).all()
    assert (vectors[6] == 0x01010101).all() and not vectors[7].any()
    assert (lds.reshape(-1, LDS_SIZE) == 1 + (np.arange(LDS_SIZE) < 128)).all()
    assert [gap.reason for gap in gaps] == [OUTSIDE_LDS] * 4


@pytest.mark.parametrize("target", AMD_TARGETS)
def test_every_bank_rule_prices_alike(taken, states, target):
    by_rule = {amd_operation(text.split()[0]).bank_class: text for _, text in taken[C.MEMORY] if text.startswith("ds_")}
    rng = np.random.default_rng(1)
    for rule in by_rule.keys() & find_target(target).bank_rules.keys():
        (text,) = addressing(by_rule[rule])
        comparison = Comparison(text, target)
        for state, pattern in ((0, "scattered"), (2, "scattered"), (2, "repeated"), (0, "misaligned")):
            assert comparison.differences(with_addresses(states[state].copy(), text, pattern, rng)) == [], text
            assert comparison.outcome["counts"] or comparison.outcome["fault"]
