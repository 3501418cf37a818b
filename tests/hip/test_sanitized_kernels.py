"""Sanitize on HIP's machine code, for which there is no IR to ask."""

import functools

import hip_programs
import numpy as np
import pytest
from both_paths import library
from detected import CACHE
from hip_modules import KERNELS, TOGETHER_BUILDS, together
from machine import Sanitized
from support import line_of, measure

from laneprobe.analyzers.sanitize import findings
from laneprobe.engines.emulator.amdgcn.sanitize.checker import Checker, Request
from laneprobe.engines.emulator.checked_kernel import Outcome
from laneprobe.measurements.faults import Argument
from laneprobe.measurements.selection import Selection
from laneprobe.profiles.fault_messages import message


@pytest.fixture(params=TOGETHER_BUILDS)
def check(request):
    return functools.partial(checked, together(request.param))


def described(name, array, is_typed=True):
    start, kind = array.ctypes.data, (array.dtype.name, array.shape, array.itemsize)
    return Argument(name, *(kind if is_typed else ("void", (array.nbytes,), 1)), start, start, start + array.nbytes)


@functools.cache
def checker(card, name, is_screened):
    return Checker(card.module.program(name), card.target, {}, library() if is_screened else None)


def checked(card, name, threads, *values, is_screened=True, is_typed=True, **options):
    """The start of each fault's message. All must be at the kernel's marked line."""
    arrays = {at: value for at, value in enumerate(values) if isinstance(value, np.ndarray)}
    pointers = {at: described(f"p{at}", array, is_typed) for at, array in arrays.items()}
    launch, memory = card.prepare(1, threads, values, **options)
    outcome = Outcome()
    checker(card, name, is_screened).run(Request(launch, pointers, 1_000_000, cache=CACHE), memory, outcome)
    found = findings(outcome.faults + outcome.detected(Selection()))
    said = [message(one, 64).split(";")[0].split(", stored")[0] for one in found]
    for one in found:
        marked = line_of(KERNELS / "faulty.h", f"// fault: {name}")
        assert one.place.frame.source_file == str(KERNELS / "faulty.h") and marked == one.place.frame.line, said
    return said


@pytest.mark.parametrize("is_screened", [True, False])
def test_variables_have_bounds(check, is_screened):
    assert check("in_variable", 128, np.int32(64), is_screened=is_screened) == []
    assert sorted(check("in_variable", 128, np.int32(65), is_screened=is_screened)) == [
        f"out-of-bounds {what} (void, shape [256]) at elements 256 to 259"
        for what in ("read of after", "write to table")
    ]


def test_pointers_are_followed_into_functions(check):
    odd, even = np.zeros((2, 64), np.float32)
    assert check("in_callee", 64, odd, even, np.int32(0)) == []
    assert check("in_callee", 64, odd, even, np.int32(1)) == [
        "out-of-bounds write to p0 (float32, shape [64]) at element 64"
    ]


def test_a_missing_barrier(check):
    assert check("without_barrier", 128, np.zeros(128, np.float32), np.int32(1)) == []
    assert any("race between" in one for one in check("without_barrier", 128, np.zeros(128, np.float32), np.int32(0)))


@pytest.mark.parametrize(
    ("name", "given", "result", "operands", "fault"),
    [
        ("quotient", "f4", "f4", (0, 0), "NaN from 0 / 0"),
        ("quotient", "f4", "f4", (3, 0), "infinity from 3 / 0"),
        ("wide_quotient", "f8", "f8", (0, 0), "NaN from 0 / 0"),
        ("logarithm", "f4", "f4", (1, 3), "NaN from log(-2)"),
        ("logarithm", "f4", "f4", (3, 3), "infinity from log(0)"),
        ("root", "f8", "f8", (-4, 1), "NaN from sqrt(-4)"),
        ("power", "f4", "f4", (-2, 0.5), "NaN from pow(-2, 0.5)"),
        ("exponential", "f4", "f4", (100, 1), "infinity from overflow in exp(100) in float32 (fp32)"),
        ("arcsine", "f4", "f4", (2, 0), "NaN from asin(2)"),
        ("narrowed", "f4", "f2", (300, 300), "infinity from overflow in a cast of 90000 to float16 (fp16)"),
    ],
)
def test_the_cause_of_a_bad_value(check, name, given, result, operands, fault):
    assert check(name, 1, np.array([0.75, 0.5], given), np.zeros(1, result), is_screened=False) == []
    for is_typed in (True, False):
        assert check(name, 1, np.array(operands, given), np.zeros(1, result), is_typed=is_typed) == [fault]


def test_right_kernels_have_no_faults(check, capsys):
    track = functools.partial(check, is_screened=False)
    assert track("maximum", 66, np.arange(66, dtype="f4"), np.zeros(1, "f4")) == []
    assert track("flat", 96, np.zeros(192, "i4"), dynamic_shared=384) == []
    assert track("recurses", 1, np.zeros(1, "i4"), np.int32(3)) == []
    assert check("prints", 2, np.frombuffer(b"given\0", np.uint8)) == []
    assert capsys.readouterr().out.count("given") == 1


def test_the_workload_has_no_faults(tmp_path, tmp_path_factory):
    done = measure(tmp_path, ["Sanitize"], "--uninitialized", "--", hip_programs.patterns(tmp_path_factory))
    assert [record["faults"] for record in done.records["Sanitize"]] == [[]] * 21


@pytest.mark.parametrize("compiled", [True, False])
def test_a_pointer_survives_a_packed_move_that_names_it_twice(compiled):
    """It is how gfx90a copies a pair of scalar registers."""
    code = "v_pk_mov_b32 v[2:3], s[4:5], s[4:5] op_sel:[0,1]; global_store_dword v[2:3], v0, off offset:256"
    launch = Sanitized(code, *np.zeros((2, 64), np.int32), compiled=compiled)
    assert launch.accesses == [("out-of-bounds", "0", 64, 0, 256, 259)]


@pytest.mark.parametrize(("target", "printed"), [("gfx942", "0 0\n"), ("gfx950", "5 0\n")])
def test_without_sanitize_an_overrun_of_lds_is_listed_and_stops_nothing(tmp_path_factory, tmp_path, target, printed):
    """Byte 1,200 lies in the padding only on gfx950."""
    source = KERNELS.parent / "programs" / "past_lds.hip"
    program = hip_programs.build(tmp_path_factory, "past_lds", source, targets=["gfx942", "gfx950"])
    done = measure(tmp_path, ["BasicBlockAnalysis"], "--target", target, "--", program)
    assert done.stdout == printed
    assert (
        "an access outside the block's LDS" in done.stderr and f"{source}:{line_of(source, '// stray')}:" in done.stderr
    )
