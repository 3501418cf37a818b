"""CUDA programs with no GPU: NVIDIA's own runtime on the stub driver, and the stub against the toolkit's headers."""

import os
import re
import shutil
import struct
import subprocess
from pathlib import Path

import pytest
from nvcc import USUAL, built, short
from support import PYTHON, analyse, complaints, laneprobe, measure, total

import laneprobe as api
from laneprobe.frontends.cuda import stub_driver
from laneprobe.frontends.cuda.driver.handshake import md2
from laneprobe.frontends.cuda.driver.layouts import CONSTANTS, STRUCTURES
from laneprobe.frontends.cuda.driver.server import Server
from laneprobe.frontends.native.process import OwnProcess
from laneprobe.frontends.native.program_targets import chosen_target
from laneprobe.session.session import UnrecordedSession
from laneprobe.session.settings import Settings
from laneprobe.targets.nvidia import H100
from laneprobe.targets.nvidia_properties import attributes

PARTS = "memory copies streams occupancy launches refusals tensor_maps printing forking variables"
PASSED = PARTS.replace("printing", "[3 of 2.5] printing") + " "
FAULTS = {
    "asserting": "threadIdx.x < limit",
    "straying": "data points to host memory|0x7000",
    "misaligning": "misaligned|not aligned",
}
EMULATED = "--engine", "emulator"


@pytest.fixture(scope="module")
def calls():
    return built("calls.cu", options=("-std=c++17", "-lineinfo", "-arch=sm_90"))


@pytest.fixture(scope="module")
def toolkit():
    plan = subprocess.run(["nvcc", "--dryrun", "-c", "any.cu"], capture_output=True, text=True).stderr
    return Path(re.search(r'INCLUDES="-I([^"]+)"', plan)[1]).parent


def compile_c(toolkit, text, *flags):
    command = ["cc", "-x", "c", "-", "-w", f"-I{toolkit}/include", "-include", "cuda.h", "-include", "stddef.h", *flags]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


