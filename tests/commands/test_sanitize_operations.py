"""Sanitize on PyTorch's own operations, on the emulator and on a GPU. The program runs once for all its cases."""

import json
import re

import pytest
from support import PROGRAMS, PYTHON, laneprobe, line_of

PROGRAM = PROGRAMS / "operation_values.py"
LINES = PROGRAM.read_text().splitlines()
CLEAN = """
import torch
torch.manual_seed(0)
model = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).cuda()
optimizer = torch.optim.AdamW(model.parameters())
mask = torch.nn.Transformer.generate_square_subsequent_mask(8, device="cuda")
for _ in range(2):
    (loss := model(torch.randn(2, 8, 16, device="cuda"), mask).square().mean()).backward()
    optimizer.step(), optimizer.zero_grad()
print("result", loss.item().hex(), torch.rand(1, device="cuda").item().hex())
"""


@pytest.fixture(scope="module", params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def engine(request):
    return request.param


@pytest.fixture(scope="module")
def run(engine, tmp_path_factory):
    report = tmp_path_factory.mktemp("operations") / "report.jsonl"
    profile = report.with_suffix(".laneprobe")
    done = laneprobe("--engine", engine, "-a", "Sanitize", "-l", report, "-o", profile, "--", PYTHON, PROGRAM)
    done.profile = profile
    done.records = [json.loads(line) for line in report.read_text().splitlines()]
    done.faults = {fault["line"]: fault for record in done.records for fault in record["faults"]}
    return done


def fault_in(run, case):
    start = LINES.index(f"def {case}():") + 1
    return run.faults[next(number for number, text in enumerate(LINES[start:], start + 1) if "# fault:" in text)]


def test_the_marked_lines_are_reported_and_no_others(run, engine):
    assert run.returncode == 1 and " failed" not in run.stdout, run.stderr
    ran, expected = set(run.stdout.split()) | {"root"}, set()
    for number, text in enumerate(LINES, 1):
        if function := re.match(r"def (\w+)", text):
            has_run = function[1] in ran
        expected |= {(number, kind) for kind in re.findall(r"# fault: (\S+)$", text) if has_run}
    faults = [fault for record in run.records for fault in record["faults"]]
    assert len(expected) > 30 and {fault["source_file"] for fault in faults} == {str(PROGRAM)}
    assert {(fault["line"], fault["kind"]) for fault in faults} == expected


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("passed_on_to_the_loss", "NaN from aten.log of self (float32, shape [4, 8]); 16 elements of the result"),
        ("one_element_of_a_large_tensor", "1 element of the result (float32, shape [301, 1001]), at [300, 1000]"),
        ("in_place_in_a_column", "1 element of self (float32, shape [4]), at [2]"),
        ("in_place_in_some_columns", "1 element of self (float32, shape [4, 2, 8]), at [2, 0, 1]"),
        ("product_overflows", "aten.matmul of self (float16, shape [8, 64]) and other (float16, shape [64, 8])"),
        ("row_is_all_masked", "aten.softmax of self (float32, shape [4, 4], holding -inf)"),
        ("beside_a_constant_in_a_foreach", "2 elements of self[11]"),
        ("in_the_backward_pass", "infinity from aten.div in the backward pass (SqrtBackward0)"),
        ("from_the_host", "NaN passed on by aten.mul, from self (float32, shape [2])"),
    ],
)
def test_the_message_names_the_operation_and_its_tensors(run, case, words):
    assert words in fault_in(run, case)["message"]


def test_a_fault_has_its_other_lines_and_its_range(run):
    assert fault_in(run, "in_a_library_function")["inlined_from"][0]["source_file"].endswith("nn/functional.py")
    assert [place["line"] for place in fault_in(run, "passed_on_by_kernels")["related"]] == [
        line_of(PROGRAM, "tl.load(x_ptr + tl.arange(0, 64)) * 2")
    ]
    forward = fault_in(run, "in_a_backward_function_of_the_programs")["related"][0]
    assert forward["line"] == line_of(PROGRAM, "Wrong.apply(")
    in_range = laneprobe("report", run.profile, "--range", "never_read").stdout
    assert "Found 1 fault" in in_range and f":{fault_in(run, 'never_read')['line']}:5: nan in aten.sqrt" in in_range


def test_a_clean_model_with_no_kernel_passes_and_keeps_its_results(engine):
    checked = laneprobe("--engine", engine, "-a", "Sanitize", "--", PYTHON, "-c", CLEAN)
    assert checked.returncode == 0 and "No faults found" in checked.stdout, checked.stdout + checked.stderr
    timed = laneprobe("--engine", engine, "--", PYTHON, "-c", CLEAN)
    assert re.findall("result .*", checked.stdout) == re.findall("result .*", timed.stdout) != []


def test_the_program_stops_where_the_nan_proves_to_matter(engine):
    program = "import torch\ny = (-torch.ones(4, device='cuda')).log()\ny.sum().item()\nprint('went on')"
    done = laneprobe("--engine", engine, "--stop-at-fault", "--", PYTHON, "-c", program)
    assert done.returncode == 1 and "went on" not in done.stdout
    assert re.search(
        r"line 3, in <module>\n(.*\n)*laneprobe.StoppedAtFault: <string>:2:\d+: NaN from aten.log", done.stderr
    )


def test_with_no_compiler_an_eager_program_is_not_cleared(tmp_path):
    variables = {"CC": "false", "LANEPROBE_CACHE_DIR": str(tmp_path)}
    done = laneprobe("--engine", "emulator", "-a", "Sanitize", "--", PYTHON, "-c", "import torch", env=variables)
    assert done.returncode == 1 and "operations were not checked: it needs a C++ compiler" in done.stderr
