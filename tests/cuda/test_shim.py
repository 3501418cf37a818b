"""The shim and its helper against a mock of the driver, which shows what was launched and runs nothing."""

import os
import re

import pytest
from nvcc import PROGRAMS, USUAL, built, gcc
from support import PYTHON, laneprobe

import laneprobe as api
from laneprobe.engines.nvidia.device import helpers_ptx
from laneprobe.notes import PAUSED
from laneprobe.profiles.shards import UNFINISHED

LOOKS_UP = """
import ctypes, sys
driver, found, module, function = ctypes.CDLL("libcuda.so.1"), *(ctypes.c_void_p() for _ in range(3))
driver.cuGetProcAddress_v2(b"cuLaunchKernel", ctypes.byref(found), 4000, 0, None)
ways = [driver.cuLaunchKernel, ctypes.CFUNCTYPE(ctypes.c_int)(found.value)]
for step, (path, launch) in enumerate(zip(sys.argv[1:], ways * 3)):
    driver.cuModuleLoadData(ctypes.byref(module), open(path, "rb").read())
    driver.cuModuleGetFunction(ctypes.byref(function), module, b"strided")
    values = (ctypes.c_char_p * 3)(bytes([step]), bytes(8), bytes(8))
    launch(function, 1, 1, 1, 32, 1, 1, 0, None, values, None)
"""
ALLOCATES = """
import ctypes
driver, blocks = ctypes.CDLL("libcuda.so.1"), (ctypes.c_void_p(), ctypes.c_void_p())
for block in blocks:
    driver.cuMemAlloc_v2(ctypes.byref(block), 1024)
print(blocks[1].value - blocks[0].value)
"""
WRAPS_PUTS = """
#define _GNU_SOURCE
#include <dlfcn.h>
int puts(const char *text) {
  int (*next)(const char *) = dlsym(RTLD_NEXT, "puts");
  return next == puts ? -1 : next("wrapped");
}
"""


def run(mock, tmp_path, *arguments, **variables):
    variables |= {"LD_LIBRARY_PATH": str(mock), "MOCK_PTX": str(tmp_path / "twin.ptx")}
    done = laneprobe("-l", os.devnull, "-o", tmp_path / "run", *arguments, env=variables)
    assert done.returncode == 0, done.stderr
    done.launches = [line for line in done.stdout.splitlines() if " threads, " in line]
    done.notes = [one.note for one in api.load(tmp_path / "run").dispatches()]
    return done


def images():
    """PTX, a fat binary, and a cubin that holds no PTX."""
    lined = [built("strided.cu", options=(*USUAL, kind)) for kind in ("-ptx", "-fatbin")]
    return [*lined, built("strided.cu", options=("-arch=sm_90", "-cubin"))]


def driver_program(mock, *options):
    return built("driver.c", options=("-cudart=none", f"-L{mock}", "-Xlinker=-l:libcuda.so.1", *options))


@pytest.mark.parametrize("options", [(), ("-Xcompiler=-fsanitize=address",)])
def test_instrumented_kernels_get_the_programs_arguments_however_it_loads_and_launches(mock, tmp_path, options):
    done = run(mock, tmp_path, "-i", "--", driver_program(mock, *options), *images())
    assert done.launches == [
        f"{'twin' if step < 5 else 'bare'} strided, 32 threads, step {step}" for step in range(1, 6)
    ]
    assert "no PTX" in done.notes[4] and "red.global.add.u64" in (tmp_path / "twin.ptx").read_text()


@pytest.mark.parametrize(("flags", "reason"), [(["--kernels", "other"], "--kernels"), (["--start-paused"], "paused")])
def test_launches_that_are_left_out_run_uninstrumented(mock, tmp_path, flags, reason):
    done = run(mock, tmp_path, "-i", *flags, "--", driver_program(mock), *images())
    assert [line.split()[0] for line in done.launches] == ["bare"] * 5 and all(reason in note for note in done.notes)


@pytest.mark.parametrize(
    ("more", "ran", "start"),
    [
        ({}, ["bare"], "it ran uninstrumented, because with probes"),
        ({"MOCK_REFUSES_ORIGINALS": "1"}, [], "it did not run"),
    ],
)
def test_the_note_of_a_refused_launch_says_whether_it_ran(mock, tmp_path, more, ran, start):
    done = run(mock, tmp_path, "-i", "--", PYTHON, "-c", LOOKS_UP, images()[0], MOCK_REFUSES_TWINS="1", **more)
    assert [line.split()[0] for line in done.launches] == ran
    assert done.notes == [f"{start}: cuLaunchKernel failed: too many resources"]


def test_a_plan_gives_way_to_whatever_changes_a_launch(mock, tmp_path):
    done = run(mock, tmp_path, "-i", "--", PYTHON, PROGRAMS / "interruptions.py", images()[0], LANEPROBE_PROBE_ALL="1")
    stages = re.findall(r"((?:.* threads, .*\n)*)(.*): (\d+) (\d+)\n", done.stdout)
    seen = {
        name: (" ".join(re.findall("twin|bare", ran)), int(status), int(trips)) for ran, name, status, trips in stages
    }
    asked, planned = ("twin", 0, 1), ("twin", 0, 0)
    assert seen == {
        **dict.fromkeys(("cold", "allowed", "other stream", "resumed", "loaded again", "reset"), asked),
        "beside another process": asked,
        **dict.fromkeys(("warm", "allowed again", "not captured", "warm again"), planned),
        **dict.fromkeys(("captured", "no copy", "paused"), ("bare", 0, 1)),
        **dict.fromkeys(("fork", "still paused"), ("bare", 0, 0)),
        "threads": (" ".join(["twin"] * 200), 0, 0),
        "too large": ("", 1, 1),
    }
    notes = [note.partition(":")[0] for note in done.notes if note != UNFINISHED]
    assert len(done.notes) == 217 and notes[0] == "it did not run" and "CUDA graph" in notes[1]
    assert notes[2:] == ["it ran uninstrumented, because with probes", PAUSED, PAUSED]


