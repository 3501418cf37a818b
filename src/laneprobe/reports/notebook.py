"""A profile as a notebook shows it: plain HTML with no script, which an untrusted notebook keeps too."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape

from laneprobe.errors import printable
from laneprobe.profiles import names
from laneprobe.profiles.findings import Finding
from laneprobe.profiles.groups import by_kernel
from laneprobe.profiles.reader import Profile
from laneprobe.profiles.records import Access, Place
from laneprobe.reports import performance, sanitize, text
from laneprobe.reports.verdicts import in_units
from laneprobe.reports.wording import counted_dispatches, duration, location, title

_MOST_ROWS = 15

Cells = Sequence[object]


def one_line(profile: Profile) -> str:
    what = counted_dispatches(profile.measured_dispatches())
    analyzers = ", ".join(profile.analyzers or [names.DISPATCH_TIMING])
    return printable(f"{what}, {analyzers}, engine {profile.engine}, target {profile.architecture}")


def page(profile: Profile) -> str:
    has_no_counts = names.PERFORMANCE in profile.analyzers and names.MEMORY_ANALYSIS not in profile.analyzers
    accesses = () if has_no_counts else profile.accesses()
    wasteful = [_finding_row(profile, finding) for finding in profile.findings(accesses)]
    kernels = () if has_no_counts else _kernels(profile, accesses)
    faults = [
        (*_placed(profile, fault.place), fault.kernel.short_name, fault.kind, fault.message)
        for line in profile.fault_lines()
        for fault in line.faults[:1]
    ]
    causes = [
        (*_placed(profile, cause.place), cause.kernel.short_name, f"{cause.cause}: {cause.message}. {cause.advice}")
        for cause in profile.causes()
    ]
    has_times = bool(profile.performance() or profile.library_kernels())
    missing = text.missing(profile, has_times, verbose=False)
    notes = [f"Made with {flag} {value}" for flag, value in profile.filters.items()]
    notes += ["Counts are estimates"] * (names.SAMPLE_FLAG in profile.filters)
    notes += [f"The program failed, with status {profile.exit_status}"] * bool(profile.exit_status)
    notes += [sanitize.verdict(profile), *sanitize.coverage(profile)] if names.SANITIZE in profile.analyzers else []
    notes += _performance_notes(profile) if has_times else ()
    return fragment(
        f"laneprobe: {one_line(profile)}",
        notes,
        html_table("Faults", ("place", "source", "kernel", "kind", "what happened"), faults),
        html_table("GPU time", ("kernel", "share", "time", "calls", "bound by", "verdict"), _times(profile)),
        html_table("Findings", ("", "place", "source", "kernel", "cause and fix", "gain"), _gains(profile)),
        html_table("Kernels", ("kernel", "dispatches", "cache-line use", "bank conflicts"), kernels),
        html_table(
            "Most waste", ("place", "source", "kernel", "instruction", "used", "needed", "pattern and fix"), wasteful
        ),
        html_table("Other causes", ("place", "source", "kernel", "cause and fix"), causes),
        html_table("Not measured", (), [(line.strip(),) for line in missing]),
    )


def fragment(heading: str, notes: Iterable[str], *tables: str) -> str:
    """An HTML fragment. Its classes keep MathJax from setting what lies between two dollar signs."""
    paragraphs = "".join(f"<p>{_text(note)}</p>" for note in notes)
    body = f"<p><b>{_text(heading)}</b></p>{paragraphs}{''.join(tables)}"
    return f'<div class="laneprobe tex2jax_ignore mathjax_ignore">{body}</div>'


def html_table(caption: str, columns: Sequence[str], rows: Iterable[Cells]) -> str:
    """A table of the first rows, or nothing if there are none."""
    if not (rows := list(rows)):
        return ""
    head = "".join(f'<th style="text-align:left">{name}</th>' for name in columns)
    body = "".join(f"<tr>{''.join(map(_cell, row))}</tr>" for row in rows[:_MOST_ROWS])
    more = f"<p>and {len(rows) - _MOST_ROWS:,} more</p>" * (len(rows) > _MOST_ROWS)
    return f"<p><b>{caption}</b></p><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>{more}"


def _cell(value: object) -> str:
    if isinstance(value, float):
        bar = f"linear-gradient(to right,#4a90d955 {value:.0%},transparent {value:.0%})"
        return f'<td style="text-align:right;background:{bar}">{value:.1%}</td>'
    if isinstance(value, int):
        return f'<td style="text-align:right">{value:,}</td>'
    return f'<td style="text-align:left"><code>{_text(value)}</code></td>' if value else "<td></td>"


def _text(value: object) -> str:
    return escape(printable(str(value)))


def _placed(profile: Profile, place: Place) -> tuple[str, str]:
    return location(place).rpartition("/")[2], (profile.source_line(place.frame) or "").strip()


def _finding_row(profile: Profile, finding: Finding) -> Cells:
    access, pattern = finding.access, [f"{finding.pattern.text}."] if finding.pattern else []
    fixes = ["The cache will likely absorb it."] if finding.absorbed else [advice.text for advice in finding.advice[:1]]
    what = access.kernel.short_name, access.site.instruction
    return (
        *_placed(profile, access.kernel.authors_place(access.site.place)),
        *what,
        in_units(access, access.used),
        access.ideal,
        " ".join((*pattern, *fixes)),
    )


def _times(profile: Profile) -> Iterator[Cells]:
    for row in performance.first_rows(performance.kernel_rows(profile)):
        share = None if row.time_us is None else row.time_us / (profile.gpu_time_us or 1)
        time = "no time" if row.time_us is None else duration(row.time_us) + " (model)" * row.is_modelled
        yield row.name, share, time, row.launches, row.bound, row.verdict


def _gains(profile: Profile) -> Iterator[Cells]:
    for number, found in enumerate(profile.performance_findings(), 1):
        if (finding := found.finding).matters:
            what = found.shape.kernel.short_name, f"{finding.cause}: {finding.message}. {finding.advice}"
            yield number, *_placed(profile, finding.place), *what, performance.gain(profile, found)


def _performance_notes(profile: Profile) -> Iterator[str]:
    yield from (performance.total(profile), *performance.untimed_libraries(profile))
    yield from (f"Note: {note}." for note in profile.timing_notes)
    yield from performance.notes(profile)
    if not any(found.finding.matters for found in profile.performance_findings()):
        yield performance.conclusion(profile)


def _kernels(profile: Profile, accesses: Sequence[Access]) -> Iterator[Cells]:
    groups, counts = by_kernel(accesses), profile.measured_dispatches()
    for kernel in {**groups, **counts}:
        in_global = [access for access in groups.get(kernel, ()) if access.site.memory_space == "global"]
        used, needed = sum(access.used for access in in_global), sum(access.ideal for access in in_global)
        conflicts = [access.waste for access in groups.get(kernel, ()) if access.site.memory_space == "lds"]
        is_known = conflicts or (kernel in groups and not profile.may_lack(kernel, "lds"))
        yield (
            title(kernel),
            counts.get(kernel),
            needed / used if used else None,
            sum(conflicts) if is_known else None,
        )
