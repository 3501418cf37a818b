"""Kernels that are compiled while the program runs, with mocks of NVRTC and of the frameworks."""

import json
import os
import subprocess

import pytest
from nvcc import PROGRAMS, USUAL, built, gcc
from support import PYTHON, laneprobe

from laneprobe.frontends.cuda.xla_autotuning import is_autotuning
from laneprobe.isa.nvidia.cubin_ptx import ptx_in
from laneprobe.isa.nvidia.ptx import parse
from laneprobe.profiles.cpp_names import short_name

FRAMEWORKS = {
    "cupy/__init__.py": "import cupy.cuda.compiler",
    "cupy/cuda/compiler.py": "def _compile_with_cache_cuda(source, options, arch=None): return options",
    "numba/cuda/dispatcher.py": "class CUDACache:\n def _index_key(self, types): return (types,)\n"
    "class CUDADispatcher:\n def __init__(self, py_func, targetoptions): self.options = targetoptions",
    "jax_plugins/xla_cuda13/__init__.py": "",
    "jax_plugins/xla_cuda13/plugin.so": "\0xla_gpu_generate_line_info\0xla_gpu_enable_command_buffer_of_another_kind\0",
    "builder.py": "def _get_build_directory(name, verbose): return name\n"
    "def _jit_compile(name, sources, extra_cflags, extra_cuda_cflags): return extra_cuda_cflags",
}
ASKS = """
import json, os, cupy, builder, jax_plugins.xla_cuda13
from numba.cuda.dispatcher import CUDACache, CUDADispatcher
from laneprobe.frontends.python.cuda_compilers import COMPILERS
from laneprobe.session.settings import Settings
COMPILERS["torch.utils.cpp_extension"](builder, Settings.from_environment())
compile = cupy.cuda.compiler._compile_with_cache_cuda
print(json.dumps({
    "cupy": [compile("", ("-O1",))[:-1], compile("", options=("-G",))[:-1], compile("", ())[-1].split("=")[0]],
    "numba": [CUDADispatcher(0, {}).options, CUDADispatcher(0, {"debug": True}).options, CUDACache()._index_key(1)],
    "extension": [builder._jit_compile("", [], [], None), builder._get_build_directory("own", False)],
    "variables": [os.environ["XLA_FLAGS"], os.environ["NVCC_APPEND_FLAGS"]],
}))
"""


