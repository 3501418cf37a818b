"""A finding in sentences: what is wrong, whether it matters, and what to change."""

from collections.abc import Iterator

from laneprobe.profiles.findings import Finding
from laneprobe.reports.section import Fields
from laneprobe.reports.wording import counted

_ABSORBERS = {"neighbours": "Neighbouring instructions", "loop": "The next trips of the loop"}


def answers(finding: Finding) -> Fields:
    return {
        "weight": "absorbed" if finding.absorbed else "minor" if finding.is_minor else "major",
        "wrong": [" ".join(_wrong(finding))],
        "matters": [" ".join(_matters(finding))],
        "change": list(_change(finding)),
    }


def _cost(count: int, finding: Finding) -> str:
    if finding.access.site.memory_space == "lds":
        return counted(count, "bank pass", "bank passes")
    return counted(count, "sector" if finding.kernel.engine == "nvidia" else "cache line")


def _wrong(finding: Finding) -> Iterator[str]:
    access = finding.access
    what = {"read": "read of", "write": "write to"}.get(access.site.access_type, "atomic on")
    memory = finding.tensor or ("shared memory" if access.site.memory_space == "lds" else "global memory")
    if finding.pattern:
        yield f"This {what} {memory}: {finding.pattern.text}."
    if access.waste:
        subject = "It" if finding.pattern else f"This {what} {memory}"
        yield f"{subject} takes {_cost(access.used, finding)} where {access.ideal:,} would do."
    if access.misaligned:
        yield f"It is misaligned in {counted(access.misaligned, 'execution')}, which stall and count no conflict."
    if finding.made_by:
        yield f"The compiler made it for a {finding.made_by}."


def _matters(finding: Finding) -> Iterator[str]:
    if finding.absorbed_by:
        yield f"Probably not. {_ABSORBERS[finding.absorbed_by]} use the rest of the same lines."
    else:
        yield "Little." if finding.is_minor else "Yes."
    traffic = "bank passes" if finding.access.site.memory_space == "lds" else "global traffic"
    yield f"It is {finding.share:.1%} of the kernel's {traffic}, and its waste is {finding.wasted_share:.1%}."


def _change(finding: Finding) -> Iterator[str]:
    for advice in finding.advice:
        assert finding.sample
        yield f"{advice.text} The worst access then takes {_cost(advice.used, finding)}, not {finding.sample.used:,}."
    if finding.advice:
        return
    if finding.absorbed:
        yield "Nothing, unless a timing says otherwise."
    elif finding.sample:
        yield "laneprobe found no change that its cost model confirms."
    else:
        yield "The profile has no sample of this access, so there is no advice. Run the program again for one."
