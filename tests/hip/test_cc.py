"""`laneprobe cc` on the command lines that build systems issue. The sources need no header, which keeps them quick."""

import subprocess
import sys
from pathlib import Path

import pytest
from hipcc import tool
from support import laneprobe

from laneprobe.frontends.hip.cc import instrumented_code
from laneprobe.frontends.hip.cc.instrumented_code import bound, instrumented_code_of
from laneprobe.isa.amd.bundles import code_objects, fat_binaries
from laneprobe.isa.amd.code_object import CodeObject

START = """
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define LANE __builtin_amdgcn_workitem_id_x()
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
"""
FIRST = """
__device__ int table[1 << 20];
__device__ int other(int);
extern "C" __global__ void first(int *out) {
  __attribute__((shared)) int tile[64];
  tile[LANE] = out[LANE];  // load
  __builtin_amdgcn_s_barrier();
  out[LANE] = tile[63 - LANE] + table[LANE];  // store
}
"""
CALLER = '__device__ int other(int);\nextern "C" __global__ void first(int *out) { out[LANE] = other(LANE); }'
CALLEE = "static __device__ int seen[64];\n__device__ int other(int at) { return seen[at]++; }"
CLANG = ["clang++-22", "-nogpuinc", "-nogpulib", "-O2", "--offload-arch=gfx942"]
RDC_LINK = ["-fgpu-rdc", "--hip-link", "-no-hip-rt", "-shared"]


@pytest.fixture(autouse=True)
def sources(tmp_path, monkeypatch):
    folder = tmp_path / 'a "odd$ name'
    folder.mkdir()
    for name, text in (("first", FIRST), ("caller", CALLER), ("callee", CALLEE)):
        (folder / f"{name}.hip").write_text(START + text)
    monkeypatch.chdir(folder)
    return folder


