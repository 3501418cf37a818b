"""The kinds of measurement that an analyzer can ask an engine for."""

from enum import Flag, auto


class Metrics(Flag):
    NOTHING = 0
    COUNTS = auto()
    PAGES = auto()
    VISITS = auto()
    ACCESS_LOG = auto()
    VISIT_LOG = auto()
    FAULTS = auto()
    TRAFFIC = auto()
    WORK = auto()
    CONTENTION = auto()
    """The part of `TRAFFIC` that samples atomics. An engine adds it to `COUNTS` in a kernel's first launches."""

    SITES = COUNTS | PAGES | ACCESS_LOG | TRAFFIC
    BLOCKS = VISITS | VISIT_LOG
    LOGS = ACCESS_LOG | VISIT_LOG
