"""The one move of `ptxas` that changes which lanes make an access in ordinary Triton kernels.

A kernel often ends with a store that few threads make, such as that of a reduction's result. `ptxas` lets the other
threads exit before it, and moves a load that only feeds that store behind the exit. The probes count it there too.
"""

import re
from dataclasses import replace

from laneprobe.engines.nvidia.ptx import Function, Statement

_MOVABLE_LOAD = re.compile(r"ld\.(?!.*\b(?:volatile|relaxed|acquire)\b).*?\b(global|shared)\b")
_ORDERS_MEMORY = re.compile(r"(bar|barrier|mbarrier|membar|fence|cp)\b")
_WRITES = ("st", "stmatrix", "red", "atom")


def with_sunk_loads(function: Function, block: list[Statement]) -> list[Statement]:
    """The straight code with such loads just before the last store, under its guard."""
    backwards = (statement for statement in reversed(function.statements) if statement.opcode != ":")
    end, store = next(backwards, None), next(backwards, None)
    if function.kind != "entry" or end is None or end.opcode != "ret" or not block or store is not block[-1]:
        return block
    if store.verb not in _WRITES or store.guard is None:
        return block
    sunk = [load for at, load in enumerate(block) if _only_feeds(load, block[at + 1 : -1], store)]
    moved = [replace(load, guard=store.guard, start=store.start, end=store.start, depth=store.depth) for load in sunk]
    return [statement for statement in block[:-1] if statement not in sunk] + moved + [store]


def _only_feeds(load: Statement, between: list[Statement], store: Statement) -> bool:
    movable = _MOVABLE_LOAD.match(load.opcode)
    if movable is None or load.guard:
        return False
    loaded = set(load.writes)
    for statement in between:
        overwrites = statement.verb in _WRITES and movable[1] in statement.opcode
        if overwrites or _ORDERS_MEMORY.match(statement.opcode) or set(load.reads) & set(statement.writes):
            return False
        if loaded.intersection(statement.reads):
            if statement.verb != "mov" or len(statement.reads) + len(statement.writes) > 2:
                return False
            loaded.update(statement.writes)
    return bool(loaded.intersection(store.reads)) and not loaded.intersection(load.reads)
