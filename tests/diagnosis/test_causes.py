"""The causes that MemoryAnalysis finds beside its counts, and advice that is confirmed by compiling."""

import json
import re
from dataclasses import replace
from types import SimpleNamespace

import pytest
from support import PROGRAMS, PYTHON, analyse, complaints, line_of, measure, write_program

from laneprobe import load
from laneprobe.analyzers.performance import hint_wording, plain_causes
from laneprobe.analyzers.performance.confirmed import confirmed_advice
from laneprobe.cli.main import main
from laneprobe.frontends.triton.variants import searches
from laneprobe.frontends.triton.variants.recipe import CACHE_PART
from laneprobe.frontends.triton.variants.recipe_writer import RecipeWriter
from laneprobe.measurements.kernel_facts import KernelFacts
from laneprobe.measurements.variants import Hint, RecipeKey, Request
from laneprobe.profiles.records import Origin
from laneprobe.toolchain.cache import cache_home

NARROW = PROGRAMS / "narrow_accesses.py"
REASONS = {
    "bound": ("the mask's bound `n` is 65,528", "`n = n // 8 * 8`"),
    "odd_rows": ("`WIDTH` is 2,049", "`WIDTH` becomes 2,064"),
    "loaded": (f"line {line_of(NARROW, 'tl.load(starts_ptr')} loads", "`tl.multiple_of(..., 8)`"),
    "wrapped": ("the `%` at line", "`tl.max_contiguous(tl.multiple_of(..., 8), 8)`"),
    "sliced": ("`x_ptr` starts 2 bytes past", "starts at a multiple of 16 bytes"),
    "laid_out": ("The layout that Triton chose for the store", "Take `step` out of `do_not_specialize`"),
}
OTHERS = """
    import sys

    @triton.jit
    def normalize(x_ptr, out_ptr, BLOCK: tl.constexpr):
        x = tl.load(x_ptr + tl.arange(0, BLOCK))
        tl.store(out_ptr + tl.arange(0, BLOCK), x * tl.sum(x))

    @triton.jit
    def add_rows(x_ptr, out_ptr, rows):
        i = tl.arange(0, 256)
        tl.atomic_add(out_ptr + tl.program_id(0) % rows * 256 + i, tl.load(x_ptr + i), sem="relaxed")

    @triton.jit
    def copy(x_ptr, out_ptr, n):
        for start in range(tl.program_id(0) * 4096, n, tl.num_programs(0) * 4096):
            tl.store(out_ptr + start + tl.arange(0, 4096), tl.load(x_ptr + start + tl.arange(0, 4096)))

    @triton.jit
    def product(a_ptr, b_ptr, c_ptr, depth):
        i, total = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
        for start in range(0, depth, 64):
            a = tl.load(a_ptr + i[:, None] * depth + (start + i)[None, :])
            total += tl.dot(a, tl.load(b_ptr + (start + i)[:, None] * 64 + i[None, :]))
        tl.store(c_ptr + i[:, None] * 64 + i[None, :], total)

    x, out = torch.ones(2, 1 << 19, device="cuda")
    normalize[(1,)](x, out, 16384, num_warps=16, waves_per_eu=8)
    normalize[(1,)](x, out, 65536, num_warps=4, waves_per_eu=2)
    add_rows[(128,)](x, out, 1)
    add_rows[(128,)](x, out, 128)
    copy[(2,)](x, out, 1 << 19)
    for kpack in (1, 2):
        product[(1,)](x.half(), x.half(), out, 256, kpack=kpack)
"""


def test_each_reason_for_a_narrow_access_is_named_and_its_advice_works(tmp_path):
    done = analyse(tmp_path, "--target", "h100", "--", PYTHON, NARROW)
    assert [record["kernel"] for record in done.records] == list(REASONS) and not complaints(done)
    for record in done.records:
        (cause,), (reason, change) = record["causes"], REASONS[record["kernel"]]
        assert (cause["cause"], cause["tensor"]) == ("narrow", "x_ptr") and "2 bytes a lane where 16" in cause[
            "message"
        ]
        assert reason in cause["message"] and change in cause["advice"]
    for record in analyse(tmp_path, "--target", "h100", "--", PYTHON, NARROW, "fixed").records:
        widths = {access["isa_bytes"] for access in record["accesses"] if access["tensor"] == "x_ptr"}
        assert (record["causes"], widths) == ([], {16}), record["kernel"]


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    folder = tmp_path_factory.mktemp("causes")
    return measure(folder, ["MemoryAnalysis"], "--target", "gfx942", "--", PYTHON, write_program(folder, OTHERS))


