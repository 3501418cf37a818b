"""The stand-in library against HIP's own headers, and how the command gets it into a program."""

import re
import struct
import subprocess
from types import SimpleNamespace

import hip_programs
import hipcc
import pytest
from support import PROGRAMS, PYTHON, complaints, laneprobe

from laneprobe.errors import UsageError
from laneprobe.frontends.hip import stub_runtime
from laneprobe.frontends.hip.runtime.layouts import CONSTANTS, STRUCTURES
from laneprobe.frontends.hip.runtime.server import Server
from laneprobe.frontends.hip.runtime.status import HipStatus
from laneprobe.frontends.native.binary_files import is_excluded
from laneprobe.frontends.native.process import OwnProcess
from laneprobe.frontends.native.stub.status import Status
from laneprobe.isa.amd.bundles import MissingTarget, code_object, fat_binaries
from laneprobe.run import engine_choice
from laneprobe.session.session import UnrecordedSession
from laneprobe.session.settings import Settings

INCLUDES = "#include <stddef.h>\n#include <hip/hip_runtime_api.h>\n#include <hip/hip_deprecated.h>\n"


def compile_c(text, *flags):
    command = ["cc", "-x", "c", "-", "-w", "-D__HIP_PLATFORM_AMD__", f"-I{hipcc.HEADERS}", *map(str, flags)]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


def hold(claims):
    compile_c(INCLUDES + "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims), "-fsyntax-only")


@pytest.fixture(scope="module")
def prototypes():
    """The parameters of each function."""
    found = re.findall(r"^(?:hipError_t|const char\*|int) (hip\w+)\(([^)]*)\);", compile_c(INCLUDES, "-E", "-P"), re.M)
    assert len(found) > 400
    return {name: " ".join(parameters.split()).split(", ") for name, parameters in found}


def served_calls():
    return Server(OwnProcess(), UnrecordedSession(Settings("emulator", "gfx942", "", cache="."))).calls


def test_layouts_and_constants_are_those_of_the_headers():
    claims = [f"{status.hip_name} == {status.value}" for status in HipStatus]
    assert all(status == HipStatus[status.name] for status in Status)
    claims += [f"{start}{name} == {value}" for start, family in CONSTANTS.items() for name, value in family.items()]
    for name, layout in STRUCTURES.items():
        claims.append(f"sizeof({name}) == {layout.size}")
        for field, (offset, form) in layout.fields.items():
            # A launch attribute's value is a union, of which the first word is read.
            size = f"sizeof((({name} *)0)->{field}{'.cooperative' * (field == 'val')})"
            claims.append(f"offsetof({name}, {field}) == {offset} && {size} == {struct.calcsize(form)}")
    hold(claims)


def test_each_call_reads_its_arguments_as_wide_as_the_headers_pass_them(prototypes):
    calls, claims = served_calls(), []
    # The C takes the structures of fills and allocations apart, and adds a word to a graph's launch.
    apart = {"hipMalloc3D", "hipMalloc3DArray", "hipMemset3D", "hipMemset3DAsync", "hipGraphLaunch"}
    for name in calls.keys() & prototypes.keys() - apart:
        words = [
            word for one in prototypes[name] for word in (("long xy", "int z") if one.startswith("dim3") else (one,))
        ]
        assert len(calls[name].kinds) <= len(words), name
        for kind, word in zip(calls[name].kinds, words, strict=False):
            claims.append(f"sizeof(struct {{ {word}; }}) {'== 8' if kind is int else '<= 4'} /* {name} */")
    assert len(claims) > 400
    hold(claims)


@pytest.mark.parametrize("major", [6, 7])
def test_the_library_has_rocms_soname_and_symbol_versions(prototypes, major):
    library = stub_runtime.library(hip_programs.cache(), major)
    listed = subprocess.run([hipcc.tool("llvm-readelf"), "-dW", "--dyn-syms", library], capture_output=True, text=True)
    assert f"soname: [libamdhip64.so.{major}]" in listed.stdout
    versions = dict(re.findall(r" (\w+)@@hip_(\S+)", listed.stdout))
    assert prototypes.keys() <= versions.keys()
    # From ROCm's version script.
    known = {"hipMalloc": "4.2", "__hipRegisterFatBinary": "4.2", "hipGraphLaunch": "4.3", "hipMallocAsync": "5.1"}
    known |= {"hipMemcpy_spt": "5.2", "hipMemsetAsync_spt": "5.3", "hipGetDevicePropertiesR0600": "6.0"}
    known |= {"hipGetDeviceProperties": "4.2", "hipGetProcAddress": "6.1", "hipDrvLaunchKernelEx": "6.5"}
    known |= {"hipKernelGetName": "7.2", "hipDrvMemDiscardAndPrefetchBatchAsync": "7.2", "hipGreenCtxCreate": "7.14"}
    known |= {"hipProfilerEnableExt": "profiler_ext", "hipOccupancyMaxActiveClusters": "6.5", "hipGraphGetId": "7.18"}
    assert known.items() <= versions.items()
    assert served_calls().keys() <= versions.keys()


@pytest.mark.no_fork
def test_it_is_built_only_for_a_program_that_loads_hip(tmp_path):
    own = {"LANEPROBE_CACHE_DIR": str(tmp_path)}
    assert laneprobe("--engine", "emulator", "--", PYTHON, "-c", "import ssl", env=own).returncode == 0
    assert not list(tmp_path.rglob("libamdhip64*"))
    program = """if True:
        import ctypes, numpy
        hip = ctypes.CDLL("/opt/rocm/lib/libamdhip64.so")
        hip.hipGetErrorString.restype = ctypes.c_char_p
        print(hip.hipGetErrorString(hip.hipSetDevice(3)).decode())
        narrow, widen = hip["__gnu_f2h_ieee"], hip["__gnu_h2f_ieee"]
        narrow.restype, widen.restype = ctypes.c_uint16, ctypes.c_float
        for value in numpy.float32([0, -1.5, 0.1, 2047.9, 3e-6, 6.103e-5, 65519, 65520, 1e-9]):
            half = numpy.float16(value)
            assert narrow(ctypes.c_float(value)) == half.view("u2") and widen(int(half.view("u2"))) == half, value
    """
    done = laneprobe("--engine", "emulator", "--", PYTHON, "-c", program, env=own)
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "invalid device ordinal"), done.stderr


