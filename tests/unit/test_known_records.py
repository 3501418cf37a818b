"""Launches that are recorded as having the results of earlier ones."""

from concurrent.futures import ThreadPoolExecutor

from made_profiles import GRID, MadeRun

from laneprobe import load
from laneprobe.measurements.checks import Check
from laneprobe.measurements.counters import Counts
from laneprobe.measurements.results import KnownCounts, Results
from laneprobe.notes import MAY_NOT_HAVE_RUN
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
    faulty = recorder.again(first), recorder.dispatch(kernel, GRID)
    recorder.same_results([(faulty[1], first)])
    for dispatch in faulty:
        recorder.results(dispatch, run.analyzers, Results(partial="a fault", checks=[Check("values")]))
    with load(run.finish()) as profile:

        def facts(number):
            dispatch = profile.dispatch(number)
            checks = [use.name for use in profile.checks(dispatch) if use.is_whole]
            return dispatch.grid, [access.used for access in profile.accesses(dispatch)], checks, dispatch.note

        assert len(list(profile.dispatches())) == 8 + len(known)
        assert facts(first) == (GRID, [32], ["bounds"], None) and facts(late)[:2] == ((2, 1, 1), [4])
        assert facts(first)[1:] == facts(copy)[1:] == facts(chained)[1:]
        assert facts(faulty[0]) == facts(faulty[1]) == (GRID, [32], ["values"], "a fault")
        assert (facts(lost)[-1], facts(unfinished)[-1]) == ("no memory", UNFINISHED)
        assert all(facts(number) == facts(known[number]) for number in list(known)[::499])
        assert [dispatch.id for dispatch in profile.dispatches() if dispatch.ranges] == [in_range]


def test_a_launch_with_some_probes_takes_its_other_counts_from_the_first_at_every_replay(tmp_path):
    run = MadeRun(tmp_path, ("MemoryAnalysis",), "h100")
    recorder, kernel = run.recorder, run.kernel("k")
    first = run.launch(kernel, [("ld.global.b32", range(0, 4096, 128)), ("ld.global.b32", range(0, 128, 4))])
    lost, idle, replayed, orphan = (recorder.dispatch(kernel, GRID) for _ in range(4))
    recorder.results(idle, run.analyzers, Results({}, known=KnownCounts(first, (1,))))
    recorder.results(replayed, run.analyzers, Results({1: Counts(3, 7, 7, 224, 0)}, known=KnownCounts(first, (1,))), 3)
    recorder.results(orphan, run.analyzers, Results({}, known=KnownCounts(lost, (1,))))
    with load(run.finish()) as profile:
        used = [
            {site: counts[1] for site, counts in profile.site_counts(profile.dispatch(number)).items()}
            for number in (first, idle, replayed, orphan)
        ]
        assert used == [{0: 32, 1: 4}, {0: 32}, {0: 96, 1: 7}, {}] and profile.dispatch(orphan).note == UNFINISHED


def test_after_a_fault_on_the_gpu_launches_that_sent_nothing_back_may_not_have_run(tmp_path):
    run = MadeRun(tmp_path, ("MemoryAnalysis",), "h100")
    recorder, kernel = run.recorder, run.kernel("k")
    first = run.launch(kernel, [("ld.global.b32", range(0, 128, 4))])
    recorder.again(first)
    arrived, queued, _ = (recorder.dispatch(kernel, GRID) for _ in range(3))
    recorder.same_results([(queued, first)], have_run=False)
    recorder.again(first)
    recorder.gpu_fault()
    recorder.same_results([(arrived, first)])
    with load(run.finish()) as profile:
        notes = [dispatch.note for dispatch in profile.dispatches()]
        assert notes == [None, None, None, MAY_NOT_HAVE_RUN, UNFINISHED, MAY_NOT_HAVE_RUN]


def test_threads_record_known_launches_side_by_side_and_lose_none(tmp_path):
    run = MadeRun(tmp_path, target="h100")
    again = run.recorder.follower(first := run.launch(run.kernel("k"), [("ld.global.b32", range(0, 128, 4))]))
    with ThreadPoolExecutor(4) as pool:
        numbers = {number for own in pool.map(lambda _: [again() for _ in range(5000)], range(4)) for number in own}
    with load(run.finish()) as profile:
        assert len(numbers - {0, first}) == 20_000 and [*profile.measured_dispatches().values()] == [20_001]
