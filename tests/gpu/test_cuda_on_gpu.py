"""CUDA C++ on an H100: results with and without probes, and each way to build and launch. tests/cuda has the counts."""

import random
import subprocess
from collections import Counter

import pytest
from nvcc import PROGRAMS, USUAL, built, short
from support import (
    ANALYZERS,
    LANEPROBE,
    PYTHON,
    WORKLOADS,
    analyse,
    laneprobe,
    line_of,
    measure,
    total,
    write_program,
)

import laneprobe as api

pytestmark = pytest.mark.gpu

PATTERNS = WORKLOADS / "patterns.cu"


def bare(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def left_out(done):
    return {short(one.kernel.name): one.note for one in api.load(done.profile).dispatches() if not one.measured}


ALL = [*ANALYZERS, "Sanitize"]
UNUSUAL = "-lineinfo", "-arch=sm_90a", "--default-stream=per-thread", "-cudart=shared", "-fmad=false"


@pytest.mark.parametrize(
    ("sources", "options", "analyzers"),
    [
        *((["control.cu"], USUAL, analyzers) for analyzers in (["MemoryAnalysis"], ["Sanitize"], ALL)),
        *((["runtime.cu"], USUAL, [name]) for name in ("MemoryAnalysis", "Sanitize", "BasicBlockAnalysis")),
        *((["libraries.cu"], USUAL, [name]) for name in ("MemoryAnalysis", "Sanitize")),
        (["names.cu"], ("-lineinfo",), ALL),
        (["control.cu"], ("-G", "-arch=sm_90"), ["MemoryAnalysis", "Sanitize"]),
        (["runtime.cu"], UNUSUAL, ["MemoryAnalysis", "Sanitize"]),
        (["linked.cu", "linked_part.cu"], (*USUAL, "-rdc=true"), ALL),
    ],
)
def test_results_are_those_of_an_uninstrumented_run_and_nothing_is_left_out_unsaid(
    tmp_path, sources, options, analyzers
):
    program = built(*sources, options=options)
    is_incomplete = sources == ["runtime.cu"] and "Sanitize" in analyzers
    done = measure(tmp_path, analyzers, "--", program, status=int(is_incomplete))
    assert done.stdout == bare(program)
    reasons = left_out(done)
    if sources == ["runtime.cu"]:
        assert "pointer" in reasons.pop("through_pointer") and "more threads" in reasons.pop("doubles")
        launched = Counter(short(one["kernel"]) for one in done.records[analyzers[0]])
        assert (launched["doubles"], launched["uses_variables"], launched["after_reset"]) == (20, 2, 1)
        assert launched["in_graph"] == 3
    assert reasons == {}


def arithmetic(seed):
    """A kernel whose products have several uses, some behind branches, where `ptxas` may or may not fuse them."""
    draw, names, lines = random.Random(seed), ["a", "b", "c"], []
    for at in range(10):
        x, y, z = (draw.choice(names) for _ in range(3))
        form = draw.choice(
            ["{0} * {1}", "{0} * {1}", "{0} + {1}", "{0} - {1}", "{0} * {1} - {2}", "{0} / (1 + {1} * {1})"]
        )
        lines.append(f"T v{at} = {form.format(x, y, z)}, w{at} = v{at} + in[i + {at + 3}];")
        if draw.random() < 0.4:
            lines.append(f"if (in[i + {at}] > 0.8f) out[i + {256 * (at + 1)}] = {draw.choice(names)} + v{at};")
        names += [f"v{at}", f"w{at}"][: draw.randint(1, 2)]
    opening = f"using T = {draw.choice(['float', 'float', 'double'])}; int i = threadIdx.x;"
    opening += "T a = in[i] / T(3), b = in[i + 1] / T(3), c = in[i + 2] / T(3);"
    ending = f"out[i] = {' + '.join(names[-5:])};"
    return "\n".join([f"__global__ void k{seed}(const float* in, double* out) {{", opening, *lines, ending, "}\n"])


@pytest.mark.parametrize("analyzer", ["MemoryAnalysis", "Sanitize", "BasicBlockAnalysis"])
def test_random_arithmetic_is_rounded_as_in_an_uninstrumented_run(tmp_path, analyzer):
    seeds, source = range(24), tmp_path / "arithmetic.cu"
    launches = "".join(f'k{n}<<<1, 256>>>(in, out = zeros()); digest("k{n}", out, 4096);\n' for n in seeds)
    source.write_text(
        f'#include "{PROGRAMS / "checking.cuh"}"\n{"".join(map(arithmetic, seeds))}'
        "double* zeros() { return filled<double>(4096, [](size_t) { return 0.; }); }\n"
        f"int main() {{ float* in = floats(4096); double* out;\n{launches}}}\n"
    )
    done = measure(tmp_path, [analyzer], "--", program := built(source))
    assert done.stdout.splitlines() == bare(program).splitlines() and len(done.records[analyzer]) == len(seeds)


def test_findings_name_their_tensors_and_ranges_filter_launches(tmp_path):
    source = tmp_path / "ranges.cu"
    source.write_text(
        "#include <nvtx3/nvToolsExt.h>\n"
        "__global__ void spreads(float* cells, int step) { cells[threadIdx.x * step] = 1; }\n"
        "int main() { float* cells; cudaMalloc(&cells, 4096); spreads<<<1, 32>>>(cells, 1);\n"
        '  nvtxRangePushA("solve"); spreads<<<1, 32>>>(cells, 16); nvtxRangePop(); }\n'
    )
    profile = api.load(measure(tmp_path, ["MemoryAnalysis"], "--range", "solve", "--", built(source)).profile)
    assert [(one.measured, one.ranges) for one in profile.dispatches()] == [(False, ()), (True, ("solve",))]
    text = laneprobe("report", tmp_path / "run.laneprobe").stdout
    assert "cells" in [one.tensor for one in profile.findings()] and "stride of 64 bytes" in text


def test_dispatches_are_timed_with_no_analyzer(tmp_path):
    done = laneprobe("-o", tmp_path / "run", "--", built(PATTERNS))
    dispatches = list(api.load(tmp_path / "run").dispatches())
    assert done.returncode == 0 and len(dispatches) == 21
    assert all(0 < one.end_ns - one.start_ns < 10**9 for one in dispatches)


def test_a_kernel_without_ptx_runs_uninstrumented_until_cc_builds_it(tmp_path):
    options = ("-O2", "-gencode", "arch=compute_90,code=sm_90", "-gencode", "arch=compute_80,code=compute_80")
    done = measure(tmp_path, ["MemoryAnalysis"], "--", built(PATTERNS, options=options))
    assert done.stdout.count(" ok\n") == len(left_out(done)) == 21
    assert all("no PTX" in note for note in left_out(done).values()) and "no PTX" in done.stderr
    rebuilt = analyse(tmp_path, "--", built(PATTERNS, options=options, before=(*LANEPROBE, "cc", "--")))
    assert total(rebuilt.records, "cache_lines_used", line=29, access_type="read") == 65536


def test_the_drivers_own_api(tmp_path):
    images = [built("strided.cu", options=(*USUAL, kind)) for kind in ("-ptx", "-fatbin", "-cubin")]
    program = built("driver.c", options=("-cudart=none", "-Xlinker", "-l:libcuda.so.1"))
    done = measure(tmp_path, ["MemoryAnalysis"], "--", program, *images)
    assert done.stdout == "".join(f"step {step}: {31 * step}\n" for step in range(1, 6))
    assert [total([one], "cache_lines_used", access_type="read") for one in done.records["MemoryAnalysis"]] == [
        4,
        8,
        12,
        16,
        20,
    ]


def test_an_extension_of_a_pytorch_program_is_measured_beside_its_triton_kernels(tmp_path):
    source = tmp_path / "extension.cu"
    source.write_text(
        "__global__ void spreads(float* data) { data[threadIdx.x * 8] = 2; }\n"
        'extern "C" void spread(float* data) { spreads<<<1, 32>>>(data); }\n'
    )
    library = built(source, options=(*USUAL, "-shared", "-Xcompiler=-fPIC"))
    body = f"""
    import ctypes

    @triton.jit
    def adds(x_ptr):
        tl.store(x_ptr + tl.arange(0, 256), tl.load(x_ptr + tl.arange(0, 256)) + 1)

    x = torch.zeros(256, device="cuda")
    ctypes.CDLL({str(library)!r}).spread(ctypes.c_void_p(x.data_ptr()))
    adds[(1,)](x)
    print(x.sum().item())
    """
    done = measure(tmp_path, ["MemoryAnalysis"], "--", PYTHON, write_program(tmp_path, body))
    records = done.records["MemoryAnalysis"]
    assert done.stdout == "320.0\n" and [one["kernel"] for one in records] == ["spreads(float*)", "adds"]
    assert total(records, "cache_lines_used", line=line_of(source, "* 8]")) == 32
    others = [one.name for one in api.load(done.profile).other_kernels()]
    assert others and not any("spreads" in name for name in others)
