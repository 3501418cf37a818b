"""The one move of `ptxas` that changes which lanes make an access in ordinary Triton kernels.

It branches around a guarded global atomic, around the first two of neighbouring writes with one guard, and around a
guarded write that ends the kernel. A load that only feeds such writes moves behind the branch, if that is the next one.
The probes count it there too.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from laneprobe.engines.nvidia.ptx import Function, Statement

_MOVABLE_LOAD = re.compile(r"ld\.(?!.*\b(?:volatile|relaxed|acquire)\b).*?\b(global|shared)\b")
_ORDERS_MEMORY = re.compile(r"(bar|barrier|mbarrier|membar|fence|cp)\b")
_GLOBAL_ATOMIC = re.compile(r"(atom|red)\..*\bglobal\b")
_WRITES = ("st", "stmatrix", "red", "atom")


def with_sunk_loads(function: Function, block: list[Statement]) -> list[Statement]:
    """The straight code with such loads just before the writes that they feed, under the same guard."""
    result: list[Statement] = []
    done = 0
    for start, stop in _branched_over(function, block):
        before, writes = block[done:start], [one for one in block[start:stop] if one.verb in _WRITES]
        sunk = [load for at, load in enumerate(before) if _only_feeds(function, load, before[at + 1 :], writes)]
        first = writes[0]
        result += [statement for statement in before if statement not in sunk]
        result += [
            replace(load, guard=first.guard, start=first.start, end=first.start, depth=first.depth) for load in sunk
        ]
        result += block[start:stop]
        done = stop
    return result + block[done:]


def _branched_over(function: Function, block: list[Statement]) -> Iterator[tuple[int, int]]:
    """The spans that one branch skips. The last write of a kernel gets one of its own."""
    backwards = (statement for statement in reversed(function.statements) if statement.opcode != ":")
    end, last = next(backwards, None), next(backwards, None)
    final = last if function.kind == "entry" and end is not None and end.opcode == "ret" else None
    kept = ((at, statement) for at, statement in enumerate(block) if statement.verb != "mov")
    for (guard, is_final), group in groupby(kept, lambda pair: (_write_guard(pair[1]), pair[1] is final)):
        writes = list(group)[:2]
        if guard and (is_final or len(writes) > 1 or _GLOBAL_ATOMIC.match(writes[0][1].opcode)):
            yield writes[0][0], writes[-1][0] + 1


def _write_guard(statement: Statement) -> str | None:
    return statement.guard if statement.verb in _WRITES else None


def _only_feeds(function: Function, load: Statement, between: list[Statement], writes: list[Statement]) -> bool:
    movable = _MOVABLE_LOAD.match(load.opcode)
    if movable is None or load.guard:
        return False
    loaded, readers = set(load.writes), list(writes)
    for statement in between:
        overwrites = statement.verb in _WRITES and movable[1] in statement.opcode
        if overwrites or _ORDERS_MEMORY.match(statement.opcode) or set(load.reads) & set(statement.writes):
            return False
        if loaded.intersection(statement.reads):
            if statement.verb != "mov" or len(statement.reads) + len(statement.writes) > 2:
                return False
            loaded.update(statement.writes)
            readers.append(statement)
    is_used = any(loaded.intersection(write.reads) for write in writes)
    return is_used and all(reader in readers for name in loaded for reader in function.readers.get(name, ()))