def test_layouts_constants_and_parameters_are_those_of_the_header(toolkit):
    claims = [f"{start}{name} == {value}" for start, family in CONSTANTS.items() for name, value in family.items()]
    for name, layout in STRUCTURES.items():
        claims.append(f"sizeof({name}) == {layout.size}")
        for field, (offset, form) in layout.fields.items():
            claims.append(f"offsetof({name}, {field}) == {offset}")
            claims.append(f"sizeof((({name} *)0)->{field}) == {struct.calcsize(form)}")
    served = Server(OwnProcess(), UnrecordedSession(Settings("emulator", "sm_90", "", cache="."))).calls
    # A later version has the header's parameters, and the C adds one to a graph's launch.
    served = {name.partition("_v")[0]: served[name] for name in sorted(served) if name != "cuGraphLaunch"}
    prototypes = dict(re.findall(r"CUresult (cu\w+?)(?:_v\d)? ?\(([^)]*)\);", compile_c(toolkit, "", "-E", "-P")))
    assert prototypes.keys() <= stub_driver.exports().keys() >= {name for name in served if name.startswith("cu")}
    for name in served.keys() & prototypes.keys():
        parameters = " ".join(prototypes[name].split()).split(",")
        assert len(served[name].kinds) <= len(parameters), name
        for kind, parameter in zip(served[name].kinds, parameters, strict=False):
            claims.append(f"sizeof(struct {{ {parameter}; }}) {'== 8' if kind is int else '<= 4'} /* {name} */")
    assert len(claims) > 600 and attributes(H100).keys() <= CONSTANTS["CU_DEVICE_ATTRIBUTE_"].keys()
    compile_c(toolkit, "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims), "-fsyntax-only")


def test_md2_gives_the_digests_of_its_rfc():
    assert md2(b"").hex() == "8350e5a3e24c153df2275c9f80692773"
    assert md2(b"1234567890" * 8).hex() == "d5976f79d83d3a0dc9806c3c66f3efd8"


def test_the_calls_that_programs_use(calls, tmp_path):
    done = measure(tmp_path, ["MemoryAnalysis"], *EMULATED, "--", calls, *PARTS.split(), "missing")
    assert done.stdout == f"{PASSED}missing " and "engine emulator, target sm_90" in done.stderr
    said = [line for line in complaints(done) if "not measured" not in line]
    assert said == ["laneprobe: the emulator's CUDA driver does not have cuUserObjectCreate"]
    accesses = [access for record in done.records["MemoryAnalysis"] for access in record["accesses"]]
    assert {"data", "table", "total"} <= {access["tensor"] for access in accesses}
    notes = [(short(one.kernel.name), one.note) for one in api.load(done.profile).dispatches() if not one.measured]
    assert [name for name, _ in notes] == [*["add"] * 4, "staged", "holds_much", "ranks", "reverses"]
    assert (
        notes[4][1] == "CUDA refused it with CUDA_ERROR_INVALID_VALUE, as the kernel's launch bounds allow 256 threads"
    )


@pytest.mark.parametrize("part", FAULTS)
def test_a_kernels_fault_is_named_and_fails_every_later_call(calls, part):
    done = laneprobe(*EMULATED, "--", calls, part)
    assert done.stdout.startswith(f"{part} ") and re.search(rf"calls\.cu:\d+.*({FAULTS[part]})", done.stderr), (
        done.stderr
    )


@pytest.mark.gpu
def test_a_gpu_gives_the_same_answers(calls):
    for parts, wanted in ((PARTS.split(), PASSED), *(([part], f"{part} ") for part in FAULTS)):
        assert subprocess.run([calls, *parts], capture_output=True, text=True).stdout == wanted


LIBRARY = """
#include <cstdio>
__global__ void spreads(float* out) { out[threadIdx.x * 8] = threadIdx.x; }
extern "C" void run() {
  float* out;
  cudaMallocManaged(&out, 1024);
  spreads<<<1, 32>>>(out);
  const char* status = cudaGetErrorName(cudaGetLastError());
  std::printf("%s %g\\n", status, cudaDeviceSynchronize() ? 0 : out[248]);
}
"""


def library(folder, *options, lines=("-lineinfo",)):
    (source := folder / "spreads.cu").write_text(LIBRARY)
    path = built(source, options=(*lines, "-shared", "-Xcompiler=-fPIC", *options))
    return path, [PYTHON, "-c", f"import ctypes; ctypes.CDLL({str(path)!r}).run()"]


@pytest.mark.no_fork
def test_a_library_that_nvcc_built_by_default_chooses_the_target_from_within_a_script(tmp_path, toolkit):
    folder = next(path.parent for path in toolkit.glob("lib*/libcudart.so.*"))
    _, command = library(
        tmp_path,
        "-cudart=none",
        f"-L{folder}",
        f"-Xlinker=-l:{min(folder.glob('libcudart.so.*')).name},-rpath,{folder}",
    )
    done = analyse(tmp_path, *EMULATED, "-o", saved := tmp_path / "run.laneprobe", "--", *command)
    assert done.stdout == "cudaSuccess 31\n" and api.load(saved).architecture == "sm_90"
    assert total(done.records, "cache_lines_used", tensor="out") == 32
    done = laneprobe("--target", "gfx942", "--", *command)
    assert done.stdout.startswith("cudaErrorNoDevice") and "cannot run on gfx942; leave out --target" in done.stderr


@pytest.mark.no_fork
def test_a_build_with_only_machine_code_is_told_how_to_add_ptx(tmp_path):
    path, command = library(tmp_path, "-gencode=arch=compute_90,code=sm_90", lines=())
    done = laneprobe(*EMULATED, "-i", "--", *command)
    assert done.stdout.startswith("cudaErrorNoKernelImageForDevice")
    step = "they have no PTX for sm_90; add -gencode=arch=compute_90,code=compute_90 to nvcc's command"
    assert f"laneprobe: cannot emulate the kernels of {path.name}, as {step}" in complaints(done)
    assert re.search(r"spreads.*1 dispatch", done.stdout)
    shutil.copy(path, blas := tmp_path / "libcublas.so.13")
    done = laneprobe(*EMULATED, "--", *command[:2], command[2].replace(str(path), str(blas)))
    assert "libcublas.so.13 needs a real GPU" in done.stderr


@pytest.mark.parametrize(("built_for", "target"), [("75", "sm_90"), ("80", "sm_80"), ("86", "sm_90"), ("100", "sm_90")])
def test_the_target_that_a_files_ptx_chooses(tmp_path, built_for, target):
    (ptx := tmp_path / "empty.ptx").write_text(f".version 8.8\n.target sm_{built_for}\n.address_size 64\n")
    subprocess.run(["nvcc", "-fatbin", f"-arch=compute_{built_for}", ptx, "-o", tmp_path / "code"], check=True)
    source = f'.section .nv_fatbin, "a"\n.incbin "{tmp_path}/code"\n'
    subprocess.run(["cc", "-xassembler", "-c", "-", "-o", tmp_path / "file"], input=source, text=True, check=True)
    assert chosen_target([PYTHON, str(tmp_path / "file")], "nvidia", "gfx942") == target


def test_a_program_of_the_drivers_api_loads_ptx_and_fat_binaries(tmp_path):
    (folder := Path(os.environ["LANEPROBE_CACHE_DIR"], "cuda")).mkdir(parents=True, exist_ok=True)
    linking = f"-L{stub_driver.library(folder).parent}", "-Xlinker=-l:libcuda.so.1,--allow-shlib-undefined"
    images = [built("strided.cu", options=(*USUAL, kind)) for kind in ("-ptx", "-fatbin", "-fatbin")]
    done = analyse(tmp_path, *EMULATED, "--", built("driver.c", options=("-cudart=none", *linking)), *images)
    assert done.stdout == "".join(f"step {step}: {31 * step}\n" for step in range(1, 6))
    assert total(done.records, "cache_lines_used", tensor="in") == 4 + 8 + 12 + 16 + 20