@pytest.fixture(scope="module")
def compiles(mock, tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvrtc")
    nvrtc = folder / "libnvrtc.so.13"
    gcc("-shared", "-fPIC", PROGRAMS / "mock_nvrtc.c", f"-Wl,-soname,{nvrtc.name}", "-o", nvrtc)
    libraries = nvrtc, f"-L{mock}", "-l:libcuda.so.1", f"-Wl,-rpath,{folder},--unresolved-symbols=ignore-all"
    gcc("-std=gnu17", PROGRAMS / "compiles.c", *libraries, "-ldl", "-o", folder / "compiles")
    return folder / "compiles"


@pytest.mark.parametrize("way", [(), ("dlsym",)])
def test_a_kernel_from_nvrtc_is_measured_by_line(compiles, tmp_path, way):
    """The second run loads the cubin that the first left."""
    for _ in range(1 if way else 2):
        done = laneprobe("--target", "h100", "-a", "MemoryAnalysis", "--", compiles, *way, cwd=tmp_path)
        assert done.returncode == 0 and "newer than" not in done.stdout, done.stderr
        assert "kernel.cu:2:3 in pick" in done.stdout and "y[threadIdx.x] = x[threadIdx.x * 32];" in done.stdout
        assert "read of `x`: stride of 128 bytes" in done.stdout


def test_on_a_gpu_the_shim_asks_nvrtc_for_lines(compiles, mock, tmp_path):
    variables = {"LD_LIBRARY_PATH": str(mock), "MOCK_PTX": str(tmp_path / "twin.ptx")}
    laneprobe("-i", "--", compiles, "dlsym", cwd=tmp_path, env=variables)
    assert ".entry pick" in (tmp_path / "twin.ptx").read_text()


def test_a_program_without_nvrtc_finds_none(tmp_path):
    program = '#include <dlfcn.h>\nint main() { return !!dlsym(0, "nvrtcCompileProgram"); }'
    gcc("-xc", "-", "-ldl", "-o", tmp_path / "program", input=program)
    assert laneprobe("--target", "h100", "--", "sh", "-c", f"{tmp_path}/program; echo $?").stdout.startswith("0\n")


def test_frameworks_build_with_lines_and_apart_from_a_plain_runs_builds(mock, tmp_path):
    for name, text in FRAMEWORKS.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    variables = {"LD_LIBRARY_PATH": str(mock), "XLA_FLAGS": "--own=1", "NVCC_APPEND_FLAGS": "-DOWN"}
    done = laneprobe("-l", os.devnull, "--", PYTHON, "-c", ASKS, cwd=tmp_path, env=variables)
    assert json.loads(done.stdout) == {
        "cupy": [["-O1", "-lineinfo"], ["-G"], "-DLANEPROBE_STAMP"],
        "numba": [{"lineinfo": True}, {"debug": True}, [1, "-lineinfo"]],
        "extension": [["-lineinfo"], "own/laneprobe"],
        "variables": ["--own=1 --xla_gpu_generate_line_info=true", "-DOWN -lineinfo"],
    }, done.stderr


def test_a_block_says_that_such_kernels_need_the_command():
    program = "import sys, laneprobe\nsys.modules['cupy'] = sys\nwith laneprobe.profile(): pass"
    done = subprocess.run([PYTHON, "-c", program], capture_output=True, text=True)
    assert "run the program under the laneprobe command" in done.stderr


def outline(ptx):
    """Each kernel's first line, each statement, and the files and lines of each access."""
    for function in parse(ptx, None):
        yield function.kind == "entry" and function.start_line[:2]
        for statement in function.statements:
            yield statement.opcode, "".join(statement.operands).split()
            if statement.verb in ("ld", "st", "atom") and statement.space in ("global", "shared", "generic"):
                yield [frame[:2] for frame in statement.location.stack]


def test_a_kernel_of_numbas_is_shown_without_its_options():
    assert short_name("__main__::pick[abi:v1][abi:cw51cXTLSUwv1sDUaKthqaNgoKmjgMVuW1AiA8rAEg2UjxRK](long)") == "pick"


def test_only_xlas_trials_count_as_its_autotuning():
    assert is_autotuning("fusion", ["TSL:XlaModule:#hlo_module=input_reduce_fusion.1#", "TSL:Thunk:#hlo_op=fusion#"])
    assert is_autotuning("_ZN15stream_executor3gpu12_GLOBAL__N_111DelayKernelEPVNS0_17GpuSemaphoreStateES2_", [])
    assert not is_autotuning("fusion", ["TSL:XlaModule:#hlo_module=jit_round,program_id=1988#"])
    assert not is_autotuning("DelayKernel", [])


@pytest.mark.parametrize("capability", [80, 90])
def test_a_cubin_gives_back_the_ptx_that_it_was_made_from(tmp_path, capability):
    ptx = built("faults.cu", options=("-lineinfo", "-arch=sm_80", "-ptx"))
    subprocess.run(["ptxas", "-lineinfo", f"-arch=sm_{capability}", ptx, "-o", tmp_path / "cubin"], check=True)
    (found,) = ptx_in(cubin := (tmp_path / "cubin").read_bytes(), 90)
    assert [*outline(found.ptx)] == [*outline(ptx.read_text())] and ptx_in(cubin, 75) == []


def test_a_linked_cubin_gives_back_each_file():
    cubin = built("linked.cu", "linked_part.cu", options=(*USUAL, "-rdc=true", "-dlink", "-cubin"))
    files = ptx_in(cubin.read_bytes(), 90)
    assert ["linked_part.cu" in file.ptx.rpartition("}")[2] for file in files] == [False, True]
    assert all(".loc 1 " in file.ptx and "--compile-only" in file.options for file in files)
