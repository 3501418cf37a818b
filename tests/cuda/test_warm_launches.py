"""Later launches of a CUDA program need no helper, and give the profile that they would with it."""

import pytest
from nvcc import PROGRAMS, built
from same_with_plans import with_and_without_plans
from support import analyse, line_of

WARM = PROGRAMS / "warm.cu"


def also_on_a_gpu(name, usual, other):
    """The simulated GPU is slow, so it takes only the usual value."""
    on_gpu = [pytest.param("real", value, marks=pytest.mark.gpu) for value in (usual, other)]
    return pytest.mark.parametrize(("card", name), [("simulated", usual), *on_gpu], indirect=["card"])


@pytest.fixture
def run(card, tmp_path):
    def run(*flags, status=0, **variables):
        command = *flags, "--", *card.command(WARM)
        return with_and_without_plans(tmp_path, *command, env=card.variables | variables, status=status)

    return run


def test_each_shape_of_block_has_its_own_counts(card, tmp_path):
    command, variables = card.command(PROGRAMS / "block_shapes.cu"), card.variables | {"LANEPROBE_PROBE_ALL": "1"}
    records = analyse(tmp_path, "--", *command, env=variables).records
    assert [record["accesses"][0]["cache_lines_used"] for record in records] == [4, 4, 4, 8, 16] * 4


@also_on_a_gpu("probes_all", "0", "1")
def test_counts_need_no_round_trip_and_survive_a_crash(run, probes_all):
    planned, asked = run("-a", "MemoryAnalysis", LANEPROBE_PROBE_ALL=probes_all, ABORTS="1", status=-6)
    assert (planned.round_trips, asked.round_trips) == ("0", "48")
    assert sum(dispatch.measured for dispatch in planned.profile.dispatches()) == 87
    assert list(planned.profile.dispatches())[-4].ranges == ("round 11",)


@also_on_a_gpu("more", [], ["MemoryAnalysis"])
def test_checks_need_no_round_trip_and_name_a_warm_launchs_faults(run, more):
    planned, _ = run("-a", "Sanitize", *more, FAULTY="1", status=1)
    found = [(fault.kind, fault.place.frame.line) for fault in planned.profile.faults()]
    assert {(kind, line_of(WARM, f"fault: {kind}")) for kind in ("nan", "out-of-bounds")} <= {*found}
    assert all(fault.first_dispatch > 3 + 7 * 9 for fault in planned.profile.faults())
    assert planned.round_trips == "0" and any(fault.previous_dispatch for fault in planned.profile.faults())


@pytest.mark.gpu
@pytest.mark.parametrize("analyzer", ["MemoryAnalysis", "Sanitize"])
def test_each_kind_of_launch_has_a_plan_on_each_thread_and_after_a_reset(tmp_path, analyzer):
    command = "-a", analyzer, "--", built("warm_kinds.cu"), "40"
    planned, asked = with_and_without_plans(tmp_path, *command, is_ordered=False)
    assert sum(dispatch.measured for dispatch in planned.profile.dispatches()) == 1040
    assert int(planned.round_trips) < 260 and int(asked.round_trips) > 1040


def test_performance_and_filters_choose_the_same_launches(run):
    runs = run("-a", "Performance", "--kernels", "scatter|halve", "--dispatches", "1-20,23-", ROUNDS="60")
    planned, asked = (
        [(shape.dispatch_id, shape.count, shape.timed_count) for shape in run.profile.shape_launches()] for run in runs
    )
    assert planned == asked and sum(count for _, count, _ in planned) == 116 and runs[0].round_trips == "0"
