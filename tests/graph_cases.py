"""What `graphs.cu` must give, with either vendor, on the emulator and on a GPU."""

from collections import Counter

from nvcc import PROGRAMS, short
from support import laneprobe, line_of, measure, total

import laneprobe as api

SOURCE = PROGRAMS / "graphs.cu"
REPLAYS = {
    "capture": {"add": 3, "scale": 3, "gather": 3},
    "build": {"add": 1, "scale": 2},
    "updates": {"add": 4, "scale": 7},
    "allocations": {"add": 2},
    "overlapping": {"add": 1, "scale": 1},
    "waiting": {},
    "refusals": {},
}


def check_replays(folder, program, *flags, is_gpu=False, env=None, parts=tuple(REPLAYS)):
    """On a GPU, the graph that allocates is listed instead."""
    done = measure(folder, ["MemoryAnalysis", "Performance"], *flags, "--", program, *parts, env=env or {})
    assert done.stdout == "".join(f"{part} " for part in parts)
    wanted = sum(map(Counter, REPLAYS.values()), Counter()) - Counter(REPLAYS["allocations"] if is_gpu else {})
    counted = done.records["MemoryAnalysis"]
    assert Counter(short(record["kernel"]) for record in counted) == wanted
    assert total(counted, "cache_lines_used", line=line_of(SOURCE, "// strided"), access_type="read") == 3 * 64
    analysed = Counter()
    for record in done.records["Performance"]:
        analysed[short(record["kernel"])] += record["dispatch_count"]
    assert analysed == wanted
    with api.load(done.profile) as profile:
        left = [(short(launch.kernel.name), launch.note) for launch in profile.dispatches() if not launch.measured]
    assert all("graph" in name + note and "allocates or frees" in note for name, note in left), left
    assert [name for name, _ in left].count("add") == 2 * is_gpu


def check_sanitize(folder, program, *flags, env=None):
    """The bounds of a replay are those of its arguments since the last update."""
    saved = folder / "checked.laneprobe"
    done = laneprobe("-a", "Sanitize", "-o", saved, *flags, "--", program, "capture", "overrun", env=env or {})
    assert done.stdout.startswith("capture overrun "), done.stdout + done.stderr
    with api.load(saved) as profile:
        launches, (fault,) = list(profile.dispatches()), profile.faults()
        assert all(launch.measured for launch in launches) and len(launches) == 11
        assert (fault.kind, fault.first_dispatch) == ("out-of-bounds", launches[-1].id)
