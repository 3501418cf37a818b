"""HIP programs on the `amd` engine, with the emulator posing as the GPU."""

import os
import subprocess
from collections import Counter
from copy import deepcopy

import hip_programs
import hipcc
import pytest
from amd_comparison import compare_counts, compare_faults
from same_measurements import check_same_measurements
from same_with_plans import with_and_without_plans
from sample_checks import assert_samples_are_in_trace
from support import ANALYZERS, PROGRAMS, PYTHON, ROOT, analyse, laneprobe, line_of, measure, total

from laneprobe import load
from laneprobe.reports.completeness import why_incomplete

MAIN, TURNS, COUNTING = (PROGRAMS / "swapped" / f"{name}.hip" for name in ("main", "turns", "counting"))
WARM = ROOT / "tests/cuda/programs/warm.cu"
CARD = {"LANEPROBE_EMULATED_CARD": "gfx942"}
MEASURED = {"step": 8, "from_module": 8, "from_library": 2}


def cc(*command, **options):
    done = laneprobe("cc", "--", *command, **options)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.fixture(scope="session")
def program(tmp_path_factory):
    """Its command. It is built in parts and without -g: relocatable code, a module, and three libraries."""
    folder = hip_programs.built_together(tmp_path_factory, "swapped", build)
    return [folder / "main", folder / "module.co"]


def build(folder):
    bare = [hipcc.tool("clang++"), "-nogpuinc", "-nogpulib", "-O2", "--offload-arch=gfx942"]
    library = [*bare, COUNTING, "-fPIC", "-shared", "-no-hip-rt"]
    subprocess.run([*library, "-DNAME=from_prebuilt", "-DPACKS", "-o", "libprebuilt.so"], cwd=folder, check=True)
    subprocess.run(["cc", MAIN.with_name("rocm.c"), "-fPIC", "-shared", "-o", "librocm.so"], cwd=folder, check=True)
    own = ["-DLAUNCHES", "--offload-new-driver", *hip_programs.linking(6)]
    scope = {"INSTRUMENTATION_SCOPE": f"counting.hip:{line_of(COUNTING, '// stored')}"}
    cc(*library, "-DNAME=from_library", *own, "-o", "libown.so", cwd=folder, env=scope)
    module = ["--cuda-device-only", "--offload-arch=gfx90a", "--offload-compress", "-c", "-o", "module.co"]
    cc(*bare, COUNTING, "-DNAME=from_module", *module, cwd=folder)
    cc(*hipcc.compiler(folder, "gfx942"), "-O2", "-fgpu-rdc", "-c", MAIN, cwd=folder)
    cc(*bare, "-fgpu-rdc", "-c", TURNS, cwd=folder)
    libraries = ["-no-hip-rt", "-L.", "-lrocm", "-lprebuilt", "-lown", f"-Wl,-rpath,{folder}", *hip_programs.linking(6)]
    link = [hipcc.tool("clang++"), *hipcc.device_flags(folder, "gfx942"), "-O2", "-fgpu-rdc", "--hip-link"]
    cc(*link, "main.o", "turns.o", *libraries, "-o", "main", cwd=folder)


def omissions(path):
    with load(path) as profile:
        return {(one.kernel_name, one.note): one.dispatches for one in profile.omissions() if not one.partial}


def test_it_runs_as_usual_without_laneprobe(program):
    done = subprocess.run(program, env=hip_programs.on_card(), capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout, done.stderr) == (0, "ok\n", "")


