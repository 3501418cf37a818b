"""SARIF 2.1.0, for code review: each finding of Performance and MemoryAnalysis, and each fault, at its line."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import quote

from laneprobe.errors import printable
from laneprobe.profiles import fault_lines, names
from laneprobe.profiles.fault_kinds import KINDS
from laneprobe.profiles.findings import by_line
from laneprobe.profiles.reader import Profile
from laneprobe.profiles.records import Kernel, Place, SourceFrame
from laneprobe.reports import checks, sanitize, verdicts
from laneprobe.reports.completeness import why_incomplete
from laneprobe.reports.other_kernels import all_not_measured
from laneprobe.reports.text import opening
from laneprobe.reports.wording import title

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_ROOT = "SRCROOT"
_RULES = {
    "excess-cache-lines": "A wave touches more cache lines than its bytes need.",
    "bank-conflicts": "Lanes of a wave collide on a bank of shared memory, or are misaligned in it.",
    "slow-strided": "Lanes read or write far apart, so most of the fetched bytes go unused.",
    "slow-scattered": "Loaded indices scatter an access over more memory than the caches hold.",
    "slow-misaligned": "An access starts within a cache line, and so touches one more.",
    "slow-conflict": "Bank conflicts in shared memory cost time.",
    "slow-narrow": "An access moves fewer bytes for each lane than it could.",
    "slow-reuse": "The same bytes come from DRAM or the L2 more than once.",
    "slow-spills": "Registers are spilled to memory.",
    "slow-occupancy": "Too few waves are resident to hide latency.",
    "slow-contention": "Atomics queue on a few addresses.",
    **KINDS,
}

Json = dict[str, Any]


def write_sarif(profile: Profile, analyzers: Sequence[str], out: TextIO, version: str) -> None:
    log = _SarifLog(profile)
    results = [*(log.faults() if names.SANITIZE in analyzers else ())]
    results += log.findings() if names.MEMORY_ANALYSIS in analyzers else ()
    # Performance has the same causes, with their speed-ups.
    results += log.causes() if names.MEMORY_ANALYSIS in analyzers and names.PERFORMANCE not in analyzers else ()
    results += log.performance_findings() if names.PERFORMANCE in analyzers else ()
    rules = [{"id": name, "shortDescription": {"text": text}} for name, text in _RULES.items()]
    notes = [("note", line) for line in opening(profile) if line]
    notes += [("note", line) for line in sanitize.coverage(profile)] if names.SANITIZE in analyzers else ()
    notes += [("warning", f"Not measured: {line}") for line in all_not_measured(profile)]
    reasons = why_incomplete(profile, analyzers)
    notes += [("error", f"The results are incomplete: {reason}") for reason in reasons[:1]]
    invocation = {
        "executionSuccessful": not (profile.exit_status or profile.failures or reasons),
        "toolExecutionNotifications": [{"level": level, "message": _message([line])} for level, line in notes],
    }
    run: Json = {
        "tool": {"driver": {"name": "laneprobe", "version": version, "rules": rules}},
        "invocations": [invocation],
        "originalUriBaseIds": {_ROOT: {"uri": log.root.as_uri().rstrip("/") + "/"}},
        "columnKind": "unicodeCodePoints",
        "results": results,
    }
    if names.SANITIZE in analyzers:
        run["properties"] = {
            "checks": checks.fields(profile),
            "ignoredFaults": len(fault_lines.by_line(profile.ignored_faults())),
        }
    print(json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=1), file=out)


def _message(lines: Iterable[str]) -> Json:
    """A message, escaped: SARIF reads `{0}` as a placeholder and `[text](target)` as a link, even in plain text."""
    text = "\n".join(map(printable, lines))
    return {"text": text.replace("{", "{{").replace("}", "}}").replace("](", "] (")}


class _SarifLog:
    """Makes SARIF results of a profile's findings and faults."""

    def __init__(self, profile: Profile) -> None:
        self._profile, here = profile, Path.cwd()
        # Review tools match paths from the top of the repository.
        self.root = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)

    def findings(self) -> Iterator[Json]:
        """One result for each line: the worst of its accesses and specializations speaks for all."""
        for finding, *others in by_line(self._profile.findings()):
            site, problem = finding.access.site, verdicts.problem(finding)
            lines = [f"{problem[0].upper()}{problem[1:]}, in {title(finding.kernel)}.", *verdicts.maker(finding)]
            lines += [f"Cost: {'; '.join(verdicts.costs(finding.access))}.", f"Impact: {verdicts.impact(finding)}."]
            lines += [*verdicts.doubt(finding.access), *verdicts.fixes(finding), *verdicts.without_fix(finding)]
            lines += [f"Also: {text.rstrip('.')}." for text in verdicts.on_same_line(finding, others)]
            rule = "bank-conflicts" if site.memory_space == "lds" else "excess-cache-lines"
            level = "note" if finding.is_minor else "warning"
            facts = {"pattern": finding.pattern and finding.pattern.kind, "tensor": finding.tensor}
            counts = {"used": finding.access.used, "needed": finding.access.ideal, "absorbed": finding.absorbed}
            result = self._result(
                rule, level, lines, finding.kernel, finding.kernel.authors_place(site.place), site.access_type
            )
            yield result | {"properties": facts | counts}

    def causes(self) -> Iterator[Json]:
        for cause in self._profile.causes():
            lines = [f"{cause.cause} in {title(cause.kernel)}: {cause.message}", *filter(None, [cause.advice])]
            result = self._result(f"slow-{cause.cause}", "warning", lines, cause.kernel, cause.place, "")
            yield result | {"properties": {"tensor": cause.tensor}}

    def performance_findings(self) -> Iterator[Json]:
        """One result for each line and cause that matters."""
        for finding, shape, saved_us, _ in self._profile.performance_findings():
            if finding.matters:
                share = saved_us / (self._profile.gpu_time_us or 1)
                gain = f"A fix would make it an estimated {finding.speedup:.1f} times as fast"
                lines = [f"{finding.cause} in {title(shape.kernel)}: {finding.message}"]
                lines += [f"{gain}, and save {share:.0%} of the GPU's time.", *filter(None, [finding.advice])]
                result = self._result(f"slow-{finding.cause}", "warning", lines, shape.kernel, finding.place, "")
                facts = {"speedup": finding.speedup, "saved_us": saved_us, "time_source": shape.time_source}
                yield result | {"properties": facts | {"tensor": finding.tensor}}

    def faults(self) -> Iterator[Json]:
        """One result for each kind and line. Ignored faults have none, as review tools would show them all the same."""
        for line in self._profile.fault_lines():
            fault, level = line.faults[0], "error" if line.faults[0].is_error else "warning"
            lines = [f"{fault.kind} in {title(fault.kernel)}: {fault.message}"]
            lines += sanitize.circumstances(self._profile, line, other_places=False)
            what = (fault.argument or "") + " write" * (fault.access_type == "write")
            others = [(label, place.frame) for own in line.variants for label, place in own.other_places]
            others += [("called from here", frame) for frame in line.callers]
            related = self._related((label, frame) for label, frame in others if frame != fault.place.frame)
            yield self._result(fault.kind, level, lines, fault.kernel, fault.place, what) | related

    def _related(self, frames: Iterable[tuple[str, SourceFrame]]) -> Json:
        known = [(label, frame) for label, frame in dict.fromkeys(frames) if frame.line]
        return {
            "relatedLocations": [
                {"id": number, **self._located(frame), "message": _message([label])}
                for number, (label, frame) in enumerate(known)
            ]
        }

    def _result(self, rule: str, level: str, lines: list[str], kernel: Kernel, place: Place, what: str) -> Json:
        logical = {"logicalLocations": [{"name": kernel.name, "kind": "function"}]}
        # It holds no line number, so that a remark follows its line when that moves.
        facts = rule, kernel.name, what, (self._profile.source_line(place.frame) or place.frame.spelled()).strip()
        return {
            "ruleId": rule,
            "level": level,
            "message": _message(lines),
            "locations": [self._located(place.frame) | logical],
            **self._related(("called from here", frame) for frame in place.called_from),
            "partialFingerprints": {"sourceText/v1": hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]},
        }

    def _located(self, frame: SourceFrame) -> Json:
        if frame.line < 1:
            return {}
        path = Path(os.path.normpath(self.root / frame.source_file))
        if path.is_relative_to(self.root):
            file = {"uri": quote(os.fsencode(path.relative_to(self.root))), "uriBaseId": _ROOT}
        else:
            file = {"uri": path.as_uri()}
        region: Json = {"startLine": frame.line}
        if (text := self._profile.source_line(frame)) and frame.column > 0:
            # Compilers count columns in bytes.
            region["startColumn"] = len(text.encode()[: frame.column - 1].decode(errors="ignore")) + 1
        return {"physicalLocation": {"artifactLocation": file, "region": region}}