@pytest.mark.parametrize(("first", "last", "listed"), [("", "twin", 6), ("import torch", "bare", 4)])
def test_with_pytorch_only_code_with_ptx_and_lines_comes_to_the_helper(mock, tmp_path, first, last, listed):
    ptx, fat, cubin = images()
    unlined = built("strided.cu", options=("-arch=sm_90", "-fatbin"))
    kinds = ("-arch=sm_90", "-cubin"), ("-gencode=arch=compute_90a,code=sm_90a", "-Xfatbin=-compress-all", "-fatbin")
    machine_code = [built("strided.cu", options=("-lineinfo", *kind)) for kind in kinds]
    done = run(mock, tmp_path, "-i", "--", PYTHON, "-c", first + LOOKS_UP, ptx, fat, cubin, unlined, *machine_code)
    assert [line.split()[0] for line in done.launches] == ["twin", "twin", "bare", last, "twin", "twin"]
    assert len(done.notes) == listed
    assert first or "compile it with -lineinfo" in done.notes[2]


def test_the_engines_own_kernels_are_not_measured(mock, tmp_path):
    """Triton's `ptxas` gives them line information, and so they hold their PTX."""
    launched = ".visible .entry strided(.param .u32 step, .param .u64 from, .param .u64 to) { ret; }"
    (source := tmp_path / "own.ptx").write_text(helpers_ptx() + launched)
    own = built(source, options=("-lineinfo", "-arch=sm_90", "-cubin"))
    assert b".nv_debug_ptx_txt" in own.read_bytes()
    assert run(mock, tmp_path, "-i", "--", PYTHON, "-c", LOOKS_UP, own).launches[0].startswith("bare")


@pytest.mark.parametrize(("first", "distance"), [("", 1536), ("import torch", 1024)])
def test_in_python_blocks_are_kept_apart_unless_they_are_pytorchs(mock, tmp_path, first, distance):
    done = run(mock, tmp_path, "-a", "Sanitize", "--allow-unmeasured", "--", PYTHON, "-c", first + ALLOCATES)
    assert done.stdout == f"{distance}\n"


@pytest.mark.parametrize(
    ("call", "is_filled", "is_listed"),
    [
        ("cuMemAllocAsync(&block, 8L, 5L)", 1, False),
        ("cuMemAllocAsync(&block, 8L, 99L)", 0, True),
        ("cuGraphAddMemAllocNode()", 0, True),
    ],
)
def test_memory_that_a_graph_allocates_is_listed_as_not_filled(mock, tmp_path, call, is_filled, is_listed):
    """The mock's stream 99 is being captured."""
    source = "int cuMemAllocAsync(), cuGraphAddMemAllocNode(), printf(), none, *block = &none;"
    source += f'int main() {{ {call}; printf("%d", !!*block); }}'
    gcc("-w", "-xc", "-", "-xnone", mock / "libcuda.so.1", "-o", tmp_path / "program", input=source)
    assert run(mock, tmp_path, "--uninitialized", "--allow-unmeasured", "--", tmp_path / "program").stdout == str(
        is_filled
    )
    assert any("that a graph allocates" in loss for loss in api.load(tmp_path / "run").losses) == is_listed


def test_in_python_the_fill_is_captured_too(mock, tmp_path):
    program = ALLOCATES + "driver.cuMemAllocAsync(ctypes.byref(block), 8, 99); print(ctypes.string_at(block, 4).hex())"
    done = run(mock, tmp_path, "--uninitialized", "--allow-unmeasured", "--", PYTHON, "-c", program)
    assert done.stdout.endswith("f57ff57f\n") and not api.load(tmp_path / "run").losses


def test_another_librarys_search_for_the_next_function_starts_after_that_library(mock, tmp_path):
    gcc("-shared", "-fPIC", "-xc", "-", "-o", library := tmp_path / "libwraps.so", input=WRAPS_PUTS)
    program = '#include <stdio.h>\nint main() { return puts("plain") < 0; }'
    gcc("-xc", "-", "-xnone", library, "-o", tmp_path / "program", input=program)
    assert run(mock, tmp_path, "-i", "--", tmp_path / "program").stdout == "wrapped\n"


def test_a_build_with_no_lines_is_measured_and_told_so_once(mock, tmp_path):
    unlined = built("strided.cu", options=("-arch=sm_90", "-fatbin"))
    done = run(mock, tmp_path, "-i", "--", driver_program(mock), *[unlined] * 3)
    assert all(line.startswith("twin") for line in done.launches) and done.stderr.count("with -lineinfo") == 1


def test_a_cuda_program_with_no_c_compiler_is_told_what_it_needs(mock, tmp_path):
    (source := tmp_path / "idle.cu").write_text("__global__ void idle() {}\nint main() { idle<<<1, 1>>>(); }\n")
    program = built(source)
    variables = {"LD_LIBRARY_PATH": str(mock), "CC": "false", "LANEPROBE_CACHE_DIR": str(tmp_path)}
    done = laneprobe("-i", "--", program, env=variables)
    assert done.returncode == 1 and "measuring CUDA C++ needs a C compiler" in done.stderr