def build(*command, **options):
    done = laneprobe("cc", "--", *command, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done


def plain(*command):
    return subprocess.run(command, capture_output=True, text=True)


def device_code(path, is_host=True):
    (image,) = fat_binaries(path.read_bytes()) if is_host else [path.read_bytes()]
    return {target: CodeObject(bytes(data)) for target, data in code_objects(image).items()}


def assert_same_code_with_twins(built, unchanged):
    assert built.keys() == unchanged.keys()
    for target, code in built.items():
        assert code.elf.section(".text") == unchanged[target].elf.section(".text")
        assert code.kernel("first") == unchanged[target].kernel("first")
        assert not instrumented_code_of(unchanged[target]).kernels
        twin = instrumented_code_of(code)
        probed = CodeObject(twin.image)
        assert (probed.target, probed.kernel_symbols) == (code.target, [twin.kernels["first"].symbol])
        assert {Path(site.location.stack[-1].file).parent for site in twin.kernels["first"].sites.values()} == {
            Path.cwd()
        }


@pytest.mark.parametrize(
    "flags",
    [
        "--no-offload-new-driver --offload-arch=gfx90a:xnack+ --offload-compress",
        "--offload-new-driver",
        "--cuda-device-only --no-gpu-bundle-output -O0 -g",
    ],
)
def test_the_plain_code_gains_an_instrumented_kernel(sources, flags):
    command = [*CLANG, *flags.split(), "-c", "first.hip", "-o"]
    build(*command, "built")
    plain(*command, "plain")
    is_host = "device-only" not in flags
    assert_same_code_with_twins(device_code(sources / "built", is_host), device_code(sources / "plain", is_host))


@pytest.mark.parametrize("driver", ["--no-offload-new-driver", "--offload-new-driver"])
def test_relocatable_code_gains_its_instrumented_kernel_at_the_link(sources, driver):
    for run, name in ((build, "built"), (plain, "plain")):
        run(*CLANG, driver, "-fgpu-rdc", "-fPIC", "-c", "caller.hip", "callee.hip")
        run(*CLANG, driver, *RDC_LINK, "-Wno-unused-command-line-argument", "caller.o", "callee.o", "-o", name)
    assert_same_code_with_twins(device_code(sources / "built"), device_code(sources / "plain"))


def test_a_wrapper_with_a_response_file_and_a_dependency_file(sources):
    """As hipcc does, it adds words of its own. The copy's variable takes no room, and is bound to the original's."""
    (sources / "hipcc").write_text(f'#!/bin/sh\nexec {" ".join(CLANG)} "$@"\n')
    (sources / "hipcc").chmod(0o755)
    (sources / "flags").write_text("-MD -MT first.o -MF first.d -c first.hip")
    before = {path.name for path in sources.iterdir()}
    build("./hipcc", "@flags")
    assert {path.name for path in sources.iterdir()} - before == {"first.o", "first.d"}
    assert (sources / "first.d").read_text() == "first.o: first.hip\n"
    twin = instrumented_code_of(device_code(sources / "first.o")["gfx942"])
    assert twin.shared == ["table"] and CodeObject(twin.image).size < 1 << 20
    ((place, *_),) = CodeObject(twin.image).pointers()
    after = CodeObject(bound(twin.image, {"table": 0x7F12_3456_7800}))
    assert (after.pointers(), int.from_bytes(after.elf.at(place, 8), "little")) == ([], 0x7F12_3456_7800)


@pytest.mark.parametrize(
    "words", ["-E --cuda-host-only first.hip", "-c first.hip -DLANE=(", "-c none.hip", "-dumpversion"]
)
def test_messages_and_status_pass_through(words):
    done, expected = laneprobe("cc", "--", *CLANG, *words.split()), plain(*CLANG, *words.split())
    assert (done.returncode, done.stdout, done.stderr) == (expected.returncode, expected.stdout, expected.stderr)


def test_an_instrumented_kernel_is_refused_once_the_code_of_any_of_its_records_has_changed(sources, monkeypatch):
    build(*CLANG, "-c", "first.hip")
    code, modules = device_code(sources / "first.o")["gfx942"], set()
    find = instrumented_code._Reader.find_class
    monkeypatch.setattr(instrumented_code._Reader, "find_class", lambda *given: modules.add(given[1]) or find(*given))
    assert instrumented_code_of(code).kernels and "laneprobe.engines.gpu.sanitizer.fault_table" in modules
    read = Path.read_bytes
    monkeypatch.setattr(instrumented_code, "probes_version", instrumented_code.probes_version.__wrapped__)
    for changed in (Path(sys.modules[name].__file__) for name in modules):
        monkeypatch.setattr(Path, "read_bytes", lambda path, changed=changed: read(path) + b"#" * (path == changed))
        assert "another version of laneprobe built it" in instrumented_code_of(code).obstacle, changed


def test_a_target_without_probes_still_builds(sources):
    done = laneprobe("cc", "--", *CLANG[:-1], "--offload-arch=gfx1100", "-c", "first.hip")
    assert done.returncode == 0
    assert done.stderr.startswith("laneprobe: no probes were added to the gfx1100 code of first.hip: RDNA (gfx1100)")
    assert "is not covered yet" in instrumented_code_of(device_code(sources / "first.o")["gfx1100"]).obstacle


@pytest.mark.parametrize(
    ("words", "scope", "message"),
    [
        ("-- cc first.hip", "", "cc needs hipcc, amdclang++, clang++ or nvcc, and cc is none of them"),
        ("hipcc first.hip", "", "no compiler to run"),
        ("-- hipcc first.hip", "first.hip:x", "expected a number"),
    ],
)
def test_bad_input_gets_one_line(sources, words, scope, message):
    done = laneprobe("cc", *words.split(), env={"INSTRUMENTATION_SCOPE": scope})
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and message in done.stderr


def test_it_says_when_the_compiler_goes_round_it(sources):
    (sources / "lld").symlink_to(tool("lld"))
    done = laneprobe("cc", "--", *CLANG, f"-B{sources}", "--cuda-device-only", "-c", "first.hip")
    assert done.returncode == 0 and done.stderr.startswith("laneprobe: no probes were added: the compiler ran ")


CHAINS = """
typedef float V __attribute__((ext_vector_type(4)));
extern "C" __global__ void plain(const V *in, V *out) { out[LANE] = in[LANE] * in[64 + LANE] + 1; }
extern "C" __global__ void chain(const V *in, V *out) {
  V x = in[LANE], z = in[64 + LANE], square = z * z;
  out[LANE] = square;
  V first = __builtin_elementwise_max(z, square) * x;
  out[128 + LANE] = x + first;
  V second = __builtin_elementwise_max(square, z) * z, third = square * second - square;
  out[320 + LANE] = third + first;
}
"""


def test_a_kernel_that_the_checks_for_nans_would_round_differently_gets_bounds_checks_alone(sources):
    (sources / "chains.hip").write_text(START + CHAINS)
    build(*CLANG, "-g", "-c", "chains.hip")
    (code,) = device_code(sources / "chains.o").values()
    kernels = instrumented_code_of(code).kernels
    reasons = {name: [missed.reason for missed in kernel.checks.unmeasured] for name, kernel in kernels.items()}
    assert not reasons["plain"] and ["NaN or infinity" in reason for reason in reasons["chain"]] == [True] * 3
