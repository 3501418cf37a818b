"""Tests of laneprobe's C, again under AddressSanitizer and UBSan."""

import os
import re
import subprocess

import hip_programs
from support import PYTHON, ROOT

OPCODES, SMALL = "emulator/test_compiled_opcodes.py", "unit/test_small_libraries.py"
RANGES, FLOOD = "hip/test_native_ranges.py", "test_a_flood_of_ranges_and_a_kill_lose_no_dispatchs_ranges"
TO_ANOTHER_BLOCK = "test_a_store_to_another_block_completes_at_that_blocks_mbarrier"
THREADS = "clusters_keep_their_events", "amds_groups_have_their_races_and_their_sums"
PTX = [
    "differential/test_instructions.py::test_results_are_those_that_an_h100_gave",
    *(f"emulator/test_ptx_{topic}.py" for topic in ("core", "calls", "counts", "tensor_cores")),
]
TESTS = {
    "emulator": [
        OPCODES,
        "emulator/test_compiled_programs.py::test_waves_run_in_the_same_order",
        "emulator/test_sanitized_assembly.py",
    ],
    **{source.stem: PTX for source in ROOT.glob("src/laneprobe/engines/emulator/ptx/c/*.c")},
    "threads": [f"emulator/test_threads.py::test_{name}_on_threads" for name in THREADS],
    "readers": ["emulator/test_compiled_readers.py"],
    "textures": ["cuda/test_textures.py"],
    "races": ["emulator/test_races.py", "emulator/test_race_economy.py::test_random_launches[gfx942-True]"],
    "waits": ["emulator/test_missing_waits.py::test_ptx", f"emulator/test_missing_waits.py::{TO_ANOTHER_BLOCK}"],
    "arrays": ["hip/test_hip_arrays.py::test_an_overrun_names_its_array_and_its_index[emulator]"],
    "barriers": ["emulator/test_divergent_barriers.py"],
    "events": ["unit/test_trace_chunks.py::test_c_and_numpy_make_one_chunk_which_reads_as_pyarrows_own"],
    "launch_counter": ["unit/test_other_kernels.py"],
    "tracer": ["unit/test_kernel_times.py"],
    "stub_runtime": ["hip/test_programs.py::test_the_calls_that_samples_use"],
    "stub_driver": ["cuda/test_stub_driver.py::test_a_program_of_the_drivers_api_loads_ptx_and_fat_binaries"],
    "interposer": ["hip/test_swapping.py::test_every_way_of_launching_is_measured_or_listed"],
    "shim": [
        "cuda/test_shim.py::test_instrumented_kernels_get_the_programs_arguments_however_it_loads_and_launches",
        "cuda/test_shim.py::test_a_plan_gives_way_to_whatever_changes_a_launch",
    ],
    "nvrtc": ["cuda/test_run_time_compilers.py::test_a_kernel_from_nvrtc_is_measured_by_line"],
    "tracker": [f"{RANGES}::test_each_dispatch_carries_its_ranges", f"{RANGES}::{FLOOD}"],
    "roctx": [f"{RANGES}::test_filters_leave_launches_out"],
    "inherit": ["unit/test_inherited_variables.py"],
    "observer": ["commands/test_sanitize_operations.py::test_the_marked_lines_are_reported_and_no_others[emulator]"],
    "redirect": [SMALL],
    "substitute": [SMALL],
    "torch_alignment": [SMALL],
    "unpreload": [SMALL],
}
"""For each C file, tests that run it. The headers come with the files that include them."""


def sanitized(folder, *tests, **variables):
    command = ROOT / "scripts/test-sanitized", "-q", "-pno:cacheprovider", f"--basetemp={folder / 'tests'}"
    # Those cases run no C.
    command += "-k", "not (test_sanitized_assembly and numpy)"
    variables |= {"PYTHON": PYTHON, "LANEPROBE_CACHE_DIR": str(folder / "cache")}
    outside = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    paths = [f"tests/{test}" for test in dict.fromkeys(tests)]
    return subprocess.run([*command, *paths], env=outside | variables, capture_output=True, text=True)


def test_every_c_file_has_tests_here():
    sources = [*(ROOT / "src").rglob("*.c"), *(ROOT / "src").rglob("*.cpp")]
    assert sorted(source.stem for source in sources) == sorted(TESTS)


def test_planted_faults_fail_the_run(tmp_path):
    done = sanitized(tmp_path, "sanitized/planted.py")
    assert done.returncode == 1 and "1 passed" in done.stdout
    found = re.findall(r"^SUMMARY: AddressSanitizer: (\S+) .* in (\w+)$", done.stderr, re.MULTILINE)
    assert sorted(found) == [("ILL", "too_large"), ("heap-buffer-overflow", "past_the_end")]


def test_the_c_passes_its_tests(tmp_path, tmp_path_factory):
    programs = str(hip_programs.shared_folder(tmp_path_factory))
    done = sanitized(tmp_path, *(test for tests in TESTS.values() for test in tests), LANEPROBE_TEST_PROGRAMS=programs)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-6000:]
    # The cache began empty, so what it holds was built for these tests.
    for name in TESTS:
        libraries = [*tmp_path.rglob(f"{name}-*.so"), *tmp_path.rglob(f"{name}-*/*.so.*")]
        assert any(b"__asan_init" in path.read_bytes() for path in libraries), name
