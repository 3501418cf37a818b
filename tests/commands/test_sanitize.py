"""Sanitize through the real command, on the emulator's two instruction sets and on a GPU.

Each program runs once, and each of its cases is a test.
"""

import ast
import json
import re
from functools import cache
from importlib.metadata import version

import pytest
from support import PROGRAMS, PYTHON, SUITE, SUITE_KERNELS, WORKLOADS, complaints, laneprobe, line_of, measure

import laneprobe as package

PLANTED = WORKLOADS / "faults.py"
ACCESSES, VALUES, UNWRITTEN = (PROGRAMS / f"{name}.py" for name in ("stray_accesses", "bad_values", "unwritten"))
IMPORTING = f"import sys; sys.path.insert(0, {str(WORKLOADS)!r}); from faults import CASES\n"


@pytest.fixture(scope="module", params=["emulator", "h100", pytest.param("gpu", marks=pytest.mark.gpu)])
def engine(request):
    return request.param


def on(engine):
    return ("--engine", "emulator", "--target", engine) if engine == "h100" else ("--engine", engine)


@cache
def functions(program):
    return {node.name: node for node in ast.parse(program.read_text()).body if isinstance(node, ast.FunctionDef)}


def decorators(function):
    return {ast.unparse(getattr(node, "func", node)) for node in function.decorator_list}


def cases(program, marks=("case", "story")):
    return [name for name, function in functions(program).items() if decorators(function) & set(marks)]


def marked(program, name):
    """A case's functions, with those that they name in turn, and the lines and kinds that are marked in them."""
    known, lines, reached = functions(program), program.read_text().splitlines(), [name]
    for caller in reached:
        used = {node.id for part in known[caller].body for node in ast.walk(part) if isinstance(node, ast.Name)}
        reached += used & known.keys() - set(reached)
    numbers = [number for one in reached for number in range(known[one].lineno, known[one].end_lineno + 1)]
    return reached, {(number, kind) for number in numbers for kind in re.findall(r"# fault: (\S+)$", lines[number - 1])}


def sanitize(folder, engine, *arguments, **options):
    """Gives the finished process with Sanitize's `records`. Its status is for a test of its own."""
    report, profile = folder / "report.jsonl", folder / "run.laneprobe"
    done = laneprobe(*on(engine), "-a", "Sanitize", "-l", report, "-o", profile, *arguments, **options)
    assert report.exists(), done.stderr
    done.profile, done.records = profile, [json.loads(line) for line in report.read_text().splitlines()]
    return done


def check(done, program, name, *words):
    """The case ended well, with exactly its marked faults, and with these words in their messages. Gives the faults."""
    outcome = [line for line in done.stdout.splitlines() if line.startswith(f"{name} ")]
    if outcome == [f"{name} skipped"]:
        pytest.skip("it needs a card, or another version of Triton")
    assert outcome == [f"{name} ok"], outcome or done.stderr[-3000:]
    kernels, expected = marked(program, name)
    records = [record for record in done.records if record["kernel"] in kernels]
    faults = [fault for record in records for fault in record["faults"]]
    messages = "\n".join(fault["message"] for fault in faults)
    assert records or name in cases(program, ["story"]), done.stderr[-3000:]
    assert {(fault["line"], fault["kind"]) for fault in faults} == expected, messages
    assert {fault["source_file"] for fault in faults} <= {str(program)}
    assert [record["incomplete"] for record in records] == [None] * len(records)
    assert all(word in messages for word in words), messages
    return faults


@pytest.fixture(scope="module")
def planted(engine, tmp_path_factory):
    program = IMPORTING + "for name, launch in CASES.items(): launch(); print(name, 'ok')"
    return sanitize(tmp_path_factory.mktemp("planted"), engine, "--", PYTHON, "-c", program)