@pytest.mark.no_fork
def test_pytorch_keeps_its_own_runtime_wherever_that_lies(tmp_path):
    """ROCm's wheels load it through ctypes. This PyTorch stops there, and the program then loads another."""
    (runtime := tmp_path / "_rocm_sdk_core/lib/libamdhip64.so.7").parent.mkdir(parents=True)
    compile_c("int hipGetDeviceCount(int *count) { return 100; }", "-shared", "-fPIC", "-o", runtime)
    count = "print(ctypes.CDLL({!r}, ctypes.RTLD_GLOBAL).hipGetDeviceCount(ctypes.byref(ctypes.c_int())))"
    (tmp_path / "torch.py").write_text(f"import ctypes\n{count.format(str(runtime))}\nraise ImportError")
    program = f"import ctypes\ntry: import torch\nexcept ImportError: {count.format('/opt/rocm/lib/libamdhip64.so')}"
    done = laneprobe("--engine", "emulator", "--", PYTHON, "-c", program, cwd=tmp_path)
    assert done.stdout.splitlines()[:2] == ["100", "0"], done.stderr


def test_a_preloaded_allocator_still_finds_room_for_its_thread_locals(tmp_path):
    source = '__thread char cache[4000] __attribute__((tls_model("initial-exec"))); char *own() { return cache; }'
    compile_c(source, "-shared", "-fPIC", "-o", library := tmp_path / "allocator.so")
    done = laneprobe("--engine", "emulator", "--", "env", f"LD_PRELOAD={library}", "true")
    assert done.returncode == 0, done.stderr