def test_a_kernel_with_a_cause_is_not_called_clean(others, tmp_path, capsys):
    found = [[cause["cause"] for cause in record["causes"]] for record in others.records["MemoryAnalysis"]]
    assert found == [[], ["spills"], ["contention"], [], ["occupancy"], [], []]
    main(["report", str(others.profile)])
    assert re.search(r"\ncopy +1 +100% +- +\d+: occupancy\n", text := capsys.readouterr().out)
    assert re.search(
        r"Launch it with `num_warps=\d+`. Compiled with that, it takes \d+ registers and spills nothing", text
    )
    main(["report", str(others.profile), "-l", str(log := tmp_path / "log.sarif")])
    rules = [result["ruleId"] for result in json.loads(log.read_text())["runs"][0]["results"]]
    assert [rule for rule in rules if rule.startswith("slow-")] == ["slow-contention", "slow-spills", "slow-occupancy"]


def test_without_a_trace_the_samples_show_contention(others):
    with load(others.profile) as profile:
        launches = [
            launch for launch in plain_causes.busiest_launches(profile) if launch.dispatch.kernel.name == "add_rows"
        ]
        profile.measurement, profile.dispatches_with = lambda *_: None, lambda *_: []
        found = {
            launch.dispatch.id: [cause.cause for cause in plain_causes.plain_causes(launch)] for launch in launches
        }
    assert [found[number] for number in sorted(found)] == [["contention"], []]


def test_a_setting_is_named_only_if_the_conflicts_go(others):
    with load(others.profile) as profile:
        *_, plain, packed = profile.dispatches()
        (conflict,) = [access for access in profile.accesses(plain) if access.waste and access.site.made_by]
        assert not any(access.waste for access in profile.accesses(packed) if access.site.made_by)
        key, facts = (profile.kernel_record(plain, kind) for kind in (RecipeKey, KernelFacts))
    asked = Request((), ("conflict",), facts.resources, (conflict.site.place.frame.line,))
    unknown = RecipeKey("../" + key.digest)
    found, missing = searches.search([(key, asked), (unknown, asked)], cache_home() / CACHE_PART)
    assert [remedy.settings for remedy in found.remedies] == [{"kpack": 2}] and missing is None


def test_a_search_that_runs_out_of_time_confirms_nothing(others, monkeypatch):
    with load(others.profile) as profile:
        key, facts = (profile.kernel_record(profile.dispatch(1), kind) for kind in (RecipeKey, KernelFacts))
    monkeypatch.setattr(searches, "MOST_SECONDS", 0.01)
    assert searches.search([(key, Request((), ("occupancy",), facts.resources))], cache_home() / CACHE_PART) == [None]


@pytest.mark.parametrize(
    ("code", "ttir", "changes_grid"),
    [
        ("at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)", "", True),
        ("at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)", "tt.reduce", None),
        ("at = row * stride + tl.arange(0, BLOCK)", "", None),
        ("for start in tl.range(0, n, BLOCK):", "tt.reduce", False),
        ("for k in range(0, tl.cdiv(K, BLOCK)):", "tt.dot", False),
        ("for i in range(0, BLOCK):", "", None),
    ],
)
def test_a_block_size_is_varied_only_where_the_result_does_not_depend_on_it(code, ttir, changes_grid):
    writer = SimpleNamespace(_source=SimpleNamespace(fn=SimpleNamespace(src=code)), _ttir=ttir)
    assert RecipeWriter._changes_grid(writer, "BLOCK") is changes_grid


def test_the_author_of_a_model_gets_advice_on_the_model(others):
    with load(others.profile) as profile:
        launch = next(plain_causes.busiest_launches(profile))
        kernel = replace(launch.dispatch.kernel, origin=Origin((), ()))
        launch = replace(launch, dispatch=replace(launch.dispatch, kernel=kernel))
        assert "max-autotune" in confirmed_advice(launch, "spills", "Raise num_warps.")
    (padding,) = hint_wording.changes([Hint("pad", "", 50257, 16)], kernel)
    assert "model's dimension" in padding and "50,272" in padding
    assert hint_wording.changes([Hint("pad", "", 50257, 16), Hint("loaded", "", 0, 8)], kernel) == []
