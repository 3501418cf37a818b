"""Gluon's reads of shared memory that LLVM may fold into their use, which then gives them its own line."""

import re

from laneprobe.frontends.triton.ir_tree import IrTree
from laneprobe.isa.attribution.arithmetic import place_of
from laneprobe.isa.line_directives import FindFile
from laneprobe.measurements.sites import Location

_READ = "ttg.local_load"
_MAY_READ_SHARED = re.compile(r"ttg\.(?!local_store)|ttng\.|tt\.(reduce|scan|gather|histogram|atomic|dot)")


def folded_reads(source: str, files: FindFile) -> dict[object, Location]:
    """By the `place_of` a use that has no read of its own, the one read whose result it takes."""
    if _READ not in source:
        return {}
    tree = IrTree(source, files)
    operations = [(operation, tree.location(operation)) for operation in tree.module.walk()]
    reads = {result: location for own, location in operations if own.name == _READ for result in own.results}
    readers = {place_of(location) for own, location in operations if _MAY_READ_SHARED.match(own.name)}
    taken: dict[object, set[Location]] = {}
    for operation, location in operations:
        if place_of(location) not in readers:
            taken.setdefault(place_of(location), set()).update(reads[own] for own in operation.operands if own in reads)
    return {place: found.pop() for place, found in taken.items() if len(found) == 1}
