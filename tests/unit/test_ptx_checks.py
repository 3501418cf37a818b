"""What Sanitize makes of the PTX of real kernels, and that `ptxas` takes it. What it finds is tested on a GPU."""

import re
import sys
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from ptxas import assemble, disassemble
from support import PROGRAMS, WORKLOADS, line_of

from laneprobe.engines.gpu.sanitizer.fault_table import NOT_FINITE, SIGN, Launched, Stored, Stray
from laneprobe.engines.nvidia.rewrite import instrument
from laneprobe.frontends.triton.ptx_code import ptx_facts, source_of
from laneprobe.frontends.triton.source_files import SourceFiles
from laneprobe.frontends.triton.tensor_arguments import Pointers
from laneprobe.measurements.faults import Argument, Lane
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.selection import Selection
from laneprobe.targets.nvidia import H100

sys.path += [str(WORKLOADS), str(PROGRAMS)]
import features
import triton_suite

pytestmark = pytest.mark.triton


@triton.jit
def chooses(first_ptr, second_ptr, table_ptr, out_ptr):
    at = tl.arange(0, 256)
    either = tl.load((first_ptr if tl.program_id(0) == 0 else second_ptr) + at)  # either
    listed = tl.load(tl.load(table_ptr).to(tl.pointer_type(tl.float32)) + at)  # listed
    tl.store(out_ptr + tl.load(table_ptr + at), either + listed)  # scattered


@triton.jit
def two_causes(x_ptr, out_ptr):
    at = tl.arange(0, 256)
    root = tl.sqrt(tl.load(x_ptr + at))  # root
    logarithm = tl.log(tl.load(x_ptr + 256 + at))  # logarithm
    tl.store(out_ptr + at, root)
    tl.store(out_ptr + 256 + at, logarithm)


@triton.jit
def quotient_plus(x_ptr, out_ptr):
    at = tl.arange(0, 128)
    quotient = tl.load(x_ptr + at) / tl.load(x_ptr + 128 + at)  # quotient
    tl.store(out_ptr + at, quotient + tl.load(out_ptr + at))


def checked(kernel, metrics=Metrics.FAULTS, finds_poison=False):
    files = SourceFiles(kernel)
    request = ptx_facts(Pointers(kernel), source_of(kernel), files, finds_poison)
    return instrument(kernel.asm["ptx"], H100, Selection(), files, metrics, request)


def line(location):
    return location.stack[location.user_depth].line


def marked(word):
    return line_of(Path(__file__), f"  # {word}")


@pytest.mark.parametrize("name", ["gather", "softmax", "rmsnorm", "histogram", "attention"])
def test_checks_assemble_and_every_access_has_its_argument(compile_launch, name):
    kernel = compile_launch(triton_suite.cases("cpu", full=False)[name]()[0])
    probed = checked(kernel, finds_poison=name != "attention")
    assert assemble(probed.ptx).startswith(b"\x7fELF")
    strays = [row for row in probed.fault_table.rows if isinstance(row, Stray) and row.site.operation.space == "global"]
    assert {row.slot for row in strays} == set(range(len(probed.fault_table.pointers)))
    origins = [row.origin for row in probed.fault_table.rows if isinstance(row, Stored)]
    assert not [one for one in origins if one.location.approximate and one.operation not in ("cast", "unknown")]


def test_checks_assemble_beside_every_probe_and_across_calls(compile_launch):
    kernel = compile_launch(lambda: features.calls_twice[(8,)](torch.zeros(16), torch.zeros(16)))
    probed = checked(kernel, Metrics.FAULTS | Metrics.SITES | Metrics.BLOCKS)
    assert assemble(probed.ptx).startswith(b"\x7fELF") and probed.sites and not probed.unmeasured


def test_an_address_is_known_by_the_arguments_that_it_may_come_from(compile_launch):
    floats, table = torch.zeros(256), torch.zeros(256, dtype=torch.int64)
    probed = checked(compile_launch(lambda: chooses[(2,)](floats, floats, table, floats)))
    assemble(probed.ptx)

    def slots(word, direction):
        strays = (
            row for row in probed.fault_table.rows if isinstance(row, Stray) and row.site.operation.space == "global"
        )
        here = (row for row in strays if line(row.site.location) == marked(word))
        return {row.slot for row in here if row.site.operation.direction == direction}

    assert slots("either", "read") - {None} == {0, 1}
    assert slots("listed", "read") == {2, None} and slots("scattered", "write") == {3}
    assert {line(missed.location) for missed in probed.unmeasured} == {
        marked("listed")
    } and probed.fault_table.written == {3}


def test_a_function_is_one_operation_and_moved_code_gets_its_line_back(compile_launch):
    probed = checked(compile_launch(lambda: two_causes[(1,)](torch.zeros(512), torch.zeros(512))))
    stores = [row for row in probed.fault_table.rows if isinstance(row, Stored) and row != NOT_FINITE]
    origins = {row.origin for row in stores if row.kind == "inf"}
    found = {(one.operation, line(one.location), len(one.operands), one.location.approximate) for one in origins}
    assert found == {("sqrt", marked("root"), 1, False), ("log", marked("logarithm"), 1, False)}


def test_code_that_may_be_overridden_is_not_explained_by_its_ir(compile_launch):
    kernel = compile_launch(lambda: two_causes[(1,)](torch.zeros(512), torch.zeros(512)))
    assert ptx_facts(Pointers(kernel), source_of(kernel), SourceFiles(kernel), False).operations
    with triton.knobs.compilation.scope():
        triton.knobs.compilation.override = True
        assert not ptx_facts(Pointers(kernel), source_of(kernel), SourceFiles(kernel), False).operations


def test_a_product_is_still_fused_with_its_sum(compile_launch):
    kernel = compile_launch(lambda: quotient_plus[(1,)](torch.zeros(256), torch.zeros(128)))
    for ptx in (kernel.asm["ptx"], checked(kernel).ptx):
        opcodes = set(re.findall(r"\b(FFMA|FADD)\b", disassemble(assemble(ptx))))
        assert opcodes == {"FFMA"}


def test_rows_become_faults(compile_launch):
    fault_table = checked(compile_launch(lambda: quotient_plus[(1,)](torch.zeros(256), torch.zeros(128)))).fault_table
    x, out = (Argument(name, "float32", (128,), 4, at, at, at + 512) for name, at in (("x", 8192), ("out", 16384)))
    first, rows = ~((2 + 3 * 1) << 10 | 33) % 2**64, []
    for row in fault_table.rows:
        if isinstance(row, Stray):
            is_hit = (row.kind, row.slot, row.site.operation.direction) == ("out-of-bounds", 1, "write")
            rows.append([12 * is_hit, first, ~(SIGN + 16896) % 2**64, SIGN + 16907, 0, 0, 0, 0])
        else:
            is_hit = row.kind == "inf" and row.origin.is_by_zero
            rows.append([5 * is_hit, first, 2**64 - 1, 0, 0x80000000_40400000, 0, 0, 0])
    stray, value = fault_table.faults(rows, Launched([x, out], (3, 2, 1), 0))
    assert (stray.argument, stray.count, stray.lowest, stray.highest) == (out, 3, 512, 523)
    assert (value.cause.operation, str(value.cause.operands), value.argument) == ("div", "(3.0, -0.0)", out)
    assert line(value.cause.location) == marked("quotient") and stray.first == value.first == Lane((2, 1, 0), 33)
