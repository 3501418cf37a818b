"""Kernels that share a name and their settings, and are not the same."""

import json

import pytest
from made_up import kernel
from support import PYTHON, measure, write_program

import laneprobe

STRIDED = """
def k(x_ptr, out_ptr):
    a = tl.load(x_ptr + rows * width)  <read 64/2>
"""
PLAIN = """
def k(y_ptr, out_ptr):
    tl.store(out_ptr + columns, total)  <write 36/36>
    b = tl.load(y_ptr + columns)  <read 100/100>
"""


def shares(path):
    with laneprobe.load(path) as profile:
        launches = {one.defined_at: count for one, count in profile.measured_dispatches().items()}
        return launches, [one.share for one in profile.findings()]


def test_those_of_two_files_have_sums_of_their_own(saved, command):
    path = saved(kernel(STRIDED, file="/a/k.py", launches=3), kernel(PLAIN, file="/b/k.py"))
    assert shares(path) == ({"/a/k.py:2": 3, "/b/k.py:2": 1}, [1.0])
    text = command("report", path).out
    assert all(words in text for words in ("4 dispatches of 2 kernels", "k [a/k.py:2]", "k [b/k.py:2]"))


def test_one_kernel_in_two_processes_stays_one(saved):
    assert shares(saved(STRIDED, STRIDED)) == ({None: 2}, [1.0])


def test_a_diff_pairs_them_by_their_source(saved, command):
    old = saved(kernel(STRIDED, file="/a/k.py"), kernel(PLAIN, file="/b/k.py"))
    new = saved(kernel(PLAIN, file="/c/k.py"), kernel("\n" + STRIDED, file="/d/k.py", launches=5))
    records = map(json.loads, command("diff", old, new, "-t", "json").out.splitlines())
    assert [line["change"] for record in records for line in record["lines"]] == ["same"] * 3
    assert command("check", new, "--baseline", old).status == 0
    lacking = command("check", saved(PLAIN), "--baseline", old)
    assert lacking.status == 1 and "k of /a/k.py:2 is in the baseline, and was not measured now" in lacking.out


@pytest.mark.triton
def test_those_of_two_functions_in_one_file(tmp_path):
    body = """
    def first(x):
        @triton.jit
        def kernel(x_ptr):
            tl.store(x_ptr + 64 * tl.arange(0, 64), 1.0)

        kernel[(1,)](x)

    def second(x):
        @triton.jit
        def kernel(x_ptr):
            tl.store(x_ptr + tl.arange(0, 1024), 1.0)

        kernel[(1,)](x)

    first(x := torch.zeros(4096, device="cuda"))
    second(x)
    second(x.half())
    """
    program = write_program(tmp_path, body)
    done = measure(tmp_path, ["MemoryAnalysis"], "--engine", "emulator", "--", PYTHON, program)
    assert shares(done.profile) == ({f"{program}:7": 1, f"{program}:14": 2}, [1.0])