def test_every_way_of_launching_is_measured_or_listed(tmp_path, program):
    """The program itself checks that uninstrumented and instrumented kernels share its variables."""
    done = measure(tmp_path, ANALYZERS, "--page-size", "256", "--", *program, "reset", env=CARD)
    assert done.stdout == "ok\n"
    counted = done.records["MemoryAnalysis"]
    with load(done.profile) as profile:
        assert_samples_are_in_trace(profile)
        names = {sample.tensor for sample in profile.samples() if sample.kernel.name == "step"}
        assert names == {"argument 1", "scale", "last_turn", "next_turn(int)::turns"}
    for analyzer in ANALYZERS[:3]:
        assert Counter(record["kernel"] for record in done.records[analyzer]) == MEASURED
    assert {(kernel, note.split(",")[0]): count for (kernel, note), count in omissions(done.profile).items()} == {
        ("step", "it did not run: hipLaunchKernel gave hipErrorInvalidConfiguration"): 1,
        ("step", "it ran uninstrumented"): 1,
        **{(name, "it uses function pointers or virtual functions"): 1 for name in ("choose", "apply")},
        ("from_prebuilt", "it has no instrumented copy"): 1,
    }
    # 64 lanes write every other word of 512 bytes.
    strided = {"kernel": "step", "source_file": str(MAIN), "line": line_of(MAIN, "// strided"), "access_type": "write"}
    assert [total(counted, f"cache_lines_{name}", **strided) for name in ("used", "needed")] == [8 * 4, 8 * 2]
    assert total(counted, "execution_count", source_file=str(TURNS), line=line_of(TURNS, "// in another")) == 8 * 2
    lines = {name: {one["line"] for r in counted if r["kernel"] == name for one in r["accesses"]} for name in MEASURED}
    assert lines["from_library"] == {line_of(COUNTING, "// stored")}
    assert lines["from_module"] == {line_of(COUNTING, "// stored"), line_of(COUNTING, "// counted")}
    assert all("counting.hip:" in record["incomplete"] for record in counted if record["kernel"] == "from_library")

    last = done.records["Heatmap"][-1]
    assert [page["accesses"] for page in last["pages"]] == [32, 32]
    (event,) = [one for one in done.records["AddressLogger"] if one["dispatch_id"] == last["dispatch_id"]]
    assert event["addresses"] == [last["pages"][0]["start_address"] + 8 * lane for lane in range(64)]
    visits = sum(
        block["wave_visits"] for record in done.records["BasicBlockAnalysis"] for block in record["basic_blocks"]
    )
    assert visits == len(done.records["BasicBlockLogger"]) >= sum(MEASURED.values())


def test_filters_and_a_program_that_aborts(tmp_path, program):
    (tmp_path / "libraries.json").write_text('{"exclude": ["**/module.co"]}')
    filters = ["-d", "1", "--library-filter", tmp_path / "libraries.json"]
    filters += ["--instrumentation-scope", f"turns.hip;counting.hip:{line_of(COUNTING, '// stored')}"]
    done = measure(tmp_path, ["MemoryAnalysis", "Heatmap"], *filters, "--", *program, "abort", env=CARD, status=-6)
    step, library = done.records["MemoryAnalysis"]
    assert ({one["source_file"] for one in step["accesses"]}, library["kernel"]) == ({str(TURNS)}, "from_library")
    assert sum(page["accesses"] for page in done.records["Heatmap"][0]["pages"]) == 2 * 64
    assert omissions(done.profile)["from_module", "its library is excluded by --library-filter"] == 8


def test_timing_needs_no_instrumented_kernel(tmp_path, program):
    """The launches are those of a child, forked after many registrations. One outlives its stream."""
    done = laneprobe("-o", tmp_path / "profile", "-l", os.devnull, "--", *program, "fork", env=CARD)
    assert (done.returncode, done.stdout) == (0, "ok\n")
    with load(tmp_path / "profile") as profile:
        timed = [one for one in profile.dispatches() if one.measured]
    assert Counter(one.kernel.name for one in timed) == MEASURED | {"step": 9} | dict.fromkeys(
        ("from_prebuilt", "choose", "apply"), 1
    )
    refused = "it did not run: hipLaunchKernel gave hipErrorInvalidConfiguration"
    assert omissions(tmp_path / "profile")["step", refused] == 1
    assert all(one.start_ns <= one.end_ns for one in timed)


def test_an_extension_of_a_python_program(tmp_path, program):
    """Its runtime is loaded late, and out of the global scope."""
    script = f"import ctypes; exit(ctypes.CDLL({str(program[0].with_name('libown.so'))!r}).launch())"
    (record,) = analyse(tmp_path, "--", PYTHON, "-c", script, env=CARD).records
    assert (record["kernel"], total([record], "cache_lines_used")) == ("from_library", 4)


def test_launches_are_not_cleared_once_a_block_could_not_be_filled(tmp_path, program):
    flags = "-a", "Sanitize", "--uninitialized", "-o", tmp_path / "profile"
    done = laneprobe(*flags, "--", *program, "faults", env=CARD | {"REFUSES_FILLS": "1"})
    with load(tmp_path / "profile") as profile:
        (note,) = {one.note for one in profile.dispatches() if one.measured}
        assert "uninitialized" not in {fault.kind for fault in profile.faults()}
        assert f"copy, 1 dispatch measured only in part: {note}" in why_incomplete(profile, ["Sanitize"])
    assert "--uninitialized could not fill a block of" in note and "hipMemsetD32Async gave" in note
    assert f"measured in part: {note}" in done.stdout


