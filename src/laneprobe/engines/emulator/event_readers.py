"""The measurements that are made from events: the heatmap's pages, and the logs."""

from functools import partial

import numpy as np

from laneprobe.engines.emulator.c_layout import C
from laneprobe.engines.emulator.compiled_readers import CompiledPages
from laneprobe.engines.emulator.tracer import TRACED_KINDS
from laneprobe.engines.events import DIRECTION_NAMES, MEMORY_KINDS, EventBatch, EventReader
from laneprobe.measurements.events import HEADER, EventLog
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.pages import PageCounters


def kinds_for(metrics: Metrics) -> frozenset[int]:
    """The kinds of event that these measurements read."""
    accesses = MEMORY_KINDS if metrics & (Metrics.PAGES | Metrics.ACCESS_LOG) else frozenset()
    accesses |= TRACED_KINDS if Metrics.TRAFFIC in metrics else frozenset()
    accesses |= {C.ATOMIC_EVENT} if Metrics.COUNTS in metrics else frozenset()
    return accesses | {C.VISIT_EVENT} if Metrics.VISIT_LOG in metrics else accesses


def page_reader(pages: PageCounters) -> EventReader:
    return EventReader(pages.read if isinstance(pages, CompiledPages) else partial(_count_pages, pages), MEMORY_KINDS)


def log_reader(log: EventLog, metrics: Metrics) -> EventReader:
    kinds = kinds_for(metrics & Metrics.LOGS)
    return EventReader(partial(_log, log, list(kinds)), kinds)


def _count_pages(pages: PageCounters, batch: EventBatch) -> None:
    rows = batch.rows
    shapes = (rows["width"] << 2 | rows["direction"]) * ((rows["space"] == C.GLOBAL_SPACE) & (rows["site"] >= 0))
    for shape in filter(None, np.unique(shapes).tolist()):
        chosen = np.flatnonzero(shapes == shape)
        pages.add(DIRECTION_NAMES[shape & 3], shape >> 2, batch.addresses[chosen][batch.active(chosen)])


def _log(log: EventLog, kinds: list[int], batch: EventBatch) -> None:
    """A record's timestamp is its event's place in the order in which they ran."""
    chosen = np.flatnonzero(np.isin(batch.rows["kind"], kinds) & (batch.rows["site"] >= 0))
    rows, headers = batch.rows[chosen], np.zeros(len(chosen), HEADER)
    is_visit = rows["kind"] == C.VISIT_EVENT
    headers["point"] = rows["site"] + np.where(is_visit, log.first_block, log.first_site)
    headers["timestamp"], headers["wave"] = batch.first + chosen, rows["wave"]
    headers["x"], headers["y"], headers["z"] = rows["block"].T
    headers["exec_low"], headers["exec_high"] = rows["active"] & 0xFFFFFFFF, rows["active"] >> 32
    log.add(headers, batch.addresses[chosen], batch.active(chosen) & ~is_visit[:, None])
