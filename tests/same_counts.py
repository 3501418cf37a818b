"""Runs a program as it is, and with all probes in every launch."""

from support import analyse

from laneprobe import load


def with_and_without_knowing(folder, *command, env=None):
    """The two finished processes, once their profiles have shown the same counts for every dispatch."""
    runs = []
    for probes_all in "01":
        saved, variables = folder / f"{probes_all}.laneprobe", (env or {}) | {"LANEPROBE_PROBE_ALL": probes_all}
        runs.append(done := analyse(folder, "-o", saved, *command, env=variables))
        done.profile = load(saved)
    known, probed = (
        list(map(described, [run.profile] * len(own), own)) for run in runs for own in [list(run.profile.dispatches())]
    )
    assert known == probed and any(counts for *_, counts in known)
    return runs


def described(profile, dispatch):
    return dispatch.kernel.name, dispatch.grid, dispatch.count, dispatch.note, profile.site_counts(dispatch)