def test_with_no_c_compiler_only_hip_programs_are_refused(tmp_path, tmp_path_factory):
    without = {"LANEPROBE_CACHE_DIR": str(tmp_path), "CC": "false"}
    assert laneprobe("--engine", "emulator", "--", PYTHON, "-c", "", env=without).returncode == 0
    done = laneprobe("--engine", "emulator", "--", hip_programs.patterns(tmp_path_factory), env=without)
    assert done.returncode == 1
    assert complaints(done) == [
        "laneprobe: emulating a HIP program needs a C compiler, but false failed: exit status 1"
    ]


@pytest.mark.parametrize(
    ("glob", "is_match"),
    [
        ("/opt/rocm/**", True),
        ("**/rocblas/**", True),
        ("/opt/*/lib/rocblas/*.so*", True),
        ("librocblas.so.?", True),
        ("/opt/*", False),
        ("rocblas.so.4", False),
        ("**/librocblas.so", False),
    ],
)
def test_globs_of_the_library_filter(glob, is_match):
    assert is_excluded([glob], ["/opt/rocm/lib/rocblas/librocblas.so.4"]) == is_match


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sets up AMD's driver, with a CPU and then a GPU of each version."""

    def with_cards(*versions):
        for number, version in enumerate((0, *versions)):
            (node := tmp_path / str(number)).mkdir(exist_ok=True)
            own = f"drm_render_minor {127 + number}\nunique_id {0xAB00 + number << 48}\n"
            (node / "properties").write_text(f"simd_count 416\ngfx_target_version {version}\n{own}")
            (tmp_path / f"dri/renderD{127 + number}").touch()

    (tmp_path / "dri").mkdir()
    (tmp_path / "kfd").touch()
    for name in ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "HSA_OVERRIDE_GFX_VERSION"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(engine_choice, "_KFD", tmp_path / "kfd")
    monkeypatch.setattr(engine_choice, "_TOPOLOGY", tmp_path)
    monkeypatch.setattr(engine_choice, "first_gpu", lambda: None)
    return with_cards


@pytest.mark.parametrize(("version", "target"), [(90010, "gfx90a"), (90402, "gfx942"), (90500, "gfx950")])
def test_an_amd_gpu_is_found(machine, version, target):
    machine(100306, version)
    assert engine_choice.choose_engine("auto", None) == ("amd", target)
    assert engine_choice.choose_engine("auto", "mi210") == ("emulator", "gfx90a")


@pytest.mark.parametrize(
    ("lists", "target"),
    [
        ({"HIP": "2,1"}, "gfx942"),
        ({"CUDA": "3"}, "gfx950"),
        ({"HIP": "2", "CUDA": ""}, "gfx942"),
        ({"HIP": "0,0,3"}, "gfx950"),
        ({"HIP": "GPU-ab03"}, "gfx942"),
        ({"ROCR": " 3 , 1"}, "gfx950"),
        ({"ROCR": "gpu-AB03000000000000"}, "gfx942"),
        ({"ROCR": "3,2", "HIP": "1"}, "gfx942"),
        ({"ROCR": "2", "HIP": "2"}, None),
        ({"ROCR": "1,1,2", "CUDA": "1"}, None),
        ({"ROCR": "GPU-ab"}, None),
        *(({name: listed}, None) for name in ("ROCR", "HIP", "CUDA") for listed in ("", "-1", "4,1", "none")),
    ],
)
def test_only_the_gpus_that_hip_will_see_count(machine, monkeypatch, capsys, lists, target):
    machine(100306, 90010, 90402, 90500)
    for name, listed in lists.items():
        monkeypatch.setenv(f"{name}_VISIBLE_DEVICES", listed)
    assert engine_choice.choose_engine("auto", None) == (("amd", target) if target else ("emulator", "gfx942"))
    assert (f"{name}_VISIBLE_DEVICES={listed} leaves no AMD GPU" in capsys.readouterr().err) == (not target)