PLANTED_WORDS = {
    "unmasked_tail": ["write to out_ptr (float32, shape [1000]) at elements 1000 to 1023; 24 accesses", "(3, 0, 0)"],
    "off_by_one": ["read of x_ptr (float32, shape [1001]) at element 1001; 1 access, in block (3, 0, 0)"],
    "padding_index": ["table_ptr (float32, shape [8, 128]) at elements -128 to -1;", "(1, 0, 0), wave 0, lane 0"],
    "wrapped_offset": ["(int8, shape [2147483649]) at element -2147483648;", "(2, 0, 0)", "wrapped", "tl.int64"],
    "into_other_argument": ["read of x_ptr (float32, shape [256])", "; 256 accesses"],
    "huge_stride": ["x_ptr (float32, shape [8]) at element 536870912;", "wave 0, lane 1"],
    "next_start": ["start_ptr (int64, shape [3]) at element 3;", "(2, 0, 0), wave 0, lane 0"],
    "second_nan": ["NaN from 0 / 0, stored to out_ptr (float32, shape [256]) at line 64; 1 element"],
    "empty_row": ["NaN from inf - inf", "at line 74;", "(1, 0, 0), wave 0, lane 0"],
    "half_overflow": ["overflow in a cast of 90000 to float16 (fp16)", "at line 81; 256 elements"],
    "discarded_nan": [],
    "pointer_table": [],
}


