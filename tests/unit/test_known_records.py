"""Launches that are recorded as having the results of earlier ones."""

from made_profiles import GRID, MadeRun

from laneprobe import load
from laneprobe.measurements.checks import Check
from laneprobe.measurements.counters import Counts
from laneprobe.measurements.results import Results
from laneprobe.profiles.shards import UNFINISHED


def test_a_launch_gets_the_results_of_an_earlier_one_whenever_those_arrive(tmp_path):
    run = MadeRun(tmp_path, ("MemoryAnalysis", "Sanitize"), "h100")
    recorder, kernel = run.recorder, run.kernel("k")
    first = run.launch(kernel, [("ld.global.b32", range(0, 4096, 128))], checks=[Check("bounds")])
    late, copy, chained, lost, unfinished = (recorder.dispatch(kernel, (size, 1, 1)) for size in range(2, 7))
    known = {recorder.again(earlier): earlier for earlier in (first, late, copy, lost, unfinished) * 1000}
    recorder.ranges(in_range := min(known), ("step",))
    recorder.same_results([(chained, copy)])
    recorder.same_results([(copy, first)])
    recorder.results(late, run.analyzers, Results({0: Counts(1, 4, 4, 128, 0)}))
    recorder.withdraw(lost, "no memory")
    faulty = recorder.again(first)
    recorder.results(faulty, run.analyzers, Results(partial="a fault", checks=[Check("values")]))
    with load(run.finish()) as profile:

        def facts(number):
            dispatch = profile.dispatch(number)
            checks = [use.name for use in profile.checks(dispatch) if use.is_whole]
            return dispatch.grid, [access.used for access in profile.accesses(dispatch)], checks, dispatch.note

        assert len(list(profile.dispatches())) == 7 + len(known)
        assert facts(first) == (GRID, [32], ["bounds"], None) and facts(late)[:2] == ((2, 1, 1), [4])
        assert facts(first)[1:] == facts(copy)[1:] == facts(chained)[1:]
        assert facts(faulty) == (GRID, [32], ["values"], "a fault")
        assert (facts(lost)[-1], facts(unfinished)[-1]) == ("no memory", UNFINISHED)
        assert all(facts(number) == facts(known[number]) for number in list(known)[::499])
        assert [dispatch.id for dispatch in profile.dispatches() if dispatch.ranges] == [in_range]
