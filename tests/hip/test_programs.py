"""HIP programs under the real command, on the emulator. `programs/calls.hip` checks HIP's side by itself."""

import csv
import io
import json
import signal
import subprocess
from pathlib import Path

import hip_programs
import pytest
from support import ANALYZERS, analyse, complaints, laneprobe, line_of, measure, total

SOURCE, LIBRARY = (Path(__file__).with_name("programs") / name for name in ("calls.hip", "library.hip"))
CASES = "queries errors memory copies symbols launches streams threads library modules printing"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """For ROCm 6, with an RPATH to a runtime of that name which must never be loaded."""
    rocm = tmp_path_factory.mktemp("rocm")
    (rocm / "libamdhip64.so.6").write_text("not a library")

    def build(name, source, *flags):
        return hip_programs.build(tmp_path_factory, name, source, *flags, targets=["gfx90a"], major=6)

    program = build("calls", SOURCE, f"-Wl,--disable-new-dtags,-rpath,{rocm}")
    library = build("libaffine.so", LIBRARY, "-shared", "-fPIC", "--offload-compress", "-gline-tables-only")
    module = build("affine.hsaco", LIBRARY, "--cuda-device-only", "--no-gpu-bundle-output", "-w")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LIBRARY", str(library))
        patch.setenv("MODULE", str(module))
        yield program


def calls(built, cases):
    return "--target", "gfx90a", "--", built, *cases.split()


def passed(done):
    return " ".join(line.removesuffix(" ok") for line in done.stdout.splitlines() if line.endswith(" ok"))


def named(records, start):
    return [record for record in records if record["kernel"].startswith(start)]


@pytest.fixture(scope="module")
def everything(built, tmp_path_factory):
    """Behind a shell, with every analyzer."""
    command = "--engine", "emulator", "--uninitialized", "--", "sh", "-c", f'cd / && "$0" {CASES} | cat', built
    return measure(tmp_path_factory.mktemp("everything"), [*ANALYZERS, "Sanitize"], *command, status=1)


def test_the_calls_that_samples_use(everything):
    assert passed(everything) == CASES, everything.stdout
    assert everything.stdout.endswith("before\nthread 0 of greet\nthread 1 of greet\nprinting ok\n")
    faulty = [record["kernel"] for record in everything.records["Sanitize"] for _ in record["faults"]]
    assert faulty == ["hipMemcpy", "hipMemcpy", "hipMemcpyToSymbol"], "only the copies that it expects to be refused"
    refusals = [line for line in complaints(everything) if "HIP refused it" in line]
    assert len(refusals) == 4
    assert "hipErrorInvalidConfiguration, as a block of 2,048 threads is larger than 1,024" in refusals[0]


def test_every_analyzer_sees_the_same_launch(everything):
    records = everything.records
    # Two waves each read and write 64 ints in order.
    (counts,) = named(records["MemoryAnalysis"], "reverse")
    assert total([counts], "cache_lines_used", memory_space="global") == 2 * 2 * 2
    (heatmap,) = named(records["Heatmap"], "reverse")
    assert sum(page["accesses"] for page in heatmap["pages"]) == 2 * 128
    start = heatmap["tensors"][0]["start_address"]
    logged = [one for one in records["AddressLogger"] if one["dispatch_id"] == counts["dispatch_id"]]
    written = [address for one in logged if one["op_type"] == "write" for address in one["addresses"]]
    assert {start + 4 * at for at in range(128)} <= {int(str(address), 0) for address in written}
    (blocks,) = named(records["BasicBlockAnalysis"], "reverse")
    visits = [one for one in records["BasicBlockLogger"] if one["dispatch_id"] == counts["dispatch_id"]]
    assert len(visits) == sum(block["wave_visits"] for block in blocks["basic_blocks"]) >= 2


def test_the_heatmap_names_arguments_variables_and_other_allocations(everything):
    def tensors(kernel):
        return [{one["name"] for one in record["tensors"]} for record in named(everything.records["Heatmap"], kernel)]

    assert tensors("use_symbols") == [{"out", "weights", "counter", "total"}]
    # The library has line tables alone, and the module full debug information.
    assert tensors("affine") == [{"argument 0", "bias"}] * 2 + [{"values", "bias"}] * 3
    # It is the program's fourth, after one in `errors`, the managed and the pinned.
    assert tensors("follow") == [{"table", "allocation 4"}]


def test_the_published_counts_of_a_transpose_on_an_mi200(built, tmp_path):
    (record,) = analyse(tmp_path, *calls(built, "transposing")).records
    assert total([record], "bank_conflicts", memory_space="lds") == 229_376
    load = {"memory_space": "global", "access_type": "read", "line": line_of(SOURCE, "// tile")}
    counts = [total([record], field, **load) for field in ("execution_count", "cache_lines_needed", "cache_lines_used")]
    assert counts == [16_384, 32_768, 65_536]


