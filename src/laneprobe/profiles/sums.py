"""Sums the rows of Heatmap, BasicBlockAnalysis and Sanitize, of one dispatch or of many, into records."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from laneprobe.profiles import json_shapes
from laneprobe.profiles.records import Block, BlockUse, Kernel, Page, TensorUse, UnitLoad

KernelRows = Iterable[tuple[Kernel, Any]]


def _add(sums: dict[Any, list[int]], key: object, values: Iterable[int]) -> None:
    values = list(values)
    sums[key] = [a + b for a, b in zip(sums[key], values, strict=True)] if key in sums else values


def pages(rows: KernelRows) -> tuple[Page, ...]:
    sums: dict[tuple[Kernel, int, int], list[int]] = {}
    tensors: dict[tuple[Kernel, int, int], dict[str, None]] = {}
    without_bytes: set[Kernel] = set()
    for kernel, (start, size, tensor, *counts) in rows:
        _add(sums, (kernel, start, size), (count or 0 for count in counts))
        without_bytes.update([kernel] * (None in counts))
        tensors.setdefault((kernel, start, size), {}).update({} if tensor is None else {tensor: None})
    return tuple(
        Page(*key, tuple(tensors[key]), *counts[: -2 if key[0] in without_bytes else None])
        for key, counts in sums.items()
    )


def tensors(rows: KernelRows) -> tuple[TensorUse, ...]:
    sums: dict[tuple[Kernel, str], list[int]] = {}
    starts: dict[tuple[Kernel, str], set[int]] = {}
    for kernel, (name, start, *counts) in rows:
        _add(sums, (kernel, name), counts)
        if len(known := starts.setdefault((kernel, name), set())) < 2:
            known.add(start)
    return tuple(
        TensorUse(*key, min(starts[key]) if len(starts[key]) == 1 else None, *counts) for key, counts in sums.items()
    )


def blocks(rows: Iterable[tuple[Kernel, Block, Any]]) -> tuple[BlockUse, ...]:
    sums: dict[tuple[Kernel, Block], list[int]] = {}
    extremes: dict[tuple[Kernel, Block], tuple[int, int]] = {}
    histograms: dict[tuple[Kernel, Block], Counter[int]] = {}
    totals: Counter[Kernel] = Counter()
    for kernel, block, (visits, lanes, total, shortest, longest, histogram) in rows:
        key = kernel, block
        _add(sums, key, (visits, lanes, total))
        low, high = extremes.get(key, (shortest, longest))
        extremes[key] = min(low, shortest), max(high, longest)
        histograms.setdefault(key, Counter()).update(dict(json_shapes.parsed(histogram, [(int, int)])))
        totals[kernel] += total
    uses = []
    for key, (visits, lanes, total) in sums.items():
        low, high = extremes[key]
        median, p90, p99 = (min(max(_percentile(histograms[key], rank), low), high) for rank in (50, 90, 99))
        uses.append(BlockUse(*key, visits, lanes, total, total / (totals[key[0]] or 1), low, median, p90, p99, high))
    return tuple(uses)


def _percentile(histogram: Mapping[int, int], rank: int) -> int:
    """The least duration that this many in a hundred visits do not exceed."""
    wanted, seen = rank * sum(histogram.values()), 0
    for duration, visits in sorted(histogram.items()):
        seen += 100 * visits
        if seen >= wanted:
            return duration
    return 0


def unit_loads(rows: KernelRows) -> tuple[UnitLoad, ...]:
    sums: dict[tuple[Kernel, int], list[int]] = {}
    for kernel, (unit, *counts) in rows:
        _add(sums, (kernel, unit), counts)
    return tuple(UnitLoad(*key, *counts) for key, counts in sums.items())


TENSOR_PAGES = """
SELECT kernel, name, coalesce(max(tensors.size), 0), pages.size,
    max(pages.start - coalesce(tensors.start, 0), 0) AS first,
    coalesce(min(pages.start + pages.size - tensors.start, tensors.size), pages.start + pages.size) AS after,
    sum(reads), sum(writes), sum(atomics),
    CASE WHEN count(pages.bytes_read) = count(*) THEN sum(pages.bytes_read) END, sum(pages.bytes_written), count(*)
FROM pages JOIN dispatches ON id = pages.dispatch
LEFT JOIN tensors ON tensors.dispatch = pages.dispatch AND number = tensor
WHERE analyzers IS NOT NULL GROUP BY kernel, name, first, after, pages.size
"""


@dataclass(frozen=True)
class TensorPage:
    """The lane accesses to the part of a tensor that one page holds, and their bytes."""

    kernel: Kernel
    tensor: str | None
    """None for memory outside every argument."""
    tensor_size: int
    page_size: int
    start: int
    """In bytes from the tensor's first element, or with no tensor an address."""
    end: int
    reads: int
    writes: int
    atomics: int
    bytes_read: int | None
    """None if a profile from before format 4 gave any of the accesses."""
    bytes_written: int | None
    dispatches: int
    """How many made those accesses."""