def test_an_overrun_a_nan_and_memory_that_is_unwritten_or_freed(tmp_path, program):
    on_card = measure(tmp_path, ["Sanitize"], "--uninitialized", "--", *program, "faults", env=CARD, status=1)
    found = [(record["kernel"], fault) for record in on_card.records["Sanitize"] for fault in record["faults"]]
    planted = [("overrun", "out-of-bounds"), ("ratio", "nan"), ("copy", "uninitialized"), ("overrun", "out-of-bounds")]
    assert [(kernel, fault["kind"], fault["line"]) for kernel, fault in found] == [
        (kernel, kind, line_of(MAIN, f"fault: {kind}")) for kernel, kind in planted
    ]
    assert "write to argument 0 " in found[0][1]["message"]
    assert "lane 60" in found[0][1]["message"] and "lane 0" in found[3][1]["message"]
    right = on_card.records["Sanitize"]
    wrong = [right[0], right[1] | {"faults": []}, *right[2:]]
    assert compare_faults(wrong, right, MAIN).differences == [f"the GPU missed nan at main.hip:{found[1][1]['line']}"]
    stopped = laneprobe("--stop-at-fault", "--", *program, "faults", env=CARD)
    assert (stopped.returncode, "went on" in on_card.stdout, "went on" in stopped.stdout) == (1, True, False)
    assert f"main.hip:{line_of(MAIN, 'out-of-bounds')}:" in stopped.stderr


def test_patterns_count_as_on_the_emulator(tmp_path, tmp_path_factory):
    built = tmp_path / "patterns"
    flags = ["-O2", "-g", hip_programs.PATTERNS, "-no-hip-rt", *hip_programs.linking(), "-o", built]
    cc(*hipcc.compiler(tmp_path, "gfx942"), *flags)
    on_card = analyse(tmp_path, "--engine", "gpu", "--", built, env=CARD)
    emulated = analyse(tmp_path, "--engine", "emulator", "--", built)
    assert on_card.stdout == emulated.stdout and on_card.stdout.count(" ok\n") == len(on_card.records) == 21
    assert compare_counts(on_card.records, emulated.records).differences == []
    plain = analyse(tmp_path, "--engine", "emulator", "--", hip_programs.patterns(tmp_path_factory))
    assert [one["accesses"] for one in plain.records] == [one["accesses"] for one in emulated.records]
    for engine, env in (("gpu", CARD), ("emulator", {})):
        laneprobe("-a", "Performance", "--engine", engine, "-o", tmp_path / engine, "--", built, env=env)
    check_same_measurements(load(tmp_path / "emulator"), load(tmp_path / "gpu"))

    for space, field in (("global", "cache_lines_used"), ("lds", "bank_conflicts")):
        wrong = deepcopy(emulated.records)
        next(one for one in wrong[5]["accesses"] if one["memory_space"] == space)[field] += 1
        assert len(compare_counts(wrong, emulated.records).differences) == 1
    assert compare_counts(emulated.records[1:], emulated.records).differences


@pytest.mark.parametrize(
    ("analyzer", "ending", "status"), [("MemoryAnalysis", "ABORTS", -6), ("Sanitize", "FAULTY", 1)]
)
def test_warm_launches_need_no_round_trip(tmp_path, tmp_path_factory, analyzer, ending, status):
    def build_warm(folder):
        flags = ["-O2", "-g", "-w", WARM, "-no-hip-rt", *hip_programs.linking(), "-o", "warm"]
        cc(*hipcc.compiler(folder, "gfx942"), *flags, cwd=folder)

    command = "-a", analyzer, "--", hip_programs.built_together(tmp_path_factory, "warm", build_warm) / "warm"
    planned, asked = with_and_without_plans(tmp_path, *command, env=CARD | {ending: "1"}, status=status)
    assert planned.round_trips == "0" and int(asked.round_trips) >= 36
    assert sum(dispatch.measured for dispatch in planned.profile.dispatches()) == 87
    assert {fault.kind for fault in planned.profile.faults()} == ({"nan", "out-of-bounds"} if status == 1 else set())
    first, second = ([(sample.site, sample.tensor) for sample in run.profile.samples()] for run in (planned, asked))
    assert first == second


def test_the_comparison_command_tells_of_a_failure():
    command = [PYTHON, ROOT / "scripts" / "compare-amd", "patterns.cu", "--hipcc", "cc"]
    done = subprocess.run(command, env=os.environ | CARD, capture_output=True, text=True, timeout=300)
    lines = done.stdout.splitlines()
    assert lines[0].startswith("engine amd, target gfx942") and "cc is none of them" in lines[3]
    assert (done.returncode, lines[-1]) == (1, "Verdict: the GPU and the emulator DIFFER")


def test_the_emulator_follows_the_scope_of_the_build(program, tmp_path):
    script = f"import ctypes; exit(ctypes.CDLL({str(program[0].with_name('libown.so'))!r}).launch())"
    (record,) = analyse(tmp_path, "--engine", "emulator", "--", PYTHON, "-c", script, fork=False).records
    assert {access["line"] for access in record["accesses"]} == {line_of(COUNTING, "// stored")}
    assert "only within the scope counting.hip:" in record["incomplete"]