@pytest.mark.parametrize("name", PLANTED_WORDS)
def test_each_planted_fault_is_named_and_nothing_else(planted, wave_size, name):
    faults = check(planted, PLANTED, name, *PLANTED_WORDS[name])
    assert len(faults) == bool(PLANTED_WORDS[name])
    assert [fault["wrapped"] for fault in faults] == [name == "wrapped_offset"] * len(faults)
    if element := {"unmasked_tail": 1000 - 768, "second_nan": 99}.get(name):
        # Four waves share a block of 256 elements.
        assert (faults[0]["wave"], faults[0]["lane"]) == divmod(element * wave_size // 64, wave_size)


def test_faults_give_status_1_and_a_line_on_stderr_and_are_saved(planted):
    (line,) = [line for line in complaints(planted) if "not measured" not in line]
    assert planted.returncode == 1 and "Sanitize found 10 faults (7 out-of-bounds, 2 nan, 1 inf)" in line
    again = laneprobe("report", planted.profile)
    assert again.returncode == 1
    assert "The first kernel whose output held a NaN is second_nan, in dispatch 8\n" in again.stdout
    assert re.findall(r"faults.py:(\d+):\d+: ", again.stdout)[:3] == ["17", "23", "30"]
    assert " | ratio = root / x  # fault: nan\n" in again.stdout


@pytest.fixture(scope="module")
def accesses(engine, tmp_path_factory):
    return sanitize(tmp_path_factory.mktemp("accesses"), engine, "--", PYTHON, ACCESSES)


ACCESS_WORDS = {
    "view_within_storage": ["shape [16], strides [1]) outside that view, at elements -100 to 155 ", "240 accesses"],
    "view_past_storage": ["shape [10]) at elements 200 to 255, where its storage allows elements -100 to 199; 56 acc"],
    "view_before_storage": ["at element -4, where its storage allows elements -3 to 296; 1 access"],
    "expanded_as_if_dense": ["1 to 255, where its storage allows element 0; 255 acc", "strides [0]", ".contiguous()"],
    "one_storage_twice": ["read of high_ptr", "at elements -256 to -1 ", "element -256 belongs to low_ptr"],
    "past_one_storage_twice": ["write to high_ptr (float32, shape [256]) at element 256,"],
    "empty_and_read": ["x_ptr (float32, shape [0]) at elements 0 to 255, where its storage is empty; 256 accesses"],
    "one_byte_over": ["(uint8, shape [4095]) at element 4095; 1 access"],
    "word_across_the_end": ["(int8, shape [1023]) at element 1023; 1 access"],
    "half_tail": ["(float16, shape [2045]) at elements 2045 to 2047; 3 accesses"],
    "partly_stray_vector": ["out_ptr (float32, shape [1002]) at elements 1002 to 1023; 22 accesses"],
    "grid_too_large": ["at elements 3840 to 5119; 1,280 accesses, the first in block (1, 0, 1), wave 0, lane 0"],
    "stray_atomic": ["atomic on out_ptr (float32, shape [250]) at elements 250 to 255; 6 accesses"],
    "stray_lock": ["atomic on lock_ptr (int32, shape [2]) at element 2; 1 access, in block (2, 0, 0)"],
    "badly_chosen_by_where": ["short_ptr (float32, shape [100]) at elements 100 to 102; 3 accesses"],
    "badly_chosen_by_if": ["short_ptr (float32, shape [256]) at elements 256 to 511; 256 accesses"],
    "advanced_too_far": ["x_ptr (float32, shape [1280]) at elements 1280 to 1791; 512 accesses"],
    "unchecked_block_pointer": ["x_ptr (float32, shape [30, 32]) at elements 960 to 1023; 64 accesses"],
    "in_a_tuple": ["parts[2] (float32, shape [255]) at element 255;"],
    "in_an_inlined_callee": ["y_ptr (float32, shape [255]) at element 255;"],
    "in_a_noinline_callee": ["short_ptr (float32, shape [3]) at element 3;", "(3, 0, 0)"],
    "gather_of_an_ignored_label": ["x_ptr (float32, shape [50]) at element -100; 1 access"],
    "scatter_far_away": [f"out_ptr (float32, shape [50]) at element {2**40}; 1 access"],
    "pipelined_product": ["b_ptr (float16, shape [120, 64]) at elements 7680 to 8191; 512 accesses"],
    "narrow_offsets": [f"at elements {-(2**31)} to {255 - 2**31}; 256 accesses", "tl.int64"],
    "wrapped_in_a_small_table": ["a 32-bit offset probably wrapped from element 2147483648", "tl.int64"],
    "far_index_without_a_product": [f"at element {-(2**30)}; 1 access"],
    "false_multiple_of": ["misaligned 16-byte read of x_ptr"],
}


@pytest.mark.triton
@pytest.mark.parametrize("name", cases(ACCESSES, ["case"]))
def test_accesses(accesses, name):
    faults = check(accesses, ACCESSES, name, *ACCESS_WORDS.get(name, ()))
    assert len(faults) == (name in ACCESS_WORDS)
    assert any(fault["wrapped"] for fault in faults) == (name in ("narrow_offsets", "wrapped_in_a_small_table"))


def test_each_launch_has_its_own_bounds_and_repeats_are_grouped(accesses):
    check(accesses, ACCESSES, "each_launch_has_its_own_bounds")
    records = [record for record in accesses.records if record["kernel"] == "shifted"]
    assert [[fault["count"] for fault in record["faults"]] for record in records] == [[], [1], [], [2], []]
    with package.load(accesses.profile) as profile:
        (fault,) = [fault for fault in profile.faults() if fault.kernel.name == "shifted"]
    assert (fault.first_dispatch, fault.dispatches, fault.total) == (records[1]["dispatch_id"], 2, 3)


@pytest.fixture(scope="module")
def values(engine, tmp_path_factory):
    return sanitize(tmp_path_factory.mktemp("values"), engine, "--", PYTHON, VALUES)


VALUE_WORDS = {
    "log_of_zero": ["infinity from log(0), stored to out_ptr", "; 1 element"],
    "log_of_negative": ["NaN from log(-1),"],
    "exp_overflow": ["infinity from overflow in exp(100)"],
    "rsqrt_of_zero": ["infinity from rsqrt(0),"],
    "division_by_zero": ["infinity from 3 / 0,"],
    "infinity_becomes_nan": ["inf", " * ", "0"],
    "two_causes": ["sqrt(-1), stored to root_ptr", "log(0), stored to log_ptr"],
    "discarded_before_and_after": ["NaN from log(-1),", "; 1 element"],
    "through_a_sum": ["NaN from sqrt(-1),"],
    "overflow_in_a_sum": ["overflow in", " + "],
    "through_a_scan": ["NaN from sqrt(-1),", f"; {256 - 77} elements"],
    "through_a_transpose": ["NaN from sqrt(-1),", "; 1 element"],
    "grows_in_a_loop": ["overflow in 1e+24 * 1e+24"],
    "overflow_in_a_dot": ["overflow in a dot", "; 1,024 elements"],
    "made_by_a_dot": ["in a dot", "; 32 elements"],
    "loaded_into_a_dot": ["NaN loaded from b_ptr, stored to out_ptr", "; 32 elements"],
    "made_before_a_dot": ["NaN from sqrt(-1),", "; 32 elements"],
    "in_bfloat16": ["NaN from sqrt(-1), stored to out_ptr (bfloat16"],
    "in_packed_float16": ["overflow in 60000 + 60000 in float16", "; 1 element"],
    "in_float64": ["NaN from 0 / 0, stored to out_ptr (float64"],
    "narrowed_from_float64": ["overflow in a cast of 1e+300 to float32"],
    "narrowed_by_the_store": ["overflow in a cast of 100000 to float16"],
    "loaded_as_float8": ["NaN loaded from x_ptr,"],
    "loaded_into_a_pipeline": ["NaN loaded from b_ptr,", "; 128 elements"],
    "narrowed_after_a_pipeline": ["overflow in a cast of 120254 to float16", "; 64 elements"],
    "loaded_into_a_running_maximum": ["NaN loaded from query_ptr,", "(2, 0, 0)"],
    "made_and_dropped_by_a_maximum": ["NaN from sqrt(-1),", "; 256 elements"],
    "loaded_before_one_is_made": ["NaN loaded from x_ptr,"],
    "attention_with_a_nan_in_a_query": ["NaN loaded from query_ptr,", "; 64 elements"],
    "norm_without_epsilon": ["NaN from", " * ", "; 256 elements"],
    "between_branching_functions": ["NaN from sin(inf),", "; 1 element"],
    "overflow_in_an_atomic": ["overflow in 3e+38 + 3e+38"],
    "made_in_a_noinline_callee": ["NaN from sqrt(-1),", "(2, 0, 0)"],
    "put_in_by_pytorch": ["NaN loaded from y_ptr, stored"],
}


@pytest.mark.parametrize("name", cases(VALUES, ["case"]))
def test_values(values, name):
    faults = check(values, VALUES, name, *VALUE_WORDS.get(name, ()))
    assert len(faults) == len(marked(VALUES, name)[1])


def test_a_loaded_nan_names_its_writer_unless_pytorch_wrote_since(values):
    check(values, VALUES, "from_kernel_to_kernel")
    records = [record for record in values.records if record["kernel"] in ("maker", "carrier")]
    writers = [[(one["writer_kernel"], one["writer_dispatch"]) for one in record["faults"]] for record in records]
    made, carried, unknown = records[2]["dispatch_id"], records[3]["dispatch_id"], (None, None)
    assert writers == [[], [], [unknown], [("maker", made)], [("carrier", carried)], [], [unknown]]
    assert f"loaded from x_ptr, which maker last wrote in dispatch {made}," in records[3]["faults"][0]["message"]
    since = [(one["clean_kernel"], one["clean_dispatch"]) for record in records for one in record["faults"]]
    assert since == [unknown, unknown, unknown, ("maker", records[5]["dispatch_id"])]


def test_a_graphs_faults_are_summed_over_its_replays(values):
    check(values, VALUES, "in_a_graph")
    records = [record for record in values.records if record["kernel"] == "replayed"]
    assert [(one["dispatch_count"], [fault["count"] for fault in one["faults"]]) for one in records] == [
        (1, []),
        (4, [3]),
    ]


@pytest.fixture(scope="module")
def unwritten(engine, tmp_path_factory):
    return sanitize(tmp_path_factory.mktemp("unwritten"), engine, "--uninitialized", "--", PYTHON, UNWRITTEN)


UNWRITTEN_WORDS = {
    "partly_written": ["read of x_ptr (float32, shape [256]) at elements 200 to 255, which nothing wrote; 56 accesses"],
    "last_half_unwritten": ["(bfloat16, shape [1024]) at element 1023,"],
    "unwritten_integers": ["(int64, shape [256]) at elements 0 to 255,"],
    "sum_that_was_never_zeroed": ["atomic on out_ptr"],
}


@pytest.mark.parametrize("name", cases(UNWRITTEN))
def test_unwritten_memory(unwritten, name):
    check(unwritten, UNWRITTEN, name, *UNWRITTEN_WORDS.get(name, ()))


STOPPING = """
CASES["discarded_nan"]()
try:
    try:
        CASES["second_nan"]()
    except Exception:
        print("swallowed")
    print("went on")
finally:
    CASES["half_overflow"]()
"""


def test_stop_at_fault_ends_the_program_at_its_launch(engine):
    done = laneprobe(*on(engine), "--stop-at-fault", "--", PYTHON, "-c", IMPORTING + STOPPING)
    assert done.returncode == 1 and "swallowed" not in done.stdout and "went on" not in done.stdout
    assert "Found 1 fault (1 nan)" in done.stdout and "measured 2 dispatches" in done.stdout
    frames = re.findall(r'File "(.*)", line (\d+)', done.stderr)
    launches = [(str(PLANTED), str(line_of(PLANTED, f'"{name}":'))) for name in ("second_nan", "half_overflow")]
    assert [frame for frame in frames if frame[0] != "<string>"] == launches
    assert f"StoppedAtFault: {PLANTED}:63:" in done.stderr and "an earlier launch had a fault" in done.stderr


IN_POOL = """
import multiprocessing

def work(name):
    CASES[name]()

with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.map_async(work, ["second_nan"]).get(120)
"""


def test_stop_at_fault_reaches_the_parent_of_a_pool():
    done = laneprobe("--engine", "emulator", "--stop-at-fault", "--", PYTHON, "-c", IMPORTING + IN_POOL)
    assert done.returncode == 1 and "Found 1 fault (1 nan)" in done.stdout
    assert f"laneprobe: a worker was stopped at a fault: {PLANTED}:63:" in done.stderr


def test_filters_narrow_what_is_checked_and_the_programs_status_wins(engine, tmp_path):
    names = ["second_nan", "second_nan", "empty_row", "half_overflow", "discarded_nan"]
    filters = "-k", "second|empty|half", "-d", "1", "--filter-x", "0", "--instrumentation-scope", "faults.py:60:75"
    program = IMPORTING + f"for name in {names}: CASES[name]()\nsys.exit(3)"
    done = sanitize(tmp_path, engine, *filters, "--", PYTHON, "-c", program)
    found = [(record["kernel"], [fault["line"] for fault in record["faults"]]) for record in done.records]
    assert (done.returncode, found) == (3, [("second_nan", [63]), ("empty_row", [])])


def test_the_suite_is_clean(engine, tmp_path):
    done = sanitize(tmp_path, engine, "--uninitialized", "--", PYTHON, SUITE)
    assert done.returncode == 0, done.stderr
    assert [(record["kernel"], record["faults"]) for record in done.records] == [(name, []) for name in SUITE_KERNELS]
    text = laneprobe("report", done.profile).stdout
    checked = text.partition("No faults found.\nChecked: ")[2].partition("\n")[0]
    assert "global bounds" in checked and ("shared-memory races" in checked) == (engine != "gpu")


def test_other_analyzers_count_the_same_beside_it(engine, tmp_path):
    def counts(*more, status):
        program = IMPORTING + "for name in ('empty_row', 'discarded_nan'): CASES[name]()"
        analyzers = "MemoryAnalysis", "Heatmap", "BasicBlockAnalysis", *more
        records = measure(tmp_path, analyzers, *on(engine), "--", PYTHON, "-c", program, status=status).records
        return (
            [record["accesses"] for record in records["MemoryAnalysis"]],
            [{one["name"]: one["bytes_read"] for one in record["tensors"]} for record in records["Heatmap"]],
            [[one["wave_visits"] for one in record["basic_blocks"]] for record in records["BasicBlockAnalysis"]],
            [len(record["faults"]) for record in records.get("Sanitize", ())],
        )

    assert counts("Sanitize", status=1) == (*counts(status=0)[:3], [1, 0])


CARD = {"LANEPROBE_EMULATED_CARD": "gfx942"}


@pytest.mark.triton
def test_the_amd_engine_names_each_planted_fault_and_nothing_else(tmp_path):
    program = IMPORTING + "for name, launch in CASES.items(): launch(); print(name, 'ok')"
    done = sanitize(tmp_path, "gpu", "--", PYTHON, "-c", program, env=CARD)
    assert done.returncode == 1 and {record["metadata"]["engine"] for record in done.records} == {"amd"}
    for name, words in PLANTED_WORDS.items():
        assert len(check(done, PLANTED, name, *words)) == bool(words), name


FIRST_ORIGINS = [
    "loaded_into_a_running_maximum", "made_and_dropped_by_a_maximum", "only_the_maximum_is_stored",
    "loaded_before_one_is_made", "made_before_another_is", "attention_with_a_nan_in_a_query",
]  # fmt: skip


def test_on_amd_the_first_origin_of_a_nan_wins(tmp_path):
    done = sanitize(tmp_path, "gpu", "--", PYTHON, VALUES, *FIRST_ORIGINS, env=CARD)
    for name in FIRST_ORIGINS:
        check(done, VALUES, name, *VALUE_WORDS.get(name, ()))


@pytest.mark.triton
def test_on_amd_results_keep_every_bit_and_other_analyzers_say_what_they_counted():
    command = "--engine", "gpu", "-a", "Sanitize", "-a", "MemoryAnalysis", "-d", "1", "--allow-unmeasured"
    done = laneprobe(*command, "--", PYTHON, PROGRAMS / "masked_products.py", env=CARD)
    names = "across_a_load", "across_a_store", "paired", "shared_product", "other_product", "bounds_only"
    assert (done.returncode, done.stdout.splitlines()[:6]) == (0, [f"{name} ok" for name in names]), done.stderr
    assert "measured 6 dispatches" in done.stdout and "without buffer operations, not of the stock code" in done.stdout


def test_on_amd_a_kernel_that_keeps_its_buffer_operations_is_checked(tmp_path):
    done = sanitize(
        tmp_path, "gpu", "-k", "paired|bounds_only", "--", PYTHON, PROGRAMS / "masked_products.py", "faulty", env=CARD
    )
    record, bounds_only = done.records
    assert [fault["message"].split(";")[0].split(", stored")[0] for fault in record["faults"]] == [
        "out-of-bounds read of y_ptr (bfloat16, shape [992]) at elements 992 to 996",
        "NaN loaded from x_ptr",
    ]
    assert all("one that wraps at 4 GiB may pass" in gap["reason"] for gap in record["not_measured"])
    assert record["not_measured"]
    (fault,) = bounds_only["faults"]
    assert fault["message"].startswith("out-of-bounds write") and "2040 to 2047" in fault["message"]
    # The LLVM of some Triton versions rounds this kernel the same with all the checks.
    unchecked = [gap for gap in bounds_only["not_measured"] if "NaN or infinity" in gap["reason"]]
    assert ("NaN or infinity" in (bounds_only["incomplete"] or "")) == bool(unchecked)
    assert len(unchecked) == 4 or not version("triton").startswith("3.9")
