"""Runs a native program as it is, and with every launch going through its helper."""

from support import laneprobe

from laneprobe import load


def with_and_without_plans(folder, *arguments, env=None, status=0, is_ordered=True):
    """The two finished processes, once their profiles have shown the same of every dispatch."""
    runs = []
    for plans in "10":
        saved, variables = folder / f"{plans}.laneprobe", (env or {}) | {"LANEPROBE_LAUNCH_PLANS": plans}
        runs.append(done := laneprobe("-o", saved, *arguments, env=variables))
        assert done.returncode == status, done.stdout[-3000:] + done.stderr[-6000:]
        done.profile = load(saved)
        done.result, done.round_trips = done.stdout.splitlines()[:2]
    planned, asked = ([described(run.profile, dispatch) for dispatch in run.profile.dispatches()] for run in runs)
    if not is_ordered:
        planned, asked = (sorted(repr(about[1:]) for about in run) for run in (planned, asked))
    assert planned == asked and runs[0].result == runs[1].result
    times = [dispatch.submitted_ns for dispatch in runs[0].profile.dispatches()]
    assert times == sorted(times)
    return runs


def described(profile, dispatch):
    about = dispatch.kernel.name, dispatch.grid, dispatch.analyzers, dispatch.note, dispatch.ranges
    faults = [(fault.message, fault.previous_dispatch) for fault in profile.faults(dispatch)]
    return dispatch.id, about, profile.site_counts(dispatch), faults, profile.checks(dispatch)