def test_sanitize_checks_against_each_allocation(built, tmp_path):
    records = measure(tmp_path, ["Sanitize"], "--uninitialized", *calls(built, "strays"), status=1).records["Sanitize"]
    found = [[(one["line"], one["message"].partition(";")[0]) for one in record["faults"]] for record in records]
    shift, pair, ratio = (line_of(SOURCE, f"// {name}") for name in ("shift", "pair", "ratio"))
    floats, empty = "(float32, shape [64])", "at elements 0 to 63, where its storage is empty"
    assert found[:-2] == [
        [],
        [(shift, f"out-of-bounds read of in {floats} at elements 64 to 65")],
        [(shift, f"out-of-bounds read of freed in {floats} {empty}")],
        [(shift, f"uninitialized read of in {floats} at elements 0 to 63, which nothing wrote")],
        [(pair, f"out-of-bounds read of pair.in {floats} at element 64")],
        [(ratio, f"NaN from 0 / 0, stored to samples (struct Sample, shape [64]) at line {ratio}")],
        [(shift, f"out-of-bounds read of host pointer in (float32, shape [0]) {empty}")],
    ]
    ((line, text),) = found[-2]
    assert (line, text.partition(" (")[0]) == (line_of(SOURCE, "// weights"), "out-of-bounds read of weights")
    # The last lands wholly in another allocation.
    assert found[-1][0][1].startswith(f"out-of-bounds read of in {floats}")


def test_stop_at_fault_ends_the_program(built):
    done = laneprobe("--stop-at-fault", *calls(built, "launches strays"))
    assert (done.returncode, passed(done)) == (1, "launches")
    assert complaints(done)[0].startswith(f"laneprobe: stopped the program at its first fault: {SOURCE}:")
    assert "Found 1 fault" in done.stdout


@pytest.mark.parametrize(
    ("case", "marker", "cause"),
    [
        ("wild", "// shift", "; in points to freed memory"),
        ("asserting", "// fails", "`threadIdx.x < limit' failed"),
        ("misaligned", "// askew", "a multiple of 4"),
    ],
)
def test_a_fault_is_named_and_every_later_call_fails(built, case, marker, cause):
    done = laneprobe("-i", *calls(built, case))
    assert passed(done) == case
    assert f"laneprobe: {SOURCE}:{line_of(SOURCE, marker)}:" in done.stderr
    assert cause in done.stderr
    assert "bounded, 1 dispatch: HIP refused it" in done.stdout
    assert "Triton" not in done.stdout + done.stderr


def test_dispatch_times_survive_a_crash(built):
    done = laneprobe("-k", "^add", *calls(built, "launches crash"))
    assert done.returncode == -signal.SIGABRT
    rows = list(csv.DictReader(io.StringIO(done.stdout.removeprefix("launches ok\n"))))
    assert [row["kernel"] for row in rows] == ["add(int*, int)"] * 3
    assert all(int(row["dispatch"]) <= int(row["startNs"]) < int(row["endNs"]) for row in rows)


def test_filters(built, tmp_path):
    scope = f"calls.hip:{line_of(SOURCE, '// tile')}"
    flags = "--instrumentation-scope", scope, "--filter-x", "3:5", "--filter-y", "0", "-d", "1"
    done = analyse(tmp_path, *flags, *calls(built, "launches transposing transposing"))
    # Two blocks of four waves, each with a load and a write to the tile.
    assert [(one["kernel"][:9], total([one], "execution_count")) for one in done.records] == [("transpose", 2 * 4 * 2)]


def test_excluded_libraries_run_and_are_listed(built, tmp_path):
    lists = {"include": ["**/libaffine.so"], "exclude": ["**/libaff*.so", "*.hsaco"]}
    (tmp_path / "filter.json").write_text(json.dumps(lists))
    done = analyse(tmp_path, "--library-filter", tmp_path / "filter.json", *calls(built, "library modules symbols"))
    assert passed(done) == "library modules symbols"
    # The module that is loaded from memory counts as the program's own.
    assert [record["kernel"].partition("(")[0] for record in done.records] == ["affine", "use_symbols", "add"]
    assert complaints(done) == [
        "laneprobe: not measured: affine, 4 dispatches: its library is excluded by --library-filter"
    ]


def test_what_is_missing_is_named_once(built):
    command = [built, "missing", "forking"]
    done = subprocess.run(command, env=hip_programs.on_card("gfx90a"), capture_output=True, text=True, timeout=300)
    assert passed(done) == "missing forking"
    assert done.stderr.splitlines() == [
        "laneprobe: the emulator's HIP runtime does not have hipCreateSurfaceObject",
        "laneprobe: the device code of the program is neither an offload bundle nor an AMD code object",
        "laneprobe: a process that is forked after its parent used the GPU cannot use it",
    ]


def test_a_report_says_that_its_gpu_was_emulated(built):
    done = laneprobe("-i", "--engine", "gpu", "--", built, "launches", env={"LANEPROBE_EMULATED_CARD": "gfx90a"})
    assert passed(done) == "launches"
    assert "Engine: amd, target gfx90a\nThe GPU was emulated" in done.stdout


def test_a_missing_target_is_named(built):
    done = laneprobe("-i", "--target", "gfx950", "--", built, "transposing")
    cause = "calls has no code for gfx950: it holds gfx90a. Build it with --offload-arch=gfx950"
    assert (done.returncode, complaints(done)) == (3, [f"laneprobe: {cause}, or run it with --target gfx90a"])
    assert f"transpose, 1 dispatch: {cause}" in done.stdout
