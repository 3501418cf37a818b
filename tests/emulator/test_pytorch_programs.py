"""Programs that use more of PyTorch and Triton than tensors and `triton.jit`, through the real command."""

import pytest
from support import PROGRAMS, PYTHON, analyse, laneprobe, line_of, measure, total


def test_training_code_works(tmp_path):
    program = PROGRAMS / "trains.py"
    done = analyse(tmp_path, "--engine", "emulator", "--", PYTHON, program, env={"GLOO_SOCKET_IFNAME": "lo"})
    parts = "custom_operators mixed_precision operators_of_cards random_state accelerator memory_statistics"
    parts += " collectives"
    assert [line for line in done.stdout.splitlines() if line.isidentifier()] == parts.split(), done.stderr
    # Six launches in custom operators and one under autocast, each on 36 floats.
    assert [total([record], "bytes_used", access_type="read") for record in done.records] == [36 * 4] * 7


def test_kernels_of_torch_compile_are_measured_and_stay_out_of_its_cache(tmp_path):
    program, users_cache = PROGRAMS / "compiled_model.py", tmp_path / "inductor"
    done = measure(
        tmp_path, ["MemoryAnalysis"], "--target", "gfx942", "--", PYTHON, program,
        env={"TORCHINDUCTOR_CACHE_DIR": str(users_cache)},
    )  # fmt: skip
    own, *generated = done.records["MemoryAnalysis"]
    origins = [record["metadata"]["origin"] for record in generated if record["kernel"] != "double"]
    assert own["kernel"] == "double" and own["metadata"]["origin"] is None
    forward, backward = (
        next(origin for origin in origins if f"aten.{name}" in origin["operations"])
        for name in ("native_layer_norm", "native_layer_norm_backward")
    )
    assert forward["lines"][0] == backward["lines"][0] == f"{program}:{line_of(program, 'the last line')}"
    assert sum("aten.div" in origin["operations"] for origin in origins) == 1
    assert done.stdout.startswith("laneprobe-gfx942-") and not list(users_cache.rglob("*.*"))
    assert "torch.compile's kernels may differ from a GPU's" in laneprobe("report", done.profile).stdout


def test_replays_of_graphs_and_overridden_operators_are_measured(tmp_path):
    done = analyse(tmp_path, "--engine", "emulator", "--", PYTHON, PROGRAMS / "replayed.py")
    # The second part has a warm-up, the plain model and a replay. The third has a call and a replay.
    assert [record["metadata"]["grid"][0] for record in done.records] == [1, 1, 1, 2, 2, 2, 3, 3]


def test_half_precision_operations_sum_in_float32(tmp_path):
    done = analyse(tmp_path, "--engine", "emulator", "--", PYTHON, PROGRAMS / "half_precision.py")
    assert done.stdout == "48 operations\n"


@pytest.mark.triton
def test_a_gluon_kernel_is_measured(tmp_path):
    program = PROGRAMS / "gluon_product.py"
    done = analyse(tmp_path, "--engine", "emulator", "--", PYTHON, program)
    assert done.stdout == "True\n"
    assert total(done.records, "bytes_used", line=line_of(program, "buffer_load(")) == 64 * 64 * 2
    # Rows of 128 bytes with no swizzle all start in the same bank.
    assert total(done.records, "bank_conflicts", line=line_of(program, "staged.load(")) > 0