def test_a_gpu_needs_its_device_file_and_may_pose_as_another(machine, monkeypatch, tmp_path):
    machine(90010, 90500)
    (tmp_path / "dri/renderD128").unlink()
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "0")
    assert engine_choice.choose_engine("auto", None) == ("amd", "gfx950")
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "9.0.10")
    assert engine_choice.choose_engine("auto", None) == ("amd", "gfx90a")


def test_another_amd_gpu_is_named_and_the_emulated_one_chosen(machine, monkeypatch):
    machine(110000)
    assert engine_choice.choose_engine("auto", None) == ("emulator", "gfx942")
    with pytest.raises(UsageError, match="the AMD GPU is a gfx1100"):
        engine_choice.choose_engine("gpu", None)
    monkeypatch.setenv("LANEPROBE_EMULATED_CARD", "mi355x")
    assert engine_choice.choose_engine("gpu", None) == ("amd", "gfx950")


@pytest.mark.parametrize(
    ("gpus", "wanted", "target", "warnings"),
    [
        ([100300], "auto", None, 1),
        ([110501], "emulator", None, 1),
        ([120001], "auto", "mi210", 1),
        ([120001], "auto", "h100", 0),
        ([110003, 90402], "emulator", None, 0),
        ([90008], "auto", None, 0),
    ],
)
def test_a_radeons_owner_is_told_once_that_the_counts_are_not_its(machine, capsys, gpus, wanted, target, warnings):
    machine(*gpus)
    engine_choice.choose_engine(wanted, target)
    assert capsys.readouterr().err.count("not covered yet, and counts for waves of 64 do not describe") == warnings


def test_code_for_rdna_gets_the_same_warning(machine, capsys, tmp_path):
    (tmp_path / "app.hip").write_text("int main() {}\n__attribute__((device)) int variable;")
    command = [hipcc.tool("clang++"), "-nogpuinc", "-nogpulib", "--offload-arch=gfx1201", "-no-hip-rt", "app.hip"]
    subprocess.run([*command, *hip_programs.linking()], cwd=tmp_path, check=True)
    engine_choice.choose_engine("auto", None, str(tmp_path / "a.out"))
    assert "RDNA (gfx1201) is not covered yet" in capsys.readouterr().err
    with pytest.raises(MissingTarget, match=r"it holds gfx1201. RDNA .* waves of 64 .* --offload-arch=gfx942"):
        code_object(*fat_binaries((tmp_path / "a.out").read_bytes()), "gfx942")


def test_a_hip_program_gets_the_emulator_beside_an_nvidia_gpu(machine, monkeypatch, tmp_path_factory):
    monkeypatch.setattr(engine_choice, "first_gpu", lambda: SimpleNamespace(name="H100", capability=90))
    assert engine_choice.choose_engine("auto", None, PYTHON) == ("nvidia", "sm_90")
    assert engine_choice.choose_engine("auto", None, str(hip_programs.patterns(tmp_path_factory))) == (
        "emulator",
        "gfx942",
    )


def test_a_program_of_rocm_5_gets_its_own_numbers_and_structures(tmp_path):
    compile_c((PROGRAMS / "rocm_5.c").read_text(), *hip_programs.linking(5), "-o", tmp_path / "old")
    done = laneprobe("--target", "gfx90a", "--", tmp_path / "old")
    assert done.stdout.splitlines()[:6] == [
        "version 5, gcnArch 910, gfx90a:sramecc+:xnack-",
        "types 1 0 0, and status 1 for unregistered memory",
        "as attributes 1 1",
        "rows bcfg",
        "volume fg",
        "node type: status 801",
    ], done.stderr
    assert "does not have hipGraphNodeGetType for ROCm 5" in done.stderr
