"""The notes on dispatches that readers tell apart. Saved profiles hold these words, so they must stay."""

import re

RANGE_FLAG, START_PAUSED_FLAG = "--range", "--start-paused"

OTHER_NAME = "its name does not match --kernels"
EMPTY_GRID = "its grid is empty"
OTHER_BLOCKS = "no block of its grid passes --filter-x, --filter-y and --filter-z"
NOT_FIRST = "left out by --dispatches 1"
NOT_LISTED = "left out by the list of --dispatches"
NOT_DRAWN = "left out by --dispatches random"
OUT_OF_SCOPE = "the instrumentation scope matches nothing in it"
EXCLUDED = "its library is excluded by --library-filter"
OUTSIDE_RANGE = f"it was in no range that matches {RANGE_FLAG}"
PAUSED = "the program had paused capture"
NEVER_RESUMED = f"{START_PAUSED_FLAG} was given, and the program had not resumed capture"
NEVER_REPLAYED = "it was captured into a CUDA graph that was never replayed"
BY_CHOICE = frozenset((
    OTHER_NAME, EMPTY_GRID, OTHER_BLOCKS, NOT_FIRST, NOT_DRAWN, OUT_OF_SCOPE, EXCLUDED, OUTSIDE_RANGE, PAUSED,
    NEVER_RESUMED, NEVER_REPLAYED, NOT_LISTED,
))  # fmt: skip
"""The user's own filters left the launch out, or it did nothing."""

NOT_RUN, RESULTS_LOST = "it did not run: {}", "its results were lost: {}"
MAY_NOT_HAVE_RUN = "its counts are those of an earlier launch, and it may not have run, as the GPU had a fault"
NOT_IN_GRAPHS = "it was captured into a CUDA graph, whose replays only MemoryAnalysis and Sanitize measure"
ONLY_IN_GRAPHS = "it had not run with this shape before a CUDA graph captured it, and replays are only timed"
IN_HIP_GRAPH = "it was captured into a HIP graph, whose replays are not measured on AMD cards"
OTHER_CODE = "beside Sanitize, the counts are those of code compiled without buffer operations, not of the stock code"
SPLIT_WARP = "a probe made a divergent warp wait, so it may have gone on in parts, each counted as a wave"
EXACT_SAMPLE = "these are all that pass the filters, so counts are exact"
NOT_SCALED = "not scaled, and of the sample alone"
OF_THE_STACK = re.compile(r"scratch|local memory")
"""The reasons of the gaps that Performance fills, as it counts those accesses from the machine code."""
NOT_IN = {
    "global": re.compile(r"^(Sanitize|scratch|local memory|barrier objects)|\b(shared|LDS)\b"),
    "lds": re.compile(r"^(Sanitize|scratch|local memory)"),
}
"""For each memory space, the reasons of the gaps that are elsewhere."""
_SAMPLED = re.compile(r"sampled [\d,]+ of [\d,]+ blocks")


def sampled(size: int, blocks: int) -> str:
    """How the note of a launch starts that ran only a sample of its blocks, and ran that to its end."""
    return f"sampled {size:,} of {blocks:,} blocks"


def is_still_whole(note: str) -> bool:
    """Whether a measured launch's counts and faults lack nothing, or only what the user chose to leave out."""
    harmless = NOT_IN_GRAPHS, OTHER_CODE, EXACT_SAMPLE, NOT_SCALED
    return all(part.startswith(harmless) or _SAMPLED.match(part) for part in note.split("; ") if part)


def is_sample(note: str) -> bool:
    """Whether some blocks of a measured launch passed the filters and did not run."""
    return bool(_SAMPLED.search(note)) and EXACT_SAMPLE not in note


def changed_source(file: str, is_kept: bool) -> str:
    """The note on a source file that has changed. Its text is kept only where the change is not certain."""
    if is_kept:
        return f"{file} is newer than its binary, so the text shown may not be that of the lines measured; build again"
    return f"{file} no longer matches its binary, so its text is not shown and line numbers are old; build again"
